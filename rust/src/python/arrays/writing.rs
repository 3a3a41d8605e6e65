//! Writes into arrays: straight into memory if they are small, and else by a plan that works in place.

use super::array::{Array, MIDDLING, SMALL};
use super::declining::{attempt, or_decline, require};
use super::operands::{Operand, convert};
use crate::cpu::direct::{self, Strided};
use crate::graph::{UOp, rebuild};
use crate::python::detached::detached;
use crate::tensor::Hosted;
use pyo3::prelude::*;

/// The same value, with data in place of each part that has been computed, so that it holds on to nothing beneath
/// those.
fn without_spent_history(node: &UOp) -> crate::Result<UOp> {
    let as_data = |part: &UOp| match part.result().filter(|_| part.op().result_count().is_none()) {
        Some(buffer) if !part.src().is_empty() && !part.placement().devices().is_empty() => {
            UOp::from_buffer(buffer.clone(), part.dtype(), part.shape()).map(Some)
        }
        _ => Ok(None),
    };
    Ok(rebuild([node], as_data, UOp::with_sources)?.remove(0))
}

/// Gives the target the value of a node, which may read it. `source` is the array that the node is the value of.
pub fn write_node(
    py: Python,
    target: &Array,
    node: impl FnOnce() -> PyResult<Option<UOp>>,
    source: Option<&Array>,
) -> PyResult<Option<()>> {
    require!(!target.is_read_only && target.is_hosted());
    let is_alike =
        |source: &&Array| source.is_whole() && (source.dtype, &source.sizes) == (target.dtype, &target.sizes);
    let (owner, source) = (target.owner()?, source.filter(is_alike).map(Array::owner).transpose()?);
    if let (false, Hosted::Ready(buffer)) = (target.is_whole(), owner.hosted(target.dtype)) {
        attempt(py, |settings| owner.compute_readers(buffer, source, settings))?;
    }
    let (node, view) = (or_decline!(node()?), target.tensor()?);
    detached(py, "CPU", |settings| {
        view.assign(&without_spent_history(&node)?, None, settings)?;
        drop(node);
        // If the source kept its own node, the plan would store that as well as write it.
        if let Some(source) = source {
            source.restate(view.uop()?.reshape(source.uop()?.shape())?);
        }
        drop(view);
        owner.make_ready(settings)
    })?;
    Ok(Some(()))
}

/// Casts and broadcasts the value to suit.
pub fn write(py: Python, target: &Array, value: Operand) -> PyResult<Option<()>> {
    require!(!target.is_read_only);
    let is_large = |limit: i64| target.count() > limit && !target.is_pinned();
    let source = match value {
        Operand::Array(source) => source,
        number => {
            let element = or_decline!(number.element_as(target.dtype));
            if is_large(MIDDLING) && target.is_whole() {
                return write_node(py, target, || Ok(Some(UOp::constant(element.number(), target.dtype)?)), None);
            }
            target.make_writable(py, false)?;
            let value = Strided::one(element.bytes.as_ptr() as usize, element.dtype);
            // SAFETY: the element is apart from the target.
            unsafe { direct::copy(&or_decline!(target.try_write()).elements, &value) };
            return Ok(Some(()));
        }
    };
    // `x[i] += v` ends by writing a view to itself.
    if source.is_same(target) {
        return Ok(Some(()));
    }
    let spread = or_decline!(source.broadcast_to(&target.sizes));
    require!((target.dtype.is_complex() || !source.dtype.is_complex()) && source.is_hosted());
    if is_large(SMALL) && source.is_pending() && !source.is_pinned() && !source.reads_around(target) {
        return write_node(py, target, || spread.node(py).map(Some), Some(&source));
    }
    source.make_ready(py)?;
    target.make_writable(py, false)?;
    let (to, from) = (or_decline!(target.try_write()), or_decline!(spread.try_read()));
    let apart = match from.elements.may_overlap(&to.elements) {
        true => Some(or_decline!(source.copied()?.and_then(|copy| copy.broadcast_to(&target.sizes)))),
        false => None,
    };
    // SAFETY: the source has the target's shape, and lies apart from it.
    unsafe { convert(&to.elements, &apart.as_ref().map_or(from.elements, Array::fresh))? };
    Ok(Some(()))
}
