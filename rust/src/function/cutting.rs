//! Cuts a function into stages.
//!
//! Work goes in rounds. A barrier's round is one more than that of the latest barrier that it depends on. Each round
//! runs a plan on each device, for all that its barriers read, and then those barriers. A last round makes the results.

use super::form::{Builder, Entry, EntryId, Function, Input, Place};
use super::stages::{Slot, Stage, Stages, Work};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Op, UOp};
use crate::storage::Device;
use crate::view::Ints;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::BTreeMap;

/// An expression that is far larger than what it is made from is computed again in each round that reads it, until it
/// is this many operations deep.
const MAX_REPEATED_DEPTH: u32 = 16;

/// A round, and a device's position in the list of those that the function uses.
type Site = (usize, usize);

struct Cutter<'a> {
    function: &'a Function,
    nodes: Vec<UOp>,
    devices: Vec<Device>,
    /// For each entry, where it is read, and whether it must be in a buffer of its own there.
    demands: Vec<SmallVec<[(Site, bool); 1]>>,
    /// For each site, the entries that its plan computes, last first, and whether each is a result of that plan.
    members: BTreeMap<Site, Vec<(EntryId, bool)>>,
    /// By the entry and the device's position.
    slot_of: FxHashMap<(EntryId, usize), Slot>,
    /// The slots that each barrier has filled.
    filled_by: FxHashMap<EntryId, Vec<Slot>>,
    stages: Stages,
}

impl Stages {
    pub fn of(function: &Function, device: Device) -> Result<Stages> {
        let nodes = function.nodes(
            |number, input| UOp::param(number, input.dtype, input.shape()),
            |op, src| UOp::new(op.clone(), src),
        )?;
        let slots = function.inputs.iter().map(|input| Input { place: input.place.or(Some(device)), ..input.clone() });
        let mut cutter = Cutter {
            function,
            demands: vec![SmallVec::new(); nodes.len()],
            nodes,
            devices: vec![device],
            members: BTreeMap::new(),
            slot_of: FxHashMap::default(),
            filled_by: FxHashMap::default(),
            stages: Stages { list: Vec::new(), slots: slots.collect(), results: Vec::new() },
        };
        let rounds = rounds(function);
        let last_round = rounds.iter().max().map_or(0, |latest| latest + 1);
        for &(entry, place) in &function.results {
            // A result never shares an input's buffer.
            let is_input = matches!(function.entries[cutter.keeper(entry) as usize], Entry::Input(_));
            cutter.demand_stored(entry, last_round, place, is_input);
        }
        let barriers = cutter.spread_demands(&rounds);
        cutter.list_stages(barriers, last_round)?;
        let mut stages = cutter.stages;
        stages.mark_last_reads();
        Ok(stages)
    }

    fn mark_last_reads(&mut self) {
        let mut is_read_later = vec![false; self.slots.len()];
        self.results.iter().for_each(|&slot| is_read_later[slot] = true);
        for (slot, is_last) in self.list.iter_mut().rev().flat_map(|stage| stage.reads.iter_mut().rev()) {
            *is_last = !std::mem::replace(&mut is_read_later[*slot], true);
        }
    }
}

/// For each entry, the round of the latest barrier at it or beneath it, or 0.
fn rounds(function: &Function) -> Vec<usize> {
    let (mut rounds, mut latest_call) = (Vec::<usize>::new(), 0);
    for entry in &function.entries {
        let mut round = entry.sources().iter().map(|&source| rounds[source as usize]).max().unwrap_or(0);
        round += usize::from(entry.is_barrier());
        // Other processes wait on calls, so those keep their order.
        if matches!(entry, Entry::Call { .. }) {
            round = round.max(latest_call);
            latest_call = round;
        }
        rounds.push(round);
    }
    rounds
}

/// Whether each node is better computed again than stored.
fn repeatable(function: &Function, nodes: &[UOp]) -> Vec<bool> {
    #[derive(Clone, Copy)]
    struct Facts {
        is_repeatable: bool,
        /// The elements of the largest stored array that it is made from, and its depth above that.
        largest: i64,
        depth: u32,
    }
    let mut facts = Vec::<Facts>::new();
    for (entry, node) in function.entries.iter().zip(nodes) {
        let beneath = || entry.sources().iter().map(|&source| facts[source as usize]);
        let size = node.numel().bounds().1;
        let largest = beneath().map(|source| source.largest).max().unwrap_or(0);
        let depth = beneath().map(|source| source.depth).max().unwrap_or(0);
        let repeated = |depth| Facts { is_repeatable: true, largest, depth };
        facts.push(match entry {
            Entry::Scalar(_) => repeated(0),
            Entry::Node(op, sources) if op.is_movement() || sources.is_empty() => repeated(depth),
            Entry::Node(op, _) if op.is_elementwise() && size > 2 * largest && depth < MAX_REPEATED_DEPTH => {
                repeated(depth + 1)
            }
            _ => Facts { is_repeatable: false, largest: size, depth: 0 },
        });
    }
    facts.into_iter().map(|own| own.is_repeatable).collect()
}

impl Cutter<'_> {
    fn device_number(&mut self, place: Place) -> usize {
        let device = place.unwrap_or(self.devices[0]);
        self.devices.iter().position(|&known| known == device).unwrap_or_else(|| {
            self.devices.push(device);
            self.devices.len() - 1
        })
    }

    /// The entry whose buffer will serve for this one, which has the same bytes.
    fn keeper(&self, mut entry: EntryId) -> EntryId {
        while let Entry::Node(Op::Reshape(_), sources) = &self.function.entries[entry as usize] {
            entry = sources[0];
        }
        entry
    }

    fn is_part(&self, entry: EntryId) -> bool {
        let keeper = &self.function.entries[self.keeper(entry) as usize];
        matches!(*keeper, Entry::Input(number) if self.function.inputs[number].is_part)
    }

    /// With `copies`, even an input is given a buffer of its own.
    fn demand_stored(&mut self, entry: EntryId, round: usize, place: Place, copies: bool) {
        let (keeper, site) = (self.keeper(entry), (round, self.device_number(place)));
        let is_computed = matches!(self.function.entries[keeper as usize], Entry::Node(..) | Entry::Scalar(_));
        self.demands[keeper as usize].push((site, is_computed || copies));
    }

    /// A barrier's sources, each with where it is read and whether it must be the whole of a buffer.
    fn barrier_sources(&self, entry: EntryId) -> Vec<(EntryId, Place, bool)> {
        match &self.function.entries[entry as usize] {
            Entry::Copy { source, from, .. } => vec![(*source, *from, true)],
            Entry::Call { source, result, .. } => vec![(*source, result.place, true)],
            Entry::Loop(looped, sources) => {
                sources.iter().enumerate().map(|(at, &source)| (source, looped.place, at < looped.carried)).collect()
            }
            Entry::Shader(_, sources, place) | Entry::Library(_, sources, place) => {
                sources.iter().map(|&source| (source, *place, true)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Gives each entry its sites, from the last to the first. Returns the barriers that are needed, with their rounds.
    fn spread_demands(&mut self, rounds: &[usize]) -> Vec<(usize, EntryId)> {
        let (function, mut barriers) = (self.function, Vec::new());
        let is_repeatable = repeatable(function, &self.nodes);
        for (at, entry) in function.entries.iter().enumerate().rev() {
            let (id, mut demands) = (at as EntryId, std::mem::take(&mut self.demands[at]));
            // For each site, a demand for a buffer comes first, and stands for the others.
            demands.sort_unstable_by_key(|&(site, is_stored)| (site, !is_stored));
            demands.dedup_by_key(|demand| demand.0);
            match entry {
                _ if demands.is_empty() && !matches!(entry, Entry::Call { .. }) => {}
                // A barrier runs where it must, so any site will do to say that it is needed.
                Entry::Result(barrier, _) => self.demands[*barrier as usize].push(((0, 0), false)),
                Entry::Input(_) => demands
                    .iter()
                    .filter(|demand| demand.1)
                    .for_each(|demand| self.members.entry(demand.0).or_default().push((id, true))),
                Entry::Node(..) | Entry::Scalar(_) => {
                    let mut stored_on = SmallVec::<[usize; 2]>::new();
                    for (position, &(site, is_stored)) in demands.iter().enumerate() {
                        if stored_on.contains(&site.1) {
                            continue;
                        }
                        let is_read_later = demands[position + 1..].iter().any(|later| later.0.1 == site.1);
                        let is_result = is_stored || (is_read_later && !is_repeatable[at]);
                        stored_on.extend(is_result.then_some(site.1));
                        self.members.entry(site).or_default().push((id, is_result));
                        entry.sources().iter().for_each(|&source| self.demands[source as usize].push((site, false)));
                    }
                }
                _ => {
                    barriers.push((rounds[at], id));
                    for (source, place, is_whole) in self.barrier_sources(id) {
                        self.demand_stored(source, rounds[at], place, is_whole && self.is_part(source));
                    }
                }
            }
        }
        barriers.sort_unstable();
        barriers
    }

    fn list_stages(&mut self, barriers: Vec<(usize, EntryId)>, last_round: usize) -> Result<()> {
        let (mut members, mut barriers) =
            (std::mem::take(&mut self.members).into_iter().peekable(), barriers.into_iter().peekable());

        let kept: FxHashMap<_, _> = self.function.kept.iter().copied().zip(0..).collect();
        for round in 0..=last_round {
            while let Some(((_, device), entries)) = members.next_if(|(site, _)| site.0 == round) {
                self.plan(device, &entries, &kept)?;
            }
            while let Some((_, barrier)) = barriers.next_if(|barrier| barrier.0 == round) {
                let writes = self.barrier(barrier)?;
                self.filled_by.insert(barrier, writes);
            }
        }
        for &(entry, place) in &self.function.results {
            let device = self.device_number(place);
            let slot = self.slot(self.keeper(entry), device)?;
            self.stages.results.push(slot);
        }
        Ok(())
    }

    fn new_slot(&mut self, entry: EntryId, device: usize) -> Result<Slot> {
        let node = &self.nodes[entry as usize];
        Ok(self.slot_for((node.dtype(), node.sizes()?), device))
    }

    fn slot_for(&mut self, (dtype, sizes): (DType, Ints), device: usize) -> Slot {
        self.stages.slots.push(Input { place: Some(self.devices[device]), ..Input::whole(dtype, sizes) });
        self.stages.slots.len() - 1
    }

    fn push(&mut self, work: Work, device: usize, reads: Vec<Slot>, writes: Vec<Slot>) {
        let reads = reads.into_iter().map(|slot| (slot, false)).collect();
        self.stages.list.push(Stage { work, device: self.devices[device], reads, writes });
    }

    /// Where an entry that has been stored is, on this device.
    fn slot(&mut self, entry: EntryId, device: usize) -> Result<Slot> {
        if let Some(&slot) = self.slot_of.get(&(entry, device)) {
            return Ok(slot);
        }
        let own = match self.function.entries[entry as usize] {
            Entry::Input(number) => number,
            Entry::Result(barrier, index) => self.filled_by[&barrier][index],
            _ => self.filled_by[&entry][0],
        };
        if self.stages.slots[own].place == Some(self.devices[device]) {
            return Ok(own);
        }
        // A value that has no device of its own has been computed on another.
        let copy = self.new_slot(entry, device)?;
        self.push(Work::Copy, device, vec![own], vec![copy]);
        self.slot_of.insert((entry, device), copy);
        Ok(copy)
    }

    fn plan(&mut self, device: usize, entries: &[(EntryId, bool)], kept_at: &FxHashMap<EntryId, usize>) -> Result<()> {
        let (function, mut own) = (self.function, Builder::default());
        let (mut reads, mut scalars, mut kept, mut results) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut renamed = FxHashMap::<EntryId, EntryId>::default();
        for &(id, is_result) in entries.iter().rev() {
            let entry = &function.entries[id as usize];
            let stored = if let Entry::Input(_) = entry { std::slice::from_ref(&id) } else { entry.sources() };
            for &source in stored {
                if let std::collections::hash_map::Entry::Vacant(vacant) = renamed.entry(source) {
                    reads.push(self.slot(source, device)?);
                    let node = &self.nodes[source as usize];
                    vacant.insert(own.input(Input::whole(node.dtype(), node.sizes()?)));
                }
            }
            let new = match entry {
                Entry::Node(op, sources) => {
                    own.push(Entry::Node(op.clone(), sources.iter().map(|source| renamed[source]).collect()))
                }
                Entry::Scalar(number) => {
                    scalars.push(*number);
                    own.scalar(function.scalars[*number])
                }
                _ => renamed[&id],
            };
            renamed.insert(id, new);
            if is_result {
                own.results.push((new, None));
                results.push(id);
            }
            if let Some(&position) = kept_at.get(&id) {
                own.kept.push(new);
                kept.push(position);
            }
        }
        let writes = results.iter().map(|&id| self.new_slot(id, device)).collect::<Result<Vec<_>>>()?;
        self.slot_of.extend(results.iter().map(|&id| (id, device)).zip(writes.iter().copied()));
        self.push(Work::Plan { function: own.finish(), scalars, kept }, device, reads, writes);
        Ok(())
    }

    /// Returns the slots that it fills.
    fn barrier(&mut self, id: EntryId) -> Result<Vec<Slot>> {
        let mut reads = Vec::new();
        for (source, place, _) in self.barrier_sources(id) {
            let device = self.device_number(place);
            reads.push(self.slot(self.keeper(source), device)?);
        }
        let (work, place, like) = match &self.function.entries[id as usize] {
            Entry::Loop(looped, sources) => (Work::Loop(looped.clone()), looped.place, &sources[..looped.carried]),
            Entry::Call { number, result, .. } => (Work::Call(*number), result.place, std::slice::from_ref(&id)),
            Entry::Copy { to, .. } => (Work::Copy, *to, std::slice::from_ref(&id)),
            Entry::Shader(shader, _, place) => (Work::Shader(shader.clone()), *place, &[][..]),
            Entry::Library(routine, _, place) => {
                let form = |source: &UOp| Ok(Input::whole(source.dtype(), source.sizes()?));
                let sources = self.nodes[id as usize].src().iter().map(form).collect::<Result<_>>()?;
                (Work::Library(*routine, sources), *place, &[][..])
            }
            _ => unreachable!("it is a barrier"),
        };
        let device = self.device_number(place);
        let writes = match &work {
            Work::Shader(shader) => shader.results.iter().map(|form| self.slot_for(form.clone(), device)).collect(),
            Work::Library(routine, _) => {
                let forms = routine.results_for(self.nodes[id as usize].src())?.into_iter();
                let fixed = forms.map(|(dtype, shape)| (dtype, shape.iter().map(|size| size.bounds().1).collect()));
                fixed.map(|form| self.slot_for(form, device)).collect()
            }
            _ => like.iter().map(|&entry| self.new_slot(entry, device)).collect::<Result<Vec<_>>>()?,
        };
        self.push(work, device, reads, writes.clone());
        Ok(writes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scalar::UnaryOp;

    /// `exp(x)` is both sent to another device and negated there and here.
    fn two_devices() -> Stages {
        let (mut function, other) = (Builder::default(), Some(Device { index: 1, ..Device::CPU }));
        let x = function.input(Input::whole(DType::Float32, [4][..].into()));
        let grown = function.node(Op::Unary(UnaryOp::Exp), &[x]);
        let sent = function.push(Entry::Copy { source: grown, from: None, to: other });
        for (source, place) in [(grown, None), (sent, other)] {
            let negated = function.node(Op::Unary(UnaryOp::Neg), &[source]);
            function.results.push((negated, place));
        }
        Stages::of(&function.finish(), Device::CPU).unwrap()
    }

    #[test]
    fn a_value_that_two_rounds_read_is_computed_once() {
        let stages = two_devices();
        let size = |stage: &Stage| if let Work::Plan { function, .. } = &stage.work { function.size() } else { 0 };
        assert_eq!(stages.list.iter().map(size).collect::<Vec<_>>(), [2, 0, 2, 2]);
        stages.verify(1).unwrap();
    }

    #[test]
    fn broken_stages_are_refused() {
        type Flaw = fn(&mut Stages);
        let flaws: [(Flaw, &str); 4] = [
            (|stages| stages.list.swap(0, 1), "empty slot"),
            (|stages| stages.list[1].reads[0].1 = true, "empty slot"),
            (|stages| stages.list[3].device = Device::CPU, "cannot take"),
            (|stages| stages.list.truncate(3), "result"),
        ];
        for (flaw, message) in flaws {
            let mut stages = two_devices();
            flaw(&mut stages);
            assert!(stages.verify(1).unwrap_err().to_string().contains(message), "{message}");
        }
    }
}
