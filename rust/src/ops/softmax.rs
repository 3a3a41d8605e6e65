//! Softmax and its logarithm. Half types and integers are computed in float32.

use crate::error::Result;
use crate::graph::{Axes, GradientRule, Op, UOp};
use crate::scalar::{BinaryOp, UnaryOp};
use crate::sym::Dim;
use std::hash::BuildHasher;
use std::sync::Arc;

fn over(op: BinaryOp, x: &UOp, axes: &[usize]) -> Result<UOp> {
    x.reduce(op, axes.iter().copied())?.keep_dims(axes)
}

/// The gradient at softmax's input, from the gradient `g` of its result `y`.
pub fn softmax_gradient(y: &UOp, g: &UOp, axes: &[usize]) -> Result<UOp> {
    y.mul(g.sub(over(BinaryOp::Add, &g.mul(y)?, axes)?)?)
}

#[derive(Debug, Hash)]
struct Rule {
    axes: Axes,
    is_logarithm: bool,
}

impl GradientRule for Rule {
    /// Odd, so that it is no object's address.
    fn id(&self) -> usize {
        rustc_hash::FxBuildHasher.hash_one(self) as usize | 1
    }

    fn gradients(&self, g: &UOp, y: &UOp, _: &[UOp]) -> Result<Vec<Option<UOp>>> {
        Ok(vec![Some(match self.is_logarithm {
            true => g.sub(y.unary(UnaryOp::Exp)?.mul(over(BinaryOp::Add, g, &self.axes)?)?)?,
            false => softmax_gradient(y, g, &self.axes)?,
        })])
    }
}

/// Over these sorted axes.
pub fn softmax(x: &UOp, axes: &[usize], is_logarithm: bool) -> Result<UOp> {
    let wide = x.cast(x.dtype().inexact().accumulator())?;
    // The peak cancels, so it takes no gradient.
    let is_empty = Dim::product(axes.iter().map(|&axis| &x.shape()[axis])).is(0);
    let shifted = if is_empty { wide.clone() } else { wide.sub(over(BinaryOp::Max, &wide.apply(Op::Detach)?, axes)?)? };
    let grown = shifted.unary(UnaryOp::Exp)?;
    let total = over(BinaryOp::Add, &grown, axes)?;
    let value = match is_logarithm {
        true => shifted.sub(total.unary(UnaryOp::Log)?)?,
        false => grown.mul(UOp::binary(BinaryOp::FDiv, 1.0, total)?)?,
    };
    let rule = Arc::new(Rule { axes: axes.into(), is_logarithm });
    UOp::new(Op::CustomGradient(rule), &[value, wide])?.cast(x.dtype().inexact())
}
