//! Lets writes happen in place, and temporaries share buffers when their lifetimes do not overlap.

use crate::kernel::{BufferId, Plan, Step};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

const ALIGNMENT: usize = 64;

/// A buffer that lies within another, from this byte.
pub struct Part {
    pub buffer: BufferId,
    pub start: usize,
}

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

/// A temporary in a shared buffer.
struct Tenant {
    steps: RangeInclusive<usize>,
    bytes: Range<usize>,
}

/// The first byte at which there is room for `need` bytes throughout these steps.
fn vacancy(tenants: &[Tenant], capacity: usize, steps: &RangeInclusive<usize>, need: usize) -> Option<usize> {
    let is_present = |tenant: &&Tenant| tenant.steps.start() <= steps.end() && steps.start() <= tenant.steps.end();
    let mut taken: Vec<_> = tenants.iter().filter(is_present).map(|tenant| &tenant.bytes).collect();
    taken.sort_unstable_by_key(|bytes| bytes.start);
    let start =
        taken.iter().fold(0, |start, bytes| if start + need <= bytes.start { start } else { start.max(bytes.end) });
    (start + need <= capacity).then_some(start)
}

/// Renumbers the plan's buffers, and the `results` that must outlive it. Temporaries are placed largest first, and if
/// `subdivides`, small ones may lie side by side in a large one's buffer. Returns those parts, which are numbered last.
pub(super) fn share<'a>(
    plan: &mut Plan,
    results: impl Iterator<Item = &'a mut BufferId>,
    subdivides: bool,
) -> Vec<Part> {
    let bytes = plan.bytes.clone();
    plan.bytes.truncate(plan.inputs);
    let mut renamed: Vec<_> = (0..bytes.len()).map(|id| (id < plan.inputs).then_some(id)).collect();
    for result in results {
        *result = *renamed[*result].get_or_insert_with(|| {
            plan.bytes.push(bytes[*result]);
            plan.bytes.len() - 1
        });
    }

    let mut lives = BTreeMap::<_, RangeInclusive<usize>>::new();
    for (at, step) in plan.steps.iter_mut().enumerate() {
        step.for_each_buffer(|id| {
            if renamed[*id].is_none() {
                lives.entry(*id).and_modify(|steps| *steps = *steps.start()..=at).or_insert(at..=at);
            }
        });
    }
    let mut lives = Vec::from_iter(lives);
    lives.sort_by_key(|(id, steps)| (Reverse(bytes[*id]), *steps.start()));
    let (first_shared, mut shared, mut parts) = (plan.bytes.len(), Vec::<Vec<Tenant>>::new(), Vec::new());
    for (id, steps) in lives {
        let need = bytes[id].max(1).next_multiple_of(ALIGNMENT);
        let found = shared.iter().enumerate().rev().find_map(|(slot, tenants)| {
            let start = vacancy(tenants, tenants[0].bytes.end, &steps, need);
            Some((slot, start.filter(|&start| subdivides || start == 0)?))
        });
        let (slot, start) = found.unwrap_or_else(|| {
            plan.bytes.push(need);
            shared.push(Vec::new());
            (shared.len() - 1, 0)
        });
        shared[slot].push(Tenant { steps, bytes: start..start + need });
        match start {
            0 => renamed[id] = Some(first_shared + slot),
            _ => parts.push((id, Part { buffer: first_shared + slot, start })),
        }
    }
    for &(id, _) in &parts {
        renamed[id] = Some(plan.bytes.len());
        plan.bytes.push(bytes[id]);
    }
    plan.steps.iter_mut().for_each(|step| step.for_each_buffer(|id| *id = renamed[*id].expect("each has a place")));
    parts.into_iter().map(|(_, part)| part).collect()
}
