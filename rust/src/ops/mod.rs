//! The composed operations that the crate itself needs. The rest of the vocabulary is composed in Python.

pub mod attention;
mod dequantize;
mod loops;
mod positions;
mod softmax;
mod write;

pub use dequantize::dequantized;
pub use loops::OpenLoop;
pub use positions::{
    add_at, add_rows, flat_index, indices_along, ordinals, read_at, signed, sorted_positions, write_at,
};
pub use softmax::softmax;
pub use write::{reapply, steps_between, undo, write_through};

use crate::dtype::DType;
use crate::error::{Result, ensure, tuple};
use crate::graph::{Op, UOp, Window};
use crate::scalar::BinaryOp;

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
    let is_equal = x.equal(extreme)?;
    if x.dtype().is_float() { is_equal.or(x.differs(x)?) } else { Ok(is_equal) }
}

/// The first index along an axis of its maximum or its minimum.
pub fn first_extreme(x: &UOp, op: BinaryOp, axis: usize) -> Result<UOp> {
    let (hits, size) = (attains(x, &x.reduce(op, [axis])?.keep_dims(&[axis])?)?, &x.shape()[axis]);
    UOp::select(hits, indices_along(x.shape(), axis)?, UOp::from_dim(size)?)?.reduce(BinaryOp::Min, [axis])
}

/// Undoes a `Permute` by this order.
pub fn unpermuted(x: &UOp, order: &[usize]) -> Result<UOp> {
    x.permute((0..order.len()).filter_map(|axis| order.iter().position(|&from| from == axis)))
}
