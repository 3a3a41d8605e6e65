//! Products of matrices, factorisations and Fourier transforms, at once.

use super::array::{Array, MIDDLING, SMALL, read_all};
use super::declining::{Answer, or_decline, require};
use super::objects::{computed_if_scalar, new_result};
use super::operands::{array_of, common_dtype, hosted_array};
use super::sizes::{Sizes, broadcast_with, count_of, strides_for};
use crate::cpu::direct::{self, Strided};
use crate::cpu::library;
use crate::dtype::DType;
use crate::graph::{Shape, fixed_shape};
use crate::kernel::UNINTERRUPTED;
use crate::ops;
use crate::python::value::Object;
use crate::python::{arguments, convert};
use pyo3::prelude::*;
use smallvec::SmallVec;

/// A product with more multiply-adds than this gains from threads, and from fusing what follows it.
const MAX_PRODUCT_WORK: i64 = 1 << 21;
/// One with a vector has threads here too, but keeps other Python threads waiting.
const MAX_VECTOR_WORK: i64 = 1 << 23;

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
    let (py, routine, dtype) = (dtype.py(), arguments::routine(routine)?, convert::dtype(dtype)?);
    let mut arrays = SmallVec::<[Array; 2]>::new();
    let limit = if routine.is_transform() { MIDDLING } else { SMALL };
    for source in &sources {
        let array = or_decline!(hosted_array(source).filter(|array| (1..=limit).contains(&array.count())));
        arrays.push(or_decline!(array.dense(py, dtype)?));
    }
    let shapes: SmallVec<[Shape; 2]> = arrays.iter().map(|array| fixed_shape(&array.sizes)).collect();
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
    // SAFETY: the sources are dense and have been checked, and the results are new.
    unsafe { library::run(routine, &from, &to, UNINTERRUPTED)? };
    if !routine.is_transform() {
        let count = results[0].count() as usize * results[0].dtype.size() / size_of::<f64>();
        // SAFETY: a factorisation's results are made of float64.
        let parts = unsafe { std::slice::from_raw_parts(to[0].address as *const f64, count) };
        require!(parts.iter().fold(true, |all, part| all & part.is_finite()));
    }
    drop((from, to, read));
    results.into_iter().map(|result| new_result(py, result)).collect::<PyResult<_>>().map(Some)
}
