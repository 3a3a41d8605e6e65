//! Rules that change where values lie, so that less is copied or transposed.

use super::views::unwrap_view;
use crate::error::Result;
use crate::graph::{Op, UOp};
use crate::rewrite::{Pattern, Rule};
use crate::view::{Ints, View, strides_for};

/// Each piece takes a kernel.
const MAX_PIECES: usize = 3;

/// Padding that windows read is stored. Stored in its source's own order, it keeps channels last where they were.
fn padding_in_source_order(node: &UOp) -> Result<Option<UOp>> {
    let (padded, windows) = unwrap_view(node)?;
    // Padding with another value than 0 is a choice between two views.
    let views = if *padded.op() == Op::Where { padded.src() } else { std::slice::from_ref(padded) };
    let is_view = |view: &UOp| view.rank() == 0 || matches!(view.op(), Op::View(_));
    let Some(values) = views.iter().rfind(|view| view.rank() > 0).filter(|_| views.iter().all(is_view)) else {
        return Ok(None);
    };
    let source = unwrap_view(values)?.1;
    let long = Vec::from_iter((0..source.rank()).filter(|&axis| source.shape()[axis] > 1));
    let is_broadcast = long.iter().any(|&axis| source.strides()[axis] == 0);
    let order = source.by_stride(0..source.rank());
    if source.mask().is_none() || is_broadcast || order.iter().filter(|axis| long.contains(axis)).is_sorted() {
        return Ok(None);
    }
    let reordered = |view: &UOp| {
        if view.rank() == 0 { Ok(view.clone()) } else { view.src()[0].view(unwrap_view(view)?.1.select(&order)) }
    };
    let views = views.iter().map(reordered).collect::<Result<Vec<_>>>()?;
    let stored = if let [only] = &views[..] { only.clone() } else { padded.with_sources(&views)? };
    let back = Vec::from_iter((0..order.len()).filter_map(|axis| order.iter().position(|&other| other == axis)));
    View::contiguous(&stored.sizes()?).select(&back).compose(&windows).ok().map(|view| stored.view(view)).transpose()
}

/// A slice of a joined value, as a join of slices, if it takes the joined axis whole. It may be flipped or repeated.
fn sliced_pieces(slice: &UOp, outer_axis: usize) -> Result<Option<UOp>> {
    let (joined, view) = unwrap_view(slice)?;
    let (&Op::Concat(axis), true) = (joined.op(), joined != slice && view.mask().is_none()) else { return Ok(None) };
    if axis >= outer_axis || joined.rank() != view.rank() || joined.src().len() > MAX_PIECES || view.size() == 0 {
        return Ok(None);
    }
    let sizes = joined.sizes()?;
    let (dense, all) = (strides_for(&sizes), || 0..sizes.len());
    let starts =
        Ints::from_iter(all().map(|at| view.offset().checked_div(dense[at]).map_or(0, |place| place % sizes[at])));
    let steps = Ints::from_iter(all().map(|at| view.strides()[at].signum()));
    let stays_inside = |at: usize| {
        view.strides()[at] == steps[at] * dense[at]
            && (0..sizes[at]).contains(&(starts[at] + steps[at] * (view.shape()[at] - 1)))
    };
    if !all().all(stays_inside) || (steps[axis], view.shape()[axis]) != (1, sizes[axis]) {
        return Ok(None);
    }
    let piece = |piece: &UOp| {
        let (own, mut shape) = (strides_for(&piece.sizes()?), Ints::from(view.shape()));
        shape[axis] = piece.sizes()?[axis];
        piece.view(View::new(
            shape,
            all().map(|at| steps[at] * own[at]).collect(),
            all().map(|at| starts[at] * own[at]).sum(),
            None,
        ))
    };
    joined.with_sources(&joined.src().iter().map(piece).collect::<Result<Vec<_>>>()?).map(Some)
}

/// Padding by reflection, and rolling, join along one axis after another. This lets each part go straight to its place.
fn join_of_slices(node: &UOp) -> Result<Option<UOp>> {
    let (&Op::Concat(axis), ..=MAX_PIECES) = (node.op(), node.src().len()) else { return Ok(None) };
    let piece = |piece: &UOp| Ok(sliced_pieces(piece, axis)?.unwrap_or_else(|| piece.clone()));
    node.with_sources(&node.src().iter().map(piece).collect::<Result<Vec<_>>>()?).map(Some)
}

pub(super) fn rules() -> Vec<Rule> {
    vec![
        Rule::new("padding keeps its source's order of axes", Pattern::ops(&["view"]), |node, _| {
            padding_in_source_order(node)
        }),
        Rule::new("a join of slices of a join -> a join of joins", Pattern::ops(&["concat"]), |node, _| {
            join_of_slices(node)
        }),
    ]
}
