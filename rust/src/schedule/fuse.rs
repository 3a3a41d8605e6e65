//! Decides what one kernel computes and what it loads.
//!
//! Starting from the kernel's result, nodes are visited from consumers to producers, each with the views through which
//! the loop reads it. A node is computed here if no kernel still to be built uses it and no element would be computed
//! twice; if later kernels want it too, this one stores it as well. A cheap node is computed wherever it is used. Any
//! other is loaded, and so becomes the result of an earlier kernel.
//!
//! The loop's axes are found along the way. A reduction adds or claims inner axes, and a reshape may need an axis
//! split. The walk then starts again on the new axes.

use super::emit;
use super::nest::{Choice, Job, Space, Use, Visit};
use super::table::{Table, TableEntry};
use super::views::stored_form;
use crate::error::Result;
use crate::graph::Op;
use crate::kernel::{Step, Target};
use crate::scalar::BinaryOp;
use crate::view::{Ints, Obstacle, View, strides_for, with_axes_last};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use std::collections::BTreeMap;

/// Bounds the size of a shader, and the cost of starting again.
const MAX_USES: usize = 192;
/// Reading no more than one part in this many of a node, a kernel computes that part for itself.
const SLIVER: i64 = 16;

enum Restart {
    With(Box<Space>),
    /// This node cannot be computed here after all.
    Without(usize),
}

/// How a node reads its sources under one use.
#[derive(Clone, Default)]
struct Reads {
    /// Each source that is computed or loaded as a value, with the view that reads it.
    sources: SmallVec<[(usize, View); 3]>,
    /// See [`Use::derived`].
    derived: SmallVec<[View; 1]>,
}

/// Pushes the job's kernel, and returns whether it does no more than copy the node from memory.
pub(super) fn kernel(table: &mut Table, job: Job, target: Target, steps: &mut Vec<Step>) -> Result<bool> {
    let result = View::contiguous(job.view.shape());
    let start = Space { is_inner: vec![false; result.rank()], result, destination: job.view.clone(), claimed_by: None };
    let (mut space, mut refused) = (start.clone(), Vec::from_iter(job.only_copies.then_some(job.node)));
    let (visits, closed) = loop {
        let mut walk = Walk {
            table,
            job: &job,
            target,
            space: &space,
            refused: &refused,
            pending: BTreeMap::new(),
            closed: FxHashMap::default(),
            in_memory: Vec::new(),
            visits: Vec::new(),
            buffers: 1,
            uses: 0,
        };
        match walk.run()? {
            None => break (walk.visits, walk.closed),
            Some(Restart::With(finer)) => space = *finer,
            Some(Restart::Without(node)) => {
                refused.push(node);
                space = start.clone();
            }
        }
    };
    for (node, uses) in closed {
        table.entries[node].open_uses -= uses;
    }
    steps.push(Step::Fused(emit::kernel(table, &job, &space, &visits)?));
    Ok(visits[0].choice == Choice::Load)
}

struct Walk<'a> {
    table: &'a Table,
    job: &'a Job,
    target: Target,
    space: &'a Space,
    refused: &'a [usize],
    /// Nodes reached and not yet visited, with the views that read them.
    pending: BTreeMap<usize, Vec<View>>,
    /// How many of each node's open uses this kernel closes.
    closed: FxHashMap<usize, u32>,
    /// The gathers' tables and the contraction's operands. They must be whole before this kernel starts.
    in_memory: Vec<usize>,
    visits: Vec<Visit>,
    /// An upper bound on the buffers needed if every pending node were loaded.
    buffers: usize,
    uses: usize,
}

impl Walk<'_> {
    /// Visits every node that the kernel needs, unless it finds that it must start again.
    fn run(&mut self) -> Result<Option<Restart>> {
        self.reach(self.job.node, self.space.result.clone());
        let mut reduces = false;
        while let Some((node, views)) = self.pending.pop_last() {
            let entry = &self.table.entries[node];
            let is_root = self.job.is_own_buffer && node == self.job.node;
            let is_last_user = is_root || entry.open_uses == self.closed.get(&node).copied().unwrap_or(0);
            let mut choice = match self.choose(node, &views, is_root, is_last_user) {
                Ok(choice) => choice,
                Err(space) => return Ok(Some(Restart::With(space))),
            };
            let mut reads = Vec::new();
            let computed = if matches!(choice, Choice::Compute { .. }) { &views[..] } else { &[] };
            for view in computed {
                match self.reads(entry, view)? {
                    Ok(read) => reads.push(read),
                    Err(Obstacle::Carry { axis, period }) => {
                        return Ok(Some(Restart::With(self.space.split(axis, period).into())));
                    }
                    Err(Obstacle::Irregular) => {
                        choice =
                            if is_better_unravelled(entry, view, is_root) { Choice::Unravel } else { Choice::Load };
                        break;
                    }
                }
            }
            if let Choice::Compute { also_store } = choice {
                reduces |= matches!(entry.node.op(), Op::Reduce(..) | Op::Contract(_));
                self.in_memory.extend(&entry.sources[..sources_in_memory(entry)]);
                self.buffers += usize::from(also_store) + sources_in_memory(entry);
                // It was counted as a load when it was reached.
                self.buffers -= usize::from(!entry.is_free());
                if is_last_user && (is_root || also_store || entry.buffer.is_none()) {
                    entry.sources.iter().for_each(|&source| *self.closed.entry(source).or_default() += 1);
                }
            } else {
                reads = vec![Reads::default(); views.len()];
            }
            let uses = views.into_iter().zip(reads).map(|(view, Reads { sources, derived })| Use {
                view,
                derived,
                sources: sources.into_iter().map(|(source, view)| (source, self.reach(source, view))).collect(),
            });
            let uses = uses.collect();
            self.visits.push(Visit { node, choice, uses });
        }
        Ok(self.space.claimed_by.filter(|_| !reduces).map(Restart::Without))
    }

    /// Notes a use of a node, and returns its number.
    fn reach(&mut self, node: usize, view: View) -> usize {
        let views = self.pending.entry(node).or_default();
        self.buffers += usize::from(views.is_empty() && !self.table.entries[node].is_free());
        views.iter().position(|other| *other == view).unwrap_or_else(|| {
            self.uses += 1;
            views.push(view);
            views.len() - 1
        })
    }

    /// The error is a loop nest on which the choice would be better.
    fn choose(&self, node: usize, views: &[View], is_root: bool, is_last_user: bool) -> Result<Choice, Box<Space>> {
        let entry = &self.table.entries[node];
        if entry.is_free() {
            return Ok(Choice::Compute { also_store: false });
        }
        let is_stored = entry.buffer.is_some() && !is_root;
        let may_compute = is_root || (self.may_fuse(node) && self.has_room_for(entry, views.len(), is_stored));
        if !may_compute {
            return Ok(Choice::Load);
        }
        let sole_view = views.first().filter(|_| views.len() == 1 && is_last_user);
        if let Some(space) = sole_view.and_then(|view| self.nest_around_reduction(node, view)) {
            return Err(space.into());
        }
        let view_without_repeats = sole_view.filter(|view| self.computes_each_once(entry, view, is_stored));
        let computes = match (summed_sizes(entry), view_without_repeats) {
            (Some(summed), Some(view)) => self.can_reduce(node, view, &summed)?,
            (Some(_), None) => false,
            (None, Some(_)) => true,
            (None, None) => !is_stored && self.is_cheap_to_repeat(entry, views),
        };
        Ok(if computes { Choice::Compute { also_store: is_stored } } else { Choice::Load })
    }

    /// Whether a node of this kind can be computed inside this kernel.
    fn may_fuse(&self, node: usize) -> bool {
        let is_for_reduction = matches!(self.table.entries[self.job.node].node.op(), Op::Reduce(..));
        let is_fusable = match self.table.entries[node].node.op() {
            Op::View(view) => view.mask().is_none() || !self.is_contraction(),
            // Even without fusion, since a product may be far too large to store.
            Op::Binary(BinaryOp::Mul) if is_for_reduction => true,
            op => {
                self.table.fuses && (op.is_elementwise() || matches!(op, Op::Gather | Op::Reduce(..) | Op::Contract(_)))
            }
        };
        is_fusable && !self.refused.contains(&node) && !self.in_memory.contains(&node)
    }

    /// Whether the kernel stays within its limits if it computes this node and loads all of its sources.
    fn has_room_for(&self, entry: &TableEntry, uses: usize, is_stored: bool) -> bool {
        let is_new_buffer =
            |source: &&usize| !self.pending.contains_key(source) && !self.table.entries[**source].is_free();
        let (new_sources, read_whole) = (entry.sources.iter().filter(is_new_buffer).count(), sources_in_memory(entry));
        let added = usize::from(is_stored) + new_sources.max(read_whole) + read_whole.min(1);
        // The node's own buffer has been counted, and is then not loaded.
        self.buffers + added - 1 <= self.target.max_buffers && self.uses + uses <= MAX_USES
    }

    /// If a reduction's result is broadcast back over as many elements as it reduced, as in softmax: the nest in which
    /// those are the inner axes.
    fn nest_around_reduction(&self, node: usize, view: &View) -> Option<Space> {
        let is_open = self.space.claimed_by.is_none() && !self.job.accumulate && view.mask().is_none();
        let len = self.table.entries[node].reduced_len.filter(|_| is_open)?;
        self.space.with_broadcast_as_inner(view, len, node)
    }

    /// Whether no element is computed twice through this view, and if the node is stored, none is left out.
    fn computes_each_once(&self, entry: &TableEntry, view: &View, is_stored: bool) -> bool {
        let evaluated = self.space.evaluated(view);
        if !is_stored {
            return evaluated.valid_count() <= entry.size;
        }
        // A stored epilogue is better left to its contraction than taken into a reduction.
        let belongs_elsewhere = entry.is_epilogue && self.space.claimed_by.is_some() && !self.is_contraction();
        evaluated.is_bijection(entry.size) && !belongs_elsewhere
    }

    fn is_cheap_to_repeat(&self, entry: &TableEntry, views: &[View]) -> bool {
        let elements_read: i64 = views.iter().map(|view| self.space.evaluated(view).valid_count()).sum();
        entry.is_cheap || elements_read <= entry.size / SLIVER || matches!(entry.node.op(), Op::View(_))
    }

    /// Whether a reduction or a contraction over these sizes can run along the nest's inner axes. The error is the nest
    /// with such axes, if it has none yet.
    fn can_reduce(&self, node: usize, view: &View, summed: &[i64]) -> Result<bool, Box<Space>> {
        let (space, is_plain) = (self.space, matches!(self.table.entries[node].node.op(), Op::Reduce(..)));
        if view.mask().is_some() || !space.is_per_row(view) || (is_plain && self.job.accumulate) {
            return Ok(false);
        }
        match space.claimed_by {
            None => Err(space.with_new_inner_axes(summed, node).into()),
            Some(_) if is_plain => Ok(!self.is_contraction() && space.row_len() == summed.iter().product::<i64>()),
            Some(claimant) => Ok(claimant == node),
        }
    }

    fn is_contraction(&self) -> bool {
        self.space.claimed_by.is_some_and(|node| matches!(self.table.entries[node].node.op(), Op::Contract(_)))
    }

    fn reads(&self, entry: &TableEntry, view: &View) -> Result<Result<Reads, Obstacle>> {
        let node = &entry.node;
        let each = |sources: &[usize], view: &View| {
            let read = |&source: &usize| match self.table.entries[source].size {
                1 => (source, View::uniform(view.shape())),
                _ => (source, view.clone()),
            };
            sources.iter().map(read).collect()
        };
        Ok(match node.op() {
            Op::View(own) => own.compose(view).map(|composed| {
                let sources = if composed.valid_count() == 0 { smallvec![] } else { each(&entry.sources, &composed) };
                Reads { sources, derived: smallvec![composed] }
            }),
            Op::Reduce(_, axes) => {
                let source = View::contiguous(&node.src()[0].sizes()?);
                let order = with_axes_last(axes, source.rank());
                let elements = source.select(&order).compose(&self.space.with_row_elements(view));
                elements.map(|elements| Reads { sources: each(&entry.sources, &elements), derived: smallvec![] })
            }
            Op::Contract(contraction) => {
                let elements = self.space.with_row_elements(view);
                contraction
                    .views
                    .iter()
                    .map(|operand| operand.compose(&elements))
                    .collect::<Result<_, _>>()
                    .map(|derived| Reads { sources: smallvec![], derived })
            }
            Op::Gather => {
                let (table, shape) = (stored_form(&node.src()[0])?.1, node.sizes()?);
                let (indexed, index_rank) = (entry.sources.len() - 1, node.src()[1].rank());
                let mut index_strides = strides_for(&shape[..index_rank]);
                index_strides.resize(shape.len(), 0);
                let row_strides = std::iter::repeat_n(0, index_rank).chain(table.strides()[indexed..].iter().copied());
                let index = View::new(shape.clone(), index_strides, 0, None).compose(view);
                let within_row = View::new(shape, row_strides.collect(), table.offset(), None).compose(view);
                index.and_then(|index| {
                    Ok(Reads { sources: each(&entry.sources[1..], &index), derived: smallvec![within_row?] })
                })
            }
            _ => Ok(Reads { sources: each(&entry.sources, view), derived: smallvec![] }),
        })
    }
}

/// For a node that no strides can read through this view. Storing a view costs its size, and unravelling it costs
/// divisions for each element that is read.
fn is_better_unravelled(entry: &TableEntry, view: &View, is_root: bool) -> bool {
    let is_large = entry.size > 4 * view.valid_count().max(256) && entry.buffer.is_none();
    matches!(entry.node.op(), Op::View(_)) && (is_root || is_large)
}

/// The sizes of the axes that a reduction or a contraction combines.
fn summed_sizes(entry: &TableEntry) -> Option<Ints> {
    match entry.node.op() {
        Op::Reduce(_, axes) => {
            Some(axes.iter().filter_map(|&axis| entry.node.src()[0].shape()[axis].fixed()).collect())
        }
        Op::Contract(contraction) => Some(contraction.views[0].shape()[entry.node.rank()..].into()),
        _ => None,
    }
}

/// How many of its sources, from the first, a node reads straight from memory.
fn sources_in_memory(entry: &TableEntry) -> usize {
    match entry.node.op() {
        Op::Gather => 1,
        Op::Contract(_) => 2,
        _ => 0,
    }
}
