//! Stable sorts of rows, which give their values or their order.

mod keys;
mod network;
#[cfg(target_arch = "x86_64")]
mod quick;
mod radix;
mod select;

use super::isa::with_simd;
use super::scratch::with_scratch;
use super::threads::{Shared, share_fallibly, share_until, thread_count};
use crate::error::Result;
use crate::kernel::{Interrupt, Rows, UNINTERRUPTED};
use crate::scalar::with_lane;
use crate::storage::HostMemory;
use keys::{Order, Positions, Sortable, Values};
use network::{GROUP, Network};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A network does more work for each element the longer its rows are.
const MAX_NETWORK_BYTES: usize = 4096;
/// Shorter rows are sorted faster than a few of their places are found.
const MIN_SELECTION: usize = 192;
/// Roughly the simple operations for each element.
const WORK: usize = 16;

/// # Safety
///
/// The addresses must be those of the rows, and of room for their results.
pub(super) unsafe fn run(
    rows: Rows,
    (descending, gives_order): (bool, bool),
    places: Option<&[Range<usize>]>,
    [input, output]: [usize; 2],
    interrupt: Interrupt,
) -> Result<()> {
    // SAFETY: the caller's promise.
    with_lane!(rows.lane, T => unsafe {
        let (of, input) = (PhantomData::<T>, Shared::at(input));
        if gives_order {
            Sort { order: Positions { descending, of }, rows, input, output: Shared::at(output) }.run(places, interrupt)
        } else {
            Sort { order: Values { descending, of }, rows, input, output: Shared::at(output) }.run(places, interrupt)
        }
    })
}

struct Sort<O: Order> {
    order: O,
    rows: Rows,
    input: Shared<O::Value>,
    output: Shared<O::Result>,
}

impl<O: Order> Sort<O> {
    unsafe fn run(&self, places: Option<&[Range<usize>]>, interrupt: Interrupt) -> Result<()> {
        let (Rows { count, len, .. }, size) = (self.rows, size_of::<O::Item>());
        let work = count * len * WORK;
        // SAFETY: each row goes to one thread, which has memory of its own for the items.
        unsafe {
            let fits_network = size <= 8 && len * size <= MAX_NETWORK_BYTES && count >= GROUP.max(len / 8);
            let is_central = |places: &Range<usize>| places.end > len / 8 && places.start < len - len / 8;
            if let Some(places) =
                places.filter(|places| len >= MIN_SELECTION && !(fits_network && places.iter().any(is_central)))
            {
                return self.select(places, interrupt);
            }
            if fits_network {
                let network = Network::new(len, size);
                return share_until(interrupt, count.div_ceil(GROUP), work, |groups| {
                    with_scratch(2 * GROUP * len * size, |scratch| {
                        groups.for_each(|at| {
                            self.short_rows(at * GROUP..count.min((at + 1) * GROUP), &network, Shared::at(scratch))
                        })
                    })
                });
            }
            let long_rows = |mut rows: Range<usize>, work, interrupt| {
                let memory = HostMemory::new(2 * len * size)?;
                rows.try_for_each(|row| self.long_row(row, work, Shared::at(memory.as_ptr() as usize), interrupt))
            };
            // Threads share each row, or else the rows.
            if count < 2 * thread_count() {
                return long_rows(0..count, len * WORK, interrupt);
            }
            share_fallibly(interrupt, count, work, |rows| long_rows(rows, 0, UNINTERRUPTED))
        }
    }

    unsafe fn select(&self, places: &[Range<usize>], interrupt: Interrupt) -> Result<()> {
        let Rows { count, len, .. } = self.rows;
        let rows = |rows: Range<usize>, work: usize| {
            for (row, wanted) in rows.flat_map(|row| places.iter().map(move |wanted| (row, wanted))) {
                // SAFETY: each row goes to one thread.
                let (values, results) = unsafe {
                    (self.input.part(row * len..(row + 1) * len), self.output.skip(row * len).part_mut(wanted.clone()))
                };
                let items = select::select(self.order, values, wanted, work);
                results.iter_mut().zip(items).for_each(|(result, item)| *result = self.order.result(item));
                self.order.restore(values, wanted.start, results);
            }
        };
        // Threads share each row, or else the rows.
        if count < 2 * thread_count() {
            return (0..count).try_for_each(|row| interrupt().map(|()| rows(row..row + 1, 2 * len)));
        }
        share_until(interrupt, count, 2 * count * len, |own| rows(own, 0))
    }

    unsafe fn short_rows(&self, rows: Range<usize>, network: &Network, items: Shared<O::Item>) {
        let len = self.rows.len;
        let (start, count) = (rows.start * len, rows.len() * len);
        // SAFETY: the rows are this thread's, and there is room for two groups of items.
        unsafe {
            // Positions count within a row, and keys without them need no such breaks.
            let piece = if O::POSITION_BITS == 0 { count } else { len };
            let mut has_lost = false;
            for at in (0..count).step_by(piece) {
                has_lost |= self.encode(start + at, 0, items.part_mut(at..at + piece));
            }
            network.sort(items.element(0), items.element(GROUP * len));
            self.decode(start, items.part(0..count));
            rows.filter(|_| has_lost).for_each(|row| self.restore(row));
        }
    }

    unsafe fn long_row(&self, row: usize, work: usize, items: Shared<O::Item>, interrupt: Interrupt) -> Result<()> {
        let (len, start, has_lost) = (self.rows.len, row * self.rows.len, AtomicBool::new(false));
        // SAFETY: threads take different parts of the row, and there is room for two rows of items.
        unsafe {
            share_until(interrupt, len, work, |part| {
                has_lost.fetch_or(self.encode(start + part.start, part.start as u32, items.part_mut(part)), Relaxed);
            })?;
            let (arrays, finish) = ([items, items.skip(len)], |at, sorted: &[_]| self.decode(start + at, sorted));
            let by_digits = || match O::POSITION_BITS {
                0 => radix::sort::<_, 0>(arrays, 0..len, work, &finish, interrupt),
                _ => radix::sort::<_, 32>(arrays, 0..len, work, &finish, interrupt),
            };
            #[cfg(target_arch = "x86_64")]
            let quickly = (!radix::seems_one_digit(items.part(0..len), O::POSITION_BITS))
                .then(|| quick::sort(arrays, len, work, &finish, interrupt))
                .flatten();
            #[cfg(not(target_arch = "x86_64"))]
            let quickly = None;
            quickly.unwrap_or_else(by_digits)?;
            if has_lost.into_inner() {
                self.restore(row);
            }
        }
        Ok(())
    }

    /// Returns whether the keys lost anything.
    unsafe fn encode(&self, start: usize, first_position: u32, items: &mut [O::Item]) -> bool {
        // SAFETY: the caller vouches for the range.
        let (values, order) = (unsafe { self.input.part(start..start + items.len()) }, self.order);
        with_simd(
            #[inline(always)]
            move || {
                let mut lost = 0u32;
                for (at, (item, &value)) in items.iter_mut().zip(values).enumerate() {
                    *item = order.item(value, first_position + at as u32);
                    lost |= u32::from(value.is_lost_in_key());
                }
                lost != 0
            },
        )
    }

    unsafe fn decode(&self, start: usize, items: &[O::Item]) {
        // SAFETY: as above.
        let (results, order) = (unsafe { self.output.part_mut(start..start + items.len()) }, self.order);
        with_simd(
            #[inline(always)]
            move || {
                for (result, &item) in results.iter_mut().zip(items) {
                    *result = order.result(item)
                }
            },
        )
    }

    unsafe fn restore(&self, row: usize) {
        let range = row * self.rows.len..(row + 1) * self.rows.len;
        // SAFETY: as above.
        unsafe { self.order.restore(self.input.part(range.clone()), 0, self.output.part_mut(range)) }
    }
}
