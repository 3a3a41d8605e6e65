//! Compiles and runs any function: its plans, and the barriers between them.

use super::cache::Cache;
use super::devices::{backend, download, duplicate, transfer};
use super::library;
use super::plans::{Argument, CompiledPlan, Outputs};
use super::settings::Settings;
use super::shaders::CompiledShader;
use crate::error::Result;
use crate::function::{Ending, Function, Loop, Stage, Stages, Work};
use crate::graph::HostCall;
use crate::kernel::is_verifying;
use crate::storage::{Buffer, Device, DeviceKind};
use std::sync::{Arc, LazyLock};

/// What a run is given beside its inputs.
#[derive(Clone, Copy)]
pub(super) struct Given<'a> {
    pub scalars: &'a [u64],
    pub calls: &'a [Arc<HostCall>],
}

#[derive(Clone)]
pub(super) enum Compiled {
    Plan(Arc<CompiledPlan>),
    Staged(Arc<Staged>),
}

pub(super) struct Staged {
    stages: Stages,
    inner: Vec<Inner>,
    kept: usize,
}

/// What has been compiled for a stage.
enum Inner {
    Nothing,
    /// A plan, or a loop's body.
    Function(Compiled),
    Shader(CompiledShader),
}

static CACHE: LazyLock<Cache<Staged>> = LazyLock::new(Cache::default);

impl Compiled {
    pub fn of(function: &Arc<Function>, settings: Settings) -> Result<Compiled> {
        if function.is_one_plan() {
            return CompiledPlan::of(function, settings).map(Compiled::Plan);
        }
        let make = || {
            let mut stages = Stages::of(function, settings.device)?;
            stages.donate(function);
            if is_verifying() {
                stages.verify(function.inputs.len())?;
            }
            let compile = |stage: &Stage| match (&stage.work, stage.function()) {
                (Work::Shader(shader), _) => {
                    CompiledShader::new(shader, &stages.bytes_read_by(stage), stage.device).map(Inner::Shader)
                }
                (_, Some(own)) => Compiled::of(own, Settings { device: stage.device, ..settings }).map(Inner::Function),
                (_, None) => Ok(Inner::Nothing),
            };
            let inner = stages.list.iter().map(compile).collect::<Result<_>>()?;
            Ok(Staged { stages, inner, kept: function.kept.len() })
        };
        CACHE.get_or_make(function, settings, make).map(Compiled::Staged)
    }

    pub fn run(&self, inputs: Vec<Argument>, given: Given, settings: Settings) -> Result<Outputs> {
        match self {
            Compiled::Plan(plan) => plan.run(inputs, given.scalars, settings),
            Compiled::Staged(staged) => staged.run(inputs, given, settings),
        }
    }
}

impl Staged {
    fn run(&self, inputs: Vec<Argument>, given: Given, settings: Settings) -> Result<Outputs> {
        let Stages { list, slots: forms, results } = &self.stages;
        // A loop may hand an input on, and then another slot has its buffer.
        let donors: Vec<_> = inputs.iter().map(|input| input.is_donated.then(|| input.buffer.handles())).collect();
        let mut slots: Vec<_> = inputs.into_iter().map(|input| Some(Argument { is_donated: false, ..input })).collect();
        slots.resize(forms.len(), None);
        let mut kept = vec![None; self.kept];
        // If a later stage failed, the caller would have lost what an earlier one overwrote. Among processes that call
        // on each other, a failure ends the job in any case.
        let has_calls = list.iter().any(|stage| matches!(stage.work, Work::Call(_)));
        for (at, (stage, inner)) in list.iter().zip(&self.inner).enumerate() {
            let read = |&(slot, is_last): &(usize, bool)| {
                let mut argument =
                    if is_last { slots[slot].take() } else { slots[slot].clone() }.expect("it has been filled");
                let may_overwrite =
                    (at + 1 == list.len() || (has_calls && is_last)) && matches!(stage.work, Work::Plan { .. });
                argument.is_donated = may_overwrite && donors.get(slot) == Some(&Some(argument.buffer.handles()));
                argument
            };
            let (reads, settings): (Vec<_>, _) =
                (stage.reads.iter().map(read).collect(), Settings { device: stage.device, ..settings });
            let written = match (&stage.work, inner) {
                (Work::Plan { scalars, kept: places, .. }, Inner::Function(plan)) => {
                    let scalars: Vec<_> = scalars.iter().map(|&number| given.scalars[number]).collect();
                    let outputs = plan.run(reads, Given { scalars: &scalars, calls: &[] }, settings)?;
                    places.iter().zip(outputs.kept).for_each(|(&place, buffer)| kept[place] = buffer);
                    outputs.results
                }
                (Work::Loop(looped), Inner::Function(body)) => run_loop(looped, body, reads, given, settings)?,
                (_, Inner::Shader(shader)) => shader.run(reads.into_iter().map(|read| read.buffer), settings)?,
                (Work::Library(routine, forms), _) => {
                    let sources: Vec<_> = reads.into_iter().map(|read| read.buffer).collect();
                    library::run(*routine, (&self.stages, stage), sources.iter().zip(forms), settings)?
                }
                (Work::Call(number), _) => {
                    let result = backend(Device::CPU)?.allocate(forms[stage.writes[0]].bytes())?;
                    (given.calls[*number].run)(&transfer(&reads[0].buffer, Device::CPU)?, &result)?;
                    vec![transfer(&result, stage.device)?]
                }
                _ => vec![transfer(&reads[0].buffer, stage.device)?],
            };
            stage.writes.iter().zip(written).for_each(|(&slot, buffer)| slots[slot] = Some(buffer.into()));
        }
        let results = results.iter().map(|&slot| slots[slot].clone().expect("it has been filled").buffer);
        Ok(Outputs { results: results.collect(), kept })
    }
}

/// A device that holds no data takes one trip.
fn holds_somewhere(flags: &Buffer) -> Result<bool> {
    Ok(flags.device().kind == DeviceKind::Null || download(flags)?.iter().any(|&flag| flag != 0))
}

/// The carried values after the last trip.
fn run_loop(
    looped: &Loop,
    body: &Compiled,
    sources: Vec<Argument>,
    given: Given,
    settings: Settings,
) -> Result<Vec<Buffer>> {
    let given = Given { scalars: &given.scalars[looped.first_scalar..], calls: &given.calls[looped.first_call..] };
    let mut values: Vec<_> = sources.into_iter().map(Some).collect();
    for _ in 0..looped.max_trips {
        if let (Ending::BeforeTrip, Some(Some(flags))) = (looped.ending, values.first())
            && !holds_somewhere(&flags.buffer)?
        {
            break;
        }
        let inputs = looped.reads.iter().map(|&source| values[source].clone().expect("a trip has filled it")).collect();
        // What the trip replaces is then its alone, to overwrite.
        looped.replaces.iter().for_each(|&source| values[source] = None);
        let mut next = body.run(inputs, given, settings)?.results;
        let condition = next.pop_if(|_| looped.ending == Ending::AfterTrip);
        looped.replaces.iter().zip(next).for_each(|(&source, buffer)| values[source] = Some(buffer.into()));
        if settings.device.kind == DeviceKind::Null || !condition.as_ref().map_or(Ok(true), holds_somewhere)? {
            break;
        }
        (settings.interrupt)()?;
    }
    // A start that has not been replaced must not follow another library's writes.
    let own = |value: Argument| if value.buffer.is_shared() { duplicate(&value.buffer) } else { Ok(value.buffer) };
    values.into_iter().take(looped.carried).flatten().map(own).collect()
}
