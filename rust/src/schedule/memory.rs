//! Lets temporaries share buffers when their lifetimes do not overlap.

use crate::kernel::{BufferId, Part, Plan};
use smallvec::SmallVec;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

const ALIGNMENT: usize = 64;
/// A gap is sought in this many larger buffers, while they have fewer tenants than this. That keeps planning linear.
const MAX_SEARCHED: usize = 256;

/// A temporary, and the steps from its first use to its last.
type Life = (BufferId, RangeInclusive<usize>);

/// A temporary in a shared buffer.
struct Tenant {
    steps: RangeInclusive<usize>,
    bytes: Range<usize>,
}

/// The first byte of a buffer at which there is room for `need` bytes throughout these steps.
fn vacancy(tenants: &[Tenant], steps: &RangeInclusive<usize>, need: usize) -> Option<usize> {
    let is_present = |tenant: &&Tenant| tenant.steps.start() <= steps.end() && steps.start() <= tenant.steps.end();
    let mut taken: SmallVec<[_; 8]> = tenants.iter().filter(is_present).map(|tenant| &tenant.bytes).collect();
    taken.sort_unstable_by_key(|bytes| bytes.start);
    let start =
        taken.iter().fold(0, |start, bytes| if start + need <= bytes.start { start } else { start.max(bytes.end) });
    (start + need <= tenants[0].bytes.end).then_some(start)
}

/// The buffers that temporaries share. Each has the size of its first tenant.
#[derive(Default)]
struct Shared {
    buffers: Vec<Vec<Tenant>>,
    /// How many of them, from the first, are larger than what is now being placed.
    larger: usize,
    /// The buffers of just that size, each after the last step that uses it.
    equal: BTreeSet<(usize, usize)>,
}

impl Shared {
    /// Finds each temporary a buffer and a start. They all have this size, and come in order of their first steps.
    fn place(&mut self, need: usize, lives: &[Life], subdivides: bool) -> Vec<(usize, usize)> {
        (self.larger, self.equal) = (self.buffers.len(), BTreeSet::new());
        lives.iter().map(|(_, steps)| self.place_one(need, steps, subdivides)).collect()
    }

    fn place_one(&mut self, need: usize, steps: &RangeInclusive<usize>, subdivides: bool) -> (usize, usize) {
        // The one that was freed last is the likeliest to be in cache.
        let is_result = *steps.end() == usize::MAX;
        let (buffer, start) = if let Some(&freed) = self.equal.range(..(*steps.start(), 0)).next_back() {
            self.equal.remove(&freed);
            (freed.1, 0)
        } else if let Some(gap) = self.gap(need, steps, subdivides).filter(|_| !is_result) {
            gap
        } else {
            self.buffers.push(Vec::new());
            (self.buffers.len() - 1, 0)
        };
        if buffer >= self.larger {
            self.equal.insert((*steps.end(), buffer));
        }
        self.buffers[buffer].push(Tenant { steps: steps.clone(), bytes: start..start + need });
        (buffer, start)
    }

    fn gap(&self, need: usize, steps: &RangeInclusive<usize>, subdivides: bool) -> Option<(usize, usize)> {
        let nearest = self.buffers[..self.larger].iter().enumerate().rev().take(MAX_SEARCHED);
        nearest.filter(|(_, tenants)| tenants.len() < MAX_SEARCHED).find_map(|(buffer, tenants)| {
            Some((buffer, vacancy(tenants, steps, need).filter(|&start| subdivides || start == 0)?))
        })
    }
}

/// Renumbers the plan's buffers, and the `results` that must outlive it. Temporaries are placed largest first, and if
/// `subdivides`, small ones may lie side by side in a large one's buffer, or in a result's until that is written.
/// Returns those parts, which are numbered last.
pub(super) fn share<'a>(
    plan: &mut Plan,
    results: impl Iterator<Item = &'a mut BufferId>,
    subdivides: bool,
) -> Vec<Part> {
    let bytes = plan.bytes.clone();
    plan.bytes.truncate(plan.inputs);
    let mut renamed: Vec<_> = (0..bytes.len()).map(|id| (id < plan.inputs).then_some(id)).collect();
    let mut lives = BTreeMap::<_, RangeInclusive<usize>>::new();
    for (at, step) in plan.steps.iter_mut().enumerate() {
        step.for_each_buffer(|id| {
            if renamed[*id].is_none() {
                lives.entry(*id).and_modify(|steps| *steps = *steps.start()..=at).or_insert(at..=at);
            }
        });
    }
    let results = Vec::from_iter(results);
    for &&mut result in &results {
        // A result has a buffer of just its size.
        match lives
            .get_mut(&result)
            .filter(|_| subdivides && bytes[result] > 0 && bytes[result].is_multiple_of(ALIGNMENT))
        {
            Some(steps) => *steps = *steps.start()..=usize::MAX,
            None if renamed[result].is_none() => {
                lives.remove(&result);
                renamed[result] = Some(plan.bytes.len());
                plan.bytes.push(bytes[result]);
            }
            None => {}
        }
    }
    let mut lives = Vec::from_iter(lives);
    let need = |life: &Life| bytes[life.0].max(1).next_multiple_of(ALIGNMENT);
    lives.sort_by_key(|life| (Reverse(need(life)), *life.1.start()));
    let (first_shared, mut shared, mut parts) = (plan.bytes.len(), Shared::default(), Vec::new());
    for alike in lives.chunk_by(|a, b| need(a) == need(b)) {
        for (&(id, _), (buffer, start)) in alike.iter().zip(shared.place(need(&alike[0]), alike, subdivides)) {
            match start {
                0 => renamed[id] = Some(first_shared + buffer),
                _ => parts.push((id, Part { buffer: first_shared + buffer, start })),
            }
        }
    }
    plan.bytes.extend(shared.buffers.iter().map(|tenants| tenants[0].bytes.end));
    for &(id, _) in &parts {
        renamed[id] = Some(plan.bytes.len());
        plan.bytes.push(bytes[id]);
    }
    plan.steps.iter_mut().for_each(|step| step.for_each_buffer(|id| *id = renamed[*id].expect("each has a place")));
    results.into_iter().for_each(|result| *result = renamed[*result].expect("each has a place"));
    parts.into_iter().map(|(_, part)| part).collect()
}
