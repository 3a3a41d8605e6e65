//! Splits complex values into their parts, so that kernels see only reals. Working from the leaves up, every complex
//! node becomes `Complex(re, im)`. In memory a complex array is a real one with a last axis of 2.

use super::complex_products;
use crate::error::{Result, bail};
use crate::graph::{Op, UOp};
use crate::rewrite::{Pattern, Rule};
use crate::scalar::BinaryOp::*;
use crate::scalar::UnaryOp::{self, *};
use crate::view::View;

const INFINITY: f64 = f64::INFINITY;

#[derive(Clone)]
struct Parts {
    re: UOp,
    im: UOp,
}

/// The complex array that a real one with a last axis of 2 stores.
pub(super) fn from_pairs(pairs: &UOp) -> Result<UOp> {
    let last = pairs.rank() - 1;
    let part = |index: i64| pairs.narrow(last, index.into(), (index + 1).into())?.reshape(&pairs.shape()[..last]);
    UOp::binary(Complex, part(0)?, part(1)?)
}

/// The inverse of [`from_pairs`]; a real node is returned as it is.
pub(super) fn to_pairs(node: &UOp) -> Result<UOp> {
    if !node.dtype().is_complex() {
        return Ok(node.clone());
    }
    // Parts that already lie side by side are not copied.
    if let (Op::Binary(Complex), [re, im]) = (node.op(), node.src())
        && let (Op::View(first), Op::View(second)) = (re.op(), im.op())
        && re.src() == im.src()
        && *second.as_ref() == View::new(first.shape().into(), first.strides().into(), first.offset() + 1, None)
        && first.mask().is_none()
    {
        return re.src()[0].view(with_parts_axis(first, 1));
    }
    let column = |part| node.unary(part)?.keep_dims(&[node.rank()]);
    UOp::new(Op::Concat(node.rank()), &[column(Real)?, column(Imag)?])
}

/// The view with a last axis for the two parts, and its other steps scaled.
fn with_parts_axis(view: &View, scale: i64) -> View {
    let (shape, strides) =
        (view.shape().iter().copied().chain([2]), view.strides().iter().map(|stride| stride * scale).chain([1]));
    View::new(shape.collect(), strides.collect(), view.offset() * scale, None)
}

impl Parts {
    fn of(node: &UOp) -> Result<Parts> {
        match node.op() {
            Op::Binary(Complex) => Ok(Parts {
                re: node.src()[0].broadcast_to(node.shape())?,
                im: node.src()[1].broadcast_to(node.shape())?,
            }),
            _ => Ok(Parts { re: node.clone(), im: node.const_like(0)? }),
        }
    }

    fn join(self) -> Result<UOp> {
        UOp::binary(Complex, self.re, self.im)
    }

    fn map(&self, each: impl Fn(&UOp) -> Result<UOp>) -> Result<Parts> {
        Ok(Parts { re: each(&self.re)?, im: each(&self.im)? })
    }

    fn polar(length: &UOp, angle: &UOp) -> Result<Parts> {
        // A real argument gives a real result even where the length is infinite.
        Ok(Parts {
            re: length.mul(angle.unary(Cos)?)?,
            im: UOp::select(angle.equal(0)?, angle, length.mul(angle.unary(Sin)?)?)?,
        })
    }

    fn is_zero(&self) -> Result<UOp> {
        self.re.equal(0)?.and(self.im.equal(0)?)
    }

    fn times(&self, other: &Parts) -> Result<Parts> {
        let re = self.re.mul(&other.re)?.sub(self.im.mul(&other.im)?)?;
        Ok(Parts { re, im: self.re.mul(&other.im)?.add(self.im.mul(&other.re)?)? })
    }

    /// Smith's method, which does not overflow where the quotient does not.
    fn over(&self, other: &Parts) -> Result<Parts> {
        let is_flat = other.im.unary(Abs)?.at_most(other.re.unary(Abs)?)?;
        let pick = |a: &UOp, b: &UOp| UOp::select(&is_flat, a, b);
        let (large, small) = (pick(&other.re, &other.im)?, pick(&other.im, &other.re)?);
        let ratio = UOp::select(small.equal(0)?, 0, small.div(&large)?)?;
        let scale = large.add(small.mul(&ratio)?)?;
        let (first, second) = (pick(&self.re, &self.im)?, pick(&self.im, &self.re)?);
        let im = second.sub(first.mul(&ratio)?)?;
        Parts { re: first.add(second.mul(&ratio)?)?, im: pick(&im, &im.neg()?)? }.map(|part| part.div(&scale))
    }

    /// The larger part's size, and the square of the smaller's over it.
    fn scaled(&self) -> Result<(UOp, UOp)> {
        let Parts { re, im } = self.map(|part| part.unary(Abs))?;
        let (large, small) = (UOp::binary(Max, &re, &im)?, UOp::binary(Min, &re, &im)?);
        // An infinity wins even over a NaN.
        let is_infinite = re.equal(INFINITY)?.or(im.equal(INFINITY)?)?;
        let ratio = UOp::select(large.equal(0)?.or(&is_infinite)?, 0, small.div(&large)?)?;
        Ok((UOp::select(is_infinite, INFINITY, large)?, ratio.mul(&ratio)?))
    }

    fn length(&self) -> Result<UOp> {
        let (large, square) = self.scaled()?;
        large.mul(square.add(1)?.unary(Sqrt)?)
    }

    fn angle(&self) -> Result<UOp> {
        let across = self.re.unary(Abs)?;
        // 0 / 0 and ∞ / ∞ have no value, yet both points have an angle.
        let at_tie = UOp::select(self.im.equal(0)?, &self.im, with_sign(&across.const_like(1)?, &self.im)?)?;
        let slope = UOp::select(self.im.unary(Abs)?.equal(&across)?, at_tie, self.im.div(&across)?)?.unary(Atan)?;
        let half_turn = with_sign(&slope.const_like(1)?.mul(std::f64::consts::PI)?, &self.im)?;
        UOp::select(has_sign_bit(&self.re)?, half_turn.sub(&slope)?, slope)
    }

    fn unary(&self, op: UnaryOp) -> Result<Parts> {
        Ok(match op {
            Exp => {
                // With no angle to go by, only a length of zero or infinity says anything.
                let (length, has_angle) = (self.re.unary(Exp)?, self.im.unary(Abs)?.less(INFINITY)?);
                let (Parts { re, im }, vanishes) = (Parts::polar(&length, &self.im)?, self.re.equal(-INFINITY)?);
                let is_settled = has_angle.unary(Not)?.and(self.re.unary(Abs)?.equal(INFINITY)?)?;
                Parts { re: UOp::select(&is_settled, length, re)?, im: UOp::select(is_settled.and(vanishes)?, 0, im)? }
            }
            Log => {
                let (large, square) = self.scaled()?;
                Parts { re: large.unary(Log)?.add(square.unary(Log1p)?.mul(0.5)?)?, im: self.angle()? }
            }
            Sqrt => {
                let (larger, square) = self.scaled()?;
                let is_extreme = larger.equal(0)?.or(larger.equal(INFINITY)?)?;
                let share = UOp::select(is_extreme, 1, self.re.unary(Abs)?.div(&larger)?)?;
                let large = larger.unary(Sqrt)?.mul(square.add(1)?.unary(Sqrt)?.add(share)?.mul(0.5)?.unary(Sqrt)?)?;
                let height = self.im.unary(Abs)?;
                let is_exact = height.equal(0)?.and(self.re.equal(&self.re)?)?.or(height.equal(INFINITY)?)?;
                let small = UOp::select(is_exact, &height, height.div(large.mul(2)?)?)?;
                let is_left = self.re.less(0)?;
                Parts {
                    re: UOp::select(&is_left, &small, &large)?,
                    im: with_sign(&UOp::select(is_left, large, small)?, &self.im)?,
                }
            }
            _ => self.map(|part| part.unary(op))?,
        })
    }

    fn pow(&self, exponent: &Parts) -> Result<Parts> {
        let general = self.unary(Log)?.times(exponent)?.unary(Exp)?;
        let vanishes = self.is_zero()?.and(UOp::binary(CmpLt, 0, &exponent.re)?)?;
        let fix = |part: &UOp, one: i64| UOp::select(exponent.is_zero()?, one, UOp::select(&vanishes, 0, part)?);
        Ok(Parts { re: fix(&general.re, 1)?, im: fix(&general.im, 0)? })
    }
}

fn has_sign_bit(x: &UOp) -> Result<UOp> {
    x.less(0)?.or(UOp::binary(FDiv, 1, x)?.less(0)?)
}

fn with_sign(magnitude: &UOp, sign: &UOp) -> Result<UOp> {
    UOp::select(has_sign_bit(sign)?, magnitude.neg()?, magnitude)
}

/// Sums the two products in a complex product's part separately, so that each is a contraction.
fn sum_terms(part: &UOp, sum: &Op) -> Result<UOp> {
    match (part.op(), part.src()) {
        (Op::Binary(op @ (Add | Sub)), [a, b])
            if [a, b].iter().all(|term| *term.op() == Op::Binary(Mul) && term.rank() > 0) =>
        {
            UOp::binary(*op, a.apply(sum.clone())?, b.apply(sum.clone())?)
        }
        _ => part.apply(sum.clone()),
    }
}

fn split(node: &UOp) -> Result<UOp> {
    let operand = |index: usize| Parts::of(&node.src()[index]);
    match node.op() {
        Op::Binary(Complex) => return Ok(node.clone()),
        Op::Unary(Real) => return Ok(operand(0)?.re),
        Op::Unary(Imag) => return Ok(operand(0)?.im),
        Op::Unary(Abs) => return operand(0)?.length(),
        Op::Binary(op @ (CmpEq | CmpNe)) => {
            let (a, b) = (operand(0)?, operand(1)?);
            return UOp::binary(
                if *op == CmpEq { And } else { Or },
                UOp::binary(*op, a.re, b.re)?,
                UOp::binary(*op, a.im, b.im)?,
            );
        }
        Op::Cast(crate::dtype::DType::Bool) => return operand(0)?.is_zero()?.unary(Not),
        Op::Cast(dtype) if !dtype.is_complex() => return operand(0)?.re.cast(*dtype),
        Op::Cast(dtype) => operand(0)?.map(|part| part.cast(dtype.real()))?,
        Op::Alloc(_) => return node.const_like(0),
        Op::Unary(op) => operand(0)?.unary(*op)?,
        Op::Binary(Mul) => operand(0)?.times(&operand(1)?)?,
        Op::Binary(FDiv) => operand(0)?.over(&operand(1)?)?,
        Op::Binary(Pow) => operand(0)?.pow(&operand(1)?)?,
        Op::Reduce(Add, _) => operand(0)?.map(|part| sum_terms(part, node.op()))?,
        Op::Reduce(_, axes) => return complex_products::product(node, axes),
        Op::Scan(Mul) => return complex_products::scan(&node.src()[0]),
        Op::Scatter(Some(Mul)) => return complex_products::scatter(&node.src()[0], &node.src()[1], &node.src()[2]),
        // These write pairs, so that the table can be changed in place.
        Op::Scatter(_) | Op::Update(_) => {
            let op = if let Op::Update(view) = node.op() {
                Op::Update(with_parts_axis(view, 2).into())
            } else {
                node.op().clone()
            };
            return from_pairs(&UOp::new(op, &node.src().iter().map(to_pairs).collect::<Result<Vec<_>>>()?)?);
        }
        op if node.src().is_empty() => bail!(Unsupported, "{}: cannot be complex here", op.name()),
        // The rest are linear, and act on each part alone.
        op => {
            let on = |part: fn(Parts) -> UOp| {
                let source = |source: &UOp| {
                    if source.dtype().is_complex() { Parts::of(source).map(part) } else { Ok(source.clone()) }
                };
                UOp::new(op.clone(), &node.src().iter().map(source).collect::<Result<Vec<_>>>()?)
            };
            Parts { re: on(|parts| parts.re)?, im: on(|parts| parts.im)? }
        }
    }
    .join()
}

pub(super) fn rules() -> Vec<Rule> {
    let touches_complex =
        |node: &UOp| node.dtype().is_complex() || node.src().iter().any(|source| source.dtype().is_complex());
    vec![Rule::new("complex -> its parts", Pattern::default().when(touches_complex), |node, _| split(node).map(Some))]
}
