//! What attention reads from memory. With few queries it waits on a cache of keys and values, so it reads them as they
//! lie: narrow, and with their spare room uncleared.

use super::views::{stored_form, unwrap_view};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Op, UOp};
use crate::scalar::BinaryOp;
use crate::view::View;

/// No target has tiles for so few.
const MAX_STREAMED_QUERIES: i64 = 7;
const MIN_STREAMED_KEYS: i64 = 32;
const MIN_STREAMED_WIDTH: i64 = 16;

/// An unmasked view of a node.
type Operand<'a> = (&'a UOp, View);

/// What an operand reads of one of its node's sources, if that node is elementwise.
fn source<'a>((node, view): &Operand<'a>, index: usize) -> Result<Option<Operand<'a>>> {
    let (base, own) = unwrap_view(&node.src()[index])?;
    let composed = if own.rank() == 0 { Ok(View::uniform(view.shape())) } else { own.compose(view) };
    Ok(composed.ok().filter(|view| view.mask().is_none()).map(|view| (base, view)))
}

/// The number of keys, if these bools are true just where the position along an axis is below that.
fn key_count<'a>(flags: &Operand<'a>, axis: usize) -> Result<Option<&'a UOp>> {
    if *flags.0.op() != Op::Binary(BinaryOp::CmpLt) {
        return Ok(None);
    }
    let (Some((range, view)), Some((count, _))) = (source(flags, 0)?, source(flags, 1)?) else { return Ok(None) };
    let counts_along = view.offset() == 0 && (0..view.rank()).all(|at| view.strides()[at] == i64::from(at == axis));
    Ok((matches!(range.op(), Op::Arange(..)) && counts_along && count.numel().is(1)).then_some(count))
}

/// Whether the values are cleared only where the mask leaves out all of the keys that follow.
fn clears_only_hidden(values: &Operand, mask: &UOp) -> Result<bool> {
    let (mut shown, last) = (Some(stored_form(mask)?), mask.rank() - 1);
    let hides = |filling: &UOp| {
        filling.as_const().map(|value| value.number().real())
            == Some(if mask.dtype() == DType::Bool { 0.0 } else { f64::NEG_INFINITY })
    };
    if let Some(choice) = shown.as_ref().filter(|(node, _)| *node.op() == Op::Where && hides(&node.src()[2])) {
        shown = source(choice, 0)?;
    }
    let (Some(shown), Some(kept)) = (shown, source(values, 0)?) else { return Ok(false) };
    let count = key_count(&shown, last)?;
    Ok(count.is_some() && count == key_count(&kept, last - 1)?)
}

/// The keys and the values as a stream would take them, if it can.
fn streamed(node: &UOp) -> Result<Option<[Operand<'_>; 2]>> {
    let (src, last) = (node.src(), node.rank() - 1);
    let is_forward = matches!(node.op(), Op::Attention { .. }) && node.dtype() == DType::Float32;
    if !is_forward || node.sizes()?[last - 1] > MAX_STREAMED_QUERIES || src[1].sizes()?[last - 1] < MIN_STREAMED_KEYS {
        return Ok(None);
    }
    let mut both = [stored_form(&src[1])?, stored_form(&src[2])?];
    if let (Op::Where, Some(mask)) = (both[1].0.op(), src.get(3))
        && clears_only_hidden(&both[1], mask)?
        && let Some(uncleared) = source(&both[1], 1)?
    {
        both[1] = uncleared;
    }
    for operand in &mut both {
        if matches!(operand.0.op(), Op::Cast(_))
            && let Some(narrow) = source(operand, 0)?
            && matches!(narrow.0.dtype(), DType::Float16 | DType::BFloat16)
        {
            *operand = narrow;
        }
    }
    let has_lines = |(_, view): &Operand| view.strides()[last] == 1 && view.shape()[last] >= MIN_STREAMED_WIDTH;
    Ok(both.iter().all(has_lines).then_some(both))
}

pub(super) fn can_stream(node: &UOp) -> Result<bool> {
    Ok(streamed(node)?.is_some())
}

/// One for each source.
pub(super) fn operands(node: &UOp) -> Result<Vec<Operand<'_>>> {
    let mut all = node.src().iter().map(stored_form).collect::<Result<Vec<_>>>()?;
    if let Some(both) = streamed(node)? {
        all.splice(1..3, both);
    }
    Ok(all)
}
