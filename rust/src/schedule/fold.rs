//! Overlap-add as movement and a sum.
//!
//! With stride `s`, write a position as `q * s + r` and a window offset as `j * s + r`. Then
//! `out[q, r] = Σ_j windows[q - j, j * s + r]`: a sum along the diagonals of a padded `(window, j)` matrix. Windows
//! that do not overlap have one `j`, and need no sum at all.

use crate::error::Result;
use crate::graph::{Op, Shape, UOp, Window};
use crate::kernel::Target;
use crate::rewrite::{Pattern, Rule};
use crate::scalar::BinaryOp;
use crate::sym::Dim;

fn reshape_tail(x: &UOp, dropped: usize, tail: &[i64]) -> Result<UOp> {
    let shape: Shape =
        x.shape()[..x.rank() - dropped].iter().cloned().chain(tail.iter().map(|&size| size.into())).collect();
    x.reshape(&shape)
}

/// Pads or cuts the last axis.
fn resize_last(x: &UOp, len: i64) -> Result<UOp> {
    let (axis, size) = (x.rank() - 1, x.sizes()?[x.rank() - 1]);
    x.narrow(axis, 0.into(), size.min(len).into())?.pad_axis(axis, 0.into(), (len - size).max(0).into())
}

/// Folds the last axis, the offsets of `window`, into `window.axis`, which becomes `len` long.
fn fold_last(x: &UOp, window: &Window, len: i64) -> Result<UOp> {
    let (offsets, count) = (x.rank() - 1, x.sizes()?[window.axis]);
    let stride = if count == 1 { window.reach() } else { window.stride };
    let overlap = (window.reach() + stride - 1) / stride;
    let mut x = x.permute((0..offsets).filter(|&axis| axis != window.axis).chain([window.axis, offsets]))?;
    if window.dilation > 1 && window.size > 1 {
        let spaced = resize_last(&reshape_tail(&x, 1, &[window.size, 1])?, window.dilation)?;
        x = reshape_tail(&spaced, 2, &[window.size * window.dilation])?;
    }
    x = resize_last(&x, overlap * stride)?;
    let (at, rows) = (x.rank() - 2, count + overlap - 1);
    if overlap > 1 {
        let margin = Dim::Fixed(overlap - 1);
        let padded = x.pad_axis(at, margin.clone(), margin.clone())?;
        let flat = reshape_tail(&padded, 2, &[(rows + overlap - 1) * overlap, stride])?;
        let diagonals = Window { axis: at, size: overlap, stride: overlap, dilation: overlap - 1 };
        x = flat.narrow(at, margin, flat.shape()[at].clone())?.apply(Op::Window(vec![diagonals]))?;
        x = x.narrow(at, 0.into(), rows.into())?.reduce(BinaryOp::Add, [at + 2])?;
    }
    let folded = resize_last(&reshape_tail(&x, 2, &[rows * stride])?, len)?;
    folded.permute((0..window.axis).chain([at]).chain(window.axis..at))
}

pub(super) fn rules(target: Target) -> Vec<Rule> {
    vec![Rule::new("fold -> sums along diagonals", Pattern::ops(&["fold"]), move |node, _| {
        let Op::Fold(windows, _) = node.op() else { return Ok(None) };
        if target.overlapping_stores && windows.iter().any(|window| window.reach() > window.stride) {
            return Ok(None);
        }
        let sizes = node.sizes()?;
        windows
            .iter()
            .rev()
            .try_fold(node.src()[0].clone(), |x, window| fold_last(&x, window, sizes[window.axis]))
            .map(Some)
    })]
}
