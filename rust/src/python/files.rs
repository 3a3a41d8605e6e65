//! Tensors whose memory is a part of a file.

use super::convert;
use super::value::{Object, PyValue};
use crate::graph::UOp;
use crate::storage::{Buffer, Device, DeviceKind, MappedFile};
use crate::tensor::Tensor;
use pyo3::prelude::*;
use pyo3::types::PyType;

#[pyclass(frozen, module = "rgtensor._native")]
pub(super) struct Mapper(Option<MappedFile>);

#[pymethods]
impl Mapper {
    #[new]
    fn new(descriptor: i32) -> Mapper {
        Mapper(MappedFile::new(descriptor))
    }

    /// `None` if the bytes must be read instead.
    fn tensor<'py>(
        &self,
        kind: &Bound<'py, PyType>,
        span: (u64, usize),
        shape: &Object<'py>,
        dtype: &Object<'py>,
        device: &str,
    ) -> PyResult<Option<Object<'py>>> {
        let ((offset, bytes), dtype, device) = (span, convert::dtype(dtype)?, Device::parse(device)?);
        let can_map = device.kind == DeviceKind::Cpu && offset.is_multiple_of(dtype.size() as u64);
        let Some(memory) = self.0.as_ref().filter(|_| can_map).and_then(|file| file.part(offset, bytes)) else {
            return Ok(None);
        };
        let node = UOp::from_buffer(Buffer::mapped(device, bytes, memory), dtype, &convert::shape(shape)?)?;
        PyValue::of_class(kind, node, Tensor::leaf).map(Some)
    }
}
