//! Frees the data that only a tensor's history keeps alive, where no gradient can use that history.
//!
//! A node never lets go of its sources, so a detached loss, a running total or a moving average would hold every
//! earlier step. When memory has grown, each thread looks through the tensors that it has made or written, and puts
//! data in place of such parts of their graphs. Values and gradients stay as they were. So an evaluation may be
//! followed by kernels for other tensors, and the counters include those.

use super::survey::{NODE_BYTES, Survey};
use super::{Cell, Source, Tensor, scope};
use crate::error::{Error, Result};
use crate::graph::{NodeMap, Op, UOp, toposort};
use crate::runtime::{self, Settings};
use crate::storage::{Buffer, Placement, live_bytes};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use std::cell::RefCell;
use std::sync::{Arc, Weak};

/// Memory may grow by a quarter, and by this much more, before the next search.
const SLACK_BYTES: usize = 1 << 20;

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
    for (tensor, node) in roots.iter().filter(|root| !data.is_empty() && movable.has_root(&root.1)) {
        let lighter = movable.with_data(node, &data)?;
        let mut cell = tensor.0.lock();
        if lighter != *node && cell.holds(node) {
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

/// A state that is detached and fed into the next step, as a recurrent network's is, has been built on whenever a
/// search comes, and cannot be moved. So after a search that has freed little, such a value is caught before its first
/// use.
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
        Source::Own(_) if cell.holds(node) => cell.move_to(data, false),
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
