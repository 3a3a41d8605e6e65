//! What the functions are written in, so that one text serves both precisions, the interpreter and machine code.

use crate::scalar::BinaryOp;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

/// Each is one instruction on any processor with vectors.
#[derive(Clone, Copy)]
pub enum Primitive {
    Add,
    Sub,
    Mul,
    Div,
    /// These two give the second operand if either is NaN.
    Lesser,
    Greater,
    // The rest take the floats' bits as unsigned integers.
    And,
    Or,
    Xor,
    AddBits,
    SubBits,
    ShiftLeft,
    ShiftRight,
}

/// Independent floats that go through a calculation in step.
pub trait Lanes: Copy {
    const IS_DOUBLE: bool;
    type Mask: Copy + BitAnd<Output = Self::Mask> + BitOr<Output = Self::Mask>;

    /// As many lanes, each with these bits.
    fn filled(self, bits: u64) -> Self;
    fn apply(self, op: Primitive, other: Self) -> Self;
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn floor(self) -> Self;
    fn compare(self, op: BinaryOp, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, chosen: Self, otherwise: Self) -> Self;
}

#[derive(Clone, Copy)]
pub struct Real<L>(pub L);

/// Lanes, a number, or as a `u64` a number's bits.
pub trait Operand<L> {
    fn beside(self, other: Real<L>) -> L;
}

impl<L: Lanes> Operand<L> for Real<L> {
    #[inline(always)]
    fn beside(self, _: Real<L>) -> L {
        self.0
    }
}

impl<L: Lanes> Operand<L> for u64 {
    #[inline(always)]
    fn beside(self, other: Real<L>) -> L {
        other.0.filled(self)
    }
}

impl<L: Lanes> Operand<L> for f64 {
    #[inline(always)]
    fn beside(self, other: Real<L>) -> L {
        other.0.filled(Real::<L>::bits_of(self))
    }
}

macro_rules! methods {
    ($($name:ident $primitive:ident),*; $($comparison:ident $op:ident),*) => {
        $(#[inline(always)]
        pub fn $name(self, other: impl Operand<L>) -> Self {
            Real(self.0.apply(Primitive::$primitive, other.beside(self)))
        })*
        $(#[inline(always)]
        pub fn $comparison(self, other: impl Operand<L>) -> L::Mask {
            self.0.compare(BinaryOp::$op, other.beside(self))
        })*
    };
}

impl<L: Lanes> Real<L> {
    pub const MANTISSA_BITS: u64 = if L::IS_DOUBLE { 52 } else { 23 };
    pub const BIAS: f64 = if L::IS_DOUBLE { 1023.0 } else { 127.0 };
    pub const SIGN_PLACE: u64 = if L::IS_DOUBLE { 63 } else { 31 };
    pub const SIGN: u64 = 1 << Self::SIGN_PLACE;
    /// Adding this leaves a number's nearest integer in the low bits of the sum.
    pub const ROUNDER: f64 = (3u64 << (Self::MANTISSA_BITS - 1)) as f64;

    /// The one for this precision.
    #[inline(always)]
    pub const fn either<T: Copy>(single: T, double: T) -> T {
        if L::IS_DOUBLE { double } else { single }
    }

    #[inline(always)]
    pub const fn bits_of(number: f64) -> u64 {
        Self::either((number as f32).to_bits() as u64, number.to_bits())
    }

    methods!(
        and And, or Or, xor Xor, add_bits AddBits, sub_bits SubBits, shift_left ShiftLeft, shift_right ShiftRight;
        is_below CmpLt, equals CmpEq
    );

    #[inline(always)]
    pub fn exceeds(self, other: impl Operand<L>) -> L::Mask {
        other.beside(self).compare(BinaryOp::CmpLt, self.0)
    }

    #[inline(always)]
    pub fn constant(self, number: f64) -> Self {
        Real(number.beside(self))
    }

    /// This, but `other` where the mask is set.
    #[inline(always)]
    pub fn except(self, mask: L::Mask, other: impl Operand<L>) -> Self {
        Real(L::select(mask, other.beside(self), self.0))
    }

    #[inline(always)]
    pub fn mul_add(self, factor: impl Operand<L>, addend: impl Operand<L>) -> Self {
        Real(self.0.mul_add(factor.beside(self), addend.beside(self)))
    }

    /// Takes each precision's coefficients, the highest first.
    #[inline(always)]
    pub fn polynomial<const SINGLE: usize, const DOUBLE: usize>(self, both: ([f64; SINGLE], [f64; DOUBLE])) -> Self {
        let coefficients = Self::either(&both.0[..], &both.1[..]);
        let mut sum = self.constant(coefficients[0]);
        // A loop that stayed one would keep the loop around it from being vectorised.
        macro_rules! steps {
            ($($at:literal)*) => {$(if let Some(&coefficient) = coefficients.get($at) {
                sum = sum.mul_add(self, coefficient);
            })*};
        }
        const { assert!(SINGLE <= 20 && DOUBLE <= 20) };
        steps!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19);
        sum
    }

    /// NaN passes through.
    #[inline(always)]
    pub fn at_most(self, limit: f64) -> Self {
        Real(limit.beside(self).apply(Primitive::Lesser, self.0))
    }

    #[inline(always)]
    pub fn at_least(self, limit: f64) -> Self {
        Real(limit.beside(self).apply(Primitive::Greater, self.0))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        self.and(Self::SIGN - 1)
    }

    #[inline(always)]
    pub fn copysign(self, sign: Self) -> Self {
        self.abs().or(sign.and(Self::SIGN))
    }

    #[inline(always)]
    pub fn floor(self) -> Self {
        Real(self.0.floor())
    }

    /// The rounded sum, and what rounding lost. This must be the larger term.
    #[inline(always)]
    pub fn exact_sum(self, smaller: Self) -> (Self, Self) {
        let sum = self + smaller;
        (sum, self - sum + smaller)
    }

    /// The rounded product, and what rounding lost. It needs fused multiply-adds.
    #[inline(always)]
    pub fn exact_product(self, other: Self) -> (Self, Self) {
        let product = self * other;
        (product, self.mul_add(other, -product))
    }
}

impl<L: Lanes> Neg for Real<L> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.xor(Self::SIGN)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<L: Lanes, T: Operand<L>> $trait<T> for Real<L> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                Real(self.0.apply(Primitive::$trait, other.beside(self)))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);
