//! Checks, before each replay, that a jitted function's tensors are still kept where they were. A model has a thousand
//! such places, which would take Python a tenth of the time of a token.

use super::value::Object;
use pyo3::exceptions::{PyAttributeError, PyLookupError, PyStopIteration, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyWeakrefReference;

/// The way from a holder to one of its places.
enum Read {
    Attribute,
    Item,
    Other(Py<PyAny>),
}

/// What must be found there. Nothing is held, so no model is kept alive.
enum Mark {
    Referent(Py<PyWeakrefReference>),
    Id(usize),
    Len(usize),
    Repr(String),
}

/// Reads one place, from the slot of its holder into the next slot.
struct Check {
    holder: usize,
    read: Read,
    key: Py<PyAny>,
    /// The slot that its object first came to.
    first: usize,
    mark: Mark,
}

#[pyclass(frozen, module = "rgtensor._native")]
pub(super) struct Guard(Vec<Check>);

impl Check {
    fn passes<'py>(&self, slots: &mut Vec<Object<'py>>) -> PyResult<bool> {
        let holder = &slots[self.holder];
        let (py, key) = (holder.py(), self.key.bind(holder.py()));
        let value = match &self.read {
            Read::Attribute => holder.getattr(key.cast()?)?,
            Read::Item => holder.get_item(key)?,
            Read::Other(read) => read.bind(py).call1((holder, key))?,
        };
        let is_alike = match &self.mark {
            Mark::Referent(weak) => weak.bind(py).upgrade().is_some_and(|expected| expected.is(&value)),
            Mark::Id(id) => value.as_ptr() as usize == *id,
            Mark::Len(len) => value.len()? == *len,
            Mark::Repr(text) => value.repr()?.to_cow()? == *text,
        };
        slots.push(value);
        Ok(is_alike && slots[self.first].is(&slots[slots.len() - 1]))
    }
}

#[pymethods]
impl Guard {
    /// Each check has a holder's slot, a function of that and a key, the key, the first slot, a mark and the value.
    #[new]
    fn new(checks: Vec<(usize, Object, Py<PyAny>, usize, String, Object)>) -> PyResult<Guard> {
        let check = |(holder, read, key, first, mark, value): (_, Object, _, _, String, Object)| {
            let read = match read.getattr("__name__")?.extract()? {
                "getattr" => Read::Attribute,
                "getitem" => Read::Item,
                _ => Read::Other(read.unbind()),
            };
            let mark = match &mark[..] {
                "referent" => Mark::Referent(PyWeakrefReference::new(&value)?.unbind()),
                "len" => Mark::Len(value.len()?),
                "repr" => Mark::Repr(value.repr()?.extract()?),
                _ => Mark::Id(value.as_ptr() as usize),
            };
            Ok(Check { holder, read, key, first, mark })
        };
        checks.into_iter().map(check).collect::<PyResult<_>>().map(Guard)
    }

    /// Whether the places are as they were.
    fn holds(&self, py: Python, mut roots: Vec<Object>) -> PyResult<bool> {
        let is_gone = |error: &PyErr| {
            error.is_instance_of::<PyAttributeError>(py)
                || error.is_instance_of::<PyLookupError>(py)
                || error.is_instance_of::<PyTypeError>(py)
                || error.is_instance_of::<PyValueError>(py)
                || error.is_instance_of::<PyStopIteration>(py)
        };
        roots.reserve(self.0.len());
        for check in &self.0 {
            if !check.passes(&mut roots).or_else(|error| if is_gone(&error) { Ok(false) } else { Err(error) })? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
