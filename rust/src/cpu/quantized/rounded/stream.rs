//! Rounded products for a few rows of factors.
//!
//! Each 16 bytes of a vector belong to another unit. One vector has the units' first 16 codes and another their last,
//! so that both add to the same sums, and one scaling serves several units.

use super::super::blocks::{EIGHT, Rows};
use super::super::{Method, TOGETHER, Work, far_apart};
use super::{Bytes, GREATEST, ROUNDER, bias, entry_with, to_floats};
use crate::cpu::isa::{Routine, entry};
use crate::scalar::{Plane, Scales, UNIT};
use pulp::Simd;
use std::arch::x86_64::*;
use std::mem::transmute_copy;
use std::ops::Range;

/// The most units in a vector.
const FOUR: usize = 4;
const HALF: usize = UNIT / 2;

type Part = [u32; 4];

/// Four units of a row of factors, rounded. Spare ones are 0.
#[derive(Default)]
#[repr(C)]
struct Rounded {
    halves: [[Part; FOUR]; 2],
    /// For each of the weights' scales.
    corrections: [[Part; FOUR]; 2],
    scales: [Part; FOUR],
}

pub(super) fn method<const F: u8, const DOTS: bool>(units: usize) -> Method {
    Method {
        panel: 1,
        panel_bytes: size_of::<Rounded>() * units.div_ceil(FOUR),
        block: TOGETHER,
        scratch_bytes: 0,
        prepare: Some(entry::<Round<F, DOTS>>()),
        multiply: entry_with::<Stream<F, DOTS>, DOTS>(),
    }
}

#[inline(always)]
fn rounded_row(work: &Work, row: usize) -> *mut Rounded {
    (work.prepared as *mut Rounded).wrapping_add(row * work.depth.div_ceil(FOUR * UNIT))
}

struct Round<const F: u8, const DOTS: bool>;

impl<const F: u8, const DOTS: bool> Routine for Round<F, DOTS> {
    type Args = (Work, usize, usize);

    #[inline(always)]
    unsafe fn run<S: Simd>(_: S, (work, row, _): &Self::Args) {
        // SAFETY: the common memory has room for each row, and this is compiled for AVX2 at least.
        unsafe {
            let units = work.factors.skip(row * work.depth).part(0..work.depth).as_chunks::<UNIT>().0;
            *rounded_row(work, *row).add((units.len() - 1) / FOUR) = Rounded::default();
            for (unit, factors) in units.iter().enumerate() {
                // As integers, sizes keep their order, and a NaN is the greatest.
                let peak = f32::from_bits(factors.iter().fold(0, |peak, factor| factor.abs().to_bits().max(peak)));
                let (scale, inverse, mut bytes) = (peak / GREATEST, (GREATEST / peak).min(f32::MAX), [0i8; UNIT]);
                for (byte, factor) in bytes.iter_mut().zip(factors) {
                    *byte = (factor * inverse + ROUNDER).to_bits() as i8;
                }
                let (zero, bytes) = (_mm256_setzero_si256(), pulp::cast(bytes));
                let [first, last]: [__m128i; 2] =
                    pulp::cast(zero.add_halves(zero.add_pairs(_mm256_set1_epi8(1), bytes, false)));
                let totals = if Rows::<F>::SCALES == 2 { [first, last] } else { [_mm_add_epi32(first, last); 2] };
                let (to, at) = (&mut *rounded_row(work, *row).add(unit / FOUR), unit % FOUR);
                to.scales[at] = [scale.to_bits(); 4];
                for (half, total) in totals.into_iter().enumerate() {
                    to.halves[half][at] = pulp::cast::<_, [Part; 2]>(bytes)[half];
                    to.corrections[half][at] = match Rows::<F>::KIND.has_offset() {
                        true => pulp::cast(_mm_mul_ps(_mm_cvtepi32_ps(total), _mm_set1_ps(scale))),
                        false => pulp::cast(_mm_mullo_epi32(total, _mm_set1_epi32(-bias(Rows::<F>::KIND, DOTS)))),
                    };
                }
            }
        }
    }
}

/// A vector with a part for each of its units.
#[inline(always)]
unsafe fn joined<S: Simd>(part: impl Fn(usize) -> Part) -> S::u32s {
    // SAFETY: vectors of each width mean that its instructions are enabled.
    unsafe {
        let pair = _mm256_set_m128i(pulp::cast(part(1)), pulp::cast(part(0)));
        if S::U32_LANES < 16 {
            return transmute_copy(&pair);
        }
        let three = _mm512_inserti32x4::<2>(_mm512_castsi256_si512(pair), pulp::cast(part(2)));
        transmute_copy(&_mm512_inserti32x4::<3>(three, pulp::cast(part(3))))
    }
}

/// The units of one row that a vector holds: for each, the bytes from the row's start to its block, and its place there.
#[derive(Clone, Copy)]
struct Units {
    row: *const u8,
    places: [(usize, usize); FOUR],
}

impl Units {
    /// The 16 bytes that start this far into each one's block.
    #[inline(always)]
    unsafe fn read<S: Simd>(self, start: impl Fn(usize) -> usize) -> S::u32s {
        // SAFETY: the caller vouches for the bytes.
        unsafe {
            joined::<S>(
                #[inline(always)]
                |at| self.row.add(self.places[at].0 + start(self.places[at].1)).cast::<Part>().read_unaligned(),
            )
        }
    }

    /// A plane's bits of one half of each one's codes.
    #[inline(always)]
    unsafe fn bits<S: Simd>(self, simd: S, plane: Plane, half: usize) -> S::u32s {
        let place = |within: usize| plane.place(within * UNIT + half * HALF);
        // SAFETY: the caller vouches for the blocks.
        let (bytes, shifts) = unsafe {
            (self.read::<S>(|within| place(within).0), joined::<S>(|at| [place(self.places[at].1).1 as u32; 4]))
        };
        let mask = simd.splat_u32s(u32::from_le_bytes([u8::MAX >> (8 - plane.bits); 4]));
        simd.and_u32s(simd.wrapping_dyn_shr_u32s(bytes, shifts), mask)
    }
}

struct Stream<const F: u8, const DOTS: bool>;

#[expect(clippy::needless_range_loop, reason = "constant indices are what keeps the sums in registers")]
impl<const F: u8, const DOTS: bool> Stream<F, DOTS> {
    /// One half of each unit's codes, as they are multiplied. `V` has the size of the vectors of `S`, here and below.
    #[inline(always)]
    unsafe fn codes<S: Simd, V: Bytes>(simd: S, units: Units, half: usize) -> V {
        let kind = Rows::<F>::KIND;
        // SAFETY: the caller vouches for the blocks, each of which has 16 bytes at least.
        unsafe {
            let low = units.bits(simd, kind.low, half);
            transmute_copy(&match kind.high {
                None if kind.bits() == 8 && DOTS => simd.xor_u32s(low, simd.splat_u32s(0x8080_8080)),
                None => low,
                Some(Plane { start, run: 1, .. }) => {
                    let [first, second] = [0, 1].map(|at| u32::from_le_bytes([(start + 2 * half + at) as u8; 4]));
                    let (heads, own_byte) = (units.read::<S>(|_| 0), joined::<S>(|_| [first, first, second, second]));
                    return transmute_copy::<_, V>(&low)
                        .add_fifth_bits(transmute_copy(&heads), transmute_copy(&own_byte));
                }
                Some(high) => {
                    simd.or_u32s(low, simd.wrapping_dyn_shl_u32s(units.bits(simd, high, half), simd.splat_u32s(4)))
                }
            })
        }
    }

    /// The sums with the products of these units. `second` has the weights' offsets, or
    /// the scales of their last halves.
    #[inline(always)]
    unsafe fn add<S: Simd, V: Bytes>(
        simd: S,
        mut sums: S::f32s,
        units: Units,
        (factors, at): (&Rounded, usize),
        [first, second]: [S::f32s; 2],
    ) -> S::f32s {
        let (kind, groups) = (Rows::<F>::KIND, Rows::<F>::SCALES);
        // SAFETY: the caller vouches for the blocks, and the factors have a whole vector from `at`.
        unsafe {
            let load = |parts: &[Part; FOUR]| parts.as_ptr().add(at).cast::<V>().read();
            let zero = transmute_copy::<_, V>(&simd.splat_u32s(0));
            for group in 0..groups {
                let (mut dots, mut pairs) =
                    (if kind.has_offset() { zero } else { load(&factors.corrections[group]) }, zero);
                for half in group..group + 2 / groups {
                    let (codes, bytes) = (Self::codes::<S, V>(simd, units, half), load(&factors.halves[half]));
                    match (DOTS, kind.bits()) {
                        (true, _) => dots = dots.add_dots::<S>(codes, bytes),
                        (false, 8) => dots = dots.add_halves(zero.add_pairs(codes, bytes, true)),
                        (false, _) => pairs = pairs.add_pairs(codes, bytes, false),
                    }
                }
                let dots = if DOTS || kind.bits() == 8 { dots } else { dots.add_halves(pairs) };
                let scales = simd.mul_f32s([first, second][group], transmute_copy(&load(&factors.scales)));
                sums = simd.mul_add_f32s(to_floats::<S>(transmute_copy(&dots)), scales, sums);
            }
            match kind.has_offset() {
                true => simd.mul_add_f32s(second, transmute_copy(&load(&factors.corrections[0])), sums),
                false => sums,
            }
        }
    }

    /// For a format whose blocks start with their scale: adds a vector's units of each row, from this one.
    #[inline(always)]
    unsafe fn add_small<S: Simd, V: Bytes>(
        simd: S,
        sums: &mut [S::f32s; TOGETHER],
        starts: [*const u8; TOGETHER],
        places: [(usize, usize); FOUR],
        (factors, unit): (*const Rounded, usize),
    ) {
        let size = if matches!(Rows::<F>::KIND.scales, Scales::One { size: 2, .. }) { 2 } else { 4 };
        for row in 0..TOGETHER {
            let units = Units { row: starts[row], places };
            // SAFETY: the caller vouches for the units.
            unsafe {
                Rows::<F>::ask_ahead(
                    starts[row].add(places[0].0 + places[0].1 * UNIT * Rows::<F>::KIND.bits() / 8),
                    S::F32_LANES / 4,
                );
                let heads = transmute_copy::<_, V>(&units.read::<S>(|_| 0));
                let scales =
                    [transmute_copy(&heads.spread_float(size, 0)), transmute_copy(&heads.spread_float(size, 1))];
                let at = if S::F32_LANES == 16 { 0 } else { unit % FOUR };
                sums[row] = Self::add::<S, V>(simd, sums[row], units, (&*factors.add(unit / FOUR), at), scales);
            }
        }
    }

    /// For a format whose blocks have eight units: adds one block.
    #[inline(always)]
    unsafe fn add_large<S: Simd, V: Bytes>(
        simd: S,
        mut sums: S::f32s,
        rows: Rows<F>,
        block: *const u8,
        factors: *const Rounded,
    ) -> S::f32s {
        let (mut lists, groups) = ([[0.0f32; EIGHT]; 2], Rows::<F>::SCALES);
        let start = lists.as_mut_ptr();
        // SAFETY: the block has 16 scales, or 8 and as many offsets.
        unsafe {
            rows.scales::<S>(block, 1, [start.cast(), start.add(1).cast()]);
            macro_rules! add {
                ($($first:literal),*) => {{$(
                    let units = Units { row: block, places: [0, 1, 2, 3].map(|at| (0, $first + at)) };
                    let mut scales = [sums; 2];
                    for which in 0..2 {
                        let (list, place) = if groups == 2 { ($first / FOUR, which) } else { (which, 0) };
                        let picks = joined::<S>(|at| [((($first + at) * groups + place) % EIGHT) as u32; 4]);
                        scales[which] = transmute_copy(&V::picked(pulp::cast(lists[list]), transmute_copy(&picks)));
                    }
                    sums = Self::add::<S, V>(simd, sums, units, (&*factors.add($first / FOUR), $first % FOUR), scales);
                )*}};
            }
            // Written out, each has constant places.
            if S::F32_LANES == 16 { add!(0, 4) } else { add!(0, 2, 4, 6) }
        }
        sums
    }

    #[inline(always)]
    unsafe fn row_sums<S: Simd, V: Bytes>(
        simd: S,
        work: &Work,
        starts: [*const u8; TOGETHER],
        factors: *const Rounded,
    ) -> [S::f32s; TOGETHER] {
        let (rows, units, mut sums) = (work.rows::<F>(), work.depth / UNIT, [simd.splat_f32s(0.0); TOGETHER]);
        let step = S::F32_LANES / 4;
        // SAFETY: the caller vouches for the rows and the factors.
        unsafe {
            if Rows::<F>::KIND.weights == EIGHT * UNIT {
                for block in 0..units / EIGHT {
                    for row in 0..TOGETHER {
                        let start = starts[row].add(block * rows.block_bytes());
                        Rows::<F>::ask_ahead(start, EIGHT);
                        sums[row] = Self::add_large::<S, V>(simd, sums[row], rows, start, factors.add(2 * block));
                    }
                }
                return sums;
            }
            let (mut places, mut next) = ([(0, 0); FOUR], (0, 0));
            macro_rules! add {
                ($unit:expr, $count:expr) => {
                    // Units past the end repeat the last, and their factors are 0.
                    for at in 0..step {
                        places[at] = if at < $count { next } else { places[at.saturating_sub(1)] };
                        let is_last = next.1 + 1 == rows.block_units();
                        next = if is_last { (next.0 + rows.block_bytes(), 0) } else { (next.0, next.1 + 1) };
                    }
                    Self::add_small::<S, V>(simd, &mut sums, starts, places, (factors, $unit));
                };
            }
            for number in 0..units / step {
                add!(number * step, step);
            }
            if units % step > 0 {
                add!(units / step * step, units % step);
            }
        }
        sums
    }
}

impl<const F: u8, const DOTS: bool> Routine for Stream<F, DOTS> {
    type Args = (Work, Range<usize>, usize);

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, (work, own, _): &Self::Args) {
        // A copy cannot be changed by the stores, so its fields stay in registers.
        let work = &{ *work };
        for together in far_apart(own.clone()) {
            for vector in 0..work.count {
                let (starts, factors) = (together.map(|row| work.rows::<F>().row(row)), rounded_row(work, vector));
                // SAFETY: the rows lie in the matrix, and each width has its own vectors.
                unsafe {
                    let sums = match S::F32_LANES {
                        16 => Self::row_sums::<S, __m512i>(simd, work, starts, factors),
                        8 => Self::row_sums::<S, __m256i>(simd, work, starts, factors),
                        _ => unreachable!("narrower vectors multiply exactly"),
                    };
                    work.store_sums::<S>(simd, vector, together, sums);
                }
            }
        }
    }
}
