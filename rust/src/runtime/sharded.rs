//! Evaluates a graph that has sharded values, as one that has none.

use super::capture::{passes_to, value_sources};
use super::{Settings, held};
use crate::error::Result;
use crate::graph::{UOp, toposort};
use crate::storage::Buffer;
use crate::transform::Parts;
use rustc_hash::FxHashMap;

fn sources(node: &UOp) -> &[UOp] {
    if node.has_shards() && node.result().is_none() { value_sources(node) } else { &[] }
}

/// For each of the wanted nodes beneath these roots, its node on each of its devices.
pub(super) fn parts_of(roots: &[UOp], wanted: &[&UOp]) -> Result<Vec<UOp>> {
    let mut lowered = FxHashMap::<usize, Parts>::default();
    for node in toposort(roots, sources) {
        let parts = match node.result() {
            _ if !node.has_shards() => Parts::whole(node.clone()),
            Some(buffer) => Parts::of_data(node, buffer)?,
            None => {
                let source = |source| lowered[&passes_to(node).unwrap_or(source).id()].clone();
                Parts::of(node, &node.src().iter().map(source).collect::<Vec<_>>())?
            }
        };
        lowered.insert(node.id(), parts);
    }
    Ok(wanted.iter().flat_map(|node| lowered[&node.id()].nodes.clone()).collect())
}

pub(super) fn evaluate(roots: &[UOp], settings: Settings) -> Result<Vec<Buffer>> {
    let mut stored = Vec::from_iter(roots);
    stored.extend(held::find(&toposort(roots, sources), &stored, false, sources).store);
    let mut buffers = super::evaluate(&parts_of(roots, &stored)?, settings)?.into_iter();
    let mut joined = |node: &UOp| match node.placement().devices().len() {
        0 | 1 => buffers.next().expect("each node has a part"),
        count => Buffer::sharded(node.placement().clone(), buffers.by_ref().take(count).collect()),
    };
    let mut results: Vec<_> = stored.iter().map(|node| joined(node)).collect();
    for (node, buffer) in stored.iter().zip(&results).filter(|(node, _)| node.has_shards()) {
        node.set_results([buffer.clone()]);
    }
    results.truncate(roots.len());
    Ok(results)
}
