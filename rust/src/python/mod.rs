//! The extension module `rgtensor._native`. It converts arguments and errors, and leaves the work to the crate.

mod arguments;
mod arrays;
mod compute_pass;
mod convert;
mod default_float;
mod detached;
mod driver;
mod files;
mod guard;
mod jit;
mod operations;
mod patterns;
mod programs;
mod reports;
mod settings;
mod sharing;
mod tensors;
mod transforms;
mod value;
mod view;

use crate::error::Error;
use pyo3::exceptions::{
    PyIndexError, PyMemoryError, PyNotImplementedError, PyOSError, PyOverflowError, PyRuntimeError, PyTypeError,
    PyValueError,
};
use pyo3::prelude::*;
use std::sync::Arc;

impl From<Error> for PyErr {
    fn from(error: Error) -> PyErr {
        let message = error.to_string();
        match error {
            Error::Value(_) => PyValueError::new_err(message),
            Error::Type(_) => PyTypeError::new_err(message),
            Error::Index(_) => PyIndexError::new_err(message),
            Error::Overflow(_) => PyOverflowError::new_err(message),
            Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
            Error::Unsupported(_) => PyNotImplementedError::new_err(message),
            Error::Runtime(_) => PyRuntimeError::new_err(message),
            // Python picks the subclass by the number.
            Error::File { path, source } => match source.raw_os_error().filter(|_| cfg!(unix)) {
                Some(number) => PyOSError::new_err((number, source.kind().to_string(), path.into_os_string())),
                None => std::io::Error::new(source.kind(), message).into(),
            },
            Error::External(source) => match source.downcast_ref::<PyErr>() {
                Some(original) => Python::attach(|py| original.clone_ref(py)),
                None => PyTypeError::new_err(message),
            },
        }
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Error {
        Error::External(Arc::new(error))
    }
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::arguments::{BufferHandle, op_names};
    #[pymodule_export]
    use super::compute_pass::Calls;
    #[pymodule_export]
    use super::convert::{canonical_device, promote};
    #[pymodule_export]
    use super::detached::{after_fork, before_fork};
    #[pymodule_export]
    use super::driver::{adopt_gpu, compile_shader, open_device};
    #[pymodule_export]
    use super::files::Mapper;
    #[pymodule_export]
    use super::guard::Guard;
    #[pymodule_export]
    use super::jit::{PyRecording, PyTrace, is_size, upper_bound};
    #[pymodule_export]
    use super::patterns::{Matcher, compiler_rules, matches, substitute, toposort};
    #[pymodule_export]
    use super::programs::{PyExporter, PyProgram};
    #[pymodule_export]
    use super::reports::{counters, cpu_settings, explain, finish_profile, live_bytes, reset_counters, start_profile};
    #[pymodule_export]
    use super::settings::SettingsBlock;
    #[pymodule_export]
    use super::sharing::{Loan, borrow, is_shared, lend};
    #[pymodule_export]
    use super::tensors::{
        asked_for_grad, assign, backward, grad, gradients, is_known, is_overdue, item, read_into, realize, replace,
        requires_grad, set_grad, set_requires_grad, shares_writes, synchronize, write_count,
    };
    #[pymodule_export]
    use super::transforms::{
        batch, block_edge, draw, is_in_body, is_traced, is_tracing, looped, nodes_built, placeholder, pullback,
        release, seed, trace_pure, watched,
    };
    #[pymodule_export]
    use super::value::PyValue;
    #[pymodule_export]
    use super::view::{PyView, merge_dims};

    #[pymodule_init]
    fn init(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::runtime::set_gpu_opener(super::driver::open);
        super::arrays::add_to(module)
    }
}
