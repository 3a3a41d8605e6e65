//! Finds the products and the lookups that can take a quantised matrix packed.
//!
//! This sees each node as the graph is built, since the rules would by then have decoded the matrix beneath it.

use crate::error::Result;
use crate::graph::{Op, PackedProduct, UOp};
use crate::kernel::{Plan, Step, Target};
use crate::scalar::{BinaryOp, Encoding};
use crate::view::{View, with_axes_last};

/// The most terms in one sum. It bounds a shader's loops, and the memory for rearranged factors.
const MAX_DEPTH: i64 = 1 << 15;
/// The most steps that a product moves past. Its results take memory meanwhile.
const MAX_PASSED: usize = 12;

/// The node, or an equal one that decodes less.
pub(super) fn kept_packed(node: UOp, target: Target) -> Result<UOp> {
    Ok(match (node.op(), node.src()) {
        (Op::Gather, [table, indices @ ..]) if is_decoded(table) && indices.len() < table.rank() => {
            node.with_sources(&[table.src(), indices].concat())?.apply(table.op().clone())?
        }
        (Op::Reduce(BinaryOp::Add, axes), _) => product(&node, axes, target)?.unwrap_or(node),
        _ => node,
    })
}

/// Moves each product up beside a recent one that it goes with, as a layer's keys do with its queries.
pub(super) fn put_side_by_side(plan: &mut Plan) {
    for at in 0..plan.steps.len() {
        let Some(own) = plan.steps[at].as_packed().filter(|step| step.weights < plan.inputs) else { continue };
        let changes_operand =
            |step: &Step| step.written().iter().any(|id| [own.factors.buffer, own.weights].contains(id));
        let mut recent = (0..at).rev().take(MAX_PASSED).take_while(|&other| !changes_operand(&plan.steps[other]));
        if let Some(other) = recent.find(|&other| plan.steps[other].as_packed().is_some_and(|step| step.goes_with(own)))
        {
            plan.steps[other + 1..=at].rotate_right(1);
        }
    }
}

fn is_decoded(node: &UOp) -> bool {
    matches!(node.op(), Op::Dequantize(_))
}

fn beneath_movement(mut node: &UOp) -> &UOp {
    while node.op().is_movement() {
        node = &node.src()[0];
    }
    node
}

/// What a view of a node reads, beneath as much movement as one unmasked view can describe.
fn read_through(mut node: &UOp, mut view: View) -> Result<(&UOp, View)> {
    while node.op().is_movement()
        && let Some(deeper) = node.as_view()?.compose(&view).ok().filter(|view| view.mask().is_none())
    {
        (node, view) = (&node.src()[0], deeper);
    }
    Ok((node, view))
}

fn product(sum: &UOp, summed: &[usize], target: Target) -> Result<Option<UOp>> {
    let (terms, has_matrix) = (&sum.src()[0], |factor: &UOp| is_decoded(beneath_movement(factor)));
    let multiplied = beneath_movement(terms);
    let (Op::Binary(BinaryOp::Mul), [a, b]) = (multiplied.op(), multiplied.src()) else { return Ok(None) };
    if !(has_matrix(a) || has_matrix(b)) || a.shape() != b.shape() || terms.numel().is(0) {
        return Ok(None);
    }
    let order = with_axes_last(summed, terms.rank());
    let (reached, view) = read_through(terms, View::contiguous(&terms.sizes()?).select(&order))?;
    let (matrix, factors) = if has_matrix(b) { (b, a) } else { (a, b) };
    let ((matrix, weights), (factors, read)) = (read_through(matrix, view.clone())?, read_through(factors, view)?);
    let (&Op::Dequantize(encoding), true) = (matrix.op(), reached == multiplied) else { return Ok(None) };

    let (own, others): (Vec<_>, Vec<_>) = (0..sum.rank()).partition(|&axis| weights.varies(axis));
    let depth = Vec::from_iter(sum.rank()..terms.rank());
    let [count, len, terms] = [&others, &own, &depth].map(|axes| weights.select(axes).size());
    let as_matrix = weights.select(&[&own[..], &depth].concat()).reshape(&[len, terms])?;
    let Some(packed) = as_matrix.and_then(|view| whole_rows(&view, encoding)) else { return Ok(None) };
    let largest = count.saturating_mul((packed.rows.end - packed.rows.start).max(encoding.full_width() as i64));
    if own.iter().any(|&axis| read.varies(axis)) || largest.saturating_mul(4) > target.max_step_bytes {
        return Ok(None);
    }

    let factors = factors.view(read.select(&[&others[..], &depth].concat()))?.reshape(&[count.into(), terms.into()])?;
    let found = [others, own].concat();
    let shape = Vec::from_iter(found.iter().map(|&axis| sum.shape()[axis].clone()));
    crate::ops::unpermuted(&in_parts(&packed, &factors, &matrix.src()[0], target)?.reshape(&shape)?, &found).map(Some)
}

/// The product that sums along a view's second axis, if the view is a run of whole rows or the transpose of one.
fn whole_rows(view: &View, encoding: Encoding) -> Option<PackedProduct> {
    let width = encoding.width as i64;
    let runs_along = |axis: usize| {
        let is_stacked = view.shape()[1 - axis] == 1 || view.strides()[1 - axis] == width;
        (view.shape()[axis], view.strides()[axis]) == (width, 1) && is_stacked && view.offset() % width == 0
    };
    let along = [1, 0].into_iter().find(|&axis| runs_along(axis) && (axis == 0 || width <= MAX_DEPTH))?;
    let first = view.offset() / width;
    Some(PackedProduct { encoding, rows: first..first + view.shape()[1 - along], sums_rows: along == 0 })
}

/// A product for each run of rows that one step can take.
fn in_parts(whole: &PackedProduct, factors: &UOp, bytes: &UOp, target: Target) -> Result<UOp> {
    let &PackedProduct { encoding, ref rows, sums_rows } = whole;
    let (row_bytes, width) = (encoding.row_bytes() as i64, encoding.width as i64);
    let (bytes, must_copy) =
        (bytes.reshape(&[(-1).into(), row_bytes.into()])?, bytes.numel().value()? > target.max_step_bytes);
    let most = (target.max_step_bytes / row_bytes).min(if sums_rows { MAX_DEPTH } else { i64::MAX });
    let part = |first: i64| {
        let end = rows.end.min(first.saturating_add(most));
        let factors = match sums_rows {
            true => factors.narrow(1, (first - rows.start).into(), (end - rows.start).into())?,
            false => factors.pad_axis(1, 0.into(), (encoding.full_width() as i64 - width).into())?,
        };
        let (bytes, rows) = if must_copy {
            (bytes.narrow(0, first.into(), end.into())?, 0..end - first)
        } else {
            (bytes.clone(), first..end)
        };
        UOp::new(Op::PackedProduct(PackedProduct { rows, ..whole.clone() }.into()), &[factors, bytes])
    };
    let parts = rows.clone().step_by(most as usize).map(part).collect::<Result<Vec<_>>>()?;
    if sums_rows {
        parts[1..].iter().try_fold(parts[0].clone(), |total, part| total.add(part))?.narrow(1, 0.into(), width.into())
    } else {
        UOp::new(Op::Concat(1), &parts)
    }
}
