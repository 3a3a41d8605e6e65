//! Gradients of the primitives that move, combine or select elements.

use super::products::{self, Factors};
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::graph::{Op, UOp};
use crate::ops::{self, attains};
use crate::scalar::BinaryOp::{self, Add, Max, Min, Mul};
use crate::storage::Placement;
use crate::sym::Dim;
use crate::view::View;

const ZERO: Dim = Dim::Fixed(0);

/// The gradient for one source, from the gradient `g` of the node's value `y`. `None` is zero.
pub(super) fn rule(y: &UOp, index: usize, g: &UOp) -> Result<Option<UOp>> {
    let x = &y.src()[index];
    let axes = || 0..x.rank();
    Ok(Some(match y.op() {
        Op::Store | Op::Contiguous => g.clone(),
        Op::Copy(_) if *x.placement() == Placement::Anywhere => g.clone(),
        Op::Copy(_) => g.apply(Op::Copy(x.placement().clone()))?,
        Op::Reshape(_) => g.reshape(x.shape())?,
        Op::Permute(order) => ops::unpermuted(g, order)?,
        Op::Expand(shape) => ops::sum(g, axes().filter(|&axis| shape[axis] != x.shape()[axis]))?.reshape(x.shape())?,
        Op::Pad(widths) => g.apply(Op::Shrink(
            widths.iter().zip(x.shape()).map(|((before, _), size)| (before.clone(), before + size)).collect(),
        ))?,
        Op::Shrink(ranges) => g.apply(Op::Pad(
            ranges.iter().zip(x.shape()).map(|((start, end), size)| (start.clone(), size - end)).collect(),
        ))?,
        Op::Flip(_) => g.apply(y.op().clone())?,
        Op::Window(windows) => g.cast(g.dtype().accumulator())?.apply(Op::Fold(windows.clone(), x.shape().into()))?,
        Op::Fold(windows, _) => g.apply(Op::Window(windows.clone()))?,
        Op::View(view) if view.is_injective() => UOp::new(Op::Update(view.clone()), &[x.const_like(0)?, g.clone()])?,
        Op::View(_) => {
            let read = ops::ordinals(x.shape())?.apply(y.op().clone())?.sub(1)?;
            ops::add_at(x.shape(), read, g)?
        }
        Op::Reduce(op, axes) => reduce(*op, axes, x, y, g)?,
        Op::Gather if index == 0 => ops::add_rows(x.shape(), &y.src()[1..], g)?,
        Op::Scatter(op) if index != 1 => scatter(*op, index, y, g)?,
        Op::Update(view) if index == 1 => g.view(View::clone(view))?,
        Op::Update(_) => y.with_sources(&[g.clone(), y.src()[1].const_like(0)?])?,
        Op::Gather | Op::Scatter(_) => return Ok(None),
        Op::Sort { descending } => ops::add_at(x.shape(), ops::sorted_positions(x, *descending)?, g)?,
        Op::Attention { is_causal } => ops::attention::gradient(y, *is_causal, index, g)?,
        Op::Scan(op) => scan(*op, x, y, g)?,
        op => bail!(Unsupported, "gradient: {} has no gradient", op.name()),
    }))
}

/// The gradients of a concatenation's pieces.
pub(super) fn pieces(y: &UOp, axis: usize, g: &UOp, wanted: impl Fn(usize) -> bool) -> Result<Vec<(usize, UOp)>> {
    let (mut start, mut parts) = (ZERO, Vec::new());
    for (index, piece) in y.src().iter().enumerate() {
        let end = &start + &piece.shape()[axis];
        if wanted(index) {
            parts.push((index, g.narrow(axis, start, end.clone())?));
        }
        start = end;
    }
    Ok(parts)
}

/// The share of each of `count` ties. A half type could not hold the count.
fn shared(g: &UOp, count: &UOp) -> Result<UOp> {
    g.cast(g.dtype().accumulator())?.div(count)
}

fn reduce(op: BinaryOp, axes: &[usize], x: &UOp, y: &UOp, g: &UOp) -> Result<UOp> {
    let spread = |reduced: &UOp| reduced.keep_dims(axes)?.broadcast_to(x.shape());
    match op {
        Add => spread(g),
        Mul => products::of_reduction(axes, x, g),
        // Ties share the gradient equally.
        _ => {
            let wins = attains(x, &spread(y)?)?;
            let count = wins.cast(UOp::positions(&x.numel())?.dtype())?.reduce(Add, axes.iter().copied())?;
            UOp::select(&wins, spread(&shared(g, &count)?)?, 0)
        }
    }
}

fn scatter(op: Option<BinaryOp>, index: usize, y: &UOp, g: &UOp) -> Result<UOp> {
    let [table, at, rows] = y.src() else { unreachable!("scatter has three sources") };
    let read = |values: &UOp| UOp::new(Op::Gather, &[values.clone(), at.clone()]);
    let write = |op, into: &UOp, values: &UOp| UOp::new(Op::Scatter(op), &[into.clone(), at.clone(), values.clone()]);
    let per_source = |values: &UOp| if index == 0 { Ok(values.clone()) } else { read(values) };
    match op {
        Some(Add) => per_source(g),
        None if index == 0 => write(None, g, &rows.const_like(0)?),
        // Of the rows written to one place, only the last counts.
        None => {
            let order = UOp::positions(&at.shape()[0])?;
            let unwritten = UOp::positions(&table.shape()[0])?.cast(order.dtype())?.const_like(0)?;
            let is_last = read(&write(None, &unwritten, &order)?)?.equal(&order)?;
            UOp::select(is_last.keep_dims(&(1..rows.rank()).collect::<Vec<_>>())?, read(g)?, 0)
        }
        Some(Mul) => {
            let factors = [Factors::of(table)?, Factors::of(rows)?];
            let whole = factors[0].joined(&factors[1], |op, own, more| per_source(&write(Some(op), own, more)?))?;
            factors[index / 2].gradient(&per_source(g)?, &whole)
        }
        Some(_) => {
            let wins = [attains(table, y)?, attains(rows, &read(y)?)?];
            let ties = write(Some(Add), &wins[0].cast(DType::Int32)?, &wins[1].cast(DType::Int32)?)?;
            UOp::select(&wins[index / 2], per_source(&shared(g, &ties)?)?, 0)
        }
    }
}

fn scan(op: BinaryOp, x: &UOp, y: &UOp, g: &UOp) -> Result<UOp> {
    match op {
        Mul => products::of_scan(x, g),
        // Each running extreme credits the latest element that attained it.
        Max | Min => {
            let position = UOp::positions(&x.numel())?.reshape(x.shape())?;
            let winner = UOp::select(attains(x, y)?, position, 0)?.apply(Op::Scan(Max))?;
            ops::add_at(x.shape(), winner, g)
        }
        _ => products::suffix_sums(g),
    }
}
