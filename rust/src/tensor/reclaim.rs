//! Frees the data that only a tensor's history keeps alive, where no gradient can use that history.
//!
//! A node never lets go of its sources, so a detached loss, a running total or a moving average would hold every
//! earlier step. When memory has grown, each thread looks through the tensors that it has made or written, and puts
//! data in place of such parts of their graphs. Values and gradients stay as they were.

use super::evaluation::needs_history;
use super::gradient::Token;
use super::{Cell, Source, Tensor, scope};
use crate::autodiff::gradient_sources;
use crate::error::{Error, Result};
use crate::graph::{NodeMap, Op, UOp, rebuild, toposort};
use crate::runtime::{self, Settings};
use crate::storage::{Buffer, Placement, live_bytes};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::sync::{Arc, Weak};

/// Memory may grow by a quarter, and by this much more, before the next search.
const SLACK_BYTES: usize = 1 << 20;
const NODE_BYTES: usize = 512;
/// A lone expression over some data stays lazy. Only a loop leaves this many buffers behind.
const MIN_BUFFERS_TO_COMPUTE: usize = 8;
/// Enough evaluations for one turn of a loop, and a history that is longer than one expression's.
const ALERT_EVALUATIONS: u32 = 32;
const LONG_BACKLOG: u32 = 48;

#[derive(Default)]
struct Watch {
    cells: Vec<Weak<Mutex<Cell>>>,
    /// The next search is due when more bytes than this are in use.
    mark: usize,
    /// For how many more evaluations a detached value is computed before its first use: see [`may_settle`].
    alert: u32,
}

thread_local!(static WATCH: RefCell<Watch> = RefCell::default());

impl Watch {
    fn prune(&mut self) {
        let mut seen = FxHashSet::default();
        self.cells.retain(|cell| cell.strong_count() > 0 && seen.insert(cell.as_ptr()));
    }
}

pub(super) fn watch(tensor: &Tensor) {
    WATCH.with_borrow_mut(|watch| {
        if watch.cells.len() == watch.cells.capacity() {
            watch.prune();
            watch.cells.reserve(watch.cells.len() + 64);
        }
        watch.cells.push(Arc::downgrade(&tensor.0));
    });
}

fn bytes_in_use() -> usize {
    live_bytes() + NODE_BYTES * UOp::live_count()
}

pub fn is_due() -> bool {
    let used = bytes_in_use();
    let has_grown = WATCH.with_borrow_mut(|watch| {
        watch.mark = watch.mark.min(2 * used + SLACK_BYTES);
        used > watch.mark
    });
    has_grown && !scope::is_tracing()
}

/// Follows each evaluation. Fails only if it is interrupted: any other error will come again when the value is read.
pub fn reclaim(settings: Settings) -> Result<()> {
    WATCH.with_borrow_mut(|watch| watch.alert = watch.alert.saturating_sub(1));
    if !is_due() {
        return Ok(());
    }
    let before = bytes_in_use();
    let mark_from_here = || WATCH.with_borrow_mut(|watch| watch.mark = bytes_in_use() / 4 * 5 + SLACK_BYTES);
    mark_from_here();
    let roots = watched_values();
    let (movable, spent) = Survey::of(&roots).findings();
    let mut data = NodeMap::default();
    for node in spent {
        data.extend(data_for(node, settings)?.map(|found| (node.clone(), found)));
    }
    for (tensor, node) in roots.iter().filter(|root| !data.is_empty() && movable.roots.contains(&root.1.id())) {
        let lighter = movable.with_data(node, &data)?;
        let mut cell = tensor.0.lock();
        // Another thread may have written it in the meantime.
        if lighter != *node && matches!(&cell.source, Source::Own(own) if own.node == *node) {
            cell.move_to(lighter, false);
        }
    }
    drop((data, roots));
    mark_from_here();
    if bytes_in_use() > before / 8 * 7 {
        WATCH.with_borrow_mut(|watch| watch.alert = ALERT_EVALUATIONS);
    }
    Ok(())
}

/// A state that is detached and fed into the next step, as a recurrent network's is, has been built on whenever a search
/// comes, and cannot be moved. So after a search that has freed little, such a value is caught before its first use.
pub fn may_settle(tensor: &Tensor, node: &UOp) -> bool {
    // In its cell, and with the caller.
    let is_unused = || node.references() <= 2 && !node.is_traced() && *node.placement() != Placement::Anywhere;
    *node.op() == Op::Detach
        && node.backlog() > LONG_BACKLOG
        && WATCH.with_borrow(|watch| watch.alert > 0)
        && is_unused()
        && !scope::is_tracing()
        && tensor.is_detached_by_caller()
}

/// Puts data in place of a value for which [`may_settle`] holds.
pub fn settle(tensor: &Tensor, node: &UOp, settings: Settings) -> Result<()> {
    let pending = toposort([node], |node| if node.result().is_some() { &[] } else { node.src() });
    // Processes must make such calls together, and only this one may have chosen to settle.
    if pending.iter().any(|node| matches!(node.op(), Op::HostCall(_)) && node.result().is_none()) {
        return Ok(());
    }
    // This evaluation is no sign that the loop has turned.
    WATCH.with_borrow_mut(|watch| watch.alert += 1);
    let Some(data) = data_for(node, settings)?.filter(|data| !data.result().is_some_and(Buffer::is_shared)) else {
        return Ok(());
    };
    let mut cell = tensor.0.lock();
    match &cell.source {
        Source::Alias(alias) => alias.read_as(node, data),
        Source::Own(own) if own.node == *node => cell.move_to(data, false),
        Source::Own(_) => {}
    }
    Ok(())
}

fn data_for(node: &UOp, settings: Settings) -> Result<Option<UOp>> {
    match runtime::evaluate(std::slice::from_ref(node), settings) {
        Ok(mut buffers) => UOp::from_buffer(buffers.remove(0), node.dtype(), node.shape()).map(Some),
        Err(error @ Error::External(_)) => Err(error),
        Err(_) => Ok(None),
    }
}

/// The watched tensors that have a history, with their values.
fn watched_values() -> Vec<(Tensor, UOp)> {
    let cells = WATCH.with_borrow_mut(|watch| {
        watch.prune();
        watch.cells.clone()
    });
    let tensors = || cells.iter().filter_map(Weak::upgrade).map(Tensor);
    // One at a time, since a handle to a base would make it reachable.
    tensors().for_each(|tensor| _ = tensor.0.lock().leave_unreachable_base());
    let with_value = |tensor: Tensor| {
        let node = match &tensor.0.lock().source {
            Source::Own(own) if !own.is_cut && !own.node.src().is_empty() && !own.node.is_traced() => own.node.clone(),
            _ => return None,
        };
        Some((tensor, node))
    };
    tensors().filter_map(with_value).collect()
}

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
struct Survey<'a> {
    order: Vec<&'a UOp>,
    facts: FxHashMap<usize, Facts>,
}

/// The ids of the nodes that may be built anew: tensors' values, and the nodes beneath them that gradients pass.
#[derive(Default)]
struct Movable {
    roots: FxHashSet<usize>,
    beneath: FxHashSet<usize>,
}

impl<'a> Survey<'a> {
    fn of(roots: &'a [(Tensor, UOp)]) -> Survey<'a> {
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

    /// With the nodes that are worth replacing by their values.
    fn findings(mut self) -> (Movable, Vec<&'a UOp>) {
        let (mut movable, mut ends) = (Movable::default(), Vec::new());
        for &node in self.order.iter().rev() {
            let mut own = self.facts[&node.id()];
            // Without an identity, a tensor's gradient is found by its node, so it cannot move once it has been used.
            let is_free =
                Token::of(node).and_then(Token::tensor).is_some_and(|tensor| own.value_of == Tensors::One(tensor.id()))
                    || (own.reached_from == Tensors::None && !own.is_held_elsewhere);
            let is_movable_root = own.value_of != Tensors::None && is_free && !needs_history(node);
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
    fn with_data(&self, root: &UOp, data: &NodeMap<UOp>) -> Result<UOp> {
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
