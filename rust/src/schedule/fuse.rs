//! Decides what one kernel computes and what it loads.
//!
//! Starting from the kernel's result, nodes are visited from consumers to producers, each with the views through which
//! the loop reads it. A node is computed here if no kernel still to be built uses it and no element would be computed
//! twice; if later kernels want it too, this one stores it as well. A cheap node is computed wherever it is used. Any
//! other is loaded, and so becomes the result of an earlier kernel.
//!
//! The loop's axes are found along the way. A reduction adds or claims inner axes, and a reshape may need an axis split.
//! The walk then starts again on the new axes.

use super::emit;
use super::table::{Entry, Table, stored_form};
use crate::error::Result;
use crate::graph::Op;
use crate::kernel::{BufferId, Step, Target};
use crate::scalar::BinaryOp;
use crate::view::{Ints, Obstacle, View, strides_for};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use std::collections::BTreeMap;

/// Bounds the size of a shader, and the cost of starting again.
const MAX_USES: usize = 192;
/// Reading no more than one part in this many of a node, a kernel computes that part for itself.
const SLIVER: i64 = 16;

/// A node to write somewhere.
pub(super) struct Job {
    pub node: usize,
    pub buffer: BufferId,
    /// Where each of the node's elements goes.
    pub view: View,
    pub accumulate: bool,
    /// Whether the buffer is the node's own, so that the node must be computed and not loaded.
    pub is_home: bool,
    /// Whether the node must be computed by an earlier kernel.
    pub only_copies: bool,
}

impl Job {
    pub fn into_buffer(node: usize, buffer: BufferId, view: View) -> Job {
        Job { node, buffer, view, accumulate: false, is_home: false, only_copies: false }
    }
}

/// The loop nest.
#[derive(Clone)]
pub(super) struct Space {
    pub is_inner: Vec<bool>,
    /// The job's node, and its destination, over the loop's axes.
    pub result: View,
    pub destination: View,
    /// The node for which inner axes were chosen.
    claimed_by: Option<usize>,
}

/// One reading of a node.
pub(super) struct Use {
    pub view: View,
    /// For each source that is computed or loaded as a value: the node, and which of its uses.
    pub sources: SmallVec<[(usize, usize); 3]>,
    /// For a view, its composition with the use; for a gather, the offset within a row; for a contraction, both operands.
    pub derived: SmallVec<[View; 1]>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    Load,
    Compute {
        also_store: bool,
    },
    /// Views that compose into none: the position is found by division.
    Unravel,
}

pub(super) struct Visit {
    pub node: usize,
    pub choice: Choice,
    pub uses: Vec<Use>,
}

enum Restart {
    With(Box<Space>),
    /// This node cannot be computed here after all.
    Without(usize),
}

/// How a node reads its sources under one use.
type Reads = (SmallVec<[(usize, View); 3]>, SmallVec<[View; 1]>);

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
    for (node, edges) in closed {
        table.entries[node].open_uses -= edges;
    }
    steps.push(Step::Fused(emit::kernel(table, &job, &space, &visits)?));
    Ok(visits[0].choice == Choice::Load)
}

impl Space {
    fn shape(&self) -> &[i64] {
        self.result.shape()
    }

    fn axes(&self, inner: bool) -> Vec<usize> {
        (0..self.is_inner.len()).filter(|&axis| self.is_inner[axis] == inner).collect()
    }

    fn map(&self, is_inner: Vec<bool>, change: impl Fn(&mut Ints, &mut Ints)) -> Space {
        let [result, destination] = [&self.result, &self.destination].map(|view| {
            let (mut shape, mut strides) = (view.shape().into(), view.strides().into());
            change(&mut shape, &mut strides);
            View::new(shape, strides, view.offset(), None)
        });
        Space { is_inner, result, destination, claimed_by: self.claimed_by }
    }

    fn split(&self, axis: usize, period: i64) -> Space {
        let mut is_inner = self.is_inner.clone();
        is_inner.insert(axis, is_inner[axis]);
        self.map(is_inner, |shape, strides| {
            shape.insert(axis, shape[axis] / period);
            shape[axis + 1] = period;
            strides.insert(axis, strides[axis] * period);
        })
    }

    fn with_new_inner_axes(&self, sizes: &[i64], node: usize) -> Space {
        let is_inner = self.is_inner.iter().copied().chain(sizes.iter().map(|_| true)).collect();
        let extended = self.map(is_inner, |shape, strides| {
            shape.extend_from_slice(sizes);
            strides.resize(shape.len(), 0);
        });
        Space { claimed_by: Some(node), ..extended }
    }

    /// Makes inner the axes along which a view is broadcast, if they hold `len` elements.
    fn with_broadcast_as_inner(&self, view: &View, len: i64, node: usize) -> Option<Space> {
        let is_inner = (0..view.rank()).map(|axis| !view.varies(axis)).collect();
        let space = Space { is_inner, claimed_by: Some(node), ..self.clone() };
        (space.row_len() == len).then_some(space)
    }

    fn row_len(&self) -> i64 {
        self.result.select(&self.axes(true)).size()
    }

    fn is_per_row(&self, view: &View) -> bool {
        !self.axes(true).iter().any(|&axis| view.varies(axis))
    }

    /// The view over just the points at which the kernel evaluates it.
    fn evaluated(&self, view: &View) -> View {
        if self.is_per_row(view) { view.select(&self.axes(false)) } else { view.clone() }
    }

    /// From a view of a reduction's results, the view of its elements, laid out with each row together.
    fn with_row_elements(&self, rows: &View) -> View {
        let (inner, len) = (self.axes(true), self.row_len());
        let mut strides: Ints = rows.strides().iter().map(|stride| stride * len).collect();
        for (&axis, stride) in inner.iter().zip(strides_for(self.result.select(&inner).shape())) {
            strides[axis] = stride;
        }
        View::new(self.shape().into(), strides, rows.offset() * len, None)
    }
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
    fn run(&mut self) -> Result<Option<Restart>> {
        self.reach(self.job.node, self.space.result.clone());
        let mut reduces = false;
        while let Some((node, views)) = self.pending.pop_last() {
            let entry = &self.table.entries[node];
            let is_root = self.job.is_home && node == self.job.node;
            let is_last_user = is_root || entry.open_uses == self.closed.get(&node).copied().unwrap_or(0);
            let mut choice = match self.choose(node, &views, is_root, is_last_user) {
                Ok(choice) => choice,
                Err(space) => return Ok(Some(Restart::With(space))),
            };
            let mut reads = Vec::new();
            for view in views.iter().filter(|_| matches!(choice, Choice::Compute { .. })).collect::<Vec<_>>() {
                match self.reads(entry, view)? {
                    Ok(read) => reads.push(read),
                    Err(Obstacle::Carry { axis, period }) => {
                        return Ok(Some(Restart::With(self.space.split(axis, period).into())));
                    }
                    Err(Obstacle::Irregular) => {
                        // Storing a view costs its size; unravelling costs divisions for each element read.
                        let is_large = entry.size > 4 * view.valid_count().max(256) && entry.buffer.is_none();
                        let unravel = matches!(entry.node.op(), Op::View(_)) && (is_root || is_large);
                        choice = if unravel { Choice::Unravel } else { Choice::Load };
                        break;
                    }
                }
            }
            if let Choice::Compute { also_store } = choice {
                reduces |= matches!(entry.node.op(), Op::Reduce(..) | Op::Contract(_));
                self.in_memory.extend(&entry.sources[..in_memory(entry)]);
                self.buffers =
                    self.buffers + usize::from(also_store) + in_memory(entry) - usize::from(!entry.is_free());
                if is_last_user && (is_root || also_store || entry.buffer.is_none()) {
                    entry.sources.iter().for_each(|&source| *self.closed.entry(source).or_default() += 1);
                }
            } else {
                reads = vec![Reads::default(); views.len()];
            }
            let uses = views.into_iter().zip(reads).map(|(view, (sources, derived))| Use {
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
        let (entry, space) = (&self.table.entries[node], self.space);
        let op = entry.node.op();
        if entry.is_free() {
            return Ok(Choice::Compute { also_store: false });
        }
        let can_fuse = match op {
            Op::View(view) => view.mask().is_none() || !self.is_contraction(),
            Op::Binary(BinaryOp::Mul) if matches!(self.table.entries[self.job.node].node.op(), Op::Reduce(..)) => true,
            _ if !self.table.fuses => false,
            _ => op.is_elementwise() || matches!(op, Op::Gather | Op::Reduce(..) | Op::Contract(_)),
        };
        if !is_root && (!can_fuse || self.refused.contains(&node) || self.in_memory.contains(&node)) {
            return Ok(Choice::Load);
        }
        let is_stored = entry.buffer.is_some() && !is_root;
        let unseen = entry
            .sources
            .iter()
            .filter(|source| !self.pending.contains_key(source) && !self.table.entries[**source].is_free());
        let buffers =
            self.buffers + usize::from(is_stored) + unseen.count().max(in_memory(entry)) + in_memory(entry).min(1) - 1;
        let has_room = buffers <= self.target.max_buffers && self.uses + views.len() <= MAX_USES;
        if !is_root && !has_room {
            return Ok(Choice::Load);
        }

        let sole_view = views.first().filter(|_| views.len() == 1 && is_last_user);
        let is_unclaimed = space.claimed_by.is_none();
        if let (Some(view), Some(len)) = (sole_view, entry.reduced_len)
            && is_unclaimed
            && !self.job.accumulate
            && view.mask().is_none()
            && let Some(space) = space.with_broadcast_as_inner(view, len, node)
        {
            return Err(space.into());
        }
        let once = sole_view.filter(|view| {
            let evaluated = space.evaluated(view);
            // A stored epilogue is better left to its contraction than taken into a reduction.
            let can_store =
                || evaluated.is_bijection(entry.size) && (is_unclaimed || !entry.is_epilogue || self.is_contraction());
            if is_stored { can_store() } else { evaluated.valid_count() <= entry.size }
        });
        let compute = Choice::Compute { also_store: is_stored };
        let summed = match op {
            Op::Reduce(_, axes) => axes.iter().filter_map(|&axis| entry.node.src()[0].shape()[axis].fixed()).collect(),
            Op::Contract(contraction) => Ints::from_slice(&contraction.views[0].shape()[entry.node.rank()..]),
            _ => {
                let is_sliver =
                    views.iter().map(|view| space.evaluated(view).valid_count()).sum::<i64>() <= entry.size / SLIVER;
                let may_repeat = !is_stored && (entry.is_cheap || is_sliver || matches!(op, Op::View(_)));
                return Ok(if once.is_some() || may_repeat { compute } else { Choice::Load });
            }
        };
        let is_reduce = matches!(op, Op::Reduce(..));
        match once.filter(|view| view.mask().is_none() && space.is_per_row(view)) {
            None => Ok(Choice::Load),
            Some(_) if is_reduce && self.job.accumulate => Ok(Choice::Load),
            Some(_) if is_unclaimed => Err(space.with_new_inner_axes(&summed, node).into()),
            Some(_) if is_reduce && !self.is_contraction() && space.row_len() == summed.iter().product::<i64>() => {
                Ok(compute)
            }
            Some(_) if !is_reduce && space.claimed_by == Some(node) => Ok(compute),
            Some(_) => Ok(Choice::Load),
        }
    }

    fn is_contraction(&self) -> bool {
        self.space.claimed_by.is_some_and(|node| matches!(self.table.entries[node].node.op(), Op::Contract(_)))
    }

    fn reads(&self, entry: &Entry, view: &View) -> Result<Result<Reads, Obstacle>> {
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
                (sources, smallvec![composed])
            }),
            Op::Reduce(_, axes) => {
                let source = View::contiguous(&node.src()[0].sizes()?);
                let order: Vec<_> =
                    (0..source.rank()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
                let elements = source.select(&order).compose(&self.space.with_row_elements(view));
                elements.map(|elements| (each(&entry.sources, &elements), smallvec![]))
            }
            Op::Contract(contraction) => {
                let elements = self.space.with_row_elements(view);
                contraction
                    .views
                    .iter()
                    .map(|operand| operand.compose(&elements))
                    .collect::<Result<_, _>>()
                    .map(|views| (smallvec![], views))
            }
            Op::Gather => {
                let (table, shape) = (stored_form(&node.src()[0])?.1, node.sizes()?);
                let (indexed, index_rank) = (entry.sources.len() - 1, node.src()[1].rank());
                let mut index_strides = strides_for(&shape[..index_rank]);
                index_strides.resize(shape.len(), 0);
                let row_strides = std::iter::repeat_n(0, index_rank).chain(table.strides()[indexed..].iter().copied());
                let index = View::new(shape.clone(), index_strides, 0, None).compose(view);
                let within_row = View::new(shape, row_strides.collect(), table.offset(), None).compose(view);
                index.and_then(|index| Ok((each(&entry.sources[1..], &index), smallvec![within_row?])))
            }
            _ => Ok((each(&entry.sources, view), smallvec![])),
        })
    }
}

/// How many buffers a node reads by itself.
fn in_memory(entry: &Entry) -> usize {
    match entry.node.op() {
        Op::Gather => 1,
        Op::Contract(_) => 2,
        _ => 0,
    }
}
