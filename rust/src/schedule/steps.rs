//! Gives each node that must be in memory the steps that put it there.

use super::in_place::TableCopy;
use super::nest::Job;
use super::selection::places_read;
use super::table::{Table, TableEntry};
use super::views::unwrap_view;
use super::{attention, fuse};
use crate::error::Result;
use crate::graph::{Op, UOp, Window};
use crate::kernel::{BufferId, Kernel, PackedStep, Rows, Step, Target};
use crate::scalar::Lane;
use crate::view::View;

pub(super) struct Steps {
    pub list: Vec<Step>,
    pub outputs: Vec<BufferId>,
    /// The copies with which writes begin, last first.
    pub copies: Vec<TableCopy>,
}

/// They are built last to first, so that a kernel knows what all later ones need from it.
pub(super) fn for_outputs(table: &mut Table, outputs: &[UOp], target: Target) -> Result<Steps> {
    let (mut list, mut copies) = (Vec::new(), Vec::new());
    let outputs: Vec<_> =
        outputs.iter().map(|output| output_buffer(table, output, target, &mut list)).collect::<Result<_>>()?;
    for node in (0..table.entries.len()).rev() {
        if table.entries[node].awaits_kernel() {
            let copied = build(table, node, &outputs, target, &mut list)?;
            copies.extend(copied.map(|from| TableCopy { steps_to_end: list.len(), from, to: table.store(node) }));
        }
    }
    list.reverse();
    Ok(Steps { list, outputs, copies })
}

/// An output that is just an input gets a copy, since an input may be part of a larger buffer.
fn output_buffer(table: &mut Table, output: &UOp, target: Target, steps: &mut Vec<Step>) -> Result<BufferId> {
    let node = table.position(output).expect("the table was made of the outputs");
    if !table.entries[node].is_input {
        return Ok(table.store(node));
    }
    let copy = table.new_buffer(node);
    fuse::kernel(table, Job::into_buffer(node, copy, View::contiguous(&output.sizes()?)), target, steps)?;
    Ok(copy)
}

/// Pushes, last first, the steps that fill a stored node's buffer. If it is a write that starts by copying its table,
/// returns the buffer copied.
fn build(
    table: &mut Table,
    node: usize,
    outputs: &[BufferId],
    target: Target,
    steps: &mut Vec<Step>,
) -> Result<Option<BufferId>> {
    let (uop, buffer, sources) =
        (table.entries[node].node.clone(), table.store(node), table.entries[node].sources.clone());
    let whole = View::contiguous(&uop.sizes()?);
    let rows = |table: &mut Table, index: usize, len: i64| {
        let (source, dtype) = (sources[index], uop.src()[index].dtype());
        table.close_use(source);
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
        table.close_use(job.node);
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
            let may_select = target.sorts_values && table.fuses && !outputs.contains(&buffer);
            let places = may_select.then(|| places_read(table, node, last_axis())).flatten();
            table.entries[node].is_partial = places.is_some();
            steps.push(Step::Sort {
                descending,
                gives_order,
                places,
                input: rows(table, 0, last_axis()),
                output: buffer,
            })
        }
        &Op::Attention { is_causal } | &Op::AttentionPart { is_causal, .. } => {
            steps.extend(attention::step(table, node, is_causal)?)
        }
        Op::PackedProduct(product) => steps.push(Step::PackedProduct(PackedStep {
            factors: rows(table, 0, product.lens()[0]),
            weights: rows(table, 1, product.encoding.row_bytes() as i64).buffer,
            output: buffer,
            product: product.clone(),
        })),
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
            let is_constant = table.find(unwrap_view(&uop.src()[1])?.0).is_some_and(TableEntry::is_free);
            let only_copies = !is_constant && view.size() <= whole.size() / 4;
            fill(table, Job { only_copies, ..Job::into_buffer(sources[1], buffer, View::clone(view)) }, steps)?;
            return start_from_table(table, steps);
        }
        Op::Concat(_) => join(table, node, (buffer, &whole), target, steps)?,
        Op::Fold(windows, _) => {
            let view = Window::view(whole.shape(), windows);
            fill(table, Job { accumulate: true, ..Job::into_buffer(sources[0], buffer, view) }, steps)?;
            steps.push(Step::Fused(Kernel::zeros(buffer, Lane::of(uop.dtype()), whole.size())));
        }
        _ => {
            _ = fuse::kernel(
                table,
                Job { is_own_buffer: true, ..Job::into_buffer(node, buffer, whole) },
                target,
                steps,
            )?
        }
    }
    Ok(None)
}

/// Pushes, last first, the steps that write each of a join's pieces into its part of a view. A piece that is itself a
/// join, which nothing else wants, is never stored apart.
fn join(
    table: &mut Table,
    node: usize,
    (buffer, view): (BufferId, &View),
    target: Target,
    steps: &mut Vec<Step>,
) -> Result<()> {
    let (uop, sources) = (table.entries[node].node.clone(), table.entries[node].sources.clone());
    let &Op::Concat(axis) = uop.op() else { unreachable!("only joins come here") };
    let mut ranges = Vec::from_iter(view.shape().iter().map(|&size| (0, size)));
    ranges[axis].0 = ranges[axis].1;
    for (piece, &source) in uop.src().iter().zip(&sources).rev() {
        ranges[axis] = (ranges[axis].0 - piece.sizes()?[axis], ranges[axis].0);
        table.close_use(source);
        let (entry, part) = (&table.entries[source], view.shrink(&ranges)?);
        // Taking axes in order bounds the depth, which a loop of appends would not.
        let is_nested = matches!(piece.op(), &Op::Concat(inner) if inner < axis);
        if table.fuses && is_nested && entry.open_uses == 0 && entry.buffer.is_none() {
            join(table, source, (buffer, &part), target, steps)?;
        } else {
            fuse::kernel(table, Job::into_buffer(source, buffer, part), target, steps)?;
        }
    }
    Ok(())
}
