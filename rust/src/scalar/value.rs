//! Single values: typed constants, and the untyped numbers that programs write.

use super::{Arithmetic, BinaryOp, Lane, pack, rounded_to_odd, unpack, with_lane};
use crate::dtype::DType;
use crate::error::{Result, ensure};

/// A number without a dtype, such as a Python literal. It takes the dtype of the tensor it meets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Bool(bool),
    Int(i128),
    Float(f64),
    Complex(f64, f64),
}

impl Number {
    /// The dtype it has alone.
    pub fn dtype(self) -> DType {
        match self {
            Number::Bool(_) => DType::Bool,
            Number::Int(value) if i32::try_from(value).is_ok() => DType::Int32,
            Number::Int(value) if value > i64::MAX.into() => DType::UInt64,
            Number::Int(_) => DType::Int64,
            Number::Float(_) => DType::Float32,
            Number::Complex(..) => DType::Complex64,
        }
    }

    /// The dtype of an operation between this number and a tensor: the tensor's, unless of a lower kind.
    pub(crate) fn dtype_beside(self, tensor: DType) -> DType {
        match self {
            Number::Int(_) if tensor == DType::Bool => self.dtype(),
            Number::Bool(_) | Number::Int(_) => tensor,
            Number::Float(_) => tensor.inexact(),
            Number::Complex(..) => tensor.complex(),
        }
    }

    pub fn real(self) -> f64 {
        match self {
            Number::Bool(value) => value.into(),
            Number::Int(value) => value as f64,
            Number::Float(value) | Number::Complex(value, _) => value,
        }
    }

    pub fn imag(self) -> f64 {
        if let Number::Complex(_, imag) = self { imag } else { 0.0 }
    }
}

/// A real constant. It compares by its bits, so NaN equals itself and the two zeros differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// Rounds a number to a real dtype. A number that an integer dtype cannot hold is an error.
    pub fn new(number: Number, dtype: DType) -> Result<Scalar> {
        ensure!(!dtype.is_complex() && number.imag() == 0.0, Type, "cannot hold a complex number in {dtype}");
        let real = number.real();
        let bits = match dtype.int_range() {
            _ if dtype == DType::Bool => (real != 0.0).into(),
            Some((least, greatest)) => {
                let value = if let Number::Int(value) = number { value } else { real as i128 };
                ensure!(!real.is_nan(), Value, "cannot hold NaN in {dtype}");
                ensure!((least..=greatest).contains(&value), Overflow, "{real} is out of bounds for {dtype}");
                value as u64
            }
            None if dtype == DType::Float64 => real.to_raw(),
            None if dtype == DType::Float16 => rounded_to_odd(real).to_raw(),
            None => (real as f32).to_raw(),
        };
        Ok(Scalar::from_lane(dtype, bits))
    }

    /// From the bits of the dtype's lane, rounding or wrapping to the dtype.
    pub(crate) fn from_lane(dtype: DType, bits: u64) -> Scalar {
        let bits = match dtype.size() {
            8 => bits,
            4 => bits & 0xffff_ffff,
            _ => unpack(dtype, pack(dtype, bits as u32)).into(),
        };
        Scalar { dtype, bits }
    }

    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// From the bits of an element as it lies in memory.
    #[inline]
    pub(crate) fn from_stored(dtype: DType, stored: u64) -> Scalar {
        Scalar::from_lane(dtype, if dtype.size() < 4 { unpack(dtype, stored as u32).into() } else { stored })
    }

    /// Its bits as they lie in memory.
    #[inline]
    pub(crate) fn stored(self) -> u64 {
        if self.dtype.size() < 4 { pack(self.dtype, self.bits as u32).into() } else { self.bits }
    }

    /// Its bits in its lane.
    pub(crate) fn bits(self) -> u64 {
        self.bits
    }

    pub fn number(self) -> Number {
        match Lane::of(self.dtype) {
            _ if self.dtype == DType::Bool => Number::Bool(self.bits != 0),
            Lane::I32 => Number::Int(i32::from_raw(self.bits).into()),
            Lane::I64 => Number::Int(i64::from_raw(self.bits).into()),
            Lane::U32 | Lane::U64 => Number::Int(self.bits.into()),
            Lane::F32 => Number::Float(f32::from_raw(self.bits).into()),
            Lane::F64 => Number::Float(f64::from_raw(self.bits)),
        }
    }

    /// Whether it is exactly this value, with this sign if zero.
    pub fn is(self, value: f64) -> bool {
        self.number().real().to_bits() == value.to_bits()
    }

    /// The operation on two constants of one dtype, where it is defined and gives a real.
    pub(crate) fn binary(self, op: BinaryOp, other: Scalar) -> Option<Scalar> {
        let dtype = op.result(self.dtype).filter(|dtype| !dtype.is_complex() && self.dtype == other.dtype)?;
        let bits = with_lane!(Lane::of(self.dtype), T => {
            let (a, b) = (T::from_raw(self.bits), T::from_raw(other.bits));
            if op.is_comparison() { T::compare(op, a, b).into() } else { T::binary(op, a, b).to_raw() }
        });
        Some(Scalar::from_lane(dtype, bits))
    }
}
