//! Constructors for leaves, movement and reductions. An operation that changes nothing builds no node.

use super::{Axes, Op, ParamArg, Shape, UOp};
use crate::dtype::DType;
use crate::error::{Result, ensure, tuple};
use crate::scalar::{BinaryOp, Encoding, Number};
use crate::storage::{Buffer, Placement};
use crate::sym::Dim;
use crate::view::View;
use std::sync::Arc;

impl UOp {
    /// A new leaf for row-major data.
    pub(crate) fn from_buffer(buffer: Buffer, dtype: DType, shape: &[Dim]) -> Result<UOp> {
        let placement = buffer.placement();
        UOp::new(Op::Buffer(ParamArg::unique(dtype, shape.into(), placement, Some(buffer))), &[])
    }

    /// New storage, which reads as zeros.
    pub(crate) fn alloc(dtype: DType, shape: &[Dim], placement: Placement) -> Result<UOp> {
        UOp::new(Op::Alloc(ParamArg::unique(dtype, shape.into(), placement, None)), &[])
    }

    /// An input of a plan or of a loop's body. Equal arguments give one node.
    pub fn param(slot: usize, dtype: DType, shape: Shape) -> Result<UOp> {
        let placement = Placement::Anywhere;
        UOp::new(Op::Param(Arc::new(ParamArg { slot: slot as u64, dtype, shape, placement, buffer: None })), &[])
    }

    /// A new leaf for an input of a function being traced.
    pub(crate) fn placeholder(dtype: DType, shape: &[Dim], placement: Placement) -> Result<UOp> {
        let mut param = Arc::unwrap_or_clone(ParamArg::unique(dtype, shape.into(), placement, None));
        param.slot |= ParamArg::TRACED;
        UOp::new(Op::Param(param.into()), &[])
    }

    /// `0, 1, ..., size - 1`, in `int32` or `int64`.
    pub fn arange(size: Dim, dtype: DType) -> Result<UOp> {
        UOp::new(Op::Arange(size, dtype), &[])
    }

    /// `0..size` in the narrower of the two index dtypes that holds it.
    pub(crate) fn positions(size: &Dim) -> Result<UOp> {
        UOp::arange(size.clone(), Number::Int(size.bounds().1.into()).dtype())
    }

    /// The same value as a node equal to no other.
    pub(crate) fn with_identity(&self, placement: Placement) -> Result<UOp> {
        UOp::new(Op::Store, &[UOp::alloc(self.dtype(), self.shape(), placement)?, self.clone()])
    }

    /// Whether it stands for storage of its own, rather than for an expression.
    pub(crate) fn has_buffer_identity(&self) -> bool {
        matches!(self.op(), Op::Buffer(_) | Op::Alloc(_) | Op::Store)
    }

    /// An operation with this node as its only source.
    pub fn apply(&self, op: Op) -> Result<UOp> {
        let changes_nothing = match &op {
            Op::Reshape(shape) | Op::Expand(shape) => shape[..] == *self.shape(),
            Op::Permute(order) => order.iter().copied().eq(0..self.rank()),
            Op::Pad(widths) => widths.len() == self.rank() && widths.iter().all(|(a, b)| a.is(0) && b.is(0)),
            Op::Shrink(ranges) => {
                ranges.iter().all(|range| range.0.is(0)) && ranges.iter().map(|range| &range.1).eq(self.shape())
            }
            Op::Flip(axes) | Op::Reduce(_, axes) => axes.is_empty(),
            Op::Window(windows) => windows.is_empty(),
            Op::View(view) => {
                view.is_contiguous()
                    && view.shape().iter().map(|&size| Some(size)).eq(self.shape().iter().map(Dim::fixed))
            }
            Op::Bitcast(dtype) => *dtype == self.dtype(),
            Op::Detach => *self.op() == Op::Detach,
            Op::Contiguous => *self.op() == Op::Contiguous || self.has_buffer_identity(),
            Op::Copy(placement) => placement == self.placement(),
            _ => false,
        };
        let copies_rows = matches!(&op, Op::Copy(to) if to.axis().is_none_or(|axis| axis + 1 < self.rank()));
        match copies_rows.then(|| self.packed()).flatten() {
            _ if changes_nothing => Ok(self.clone()),
            Some((encoding, bytes)) => bytes.apply(op)?.apply(Op::Dequantize(encoding)),
            None => UOp::new(op, std::slice::from_ref(self)),
        }
    }

    /// The bytes of quantised weights, which are kept and moved in their stead unless the weights are being trained.
    pub(crate) fn packed(&self) -> Option<(Encoding, &UOp)> {
        let mut node = self;
        while matches!(node.op(), Op::Store | Op::Detach) {
            node = node.src().last()?;
        }
        let &Op::Dequantize(encoding) = node.op() else { return None };
        let bytes = &node.src()[0];
        (!self.requires_grad() && bytes.placement() == self.placement() && !self.has_variable())
            .then_some((encoding, bytes))
    }

    /// One size may be -1, and is then inferred.
    pub fn reshape(&self, shape: &[Dim]) -> Result<UOp> {
        let mut sizes: Shape = shape.into();
        if let Some(axis) = shape.iter().position(|size| size.is(-1)) {
            sizes[axis] = Dim::Fixed(1);
            let inferred =
                self.numel().exact_div(&Dim::product(&sizes)).filter(|_| !sizes.iter().any(|size| size.is(-1)));
            ensure!(inferred.is_some(), Value, "reshape: cannot reshape {} to {}", tuple(self.shape()), tuple(shape));
            sizes[axis] = inferred.unwrap_or(Dim::Fixed(0));
        }
        self.apply(Op::Reshape(sizes))
    }

    /// With its axes in this order.
    pub fn permute(&self, order: impl IntoIterator<Item = usize>) -> Result<UOp> {
        self.apply(Op::Permute(order.into_iter().collect()))
    }

    /// With one axis moved, and the others in their order.
    pub fn move_axis(&self, from: usize, to: usize) -> Result<UOp> {
        let mut order: Axes = (0..self.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.permute(order)
    }

    /// Adds leading axes and repeats axes of size 1, as NumPy broadcasts.
    pub fn broadcast_to(&self, shape: &[Dim]) -> Result<UOp> {
        let fits = shape.len() >= self.rank()
            && self.shape().iter().rev().zip(shape.iter().rev()).all(|(old, new)| old == new || old.is(1));
        ensure!(fits, Value, "expand: cannot expand {} to {}", tuple(self.shape()), tuple(shape));
        let ones = std::iter::repeat_n(Dim::Fixed(1), shape.len() - self.rank());
        self.apply(Op::Reshape(ones.chain(self.shape().iter().cloned()).collect()))?.apply(Op::Expand(shape.into()))
    }

    /// Keeps `start..end` of one axis.
    pub fn narrow(&self, axis: usize, start: Dim, end: Dim) -> Result<UOp> {
        let mut ranges: Vec<_> = self.shape().iter().map(|size| (Dim::Fixed(0), size.clone())).collect();
        ranges[axis] = (start, end);
        self.apply(Op::Shrink(ranges))
    }

    /// Adds zeros to one axis.
    pub fn pad_axis(&self, axis: usize, before: Dim, after: Dim) -> Result<UOp> {
        let mut widths = vec![(Dim::Fixed(0), Dim::Fixed(0)); self.rank()];
        widths[axis] = (before, after);
        self.apply(Op::Pad(widths))
    }

    /// Its row-major elements, read through a view.
    pub fn view(&self, view: View) -> Result<UOp> {
        self.apply(Op::View(Arc::new(view)))
    }

    /// Combines along the axes, and drops them.
    pub fn reduce(&self, op: BinaryOp, axes: impl IntoIterator<Item = usize>) -> Result<UOp> {
        let mut axes: Axes = axes.into_iter().collect();
        axes.sort_unstable();
        self.apply(Op::Reduce(op, axes))
    }

    /// Puts back, with size 1, the sorted axes that a reduction dropped.
    pub(crate) fn keep_dims(&self, axes: &[usize]) -> Result<UOp> {
        let mut shape: Shape = self.shape().into();
        axes.iter().for_each(|&axis| shape.insert(axis, Dim::Fixed(1)));
        self.apply(Op::Reshape(shape))
    }
}
