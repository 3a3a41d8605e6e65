//! Rounds each unit of factors to signed bytes and a scale, and multiplies those by the weights' codes as integers.
//!
//! The instructions take the codes unsigned, so each sum starts from what their bias will add, negated. A format's
//! offsets multiply the totals of the rounded factors. No format has both, so one list of corrections serves.

mod stream;
mod tiles;

use super::Method;
use crate::cpu::isa::{Entry, Isa, Routine, entry};
use crate::scalar::Layout;
use pulp::Simd;
use pulp::x86::{V3, V4};
use std::arch::x86_64::*;

/// Added to a float of a byte's range, it leaves the nearest integer in the lowest bits.
const ROUNDER: f32 = 12_582_912.0;
const GREATEST: f32 = 127.0;

/// Whether one instruction adds the products of four bytes to a word.
pub(super) fn has_dot_products() -> bool {
    match Isa::current() {
        Isa::Avx512 => is_x86_feature_detected!("avx512vnni"),
        _ => is_x86_feature_detected!("avxvnni"),
    }
}

pub(super) fn method<const F: u8>(is_streamed: bool, units: usize, has_dots: bool) -> Option<Method> {
    (Isa::current() != Isa::Portable).then(|| match (is_streamed, has_dots) {
        (true, true) => stream::method::<F, true>(units),
        (true, false) => stream::method::<F, false>(units),
        (false, true) => tiles::method::<F, true>(units),
        (false, false) => tiles::method::<F, false>(units),
    })
}

/// The routine as compiled for the current vectors, with dot products or without.
fn entry_with<R: Routine, const DOTS: bool>() -> Entry<R::Args> {
    #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
    unsafe fn avx512<R: Routine>(args: &R::Args) {
        // SAFETY: chosen only where these features were detected.
        unsafe { R::run(V4::new_unchecked(), args) }
    }

    #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
    unsafe fn avx2<R: Routine>(args: &R::Args) {
        // SAFETY: as above.
        unsafe { R::run(V3::new_unchecked(), args) }
    }

    if !DOTS {
        entry::<R>()
    } else if Isa::current() == Isa::Avx512 {
        avx512::<R>
    } else {
        avx2::<R>
    }
}

/// Without dot products, pairs of products are added in 16 bits. This many such sums fit. Codes of 8 bits are then taken
/// signed, since one pair would not.
const fn pairs_that_fit(layout: Layout) -> usize {
    if layout.bits() == 8 { 1 } else { 128 >> layout.bits() }
}

/// What each code is too great by, as it is multiplied.
const fn bias(layout: Layout, has_dots: bool) -> i32 {
    if layout.bits() == 8 && !has_dots { 0 } else { layout.bias as i32 }
}

/// Vectors of bytes. Their instructions must be enabled.
trait Bytes: Copy {
    /// Adds the products of each word's codes and factors to it.
    unsafe fn add_dots<S: Simd>(self, codes: Self, factors: Self) -> Self;
    /// Adds the products of each half word's codes and factors to it.
    unsafe fn add_pairs(self, codes: Self, factors: Self, are_signed: bool) -> Self;
    /// Adds both halves of each word of another.
    unsafe fn add_halves(self, pairs: Self) -> Self;
}

impl Bytes for __m256i {
    #[inline(always)]
    unsafe fn add_dots<S: Simd>(self, codes: Self, factors: Self) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            match S::F32_LANES {
                16 => _mm256_dpbusd_epi32(self, codes, factors),
                _ => _mm256_dpbusd_avx_epi32(self, codes, factors),
            }
        }
    }

    #[inline(always)]
    unsafe fn add_pairs(self, codes: Self, factors: Self, are_signed: bool) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let pairs = match are_signed {
                true => _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(factors, codes)),
                false => _mm256_maddubs_epi16(codes, factors),
            };
            _mm256_add_epi16(self, pairs)
        }
    }

    #[inline(always)]
    unsafe fn add_halves(self, pairs: Self) -> Self {
        // SAFETY: the caller's promise.
        unsafe { _mm256_add_epi32(self, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))) }
    }
}

impl Bytes for __m512i {
    #[inline(always)]
    unsafe fn add_dots<S: Simd>(self, codes: Self, factors: Self) -> Self {
        // SAFETY: the caller's promise.
        unsafe { _mm512_dpbusd_epi32(self, codes, factors) }
    }

    #[inline(always)]
    unsafe fn add_pairs(self, mut codes: Self, mut factors: Self, are_signed: bool) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            if are_signed {
                factors = _mm512_mask_sub_epi8(factors, _mm512_movepi8_mask(codes), _mm512_setzero_si512(), factors);
                codes = _mm512_abs_epi8(codes);
            }
            _mm512_add_epi16(self, _mm512_maddubs_epi16(codes, factors))
        }
    }

    #[inline(always)]
    unsafe fn add_halves(self, pairs: Self) -> Self {
        // SAFETY: the caller's promise.
        unsafe { _mm512_add_epi32(self, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1))) }
    }
}

/// A unit's codes as they are multiplied.
#[inline(always)]
unsafe fn codes<S: Simd, const F: u8, const DOTS: bool>(block: *const u8, unit: usize) -> __m256i {
    // SAFETY: the caller vouches for the block and for AVX2.
    unsafe {
        let (biased, kind) = (pulp::cast(super::Rows::<F>::codes::<S>(block, unit)), super::Rows::<F>::KIND);
        if kind.bits() == 8 && !DOTS { _mm256_xor_si256(biased, _mm256_set1_epi8(i8::MIN)) } else { biased }
    }
}
