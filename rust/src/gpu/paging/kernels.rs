//! Cuts a fused kernel's loop at the edges of pages.

use super::build::copy;
use super::pager::Pager;
use crate::error::{Result, bail};
use crate::kernel::{Access, BufferId, Instr, Kernel, Step};
use crate::view::{Ints, View};
use std::collections::{BTreeMap, BTreeSet};

impl Kernel {
    /// The kernel on part of its loop.
    pub(super) fn within(&self, ranges: &[(i64, i64)]) -> Result<Kernel> {
        let mut part = Kernel { shape: ranges.iter().map(|(start, end)| end - start).collect(), ..self.clone() };
        part.views_mut().try_for_each(|view| view.shrink(ranges).map(|shrunk| *view = shrunk))?;
        // A view with no axes cannot say that nothing in it is valid, and a single point loses its axes.
        for value in
            part.values.iter_mut().filter(|value| value.instr.view().is_some_and(|view| view.valid_count() == 0))
        {
            value.instr = Instr::Const(0);
        }
        Ok(part)
    }

    fn is_copy(&self) -> bool {
        self.outer == self.shape.len()
            && self.stores.len() == 1
            && matches!(&self.values[..], [only] if matches!(only.instr, Instr::Load(_)))
    }
}

/// The bytes of a staged copy, which start on a whole element of any size.
fn staged_bytes(access: &Access) -> Result<usize> {
    Ok((access.view.distinct()?.size() as usize * access.size).next_multiple_of(8))
}

impl Pager {
    pub(super) fn kernel(&mut self, mut kernel: Kernel) -> Result<()> {
        if kernel.shape.contains(&0) {
            return Ok(());
        }
        if let Some(gather) = self.paged_gather(&kernel) {
            return self.gather_ahead(kernel, gather);
        }
        let accesses: Vec<_> = kernel.memory_mut().into_iter().map(|(access, _)| access.clone()).collect();
        let mut touched = BTreeMap::<BufferId, BTreeSet<usize>>::new();
        for access in accesses.iter().filter(|access| self.pages[access.buffer].len() > 1) {
            let ends = access.view.span().into_iter().flat_map(|(low, high)| [low, high]);
            touched.entry(access.buffer).or_default().extend(ends.map(|at| at as usize * access.size / self.page));
        }
        let straddlers: Vec<_> =
            accesses.iter().filter(|access| touched.get(&access.buffer).is_some_and(|pages| pages.len() > 1)).collect();
        if straddlers.is_empty() {
            for (access, _) in kernel.memory_mut() {
                let page = touched.get(&access.buffer).and_then(BTreeSet::first).copied().unwrap_or(0);
                let (view, skipped) = (&access.view, (page * self.page / access.size) as i64);
                access.view = View::new(
                    view.shape().into(),
                    view.strides().into(),
                    view.offset() - skipped,
                    view.mask().map(Into::into),
                );
                access.buffer = self.pages[access.buffer][page];
            }
            self.plan.steps.push(Step::Fused(kernel));
            return Ok(());
        }

        let mut cuts = straddlers.iter().filter_map(|access| self.cuts(&kernel, access));
        if let Some((axis, cuts)) = cuts.next() {
            return self.in_parts(&kernel, axis, cuts);
        }
        let mut needs = BTreeMap::<BufferId, usize>::new();
        for access in &straddlers {
            *needs.entry(access.buffer).or_default() += staged_bytes(access)?;
        }
        // Staging is done by copies, so those must be cut until they fit, unless both ends are in one buffer.
        let can_stage = !kernel.is_copy() || accesses[0].buffer == accesses[1].buffer;
        if can_stage && needs.values().all(|&bytes| bytes <= self.page) {
            return self.staged(kernel, needs);
        }
        let worst = straddlers.iter().filter(|access| !can_stage || needs[&access.buffer] > self.page);
        let reaches = worst.flat_map(|access| {
            (0..kernel.outer)
                .filter(|&axis| kernel.shape[axis] > 1 && access.view.varies(axis))
                .map(|axis| (access.view.strides()[axis].abs() * kernel.shape[axis], axis))
        });
        match reaches.max() {
            Some((_, axis)) => self.in_parts(&kernel, axis, [kernel.shape[axis] / 2].into()),
            None => bail!(
                Unsupported,
                "WEBGPU: one row of a reduction reads more than a binding holds; realize() part of the expression"
            ),
        }
    }

    /// The outer axis with the longest step, and the indices on it at which either end of a slice changes page. Slices
    /// that are wide would mostly straddle pages anyway.
    fn cuts(&self, kernel: &Kernel, access: &Access) -> Option<(usize, BTreeSet<i64>)> {
        let (view, page) = (&access.view, (self.page / access.size) as i64);
        let axis = (0..kernel.outer).max_by_key(|&axis| view.strides()[axis].abs())?;
        let ((low, high), (first, end), stride) = (view.span()?, view.valid(axis), view.strides()[axis]);
        let width = high - low - stride.abs() * (end - first - 1);
        if stride == 0 || (2 * width > page && !(kernel.is_copy() && width < stride.abs())) {
            return None;
        }
        let crossings = (low / page + 1..=high / page).flat_map(|number| {
            [low, low + width].map(|start| {
                let steps = ((number * page - start).max(0) as u64).div_ceil(stride.unsigned_abs()) as i64;
                if stride > 0 { first + steps } else { end - steps }
            })
        });
        let cuts: BTreeSet<_> = crossings.filter(|cut| (1..kernel.shape[axis]).contains(cut)).collect();
        (!cuts.is_empty()).then_some((axis, cuts))
    }

    fn in_parts(&mut self, kernel: &Kernel, axis: usize, cuts: BTreeSet<i64>) -> Result<()> {
        let mut ranges: Vec<_> = kernel.shape.iter().map(|&len| (0, len)).collect();
        ranges[axis].1 = 0;
        for end in cuts.into_iter().chain([kernel.shape[axis]]) {
            ranges[axis] = (ranges[axis].1, end);
            self.kernel(kernel.within(&ranges)?)?;
        }
        Ok(())
    }

    /// All accesses to a buffer share one staging buffer, so the kernel needs no more bindings than it had.
    fn staged(&mut self, mut kernel: Kernel, mut needs: BTreeMap<BufferId, usize>) -> Result<()> {
        let Some((buffer, bytes)) = needs.pop_first() else { return self.kernel(kernel) };
        self.with_temporaries([bytes], |pager, [staging]| {
            let (mut used, mut written) = (0, Vec::new());
            for (access, is_written) in kernel.memory_mut().into_iter().filter(|(access, _)| access.buffer == buffer) {
                let own = Access { view: access.view.distinct()?, ..access.clone() };
                let (shape, strides): (Ints, Ints) =
                    (own.view.shape().into(), View::contiguous(own.view.shape()).strides().into());
                let dense = Access {
                    buffer: staging,
                    size: own.size,
                    view: View::new(shape, strides, (used / own.size) as i64, None),
                };
                used += staged_bytes(access)?;
                *access = Access { view: dense.view.expand(access.view.shape())?, ..dense.clone() };
                if is_written { written.push(copy(dense, own)) } else { pager.kernel(copy(own, dense))? }
            }
            pager.staged(kernel, needs)?;
            written.into_iter().try_for_each(|copy| pager.kernel(copy))
        })
    }
}
