//! The native base of `ndarray`, with its slots and its properties.

use super::objects::{ArrayObject, allocate_array, classes, numpy_dtype};
use super::operators::operator_slots;
use super::sizes::Sizes;
use super::slots::{Pointer, new_type, object_slot, slot, slots};
use super::{buffer_protocol, functions, indexing, linear};
use crate::dtype::DType;
use crate::python::convert::from_shape;
use crate::python::value::Object;
use crate::sym::Dim;
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};
use pyo3::{IntoPyObjectExt, ffi, intern};
use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

/// # Safety
///
/// It must be an instance of the native class.
unsafe fn fields<'a>(this: Pointer) -> &'a ArrayObject {
    // SAFETY: the caller's promise.
    unsafe { &*this.cast() }
}

unsafe extern "C" fn new(class: *mut ffi::PyTypeObject, _: Pointer, _: Pointer) -> Pointer {
    slot(null_mut(), |py| unsafe { allocate_array(py, class, None) }.map(Bound::into_ptr))
}

unsafe extern "C" fn free(this: Pointer) {
    unsafe {
        let (class, tensor) = (ffi::Py_TYPE(this), fields(this).tensor.get());
        (&raw mut (*this.cast::<ArrayObject>()).array).drop_in_place();
        std::mem::transmute::<*mut c_void, ffi::freefunc>(ffi::PyType_GetSlot(class, ffi::Py_tp_free))(this.cast());
        ffi::Py_XDECREF(tensor);
        ffi::Py_DECREF(class.cast());
    }
}

unsafe extern "C" fn get_item(this: Pointer, index: Pointer) -> Pointer {
    unsafe {
        object_slot([this, index], |[object, index]| {
            let lazily = || object.call_method1(intern!(object.py(), "_get"), (index,));
            indexing::get(fields(this), &index)?.map_or_else(lazily, Ok)
        })
    }
}

/// It makes an array a sequence, which can be iterated over.
unsafe extern "C" fn get_row(this: Pointer, position: ffi::Py_ssize_t) -> Pointer {
    slot(null_mut(), |py| Ok(unsafe { get_item(this, position.into_bound_py_any(py)?.as_ptr()) }))
}

unsafe extern "C" fn set_item(this: Pointer, index: Pointer, value: Pointer) -> c_int {
    slot(-1, |py| unsafe {
        let value = Borrowed::from_ptr_or_opt(py, value)
            .ok_or_else(|| PyValueError::new_err("cannot delete array elements"))?;
        let [object, index] = [this, index].map(|object| Borrowed::from_ptr(py, object));
        if indexing::set(fields(this), &index, &value)?.is_none() {
            object.call_method1(intern!(py, "_set"), (index, value))?;
        }
        Ok(0)
    })
}

unsafe extern "C" fn matmul(a: Pointer, b: Pointer) -> Pointer {
    unsafe {
        object_slot([a, b], |[a, b]| {
            let lazily = || classes().array.bind(a.py()).call_method1(intern!(a.py(), "_multiplied"), (a, b));
            linear::multiplied(&a, &b)?.map_or_else(lazily, Ok)
        })
    }
}

#[derive(Clone, Copy)]
enum Extent<'a> {
    Fixed(&'a [i64]),
    /// At least one size depends on a variable.
    Varying(&'a [Dim]),
}

/// Calls `describe` with its dtype and shape. Its tensor decides once there is one, since that can be given another
/// value, or be traced.
fn described<T>(py: Python, this: &ArrayObject, describe: impl FnOnce(DType, Extent) -> PyResult<T>) -> PyResult<T> {
    if let Some(tensor) = this.known_tensor(py) {
        let node = tensor.get().node()?;
        let fixed: Option<Vec<_>> = node.shape().iter().map(Dim::fixed).collect();
        return describe(node.dtype(), fixed.as_deref().map_or(Extent::Varying(node.shape()), Extent::Fixed));
    }
    let form = this.array.borrow().as_ref().map(|array| (array.dtype, Sizes::from_slice(&array.sizes)));
    let (dtype, sizes) = form.ok_or_else(|| PyRuntimeError::new_err("the array has no value"))?;
    describe(dtype, Extent::Fixed(&sizes))
}

unsafe extern "C" fn length(this: Pointer) -> ffi::Py_ssize_t {
    slot(-1, |py| {
        described(py, unsafe { fields(this) }, |_, extent| match extent {
            Extent::Fixed([]) => Err(PyTypeError::new_err("len() of an array with no axes")),
            Extent::Fixed(sizes) => Ok(sizes[0] as isize),
            Extent::Varying(dims) => Ok(dims[0].value()? as isize),
        })
    })
}

unsafe extern "C" fn iterate(this: Pointer) -> Pointer {
    unsafe {
        object_slot([this], |[object]| match fields(this).array(object.py()) {
            Some(array) if array.sizes.first().is_some_and(|&size| size > 0) && array.is_hosted() => {
                Bound::from_owned_ptr_or_err(object.py(), ffi::PySeqIter_New(this))
            }
            _ => object.call_method0(intern!(object.py(), "_rows")),
        })
    }
}

unsafe extern "C" fn get_tensor(this: Pointer, _: *mut c_void) -> Pointer {
    slot(null_mut(), |py| unsafe { fields(this) }.tensor(py).map(Bound::into_ptr))
}

/// A property that follows from the dtype and the shape.
fn property(
    this: &ArrayObject,
    get: impl for<'py> FnOnce(Python<'py>, DType, Extent) -> PyResult<Object<'py>>,
) -> Pointer {
    slot(null_mut(), |py| described(py, this, |dtype, extent| get(py, dtype, extent)).map(Bound::into_ptr))
}

unsafe extern "C" fn get_dtype(this: Pointer, _: *mut c_void) -> Pointer {
    property(unsafe { fields(this) }, |py, dtype, _| numpy_dtype(py, dtype))
}

unsafe extern "C" fn get_shape(this: Pointer, _: *mut c_void) -> Pointer {
    property(unsafe { fields(this) }, |py, _, extent| match extent {
        Extent::Fixed(sizes) => PyTuple::new(py, sizes).map(Bound::into_any),
        Extent::Varying(dims) => from_shape(py, dims),
    })
}

unsafe extern "C" fn get_ndim(this: Pointer, _: *mut c_void) -> Pointer {
    property(unsafe { fields(this) }, |py, _, extent| match extent {
        Extent::Fixed(sizes) => sizes.len().into_bound_py_any(py),
        Extent::Varying(dims) => dims.len().into_bound_py_any(py),
    })
}

unsafe extern "C" fn get_size(this: Pointer, _: *mut c_void) -> Pointer {
    let this = unsafe { fields(this) };
    property(this, |py, _, extent| match extent {
        Extent::Fixed(sizes) => sizes.iter().product::<i64>().into_bound_py_any(py),
        Extent::Varying(_) => this.tensor(py)?.call_method0("numel"),
    })
}

unsafe extern "C" fn get_transpose(this: Pointer, _: *mut c_void) -> Pointer {
    unsafe {
        object_slot([this], |[object]| {
            functions::permuted(&object, object.py().None().bind(object.py()))?
                .map_or_else(|| object.call_method0(intern!(object.py(), "transpose")), Ok)
        })
    }
}

/// # Safety
///
/// The value must outlive the call. It is null if the property is being deleted.
unsafe fn setter(value: Pointer, set: impl FnOnce(&Object) -> PyResult<()>) -> c_int {
    slot(-1, |py| {
        // SAFETY: the caller's promise.
        let value =
            unsafe { Borrowed::from_ptr_or_opt(py, value) }.ok_or_else(|| PyTypeError::new_err("cannot delete it"))?;
        set(&value).map(|()| 0)
    })
}

unsafe extern "C" fn set_tensor(this: Pointer, value: Pointer, _: *mut c_void) -> c_int {
    unsafe { setter(value, |tensor| fields(this).set_tensor(tensor)) }
}

/// This is Python's work.
unsafe extern "C" fn set_shape(this: Pointer, value: Pointer, _: *mut c_void) -> c_int {
    unsafe {
        setter(value, |shape| Borrowed::from_ptr(shape.py(), this).call_method1("_set_shape", (shape,)).map(drop))
    }
}

unsafe extern "C" fn get_buffer(this: Pointer, view: *mut ffi::Py_buffer, flags: c_int) -> c_int {
    slot(-1, |py| unsafe {
        (*view).obj = null_mut();
        buffer_protocol::fill(py, fields(this).array(py), &mut *view, flags)?;
        (*view).obj = ffi::Py_NewRef(this);
        Ok(0)
    })
}

pub fn array_type(py: Python<'_>) -> PyResult<Bound<'_, PyType>> {
    let entry = |name: &'static CStr, get: ffi::getter, set: Option<ffi::setter>| ffi::PyGetSetDef {
        name: name.as_ptr(),
        get: Some(get),
        set,
        ..<_>::default()
    };
    let properties = vec![
        entry(c"tensor", get_tensor, Some(set_tensor)),
        entry(c"shape", get_shape, Some(set_shape)),
        entry(c"ndim", get_ndim, None),
        entry(c"size", get_size, None),
        entry(c"dtype", get_dtype, None),
        entry(c"T", get_transpose, None),
        // An empty entry ends the list.
        <_>::default(),
    ];
    let own = slots![
        ffi::Py_tp_new => new,
        ffi::Py_tp_dealloc => free,
        ffi::Py_tp_getset => properties.leak().as_mut_ptr(),
        ffi::Py_tp_iter => iterate,
        ffi::Py_mp_length => length,
        ffi::Py_sq_length => length,
        ffi::Py_sq_item => get_row,
        ffi::Py_mp_subscript => get_item,
        ffi::Py_mp_ass_subscript => set_item,
        ffi::Py_nb_matrix_multiply => matmul,
        ffi::Py_bf_getbuffer => get_buffer,
        ffi::Py_bf_releasebuffer => buffer_protocol::release,
    ];
    new_type(py, "rgtensor._native.Array", None, [own, operator_slots().of_arrays].concat())
}
