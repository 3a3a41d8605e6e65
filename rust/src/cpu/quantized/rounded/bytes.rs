//! The instructions of AVX2 and of AVX-512 that rounded products need.

use super::super::blocks::x86::{OWN_BIT, add_fifth_bits};
use pulp::Simd;
use std::arch::x86_64::*;
use std::mem::transmute_copy;

/// Vectors of bytes. Their instructions must be enabled.
pub(super) trait Bytes: Copy {
    /// Adds the products of each word's codes and factors to it.
    unsafe fn add_dots<S: Simd>(self, codes: Self, factors: Self) -> Self;
    /// Adds the products of each half word's codes and factors to it.
    unsafe fn add_pairs(self, codes: Self, factors: Self, are_signed: bool) -> Self;
    /// Adds both halves of each word of another.
    unsafe fn add_halves(self, pairs: Self) -> Self;
    /// Adds 16 to each byte whose own bit is set in that byte of `flags`.
    unsafe fn add_fifth_bits(self, flags: Self) -> Self;
    /// In each 16 bytes, the total of the four words that each of these has there.
    unsafe fn totals(four: [Self; 4]) -> Self;
    /// In each 16 bytes, the first float that each of these has there, in float32. Then likewise the second.
    unsafe fn leading_floats(four: [Self; 4], are_halves: bool) -> [Self; 2];
    /// Each byte is the one that `picks` names among the same 16.
    unsafe fn shuffled(self, picks: Self) -> Self;
    unsafe fn picked(floats: __m256, picks: Self) -> Self;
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

    #[inline(always)]
    unsafe fn add_fifth_bits(self, flags: Self) -> Self {
        // SAFETY: the caller's promise.
        unsafe { add_fifth_bits(self, flags) }
    }

    #[inline(always)]
    unsafe fn totals([a, b, c, d]: [Self; 4]) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let first = _mm256_add_epi32(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            let last = _mm256_add_epi32(_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
            _mm256_add_epi32(_mm256_unpacklo_epi64(first, last), _mm256_unpackhi_epi64(first, last))
        }
    }

    #[inline(always)]
    unsafe fn leading_floats([a, b, c, d]: [Self; 4], are_halves: bool) -> [Self; 2] {
        // SAFETY: the caller's promise.
        unsafe {
            if !are_halves {
                let (first, last) = (_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d));
                return [_mm256_unpacklo_epi64(first, last), _mm256_unpackhi_epi64(first, last)];
            }
            let both = _mm256_unpacklo_epi32(_mm256_unpacklo_epi16(a, b), _mm256_unpacklo_epi16(c, d));
            let apart = _mm256_permute4x64_epi64::<0b11_01_10_00>(both);
            pulp::cast([
                _mm256_cvtph_ps(_mm256_castsi256_si128(apart)),
                _mm256_cvtph_ps(_mm256_extracti128_si256::<1>(apart)),
            ])
        }
    }

    #[inline(always)]
    unsafe fn shuffled(self, picks: Self) -> Self {
        // SAFETY: the caller's promise.
        unsafe { _mm256_shuffle_epi8(self, picks) }
    }

    #[inline(always)]
    unsafe fn picked(floats: __m256, picks: Self) -> Self {
        // SAFETY: the caller's promise.
        pulp::cast(unsafe { _mm256_permutevar8x32_ps(floats, picks) })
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

    #[inline(always)]
    unsafe fn add_fifth_bits(self, flags: Self) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let is_set = _mm512_test_epi8_mask(flags, _mm512_set1_epi64(OWN_BIT));
            _mm512_mask_add_epi8(self, is_set, self, _mm512_set1_epi8(16))
        }
    }

    #[inline(always)]
    unsafe fn totals([a, b, c, d]: [Self; 4]) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let first = _mm512_add_epi32(_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
            let last = _mm512_add_epi32(_mm512_unpacklo_epi32(c, d), _mm512_unpackhi_epi32(c, d));
            _mm512_add_epi32(_mm512_unpacklo_epi64(first, last), _mm512_unpackhi_epi64(first, last))
        }
    }

    #[inline(always)]
    unsafe fn leading_floats([a, b, c, d]: [Self; 4], are_halves: bool) -> [Self; 2] {
        // SAFETY: the caller's promise.
        unsafe {
            if !are_halves {
                let (first, last) = (_mm512_unpacklo_epi32(a, b), _mm512_unpacklo_epi32(c, d));
                return [_mm512_unpacklo_epi64(first, last), _mm512_unpackhi_epi64(first, last)];
            }
            let both = _mm512_unpacklo_epi32(_mm512_unpacklo_epi16(a, b), _mm512_unpacklo_epi16(c, d));
            let apart = _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), both);
            pulp::cast([
                _mm512_cvtph_ps(_mm512_castsi512_si256(apart)),
                _mm512_cvtph_ps(_mm512_extracti64x4_epi64::<1>(apart)),
            ])
        }
    }

    #[inline(always)]
    unsafe fn shuffled(self, picks: Self) -> Self {
        // SAFETY: the caller's promise.
        unsafe { _mm512_shuffle_epi8(self, picks) }
    }

    #[inline(always)]
    unsafe fn picked(floats: __m256, picks: Self) -> Self {
        // SAFETY: the caller's promise.
        pulp::cast(unsafe { _mm512_permutexvar_ps(picks, _mm512_castps256_ps512(floats)) })
    }
}

#[inline(always)]
pub(super) unsafe fn to_floats<S: Simd>(integers: S::u32s) -> S::f32s {
    // SAFETY: vectors of each width mean that its instruction is enabled. Only these two widths come here.
    unsafe {
        match S::F32_LANES {
            16 => transmute_copy(&_mm512_cvtepi32_ps(transmute_copy(&integers))),
            _ => transmute_copy(&_mm256_cvtepi32_ps(transmute_copy(&integers))),
        }
    }
}
