//! Turns a plan's steps into WGSL compute shaders.
//!
//! Shaders use only core WGSL. Every buffer is an array of `u32`: narrower elements are packed into words, and 64-bit
//! ones take two. Sizes and strides are written into the text, while offsets, masks and constants come from a uniform
//! buffer, so that plans which differ only in those share their pipelines.

mod contraction;
mod library;
mod nest;
mod rows;
mod shader;
mod values;

pub use shader::{Dispatch, Word};

use crate::error::Result;
use crate::kernel::{Plan, Step};

/// A plan's dispatches, in order.
pub struct Program {
    pub dispatches: Vec<Dispatch>,
    /// The sizes of the buffers that it needs beside the plan's, which are numbered after those.
    pub scratch_bytes: Vec<usize>,
    first_scratch: usize,
}

impl Program {
    pub fn of(plan: &Plan) -> Result<Program> {
        let mut program =
            Program { dispatches: Vec::new(), scratch_bytes: Vec::new(), first_scratch: plan.bytes.len() };
        for step in &plan.steps {
            match step {
                Step::Fused(kernel) if kernel.shape.contains(&0) => {}
                Step::Fused(kernel) if kernel.product().is_some() => {
                    program.dispatches.push(contraction::emit(kernel)?)
                }
                Step::Fused(kernel) => program.dispatches.push(nest::emit(kernel)?),
                Step::Scan { op, input, output } => program.scan(*op, *input, *output)?,
                Step::Sort { descending, gives_order: true, input, output } => {
                    program.argsort(*descending, *input, *output)?
                }
                Step::Sort { .. } | Step::Attention(_) => unreachable!("the target has no such step"),
                Step::Scatter { op, table, indices, updates } => program.scatter(*op, *table, *indices, *updates)?,
            }
        }
        Ok(program)
    }

    fn scratch(&mut self, bytes: usize) -> usize {
        self.scratch_bytes.push(bytes);
        self.first_scratch + self.scratch_bytes.len() - 1
    }
}
