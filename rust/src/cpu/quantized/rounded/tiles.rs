//! Rounded products for many rows of factors. A vector holds four factors from each of many rows, and a panel is two
//! vectors wide.

use super::super::blocks::{PackedRows, ask_for, list_len};
use super::super::{Method, Work};
use super::{Bytes, GREATEST, ROUNDER, bias, entry_with, pairs_that_fit, to_floats};
use crate::cpu::grid::parts;
use crate::cpu::isa::{Isa, Routine, wide_entry};
use crate::cpu::scratch::carved;
use crate::cpu::threads::Shared;
use crate::scalar::UNIT;
use pulp::Simd;
use std::arch::x86_64::*;
use std::mem::transmute_copy;
use std::ops::Range;

const WIDE: usize = 2;
/// The words of codes in a unit.
const WORDS: usize = UNIT / 4;
/// The rows of weights that are unpacked together. It is a whole number of tiles.
const BLOCK: usize = 48;
/// The terms that are transposed together.
const STRETCH: usize = 4 * UNIT;

/// One unit of a panel, in vectors of the type `V`.
#[repr(C)]
struct Unit<V> {
    words: [[V; WIDE]; WORDS],
    scales: [V; WIDE],
    /// One for each of the weights' scales.
    corrections: [[V; WIDE]; 2],
}

pub(super) fn method<const F: u8, const DOTS: bool>(units: usize) -> Method {
    let panel = WIDE * Isa::current().registers().0 / 4;
    Method {
        panel,
        panel_bytes: units * size_of::<Unit<u32>>() * panel / WIDE,
        block: BLOCK,
        scratch_bytes: 4 * (STRETCH * panel).max(scratch_lens(units, panel).iter().sum()),
        prepare: Some(wide_entry::<Round<F, DOTS>>()),
        multiply: entry_with::<Tiles<F, DOTS>, DOTS>(),
    }
}

/// A block's results for one panel, its codes, its scales and its offsets.
fn scratch_lens(units: usize, panel: usize) -> [usize; 4] {
    [panel, units * WORDS, list_len(units), list_len(units)].map(|len| BLOCK * len)
}

#[inline(always)]
fn panel_at<V>(work: &Work, panel: usize) -> *mut Unit<V> {
    (work.prepared as *mut Unit<V>).wrapping_add(panel * (work.depth / UNIT))
}

struct Round<const F: u8, const DOTS: bool>;

impl<const F: u8, const DOTS: bool> Round<F, DOTS> {
    #[inline(always)]
    unsafe fn round<S: Simd>(simd: S, lines: &[[S::f32s; WIDE]; UNIT], side: usize, to: &mut Unit<S::u32s>) {
        // As integers, sizes keep their order, and a NaN is the greatest.
        let mut peak = simd.splat_u32s(0);
        for line in lines {
            peak = simd.max_u32s(peak, pulp::cast(simd.abs_f32s(line[side])));
        }
        let (peak, greatest) = (pulp::cast(peak), simd.splat_f32s(GREATEST));
        let inverse = simd.min_f32s(simd.div_f32s(greatest, peak), simd.splat_f32s(f32::MAX));
        let (scale, rounder) = (simd.div_f32s(peak, greatest), simd.splat_f32s(ROUNDER));
        to.scales[side] = pulp::cast(scale);
        let per_group = WORDS / PackedRows::<F>::SCALES;
        for group in 0..PackedRows::<F>::SCALES {
            let mut total = simd.splat_u32s(0u32.wrapping_sub(ROUNDER.to_bits().wrapping_mul(4 * per_group as u32)));
            for word in group * per_group..(group + 1) * per_group {
                let mut bytes = simd.splat_u32s(0);
                for at in 0..4 {
                    let bits = pulp::cast(simd.add_f32s(simd.mul_f32s(lines[4 * word + at][side], inverse), rounder));
                    total = simd.add_u32s(total, bits);
                    let byte = simd.and_u32s(bits, simd.splat_u32s(0xff));
                    bytes = simd.or_u32s(bytes, simd.wrapping_dyn_shl_u32s(byte, simd.splat_u32s(8 * at as u32)));
                }
                to.words[word][side] = bytes;
            }
            to.corrections[group][side] = match PackedRows::<F>::KIND.has_offset() {
                // SAFETY: this is compiled only for AVX2 and AVX-512.
                true => pulp::cast(simd.mul_f32s(unsafe { to_floats::<S>(total) }, scale)),
                false => simd.mul_u32s(total, simd.splat_u32s(-bias(PackedRows::<F>::KIND, DOTS) as u32)),
            };
        }
    }
}

impl<const F: u8, const DOTS: bool> Routine for Round<F, DOTS> {
    type Args = (Work, usize, usize);

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, &(work, panel, scratch): &Self::Args) {
        let (lanes, to) = (WIDE * S::F32_LANES, panel_at::<S::u32s>(&work, panel));
        // SAFETY: the common memory has room for each panel, and scratch memory for a stretch.
        unsafe {
            for stretch in parts(0..work.depth, STRETCH) {
                work.transpose_factors((panel * lanes, lanes), stretch.clone(), Shared::at(scratch));
                for at in 0..stretch.len() / UNIT {
                    let lines = &*(scratch as *const [[S::f32s; WIDE]; UNIT]).add(at);
                    for side in 0..WIDE {
                        Self::round(simd, lines, side, &mut *to.add(stretch.start / UNIT + at));
                    }
                }
            }
        }
    }
}

/// A unit's codes as they are multiplied.
#[inline(always)]
unsafe fn codes<S: Simd, const F: u8, const DOTS: bool>(block: *const u8, unit: usize) -> __m256i {
    // SAFETY: the caller vouches for the block and for AVX2.
    unsafe {
        let (biased, kind) = (pulp::cast(PackedRows::<F>::codes::<S>(block, unit)), PackedRows::<F>::KIND);
        if kind.bits() == 8 && !DOTS { _mm256_xor_si256(biased, _mm256_set1_epi8(i8::MIN)) } else { biased }
    }
}

struct Tiles<const F: u8, const DOTS: bool>;

#[expect(clippy::needless_range_loop, reason = "constant indices are what keeps the sums in registers")]
impl<const F: u8, const DOTS: bool> Tiles<F, DOTS> {
    /// Adds to `dots` the products of these words of one unit.
    #[inline(always)]
    unsafe fn add_words<S: Simd, V: Bytes, const ROWS: usize>(
        simd: S,
        dots: &mut [[V; WIDE]; ROWS],
        codes: &[[u32; WORDS]; ROWS],
        unit: &Unit<V>,
        words: Range<usize>,
    ) {
        let (kind, mut first) = (PackedRows::<F>::KIND, words.start);
        let run = if DOTS { words.len() } else { words.len().min(pairs_that_fit(kind)) };
        // SAFETY: `V` has the size of the vectors of `S`.
        unsafe {
            while first < words.end {
                let mut pairs = [[transmute_copy::<_, V>(&simd.splat_u32s(0)); WIDE]; ROWS];
                for word in first..first + run {
                    for row in 0..ROWS {
                        let four = transmute_copy(&simd.splat_u32s(codes[row][word]));
                        for side in 0..WIDE {
                            match DOTS {
                                true => dots[row][side] = dots[row][side].add_dots::<S>(four, unit.words[word][side]),
                                false => {
                                    pairs[row][side] =
                                        pairs[row][side].add_pairs(four, unit.words[word][side], kind.bits() == 8)
                                }
                            }
                        }
                    }
                }
                for row in 0..if DOTS { 0 } else { ROWS } {
                    for side in 0..WIDE {
                        dots[row][side] = dots[row][side].add_halves(pairs[row][side]);
                    }
                }
                first += run;
            }
        }
    }

    /// The results of a few rows of weights for one panel. Each row's scales are a `list` after the last's.
    #[inline(always)]
    unsafe fn tile<S: Simd, V: Bytes, const ROWS: usize>(
        simd: S,
        codes: &[[[u32; WORDS]; ROWS]],
        panel: *const Unit<V>,
        ([scales, offsets], list): ([Shared<f32>; 2], usize),
    ) -> [[S::f32s; WIDE]; ROWS] {
        let (groups, has_offset) = (PackedRows::<F>::SCALES, PackedRows::<F>::KIND.has_offset());
        let mut sums = [[simd.splat_f32s(0.0); WIDE]; ROWS];
        // SAFETY: the caller vouches for these units of each, and `V` has the size of the vectors of `S`.
        unsafe {
            for (number, codes) in codes.iter().enumerate() {
                let unit = &*panel.add(number);
                for group in 0..groups {
                    let start =
                        if has_offset { [transmute_copy(&simd.splat_u32s(0)); WIDE] } else { unit.corrections[group] };
                    let mut dots = [start; ROWS];
                    Self::add_words(simd, &mut dots, codes, unit, group * WORDS / groups..(group + 1) * WORDS / groups);
                    for row in 0..ROWS {
                        let scale = simd.splat_f32s(*scales.element(row * list + number * groups + group));
                        for side in 0..WIDE {
                            let (dot, sum) = (to_floats::<S>(transmute_copy(&dots[row][side])), &mut sums[row][side]);
                            *sum =
                                simd.mul_add_f32s(simd.mul_f32s(dot, transmute_copy(&unit.scales[side])), scale, *sum);
                            if has_offset {
                                let offset = simd.splat_f32s(*offsets.element(row * list + number));
                                *sum = simd.mul_add_f32s(transmute_copy(&unit.corrections[0][side]), offset, *sum);
                            }
                        }
                    }
                }
            }
        }
        sums
    }

    #[inline(always)]
    unsafe fn multiply<S: Simd, V: Bytes, const ROWS: usize>(
        simd: S,
        (work, own, scratch): &(Work, Range<usize>, usize),
    ) {
        let (rows, units, lanes) = (work.rows::<F>(), work.depth / UNIT, WIDE * S::F32_LANES);
        let ([results, unpacked, scales, offsets], list) =
            (carved(*scratch, scratch_lens(units, lanes)), list_len(units));
        let unpacked = Shared::<[[u32; WORDS]; ROWS]>::at(unpacked.element(0) as usize);
        let (panels, blocks) = (work.count.div_ceil(lanes), work.depth / work.group);
        // SAFETY: the rows lie in the matrix, and scratch memory has the room that `method` gave it.
        unsafe {
            for block in parts(own.clone(), BLOCK) {
                let tiles = block.len().div_ceil(ROWS);
                for line in 0..tiles * ROWS {
                    // Rows past the end repeat the last.
                    let start = rows.row((block.start + line).min(block.end - 1));
                    rows.scales::<S>(start, blocks, [scales.element(line * list), offsets.element(line * list)]);
                    let mut to = unpacked.element(line / ROWS * units);
                    for number in 0..blocks {
                        for within in 0..rows.block_units() {
                            (*to)[line % ROWS] =
                                pulp::cast(codes::<S, F, DOTS>(start.add(number * rows.block_bytes()), within));
                            to = to.add(1);
                        }
                    }
                }
                let share = (BLOCK * work.row_bytes).div_ceil(panels * tiles);
                for panel in 0..panels {
                    for tile in 0..tiles {
                        ask_for(rows.row(block.end).wrapping_add((panel * tiles + tile) * share), share);
                        let (codes, lists) = (
                            unpacked.skip(tile * units).part(0..units),
                            [scales, offsets].map(|all| all.skip(tile * ROWS * list)),
                        );
                        let sums = Self::tile::<S, V, ROWS>(simd, codes, panel_at(work, panel), (lists, list));
                        results.element(tile * ROWS * lanes).cast::<[[S::f32s; WIDE]; ROWS]>().write(sums);
                    }
                    work.store_results((panel * lanes, lanes), block.clone(), results);
                }
            }
        }
    }
}

impl<const F: u8, const DOTS: bool> Routine for Tiles<F, DOTS> {
    type Args = (Work, Range<usize>, usize);

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, args: &Self::Args) {
        // SAFETY: each has the vectors of its width. Their rows fill the registers.
        unsafe {
            if const { S::F32_LANES == 16 } {
                if DOTS {
                    Self::multiply::<S, __m512i, 6>(simd, args)
                } else {
                    Self::multiply::<S, __m512i, 4>(simd, args)
                }
            } else if DOTS {
                Self::multiply::<S, __m256i, 6>(simd, args)
            } else {
                Self::multiply::<S, __m256i, 4>(simd, args)
            }
        }
    }
}
