//! The base class of `Tensor` and `UOp`. Each primitive returns an object of the class that it was called on, which is
//! how one Python function serves both.

use super::detached::detached;
use super::settings::history;
use crate::error::Result;
use crate::graph::UOp;
use crate::tensor::{History, Tensor, reclaim, scope};
use parking_lot::Mutex;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyType, PyWeakrefReference};
use std::collections::BTreeMap;
use std::sync::OnceLock;

pub(super) type Object<'py> = Bound<'py, PyAny>;

pub(super) enum Content {
    Node(UOp),
    Tensor(Tensor),
}

#[pyclass(name = "Value", subclass, frozen, module = "rgtensor._native")]
pub(super) struct PyValue(pub OnceLock<Content>);

/// The `UOp` object of each node that has one, by the node's id. No Python code runs under the lock.
static WRAPPERS: Mutex<BTreeMap<usize, Py<PyWeakrefReference>>> = Mutex::new(BTreeMap::new());

impl Drop for PyValue {
    fn drop(&mut self) {
        let Some(Content::Node(node)) = self.0.get() else { return };
        Python::try_attach(|py| {
            let mut wrappers = WRAPPERS.lock();
            if wrappers.get(&node.id()).is_some_and(|wrapper| wrapper.bind(py).upgrade().is_none()) {
                wrappers.remove(&node.id());
            }
        });
    }
}

fn node_class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    CLASS.import(py, "rgtensor.uop.node", "UOp")
}

/// An instance for which no Python constructor has run.
fn instance<'py>(class: &Bound<'py, PyType>, content: Content) -> PyResult<Object<'py>> {
    static NEW: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = class.py();
    let new = NEW.get_or_try_init(py, || py.get_type::<PyValue>().getattr("__new__").map(Bound::unbind))?;
    let object = new.bind(py).call1((class,))?;
    let _ = object.cast::<PyValue>()?.get().0.set(content);
    Ok(object)
}

pub(super) fn node_of(object: &Object) -> PyResult<UOp> {
    match object.cast::<PyValue>() {
        Ok(value) => Ok(value.get().node()?),
        Err(_) => Err(PyTypeError::new_err(format!("expected a Tensor or a UOp, not {}", object.get_type().name()?))),
    }
}

impl PyValue {
    pub fn node(&self) -> Result<UOp> {
        match self.0.get() {
            Some(Content::Node(node)) => Ok(node.clone()),
            Some(Content::Tensor(tensor)) if scope::is_tracing() => tensor.as_traced()?.uop(),
            Some(Content::Tensor(tensor)) => tensor.uop(),
            None => crate::error::bail!(Runtime, "the tensor has not been initialised"),
        }
    }

    /// Its node, from which a long history that no gradient can use may first be cut.
    pub fn node_to_build_on(&self, py: Python) -> Result<UOp> {
        let node = self.node()?;
        if let Some(Content::Tensor(tensor)) = self.0.get()
            && reclaim::may_settle(tensor, &node)
            && history(py)? == History::Kept
        {
            detached(py, "CPU", |settings| reclaim::settle(tensor, &node, settings))?;
            return tensor.uop();
        }
        Ok(node)
    }

    pub fn is_tensor(&self) -> bool {
        matches!(self.0.get(), Some(Content::Tensor(_)))
    }

    /// Its tensor, or under jit the one that stands for that.
    pub fn tensor(&self) -> Result<Option<Tensor>> {
        if let Some(Content::Tensor(tensor)) = self.0.get() { tensor.as_traced().map(Some) } else { Ok(None) }
    }

    /// The one `UOp` object for this node.
    pub fn for_node(py: Python<'_>, node: UOp) -> PyResult<Object<'_>> {
        let id = node.id();
        if let Some(found) = WRAPPERS.lock().get(&id).and_then(|wrapper| wrapper.bind(py).upgrade()) {
            return Ok(found);
        }
        // Making an object can run any Python code, and so let another thread in first.
        let made = instance(node_class(py)?, Content::Node(node))?;
        let (weak, mut wrappers) = (PyWeakrefReference::new(&made)?, WRAPPERS.lock());
        Ok(wrappers.get(&id).and_then(|wrapper| wrapper.bind(py).upgrade()).unwrap_or_else(|| {
            wrappers.insert(id, weak.unbind());
            made.clone()
        }))
    }

    pub fn for_tensor<'py>(class: &Bound<'py, PyType>, tensor: Tensor) -> PyResult<Object<'py>> {
        instance(class, Content::Tensor(tensor))
    }

    /// An object of this class for a node: if it is a tensor, the one that `tensor` makes.
    pub(super) fn of_class<'py>(
        class: &Bound<'py, PyType>,
        node: UOp,
        tensor: impl FnOnce(UOp) -> Tensor,
    ) -> PyResult<Object<'py>> {
        if class.is_subclass(node_class(class.py())?)? {
            PyValue::for_node(class.py(), node)
        } else {
            PyValue::for_tensor(class, tensor(node))
        }
    }
}
