//! From a graph to a plan: rewrite it into the few forms that kernels have, cut it into kernels, and share memory.

mod complex;
mod complex_products;
mod contraction;
mod emit;
mod fold;
mod fuse;
mod in_place;
mod lower;
mod memory;
mod split;
mod table;

use crate::error::Result;
use crate::graph::{Op, UOp, Window};
use crate::kernel::{Access, Attention, BufferId, Instr, Kernel, Plan, Rows, Step, Store, Target, Value};
use crate::rewrite::{Rewriter, Rule, Rules, algebra, index};
use crate::scalar::Lane;
use crate::view::View;
use fuse::Job;
use in_place::TableCopy;
use table::Table;

/// A graph with fixed sizes, whose leaves are constants and `Param` nodes.
pub struct Request<'a> {
    /// The size of each input. A `Param` with a later slot is a scalar, and complex inputs are pairs of reals.
    pub input_bytes: &'a [usize],
    pub outputs: &'a [UOp],
    /// Nodes to keep if the plan stores them in any case.
    pub keep_if_stored: &'a [UOp],
    /// The inputs that may be changed in place.
    pub donated: &'a [BufferId],
    /// Without it, no identity is applied, each operation is a kernel, and no write is done in place. Only a
    /// product is still fused, with its sum, since it may be far too large to store.
    pub optimises: bool,
}

pub struct Schedule {
    pub plan: Plan,
    /// The plan's last buffers, which need no memory of their own.
    pub parts: Vec<Part>,
    pub outputs: Vec<BufferId>,
    pub kept: Vec<Option<BufferId>>,
    /// The inputs that are changed in place.
    pub overwritten: Vec<BufferId>,
}

pub use complex::from_pairs;
pub use memory::Part;

/// In order of priority.
pub fn rules(mut target: Target, optimises: bool) -> Vec<Rule> {
    let optional = |rules: Vec<Rule>| if optimises { rules } else { Vec::new() };
    if !optimises {
        target.attention.max_keys = 0;
    }
    [
        complex::rules(),
        lower::rules(target),
        optional(algebra::rules()),
        optional(index::rules()),
        fold::rules(target),
        optional(contraction::rules(target)),
        split::rules(target),
    ]
    .concat()
}

pub fn schedule(request: &Request, target: Target) -> Result<Schedule> {
    let rules = Rules::new(rules(target, request.optimises));
    let mut rewriter = Rewriter::new(&rules);
    let mut outputs = Vec::new();
    for output in request.outputs {
        let output = rewriter.rewrite(output)?;
        outputs.push(rewriter.rewrite(&complex::to_pairs(&output)?)?);
    }

    let mut table = Table::new(&outputs, request.input_bytes, request.optimises)?;
    // Built last to first, so that a kernel knows what all later ones need from it.
    let (mut steps, mut copies) = (Vec::new(), Vec::new());
    let mut outputs = outputs
        .iter()
        .map(|output| output_buffer(&mut table, output, target, &mut steps))
        .collect::<Result<Vec<_>>>()?;
    for node in (0..table.entries.len()).rev() {
        if table.entries[node].awaits_kernel() {
            let copied = build(&mut table, node, target, &mut steps)?;
            copies.extend(copied.map(|from| TableCopy { steps_to_end: steps.len(), from, to: table.store(node) }));
        }
    }
    steps.reverse();

    let stored_as = |node| {
        table.find(rewriter.settled(node)?).and_then(|entry| entry.buffer).filter(|&id| id >= request.input_bytes.len())
    };
    let mut kept: Vec<_> = request.keep_if_stored.iter().map(stored_as).collect();
    let mut plan = Plan { bytes: table.bytes, inputs: request.input_bytes.len(), steps };
    if !request.optimises {
        copies.clear();
    }
    let results = outputs.iter_mut().chain(kept.iter_mut().flatten()).collect();
    let overwritten = in_place::write_in_place(&mut plan, &copies, request.donated, results);
    let parts =
        memory::share(&mut plan, outputs.iter_mut().chain(kept.iter_mut().flatten()), target.subdivides_buffers);
    Ok(Schedule { plan, parts, outputs, kept, overwritten })
}

/// An output that is just an input gets a copy, since an input may be part of a larger buffer.
fn output_buffer(table: &mut Table, output: &UOp, target: Target, steps: &mut Vec<Step>) -> Result<BufferId> {
    let node = table.index_of(output);
    if !table.entries[node].is_input {
        return Ok(table.store(node));
    }
    let copy = table.new_buffer(node);
    fuse::kernel(table, Job::into_buffer(node, copy, View::contiguous(&output.sizes()?)), target, steps)?;
    Ok(copy)
}

/// Pushes, last first, the steps that fill a stored node's buffer. If it is a write that starts by copying its table,
/// returns the buffer copied.
fn build(table: &mut Table, node: usize, target: Target, steps: &mut Vec<Step>) -> Result<Option<BufferId>> {
    let (uop, buffer, sources) =
        (table.entries[node].node.clone(), table.store(node), table.entries[node].sources.clone());
    let whole = View::contiguous(&uop.sizes()?);
    let rows = |table: &mut Table, index: usize, len: i64| {
        let (source, dtype) = (sources[index], uop.src()[index].dtype());
        table.close_edge(source);
        Rows {
            buffer: table.store(source),
            lane: Lane::of(dtype),
            size: dtype.size(),
            count: (table.entries[source].size / len) as usize,
            len: len as usize,
        }
    };
    let last_axis = || whole.shape()[whole.rank() - 1];
    let fill = |table: &mut Table, job: Job, steps: &mut Vec<Step>| {
        table.close_edge(job.node);
        fuse::kernel(table, job, target, steps)
    };
    let start_from_table = |table: &mut Table, steps: &mut Vec<Step>| {
        let is_copy = fill(table, Job::into_buffer(sources[0], buffer, whole.clone()), steps)?;
        Ok(table.entries[sources[0]].buffer.filter(|_| is_copy))
    };
    match uop.op() {
        _ if whole.size() == 0 => {}
        Op::Scan(op) => steps.push(Step::Scan { op: *op, input: rows(table, 0, last_axis()), output: buffer }),
        op @ (&Op::Argsort { descending } | &Op::Sort { descending }) => {
            let gives_order = matches!(op, Op::Argsort { .. });
            steps.push(Step::Sort { descending, gives_order, input: rows(table, 0, last_axis()), output: buffer })
        }
        &Op::Attention { is_causal } => {
            let operand = |(source, &base): (&UOp, &usize)| {
                table.close_edge(base);
                Ok(Access {
                    buffer: table.store(base),
                    size: source.dtype().size(),
                    view: table::stored_form(source)?.1,
                })
            };
            let operands = uop.src().iter().zip(&sources).map(operand).collect::<Result<_>>()?;
            steps.push(Step::Attention(Attention { operands, is_causal, output: buffer }.into()))
        }
        Op::Scatter(op) => {
            let indices = rows(table, 1, table.entries[sources[1]].size);
            let updates = rows(table, 2, whole.size() / whole.shape()[0]);
            steps.push(Step::Scatter {
                op: *op,
                table: Rows { buffer, count: whole.shape()[0] as usize, ..updates },
                indices,
                updates: updates.buffer,
            });
            return start_from_table(table, steps);
        }
        Op::Update(view) => {
            // Values that are few are computed beforehand, so that they may come from the table and still go in place.
            let is_constant = table.find(lower::unwrap_view(&uop.src()[1])?.0).is_some_and(table::Entry::is_free);
            let only_copies = !is_constant && view.size() <= whole.size() / 4;
            fill(table, Job { only_copies, ..Job::into_buffer(sources[1], buffer, View::clone(view)) }, steps)?;
            return start_from_table(table, steps);
        }
        Op::Concat(axis) => {
            let mut ranges: Vec<_> = whole.shape().iter().map(|&size| (size, size)).collect();
            ranges.iter_mut().enumerate().filter(|(at, _)| at != axis).for_each(|(_, range)| range.0 = 0);
            for (piece, &source) in uop.src().iter().zip(&sources).rev() {
                ranges[*axis] = (ranges[*axis].0 - piece.sizes()?[*axis], ranges[*axis].0);
                fill(table, Job::into_buffer(source, buffer, whole.shrink(&ranges)?), steps)?;
            }
        }
        Op::Fold(windows, _) => {
            let view = Window::view(whole.shape(), windows);
            fill(table, Job { accumulate: true, ..Job::into_buffer(sources[0], buffer, view) }, steps)?;
            steps.push(Step::Fused(zeros(buffer, Lane::of(uop.dtype()), whole.size())));
        }
        _ => _ = fuse::kernel(table, Job { is_home: true, ..Job::into_buffer(node, buffer, whole) }, target, steps)?,
    }
    Ok(None)
}

fn zeros(buffer: BufferId, lane: Lane, len: i64) -> Kernel {
    let access = Access { buffer, size: lane.size(), view: View::contiguous(&[len]) };
    let stores = vec![Store { access, value: 0, accumulate: false }];
    Kernel { shape: [len][..].into(), outer: 1, values: vec![Value { instr: Instr::Const(0), lane }], stores }
        .arranged(&[0], &[])
}
