//! The few columns that follow a patch's whole vectors. A tile would spend a vector on them, so they are dot products.

use super::tiles::{ROWS, Term, Vector};
use crate::cpu::vector::Element;
use crate::scalar::{Arithmetic, BinaryOp::Add};
use pulp::Simd;
use std::mem::MaybeUninit;

/// With less depth, adding up each sum's lanes costs more than is saved.
const DEPTHS: std::ops::RangeInclusive<usize> = 128..=1024;
const MAX_COLUMNS: usize = 6;

/// Whether the last of these columns are worth it, over this contiguous depth, where a vector has this many lanes.
pub(super) fn suits(columns: usize, depth: usize, lanes: usize) -> bool {
    let has_few_left = columns > lanes && (1..=MAX_COLUMNS.min(3 * lanes / 8)).contains(&(columns % lanes));
    has_few_left && DEPTHS.contains(&depth) && depth.is_multiple_of(lanes)
}

/// The columns, each contiguous along the depth.
#[repr(align(64))]
pub(super) struct Edge<T: Term>(MaybeUninit<[T::Word; MAX_COLUMNS * *DEPTHS.end()]>);

impl<T: Term> Edge<T> {
    pub const EMPTY: Self = Edge(MaybeUninit::uninit());

    /// `packed` has a line of columns every `step` vectors.
    #[inline(always)]
    pub unsafe fn fill<S: Simd>(&mut self, packed: *const Vector<T, S>, step: usize, [columns, depth]: [usize; 2]) {
        let to = self.0.as_mut_ptr().cast::<T::Word>();
        for (column, at) in (0..columns).flat_map(|column| (0..depth).map(move |at| (column, at))) {
            // SAFETY: the caller vouches for the lines, and for counts within the limits above.
            unsafe { *to.add(column * depth + at) = *packed.add(at * step).cast::<T::Word>().add(column) };
        }
    }

    /// Adds to the first lanes of `results`. The rows are contiguous, for a depth of whole vectors.
    #[inline(always)]
    pub unsafe fn add_to<S: Simd>(
        &self,
        simd: S,
        rows: [*const T::Word; ROWS],
        results: [*mut Vector<T, S>; ROWS],
        [columns, depth]: [usize; 2],
    ) {
        let most = if T::Word::lanes::<S>() * size_of::<T::Word>() == 64 { 3 } else { 2 };
        for first in (0..columns).step_by(most) {
            // SAFETY: these columns have been filled.
            unsafe {
                match most.min(columns - first) {
                    1 => self.dots::<S, 1>(simd, rows, results, first, depth),
                    2 => self.dots::<S, 2>(simd, rows, results, first, depth),
                    _ => self.dots::<S, 3>(simd, rows, results, first, depth),
                }
            }
        }
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices are what keeps the sums in registers")]
    unsafe fn dots<S: Simd, const WIDE: usize>(
        &self,
        simd: S,
        rows: [*const T::Word; ROWS],
        results: [*mut Vector<T, S>; ROWS],
        first: usize,
        depth: usize,
    ) {
        let mut sums = [[T::Word::splat(simd, Default::default()); WIDE]; ROWS];
        // SAFETY: the caller vouches for the rows, the columns and the results.
        unsafe {
            let columns = self.0.as_ptr().cast::<T::Word>().add(first * depth);
            for at in (0..depth).step_by(T::Word::lanes::<S>()) {
                for row in 0..ROWS {
                    let direct = T::Word::load::<S>(rows[row].add(at));
                    for column in 0..WIDE {
                        let packed = T::Word::load::<S>(columns.add(column * depth + at));
                        sums[row][column] = T::add_to(simd, sums[row][column], direct, packed);
                    }
                }
            }
            for row in 0..ROWS {
                for column in 0..WIDE {
                    let result = results[row].cast::<T::Word>().add(first + column);
                    *result = Arithmetic::binary(Add, *result, T::Word::total(simd, Add, sums[row][column]));
                }
            }
        }
    }
}
