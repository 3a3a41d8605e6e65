//! Adds up the gradients of a value's uses. That of a lookup is zero but for a few elements, so it is added into just
//! those, and many lookups in a table cost what they touch.

use crate::error::Result;
use crate::graph::{Op, UOp};
use crate::ops;
use crate::scalar::BinaryOp;
use crate::view::View;

/// A smaller table, or a larger share of it, is added to faster in one fused pass.
const MIN_TABLE: i64 = 1 << 16;
const MIN_PIECES: i64 = 16;

/// `total + part`, in the dtype of `total`.
pub(super) fn added(total: &UOp, part: &UOp) -> Result<UOp> {
    let is_large = total.numel().bounds().1 >= MIN_TABLE && !total.has_shards() && !part.has_shards();
    let sum = if is_large { sparsely_added(&unrounded(total)?, &unrounded(part)?)? } else { None };
    sum.map_or_else(|| total.add(part), |sum| sum.cast(total.dtype()))
}

/// In its accumulator's dtype. Rounding to a half type between lookups would take a pass over the table.
fn unrounded(value: &UOp) -> Result<UOp> {
    let wide = value.dtype().accumulator();
    match (value.op(), value.src()) {
        (Op::Cast(_), [source]) if source.dtype() == wide => Ok(source.clone()),
        _ => value.cast(wide),
    }
}

fn sparsely_added(total: &UOp, part: &UOp) -> Result<Option<UOp>> {
    let is_step = |node: &&UOp| matches!(node.op(), Op::Reshape(_) | Op::Permute(_) | Op::Scatter(Some(BinaryOp::Add)));
    let start = std::iter::successors(Some(part), |node| node.src().first()).find(|node| !is_step(node));
    let Some(start) = start else { return Ok(None) };
    let steps = ops::steps_between(start, part);
    // The total, arranged as the table is before those steps.
    let arranged = steps.iter().rev().try_fold(total.clone(), ops::undo)?;
    let table = match piece_of(start) {
        Some(view) => {
            let piece = arranged.view(view.clone())?.add(&start.src()[0])?;
            UOp::new(Op::Update(view.into()), &[arranged, piece])?
        }
        None if *start == start.const_like(0)? => arranged,
        None => return Ok(None),
    };
    ops::reapply(&steps, table).map(Some)
}

/// Where a small piece lies in the zeros that pad it.
fn piece_of(padded: &UOp) -> Option<View> {
    let (Op::Pad(widths), false) = (padded.op(), padded.has_variable()) else { return None };
    let (whole, piece) = (View::contiguous(&padded.sizes().ok()?), padded.src()[0].sizes().ok()?);
    let ranges = widths.iter().zip(piece).map(|((before, _), size)| before.fixed().map(|start| (start, start + size)));
    let view = whole.shrink(&ranges.collect::<Option<Vec<_>>>()?).ok()?;
    (view.size() > 0 && view.size() <= whole.size() / MIN_PIECES).then_some(view)
}
