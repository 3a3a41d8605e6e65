//! The operators that loops over elements mostly use, on two scalars. `None` leaves the work to the ufunc.

use super::objects::Element;
use super::operands::{Operand, Plain};
use crate::dtype::DType;
use crate::python::value::Object;
use crate::scalar::{Arithmetic, BinaryOp, Number};

#[inline(always)]
pub fn on_numbers(op: BinaryOp, a: &Object, b: &Object) -> Option<Element> {
    match Plain::of(a).and_then(|a| Some((a, Plain::of(b)?))) {
        Some((a, b)) => in_64_bits(op, a, b),
        None => in_fewer_bits(op, Operand::number(a)?, Operand::number(b)?),
    }
}

#[inline(always)]
fn in_64_bits(op: BinaryOp, a: Plain, b: Plain) -> Option<Element> {
    use BinaryOp::*;
    let truth = |holds: bool| Element::of(DType::Bool, holds.into());
    let real = |number| match number {
        Plain::Int(value) => value as f64,
        Plain::Float(value) => value,
    };
    Some(match (a, b) {
        (Plain::Int(a), Plain::Int(b)) if op.is_comparison() => truth(i64::compare(op, a, b)),
        (Plain::Int(_), Plain::Int(..0)) if op == Pow => return None,
        (Plain::Int(_), Plain::Int(..0 | 64..)) if matches!(op, Shl | Shr) => return None,
        (Plain::Int(a), Plain::Int(b)) if op != FDiv => Element::of(DType::Int64, i64::binary(op, a, b) as u64),
        _ if op.is_comparison() => truth(f64::compare(op, real(a), real(b))),
        _ if matches!(op, And | Or | Xor | Shl | Shr) => return None,
        _ => {
            let value = match (real(a), real(b)) {
                (base, 2.0) if op == Pow => base * base,
                (base, 0.5) if op == Pow => base.sqrt(),
                (a, b) => f64::binary(op, a, b),
            };
            Element::of(DType::Float64, value.to_bits())
        }
    })
}

/// For narrower integers and `float32`, where a result in 64 bits gives theirs when it is cut or rounded.
#[inline(never)]
fn in_fewer_bits(op: BinaryOp, a: Operand, b: Operand) -> Option<Element> {
    use BinaryOp::*;
    let is_whole = |dtype: DType| dtype.is_int() && dtype != DType::UInt64;
    let dtype = match (&a, &b) {
        (Operand::Scalar(a), Operand::Scalar(b)) if a.dtype == b.dtype => a.dtype,
        (Operand::Scalar(a), Operand::Scalar(b)) if is_whole(a.dtype) && is_whole(b.dtype) => a.dtype.promote(b.dtype),
        (Operand::Scalar(own), Operand::Weak(Number::Int(_)))
        | (Operand::Weak(Number::Int(_)), Operand::Scalar(own)) => own.dtype,
        (Operand::Scalar(own), Operand::Weak(Number::Float(_)))
        | (Operand::Weak(Number::Float(_)), Operand::Scalar(own))
            if own.dtype.is_float() =>
        {
            own.dtype
        }
        _ => return None,
    };
    let is_single = dtype == DType::Float32 && (op.is_comparison() || matches!(op, Add | Sub | Mul | FDiv));
    if !(is_single || (is_whole(dtype) && op != FDiv)) {
        return None;
    }
    let spare = 64 - 8 * dtype.size() as u32;
    let cut = |value: i64| if dtype.is_signed() { value << spare >> spare } else { value & (u64::MAX >> spare) as i64 };
    let widened = |operand: Operand| match operand {
        Operand::Weak(Number::Int(value)) if !is_single => {
            i64::try_from(value).ok().filter(|&value| cut(value) == value).map(Plain::Int)
        }
        Operand::Weak(number) => Some(Plain::Float((number.real() as f32).into())),
        Operand::Scalar(own) if is_single => Some(Plain::Float(f32::from_bits(own.bytes[0] as u32).into())),
        Operand::Scalar(own) => {
            let spare = if own.dtype.is_signed() { 64 - 8 * own.dtype.size() as u32 } else { 0 };
            Some(Plain::Int((own.bytes[0] as i64) << spare >> spare))
        }
        Operand::Array(_) => None,
    };
    let wide = in_64_bits(op, widened(a)?, widened(b)?)?;
    Some(match wide.dtype {
        DType::Bool => wide,
        DType::Float64 => Element::of(dtype, (f64::from_bits(wide.bytes[0]) as f32).to_bits().into()),
        _ => Element::of(dtype, wide.bytes[0] & u64::MAX >> spare),
    })
}
