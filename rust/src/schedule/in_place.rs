//! Lets a write change its table in place, where nothing reads the old one afterwards.

use crate::kernel::{BufferId, Plan, Step};
use rustc_hash::FxHashSet;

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
    let may_fail = plan.steps.iter().any(|step| matches!(step, Step::Sort { .. }));
    let donated: FxHashSet<_> = donated.iter().filter(|_| !may_fail).collect();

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
