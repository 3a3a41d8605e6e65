//! Lets writes happen in place, and temporaries share buffers when their lifetimes do not overlap.

use crate::kernel::{BufferId, Plan, Step};
use std::collections::BTreeSet;

/// A step that copies a whole table, for the step after it to write part of the copy.
pub(super) struct TableCopy {
    /// Counting this one.
    pub steps_to_end: usize,
    pub from: BufferId,
    pub to: BufferId,
}

/// Drops each copy, listed last first, that is the final use of its source. Returns the inputs that this overwrites.
pub(super) fn write_in_place(
    plan: &mut Plan,
    copies: &[TableCopy],
    donated: &[BufferId],
    results: Vec<&mut BufferId>,
) -> Vec<BufferId> {
    if copies.is_empty() {
        return Vec::new();
    }
    let mut last_use = vec![0; plan.bytes.len()];
    for (at, step) in plan.steps.iter_mut().enumerate() {
        step.for_each_buffer(|id| last_use[*id] = at);
    }
    results.iter().for_each(|result| last_use[**result] = usize::MAX);
    // A sort allocates as it runs, and failing then would leave an input half written.
    let donated = if plan.steps.iter().any(|step| matches!(step, Step::Sort { .. })) { &[] } else { donated };

    let (mut renamed, mut is_dropped, mut overwritten) =
        (Vec::from_iter(0..plan.bytes.len()), vec![false; plan.steps.len()], Vec::new());
    for &TableCopy { steps_to_end, from, to } in copies.iter().rev() {
        let at = plan.steps.len() - steps_to_end;
        if last_use[from] == at && (from >= plan.inputs || donated.contains(&from)) {
            (renamed[to], is_dropped[at]) = (renamed[from], true);
            overwritten.extend((from < plan.inputs).then_some(from));
        }
    }
    let mut is_dropped = is_dropped.into_iter();
    plan.steps.retain(|_| is_dropped.next() == Some(false));
    plan.steps.iter_mut().for_each(|step| step.for_each_buffer(|id| *id = renamed[*id]));
    results.into_iter().for_each(|result| *result = renamed[*result]);
    overwritten
}

/// Renumbers the plan's buffers, and the `results` that must outlive it.
pub(super) fn share<'a>(plan: &mut Plan, results: impl Iterator<Item = &'a mut BufferId>) {
    let bytes = plan.bytes.clone();
    plan.bytes.truncate(plan.inputs);
    let mut renamed: Vec<_> = (0..bytes.len()).map(|id| (id < plan.inputs).then_some(id)).collect();
    for result in results {
        *result = *renamed[*result].get_or_insert_with(|| {
            plan.bytes.push(bytes[*result]);
            plan.bytes.len() - 1
        });
    }

    let mut last_use = vec![None; bytes.len()];
    for (at, step) in plan.steps.iter_mut().enumerate() {
        step.for_each_buffer(|id| last_use[*id] = renamed[*id].is_none().then_some(at));
    }
    let mut idle = BTreeSet::new();
    for (at, step) in plan.steps.iter_mut().enumerate() {
        let mut finished = Vec::new();
        step.for_each_buffer(|id| {
            let (need, ends_here) = (bytes[*id], last_use[*id] == Some(at));
            *id = *renamed[*id].get_or_insert_with(|| {
                // The smallest idle buffer that fits, or else the largest, grown.
                let reused =
                    idle.range((need, 0)..).next().or(idle.last()).copied().and_then(|entry| idle.take(&entry));
                let slot = reused.map_or(plan.bytes.len(), |(_, slot)| slot);
                plan.bytes.resize(plan.bytes.len().max(slot + 1), 0);
                plan.bytes[slot] = plan.bytes[slot].max(need);
                slot
            });
            finished.extend(ends_here.then_some(*id));
        });
        idle.extend(finished.into_iter().map(|slot| (plan.bytes[slot], slot)));
    }
}
