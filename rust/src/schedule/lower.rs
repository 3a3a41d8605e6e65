//! Rules that leave fewer kinds of node for the later stages: all movement becomes `View`, and nothing is empty.

use super::attention_operands::can_stream;
use super::views::{stored_form, unwrap_view};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{AttentionPart, Op, UOp};
use crate::kernel::Target;
use crate::ops;
use crate::rewrite::{Pattern, Rule};
use crate::scalar::{BinaryOp, LOST_BITS, Lane, Number};
use crate::view::View;

/// Each element is `value`. The form is final, so that the rule for empty nodes leaves it alone.
fn filled(node: &UOp, value: i64) -> Result<Option<UOp>> {
    let constant = UOp::constant(Number::Int(value.into()), node.dtype())?;
    constant.view(View::uniform(&node.sizes()?)).map(Some)
}

fn is_empty(node: &UOp) -> bool {
    node.shape().iter().any(|size| size.is(0))
}

/// Scans, sorts, scatters and folds run on whole lanes, with signed indices. Replacing rows computes nothing, so it
/// keeps their dtype, and does not convert the rest of the table.
fn widened(node: &UOp) -> Result<Option<UOp>> {
    let wide = |(index, source): (usize, &UOp)| match source.dtype() {
        _ if index == 1 => ops::signed(source),
        _ if *node.op() == Op::Scatter(None) => Ok(source.clone()),
        dtype => source.cast(Lane::of(dtype).dtype()),
    };
    node.with_sources(&node.src().iter().enumerate().map(wide).collect::<Result<Vec<_>>>()?)?
        .cast(node.dtype())
        .map(Some)
}

/// Writes find their places by reading from a range as long as the whole table, which must not be stored.
fn gather_from_range(node: &UOp) -> Result<Option<UOp>> {
    let ((range, view), indices) = (unwrap_view(&node.src()[0])?, &node.src()[1..]);
    if !matches!(range.op(), Op::Arange(..)) || view.mask().is_some() {
        return Ok(None);
    }
    let mut offset = indices[0].cast(node.dtype())?.const_like(0)?;
    let mut is_valid = UOp::constant(Number::Bool(true), DType::Bool)?;
    for (axis, index) in indices.iter().enumerate() {
        let signed = ops::signed(index)?;
        is_valid = is_valid.and(UOp::binary(BinaryOp::CmpLe, 0, &signed)?.and(signed.less(view.shape()[axis])?)?)?;
        offset = offset.add(index.cast(node.dtype())?.mul(view.strides()[axis])?)?;
    }
    let row = range.view(view.select(&(indices.len()..view.rank()).collect::<Vec<_>>()))?;
    let row_axes: Vec<_> = (indices[0].rank()..node.rank()).collect();
    let spread = |value: UOp| value.broadcast_to(indices[0].shape())?.keep_dims(&row_axes);
    UOp::select(spread(is_valid)?, spread(offset)?.add(row)?, 0).map(Some)
}

/// [`crate::scalar::rounded_to_odd`], as a graph. It works on bits, since a device may lack float64 arithmetic.
fn rounded_to_odd(wide: &UOp) -> Result<UOp> {
    let (bits, lost) = (wide.apply(Op::Bitcast(DType::Int64))?, LOST_BITS as i64);
    let sticky = bits.and(lost)?.add(lost)?;
    bits.or(sticky)?.and(!lost)?.apply(Op::Bitcast(DType::Float64))?.cast(DType::Float32)
}

fn untiled_attention(node: &UOp, target: Target) -> Result<Option<UOp>> {
    let (is_causal, part) = match *node.op() {
        Op::Attention { is_causal } => (is_causal, None),
        Op::AttentionPart { is_causal, part } => (is_causal, Some(part)),
        _ => return Ok(None),
    };
    let (src, sizes, back) = (node.src(), target.attention, |x: &UOp, back: usize| x.shape()[x.rank() - back].value());
    let (queries, keys, widths) = (back(&src[0], 2)?, back(&src[1], 2)?, [back(&src[1], 1)?, back(&src[2], 1)?]);
    // A gradient passes over the queries too, and does twice as much on the way.
    let is_gradient = part.is_some_and(|part| part != AttentionPart::Softmaxes);
    let passed = if is_gradient { keys.max(queries).saturating_mul(2) } else { keys };
    let mut is_tiled = node.dtype() == DType::Float32 && !src[..3].iter().any(is_empty) && queries >= sizes.min_queries;
    is_tiled &= passed <= sizes.max_keys && widths[0].max(widths[1]) <= sizes.max_width;
    is_tiled &= (src[0].numel().value()? / widths[0].max(1)).saturating_mul(keys) >= sizes.min_scores;
    for operand in src.iter().chain([node]) {
        let stored = stored_form(operand)?.0;
        is_tiled &= stored.numel().value()?.saturating_mul(stored.dtype().size() as i64) <= target.max_step_bytes;
    }
    // One step makes all of these, whichever is asked for.
    let rows = src[0].numel().value()? / widths[0].max(1) / queries.max(1) * queries.max(keys);
    is_tiled &= part.is_none() || rows.saturating_mul(4 * widths[0].max(widths[1]).max(2)) <= target.max_step_bytes;
    match part {
        _ if is_tiled => Ok(None),
        None if target.streams_vectors && keys <= sizes.max_keys && can_stream(node)? => Ok(None),
        None => ops::attention::composed(src, is_causal).map(Some),
        Some(part) => ops::attention::composed_part(src, is_causal, part).map(Some),
    }
}

pub(super) fn rules(target: Target) -> Vec<Rule> {
    let on_empty = |op, index: usize| Pattern::ops(&[op]).when(move |node| is_empty(&node.src()[index]));
    vec![
        Rule::new(
            "an empty node needs no sources",
            Pattern::default().when(|node| is_empty(node) && !node.dtype().is_complex()),
            |node, _| filled(node, 0),
        ),
        Rule::new("unwritten storage reads as zeros", Pattern::ops(&["alloc"]), |node, _| filled(node, 0)),
        Rule::new(
            "movement -> view",
            Pattern::ops(&["reshape", "permute", "expand", "pad", "shrink", "flip", "window"]),
            |node, _| node.src()[0].view(node.as_view()?).map(Some),
        ),
        Rule::new("a view of a view -> one view, where they compose", Pattern::ops(&["view"]), |node, _| {
            let (source, outer) = unwrap_view(node)?;
            if outer.valid_count() == 0 {
                return filled(node, 0);
            }
            let (base, inner) = unwrap_view(source)?;
            inner.compose(&outer).ok().map(|view| base.view(view)).transpose()
        }),
        Rule::new("an empty sum is 0, and an empty product 1", on_empty("reduce", 0), |node, _| match node.op() {
            Op::Reduce(op, _) => filled(node, (*op == BinaryOp::Mul).into()),
            _ => Ok(None),
        }),
        Rule::new("an empty table reads as zeros", on_empty("gather", 0), |node, _| filled(node, 0)),
        Rule::new("a gather from a range -> arithmetic", Pattern::ops(&["gather"]), |node, _| gather_from_range(node)),
        Rule::new("scattering no rows changes nothing", on_empty("scatter", 1), |node, _| {
            Ok(Some(node.src()[0].clone()))
        }),
        Rule::new("updating no elements changes nothing", on_empty("update", 1), |node, _| {
            Ok(Some(node.src()[0].clone()))
        }),
        Rule::new("empty pieces add nothing", Pattern::ops(&["concat"]), |node, _| {
            match &node.src().iter().filter(|piece| !is_empty(piece)).cloned().collect::<Vec<_>>()[..] {
                [only] => Ok(Some(only.clone())),
                pieces => node.with_sources(pieces).map(Some),
            }
        }),
        Rule::new(
            "reducing one element -> reshape",
            Pattern::ops(&["reduce"]).when(|node| node.numel() == node.src()[0].numel()),
            |node, _| node.src()[0].reshape(node.shape()).map(Some),
        ),
        Rule::new(
            "attention -> products and a softmax",
            Pattern::ops(&["attention", "attention_part"]),
            move |node, _| untiled_attention(node, target),
        ),
        Rule::new("decoding -> shifts and products", Pattern::ops(&["dequantize"]), |node, _| match *node.op() {
            Op::Dequantize(encoding) => ops::dequantized(&node.src()[0], encoding).map(Some),
            _ => Ok(None),
        }),
        Rule::new("a plan has no gradients to stop", Pattern::ops(&["detach", "custom_gradient"]), |node, _| {
            Ok(Some(node.src()[0].clone()))
        }),
        Rule::new("sort -> a gather in order", Pattern::ops(&["sort"]), move |node, _| match (node.op(), node.src()) {
            (&Op::Sort { descending }, [x]) if !target.sorts_values => {
                ops::read_at(x, ops::sorted_positions(x, descending)?).map(Some)
            }
            _ => Ok(None),
        }),
        Rule::new(
            "float64 -> float16 rounds once",
            Pattern::ops(&["cast"])
                .when(|node| node.dtype() == DType::Float16 && node.src()[0].dtype() == DType::Float64),
            |node, _| rounded_to_odd(&node.src()[0])?.cast(DType::Float16).map(Some),
        ),
        Rule::new("widen to a lane", Pattern::ops(&["scan", "argsort", "sort", "scatter", "fold"]), |node, _| {
            widened(node)
        }),
    ]
}
