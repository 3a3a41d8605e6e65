//! The ways in which a function leaves its work to the graph.

use crate::error::{Error, Result};
use crate::python::detached::detached;
use crate::python::value::Object;
use crate::runtime::Settings;
use pyo3::prelude::*;

/// A result, unless the work has been declined.
pub type Answer<'py> = PyResult<Option<Object<'py>>>;

/// Runs work that may compute. If it fails, the graph's own way will meet the error and say so, but an interruption
/// would be lost.
pub fn attempt(py: Python, work: impl FnOnce(Settings) -> Result<()> + Send) -> PyResult<()> {
    match detached(py, "CPU", work) {
        Err(error @ Error::External(_)) => Err(error.into()),
        _ => Ok(()),
    }
}

/// Declines if the value is `None`.
macro_rules! or_decline {
    ($value:expr) => {
        match $value {
            Some(value) => value,
            None => return Ok(None),
        }
    };
}

/// Declines unless the condition holds.
macro_rules! require {
    ($condition:expr) => {
        if !$condition {
            return Ok(None);
        }
    };
}

pub(super) use {or_decline, require};
