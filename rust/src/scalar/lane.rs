//! The six types that kernels compute in, and NumPy's arithmetic on them.
//!
//! Narrower dtypes are widened when loaded and rounded back after each operation, and complex numbers are split
//! into their parts, so a back end implements each primitive six times at most.

use super::{BinaryOp, UnaryOp};
use crate::dtype::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
}

impl Lane {
    /// The lane that holds a dtype, or each part of a complex one. Bools are 0 and 1.
    pub fn of(dtype: DType) -> Lane {
        use DType::*;
        match dtype {
            Int8 | Int16 | Int32 => Lane::I32,
            Bool | UInt8 | UInt16 | UInt32 => Lane::U32,
            Int64 => Lane::I64,
            UInt64 => Lane::U64,
            Float16 | BFloat16 | Float32 | Complex64 => Lane::F32,
            Float64 | Complex128 => Lane::F64,
        }
    }

    /// The dtype that fills this lane.
    pub fn dtype(self) -> DType {
        match self {
            Lane::I32 => DType::Int32,
            Lane::U32 => DType::UInt32,
            Lane::I64 => DType::Int64,
            Lane::U64 => DType::UInt64,
            Lane::F32 => DType::Float32,
            Lane::F64 => DType::Float64,
        }
    }

    pub fn size(self) -> usize {
        self.dtype().size()
    }

    pub fn is_float(self) -> bool {
        matches!(self, Lane::F32 | Lane::F64)
    }
}

/// Evaluates `$body` with `$T` naming the lane's Rust type.
macro_rules! with_lane {
    ($lane:expr, $T:ident => $body:expr) => {
        with_lane!(@arms $lane, $T, $body, I32 i32, U32 u32, I64 i64, U64 u64, F32 f32, F64 f64)
    };
    (@arms $lane:expr, $T:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $lane {
            $($crate::scalar::Lane::$variant => {
                type $T = $type;
                $body
            })*
        }
    };
}
pub(crate) use with_lane;

/// One element's arithmetic. The methods inline to a single case when `op` is a constant.
///
/// Passing an operation that the type does not define is a bug in the caller: nodes are checked when built.
pub trait Arithmetic: Copy + PartialOrd + Default + Send + Sync + 'static {
    fn from_raw(bits: u64) -> Self;
    fn to_raw(self) -> u64;
    fn unary(op: UnaryOp, x: Self) -> Self;
    fn binary(op: BinaryOp, a: Self, b: Self) -> Self;
    /// The value that a reducer leaves every other unchanged by.
    fn identity(op: BinaryOp) -> Self;

    #[inline(always)]
    fn compare(op: BinaryOp, a: Self, b: Self) -> bool {
        match op {
            BinaryOp::CmpLt => a < b,
            BinaryOp::CmpLe => a <= b,
            BinaryOp::CmpEq => a == b,
            _ => a != b,
        }
    }
}

macro_rules! integer {
    ($type:ty, $unsigned:ty) => {
        impl Arithmetic for $type {
            #[inline(always)]
            fn from_raw(bits: u64) -> Self {
                bits as Self
            }

            #[inline(always)]
            fn to_raw(self) -> u64 {
                self as $unsigned as u64
            }

            #[inline(always)]
            fn unary(op: UnaryOp, x: Self) -> Self {
                match op {
                    UnaryOp::Neg => x.wrapping_neg(),
                    UnaryOp::Abs if x < Self::default() => x.wrapping_neg(),
                    UnaryOp::Abs => x,
                    UnaryOp::Not => !x,
                    UnaryOp::Relu => x.max(0),
                    _ => unreachable!("{op:?} on an integer"),
                }
            }

            #[inline(always)]
            fn binary(op: BinaryOp, a: Self, b: Self) -> Self {
                use BinaryOp::*;
                let negative = |x: Self| x < Self::default();
                let rounds_up = || a.wrapping_rem(b) != 0 && negative(a) != negative(b);
                let shift_fits = (b as $unsigned) < Self::BITS as $unsigned;
                match op {
                    Add => a.wrapping_add(b),
                    Sub => a.wrapping_sub(b),
                    Mul => a.wrapping_mul(b),
                    FloorDiv | FloorMod | CDiv | CMod if b == 0 => 0,
                    FloorDiv => a.wrapping_div(b) - rounds_up() as Self,
                    FloorMod => a.wrapping_rem(b) + if rounds_up() { b } else { 0 },
                    CDiv => a.wrapping_div(b),
                    CMod => a.wrapping_rem(b),
                    // A negative power truncates to zero unless the base is 1 or -1.
                    Pow if negative(b) && Self::unary(UnaryOp::Abs, a) != 1 => 0,
                    Pow => {
                        let (mut power, mut base, mut rest): (Self, _, _) = (1, a, b as $unsigned);
                        while rest != 0 {
                            power = power.wrapping_mul(if rest & 1 == 1 { base } else { 1 });
                            (base, rest) = (base.wrapping_mul(base), rest >> 1);
                        }
                        power
                    }
                    Max => a.max(b),
                    Min => a.min(b),
                    And => a & b,
                    Or => a | b,
                    Xor => a ^ b,
                    Shl if shift_fits => a << b,
                    Shr if shift_fits => a >> b,
                    Shr if negative(a) => !0,
                    Shl | Shr => 0,
                    Threefry => threefry(a as u64, b as u64) as Self,
                    _ => unreachable!("{op:?} on integers"),
                }
            }

            #[inline(always)]
            fn identity(op: BinaryOp) -> Self {
                match op {
                    BinaryOp::Mul => 1,
                    BinaryOp::Max => Self::MIN,
                    BinaryOp::Min => Self::MAX,
                    _ => 0,
                }
            }
        }
    };
}

integer!(i32, u32);
integer!(u32, u32);
integer!(i64, u64);
integer!(u64, u64);

macro_rules! float {
    ($type:ty) => {
        impl Arithmetic for $type {
            #[inline(always)]
            fn from_raw(bits: u64) -> Self {
                Self::from_bits(bits as _)
            }

            #[inline(always)]
            fn to_raw(self) -> u64 {
                self.to_bits().into()
            }

            #[inline(always)]
            fn unary(op: UnaryOp, x: Self) -> Self {
                use UnaryOp::*;
                match op {
                    Neg => -x,
                    Abs => x.abs(),
                    Relu if x <= 0.0 => 0.0,
                    Relu => x,
                    Floor => x.floor(),
                    Ceil => x.ceil(),
                    Trunc => x.trunc(),
                    Round => x.round_ties_even(),
                    Sqrt => x.sqrt(),
                    Exp => x.exp(),
                    Exp2 => x.exp2(),
                    Expm1 => x.exp_m1(),
                    Log => x.ln(),
                    Log2 => x.log2(),
                    Log1p => x.ln_1p(),
                    Sin => x.sin(),
                    Cos => x.cos(),
                    Atan => x.atan(),
                    Tanh => x.tanh(),
                    Sigmoid => {
                        let decay = (-x.abs()).exp();
                        (if x < 0.0 { decay } else { 1.0 }) / (1.0 + decay)
                    }
                    Erf => libm::Libm::<Self>::erf(x),
                    Not | Real | Imag => unreachable!("{op:?} on a float"),
                }
            }

            #[inline(always)]
            fn binary(op: BinaryOp, a: Self, b: Self) -> Self {
                use BinaryOp::*;
                let wraps = |remainder: Self| remainder != 0.0 && (remainder < 0.0) != (b < 0.0);
                match op {
                    Add => a + b,
                    Sub => a - b,
                    Mul => a * b,
                    FDiv => a / b,
                    FloorDiv if b == 0.0 => a / b,
                    // From the exact remainder, since `a / b` may round up to a whole number.
                    FloorDiv => {
                        let remainder = a % b;
                        let quotient = (a - remainder) / b - if wraps(remainder) { 1.0 } else { 0.0 };
                        let below = quotient.floor();
                        match quotient {
                            0.0 => quotient.copysign(a / b),
                            _ if quotient - below > 0.5 => below + 1.0,
                            _ => below,
                        }
                    }
                    FloorMod => match a % b {
                        0.0 => Self::copysign(0.0, b),
                        remainder if wraps(remainder) => remainder + b,
                        remainder => remainder,
                    },
                    CDiv => (a / b).trunc(),
                    CMod => a % b,
                    Pow => a.powf(b),
                    Max if (a > b) | a.is_nan() => a,
                    Min if (a < b) | a.is_nan() => a,
                    Max | Min => b,
                    _ => unreachable!("{op:?} on floats"),
                }
            }

            #[inline(always)]
            fn identity(op: BinaryOp) -> Self {
                match op {
                    BinaryOp::Mul => 1.0,
                    BinaryOp::Max => Self::NEG_INFINITY,
                    BinaryOp::Min => Self::INFINITY,
                    _ => 0.0,
                }
            }
        }
    };
}

float!(f32);
float!(f64);

/// Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011).
/// The first word of each pair is the low one.
#[inline(always)]
fn threefry(counter: u64, key: u64) -> u64 {
    let (k0, k1) = (key as u32, (key >> 32) as u32);
    let k2 = k0 ^ k1 ^ 0x1BD1_1BDA;
    let mut words = ((counter as u32).wrapping_add(k0), ((counter >> 32) as u32).wrapping_add(k1));
    let (even, odd) = ([13, 15, 26, 6], [17, 29, 16, 24]);
    words = four_rounds(words, even, k1, k2.wrapping_add(1));
    words = four_rounds(words, odd, k2, k0.wrapping_add(2));
    words = four_rounds(words, even, k0, k1.wrapping_add(3));
    words = four_rounds(words, odd, k1, k2.wrapping_add(4));
    words = four_rounds(words, even, k2, k0.wrapping_add(5));
    u64::from(words.0) | u64::from(words.1) << 32
}

#[inline(always)]
fn four_rounds((mut low, mut high): (u32, u32), rotations: [u32; 4], low_key: u32, high_key: u32) -> (u32, u32) {
    for rotation in rotations {
        low = low.wrapping_add(high);
        high = high.rotate_left(rotation) ^ low;
    }
    (low.wrapping_add(low_key), high.wrapping_add(high_key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threefry_matches_the_random123_vectors() {
        assert_eq!(threefry(0, 0), 0x99ba4efe_6b200159);
        assert_eq!(threefry(u64::MAX, u64::MAX), 0xbb002be7_1cb996fc);
        assert_eq!(threefry(0x85a308d3_243f6a88, 0x03707344_13198a2e), 0x483df7a0_c4923a9c);
    }

    #[test]
    fn integer_division_follows_numpy() {
        for (a, b, quotient, remainder) in [(7, -2, -4, -1), (-7, 2, -4, 1), (5, 0, 0, 0), (i32::MIN, -1, i32::MIN, 0)]
        {
            assert_eq!(i32::binary(BinaryOp::FloorDiv, a, b), quotient);
            assert_eq!(i32::binary(BinaryOp::FloorMod, a, b), remainder);
        }
    }
}
