//! Element types and the promotion between them.

use crate::error::{Error, Result};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString, strum::VariantArray, strum::EnumCount,
)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    Bool,
    Int8,
    UInt8,
    Int16,
    UInt16,
    Int32,
    UInt32,
    Int64,
    UInt64,
    Float16,
    BFloat16,
    Float32,
    Float64,
    Complex64,
    Complex128,
}

use DType::*;

impl DType {
    pub fn parse(name: &str) -> Result<DType> {
        name.parse().map_err(|_| Error::Type(format!("unknown dtype {name:?}")))
    }

    /// Bytes in one element.
    pub fn size(self) -> usize {
        match self {
            Bool | Int8 | UInt8 => 1,
            Int16 | UInt16 | Float16 | BFloat16 => 2,
            Int32 | UInt32 | Float32 => 4,
            Int64 | UInt64 | Float64 | Complex64 => 8,
            Complex128 => 16,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Float16 | BFloat16 | Float32 | Float64)
    }

    pub fn is_complex(self) -> bool {
        matches!(self, Complex64 | Complex128)
    }

    /// Float or complex: the dtypes that carry gradients.
    pub fn is_inexact(self) -> bool {
        self.is_float() || self.is_complex()
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Int8 | Int16 | Int32 | Int64)
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, UInt8 | UInt16 | UInt32 | UInt64)
    }

    pub fn is_int(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// The least and greatest value of an integer or bool dtype.
    pub fn int_range(self) -> Option<(i128, i128)> {
        let bits = 8 * self.size();
        match self {
            Bool => Some((0, 1)),
            _ if self.is_signed() => Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1)),
            _ if self.is_unsigned() => Some((0, (1 << bits) - 1)),
            _ => None,
        }
    }

    /// The dtype of a complex number's parts; any other dtype is its own.
    pub fn real(self) -> DType {
        match self {
            Complex64 => Float32,
            Complex128 => Float64,
            other => other,
        }
    }

    /// The narrowest complex dtype that holds this one.
    pub fn complex(self) -> DType {
        if self.real() == Float64 { Complex128 } else { Complex64 }
    }

    /// The dtype in which functions such as `exp` take this one.
    pub fn inexact(self) -> DType {
        if self.is_inexact() { self } else { Float32 }
    }

    /// The dtype in which sums of this one accumulate.
    pub fn accumulator(self) -> DType {
        match self {
            Bool | Int8 | Int16 => Int32,
            UInt8 | UInt16 => UInt32,
            Float16 | BFloat16 => Float32,
            other => other,
        }
    }

    /// The dtype of an operation on both. As in tinygrad, any float absorbs any integer.
    pub fn promote(self, other: DType) -> DType {
        let kind = |dtype: DType| (dtype.is_complex(), dtype.is_float(), dtype.is_int(), dtype.size());
        let (low, high) = if kind(self) <= kind(other) { (self, other) } else { (other, self) };
        match (low, high) {
            _ if low == high => high,
            (Float64, Complex64) => Complex128,
            (Float16, BFloat16) | (BFloat16, Float16) => Float32,
            _ if low.is_int() && high.is_int() && low.is_signed() != high.is_signed() => {
                let (signed, unsigned) = if low.is_signed() { (low, high) } else { (high, low) };
                match unsigned {
                    _ if signed.size() > unsigned.size() => signed,
                    UInt8 => Int16,
                    UInt16 => Int32,
                    UInt32 => Int64,
                    _ => Float32,
                }
            }
            _ => high,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn promotion_holds_both_operands() {
        for (a, b, expected) in [
            (Bool, UInt8, UInt8),
            (Int8, UInt8, Int16),
            (Int64, UInt32, Int64),
            (Int8, UInt32, Int64),
            (Int64, Float16, Float16),
            (Float16, BFloat16, Float32),
            (Float64, Complex64, Complex128),
            (Int64, Complex64, Complex64),
        ] {
            assert_eq!((a.promote(b), b.promote(a)), (expected, expected));
        }
    }
}
