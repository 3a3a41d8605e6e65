//! The classes of scalars. Each derives from NumPy's, and has our operators.

use super::objects::{CLASSES, Classes, Element, Kind, VALUE, allocate_scalar, classes};
use super::operators::operator_slots;
use super::slots::{Pointer, new_type, slots};
use crate::dtype::DType;
use crate::python::value::Object;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyType;
use std::ffi::c_int;
use strum::VariantArray;

/// NumPy's own tells its two bools by their addresses.
unsafe extern "C" fn is_true(this: Pointer) -> c_int {
    unsafe { Element::at(this as usize + VALUE, DType::Bool) }.bytes[0].min(1) as c_int
}

unsafe extern "C" fn free_scalar(this: Pointer) {
    unsafe {
        let class = ffi::Py_TYPE(this);
        ffi::PyObject_Free(this.cast());
        ffi::Py_DECREF(class.cast());
    }
}

fn new_kind(dtype: DType, numpy_dtype: Object) -> PyResult<Kind> {
    let numpy_scalar: Py<PyType> = numpy_dtype.getattr("type")?.extract()?;
    // SAFETY: it is a type.
    let hash = unsafe { ffi::PyType_GetSlot(numpy_scalar.as_ptr().cast(), ffi::Py_tp_hash) };
    let mut own =
        [operator_slots().of_scalars, slots![ffi::Py_tp_hash => hash, ffi::Py_tp_dealloc => free_scalar]].concat();
    own.extend(slots![ffi::Py_nb_bool => is_true].into_iter().filter(|_| dtype == DType::Bool));
    let scalar = new_type(numpy_dtype.py(), &format!("rgtensor.numpy.{dtype}"), Some(&numpy_scalar), own)?.unbind();
    Ok(Kind { dtype, numpy_dtype: numpy_dtype.unbind(), scalar, numpy_scalar })
}

/// Takes the classes that arrays are made as and from, and NumPy's dtype for each name. Gives the classes of scalars,
/// each of which derives from NumPy's.
#[pyfunction]
pub fn set_array_classes<'py>(
    array: Bound<'py, PyType>,
    tensor: Py<PyType>,
    numpy_array: Py<PyType>,
    dtype_named: &Object<'py>,
) -> PyResult<Vec<Object<'py>>> {
    let py = array.py();
    if CLASSES.get().is_none() && array.is_subclass(&py.import("rgtensor._native")?.getattr("Array")?)? {
        let kind = |&dtype: &DType| {
            (dtype != DType::BFloat16).then(|| new_kind(dtype, dtype_named.call1((dtype.to_string(),))?))
        };
        let kinds = DType::VARIANTS.iter().map(|dtype| kind(dtype).transpose()).collect::<PyResult<Vec<_>>>()?;
        let class = |dtype: DType| kinds[dtype as usize].as_ref().expect("it has been made").scalar.clone_ref(py);
        let (bools, float64, int64) = (class(DType::Bool), class(DType::Float64), class(DType::Int64));
        let truth = |bit| allocate_scalar(bools.bind(py), Element::of(DType::Bool, bit)).map(Bound::unbind);
        let truths = [truth(0)?, truth(1)?];
        let _ = CLASSES.set(Classes { array: array.unbind(), tensor, numpy_array, kinds, truths, float64, int64 });
    }
    Ok(classes().kinds.iter().flatten().map(|kind| kind.scalar.bind(py).clone().into_any()).collect())
}
