//! What fusion decides for one kernel: its loop nest, and how each node is read in that.

use crate::kernel::BufferId;
use crate::view::{Ints, View, strides_for};
use smallvec::SmallVec;

/// A node to write somewhere.
pub(super) struct Job {
    pub node: usize,
    pub buffer: BufferId,
    /// Where each of the node's elements goes.
    pub view: View,
    pub accumulate: bool,
    /// Whether the buffer is the node's own, so that the node must be computed and not loaded.
    pub is_own_buffer: bool,
    /// Whether the node must be computed by an earlier kernel.
    pub only_copies: bool,
}

impl Job {
    pub fn into_buffer(node: usize, buffer: BufferId, view: View) -> Job {
        Job { node, buffer, view, accumulate: false, is_own_buffer: false, only_copies: false }
    }
}

/// The loop nest.
#[derive(Clone)]
pub(super) struct Space {
    pub is_inner: Vec<bool>,
    /// The job's node, and its destination, over the loop's axes.
    pub result: View,
    pub destination: View,
    /// The node for which inner axes were chosen.
    pub claimed_by: Option<usize>,
}

/// One reading of a node.
pub(super) struct Use {
    pub view: View,
    /// For each source that is computed or loaded as a value: the node, and which of its uses.
    pub sources: SmallVec<[(usize, usize); 3]>,
    /// For a view, its composition with the use; for a gather, the offset within a row; for a contraction, both
    /// operands.
    pub derived: SmallVec<[View; 1]>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    Load,
    Compute {
        also_store: bool,
    },
    /// Views that compose into none: the position is found by division.
    Unravel,
}

pub(super) struct Visit {
    pub node: usize,
    pub choice: Choice,
    pub uses: Vec<Use>,
}

impl Space {
    pub fn shape(&self) -> &[i64] {
        self.result.shape()
    }

    pub fn axes(&self, inner: bool) -> Vec<usize> {
        (0..self.is_inner.len()).filter(|&axis| self.is_inner[axis] == inner).collect()
    }

    fn map(&self, is_inner: Vec<bool>, change: impl Fn(&mut Ints, &mut Ints)) -> Space {
        let [result, destination] = [&self.result, &self.destination].map(|view| {
            let (mut shape, mut strides) = (view.shape().into(), view.strides().into());
            change(&mut shape, &mut strides);
            View::new(shape, strides, view.offset(), None)
        });
        Space { is_inner, result, destination, claimed_by: self.claimed_by }
    }

    pub fn split(&self, axis: usize, period: i64) -> Space {
        let mut is_inner = self.is_inner.clone();
        is_inner.insert(axis, is_inner[axis]);
        self.map(is_inner, |shape, strides| {
            shape.insert(axis, shape[axis] / period);
            shape[axis + 1] = period;
            strides.insert(axis, strides[axis] * period);
        })
    }

    pub fn with_new_inner_axes(&self, sizes: &[i64], node: usize) -> Space {
        let is_inner = self.is_inner.iter().copied().chain(sizes.iter().map(|_| true)).collect();
        let extended = self.map(is_inner, |shape, strides| {
            shape.extend_from_slice(sizes);
            strides.resize(shape.len(), 0);
        });
        Space { claimed_by: Some(node), ..extended }
    }

    /// Makes inner the axes along which a view is broadcast, if they hold `len` elements.
    pub fn with_broadcast_as_inner(&self, view: &View, len: i64, node: usize) -> Option<Space> {
        let is_inner = (0..view.rank()).map(|axis| !view.varies(axis)).collect();
        let space = Space { is_inner, claimed_by: Some(node), ..self.clone() };
        (space.row_len() == len).then_some(space)
    }

    pub fn row_len(&self) -> i64 {
        self.result.select(&self.axes(true)).size()
    }

    pub fn is_per_row(&self, view: &View) -> bool {
        !self.axes(true).iter().any(|&axis| view.varies(axis))
    }

    /// The view over just the points at which the kernel evaluates it.
    pub fn evaluated(&self, view: &View) -> View {
        if self.is_per_row(view) { view.select(&self.axes(false)) } else { view.clone() }
    }

    /// From a view of a reduction's results, the view of its elements, laid out with each row together.
    pub fn with_row_elements(&self, rows: &View) -> View {
        let (inner, len) = (self.axes(true), self.row_len());
        let mut strides: Ints = rows.strides().iter().map(|stride| stride * len).collect();
        for (&axis, stride) in inner.iter().zip(strides_for(self.result.select(&inner).shape())) {
            strides[axis] = stride;
        }
        View::new(self.shape().into(), strides, rows.offset() * len, None)
    }
}
