//! The buffer protocol, by which another library reads and writes an array's own memory.

use super::array::Array;
use super::declining::or_decline;
use crate::dtype::DType;
use crate::python::detached::detached;
use crate::tensor::Pin;
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use std::ffi::{CStr, c_int, c_long};

/// What an exported buffer points to.
struct Export {
    _pin: Pin,
    shape: Vec<ffi::Py_ssize_t>,
    strides: Vec<ffi::Py_ssize_t>,
}

fn format_of(dtype: DType) -> Option<&'static CStr> {
    let is_long = size_of::<c_long>() == 8;
    Some(match dtype {
        DType::Bool => c"?",
        DType::Int8 => c"b",
        DType::UInt8 => c"B",
        DType::Int16 => c"h",
        DType::UInt16 => c"H",
        DType::Int32 => c"i",
        DType::UInt32 => c"I",
        DType::Int64 if is_long => c"l",
        DType::UInt64 if is_long => c"L",
        DType::Int64 => c"q",
        DType::UInt64 => c"Q",
        DType::Float16 => c"e",
        DType::BFloat16 => return None,
        DType::Float32 => c"f",
        DType::Float64 => c"d",
        DType::Complex64 => c"Zf",
        DType::Complex128 => c"Zd",
    })
}

fn pinned(py: Python, array: &Array) -> PyResult<Option<(Pin, usize)>> {
    let owner = array.owner()?;
    array.make_writable(py, true)?;
    // No graph will be built after this, to say why the array could not be computed.
    if array.is_pending() {
        detached(py, "CPU", |settings| owner.make_writable(true, settings))?;
    }
    Ok(Some((or_decline!(owner.pin(array.dtype)), or_decline!(array.try_read()).elements.address)))
}

/// Fills all of the view but its owner.
pub fn fill(py: Python, array: Option<Array>, view: &mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
    let refused = |reason: &str| PyBufferError::new_err(format!("the array cannot be shared: {reason}"));
    let elsewhere = || refused("it is traced, or has a gradient's history, or is not on the CPU");
    let (array, asks) = (array.ok_or_else(elsewhere)?, |wanted: c_int| flags & wanted == wanted);
    let format = format_of(array.dtype).ok_or_else(|| refused("no buffer has its dtype"))?;
    let (by_rows, by_columns) = (array.is_row_major(), array.permuted((0..array.rank()).rev()).is_row_major());
    if asks(ffi::PyBUF_WRITABLE) && array.is_read_only {
        return Err(refused("it is read-only"));
    }
    if (!by_rows && (asks(ffi::PyBUF_C_CONTIGUOUS) || !asks(ffi::PyBUF_STRIDES)))
        || (!by_columns && asks(ffi::PyBUF_F_CONTIGUOUS))
        || (!by_rows && !by_columns && asks(ffi::PyBUF_ANY_CONTIGUOUS))
    {
        return Err(refused("it is not contiguous"));
    }
    let ((pin, address), size) = (pinned(py, &array)?.ok_or_else(elsewhere)?, array.dtype.size() as isize);
    let export = Box::leak(Box::new(Export {
        _pin: pin,
        shape: array.sizes.iter().map(|&size| size as isize).collect(),
        strides: array.byte_strides().collect(),
    }));
    let if_asked = |flag, numbers: &mut [isize]| {
        if asks(flag) && array.rank() > 0 { numbers.as_mut_ptr() } else { std::ptr::null_mut() }
    };
    (view.buf, view.len, view.itemsize) = (address as _, array.count() as isize * size, size);
    (view.readonly, view.ndim) =
        (array.is_read_only.into(), if asks(ffi::PyBUF_ND) { array.rank() as c_int } else { 1 });
    view.format = if asks(ffi::PyBUF_FORMAT) { format.as_ptr().cast_mut() } else { std::ptr::null_mut() };
    (view.shape, view.strides) =
        (if_asked(ffi::PyBUF_ND, &mut export.shape), if_asked(ffi::PyBUF_STRIDES, &mut export.strides));
    (view.suboffsets, view.internal) = (std::ptr::null_mut(), (&raw mut *export).cast());
    Ok(())
}

/// # Safety
///
/// The view must have been filled by [`fill`], and not released.
pub unsafe extern "C" fn release(_: *mut ffi::PyObject, view: *mut ffi::Py_buffer) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw((*view).internal.cast::<Export>()) })
}
