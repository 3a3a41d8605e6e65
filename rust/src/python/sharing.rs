//! Host memory that is lent to, or borrowed from, other libraries.

use super::convert::{self, bytes_of};
use super::detached::detached;
use super::tensors::{Handle, tensor};
use super::value::{Object, PyValue};
use crate::error::ensure;
use crate::graph::{HostCall, Op, Shape, UOp};
use crate::storage::{Buffer, Device, DeviceKind, HostMemory};
use crate::tensor::Tensor;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyType};

/// Keeps a buffer alive, and shows it to NumPy as bytes.
#[pyclass(frozen, module = "rgtensor._native")]
pub(super) struct Loan(Buffer);

#[pymethods]
impl Loan {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", "|u1")?;
        interface.set_item("shape", (self.0.bytes(),))?;
        let memory = self.0.memory::<HostMemory>();
        interface.set_item("data", (memory.as_ptr() as usize, memory.is_read_only))?;
        Ok(interface)
    }
}

/// Calls `function` with the source's bytes and the result's, neither of which it may keep.
pub(super) fn host_call(function: Py<PyAny>, shape: Shape) -> Op {
    let run = move |given: &Buffer, result: &Buffer| {
        Ok(Python::attach(|py| function.call1(py, (Loan(given.clone()), Loan(result.clone()))).map(drop))?)
    };
    Op::HostCall(HostCall { shape, run: std::sync::Arc::new(run) }.into())
}

/// A tensor's memory, with its offset and strides in elements. `None` for a view that has no strides.
#[pyfunction]
pub(super) fn lend(value: &Handle) -> PyResult<Option<(Loan, i64, Vec<i64>)>> {
    let lent = tensor(value)?;
    Ok(detached(value.py(), "CPU", |settings| {
        let Some((buffer, layout)) = lent.share(settings)? else { return Ok(None) };
        ensure!(buffer.device().kind == DeviceKind::Cpu, Value, "{} has no host memory to share", buffer.device());
        Ok(Some((Loan(buffer), layout.offset(), layout.strides().to_vec())))
    })?)
}

/// A vector whose elements are these contiguous bytes themselves.
#[pyfunction]
pub(super) fn borrow<'py>(
    class: &Bound<'py, PyType>,
    data: PyBuffer<u8>,
    dtype: &Object<'py>,
) -> PyResult<Object<'py>> {
    let (dtype, bytes) = (convert::dtype(dtype)?, bytes_of(&data)?);
    let is_aligned = bytes.is_empty() || bytes.addr().is_multiple_of(dtype.real().size());
    if !(is_aligned && bytes.len().is_multiple_of(dtype.size())) {
        return Err(PyValueError::new_err(format!("the memory is not aligned for {dtype}")));
    }
    // SAFETY: it is aligned, and stays exported until `data` is dropped.
    let memory = unsafe { HostMemory::borrowed(bytes.cast(), data.readonly(), data) };
    let buffer = Buffer::new(Device::CPU, bytes.len(), memory);
    buffer.share();
    let length = (bytes.len() / dtype.size()) as i64;
    PyValue::of_class(class, UOp::from_buffer(buffer, dtype, &[length.into()])?, Tensor::leaf)
}

/// Whether another library can write the tensor's data.
#[pyfunction]
pub(super) fn is_shared(value: &Handle) -> PyResult<bool> {
    Ok(tensor(value)?.is_shared())
}
