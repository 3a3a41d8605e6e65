//! Explicit vectors of each lane type, for the loops that carry values from trip to trip. The compiler vectorises those
//! badly, or not at all.

use super::isa::fuses;
use crate::scalar::{Arithmetic, BinaryOp};
use pulp::{Simd, cast};

pub(super) trait Element: Arithmetic {
    type Vector<S: Simd>: Copy;

    fn splat<S: Simd>(simd: S, value: Self) -> Self::Vector<S>;
    /// `op` is a reducer, and must be a constant.
    fn combine<S: Simd>(simd: S, op: BinaryOp, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn rotate<S: Simd>(simd: S, vector: Self::Vector<S>, by: usize) -> Self::Vector<S>;
    /// The last `count` lanes of `last`, and the others of `first`.
    fn splice<S: Simd>(simd: S, first: Self::Vector<S>, last: Self::Vector<S>, count: usize) -> Self::Vector<S>;

    #[inline(always)]
    fn lanes<S: Simd>() -> usize {
        size_of::<Self::Vector<S>>() / size_of::<Self>()
    }

    #[inline(always)]
    unsafe fn load<S: Simd>(from: *const Self) -> Self::Vector<S> {
        // SAFETY: the caller vouches for a vector's worth of elements.
        unsafe { from.cast::<Self::Vector<S>>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store<S: Simd>(to: *mut Self, vector: Self::Vector<S>) {
        // SAFETY: as above.
        unsafe { to.cast::<Self::Vector<S>>().write_unaligned(vector) }
    }

    /// Combines a vector's lanes as a tree.
    #[inline(always)]
    fn total<S: Simd>(simd: S, op: BinaryOp, mut vector: Self::Vector<S>) -> Self {
        for by in [8, 4, 2, 1] {
            if by < Self::lanes::<S>() {
                vector = Self::combine(simd, op, vector, Self::rotate(simd, vector, by));
            }
        }
        // SAFETY: a vector starts with its first lane.
        unsafe { (&raw const vector).cast::<Self>().read() }
    }
}

pub(super) trait Float: Element {
    /// The unsigned integer of its size.
    type Bits: Arithmetic;

    /// These two round once where the processor can, and else twice.
    fn mul_add<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>, c: Self::Vector<S>) -> Self::Vector<S>;
    fn scalar_mul_add<S: Simd>(a: Self, b: Self, c: Self) -> Self;

    /// The sum of each of four vectors' lanes, in fewer steps than one at a time.
    #[inline(always)]
    fn totals<S: Simd>(simd: S, vectors: [Self::Vector<S>; 4]) -> [Self; 4] {
        #[cfg(target_arch = "x86_64")]
        if S::F32_LANES >= 8 && size_of::<Self>() == 4 {
            use std::arch::x86_64::*;
            // SAFETY: vectors this wide mean that AVX2 is enabled, and each has one or two of its vectors of float32.
            unsafe {
                let mut eights = [_mm256_setzero_ps(); 4];
                for (eight, vector) in eights.iter_mut().zip(&vectors) {
                    let halves = (&raw const *vector).cast::<__m256>();
                    *eight = halves.read_unaligned();
                    if S::F32_LANES == 16 {
                        *eight = _mm256_add_ps(*eight, halves.add(1).read_unaligned());
                    }
                }
                let fours = _mm256_hadd_ps(_mm256_hadd_ps(eights[0], eights[1]), _mm256_hadd_ps(eights[2], eights[3]));
                return std::mem::transmute_copy(&_mm_add_ps(
                    _mm256_castps256_ps128(fours),
                    _mm256_extractf128_ps::<1>(fours),
                ));
            }
        }
        let mut totals = [Self::default(); 4];
        for (total, vector) in totals.iter_mut().zip(vectors) {
            *total = Self::total(simd, BinaryOp::Add, vector);
        }
        totals
    }
}

/// A vector's worth of clear bytes and then of set ones, from which any splice's mask can be read.
static SPLICE_MASKS: [[u8; 64]; 2] = [[0; 64], [!0; 64]];

macro_rules! element {
    ($type:ty, $vector:ident, $splat:ident, $rotate:ident,
        ($simd:ident, $a:ident, $b:ident) $($op:pat => $body:expr),*) => {
        impl Element for $type {
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn splat<S: Simd>(simd: S, value: Self) -> S::$vector {
                simd.$splat(value)
            }

            #[inline(always)]
            fn combine<S: Simd>($simd: S, op: BinaryOp, $a: S::$vector, $b: S::$vector) -> S::$vector {
                use BinaryOp::*;
                match op {
                    $($op => $body,)*
                }
            }

            #[inline(always)]
            fn rotate<S: Simd>(simd: S, vector: S::$vector, by: usize) -> S::$vector {
                simd.$rotate(vector, by)
            }

            #[inline(always)]
            fn splice<S: Simd>(simd: S, first: S::$vector, last: S::$vector, count: usize) -> S::$vector {
                let start = 64 - size_of::<S::u32s>() + count * size_of::<Self>();
                // SAFETY: `count` is at most the number of lanes, so the mask lies in the table.
                let mask = unsafe { u32::load::<S>(SPLICE_MASKS.as_ptr().byte_add(start).cast()) };
                let (first, last) = (cast(first), cast(last));
                cast(simd.xor_u32s(first, simd.and_u32s(mask, simd.xor_u32s(first, last))))
            }
        }
    };
}

element!(u32, u32s, splat_u32s, rotate_right_u32s, (simd, a, b)
    Add => simd.add_u32s(a, b), Mul => simd.mul_u32s(a, b), Max => simd.max_u32s(a, b), _ => simd.min_u32s(a, b));
element!(u64, u64s, splat_u64s, rotate_right_u64s, (simd, a, b)
    Add => simd.add_u64s(a, b), Mul => simd.mul_u64s(a, b), Max => simd.max_u64s(a, b), _ => simd.min_u64s(a, b));
element!(i32, i32s, splat_i32s, rotate_right_i32s, (simd, a, b)
    Add => cast(simd.add_u32s(cast(a), cast(b))), Mul => simd.mul_i32s(a, b),
    Max => simd.max_i32s(a, b), _ => simd.min_i32s(a, b));
element!(i64, i64s, splat_i64s, rotate_right_i64s, (simd, a, b)
    Add => cast(simd.add_u64s(cast(a), cast(b))), Mul => simd.mul_i64s(a, b),
    Max => simd.max_i64s(a, b), _ => simd.min_i64s(a, b));
// The outer choice keeps a NaN in `a`, and the inner one a NaN in `b`.
element!(f32, f32s, splat_f32s, rotate_right_f32s, (simd, a, b)
    Add => simd.add_f32s(a, b), Mul => simd.mul_f32s(a, b),
    Max => simd.select_f32s(simd.equal_f32s(a, a), simd.select_f32s(simd.greater_than_f32s(a, b), a, b), a),
    _ => simd.select_f32s(simd.equal_f32s(a, a), simd.select_f32s(simd.less_than_f32s(a, b), a, b), a));
element!(f64, f64s, splat_f64s, rotate_right_f64s, (simd, a, b)
    Add => simd.add_f64s(a, b), Mul => simd.mul_f64s(a, b),
    Max => simd.select_f64s(simd.equal_f64s(a, a), simd.select_f64s(simd.greater_than_f64s(a, b), a, b), a),
    _ => simd.select_f64s(simd.equal_f64s(a, a), simd.select_f64s(simd.less_than_f64s(a, b), a, b), a));

macro_rules! float {
    ($type:ty, $bits:ty, $vector:ident, $mul_add:ident) => {
        impl Float for $type {
            type Bits = $bits;

            #[inline(always)]
            fn mul_add<S: Simd>(simd: S, a: S::$vector, b: S::$vector, c: S::$vector) -> S::$vector {
                match fuses::<S>() {
                    true => simd.$mul_add(a, b, c),
                    false => Self::combine(simd, BinaryOp::Add, Self::combine(simd, BinaryOp::Mul, a, b), c),
                }
            }

            #[inline(always)]
            fn scalar_mul_add<S: Simd>(a: Self, b: Self, c: Self) -> Self {
                if fuses::<S>() { a.mul_add(b, c) } else { a * b + c }
            }
        }
    };
}

float!(f32, u32, f32s, mul_add_f32s);
float!(f64, u64, f64s, mul_add_f64s);
