//! Traversal, without recursion: a graph may be deeper than any stack.

use super::UOp;
use crate::error::Result;
use rustc_hash::{FxHashMap, FxHashSet};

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
        let mut rebuilt = replacements.clone();
        for node in toposort([self], |node| if replacements.contains_key(node) { &[] } else { node.src() }) {
            if !rebuilt.contains_key(node) {
                let src: Vec<_> = node.src().iter().map(|source| rebuilt[source].clone()).collect();
                rebuilt.insert(node.clone(), node.with_sources(&src)?);
            }
        }
        Ok(rebuilt[self].clone())
    }
}
