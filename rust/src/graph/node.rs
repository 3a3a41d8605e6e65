//! A node, and what can be read from it.

use super::facts::Facts;
use super::marks::Marks;
use super::{Op, Shape};
use crate::dtype::DType;
use crate::error::{Result, tuple};
use crate::scalar::Scalar;
use crate::storage::{Buffer, Placement};
use crate::sym::Dim;
use crate::view::Ints;
use smallvec::SmallVec;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

/// All but the last two fields are fixed when it is built.
pub(super) struct Node {
    pub op: Op,
    pub src: SmallVec<[UOp; 2]>,
    pub dtype: DType,
    pub shape: Shape,
    pub placement: Placement,
    pub hash: u64,
    pub facts: Facts,
    /// Once it is evaluated: one buffer, or one for each value that `Result` can pick from it.
    pub results: OnceLock<SmallVec<[Buffer; 1]>>,
    pub marks: Marks,
}

/// A shared handle to a node. Two handles are equal exactly when their nodes have equal operations and sources.
#[derive(Clone)]
pub struct UOp(pub(super) Arc<Node>);

impl UOp {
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
