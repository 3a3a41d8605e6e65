//! Evaluation, writes and gradients.

use super::convert::{self, bytes_of};
use super::detached::detached;
use super::settings::history;
use super::value::{Object, PyValue, node_of};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Op, UOp};
use crate::runtime::{self, Settings};
use crate::scalar::{Number, Scalar};
use crate::storage::{Buffer, Device};
use crate::tensor::{GradientTarget, Tensor, jit};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

pub(super) type Handle<'py> = Bound<'py, PyValue>;

pub(super) fn tensor(value: &Handle) -> PyResult<Tensor> {
    value.get().tensor()?.ok_or_else(|| PyTypeError::new_err("a UOp cannot be changed: wrap it in a Tensor"))
}

fn evaluate(value: &PyValue, settings: Settings) -> Result<Buffer> {
    match value.tensor()? {
        Some(tensor) => tensor.buffer(settings),
        None => runtime::evaluate_whole(&jit::readable(value.node()?)?, settings),
    }
}

#[pyfunction]
pub(super) fn realize(py: Python, values: Vec<Handle>, device: &str) -> PyResult<()> {
    let tensors = values.iter().map(tensor).collect::<PyResult<Vec<_>>>()?;
    Ok(detached(py, device, |settings| Tensor::realize(&tensors, settings))?)
}

/// Fills an array of bytes, which no other thread may be using, with the elements in row-major order.
#[pyfunction]
pub(super) fn read_into(value: &Handle, into: PyBuffer<u8>, device: &str) -> PyResult<()> {
    if into.readonly() {
        return Err(PyValueError::new_err("expected writable bytes"));
    }
    // SAFETY: the buffer stays exported until this function returns, and the caller has just made it.
    let (py, value, bytes) = (value.py(), value.get(), unsafe { &mut *bytes_of(&into)? });
    Ok(detached(py, device, |settings| {
        let buffer = evaluate(value, settings)?;
        crate::error::ensure!(
            buffer.bytes() == bytes.len(),
            Value,
            "cannot read {buffer:?} into {} bytes",
            bytes.len()
        );
        runtime::backend(buffer.device())?.download(&buffer, bytes)
    })?)
}

#[pyfunction]
pub(super) fn item<'py>(value: &Handle<'py>, device: &str) -> PyResult<Object<'py>> {
    let (py, value) = (value.py(), value.get());
    let (dtype, sizes) = value.node().and_then(|node| Ok((node.dtype(), node.sizes()?)))?;
    if sizes.iter().any(|&size| size != 1) {
        return Err(PyValueError::new_err(format!(
            "item: a value of shape {} is not one element",
            crate::error::tuple(&sizes)
        )));
    }
    let bytes = detached(py, device, |settings| runtime::download(&evaluate(value, settings)?))?;
    let part = |bytes: &[u8], dtype: DType| {
        let stored = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        Scalar::from_stored(dtype, stored).number()
    };
    let (first, second) = bytes.split_at(dtype.real().size());
    let real = part(first, dtype.real());
    convert::from_number(
        py,
        if dtype.is_complex() { Number::Complex(real.real(), part(second, dtype.real()).real()) } else { real },
    )
}

#[pyfunction]
pub(super) fn shares_writes(a: &Handle, b: &Handle) -> PyResult<bool> {
    Ok(tensor(a)?.shares_writes(&tensor(b)?)?)
}

#[pyfunction]
pub(super) fn is_overdue(value: &Handle, backlog: u32) -> PyResult<bool> {
    Ok(tensor(value)?.is_overdue(backlog)?)
}

/// Whether it is no more than data or a constant, moved about. Under jit nothing is.
#[pyfunction]
pub(super) fn is_known(value: &Handle) -> Result<bool> {
    let node = value.get().node()?;
    let beneath = std::iter::successors(Some(&node), |node| {
        let moves = node.op().is_movement() || matches!(node.op(), Op::Copy(_) | Op::Contiguous);
        node.op().annotated_source().or(moves.then_some(0)).map(|index| &node.src()[index])
    });
    let is_data = |leaf: &UOp| matches!(leaf.op(), Op::Buffer(_) | Op::Alloc(_) | Op::Const(_));
    Ok(!jit::is_recording() && beneath.last().is_some_and(is_data))
}

#[pyfunction]
pub(super) fn write_count(value: &Handle) -> PyResult<u64> {
    Ok(tensor(value)?.write_count()?)
}

#[pyfunction]
pub(super) fn assign(target: &Handle, value: &Object, write_count: Option<u64>, device: &str) -> PyResult<bool> {
    let (py, target, value) = (target.py(), tensor(target)?, history(value.py())?.of(node_of(value)?));
    Ok(detached(py, device, move |settings| target.assign(&value, write_count, settings))?)
}

#[pyfunction]
pub(super) fn replace(target: &Handle, value: &Object) -> PyResult<()> {
    Ok(tensor(target)?.replace(&history(value.py())?.of(node_of(value)?))?)
}

#[pyfunction]
pub(super) fn asked_for_grad(value: &Handle) -> PyResult<Option<bool>> {
    Ok(tensor(value)?.asked_for_grad())
}

#[pyfunction]
pub(super) fn requires_grad(value: &Handle) -> PyResult<bool> {
    Ok(tensor(value)?.requires_grad()?)
}

#[pyfunction]
pub(super) fn set_requires_grad(value: &Handle, requires_grad: bool, device: &str) -> PyResult<()> {
    Ok(tensor(value)?.set_requires_grad(requires_grad, Device::parse(device)?)?)
}

#[pyfunction]
pub(super) fn grad<'py>(value: &Handle<'py>) -> PyResult<Option<Object<'py>>> {
    tensor(value)?.grad()?.map(|grad| PyValue::for_tensor(&value.get_type(), grad)).transpose()
}

#[pyfunction]
pub(super) fn set_grad(value: &Handle, gradient: Option<&Object>) -> PyResult<()> {
    Ok(tensor(value)?.set_grad(gradient.map(node_of).transpose()?.as_ref())?)
}

#[pyfunction]
pub(super) fn backward(value: &Handle, seed: Option<&Object>, device: &str) -> PyResult<()> {
    let (root, seed) = (tensor(value)?, seed.map(node_of).transpose()?);
    Ok(detached(value.py(), device, |settings| root.backward(seed.as_ref(), settings))?)
}

#[pyfunction]
pub(super) fn gradients<'py>(
    root: &Handle<'py>,
    targets: Vec<Handle<'py>>,
    seed: Option<&Object<'py>>,
) -> PyResult<Vec<Object<'py>>> {
    let as_tensor = |target: &Handle| match target.get().tensor()? {
        Some(tensor) => Ok(GradientTarget::Tensor(tensor)),
        None => target.get().node().map(GradientTarget::Node),
    };
    let targets = targets.iter().map(as_tensor).collect::<Result<Vec<_>>>()?;
    let wrap = |node: UOp| match root.get().is_tensor() {
        true => PyValue::for_tensor(&root.get_type(), Tensor::computed(node, &[], history(root.py())?)),
        false => PyValue::for_node(root.py(), node),
    };
    Tensor::gradient(&root.get().node()?, &targets, seed.map(node_of).transpose()?.as_ref())?
        .into_iter()
        .map(wrap)
        .collect()
}

/// Waits for the work that the device has been given.
#[pyfunction]
pub(super) fn synchronize(py: Python, device: &str) -> Result<()> {
    detached(py, device, |settings| runtime::backend(settings.device)?.wait())
}
