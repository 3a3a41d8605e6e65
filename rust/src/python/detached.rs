//! Long work, which runs without the interpreter's lock, and must still answer to Ctrl-C and leave room for a fork.

use super::settings::SETTINGS;
use crate::error::{Error, Result};
use crate::runtime::{Report, Settings};
use crate::storage::Device;
use crate::tensor::reclaim;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Looking for signals takes the interpreter's lock, which another thread may keep for milliseconds.
const SIGNAL_PERIOD: Duration = Duration::from_millis(100);

// These change only under the interpreter's lock. They are polled, since a child would inherit a lock's waiters.
static WORKING: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// This thread's part of `WORKING`. Work may call Python, which may start more.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

fn wait_while(py: Python, holds: impl Fn() -> bool) {
    while holds() {
        py.detach(|| std::thread::sleep(Duration::from_micros(200)));
    }
}

/// A kernel, as `rgtensor.inspecting` takes it.
pub(super) type Fields = (String, Vec<String>, Vec<i64>, u64, u64, String);

pub(super) fn fields(Report { device, operations, sizes, flops, bytes, code }: Report) -> Fields {
    (device.to_string(), operations, sizes, flops, bytes, code)
}

/// `device` is for values that have none.
pub(super) fn detached<T: Send>(
    py: Python,
    device: &str,
    work: impl FnOnce(Settings) -> Result<T> + Send,
) -> Result<T> {
    static RUN_SETTINGS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let checked = Mutex::new(Instant::now());
    let interrupt = || {
        if checked.lock().elapsed() > SIGNAL_PERIOD {
            Python::attach(|py| py.check_signals())?;
            *checked.lock() = Instant::now();
        }
        Ok(())
    };
    let (optimises, prints): (bool, bool) = RUN_SETTINGS.import(py, SETTINGS, "run_settings")?.call0()?.extract()?;
    // Printing waits for the end, since an exception from it must not stop a write halfway.
    let kernels = Mutex::new(Vec::new());
    let note = |report: &Report, time: Duration| kernels.lock().push((fields(report.clone()), time.as_secs_f64()));
    let observer = prints.then_some(&note as _);
    let settings = Settings { device: Device::parse(device)?, optimises, interrupt: &interrupt, observer };

    wait_while(py, || FORKING.load(Relaxed) > 0 && DEPTH.get() == 0);
    WORKING.fetch_add(1, Relaxed);
    DEPTH.set(DEPTH.get() + 1);
    let work_and_reclaim = || {
        let result = work(settings)?;
        if DEPTH.get() == 1 {
            reclaim::reclaim(settings)?;
        }
        Ok(result)
    };
    let outcome = py.detach(|| catch_unwind(AssertUnwindSafe(work_and_reclaim)));
    DEPTH.set(DEPTH.get() - 1);
    WORKING.fetch_sub(1, Relaxed);

    if prints {
        py.import("rgtensor.inspecting")?.call_method1("print_kernels", (kernels.into_inner(),))?;
    }
    outcome.unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::Runtime(format!("internal error, please report it: {}", message.unwrap_or("a panic"))))
    })
}

/// Waits for the other threads' work. The locks that it holds would stay locked in a child, which lacks those threads.
#[pyfunction]
pub(super) fn before_fork(py: Python) {
    FORKING.fetch_add(1, Relaxed);
    wait_while(py, || WORKING.load(Relaxed) > DEPTH.get());
}

#[pyfunction]
pub(super) fn after_fork(is_child: bool) {
    FORKING.store(if is_child { 0 } else { FORKING.load(Relaxed).saturating_sub(1) }, Relaxed);
}
