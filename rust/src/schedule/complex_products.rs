//! Products of many complex factors, as trees of plain multiplications.
//!
//! A kernel combines one real at a time. Multiplying lengths and adding angles would suit it, but a sum of angles grows
//! with the count of factors, and so loses their digits.

use crate::error::Result;
use crate::graph::{Op, Shape, UOp};
use crate::sym::Dim;
use crate::view::{Ints, View, strides_for};

/// `count` rows, from `first` in steps of two.
fn alternate_rows(x: &UOp, first: i64, count: i64) -> Result<UOp> {
    let mut shape: Ints = x.sizes()?;
    let mut strides = strides_for(&shape);
    let offset = first * strides[0];
    (shape[0], strides[0]) = (count, 2 * strides[0]);
    x.view(View::new(shape, strides, offset, None))
}

fn rows(x: &UOp, start: i64, end: i64) -> Result<UOp> {
    x.narrow(0, start.into(), end.into())
}

fn with_rows(x: &UOp, count: Dim, rest: &[Dim]) -> Result<UOp> {
    x.reshape(&[count].iter().chain(rest).cloned().collect::<Shape>())
}

pub(super) fn product(node: &UOp, axes: &[usize]) -> Result<UOp> {
    let source = &node.src()[0];
    if source.numel().is(0) {
        return node.const_like(1);
    }
    let mut len = source.numel().value()? / node.numel().value()?;
    let order = axes.iter().copied().chain((0..source.rank()).filter(|axis| !axes.contains(axis)));
    let mut factors = with_rows(&source.permute(order)?, len.into(), node.shape())?;
    while len > 1 {
        let half = len / 2;
        let paired = rows(&factors, 0, half)?.mul(rows(&factors, half, 2 * half)?)?;
        factors = UOp::new(Op::Concat(0), &[paired, rows(&factors, 2 * half, len)?])?.apply(Op::Contiguous)?;
        len -= half;
    }
    factors.reshape(node.shape())
}

/// Brent and Kung's scan down the first axis. With sorted `labels`, each run of one label starts afresh.
fn running(factors: &UOp, labels: Option<&UOp>) -> Result<UOp> {
    let len = factors.shape()[0].value()?;
    if len < 2 || factors.numel().is(0) {
        return Ok(factors.clone());
    }
    // Multiplies alternate rows, from `first`, by what stands for the row before each.
    let extended = |before: UOp, first: i64| {
        let count = before.shape()[0].value()?;
        let own = alternate_rows(factors, first, count)?;
        let Some(labels) = labels else { return before.mul(own) };
        let continues = alternate_rows(labels, first - 1, count)?.equal(alternate_rows(labels, first, count)?)?;
        UOp::select(continues, before.mul(&own)?, own)
    };
    let pairs = extended(alternate_rows(factors, 0, len / 2)?, 1)?.apply(Op::Contiguous)?;
    let odd = running(&pairs, labels.map(|labels| alternate_rows(labels, 1, len / 2)).transpose()?.as_ref())?;
    let even = UOp::new(Op::Concat(0), &[rows(factors, 0, 1)?, extended(rows(&odd, 0, (len - 1) / 2)?, 2)?])?;
    let odd = odd.pad_axis(0, Dim::Fixed(0), (len % 2).into())?;
    let woven = UOp::new(Op::Concat(1), &[even.keep_dims(&[1])?, odd.keep_dims(&[1])?])?;
    rows(&with_rows(&woven, (len + len % 2).into(), &factors.shape()[1..])?, 0, len)?.apply(Op::Contiguous)
}

pub(super) fn scan(factors: &UOp) -> Result<UOp> {
    let last = factors.rank() - 1;
    running(&factors.move_axis(last, 0)?, None)?.move_axis(0, last)
}

/// Sorted by index, the last write to each place has the product of them all.
pub(super) fn scatter(table: &UOp, indices: &UOp, factors: &UOp) -> Result<UOp> {
    let read = |from: &UOp, at: &UOp| UOp::new(Op::Gather, &[from.clone(), at.clone()]);
    let order = indices.apply(Op::Argsort { descending: false })?;
    let indices = read(indices, &order)?.apply(Op::Contiguous)?;
    let labels = indices.keep_dims(&Vec::from_iter(1..factors.rank()))?;
    let products = read(table, &indices)?.mul(running(&read(factors, &order)?, Some(&labels))?)?;
    UOp::new(Op::Scatter(None), &[table.clone(), indices, products])
}
