//! Sorts many short rows at once, with a row in each lane of a vector, by Batcher's odd-even merge network.

use super::keys::Item;
use crate::cpu::isa::with_simd;
use crate::cpu::transfer::{self, Mode, Transfer};

/// Rows that are sorted together.
pub(super) const GROUP: usize = 16;

pub(super) struct Network {
    /// The places to put in order, pair by pair.
    pairs: Vec<(u16, u16)>,
    interleave: Transfer,
    separate: Transfer,
}

impl Network {
    pub fn new(len: usize, item_size: usize) -> Network {
        let mut pairs = Vec::new();
        for run in (0..len.next_power_of_two().ilog2()).map(|power| 1usize << power) {
            for gap in (0..=run.ilog2()).rev().map(|power| 1 << power) {
                let lows = (gap % run..len).step_by(2 * gap).flat_map(|start| start..start + gap);
                let is_in_one_merge = |low: &usize| low + gap < len && low ^ (low + gap) < 2 * run;
                pairs.extend(lows.filter(is_in_one_merge).map(|low| (low as u16, (low + gap) as u16)));
            }
        }
        let (lens, by_row, by_place) = ([GROUP as i64, len as i64], [len as i64, 1], [1, GROUP as i64]);
        let transfer =
            |from: &[i64], to: &[i64]| Transfer::new(transfer::axes(&lens, from, to), Mode::Copy(item_size, item_size));
        Network { pairs, interleave: transfer(&by_row, &by_place), separate: transfer(&by_place, &by_row) }
    }

    /// # Safety
    ///
    /// Both arrays must hold a group of rows.
    pub unsafe fn sort<I: Item>(&self, rows: *mut I, spare: *mut I) {
        // SAFETY: the caller's promise, and every pair lies within a row.
        unsafe {
            self.interleave.run(rows as usize, spare as usize);
            with_simd(
                #[inline(always)]
                || {
                    for &(low, high) in &self.pairs {
                        let [low, high] =
                            [spare.cast::<[I; GROUP]>().add(low.into()), spare.cast::<[I; GROUP]>().add(high.into())];
                        let (a, b) = (*low, *high);
                        let (mut lesser, mut greater) = (a, b);
                        for lane in 0..GROUP {
                            (lesser[lane], greater[lane]) = (a[lane].min(b[lane]), a[lane].max(b[lane]));
                        }
                        (*low, *high) = (lesser, greater);
                    }
                },
            );
            self.separate.run(spare as usize, rows as usize);
        }
    }
}
