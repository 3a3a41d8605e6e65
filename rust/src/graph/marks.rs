//! What tensors write on nodes, for their gradients' sake. No function or plan depends on it.

use super::{Op, UOp};
use crate::dtype::DType;
use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// Marks the nodes that are one tensor's value, for gradients to be credited to. The graph only compares it.
pub type Identity = Arc<dyn Any + Send + Sync>;

#[derive(Default)]
pub(super) struct Marks {
    requires_grad: AtomicBool,
    tensors_built: AtomicU8,
    identity: OnceLock<Identity>,
    /// Present if the value came from a computation whose history was not kept.
    origin: OnceLock<Identity>,
}

impl Marks {
    pub fn new(requires_grad: bool) -> Marks {
        Marks { requires_grad: requires_grad.into(), ..Marks::default() }
    }
}

pub(super) fn inherits_requires_grad(op: &Op, dtype: DType, src: &[UOp]) -> bool {
    let passes_gradient =
        |source: &UOp| source.requires_grad() && (dtype.is_inexact() || (dtype.is_int() && source.dtype().is_int()));
    *op != Op::Detach && src.iter().any(passes_gradient)
}

impl UOp {
    /// Whether a gradient could flow from this node to a tensor that requires one.
    pub(crate) fn requires_grad(&self) -> bool {
        self.0.marks.requires_grad.load(Relaxed)
    }

    pub(crate) fn set_requires_grad(&self, requires_grad: bool) {
        self.0.marks.requires_grad.store(requires_grad, Relaxed);
    }

    /// Requires gradients only if its sources now give it reason to.
    pub(crate) fn inherit_requires_grad(&self) {
        self.set_requires_grad(inherits_requires_grad(self.op(), self.dtype(), self.src()));
    }

    pub(crate) fn origin(&self) -> Option<&Identity> {
        self.0.marks.origin.get()
    }

    pub(crate) fn set_origin(&self, origin: Identity) {
        let _ = self.0.marks.origin.set(origin);
    }

    pub(crate) fn identity(&self) -> Option<&Identity> {
        self.0.marks.identity.get()
    }

    /// Gives the node an identity; false if it has one already.
    pub(crate) fn claim(&self, identity: Identity) -> bool {
        self.0.marks.identity.set(identity).is_ok()
    }

    pub(crate) fn note_tensor_built(&self) {
        let _ = self.0.marks.tensors_built.fetch_update(Relaxed, Relaxed, |count| count.checked_add(1));
    }

    /// Whether separate tensors have arrived at this node, so that a gradient at it would be their sum.
    pub(crate) fn is_shared_by_tensors(&self) -> bool {
        self.0.marks.tensors_built.load(Relaxed) > 1
    }
}
