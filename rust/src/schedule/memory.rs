//! Lets temporaries share buffers when their lifetimes do not overlap.

use crate::kernel::{BufferId, Plan};
use std::collections::BTreeSet;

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
                let reused = idle.range((need, 0)..).next().or(idle.last()).copied().and_then(|entry| idle.take(&entry));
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
