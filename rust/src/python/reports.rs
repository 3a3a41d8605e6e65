//! Explanations and profiles, as tuples.

use super::detached::detached;
use super::value::{Object, node_of};
use crate::error::Result;
use crate::runtime::{self, Report};
use pyo3::prelude::*;

type Fields = (String, Vec<String>, Vec<i64>, u64, u64, String);

fn fields(Report { device, operations, sizes, flops, bytes, code }: Report) -> Fields {
    (device.to_string(), operations, sizes, flops, bytes, code)
}

#[pyfunction]
pub(super) fn explain(py: Python, values: Vec<Object>, device: &str) -> PyResult<Vec<Fields>> {
    let roots = values.iter().map(node_of).collect::<PyResult<Vec<_>>>()?;
    Ok(detached(py, device, |settings| runtime::explain(&roots, settings))?.into_iter().map(fields).collect())
}

#[pyfunction]
pub(super) fn start_profile() -> Result<()> {
    runtime::start_profile()
}

#[pyfunction]
pub(super) fn finish_profile() -> Vec<(Fields, f64, f64)> {
    runtime::finish_profile().into_iter().map(|(report, began, seconds)| (fields(report), began, seconds)).collect()
}

/// The number of threads, and the instruction set.
#[pyfunction]
pub(super) fn cpu_settings() -> Result<(usize, String)> {
    runtime::backend(crate::Device::CPU)?;
    Ok((crate::cpu::thread_count(), format!("{:?}", crate::cpu::Isa::current()).to_lowercase()))
}
