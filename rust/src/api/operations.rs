//! Functions, movement, reductions and products.

use super::{Tensor, dims};
use crate::error::{Result, ensure, tuple};
use crate::graph::{Axes, Op, UOp};
use crate::ops;
use crate::scalar::{BinaryOp, UnaryOp};
use std::ops::Range;

macro_rules! functions {
    ($($name:ident $op:ident),*) => {$(
        #[doc = concat!("`", stringify!($name), "` of each element.")]
        pub fn $name(&self) -> Result<Tensor> {
            self.0.unary(UnaryOp::$op).map(Tensor)
        }
    )*};
}

impl Tensor {
    functions!(abs Abs, relu Relu, sqrt Sqrt, exp Exp, ln Log, sin Sin, cos Cos, tanh Tanh, sigmoid Sigmoid, erf Erf);

    /// In order, once they are known to be distinct axes of this tensor.
    fn axes(&self, axes: &[usize]) -> Result<Axes> {
        let found: Axes = (0..self.0.rank()).filter(|axis| axes.contains(axis)).collect();
        ensure!(found.len() == axes.len(), Index, "{} are not distinct axes of {self:?}", tuple(axes));
        Ok(found)
    }

    /// The same elements, in row-major order, in another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Tensor> {
        self.0.reshape(&dims(shape)?).map(Tensor)
    }

    /// With its axes in this order.
    pub fn permute(&self, order: &[usize]) -> Result<Tensor> {
        self.0.permute(order.iter().copied()).map(Tensor)
    }

    /// With its last two axes exchanged.
    pub fn transpose(&self) -> Result<Tensor> {
        ensure!(self.0.rank() >= 2, Value, "transpose: {self:?} is not a matrix");
        self.0.move_axis(self.0.rank() - 1, self.0.rank() - 2).map(Tensor)
    }

    /// Broadcast to a larger shape.
    pub fn expand(&self, shape: &[usize]) -> Result<Tensor> {
        self.0.broadcast_to(&dims(shape)?).map(Tensor)
    }

    /// A range of one axis.
    pub fn slice(&self, axis: usize, range: Range<usize>) -> Result<Tensor> {
        let ends = dims(&[range.start, range.end])?;
        self.0.narrow(self.axes(&[axis])?[0], ends[0].clone(), ends[1].clone()).map(Tensor)
    }

    /// With zeros before and after one axis.
    pub fn pad(&self, axis: usize, before: u32, after: u32) -> Result<Tensor> {
        self.0.pad_axis(self.axes(&[axis])?[0], i64::from(before).into(), i64::from(after).into()).map(Tensor)
    }

    /// Reversed along these axes.
    pub fn flip(&self, axes: &[usize]) -> Result<Tensor> {
        self.0.apply(Op::Flip(self.axes(axes)?)).map(Tensor)
    }

    /// Tensors of one dtype, joined along an axis.
    pub fn concat(pieces: &[&Tensor], axis: usize) -> Result<Tensor> {
        UOp::new(Op::Concat(axis), &Vec::from_iter(pieces.iter().map(|piece| piece.0.clone()))).map(Tensor)
    }

    /// Tensors of one shape and dtype, joined along a new axis.
    pub fn stack(pieces: &[&Tensor], axis: usize) -> Result<Tensor> {
        ensure!(
            pieces.iter().all(|piece| axis <= piece.0.rank()),
            Index,
            "stack: there is no place for an axis {axis}"
        );
        let slices = pieces.iter().map(|piece| piece.0.keep_dims(&[axis])).collect::<Result<Vec<_>>>()?;
        UOp::new(Op::Concat(axis), &slices).map(Tensor)
    }

    /// The slices of one axis at these indices, whose axes take its place. An index out of range reads zeros.
    pub fn gather(&self, axis: usize, indices: &Tensor) -> Result<Tensor> {
        let picked = UOp::new(Op::Gather, &[self.0.move_axis(self.axes(&[axis])?[0], 0)?, indices.0.clone()])?;
        let (own, rank) = (indices.0.rank(), picked.rank());
        picked.permute((own..own + axis).chain(0..own).chain(own + axis..rank)).map(Tensor)
    }

    /// The sums over these axes, which are dropped. Integers narrower than 32 bits are widened.
    pub fn sum(&self, axes: &[usize]) -> Result<Tensor> {
        let total = self.0.cast(self.dtype().accumulator())?.reduce(BinaryOp::Add, self.axes(axes)?)?;
        if self.dtype().is_inexact() { total.cast(self.dtype()) } else { Ok(total) }.map(Tensor)
    }

    /// The means over these axes, which are dropped.
    pub fn mean(&self, axes: &[usize]) -> Result<Tensor> {
        let (dtype, shape) = (self.dtype().inexact(), self.shape());
        let total = self.cast(dtype.accumulator())?.sum(axes)?;
        total.try_div(axes.iter().map(|&axis| shape[axis] as f64).product::<f64>())?.cast(dtype)
    }

    /// The greatest elements over these axes, which are dropped.
    pub fn max(&self, axes: &[usize]) -> Result<Tensor> {
        self.0.reduce(BinaryOp::Max, self.axes(axes)?).map(Tensor)
    }

    /// The least elements over these axes, which are dropped.
    pub fn min(&self, axes: &[usize]) -> Result<Tensor> {
        self.0.reduce(BinaryOp::Min, self.axes(axes)?).map(Tensor)
    }

    /// The first index of the greatest element along an axis, which is dropped, as `i32`. NaN counts as greatest.
    pub fn argmax(&self, axis: usize) -> Result<Tensor> {
        ops::first_extreme(&self.0, BinaryOp::Max, self.axes(&[axis])?[0]).map(Tensor)
    }

    /// As [`argmax`](Tensor::argmax), for the least. NaN counts as that.
    pub fn argmin(&self, axis: usize) -> Result<Tensor> {
        ops::first_extreme(&self.0, BinaryOp::Min, self.axes(&[axis])?[0]).map(Tensor)
    }

    /// The matrix product, batched over leading axes. A vector counts as a row on the left, and a column on the right.
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        ops::matmul(&self.0, &other.0, None).map(Tensor)
    }

    /// Each element's share of the exponentials along an axis.
    pub fn softmax(&self, axis: usize) -> Result<Tensor> {
        self.softmax_or_logarithm(axis, false)
    }

    /// The logarithm of [`softmax`](Tensor::softmax), which stays finite where that is zero.
    pub fn log_softmax(&self, axis: usize) -> Result<Tensor> {
        self.softmax_or_logarithm(axis, true)
    }

    fn softmax_or_logarithm(&self, axis: usize, is_logarithm: bool) -> Result<Tensor> {
        ensure!(axis < self.0.rank(), Index, "softmax: {} has no axis {axis}", tuple(self.0.shape()));
        ops::softmax(&self.0, &[axis], is_logarithm).map(Tensor)
    }
}
