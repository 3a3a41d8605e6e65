//! Each operation's argument in its Python form, which `UOp.arg` shows and `UOp(...)` takes.

use super::convert::{self, each, to_tuple};
use super::value::{Object, PyValue, node_of};
use super::view::PyView;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{
    Contraction, GradientRule, LoopBody, Op, PackedProduct, ParamArg, Routine, UOp, UserShader, Window,
};
use crate::scalar::{BinaryOp, Encoding, UnaryOp};
use crate::storage::Buffer;
use crate::sym::{Dim, Variable};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::any::Any;
use std::sync::Arc;
use strum::{VariantArray, VariantNames};

/// Bytes on a device, as `ParamArg.buffer` holds them.
#[pyclass(name = "Buffer", frozen, eq, hash, module = "rgtensor._native")]
#[derive(PartialEq, Hash)]
pub(super) struct BufferHandle(Buffer);

#[pymethods]
impl BufferHandle {
    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// A Python function of the gradient, the value and the inputs.
#[derive(Debug)]
struct PythonRule(Py<PyAny>);

/// A rule that is written in Rust. Python can only give it to another node.
#[pyclass(frozen, eq, hash, module = "rgtensor._native")]
struct NativeRule(Arc<dyn GradientRule>);

impl std::hash::Hash for NativeRule {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.id().hash(state);
    }
}

impl PartialEq for NativeRule {
    fn eq(&self, other: &NativeRule) -> bool {
        self.0.id() == other.0.id()
    }
}

impl GradientRule for PythonRule {
    fn id(&self) -> usize {
        self.0.as_ptr() as usize
    }

    fn gradients(&self, gradient: &UOp, value: &UOp, inputs: &[UOp]) -> Result<Vec<Option<UOp>>> {
        Ok(Python::attach(|py| {
            let arguments =
                to_tuple(py, [gradient, value].into_iter().chain(inputs), |node| PyValue::for_node(py, node.clone()))?;
            each(&self.0.bind(py).call1(arguments.cast::<PyTuple>()?)?, optional_node)
        })?)
    }
}

fn optional_node(object: &Object) -> PyResult<Option<UOp>> {
    (!object.is_none()).then(|| node_of(object)).transpose()
}

/// The name of every operation.
#[pyfunction]
pub(super) fn op_names() -> Vec<&'static str> {
    let structural = <Op as VariantNames>::VARIANTS.iter().copied().filter(|name| !["unary", "binary"].contains(name));
    structural
        .chain(UnaryOp::VARIANTS.iter().map(|op| op.name()))
        .chain(BinaryOp::VARIANTS.iter().map(|op| op.name()))
        .collect()
}

fn param(arg: &Object) -> PyResult<Arc<ParamArg>> {
    let buffer = arg.getattr("buffer")?;
    Ok(Arc::new(ParamArg {
        slot: arg.getattr("slot")?.extract()?,
        dtype: convert::dtype(&arg.getattr("dtype")?)?,
        shape: convert::shape(&arg.getattr("shape")?)?,
        placement: convert::placement(&arg.getattr("device")?, arg.getattr("axis")?.extract()?)?,
        buffer: if buffer.is_none() { None } else { Some(buffer.cast::<BufferHandle>()?.get().0.clone()) },
    }))
}

fn index(object: &Object) -> PyResult<usize> {
    object.extract().map_err(|_: PyErr| PyValueError::new_err(format!("{object:?} is not an axis or a position")))
}

fn pairs(arg: &Object) -> PyResult<Vec<(Dim, Dim)>> {
    each(arg, |pair| match &convert::shape(pair)?[..] {
        [first, second] => Ok((first.clone(), second.clone())),
        _ => Err(PyValueError::new_err(format!("expected a pair of sizes, not {pair:?}"))),
    })
}

fn windows(arg: &Object) -> PyResult<Vec<Window>> {
    each(arg, |window| window.extract().map(|(axis, size, stride, dilation)| Window { axis, size, stride, dilation }))
}

fn combiner(arg: &Object) -> PyResult<BinaryOp> {
    arg.extract::<&str>()?.parse().map_err(|_| PyValueError::new_err(format!("{arg:?} cannot combine elements")))
}

fn encoding(arg: &Object) -> PyResult<Encoding> {
    let (name, group, width, rounds_factors): (String, _, _, _) = arg.extract()?;
    let format = name.parse().map_err(|_| PyValueError::new_err(format!("no quantised format is named {name:?}")))?;
    Ok(Encoding::new(format, group, width, rounds_factors)?)
}

pub(super) fn routine(name: &str) -> PyResult<Routine> {
    name.parse().map_err(|_| PyValueError::new_err(format!("no library has the routine {name:?}")))
}

pub(super) fn shader(arg: &Object) -> PyResult<Arc<UserShader>> {
    let (name, source, results, workgroups): (_, _, Vec<(Object, Vec<i64>)>, _) = arg.extract()?;
    let results = results.into_iter().map(|(dtype, sizes)| Ok((convert::dtype(&dtype)?, sizes.into())));
    Ok(UserShader { name, source, results: results.collect::<PyResult<_>>()?, workgroups }.into())
}

/// The seventh field, whether it is guarded, may be left out.
pub(super) fn loop_body(arg: &Object) -> PyResult<LoopBody> {
    let fields = if arg.len()? == 6 { arg.add((false,))? } else { arg.clone() };
    let (carried, stacked, sliced, reverse, proceed, max_trips, is_guarded): (Object, Object, _, _, Object, _, _) =
        fields.extract()?;
    let (carried, stacked, proceed) = (each(&carried, node_of)?, each(&stacked, node_of)?, optional_node(&proceed)?);
    Ok(LoopBody { carried, stacked, sliced, reverse, proceed, max_trips, is_guarded })
}

/// `dtype` is for the operations whose argument leaves it out. Constants are built elsewhere.
pub(super) fn op(name: &str, arg: &Object, dtype: Option<DType>) -> PyResult<Op> {
    let two = || arg.extract::<(Object, Object)>();
    let target = || dtype.filter(|_| arg.is_none()).map_or_else(|| convert::dtype(arg), Ok);
    Ok(match name {
        "reshape" => Op::Reshape(convert::shape(arg)?),
        "permute" => Op::Permute(each(arg, index)?),
        "expand" => Op::Expand(convert::shape(arg)?),
        "cast" => Op::Cast(target()?),
        "reduce" => two().and_then(|(op, axes)| Ok(Op::Reduce(combiner(&op)?, each(&axes, index)?)))?,
        "shrink" => Op::Shrink(pairs(arg)?),
        "pad" => Op::Pad(pairs(arg)?),
        "flip" => Op::Flip(each(arg, index)?),
        "window" => Op::Window(windows(arg)?),
        "view" => Op::View(Arc::new(arg.cast::<PyView>()?.get().0.clone())),
        "update" => Op::Update(Arc::new(arg.cast::<PyView>()?.get().0.clone())),
        "fold" => two().and_then(|(each, shape)| Ok(Op::Fold(windows(&each)?, convert::shape(&shape)?)))?,
        "bitcast" => Op::Bitcast(target()?),
        "concat" => Op::Concat(index(arg)?),
        "scatter" => Op::Scatter((!arg.is_none()).then(|| combiner(arg)).transpose()?),
        "scan" => Op::Scan(combiner(arg)?),
        "argsort" => Op::Argsort { descending: arg.is_truthy()? },
        "sort" => Op::Sort { descending: arg.is_truthy()? },
        "dequantize" => Op::Dequantize(encoding(arg)?),
        "packed_product" => {
            let (encoded, first, end, sums_rows): (Object, _, _, _) = arg.extract()?;
            Op::PackedProduct(PackedProduct { encoding: encoding(&encoded)?, rows: first..end, sums_rows }.into())
        }
        "attention" => Op::Attention { is_causal: arg.is_truthy()? },
        "attention_part" => {
            let (is_causal, part): (bool, String) = arg.extract()?;
            let part = part.parse().map_err(|_| PyTypeError::new_err(format!("attention has no part {part:?}")))?;
            Op::AttentionPart { is_causal, part }
        }
        "copy" => two().and_then(|(devices, axis)| Ok(Op::Copy(convert::placement(&devices, axis.extract()?)?)))?,
        "custom_gradient" if arg.is_instance_of::<NativeRule>() => {
            Op::CustomGradient(arg.cast::<NativeRule>()?.get().0.clone())
        }
        "custom_gradient" if arg.is_callable() => Op::CustomGradient(Arc::new(PythonRule(arg.clone().unbind()))),
        "host_call" => two()
            .and_then(|(function, shape)| Ok(super::sharing::host_call(function.unbind(), convert::shape(&shape)?)))?,
        "shader" => Op::Shader(shader(arg)?),
        "library" => Op::Library(routine(arg.extract()?)?),
        "buffer" => Op::Buffer(param(arg)?),
        "alloc" => Op::Alloc(param(arg)?),
        "param" => Op::Param(param(arg)?),
        "arange" => Op::Arange(convert::dim(arg)?, dtype.unwrap_or(DType::Int32)),
        "result" => Op::Result(index(arg)?),
        "variable" => {
            let (name, min, max, value): (String, _, _, _) = arg.extract()?;
            Op::Variable(Variable::new(&name, min, max, value)?)
        }
        "loop" => Op::Loop(loop_body(arg)?.into()),
        "contract" => {
            let (a, b, summed): (Bound<PyView>, Bound<PyView>, _) = arg.extract()?;
            Op::Contract(Arc::new(Contraction { views: [a, b].map(|view| view.get().0.clone()), summed }))
        }
        _ => {
            let plain = [Op::Where, Op::Gather, Op::Store, Op::Contiguous, Op::Detach, Op::Sink]
                .into_iter()
                .find(|op| op.name() == name);
            let op = plain.or_else(|| name.parse().ok().map(Op::Unary)).or_else(|| name.parse().ok().map(Op::Binary));
            op.filter(|_| arg.is_none())
                .ok_or_else(|| PyTypeError::new_err(format!("{name}: cannot take the argument {arg:?}")))?
        }
    })
}

pub(super) fn of<'py>(py: Python<'py>, op: &Op) -> PyResult<Object<'py>> {
    let kind = |name| py.import("rgtensor.primitives")?.getattr(name);
    let combiner = |op: &BinaryOp| kind("Ops")?.call1((op.name(),));
    let axes = |axes: &[usize]| PyTuple::new(py, axes).map(Bound::into_any);
    let windows =
        |windows: &[Window]| to_tuple(py, windows, |w| (w.axis, w.size, w.stride, w.dilation).into_bound_py_any(py));
    let node = |node: &UOp| PyValue::for_node(py, node.clone());
    let encoded = |each: &Encoding| (each.format.to_string(), each.group, each.width, each.rounds_factors);
    match op {
        Op::Buffer(param) | Op::Alloc(param) | Op::Param(param) => kind("ParamArg")?.call1((
            param.slot,
            convert::from_dtype(py, param.dtype)?,
            convert::from_shape(py, &param.shape)?,
            convert::from_placement(py, &param.placement)?,
            param.placement.axis(),
            param.buffer.clone().map(BufferHandle),
        )),
        Op::Const(value) => convert::from_number(py, value.number()),
        Op::Variable(variable) => {
            // A replay gives a traced variable another value, so Python must not see this one.
            let value = variable.value().ok().filter(|_| variable.slot().is_none());
            (variable.name(), variable.bounds().0, variable.bounds().1, value).into_bound_py_any(py)
        }
        Op::Arange(size, _) => convert::from_dim(py, size),
        Op::Cast(dtype) | Op::Bitcast(dtype) => convert::from_dtype(py, *dtype),
        Op::Reshape(shape) | Op::Expand(shape) => convert::from_shape(py, shape),
        Op::Permute(order) | Op::Flip(order) => axes(order),
        Op::Pad(pairs) | Op::Shrink(pairs) => {
            to_tuple(py, pairs, |(a, b)| convert::from_shape(py, &[a.clone(), b.clone()]))
        }
        Op::Window(each) => windows(each),
        Op::View(view) | Op::Update(view) => PyView((**view).clone()).into_bound_py_any(py),
        Op::Fold(each, shape) => (windows(each)?, convert::from_shape(py, shape)?).into_bound_py_any(py),
        Op::Concat(index) | Op::Result(index) => index.into_bound_py_any(py),
        Op::Reduce(op, reduced) => (combiner(op)?, axes(reduced)?).into_bound_py_any(py),
        Op::Contract(contraction) => {
            let [a, b] = contraction.views.clone().map(PyView);
            (a, b, contraction.summed).into_bound_py_any(py)
        }
        Op::Dequantize(encoding) => encoded(encoding).into_bound_py_any(py),
        Op::PackedProduct(product) => {
            (encoded(&product.encoding), product.rows.start, product.rows.end, product.sums_rows).into_bound_py_any(py)
        }
        Op::Scatter(Some(op)) | Op::Scan(op) => combiner(op),
        Op::Argsort { descending: flag } | Op::Sort { descending: flag } | Op::Attention { is_causal: flag } => {
            flag.into_bound_py_any(py)
        }
        Op::AttentionPart { is_causal, part } => (is_causal, part.to_string()).into_bound_py_any(py),
        Op::Copy(placement) => (convert::from_placement(py, placement)?, placement.axis()).into_bound_py_any(py),
        Op::Library(routine) => routine.name().into_bound_py_any(py),
        Op::HostCall(_) => Ok(py.None().into_bound(py)),
        Op::Shader(shader) => {
            let results = to_tuple(py, &shader.results, |(dtype, sizes)| {
                (convert::from_dtype(py, *dtype)?, PyTuple::new(py, sizes)?).into_bound_py_any(py)
            })?;
            (&shader.name, &shader.source, results, PyTuple::new(py, shader.workgroups)?).into_bound_py_any(py)
        }
        Op::CustomGradient(rule) => match (&**rule as &dyn Any).downcast_ref::<PythonRule>() {
            Some(rule) => (&rule.0).into_bound_py_any(py),
            None => NativeRule(rule.clone()).into_bound_py_any(py),
        },
        Op::Loop(body) => {
            let (carried, stacked) = (to_tuple(py, &body.carried, node)?, to_tuple(py, &body.stacked, node)?);
            let proceed = body.proceed.as_ref().map(node).transpose()?;
            let fields =
                (carried, stacked, body.sliced, body.reverse, proceed, body.max_trips).into_bound_py_any(py)?;
            if body.is_guarded { fields.add((true,)) } else { Ok(fields) }
        }
        Op::Unary(_)
        | Op::Binary(_)
        | Op::Where
        | Op::Gather
        | Op::Scatter(None)
        | Op::Store
        | Op::Contiguous
        | Op::Detach
        | Op::Sink => Ok(py.None().into_bound(py)),
    }
}
