//! Nodes, and the weak table that makes equal nodes one.

use super::infer::{Inferred, infer};
use super::{Op, ParamArg, Shape};
use crate::dtype::DType;
use crate::error::{Result, tuple};
use crate::scalar::Scalar;
use crate::storage::{Buffer, Placement};
use crate::sym::Dim;
use crate::view::Ints;
use hashbrown::HashTable;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use std::any::Any;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

/// Marks the nodes that are one tensor's value, for gradients to be credited to. The graph only compares it.
pub type Identity = Arc<dyn Any + Send + Sync>;

static INTERNED: Mutex<HashTable<(u64, Weak<Node>)>> = Mutex::new(HashTable::new());

struct Node {
    op: Op,
    src: SmallVec<[UOp; 2]>,
    dtype: DType,
    shape: Shape,
    placement: Placement,
    hash: u64,
    /// One buffer, or one for each value that a loop carries.
    results: OnceLock<SmallVec<[Buffer; 1]>>,
    requires_grad: AtomicBool,
    identity: OnceLock<Identity>,
    /// Present if the value came from a computation whose history was not kept.
    origin: OnceLock<Identity>,
    tensors_built: AtomicU8,
    unknowns: Unknowns,
    backlog: u32,
    has_shards: bool,
}

/// What a node depends on, beside data and constants.
#[derive(Clone, Copy, Default)]
struct Unknowns {
    placeholder: bool,
    variable: bool,
    traced_variable: bool,
}

impl Unknowns {
    fn of(op: &Op, src: &[UOp], shape: &[Dim]) -> Unknowns {
        let mut found = Unknowns::default();
        let mut note = |dim: &Dim| {
            found.variable |= dim.fixed().is_none();
            found.traced_variable |= dim.has_variable(&|variable| variable.slot().is_some());
        };
        shape.iter().for_each(&mut note);
        match op {
            Op::Variable(variable) => note(&variable.clone().into()),
            Op::Pad(pairs) | Op::Shrink(pairs) => pairs.iter().for_each(|pair| note(&pair.0)),
            Op::Param(param) => found.placeholder = param.slot & ParamArg::TRACED != 0,
            Op::Loop(body) => body.roots().for_each(|root| found.include(root)),
            _ => {}
        }
        src.iter().for_each(|source| found.include(source));
        found
    }

    fn include(&mut self, node: &UOp) {
        self.placeholder |= node.0.unknowns.placeholder;
        self.variable |= node.0.unknowns.variable;
        self.traced_variable |= node.0.unknowns.traced_variable;
    }
}

/// A shared handle to a node. Two handles are equal exactly when their nodes have equal operations and sources.
#[derive(Clone)]
pub struct UOp(Arc<Node>);

fn inherits_requires_grad(op: &Op, dtype: DType, src: &[UOp]) -> bool {
    let passes_gradient =
        |source: &UOp| source.requires_grad() && (dtype.is_inexact() || (dtype.is_int() && source.dtype().is_int()));
    *op != Op::Detach && src.iter().any(passes_gradient)
}

/// A step that takes in large data counts for more, since it keeps that in memory.
fn backlog_of(src: &[UOp]) -> u32 {
    let is_large_data = |source: &UOp| source.result().is_some_and(|data| data.bytes() >= 1 << 20);
    let step = if src.iter().any(is_large_data) { 4 } else { 1 };
    src.iter().map(|source| source.0.backlog.saturating_add(step)).max().unwrap_or(0)
}

impl UOp {
    /// The node for this operation on these sources, or an error if they do not suit it.
    pub fn new(op: Op, src: &[UOp]) -> Result<UOp> {
        let Inferred { dtype, shape, placement } = infer(&op, src)?;
        let hash = FxBuildHasher.hash_one((&op, src));
        let requires_grad = inherits_requires_grad(&op, dtype, src);

        // Dropping a node takes the lock, so the ones looked at must outlive the guard.
        let mut collisions = Vec::new();
        let mut table = INTERNED.lock();
        for node in table.iter_hash(hash).filter(|entry| entry.0 == hash).filter_map(|entry| entry.1.upgrade()) {
            if node.op == op && node.src[..] == *src {
                // A source may have come to require gradients since this node was built.
                node.requires_grad.fetch_or(requires_grad, Relaxed);
                return Ok(UOp(node));
            }
            collisions.push(node);
        }
        let (results, identity, requires_grad) = (OnceLock::new(), OnceLock::new(), requires_grad.into());
        let node = Arc::new(Node {
            unknowns: Unknowns::of(&op, src, &shape),
            backlog: backlog_of(src),
            has_shards: placement.devices().len() > 1 || src.iter().any(UOp::has_shards),
            origin: OnceLock::new(),
            op,
            src: src.into(),
            dtype,
            shape,
            placement,
            hash,
            results,
            requires_grad,
            identity,
            tensors_built: 0.into(),
        });
        table.insert_unique(hash, (hash, Arc::downgrade(&node)), |entry| entry.0);
        Ok(UOp(node))
    }

    /// How many nodes are alive in this process.
    pub(crate) fn live_count() -> usize {
        INTERNED.lock().len()
    }

    /// What it does.
    pub fn op(&self) -> &Op {
        &self.0.op
    }

    /// Its operands.
    pub fn src(&self) -> &[UOp] {
        &self.0.src
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The size of each axis, which may depend on variables.
    pub fn shape(&self) -> &[Dim] {
        &self.0.shape
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.0.shape.len()
    }

    /// The shape with variables at their bound values.
    pub fn sizes(&self) -> Result<Ints> {
        self.shape().iter().map(Dim::value).collect()
    }

    /// The number of elements.
    pub fn numel(&self) -> Dim {
        Dim::product(self.shape())
    }

    /// The devices that hold it.
    pub fn placement(&self) -> &Placement {
        &self.0.placement
    }

    /// About the length of the longest chain of operations beneath it, evaluated or not.
    pub(crate) fn backlog(&self) -> u32 {
        self.0.backlog
    }

    /// Whether it, or a node beneath it, is on several devices.
    pub(crate) fn has_shards(&self) -> bool {
        self.0.has_shards
    }

    /// Unique among live nodes.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    /// How many handles there are, those in other nodes included.
    pub(crate) fn references(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    /// Its value, if it is a constant.
    pub fn as_const(&self) -> Option<Scalar> {
        if let Op::Const(value) = self.op() { Some(*value) } else { None }
    }

    /// The node's elements in row-major order, if it is data or has been evaluated.
    pub(crate) fn result(&self) -> Option<&Buffer> {
        match self.op() {
            Op::Buffer(param) => param.buffer.as_ref(),
            Op::Result(index) => self.src()[0].0.results.get()?.get(*index),
            _ => self.0.results.get()?.first(),
        }
    }

    /// Records an evaluation. If another thread was first, its equal result stays.
    pub(crate) fn set_results(&self, buffers: impl IntoIterator<Item = Buffer>) {
        let _ = self.0.results.set(buffers.into_iter().collect());
    }

    /// Whether a gradient could flow from this node to a tensor that requires one.
    pub(crate) fn requires_grad(&self) -> bool {
        self.0.requires_grad.load(Relaxed)
    }

    pub(crate) fn set_requires_grad(&self, requires_grad: bool) {
        self.0.requires_grad.store(requires_grad, Relaxed);
    }

    /// Requires gradients only if its sources now give it reason to.
    pub(crate) fn inherit_requires_grad(&self) {
        self.set_requires_grad(inherits_requires_grad(self.op(), self.dtype(), self.src()));
    }

    /// Whether it depends on a tensor that is an input of a function being traced.
    pub(crate) fn has_placeholder(&self) -> bool {
        self.0.unknowns.placeholder
    }

    /// Whether it depends on a variable.
    pub(crate) fn has_variable(&self) -> bool {
        self.0.unknowns.variable
    }

    /// Whether it depends on an input of a function being traced, and so has no value yet.
    pub(crate) fn is_traced(&self) -> bool {
        self.0.unknowns.placeholder || self.0.unknowns.traced_variable
    }

    pub(crate) fn origin(&self) -> Option<&Identity> {
        self.0.origin.get()
    }

    pub(crate) fn set_origin(&self, origin: Identity) {
        let _ = self.0.origin.set(origin);
    }

    pub(crate) fn identity(&self) -> Option<&Identity> {
        self.0.identity.get()
    }

    /// Gives the node an identity; false if it has one already.
    pub(crate) fn claim(&self, identity: Identity) -> bool {
        self.0.identity.set(identity).is_ok()
    }

    pub(crate) fn note_tensor_built(&self) {
        let _ = self.0.tensors_built.fetch_update(Relaxed, Relaxed, |count| count.checked_add(1));
    }

    /// Whether separate tensors have arrived at this node, so that a gradient at it would be their sum.
    pub(crate) fn is_shared_by_tensors(&self) -> bool {
        self.0.tensors_built.load(Relaxed) > 1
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

impl PartialEq for UOp {
    fn eq(&self, other: &UOp) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for UOp {}

impl Hash for UOp {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl std::fmt::Debug for UOp {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "<{} {} {}>", self.op().name(), self.dtype(), tuple(self.shape()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
