//! Which devices hold a node's value, and along which axis it is split.

use super::{Op, UOp};
use crate::error::{Result, bail};
use crate::storage::Placement;
use crate::sym::Dim;

pub(super) fn infer(op: &Op, src: &[UOp], shape: &[Dim]) -> Result<Placement> {
    match op {
        Op::Buffer(param) | Op::Alloc(param) | Op::Param(param) => return Ok(param.placement.clone()),
        Op::Copy(to) if *to == Placement::Anywhere => bail!(Value, "copy: name a device"),
        Op::Copy(to) => return Ok(to.clone()),
        Op::Sink => return Ok(Placement::Anywhere),
        _ => {}
    }
    let mut placed = src.iter().filter(|source| *source.placement() != Placement::Anywhere);
    let Some(first) = placed.next() else { return Ok(Placement::Anywhere) };
    if let Some(other) = placed.find(|other| other.placement().devices() != first.placement().devices()) {
        bail!(
            Value,
            "{}: one operand is on {} and another on {}; move one with to()",
            op.name(),
            first.placement(),
            other.placement()
        );
    }
    let axis = (0..src.len()).find_map(|at| sharded_axis(op, src, at, shape));
    Ok(Placement::over(first.placement().devices(), axis))
}

/// Where the sharded axis of the source at `at` ends up. With none, the result is replicated.
fn sharded_axis(op: &Op, src: &[UOp], at: usize, to: &[Dim]) -> Option<usize> {
    let (axis, from) = (src[at].placement().axis()?, src[at].shape());
    match op {
        Op::Permute(order) => order.iter().position(|&source| source == axis),
        Op::Reduce(_, axes) if axes.contains(&axis) => None,
        Op::Reduce(_, axes) => Some(axis - axes.iter().filter(|&&reduced| reduced < axis).count()),
        Op::Reshape(_) => (0..to.len()).rfind(|&at| Dim::product(&to[..at]) == Dim::product(&from[..axis])),
        Op::Gather if at == 0 => axis.checked_sub(src.len() - 1).map(|within_row| src[1].rank() + within_row),
        Op::Gather => Some(axis),
        // A write keeps its table's layout.
        Op::Store | Op::Scatter(_) | Op::Update(_) | Op::CustomGradient(_) => (at == 0).then_some(axis),
        Op::Shrink(_) if !to[axis].is(0) && !to[axis].is(1) => Some(axis),
        Op::View(_) | Op::Contract(_) | Op::PackedProduct(_) | Op::Loop(_) => None,
        Op::Dequantize(_) => (axis + 1 < to.len()).then_some(axis),
        Op::Attention { .. } => (axis + 2 < to.len() || (at == 0 && axis + 2 == to.len())).then_some(axis),
        Op::AttentionPart { .. } => (axis + 2 < to.len()).then_some(axis),
        _ => (to.get(axis) == from.get(axis)).then_some(axis),
    }
}
