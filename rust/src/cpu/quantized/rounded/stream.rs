//! Rounded products for a few rows of factors. A vector holds one unit.

use super::super::blocks::{EIGHT, Lookahead, Rows, list_len};
use super::super::{Method, TOGETHER, Work, carved, parts};
use super::{Bytes, GREATEST, ROUNDER, bias, codes, entry_with};
use crate::cpu::isa::{Routine, entry};
use crate::cpu::threads::Shared;
use crate::scalar::UNIT;
use pulp::Simd;
use std::arch::x86_64::*;
use std::ops::Range;

/// The room for each unit of a row of factors. It is enough for the lists' spare places too.
const UNIT_BYTES: usize = 4 * UNIT;

pub(super) fn method<const F: u8, const DOTS: bool>(units: usize) -> Method {
    Method {
        panel: 1,
        unit_bytes: UNIT_BYTES,
        block: TOGETHER,
        scratch_bytes: 12 * TOGETHER * list_len(units),
        prepare: Some(entry::<Round<F, DOTS>>()),
        multiply: entry_with::<Stream<F, DOTS>, DOTS>(),
    }
}

/// One row of factors, rounded.
struct Rounded {
    /// For each unit, its bytes and the words that its sums start from.
    units: *mut [__m256i; 2],
    /// One for each of the weights' scales, and the total of each unit. Their spare places are 0.
    scales: Shared<f32>,
    totals: Shared<f32>,
}

impl Rounded {
    #[inline(always)]
    fn of<const F: u8>(work: &Work, row: usize) -> Rounded {
        let units = work.depth / UNIT;
        let list = (units * Rows::<F>::SCALES).next_multiple_of(EIGHT);
        let [words, scales, totals] = carved(work.prepared + row * units * UNIT_BYTES, [16 * units, list, list]);
        Rounded { units: words.element(0).cast(), scales, totals }
    }
}

struct Round<const F: u8, const DOTS: bool>;

impl<const F: u8, const DOTS: bool> Routine for Round<F, DOTS> {
    type Args = (Work, usize, usize);

    #[inline(always)]
    unsafe fn run<S: Simd>(_: S, (work, row, _): &Self::Args) {
        let (to, units, per_unit) = (Rounded::of::<F>(work, *row), work.depth / UNIT, Rows::<F>::SCALES);
        // SAFETY: the common memory has room for each row.
        unsafe {
            for (unit, factors) in
                work.factors.skip(row * work.depth).part(0..work.depth).as_chunks::<UNIT>().0.iter().enumerate()
            {
                // As integers, sizes keep their order, and a NaN is the greatest.
                let peak = f32::from_bits(factors.iter().fold(0, |peak, factor| factor.abs().to_bits().max(peak)));
                let (scale, inverse, mut bytes) = (peak / GREATEST, (GREATEST / peak).min(f32::MAX), [0i8; UNIT]);
                for (byte, factor) in bytes.iter_mut().zip(factors) {
                    *byte = (factor * inverse + ROUNDER).to_bits() as i8;
                }
                let (zero, bytes) = (_mm256_setzero_si256(), pulp::cast(bytes));
                let fours = zero.add_halves(zero.add_pairs(_mm256_set1_epi8(1), bytes, false));
                *to.units.add(unit) =
                    [bytes, _mm256_mullo_epi32(fours, _mm256_set1_epi32(-bias(Rows::<F>::KIND, DOTS)))];
                to.scales.skip(unit * per_unit).part_mut(0..per_unit).fill(scale);
                if Rows::<F>::KIND.has_offset() {
                    *to.totals.element(unit) = scale * pulp::cast::<_, [i32; 8]>(fours).iter().sum::<i32>() as f32;
                }
            }
            for list in [to.scales, to.totals] {
                list.part_mut(units * per_unit..(units * per_unit).next_multiple_of(EIGHT)).fill(0.0);
            }
        }
    }
}

struct Stream<const F: u8, const DOTS: bool>;

impl<const F: u8, const DOTS: bool> Stream<F, DOTS> {
    /// Adds the products of one unit of each row. `scales` has each row's, times the factors'.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices are what keeps the sums in registers")]
    unsafe fn add<S: Simd>(
        sums: &mut [__m256; TOGETHER],
        blocks: [*const u8; TOGETHER],
        within: usize,
        [factors, start]: [__m256i; 2],
        scales: *const [f32; TOGETHER],
    ) {
        // SAFETY: the caller vouches for the blocks and the scales.
        unsafe {
            for at in 0..TOGETHER {
                let codes = codes::<S, F, DOTS>(blocks[at], within);
                let dots = match DOTS {
                    true => start.add_dots::<S>(codes, factors),
                    false => {
                        start.add_halves(_mm256_setzero_si256().add_pairs(codes, factors, Rows::<F>::KIND.bits() == 8))
                    }
                };
                let mut scale = _mm256_set1_ps((*scales)[at]);
                if Rows::<F>::SCALES == 2 {
                    scale = _mm256_blend_ps::<0xf0>(scale, _mm256_set1_ps((*scales.add(1))[at]));
                }
                sums[at] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(dots), scale, sums[at]);
            }
        }
    }
}

/// Stores eight scales of each row so that those of one unit are together.
#[inline(always)]
unsafe fn interleave([a, b, c, d]: [__m256; TOGETHER], to: *mut [f32; TOGETHER]) {
    // SAFETY: the caller vouches for room for eight.
    unsafe {
        let (early, late) = (
            [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)],
            [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)],
        );
        for (at, [upper, lower]) in [(0, early), (2, late)] {
            _mm256_storeu2_m128(to.add(at + 4).cast(), to.add(at).cast(), _mm256_shuffle_ps::<0x44>(upper, lower));
            _mm256_storeu2_m128(to.add(at + 5).cast(), to.add(at + 1).cast(), _mm256_shuffle_ps::<0xee>(upper, lower));
        }
    }
}

impl<const F: u8, const DOTS: bool> Routine for Stream<F, DOTS> {
    type Args = (Work, Range<usize>, usize);

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "as above")]
    unsafe fn run<S: Simd>(_: S, (work, own, scratch): &Self::Args) {
        let (rows, units, blocks) = (work.rows::<F>(), work.depth / UNIT, work.depth / work.group);
        let list = list_len(units);
        let [scales, offsets, products] = carved(*scratch, [TOGETHER * list; 3]);
        let products = products.element(0).cast::<[f32; TOGETHER]>();
        // SAFETY: the rows lie in the matrix, and scratch memory has the room that `method` gave it.
        unsafe {
            for together in parts(own.clone(), TOGETHER) {
                // Rows past the end repeat the last.
                let starts: [_; TOGETHER] =
                    std::array::from_fn(|at| rows.row((together.start + at).min(together.end - 1)));
                for at in 0..TOGETHER {
                    rows.scales::<S>(starts[at], blocks, [scales.element(at * list), offsets.element(at * list)]);
                }
                for vector in 0..work.count {
                    let (factors, mut sums) = (Rounded::of::<F>(work, vector), [_mm256_setzero_ps(); TOGETHER]);
                    for first in (0..units * Rows::<F>::SCALES).step_by(EIGHT) {
                        let mut scaled = [_mm256_loadu_ps(factors.scales.element(first)); TOGETHER];
                        for at in 0..TOGETHER {
                            scaled[at] = _mm256_mul_ps(scaled[at], _mm256_loadu_ps(scales.element(at * list + first)));
                            if Rows::<F>::KIND.has_offset() {
                                let offset = _mm256_loadu_ps(offsets.element(at * list + first));
                                sums[at] =
                                    _mm256_fmadd_ps(offset, _mm256_loadu_ps(factors.totals.element(first)), sums[at]);
                            }
                        }
                        interleave(scaled, products.add(first));
                    }
                    let (mut ahead, mut blocks_now) = (Lookahead::new(starts[0], TOGETHER * work.row_bytes), starts);
                    let (mut unit, mut scale) = (factors.units, products);
                    for _ in 0..blocks {
                        macro_rules! add {
                            ($($within:expr),*) => {{$(
                                ahead.advance(rows.unit_bytes(TOGETHER), Rows::<F>::most_bytes(TOGETHER));
                                Self::add::<S>(&mut sums, blocks_now, $within, *unit, scale);
                                (unit, scale) = (unit.add(1), scale.add(Rows::<F>::SCALES));
                            )*}};
                        }
                        // Written out, each unit has constant shifts.
                        if Rows::<F>::KIND.weights == 8 * UNIT {
                            add!(0, 1, 2, 3, 4, 5, 6, 7)
                        } else {
                            for within in 0..rows.block_units() {
                                add!(within)
                            }
                        }
                        blocks_now.iter_mut().for_each(|block| *block = block.add(rows.block_bytes()));
                    }
                    let halves = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
                    let totals: [f32; TOGETHER] =
                        pulp::cast(_mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves)));
                    for (row, total) in together.clone().zip(totals) {
                        *work.results.element(vector * work.len + row) = total;
                    }
                }
            }
        }
    }
}
