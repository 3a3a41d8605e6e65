//! Finds the parts of tensors' graphs that no gradient can use, and that are worth replacing by their values.

use super::Tensor;
use super::evaluation::needs_history;
use super::gradient::Token;
use crate::autodiff::gradient_sources;
use crate::error::Result;
use crate::graph::{NodeMap, Op, UOp, rebuild, toposort};
use crate::runtime;
use crate::storage::{Buffer, Placement};
use rustc_hash::{FxHashMap, FxHashSet};

/// About what a node takes in memory.
pub(super) const NODE_BYTES: usize = 512;
/// A lone expression over some data stays lazy. Only a loop leaves this many buffers behind.
const MIN_BUFFERS_TO_COMPUTE: usize = 8;

/// A set of tensors, by their ids.
#[derive(Clone, Copy, Default, PartialEq)]
enum Tensors {
    #[default]
    None,
    One(usize),
    Many,
}

impl Tensors {
    fn and(self, other: Tensors) -> Tensors {
        match (self, other) {
            (Tensors::None, set) | (set, Tensors::None) => set,
            _ if self == other => self,
            _ => Tensors::Many,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Facts {
    /// The references that the surveyed nodes and tensors account for.
    known_references: usize,
    /// The surveyed tensors whose value it is.
    value_of: Tensors,
    is_held_elsewhere: bool,
    /// Whether a gradient could be asked for at this very node, which must then stay as it is.
    is_target: bool,
    /// The tensors whose gradients could be asked for at it, or through it.
    leads_to: Tensors,
    /// The tensors from which a gradient would come to it.
    reached_from: Tensors,
    /// Whether it lies beneath a node that will stay, so that letting go of it frees nothing.
    stays: bool,
    waits_on_host: bool,
}

impl Facts {
    /// A tensor's gradient is taken at its latest value, so its own earlier ones do not count.
    fn carries_gradient(&self) -> bool {
        let is_own = matches!(self.leads_to, Tensors::One(_)) && self.leads_to == self.reached_from;
        self.reached_from != Tensors::None && self.leads_to != Tensors::None && !is_own
    }
}

/// The graphs beneath some tensors.
pub(super) struct Survey<'a> {
    order: Vec<&'a UOp>,
    facts: FxHashMap<usize, Facts>,
}

/// The ids of the nodes that may be built anew: tensors' values, and the nodes beneath them that gradients pass.
#[derive(Default)]
pub(super) struct Movable {
    roots: FxHashSet<usize>,
    beneath: FxHashSet<usize>,
}

impl<'a> Survey<'a> {
    pub fn of(roots: &'a [(Tensor, UOp)]) -> Survey<'a> {
        let order = toposort(roots.iter().map(|root| &root.1), |node| node.src());
        let mut facts = FxHashMap::<usize, Facts>::default();
        for source in order.iter().flat_map(|node| node.src()) {
            facts.entry(source.id()).or_default().known_references += 1;
        }
        for (tensor, node) in roots {
            let own = facts.entry(node.id()).or_default();
            // In its cell, and in the list.
            own.known_references += 2;
            own.value_of = own.value_of.and(Tensors::One(tensor.id()));
        }
        for node in &order {
            let mut own = facts[&node.id()];
            // Plans hold constants, and those keep no data alive.
            own.is_held_elsewhere =
                node.references() > own.known_references && *node.placement() != Placement::Anywhere;
            let at_node = match Token::of(node).and_then(Token::tensor) {
                _ if own.is_held_elsewhere || node.origin().is_some() => Tensors::Many,
                Some(tensor) => Tensors::One(tensor.id()).and(own.value_of),
                None => own.value_of,
            };
            own.is_target = at_node != Tensors::None;
            let sources = gradient_sources(node).iter().map(|source| facts[&source.id()].leads_to);
            own.leads_to = sources.fold(at_node, Tensors::and);
            let waits =
                matches!(node.op(), Op::HostCall(_)) || node.src().iter().any(|src| facts[&src.id()].waits_on_host);
            own.waits_on_host = waits && node.result().is_none();
            facts.insert(node.id(), own);
        }
        Survey { order, facts }
    }

    /// What may be built anew, and the nodes that are worth replacing by their values.
    pub fn findings(mut self) -> (Movable, Vec<&'a UOp>) {
        let (mut movable, mut ends) = (Movable::default(), Vec::new());
        for &node in self.order.iter().rev() {
            let mut own = self.facts[&node.id()];
            // Without an identity, a tensor's gradient is found by its node, so it cannot move once it has been used.
            let may_move =
                Token::of(node).and_then(Token::tensor).is_some_and(|tensor| own.value_of == Tensors::One(tensor.id()))
                    || (own.reached_from == Tensors::None && !own.is_held_elsewhere);
            let is_movable_root = own.value_of != Tensors::None && may_move && !needs_history(node);
            own.reached_from = if own.is_held_elsewhere { Tensors::Many } else { own.reached_from.and(own.value_of) };
            let is_fixed = own.is_held_elsewhere
                || own.value_of != Tensors::None
                || (own.carries_gradient() && (own.is_target || matches!(node.op(), Op::Loop(_) | Op::Result(_))));
            own.stays = !is_movable_root && (own.stays || is_fixed);
            movable.roots.extend(is_movable_root.then(|| node.id()));
            let is_reached = is_movable_root || (!own.stays && movable.beneath.remove(&node.id()));
            if is_reached && own.carries_gradient() {
                movable.beneath.extend((!is_movable_root).then(|| node.id()));
                movable.beneath.extend(node.src().iter().map(UOp::id));
            } else {
                movable.beneath.remove(&node.id());
                ends.extend(
                    (is_reached && !own.waits_on_host && *node.placement() != Placement::Anywhere).then_some(node),
                );
            }
            for source in node.src() {
                self.facts.entry(source.id()).and_modify(|source| source.stays |= own.stays);
            }
            for source in gradient_sources(node) {
                self.facts
                    .entry(source.id())
                    .and_modify(|source| source.reached_from = source.reached_from.and(own.reached_from));
            }
            // What gradients still pass is not freed, though its sources may be.
            own.stays |= is_reached && own.carries_gradient();
            self.facts.insert(node.id(), own);
        }
        ends.reverse();
        (movable, self.worth_replacing(&ends))
    }

    fn worth_replacing(&self, ends: &[&'a UOp]) -> Vec<&'a UOp> {
        let (mut seen, mut buffers) = (ends.iter().map(|node| node.id()).collect::<FxHashSet<_>>(), 0);
        let mut spent = Vec::new();
        for &end in ends {
            let (mut pending, mut freed) = (Vec::from_iter(end.src()), Vec::new());
            while let Some(node) = pending.pop() {
                if !self.facts[&node.id()].stays && seen.insert(node.id()) {
                    freed.extend(node.result().filter(|buffer| !buffer.is_shared()).map(Buffer::bytes));
                    pending.extend(node.src());
                }
            }
            let own_bytes = (end.numel().bounds().1 as usize).saturating_mul(end.dtype().size());
            let is_worthwhile = match runtime::evaluated(end) {
                Some(buffer) => !freed.is_empty() && !buffer.is_shared(),
                None => freed.iter().map(|bytes| bytes + NODE_BYTES).sum::<usize>() / 2 > own_bytes,
            };
            if is_worthwhile {
                buffers += freed.len();
                spent.push(end);
            }
        }
        spent.retain(|node| buffers >= MIN_BUFFERS_TO_COMPUTE || runtime::evaluated(node).is_some());
        spent
    }
}

impl Movable {
    pub fn has_root(&self, node: &UOp) -> bool {
        self.roots.contains(&node.id())
    }

    /// The root, built anew on the data that replaces parts of its graph.
    pub fn with_data(&self, root: &UOp, data: &NodeMap<UOp>) -> Result<UOp> {
        if let Some(found) = data.get(root) {
            // A leaf can stand for one tensor alone.
            return UOp::from_buffer(found.result().expect("it is data").clone(), root.dtype(), root.shape());
        }
        let leaf = |node: &UOp| {
            let is_kept = node != root && !self.beneath.contains(&node.id());
            let found = data.get(node).filter(|_| !self.roots.contains(&node.id()));
            Ok(is_kept.then(|| found.unwrap_or(node).clone()))
        };
        let built = rebuild([root], leaf, |node, src| {
            let same = node.with_sources(src)?;
            node.result().filter(|_| same != *node).into_iter().for_each(|buffer| same.set_results([buffer.clone()]));
            Ok(same)
        })?;
        Ok(built[0].clone())
    }
}
