//! Finds what a few places of a sorted row hold, without sorting the rest.
//!
//! A sample of the row gives two bounds that almost surely have those places between them (Floyd and Rivest, "Expected
//! time bounds for selection", 1975). One pass then counts what lies below, and collects what lies between.

use super::keys::{Order, Sortable};
use crate::cpu::isa::{prefetch, with_simd};
use crate::cpu::threads::{share, thread_count};
use parking_lot::Mutex;
use std::ops::Range;

type Key<O> = <<O as Order>::Value as Sortable>::Key;

/// Keys are tested this many at a time.
const CHUNK: usize = 32;

/// The least and the greatest key to collect.
fn bounds<O: Order>(order: O, row: &[O::Value], wanted: &Range<usize>) -> (Key<O>, Key<O>) {
    let count = (row.len().isqrt() * 4).min(row.len() / 16).max(1);
    // Steps of the golden ratio spread evenly, and fall in with no period that the data may have.
    let place =
        |number: u64| ((u128::from(number.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * row.len() as u128) >> 64) as usize;
    let mut sample = Vec::from_iter((0..count as u64).map(|number| order.key(row[place(number)])));
    let mut near = |place: usize, side: f64| {
        let share = place as f64 / row.len() as f64;
        let rank = share * count as f64 + side * (3.0 * (count as f64 * share * (1.0 - share)).sqrt() + 2.0);
        (rank >= 0.0 && rank < count as f64).then(|| *sample.select_nth_unstable(rank as usize).1)
    };
    (near(wanted.start, -1.0).unwrap_or_default(), near(wanted.end, 1.0).unwrap_or(!Key::<O>::default()))
}

/// Collects the items of a part of a row whose keys are within the bounds, and returns how many keys are less.
fn sift<O: Order>(
    order: O,
    row: &[O::Value],
    part: Range<usize>,
    (least, greatest): (Key<O>, Key<O>),
    found: &mut Vec<O::Item>,
) -> usize {
    with_simd(
        #[inline(always)]
        move || {
            let (mut below, mut last) = (0, [O::Value::default(); CHUNK]);
            for (values, first) in row[part.clone()].chunks(CHUNK).zip(part.step_by(CHUNK)) {
                (0..size_of_val(&last) / 64).for_each(|line| prefetch(values.as_ptr() as usize + 2048 + 64 * line));
                let (mut less, mut within) = (0u32, 0u32);
                if values.len() < CHUNK {
                    last[..values.len()].copy_from_slice(values);
                }
                for (at, &value) in values.first_chunk().unwrap_or(&last).iter().enumerate() {
                    let key = order.key(value);
                    less |= if key < least { 1 << at } else { 0 };
                    within |= if key <= greatest { 1 << at } else { 0 };
                }
                let real = !0 >> (CHUNK - values.len());
                below += (less & real).count_ones() as usize;
                within &= !less & real;
                while within != 0 {
                    let at = within.trailing_zeros() as usize;
                    found.push(order.item(values[at], (first + at) as u32));
                    within &= within - 1;
                }
            }
            below
        },
    )
}

/// The items that a sorted row has at the wanted places. With no `work` it keeps to this thread.
pub(super) fn select<O: Order>(order: O, row: &[O::Value], wanted: &Range<usize>, work: usize) -> Vec<O::Item> {
    let (pieces, mut bounds) = (if work > 0 { thread_count() } else { 1 }, bounds(order, row, wanted));
    loop {
        let totals = Mutex::new((0, Vec::new()));
        share(pieces, work, |own| {
            let mut found = Vec::with_capacity(128);
            let below =
                sift(order, row, own.start * row.len() / pieces..own.end * row.len() / pieces, bounds, &mut found);
            let mut totals = totals.lock();
            totals.0 += below;
            if totals.1.is_empty() { totals.1 = found } else { totals.1.append(&mut found) }
        });
        let (below, mut found) = totals.into_inner();
        if below > wanted.start {
            bounds.0 = Key::<O>::default();
        } else if below + found.len() < wanted.end {
            bounds.1 = !Key::<O>::default();
        } else {
            found.select_nth_unstable(wanted.end - 1 - below);
            found.truncate(wanted.end - below);
            found.select_nth_unstable(wanted.start - below);
            found.drain(..wanted.start - below);
            found.sort_unstable();
            return found;
        }
    }
}
