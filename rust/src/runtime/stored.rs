//! Finds the buffers that already hold nodes' values.

use crate::error::{Result, ensure};
use crate::graph::{Op, UOp};
use crate::storage::{Buffer, Device, Placement};

/// The source that has this node's value, if computing the node is no more than computing that.
pub(super) fn passes_to(node: &UOp) -> Option<&UOp> {
    match node.op() {
        Op::Copy(_) => node.src().first().filter(|source| *source.placement() == Placement::Anywhere),
        op => op.annotated_source().map(|index| &node.src()[index]),
    }
}

/// Leaves out the sources that only say where a gradient goes, or name storage.
pub(super) fn value_sources(node: &UOp) -> &[UOp] {
    passes_to(node).map_or(node.src(), std::slice::from_ref)
}

/// The node, and then each one beneath it that has the same elements in the same order.
pub(super) fn same_bytes(node: &UOp) -> impl Iterator<Item = &UOp> {
    std::iter::successors(Some(node), |node| {
        // A reshape may move the edges between the parts of a sharded axis.
        let keeps_order = matches!(node.op(), Op::Reshape(_) | Op::Contiguous) && node.placement().axis().is_none();
        let source = passes_to(node).or_else(|| keeps_order.then(|| &node.src()[0]));
        source.filter(|source| node.result().is_none() && source.placement() == node.placement())
    })
}

/// The node that keeps the buffer for this one.
pub(super) fn keeper(node: &UOp) -> &UOp {
    same_bytes(node).last().unwrap_or(node)
}

/// The node's elements in row-major order, if no work is needed for them.
pub fn evaluated(node: &UOp) -> Option<&Buffer> {
    keeper(node).result()
}

/// A value without a device may have been computed on another than this one, and is then computed again.
pub(super) fn result_on(node: &UOp, device: Device) -> Option<&Buffer> {
    node.result().filter(|buffer| *node.placement() != Placement::Anywhere || buffer.device() == device)
}

/// The buffer, unless a write has taken its memory. Only a walk through a tensor's history can reach such a one.
pub(super) fn intact(buffer: &Buffer) -> Result<Buffer> {
    ensure!(
        !buffer.is_overwritten(),
        Runtime,
        "this value was overwritten in place; hold on to a value, or clone() it, before writing its tensor"
    );
    Ok(buffer.clone())
}
