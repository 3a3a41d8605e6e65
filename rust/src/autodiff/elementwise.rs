//! Gradients of the elementwise primitives, with PyTorch's values at ties and singular points.

use crate::error::Result;
use crate::graph::{Op, UOp};
use crate::scalar::{BinaryOp, UnaryOp};
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2};

/// The gradient for one source, from the gradient `g` of the node's value `y`. `None` is zero.
pub(super) fn rule(y: &UOp, index: usize, g: &UOp) -> Result<Option<UOp>> {
    let src = y.src();
    // A rule of several steps works in float32 for half types, so that it is rounded once and cannot overflow between.
    let wide =
        |value: &UOp| value.cast(if value.dtype().is_inexact() { value.dtype().accumulator() } else { value.dtype() });
    match y.op() {
        Op::Unary(op @ (UnaryOp::Neg | UnaryOp::Relu)) => unary(*op, &src[0], y, g),
        Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul)) => binary(*op, index, &src[0], &src[1], y, g),
        Op::Unary(op) => unary(*op, &wide(&src[0])?, &wide(y)?, &wide(g)?),
        Op::Binary(op) => binary(*op, index, &wide(&src[0])?, &wide(&src[1])?, &wide(y)?, &wide(g)?),
        Op::Where if index == 1 => UOp::select(&src[0], g, 0).map(Some),
        Op::Where if index == 2 => UOp::select(&src[0], 0, g).map(Some),
        Op::Cast(_) => Ok(Some(g.clone())),
        _ => Ok(None),
    }
}

fn unary(op: UnaryOp, x: &UOp, y: &UOp, g: &UOp) -> Result<Option<UOp>> {
    use UnaryOp::*;
    let one_minus = |value: &UOp| UOp::binary(BinaryOp::Sub, 1, value);
    Ok(Some(match op {
        Floor | Ceil | Trunc | Round | Not => g.const_like(0)?,
        Neg => g.neg()?,
        Abs if x.dtype().is_complex() => UOp::select(y.equal(0)?, 0, g.mul(x.div(y)?)?)?,
        Abs => g.mul(UOp::select(x.less(0)?, -1, UOp::binary(BinaryOp::CmpLt, 0, x)?.cast(x.dtype())?)?)?,
        // From the result, which the next layer keeps anyway.
        Relu => UOp::select(y.at_most(0)?, 0, g)?,
        Sqrt => g.div(y.conj()?.mul(2)?)?,
        Exp => g.mul(y.conj()?)?,
        Exp2 => g.mul(y)?.mul(LN_2)?,
        // Far below zero, y + 1 has no digits left.
        Expm1 => g.mul(x.unary(Exp)?)?,
        Log => g.div(x.conj()?)?,
        Log2 => g.div(x.mul(LN_2)?)?,
        Log1p => g.div(x.add(1)?)?,
        Sin => g.mul(x.unary(Cos)?)?,
        Cos => g.mul(x.unary(Sin)?)?.neg()?,
        Atan => g.div(x.mul(x)?.add(1)?)?,
        Tanh => g.mul(one_minus(&y.mul(y)?)?)?,
        Sigmoid => g.mul(y.mul(one_minus(y)?)?)?,
        Erf => g.mul(x.mul(x)?.neg()?.unary(Exp)?.mul(FRAC_2_SQRT_PI)?)?,
        Real => g.clone(),
        Imag => UOp::binary(BinaryOp::Complex, 0, g)?,
    }))
}

fn binary(op: BinaryOp, index: usize, a: &UOp, b: &UOp, y: &UOp, g: &UOp) -> Result<Option<UOp>> {
    use BinaryOp::*;
    let (this, other) = if index == 0 { (a, b) } else { (b, a) };
    Ok(Some(match (op, index) {
        (Add, _) | (Sub | FloorMod | CMod, 0) => g.clone(),
        (Sub, _) => g.neg()?,
        (Mul, _) => g.mul(other.conj()?)?,
        (FDiv, 0) => g.div(b.conj()?)?,
        (FDiv, _) => g.mul(y.div(b)?.conj()?)?.neg()?,
        (FloorMod, _) => g.mul(UOp::binary(FloorDiv, a, b)?)?.neg()?,
        (CMod, _) => g.mul(UOp::binary(CDiv, a, b)?)?.neg()?,
        (Pow, 0) => UOp::select(b.equal(0)?, 0, g.mul(b.mul(a.pow(b.sub(1)?)?)?.conj()?)?)?,
        (Pow, _) => {
            let is_flat = a.equal(0)?.and(UOp::binary(CmpLe, 0, b.unary(UnaryOp::Real)?)?)?;
            g.mul(UOp::select(is_flat, 0, y.mul(a.unary(UnaryOp::Log)?)?.conj()?)?)?
        }
        // A tie is shared equally.
        (Max | Min, _) => {
            let loses = if op == Max { this.less(other)? } else { other.less(this)? };
            UOp::select(loses, 0, UOp::select(a.equal(b)?, g.mul(0.5)?, g)?)?
        }
        (Complex, 0) => g.unary(UnaryOp::Real)?,
        (Complex, _) => g.unary(UnaryOp::Imag)?,
        (FloorDiv | CDiv, _) => g.const_like(0)?,
        (CmpLt | CmpLe | CmpEq | CmpNe | And | Or | Xor | Shl | Shr | Threefry, _) => return Ok(None),
    }))
}
