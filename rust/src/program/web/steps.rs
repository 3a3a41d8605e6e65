//! Lists the dispatches, copies and loops that running a function on a GPU would make.

use super::memory::{Array, Memory, PAGE};
use crate::error::Result;
use crate::function::{Ending, Function, Loop, Stages, Work};
use crate::gpu::{Limits, dispatches_of, page_sizes};
use crate::kernel::Interrupt;
use crate::runtime::ScalarSource;
use crate::schedule::{Schedule, schedule};
use crate::storage::Device;
use crate::wgsl;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::sync::Arc;

#[derive(PartialEq, Eq, Hash, Serialize)]
pub struct Shader {
    code: String,
    /// For each storage binding.
    writes: Vec<bool>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Word {
    Fixed(u32),
    /// A variable's bits, from this one up.
    Variable(usize, u32),
}

/// Bools, of which one must be true.
#[derive(Serialize)]
pub struct Flags {
    buffers: Vec<usize>,
    bytes: usize,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Step {
    /// `work` is its share of what one submit may take.
    Dispatch {
        shader: usize,
        buffers: Vec<usize>,
        words: Vec<Word>,
        groups: [u32; 3],
        work: f32,
    },
    Copy {
        from: usize,
        to: usize,
        bytes: usize,
    },
    Loop {
        trips: u64,
        before: Option<Flags>,
        after: Option<Flags>,
        steps: Vec<Step>,
    },
}

pub struct Lister<'a> {
    pub memory: Memory,
    shaders: FxHashMap<Shader, usize>,
    interrupt: Interrupt<'a>,
}

fn copy(from: &Array, to: &Array, steps: &mut Vec<Step>) {
    let pages = from.pages().iter().zip(to.pages()).zip(page_sizes(to.bytes().min(from.bytes()), PAGE));
    steps.extend(pages.map(|((&from, &to), bytes)| Step::Copy { from, to, bytes: bytes.next_multiple_of(4) }));
}

impl<'a> Lister<'a> {
    pub fn new(interrupt: Interrupt<'a>) -> Self {
        Lister { memory: Memory::default(), shaders: FxHashMap::default(), interrupt }
    }

    pub fn shaders(self) -> Vec<Shader> {
        let mut numbered = Vec::from_iter(self.shaders);
        numbered.sort_by_key(|pair| pair.1);
        numbered.into_iter().map(|pair| pair.0).collect()
    }

    /// Adds its steps, and gives its results.
    pub fn function(
        &mut self,
        function: &Arc<Function>,
        inputs: Vec<Array>,
        scalars: &[ScalarSource],
        steps: &mut Vec<Step>,
    ) -> Result<Vec<Array>> {
        (self.interrupt)()?;
        if function.is_one_plan() {
            return self.plan(function, inputs, scalars, steps);
        }
        // A second handle keeps a stage from overwriting what was not donated.
        let _kept: Vec<_> =
            (0..inputs.len()).filter(|at| !function.donated.contains(at)).map(|at| inputs[at].clone()).collect();
        let mut stages = Stages::of(function, Device::WEBGPU)?;
        stages.donate(function);
        let mut slots: Vec<_> = inputs.into_iter().map(Some).collect();
        slots.resize(stages.slots.len(), None);
        for stage in &stages.list {
            let read =
                |&(slot, is_last): &(usize, bool)| if is_last { slots[slot].take() } else { slots[slot].clone() };
            let reads = stage.reads.iter().map(read).map(|value| value.expect("it has been filled")).collect();
            let written = match &stage.work {
                Work::Plan { function, scalars: numbers, .. } => {
                    self.plan(function, reads, &Vec::from_iter(numbers.iter().map(|&number| scalars[number])), steps)?
                }
                Work::Loop(looped) => self.looped(looped, reads, &scalars[looped.first_scalar..], steps)?,
                _ => unreachable!("a stored graph for a GPU has no other barrier"),
            };
            stage.writes.iter().zip(written).for_each(|(&slot, value)| slots[slot] = Some(value));
        }
        Ok(stages.results.iter().map(|&slot| slots[slot].clone().expect("it has been filled")).collect())
    }

    fn plan(
        &mut self,
        function: &Function,
        mut values: Vec<Array>,
        scalars: &[ScalarSource],
        steps: &mut Vec<Step>,
    ) -> Result<Vec<Array>> {
        let spare = function.donated.iter().copied().filter(|&input| values[input].is_unique()).collect();
        let Schedule { plan, outputs, .. } = schedule(&function.with_donated(spare), Limits::DEFAULT.target(), true)?;
        for &bytes in &plan.bytes[plan.inputs..] {
            values.push(self.memory.take(bytes)?);
        }
        let (dispatches, scratch_bytes) = dispatches_of(&plan, Limits::DEFAULT)?;
        let scratch = scratch_bytes.iter().map(|&bytes| self.memory.take(bytes)).collect::<Result<Vec<_>>>()?;
        let own = values
            .iter()
            .zip(&plan.bytes)
            .flat_map(|(value, &bytes)| &value.pages()[..page_sizes(bytes, PAGE).count()]);
        let pages: Vec<_> = own.copied().chain(scratch.iter().map(|value| value.pages()[0])).collect();

        let word = |word: &wgsl::Word| match *word {
            wgsl::Word::Fixed(value) => Word::Fixed(value),
            wgsl::Word::Start { offset, .. } => Word::Fixed(offset as u32),
            wgsl::Word::Scalar { slot, is_high } => match (scalars[slot], 32 * u32::from(is_high)) {
                (ScalarSource::Bits(bits), shift) => Word::Fixed((bits >> shift) as u32),
                (ScalarSource::Variable(variable, _), shift) => Word::Variable(variable, shift),
                (ScalarSource::Param(_), _) => unreachable!("none was asked for"),
            },
        };
        let most_work = Limits::DEFAULT.work_in_a_submit();
        for mut whole in dispatches {
            let shader = Shader {
                code: std::mem::take(&mut whole.source),
                writes: whole.buffers.iter().map(|binding| binding.1).collect(),
            };
            let count = self.shaders.len();
            let shader = *self.shaders.entry(shader).or_insert(count);
            steps.extend(whole.parts(most_work).into_iter().map(|part| Step::Dispatch {
                shader,
                buffers: part.buffers.iter().map(|binding| pages[binding.0]).collect(),
                words: part.words.iter().map(word).collect(),
                groups: part.grid.sizes(),
                work: (part.work / most_work) as f32,
            }));
        }
        Ok(outputs.iter().map(|&id| values[id].clone()).collect())
    }

    /// Each carried value has the same buffers on every trip, so that one list of steps serves for all.
    fn looped(
        &mut self,
        looped: &Loop,
        mut sources: Vec<Array>,
        scalars: &[ScalarSource],
        steps: &mut Vec<Step>,
    ) -> Result<Vec<Array>> {
        for &at in &looped.replaces {
            if !sources[at].is_unique() {
                sources[at] = self.duplicate(&sources[at], steps)?;
            }
        }
        let input = |at: &usize| if looped.replaces.contains(at) { sources[*at].lent() } else { sources[*at].clone() };
        let mut trip = Vec::new();
        let mut next = self.function(&looped.body, looped.reads.iter().map(input).collect(), scalars, &mut trip)?;
        let mut condition = next.split_off(looped.replaces.len());
        self.settle(looped.replaces.iter().map(|&at| &sources[at]).zip(next).collect(), &mut condition, &mut trip)?;

        let flags = |value: &Array, bytes: usize| Flags { buffers: value.pages().into(), bytes };
        let before = (looped.ending == Ending::BeforeTrip).then(|| flags(&sources[0], sources[0].bytes()));
        let after = condition.first().map(|value| flags(value, 1));
        steps.push(Step::Loop { trips: looped.max_trips, before, after, steps: trip });
        sources.truncate(looped.carried);
        Ok(sources)
    }

    fn duplicate(&self, value: &Array, steps: &mut Vec<Step>) -> Result<Array> {
        let other = self.memory.take(value.bytes())?;
        copy(value, &other, steps);
        Ok(other)
    }

    /// Puts each value in its home: the buffers in which the next trip or call looks for it. Any of them, and of the
    /// `others`, may now lie in a home that is not its own.
    pub fn settle(&self, mut moves: Vec<(&Array, Array)>, others: &mut [Array], steps: &mut Vec<Step>) -> Result<()> {
        moves.retain(|(home, value)| home.pages() != value.pages());
        let homes: Vec<_> = moves.iter().map(|pair| pair.0.pages()[0]).collect();
        for value in moves.iter_mut().map(|pair| &mut pair.1).chain(others) {
            if homes.contains(&value.pages()[0]) {
                *value = self.duplicate(value, steps)?;
            }
        }
        moves.iter().for_each(|(home, value)| copy(value, home, steps));
        Ok(())
    }
}
