//! Attention's steps. One makes several nodes: attention with its softmaxes, or its three gradients.

use super::attention_operands::{can_stream, operands};
use super::table::Table;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{AttentionPart, Op, UOp};
use crate::kernel::{Access, Attention, AttentionResults, Step};
use crate::view::View;

/// Steps are built last to first, and this one is made for the earliest of its nodes. For the others there is none.
pub(super) fn step(table: &mut Table, node: usize, is_causal: bool) -> Result<Option<Step>> {
    let (uop, sources) = (table.entries[node].node.clone(), table.entries[node].sources.clone());
    sources.iter().for_each(|&base| table.close_use(base));
    let part = |part| Op::AttentionPart { is_causal, part };
    let gradients = AttentionPart::GRADIENTS.map(part);
    let forward = [Op::Attention { is_causal }, part(AttentionPart::Softmaxes)];
    let kinds = if gradients.contains(uop.op()) { &gradients[..] } else { &forward };
    let made = Vec::from_iter(kinds.iter().map(|op| table.position(&UOp::existing(op, uop.src())?)));
    if let Some(&earlier) = made.iter().flatten().find(|&&other| other < node) {
        table.store(earlier);
        return Ok(None);
    }

    let stored = operands(&uop)?;
    let streamed = can_stream(&uop)?.then(|| [1, 2].map(|at| stored[at].0.dtype()));
    let operand = |((source, view), &base): ((&UOp, View), &usize)| Access {
        buffer: table.store(base),
        size: source.dtype().size(),
        view,
    };
    let mut operands = Vec::from_iter(stored.into_iter().zip(&sources).map(operand));
    let is_widened = |&base: &usize| {
        let stored = &table.entries[base].node;
        matches!((stored.op(), stored.src()), (Op::Cast(_), [narrow]) if narrow.dtype() == DType::BFloat16)
    };
    let is_from_bfloat16 = sources[..3].iter().all(is_widened);
    // A result that nothing wants is made all the same.
    let mut buffer = |at: usize, elements: i64| match made[at] {
        Some(node) => table.store(node),
        None => table.buffer_of_size(4 * elements as usize),
    };
    let results = if kinds == gradients {
        let given = operands.split_off(operands.len() - 2).try_into().expect("there are two");
        AttentionResults::Gradients { given, outputs: [0, 1, 2].map(|at| buffer(at, operands[at].view.size())) }
    } else {
        let output = buffer(0, Attention::query_count(&operands) * operands[2].view.shape()[uop.rank() - 1]);
        AttentionResults::Mixed { output, softmaxes: made[1].map(|node| table.store(node)) }
    };
    Ok(Some(Step::Attention(Attention { operands, is_causal, is_from_bfloat16, streamed, results }.into())))
}
