//! What the function transforms are built from. Graphs go both ways as `UOp`s.

use super::arguments::loop_body;
use super::convert::{self, each};
use super::tensors::Handle;
use super::value::{Object, PyValue, node_of};
use crate::autodiff::{CheckpointEdge, gradients_at};
use crate::error::Result;
use crate::graph::UOp;
use crate::ops::OpenLoop;
use crate::storage::Placement;
use crate::tensor::{self, Tensor, random, scope};
use crate::transform;
use pyo3::prelude::*;

fn nodes(values: &Object) -> PyResult<Vec<UOp>> {
    each(values, node_of)
}

fn pairs<All: FromIterator<(UOp, UOp)>>(values: &Object) -> PyResult<All> {
    each(values, |pair| Ok((node_of(&pair.get_item(0)?)?, node_of(&pair.get_item(1)?)?)))
}

fn objects(py: Python<'_>, nodes: impl IntoIterator<Item = UOp>) -> PyResult<Vec<Object<'_>>> {
    nodes.into_iter().map(|node| PyValue::for_node(py, node)).collect()
}

#[pyfunction]
pub(super) fn is_tracing() -> bool {
    scope::is_tracing()
}

/// Whether the function being traced is one that `vmap` or a loop will apply.
#[pyfunction]
pub(super) fn is_in_body() -> bool {
    scope::is_pure()
}

/// Whether it depends on a tensor that is an input of a function being traced.
#[pyfunction]
pub(super) fn is_traced(value: &Handle) -> Result<bool> {
    Ok(value.get().node()?.has_placeholder())
}

#[pyfunction]
pub(super) fn seed(seed: u64) -> Result<()> {
    random::seed(seed)
}

/// The key and the first counter for this many random numbers.
#[pyfunction]
pub(super) fn draw<'py>(count: &Object<'py>) -> PyResult<Vec<Object<'py>>> {
    objects(count.py(), random::draw(&convert::dim(count)?)?)
}

/// What `build` returns, the placeholders for the random key and counter, and how many numbers it drew. The trace opens
/// and closes here, where Ctrl-C cannot come between.
#[pyfunction]
pub(super) fn trace_pure<'py>(build: &Object<'py>) -> PyResult<(Object<'py>, Vec<Object<'py>>, Object<'py>)> {
    let (built, draws) = scope::pure(|| build.call0())?;
    Ok((built?, objects(build.py(), draws.state)?, convert::from_dim(build.py(), &draws.count)?))
}

/// A leaf like the value, without this many of its first axes.
#[pyfunction]
pub(super) fn placeholder<'py>(like: &Object<'py>, dropped: usize) -> PyResult<Object<'py>> {
    let node = node_of(like)?;
    let shape = &node.shape()[dropped.min(node.rank())..];
    let axis = node.placement().axis().and_then(|axis| axis.checked_sub(dropped));
    let leaf = UOp::placeholder(node.dtype(), shape, Placement::over(node.placement().devices(), axis))?;
    leaf.set_requires_grad(node.requires_grad());
    PyValue::for_node(like.py(), leaf)
}

#[pyfunction]
pub(super) fn batch<'py>(roots: &Object<'py>, inputs: &Object<'py>, size: &Object<'py>) -> PyResult<Vec<Object<'py>>> {
    objects(roots.py(), transform::batch(&nodes(roots)?, &pairs(inputs)?, &convert::dim(size)?)?)
}

/// `body` is a loop's argument, and `bindings` pairs the leaves in it with their sources.
#[pyfunction]
pub(super) fn looped<'py>(
    body: &Object<'py>,
    bindings: &Object<'py>,
    first_inside: Option<u64>,
) -> PyResult<Vec<Object<'py>>> {
    let (py, body, first_inside) = (body.py(), loop_body(body)?, first_inside.unwrap_or(u64::MAX));
    objects(py, OpenLoop { bindings: pairs(bindings)?, body, first_inside }.results()?)
}

/// How many nodes this process has built.
#[pyfunction]
pub(super) fn nodes_built() -> u64 {
    UOp::built_count()
}

#[pyfunction]
pub(super) fn watched<'py>(value: &Handle<'py>) -> PyResult<(Object<'py>, Object<'py>)> {
    let (tensor, node) = Tensor::watched(&value.get().node_to_build_on(value.py())?)?;
    Ok((PyValue::for_tensor(&value.get_type(), tensor)?, PyValue::for_node(value.py(), node)?))
}

#[pyfunction]
pub(super) fn release(watched: &Object, results: &Object) -> PyResult<()> {
    tensor::release(&nodes(watched)?, &nodes(results)?);
    Ok(())
}

/// The gradient at each target, from pairs of a root and its seed.
#[pyfunction]
pub(super) fn pullback<'py>(roots: &Object<'py>, targets: &Object<'py>) -> PyResult<Vec<Object<'py>>> {
    objects(roots.py(), gradients_at(&pairs::<Vec<_>>(roots)?, &nodes(targets)?)?)
}

/// The value, marked as an input or a result of a checkpoint, which gradients compute again.
#[pyfunction]
pub(super) fn block_edge<'py>(value: &Object<'py>, is_input: bool) -> PyResult<Object<'py>> {
    let edge = if is_input { CheckpointEdge::Input } else { CheckpointEdge::Result };
    PyValue::for_node(value.py(), edge.mark(&node_of(value)?)?)
}
