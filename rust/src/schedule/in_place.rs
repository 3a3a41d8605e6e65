//! Lets a step write over a value that nothing reads afterwards.

use crate::kernel::{Access, BufferId, Instr, Kernel, Plan, Step, Store, ValueId};
use crate::scalar::{BinaryOp, UnaryOp};
use rustc_hash::FxHashSet;

/// To overwrite a smaller input would save less than it costs: such a plan cannot be interrupted, and needs a twin for
/// when the input is still wanted.
const MIN_INPUT_BYTES: usize = 16 << 10;

/// A step that copies a whole table, for the step after it to write part of the copy.
pub(super) struct TableCopy {
    /// Counting this one.
    pub steps_to_end: usize,
    pub from: BufferId,
    pub to: BufferId,
}

/// Values that move into the buffers of others.
struct Moves<'a> {
    results: Vec<&'a mut BufferId>,
    inputs: usize,
    donated: FxHashSet<BufferId>,
    last_use: Vec<usize>,
    renamed: Vec<BufferId>,
    overwritten: Vec<BufferId>,
}

impl<'a> Moves<'a> {
    fn new(plan: &mut Plan, donated: &[BufferId], results: Vec<&'a mut BufferId>) -> Moves<'a> {
        let mut last_use = vec![0; plan.bytes.len()];
        for (at, step) in plan.steps.iter_mut().enumerate() {
            step.for_each_buffer(|id| last_use[*id] = at);
        }
        results.iter().for_each(|result| last_use[**result] = usize::MAX);
        let (donated, renamed) = (donated.iter().copied().collect(), (0..plan.bytes.len()).collect());
        Moves { results, inputs: plan.inputs, donated, last_use, renamed, overwritten: Vec::new() }
    }

    fn dies_in(&self, step: usize, buffer: BufferId) -> bool {
        self.last_use[buffer] == step && (buffer >= self.inputs || self.donated.contains(&buffer))
    }

    fn take_over(&mut self, from: BufferId, to: BufferId) {
        (self.renamed[to], self.last_use[from]) = (self.renamed[from], usize::MAX);
        self.overwritten.extend((from < self.inputs).then_some(from));
    }

    /// Returns the inputs that are overwritten.
    fn finish(self, plan: &mut Plan) -> Vec<BufferId> {
        plan.steps.iter_mut().for_each(|step| step.for_each_buffer(|id| *id = self.renamed[*id]));
        self.results.into_iter().for_each(|result| *result = self.renamed[*result]);
        self.overwritten
    }
}

/// Drops each copy, listed last first, that is the final use of its source. Returns the inputs that this overwrites.
pub(super) fn drop_copies(
    plan: &mut Plan,
    copies: &[TableCopy],
    donated: &[BufferId],
    results: Vec<&mut BufferId>,
) -> Vec<BufferId> {
    if copies.is_empty() {
        return Vec::new();
    }
    let (mut moves, mut is_dropped) = (Moves::new(plan, donated, results), vec![false; plan.steps.len()]);
    for &TableCopy { steps_to_end, from, to } in copies.iter().rev() {
        let at = plan.steps.len() - steps_to_end;
        if moves.dies_in(at, from) {
            moves.take_over(from, to);
            is_dropped[at] = true;
        }
    }
    let mut is_dropped = is_dropped.into_iter();
    plan.steps.retain(|_| is_dropped.next() == Some(false));
    moves.finish(plan)
}

/// Machine code may give up on these halfway, to have the kernel run anew, and so is not used for one that is in place.
fn has_rare_cases(kernel: &Kernel) -> bool {
    use BinaryOp::*;
    kernel.values.iter().any(|value| match value.instr {
        Instr::Unary(UnaryOp::Sin | UnaryOp::Cos, _) | Instr::Binary(Pow | FloorDiv | FloorMod | CDiv | CMod, ..) => {
            true
        }
        Instr::Convert(x) => {
            let from = kernel.values[x].lane;
            from.is_float() != value.lane.is_float() && (from.is_float() || from.size() == 8)
        }
        _ => false,
    })
}

/// Whether the store is in the last pass, where every way from the load to a store goes through this one's value.
/// However a back end orders its work, it has then done with an element before it overwrites that.
fn is_used_up_by(kernel: &Kernel, load: ValueId, store: &Store) -> bool {
    // A row that fits in a tile has one pass, in the order of the values. So only an earlier reduction is sure to
    // have ended.
    let has_ended = |id: ValueId| id < store.value && matches!(kernel.values[id].instr, Instr::Reduce(..));
    let follow = |id: ValueId| id != store.value && !has_ended(id);
    let (passes, stored) = (kernel.passes_before(), kernel.stores.iter().map(|store| store.value));
    load != store.value
        && passes.iter().all(|&pass| pass <= passes[store.value])
        && !kernel.needed_for(stored, follow).contains(&load)
}

/// Lets a kernel store each element of a value where it has just read that of another. Returns the inputs overwritten.
pub(super) fn store_over_operands(plan: &mut Plan, donated: &[BufferId], results: Vec<&mut BufferId>) -> Vec<BufferId> {
    let mut moves = Moves::new(plan, donated, results);
    let mut is_started = Vec::from_iter((0..plan.bytes.len()).map(|id| id < plan.inputs));
    for (at, step) in plan.steps.iter_mut().enumerate() {
        let mut mentions = Vec::new();
        step.for_each_buffer(|id| mentions.push(*id));
        let is_alone = |access: &Access| mentions.iter().filter(|&&id| id == access.buffer).count() == 1;
        if let Step::Fused(kernel) = step
            && !has_rare_cases(kernel)
        {
            let points = if kernel.product().is_some() { kernel.rows() } else { kernel.rows() * kernel.row_len() };
            for store in kernel.stores.iter().filter(|store| !store.accumulate && !is_started[store.access.buffer]) {
                let (to, bytes) = (&store.access, plan.bytes[store.access.buffer]);
                let suits = |(id, from): &(ValueId, &Access)| {
                    (from.size, &from.view, plan.bytes[from.buffer]) == (to.size, &to.view, bytes)
                        && (from.buffer >= plan.inputs || bytes >= MIN_INPUT_BYTES)
                        && moves.dies_in(at, from.buffer)
                        && is_alone(from)
                        && is_used_up_by(kernel, *id, store)
                };
                let loads = kernel.values.iter().enumerate().filter_map(|(id, value)| match &value.instr {
                    Instr::Load(access) => Some((id, access)),
                    _ => None,
                });
                // An input is held until the plan ends, and a temporary is not, so it is the better one to take.
                let found = loads.filter(suits).map(|load| load.1.buffer).min_by_key(|&from| moves.renamed[from]);
                if let Some(from) = found.filter(|_| points as usize * to.size == bytes && is_alone(to)) {
                    moves.take_over(from, to.buffer);
                }
            }
        }
        step.written().into_iter().for_each(|id| is_started[id] = true);
    }
    moves.finish(plan)
}
