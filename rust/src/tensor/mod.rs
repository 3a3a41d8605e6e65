//! Tensors: mutable names for the graph's immutable values.
//!
//! A tensor is a cell that holds a node, or a view of such a cell. A write puts a new node in the cell, so whatever
//! was computed from the old one keeps the old data.

mod alias;
mod evaluation;
mod gradient;
mod hosted;
pub mod jit;
pub mod random;
pub mod reclaim;
pub mod scope;
mod survey;
mod writing;

pub use gradient::{GradientTarget, History, release};
pub use hosted::{Hosted, Pin};

use crate::error::Result;
use crate::graph::{NodeMap, UOp};
use crate::runtime;
use crate::storage::{Buffer, Device, Placement};
use alias::Alias;
use gradient::{Grad, Token};
use parking_lot::{Mutex, ReentrantMutex};
use std::sync::{Arc, Weak};

/// A handle to a cell. Its clones are the same tensor.
#[derive(Clone)]
pub struct Tensor(Arc<Mutex<Cell>>);

struct Cell {
    source: Source,
    /// Present if gradients are credited to this tensor. Each node that is its value carries the token too.
    identity: Option<Arc<Token>>,
    /// With `None` it takes a gradient if it is of a float dtype and has an identity.
    requires_grad: Option<bool>,
    grad: Grad,
    is_read_only: bool,
    /// Whether it was computed with [`History::Cut`].
    lacks_history: bool,
    last_write: Write,
    /// The traced function call that it was made in, or 0.
    scope: u64,
    /// Whether [`Tensor::replace`] has been called on it, which a replay must not mistake for a write.
    was_replaced: bool,
    write_count: u64,
    /// See [`Tensor::exclusively`].
    turn: Option<Arc<ReentrantMutex<()>>>,
    /// See [`Pin`].
    pin: Weak<Buffer>,
}

/// What has become of a write that cut history. A node never lets go of its sources, so if each such value were built
/// on before it was computed, as in `w -= rate * w.grad` with no `realize`, all of them would stay in memory.
#[derive(Clone, Copy, PartialEq)]
enum Write {
    Settled,
    Pending,
    BuiltOn,
}

enum Source {
    Own(Own),
    /// Its base is never a view itself. A view's lock is taken before its base's.
    Alias(Alias),
}

struct Own {
    node: UOp,
    /// No gradient passes through the node, so its sources can be let go as soon as it has been evaluated.
    is_cut: bool,
    /// What each live view's path gives on this node.
    derived: NodeMap<UOp>,
}

impl Source {
    fn own(node: UOp, is_cut: bool) -> Source {
        Source::Own(Own { node, is_cut, derived: NodeMap::default() })
    }
}

impl Tensor {
    fn with_source(source: Source, is_read_only: bool) -> Tensor {
        let tensor = Tensor::in_scope(source, is_read_only, scope::current());
        jit::note_birth(&tensor);
        reclaim::watch(&tensor);
        tensor
    }

    fn in_scope(source: Source, is_read_only: bool, scope: u64) -> Tensor {
        Tensor(Arc::new(Mutex::new(Cell {
            source,
            identity: None,
            requires_grad: None,
            grad: Grad::Absent,
            is_read_only,
            lacks_history: false,
            last_write: Write::Settled,
            scope,
            was_replaced: false,
            write_count: 0,
            turn: None,
            pin: Weak::new(),
        })))
    }

    /// Unique among live tensors.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    /// A tensor for the result of an operation on these nodes.
    pub fn computed(node: UOp, operands: &[UOp], history: History) -> Tensor {
        let is_new = !operands.contains(&node);
        let node = if is_new && node.src().is_empty() { node } else { history.of(node) };
        if is_new {
            node.note_tensor_built();
        }
        let tensor = Tensor::with_source(Source::own(node, false), false);
        tensor.0.lock().lacks_history = history == History::Cut;
        tensor
    }

    /// Of a tensor whose value is detached: whether the program did that, and not an operation for its own ends.
    fn is_detached_by_caller(&self) -> bool {
        let cell = self.0.lock();
        cell.lacks_history || matches!(cell.source, Source::Alias(_))
    }

    /// A tensor with an identity, for a node that was made for it alone.
    pub fn leaf(node: UOp) -> Tensor {
        Tensor::with_source(Source::own(node.clone(), false), false).identified_by(&node)
    }

    fn identified_by(self, node: &UOp) -> Tensor {
        let token = Token::first(&self);
        self.0.lock().identity = node.claim(token.clone()).then_some(token);
        self
    }

    /// Its present value.
    pub fn uop(&self) -> Result<UOp> {
        self.0.lock().node()
    }
}

impl Cell {
    fn node(&mut self) -> Result<UOp> {
        if let Source::Own(Own { node, is_cut: true, .. }) = &self.source
            && let Some(buffer) = runtime::evaluated(node)
        {
            self.move_to(UOp::from_buffer(buffer.clone(), node.dtype(), node.shape())?, false);
        }
        if self.last_write == Write::Pending {
            self.last_write = if matches!(self.source, Source::Own(Own { is_cut: true, .. })) {
                Write::BuiltOn
            } else {
                Write::Settled
            };
        }
        match &self.source {
            Source::Own(own) => Ok(own.node.clone()),
            Source::Alias(alias) => alias.node(),
        }
    }

    /// Whether it still has this node. Another thread may have written it since that was read.
    fn holds(&self, node: &UOp) -> bool {
        matches!(&self.source, Source::Own(own) if own.node == *node)
    }

    /// Holds a node that, if the cell has an identity, was made for it alone.
    fn move_to(&mut self, node: UOp, is_cut: bool) {
        if let Some(token) = &self.identity {
            node.claim(token.clone());
            if self.requires_grad == Some(true) {
                node.set_requires_grad(true);
            }
        }
        self.source = Source::own(node, is_cut);
    }

    /// Takes a value that has been computed and has no history.
    fn settle(&mut self, node: UOp) {
        self.move_to(node, false);
        self.last_write = Write::Settled;
    }
}

/// The node's own placement, or else the device.
pub fn placement_or(node: &UOp, device: Device) -> Placement {
    if *node.placement() == Placement::Anywhere { Placement::On(device) } else { node.placement().clone() }
}
