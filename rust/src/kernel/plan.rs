//! A sequence of steps over numbered buffers.

use super::{Access, Kernel};
use crate::scalar::{BinaryOp, Lane};

pub type BufferId = usize;

/// A row-major matrix of one lane type.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    pub buffer: BufferId,
    pub lane: Lane,
    /// Bytes in an element. It is less than the lane's only in a scatter that replaces rows.
    pub size: usize,
    pub count: usize,
    pub len: usize,
}

#[derive(Clone, Debug)]
pub enum Step {
    Fused(Kernel),
    /// The prefix combination of each row.
    Scan {
        op: BinaryOp,
        input: Rows,
        output: BufferId,
    },
    /// Each row in stable order, or that order as `int32`.
    Sort {
        descending: bool,
        gives_order: bool,
        /// If given, only these places of each row are read, and the others need not be written.
        places: Option<Vec<std::ops::Range<usize>>>,
        input: Rows,
        output: BufferId,
    },
    /// Updates `table` in place, with one row of `updates` for each element of the single row `indices`.
    Scatter {
        op: Option<BinaryOp>,
        table: Rows,
        indices: Rows,
        updates: BufferId,
    },
    Attention(Box<Attention>),
}

/// [`Op::Attention`](crate::graph::Op::Attention) in float32, into a row-major result.
#[derive(Clone, Debug)]
pub struct Attention {
    /// The queries, the keys, the values and perhaps the mask, through unmasked views.
    pub operands: Vec<Access>,
    pub is_causal: bool,
    /// Whether the queries, the keys and the values were all widened from bfloat16.
    pub is_from_bfloat16: bool,
    pub output: BufferId,
}

impl Step {
    pub fn written(&self) -> Vec<BufferId> {
        match self {
            Step::Fused(kernel) => kernel.stores.iter().map(|store| store.access.buffer).collect(),
            Step::Scan { output, .. } | Step::Sort { output, .. } => vec![*output],
            Step::Scatter { table, .. } => vec![table.buffer],
            Step::Attention(step) => vec![step.output],
        }
    }

    /// Visits each mention of a buffer.
    pub fn for_each_buffer(&mut self, mut visit: impl FnMut(&mut BufferId)) {
        match self {
            Step::Fused(kernel) => kernel.for_each_buffer(visit),
            Step::Scan { input, output, .. } | Step::Sort { input, output, .. } => {
                [&mut input.buffer, output].into_iter().for_each(&mut visit)
            }
            Step::Attention(step) => step
                .operands
                .iter_mut()
                .map(|operand| &mut operand.buffer)
                .chain([&mut step.output])
                .for_each(&mut visit),
            Step::Scatter { table, indices, updates, .. } => {
                [&mut table.buffer, &mut indices.buffer, updates].into_iter().for_each(&mut visit)
            }
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The size of each buffer. The inputs come first.
    pub bytes: Vec<usize>,
    pub inputs: usize,
    pub steps: Vec<Step>,
}

/// A buffer that lies within another, from this byte.
pub struct Part {
    pub buffer: BufferId,
    pub start: usize,
}

impl Plan {
    /// One of its steps as a plan whose buffers all exist beforehand, with the number that each of those has here.
    pub fn only_step(&self, at: usize) -> (Plan, Vec<BufferId>) {
        let (mut step, mut ids) = (self.steps[at].clone(), Vec::new());
        step.for_each_buffer(|id| {
            ids.extend((!ids.contains(id)).then_some(*id));
            *id = ids.iter().position(|known| known == id).expect("it has been listed");
        });
        (Plan { bytes: ids.iter().map(|&id| self.bytes[id]).collect(), inputs: ids.len(), steps: vec![step] }, ids)
    }
}
