//! [`Op::Attention`] from other primitives: for its gradients, and for where no step runs it whole.

use super::matmul;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Op, UOp};
use crate::scalar::{BinaryOp, UnaryOp};

fn transposed(x: &UOp) -> Result<UOp> {
    x.move_axis(x.rank() - 2, x.rank() - 1)
}

fn scaled(x: &UOp, queries: &UOp) -> Result<UOp> {
    x.mul(1.0 / (queries.shape()[queries.rank() - 1].value()? as f64).sqrt())
}

fn over_keys(op: BinaryOp, x: &UOp) -> Result<UOp> {
    x.reduce(op, [x.rank() - 1])?.keep_dims(&[x.rank() - 1])
}

/// Each query's share of each key.
fn weights(src: &[UOp], is_causal: bool) -> Result<UOp> {
    let mut scores = scaled(&matmul(&src[0], &transposed(&src[1])?, None)?, &src[0])?;
    if is_causal {
        let [queries, keys] = [2, 1].map(|back| UOp::positions(&scores.shape()[scores.rank() - back]));
        scores = UOp::select(queries?.keep_dims(&[1])?.less(keys?)?, f64::NEG_INFINITY, scores)?;
    }
    scores = match src.get(3) {
        None => scores,
        Some(mask) if mask.dtype() == DType::Bool => UOp::select(mask, scores, f64::NEG_INFINITY)?,
        Some(mask) => UOp::select(mask.equal(f64::NEG_INFINITY)?, f64::NEG_INFINITY, scores.add(mask)?)?,
    };
    let grown = scores.sub(over_keys(BinaryOp::Max, &scores)?.apply(Op::Detach)?)?.unary(UnaryOp::Exp)?;
    grown.mul(UOp::binary(BinaryOp::FDiv, 1.0, over_keys(BinaryOp::Add, &grown)?)?)
}

pub fn composed(src: &[UOp], is_causal: bool) -> Result<UOp> {
    matmul(&weights(src, is_causal)?, &src[2], None)
}

/// The gradient for one source, from the gradient `g` of the result.
pub fn gradient(src: &[UOp], is_causal: bool, index: usize, g: &UOp) -> Result<UOp> {
    let weights = weights(src, is_causal)?;
    let at_weights = matmul(g, &transposed(&src[2])?, None)?;
    let at_scores = weights.mul(at_weights.sub(over_keys(BinaryOp::Add, &at_weights.mul(&weights)?)?)?)?;
    match index {
        0 => scaled(&matmul(&at_scores, &src[1], None)?, &src[0]),
        1 => scaled(&matmul(&transposed(&at_scores)?, &src[0], None)?, &src[0]),
        2 => matmul(&transposed(&weights)?, g, None),
        _ => Ok(at_scores),
    }
}
