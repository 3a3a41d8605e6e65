//! The composed operations that autodiff and the Rust API need. The rest of the vocabulary is composed in Python.

pub mod attention;
mod dequantize;
mod loops;
mod softmax;
mod write;

pub use dequantize::dequantized;
pub use loops::OpenLoop;
pub use softmax::softmax;
pub use write::{replay, steps_between, write_through};

use crate::dtype::DType;
use crate::error::{Result, ensure, tuple};
use crate::graph::{Op, Shape, UOp, Window};
use crate::scalar::BinaryOp;
use crate::sym::Dim;

/// Sums in the accumulator dtype, and rounds once.
pub fn sum(x: &UOp, axes: impl IntoIterator<Item = usize>) -> Result<UOp> {
    x.cast(x.dtype().accumulator())?.reduce(BinaryOp::Add, axes)?.cast(x.dtype())
}

/// NumPy's `matmul`. It accumulates in `dtype` if that is given, and then returns that dtype.
pub fn matmul(a: &UOp, b: &UOp, dtype: Option<DType>) -> Result<UOp> {
    let shapes = || format!("{} by {}", tuple(a.shape()), tuple(b.shape()));
    ensure!(a.rank() > 0 && b.rank() > 0, Value, "matmul: cannot multiply {}: both need an axis", shapes());
    let (a_inner, b_inner) = (&a.shape()[a.rank() - 1], &b.shape()[b.rank().saturating_sub(2)]);
    ensure!(a_inner == b_inner, Value, "matmul: cannot multiply {}: {a_inner} != {b_inner}", shapes());
    for (x, y) in a.shape().iter().rev().zip(b.shape().iter().rev()).skip(2) {
        ensure!(
            x == y || x.is(1) || y.is(1),
            Value,
            "matmul: cannot multiply {}: the batch sizes {x} and {y} differ",
            shapes()
        );
    }
    let result = dtype.unwrap_or(a.dtype().promote(b.dtype()));
    let accumulator = dtype.unwrap_or(result.accumulator());
    let (mut left, mut right) = (a.cast(accumulator)?, b.cast(accumulator)?);
    if b.rank() > 1 {
        let last = b.rank() - 1;
        right = right.permute((0..last - 1).chain([last, last - 1]))?;
        if a.rank() > 1 {
            (left, right) = (left.keep_dims(&[a.rank() - 1])?, right.keep_dims(&[last - 1])?);
        }
    }
    let product = left.mul(right)?;
    product.reduce(BinaryOp::Add, [product.rank() - 1])?.cast(result)
}

/// The sums of a convolution. `x` is `(batch, group, 1, *channels, *space)`, and `filters` are
/// `(group, output, *channels, *kernel)`. The result is `(batch, group, output, *positions)`.
pub fn correlate(x: &UOp, filters: &UOp, strides: &[i64], dilations: &[i64]) -> Result<UOp> {
    let (rank, first) = (strides.len(), x.rank() - strides.len());
    let window = |at: usize| {
        Ok(Window {
            axis: first + at,
            size: filters.shape()[first - 1 + at].value()?,
            stride: strides[at],
            dilation: dilations[at],
        })
    };
    let windows = x.apply(Op::Window((0..rank).map(window).collect::<Result<_>>()?))?;
    let product = windows.mul(filters.keep_dims(&Vec::from_iter(first - 1..first - 1 + rank))?)?;
    product.reduce(BinaryOp::Add, (3..first).chain(x.rank()..x.rank() + rank))
}

/// Where each element is this maximum or minimum, which is NaN if any element is.
pub fn attains(x: &UOp, extreme: &UOp) -> Result<UOp> {
    let is_equal = UOp::binary(BinaryOp::CmpEq, x, extreme)?;
    if x.dtype().is_float() { is_equal.or(UOp::binary(BinaryOp::CmpNe, x, x)?) } else { Ok(is_equal) }
}

/// The first index along an axis of its maximum or its minimum.
pub fn first_extreme(x: &UOp, op: BinaryOp, axis: usize) -> Result<UOp> {
    let (hits, size) = (attains(x, &x.reduce(op, [axis])?.keep_dims(&[axis])?)?, &x.shape()[axis]);
    let positions = UOp::positions(size)?.keep_dims(&Vec::from_iter(1..x.rank() - axis))?;
    UOp::select(hits, positions, UOp::from_dim(size)?)?.reduce(BinaryOp::Min, [axis])
}

/// Each element's row-major position counted from 1. Once this has been moved or gathered, subtracting 1 gives the
/// position that each element came from, or -1 where it is padding or its index was out of range.
pub fn ordinals(shape: &[Dim]) -> Result<UOp> {
    let end = &Dim::product(shape) + &Dim::Fixed(1);
    UOp::positions(&end)?.narrow(0, Dim::Fixed(1), end)?.reshape(shape)
}

/// The row-major position from which each element of a `Sort` comes.
pub fn sorted_positions(x: &UOp, descending: bool) -> Result<UOp> {
    let all = UOp::positions(&x.numel())?.reshape(x.shape())?;
    all.sub(UOp::positions(&x.shape()[x.rank() - 1])?)?.add(x.apply(Op::Argsort { descending })?)
}

/// The adjoint of `Gather`: zeros of the table's shape, with the rows added at the indices.
pub fn add_at(table: &[Dim], indices: &[UOp], rows: &UOp) -> Result<UOp> {
    let (indexed, rest) = table.split_at(indices.len());
    let flat = |first: Dim| -> Shape { [first].iter().chain(rest).cloned().collect() };
    let count = indices[0].numel();
    let index = flat_index(indexed, indices)?.reshape(std::slice::from_ref(&count))?;
    let updates = rows.cast(rows.dtype().accumulator())?.reshape(&flat(count))?;
    let zeros =
        UOp::constant(crate::scalar::Number::Int(0), updates.dtype())?.broadcast_to(&flat(Dim::product(indexed)))?;
    UOp::new(Op::Scatter(Some(BinaryOp::Add)), &[zeros, index, updates])?.reshape(table)?.cast(rows.dtype())
}

/// An index in a whole signed lane. One that is too large for that becomes negative, and so stays out of range.
pub fn signed(index: &UOp) -> Result<UOp> {
    index.cast(if index.dtype().size() == 8 { DType::Int64 } else { index.dtype().promote(DType::Int32) })
}

/// Undoes a `Permute` by this order.
pub fn unpermuted(x: &UOp, order: &[usize]) -> Result<UOp> {
    x.permute((0..order.len()).filter_map(|axis| order.iter().position(|&from| from == axis)))
}

/// The row-major position of each index in `shape`, or one out of range where any of its parts is.
pub fn flat_index(shape: &[Dim], indices: &[UOp]) -> Result<UOp> {
    if let [only] = indices {
        return Ok(only.clone());
    }
    let dtype = UOp::positions(&Dim::product(shape))?.dtype();
    let (mut position, mut valid) =
        (indices[0].cast(dtype)?.const_like(0)?, indices[0].cast(DType::Bool)?.const_like(1)?);
    for (index, size) in indices.iter().zip(shape) {
        let (size, wide) = (UOp::from_dim(size)?, signed(index)?);
        valid = valid.and(UOp::binary(BinaryOp::CmpLe, 0, &wide)?)?.and(wide.less(&size)?)?;
        position = position.mul(size)?.add(index.cast(dtype)?)?;
    }
    UOp::select(valid, position, -1)
}
