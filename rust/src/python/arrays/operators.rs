//! The operators of arrays and of scalars, as slots.

use super::arithmetic;
use super::declining::Answer;
use super::objects::{Element, classes, find_kind, has_class, new_scalar};
use super::operands::Operand;
use super::slots::{Pointer, object_slot, slots};
use super::ufunc::Elementwise;
use crate::python::convert::each;
use crate::python::value::{Object, PyValue};
use crate::scalar::BinaryOp;
use crate::tensor::scope;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{ffi, intern};
use std::ffi::c_int;
use std::sync::OnceLock;
use strum::VariantArray;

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
    fn on_scalars<'py>(self, values: &[Borrowed<'_, 'py, PyAny>]) -> Answer<'py> {
        let py = values[0].py();
        if let ([a, b], false) = (values, scope::is_tracing())
            && let Some(element) = self.on_numbers(a, b)
        {
            return new_scalar(py, element).map(Some);
        }
        self.on_other_scalars(values)
    }

    #[inline(never)]
    fn on_other_scalars<'py>(self, values: &[Borrowed<'_, 'py, PyAny>]) -> Answer<'py> {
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
///
/// # Safety
///
/// The objects must be alive, and `F` must be the type of the slot with this number.
unsafe fn numpy_slot<F>(values: &[Pointer], number: c_int) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe {
        let own = |&value: &Pointer| find_kind(|kind| kind.scalar.as_ptr() == ffi::Py_TYPE(value).cast());
        let class = &values.iter().find_map(own)?.numpy_scalar;
        let found = ffi::PyType_GetSlot(class.as_ptr().cast(), number);
        (!found.is_null()).then(|| std::mem::transmute_copy(&found))
    }
}

/// # Safety
///
/// The objects must outlive the call, and `by_numpy` must give a new reference or null.
#[inline(always)]
unsafe fn scalar_slot<const N: usize>(
    operator: Operator,
    given: [Pointer; N],
    by_numpy: impl FnOnce() -> Option<Pointer>,
) -> Pointer {
    // SAFETY: the caller's promise.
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
        scalar_slot(Operator::VARIANTS[which as usize], [a, b], by_numpy)
    }
}

pub struct OperatorSlots {
    pub of_arrays: Vec<ffi::PyType_Slot>,
    pub of_scalars: Vec<ffi::PyType_Slot>,
}

macro_rules! operator_slots {
    ($($op:ident $slot:ident $in_place:ident),*; $($unary:ident $unary_slot:ident),*) => {OperatorSlots {
        of_arrays: slots![
            $(ffi::$slot => binary::<{ Operator::$op as usize }, false>,)*
            $(ffi::$in_place => binary::<{ Operator::$op as usize }, true>,)*
            $(ffi::$unary_slot => unary::<{ Operator::$unary as usize }>,)*
            ffi::Py_nb_power => power::<false>,
            ffi::Py_nb_inplace_power => power::<true>,
            ffi::Py_tp_richcompare => compare,
        ],
        of_scalars: slots![
            $(ffi::$slot => scalar_binary::<{ Operator::$op as usize }, { ffi::$slot }>,)*
            $(ffi::$unary_slot => scalar_unary::<{ Operator::$unary as usize }, { ffi::$unary_slot }>,)*
            ffi::Py_nb_power => scalar_power,
            ffi::Py_tp_richcompare => scalar_compare,
        ],
    }};
}

pub fn operator_slots() -> OperatorSlots {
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

/// `ufunc_named` gives the function behind each operator.
#[pyfunction]
pub fn set_operators(ufunc_named: &Object) -> PyResult<()> {
    let names = PyTuple::new(ufunc_named.py(), Operator::VARIANTS.iter().map(<&str>::from))?;
    let _ = UFUNCS.set(each(&names, |name| Ok(ufunc_named.call1((name,))?.extract()?))?);
    Ok(())
}
