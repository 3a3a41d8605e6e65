//! A transposed convolution, which is also a convolution's gradient, as a plain one.
//!
//! It folds products of an image and a filter. With stride `s`, write a position as `q * s + r` and an offset in the
//! filter as `t * s + r`. Then `out[q, r] = Σ_t image[q - t] * filter[t * s + r]`, so each output is summed in one go.

use super::contraction::{operand, summed_elements};
use super::views::unwrap_view;
use crate::error::Result;
use crate::graph::{Op, UOp, Window};
use crate::rewrite::{Pattern, Rule};
use crate::scalar::BinaryOp;
use crate::view::{Ints, View};

/// The outputs near an edge take products with padding. They may add this share to the work of a contraction.
const MAX_WASTE: f64 = 1.5;

/// The two factors, as views over the node's axes and then those that are summed.
fn factors(node: &UOp) -> Result<Option<[(UOp, View); 2]>> {
    let (product, view) = unwrap_view(node)?;
    let [first, second] = match product.op() {
        _ if view.mask().is_some() => return Ok(None),
        Op::Binary(BinaryOp::Mul) => [operand(&product.src()[0], &view)?, operand(&product.src()[1], &view)?],
        Op::Contract(contraction) => {
            let elements = summed_elements(contraction, &view);
            [0, 1].map(|at| Some((product.src()[at].clone(), contraction.views[at].compose(&elements).ok()?)))
        }
        _ => return Ok(None),
    };
    Ok(first.zip(second).map(Into::into))
}

fn as_convolution(node: &UOp) -> Result<Option<UOp>> {
    let (Op::Fold(windows, _), rank) = (node.op(), node.rank()) else { return Ok(None) };
    let Some(mut factors) = factors(&node.src()[0])? else { return Ok(None) };
    let offsets = || rank..rank + windows.len();
    if offsets().any(|axis| factors[0].1.varies(axis)) {
        factors.reverse();
    }
    let [(image, image_view), (filter, filter_view)] = factors;
    let (shape, taps) = (image_view.shape(), |window: &Window| window.size / window.stride);
    let margin = |window: &Window| (taps(window) - 1) * window.dilation;
    let is_even = |window: &Window| window.size % window.stride == 0 && (window.stride == 1 || window.dilation == 1);
    let is_distinct = |(at, window): (usize, &Window)| windows[..at].iter().all(|other| other.axis != window.axis);
    let waste: f64 = windows.iter().map(|window| 1.0 + margin(window) as f64 / shape[window.axis] as f64).product();
    let is_convolution =
        !offsets().any(|axis| image_view.varies(axis)) && !windows.iter().any(|window| filter_view.varies(window.axis));
    let gains = waste > 1.0 && waste <= if shape.len() > offsets().end { MAX_WASTE } else { 4.0 };
    if !is_convolution || !windows.iter().all(is_even) || !windows.iter().enumerate().all(is_distinct) || !gains {
        return Ok(None);
    }

    let window_on =
        |axis: usize| windows.iter().position(|window| window.axis == axis).map(|at| (&windows[at], rank + at));
    let kept = |axis: usize| (0, if image_view.varies(axis) || window_on(axis).is_some() { shape[axis] } else { 1 });
    let widths = Vec::from_iter(
        (0..shape.len())
            .map(|axis| window_on(axis).map_or(0, |(window, _)| margin(window)))
            .map(|width| (width, width)),
    );
    let padded = image_view.shrink(&Vec::from_iter((0..shape.len()).map(kept)))?.pad(&widths)?;
    let (dense, steps) = (View::contiguous(padded.shape()), filter_view.strides());

    // Each axis has its length, and its strides in the padded image and in the filter.
    let (mut outer, mut inner, mut start, mut folded) = (Vec::new(), Vec::new(), filter_view.offset(), Ints::new());
    for axis in (0..shape.len()).filter(|axis| !offsets().contains(axis)) {
        let along = dense.strides()[axis];
        match window_on(axis) {
            None => if axis < rank { &mut outer } else { &mut inner }.push([shape[axis], along, steps[axis]]),
            Some((window, offset)) => {
                outer.extend([[shape[axis] + margin(window), along, 0], [window.stride, 0, steps[offset]]]);
                inner.push([taps(window), along * window.dilation, -steps[offset] * window.stride]);
                start += (window.size - window.stride) * steps[offset];
            }
        }
        folded.extend((axis < rank).then(|| {
            window_on(axis).map_or(shape[axis], |(window, _)| (shape[axis] + margin(window)) * window.stride)
        }));
    }
    let column = |at: usize| outer.iter().chain(&inner).map(|axis| axis[at]).collect();
    let read = |source: UOp, at: usize, offset: i64| {
        source.view(View::new(column(0), column(at), offset, None))?.cast(node.dtype())
    };
    let products = read(image.view(padded)?, 1, 0)?.mul(read(filter, 2, start)?)?;
    let sums = products.reduce(BinaryOp::Add, outer.len()..products.rank())?;
    let unreached = Vec::from_iter(node.sizes()?.iter().zip(&folded).map(|(size, folded)| (0, size - folded)));
    sums.view(View::contiguous(&folded).pad(&unreached)?).map(Some)
}

pub(super) fn rules() -> Vec<Rule> {
    vec![Rule::new("fold -> a convolution, where it adds products", Pattern::ops(&["fold"]), |node, _| {
        as_convolution(node)
    })]
}
