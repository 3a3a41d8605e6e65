//! Products of a matrix and a few vectors. These wait on memory, so the matrix is read once, where it lies.
//!
//! They take a [`Product`] whose direct operand is the matrix. `packed` has the vectors one after another, `vectors`
//! counts them, and the result has a line for each.

use super::tiles::Product;
use crate::cpu::isa::{Entry, Routine, entry, has_many_registers, prefetch_far};
use crate::cpu::vector::{Element, Float};
use crate::dtype::DType;
use crate::scalar::BinaryOp::{Add, Mul};
use crate::scalar::{Arithmetic, unpack};
use pulp::Simd;
use std::marker::PhantomData;

/// The bytes ahead of its reading that each line is asked for.
const AHEAD: usize = 4096;
/// So many short lines stay in cache while they are read in several passes.
const MAX_SHORT: usize = 128;
const MAX_SHORT_LINES: usize = 256;

/// For a matrix of this dtype that is contiguous along the depth, or else along its rows.
pub fn streamer(dtype: DType, runs_along_depth: bool) -> Entry<Product> {
    fn of<M: Stored>(runs_along_depth: bool) -> Entry<Product> {
        if runs_along_depth { entry::<Dots<M>>() } else { entry::<Sums<M>>() }
    }
    match dtype {
        DType::Int8 | DType::UInt8 => super::byte_streams::streamer(dtype == DType::Int8),
        DType::Float16 => of::<Half<false>>(runs_along_depth),
        DType::BFloat16 => of::<Half<true>>(runs_along_depth),
        DType::Float32 => of::<f32>(runs_along_depth),
        _ => of::<f64>(runs_along_depth),
    }
}

/// A matrix's element.
trait Stored: Copy {
    type Wide: Float;
    fn widened(self) -> Self::Wide;
    unsafe fn read<S: Simd>(from: *const Self) -> Vector<Self, S>;
}

type Vector<M, S> = <<M as Stored>::Wide as Element>::Vector<S>;

impl<T: Float> Stored for T {
    type Wide = T;

    #[inline(always)]
    fn widened(self) -> T {
        self
    }

    #[inline(always)]
    unsafe fn read<S: Simd>(from: *const T) -> T::Vector<S> {
        // SAFETY: the caller vouches for a vector's worth of elements.
        unsafe { T::load::<S>(from) }
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Half<const IS_BFLOAT: bool>(u16);

impl<const IS_BFLOAT: bool> Stored for Half<IS_BFLOAT> {
    type Wide = f32;

    #[inline(always)]
    fn widened(self) -> f32 {
        f32::from_bits(unpack(if IS_BFLOAT { DType::BFloat16 } else { DType::Float16 }, self.0.into()))
    }

    #[inline(always)]
    unsafe fn read<S: Simd>(from: *const Self) -> S::f32s {
        // SAFETY: as above. Vectors this wide mean that these instructions are enabled.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if S::F32_LANES >= 8 {
                use std::arch::x86_64::*;
                use std::mem::transmute_copy;
                let (eight, sixteen) = (from.cast(), from.cast());
                return match (S::F32_LANES, IS_BFLOAT) {
                    (16, true) => {
                        transmute_copy(&_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(sixteen))))
                    }
                    (16, false) => transmute_copy(&_mm512_cvtph_ps(_mm256_loadu_si256(sixteen))),
                    (_, true) => {
                        transmute_copy(&_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(eight))))
                    }
                    (_, false) => transmute_copy(&_mm256_cvtph_ps(_mm_loadu_si128(eight))),
                };
            }
            let mut lanes = [0.0; 16];
            (0..S::F32_LANES).for_each(|at| lanes[at] = (*from.add(at)).widened());
            f32::load::<S>(lanes.as_ptr())
        }
    }
}

/// For slabs too short for a vector.
unsafe fn one_by_one<M: Stored>(product: &Product) {
    // SAFETY: the offsets stay inside the matrix, and the other two are scratch memory of these sizes.
    unsafe {
        let (depths, packed) = (&*product.depth_offsets, product.packed as *const M::Wide);
        for vector in 0..product.vectors {
            for (row, &start) in (*product.row_offsets).iter().enumerate() {
                let result = (product.result as *mut M::Wide).add(vector * product.row_offsets.len() + row);
                let start_value = if product.continues { *result } else { Default::default() };
                *result = depths.iter().enumerate().fold(start_value, |sum, (at, &depth)| {
                    let element = (*(product.direct as *const M).offset((start + depth) as isize)).widened();
                    let term = Arithmetic::binary(Mul, element, *packed.add(vector * depths.len() + at));
                    Arithmetic::binary(Add, sum, term)
                });
            }
        }
    }
}

/// Adds scaled lines of the matrix to the results.
struct Sums<M>(PhantomData<M>);

impl<M: Stored> Sums<M> {
    /// `later` is how far on the lines to ask for are, in elements.
    #[inline(always)]
    unsafe fn add<S: Simd, const LINES: usize>(simd: S, product: &Product, first: usize, later: isize) {
        let (lanes, rows) = (M::Wide::lanes::<S>(), product.row_offsets.len());
        // SAFETY: as above, and the rows fill a vector.
        unsafe {
            let depths = &*product.depth_offsets;
            let lines: [_; LINES] =
                std::array::from_fn(|line| (product.direct as *const M).offset(depths[first + line] as isize));
            for vector in 0..product.vectors {
                let (result, last) = ((product.result as *mut M::Wide).add(vector * rows), rows - lanes);
                let mut factors = [M::Wide::splat(simd, Default::default()); LINES];
                for (line, factor) in factors.iter_mut().enumerate() {
                    *factor = M::Wide::splat(
                        simd,
                        *(product.packed as *const M::Wide).add(vector * depths.len() + first + line),
                    );
                }
                // The last vector overlaps the one before, so its sums are read before that is changed.
                let ending = Self::sum::<S, LINES>(simd, lines, factors, last, M::Wide::load::<S>(result.add(last)));
                for at in (0..last).step_by(lanes) {
                    if (at * size_of::<M>()).is_multiple_of(64) && vector == 0 {
                        lines.iter().for_each(|line| prefetch_far(line.add(at).wrapping_offset(later) as usize));
                    }
                    M::Wide::store::<S>(
                        result.add(at),
                        Self::sum::<S, LINES>(simd, lines, factors, at, M::Wide::load::<S>(result.add(at))),
                    );
                }
                M::Wide::store::<S>(result.add(last), ending);
            }
        }
    }

    /// For lines so short that `WIDE` vectors of the results of `N` vectors may as well stay in registers.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices are what keeps the sums in registers")]
    unsafe fn short<S: Simd, const WIDE: usize, const N: usize>(simd: S, product: &Product, vector: usize) {
        let (lanes, rows) = (M::Wide::lanes::<S>(), product.row_offsets.len());
        // SAFETY: as above, and the rows fill whole tiles.
        unsafe {
            let (depths, zero) = (&*product.depth_offsets, M::Wide::splat(simd, Default::default()));
            let factors = (product.packed as *const M::Wide).add(vector * depths.len());
            let later = depths.get(1).map_or(0, |next| (next - depths[0]) as isize)
                * (AHEAD / 2 / size_of::<M>() / rows) as isize;
            for first in (0..rows).step_by(WIDE * lanes) {
                let mut sums = [[zero; WIDE]; N];
                for (term, &depth) in depths.iter().enumerate() {
                    let (line, mut elements) =
                        ((product.direct as *const M).offset(depth as isize).add(first), [zero; WIDE]);
                    for at in 0..WIDE {
                        if (at * lanes * size_of::<M>()).is_multiple_of(64) {
                            prefetch_far(line.add(at * lanes).wrapping_offset(later) as usize);
                        }
                        elements[at] = M::read::<S>(line.add(at * lanes));
                    }
                    for own in 0..N {
                        let factor = M::Wide::splat(simd, *factors.add(own * depths.len() + term));
                        for at in 0..WIDE {
                            sums[own][at] = M::Wide::mul_add(simd, factor, elements[at], sums[own][at]);
                        }
                    }
                }
                for own in 0..N {
                    for at in 0..WIDE {
                        let result = (product.result as *mut M::Wide).add((vector + own) * rows + first + at * lanes);
                        M::Wide::store::<S>(
                            result,
                            M::Wide::combine(simd, Add, M::Wide::load::<S>(result), sums[own][at]),
                        );
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn all_short<S: Simd, const WIDE: usize>(simd: S, product: &Product) {
        for vector in (0..product.vectors).step_by(4) {
            // SAFETY: the caller's promise.
            unsafe {
                match product.vectors - vector {
                    1 => Self::short::<S, WIDE, 1>(simd, product, vector),
                    2 => Self::short::<S, WIDE, 2>(simd, product, vector),
                    3 => Self::short::<S, WIDE, 3>(simd, product, vector),
                    _ => Self::short::<S, WIDE, 4>(simd, product, vector),
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn sum<S: Simd, const LINES: usize>(
        simd: S,
        lines: [*const M; LINES],
        factors: [Vector<M, S>; LINES],
        at: usize,
        old: Vector<M, S>,
    ) -> Vector<M, S> {
        let mut sum = M::Wide::splat(simd, Default::default());
        for (line, factor) in lines.into_iter().zip(factors) {
            // SAFETY: the caller vouches for a vector here in each line.
            sum = M::Wide::mul_add(simd, factor, unsafe { M::read::<S>(line.add(at)) }, sum);
        }
        M::Wide::combine(simd, Add, old, sum)
    }
}

impl<M: Stored> Routine for Sums<M> {
    type Args = Product;

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, product: &Product) {
        const LINES: usize = 4;
        // SAFETY: as above.
        unsafe {
            if product.row_offsets.len() < M::Wide::lanes::<S>() {
                return one_by_one::<M>(product);
            }
            if !product.continues {
                (product.result as *mut M::Wide).write_bytes(0, product.vectors * product.row_offsets.len());
            }
            let (depths, rows, lanes) = (&*product.depth_offsets, product.row_offsets.len(), M::Wide::lanes::<S>());
            if const { S::F32_LANES >= 8 } && rows <= MAX_SHORT && depths.len() <= MAX_SHORT_LINES {
                if const { S::F32_LANES == 16 } && rows.is_multiple_of(4 * lanes) {
                    return Self::all_short::<S, 4>(simd, product);
                } else if rows.is_multiple_of(2 * lanes) {
                    return Self::all_short::<S, 2>(simd, product);
                }
            }
            let (later, whole) = (depths.get(LINES).map_or(0, |&offset| offset as isize), depths.len() / LINES * LINES);
            for first in (0..whole).step_by(LINES) {
                Self::add::<S, LINES>(simd, product, first, later);
            }
            for first in whole..depths.len() {
                Self::add::<S, 1>(simd, product, first, 0);
            }
        }
    }
}

/// Takes the dot product of each row of the matrix with each vector.
struct Dots<M>(PhantomData<M>);

impl<M: Stored> Dots<M> {
    /// Of the four rows from `first`, with `N` vectors from `vector`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices are what keeps the sums in registers")]
    unsafe fn tile<S: Simd, const N: usize>(simd: S, product: &Product, first: usize, vector: usize) {
        let (lanes, rows, depth) = (M::Wide::lanes::<S>(), product.row_offsets.len(), product.depth_offsets.len());
        let (zero, last) = (M::Wide::splat(simd, Default::default()), depth - lanes);
        // SAFETY: as above, and the depth fills a vector.
        unsafe {
            let line =
                |row: usize| (product.direct as *const M).offset((*product.row_offsets)[row.min(rows - 1)] as isize);
            let [lines, later]: [[_; 4]; 2] = [first, first + (AHEAD / 2 / size_of::<M>() / depth).max(4)]
                .map(|first| std::array::from_fn(|at| line(first + at)));
            let (factors, mut sums) = ((product.packed as *const M::Wide).add(vector * depth), [[zero; N]; 4]);
            // What whole vectors leave over ends the last vector, whose other lanes are counted below.
            for row in 0..if depth % lanes == 0 { 0 } else { 4 } {
                let ending = M::Wide::splice(simd, zero, M::read::<S>(lines[row].add(last)), depth % lanes);
                for at in 0..N {
                    let factor =
                        M::Wide::splice(simd, zero, M::Wide::load::<S>(factors.add(at * depth + last)), depth % lanes);
                    sums[row][at] = M::Wide::mul_add(simd, factor, ending, zero);
                }
            }
            let ahead = (AHEAD / size_of::<M>()).min(depth);
            for start in (0..depth / lanes).map(|number| number * lanes) {
                if (start * size_of::<M>()).is_multiple_of(64) {
                    let (lines, at) =
                        if start + ahead < depth { (&lines, start + ahead) } else { (&later, start + ahead - depth) };
                    lines.iter().for_each(|line| prefetch_far(line.add(at) as usize));
                }
                let mut elements = [zero; 4];
                for row in 0..4 {
                    elements[row] = M::read::<S>(lines[row].add(start));
                }
                for at in 0..N {
                    let factor = M::Wide::load::<S>(factors.add(at * depth + start));
                    for row in 0..4 {
                        sums[row][at] = M::Wide::mul_add(simd, factor, elements[row], sums[row][at]);
                    }
                }
            }
            for at in 0..N {
                let totals = M::Wide::totals(simd, [sums[0][at], sums[1][at], sums[2][at], sums[3][at]]);
                let results = (product.result as *mut M::Wide).add((vector + at) * rows + first);
                if first + 4 <= rows && !product.continues {
                    results.cast::<[M::Wide; 4]>().write(totals);
                    continue;
                }
                for (row, sum) in totals.into_iter().enumerate().take(rows - first) {
                    *results.add(row) =
                        if product.continues { Arithmetic::binary(Add, *results.add(row), sum) } else { sum };
                }
            }
        }
    }
}

impl<M: Stored> Routine for Dots<M> {
    type Args = Product;

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, product: &Product) {
        // Four sums for each vector, and four elements, must fit in the registers.
        let most = if const { has_many_registers::<S>() } { 6 } else { 2 };
        // SAFETY: as above.
        unsafe {
            if product.depth_offsets.len() < M::Wide::lanes::<S>() {
                return one_by_one::<M>(product);
            }
            for first in (0..product.row_offsets.len()).step_by(4) {
                for vector in (0..product.vectors).step_by(most) {
                    match (product.vectors - vector).min(most) {
                        1 => Self::tile::<S, 1>(simd, product, first, vector),
                        2 => Self::tile::<S, 2>(simd, product, first, vector),
                        _ if const { !has_many_registers::<S>() } => unreachable!("there are two at most"),
                        3 => Self::tile::<S, 3>(simd, product, first, vector),
                        4 => Self::tile::<S, 4>(simd, product, first, vector),
                        5 => Self::tile::<S, 5>(simd, product, first, vector),
                        _ => Self::tile::<S, 6>(simd, product, first, vector),
                    }
                }
            }
        }
    }
}
