//! Finds the sums of products that deserve a matrix-multiply kernel. Matmul, einsum, convolution and their gradients
//! all come here, since they differ only in their operands' views.

use super::views::unwrap_view;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Contraction, Op, UOp};
use crate::kernel::{ProductAxes, Target};
use crate::rewrite::{Pattern, Rule};
use crate::scalar::BinaryOp;
use crate::view::{View, strides_for};
use std::sync::Arc;

/// Below this many multiply-adds for each matrix, a plain reduction is faster.
const MIN_WORK: i64 = 512;
/// And so it is for a matrix with a shorter side than this, times a vector.
const MIN_STREAMED: i64 = 32;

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
    let padded = view.distinct()?;
    let broadcast = View::contiguous(padded.shape()).expand(view.shape())?;
    Ok(Some((base.view(padded)?, broadcast)))
}

/// Whether a node is in memory whatever reads it, so that a contraction which does costs no fusion.
fn is_in_memory(node: &UOp) -> bool {
    matches!(node.op(), Op::Param(_) | Op::Contiguous | Op::Concat(_) | Op::Scatter(_) | Op::Update(_))
}

/// A half type that is in memory is better widened as it is read.
fn unwidened(factor: UOp) -> Result<UOp> {
    let (Op::Cast(DType::Float32), [source]) = (factor.op(), factor.src()) else { return Ok(factor) };
    Ok(if source.dtype().is_float() && source.dtype().size() == 2 && is_in_memory(unwrap_view(source)?.0) {
        source.clone()
    } else {
        factor
    })
}

/// A contraction that computes this view of one directly, so that nothing need be transposed afterwards.
pub(super) fn permuted_contraction(node: &UOp) -> Result<Option<UOp>> {
    let (Op::View(view), source) = (node.op(), &node.src()[0]) else { return Ok(None) };
    let Op::Contract(contraction) = source.op() else { return Ok(None) };
    if !view.is_bijection(source.numel().value()?) {
        return Ok(None);
    }
    let depth = &contraction.views[0].shape()[source.rank()..];
    let len: i64 = depth.iter().product();
    let strides = view.strides().iter().map(|stride| stride * len).chain(strides_for(depth)).collect();
    let elements = View::new(view.shape().iter().chain(depth).copied().collect(), strides, view.offset() * len, None);
    let [Ok(a), Ok(b)] = contraction.views.each_ref().map(|view| view.compose(&elements)) else { return Ok(None) };
    UOp::new(Op::Contract(Arc::new(Contraction { views: [a, b], summed: depth.len() })), source.src()).map(Some)
}

fn contract(node: &UOp, target: Target) -> Result<Option<UOp>> {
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
    let mut factors = [(a, a_view), (b, b_view)];
    for (base, view) in &mut factors {
        let narrow = unwidened(base.clone())?;
        if let Some((stored, through)) = (narrow != *base).then(|| operand(&narrow, view)).transpose()?.flatten() {
            (*base, *view) = (stored, through);
        }
    }
    let is_streamed =
        target.streams_vectors && m.max(n).min(k) >= MIN_STREAMED && is_in_memory(&factors[usize::from(n > m)].0);
    if (m.min(n) < 2 && !is_streamed) || m * n * k < MIN_WORK {
        return Ok(None);
    }
    let [(a, a_view), (b, b_view)] = factors;
    UOp::new(Op::Contract(Arc::new(Contraction { views: [a_view, b_view], summed: axes.len() })), &[a, b]).map(Some)
}

pub(super) fn rules(target: Target) -> Vec<Rule> {
    let float_sum = Pattern { dtypes: target.contracts.to_vec(), ..Pattern::ops(&["reduce"]) };
    vec![Rule::new("a sum of products -> contraction", float_sum, move |node, _| contract(node, target))]
}
