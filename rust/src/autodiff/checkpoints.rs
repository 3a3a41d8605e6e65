//! Checkpoints: parts of a graph whose values are computed again for their gradients, so that they need not be kept.
//!
//! One is marked at its inputs and its results. In a gradient's graph, each mark of an input becomes a node that is
//! new, and so all that was computed from it is new too, up to the marks of the results.

use crate::error::Result;
use crate::graph::{GradientRule, Op, UOp, rebuild};
use std::any::Any;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CheckpointEdge {
    Input,
    Result,
}

impl GradientRule for CheckpointEdge {
    /// No object has these addresses.
    fn id(&self) -> usize {
        2 + 2 * *self as usize
    }

    fn gradients(&self, gradient: &UOp, _: &UOp, _: &[UOp]) -> Result<Vec<Option<UOp>>> {
        Ok(vec![Some(gradient.clone())])
    }
}

impl CheckpointEdge {
    pub fn mark(self, value: &UOp) -> Result<UOp> {
        UOp::new(Op::CustomGradient(Arc::new(self)), &[value.clone(), value.clone()])
    }

    pub fn at(node: &UOp) -> Option<CheckpointEdge> {
        let Op::CustomGradient(rule) = node.op() else { return None };
        (&**rule as &dyn Any).downcast_ref().copied()
    }
}

/// The same value as another node. What lies beneath its movements is stored, since a broadcast may be huge.
fn anew(value: &UOp) -> Result<UOp> {
    let steps = Vec::from_iter(
        std::iter::successors(Some(value), |node| node.src().first()).take_while(|node| node.op().is_movement()),
    );
    let stored = steps.last().map_or(value, |lowest| &lowest.src()[0]);
    let fresh = UOp::new(Op::Contiguous, std::slice::from_ref(stored))?;
    steps.into_iter().rev().try_fold(fresh, |source, step| step.with_sources(&[source]))
}

pub(super) fn recomputing<'a>(gradients: impl IntoIterator<Item = &'a UOp>) -> Result<Vec<UOp>> {
    let leaf = |node: &UOp| match CheckpointEdge::at(node) {
        Some(CheckpointEdge::Input) => anew(&node.src()[0]).map(Some),
        Some(CheckpointEdge::Result) => Ok(Some(node.clone())),
        None => Ok(None),
    };
    rebuild(gradients, leaf, |node, src| node.with_sources(src))
}
