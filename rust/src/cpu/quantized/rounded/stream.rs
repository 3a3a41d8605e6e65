//! Rounded products for a few rows of factors.
//!
//! Each 16 bytes of a vector belong to another unit. One vector has the units' first 16 codes and another their last,
//! so that both add to the same sums, and one scaling serves several units.

use super::super::blocks::{AHEAD, EIGHT, PackedRows, ask_for};
use super::super::{Method, TOGETHER, Work, far_apart};
use super::{Bytes, GREATEST, ROUNDER, bias, entry_with, to_floats};
use crate::cpu::isa::{Routine, wide_entry};
use crate::cpu::vector::Float;
use crate::scalar::{Plane, Scales, UNIT};
use pulp::Simd;
use std::arch::x86_64::*;
use std::mem::transmute_copy;
use std::ops::Range;

/// The most units in a vector.
const FOUR: usize = 4;
const HALF: usize = UNIT / 2;

type Part = [u32; 4];
type Starts = [*const u8; TOGETHER];
/// Of a unit: the bytes from its row's start to its block, and its number there.
type Place = (usize, usize);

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
        prepare: Some(wide_entry::<Round<F, DOTS>>()),
        multiply: entry_with::<Stream<F, DOTS>, DOTS>(),
    }
}

#[inline(always)]
fn rounded_row(work: &Work, row: usize) -> *mut Rounded {
    (work.prepared as *mut Rounded).wrapping_add(row * work.depth.div_ceil(FOUR * UNIT))
}

/// The rounded factors of the units that a vector holds.
#[derive(Clone, Copy)]
struct Factors(*const Rounded, usize);

impl Factors {
    #[inline(always)]
    fn at<S: Simd>(row: *const Rounded, unit: usize) -> Factors {
        Factors(row.wrapping_add(unit / FOUR), if S::F32_LANES == 4 * FOUR { 0 } else { unit % FOUR })
    }

    #[inline(always)]
    unsafe fn read<V>(self, field: impl Fn(&Rounded) -> &[Part; FOUR]) -> V {
        // SAFETY: the caller vouches for the units, which start a vector.
        unsafe { field(&*self.0).as_ptr().add(self.1).cast::<V>().read() }
    }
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
                let both = _mm_add_epi32(first, last);
                // Each word has the total of the factors whose products it will sum.
                let totals = match PackedRows::<F>::KIND.scales {
                    Scales::Bytes(_) => [first, last],
                    Scales::SixBits => [both; 2],
                    Scales::One { .. } => [_mm_hadd_epi32(_mm_hadd_epi32(both, both), _mm_hadd_epi32(both, both)); 2],
                };
                let (to, at) = (&mut *rounded_row(work, *row).add(unit / FOUR), unit % FOUR);
                to.scales[at] = [scale.to_bits(); 4];
                for (half, total) in totals.into_iter().enumerate() {
                    to.halves[half][at] = pulp::cast::<_, [Part; 2]>(bytes)[half];
                    to.corrections[half][at] = match PackedRows::<F>::KIND.has_offset() {
                        true => pulp::cast(_mm_mul_ps(_mm_cvtepi32_ps(total), _mm_set1_ps(scale))),
                        false => pulp::cast(_mm_mullo_epi32(total, _mm_set1_epi32(-bias(PackedRows::<F>::KIND, DOTS)))),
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

/// The units of one row that a vector holds.
#[derive(Clone, Copy)]
struct Units {
    row: *const u8,
    places: [Place; FOUR],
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

impl<const F: u8, const DOTS: bool> Stream<F, DOTS> {
    /// One half of each unit's codes, as they are multiplied. `V` has the size of the vectors of `S`, here and below.
    #[inline(always)]
    unsafe fn codes<S: Simd, V: Bytes>(simd: S, units: Units, half: usize) -> V {
        let kind = PackedRows::<F>::KIND;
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
                        .add_fifth_bits(transmute_copy::<_, V>(&heads).shuffled(transmute_copy(&own_byte)));
                }
                Some(high) => {
                    simd.or_u32s(low, simd.wrapping_dyn_shl_u32s(units.bits(simd, high, half), simd.splat_u32s(4)))
                }
            })
        }
    }

    /// Adds to each unit's four words the products of those of its codes that have this one of its scales.
    #[inline(always)]
    unsafe fn dots<S: Simd, V: Bytes>(simd: S, mut dots: V, units: Units, factors: Factors, group: usize) -> V {
        let bits = PackedRows::<F>::KIND.bits();
        // SAFETY: the caller vouches for the units.
        unsafe {
            let zero = transmute_copy::<_, V>(&simd.splat_u32s(0));
            let mut pairs = zero;
            for half in group..group + 2 / PackedRows::<F>::SCALES {
                let (codes, bytes) = (Self::codes::<S, V>(simd, units, half), factors.read(|all| &all.halves[half]));
                match (DOTS, bits) {
                    (true, _) => dots = dots.add_dots::<S>(codes, bytes),
                    (false, 8) => dots = dots.add_halves(zero.add_pairs(codes, bytes, true)),
                    (false, _) => pairs = pairs.add_pairs(codes, bytes, false),
                }
            }
            if DOTS || bits == 8 { dots } else { dots.add_halves(pairs) }
        }
    }

    /// Adds the dot products, scaled. Only the formats that have offsets read them.
    #[inline(always)]
    unsafe fn add_scaled<S: Simd, V: Bytes>(
        simd: S,
        sums: S::f32s,
        dots: V,
        factors: Factors,
        [scales, offsets]: [S::f32s; 2],
    ) -> S::f32s {
        // SAFETY: the caller vouches for the units.
        unsafe {
            let scales = simd.mul_f32s(scales, factors.read(|all| &all.scales));
            let sums = simd.mul_add_f32s(to_floats::<S>(transmute_copy(&dots)), scales, sums);
            match PackedRows::<F>::KIND.has_offset() {
                true => simd.mul_add_f32s(offsets, factors.read(|all| &all.corrections[0]), sums),
                false => sums,
            }
        }
    }

    /// For a format whose blocks have eight units: adds one block.
    #[inline(always)]
    unsafe fn add_block<S: Simd, V: Bytes>(
        simd: S,
        mut sums: S::f32s,
        rows: PackedRows<F>,
        block: *const u8,
        rounded: *const Rounded,
    ) -> S::f32s {
        let (mut lists, groups) = ([[0.0f32; EIGHT]; 2], PackedRows::<F>::SCALES);
        let start = lists.as_mut_ptr();
        // SAFETY: the block has 16 scales, or 8 and as many offsets.
        unsafe {
            PackedRows::<F>::ask_ahead(block, EIGHT);
            rows.scales::<S>(block, 1, [start.cast(), start.add(1).cast()]);
            macro_rules! add {
                ($($first:literal),*) => {{$(
                    let units = Units { row: block, places: [0, 1, 2, 3].map(|at| (0, $first + at)) };
                    let factors = Factors::at::<S>(rounded, $first);
                    for group in 0..groups {
                        let own_scale = |at: usize| [((($first + at) * groups + group) % EIGHT) as u32; 4];
                        let picks = transmute_copy(&joined::<S>(own_scale));
                        let scales = V::picked(pulp::cast(lists[$first * groups / EIGHT]), picks);
                        let offsets = V::picked(pulp::cast(lists[1]), picks);
                        let start = match PackedRows::<F>::KIND.has_offset() {
                            true => transmute_copy(&simd.splat_u32s(0)),
                            false => factors.read(|all| &all.corrections[group]),
                        };
                        let dots = Self::dots::<S, V>(simd, start, units, factors, group);
                        let both = [transmute_copy(&scales), transmute_copy(&offsets)];
                        sums = Self::add_scaled(simd, sums, dots, factors, both);
                    }
                )*}};
            }
            // Written out, each has constant places.
            if S::F32_LANES == 16 { add!(0, 4) } else { add!(0, 2, 4, 6) }
        }
        sums
    }

    #[inline(always)]
    unsafe fn by_blocks<S: Simd, V: Bytes>(
        simd: S,
        work: &Work,
        starts: Starts,
        rounded: *const Rounded,
    ) -> [f32; TOGETHER] {
        let (rows, mut sums) = (work.rows::<F>(), [simd.splat_f32s(0.0); TOGETHER]);
        for block in 0..work.depth / (EIGHT * UNIT) {
            for row in 0..TOGETHER {
                // SAFETY: the caller vouches for the rows and the factors.
                unsafe {
                    let start = starts[row].add(block * rows.block_bytes());
                    sums[row] = Self::add_block::<S, V>(simd, sums[row], rows, start, rounded.add(2 * block));
                }
            }
        }
        f32::totals(simd, sums)
    }

    /// For a format whose blocks start with their scale: adds these units of each row. The sums of each unit of all of
    /// the rows go into one vector, so that they are scaled together.
    #[inline(always)]
    unsafe fn add_units<S: Simd, V: Bytes>(
        simd: S,
        sums: S::f32s,
        starts: Starts,
        (places, are_whole): ([Place; FOUR], bool),
        factors: Factors,
    ) -> S::f32s {
        let (kind, step) = (PackedRows::<F>::KIND, S::F32_LANES / 4);
        let has_halves = matches!(kind.scales, Scales::One { size: 2, .. });
        // SAFETY: the caller vouches for the units.
        unsafe {
            let zero = transmute_copy::<_, V>(&simd.splat_u32s(0));
            let (mut each, mut heads) = ([zero; TOGETHER], [zero; TOGETHER]);
            for row in 0..TOGETHER {
                let (units, first) = (Units { row: starts[row], places }, starts[row].add(places[0].0));
                PackedRows::<F>::ask_ahead(first.add(places[0].1 * UNIT * kind.bits() / 8), step);
                each[row] = Self::dots::<S, V>(simd, zero, units, factors, 0);
                // Blocks of little more than 16 bytes each start within their own part of one vector.
                heads[row] = if are_whole && has_halves && kind.bits() == 4 {
                    let picks = joined::<S>(|at| [0x0302_0100 + 0x0101_0101 * (at * (kind.bytes - HALF)) as u32; 4]);
                    first.cast::<V>().read_unaligned().shuffled(transmute_copy(&picks))
                } else {
                    transmute_copy(&units.read::<S>(|_| 0))
                };
            }
            let mut dots = transmute_copy(&V::totals(each));
            if !kind.has_offset() {
                dots = simd.add_u32s(dots, factors.read(|all| &all.corrections[0]));
            }
            let scales = transmute_copy(&V::leading_floats(heads, has_halves));
            Self::add_scaled::<S, V>(simd, sums, transmute_copy(&dots), factors, scales)
        }
    }

    #[inline(always)]
    unsafe fn by_units<S: Simd, V: Bytes>(
        simd: S,
        work: &Work,
        starts: Starts,
        rounded: *const Rounded,
    ) -> [f32; TOGETHER] {
        let (rows, units, step) = (work.rows::<F>(), work.depth / UNIT, S::F32_LANES / 4);
        let (mut sums, mut next) = (simd.splat_f32s(0.0), (0, 0));
        // Units past `count` repeat the last, and their factors are 0.
        let mut places = |count: usize| {
            let mut places = [next; FOUR];
            for at in 0..step {
                places[at] = if at < count { next } else { places[at.saturating_sub(1)] };
                next = if next.1 + 1 == rows.block_units() {
                    (next.0 + rows.block_bytes(), 0)
                } else {
                    (next.0, next.1 + 1)
                };
            }
            places
        };
        // SAFETY: the caller vouches for the rows and the factors, and a vector has at least four floats.
        unsafe {
            for number in 0..units / step {
                sums = Self::add_units::<S, V>(
                    simd,
                    sums,
                    starts,
                    (places(step), true),
                    Factors::at::<S>(rounded, number * step),
                );
            }
            if units % step > 0 {
                let factors = Factors::at::<S>(rounded, units / step * step);
                sums = Self::add_units::<S, V>(simd, sums, starts, (places(units % step), false), factors);
            }
            for by in [8, 4] {
                if by < S::F32_LANES {
                    sums = simd.add_f32s(sums, simd.rotate_right_f32s(sums, by));
                }
            }
            transmute_copy(&sums)
        }
    }

    #[inline(always)]
    unsafe fn totals<S: Simd, V: Bytes>(
        simd: S,
        work: &Work,
        starts: Starts,
        rounded: *const Rounded,
    ) -> [f32; TOGETHER] {
        // SAFETY: the caller's promise.
        unsafe {
            if const { matches!(PackedRows::<F>::KIND.scales, Scales::One { .. }) } {
                Self::by_units::<S, V>(simd, work, starts, rounded)
            } else {
                Self::by_blocks::<S, V>(simd, work, starts, rounded)
            }
        }
    }
}

impl<const F: u8, const DOTS: bool> Routine for Stream<F, DOTS> {
    type Args = (Work, Range<usize>, usize);

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, (work, own, _): &Self::Args) {
        // A copy cannot be changed by the stores, so its fields stay in registers.
        let work = &{ *work };
        for row in far_apart(own.clone()).take(1).flatten() {
            ask_for(work.rows::<F>().row(row), AHEAD);
        }
        for together in far_apart(own.clone()) {
            for vector in 0..work.count {
                let (starts, rounded) = (together.map(|row| work.rows::<F>().row(row)), rounded_row(work, vector));
                // SAFETY: the rows lie in the matrix, and each width has its own vectors.
                unsafe {
                    let totals = if const { S::F32_LANES == 16 } {
                        Self::totals::<S, __m512i>(simd, work, starts, rounded)
                    } else {
                        Self::totals::<S, __m256i>(simd, work, starts, rounded)
                    };
                    work.store_totals(vector, together, totals);
                }
            }
        }
    }
}
