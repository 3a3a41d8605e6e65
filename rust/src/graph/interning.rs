//! The weak table that makes equal nodes one.

use super::facts::Facts;
use super::infer::{Inferred, infer};
use super::marks::{Marks, inherits_requires_grad};
use super::node::Node;
use super::{Op, UOp};
use crate::error::Result;
use hashbrown::HashTable;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock, Weak};

type Table = HashTable<(u64, Weak<Node>)>;

static INTERNED: Mutex<Table> = Mutex::new(HashTable::new());

/// Dropping a node takes the table's lock, so the others that are looked at go into `collisions`, to outlive the guard.
fn find(table: &Table, hash: u64, op: &Op, src: &[UOp], collisions: &mut Vec<Arc<Node>>) -> Option<UOp> {
    for node in table.iter_hash(hash).filter(|entry| entry.0 == hash).filter_map(|entry| entry.1.upgrade()) {
        if node.op == *op && node.src[..] == *src {
            return Some(UOp(node));
        }
        collisions.push(node);
    }
    None
}

impl UOp {
    /// The node for this operation on these sources, or an error if they do not suit it.
    pub fn new(op: Op, src: &[UOp]) -> Result<UOp> {
        let Inferred { dtype, shape, placement } = infer(&op, src)?;
        let hash = FxBuildHasher.hash_one((&op, src));
        let requires_grad = inherits_requires_grad(&op, dtype, src);

        let mut collisions = Vec::new();
        let mut table = INTERNED.lock();
        if let Some(node) = find(&table, hash, &op, src, &mut collisions) {
            // A source may have come to require gradients since this node was built.
            if requires_grad {
                node.set_requires_grad(true);
            }
            node.note_asked();
            return Ok(node);
        }
        let (facts, marks) = (Facts::of(&op, src, &shape, &placement), Marks::new(requires_grad));
        let node = Arc::new(Node {
            op,
            src: src.into(),
            dtype,
            shape,
            placement,
            hash,
            facts,
            results: OnceLock::new(),
            marks,
        });
        table.insert_unique(hash, (hash, Arc::downgrade(&node)), |entry| entry.0);
        Ok(UOp(node))
    }

    /// That node, if it is alive.
    pub(crate) fn existing(op: &Op, src: &[UOp]) -> Option<UOp> {
        let mut collisions = Vec::new();
        let table = INTERNED.lock();
        find(&table, FxBuildHasher.hash_one((op, src)), op, src, &mut collisions)
    }

    /// How many nodes are alive in this process.
    pub(crate) fn live_count() -> usize {
        INTERNED.lock().len()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let mut table = INTERNED.lock();
        if let Ok(entry) = table.find_entry(self.hash, |entry| entry.0 == self.hash && entry.1.strong_count() == 0) {
            entry.remove();
        }
        if table.capacity() > 4096 && table.len() < table.capacity() / 8 {
            let keep = 2 * table.len();
            table.shrink_to(keep, |entry| entry.0);
        }
        drop(table);

        // A long chain would overflow the stack if each node dropped its own sources.
        let mut pending = std::mem::take(&mut self.src);
        while let Some(source) = pending.pop() {
            if let Some(mut orphan) = Arc::into_inner(source.0) {
                pending.append(&mut orphan.src);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::DType;

    #[test]
    fn equal_nodes_are_one_and_the_zeros_differ() {
        let x = UOp::arange(4.into(), DType::Int32).unwrap().cast(DType::Float32).unwrap();
        assert_eq!(x.add(0.0).unwrap(), x.add(0.0).unwrap());
        assert_ne!(x.add(0.0).unwrap(), x.add(-0.0).unwrap());
        assert_eq!(x.add(f64::NAN).unwrap(), x.add(f64::NAN).unwrap());
    }

    #[test]
    fn a_long_chain_is_freed_without_recursion() {
        let first = UOp::arange(7.into(), DType::Int32).unwrap();
        let last = (0..300_000).fold(first.clone(), |x, _| x.add(1.0).unwrap());
        assert_eq!(first.references(), 2);
        drop(last);
        assert_eq!(first.references(), 1);
    }
}
