//! Numbers, sizes, dtypes and devices, to and from Python.

use super::value::{Object, PyValue};
use crate::dtype::DType;
use crate::graph::{Shape, UOp};
use crate::scalar::Number;
use crate::storage::{Device, Placement};
use crate::sym::Dim;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use strum::VariantArray;

/// `None` for anything but Python's own four kinds of number.
pub(super) fn number(object: &Object) -> PyResult<Option<Number>> {
    Ok(Some(if let Ok(value) = object.cast::<PyFloat>() {
        Number::Float(value.value())
    } else if let Ok(value) = object.cast::<PyBool>() {
        Number::Bool(value.is_true())
    } else if object.is_instance_of::<PyInt>() {
        match object.extract::<i64>() {
            Ok(value) => Number::Int(value.into()),
            Err(_) => Number::Int(
                object.extract().map_err(|_| PyOverflowError::new_err("an integer is too large for any dtype"))?,
            ),
        }
    } else if let Ok(value) = object.cast::<PyComplex>() {
        Number::Complex(value.real(), value.imag())
    } else {
        return Ok(None);
    }))
}

pub(super) fn from_number(py: Python<'_>, number: Number) -> PyResult<Object<'_>> {
    match number {
        Number::Bool(value) => value.into_bound_py_any(py),
        Number::Int(value) => value.into_bound_py_any(py),
        Number::Float(value) => value.into_bound_py_any(py),
        Number::Complex(real, imag) => Ok(PyComplex::from_doubles(py, real, imag).into_any()),
    }
}

pub(super) fn dim(object: &Object) -> PyResult<Dim> {
    let dim = match object.cast::<PyValue>() {
        Ok(value) => value.get().node()?.as_dim(),
        Err(_) if object.hasattr(intern!(object.py(), "__index__"))? => Some(Dim::Fixed(object.extract()?)),
        Err(_) => None,
    };
    dim.ok_or_else(|| {
        PyTypeError::new_err(format!("a size must be an integer or a short expression of Variables, not {object:?}"))
    })
}

pub(super) fn from_dim<'py>(py: Python<'py>, dim: &Dim) -> PyResult<Object<'py>> {
    match dim {
        Dim::Fixed(value) => value.into_bound_py_any(py),
        _ => PyValue::for_node(py, UOp::from_dim(dim)?),
    }
}

/// Converts each item of an iterable.
pub(super) fn each<'py, T, All: FromIterator<T>>(
    items: &Object<'py>,
    convert: impl Fn(&Object<'py>) -> PyResult<T>,
) -> PyResult<All> {
    items.try_iter()?.map(|item| convert(&item?)).collect()
}

pub(super) fn to_tuple<'py, T>(
    py: Python<'py>,
    items: impl IntoIterator<Item = T>,
    convert: impl Fn(T) -> PyResult<Object<'py>>,
) -> PyResult<Object<'py>> {
    Ok(PyTuple::new(py, items.into_iter().map(convert).collect::<PyResult<Vec<_>>>()?)?.into_any())
}

pub(super) fn shape(object: &Object) -> PyResult<Shape> {
    // An expression of variables stays one, though it has a value too. Any other tensor is computed, for its integer.
    each(object, |size| match size.cast::<PyInt>() {
        Ok(plain) => plain.extract().map(Dim::Fixed),
        Err(_) => dim(size).or_else(|error| size.extract().map(Dim::Fixed).map_err(|_: PyErr| error)),
    })
}

pub(super) fn from_shape<'py>(py: Python<'py>, shape: &[Dim]) -> PyResult<Object<'py>> {
    to_tuple(py, shape, |size| from_dim(py, size))
}

fn dtype_objects(py: Python<'_>) -> PyResult<&[Py<PyAny>]> {
    static OBJECTS: PyOnceLock<Vec<Py<PyAny>>> = PyOnceLock::new();
    let load = || {
        let dtypes = py.import("rgtensor.dtype")?.getattr("dtypes")?;
        DType::VARIANTS.iter().map(|dtype| Ok(dtypes.getattr(dtype.to_string())?.unbind())).collect::<PyResult<_>>()
    };
    Ok(OBJECTS.get_or_try_init(py, load)?)
}

pub(super) fn dtype(object: &Object) -> PyResult<DType> {
    let position = dtype_objects(object.py())?.iter().position(|known| known.is(object));
    position.map(|at| DType::VARIANTS[at]).ok_or_else(|| PyTypeError::new_err(format!("unknown dtype {object:?}")))
}

pub(super) fn from_dtype(py: Python<'_>, dtype: DType) -> PyResult<Object<'_>> {
    Ok(dtype_objects(py)?[dtype as usize].bind(py).clone())
}

/// From `None`, a name or a sequence of names.
pub(super) fn placement(devices: &Object, axis: Option<usize>) -> PyResult<Placement> {
    let parse = |name: &Object| match name.cast::<PyString>() {
        Ok(name) => Ok(Device::parse(name.to_str()?)?),
        Err(_) => Err(PyValueError::new_err(format!("unknown device {name:?}: use a name such as \"CPU\""))),
    };
    Ok(match devices {
        _ if devices.is_none() => Placement::Anywhere,
        _ if devices.is_instance_of::<PyTuple>() || devices.is_instance_of::<pyo3::types::PyList>() => {
            Placement::over(&each::<_, Vec<_>>(devices, parse)?, axis)
        }
        _ => Placement::On(parse(devices)?),
    })
}

pub(super) fn from_placement<'py>(py: Python<'py>, placement: &Placement) -> PyResult<Object<'py>> {
    match placement {
        Placement::Anywhere => Ok(py.None().into_bound(py)),
        Placement::On(device) => device.to_string().into_bound_py_any(py),
        Placement::Sharded { devices, .. } => {
            to_tuple(py, devices.iter(), |device| device.to_string().into_bound_py_any(py))
        }
    }
}

#[pyfunction]
pub(super) fn canonical_device<'py>(devices: &Object<'py>) -> PyResult<Object<'py>> {
    from_placement(devices.py(), &placement(devices, None)?)
}

#[pyfunction]
pub(super) fn promote<'py>(a: &Object<'py>, b: &Object<'py>) -> PyResult<Object<'py>> {
    from_dtype(a.py(), dtype(a)?.promote(dtype(b)?))
}

pub(super) fn bytes_of(data: &PyBuffer<u8>) -> PyResult<*mut [u8]> {
    if !data.is_c_contiguous() {
        return Err(PyValueError::new_err("expected contiguous bytes"));
    }
    let start = if data.len_bytes() == 0 { std::ptr::dangling_mut() } else { data.buf_ptr().cast() };
    Ok(std::ptr::slice_from_raw_parts_mut(start, data.len_bytes()))
}
