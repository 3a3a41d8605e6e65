//! Gradients of products. The product of the other factors is the whole over this one, unless the whole is zero or
//! infinite, or has lost its digits to underflow. There it is multiplied out.

use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Op, UOp};
use crate::ops;
use crate::scalar::BinaryOp::{self, Add, Mul};
use crate::scalar::UnaryOp;
use crate::sym::Dim;
use crate::view::with_axes_last;

/// Where a product still holds each of its factors.
fn is_divisible(product: &UOp) -> Result<UOp> {
    let size = product.unary(UnaryOp::Abs)?;
    if !size.dtype().is_inexact() {
        return size.differs(0);
    }
    let least = if size.dtype() == DType::Float64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    UOp::binary(BinaryOp::CmpLe, least, &size)?.and(size.less(f64::INFINITY)?)
}

fn reversed(x: &UOp) -> Result<UOp> {
    x.apply(Op::Flip([x.rank() - 1][..].into()))
}

pub(super) fn suffix_sums(x: &UOp) -> Result<UOp> {
    reversed(&reversed(x)?.apply(Op::Scan(Add))?)
}

/// Along the last axis: the element this many places on, or zero.
fn later(x: &UOp, places: i64) -> Result<UOp> {
    let (last, places) = (x.rank() - 1, Dim::Fixed(places));
    x.pad_axis(last, Dim::Fixed(0), places.clone())?.narrow(last, places.clone(), &x.shape()[last] + &places)
}

/// Along the last axis: the product of the elements before each.
fn products_before(x: &UOp) -> Result<UOp> {
    let (last, length) = (x.rank() - 1, &x.shape()[x.rank() - 1]);
    let moved = x.pad_axis(last, Dim::Fixed(1), Dim::Fixed(0))?.narrow(last, Dim::Fixed(0), length.clone())?;
    UOp::select(UOp::positions(length)?.equal(0)?, 1, moved)?.apply(Op::Scan(Mul))
}

/// A product that no gradient reaches adds nothing, even if it is infinite.
fn weighted(g: &UOp, product: &UOp) -> Result<UOp> {
    let is_finite = product.unary(UnaryOp::Abs)?.less(f64::INFINITY)?;
    g.mul(UOp::select(is_finite.or(g.differs(0)?)?, product, 0)?)
}

pub(super) fn of_reduction(axes: &[usize], x: &UOp, g: &UOp) -> Result<UOp> {
    let order = with_axes_last(axes, x.rank());
    let ordered = x.cast(x.dtype().accumulator())?.permute(order.iter().copied())?.conj()?;
    let count = Dim::product(axes.iter().map(|&axis| &x.shape()[axis]));
    let (rows, last) = (ordered.reshape(&[g.shape(), &[count]].concat())?, [g.rank()]);
    let whole = rows.reduce(Mul, last)?.keep_dims(&last)?;
    let divides = is_divisible(&whole)?;
    // Each way is given harmless numbers where it is not taken, or its own gradient would be NaN.
    let (divisors, factors) = (UOp::select(&divides, &rows, 1)?, UOp::select(&divides, 1, &rows)?);
    let others = products_before(&factors)?.mul(reversed(&products_before(&reversed(&factors)?)?)?)?;
    let others = UOp::select(&divides, UOp::select(&divides, whole, 1)?.div(divisors)?, others)?;
    ops::unpermuted(&weighted(&g.keep_dims(&last)?, &others)?.reshape(ordered.shape())?, &order)
}

pub(super) fn of_scan(x: &UOp, g: &UOp) -> Result<UOp> {
    let (x, last) = (x.cast(x.dtype().accumulator())?.conj()?, [x.rank() - 1]);
    let (y, g) = (x.apply(Op::Scan(Mul))?, g.cast(x.dtype())?);
    let divides = is_divisible(&y)?.reduce(Mul, last)?.keep_dims(&last)?;
    let by_division = suffix_sums(&g.mul(UOp::select(&divides, y, 1)?)?)?.div(UOp::select(&divides, &x, 1)?)?;
    // Solves total[i] = g[i] + x[i + 1] * total[i + 1], with a reach that doubles at each step.
    let factors = UOp::select(&divides, 1, &x)?;
    let (mut totals, mut links, mut reach) = (g, later(&factors, 1)?, 1);
    while reach < x.shape()[last[0]].bounds().1 {
        totals = totals.add(weighted(&later(&totals, reach)?, &links)?)?;
        links = weighted(&later(&links, reach)?, &links)?;
        reach *= 2;
    }
    UOp::select(divides, by_division, weighted(&totals, &products_before(&factors)?)?)
}

/// A scattered product has no order to multiply out in, so its zeros and infinities are counted apart.
pub(super) struct Factors {
    /// 1 where the factor is zero.
    zeros: UOp,
    /// 1 where it is infinite.
    infinities: UOp,
    /// With 1 for a zero, and its sign for an infinity.
    ordinary: UOp,
}

impl Factors {
    pub fn of(x: &UOp) -> Result<Factors> {
        let (is_zero, is_top, is_bottom) = (x.equal(0)?, x.equal(f64::INFINITY)?, x.equal(f64::NEG_INFINITY)?);
        let x = x.cast(x.dtype().accumulator())?;
        let finite = if x.dtype().is_inexact() { UOp::select(&is_bottom, -1, x)? } else { x };
        Ok(Factors {
            zeros: is_zero.cast(DType::Int32)?,
            infinities: is_top.or(is_bottom)?.cast(DType::Int32)?,
            ordinary: UOp::select(is_zero.or(is_top)?, 1, finite)?,
        })
    }

    /// `combine` joins a part of these with the same part of the others, by an operation.
    pub fn joined(&self, others: &Factors, combine: impl Fn(BinaryOp, &UOp, &UOp) -> Result<UOp>) -> Result<Factors> {
        Ok(Factors {
            zeros: combine(Add, &self.zeros, &others.zeros)?,
            infinities: combine(Add, &self.infinities, &others.infinities)?,
            ordinary: combine(Mul, &self.ordinary, &others.ordinary)?,
        })
    }

    /// `g` times the product of the other factors of `whole`.
    pub fn gradient(&self, g: &UOp, whole: &Factors) -> Result<UOp> {
        let others = UOp::select(whole.zeros.equal(&self.zeros)?, whole.ordinary.div(&self.ordinary)?, 0)?;
        let growth = UOp::select(whole.infinities.equal(&self.infinities)?, 1.0, f64::INFINITY)?;
        weighted(g, &others.mul(growth)?.conj()?)
    }
}
