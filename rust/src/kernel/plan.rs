//! A sequence of steps over numbered buffers.

use super::{Access, Kernel};
use crate::dtype::DType;
use crate::graph::PackedProduct;
use crate::scalar::{BinaryOp, Lane};
use crate::view::View;
use std::sync::Arc;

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
    PackedProduct(PackedStep),
}

/// A [`PackedProduct`] of row-major buffers.
#[derive(Clone, Debug)]
pub struct PackedStep {
    pub product: Arc<PackedProduct>,
    pub factors: Rows,
    pub weights: BufferId,
    pub output: BufferId,
}

impl PackedStep {
    /// The bytes of the rows that it reads.
    pub fn weight_bytes(&self) -> Access {
        let (rows, len) = (&self.product.rows, self.product.encoding.row_bytes() as i64);
        let view = View::new([(rows.end - rows.start) * len][..].into(), [1][..].into(), rows.start * len, None);
        Access { buffer: self.weights, size: 1, view }
    }

    /// Whether both do the same to one buffer of factors.
    pub fn goes_with(&self, other: &PackedStep) -> bool {
        let form = |step: &PackedStep| {
            (step.factors.buffer, step.factors.count, step.factors.len, step.product.encoding, step.product.sums_rows)
        };
        form(self) == form(other)
    }

    pub fn results(&self) -> Rows {
        Rows { buffer: self.output, len: self.product.lens()[1] as usize, ..self.factors }
    }

    /// The rows of factors, the results of each, and the terms of each of those.
    pub fn sizes(&self) -> [i64; 3] {
        [self.factors.count, self.results().len, self.factors.len].map(|size| size as i64)
    }
}

/// [`Op::Attention`](crate::graph::Op::Attention) or its gradients in float32, into row-major results.
#[derive(Clone, Debug)]
pub struct Attention {
    /// The queries, the keys, the values and perhaps the mask, through unmasked views.
    pub operands: Vec<Access>,
    pub is_causal: bool,
    /// Whether the queries, the keys and the values were all widened from bfloat16.
    pub is_from_bfloat16: bool,
    /// If it has so few queries that the keys and the values are streamed past them: the dtypes in which those lie. It
    /// then reads no value after the last key that the mask shows.
    pub streamed: Option<[DType; 2]>,
    pub results: AttentionResults,
}

/// See [`AttentionPart`](crate::graph::AttentionPart).
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "the step is boxed")]
pub enum AttentionResults {
    Mixed { output: BufferId, softmaxes: Option<BufferId> },
    Gradients { given: [Access; 2], outputs: [BufferId; 3] },
}

impl Attention {
    /// In all matrices together.
    pub fn query_count(operands: &[Access]) -> i64 {
        operands[0].view.shape().iter().rev().skip(1).product()
    }

    /// What it reads beside its operands.
    pub fn given(&self) -> &[Access] {
        if let AttentionResults::Gradients { given, .. } = &self.results { given } else { &[] }
    }

    /// Each with its number of elements.
    pub fn outputs(&self) -> Vec<(BufferId, i64)> {
        let (queries, values) = (Attention::query_count(&self.operands), self.operands[2].view.shape());
        match self.results {
            AttentionResults::Mixed { output, softmaxes } => {
                let mixed = (output, queries * values[values.len() - 1]);
                [mixed].into_iter().chain(softmaxes.map(|buffer| (buffer, 2 * queries))).collect()
            }
            AttentionResults::Gradients { outputs, .. } => {
                outputs.into_iter().zip(self.operands.iter().map(|operand| operand.view.size())).collect()
            }
        }
    }
}

impl Step {
    pub fn as_packed(&self) -> Option<&PackedStep> {
        if let Step::PackedProduct(step) = self { Some(step) } else { None }
    }

    pub fn written(&self) -> Vec<BufferId> {
        match self {
            Step::Fused(kernel) => kernel.stores.iter().map(|store| store.access.buffer).collect(),
            Step::Scan { output, .. } | Step::Sort { output, .. } => vec![*output],
            Step::PackedProduct(step) => vec![step.output],
            Step::Scatter { table, .. } => vec![table.buffer],
            Step::Attention(step) => step.outputs().into_iter().map(|output| output.0).collect(),
        }
    }

    /// Visits each mention of a buffer.
    pub fn for_each_buffer(&mut self, mut visit: impl FnMut(&mut BufferId)) {
        match self {
            Step::Fused(kernel) => kernel.for_each_buffer(visit),
            Step::Scan { input, output, .. } | Step::Sort { input, output, .. } => {
                [&mut input.buffer, output].into_iter().for_each(&mut visit)
            }
            Step::Attention(step) => {
                step.operands.iter_mut().for_each(|operand| visit(&mut operand.buffer));
                match &mut step.results {
                    AttentionResults::Mixed { output, softmaxes } => {
                        [output].into_iter().chain(softmaxes).for_each(visit)
                    }
                    AttentionResults::Gradients { given, outputs } => {
                        given.iter_mut().map(|access| &mut access.buffer).chain(outputs).for_each(visit)
                    }
                }
            }
            Step::PackedProduct(step) => {
                [&mut step.factors.buffer, &mut step.weights, &mut step.output].into_iter().for_each(visit)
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
