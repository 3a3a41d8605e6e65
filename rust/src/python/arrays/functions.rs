//! Making, viewing and joining arrays, at once.

use super::array::{Array, MIDDLING, SMALL, mut_slice_of, read_all};
use super::declining::{Answer, or_decline, require};
use super::objects::{Element, kind_of, new_array};
use super::operands::{
    Operand, array_of, axis_of, common_dtype, convert, gathered, hosted_array, integers, shape_of, wrapped,
};
use super::sizes::{Sizes, count_of};
use crate::cpu::direct::{self, Strided};
use crate::dtype::DType;
use crate::graph::MAX_RANK;
use crate::python::convert as from_python;
use crate::python::value::Object;
use crate::tensor::scope;
use crate::view::{View, is_permutation};
use pyo3::prelude::*;
use smallvec::SmallVec;

fn dtype_of(object: &Object) -> Option<DType> {
    Some(kind_of(from_python::dtype(object).ok()?)?.dtype)
}

/// A new array from a number, from nested lists, or from one of NumPy's.
#[pyfunction]
pub fn array_from<'py>(data: &Object<'py>, dtype: Option<&Object<'py>>) -> Answer<'py> {
    require!(!scope::is_tracing());
    let dtype = if let Some(dtype) = dtype { Some(or_decline!(dtype_of(dtype))) } else { None };
    gathered(data, dtype)?.map(|array| new_array(data.py(), array)).transpose()
}

/// A read-only view in a larger shape.
#[pyfunction]
pub fn broadcast<'py>(values: &Object<'py>, shape: &Object<'py>) -> Answer<'py> {
    let (array, sizes) = (or_decline!(hosted_array(values)), or_decline!(shape_of(shape)));
    let mut view = or_decline!(array.broadcast_to(&sizes).filter(|_| sizes.len() >= array.rank()));
    view.is_read_only = true;
    new_array(values.py(), view).map(Some)
}

/// A copy, in its own dtype unless another is given.
#[pyfunction]
pub fn converted<'py>(values: &Object<'py>, dtype: Option<&Object<'py>>) -> Answer<'py> {
    let (py, array) = (values.py(), or_decline!(hosted_array(values)));
    let dtype = or_decline!(dtype.map_or(Some(array.dtype), dtype_of));
    // A large cast fuses with what reads it.
    require!(array.is_middling() && (dtype == array.dtype || array.count() <= SMALL));
    array.converted(py, dtype)?.map(|copy| new_array(py, copy)).transpose()
}

/// With no value, the elements are zero.
#[pyfunction]
#[pyo3(signature = (shape, dtype, value=None))]
pub fn filled<'py>(shape: &Object<'py>, dtype: &Object<'py>, value: Option<&Object<'py>>) -> Answer<'py> {
    let (dtype, sizes) = (or_decline!(dtype_of(dtype)), or_decline!(shape_of(shape)));
    require!(count_of(&sizes) <= MIDDLING && !scope::is_tracing());
    let element =
        or_decline!(value.map_or(Some(Element::of(dtype, 0)), |value| Operand::number(value)?.element_as(dtype)));
    let array = Array::new(dtype, sizes)?;
    // SAFETY: the array is new.
    unsafe {
        match element.bytes {
            [0, 0] => (array.fresh().address as *mut u8).write_bytes(0, array.count() as usize * dtype.size()),
            ref bytes => direct::copy(&array.fresh(), &Strided::one(bytes.as_ptr() as usize, dtype)),
        }
    }
    new_array(shape.py(), array).map(Some)
}

/// A range of `int64`.
#[pyfunction]
pub fn counted<'py>(py: Python<'py>, start: i64, step: i64, count: i64) -> Answer<'py> {
    require!((0..=MIDDLING).contains(&count) && !scope::is_tracing());
    let array = Array::new(DType::Int64, [count][..].into())?;
    // SAFETY: the array is new.
    let elements = unsafe { mut_slice_of::<i64>(&array.fresh()) };
    elements.iter_mut().zip(0i64..).for_each(|(element, at)| *element = start.wrapping_add(at.wrapping_mul(step)));
    new_array(py, array).map(Some)
}

/// A view if it can be, and else a copy if it `may_copy`.
#[pyfunction]
pub fn reshaped<'py>(values: &Object<'py>, shape: &Object<'py>, may_copy: bool) -> Answer<'py> {
    let (py, array, mut sizes) = (values.py(), or_decline!(hosted_array(values)), or_decline!(integers(shape)));
    if let Some(axis) = sizes.iter().position(|&size| size == -1) {
        sizes[axis] = 1;
        sizes[axis] = or_decline!(array.count().checked_div(count_of(&sizes)));
    }
    require!(sizes.len() <= MAX_RANK && sizes.iter().all(|&size| size > 0) && count_of(&sizes) == array.count());
    let result = match array.reshaped(Sizes::from_slice(&sizes)) {
        None if may_copy && array.is_middling() => array.row_major(py)?.and_then(|copy| copy.reshaped(sizes)),
        view => view,
    };
    result.map(|result| new_array(py, result)).transpose()
}

/// With its axes in this order, or in reverse.
#[pyfunction]
pub fn permuted<'py>(values: &Object<'py>, order: &Object<'py>) -> Answer<'py> {
    let array = or_decline!(hosted_array(values));
    let axis = |&axis: &i64| wrapped(axis, array.rank() as i64).map(|axis| axis as usize);
    let order: SmallVec<[usize; 6]> = match order.is_none() {
        true => (0..array.rank()).rev().collect(),
        false => or_decline!(integers(order).and_then(|order| order.iter().map(axis).collect())),
    };
    require!(is_permutation(&order, array.rank()));
    new_array(values.py(), array.permuted(order.iter().copied())).map(Some)
}

/// Any view of its store, from its first element on. Strides count elements.
#[pyfunction]
pub fn restrided<'py>(
    values: &Object<'py>,
    shape: &Object<'py>,
    strides: &Object<'py>,
    is_writable: bool,
) -> Answer<'py> {
    let (array, sizes, strides) =
        (or_decline!(hosted_array(values)), or_decline!(integers(shape)), or_decline!(integers(strides)));
    let view = or_decline!(View::create(&sizes, Some(&strides), array.offset, None).ok());
    require!(sizes.len() <= MAX_RANK && view.span().is_none_or(|(low, high)| low >= 0 && high < array.store_count()));
    let mut result = array.with_layout(sizes, strides, array.offset);
    result.is_read_only |= !(is_writable && view.is_injective());
    new_array(values.py(), result).map(Some)
}

/// Its strides and its offset in elements, whether it can be written, and a number that tells its store from others.
#[pyfunction]
pub fn layout_of(values: &Object) -> Option<(Vec<i64>, i64, bool, usize)> {
    hosted_array(values).map(|array| (array.strides.to_vec(), array.offset, !array.is_read_only, array.store_id()))
}

/// Whether it is one of the arrays that several passes at once serve better than a plan does.
#[pyfunction]
pub fn is_small(values: &Object) -> bool {
    hosted_array(values).is_some_and(|array| (1..=SMALL).contains(&array.count()))
}

/// Whether it is an array whose elements could be read here.
#[pyfunction]
pub fn is_hosted(values: &Object) -> bool {
    hosted_array(values).is_some()
}

/// Whether another library may be writing it, outside any trace.
#[pyfunction]
pub fn is_pinned(values: &Bound<crate::python::value::PyValue>) -> PyResult<bool> {
    Ok(!scope::is_tracing() && values.get().tensor()?.is_some_and(|tensor| tensor.is_pinned()))
}

/// Along an axis that the pieces have, or with `is_new`, along a new one.
#[pyfunction]
pub fn joined<'py>(pieces: Vec<Object<'py>>, axis: &Object<'py>, is_new: bool) -> Answer<'py> {
    let (py, mut arrays) = (axis.py(), SmallVec::<[Array; 3]>::new());
    for piece in &pieces {
        arrays.push(or_decline!(array_of(piece)?));
    }
    let axis = or_decline!(arrays.first().and_then(|first| axis_of(axis, first.rank() + usize::from(is_new))));
    for array in arrays.iter_mut().filter(|array| is_new && axis <= array.rank()) {
        array.sizes.insert(axis, 1);
        array.strides.insert(axis, 0);
    }
    let (mut sizes, mut dtype) = (arrays[0].sizes.clone(), arrays[0].dtype);
    for array in &arrays[1..] {
        require!(array.rank() == sizes.len() && (0..sizes.len()).all(|at| at == axis || array.sizes[at] == sizes[at]));
        (sizes[axis], dtype) = (sizes[axis] + array.sizes[axis], or_decline!(common_dtype(dtype, array.dtype)));
    }
    // A graph would take longer to compile many pieces than it could save.
    require!(arrays.len() > 8 || arrays.iter().all(|array| array.count() <= MIDDLING));
    let (sources, result) = (or_decline!(read_all(py, &arrays)?), Array::new(dtype, sizes)?);
    let mut target = result.fresh();
    for source in &sources {
        target.sizes = source.elements.sizes;
        // SAFETY: the pieces have been checked to fill the new array.
        unsafe { convert(&target, &source.elements)? };
        target.address += (target.sizes[axis] * target.strides[axis]) as usize * dtype.size();
    }
    new_array(py, result).map(Some)
}
