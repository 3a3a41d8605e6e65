//! Settings, which are context variables so that each thread and each asyncio task has its own.

use crate::tensor::History;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};

type Object<'py> = Bound<'py, PyAny>;

pub(super) const SETTINGS: &str = "rgtensor.helpers.settings";

/// What becomes of the history of the tensors that are computed now.
pub(super) fn history(py: Python) -> PyResult<History> {
    static KEEPS_HISTORY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let is_kept =
        KEEPS_HISTORY.import(py, SETTINGS, "keeps_history")?.call_method0(pyo3::intern!(py, "get"))?.is_truthy()?;
    Ok(if is_kept { History::Kept } else { History::Cut })
}

/// The base of `with` blocks that set each variable in their `_values`. Ctrl-C could stop Python code that did so
/// halfway, and leave a setting changed for good.
#[pyclass(subclass, frozen, module = "rgtensor._native")]
pub(super) struct SettingsBlock;

/// A block, with the tokens that undo it.
type Entry<'py> = (Object<'py>, Vec<Object<'py>>);

/// Each block that this context is in. Several threads or tasks may enter one block.
fn entered(py: Python<'_>) -> PyResult<(&Object<'_>, Vec<Entry<'_>>)> {
    static ENTERED: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let variable = ENTERED.import(py, SETTINGS, "_entered")?;
    Ok((variable, variable.call_method0("get")?.extract()?))
}

#[pymethods]
impl SettingsBlock {
    #[new]
    #[pyo3(signature = (*_arguments, **_keywords))]
    fn new(_arguments: &Bound<PyTuple>, _keywords: Option<&Bound<PyDict>>) -> SettingsBlock {
        SettingsBlock
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let (variable, mut blocks) = entered(this.py())?;
        let values = this.getattr("_values")?.cast_into::<PyDict>()?;
        let tokens = values.iter().map(|(setting, value)| setting.call_method1("set", (value,)));
        blocks.push((this.clone().into_any(), tokens.collect::<PyResult<_>>()?));
        variable.call_method1("set", (blocks,))?;
        Ok(this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(this: &Bound<Self>, _exception: &Bound<PyTuple>) -> PyResult<()> {
        let (variable, mut blocks) = entered(this.py())?;
        let at = blocks.iter().rposition(|block| block.0.is(this));
        let at = at.ok_or_else(|| {
            PyRuntimeError::new_err("a block of settings must end in the task or thread where it began")
        })?;
        for token in blocks.remove(at).1 {
            token.getattr("var")?.call_method1("reset", (&token,))?;
        }
        variable.call_method1("set", (blocks,)).map(drop)
    }
}
