//! The GPU driver of the wheel, which forwards to `rgtensor.webgpu.driver`.

use super::value::Object;
use crate::error::Result;
use crate::gpu::{Call, Driver, Handle, Limits, Tuning};
use crate::wgsl::Adapter;
use parking_lot::Mutex;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use std::sync::Arc;

/// Bounds the copy that each transfer makes on its way through Python.
const TRANSFER_BYTES: usize = 16 << 20;

struct PythonDriver {
    object: Py<PyAny>,
    limits: Limits,
    is_tuned: bool,
    doomed: Mutex<Vec<Handle>>,
}

pub(super) fn open(index: u16) -> Result<Arc<dyn Driver>> {
    Ok(Python::attach(|py| wrap(py.import("rgtensor.webgpu.driver")?.getattr("driver_for")?.call1((index,))?))?)
}

/// The device name for a driver on an application's own device.
#[pyfunction]
pub(super) fn adopt_gpu(driver: Object) -> PyResult<String> {
    Ok(crate::runtime::adopt_gpu(wrap(driver)?)?.to_string())
}

fn wrap(object: Object) -> PyResult<Arc<dyn Driver>> {
    let has = |feature: &str| object.getattr("features")?.contains(feature);
    let (is_discrete, is_software) =
        (object.getattr("is_discrete")?.extract()?, object.getattr("is_software")?.extract()?);
    let adapter = Adapter {
        has_int64: has("shader-int64")?,
        has_float64: object.getattr("has_float64")?.extract()?,
        has_subgroups: has("subgroup")?,
        workgroup_bytes: object.getattr("workgroup_bytes")?.extract()?,
        busy_invocations: Adapter::busy_invocations(is_discrete, is_software),
        is_software,
        are_buffers_aligned: true,
    };
    let is_tuned = !object.getattr("tuning")?.is_none();
    let limits = Limits {
        adapter,
        binding_bytes: object.getattr("binding_bytes")?.extract()?,
        is_discrete,
        bindings: object.getattr("bindings")?.extract()?,
    };
    Ok(Arc::new(PythonDriver { object: object.unbind(), limits, is_tuned, doomed: Mutex::default() }))
}

fn object(handle: &Handle) -> &Py<PyAny> {
    handle.downcast_ref().expect("a handle reached another driver")
}

fn handle(object: Object) -> Handle {
    Arc::new(object.unbind())
}

impl PythonDriver {
    fn with<T>(&self, call: impl FnOnce(&Object) -> PyResult<T>) -> Result<T> {
        let doomed = std::mem::take(&mut *self.doomed.lock());
        Ok(Python::attach(|py| {
            doomed.iter().try_for_each(|buffer| object(buffer).call_method0(py, "destroy").map(drop))?;
            call(self.object.bind(py))
        })?)
    }
}

impl Driver for PythonDriver {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn create_buffer(&self, bytes: usize, is_uniform: bool) -> Result<Handle> {
        self.with(|driver| driver.call_method1("create_buffer", (bytes, is_uniform)).map(handle))
    }

    /// A buffer may be dropped under any lock, so no Python runs here: the driver destroys it on its next call.
    fn destroy_buffer(&self, buffer: &Handle) {
        self.doomed.lock().push(buffer.clone());
    }

    fn write(&self, buffer: &Handle, offset: usize, data: &[u8]) -> Result<()> {
        self.with(|driver| {
            let mut pieces = (offset..).step_by(TRANSFER_BYTES).zip(data.chunks(TRANSFER_BYTES));
            pieces.try_for_each(|(at, piece)| {
                driver.call_method1("write", (object(buffer), at, PyBytes::new(driver.py(), piece))).map(drop)
            })
        })
    }

    fn read(&self, buffer: &Handle, into: &mut [u8]) -> Result<()> {
        self.with(|driver| {
            (0..).step_by(TRANSFER_BYTES).zip(into.chunks_mut(TRANSFER_BYTES)).try_for_each(
                |(at, piece): (usize, _)| {
                    PyBuffer::<u8>::get(&driver.call_method1("read", (object(buffer), at, piece.len()))?)?
                        .copy_to_slice(driver.py(), piece)
                },
            )
        })
    }

    fn create_pipeline(&self, source: &str, writable: &[bool]) -> Result<Handle> {
        self.with(|driver| driver.call_method1("create_pipeline", (source, writable.to_vec())).map(handle))
    }

    fn create_bind_group(
        &self,
        pipeline: &Handle,
        params: (&Handle, usize, usize),
        buffers: &[&Handle],
    ) -> Result<Handle> {
        let (params, buffers) =
            ((object(params.0), params.1, params.2), buffers.iter().copied().map(object).collect::<Vec<_>>());
        self.with(|driver| {
            driver
                .call_method1(intern!(driver.py(), "create_bind_group"), (object(pipeline), params, buffers))
                .map(handle)
        })
    }

    fn submit(&self, params: (&Handle, &[u8]), calls: &[Call], overwrites: bool) -> Result<()> {
        let calls: Vec<_> = calls
            .iter()
            .map(|call| (object(call.pipeline), object(&call.bind_group), call.groups[0], call.groups[1]))
            .collect();
        self.with(|driver| {
            let submit = || {
                driver
                    .call_method1(
                        intern!(driver.py(), "submit"),
                        (object(params.0), PyBytes::new(driver.py(), params.1), calls),
                    )
                    .map(drop)
            };
            if overwrites { without_interruption(driver.py(), submit) } else { submit() }
        })
    }

    fn wait(&self) -> Result<()> {
        self.with(|driver| driver.call_method0("wait").map(drop))
    }

    fn tuning(&self) -> Option<&dyn Tuning> {
        self.is_tuned.then_some(self)
    }
}

impl Tuning for PythonDriver {
    fn recall(&self, product: &str) -> Result<Vec<(String, f64)>> {
        self.with(|driver| driver.getattr("tuning")?.call_method1("recall", (product,))?.extract())
    }

    fn record(&self, product: &str, timings: &[(String, f64)]) -> Result<()> {
        self.with(|driver| driver.getattr("tuning")?.call_method1("record", (product, timings.to_vec())).map(drop))
    }
}

/// Holds Ctrl-C back until Python code next runs after `work`. Only the main thread can be interrupted, or set handlers.
fn without_interruption(py: Python, work: impl FnOnce() -> PyResult<()>) -> PyResult<()> {
    let (signal, caught) = (py.import("_signal")?, PyDict::new(py));
    let (sigint, set_handler) = (signal.getattr("SIGINT")?, signal.getattr("signal")?);
    let previous = match set_handler.call1((&sigint, caught.getattr("__setitem__")?)) {
        Err(error) if error.is_instance_of::<PyValueError>(py) => return work(),
        previous => previous?,
    };
    let outcome = work();
    set_handler.call1((sigint, previous))?;
    if !caught.is_empty() {
        py.import("_thread")?.call_method0("interrupt_main")?;
    }
    outcome
}
