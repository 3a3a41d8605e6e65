//! The types of arrays and scalars, and the slots through which Python calls their operators.

use super::array::Sizes;
use super::objects::{
    ArrayObject, CLASSES, Classes, Element, Kind, VALUE, allocate_array, allocate_scalar, classes, find_kind,
    has_class, new_scalar, numpy_dtype,
};
use super::operands::Operand;
use super::ufunc::Elementwise;
use super::{arithmetic, export, functions, indexing};
use crate::dtype::DType;
use crate::python::convert::{each, from_shape};
use crate::python::value::{Object, PyValue};
use crate::scalar::BinaryOp;
use crate::tensor::scope;
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};
use pyo3::{IntoPyObjectExt, ffi, intern};
use std::ffi::{CStr, CString, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::OnceLock;
use strum::VariantArray;

type Pointer = *mut ffi::PyObject;

/// By the names of NumPy's functions. The comparisons are in the order of Python's numbers for them.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
enum Operator {
    Less,
    LessEqual,
    Equal,
    NotEqual,
    Greater,
    GreaterEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
    BitwiseAnd,
    BitwiseOr,
    BitwiseXor,
    LeftShift,
    RightShift,
    Negative,
    Positive,
    Absolute,
    Invert,
}

static UFUNCS: OnceLock<Vec<Py<Elementwise>>> = OnceLock::new();

/// Runs a slot's body, which Python calls with its lock held.
#[inline(always)]
fn slot<T>(failure: T, body: impl for<'py> FnOnce(Python<'py>) -> PyResult<T>) -> T {
    // SAFETY: only slots call this.
    let py = unsafe { Python::assume_attached() };
    let panicked = |_| Err(PyRuntimeError::new_err("internal error, please report it: a panic"));
    catch_unwind(AssertUnwindSafe(|| body(py))).unwrap_or_else(panicked).unwrap_or_else(|error| {
        Python::attach(|py| error.restore(py));
        failure
    })
}

/// As [`slot`], for one that takes and gives objects.
#[inline(always)]
unsafe fn object_slot<const N: usize>(
    given: [Pointer; N],
    body: impl for<'py> FnOnce([Borrowed<'_, 'py, PyAny>; N]) -> PyResult<Object<'py>>,
) -> Pointer {
    // SAFETY: the caller's objects outlive the call.
    slot(null_mut(), |py| body(given.map(|object| unsafe { Borrowed::from_ptr(py, object) })).map(Bound::into_ptr))
}

/// # Safety
///
/// It must be an instance of the native class.
unsafe fn fields<'a>(this: Pointer) -> &'a ArrayObject {
    // SAFETY: the caller's promise.
    unsafe { &*this.cast() }
}

impl Operator {
    #[inline]
    fn ufunc(self, py: Python<'_>) -> &Bound<'_, Elementwise> {
        UFUNCS.get().expect("rgtensor.numpy has been imported")[self as usize].bind(py)
    }

    #[inline]
    fn on_arrays<'py>(self, values: &[Borrowed<'_, 'py, PyAny>], is_in_place: bool) -> PyResult<Object<'py>> {
        let (py, out) = (values[0].py(), is_in_place.then(|| &*values[0]));
        match Elementwise::call(self.ufunc(py), values, out)? {
            Some(done) => Ok(done),
            None => self.ufunc(py).call_method1(intern!(py, "_operate"), (PyTuple::new(py, values)?, is_in_place)),
        }
    }

    #[inline(always)]
    fn on_numbers(self, a: &Object, b: &Object) -> Option<Element> {
        use Operator::*;
        let (a, b) = if matches!(self, Greater | GreaterEqual) { (b, a) } else { (a, b) };
        let op = match self {
            Less | Greater => BinaryOp::CmpLt,
            LessEqual | GreaterEqual => BinaryOp::CmpLe,
            Equal => BinaryOp::CmpEq,
            NotEqual => BinaryOp::CmpNe,
            Add => BinaryOp::Add,
            Subtract => BinaryOp::Sub,
            Multiply => BinaryOp::Mul,
            Divide => BinaryOp::FDiv,
            FloorDivide => BinaryOp::FloorDiv,
            Remainder => BinaryOp::FloorMod,
            Power => BinaryOp::Pow,
            BitwiseAnd => BinaryOp::And,
            BitwiseOr => BinaryOp::Or,
            BitwiseXor => BinaryOp::Xor,
            LeftShift => BinaryOp::Shl,
            RightShift => BinaryOp::Shr,
            _ => return None,
        };
        arithmetic::on_numbers(op, a, b)
    }

    /// `None` leaves an operand that is no number to NumPy's own scalar.
    #[inline(always)]
    fn on_scalars<'py>(self, values: &[Borrowed<'_, 'py, PyAny>]) -> PyResult<Option<Object<'py>>> {
        let py = values[0].py();
        if let ([a, b], false) = (values, scope::is_tracing())
            && let Some(element) = self.on_numbers(a, b)
        {
            return new_scalar(py, element).map(Some);
        }
        self.on_other_scalars(values)
    }

    #[inline(never)]
    fn on_other_scalars<'py>(self, values: &[Borrowed<'_, 'py, PyAny>]) -> PyResult<Option<Object<'py>>> {
        // In a trace it becomes a constant of the graph, where jit can watch it.
        let (py, is_tracing) = (values[0].py(), scope::is_tracing());
        if values.iter().all(|value| Operand::number(value).is_some()) {
            return if is_tracing {
                self.on_arrays(values, false).map(Some)
            } else {
                Elementwise::call(self.ufunc(py), values, None)
            };
        }
        let is_array = |value: &Borrowed<PyAny>| {
            has_class(value, &classes().array)
                || value.is_instance_of::<PyValue>()
                || value.is_instance(classes().array.bind(py)).unwrap_or(false)
        };
        values.iter().any(is_array).then(|| self.on_arrays(values, false)).transpose()
    }
}

/// The slot that NumPy's class has, for the first of these that is one of our scalars.
unsafe fn numpy_slot<F>(values: &[Pointer], number: c_int) -> Option<F> {
    // SAFETY: the caller's objects are alive, and `F` is the slot's type.
    unsafe {
        let own = |&value: &Pointer| find_kind(|kind| kind.scalar.as_ptr() == ffi::Py_TYPE(value).cast());
        let class = &values.iter().find_map(own)?.numpy_scalar;
        let found = ffi::PyType_GetSlot(class.as_ptr().cast(), number);
        (!found.is_null()).then(|| std::mem::transmute_copy(&found))
    }
}

#[inline(always)]
unsafe fn scalar_slot<const N: usize>(
    operator: Operator,
    given: [Pointer; N],
    by_numpy: impl FnOnce() -> Option<Pointer>,
) -> Pointer {
    // SAFETY: the caller's objects are alive, and NumPy's slot gives a new reference.
    unsafe {
        object_slot(given, |values| {
            let py = values[0].py();
            match operator.on_scalars(&values)? {
                Some(done) => Ok(done),
                None => by_numpy()
                    .map_or(Ok(py.NotImplemented().into_bound(py)), |done| Bound::from_owned_ptr_or_err(py, done)),
            }
        })
    }
}

// SAFETY: Python calls each of these slots with live objects, of which the first, or for an operator one, is of its type.
unsafe extern "C" fn unary<const OP: usize>(a: Pointer) -> Pointer {
    unsafe { object_slot([a], |values| Operator::VARIANTS[OP].on_arrays(&values, false)) }
}

unsafe extern "C" fn binary<const OP: usize, const IS_IN_PLACE: bool>(a: Pointer, b: Pointer) -> Pointer {
    unsafe { object_slot([a, b], |values| Operator::VARIANTS[OP].on_arrays(&values, IS_IN_PLACE)) }
}

unsafe extern "C" fn power<const IS_IN_PLACE: bool>(a: Pointer, b: Pointer, modulus: Pointer) -> Pointer {
    unsafe {
        if modulus != ffi::Py_None() {
            return ffi::Py_NewRef(ffi::Py_NotImplemented());
        }
        binary::<{ Operator::Power as usize }, IS_IN_PLACE>(a, b)
    }
}

unsafe extern "C" fn compare(a: Pointer, b: Pointer, which: c_int) -> Pointer {
    unsafe { object_slot([a, b], |values| Operator::VARIANTS[which as usize].on_arrays(&values, false)) }
}

unsafe extern "C" fn matmul(a: Pointer, b: Pointer) -> Pointer {
    unsafe {
        object_slot([a, b], |[a, b]| {
            let lazily = || classes().array.bind(a.py()).call_method1(intern!(a.py(), "_multiplied"), (a, b));
            functions::multiplied(&a, &b)?.map_or_else(lazily, Ok)
        })
    }
}

unsafe extern "C" fn scalar_unary<const OP: usize, const SLOT: c_int>(a: Pointer) -> Pointer {
    unsafe { scalar_slot(Operator::VARIANTS[OP], [a], || numpy_slot::<ffi::unaryfunc>(&[a], SLOT).map(|own| own(a))) }
}

unsafe extern "C" fn scalar_binary<const OP: usize, const SLOT: c_int>(a: Pointer, b: Pointer) -> Pointer {
    unsafe {
        scalar_slot(Operator::VARIANTS[OP], [a, b], || {
            numpy_slot::<ffi::binaryfunc>(&[a, b], SLOT).map(|own| own(a, b))
        })
    }
}

unsafe extern "C" fn scalar_power(a: Pointer, b: Pointer, modulus: Pointer) -> Pointer {
    unsafe {
        if modulus != ffi::Py_None() {
            return ffi::Py_NewRef(ffi::Py_NotImplemented());
        }
        let by_numpy = || numpy_slot::<ffi::ternaryfunc>(&[a, b], ffi::Py_nb_power).map(|own| own(a, b, modulus));
        scalar_slot(Operator::Power, [a, b], by_numpy)
    }
}

unsafe extern "C" fn scalar_compare(a: Pointer, b: Pointer, which: c_int) -> Pointer {
    unsafe {
        let by_numpy = || numpy_slot::<ffi::richcmpfunc>(&[a], ffi::Py_tp_richcompare).map(|own| own(a, b, which));
        scalar_slot(Operator::VARIANTS[which as usize % 6], [a, b], by_numpy)
    }
}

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

/// Its tensor decides once there is one, since that can be given another value, or be traced.
fn described<T>(
    py: Python,
    this: &ArrayObject,
    describe: impl FnOnce(DType, Result<&[i64], &[crate::sym::Dim]>) -> PyResult<T>,
) -> PyResult<T> {
    if let Some(tensor) = this.known_tensor(py) {
        let node = tensor.get().node()?;
        return describe(
            node.dtype(),
            node.shape().iter().map(|size| size.fixed()).collect::<Option<Vec<_>>>().as_deref().ok_or(node.shape()),
        );
    }
    let form = this.array.borrow().as_ref().map(|array| (array.dtype, Sizes::from_slice(&array.sizes)));
    let (dtype, sizes) = form.ok_or_else(|| PyRuntimeError::new_err("the array has no value"))?;
    describe(dtype, Ok(&sizes))
}

unsafe extern "C" fn length(this: Pointer) -> ffi::Py_ssize_t {
    slot(-1, |py| {
        described(py, unsafe { fields(this) }, |_, shape| {
            let first = shape.map_or_else(|dims| dims[0].value().map(Some), |sizes| Ok(sizes.first().copied()))?;
            first.map(|size| size as isize).ok_or_else(|| PyTypeError::new_err("len() of an array with no axes"))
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

const PROPERTIES: [&CStr; 5] = [c"tensor", c"shape", c"ndim", c"size", c"dtype"];

unsafe extern "C" fn get_property(this: Pointer, number: *mut c_void) -> Pointer {
    let fields = unsafe { fields(this) };
    slot(null_mut(), |py| {
        let describe = |dtype: DType, shape: Result<&[i64], &[crate::sym::Dim]>| match (number as usize, shape) {
            (1, Ok(sizes)) => PyTuple::new(py, sizes).map(Bound::into_any),
            (1, Err(dims)) => from_shape(py, dims),
            (2, _) => shape.map_or_else(<[_]>::len, <[_]>::len).into_bound_py_any(py),
            (3, Ok(sizes)) => sizes.iter().product::<i64>().into_bound_py_any(py),
            (3, Err(_)) => fields.tensor(py)?.call_method0("numel"),
            _ => numpy_dtype(py, dtype),
        };
        if number.is_null() { fields.tensor(py) } else { described(py, fields, describe) }.map(Bound::into_ptr)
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

/// Setting the shape is Python's work.
unsafe extern "C" fn set_property(this: Pointer, value: Pointer, number: *mut c_void) -> c_int {
    slot(-1, |py| unsafe {
        let value = Borrowed::from_ptr_or_opt(py, value).ok_or_else(|| PyTypeError::new_err("cannot delete it"))?;
        match number as usize {
            0 => fields(this).set_tensor(&value)?,
            _ => drop(Borrowed::from_ptr(py, this).call_method1("_set_shape", (value,))?),
        }
        Ok(0)
    })
}

unsafe extern "C" fn get_buffer(this: Pointer, view: *mut ffi::Py_buffer, flags: c_int) -> c_int {
    slot(-1, |py| unsafe {
        (*view).obj = null_mut();
        export::export(py, fields(this).array(py), &mut *view, flags)?;
        (*view).obj = ffi::Py_NewRef(this);
        Ok(0)
    })
}

macro_rules! slots {
    ($($slot:expr => $function:expr),* $(,)?) => {
        vec![$(ffi::PyType_Slot { slot: $slot, pfunc: $function as *mut c_void }),*]
    };
}

/// The slots of the operators, for arrays and for scalars.
macro_rules! operator_slots {
    ($($op:ident $slot:ident $in_place:ident),*; $($unary:ident $unary_slot:ident),*) => {(
        slots![
            $(ffi::$slot => binary::<{ Operator::$op as usize }, false>,)*
            $(ffi::$in_place => binary::<{ Operator::$op as usize }, true>,)*
            $(ffi::$unary_slot => unary::<{ Operator::$unary as usize }>,)*
            ffi::Py_nb_power => power::<false>,
            ffi::Py_nb_inplace_power => power::<true>,
            ffi::Py_tp_richcompare => compare,
        ],
        slots![
            $(ffi::$slot => scalar_binary::<{ Operator::$op as usize }, { ffi::$slot }>,)*
            $(ffi::$unary_slot => scalar_unary::<{ Operator::$unary as usize }, { ffi::$unary_slot }>,)*
            ffi::Py_nb_power => scalar_power,
            ffi::Py_tp_richcompare => scalar_compare,
        ],
    )};
}

fn operator_slots() -> (Vec<ffi::PyType_Slot>, Vec<ffi::PyType_Slot>) {
    operator_slots!(
        Add Py_nb_add Py_nb_inplace_add, Subtract Py_nb_subtract Py_nb_inplace_subtract,
        Multiply Py_nb_multiply Py_nb_inplace_multiply, Divide Py_nb_true_divide Py_nb_inplace_true_divide,
        FloorDivide Py_nb_floor_divide Py_nb_inplace_floor_divide, Remainder Py_nb_remainder Py_nb_inplace_remainder,
        BitwiseAnd Py_nb_and Py_nb_inplace_and, BitwiseOr Py_nb_or Py_nb_inplace_or,
        BitwiseXor Py_nb_xor Py_nb_inplace_xor, LeftShift Py_nb_lshift Py_nb_inplace_lshift,
        RightShift Py_nb_rshift Py_nb_inplace_rshift;
        Negative Py_nb_negative, Positive Py_nb_positive, Absolute Py_nb_absolute, Invert Py_nb_invert
    )
}

/// With a base it has that one's size, and cannot be derived from.
fn new_type<'py>(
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
    // SAFETY: each slot has a function of its own signature.
    let made = unsafe { ffi::PyType_FromSpecWithBases(&mut spec, base.map_or(null_mut(), Py::as_ptr)) };
    Ok(unsafe { Bound::from_owned_ptr_or_err(py, made) }?.cast_into()?)
}

pub fn array_type(py: Python<'_>) -> PyResult<Bound<'_, PyType>> {
    let property = |(number, name): (usize, &CStr)| ffi::PyGetSetDef {
        name: name.as_ptr(),
        get: Some(get_property),
        set: (number < 2).then_some(set_property as _),
        doc: std::ptr::null(),
        closure: number as *mut c_void,
    };
    let transpose = ffi::PyGetSetDef { name: c"T".as_ptr(), get: Some(get_transpose), ..<_>::default() };
    let properties =
        Vec::from_iter(PROPERTIES.into_iter().enumerate().map(property).chain([transpose, <_>::default()]));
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
        ffi::Py_bf_releasebuffer => export::release,
    ];
    new_type(py, "rgtensor._native.Array", None, [own, operator_slots().0].concat())
}

fn new_kind(dtype: DType, numpy_dtype: Object) -> PyResult<Kind> {
    let numpy_scalar: Py<PyType> = numpy_dtype.getattr("type")?.extract()?;
    // SAFETY: it is a type.
    let hash = unsafe { ffi::PyType_GetSlot(numpy_scalar.as_ptr().cast(), ffi::Py_tp_hash) };
    let mut own = [operator_slots().1, slots![ffi::Py_tp_hash => hash, ffi::Py_tp_dealloc => free_scalar]].concat();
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

/// `ufunc_named` gives the function behind each operator.
#[pyfunction]
pub fn set_operators(ufunc_named: &Object) -> PyResult<()> {
    let names = PyTuple::new(ufunc_named.py(), Operator::VARIANTS.iter().map(<&str>::from))?;
    let _ = UFUNCS.set(each(&names, |name| Ok(ufunc_named.call1((name,))?.extract()?))?);
    Ok(())
}
