//! Arrays and scalars as Python objects. They are laid out by hand, since an operation may cost only some nanoseconds.

use super::array::{Access, Array};
use super::declining::Answer;
use super::sizes::Sizes;
use crate::dtype::DType;
use crate::python::convert::from_dtype;
use crate::python::detached::detached;
use crate::python::value::{Content, Object, PyValue};
use crate::scalar::{Number, Scalar};
use crate::tensor::scope;
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyType;
use std::cell::{Cell, RefCell};
use std::sync::OnceLock;

/// It has an array, or a tensor, or both. Each is made from the other when it is first wanted.
#[repr(C)]
pub struct ArrayObject {
    head: ffi::PyObject,
    pub array: RefCell<Option<Array>>,
    /// An owned reference, or null.
    pub tensor: Cell<*mut ffi::PyObject>,
}

/// The classes that Python has given.
pub struct Classes {
    pub array: Py<PyType>,
    pub tensor: Py<PyType>,
    pub numpy_array: Py<PyType>,
    /// In the order of the dtypes.
    pub kinds: Vec<Option<Kind>>,
    pub truths: [Py<PyAny>; 2],
    /// The two classes that scalars mostly have.
    pub float64: Py<PyType>,
    pub int64: Py<PyType>,
}

/// What a dtype is in Python. `bfloat16` has none, and is left to the graph, since its module is slow to import.
pub struct Kind {
    pub dtype: DType,
    pub numpy_dtype: Py<PyAny>,
    pub scalar: Py<PyType>,
    pub numpy_scalar: Py<PyType>,
}

#[inline]
pub fn kind_of(dtype: DType) -> Option<&'static Kind> {
    classes().kinds[dtype as usize].as_ref()
}

pub fn numpy_dtype(py: Python<'_>, dtype: DType) -> PyResult<Object<'_>> {
    match kind_of(dtype) {
        Some(kind) => Ok(kind.numpy_dtype.bind(py).clone()),
        None => py.import("rgtensor.dtype")?.call_method1("to_numpy_dtype", (from_dtype(py, dtype)?,)),
    }
}

/// The commonest come first.
#[inline]
pub fn find_kind(is_wanted: impl Fn(&Kind) -> bool) -> Option<&'static Kind> {
    let mut common = [DType::Float64, DType::Int64].into_iter().filter_map(kind_of);
    common.find(|kind| is_wanted(kind)).or_else(|| classes().kinds.iter().flatten().find(|kind| is_wanted(kind)))
}

pub static CLASSES: OnceLock<Classes> = OnceLock::new();

#[inline(always)]
pub fn classes() -> &'static Classes {
    CLASSES.get().expect("rgtensor.numpy has been imported")
}

#[inline]
pub fn has_class(object: &Object, class: &Py<PyType>) -> bool {
    object.get_type_ptr() == class.as_ptr().cast()
}

/// One number, as it is stored.
#[derive(Clone, Copy)]
pub struct Element {
    pub dtype: DType,
    pub bytes: [u64; 2],
}

impl Element {
    #[inline]
    pub fn of(dtype: DType, bits: u64) -> Element {
        Element { dtype, bytes: [bits, 0] }
    }

    /// # Safety
    ///
    /// The address must be that of such an element.
    #[inline]
    pub unsafe fn at(address: usize, dtype: DType) -> Element {
        // SAFETY: the caller's promise.
        unsafe {
            match dtype.size() {
                8 => Element::of(dtype, (address as *const u64).read_unaligned()),
                1 => Element::of(dtype, (*(address as *const u8)).into()),
                2 => Element::of(dtype, (*(address as *const u16)).into()),
                4 => Element::of(dtype, (*(address as *const u32)).into()),
                _ => Element { dtype, bytes: *(address as *const [u64; 2]) },
            }
        }
    }

    /// # Safety
    ///
    /// The address must have room for it.
    #[inline]
    pub unsafe fn put(self, address: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.dtype.size() {
                8 => (address as *mut u64).write_unaligned(self.bytes[0]),
                size => (address as *mut u8).copy_from_nonoverlapping(self.bytes.as_ptr().cast(), size),
            }
        }
    }

    /// `None` if the dtype cannot hold the number.
    #[inline]
    pub fn new(number: Number, dtype: DType) -> Option<Element> {
        let part = |value| Scalar::new(Number::Float(value), dtype.real()).ok().map(Scalar::bits);
        Some(match (number, dtype) {
            (Number::Float(value), DType::Float64) => Element::of(dtype, value.to_bits()),
            (Number::Int(value), DType::Int64) => Element::of(dtype, i64::try_from(value).ok()? as u64),
            (_, DType::Complex128) => Element { dtype, bytes: [part(number.real())?, part(number.imag())?] },
            (_, DType::Complex64) => Element::of(dtype, part(number.real())? | part(number.imag())? << 32),
            (Number::Complex(..), _) => return None,
            _ => Element::of(dtype, Scalar::new(number, dtype).ok()?.stored()),
        })
    }

    #[inline]
    pub fn number(self) -> Number {
        let ([low, high], single) = (self.bytes, |bits: u64| f64::from(f32::from_bits(bits as u32)));
        match self.dtype {
            DType::Float64 => Number::Float(f64::from_bits(low)),
            DType::Int64 => Number::Int((low as i64).into()),
            DType::Complex128 => Number::Complex(f64::from_bits(low), f64::from_bits(high)),
            DType::Complex64 => Number::Complex(single(low), single(low >> 32)),
            dtype => Scalar::from_stored(dtype, low).number(),
        }
    }

    pub fn to_array(self) -> PyResult<Array> {
        let array = Array::new(self.dtype, Sizes::new())?;
        // SAFETY: the array is new, and has one element.
        unsafe { self.put(array.fresh().address) };
        Ok(array)
    }
}

/// NumPy keeps a scalar's bytes straight after the object's head.
pub const VALUE: usize = size_of::<ffi::PyObject>();

/// The value of one of our scalars, or of NumPy's.
#[inline]
pub fn scalar_of(object: &Object) -> Option<Element> {
    let kind = find_kind(|kind| has_class(object, &kind.scalar) || has_class(object, &kind.numpy_scalar))?;
    // SAFETY: it is such a scalar.
    Some(unsafe { Element::at(object.as_ptr() as usize + VALUE, kind.dtype) })
}

/// An instance of a scalar class, for the element's dtype.
#[inline(always)]
pub fn allocate_scalar<'py>(class: &Bound<'py, PyType>, element: Element) -> PyResult<Object<'py>> {
    // SAFETY: the memory has room for any scalar, and is what the class frees.
    unsafe {
        let object = ffi::PyObject_Init(ffi::PyObject_Malloc(VALUE + 16).cast(), class.as_type_ptr());
        let object = Bound::from_owned_ptr_or_err(class.py(), object)?;
        *((object.as_ptr() as usize + VALUE) as *mut [u64; 2]) = element.bytes;
        Ok(object)
    }
}

#[inline(always)]
pub fn new_scalar(py: Python<'_>, element: Element) -> PyResult<Object<'_>> {
    match element.dtype {
        DType::Bool => Ok(classes().truths[usize::from(element.bytes[0] != 0)].bind(py).clone()),
        DType::Float64 => allocate_scalar(classes().float64.bind(py), element),
        dtype => allocate_scalar(kind_of(dtype).expect("no array has another dtype").scalar.bind(py), element),
    }
}

/// # Safety
///
/// The class must derive from the native one.
#[inline]
pub unsafe fn allocate_array(
    py: Python<'_>,
    class: *mut ffi::PyTypeObject,
    array: Option<Array>,
) -> PyResult<Object<'_>> {
    // SAFETY: the caller's promise. The memory comes cleared, so the tensor is null.
    unsafe {
        let object = Bound::from_owned_ptr_or_err(py, ffi::PyType_GenericAlloc(class, 0))?;
        (&raw mut (*object.as_ptr().cast::<ArrayObject>()).array).write(array.into());
        Ok(object)
    }
}

#[inline]
pub fn new_array(py: Python<'_>, array: Array) -> PyResult<Object<'_>> {
    // SAFETY: the class was checked when it was given.
    unsafe { allocate_array(py, classes().array.as_ptr().cast(), Some(array)) }
}

/// For an array that has just been computed. With no axes, it is a scalar.
pub fn new_result(py: Python<'_>, array: Array) -> PyResult<Object<'_>> {
    // SAFETY: it is called only for an array with no axes, which has one element.
    let element = |access: Access| unsafe { Element::at(access.elements.address, array.dtype) };
    match (array.rank() == 0).then(|| array.try_read().map(element)).flatten() {
        Some(element) => new_scalar(py, element),
        None => new_array(py, array),
    }
}

/// For an array that may be pending. With no axes it is computed now, to be a scalar.
pub fn computed_if_scalar(py: Python<'_>, array: Array) -> Answer<'_> {
    if array.rank() == 0 {
        let owner = array.owner()?;
        detached(py, "CPU", |settings| owner.make_ready(settings))?;
    }
    new_result(py, array).map(Some)
}

impl ArrayObject {
    #[inline]
    pub fn of<'a>(object: &'a Object) -> Option<&'a ArrayObject> {
        // SAFETY: an instance of the class starts with these fields.
        has_class(object, &classes().array).then(|| unsafe { &*object.as_ptr().cast() })
    }

    fn tensor_object<'py>(&self, py: Python<'py>) -> Option<Object<'py>> {
        // SAFETY: it is null, or a reference that this holds.
        unsafe { Bound::from_borrowed_ptr_or_opt(py, self.tensor.get()) }
    }

    pub fn known_tensor<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyValue>> {
        self.tensor_object(py)?.cast_into().ok()
    }

    pub fn tensor<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        if let Some(known) = self.tensor_object(py) {
            return Ok(known);
        }
        let array = self.array.borrow().clone().ok_or_else(|| PyRuntimeError::new_err("the array has no value"))?;
        let made = PyValue::for_tensor(classes().tensor.bind(py), array.tensor()?)?;
        // Making it may have let another thread in.
        if self.tensor.get().is_null() {
            self.tensor.set(made.into_ptr());
        }
        self.tensor(py)
    }

    /// Makes it stand for this tensor, whatever it stood for before.
    pub fn set_tensor(&self, tensor: &Object) -> PyResult<()> {
        let content = tensor.cast::<PyValue>().ok().and_then(|value| value.get().0.get());
        let Some(Content::Tensor(own)) = content else {
            let kind = tensor.get_type().name()?;
            return Err(PyTypeError::new_err(format!("an ndarray wraps a Tensor, not {kind}: use asarray or empty")));
        };
        if !scope::is_tracing() {
            own.note_pending();
        }
        let _earlier = (self.array.take(), self.tensor_object(tensor.py()));
        // SAFETY: the reference was this object's.
        unsafe { ffi::Py_XDECREF(self.tensor.replace(tensor.clone().into_ptr())) };
        Ok(())
    }

    /// `None` inside a trace, or if strides over host memory do not describe it.
    #[inline]
    pub fn array(&self, py: Python) -> Option<Array> {
        if scope::is_tracing() {
            return None;
        }
        if let Some(array) = &*self.array.borrow() {
            return Some(array.clone());
        }
        let tensor = self.known_tensor(py)?;
        let Some(Content::Tensor(tensor)) = tensor.get().0.get() else { return None };
        let array = Array::of_tensor(tensor).ok()?.filter(|array| kind_of(array.dtype).is_some())?;
        self.array.replace(Some(array.clone()));
        Some(array)
    }
}
