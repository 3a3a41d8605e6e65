//! From Python's objects to arrays and numbers.

use super::array::{Array, MIDDLING};
use super::declining::{or_decline, require};
use super::objects::{ArrayObject, Element, VALUE, classes, find_kind, has_class, scalar_of};
use super::sizes::{Sizes, count_of, is_within_limits};
use crate::cpu::direct::{self, Pointwise, Strided};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Shape, UOp};
use crate::python::value::Object;
use crate::runtime;
use crate::scalar::Number;
use crate::tensor::scope;
use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyList, PySlice, PyTuple};
use pyo3::{ffi, intern};
use smallvec::SmallVec;
use std::sync::OnceLock;
use strum::EnumCount;

/// Lists that are nested deeper may hold themselves.
const MAX_NESTING: usize = 32;
/// Lists may repeat one row until they stand for more items than memory holds.
const MAX_ITEMS: i64 = 1 << 22;

pub enum Operand {
    Array(Array),
    Scalar(Element),
    /// One of Python's own numbers, which takes the dtype of the array beside it.
    Weak(Number),
}

/// For one of Python's own integers that 64 bits hold.
#[inline(always)]
pub fn plain_int(object: &Object) -> Option<i64> {
    let mut overflow = 0;
    // SAFETY: it is an int, so no code runs and no error is set.
    let value = object
        .is_exact_instance_of::<PyInt>()
        .then(|| unsafe { ffi::PyLong_AsLongLongAndOverflow(object.as_ptr(), &mut overflow) });
    value.filter(|_| overflow == 0)
}

/// A number of Python's, or a scalar, that computes as `float64` or `int64`.
#[derive(Clone, Copy)]
pub enum Plain {
    Float(f64),
    Int(i64),
}

impl Plain {
    #[inline(always)]
    pub fn of(object: &Object) -> Option<Plain> {
        let (classes, value) = (classes(), object.as_ptr().wrapping_byte_add(VALUE));
        // SAFETY: a scalar of each class has such a value.
        if has_class(object, &classes.float64) {
            Some(Plain::Float(unsafe { *value.cast() }))
        } else if has_class(object, &classes.int64) {
            Some(Plain::Int(unsafe { *value.cast() }))
        } else if let Ok(float) = object.cast_exact::<PyFloat>() {
            Some(Plain::Float(float.value()))
        } else {
            plain_int(object).map(Plain::Int)
        }
    }
}

/// For one of Python's integers, or an integer scalar.
#[inline(always)]
pub fn integer(object: &Object) -> Option<i64> {
    match Plain::of(object) {
        Some(Plain::Int(value)) => Some(value),
        _ if object.is_exact_instance_of::<PySlice>() || object.is_exact_instance_of::<PyTuple>() => None,
        _ => {
            if let Number::Int(value) = scalar_of(object)?.number() {
                value.try_into().ok()
            } else {
                None
            }
        }
    }
}

/// From one integer, or a tuple or list of them.
pub fn integers(object: &Object) -> Option<Sizes> {
    if let Ok(items) = object.cast::<PyTuple>() {
        return items.iter_borrowed().map(|item| integer(&item)).collect();
    }
    match object.cast::<PyList>() {
        Ok(items) => items.iter().map(|item| integer(&item)).collect(),
        Err(_) => integer(object).map(|only| Sizes::from_slice(&[only])),
    }
}

/// The shape for a new array, unless an axis is long.
pub fn shape_of(object: &Object) -> Option<Sizes> {
    integers(object).filter(|sizes| is_within_limits(sizes) && sizes.iter().all(|size| (0..=MIDDLING).contains(size)))
}

pub fn axis_of(object: &Object, rank: usize) -> Option<usize> {
    wrapped(integer(object)?, rank as i64).map(|axis| axis as usize)
}

/// A position that may count from the end.
#[inline]
pub fn wrapped(position: i64, size: i64) -> Option<i64> {
    Some(if position < 0 { position + size } else { position }).filter(|position| (0..size).contains(position))
}

impl Operand {
    /// For a number or a scalar.
    #[inline]
    pub fn number(object: &Object) -> Option<Operand> {
        if let Ok(value) = object.cast_exact::<PyFloat>() {
            Some(Operand::Weak(Number::Float(value.value())))
        } else if let Some(value) = plain_int(object) {
            Some(Operand::Weak(Number::Int(value.into())))
        } else if let Some(element) = scalar_of(object) {
            Some(Operand::Scalar(element))
        } else if let Ok(value) = object.cast_exact::<PyBool>() {
            Some(Operand::Scalar(Element::of(DType::Bool, value.is_true().into())))
        } else {
            let value = object.cast_exact::<PyComplex>().ok()?;
            Some(Operand::Weak(Number::Complex(value.real(), value.imag())))
        }
    }

    #[inline]
    pub fn of(object: &Object) -> PyResult<Option<Operand>> {
        if let Some(own) = ArrayObject::of(object) {
            return Ok(own.array(object.py()).map(Operand::Array));
        }
        require!(!scope::is_tracing());
        match Operand::number(object) {
            Some(number) => Ok(Some(number)),
            None => Ok(gathered(object, None)?.map(Operand::Array)),
        }
    }

    /// For a value that is written. The numbers in a list must fit the dtype.
    #[inline]
    pub fn assigned(object: &Object, dtype: DType) -> PyResult<Option<Operand>> {
        match object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            true => Ok(gathered(object, Some(dtype))?.map(Operand::Array)),
            false => Operand::of(object),
        }
    }

    pub fn sizes(&self) -> &[i64] {
        if let Operand::Array(array) = self { &array.sizes } else { &[] }
    }

    /// A number in the dtype that it has alone.
    fn element(&self) -> Option<Element> {
        match *self {
            Operand::Array(_) => None,
            Operand::Scalar(element) => Some(element),
            Operand::Weak(number @ Number::Int(_)) => Element::new(number, DType::Int64),
            Operand::Weak(number @ Number::Float(_)) => Element::new(number, DType::Float64),
            Operand::Weak(number) => Element::new(number, DType::Complex128),
        }
    }

    /// A number as this dtype, if that holds it.
    #[inline]
    pub fn element_as(&self, dtype: DType) -> Option<Element> {
        match *self {
            Operand::Array(_) => None,
            Operand::Scalar(element) if element.dtype == dtype => Some(element),
            Operand::Scalar(element) => Element::new(element.number(), dtype),
            Operand::Weak(number) => Element::new(number, dtype),
        }
    }

    pub fn into_array(self, dtype: Option<DType>) -> PyResult<Option<Array>> {
        match (self, dtype) {
            (Operand::Array(array), _) => Ok(Some(array)),
            (number, Some(dtype)) => number.element_as(dtype).map(Element::to_array).transpose(),
            (number, None) => number.element().map(Element::to_array).transpose(),
        }
    }
}

/// One of our own arrays, if it is hosted.
pub fn hosted_array(object: &Object) -> Option<Array> {
    ArrayObject::of(object)?.array(object.py()).filter(Array::is_hosted)
}

/// Any operand as an array. Only one of our own is not copied.
pub fn array_of(object: &Object) -> PyResult<Option<Array>> {
    or_decline!(Operand::of(object)?).into_array(None)
}

fn conversion(from: DType, to: DType) -> Result<&'static Pointwise> {
    static MADE: [[OnceLock<Pointwise>; DType::COUNT]; DType::COUNT] =
        [const { [const { OnceLock::new() }; DType::COUNT] }; DType::COUNT];
    let slot = &MADE[from as usize][to as usize];
    if let Some(known) = slot.get() {
        return Ok(known);
    }
    let param = UOp::param(0, from, Shape::new())?;
    let made = runtime::pointwise(&param.cast(to)?, &[param])?.expect("a cast is arithmetic");
    Ok(slot.get_or_init(|| made))
}

/// # Safety
///
/// The source must broadcast to the target, and not overlap it.
pub unsafe fn convert(target: &Strided, source: &Strided) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match source.dtype == target.dtype {
            true => direct::copy(target, source),
            false => conversion(source.dtype, target.dtype)?.run(target, &[*source], false),
        }
    }
    Ok(())
}

impl Array {
    /// A row-major copy.
    pub fn converted(&self, py: Python, dtype: DType) -> PyResult<Option<Array>> {
        let source = or_decline!(self.read(py)?);
        let copy = Array::new(dtype, Sizes::from_slice(&self.sizes))?;
        // SAFETY: the copy is new.
        unsafe { convert(&copy.fresh(), &source.elements)? };
        Ok(Some(copy))
    }

    /// Computed, in row-major order and of this dtype. It is a copy only if it must be.
    pub fn dense(self, py: Python, dtype: DType) -> PyResult<Option<Array>> {
        if self.dtype == dtype { self.row_major(py) } else { self.converted(py, dtype) }
    }
}

/// NumPy's promotion, for the dtypes that Python's numbers have.
pub fn common_dtype(a: DType, b: DType) -> Option<DType> {
    const LADDER: [DType; 4] = [DType::Bool, DType::Int64, DType::Float64, DType::Complex128];
    let rung = |dtype| LADDER.iter().position(|&own| own == dtype);
    if a == b { Some(a) } else { Some(LADDER[rung(a)?.max(rung(b)?)]) }
}

/// A copy of one of NumPy's arrays.
fn copied_in(object: &Object) -> PyResult<Option<Array>> {
    let own_dtype = object.getattr(intern!(object.py(), "dtype"))?;
    let dtype = or_decline!(find_kind(|kind| kind.numpy_dtype.is(&own_dtype))).dtype;
    let buffer = or_decline!(PyUntypedBuffer::get(object).ok());
    let (address, size) = (buffer.buf_ptr() as usize, dtype.size() as isize);
    require!(address.is_multiple_of(dtype.real().size()) && buffer.strides().iter().all(|stride| stride % size == 0));
    let strides: Sizes = buffer.strides().iter().map(|stride| (stride / size) as i64).collect();
    let array = Array::new(dtype, buffer.shape().iter().map(|&size| size as i64).collect())?;
    // SAFETY: the buffer stays exported, and the array is new.
    unsafe { direct::copy(&array.fresh(), &Strided { address, dtype, sizes: &array.sizes, strides: &strides }) };
    Ok(Some(array))
}

enum Leaf {
    Number(Element),
    Array(Array),
}

/// What nested lists hold, in order.
#[derive(Default)]
struct Lists {
    sizes: Sizes,
    /// Whether a leaf has shown that there are no more axes.
    is_sized: bool,
    leaves: SmallVec<[Leaf; 4]>,
}

impl Lists {
    fn has_axis(&mut self, depth: usize, size: i64) -> bool {
        if depth == self.sizes.len() && !self.is_sized {
            self.sizes.push(size);
        }
        self.sizes.get(depth) == Some(&size)
    }

    fn add(&mut self, object: &Object, depth: usize) -> PyResult<Option<()>> {
        let leaf = if let Some(number) = Operand::number(object) {
            Leaf::Number(or_decline!(number.element()))
        } else if let Some(own) = ArrayObject::of(object) {
            Leaf::Array(or_decline!(own.array(object.py()).filter(Array::is_hosted)))
        } else if has_class(object, &classes().numpy_array) {
            Leaf::Array(or_decline!(copied_in(object)?))
        } else {
            let items = match object.cast_exact::<PyList>() {
                Ok(list) => list.to_tuple(),
                Err(_) => or_decline!(object.cast::<PyTuple>().ok()).clone(),
            };
            require!(depth < MAX_NESTING && self.has_axis(depth, items.len() as i64));
            require!(self.is_sized || count_of(&self.sizes) <= MAX_ITEMS);
            self.leaves.reserve(items.len());
            for item in items.iter_borrowed() {
                or_decline!(self.add(&item, depth + 1)?);
            }
            self.is_sized = true;
            return Ok((!items.is_empty() || self.sizes.len() == depth + 1).then_some(()));
        };
        let own: &[i64] = if let Leaf::Array(array) = &leaf { &array.sizes } else { &[] };
        require!(own.iter().zip(depth..).all(|(&size, depth)| self.has_axis(depth, size)));
        require!(self.sizes.len() == depth + own.len());
        self.is_sized = true;
        self.leaves.push(leaf);
        Ok(Some(()))
    }
}

/// A new array from one of NumPy's, or from nested lists of numbers and arrays.
pub fn gathered(object: &Object, dtype: Option<DType>) -> PyResult<Option<Array>> {
    let py = object.py();
    if has_class(object, &classes().numpy_array) {
        let copy = or_decline!(copied_in(object)?);
        return dtype.map_or(Ok(Some(copy.clone())), |dtype| copy.dense(py, dtype));
    }
    let mut lists = Lists::default();
    or_decline!(lists.add(object, 0)?);
    let mut dtypes = lists.leaves.iter().map(|leaf| match leaf {
        Leaf::Number(element) => element.dtype,
        Leaf::Array(array) => array.dtype,
    });
    let dtype = or_decline!(
        dtype.or_else(|| dtypes.next().map_or(Some(DType::Float64), |first| dtypes.try_fold(first, common_dtype)))
    );
    for leaf in &lists.leaves {
        if let Leaf::Array(array) = leaf {
            array.make_ready(py)?;
        }
    }
    let array = Array::new(dtype, lists.sizes)?;
    let (whole, mut address) = (array.fresh(), array.fresh().address);
    for leaf in &lists.leaves {
        let count = match leaf {
            &Leaf::Number(element) => {
                let element = or_decline!(Operand::Scalar(element).element_as(dtype));
                // SAFETY: the leaves have been checked to fill the new array.
                unsafe { element.put(address) };
                1
            }
            Leaf::Array(own) => {
                let strides = &whole.strides[array.rank() - own.rank()..];
                let (part, source) =
                    (Strided { address, dtype, sizes: &own.sizes, strides }, or_decline!(own.try_read()));
                // SAFETY: as above.
                unsafe { convert(&part, &source.elements)? };
                own.count() as usize
            }
        };
        address += count * dtype.size();
    }
    Ok(Some(array))
}
