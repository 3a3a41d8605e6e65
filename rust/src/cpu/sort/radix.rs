//! A stable radix sort. Items are split on their leading digit until a part fits in cache and has few digits left, and
//! those are then taken from the last. Digits count from a part's least key, so clustered keys waste no passes.

use super::keys::{Finish, Item};
use crate::cpu::isa::with_simd;
use crate::cpu::threads::{Shared, share, share_until, thread_count};
use crate::error::Result;
use crate::kernel::{Interrupt, UNINTERRUPTED};
use parking_lot::Mutex;
use std::ops::Range;

const MAX_DIGIT_BITS: u32 = 11;
const BINS: usize = 1 << MAX_DIGIT_BITS;
/// Up to this many items are faster to compare.
const FEW: usize = 96;
const CACHED_BYTES: usize = 256 << 10;
const MAX_PASSES: u32 = 3;

/// Items that are read before any is written, since a load may have to wait for every earlier store's address.
const BATCH: usize = 8;

type Counts = [u32; BINS];

/// One digit of the keys, which lie above an item's lowest `LOW` bits.
#[derive(Clone, Copy)]
struct Digit<const LOW: u32> {
    least: u64,
    shift: u32,
    bins: usize,
}

#[inline(always)]
fn key<const LOW: u32>(item: impl Item) -> u64 {
    (item.into() >> LOW) as u64
}

impl<const LOW: u32> Digit<LOW> {
    #[inline(always)]
    fn of(self, item: impl Item) -> usize {
        ((key::<LOW>(item) - self.least) >> self.shift) as usize & (self.bins - 1) & (BINS - 1)
    }

    /// A loop, since `array::map` is not always inlined.
    #[inline(always)]
    fn of_each<I: Item>(self, batch: &[I; BATCH]) -> [usize; BATCH] {
        let mut bins = [0; BATCH];
        for at in 0..BATCH {
            bins[at] = self.of(batch[at]);
        }
        bins
    }

    fn count<I: Item>(self, items: &[I]) -> Counts {
        let mut counts = [0; BINS];
        let (batches, rest) = items.as_chunks::<BATCH>();
        for batch in batches {
            for bin in self.of_each(batch) {
                counts[bin] += 1;
            }
        }
        rest.iter().for_each(|&item| counts[self.of(item)] += 1);
        counts
    }

    /// Each bin must have room from its `next` place for all of its items.
    unsafe fn distribute<I: Item>(self, items: &[I], next: &mut Counts, to: Shared<I>) {
        let mut claim = |bin: usize| {
            let place = next[bin];
            next[bin] = place + 1;
            place as usize
        };
        let (batches, rest) = items.as_chunks::<BATCH>();
        // SAFETY: the caller's promise.
        unsafe {
            for &batch in batches {
                let mut places = self.of_each(&batch);
                for place in &mut places {
                    *place = claim(*place);
                }
                for at in 0..BATCH {
                    *to.element(places[at]) = batch[at];
                }
            }
            rest.iter().for_each(|&item| *to.element(claim(self.of(item))) = item);
        }
    }

    /// Turns the counts of consecutive pieces into the places where each puts its first item of each bin.
    fn place(self, counts: &mut [Counts]) {
        let mut total = 0;
        for bin in 0..self.bins {
            counts.iter_mut().for_each(|counts| total += std::mem::replace(&mut counts[bin], total));
        }
    }
}

fn extremes<I: Item>(items: &[I]) -> (I, I) {
    with_simd(
        #[inline(always)]
        || {
            let (mut least, mut greatest) = (items[0], items[0]);
            for &item in items {
                (least, greatest) = (least.min(item), greatest.max(item));
            }
            (least, greatest)
        },
    )
}

/// Whether the keys of a sample differ so little that a single pass would sort them.
#[cfg(target_arch = "x86_64")]
pub(super) fn seems_one_digit<I: Item>(items: &[I], position_bits: u32) -> bool {
    let keys = || items.iter().step_by(items.len() / 31 + 1).map(|&item| item.into() >> position_bits);
    position_bits > 0 && keys().max().zip(keys().min()).is_some_and(|(greatest, least)| greatest - least < BINS as u128)
}

/// Calls `finish` with the start and the sorted items of parts that make up the range. With no `work` it keeps to this
/// thread.
///
/// # Safety
///
/// The range must have under 2^32 items, and nothing else may use it in either array.
pub(super) unsafe fn sort<I: Item, const LOW: u32>(
    [items, spare]: [Shared<I>; 2],
    range: Range<usize>,
    work: usize,
    finish: Finish<I>,
    interrupt: Interrupt,
) -> Result<()> {
    let (len, first) = (range.len(), range.start);
    // SAFETY: the caller's promise. Pieces, and bins, are apart from each other.
    unsafe {
        if len <= FEW {
            items.part_mut(range.clone()).sort_unstable();
            finish(first, items.part(range));
            return Ok(());
        }
        let (least, greatest) = extremes(items.part(range.clone()));
        let least = key::<LOW>(least);
        let (bits, digit_bits) = (64 - (key::<LOW>(greatest) - least).leading_zeros(), len.ilog2().min(MAX_DIGIT_BITS));
        let passes = bits.div_ceil(digit_bits);
        if passes == 0 || (passes <= MAX_PASSES && len * size_of::<I>() <= CACHED_BYTES) {
            let (mut from, mut to) = (items, spare);
            for pass in 0..passes {
                let width = bits.div_ceil(passes);
                let digit = Digit::<LOW> { least, shift: pass * width, bins: 1 << width };
                let mut next = [digit.count(from.part(range.clone()))];
                digit.place(&mut next);
                digit.distribute(from.part(range.clone()), &mut next[0], to.skip(first));
                (from, to) = (to, from);
            }
            finish(first, from.part(range));
            return Ok(());
        }

        let digit = Digit::<LOW> { least, shift: bits.saturating_sub(digit_bits), bins: 1 << digit_bits };
        let pieces = if work > 0 { thread_count() } else { 1 };
        let piece = |number: usize| items.part(first + number * len / pieces..first + (number + 1) * len / pieces);
        let counts = Mutex::new(vec![[0; BINS]; pieces]);
        share(pieces, work, |numbers| {
            for number in numbers {
                let counted = digit.count(piece(number));
                counts.lock()[number] = counted;
            }
        });
        let mut places = counts.into_inner();
        digit.place(&mut places);
        share(pieces, work, |numbers| {
            numbers.for_each(|number| digit.distribute(piece(number), &mut { places[number] }, spare.skip(first)))
        });
        // Bins differ in size, so threads share the items, and take the bins that start among theirs.
        let start = |bin: usize| if bin < digit.bins { places[0][bin] as usize } else { len };
        share_until(interrupt, len, work, |own| {
            for bin in (0..digit.bins).filter(|&bin| own.contains(&start(bin)) && start(bin) < start(bin + 1)) {
                let part = first + start(bin)..first + start(bin + 1);
                // An outlier can leave most items in one bin.
                let work = if 2 * part.len() > len { work } else { 0 };
                let _never_fails = sort::<I, LOW>([spare, items], part, work, finish, UNINTERRUPTED);
            }
        })
    }
}
