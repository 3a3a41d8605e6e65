//! Attention from other primitives: for dropout, and for where no step runs it or its gradients whole.

use super::matmul;
use super::softmax::{softmax, softmax_gradient};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{AttentionPart, Op, UOp};
use crate::scalar::{BinaryOp, UnaryOp};
use crate::sym::Dim;

fn transposed(x: &UOp) -> Result<UOp> {
    x.move_axis(x.rank() - 2, x.rank() - 1)
}

fn scaled(x: &UOp, queries: &UOp) -> Result<UOp> {
    match &queries.shape()[queries.rank() - 1] {
        Dim::Fixed(width) => x.mul(1.0 / (*width.max(&1) as f64).sqrt()),
        width => x.div(UOp::binary(BinaryOp::Max, UOp::from_dim(width)?.cast(x.dtype())?, 1)?.unary(UnaryOp::Sqrt)?),
    }
}

fn scores(src: &[UOp], is_causal: bool) -> Result<UOp> {
    let mut scores = scaled(&matmul(&src[0], &transposed(&src[1])?, None)?, &src[0])?;
    if is_causal {
        let [queries, keys] = [2, 1].map(|back| UOp::positions(&scores.shape()[scores.rank() - back]));
        scores = UOp::select(queries?.keep_dims(&[1])?.less(keys?)?, f64::NEG_INFINITY, scores)?;
    }
    Ok(match src.get(3) {
        None => scores,
        Some(mask) if mask.dtype() == DType::Bool => UOp::select(mask, scores, f64::NEG_INFINITY)?,
        Some(mask) => UOp::select(mask.equal(f64::NEG_INFINITY)?, f64::NEG_INFINITY, scores.add(mask)?)?,
    })
}

/// Each query's share of each key. Leading axes broadcast, and the values are not read.
pub fn weights(src: &[UOp], is_causal: bool) -> Result<UOp> {
    let scores = scores(src, is_causal)?;
    softmax(&scores, &[scores.rank() - 1], false)
}

pub fn composed_part(src: &[UOp], is_causal: bool, part: AttentionPart) -> Result<UOp> {
    if let (own, [g, _]) = part.split(src) {
        return composed_gradient(own, is_causal, part as usize, g);
    }
    let (scores, last) = (scores(src, is_causal)?, [src[0].rank() - 1]);
    let peak = scores.reduce(BinaryOp::Max, last)?.keep_dims(&last)?;
    let total = scores.sub(&peak)?.unary(UnaryOp::Exp)?.reduce(BinaryOp::Add, last)?.keep_dims(&last)?;
    UOp::new(Op::Concat(last[0]), &[peak, UOp::binary(BinaryOp::FDiv, 1.0, total)?])
}

pub fn composed(src: &[UOp], is_causal: bool) -> Result<UOp> {
    matmul(&weights(src, is_causal)?, &src[2], None)
}

/// The gradient for one source, from the gradient `g` of the result `y`.
pub fn gradient(y: &UOp, is_causal: bool, index: usize, g: &UOp) -> Result<UOp> {
    let (src, last) = (y.src(), [y.rank() - 1]);
    let is_fixed = src.iter().flat_map(UOp::shape).all(|size| size.fixed().is_some());
    let Some(&part) = AttentionPart::GRADIENTS.get(index).filter(|_| is_fixed) else {
        return composed_gradient(src, is_causal, index, g);
    };
    let softmaxes = UOp::new(Op::AttentionPart { is_causal, part: AttentionPart::Softmaxes }, src)?;
    let means = g.mul(y)?.reduce(BinaryOp::Add, last)?.keep_dims(&last)?;
    let rows = UOp::new(Op::Concat(last[0]), &[softmaxes, means])?.apply(Op::Detach)?;
    UOp::new(Op::AttentionPart { is_causal, part }, &[src, &[g.clone(), rows]].concat())
}

fn composed_gradient(src: &[UOp], is_causal: bool, index: usize, g: &UOp) -> Result<UOp> {
    let weights = weights(src, is_causal)?;
    let at_weights = matmul(g, &transposed(&src[2])?, None)?;
    let at_scores = softmax_gradient(&weights, &at_weights, &[weights.rank() - 1])?;
    match index {
        0 => scaled(&matmul(&at_scores, &src[1], None)?, &src[0]),
        1 => scaled(&matmul(&transposed(&at_scores)?, &src[0], None)?, &src[0]),
        2 => matmul(&transposed(&weights)?, g, None),
        _ => Ok(at_scores),
    }
}
