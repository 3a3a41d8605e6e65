//! The interpreter's reductions: each combines a tile's elements into one value for each row.

use crate::cpu::isa::{Entry, Routine, entry, prefetch};
use crate::cpu::reducers::with_reducer;
use crate::cpu::vector::Element;
use crate::scalar::{BinaryOp, Lane};
use pulp::Simd;
use std::marker::PhantomData;
use strum::VariantArray;

pub struct Tile {
    pub totals: usize,
    pub elements: usize,
    pub rows: usize,
    pub row_len: usize,
    /// The bytes ahead of its reading to ask for.
    pub ahead: usize,
    /// Whether the totals are yet to be started.
    pub is_first: bool,
}

pub type Reducer = Entry<Tile>;

/// `interleaved` tiles hold the first element of every row, then the second, and so on.
pub fn reducer(op: BinaryOp, lane: Lane, interleaved: bool) -> Reducer {
    with_reducer!(op, lane, T, OP => match interleaved {
        true => entry::<AcrossRows<T, OP>>(),
        false => entry::<AlongRows<T, OP>>(),
    })
}

/// Combines four vectors that are `step` elements apart. A tree hides latency and has less rounding error, and
/// memory delivers four distant streams faster than one.
#[inline(always)]
unsafe fn four<S: Simd, T: Element>(simd: S, op: BinaryOp, first: *const T, step: usize) -> T::Vector<S> {
    // SAFETY: the caller vouches for all four.
    unsafe {
        let low = T::combine(simd, op, T::load::<S>(first), T::load::<S>(first.add(step)));
        T::combine(
            simd,
            op,
            low,
            T::combine(simd, op, T::load::<S>(first.add(2 * step)), T::load::<S>(first.add(3 * step))),
        )
    }
}

struct AcrossRows<T, const OP: usize>(PhantomData<T>);

impl<T: Element, const OP: usize> AcrossRows<T, OP> {
    /// Combines `LINES` lines, 1 or 4, that are `step` elements apart into the totals.
    #[inline(always)]
    unsafe fn lines<S: Simd, const LINES: usize>(
        simd: S,
        totals: *mut T,
        first: *const T,
        step: usize,
        rows: usize,
        ahead: usize,
    ) {
        let (op, last) = (BinaryOp::VARIANTS[OP], rows - T::lanes::<S>());
        // SAFETY: each line has an element for each total, and those fill a vector.
        unsafe {
            // The last vector overlaps the one before, so its totals are read before that is changed.
            let ending = T::load::<S>(totals.add(last));
            let mut at = 0;
            loop {
                let start = at.min(last);
                (0..LINES).for_each(|line| prefetch(first.add(line * step + start) as usize + ahead));
                let new =
                    if LINES == 4 { four(simd, op, first.add(start), step) } else { T::load::<S>(first.add(start)) };
                if at >= last {
                    return T::store::<S>(totals.add(last), T::combine(simd, op, ending, new));
                }
                T::store::<S>(totals.add(at), T::combine(simd, op, T::load::<S>(totals.add(at)), new));
                at += T::lanes::<S>();
            }
        }
    }
}

impl<T: Element, const OP: usize> Routine for AcrossRows<T, OP> {
    type Args = Tile;

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, &Tile { totals, elements, rows, row_len, is_first, ahead }: &Tile) {
        let (op, totals, elements) = (BinaryOp::VARIANTS[OP], totals as *mut T, elements as *const T);
        // SAFETY: the tile's addresses hold this many elements, and do not overlap.
        unsafe {
            if is_first {
                std::slice::from_raw_parts_mut(totals, rows).fill(T::identity(op));
            }
            if rows < T::lanes::<S>() {
                for row in 0..rows {
                    for line in 0..row_len {
                        *totals.add(row) = T::binary(op, *totals.add(row), *elements.add(line * rows + row));
                    }
                }
                return;
            }
            for line in 0..row_len / 4 {
                Self::lines::<S, 4>(simd, totals, elements.add(line * rows), row_len / 4 * rows, rows, ahead);
            }
            for line in row_len & !3..row_len {
                Self::lines::<S, 1>(simd, totals, elements.add(line * rows), 0, rows, ahead);
            }
        }
    }
}

struct AlongRows<T, const OP: usize>(PhantomData<T>);

impl<T: Element, const OP: usize> AlongRows<T, OP> {
    #[inline(always)]
    unsafe fn row<S: Simd>(simd: S, row: *const T, len: usize, ahead: usize) -> T {
        let (op, lanes) = (BinaryOp::VARIANTS[OP], T::lanes::<S>());
        let identity = T::splat(simd, T::identity(op));
        // SAFETY: every vector lies in the row.
        unsafe {
            if len < lanes {
                let mut total = *row;
                for at in 1..len {
                    total = T::binary(op, total, *row.add(at));
                }
                return total;
            }
            // What whole vectors leave over ends the row's last vector, whose other lanes are counted below.
            let mut totals = [identity, T::splice(simd, identity, T::load::<S>(row.add(len - lanes)), len % lanes)];
            let quarter = len / (8 * lanes) * 2 * lanes;
            for at in (0..quarter).step_by(2 * lanes) {
                for line in 0..(2 * lanes * size_of::<T>()).div_ceil(64) {
                    (0..4).for_each(|part| prefetch(row.add(part * quarter + at) as usize + 64 * line + ahead));
                }
                totals[0] = T::combine(simd, op, totals[0], four(simd, op, row.add(at), quarter));
                totals[1] = T::combine(simd, op, totals[1], four(simd, op, row.add(at + lanes), quarter));
            }
            let mut at = 4 * quarter;
            while at + lanes <= len {
                prefetch(row.add(at) as usize + ahead);
                totals = [totals[1], T::combine(simd, op, totals[0], T::load::<S>(row.add(at)))];
                at += lanes;
            }
            T::total(simd, op, T::combine(simd, op, totals[0], totals[1]))
        }
    }
}

impl<T: Element, const OP: usize> Routine for AlongRows<T, OP> {
    type Args = Tile;

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, &Tile { totals, elements, rows, row_len, is_first, ahead }: &Tile) {
        for row in 0..rows {
            // SAFETY: as above.
            unsafe {
                let (total, own) = (
                    (totals as *mut T).add(row),
                    Self::row(simd, (elements as *const T).add(row * row_len), row_len, ahead),
                );
                *total = if is_first { own } else { T::binary(BinaryOp::VARIANTS[OP], *total, own) };
            }
        }
    }
}
