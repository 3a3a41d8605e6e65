//! Finds the sums of products that deserve a matrix-multiply kernel. Matmul, einsum, convolution and their gradients
//! all come here, since they differ only in their operands' views.

use super::views::unwrap_view;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Contraction, Op, UOp};
use crate::kernel::{ProductAxes, Target, streams_bytes};
use crate::rewrite::{Pattern, Rule};
use crate::scalar::BinaryOp;
use crate::view::{View, strides_for, with_axes_last};
use std::sync::Arc;

/// Below this many multiply-adds for each matrix, a plain reduction is faster.
const MIN_WORK: i64 = 512;
/// And so it is for a matrix with a shorter side than this, times a vector.
const MIN_STREAMED: i64 = 32;
/// Or for integers with a shorter side than this.
const MIN_INTEGER_SIDE: i64 = 4;

/// A factor as an unmasked view of something to store, read through `through`.
pub(super) fn operand(factor: &UOp, through: &View) -> Result<Option<(UOp, View)>> {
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

/// A narrow factor is better widened as it is read, if it is in memory anyway or can be multiplied as it is.
fn unwidened(factor: UOp, target: Target) -> Result<UOp> {
    // Padding is stored, and may as well be narrow.
    if let (Op::View(padded), [values]) = (factor.op(), factor.src())
        && matches!(values.op(), Op::Cast(_))
    {
        return unwidened(values.clone(), target)?.view(View::clone(padded));
    }
    let (&Op::Cast(wide), [source]) = (factor.op(), factor.src()) else { return Ok(factor) };
    let stays = match source.dtype() {
        narrow if wide.size() != 4 || narrow.size() >= 4 => false,
        narrow if narrow.is_int() => wide.is_int(),
        DType::BFloat16 if target.multiplies_bfloat16 => wide.is_float(),
        narrow => narrow.is_float() && wide.is_float() && is_in_memory(unwrap_view(source)?.0),
    };
    Ok(if stays { source.clone() } else { factor })
}

/// From a view of a contraction's results, that of their terms.
pub(super) fn summed_elements(contraction: &Contraction, view: &View) -> View {
    let shape = contraction.views[0].shape();
    let depth = &shape[shape.len() - contraction.summed..];
    let len: i64 = depth.iter().product();
    let strides = view.strides().iter().map(|stride| stride * len).chain(strides_for(depth)).collect();
    View::new(view.shape().iter().chain(depth).copied().collect(), strides, view.offset() * len, None)
}

/// A contraction that computes this view of one directly, so that nothing need be transposed afterwards.
pub(super) fn permuted_contraction(node: &UOp) -> Result<Option<UOp>> {
    let (Op::View(view), source) = (node.op(), &node.src()[0]) else { return Ok(None) };
    let Op::Contract(contraction) = source.op() else { return Ok(None) };
    if !view.is_bijection(source.numel().value()?) {
        return Ok(None);
    }
    let elements = summed_elements(contraction, view);
    let [Ok(a), Ok(b)] = contraction.views.each_ref().map(|view| view.compose(&elements)) else { return Ok(None) };
    UOp::new(Op::Contract(Arc::new(Contraction { views: [a, b], summed: contraction.summed })), source.src()).map(Some)
}

fn contract(node: &UOp, target: Target) -> Result<Option<UOp>> {
    let Op::Reduce(BinaryOp::Add, axes) = node.op() else { return Ok(None) };
    let (product, view) = unwrap_view(&node.src()[0])?;
    if *product.op() != Op::Binary(BinaryOp::Mul) || view.mask().is_some() {
        return Ok(None);
    }
    let view = view.select(&with_axes_last(axes, view.rank()));
    let (Some((a, a_view)), Some((b, b_view))) =
        (operand(&product.src()[0], &view)?, operand(&product.src()[1], &view)?)
    else {
        return Ok(None);
    };
    let [m, n] = ProductAxes::of([&a_view, &b_view], node.rank()).own.map(|axes| view.select(&axes).size());
    let k: i64 = view.shape()[node.rank()..].iter().product();
    let mut factors = [(a, a_view), (b, b_view)];
    for (base, view) in &mut factors {
        let narrow = unwidened(base.clone(), target)?;
        if narrow != *base {
            (*base, *view) = operand(&narrow, view)?.unwrap_or_else(|| (narrow, view.clone()));
        }
    }
    let is_float = node.dtype().is_float();
    let [(matrix, matrix_view), (vectors, _)] = [n > m, n <= m].map(|at| &factors[usize::from(at)]);
    let is_along_depth =
        (node.rank()..view.rank()).any(|axis| matrix_view.strides()[axis] == 1 && view.shape()[axis] >= MIN_STREAMED);
    let has_streamer = is_float || (streams_bytes([matrix.dtype(), vectors.dtype()]) && is_along_depth);
    let is_streamed = has_streamer && target.streams_vectors && m.max(n).min(k) >= MIN_STREAMED && is_in_memory(matrix);
    if (m.min(n) < if is_float { 2 } else { MIN_INTEGER_SIDE } && !is_streamed) || m * n * k < MIN_WORK {
        return Ok(None);
    }
    let [(a, a_view), (b, b_view)] = factors;
    UOp::new(Op::Contract(Arc::new(Contraction { views: [a_view, b_view], summed: axes.len() })), &[a, b])?
        .cast(node.dtype())
        .map(Some)
}

pub(super) fn rules(target: Target) -> Vec<Rule> {
    let sum = Pattern { dtypes: target.contracts.to_vec(), ..Pattern::ops(&["reduce"]) };
    vec![Rule::new("a sum of products -> contraction", sum, move |node, _| contract(node, target))]
}
