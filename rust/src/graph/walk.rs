//! Traversal, without recursion: a graph may be deeper than any stack.

use super::UOp;
use crate::error::Result;
use rustc_hash::{FxHashMap, FxHashSet};

/// A map whose keys are compared by identity.
pub type NodeMap<T> = FxHashMap<UOp, T>;

/// Every node reachable through `sources`, each after all of its own.
pub fn toposort<'a>(
    roots: impl IntoIterator<Item = &'a UOp>,
    mut sources: impl FnMut(&'a UOp) -> &'a [UOp],
) -> Vec<&'a UOp> {
    let (mut order, mut seen, mut path) = (Vec::new(), FxHashSet::default(), Vec::new());
    for root in roots {
        if seen.insert(root.id()) {
            path.push((root, sources(root).iter()));
        }
        while let Some((node, rest)) = path.last_mut() {
            match rest.next() {
                Some(source) if seen.insert(source.id()) => path.push((source, sources(source).iter())),
                Some(_) => {}
                None => {
                    order.push(*node);
                    path.pop();
                }
            }
        }
    }
    order
}

impl UOp {
    /// The same operation on other sources.
    pub fn with_sources(&self, src: &[UOp]) -> Result<UOp> {
        if src == self.src() { Ok(self.clone()) } else { UOp::new(self.op().clone(), src) }
    }

    /// The graph with each key replaced by its value. Replacements are not searched again.
    pub fn substitute(&self, replacements: &NodeMap<UOp>) -> Result<UOp> {
        Ok(substitute([self], replacements)?.remove(0))
    }
}

/// As [`UOp::substitute`], for several roots.
pub fn substitute<'a>(roots: impl IntoIterator<Item = &'a UOp>, replacements: &NodeMap<UOp>) -> Result<Vec<UOp>> {
    rebuild(roots, |node| Ok(replacements.get(node).cloned()), |node, src| node.with_sources(src))
}

/// What each root becomes. A node becomes what `leaf` gives, or else what `build` makes of what its sources became.
pub fn rebuild<'a, T: Clone>(
    roots: impl IntoIterator<Item = &'a UOp>,
    mut leaf: impl FnMut(&UOp) -> Result<Option<T>>,
    mut build: impl FnMut(&UOp, &[T]) -> Result<T>,
) -> Result<Vec<T>> {
    let (roots, mut leaves) = (Vec::from_iter(roots), FxHashMap::default());
    let order = toposort(roots.iter().copied(), |node| match leaf(node).transpose() {
        Some(found) => {
            leaves.insert(node.id(), found);
            &[]
        }
        None => node.src(),
    });
    let mut built = FxHashMap::<usize, T>::default();
    for node in order {
        let sources = || node.src().iter().map(|source| built[&source.id()].clone()).collect::<Vec<_>>();
        let value = leaves.remove(&node.id()).unwrap_or_else(|| build(node, &sources()))?;
        built.insert(node.id(), value);
    }
    Ok(roots.iter().map(|root| built[&root.id()].clone()).collect())
}
