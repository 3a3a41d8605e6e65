//! The GPU driver of the wheel, which forwards to `rgtensor.webgpu.driver`.

use super::compute_pass::Calls;
use super::value::Object;
use crate::error::{Error, Result};
use crate::gpu::{Call, Driver, Handle, Limits, Tuning};
use crate::storage::Device;
use crate::wgsl::Adapter;
use parking_lot::Mutex;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use std::sync::Arc;

/// A pipeline or a bind group, with the address of wgpu-native's object.
struct Addressed(Py<PyAny>, usize);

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

/// Raises if the device cannot be used.
#[pyfunction]
pub(super) fn open_device(name: &str) -> PyResult<()> {
    crate::runtime::backend(Device::parse(name)?)?;
    Ok(())
}

/// Raises if the device refuses a user's shader, whose sources have these sizes.
#[pyfunction]
pub(super) fn compile_shader(shader: &Object, source_bytes: Vec<usize>, device: &str) -> PyResult<()> {
    crate::runtime::CompiledShader::new(&super::arguments::shader(shader)?, &source_bytes, Device::parse(device)?)?;
    Ok(())
}

fn wrap(object: Object) -> PyResult<Arc<dyn Driver>> {
    let has = |feature: &str| object.getattr("features")?.contains(feature);
    let (is_discrete, is_software) =
        (object.getattr("is_discrete")?.extract()?, object.getattr("is_software")?.extract()?);
    let adapter = Adapter {
        has_int64: has("shader-int64")?,
        has_float64: object.getattr("has_float64")?.extract()?,
        has_float16: has("shader-f16")?,
        binding_bytes: object.getattr("binding_bytes")?.extract()?,
        has_subgroups: has("subgroup")?,
        workgroup_bytes: object.getattr("workgroup_bytes")?.extract()?,
        busy_invocations: Adapter::busy_invocations(is_discrete, is_software),
        is_software,
        are_buffers_aligned: true,
    };
    let is_tuned = !object.getattr("tuning")?.is_none();
    let limits = Limits { adapter, is_discrete, bindings: object.getattr("bindings")?.extract()? };
    Ok(Arc::new(PythonDriver { object: object.unbind(), limits, is_tuned, doomed: Mutex::default() }))
}

fn object(handle: &Handle) -> &Py<PyAny> {
    handle.downcast_ref().expect("a handle reached another driver")
}

fn addressed(handle: &Handle) -> &Addressed {
    handle.downcast_ref().expect("a handle reached another driver")
}

fn addressed_handle(pair: Object) -> PyResult<Handle> {
    let (object, address) = pair.extract()?;
    Ok(Arc::new(Addressed(object, address)))
}

impl PythonDriver {
    fn with<T>(&self, call: impl FnOnce(&Object) -> PyResult<T>) -> Result<T> {
        let doomed = std::mem::take(&mut *self.doomed.lock());
        Ok(Python::attach(|py| {
            doomed.iter().try_for_each(|buffer| object(buffer).call_method0(py, "destroy").map(drop))?;
            call(self.object.bind(py))
        })?)
    }

    /// For a call that may have no room for this many bytes, which the back end must be able to tell.
    fn allocating<T>(&self, bytes: usize, call: impl FnOnce(&Object) -> PyResult<T>) -> Result<T> {
        self.with(|driver| match call(driver) {
            Err(error) if error.is_instance_of::<PyMemoryError>(driver.py()) => Ok(None),
            outcome => outcome.map(Some),
        })?
        .ok_or_else(|| Error::OutOfMemory { bytes: bytes as u128, device: "WEBGPU".into() })
    }
}

impl Driver for PythonDriver {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn create_buffer(&self, bytes: usize, is_uniform: bool) -> Result<Handle> {
        let buffer =
            self.allocating(bytes, |driver| Ok(driver.call_method1("create_buffer", (bytes, is_uniform))?.unbind()))?;
        Ok(Arc::new(buffer))
    }

    /// A buffer may be dropped under any lock, so no Python runs here: the driver destroys it on its next call.
    fn destroy_buffer(&self, buffer: &Handle) {
        self.doomed.lock().push(buffer.clone());
    }

    fn write(&self, buffer: &Handle, offset: usize, data: &[u8]) -> Result<()> {
        self.allocating(data.len(), |driver| {
            driver.call_method1("write", (object(buffer), offset, PyBytes::new(driver.py(), data))).map(drop)
        })
    }

    fn read(&self, buffer: &Handle, offset: usize, into: &mut [u8]) -> Result<()> {
        self.allocating(into.len(), |driver| {
            let data = driver.call_method1("read", (object(buffer), offset, into.len()))?;
            PyBuffer::<u8>::get(&data)?.copy_to_slice(driver.py(), into)
        })
    }

    fn create_pipeline(&self, source: &str, writable: &[bool]) -> Result<Handle> {
        self.with(|driver| {
            driver.call_method1("create_pipeline", (source, writable.to_vec())).and_then(addressed_handle)
        })
    }

    fn create_bind_group(&self, pipeline: &Handle, bindings: &[(&Handle, usize, usize)]) -> Result<Handle> {
        let ranges: Vec<_> = bindings.iter().map(|&(buffer, offset, size)| (object(buffer), offset, size)).collect();
        self.with(|driver| {
            driver
                .call_method1(intern!(driver.py(), "create_bind_group"), (&addressed(pipeline).0, ranges))
                .and_then(addressed_handle)
        })
    }

    fn submit(&self, params: (&Handle, &[u8]), passes: &[Vec<Call>], overwrites: bool) -> Result<()> {
        let raw = |call: &Call| (addressed(call.pipeline).1, addressed(&call.bind_group).1, call.groups);
        let passes: Vec<_> = passes.iter().map(|calls| Calls(calls.iter().map(raw).collect())).collect();
        self.with(|driver| {
            let submit = || {
                driver
                    .call_method1(
                        intern!(driver.py(), "submit"),
                        (object(params.0), PyBytes::new(driver.py(), params.1), passes),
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

/// Holds Ctrl-C back until Python code next runs after `work`. Only the main thread can be interrupted, or set
/// handlers.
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
