//! The interpreter's reductions: each combines a tile's elements into one value for each row.

use super::blocks::choose;
use super::isa::{Entry, Routine, entry};
use crate::scalar::{Arithmetic, BinaryOp, Lane, with_lane};
use pulp::Simd;
use std::marker::PhantomData;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use strum::VariantArray;

pub(super) struct Tile {
    pub totals: usize,
    pub elements: usize,
    pub rows: usize,
    pub row_len: usize,
    /// Whether the totals are yet to be started.
    pub is_first: bool,
}

pub(super) type Reducer = Entry<Tile>;

/// `interleaved` tiles hold the first element of every row, then the second, and so on.
pub(super) fn reducer(op: BinaryOp, lane: Lane, interleaved: bool) -> Reducer {
    with_lane!(lane, T => match interleaved {
        true => choose!(op, BinaryOp: Add | Mul | Max | Min, AcrossRows<T>),
        false => choose!(op, BinaryOp: Add | Mul | Max | Min, AlongRows<T>),
    })
}

#[inline(always)]
fn combine_into<T: Arithmetic, const OP: usize>(totals: &mut [T], elements: &[T]) {
    for (total, &element) in totals.iter_mut().zip(elements) {
        *total = T::binary(BinaryOp::VARIANTS[OP], *total, element);
    }
}

struct AcrossRows<T, const OP: usize>(PhantomData<T>);

impl<T: Arithmetic, const OP: usize> Routine for AcrossRows<T, OP> {
    type Args = Tile;

    #[inline(always)]
    unsafe fn run<S: Simd>(_: S, tile: &Tile) {
        // SAFETY: the tile's addresses hold this many elements, and do not overlap.
        let (totals, elements) = unsafe { slices::<T>(tile) };
        if tile.is_first {
            totals.fill(T::identity(BinaryOp::VARIANTS[OP]));
        }
        let op = BinaryOp::VARIANTS[OP];
        // Four at a time, as a tree: fewer trips through the totals, and less rounding error.
        let mut fours = elements.chunks_exact(4 * tile.rows);
        for four in &mut fours {
            let (first, second) = four.split_at(2 * tile.rows);
            let ((a, b), (c, d)) = (first.split_at(tile.rows), second.split_at(tile.rows));
            for ((((total, &a), &b), &c), &d) in totals.iter_mut().zip(a).zip(b).zip(c).zip(d) {
                *total = T::binary(op, *total, T::binary(op, T::binary(op, a, b), T::binary(op, c, d)));
            }
        }
        for one in fours.remainder().chunks_exact(tile.rows) {
            combine_into::<T, OP>(totals, one);
        }
    }
}

struct AlongRows<T, const OP: usize>(PhantomData<T>);

impl<T: Arithmetic, const OP: usize> Routine for AlongRows<T, OP> {
    type Args = Tile;

    #[inline(always)]
    unsafe fn run<S: Simd>(_: S, tile: &Tile) {
        // SAFETY: as above.
        let (totals, elements) = unsafe { slices::<T>(tile) };
        let op = BinaryOp::VARIANTS[OP];
        for (total, row) in totals.iter_mut().zip(elements.chunks_exact(tile.row_len)) {
            // Enough independent partial totals to hide the operation's latency.
            let mut partial = [T::identity(op); 64];
            let (wide, rest) = row.as_chunks::<64>();
            for chunk in wide {
                combine_into::<T, OP>(&mut partial, chunk);
            }
            let mut partial: [T; 16] = halve::<T, OP, 32, 16>(halve::<T, OP, 64, 32>(partial));
            let (narrow, rest) = rest.as_chunks::<16>();
            for chunk in narrow {
                combine_into::<T, OP>(&mut partial, chunk);
            }
            let [mut result] =
                halve::<T, OP, 2, 1>(halve::<T, OP, 4, 2>(halve::<T, OP, 8, 4>(halve::<T, OP, 16, 8>(partial))));
            for &element in rest {
                result = T::binary(op, result, element);
            }
            *total = if tile.is_first { result } else { T::binary(op, *total, result) };
        }
    }
}

#[inline(always)]
fn halve<T: Arithmetic, const OP: usize, const N: usize, const HALF: usize>(values: [T; N]) -> [T; HALF] {
    let mut half = [T::default(); HALF];
    half.copy_from_slice(&values[..HALF]);
    combine_into::<T, OP>(&mut half, &values[HALF..]);
    half
}

#[inline(always)]
unsafe fn slices<'a, T>(tile: &Tile) -> (&'a mut [T], &'a [T]) {
    // SAFETY: the caller's promise.
    unsafe {
        (
            from_raw_parts_mut(tile.totals as *mut T, tile.rows),
            from_raw_parts(tile.elements as *const T, tile.rows * tile.row_len),
        )
    }
}
