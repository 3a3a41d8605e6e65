//! Functions of single elements. Each is written once, in Python, as graph. That is traced once for each combination of
//! dtypes, to instructions for small arrays and to nodes that are copied for large ones.

use super::array::{Array, SMALL};
use super::declining::{Answer, or_decline, require};
use super::objects::{ArrayObject, Element, new_array, new_scalar, numpy_dtype};
use super::operands::Operand;
use super::sizes::{Sizes, broadcast_with, count_of};
use super::writing::{write, write_node};
use crate::cpu::direct::{MAX_OPERANDS, Pointwise, Strided};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Op, UOp, fixed_shape, rebuild};
use crate::python::convert::{each, from_number};
use crate::python::value::{Object, node_of};
use crate::runtime;
use crate::scalar::Number;
use crate::storage::{Device, Placement};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyDict, PyFloat, PyInt, PyTuple};
use smallvec::SmallVec;
use std::sync::OnceLock;
use strum::EnumCount;

/// What has been traced for one combination of operands.
struct Traced {
    instructions: Pointwise,
    params: Vec<UOp>,
    root: UOp,
}

/// A list that only grows, so that it is read without a lock.
struct Known {
    key: u64,
    traced: Option<Traced>,
    next: OnceLock<Box<Known>>,
}

/// The base of Python's class, which has `_trace`, and `_lazily` for the calls that are declined.
#[pyclass(subclass, frozen, module = "rgtensor._native")]
pub struct Elementwise {
    arity: usize,
    /// Whether it is a power, which is composed in its own way for some exponents.
    has_exponent: bool,
    known: OnceLock<Box<Known>>,
}

/// NumPy's `same_kind` casting lets a value go to any dtype that is no earlier in this order.
fn kind_order(dtype: DType) -> (bool, bool, bool, bool) {
    (dtype.is_complex(), dtype.is_float(), dtype.is_signed(), dtype.is_unsigned())
}

impl Elementwise {
    /// Twice the exponent, if it is one that is traced as itself.
    fn literal(&self, operands: &[Operand]) -> Option<i64> {
        let Some(Operand::Weak(number)) = operands.get(1).filter(|_| self.has_exponent) else { return None };
        let value = number.real();
        (number.imag() == 0.0 && (value == 0.5 || (value.abs() < 100.0 && value == value as i64 as f64)))
            .then_some((2.0 * value) as i64)
    }

    #[inline]
    fn traced<'a>(this: &'a Bound<Elementwise>, operands: &[Operand]) -> PyResult<Option<&'a Traced>> {
        let kind = |operand: &Operand| match operand {
            Operand::Array(array) => array.dtype as usize,
            Operand::Scalar(element) => element.dtype as usize,
            Operand::Weak(Number::Int(_)) => DType::COUNT,
            Operand::Weak(Number::Float(_)) => DType::COUNT + 1,
            Operand::Weak(_) => DType::COUNT + 2,
        };
        let literal = this.get().literal(operands);
        // A doubled literal lies strictly between -200 and 200, so 0 is left to mean none.
        let start = literal.map_or(0, |doubled| (doubled + 200) as u64);
        let key = operands.iter().fold(start, |key, operand| key << 8 | kind(operand) as u64);
        let mut slot = &this.get().known;
        loop {
            if slot.get().is_none() {
                let traced = Elementwise::trace(this, operands, literal.is_some())?;
                let _another_thread_was_first = slot.set(Known { key, traced, next: OnceLock::new() }.into());
            }
            match slot.get().expect("it has been set") {
                known if known.key == key => return Ok(known.traced.as_ref()),
                known => slot = &known.next,
            }
        }
    }

    #[cold]
    fn trace(this: &Bound<Elementwise>, operands: &[Operand], has_literal: bool) -> PyResult<Option<Traced>> {
        let py = this.py();
        let describe = |(at, operand): (usize, &Operand)| match *operand {
            Operand::Array(ref array) => numpy_dtype(py, array.dtype),
            Operand::Scalar(element) => numpy_dtype(py, element.dtype),
            Operand::Weak(number) if has_literal && at == 1 => from_number(py, number),
            Operand::Weak(Number::Int(_)) => Ok(py.get_type::<PyInt>().into_any()),
            Operand::Weak(Number::Float(_)) => Ok(py.get_type::<PyFloat>().into_any()),
            Operand::Weak(_) => Ok(py.get_type::<PyComplex>().into_any()),
        };
        let kinds = operands.iter().enumerate().map(describe).collect::<PyResult<Vec<_>>>()?;
        let (params, root): (Object, Object) =
            or_decline!(this.call_method1("_trace", (kinds,))?.extract::<Option<_>>()?);
        let (params, root): (Vec<_>, _) = (each(&params, node_of)?, node_of(&root)?);
        Ok(runtime::pointwise(&root, &params)?.map(|instructions| Traced { instructions, params, root }))
    }

    /// Given `out`, it writes into that array and returns it.
    fn apply<'py>(this: &Bound<'py, Elementwise>, operands: &mut [Operand], out: Option<&Object<'py>>) -> Answer<'py> {
        let (py, mut sizes) = (this.py(), Sizes::new());
        let traced = or_decline!(Elementwise::traced(this, operands)?);
        let dtype = traced.root.dtype();
        // An integer to a negative power is an error.
        require!(
            !(this.get().has_exponent && dtype.is_int() && matches!(operands[1], Operand::Weak(Number::Int(..0))))
        );
        for (operand, param) in operands.iter_mut().zip(&traced.params) {
            match operand {
                Operand::Array(array) => or_decline!(broadcast_with(&mut sizes, &array.sizes)),
                Operand::Weak(number) => *operand = Operand::Scalar(or_decline!(Element::new(*number, param.dtype()))),
                Operand::Scalar(_) => {}
            }
        }
        let Some(out) = out else { return traced.result(py, operands, sizes) };
        let target = or_decline!(ArrayObject::of(out).and_then(|out| out.array(py)));
        or_decline!(broadcast_with(&mut sizes, &target.sizes));
        require!(sizes == target.sizes && kind_order(dtype) <= kind_order(target.dtype) && !target.is_read_only);
        Ok(traced.write(py, operands, &target)?.map(|()| out.clone()))
    }

    #[inline]
    pub fn call<'py>(
        this: &Bound<'py, Elementwise>,
        values: &[Borrowed<'_, 'py, PyAny>],
        out: Option<&Object<'py>>,
    ) -> Answer<'py> {
        let mut operands = SmallVec::<[Operand; 3]>::new();
        for value in values {
            operands.push(or_decline!(Operand::of(value)?));
        }
        Elementwise::apply(this, &mut operands, out)
    }
}

fn arrays(operands: &[Operand]) -> impl Iterator<Item = &Array> {
    operands.iter().filter_map(|operand| if let Operand::Array(array) = operand { Some(array) } else { None })
}

/// What another library can write must be read now.
fn is_for_a_plan(operands: &[Operand], sizes: &[i64]) -> bool {
    count_of(sizes) > SMALL && !arrays(operands).any(Array::is_pinned)
}

fn make_ready(py: Python, operands: &[Operand]) -> PyResult<Option<()>> {
    require!(arrays(operands).all(Array::is_hosted));
    arrays(operands).try_for_each(|array| array.make_ready(py)).map(Some)
}

impl Traced {
    /// `None` if an operand is not ready, or overlaps the result as it may not.
    #[inline]
    fn run(&self, result: &Strided, operands: &[Operand], may_overlap: bool) -> Option<()> {
        let mut held = [const { None }; MAX_OPERANDS];
        let mut sources = SmallVec::<[Strided; MAX_OPERANDS]>::new();
        for (held, operand) in held.iter_mut().zip(operands) {
            sources.push(match operand {
                Operand::Array(array) => array.try_read()?.held_in(held),
                Operand::Scalar(element) => Strided::one(element.bytes.as_ptr() as usize, element.dtype),
                Operand::Weak(_) => unreachable!("numbers have been given dtypes"),
            });
        }
        let mut is_in_place = false;
        for source in sources.iter().filter(|source| may_overlap && source.may_overlap(result)) {
            if !source.is_same(result) {
                return None;
            }
            is_in_place = true;
        }
        // SAFETY: the operands have the traced dtypes, broadcast to the result, and overlap it only by being it.
        unsafe { self.instructions.run(result, &sources, is_in_place) };
        Some(())
    }

    #[inline]
    fn run_when_ready(&self, py: Python, result: &Strided, operands: &[Operand]) -> PyResult<Option<()>> {
        if self.run(result, operands, false).is_some() {
            return Ok(Some(()));
        }
        Ok(make_ready(py, operands)?.and_then(|()| self.run(result, operands, false)))
    }

    fn computed(&self, py: Python, operands: &[Operand], sizes: Sizes) -> PyResult<Option<Array>> {
        let result = Array::new(self.root.dtype(), sizes)?;
        Ok(self.run_when_ready(py, &result.fresh(), operands)?.map(|()| result))
    }

    fn result<'py>(&self, py: Python<'py>, operands: &[Operand], sizes: Sizes) -> Answer<'py> {
        if sizes.is_empty() {
            let mut element = Element::of(self.root.dtype(), 0);
            or_decline!(self.run_when_ready(
                py,
                &Strided::one(element.bytes.as_mut_ptr() as usize, element.dtype),
                operands
            )?);
            return new_scalar(py, element).map(Some);
        }
        let array = match is_for_a_plan(operands, &sizes) {
            true => Array::pending(or_decline!(self.node(py, operands, &sizes)?))?,
            false => or_decline!(self.computed(py, operands, sizes)?),
        };
        new_array(py, array).map(Some)
    }

    fn write(&self, py: Python, operands: &[Operand], target: &Array) -> PyResult<Option<()>> {
        // One operation on evaluated arrays has nothing to fuse with.
        let is_middling = || target.is_middling() && !arrays(operands).any(Array::is_pending);
        if is_for_a_plan(operands, &target.sizes) && !target.is_pinned() && !is_middling() {
            if arrays(operands).any(|array| array.reads_around(target)) {
                let value = Array::pending(or_decline!(self.node(py, operands, &target.sizes)?))?;
                value.make_ready(py)?;
                return write(py, target, Operand::Array(value));
            }
            return write_node(py, target, || self.node(py, operands, &target.sizes), None);
        }
        let in_place = || self.run(&target.try_write()?.elements, operands, true);
        if target.dtype == self.root.dtype() {
            if in_place().is_some() {
                return Ok(Some(()));
            }
            or_decline!(make_ready(py, operands)?);
            target.make_writable(py, false)?;
            if in_place().is_some() {
                return Ok(Some(()));
            }
        }
        write(py, target, Operand::Array(or_decline!(self.computed(py, operands, target.sizes.clone())?)))
    }

    /// The traced nodes, on these operands.
    fn node(&self, py: Python, operands: &[Operand], sizes: &[i64]) -> PyResult<Option<UOp>> {
        require!(arrays(operands).all(Array::is_hosted));
        let value = |operand: &Operand| match operand {
            Operand::Array(array) => array.node(py),
            Operand::Scalar(element) => Ok(UOp::constant(element.number(), element.dtype)?),
            Operand::Weak(_) => unreachable!("numbers have been given dtypes"),
        };
        let values = operands.iter().map(value).collect::<PyResult<SmallVec<[_; 3]>>>()?;
        let shape = fixed_shape(sizes);
        let leaf = |node: &UOp| Ok(self.params.iter().position(|param| param == node).map(|at| values[at].clone()));
        let build = |node: &UOp, src: &[UOp]| match (node.op().annotated_source(), src) {
            (Some(at), _) => Ok(src[at].clone()),
            (_, [] | [_]) => node.with_sources(src),
            // Broadcasting comes as late as it can, so that no work is repeated under it.
            _ if src.iter().all(|source| source.rank() == 0) => node.with_sources(src),
            _ => {
                let spread =
                    |source: &UOp| if source.rank() == 0 { Ok(source.clone()) } else { source.broadcast_to(&shape) };
                node.with_sources(&src.iter().map(spread).collect::<Result<SmallVec<[_; 3]>>>()?)
            }
        };
        let root = or_decline!(rebuild([&self.root], leaf, build).ok()).remove(0).broadcast_to(&shape)?;
        Ok(Some(root.apply(Op::Copy(Placement::On(Device::CPU)))?))
    }
}

#[pymethods]
impl Elementwise {
    #[new]
    #[pyo3(signature = (arity, has_exponent=false))]
    fn new(arity: usize, has_exponent: bool) -> Elementwise {
        Elementwise { arity: arity.min(MAX_OPERANDS), has_exponent: has_exponent && arity == 2, known: OnceLock::new() }
    }

    #[pyo3(signature = (*values, **keywords))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        values: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Object<'py>> {
        let (py, arity) = (this.py(), this.get().arity);
        let given: SmallVec<[_; 4]> = values.iter_borrowed().collect();
        let out = keywords.map(|keywords| keywords.get_item(intern!(py, "out"))).transpose()?.flatten();
        let done = match (given.len().checked_sub(arity), keywords.map_or(0, |keywords| keywords.len()), &out) {
            (Some(0), 0, _) | (Some(0), 1, Some(_)) => Elementwise::call(this, &given, out.as_ref())?,
            (Some(1), 0, _) => Elementwise::call(this, &given[..arity], Some(&given[arity]))?,
            _ => None,
        };
        done.map_or_else(|| this.call_method(intern!(py, "_lazily"), values, keywords), Ok)
    }
}
