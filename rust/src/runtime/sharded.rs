//! A graph that has sharded values, as one that has none.

use super::held;
use super::stored::{passes_to, value_sources};
use crate::error::Result;
use crate::graph::{NodeMap, Op, UOp, toposort};
use crate::storage::{Buffer, Placement};
use crate::transform::Parts;

fn sources(node: &UOp) -> &[UOp] {
    if node.has_shards() && node.result().is_none() { value_sources(node) } else { &[] }
}

/// For each node beneath some roots, its node on each of its devices.
pub(crate) struct Lowered(NodeMap<Parts>);

impl Lowered {
    pub fn of<'a>(roots: impl IntoIterator<Item = &'a UOp>) -> Result<Lowered> {
        let mut lowered = NodeMap::<Parts>::default();
        for node in toposort(roots, sources) {
            let parts = match node.result() {
                _ if !node.has_shards() => Parts::whole(node.clone()),
                Some(buffer) => Parts::of_data(node, buffer)?,
                None if matches!(node.op(), Op::Param(_)) => Parts::of_placeholder(node)?,
                None => {
                    let source = |source| lowered[passes_to(node).unwrap_or(source)].clone();
                    Parts::of(node, &node.src().iter().map(source).collect::<Vec<_>>())?
                }
            };
            lowered.insert(node.clone(), parts);
        }
        Ok(Lowered(lowered))
    }

    /// The parts of each of these nodes in turn.
    pub fn parts<'a>(&self, wanted: impl IntoIterator<Item = &'a UOp>) -> Vec<UOp> {
        wanted.into_iter().flat_map(|node| self.0[node].nodes.clone()).collect()
    }
}

/// The roots, and then the nodes beneath them that are worth storing.
pub(super) fn with_held(roots: &[UOp]) -> Vec<&UOp> {
    let mut stored = Vec::from_iter(roots);
    let held = held::find(&toposort(roots, sources), &stored, false, sources).store;
    // A loop's results are all stored on the loop's own node, and likewise a routine's.
    stored.extend(held.into_iter().map(|node| if let Op::Result(_) = node.op() { &node.src()[0] } else { node }));
    stored
}

/// The node itself, or each of its results if it has several.
pub(super) fn values_of(node: &UOp) -> Result<Vec<UOp>> {
    match node.op().result_count() {
        Some(count) => (0..count).map(|index| node.apply(Op::Result(index))).collect(),
        None => Ok(vec![node.clone()]),
    }
}

/// One value's buffer, from the next few of these.
pub(crate) fn joined(placement: &Placement, parts: &mut impl Iterator<Item = Buffer>) -> Buffer {
    match placement.devices().len() {
        0 | 1 => parts.next().expect("each node has a part"),
        count => Buffer::sharded(placement.clone(), parts.take(count).collect()),
    }
}
