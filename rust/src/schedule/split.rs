//! Does long reductions in two stages. That gives every thread work, bounds each loop, and keeps rounding error low.
//! The cuts depend on the shape and the kind of device alone, so results do not change with the thread count.

use crate::error::Result;
use crate::graph::{Contraction, Op, UOp};
use crate::kernel::Target;
use crate::rewrite::{Pattern, Rule};
use crate::scalar::BinaryOp;
use crate::view::{Ints, View, with_axes_last};
use std::sync::Arc;

/// No kernel reduces more elements than this into one.
const MAX_REDUCTION: i64 = 1 << 16;
/// Mesa 22 ends an invocation's loops after 65,535 trips in all, and a contraction's loops nest.
const MAX_CONTRACTION: i64 = 1 << 14;
/// The rows in a part of a sum down columns, and the most columns that are too few for threads to share.
const COLUMN_CHUNK: i64 = 128;
const MAX_COLUMNS: i64 = 4096;
const MIN_STREAMED_ROWS: i64 = 256;
const MIN_CONTRACTION_CHUNK: i64 = 512;

/// Reduces `view` over its axes from `kept` on, in about `parts` parts. `reduce` does that job on a view with more
/// leading axes, given how many it is to keep.
fn in_parts(
    op: BinaryOp,
    view: &View,
    kept: usize,
    parts: i64,
    reduce: impl Fn(&View, usize) -> Result<UOp>,
) -> Result<UOp> {
    let shape = view.shape();
    let axis = (kept..shape.len()).find(|&axis| shape[axis] > 1).unwrap_or(kept);
    let len = shape[axis];
    // Even parts leave no remainder to reduce apart, but are not worth a long search.
    let parts = (parts..=2 * parts).take(1 << 12).find(|parts| len % parts == 0).unwrap_or(parts).min(len);
    let (chunk, even) = (len / parts, len / parts * parts);

    let (mut sizes, mut strides): (Ints, Ints) = (shape.into(), view.strides().into());
    sizes[axis] = chunk;
    sizes.insert(0, parts);
    strides.insert(0, chunk * strides[axis]);
    let total = reduce(&View::new(sizes, strides, view.offset(), None), kept + 1)?.reduce(op, [0])?;
    if even == len {
        return Ok(total);
    }
    let mut ranges: Vec<_> = shape.iter().map(|&size| (0, size)).collect();
    ranges[axis].0 = even;
    UOp::binary(op, total, reduce(&view.shrink(&ranges)?, kept)?)
}

fn reduction(node: &UOp, target: Target) -> Result<Option<UOp>> {
    let (Op::Reduce(op, axes), source) = (node.op(), &node.src()[0]) else { return Ok(None) };
    let results = node.numel().value()?;
    let len = source.numel().value()? / results;
    let is_down_columns = target.splits_columns && results > 1 && !axes.contains(&(source.rank() - 1));
    let column_parts = if is_down_columns && results <= MAX_COLUMNS {
        (len / COLUMN_CHUNK).min(len * results / (4 * target.reduction_chunk)).min(64)
    } else {
        0
    };
    let is_short = len <= MAX_REDUCTION && (results >= target.min_reductions || len < 4 * target.reduction_chunk);
    if is_short && (column_parts < 8 || axes[0] != 0) {
        return Ok(None);
    }
    // Partial results stay in the lane's type, so that they are rounded only once.
    let wide = source.cast(crate::scalar::Lane::of(node.dtype()).dtype())?;
    let view = View::contiguous(&source.sizes()?).select(&with_axes_last(axes, source.rank()));
    let reduce = |view: &View, kept| wide.view(view.clone())?.reduce(*op, kept..view.rank());
    // A few large parts would not share out evenly among threads.
    let parts =
        (len / target.reduction_chunk).max((len * results / target.reduction_chunk / 16).min(64)).max(column_parts);
    in_parts(*op, &view, node.rank(), parts, reduce)?.cast(node.dtype()).map(Some)
}

fn contraction(node: &UOp, target: Target) -> Result<Option<UOp>> {
    let Op::Contract(contraction) = node.op() else { return Ok(None) };
    let space = View::contiguous(contraction.views[0].shape());
    let results = node.numel().value()?;
    let len = space.size() / results;
    let to_keep_busy = (target.min_contraction_results / results).min(len / MIN_CONTRACTION_CHUNK).min(64);
    // Threads share the long rows of a matrix that is streamed past a vector, and should read each whole.
    let has_long_rows = |view: &View| {
        view.strides().last() == Some(&1) && 6 * view.distinct().map_or(0, |view| view.size()) >= space.size()
    };
    let is_streamed =
        target.streams_vectors && results >= MIN_STREAMED_ROWS && contraction.views.iter().any(has_long_rows);
    let parts = if to_keep_busy < 4 || is_streamed { 1 } else { to_keep_busy }
        .max((len + MAX_CONTRACTION - 1) / MAX_CONTRACTION);
    if parts < 2 {
        return Ok(None);
    }
    let reduce = |part: &View, kept| {
        let views = contraction.views.each_ref().map(|view| view.compose(part).expect("cutting an axis keeps a view"));
        UOp::new(Op::Contract(Arc::new(Contraction { views, summed: part.rank() - kept })), node.src())
    };
    in_parts(BinaryOp::Add, &space, node.rank(), parts, reduce).map(Some)
}

pub(super) fn rules(target: Target) -> Vec<Rule> {
    vec![
        Rule::new("a long reduction -> two stages", Pattern::ops(&["reduce"]), move |node, _| reduction(node, target)),
        Rule::new("a long contraction -> two stages", Pattern::ops(&["contract"]), move |node, _| {
            contraction(node, target)
        }),
    ]
}
