//! Finds the buffers that a write may change in place, because nothing will ever read their old contents.

use super::capture::{passes_to, result_on};
use crate::graph::{Op, UOp, toposort};
use crate::scalar::BinaryOp;
use crate::storage::Device;
use rustc_hash::FxHashMap;

/// How much of a node can still be wanted once the plan has run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wanted {
    Nothing,
    /// Gradients may pass through it, by rules that do not read it.
    History,
    Value,
}

pub(super) fn is_write(node: &UOp) -> bool {
    matches!(node.op(), Op::Scatter(_) | Op::Update(_))
}

/// Whether its gradient rule reads neither it nor its table.
fn is_linear_write(node: &UOp) -> bool {
    matches!(node.op(), Op::Scatter(None | Some(BinaryOp::Add)) | Op::Update(_))
}

/// The evaluated nodes whose buffers may be overwritten. `stored` are the nodes that will have results. If the caller
/// is about to let go of the roots, `doomed_handles` is how many references to each that ends.
pub(super) fn find<'a>(
    roots: &[&'a UOp],
    stored: &[&UOp],
    device: Device,
    doomed_handles: Option<usize>,
) -> Vec<&'a UOp> {
    let sources = |node: &'a UOp| match passes_to(node) {
        _ if result_on(node, device).is_some() => &[],
        Some(source) => std::slice::from_ref(source),
        None => node.src(),
    };
    let order = toposort(roots.iter().copied(), sources);
    let mut known_references: FxHashMap<_, usize> = order.iter().map(|node| (node.id(), 0)).collect();
    for source in order.iter().flat_map(|node| sources(node)) {
        *known_references.entry(source.id()).or_default() += 1;
    }
    let mut wanted = FxHashMap::default();
    for root in roots {
        known_references.entry(root.id()).and_modify(|count| *count += doomed_handles.unwrap_or(0));
        // A root that is listed twice has fewer handles than this would count.
        let is_repeated = wanted.contains_key(&root.id());
        wanted.insert(root.id(), if doomed_handles.is_none() || is_repeated { Wanted::Value } else { Wanted::Nothing });
    }

    let mut donors = Vec::new();
    for &node in order.iter().rev() {
        let is_held = node.references() > known_references[&node.id()];
        let own = if is_held { Wanted::Value } else { wanted.get(&node.id()).copied().unwrap_or(Wanted::Nothing) };
        if let Some(buffer) = result_on(node, device) {
            let is_spare = own == Wanted::Nothing
                || (own == Wanted::History && (is_linear_write(node) || matches!(node.op(), Op::Buffer(_))));
            // A root's value is the answer, whoever holds it afterwards.
            let is_answer = roots.iter().any(|root| super::home(root) == node);
            donors.extend((is_spare && !is_answer && buffer.is_unique()).then_some(node));
        }
        for (index, source) in sources(node).iter().enumerate() {
            let passed = match node.op() {
                _ if index == 0 && is_linear_write(node) && stored.contains(&node) => own.min(Wanted::History),
                _ if index == 0 && is_linear_write(node) => own,
                Op::Store | Op::Detach | Op::Reshape(_) => own,
                _ if own == Wanted::Nothing => own,
                _ => Wanted::Value,
            };
            wanted.entry(source.id()).and_modify(|level| *level = passed.max(*level)).or_insert(passed);
        }
    }
    donors
}
