//! A graph that is captured once and run many times, on other buffers for its `Param` leaves.

use super::Settings;
use super::cache::{Compiled, plan_for};
use super::capture::{Capture, Input, Keep, Key};
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::graph::{NodeMap, UOp};
use crate::kernel::Interrupt;
use crate::scalar::{Number, Scalar};
use crate::storage::Buffer;
use parking_lot::Mutex;
use std::sync::Arc;

enum Source {
    Data(Buffer, usize),
    Param(usize),
}

pub struct Prepared {
    key: Key,
    sources: Vec<Source>,
    scalars: Vec<u64>,
    variables: Vec<(usize, usize, DType)>,
    /// The plan for when every parameter that might be overwritten can be.
    plan: Arc<Compiled>,
    /// The last other plan used, with the inputs that it was given to overwrite.
    other: Mutex<Option<(Vec<usize>, Arc<Compiled>)>>,
}

impl Prepared {
    /// `None` if no single plan covers the graph. `is_replaced` tells the parameters whose buffers may be spare.
    pub fn new(
        roots: &[UOp],
        params: &[UOp],
        is_replaced: impl Fn(usize) -> bool,
        settings: Settings,
    ) -> Result<Option<Prepared>> {
        if roots.iter().any(UOp::has_shards) {
            return Ok(None);
        }
        let Some(capture) =
            Capture::of(&roots.iter().collect::<Vec<_>>(), settings, Keep::Nothing, &Default::default())?
        else {
            return Ok(None);
        };
        let Capture { mut key, inputs, scalars, variables, .. } = capture;
        let position: NodeMap<_> = params.iter().cloned().zip(0..).collect();
        let mut sources = Vec::new();
        for input in inputs {
            sources.push(match input {
                Input::Data(buffer, start) => Source::Data(super::readable(buffer)?, start),
                Input::Param(node) => match position.get(&node) {
                    Some(&at) => Source::Param(at),
                    None => bail!(Runtime, "a value that was traced in one call has been used in another"),
                },
            });
        }
        key.donated
            .extend((0..sources.len()).filter(|&at| matches!(sources[at], Source::Param(at) if is_replaced(at))));
        Ok(Some(Prepared { plan: plan_for(&key)?, key, sources, scalars, variables, other: None.into() }))
    }

    /// The roots' buffers. `param` gives a parameter's buffer, and is not asked for those that go unread. Nothing but
    /// the caller may be able to read one that `is_spare`. `values` are those of the traced variables.
    pub fn run(
        &self,
        param: impl Fn(usize) -> Buffer,
        is_spare: impl Fn(usize) -> bool,
        values: &[i64],
        interrupt: Interrupt,
    ) -> Result<Vec<Buffer>> {
        let can_overwrite = |&input: &usize| matches!(self.sources[input], Source::Param(at) if is_spare(at));
        let donated: Vec<_> = self.plan.overwritten.iter().copied().filter(can_overwrite).collect();
        let plan =
            if donated.len() == self.plan.overwritten.len() { self.plan.clone() } else { self.plan_with(donated)? };
        let input = |source: &Source| match source {
            Source::Data(buffer, start) => (buffer.clone(), *start),
            Source::Param(at) => (param(*at), 0),
        };
        let mut scalars = self.scalars.clone();
        for &(at, slot, dtype) in &self.variables {
            scalars[at] = Scalar::new(Number::Int(values[slot].into()), dtype)?.bits();
        }
        Ok(plan.run(&self.sources.iter().map(input).collect::<Vec<_>>(), &scalars, interrupt)?.0)
    }

    /// The parameters that a run reads.
    pub fn params(&self) -> impl Iterator<Item = usize> {
        self.sources.iter().filter_map(|source| if let Source::Param(at) = source { Some(*at) } else { None })
    }

    fn plan_with(&self, donated: Vec<usize>) -> Result<Arc<Compiled>> {
        if let Some((_, plan)) = self.other.lock().as_ref().filter(|other| other.0 == donated) {
            return Ok(plan.clone());
        }
        let plan = plan_for(&Key { donated: donated.clone(), ..self.key.clone() })?;
        let _dropped_after_the_lock = self.other.lock().replace((donated, plan.clone()));
        Ok(plan)
    }
}
