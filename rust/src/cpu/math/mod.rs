//! Float functions without branches or calls, so that they run on whole vectors. Polynomials are minimax fits on the
//! ranges that their comments give, each to under a third of an ULP.

mod angle;
mod exponential;
mod group;
mod logarithm;
mod real;

pub(super) use angle::MAX_ANGLES;
pub(super) use exponential::decay;
pub(super) use group::{BATCH, Group, LANES, map, map_batch};
pub(super) use logarithm::pow;
pub(super) use real::{Lanes, Real};
#[cfg(target_arch = "x86_64")]
pub(super) use {angle::is_huge, real::Primitive};

use crate::scalar::UnaryOp;

/// Any analytic function but the square root. `Sin` and `Cos`, like [`pow`], need fused multiply-adds.
#[inline(always)]
pub(super) fn unary<L: Lanes>(op: UnaryOp, x: Real<L>) -> Real<L> {
    match op {
        UnaryOp::Exp => exponential::exp(x),
        UnaryOp::Exp2 => exponential::exp2(x),
        UnaryOp::Expm1 => exponential::expm1(x),
        UnaryOp::Tanh => exponential::tanh(x),
        UnaryOp::Sigmoid => exponential::sigmoid(x),
        UnaryOp::Erf => exponential::erf(x),
        UnaryOp::Log => logarithm::log(x),
        UnaryOp::Log2 => logarithm::log2(x),
        UnaryOp::Log1p => logarithm::log1p(x),
        UnaryOp::Sin | UnaryOp::Cos => angle::wave(x, op == UnaryOp::Sin),
        UnaryOp::Atan => angle::atan(x),
        _ => unreachable!("{op:?} is a single instruction"),
    }
}
