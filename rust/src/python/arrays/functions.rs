//! Making, viewing, joining and multiplying arrays, at once.

use super::array::{
    Array, MIDDLING, SMALL, Sizes, broadcast_with, count_of, is_within_limits, or_decline, read_all, require,
    strides_for,
};
use super::indexing::slice_of;
use super::objects::{Answer, ArrayObject, Element, computed_if_scalar, kind_of, new_array, new_result};
use super::operands::{Operand, array_of, axis_of, common_dtype, convert, gathered, integers, wrapped};
use crate::cpu::direct::{self, Strided};
use crate::cpu::library;
use crate::dtype::DType;
use crate::graph::{MAX_RANK, Shape};
use crate::kernel::UNINTERRUPTED;
use crate::ops;
use crate::python::value::Object;
use crate::python::{arguments, convert as from_python};
use crate::tensor::scope;
use crate::view::{View, is_permutation};
use pyo3::prelude::*;
use smallvec::SmallVec;

/// A product with more multiply-adds than this gains from threads, and from fusing what follows it.
const MAX_PRODUCT_WORK: i64 = 1 << 21;
/// One with a vector has threads here too, but keeps other Python threads waiting.
const MAX_VECTOR_WORK: i64 = 1 << 23;

pub fn own(object: &Object) -> Option<Array> {
    ArrayObject::of(object)?.array(object.py()).filter(Array::is_hosted)
}

fn dtype_of(object: &Object) -> Option<DType> {
    Some(kind_of(from_python::dtype(object).ok()?)?.dtype)
}

pub fn shape_of(object: &Object) -> Option<Sizes> {
    integers(object).filter(|sizes| is_within_limits(sizes) && sizes.iter().all(|size| (0..=MIDDLING).contains(size)))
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
    let (array, sizes) = (or_decline!(own(values).filter(Array::is_hosted)), or_decline!(shape_of(shape)));
    let mut view = or_decline!(array.broadcast_to(&sizes).filter(|_| sizes.len() >= array.rank()));
    view.is_read_only = true;
    new_array(values.py(), view).map(Some)
}

/// A copy, in its own dtype unless another is given.
#[pyfunction]
pub fn converted<'py>(values: &Object<'py>, dtype: Option<&Object<'py>>) -> Answer<'py> {
    let (py, array) = (values.py(), or_decline!(own(values)));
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
    let elements = unsafe { slice_of::<i64>(&array.fresh()) };
    elements.iter_mut().zip(0i64..).for_each(|(element, at)| *element = start.wrapping_add(at.wrapping_mul(step)));
    new_array(py, array).map(Some)
}

/// A view if it can be, and else a copy if it `may_copy`.
#[pyfunction]
pub fn reshaped<'py>(values: &Object<'py>, shape: &Object<'py>, may_copy: bool) -> Answer<'py> {
    let (py, array, mut sizes) = (values.py(), or_decline!(own(values)), or_decline!(integers(shape)));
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
    let array = or_decline!(own(values));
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
        (or_decline!(own(values)), or_decline!(integers(shape)), or_decline!(integers(strides)));
    let view = or_decline!(View::create(&sizes, Some(&strides), array.offset, None).ok());
    require!(sizes.len() <= MAX_RANK && view.span().is_none_or(|(low, high)| low >= 0 && high < array.store_count()));
    let mut result = array.with_layout(sizes, strides, array.offset);
    result.is_read_only |= !(is_writable && view.is_injective());
    new_array(values.py(), result).map(Some)
}

/// Its strides and its offset in elements, whether it can be written, and a number that tells its store from others.
#[pyfunction]
pub fn layout_of(values: &Object) -> Option<(Vec<i64>, i64, bool, usize)> {
    own(values).map(|array| (array.strides.to_vec(), array.offset, !array.is_read_only, array.store_id()))
}

/// Whether it is one of the arrays that several passes at once serve better than a plan does.
#[pyfunction]
pub fn is_small(values: &Object) -> bool {
    own(values).is_some_and(|array| (1..=SMALL).contains(&array.count()))
}

/// Whether it is an array whose elements could be read here.
#[pyfunction]
pub fn is_hosted(values: &Object) -> bool {
    own(values).is_some()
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

/// The sizes and strides of a stack of matrices. A vector gets an axis of size 1 at `added`.
fn as_matrices(array: &Array, added: usize) -> [Sizes; 2] {
    [&array.sizes, &array.strides].map(|own| match own[..] {
        [only] => Sizes::from_slice(&if added == 0 { [1, only] } else { [only, 1] }),
        _ => Sizes::from_slice(own),
    })
}

/// NumPy's `matmul`.
#[pyfunction]
pub fn multiplied<'py>(a: &Object<'py>, b: &Object<'py>) -> Answer<'py> {
    let (py, mut arrays) = (a.py(), [or_decline!(array_of(a)?), or_decline!(array_of(b)?)]);
    let dtype =
        or_decline!(common_dtype(arrays[0].dtype, arrays[1].dtype).filter(|&dtype| direct::can_multiply(dtype)));
    require!(arrays.iter().all(|array| array.rank() > 0 && array.count() > 0));
    let ([left, _], [right, _], mut sizes) = (as_matrices(&arrays[0], 0), as_matrices(&arrays[1], 1), Sizes::new());
    let [(left_batch, &[rows, depth]), (right_batch, &[other_depth, columns])] =
        [&left, &right].map(|sizes| sizes.split_last_chunk().expect("it has two axes"));
    or_decline!(broadcast_with(&mut sizes, left_batch).and_then(|()| broadcast_with(&mut sizes, right_batch)));
    require!(depth == other_depth);
    let mut whole = Sizes::from_slice(&sizes);
    [rows, columns].into_iter().for_each(|size| whole.push(size));
    let limit = match dtype {
        DType::Int64 => SMALL,
        _ if rows == 1 || columns == 1 => MAX_VECTOR_WORK,
        _ => MAX_PRODUCT_WORK,
    };
    let may_fuse = |array: &Array| array.count() > SMALL && (array.is_pending() || array.dtype != dtype);
    if (count_of(&whole).saturating_mul(depth) > limit || arrays.iter().any(may_fuse))
        && !arrays.iter().any(Array::is_pinned)
    {
        require!(arrays.iter().all(Array::is_hosted));
        let node = ops::matmul(&arrays[0].node(py)?.cast(dtype)?, &arrays[1].node(py)?.cast(dtype)?, None)?;
        return computed_if_scalar(py, Array::pending(node)?);
    }
    require!(count_of(&whole).saturating_mul(depth) <= limit);
    for array in arrays.iter_mut().filter(|array| array.dtype != dtype) {
        *array = or_decline!(array.converted(py, dtype)?);
    }
    (0..2).filter(|&at| arrays[at].rank() > 1).for_each(|at| sizes.push([rows, columns][at]));
    let (sources, result) = (or_decline!(read_all(py, &arrays)?), Array::new(dtype, sizes)?);
    let ([_, left_strides], [_, right_strides]) = (as_matrices(&arrays[0], 0), as_matrices(&arrays[1], 1));
    // SAFETY: the shapes suit each other, and the result is new.
    unsafe {
        direct::multiply(
            &Strided { sizes: &whole, strides: &strides_for(&whole), ..result.fresh() },
            &Strided { sizes: &left, strides: &left_strides, ..sources[0].elements },
            &Strided { sizes: &right, strides: &right_strides, ..sources[1].elements },
        )
    };
    new_result(py, result).map(Some)
}

/// A library's results, in a dtype that it takes. It declines if a factorisation has met NaN or an infinity.
#[pyfunction]
pub fn factored<'py>(
    routine: &str,
    sources: Vec<Object<'py>>,
    dtype: &Object<'py>,
) -> PyResult<Option<Vec<Object<'py>>>> {
    let (py, routine, dtype) = (dtype.py(), arguments::routine(routine)?, from_python::dtype(dtype)?);
    let mut arrays = SmallVec::<[Array; 2]>::new();
    for source in &sources {
        let array = or_decline!(
            own(source)
                .filter(|array| (1..=if routine.is_transform() { MIDDLING } else { SMALL }).contains(&array.count()))
        );
        arrays.push(or_decline!(array.packed(py, dtype)?));
    }
    let shapes: SmallVec<[Shape; 2]> =
        arrays.iter().map(|array| array.sizes.iter().map(|&size| size.into()).collect()).collect();
    let forms = or_decline!(
        routine.results(&SmallVec::<[_; 2]>::from_iter(shapes.iter().map(|shape| (dtype, &shape[..])))).ok()
    );
    let results =
        forms.iter().map(|(dtype, shape)| Array::new(*dtype, shape.iter().map(|size| size.bounds().1).collect()));
    let (results, read) = (results.collect::<Result<SmallVec<[_; 3]>, _>>()?, or_decline!(read_all(py, &arrays)?));
    fn operands<'a>(all: impl Iterator<Item = Strided<'a>>) -> SmallVec<[library::Operand<'a>; 3]> {
        all.map(|Strided { address, dtype, sizes, .. }| library::Operand { address, dtype, sizes }).collect()
    }
    let (from, to) = (operands(read.iter().map(|access| access.elements)), operands(results.iter().map(Array::fresh)));
    // SAFETY: the sources are packed and have been checked, and the results are new.
    unsafe { library::run(routine, &from, &to, UNINTERRUPTED)? };
    if !routine.is_transform() {
        let parts = results[0].count() as usize * results[0].dtype.size() / 8;
        // SAFETY: a factorisation's results are made of float64.
        require!(
            unsafe { std::slice::from_raw_parts(to[0].address as *const f64, parts) }
                .iter()
                .fold(true, |all, part| all & part.is_finite())
        );
    }
    drop((from, to, read));
    results.into_iter().map(|result| new_result(py, result)).collect::<PyResult<_>>().map(Some)
}
