//! Runs a composed function's plan on small arrays, without building its graph again.

use super::array::{Array, SMALL, read_all};
use super::declining::{or_decline, require};
use super::objects::{new_array, new_result};
use super::operands::array_of;
use super::sizes::{Sizes, strides_for};
use crate::cpu::direct::{self, Strided};
use crate::dtype::DType;
use crate::graph::UOp;
use crate::python::convert::each;
use crate::python::detached::detached;
use crate::python::value::{Object, node_of};
use crate::runtime::{self, Closure, Settings};
use crate::storage::{Buffer, Device, HostMemory};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};
use smallvec::SmallVec;

fn small_arrays(values: &Bound<PyTuple>) -> PyResult<Option<SmallVec<[Array; 3]>>> {
    require!(!crate::tensor::scope::is_tracing());
    let mut arrays = SmallVec::new();
    for value in values.iter_borrowed() {
        arrays.push(or_decline!(array_of(&value)?.filter(|array| array.count() <= SMALL && array.is_hosted())));
    }
    Ok(Some(arrays))
}

/// Bytes that are equal for arrays of equal dtypes and shapes, if all are small.
#[pyfunction]
pub fn small_forms<'py>(values: &Bound<'py, PyTuple>) -> PyResult<Option<Bound<'py, PyBytes>>> {
    let mut numbers = SmallVec::<[i64; 16]>::new();
    for array in or_decline!(small_arrays(values)?) {
        numbers.push(-1 - array.dtype as i64);
        numbers.extend_from_slice(&array.sizes);
    }
    Ok(Some(PyBytes::new(values.py(), bytemuck::cast_slice(&numbers))))
}

#[pyclass(frozen, module = "rgtensor._native")]
pub struct Plan {
    closure: Closure,
    params: Vec<(DType, Sizes)>,
    /// Each with whether it is a scalar.
    results: Vec<((DType, Sizes), bool)>,
}

#[pymethods]
impl Plan {
    #[new]
    fn new(params: &Object, roots: &Object, are_scalars: Vec<bool>) -> PyResult<Plan> {
        let (py, params, roots): (_, Vec<_>, Vec<_>) = (params.py(), each(params, node_of)?, each(roots, node_of)?);
        let closure = detached(py, "CPU", |settings| Closure::new(&roots, &params, settings))?;
        let forms = |nodes: &[UOp]| {
            nodes.iter().map(|node| Ok((node.dtype(), node.sizes()?[..].into()))).collect::<PyResult<Vec<_>>>()
        };
        Ok(Plan { closure, params: forms(&params)?, results: forms(&roots)?.into_iter().zip(are_scalars).collect() })
    }

    fn run<'py>(&self, values: &Bound<'py, PyTuple>) -> PyResult<Option<Vec<Object<'py>>>> {
        let (py, arrays) = (values.py(), or_decline!(small_arrays(values)?));
        require!(
            arrays.iter().map(|array| (array.dtype, &array.sizes)).eq(self.params.iter().map(|form| (form.0, &form.1)))
        );
        let mut buffers = SmallVec::<[Buffer; 3]>::new();
        for (array, source) in arrays.iter().zip(or_decline!(read_all(py, &arrays)?)) {
            let (bytes, strides) = (array.count() as usize * array.dtype.size(), strides_for(&array.sizes));
            let memory = HostMemory::new(bytes)?;
            // SAFETY: the memory is new, and has room.
            unsafe {
                direct::copy(
                    &Strided { address: memory.as_ptr() as usize, strides: &strides, ..source.elements },
                    &source.elements,
                )
            };
            buffers.push(Buffer::new(Device::CPU, bytes, memory));
        }
        let made = self.closure.run(|at| buffers[at].clone().into(), &[], Settings::on(Device::CPU))?;
        drop(buffers);
        let wrap = |(buffer, ((dtype, sizes), is_scalar)): (Buffer, &((DType, Sizes), bool))| {
            let array = Array::over(
                if buffer.is_unique() { buffer } else { runtime::duplicate(&buffer)? },
                *dtype,
                sizes.clone(),
            );
            if *is_scalar { new_result(py, array) } else { new_array(py, array) }
        };
        made.into_iter().zip(&self.results).map(wrap).collect::<PyResult<_>>().map(Some)
    }
}
