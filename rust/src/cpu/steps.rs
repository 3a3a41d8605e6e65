//! Chooses how each of a plan's steps runs, and runs them in turn.

use super::attention::{AttentionGradients, StreamedAttention, TiledAttention};
use super::contraction::{self, Gemm, Winograd};
use super::join::{self, Join};
use super::nest::Nest;
use super::quantized::PackedGemm;
use super::{data, scan, scatter, sort};
use crate::error::Result;
use crate::kernel::{
    Arguments, Attention, AttentionResults, BufferId, Executable, Kernel, Plan, Rows, Step, UNINTERRUPTED,
};
use crate::scalar::BinaryOp;
use rustc_hash::FxHashMap;
use std::ops::Range;

enum CompiledStep {
    Nest(Box<Nest>),
    Join(Join),
    Gemm(Box<Gemm>),
    Winograd(Box<Winograd>),
    Packed(Box<PackedGemm>),
    Attention(Box<TiledAttention>),
    StreamedAttention(Box<StreamedAttention>),
    AttentionGradients(Box<AttentionGradients>),
    Scan { op: BinaryOp, input: Rows, output: BufferId },
    Sort { descending: bool, gives_order: bool, places: Option<Vec<Range<usize>>>, input: Rows, output: BufferId },
    Scatter { op: Option<BinaryOp>, table: Rows, indices: Rows, updates: BufferId },
}

impl CompiledStep {
    /// Of one step, or of several that go together. `repeats` tells how many kernels like one the plan has. `None` if
    /// there is nothing to do.
    fn new(steps: &[Step], repeats: impl Fn(&Kernel) -> i64) -> Option<CompiledStep> {
        Some(match steps[0] {
            Step::PackedProduct(_) => CompiledStep::Packed(PackedGemm::new(steps).into()),
            Step::Fused(_) if steps.len() > 1 => CompiledStep::Join(Join::new(steps)),
            Step::Fused(ref kernel) if kernel.shape.contains(&0) => return None,
            Step::Fused(ref kernel) if kernel.product().is_some() => CompiledStep::contraction(kernel),
            Step::Fused(ref kernel) => CompiledStep::Nest(Nest::repeated(kernel.clone(), repeats(kernel)).into()),
            Step::Attention(ref step) => CompiledStep::attention(step),
            Step::Scan { op, input, output } => CompiledStep::Scan { op, input, output },
            Step::Sort { descending, gives_order, ref places, input, output } => {
                CompiledStep::Sort { descending, gives_order, places: places.clone(), input, output }
            }
            Step::Scatter { op, table, indices, updates } => CompiledStep::Scatter { op, table, indices, updates },
        })
    }

    fn contraction(kernel: &Kernel) -> CompiledStep {
        if let Some(convolution) = Winograd::new(kernel) {
            CompiledStep::Winograd(convolution.into())
        } else if let Some(nest) = contraction::as_nest(kernel) {
            CompiledStep::Nest(nest.into())
        } else {
            CompiledStep::Gemm(Gemm::new(kernel.clone()).into())
        }
    }

    fn attention(step: &Attention) -> CompiledStep {
        match (&step.results, step.streamed) {
            (&AttentionResults::Mixed { output, .. }, Some(dtypes)) => {
                CompiledStep::StreamedAttention(StreamedAttention::new(step, output, dtypes).into())
            }
            (&AttentionResults::Mixed { output, softmaxes }, None) => {
                CompiledStep::Attention(TiledAttention::new(step, output, softmaxes).into())
            }
            (AttentionResults::Gradients { given, outputs }, _) => {
                CompiledStep::AttentionGradients(AttentionGradients::new(step, given, *outputs).into())
            }
        }
    }

    /// # Safety
    ///
    /// `buffers` must be the addresses of buffers of the planned sizes.
    unsafe fn run(&self, buffers: &[usize], arguments: &Arguments) -> Result<()> {
        let interrupt = arguments.interrupt;
        // SAFETY: the scheduler's views stay within the sizes that the plan lists.
        unsafe {
            match self {
                CompiledStep::Nest(nest) => nest.run(&nest.starts(buffers), arguments)?,
                CompiledStep::Join(join) => join.run(buffers, arguments)?,
                CompiledStep::Gemm(contraction) => contraction.run(buffers, arguments)?,
                CompiledStep::Winograd(convolution) => convolution.run(buffers, arguments)?,
                CompiledStep::Packed(product) => product.run(buffers, interrupt)?,
                CompiledStep::Attention(attention) => attention.run(buffers, interrupt)?,
                CompiledStep::StreamedAttention(attention) => attention.run(buffers, interrupt)?,
                CompiledStep::AttentionGradients(gradients) => gradients.run(buffers, interrupt)?,
                &CompiledStep::Scan { op, input, output } => {
                    scan::run(op, input, buffers[input.buffer], buffers[output])
                }
                &CompiledStep::Sort { descending, gives_order, ref places, input, output } => {
                    let addresses = [buffers[input.buffer], buffers[output]];
                    sort::run(input, (descending, gives_order), places.as_deref(), addresses, interrupt)?
                }
                &CompiledStep::Scatter { op, table, indices, updates } => {
                    scatter::run(op, table, indices, [table.buffer, indices.buffer, updates].map(|id| buffers[id]))
                }
            }
        }
        Ok(())
    }
}

pub(super) struct Steps {
    stoppable: Vec<CompiledStep>,
    /// From the first that changes an input. Stopping among these would leave a tensor half written.
    committed: Vec<CompiledStep>,
}

impl Steps {
    pub fn new(plan: &Plan) -> Steps {
        // A model's layers give the same kernels again and again.
        let (mut repeats, form) = (FxHashMap::default(), |kernel: &Kernel| (kernel.shape.clone(), kernel.values.len()));
        for step in &plan.steps {
            if let Step::Fused(kernel) = step {
                *repeats.entry(form(kernel)).or_insert(0) += 1;
            }
        }
        // Weights that are not inputs may give their memory to the next step's results.
        let go_together = |a: &Step, b: &Step| match a.as_packed().zip(b.as_packed()) {
            Some((a, b)) => a.goes_with(b) && a.weights < plan.inputs,
            None => join::go_together(a, b),
        };
        let compile = |steps: &[Step]| {
            let groups = steps.chunk_by(go_together);
            groups.filter_map(|group| CompiledStep::new(group, |kernel| repeats[&form(kernel)])).collect()
        };
        let writes_input = |step: &Step| step.written().iter().any(|&buffer| buffer < plan.inputs);
        let (stoppable, committed) =
            plan.steps.split_at(plan.steps.iter().position(writes_input).unwrap_or(plan.steps.len()));
        Steps { stoppable: compile(stoppable), committed: compile(committed) }
    }
}

impl Executable for Steps {
    unsafe fn run(&self, arguments: &Arguments) -> Result<()> {
        // Addresses are integers, so that threads can share them and a masked view can start outside its buffer.
        let buffers: Vec<_> = arguments.buffers.iter().map(|(buffer, start)| data(buffer) as usize + start).collect();
        for (steps, interrupt) in [(&self.stoppable, arguments.interrupt), (&self.committed, UNINTERRUPTED)] {
            for step in steps {
                interrupt()?;
                // SAFETY: the caller vouches for the buffers.
                unsafe { step.run(&buffers, &Arguments { interrupt, ..*arguments })? };
            }
        }
        Ok(())
    }
}
