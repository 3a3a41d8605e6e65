//! Compiles and runs a function that is just kernels on one device.

use super::cache::Cache;
use super::counters::Counters;
use super::devices::backend;
use super::profile::{self, Report};
use super::settings::Settings;
use crate::error::{Result, ensure};
use crate::function::Function;
use crate::kernel::{Arguments, Backend, BufferId, Executable};
use crate::schedule::{Schedule, schedule};
use crate::storage::{Buffer, Device, DeviceKind};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Instant;

/// An input of one run.
#[derive(Clone)]
pub struct Argument {
    pub buffer: Buffer,
    /// The byte at which it starts.
    pub start: usize,
    /// Whether those who still hold the buffer will never read it.
    pub is_donated: bool,
}

impl From<Buffer> for Argument {
    fn from(buffer: Buffer) -> Argument {
        Argument { buffer, start: 0, is_donated: false }
    }
}

impl Argument {
    fn is_spare(&self) -> bool {
        self.is_donated || (self.start == 0 && self.buffer.is_unique())
    }
}

pub(super) struct Outputs {
    pub results: Vec<Buffer>,
    /// For each of the function's kept values, its buffer if it was stored.
    pub kept: Vec<Option<Buffer>>,
}

/// A step compiled alone, with the plan's buffer for each of its own.
type LoneStep = (Box<dyn Executable>, Vec<BufferId>);

pub(super) struct CompiledPlan {
    function: Arc<Function>,
    device: Device,
    backend: Arc<dyn Backend>,
    schedule: Schedule,
    executable: Box<dyn Executable>,
    pub cost: Counters,
    runs: AtomicUsize,
    /// The plan last used when some of the inputs that this one overwrites were not spare.
    careful: Mutex<Option<Arc<CompiledPlan>>>,
    /// Made when a profile first asks for them.
    lone_steps: OnceLock<Vec<LoneStep>>,
}

static CACHE: LazyLock<Cache<CompiledPlan>> = LazyLock::new(Cache::default);

impl CompiledPlan {
    pub fn cached(function: &Arc<Function>, settings: Settings) -> Option<Arc<CompiledPlan>> {
        CACHE.get(function, settings)
    }

    pub fn of(function: &Arc<Function>, settings: Settings) -> Result<Arc<CompiledPlan>> {
        CACHE.get_or_make(function, settings, || {
            let backend = backend(settings.device)?;
            let schedule = schedule(function, backend.target(), settings.optimises)?;
            let executable = backend.compile(&schedule.plan)?;
            Counters { plans: 1, ..Counters::default() }.record();
            Ok(CompiledPlan {
                function: function.clone(),
                device: settings.device,
                cost: Counters::for_steps(&schedule.plan.steps),
                backend,
                schedule,
                executable,
                runs: 0.into(),
                careful: None.into(),
                lone_steps: OnceLock::new(),
            })
        })
    }

    pub fn runs(&self) -> usize {
        self.runs.load(Relaxed)
    }

    pub fn run(&self, inputs: Vec<Argument>, scalars: &[u64], settings: Settings) -> Result<Outputs> {
        let Schedule { plan, parts, outputs, kept, overwritten } = &self.schedule;
        if !overwritten.iter().all(|&input| inputs[input].is_spare()) {
            let spare = overwritten.iter().copied().filter(|&input| inputs[input].is_spare()).collect();
            return self.overwriting_only(spare, settings)?.run(inputs, scalars, settings);
        }
        let fits = |(input, bytes): (&Argument, &usize)| {
            input.buffer.device() == self.device && input.start + bytes <= input.buffer.bytes()
        };
        ensure!(
            inputs.len() == plan.inputs && inputs.iter().zip(&plan.bytes).all(fits),
            Runtime,
            "internal error: a plan was given the wrong inputs"
        );
        let mut buffers = Vec::with_capacity(plan.bytes.len());
        buffers.extend(inputs.into_iter().map(|input| (input.buffer, input.start)));
        for &bytes in &plan.bytes[plan.inputs..plan.bytes.len() - parts.len()] {
            buffers.push((self.backend.allocate(bytes)?, 0));
        }
        for part in parts {
            buffers.push((buffers[part.buffer].0.clone(), part.start));
        }
        let arguments = Arguments {
            buffers: &buffers,
            scalars,
            overwrites: !overwritten.is_empty(),
            interrupt: settings.interrupt,
        };
        let is_timed = settings.times_kernels();
        let began = (!is_timed && self.device.kind == DeviceKind::Cpu).then(Instant::now);
        // SAFETY: the inputs' sizes have been checked, the other buffers are new, and those overwritten are spare.
        unsafe { if is_timed { self.run_timed(&arguments, settings) } else { self.executable.run(&arguments) } }?;
        overwritten.iter().for_each(|&id| buffers[id].0 = buffers[id].0.successor());
        Counters { time: began.map(|began| began.elapsed()).unwrap_or_default(), ..self.cost }.record();
        self.runs.fetch_add(1, Relaxed);
        let buffer = |id: BufferId| buffers[id].0.clone();
        Ok(Outputs {
            results: outputs.iter().map(|&id| buffer(id)).collect(),
            kept: kept.iter().map(|id| id.map(buffer)).collect(),
        })
    }

    fn overwriting_only(&self, donated: Vec<usize>, settings: Settings) -> Result<Arc<CompiledPlan>> {
        if let Some(plan) = self.careful.lock().as_ref().filter(|plan| plan.function.donated == donated) {
            return Ok(plan.clone());
        }
        let plan =
            CompiledPlan::of(&self.function.with_donated(donated), Settings { device: self.device, ..settings })?;
        let _dropped_after_the_lock = self.careful.lock().replace(plan.clone());
        Ok(plan)
    }

    /// # Safety
    ///
    /// As for [`Executable::run`].
    unsafe fn run_timed(&self, arguments: &Arguments, settings: Settings) -> Result<()> {
        let plan = &self.schedule.plan;
        if self.lone_steps.get().is_none() {
            let compile = |(lone, ids)| Ok((self.backend.compile(&lone)?, ids));
            let _ = self
                .lone_steps
                .set((0..plan.steps.len()).map(|at| plan.only_step(at)).map(compile).collect::<Result<_>>()?);
        }
        self.backend.wait()?;
        for (step, (executable, ids)) in plan.steps.iter().zip(self.lone_steps.get().into_iter().flatten()) {
            let buffers: Vec<_> = ids.iter().map(|&id| arguments.buffers[id].clone()).collect();
            let began = Instant::now();
            // SAFETY: in order, the steps are the plan.
            unsafe { executable.run(&Arguments { buffers: &buffers, ..*arguments })? };
            self.backend.wait()?;
            let ended = Instant::now();
            profile::record(Report::of(step, self.device, String::new()), began, ended, settings.observer);
        }
        Ok(())
    }
}
