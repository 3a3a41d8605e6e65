//! What it takes to write a Python class by hand: its slots, and the type that holds them.
//!
//! Python calls a slot with its lock held and with live objects, of which the first is of the slot's class. For a
//! binary operator, either may be. The slots of arrays, scalars and operators rely on that, and do not say so again.

use super::objects::ArrayObject;
use crate::python::value::Object;
use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyType;
use std::ffi::{CString, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

pub type Pointer = *mut ffi::PyObject;

/// Runs a slot's body, which Python calls with its lock held.
#[inline(always)]
pub fn slot<T>(failure: T, body: impl for<'py> FnOnce(Python<'py>) -> PyResult<T>) -> T {
    // SAFETY: only slots call this.
    let py = unsafe { Python::assume_attached() };
    let panicked = |_| Err(PyRuntimeError::new_err("internal error, please report it: a panic"));
    catch_unwind(AssertUnwindSafe(|| body(py))).unwrap_or_else(panicked).unwrap_or_else(|error| {
        Python::attach(|py| error.restore(py));
        failure
    })
}

/// As [`slot`], for one that takes and gives objects.
///
/// # Safety
///
/// The objects must outlive the call.
#[inline(always)]
pub unsafe fn object_slot<const N: usize>(
    given: [Pointer; N],
    body: impl for<'py> FnOnce([Borrowed<'_, 'py, PyAny>; N]) -> PyResult<Object<'py>>,
) -> Pointer {
    // SAFETY: the caller's promise.
    slot(null_mut(), |py| body(given.map(|object| unsafe { Borrowed::from_ptr(py, object) })).map(Bound::into_ptr))
}

macro_rules! slots {
    ($($slot:expr => $function:expr),* $(,)?) => {
        vec![$(ffi::PyType_Slot { slot: $slot, pfunc: $function as *mut std::ffi::c_void }),*]
    };
}

pub(super) use slots;

/// With a base it has that one's size, and cannot be derived from. Without, its instances are [`ArrayObject`]s.
pub fn new_type<'py>(
    py: Python<'py>,
    name: &str,
    base: Option<&Py<PyType>>,
    mut slots: Vec<ffi::PyType_Slot>,
) -> PyResult<Bound<'py, PyType>> {
    slots.push(ffi::PyType_Slot { slot: 0, pfunc: null_mut() });
    let mut spec = ffi::PyType_Spec {
        name: CString::new(name)?.into_raw(),
        basicsize: if base.is_some() { 0 } else { size_of::<ArrayObject>() as c_int },
        itemsize: 0,
        flags: (ffi::Py_TPFLAGS_DEFAULT | if base.is_some() { 0 } else { ffi::Py_TPFLAGS_BASETYPE }) as _,
        slots: slots.as_mut_ptr(),
    };
    let base = base.map_or(null_mut(), Py::as_ptr);
    // SAFETY: each slot has a function of its own signature, and the call gives a new reference or null.
    Ok(unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpecWithBases(&mut spec, base)) }?.cast_into()?)
}
