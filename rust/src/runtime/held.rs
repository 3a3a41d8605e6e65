//! Chooses the intermediate values that outlive a plan.
//!
//! A node with more references than the graph being evaluated accounts for is held by a tensor, or by another graph.
//! Storing it is what makes `while error.item() > tolerance: x = step(x)` take linear time.

use crate::autodiff::CheckpointEdge;
use crate::graph::{Op, UOp};
use crate::storage::Placement;
use rustc_hash::FxHashMap;

/// A broadcast such as `a[:, None] - b` may be far too large to store. It is left to be fused again, until it is this
/// many operations deep. The same goes for values made only of constants.
const MAX_UNSTORED_DEPTH: u32 = 16;

#[derive(Default)]
pub(super) struct Held<'a> {
    pub store: Vec<&'a UOp>,
    pub keep_if_stored: Vec<&'a UOp>,
}

#[derive(Clone, Copy, Default)]
struct Facts {
    /// References from within the graph.
    edges: usize,
    /// The elements of the largest array that it is an elementwise function of.
    largest_operand: i64,
    /// Operations in a row, up to this one, that were all larger than their operands or made of constants.
    unstored_depth: u32,
    does_work: bool,
    is_root: bool,
    is_held: bool,
    /// Whether a gradient would compute it again.
    is_checkpointed: bool,
}

/// Decoding counts, so that what is kept of quantised weights is their bytes.
fn only_moves(node: &UOp) -> bool {
    node.op().is_movement()
        || node.op().annotated_source().is_some()
        || matches!(node.op(), Op::Contiguous | Op::Copy(_) | Op::Dequantize(_))
}

/// `order` lists each node after its `sources`.
pub(super) fn find<'a>(
    order: &[&'a UOp],
    roots: &[&UOp],
    keeps_history: bool,
    sources: impl Fn(&'a UOp) -> &'a [UOp],
) -> Held<'a> {
    let position: FxHashMap<_, _> = order.iter().map(|node| node.id()).zip(0..).collect::<FxHashMap<usize, usize>>();
    let mut facts = vec![Facts::default(); order.len()];
    for (at, &node) in order.iter().enumerate() {
        node.src().iter().filter_map(|source| position.get(&source.id())).for_each(|&source| facts[source].edges += 1);
        let size = node.numel().bounds().1;
        let (mut largest_operand, mut depth, mut does_work) = (0, 0, !sources(node).is_empty() && !only_moves(node));
        for source in sources(node).iter().map(|source| facts[position[&source.id()]]) {
            (largest_operand, depth) = (largest_operand.max(source.largest_operand), depth.max(source.unstored_depth));
            does_work |= source.does_work;
        }
        let has_no_device = *node.placement() == Placement::Anywhere;
        let unstored_depth = match node.op() {
            op if op.is_elementwise() && (has_no_device || size / 2 > largest_operand) => depth + 1,
            Op::Store | Op::Copy(_) => 0,
            _ if only_moves(node) => depth,
            _ => 0,
        };
        let inherits =
            !sources(node).is_empty() && (node.op().is_elementwise() || only_moves(node)) && *node.op() != Op::Store;
        facts[at] = Facts {
            largest_operand: if inherits { largest_operand } else { size },
            unstored_depth,
            does_work,
            is_checkpointed: CheckpointEdge::at(node).map_or_else(
                || sources(node).iter().any(|source| facts[position[&source.id()]].is_checkpointed),
                |edge| edge == CheckpointEdge::Input,
            ),
            ..facts[at]
        };
    }
    roots.iter().for_each(|root| facts[position[&root.id()]].is_root = true);

    let mut held = Held::default();
    for (at, &node) in order.iter().enumerate().rev() {
        let Facts { edges, unstored_depth, does_work, is_root, is_held, is_checkpointed, .. } = facts[at];
        if let (true, [source]) = (only_moves(node) && !is_checkpointed, sources(node)) {
            facts[position[&source.id()]].is_checkpointed = false;
        }
        if is_root || !does_work {
            continue;
        }
        let is_held = is_held || node.references() > edges;
        match sources(node) {
            [source] if only_moves(node) && source.placement() == node.placement() => {
                facts[position[&source.id()]].is_held |= is_held
            }
            _ if is_held && !(1..=MAX_UNSTORED_DEPTH).contains(&unstored_depth) => held.store.push(node),
            _ if is_held || (keeps_history && node.requires_grad() && !is_checkpointed) => {
                held.keep_if_stored.push(node)
            }
            _ => {}
        }
    }
    held
}
