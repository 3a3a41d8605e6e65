//! Checks a plan before a back end trusts it. Kernels do not check their own accesses.

use super::form::{Access, Instr, Kernel};
use super::plan::{BufferId, Part, Plan, Rows, Step};
use crate::error::{Result, ensure};
use crate::view::View;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// Whether every plan is checked: in debug builds, and where `RGTENSOR_VERIFY` is 1.
pub fn is_verifying() -> bool {
    static IS_ON: LazyLock<bool> =
        LazyLock::new(|| cfg!(debug_assertions) || std::env::var("RGTENSOR_VERIFY").is_ok_and(|value| value == "1"));
    *IS_ON
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Read,
    Write,
    /// Reads and writes the same places.
    Change,
}

fn dense(buffer: BufferId, size: usize, elements: usize) -> Access {
    Access { buffer, size, view: View::contiguous(&[elements as i64]) }
}

fn kernel_accesses(kernel: &Kernel) -> Vec<(Access, Mode)> {
    let stores = kernel
        .stores
        .iter()
        .map(|store| (store.access.clone(), if store.accumulate { Mode::Change } else { Mode::Write }));
    let mut found: Vec<_> = stores.collect();
    for value in &kernel.values {
        match &value.instr {
            Instr::Load(access) => found.push((access.clone(), Mode::Read)),
            Instr::Product(operands, _) => found.extend(operands.iter().map(|operand| (operand.clone(), Mode::Read))),
            // The position is one more axis.
            Instr::Gather { access, stride, len, .. } => {
                let view = &access.view;
                let (shape, strides) = ([view.shape(), &[*len]].concat(), [view.strides(), &[*stride]].concat());
                let mask = view.mask().map(|mask| [mask, &[(0, *len)]].concat().into());
                found.push((
                    Access { view: View::new(shape.into(), strides.into(), view.offset(), mask), ..access.clone() },
                    Mode::Read,
                ));
            }
            _ => {}
        }
    }
    found
}

fn accesses(step: &Step) -> Vec<(Access, Mode)> {
    let whole = |rows: &Rows| dense(rows.buffer, rows.size, rows.count * rows.len);
    match step {
        Step::Fused(kernel) => kernel_accesses(kernel),
        Step::Scan { input, output, .. } | Step::Sort { gives_order: false, input, output, .. } => {
            vec![(whole(input), Mode::Read), (whole(&Rows { buffer: *output, ..*input }), Mode::Write)]
        }
        Step::Sort { input, output, .. } => {
            vec![(whole(input), Mode::Read), (whole(&Rows { buffer: *output, size: 4, ..*input }), Mode::Write)]
        }
        Step::Scatter { table, indices, updates, .. } => {
            let updates = Rows { buffer: *updates, count: indices.len, ..*table };
            vec![(whole(table), Mode::Change), (whole(indices), Mode::Read), (whole(&updates), Mode::Read)]
        }
        Step::PackedProduct(step) => {
            vec![
                (whole(&step.factors), Mode::Read),
                (step.weight_bytes(), Mode::Read),
                (whole(&step.results()), Mode::Write),
            ]
        }
        Step::Attention(step) => {
            let reads = step.operands.iter().chain(step.given()).map(|operand| (operand.clone(), Mode::Read));
            let write = |(buffer, elements)| (dense(buffer, 4, elements as usize), Mode::Write);
            reads.chain(step.outputs().into_iter().map(write)).collect()
        }
    }
}

/// The bytes that a store fills. Along an axis that it does not move on, it writes one place.
fn stored_bytes(access: &Access) -> usize {
    let view = &access.view;
    let extent = |axis: usize| if view.strides()[axis] == 0 { view.shape()[axis].min(1) } else { view.shape()[axis] };
    (0..view.rank()).map(extent).product::<i64>() as usize * access.size
}

impl Plan {
    /// Checks a plan in which each buffer holds one value. `results` outlive it, and it changes just the inputs in
    /// `overwritten`, which must be among the `donated`.
    pub fn verify(
        &self,
        scalars: usize,
        results: &[BufferId],
        donated: &[BufferId],
        overwritten: &[BufferId],
    ) -> Result<()> {
        ensure!(
            overwritten.iter().all(|input| donated.contains(input)),
            Runtime,
            "verifier: an input that was not donated is overwritten"
        );
        let mut filled: Vec<_> =
            self.bytes.iter().enumerate().map(|(id, &bytes)| if id < self.inputs { bytes } else { 0 }).collect();
        for (at, step) in self.steps.iter().enumerate() {
            if let Step::Fused(kernel) = step {
                let is_ordered = kernel
                    .values
                    .iter()
                    .enumerate()
                    .all(|(id, value)| value.instr.operands().iter().all(|&operand| operand < id));
                let is_given = kernel
                    .values
                    .iter()
                    .all(|value| !matches!(value.instr, Instr::Scalar(number) if number >= scalars));
                ensure!(is_ordered && is_given, Runtime, "verifier: step {at} uses a value that it does not have");
            }
            let accesses = accesses(step);
            for (access, mode) in &accesses {
                let (buffer, Some((low, high))) = (access.buffer, access.view.span()) else { continue };
                let is_inside =
                    low >= 0 && self.bytes.get(buffer).is_some_and(|&bytes| (high as usize + 1) * access.size <= bytes);
                ensure!(is_inside, Runtime, "verifier: step {at} reaches outside buffer {buffer}");
                let is_filled = filled[buffer] >= self.bytes[buffer];
                ensure!(
                    *mode == Mode::Write || is_filled,
                    Runtime,
                    "verifier: step {at} reads buffer {buffer} before it is written"
                );
                let may_write = buffer >= self.inputs || overwritten.contains(&buffer);
                ensure!(
                    *mode == Mode::Read || may_write,
                    Runtime,
                    "verifier: step {at} writes input {buffer}, which is not listed as overwritten"
                );
                let races = |(other, other_mode): &(Access, Mode)| {
                    *other_mode != Mode::Read && other.buffer == buffer && other != access
                };
                ensure!(
                    !accesses.iter().any(races),
                    Runtime,
                    "verifier: step {at} uses buffer {buffer} while it overwrites other places in it"
                );
            }
            accesses
                .iter()
                .filter(|access| access.1 == Mode::Write)
                .for_each(|(access, _)| filled[access.buffer] += stored_bytes(access));
        }
        for &result in results {
            ensure!(
                filled[result] >= self.bytes[result],
                Runtime,
                "verifier: the result in buffer {result} is not wholly written"
            );
            ensure!(
                result >= self.inputs || overwritten.contains(&result),
                Runtime,
                "verifier: a result shares the buffer of input {result}"
            );
        }
        Ok(())
    }

    /// Checks that `shared` is this plan with its values moved to buffers that they fit in, and in which none is
    /// overwritten while it is wanted. `results` pairs each one's buffer here with its buffer there.
    pub fn verify_sharing(&self, shared: &Plan, parts: &[Part], results: &[(BufferId, BufferId)]) -> Result<()> {
        let first_part = shared.bytes.len() - parts.len();
        let location =
            |id: BufferId| id.checked_sub(first_part).map_or((id, 0), |part| (parts[part].buffer, parts[part].start));
        // For each buffer of the shared plan, the values in it: by their first byte, their end and their own buffer.
        let mut tenants = FxHashMap::<BufferId, BTreeMap<usize, (usize, BufferId)>>::default();
        (0..self.inputs).for_each(|id| _ = tenants.entry(id).or_default().insert(0, (self.bytes[id], id)));
        let is_there =
            |tenants: &FxHashMap<BufferId, BTreeMap<usize, (usize, BufferId)>>, own: BufferId, moved: BufferId| {
                let (buffer, start) = location(moved);
                self.bytes[own] == 0
                    || tenants.get(&buffer).and_then(|here| here.get(&start)).is_some_and(|tenant| tenant.1 == own)
            };
        for (at, (step, moved_step)) in self.steps.iter().zip(&shared.steps).enumerate() {
            let pairs: Vec<_> = accesses(step)
                .into_iter()
                .zip(accesses(moved_step))
                .map(|(own, moved)| (own.0.buffer, moved.0.buffer, own.1))
                .collect();
            for &(own, moved, _) in pairs.iter().filter(|pair| pair.2 == Mode::Write && self.bytes[pair.0] > 0) {
                let (buffer, start) = location(moved);
                let (end, here) = (start + self.bytes[own], tenants.entry(buffer).or_default());
                ensure!(
                    end <= shared.bytes[buffer],
                    Runtime,
                    "verifier: step {at} writes a value that does not fit in buffer {buffer}"
                );
                here.retain(|&first, tenant| tenant.0 <= start || end <= first);
                here.insert(start, (end, own));
            }
            let is_intact = pairs.iter().all(|&(own, moved, _)| is_there(&tenants, own, moved));
            ensure!(is_intact, Runtime, "verifier: step {at} uses a value whose memory another has taken");
        }
        ensure!(
            results.iter().all(|&(own, moved)| is_there(&tenants, own, moved)),
            Runtime,
            "verifier: another value takes a result's memory"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scalar::{BinaryOp, Lane};

    fn reversed(buffer: BufferId) -> Access {
        Access { buffer, size: 4, view: View::new([8][..].into(), [-1][..].into(), 7, None) }
    }

    /// Reverses an input into a temporary, reverses that into another, and scans that into the result.
    fn sound() -> Plan {
        let reverse = |from, to| {
            let mut kernel = Kernel::over(&[8]);
            let value = kernel.load(reversed(from), Lane::F32);
            Step::Fused(kernel.storing(dense(to, 4, 8), value))
        };
        let input = Rows { buffer: 2, lane: Lane::F32, size: 4, count: 1, len: 8 };
        Plan {
            bytes: vec![32; 4],
            inputs: 1,
            steps: vec![reverse(0, 1), reverse(1, 2), Step::Scan { op: BinaryOp::Add, input, output: 3 }],
        }
    }

    fn kernel(plan: &mut Plan, at: usize) -> &mut Kernel {
        let Step::Fused(kernel) = &mut plan.steps[at] else { panic!("it is no kernel") };
        kernel
    }

    #[test]
    fn each_flaw_is_named() {
        type Flaw = fn(&mut Plan);
        let flaws: [(Flaw, &str); 9] = [
            (|plan| plan.bytes[0] = 28, "outside buffer 0"),
            (|plan| plan.bytes[3] = 28, "outside buffer 3"),
            (|plan| plan.steps.swap(0, 1), "before it is written"),
            (|plan| plan.bytes[1] = 36, "before it is written"),
            (|plan| kernel(plan, 1).stores[0].access.buffer = 1, "overwrites other places"),
            (|plan| kernel(plan, 1).stores[0].access.buffer = 0, "not listed as overwritten"),
            (|plan| kernel(plan, 0).values[0].instr = Instr::Scalar(0), "does not have"),
            (|plan| kernel(plan, 0).values[0].instr = Instr::Convert(0), "does not have"),
            (|plan| plan.steps.truncate(2), "not wholly written"),
        ];
        sound().verify(0, &[3], &[], &[]).unwrap();
        for (flaw, message) in flaws {
            let mut plan = sound();
            flaw(&mut plan);
            let found = plan.verify(0, &[3], &[], &[]).unwrap_err().to_string();
            assert!(found.contains(message), "{found}");
        }
        assert!(sound().verify(0, &[3], &[], &[0]).unwrap_err().to_string().contains("not donated"));
        assert!(sound().verify(0, &[0], &[0], &[]).unwrap_err().to_string().contains("shares the buffer"));
    }

    #[test]
    fn a_gather_may_reach_any_of_its_rows() {
        let mut plan = sound();
        let gather = |len| Instr::Gather {
            access: Access { view: View::uniform(&[8]), ..reversed(0) },
            stride: 2,
            len,
            position: 0,
        };
        let at = kernel(&mut plan, 0).push(gather(4), Lane::F32);
        plan.verify(0, &[3], &[], &[]).unwrap();
        kernel(&mut plan, 0).values[at].instr = gather(5);
        assert!(plan.verify(0, &[3], &[], &[]).is_err());
    }

    #[test]
    fn values_that_are_wanted_together_cannot_share_memory() {
        let check = |buffers: [BufferId; 4], start: usize| {
            let mut shared = Plan { bytes: vec![32, 64, 32, 32], ..sound() };
            shared.steps.iter_mut().for_each(|step| step.for_each_buffer(|id| *id = buffers[*id]));
            sound()
                .verify_sharing(&shared, &[Part { buffer: 1, start }], &[(3, buffers[3])])
                .map_err(|error| error.to_string())
        };
        check([0, 1, 2, 1], 0).unwrap();
        check([0, 1, 3, 2], 32).unwrap();
        assert!(check([0, 1, 1, 2], 0).unwrap_err().contains("another has taken"));
        assert!(check([0, 1, 3, 2], 16).unwrap_err().contains("another has taken"));
        assert!(check([0, 1, 3, 2], 48).unwrap_err().contains("does not fit"));
    }
}
