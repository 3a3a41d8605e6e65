//! Reductions, scans, sorts and searches, at once.

use super::array::{Array, MIDDLING, slice_of};
use super::declining::{Answer, or_decline, require};
use super::indexing::offsets_of_true;
use super::objects::{Element, computed_if_scalar, new_array, new_result, new_scalar};
use super::operands::{array_of, axis_of, common_dtype, integers, wrapped};
use super::sizes::{Sizes, count_of};
use crate::cpu::direct;
use crate::dtype::DType;
use crate::graph::fixed_shape;
use crate::python::value::Object;
use crate::scalar::{BinaryOp, Lane};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// The elements before some neighbouring axes, along them, and after them.
fn around(sizes: &[i64], axes: std::ops::Range<usize>) -> [usize; 3] {
    [&sizes[..axes.start], &sizes[axes.clone()], &sizes[axes.end..]].map(|part| count_of(part) as usize)
}

/// The dtype of a sum or a product. Half types are left to the graph, which rounds them once.
fn summed(dtype: DType) -> Option<DType> {
    match dtype {
        DType::Float16 | DType::BFloat16 => None,
        _ if dtype.is_inexact() => Some(dtype),
        _ => Some(if dtype.is_unsigned() { DType::UInt64 } else { DType::Int64 }),
    }
}

/// The dtype that fills a real one's lane.
fn widened(dtype: DType) -> Option<DType> {
    (!dtype.is_complex()).then(|| Lane::of(dtype).dtype())
}

/// `name` is that of NumPy's function.
#[pyfunction]
pub fn reduced<'py>(name: &str, values: &Object<'py>, axis: &Object<'py>, keepdims: bool) -> Answer<'py> {
    let (py, mut array) = (values.py(), or_decline!(array_of(values)?));
    require!(array.count() > 0);
    let (rank, gives_index) = (array.rank(), name.starts_with("arg"));
    // A bit for each axis that is reduced.
    let mut mask = if axis.is_none() { u64::MAX } else { 0 };
    require!(rank < 64 && !(gives_index && axis.is_instance_of::<PyTuple>()));
    for own in if axis.is_none() { Sizes::new() } else { or_decline!(integers(axis)) } {
        let bit = 1 << or_decline!(wrapped(own, rank as i64));
        require!(mask & bit == 0);
        mask |= bit;
    }
    let is_reduced = |axis: &usize| mask >> axis & 1 == 1;
    let kept = |axis: usize| if is_reduced(&axis) { keepdims.then_some(1) } else { Some(array.sizes[axis]) };
    let sizes: Sizes = (0..rank).filter_map(kept).collect();
    let (op, dtype) = match name {
        "sum" => (BinaryOp::Add, summed(array.dtype)),
        "prod" => (BinaryOp::Mul, summed(array.dtype).filter(|dtype| !dtype.is_complex())),
        "any" | "all" => (if name == "any" { BinaryOp::Max } else { BinaryOp::Min }, Some(DType::UInt32)),
        "max" | "argmax" => (BinaryOp::Max, widened(array.dtype)),
        _ => (BinaryOp::Min, widened(array.dtype)),
    };
    if !array.is_middling() {
        require!(!gives_index && array.is_hosted());
        let dtype = match op {
            BinaryOp::Add | BinaryOp::Mul => or_decline!(dtype),
            _ if matches!(name, "any" | "all") => DType::Bool,
            _ => or_decline!(dtype.and(Some(array.dtype))),
        };
        let node = array.node(py)?.cast(dtype)?.reduce(op, (0..rank).filter(is_reduced))?;
        return computed_if_scalar(py, Array::pending(node.reshape(&fixed_shape(&sizes))?)?);
    }
    if matches!(name, "any" | "all") && array.dtype != DType::Bool {
        array = or_decline!(array.converted(py, DType::Bool)?);
    }
    if array.dtype == DType::Bool && sizes.is_empty() && matches!(name, "any" | "all" | "sum") {
        let array = or_decline!(array.row_major(py)?);
        let (flags, count) = (or_decline!(array.try_read()), array.count() as usize);
        // SAFETY: the flags are in row-major order.
        let set = direct::count_true(unsafe { slice_of(&flags.elements) });
        let truth = Element::of(DType::Bool, u64::from(if name == "any" { set > 0 } else { set == count }));
        return new_scalar(py, if name == "sum" { Element::of(DType::Int64, set as u64) } else { truth }).map(Some);
    }
    let (dtype, given, count) = (or_decline!(dtype), array.dtype, (0..rank).filter(is_reduced).count());
    let mut first = (0..rank).position(|axis| is_reduced(&axis)).unwrap_or(rank);
    if !(first..first + count).all(|axis| is_reduced(&axis)) {
        array = array.permuted((0..rank).filter(|axis| !is_reduced(axis)).chain((0..rank).filter(is_reduced)));
        first = rank - count;
    }
    let array = or_decline!(array.dense(py, dtype)?);
    let (source, totals) = (or_decline!(array.try_read()), Array::new(dtype, sizes)?);
    let ([outer, len, inner], lane) = (around(&array.sizes, first..first + count), Lane::of(dtype));
    let (shape, from) = ([outer, len, inner * dtype.size() / lane.size()], source.elements.address);
    // SAFETY: the array is dense, and the results are new.
    unsafe { direct::reduce(op, lane, shape, from, totals.fresh().address) };
    let result = match op {
        _ if gives_index => {
            let found = Array::new(DType::Int64, totals.sizes.clone())?;
            // SAFETY: as above.
            unsafe { direct::find_extremes(lane, shape, from, totals.fresh().address, found.fresh().address) };
            found
        }
        BinaryOp::Max | BinaryOp::Min => or_decline!(totals.dense(py, given)?),
        _ => totals,
    };
    new_result(py, result).map(Some)
}

/// With no axis, it is of all elements in order.
fn along(py: Python, array: Array, axis: &Object) -> PyResult<Option<(Array, usize)>> {
    require!((1..=MIDDLING).contains(&array.count()));
    if !axis.is_none() {
        return Ok(axis_of(axis, array.rank()).map(|axis| (array, axis)));
    }
    let count = array.count();
    Ok(array.row_major(py)?.and_then(|array| array.reshaped([count][..].into())).map(|flat| (flat, 0)))
}

/// `op` is `add`, `mul`, `max` or `min`.
#[pyfunction]
pub fn scanned<'py>(op: &str, values: &Object<'py>, axis: &Object<'py>) -> Answer<'py> {
    let (py, op) = (values.py(), or_decline!(op.parse::<BinaryOp>().ok().filter(|op| op.is_reducer())));
    let (array, axis) = or_decline!(along(py, or_decline!(array_of(values)?), axis)?);
    let dtype = if matches!(op, BinaryOp::Add | BinaryOp::Mul) { summed(array.dtype) } else { Some(array.dtype) };
    let dtype = or_decline!(dtype.filter(|&dtype| widened(dtype) == Some(dtype)));
    let array = or_decline!(array.dense(py, dtype)?);
    let (source, result) = (or_decline!(array.try_read()), Array::new(dtype, array.sizes.clone())?);
    let shape = around(&array.sizes, axis..axis + 1);
    // SAFETY: the array is dense, and the result is new.
    unsafe { direct::scan(op, Lane::of(dtype), shape, source.elements.address, result.fresh().address) };
    new_array(py, result).map(Some)
}

#[pyfunction]
pub fn sorted<'py>(values: &Object<'py>, axis: &Object<'py>, descending: bool, gives_order: bool) -> Answer<'py> {
    let py = values.py();
    let (array, axis) = or_decline!(along(py, or_decline!(array_of(values)?), axis)?);
    let (given, dtype, last) = (array.dtype, or_decline!(widened(array.dtype)), array.rank() - 1);
    let swap = |array: &Array| {
        array.permuted((0..=last).map(|at| {
            if at == axis {
                last
            } else if at == last {
                axis
            } else {
                at
            }
        }))
    };
    let rows = or_decline!(swap(&array).dense(py, dtype)?);
    let (source, len) = (or_decline!(rows.try_read()), rows.sizes[last] as usize);
    let result = Array::new(if gives_order { DType::Int32 } else { dtype }, rows.sizes.clone())?;
    let (shape, kind) = ([rows.count() as usize / len, len], (descending, gives_order));
    // SAFETY: the rows are dense, and the result is new.
    unsafe { direct::sort(Lane::of(dtype), shape, kind, source.elements.address, result.fresh().address)? };
    let result = or_decline!(swap(&result).dense(py, if gives_order { DType::Int64 } else { given })?);
    new_array(py, result).map(Some)
}

/// For each value, how many elements of a sorted vector come before it, or with `inclusive`, not after it.
#[pyfunction]
pub fn searched<'py>(ordered: &Object<'py>, values: &Object<'py>, inclusive: bool) -> Answer<'py> {
    let (py, ordered, values) = (values.py(), or_decline!(array_of(ordered)?), or_decline!(array_of(values)?));
    let dtype = or_decline!(common_dtype(ordered.dtype, values.dtype).and_then(widened));
    require!(ordered.rank() == 1 && ordered.is_hosted() && values.is_hosted());
    let (ordered, values) = (or_decline!(ordered.dense(py, dtype)?), or_decline!(values.dense(py, dtype)?));
    let (table, sought) = (or_decline!(ordered.try_read()), or_decline!(values.try_read()));
    let result = Array::new(DType::Int64, values.sizes.clone())?;
    let [table, sought] = [&table, &sought].map(|own| (own.elements.address, count_of(own.elements.sizes) as usize));
    // SAFETY: both are dense, and the result is new.
    unsafe { direct::search(Lane::of(dtype), table, sought, inclusive, result.fresh().address) };
    new_result(py, result).map(Some)
}

/// For each axis, the indices of the elements that are not zero.
#[pyfunction]
pub fn nonzero<'py>(values: &Object<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
    let (py, array) = (values.py(), or_decline!(array_of(values)?));
    require!(array.rank() > 0);
    let (mask, mut found) = (or_decline!(array.dense(py, DType::Bool)?), Vec::new());
    for axis in 0..mask.rank() {
        let strides: Sizes = (0..mask.rank()).map(|own| i64::from(own == axis)).collect();
        found.push(new_array(py, or_decline!(offsets_of_true(py, mask.clone(), &strides)?))?);
    }
    PyTuple::new(py, found).map(Some)
}
