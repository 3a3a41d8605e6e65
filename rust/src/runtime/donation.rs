//! Finds the buffers that a write may change in place, because nothing will ever read their old contents.

use super::stored::{keeper, result_on, value_sources};
use crate::graph::{Op, UOp, toposort};
use crate::scalar::BinaryOp;
use crate::storage::{Buffer, Device};
use rustc_hash::{FxHashMap, FxHashSet};

/// The ids of the evaluated nodes whose buffers may be overwritten.
pub(super) type Donors = FxHashSet<usize>;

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

/// Whether nothing can read this part of a node's data, once the two handles to the node that the caller knows of are
/// gone.
pub(crate) fn is_spare(node: &UOp, part: &Buffer) -> bool {
    matches!(node.op(), Op::Buffer(_))
        && node.references() == 2
        && node.result().is_some_and(Buffer::is_unique)
        && part.is_unique()
}

/// Whether its gradient rule reads neither it nor its table.
fn is_linear_write(node: &UOp) -> bool {
    matches!(node.op(), Op::Scatter(None | Some(BinaryOp::Add)) | Op::Update(_))
}

/// `stored` are the nodes that will have results. If the caller is about to let go of the roots, `doomed_handles` is
/// how many references to each that ends.
pub(super) fn find<'a>(roots: &[&'a UOp], stored: &[&UOp], device: Device, doomed_handles: Option<usize>) -> Donors {
    let sources = |node: &'a UOp| if result_on(node, device).is_some() { &[] } else { value_sources(node) };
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

    // A root's value is the answer, whoever holds it afterwards.
    let answers: FxHashSet<_> = roots.iter().map(|root| keeper(root)).collect();
    let (stored, mut donors) = (FxHashSet::from_iter(stored), Donors::default());
    for &node in order.iter().rev() {
        let is_held = node.references() > known_references[&node.id()];
        let own = if is_held { Wanted::Value } else { wanted.get(&node.id()).copied().unwrap_or(Wanted::Nothing) };
        if let Some(buffer) = result_on(node, device) {
            let is_spare = own == Wanted::Nothing
                || (own == Wanted::History && (is_linear_write(node) || matches!(node.op(), Op::Buffer(_))));
            donors.extend((is_spare && !answers.contains(node) && buffer.is_unique()).then(|| node.id()));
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
