//! Tracing and replay.

use super::convert;
use super::detached::detached;
use super::tensors::{Handle, tensor};
use super::value::{Object, PyValue};
use crate::error::Result;
use crate::graph::UOp;
use crate::tensor::jit::{Argument, Recording, Trace};
use parking_lot::Mutex;
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyType;

/// Whether a `UOp` is an expression of variables that a replay can take with other values.
#[pyfunction]
pub(super) fn is_size(value: &Handle) -> Result<bool> {
    let node = value.get().node()?;
    let size = node.as_dim().filter(|size| size.fixed().is_none());
    Ok(size.map(|size| UOp::from_dim(&size)).transpose()?.is_some_and(|rebuilt| rebuilt.dtype() == node.dtype()))
}

/// The most that a size made of variables can be.
#[pyfunction]
pub(super) fn upper_bound(size: &Handle) -> PyResult<i64> {
    Ok(size.get().node()?.as_dim().ok_or_else(|| PyTypeError::new_err("expected a size"))?.bounds().1)
}

pub(super) fn arguments(values: &[Handle]) -> PyResult<Vec<Argument>> {
    let argument = |value: &Handle| match value.get().tensor()? {
        Some(tensor) => Ok(Argument::Tensor(tensor)),
        None => {
            value.get().node()?.as_dim().map(Argument::Size).ok_or_else(|| PyTypeError::new_err("jit: expected a size"))
        }
    };
    values.iter().map(argument).collect()
}

/// A trace that has ended.
#[pyclass(name = "Trace", frozen, module = "rgtensor._native")]
pub(super) struct PyTrace(Mutex<Option<Trace>>);

#[pymethods]
impl PyTrace {
    /// Calls `function` with stand-ins for the values. It returns a list of tensors. The trace opens and closes here,
    /// where Ctrl-C cannot come between.
    #[staticmethod]
    fn run<'py>(function: &Object<'py>, values: Vec<Handle<'py>>, links_views: bool) -> PyResult<PyTrace> {
        struct Open;
        impl Drop for Open {
            fn drop(&mut self) {
                Trace::abandon();
            }
        }
        let wrap = |(value, stand_in): (&Handle<'py>, Argument)| match stand_in {
            Argument::Tensor(tensor) => PyValue::for_tensor(&value.get_type(), tensor),
            Argument::Size(size) => convert::from_dim(value.py(), &size),
        };
        let (stand_ins, _open) = (Trace::begin(&arguments(&values)?, links_views)?, Open);
        let stand_ins = values.iter().zip(stand_ins).map(wrap).collect::<PyResult<Vec<_>>>()?;
        let results: Vec<Handle> = function.call1((stand_ins,))?.extract()?;
        Ok(PyTrace(Some(Trace::end(results.iter().map(tensor).collect::<PyResult<_>>()?)?).into()))
    }

    #[staticmethod]
    fn add_argument<'py>(position: usize, data: &Handle<'py>) -> PyResult<Object<'py>> {
        PyValue::for_node(data.py(), Trace::add_argument(position, data.get().node()?)?)
    }

    fn has_captured(&self, value: &Handle) -> PyResult<bool> {
        let tensor = tensor(value)?;
        Ok(self.0.lock().as_ref().is_some_and(|trace| trace.has_captured(&tensor)))
    }

    fn has_escapes(&self) -> bool {
        self.0.lock().as_ref().is_some_and(Trace::has_escapes)
    }

    fn finish(&self, may_adopt: bool, created: Vec<Handle>) -> PyResult<PyRecording> {
        let trace = self.0.lock().take().ok_or_else(|| PyRuntimeError::new_err("jit: the trace has been finished"))?;
        Ok(PyRecording(trace.finish(may_adopt, created.iter().map(tensor).collect::<PyResult<_>>()?)?))
    }
}

#[pyclass(name = "Recording", frozen, module = "rgtensor._native")]
pub(super) struct PyRecording(pub Recording);

#[pymethods]
impl PyRecording {
    /// The results, as objects of this class, or `None` if the call is not like the one traced.
    fn replay<'py>(
        &self,
        values: Vec<Handle<'py>>,
        kind: &Bound<'py, PyType>,
        device: &str,
    ) -> PyResult<Option<Vec<Object<'py>>>> {
        let arguments = arguments(&values)?;
        let results = detached(kind.py(), device, |settings| self.0.replay(&arguments, settings))?;
        results.map(|results| results.into_iter().map(|result| PyValue::for_tensor(kind, result)).collect()).transpose()
    }

    fn lacking_gradients<'py>(
        &self,
        values: Vec<Handle<'py>>,
        kind: &Bound<'py, PyType>,
    ) -> PyResult<Vec<Object<'py>>> {
        self.0.lacking_gradients(&arguments(&values)?)?.into_iter().map(|own| PyValue::for_tensor(kind, own)).collect()
    }

    fn serves_one_call(&self) -> bool {
        self.0.serves_one_call()
    }
}
