//! Reductions, scans, sorts and searches of row-major arrays, whose dtypes fill a lane.

use crate::cpu::interpreter::reduce::{Tile, reducer};
use crate::cpu::reducers::{combiner, with_reducer};
use crate::cpu::threads::{Shared, share};
use crate::cpu::{scan, sort};
use crate::error::Result;
use crate::kernel::{Rows, UNINTERRUPTED};
use crate::scalar::{Arithmetic, BinaryOp, Lane, with_lane};

/// Rounding error grows with the length of one running total.
const MAX_RUN: usize = 4096;

/// Combines along the middle of three axes, none of which is empty.
///
/// # Safety
///
/// Here and below, the addresses must be those of the elements and of room for the results.
pub unsafe fn reduce(op: BinaryOp, lane: Lane, [outer, len, inner]: [usize; 3], from: usize, to: usize) {
    let (run, size) = (reducer(op, lane, inner > 1), lane.size());
    let tile = |totals, elements, rows, row_len, is_first| {
        // SAFETY: the caller's promise.
        unsafe { run(&Tile { totals, elements, rows, row_len, ahead: 0, is_first }) }
    };
    if inner == 1 && len <= MAX_RUN {
        return tile(to, from, outer, len, true);
    }
    for at in 0..outer {
        for first in (0..len).step_by(MAX_RUN) {
            let elements = from + (at * len + first) * inner * size;
            tile(to + at * inner * size, elements, inner, MAX_RUN.min(len - first), first == 0);
        }
    }
}

/// The prefix combinations along the middle of three axes.
pub unsafe fn scan(op: BinaryOp, lane: Lane, [outer, len, inner]: [usize; 3], from: usize, to: usize) {
    if inner == 1 {
        // SAFETY: the caller's promise.
        return unsafe { scan::run(op, Rows { buffer: 0, lane, size: lane.size(), count: outer, len }, from, to) };
    }
    with_reducer!(op, lane, T, OP => {
        let (from, to, combine) = (Shared::<T>::at(from), Shared::<T>::at(to), combiner::<T, OP>());
        for line in 0..outer * len {
            // SAFETY: the caller's promise.
            unsafe {
                let (own, totals) = (from.skip(line * inner).part(0..inner), to.skip(line * inner).part_mut(0..inner));
                if line % len == 0 {
                    totals.copy_from_slice(own);
                    continue;
                }
                let before = to.skip((line - 1) * inner).part(0..inner);
                let each = totals.iter_mut().zip(before).zip(own);
                each.for_each(|((total, &before), &own)| *total = combine(before, own));
            }
        }
    })
}

/// Each row in stable order, or that order as `int32`.
pub unsafe fn sort(
    lane: Lane,
    [count, len]: [usize; 2],
    (descending, gives_order): (bool, bool),
    from: usize,
    to: usize,
) -> Result<()> {
    let rows = Rows { buffer: 0, lane, size: lane.size(), count, len };
    // SAFETY: the caller's promise.
    unsafe { sort::run(rows, (descending, gives_order), None, [from, to], UNINTERRUPTED) }
}

#[inline]
fn is_nan<T: Arithmetic>(x: T) -> bool {
    x.partial_cmp(&x).is_none()
}

/// Along the middle of three axes, the first `int64` position of each of these extremes.
pub unsafe fn find_extremes(lane: Lane, [outer, len, inner]: [usize; 3], from: usize, extremes: usize, to: usize) {
    const GROUP: usize = 32;
    with_lane!(lane, T => {
        let (from, extremes, to) = (Shared::<T>::at(from), Shared::<T>::at(extremes), Shared::<i64>::at(to));
        for at in 0..outer {
            // SAFETY: the caller's promise.
            let (elements, wanted, found) = unsafe {
                let place = at * inner..(at + 1) * inner;
                (from.skip(at * len * inner).part(0..len * inner), extremes.part(place.clone()), to.part_mut(place))
            };
            let is_it = |x: T, wanted: T| (x == wanted) | is_nan(x);
            if let [wanted] = *wanted {
                let has_it = |group: &[T]| group.iter().fold(false, |any, &x| any | is_it(x, wanted));
                let first = if len > GROUP { GROUP * elements.chunks(GROUP).position(has_it).unwrap_or(0) } else { 0 };
                found[0] = (first + elements[first..].iter().position(|&x| is_it(x, wanted)).unwrap_or(0)) as i64;
                continue;
            }
            found.fill(0);
            for (position, line) in elements.chunks(inner).enumerate().rev() {
                for ((found, &x), &wanted) in found.iter_mut().zip(line).zip(wanted) {
                    *found = if is_it(x, wanted) { position as i64 } else { *found };
                }
            }
        }
    })
}

/// For each value, how many elements of a sorted vector come before it, or with `inclusive`, not after it. Both
/// arrays come as an address and a length.
pub unsafe fn search(lane: Lane, ordered: (usize, usize), values: (usize, usize), inclusive: bool, to: usize) {
    /// Searches that go in step, so that one's wait for memory hides the others'.
    const ABREAST: usize = 8;
    with_lane!(lane, T => share(values.1, 32 * values.1, |part| {
        // SAFETY: the caller's promise, and each result goes to one thread.
        let (ordered, values, found) = unsafe {
            let values = Shared::<T>::at(values.0).part(part.clone());
            (Shared::<T>::at(ordered.0).part(0..ordered.1), values, Shared::<i64>::at(to).part_mut(part))
        };
        let is_before = |x: T, value: T| {
            if inclusive { (x <= value) | is_nan(value) } else { !((x >= value) | is_nan(x)) }
        };
        for (values, found) in values.chunks(ABREAST).zip(found.chunks_mut(ABREAST)) {
            let (mut starts, mut left) = ([0; ABREAST], ordered.len());
            while left > 0 {
                let (half, step) = (left / 2, left - left / 2);
                for (start, &value) in starts.iter_mut().zip(values) {
                    let is_past = is_before(ordered[*start + step - 1], value);
                    *start = std::hint::select_unpredictable(is_past, *start + step, *start);
                }
                left = half;
            }
            found.iter_mut().zip(starts).for_each(|(found, start)| *found = start as i64);
        }
    }))
}
