//! Finds the sums of products that deserve a matrix-multiply kernel. Matmul, einsum, convolution and their gradients
//! all come here, since they differ only in their operands' views.

use super::lower::unwrap_view;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Contraction, Op, UOp};
use crate::kernel::ProductAxes;
use crate::rewrite::{Pattern, Rule};
use crate::scalar::BinaryOp;
use crate::view::View;
use std::sync::Arc;

/// Below this many multiply-adds for each matrix, a plain reduction is faster.
const MIN_WORK: i64 = 512;

/// A factor as an unmasked view of something to store, read through `through`.
fn operand(factor: &UOp, through: &View) -> Result<Option<(UOp, View)>> {
    if factor.rank() == 0 {
        return Ok(Some((factor.clone(), View::uniform(through.shape()))));
    }
    let (base, view) = unwrap_view(factor)?;
    let Ok(view) = view.compose(through) else { return Ok(None) };
    if view.mask().is_none() {
        return Ok(Some((base.clone(), view)));
    }
    // Store the padding, but not the broadcast.
    let ranges: Vec<_> =
        (0..view.rank()).map(|axis| (0, if view.varies(axis) { view.shape()[axis] } else { 1 })).collect();
    let padded = view.shrink(&ranges)?;
    let broadcast = View::contiguous(padded.shape()).expand(view.shape())?;
    Ok(Some((base.view(padded)?, broadcast)))
}

fn contract(node: &UOp) -> Result<Option<UOp>> {
    let Op::Reduce(BinaryOp::Add, axes) = node.op() else { return Ok(None) };
    let (product, view) = unwrap_view(&node.src()[0])?;
    if *product.op() != Op::Binary(BinaryOp::Mul) || view.mask().is_some() {
        return Ok(None);
    }
    let order: Vec<_> = (0..view.rank()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
    let view = view.select(&order);
    let (Some((a, a_view)), Some((b, b_view))) =
        (operand(&product.src()[0], &view)?, operand(&product.src()[1], &view)?)
    else {
        return Ok(None);
    };
    let [m, n] = ProductAxes::of([&a_view, &b_view], node.rank()).own.map(|axes| view.select(&axes).size());
    let k: i64 = view.shape()[node.rank()..].iter().product();
    if m.min(n) < 2 || m * n * k < MIN_WORK {
        return Ok(None);
    }
    UOp::new(Op::Contract(Arc::new(Contraction { views: [a_view, b_view], summed: axes.len() })), &[a, b]).map(Some)
}

pub(super) fn rules() -> Vec<Rule> {
    let float_sum = Pattern { dtypes: vec![DType::Float32, DType::Float64], ..Pattern::ops(&["reduce"]) };
    vec![Rule::new("a sum of products -> contraction", float_sum, |node, _| contract(node))]
}
