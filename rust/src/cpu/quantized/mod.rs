//! Products with quantised weights, which are unpacked as they are used.
//!
//! A few rows of factors wait on memory, so the weights are streamed past them. More are rearranged into panels, with a
//! row in each lane, and take the weights a cached block at a time. Either way, `exact` multiplies in float32, and
//! `rounded` in bytes.

mod blocks;
mod exact;
#[cfg(target_arch = "x86_64")]
mod rounded;

use super::isa::Entry;
use super::scratch::{with_common_scratch, with_scratch};
use super::threads::{MIN_SHARED_WORK, Shared, share, share_until};
use super::transfer::copy;
use crate::error::Result;
use crate::kernel::{Interrupt, PackedStep, Step};
use crate::scalar::{Format, UNIT};
use blocks::PackedRows;
use smallvec::SmallVec;
use std::ops::Range;

const MAX_STREAMED: usize = 4;
/// The rows of weights that are streamed together.
const TOGETHER: usize = 4;
/// Rearranged factors are read again for each block of weights, so they should stay in cache.
const FACTOR_BYTES: usize = 1 << 20;

/// One run, on some of the rows of factors.
#[derive(Clone, Copy)]
struct Work {
    weights: usize,
    row_bytes: usize,
    group: usize,
    sums_rows: bool,
    factors: Shared<f32>,
    results: Shared<f32>,
    /// The rows of factors, the results of each, and the terms of each of those.
    count: usize,
    len: usize,
    depth: usize,
    /// The factors as the method has rearranged them.
    prepared: usize,
}

/// A way to multiply.
#[derive(Clone, Copy)]
struct Method {
    /// The rows of factors that are rearranged together, and the bytes that they then take.
    panel: usize,
    panel_bytes: usize,
    /// The results of each row that are found together.
    block: usize,
    scratch_bytes: usize,
    /// These take a panel's number, and a range of results. Both have scratch memory.
    prepare: Option<Entry<(Work, usize, usize)>>,
    multiply: Entry<(Work, Range<usize>, usize)>,
}

impl Work {
    #[inline(always)]
    fn rows<const F: u8>(&self) -> PackedRows<F> {
        PackedRows { start: self.weights, row_bytes: self.row_bytes, group: self.group }
    }

    /// Copies a stretch of a panel's factors so that each term has a line, in which spare lanes are 0.
    unsafe fn transpose_factors(&self, (first, lanes): (usize, usize), terms: Range<usize>, to: Shared<f32>) {
        let count = lanes.min(self.count - first);
        // SAFETY: the caller vouches for room for the lines.
        unsafe {
            if count < lanes {
                to.part_mut(0..terms.len() * lanes).fill(0.0);
            }
            let from = self.factors.element(first * self.depth + terms.start) as usize;
            copy([count, terms.len()], (from, [self.depth, 1]), (to.element(0) as usize, [1, lanes]));
        }
    }

    /// Stores the results of some rows of weights that were streamed past one row of factors.
    #[inline(always)]
    unsafe fn store_totals(&self, vector: usize, rows: [usize; TOGETHER], totals: [f32; TOGETHER]) {
        for (row, total) in rows.into_iter().zip(totals) {
            // SAFETY: the caller vouches for the rows.
            unsafe { *self.results.element(vector * self.len + row) = total };
        }
    }

    /// Stores a panel's results, of which each has a line.
    unsafe fn store_results(&self, (first, lanes): (usize, usize), own: Range<usize>, from: Shared<f32>) {
        let (from, to) = (from.element(0) as usize, self.results.element(first * self.len + own.start) as usize);
        // SAFETY: the caller vouches for the lines.
        unsafe { copy([lanes.min(self.count - first), own.len()], (from, [1, lanes]), (to, [self.len, 1])) }
    }
}

/// One product, or several that [share their factors](PackedStep::goes_with) and so run as one job.
pub(super) struct PackedGemm {
    steps: Vec<PackedStep>,
    method: Method,
}

fn method<const F: u8>(step: &PackedStep) -> Method {
    let (units, encoding) = (step.factors.len.div_ceil(UNIT), step.product.encoding);
    let is_streamed = step.factors.count <= MAX_STREAMED && !step.product.sums_rows;
    #[cfg(target_arch = "x86_64")]
    if encoding.rounds_factors
        && !step.product.sums_rows
        && let Some(method) = rounded::method::<F>(is_streamed, units, rounded::has_dot_products())
    {
        return method;
    }
    exact::method::<F>(is_streamed, units, encoding.group)
}

impl PackedGemm {
    pub fn new(steps: &[Step]) -> PackedGemm {
        let steps = Vec::from_iter(steps.iter().filter_map(Step::as_packed).cloned());
        let step = &steps[0];
        macro_rules! by_format {
            ($($name:ident),*) => {
                match step.product.encoding.format {
                    $(Format::$name => method::<{ Format::$name as u8 }>(step),)*
                }
            };
        }
        PackedGemm { method: by_format!(Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K, Int8, Int4), steps }
    }

    /// # Safety
    ///
    /// `buffers` must be the addresses of buffers of the planned sizes.
    pub unsafe fn run(&self, buffers: &[usize], interrupt: Interrupt) -> Result<()> {
        let (step, method, encoding) = (&self.steps[0], self.method, self.steps[0].product.encoding);
        let [all, _, depth] = step.sizes().map(|size| size as usize);
        let most = method.panel * (FACTOR_BYTES / method.panel_bytes.max(1)).max(4);
        let at_once = all.div_ceil(all.div_ceil(most)).next_multiple_of(method.panel);
        with_common_scratch(at_once / method.panel * method.panel_bytes, |prepared| {
            (0..all).step_by(at_once).try_for_each(|first| {
                let work = |step: &PackedStep| Work {
                    weights: buffers[step.weights] + step.product.rows.start as usize * encoding.row_bytes(),
                    row_bytes: encoding.row_bytes(),
                    group: encoding.group,
                    sums_rows: step.product.sums_rows,
                    factors: Shared::at(buffers[step.factors.buffer]).skip(first * depth),
                    results: Shared::at(buffers[step.output]).skip(first * step.results().len),
                    count: at_once.min(all - first),
                    len: step.results().len,
                    depth,
                    prepared,
                };
                // SAFETY: the buffers have these sizes.
                unsafe { method.run(&SmallVec::<[_; 3]>::from_iter(self.steps.iter().map(work)), interrupt) }
            })
        })
    }
}

impl Method {
    /// The works have the same factors.
    unsafe fn run(self, works: &[Work], interrupt: Interrupt) -> Result<()> {
        let work = works[0];
        if let Some(prepare) = self.prepare {
            share(work.count.div_ceil(self.panel), 4 * work.count * work.depth, |panels| {
                // SAFETY: each panel has its own part of the common memory.
                with_scratch(self.scratch_bytes, |scratch| {
                    panels.for_each(|at| unsafe { prepare(&(work, at, scratch)) })
                })
            });
        }
        // A stream takes a while to get going, so its tasks are few. Even a small one is worth two threads.
        let weights: usize = works.iter().map(|work| work.len * work.depth).sum();
        let cost = (weights / 2 * (1 + work.count / 2)).max((2 * weights).min(MIN_SHARED_WORK));
        let blocks = |work: &Work| work.len.div_ceil(self.block);
        share_until(interrupt, works.iter().map(blocks).sum(), cost, |mut taken| {
            for work in works {
                let own = taken.start * self.block..work.len.min(taken.end * self.block);
                if !own.is_empty() {
                    // SAFETY: different blocks write different results.
                    with_scratch(self.scratch_bytes, |scratch| unsafe { (self.multiply)(&(*work, own, scratch)) });
                }
                taken = taken.start.saturating_sub(blocks(work))..taken.end.saturating_sub(blocks(work));
            }
        })
    }
}

/// The rows to stream together, in turn. They are far apart, since a core reads several distant runs of memory half as
/// fast again as one. The last may come more than once.
#[inline(always)]
fn far_apart(rows: Range<usize>) -> impl Iterator<Item = [usize; TOGETHER]> {
    let gap = rows.len().div_ceil(TOGETHER);
    (rows.start..rows.start + gap).map(move |first| std::array::from_fn(|at| (first + at * gap).min(rows.end - 1)))
}
