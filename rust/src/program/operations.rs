//! Between the graph's operations and the format's. Leaves that hold data, and loops, are their callers' work.

use super::format::{self, Operation, Size, check_product, numbered};
use crate::dtype::DType;
use crate::error::{Error, Result, bail, ensure};
use crate::graph::{Op, ParamArg, Shape, Window};
use crate::scalar::{Encoding, Number, Scalar};
use crate::storage::Placement;
use crate::sym::{Dim, Variable};
use crate::tensor::jit::host_call_refusal;
use crate::view::View;
use std::sync::Arc;

fn constant(value: Scalar) -> Operation {
    let dtype = value.dtype();
    Operation::Const(dtype.to_string(), value.stored() & u64::MAX >> (64 - 8 * dtype.size()))
}

fn stored_view(view: &View) -> format::View {
    let (shape, strides) = (view.shape().into(), view.strides().into());
    format::View { shape, strides, offset: view.offset(), mask: view.mask().map(Vec::from) }
}

impl Operation {
    /// `dtype` is that of the node.
    pub fn of(op: &Op, dtype: DType) -> Result<Operation> {
        let pairs =
            |pairs: &[(Dim, Dim)]| pairs.iter().map(|(a, b)| Ok((Size::of(a)?, Size::of(b)?))).collect::<Result<_>>();
        let windows = |all: &[Window]| all.iter().map(|own| (own.axis, own.size, own.stride, own.dilation)).collect();
        Ok(match op {
            Op::Variable(variable) => match variable.slot() {
                Some(slot) => Operation::Variable(slot),
                None => constant(Scalar::new(Number::Int(variable.value()?.into()), dtype)?),
            },
            Op::Alloc(param) => Operation::Zeros(dtype.to_string(), Size::all_of(&param.shape)?),
            Op::Param(param) => match param.slot.try_into() {
                Ok(slot) => Operation::Param(slot, dtype.to_string(), Size::all_of(&param.shape)?),
                Err(_) => bail!(Value, "export: the function uses a value that escaped from another trace"),
            },
            Op::Const(value) => constant(*value),
            Op::Arange(size, _) => Operation::Arange(dtype.to_string(), Size::of(size)?),
            Op::Unary(op) => Operation::Unary(op.name().into()),
            Op::Binary(op) => Operation::Binary(op.name().into()),
            Op::Where => Operation::Where,
            Op::Cast(_) => Operation::Cast(dtype.to_string()),
            Op::Bitcast(_) => Operation::Bitcast(dtype.to_string()),
            Op::Reshape(shape) => Operation::Reshape(Size::all_of(shape)?),
            Op::Permute(order) => Operation::Permute(order.to_vec()),
            Op::Expand(shape) => Operation::Expand(Size::all_of(shape)?),
            Op::Pad(widths) => Operation::Pad(pairs(widths)?),
            Op::Shrink(ranges) => Operation::Shrink(pairs(ranges)?),
            Op::Flip(axes) => Operation::Flip(axes.to_vec()),
            Op::Window(all) => Operation::Window(windows(all)),
            Op::View(view) => Operation::View(stored_view(view)),
            Op::Fold(all, shape) => Operation::Fold(windows(all), Size::all_of(shape)?),
            Op::Concat(axis) => Operation::Concat(*axis),
            Op::Reduce(op, axes) => Operation::Reduce(op.name().into(), axes.to_vec()),
            &Op::Dequantize(Encoding { format, group, width, rounds_factors }) => {
                Operation::Dequantize { format: format.to_string(), group, width, rounds_factors }
            }
            Op::Gather => Operation::Gather,
            Op::Scatter(op) => Operation::Scatter(op.map(|op| op.name().into())),
            Op::Update(view) => Operation::Update(stored_view(view)),
            Op::Scan(op) => Operation::Scan(op.name().into()),
            &Op::Argsort { descending } => Operation::Argsort { descending },
            &Op::Sort { descending } => Operation::Sort { descending },
            &Op::Attention { is_causal } => Operation::Attention { causal: is_causal },
            &Op::AttentionPart { is_causal, part } => {
                Operation::AttentionPart { causal: is_causal, part: part.to_string() }
            }
            Op::Contiguous => Operation::Contiguous,
            Op::Library(routine) => Operation::Library(routine.name().into()),
            Op::Result(index) => Operation::Result(*index),
            Op::Shader(shader) => bail!(
                Unsupported,
                "export: the shader {:?} cannot be stored, since loading a program runs no code from its file",
                shader.name
            ),
            Op::HostCall(_) => return Err(host_call_refusal()),
            op => bail!(Unsupported, "export: a {} node is the compiler's own, and cannot be stored", op.name()),
        })
    }

    pub fn op(&self, variables: &[Variable]) -> Result<Op> {
        let shape = |sizes: &[Size]| shape_of(sizes, variables);
        let pairs = |pairs: &[(Size, Size)]| {
            pairs.iter().map(|(a, b)| Ok((a.dim(variables)?, b.dim(variables)?))).collect::<Result<_>>()
        };
        let windows = |all: &[format::Window]| {
            all.iter().map(|&(axis, size, stride, dilation)| Window { axis, size, stride, dilation }).collect()
        };
        let view = |view: &format::View| {
            View::create(&view.shape, Some(&view.strides), view.offset, view.mask.as_deref()).map(Arc::new)
        };
        let leaf = |slot: u32, dtype: &str, sizes: &[Size]| -> Result<_> {
            let (dtype, shape) = (DType::parse(dtype)?, shape(sizes)?);
            Ok(Arc::new(ParamArg { slot: slot.into(), dtype, shape, placement: Placement::Anywhere, buffer: None }))
        };
        Ok(match self {
            Operation::Input(_) | Operation::Tensor(_) | Operation::Loop(_) => unreachable!("the reader builds these"),
            Operation::Variable(slot) => Op::Variable(numbered(variables, *slot, "variable")?.clone()),
            Operation::Zeros(dtype, sizes) => Op::Alloc(leaf(0, dtype, sizes)?),
            Operation::Param(slot, dtype, sizes) => Op::Param(leaf(*slot, dtype, sizes)?),
            &Operation::Const(ref dtype, bits) => {
                let dtype = DType::parse(dtype)?;
                let width = if dtype == DType::Bool { 1 } else { 8 * dtype.size() as u32 };
                ensure!(
                    !dtype.is_complex() && 64 - bits.leading_zeros() <= width,
                    Value,
                    "no {dtype} has the bits {bits}"
                );
                Op::Const(Scalar::from_stored(dtype, bits))
            }
            Operation::Arange(dtype, size) => Op::Arange(size.dim(variables)?, DType::parse(dtype)?),
            Operation::Unary(op) => Op::Unary(named(op)?),
            Operation::Binary(op) => Op::Binary(named(op)?),
            Operation::Where => Op::Where,
            Operation::Cast(dtype) => Op::Cast(DType::parse(dtype)?),
            Operation::Bitcast(dtype) => Op::Bitcast(DType::parse(dtype)?),
            Operation::Reshape(sizes) => Op::Reshape(shape(sizes)?),
            Operation::Permute(order) => Op::Permute(order[..].into()),
            Operation::Expand(sizes) => Op::Expand(shape(sizes)?),
            Operation::Pad(widths) => Op::Pad(pairs(widths)?),
            Operation::Shrink(ranges) => Op::Shrink(pairs(ranges)?),
            Operation::Flip(axes) => Op::Flip(axes[..].into()),
            Operation::Window(all) => Op::Window(windows(all)),
            Operation::View(own) => Op::View(view(own)?),
            Operation::Fold(all, sizes) => Op::Fold(windows(all), shape(sizes)?),
            Operation::Concat(axis) => Op::Concat(*axis),
            Operation::Reduce(op, axes) => Op::Reduce(named(op)?, axes[..].into()),
            &Operation::Dequantize { ref format, group, width, rounds_factors } => {
                Op::Dequantize(Encoding::new(named(format)?, group, width, rounds_factors)?)
            }
            Operation::Gather => Op::Gather,
            Operation::Scatter(op) => Op::Scatter(op.as_deref().map(named).transpose()?),
            Operation::Update(own) => Op::Update(view(own)?),
            Operation::Scan(op) => Op::Scan(named(op)?),
            &Operation::Argsort { descending } => Op::Argsort { descending },
            &Operation::Sort { descending } => Op::Sort { descending },
            &Operation::Attention { causal } => Op::Attention { is_causal: causal },
            Operation::AttentionPart { causal, part } => Op::AttentionPart { is_causal: *causal, part: named(part)? },
            Operation::Contiguous => Op::Contiguous,
            Operation::Library(routine) => Op::Library(named(routine)?),
            Operation::Result(index) => Op::Result(*index),
        })
    }
}

pub fn shape_of(sizes: &[Size], variables: &[Variable]) -> Result<Shape> {
    let shape = sizes.iter().map(|size| size.dim(variables)).collect::<Result<Shape>>()?;
    check_product(&shape).map(|()| shape)
}

fn named<T: std::str::FromStr>(name: &str) -> Result<T> {
    name.parse().map_err(|_| Error::Value(format!("the name {name:?} is unknown")))
}
