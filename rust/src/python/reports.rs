//! Explanations, profiles and counters.

use super::detached::{Fields, detached, fields};
use super::value::{Object, node_of};
use crate::error::Result;
use crate::graph::UOp;
use crate::runtime::{self, Counters};
use crate::storage::{Device, live_bytes_by_device};
use pyo3::prelude::*;
use std::collections::BTreeMap;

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
    runtime::backend(Device::CPU)?;
    Ok((crate::cpu::thread_count(), format!("{:?}", crate::cpu::Isa::current()).to_lowercase()))
}

/// Plans, kernels, operations, bytes, transfers and their bytes so far; live nodes; and seconds in kernels.
#[pyfunction]
pub(super) fn counters() -> (u64, u64, u64, u64, u64, u64, usize, f64) {
    let Counters { plans, kernels, operations, bytes, transfers, transferred_bytes, time } = Counters::totals();
    (plans, kernels, operations, bytes, transfers, transferred_bytes, UOp::live_count(), time.as_secs_f64())
}

#[pyfunction]
pub(super) fn reset_counters() {
    Counters::reset();
}

#[pyfunction]
pub(super) fn live_bytes() -> BTreeMap<String, usize> {
    live_bytes_by_device().map(|(device, bytes)| (device.to_string(), bytes)).collect()
}
