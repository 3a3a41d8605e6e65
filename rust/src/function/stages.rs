//! A function as stages: plans of kernels, and the barriers that come between them.

use super::form::{Function, Input, Loop};
use crate::error::{Result, ensure};
use crate::graph::{Routine, UserShader};
use crate::storage::Device;
use std::sync::Arc;

/// Holds an array between stages. The function's inputs are in the first ones.
pub type Slot = usize;

pub enum Work {
    /// With the number, in the whole function, of each of its scalars and of each of its kept values.
    Plan {
        function: Arc<Function>,
        scalars: Vec<usize>,
        kept: Vec<usize>,
    },
    Copy,
    Call(usize),
    Loop(Arc<Loop>),
    Shader(Arc<UserShader>),
    /// With the form of each source, whose slot may hold it in another shape.
    Library(Routine, Vec<Input>),
}

pub struct Stage {
    pub work: Work,
    /// Where its results are.
    pub device: Device,
    /// Each with whether nothing reads it afterwards.
    pub reads: Vec<(Slot, bool)>,
    pub writes: Vec<Slot>,
}

impl Stage {
    /// Its plan's function, or its loop's body.
    pub fn function(&self) -> Option<&Arc<Function>> {
        match &self.work {
            Work::Plan { function, .. } => Some(function),
            Work::Loop(looped) => Some(&looped.body),
            Work::Copy | Work::Call(_) | Work::Shader(_) | Work::Library(..) => None,
        }
    }
}

pub struct Stages {
    pub list: Vec<Stage>,
    /// What each slot holds. Every place is given.
    pub slots: Vec<Input>,
    pub results: Vec<Slot>,
}

impl Stages {
    pub fn bytes_read_by(&self, stage: &Stage) -> Vec<usize> {
        stage.reads.iter().map(|&(slot, _)| self.slots[slot].bytes()).collect()
    }

    /// Lets each plan overwrite what it is the last to read, if that is no input or is a donated one.
    pub fn donate(&mut self, function: &Function) {
        for stage in &mut self.list {
            if let Work::Plan { function: own, .. } = &mut stage.work {
                let is_spare = |&(slot, is_last): &(Slot, bool)| {
                    is_last && (slot >= function.inputs.len() || function.donated.contains(&slot))
                };
                *own = own.with_donated((0..stage.reads.len()).filter(|&at| is_spare(&stage.reads[at])).collect());
            }
        }
    }

    /// Checks that each stage finds what it reads, on its device and of the size that it expects.
    pub fn verify(&self, inputs: usize) -> Result<()> {
        let mut is_filled: Vec<_> = (0..self.slots.len()).map(|slot| slot < inputs).collect();
        for (at, stage) in self.list.iter().enumerate() {
            for (position, &(slot, is_last)) in stage.reads.iter().enumerate() {
                let held = &self.slots[slot];
                ensure!(is_filled[slot], Runtime, "verifier: stage {at} reads the empty slot {slot}");
                let suits = match &stage.work {
                    Work::Plan { function, .. } => function.inputs[position].bytes() == held.bytes(),
                    Work::Loop(looped) => position >= looped.carried || !held.is_part,
                    Work::Copy | Work::Call(_) | Work::Shader(_) | Work::Library(..) => !held.is_part,
                };
                let is_here = matches!(stage.work, Work::Copy) || held.place == Some(stage.device);
                ensure!(
                    suits && is_here,
                    Runtime,
                    "verifier: stage {at} cannot take slot {slot}, which holds {held:?}"
                );
                is_filled[slot] = !is_last;
            }
            stage.writes.iter().for_each(|&slot| is_filled[slot] = true);
        }
        ensure!(self.results.iter().all(|&slot| is_filled[slot]), Runtime, "verifier: a result's slot is empty");
        Ok(())
    }
}
