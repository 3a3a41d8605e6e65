//! A generator's draws, at once.

use super::array::{Array, SMALL, mut_slice_of, read_all, slice_of};
use super::declining::{Answer, or_decline, require};
use super::objects::{Element, new_result, new_scalar};
use super::operands::{array_of, hosted_array, integers, shape_of};
use super::sizes::count_of;
use crate::cpu::direct;
use crate::dtype::DType;
use crate::graph::MAX_RANK;
use crate::python::value::Object;
use crate::scalar::{Arithmetic, BinaryOp};
use pyo3::prelude::*;
use smallvec::SmallVec;

/// A generator's next key, from its seed and the `uint64` that counts its draws.
#[pyfunction]
pub fn next_key(draws: &Object, seed: u64) -> PyResult<Option<u64>> {
    let array = or_decline!(hosted_array(draws).filter(|array| array.dtype == DType::UInt64 && array.rank() == 0));
    array.make_writable(draws.py(), false)?;
    let access = or_decline!(array.try_write());
    // SAFETY: it is one `uint64`.
    let count = unsafe { &mut *(access.elements.address as *mut u64) };
    Ok(Some(u64::binary(BinaryOp::Threefry, std::mem::replace(count, count.wrapping_add(1)), seed)))
}

/// One of a key's streams of `float64` in `[0, 1)`. With no shape, it is a scalar.
#[pyfunction]
pub fn uniforms<'py>(key: u64, stream: u64, shape: &Object<'py>) -> Answer<'py> {
    if shape.is_none() {
        let mut only = [0.0];
        direct::uniforms(key, stream, &mut only);
        return new_scalar(shape.py(), Element::of(DType::Float64, only[0].to_bits())).map(Some);
    }
    let array = Array::new(DType::Float64, or_decline!(shape_of(shape).filter(|sizes| count_of(sizes) <= SMALL)))?;
    // SAFETY: the array is new.
    direct::uniforms(key, stream.wrapping_mul(array.count() as u64), unsafe { mut_slice_of(&array.fresh()) });
    new_result(shape.py(), array).map(Some)
}

/// From the distribution of this name, as `float64`.
#[pyfunction]
pub fn sampled<'py>(name: &str, key: u64, shape: &Object<'py>, parameters: Vec<Object<'py>>) -> Answer<'py> {
    let (py, sizes, mut given) = (shape.py(), or_decline!(integers(shape)), SmallVec::<[Array; 2]>::new());
    require!(
        sizes.len() <= MAX_RANK
            && sizes.iter().all(|&size| size > 0)
            && parameters.len() == 1 + usize::from(name == "binomial")
    );
    for parameter in &parameters {
        let array = or_decline!(array_of(parameter)?);
        let spread = if array.count() == 1 { array } else { or_decline!(array.broadcast_to(&sizes)) };
        given.push(or_decline!(spread.dense(py, DType::Float64)?));
    }
    let (read, result) = (or_decline!(read_all(py, &given)?), Array::new(DType::Float64, sizes)?);
    // SAFETY: the parameters are dense.
    let values: SmallVec<[&[f64]; 2]> = read.iter().map(|own| unsafe { slice_of(&own.elements) }).collect();
    // SAFETY: the result is new.
    direct::sample(key, unsafe { mut_slice_of(&result.fresh()) }, |at, streams| {
        let value = |number: usize| values[number][at.min(values[number].len() - 1)];
        match name {
            "gamma" => streams.gamma(value(0)),
            "poisson" => streams.poisson(value(0)),
            _ => streams.binomial(value(0), value(1)),
        }
    });
    new_result(py, result).map(Some)
}
