//! Prefix combinations. Long rows are scanned in segments, and each segment then takes on the total before it.

use super::isa::{prefetch_far, with_simd};
use super::reducers::{combiner, with_reducer};
use super::threads::{Shared, share, thread_count};
use crate::kernel::Rows;
use crate::scalar::{Arithmetic, BinaryOp};
use std::ops::Range;

/// Short enough for rounding error to grow slowly. A power of two would put neighbouring segments in one cache set.
const SEGMENT: usize = 1104;
/// Segments that are scanned in step, since each waits on its own last result.
const ABREAST: usize = 4;
/// About this many elements are finished while they are in cache.
const BATCH: usize = 1 << 14;

/// For each thread, the segments of long rows that take on their totals while they are in its cache.
const WAVE: usize = 64;
/// The fewest elements by which memory is asked for ahead.
const AHEAD: usize = 1024;

/// # Safety
///
/// The addresses must be those of two arrays of these rows.
pub(super) unsafe fn run(op: BinaryOp, rows: Rows, input: usize, output: usize) {
    // A segment's own product may overflow where the running one, after a zero, does not.
    let segment = if op == BinaryOp::Mul { rows.len } else { SEGMENT.min(rows.len) };
    with_reducer!(op, rows.lane, T, OP => {
        let (input, output) = (Shared::<T>::at(input), Shared::<T>::at(output));
        let scan = Scan { input, output, len: rows.len, segment, combine: combiner::<T, OP>() };
        let (work, batch) = (4 * rows.count * rows.len, (BATCH / rows.len).max(ABREAST));
        // SAFETY: the caller's promise, and each row goes to one thread.
        unsafe {
            if rows.count < 2 * thread_count() * batch {
                return scan.rows(0..rows.count, work);
            }
            share(rows.count.div_ceil(batch), work, |batches| {
                batches.for_each(|at| scan.rows(at * batch..rows.count.min((at + 1) * batch), 0))
            })
        }
    })
}

struct Scan<T, F> {
    input: Shared<T>,
    output: Shared<T>,
    len: usize,
    segment: usize,
    combine: F,
}

impl<T: Arithmetic, F: Fn(T, T) -> T + Sync> Scan<T, F> {
    /// With no `work`, it keeps to this thread.
    unsafe fn rows(&self, rows: Range<usize>, work: usize) {
        let per_row = self.len.div_ceil(self.segment);
        let count = rows.len() * per_row;
        let segment = |number: usize| {
            let (row, at) = if per_row == 1 { (number, 0) } else { (number / per_row, number % per_row) };
            let start = (rows.start + row) * self.len;
            start + at * self.segment..start + self.len.min((at + 1) * self.segment)
        };
        let wave = if work == 0 || per_row == 1 { count } else { thread_count() * WAVE };
        for first in (0..count).step_by(wave.max(1)) {
            let (len, segment) = (wave.min(count - first), |number: usize| segment(first + number));
            let (work, is_later) = (work / count * len, |number: &usize| !(first + number).is_multiple_of(per_row));
            // SAFETY: each segment lies in the arrays, and goes to one thread. No thread writes another's last element.
            unsafe {
                share(len.div_ceil(ABREAST), work, |groups| {
                    groups.for_each(|group| {
                        self.abreast(std::array::from_fn(|at| segment((group * ABREAST + at).min(len - 1))))
                    })
                });
                if per_row == 1 {
                    continue;
                }
                for Range { start, end } in (0..len).filter(is_later).map(segment) {
                    let last = self.output.element(end - 1);
                    *last = (self.combine)(*self.output.element(start - 1), *last);
                }
                share(len, work, |numbers| {
                    numbers.filter(is_later).map(segment).for_each(|segment| self.take_on_total(segment))
                });
            }
        }
    }

    /// Its last element has done so already.
    unsafe fn take_on_total(&self, Range { start, end }: Range<usize>) {
        // SAFETY: the caller vouches for the segment, and for the element before it.
        let (carry, slots) = unsafe { (*self.output.element(start - 1), self.output.part_mut(start..end - 1)) };
        with_simd(
            #[inline(always)]
            move || {
                for slot in slots {
                    *slot = (self.combine)(carry, *slot)
                }
            },
        );
    }

    unsafe fn abreast(&self, segments: [Range<usize>; ABREAST]) {
        let (input, output) = (self.input, self.output);
        let starts = segments.each_ref().map(|segment| segment.start);
        let common = segments.iter().map(Range::len).min().unwrap_or(0);
        // SAFETY: the caller vouches for the segments, none of which is empty.
        unsafe {
            let mut running = starts.map(|start| *input.element(start));
            starts.iter().zip(running).for_each(|(&start, first)| *output.element(start) = first);
            let advance = |total: &mut T, at: usize| {
                *total = (self.combine)(*total, *input.element(at));
                *output.element(at) = *total;
            };
            for at in 1..common {
                // The segments are consecutive, so this walks through all that lie a little further on.
                if at % 2 == 0 {
                    let later = starts[0] + ABREAST * at + (ABREAST * common).max(AHEAD);
                    [input, output].iter().for_each(|array| prefetch_far(array.element(later) as usize));
                }
                running.iter_mut().zip(starts).for_each(|(total, start)| advance(total, start + at));
            }
            for (mut total, segment) in running.into_iter().zip(segments) {
                segment.skip(common).for_each(|at| advance(&mut total, at));
            }
        }
    }
}
