//! A sequence of steps over numbered buffers.

use super::Kernel;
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
    /// The stable order of each row, as `int32`.
    Argsort {
        descending: bool,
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
}

impl Step {
    /// Visits each mention of a buffer.
    pub fn for_each_buffer(&mut self, mut visit: impl FnMut(&mut BufferId)) {
        match self {
            Step::Fused(kernel) => kernel.for_each_buffer(visit),
            Step::Scan { input, output, .. } | Step::Argsort { input, output, .. } => {
                [&mut input.buffer, output].into_iter().for_each(&mut visit)
            }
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
