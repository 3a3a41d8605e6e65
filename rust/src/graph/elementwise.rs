//! Elementwise operations as programs write them: with broadcasting, promotion and untyped numbers.

use super::{Op, Shape, UOp};
use crate::dtype::DType;
use crate::error::{Result, bail, tuple};
use crate::scalar::{BinaryOp, Number, Scalar, UnaryOp};
use crate::sym::Dim;

/// A node, or a number that takes the dtype of the node beside it.
#[derive(Clone, Debug)]
pub enum Operand {
    Node(UOp),
    Number(Number),
}

impl From<UOp> for Operand {
    fn from(node: UOp) -> Operand {
        Operand::Node(node)
    }
}

impl From<&UOp> for Operand {
    fn from(node: &UOp) -> Operand {
        Operand::Node(node.clone())
    }
}

impl From<f64> for Operand {
    fn from(value: f64) -> Operand {
        Operand::Number(Number::Float(value))
    }
}

impl From<i64> for Operand {
    fn from(value: i64) -> Operand {
        Operand::Number(Number::Int(value.into()))
    }
}

impl Operand {
    fn shape(&self) -> &[Dim] {
        if let Operand::Node(node) = self { node.shape() } else { &[] }
    }

    fn common_dtype(&self, other: &Operand) -> DType {
        match (self, other) {
            (Operand::Node(a), Operand::Node(b)) => a.dtype().promote(b.dtype()),
            (Operand::Number(a), Operand::Number(b)) => a.dtype().promote(b.dtype()),
            (Operand::Node(node), Operand::Number(number)) | (Operand::Number(number), Operand::Node(node)) => {
                number.dtype_beside(node.dtype())
            }
        }
    }

    /// A source for an elementwise node. Casting comes first, so that it is not repeated under the broadcast.
    fn prepare(&self, dtype: DType, shape: &[Dim]) -> Result<UOp> {
        match self {
            Operand::Number(number) => UOp::constant(*number, dtype),
            Operand::Node(node) if node.rank() == 0 => node.cast(dtype),
            Operand::Node(node) => node.cast(dtype)?.broadcast_to(shape),
        }
    }

    fn int_beyond(&self, dtype: DType) -> bool {
        let Operand::Number(Number::Int(value)) = self else { return false };
        dtype.int_range().is_some_and(|(least, greatest)| !(least..=greatest).contains(value))
    }
}

/// Whether this is arithmetic on sizes that can give more than `int32` holds.
fn outgrows_int32(op: BinaryOp, a: &Operand, b: &Operand) -> bool {
    let size = |operand: &Operand| match operand {
        Operand::Node(node) => node.as_dim(),
        Operand::Number(Number::Int(value)) => i64::try_from(*value).ok().map(Dim::Fixed),
        Operand::Number(_) => None,
    };
    let varies = |operand: &Operand| matches!(operand, Operand::Node(node) if node.has_variable());
    if !(varies(a) || varies(b)) || !a.shape().is_empty() || !b.shape().is_empty() {
        return false;
    }
    let (Some(a), Some(b)) = (size(a), size(b)) else { return false };
    let ends = |size: Dim| <[i64; 2]>::from(size.bounds()).map(i128::from);
    let (a, b) = (ends(a), ends(b));
    let outgrows = |(a, b): (i128, i128)| match op {
        BinaryOp::Add => i32::try_from(a + b).is_err(),
        BinaryOp::Sub => i32::try_from(a - b).is_err(),
        BinaryOp::Mul => i32::try_from(a * b).is_err(),
        _ => false,
    };
    a.into_iter().flat_map(|a| b.map(|b| (a, b))).any(outgrows)
}

/// Compares integers exactly, where promotion would round them to floats.
fn integer_comparison(op: BinaryOp, a: &Operand, b: &Operand) -> Result<Option<UOp>> {
    let is_signed_beside_u64 = |x: &UOp, y: &UOp| x.dtype().is_signed() && y.dtype() == DType::UInt64;
    let whole = |number: f64, is_right: bool| {
        let rounded = match op {
            // x < 2.5 is x < 3, and 2.5 < x is 2 < x.
            BinaryOp::CmpLt | BinaryOp::CmpLe if is_right == (op == BinaryOp::CmpLt) => number.ceil(),
            BinaryOp::CmpLt | BinaryOp::CmpLe => number.floor(),
            // No integer equals a fraction, or a number beyond every dtype's range.
            _ if number.fract() != 0.0 => f64::INFINITY,
            _ => number,
        };
        Operand::Number(Number::Int(rounded as i128))
    };
    match (a, b) {
        (Operand::Node(x), &Operand::Number(Number::Float(y))) if x.dtype().is_int() && !y.is_nan() => {
            UOp::binary(op, x, whole(y, true))
        }
        (&Operand::Number(Number::Float(x)), Operand::Node(y)) if y.dtype().is_int() && !x.is_nan() => {
            UOp::binary(op, whole(x, false), y)
        }
        (Operand::Node(x), Operand::Node(y)) if is_signed_beside_u64(x, y) || is_signed_beside_u64(y, x) => {
            let (signed, if_negative) =
                if x.dtype().is_signed() { (x, UOp::binary(op, -1, 0)?) } else { (y, UOp::binary(op, 0, -1)?) };
            UOp::select(signed.less(0)?, if_negative, UOp::binary(op, x.cast(DType::UInt64)?, y.cast(DType::UInt64)?)?)
        }
        _ => return Ok(None),
    }
    .map(Some)
}

fn broadcast_shape(name: &str, operands: &[&Operand]) -> Result<Shape> {
    let rank = operands.iter().map(|operand| operand.shape().len()).max().unwrap_or(0);
    let mut shape = Shape::from_elem(Dim::Fixed(1), rank);
    for operand in operands {
        for (size, other) in shape.iter_mut().rev().zip(operand.shape().iter().rev()) {
            if size.is(1) {
                *size = other.clone();
            } else if size != other && !other.is(1) {
                let shapes: Vec<_> = operands.iter().map(|operand| tuple(operand.shape())).collect();
                bail!(Value, "{name}: cannot broadcast {}: {size} != {other}", shapes.join(" with "));
            }
        }
    }
    Ok(shape)
}

macro_rules! shorthands {
    ($($method:ident $op:ident),*) => {$(
        /// Short for [`UOp::binary`].
        #[allow(clippy::should_implement_trait, reason = "building a node can fail")]
        pub fn $method(&self, other: impl Into<Operand>) -> Result<UOp> {
            UOp::binary(BinaryOp::$op, self, other)
        }
    )*};
}

impl UOp {
    /// A constant with no axes.
    pub fn constant(number: Number, dtype: DType) -> Result<UOp> {
        if dtype.is_complex() {
            let part = |value| UOp::constant(Number::Float(value), dtype.real());
            return UOp::new(Op::Binary(BinaryOp::Complex), &[part(number.real())?, part(number.imag())?]);
        }
        UOp::new(Op::Const(Scalar::new(number, dtype)?), &[])
    }

    /// A constant with this node's dtype and shape.
    pub fn const_like(&self, value: i64) -> Result<UOp> {
        UOp::constant(Number::Int(value.into()), self.dtype())?.broadcast_to(self.shape())
    }

    /// Its elements converted.
    pub fn cast(&self, dtype: DType) -> Result<UOp> {
        if dtype == self.dtype() { Ok(self.clone()) } else { self.apply(Op::Cast(dtype)) }
    }

    /// A function of each element. Integers become floats for those that need it.
    pub fn unary(&self, op: UnaryOp) -> Result<UOp> {
        let dtype = self.dtype();
        match op {
            UnaryOp::Real if !dtype.is_complex() => Ok(self.clone()),
            UnaryOp::Imag if !dtype.is_complex() => self.const_like(0),
            UnaryOp::Neg if dtype == DType::Bool => self.apply(Op::Unary(UnaryOp::Not)),
            _ if op.is_rounding() && !dtype.is_inexact() => Ok(self.clone()),
            _ if op.is_analytic() => self.cast(dtype.inexact())?.apply(Op::Unary(op)),
            _ => self.apply(Op::Unary(op)),
        }
    }

    /// A function of each pair of elements, after broadcasting and promotion.
    pub fn binary(op: BinaryOp, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<UOp> {
        let (a, b) = (a.into(), b.into());
        if op.is_comparison()
            && let Some(exact) = integer_comparison(op, &a, &b)?
        {
            return Ok(exact);
        }
        let dtype = match a.common_dtype(&b) {
            DType::Int32 if outgrows_int32(op, &a, &b) => DType::Int64,
            dtype if op == BinaryOp::FDiv => dtype.inexact(),
            dtype if op == BinaryOp::Complex => dtype.complex().real(),
            // `bytes < 256` and `unsigned == -1` have answers, though the dtype cannot hold the number.
            dtype if op.is_comparison() && (a.int_beyond(dtype) || b.int_beyond(dtype)) => {
                let Operand::Node(node) = (if a.int_beyond(dtype) { &b } else { &a }) else {
                    bail!(Overflow, "{}: the numbers are too large", op.name())
                };
                // Every element compares with such a number as 0 does.
                let value = |operand: &Operand| if let Operand::Number(number) = operand { number.real() } else { 0.0 };
                let answer = UOp::binary(op, value(&a), value(&b))?;
                return UOp::select(node.cast(DType::Bool)?, &answer, &answer);
            }
            dtype => dtype,
        };
        let shape = broadcast_shape(op.name(), &[&a, &b])?;
        UOp::new(Op::Binary(op), &[a.prepare(dtype, &shape)?, b.prepare(dtype, &shape)?])
    }

    /// `yes` where the condition holds, and `no` elsewhere.
    pub fn select(condition: impl Into<Operand>, yes: impl Into<Operand>, no: impl Into<Operand>) -> Result<UOp> {
        let (condition, yes, no) = (condition.into(), yes.into(), no.into());
        let (dtype, shape) = (yes.common_dtype(&no), broadcast_shape("where", &[&condition, &yes, &no])?);
        let src = [condition.prepare(DType::Bool, &shape)?, yes.prepare(dtype, &shape)?, no.prepare(dtype, &shape)?];
        UOp::new(Op::Where, &src)
    }

    shorthands!(add Add, sub Sub, mul Mul, div FDiv, pow Pow, and And, or Or);
    shorthands!(less CmpLt, at_most CmpLe, equal CmpEq, differs CmpNe);

    /// Its negation, which for bools is `not`.
    #[allow(clippy::should_implement_trait, reason = "building a node can fail")]
    pub fn neg(&self) -> Result<UOp> {
        self.unary(UnaryOp::Neg)
    }

    /// The complex conjugate; a real value is its own.
    pub fn conj(&self) -> Result<UOp> {
        if !self.dtype().is_complex() {
            return Ok(self.clone());
        }
        UOp::binary(BinaryOp::Complex, self.unary(UnaryOp::Real)?, self.unary(UnaryOp::Imag)?.neg()?)
    }
}
