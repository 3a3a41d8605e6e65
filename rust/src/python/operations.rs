//! The methods that tensors and nodes share: what they are, and the operations that build new ones.

use super::arguments;
use super::convert::{self, bytes_of};
use super::default_float;
use super::detached::detached;
use super::settings::history;
use super::value::{Content, Object, PyValue, node_of};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Op, Operand, UOp};
use crate::storage::Device;
use crate::tensor::{Tensor, reclaim};
use crate::{ops, runtime};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple, PyType};
use smallvec::SmallVec;
use std::sync::OnceLock;

/// Collects an operation's operands. The result is a tensor if any of them is.
struct Operands<'a, 'py> {
    first: &'a Bound<'py, PyValue>,
    tensor_class: Option<Bound<'py, PyType>>,
    nodes: SmallVec<[UOp; 3]>,
}

impl<'a, 'py> Operands<'a, 'py> {
    fn starting_with(first: &'a Bound<'py, PyValue>) -> PyResult<Self> {
        let mut operands = Operands { first, tensor_class: None, nodes: SmallVec::new() };
        operands.push(first)?;
        Ok(operands)
    }

    fn push(&mut self, value: &Bound<'py, PyValue>) -> PyResult<UOp> {
        if self.tensor_class.is_none() && value.get().is_tensor() {
            self.tensor_class = Some(value.get_type());
        }
        let node = value.get().node_to_build_on(value.py())?;
        self.nodes.push(node.clone());
        Ok(node)
    }

    /// Arrays and lists become data beside the first operand, and NumPy's scalars plain numbers.
    fn operand(&mut self, object: &Object<'py>) -> PyResult<Operand> {
        if let Ok(value) = object.cast::<PyValue>() {
            return Ok(self.push(value)?.into());
        }
        match convert::number(object)? {
            Some(number) => Ok(Operand::Number(number)),
            None => self.operand(&self.first.call_method1(intern!(object.py(), "_lift"), (object,))?),
        }
    }

    fn node(&mut self, object: &Object<'py>) -> PyResult<UOp> {
        match self.operand(object)? {
            Operand::Node(node) => Ok(node),
            Operand::Number(number) => Ok(UOp::constant(number, number.dtype())?),
        }
    }

    fn result(self, node: Result<UOp>) -> PyResult<Object<'py>> {
        match &self.tensor_class {
            Some(class) => PyValue::for_tensor(class, Tensor::computed(node?, &self.nodes, history(class.py())?)),
            None => PyValue::for_node(self.first.py(), node?),
        }
    }
}

fn parse<T: std::str::FromStr>(name: &str) -> PyResult<T> {
    name.parse().map_err(|_| PyValueError::new_err(format!("unknown operation {name:?}")))
}

#[pymethods]
impl PyValue {
    #[new]
    #[pyo3(signature = (*_arguments, **_keywords))]
    fn new(_arguments: &Bound<PyTuple>, _keywords: Option<&Bound<PyDict>>) -> PyValue {
        PyValue(OnceLock::new())
    }

    /// Makes a new object a tensor of this value. With `is_leaf`, the node was made for it and becomes its identity.
    fn _start(&self, value: &Object, is_leaf: bool) -> PyResult<()> {
        let node = node_of(value)?;
        let tensor = if is_leaf { Tensor::leaf(node) } else { Tensor::computed(node, &[], history(value.py())?) };
        self.0.set(Content::Tensor(tensor)).map_err(|_| PyTypeError::new_err("the tensor has been initialised already"))
    }

    /// The size of each axis: an int, or a `UOp` where it depends on a `Variable`.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        convert::from_shape(py, self.node()?.shape())
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> Result<usize> {
        Ok(self.node()?.rank())
    }

    /// The type of the elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        convert::from_dtype(py, self.node()?.dtype())
    }

    /// A device's name, a tuple of them if sharded, or `None` if it is made only of constants.
    #[getter]
    fn device<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        convert::from_placement(py, self.node()?.placement())
    }

    /// The axis along which it is sharded, if any.
    #[getter]
    fn axis(&self) -> Result<Option<usize>> {
        Ok(self.node()?.placement().axis())
    }

    #[getter]
    fn _uop<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        PyValue::for_node(py, self.node()?)
    }

    #[getter]
    fn _op(&self) -> Result<&'static str> {
        Ok(self.node()?.op().name())
    }

    #[getter]
    fn _src<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        convert::to_tuple(py, self.node()?.src(), |source| PyValue::for_node(py, source.clone()))
    }

    #[getter]
    fn _arg<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        arguments::of(py, self.node()?.op())
    }

    /// Any node, exactly as given.
    #[classmethod]
    #[pyo3(signature = (name, arg, dtype, src=Vec::new()))]
    fn _build<'py>(
        class: &Bound<'py, PyType>,
        name: &str,
        arg: &Object<'py>,
        dtype: &Object<'py>,
        src: Vec<Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let dtype = (!dtype.is_none()).then(|| convert::dtype(dtype)).transpose()?;
        let src = src.iter().map(node_of).collect::<PyResult<Vec<_>>>()?;
        let node = match (name, convert::number(arg)?) {
            ("const", Some(number)) if src.is_empty() => UOp::constant(number, dtype.unwrap_or(number.dtype()))?,
            _ => UOp::new(arguments::op(name, arg, dtype)?, &src)?,
        };
        let history = history(class.py())?;
        PyValue::of_class(class, node, |node| Tensor::computed(node, &src, history))
    }

    #[classmethod]
    fn _allocate<'py>(
        class: &Bound<'py, PyType>,
        shape: &Object<'py>,
        dtype: &Object<'py>,
        device: &Object<'py>,
        axis: Option<usize>,
    ) -> PyResult<Object<'py>> {
        let node = UOp::alloc(convert::dtype(dtype)?, &convert::shape(shape)?, convert::placement(device, axis)?)?;
        PyValue::of_class(class, node, Tensor::leaf)
    }

    /// `data` is a contiguous array of bytes.
    #[classmethod]
    fn _upload<'py>(
        class: &Bound<'py, PyType>,
        data: PyBuffer<u8>,
        shape: &Object<'py>,
        dtype: &Object<'py>,
        device: &str,
    ) -> PyResult<Object<'py>> {
        let (dtype, shape, device) = (convert::dtype(dtype)?, convert::shape(shape)?, Device::parse(device)?);
        // A loop may take in data and never read a result.
        if reclaim::is_due() {
            detached(class.py(), "CPU", |_| Ok(()))?;
        }
        // SAFETY: the buffer stays exported until this function returns, and is only read.
        let buffer = runtime::upload(unsafe { &*bytes_of(&data)? }, device)?;
        PyValue::of_class(class, UOp::from_buffer(buffer, dtype, &shape)?, Tensor::leaf)
    }

    /// The same value with an identity of its own.
    fn _identified<'py>(this: &Bound<'py, Self>, device: &Object<'py>, axis: Option<usize>) -> PyResult<Object<'py>> {
        let (value, placement) = (this.get().node_to_build_on(this.py())?, convert::placement(device, axis)?);
        let node =
            if this.get().is_tensor() { history(this.py())?.of(value) } else { value }.with_identity(placement)?;
        PyValue::of_class(&this.get_type(), node, Tensor::leaf)
    }

    /// What `moved()` gives, a chain of movements of this value, as a view of it.
    #[pyo3(signature = (moved, writable=true))]
    fn _view<'py>(this: &Bound<'py, Self>, moved: &Object<'py>, writable: bool) -> PyResult<Object<'py>> {
        let Some(tensor) = this.get().tensor()? else { return moved.call0() };
        PyValue::for_tensor(&this.get_type(), tensor.view(writable, |_| Ok(node_of(&moved.call0()?)?))?)
    }

    /// This value, with `values` in place of `moved`, a chain of movements of it.
    fn _written<'py>(this: &Bound<'py, Self>, moved: &Object<'py>, values: &Object<'py>) -> PyResult<Object<'py>> {
        let mut operands = Operands::starting_with(this)?;
        let (moved, values) = (node_of(moved)?, operands.node(values)?);
        let table = &operands.nodes[0];
        let written = ops::write_through(&ops::steps_between(table, &moved), table, &values)?;
        let node = if written.placement().devices().is_empty() && !table.placement().devices().is_empty() {
            written.apply(Op::Copy(table.placement().clone()))
        } else {
            Ok(written)
        };
        operands.result(node)
    }

    /// A primitive with this value as its first source. One that changes nothing builds no node.
    #[pyo3(signature = (name, arg=None, *others))]
    fn _apply<'py>(
        this: &Bound<'py, Self>,
        name: &str,
        arg: Option<Object<'py>>,
        others: &Bound<'py, PyTuple>,
    ) -> PyResult<Object<'py>> {
        let (mut operands, arg) =
            (Operands::starting_with(this)?, arg.unwrap_or_else(|| this.py().None().into_bound(this.py())));
        let mut src = operands.nodes.clone();
        for other in others {
            src.push(operands.node(&other)?);
        }
        operands.result(match (arguments::op(name, &arg, None)?, &src[..]) {
            (Op::Reshape(shape), [only]) => only.reshape(&shape),
            (Op::Expand(shape), [only]) => only.broadcast_to(&shape),
            (Op::Cast(dtype), [only]) => only.cast(dtype),
            (op, [only]) => only.apply(op),
            (op, _) => UOp::new(op, &src),
        })
    }

    /// Any operand as an object of this class. A number takes the dtype that it has beside this value.
    fn _value<'py>(this: &Bound<'py, Self>, operand: &Object<'py>) -> PyResult<Object<'py>> {
        if operand.get_type().is(this.get_type()) {
            return Ok(operand.clone());
        }
        let mut operands = Operands::starting_with(this)?;
        let node = match operands.operand(operand)? {
            Operand::Node(node) => Ok(node),
            Operand::Number(number) => {
                let dtype = operands.nodes[0].dtype();
                match number.dtype_beside(dtype) {
                    DType::Float32 if !dtype.is_inexact() => UOp::constant(number, default_float::dtype(this.py())?),
                    beside => UOp::constant(number, beside),
                }
            }
        };
        operands.result(node)
    }

    fn _unary<'py>(this: &Bound<'py, Self>, name: &str) -> PyResult<Object<'py>> {
        let operands = Operands::starting_with(this)?;
        let (op, own) = (parse(name)?, operands.nodes[0].clone());
        let node = default_float::built(this.py(), [own.into()], |[operand]| match operand {
            Operand::Node(node) => node.unary(op),
            Operand::Number(_) => unreachable!("it was given as a node"),
        });
        operands.result(node)
    }

    #[pyo3(signature = (name, other, reverse=false))]
    fn _binary<'py>(this: &Bound<'py, Self>, name: &str, other: &Object<'py>, reverse: bool) -> PyResult<Object<'py>> {
        let mut operands = Operands::starting_with(this)?;
        let (op, own, other) = (parse(name)?, operands.nodes[0].clone(), operands.operand(other)?);
        let pair = if reverse { [other, own.into()] } else { [own.into(), other] };
        operands.result(default_float::built(this.py(), pair, |[a, b]| UOp::binary(op, a, b)))
    }

    fn _where<'py>(this: &Bound<'py, Self>, yes: &Object<'py>, no: &Object<'py>) -> PyResult<Object<'py>> {
        let mut operands = Operands::starting_with(this)?;
        let choices = [operands.operand(yes)?, operands.operand(no)?];
        let node = default_float::built(this.py(), choices, |[yes, no]| UOp::select(&operands.nodes[0], yes, no));
        operands.result(node)
    }

    fn _matmul<'py>(
        this: &Bound<'py, Self>,
        other: &Object<'py>,
        dtype: Option<&Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let mut operands = Operands::starting_with(this)?;
        let other = operands.node(other)?;
        let node = ops::matmul(&operands.nodes[0], &other, dtype.map(convert::dtype).transpose()?);
        operands.result(node)
    }

    fn _correlate<'py>(
        this: &Bound<'py, Self>,
        filters: &Object<'py>,
        strides: Vec<i64>,
        dilations: Vec<i64>,
    ) -> PyResult<Object<'py>> {
        let mut operands = Operands::starting_with(this)?;
        let filters = operands.node(filters)?;
        let node = ops::correlate(&operands.nodes[0], &filters, &strides, &dilations);
        operands.result(node)
    }

    fn _attains<'py>(this: &Bound<'py, Self>, extreme: &Object<'py>) -> PyResult<Object<'py>> {
        let mut operands = Operands::starting_with(this)?;
        let extreme = operands.node(extreme)?;
        let node = ops::attains(&operands.nodes[0], &extreme);
        operands.result(node)
    }

    fn _first_extreme<'py>(this: &Bound<'py, Self>, op: &str, axis: usize) -> PyResult<Object<'py>> {
        let operands = Operands::starting_with(this)?;
        let node = ops::first_extreme(&operands.nodes[0], parse(op)?, axis);
        operands.result(node)
    }

    /// Over these sorted axes.
    fn _softmax<'py>(this: &Bound<'py, Self>, axes: Vec<usize>, is_logarithm: bool) -> PyResult<Object<'py>> {
        let operands = Operands::starting_with(this)?;
        let node = ops::softmax(&operands.nodes[0], &axes, is_logarithm);
        operands.result(node)
    }

    /// From these queries, with the keys, the values and perhaps a mask.
    fn _attention_weights<'py>(
        this: &Bound<'py, Self>,
        others: Vec<Object<'py>>,
        is_causal: bool,
    ) -> PyResult<Object<'py>> {
        let mut operands = Operands::starting_with(this)?;
        others.iter().try_for_each(|other| operands.node(other).map(drop))?;
        let node = ops::attention::weights(&operands.nodes, is_causal);
        operands.result(node)
    }

    /// The row-major position in `shape` of this index and the others, or one out of range if any of them is.
    #[pyo3(signature = (shape, *others))]
    fn _flat_index<'py>(
        this: &Bound<'py, Self>,
        shape: &Object<'py>,
        others: &Bound<'py, PyTuple>,
    ) -> PyResult<Object<'py>> {
        let mut operands = Operands::starting_with(this)?;
        for other in others {
            operands.push(other.cast()?)?;
        }
        let node = ops::flat_index(&convert::shape(shape)?, &operands.nodes);
        operands.result(node)
    }
}
