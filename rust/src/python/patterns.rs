//! `UPat`, `PatternMatcher` and `graph_rewrite`, on the engine that the compiler uses.

use super::arguments;
use super::convert::{self, each};
use super::value::{Object, PyValue, node_of};
use crate::error::{Error, Result};
use crate::graph::{NodeMap, Op, UOp};
use crate::rewrite::{Captures, Pattern, Rewriter, Rule, Rules, Sources};
use crate::scalar::Scalar;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use std::sync::Arc;

/// Matching recurses over the pattern.
const MAX_DEPTH: usize = 200;
/// Sources in a list are tried in every order.
const MAX_UNORDERED: usize = 8;

fn op_name(op: &Object) -> PyResult<&'static str> {
    let name: &str = op.extract()?;
    arguments::op_names()
        .into_iter()
        .find(|known| *known == name)
        .ok_or_else(|| PyValueError::new_err(format!("UPat: unknown op {op:?}")))
}

/// The argument is converted here, once, so that matching never calls Python.
fn with_argument(pattern: Pattern, arg: &Object) -> PyResult<Pattern> {
    let names = if pattern.ops.is_empty() { arguments::op_names() } else { pattern.ops.clone() };
    let (number, ops): (_, Vec<_>) =
        (convert::number(arg)?, names.iter().filter_map(|name| arguments::op(name, arg, None).ok()).collect());
    Ok(pattern.when(move |node| match (node.op(), number) {
        // In an integer dtype 1.5 would truncate to 1, and must not match it.
        (Op::Const(value), Some(number)) => Scalar::new(number, value.dtype()).is_ok_and(|wanted| {
            wanted == *value && (value.dtype().is_float() || wanted.number().real() == number.real())
        }),
        (Op::Arange(size, _), _) => ops.iter().any(|op| matches!(op, Op::Arange(wanted, _) if wanted == size)),
        (op, _) => ops.contains(op),
    }))
}

fn compile(upat: &Object, depth: usize) -> PyResult<Pattern> {
    if depth > MAX_DEPTH {
        return Err(PyValueError::new_err(format!("UPat: patterns nest {MAX_DEPTH} deep at most")));
    }
    let (src, arg, all) = (upat.getattr("src")?, upat.getattr("arg")?, |patterns: &Object| {
        each(patterns, |upat| compile(upat, depth + 1))
    });
    if src.is_instance_of::<PyList>() && src.len()? > MAX_UNORDERED {
        return Err(PyValueError::new_err(format!("UPat: a list holds {MAX_UNORDERED} sources at most: use a tuple")));
    }
    let sources = match &src {
        _ if src.is_none() => Sources::Any,
        _ if src.is_instance_of::<PyList>() => Sources::Unordered(all(&src)?),
        _ if !src.is_instance_of::<PyTuple>() => Sources::Each(compile(&src, depth + 1)?.into()),
        _ if upat.getattr("allow_any_len")?.is_truthy()? => Sources::Prefix(all(&src)?),
        _ => Sources::Ordered(all(&src)?),
    };
    let pattern = Pattern {
        ops: each(&upat.getattr("op")?, op_name)?,
        dtypes: each(&upat.getattr("match_dtype")?, convert::dtype)?,
        name: upat.getattr("name")?.extract::<Option<String>>()?.map(Into::into),
        alternatives: all(&upat.getattr("alternatives")?)?,
        predicate: None,
        sources,
    };
    if arg.is_none() { Ok(pattern) } else { with_argument(pattern, &arg) }
}

fn to_dict<'py>(py: Python<'py>, captures: &Captures) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    captures.iter().try_for_each(|(name, node)| dict.set_item(name, PyValue::for_node(py, node.clone())?))?;
    Ok(dict)
}

/// A callback's answer that cannot go into a graph. `PatternMatcher.rewrite` hands it to its caller.
#[derive(Debug, thiserror::Error)]
#[error("graph_rewrite: the rule {rule} returned something that is not a UOp or None")]
struct NotANode {
    rule: String,
    answer: Py<PyAny>,
}

#[pyclass(frozen, module = "rgtensor._native")]
pub(super) struct Matcher(Rules);

#[pymethods]
impl Matcher {
    /// Each rule is a name, a `UPat` and a function of the captures.
    #[new]
    fn new(rules: Vec<(String, Object, Py<PyAny>)>) -> PyResult<Matcher> {
        let rule = |(name, upat, callback): (String, Object, Py<PyAny>)| {
            Ok(Rule::new(&name.clone(), compile(&upat, 0)?, move |_, captures| {
                Python::attach(|py| match callback.bind(py).call((), Some(&to_dict(py, captures)?))? {
                    answer if answer.is_none() => Ok(None),
                    answer => node_of(&answer).map(Some).map_err(|_| {
                        Error::External(Arc::new(NotANode { rule: name.clone(), answer: answer.unbind() }))
                    }),
                })
            }))
        };
        Ok(Matcher(Rules::new(rules.into_iter().map(rule).collect::<PyResult<Vec<_>>>()?)))
    }

    fn rewrite_node<'py>(&self, node: &Object<'py>) -> PyResult<Option<Object<'py>>> {
        match self.0.rewrite_once(&node_of(node)?) {
            Ok(found) => found.map(|(_, replacement)| PyValue::for_node(node.py(), replacement)).transpose(),
            Err(Error::External(source)) => match source.downcast_ref::<NotANode>() {
                Some(other) => Ok(Some(other.answer.bind(node.py()).clone())),
                None => Err(Error::External(source).into()),
            },
            Err(error) => Err(error.into()),
        }
    }

    fn rewrite_graph<'py>(&self, root: &Object<'py>, root_first: bool) -> PyResult<Object<'py>> {
        let mut rewriter = if root_first { Rewriter::root_first(&self.0) } else { Rewriter::new(&self.0) };
        PyValue::for_node(root.py(), rewriter.rewrite(&node_of(root)?)?)
    }
}

/// Each of the rules that plans for this device are made by, alone, with its name.
#[pyfunction]
pub(super) fn compiler_rules(device: &str) -> Result<Vec<(String, Matcher)>> {
    let rules = crate::schedule::rules(crate::runtime::backend(crate::Device::parse(device)?)?.target(), true);
    Ok(rules.into_iter().map(|rule| (rule.name().into(), Matcher(Rules::new([rule])))).collect())
}

#[pyfunction]
pub(super) fn matches<'py>(upat: &Object<'py>, node: &Object<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
    compile(upat, 0)?.matches(&node_of(node)?)?.iter().map(|captures| to_dict(upat.py(), captures)).collect()
}

/// Leaves out each node for which `gate` is false, and whatever is reached only through one.
#[pyfunction]
pub(super) fn toposort<'py>(root: &Object<'py>, gate: Option<&Object<'py>>) -> PyResult<Vec<Object<'py>>> {
    let (py, root, mut admitted) = (root.py(), node_of(root)?, NodeMap::<Result<bool>>::default());
    let admits = |node: &UOp| {
        gate.map_or(Ok(true), |gate| Ok(gate.call1((PyValue::for_node(py, node.clone())?,))?.is_truthy()?))
    };
    let order =
        crate::graph::toposort([&root], |node| match admitted.entry(node.clone()).or_insert_with(|| admits(node)) {
            Ok(true) => node.src(),
            _ => &[],
        });
    let mut nodes = Vec::new();
    for node in order {
        if admitted[node].clone()? {
            nodes.push(PyValue::for_node(py, node.clone())?);
        }
    }
    Ok(nodes)
}

#[pyfunction]
pub(super) fn substitute<'py>(
    root: &Object<'py>,
    replacements: Vec<(Object<'py>, Object<'py>)>,
) -> PyResult<Object<'py>> {
    let replacements =
        replacements.iter().map(|(old, new)| Ok((node_of(old)?, node_of(new)?))).collect::<PyResult<_>>()?;
    PyValue::for_node(root.py(), node_of(root)?.substitute(&replacements)?)
}
