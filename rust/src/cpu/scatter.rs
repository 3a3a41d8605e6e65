//! Scatter. Each thread owns a part of the table and applies its updates in order, so the result is always the same.

use super::interpreter::gather::{LOOKAHEAD, Position};
use super::isa::prefetch;
use super::reducers::{combiner, with_reducer};
use super::threads::{Shared, share, thread_count};
use crate::kernel::Rows;
use crate::scalar::{BinaryOp, Lane};
use std::ops::Range;

/// Indices are sifted this many at a time.
const BATCH: usize = 1024;

/// # Safety
///
/// The addresses must be those of the table, the indices, and a row of updates for each index.
pub(super) unsafe fn run(op: Option<BinaryOp>, table: Rows, indices: Rows, addresses: [usize; 3]) {
    // SAFETY: the caller's promise.
    unsafe {
        match (op, table.size) {
            (None, 1) => scatter::<u8>(table, indices, addresses, |_, new| new),
            (None, 2) => scatter::<u16>(table, indices, addresses, |_, new| new),
            (None, 4) => scatter::<u32>(table, indices, addresses, |_, new| new),
            (None, _) => scatter::<u64>(table, indices, addresses, |_, new| new),
            (Some(op), _) => {
                with_reducer!(op, table.lane, T, OP => scatter(table, indices, addresses, combiner::<T, OP>()))
            }
        }
    }
}

/// Lists each of these updates whose row is owned, with that row, and returns how many there are.
fn sift<I: Position>(indices: &[I], first: usize, owned: &Range<usize>, found: &mut [(usize, usize); BATCH]) -> usize {
    let mut count = 0;
    for (update, index) in (first..).zip(indices) {
        // Without a branch, which random indices would make unpredictable.
        found[count % BATCH] = (update, index.index());
        count += usize::from(index.index().wrapping_sub(owned.start) < owned.end - owned.start);
    }
    count
}

/// On one thread, since sifting single elements costs more than applying them.
fn elements<T: Copy, I: Position>(table: &mut [T], indices: &[I], updates: &[T], combine: impl Fn(T, T) -> T) {
    let mut apply = |(index, &update): (I, &T)| {
        table.get_mut(index.index()).into_iter().for_each(|slot| *slot = combine(*slot, update))
    };
    // Indices are read in batches, since a load may have to wait for every earlier store's address.
    let ((batches, rest), (updates, last_updates)) = (indices.as_chunks::<8>(), updates.as_chunks::<8>());
    for (&batch, updates) in batches.iter().zip(updates) {
        batch.into_iter().zip(updates).for_each(&mut apply);
    }
    rest.iter().copied().zip(last_updates).for_each(apply);
}

unsafe fn scatter<T: Copy + Sync>(
    Rows { count, len, .. }: Rows,
    indices: Rows,
    [table, positions, updates]: [usize; 3],
    combine: impl Fn(T, T) -> T + Sync,
) {
    let (table, updates, parts) = (Shared::<T>::at(table), Shared::<T>::at(updates), thread_count());
    if len == 1 {
        // SAFETY: these are whole arrays.
        return unsafe {
            let (table, updates) = (table.part_mut(0..count), updates.part(0..indices.len));
            match indices.lane {
                Lane::I32 => elements(table, Shared::<i32>::at(positions).part(0..indices.len), updates, combine),
                _ => elements(table, Shared::<i64>::at(positions).part(0..indices.len), updates, combine),
            }
        };
    }
    share(parts, indices.len * (len + 4), |own| {
        let (owned, mut found) = (own.start * count / parts..own.end * count / parts, [(0, 0); BATCH]);
        for first in (0..indices.len).step_by(BATCH) {
            let batch = first..indices.len.min(first + BATCH);
            // SAFETY: there is a row of updates for each index, and only this thread has the rows found.
            unsafe {
                let kept = match indices.lane {
                    Lane::I32 => sift(Shared::<i32>::at(positions).part(batch), first, &owned, &mut found),
                    _ => sift(Shared::<i64>::at(positions).part(batch), first, &owned, &mut found),
                };
                for (at, &(update, row)) in found[..kept].iter().enumerate() {
                    if let Some(&(_, later)) = found[..kept].get(at + LOOKAHEAD) {
                        [0, len - 1].into_iter().for_each(|end| prefetch(table.element(later * len + end) as usize));
                    }
                    combine_rows(
                        table.part_mut(row * len..(row + 1) * len),
                        updates.part(update * len..(update + 1) * len),
                        &combine,
                    );
                }
            }
        }
    });
}

#[inline(always)]
fn combine_rows<T: Copy>(row: &mut [T], update: &[T], combine: impl Fn(T, T) -> T) {
    let combined = |old: &[T; 4], new: &[T; 4]| -> [T; 4] { std::array::from_fn(|at| combine(old[at], new[at])) };
    // The last four overlap those before, so they are computed first and written last.
    let Some(ending) = row.last_chunk().zip(update.last_chunk()).map(|(old, new)| combined(old, new)) else {
        return row.iter_mut().zip(update).for_each(|(old, &new)| *old = combine(*old, new));
    };
    row.as_chunks_mut().0.iter_mut().zip(update.as_chunks().0).for_each(|(old, new)| *old = combined(old, new));
    row.last_chunk_mut().into_iter().for_each(|last| *last = ending);
}
