//! Reading and writing elements by their indices, or by their row-major positions.

use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Op, Shape, UOp};
use crate::scalar::{BinaryOp, Number};
use crate::sym::Dim;

/// Each index on one axis of a shape, in a form that broadcasts to that shape.
pub fn indices_along(shape: &[Dim], axis: usize) -> Result<UOp> {
    UOp::positions(&shape[axis])?.keep_dims(&Vec::from_iter(1..shape.len() - axis))
}

fn flattened(x: &UOp) -> Result<UOp> {
    x.reshape(&[x.numel()])
}

/// The table's elements at these positions.
pub fn read_at(table: &UOp, positions: UOp) -> Result<UOp> {
    UOp::new(Op::Gather, &[flattened(table)?, positions])
}

/// The table, with the values in place of its elements at these positions.
pub fn write_at(table: &UOp, positions: &UOp, values: &UOp) -> Result<UOp> {
    UOp::new(Op::Scatter(None), &[flattened(table)?, flattened(positions)?, flattened(values)?])?.reshape(table.shape())
}

/// The adjoint of [`read_at`]: zeros of the table's shape, with the values added at the positions.
pub fn add_at(table: &[Dim], positions: UOp, values: &UOp) -> Result<UOp> {
    add_rows(&[Dim::product(table)], &[positions], values)?.reshape(table)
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
pub fn add_rows(table: &[Dim], indices: &[UOp], rows: &UOp) -> Result<UOp> {
    let (indexed, rest) = table.split_at(indices.len());
    let flat = |first: Dim| -> Shape { [first].iter().chain(rest).cloned().collect() };
    let count = indices[0].numel();
    let index = flat_index(indexed, indices)?.reshape(std::slice::from_ref(&count))?;
    let updates = rows.cast(rows.dtype().accumulator())?.reshape(&flat(count))?;
    let zeros = UOp::constant(Number::Int(0), updates.dtype())?.broadcast_to(&flat(Dim::product(indexed)))?;
    UOp::new(Op::Scatter(Some(BinaryOp::Add)), &[zeros, index, updates])?.reshape(table)?.cast(rows.dtype())
}

/// An index in a whole signed lane. One that is too large for that becomes negative, and so stays out of range.
pub fn signed(index: &UOp) -> Result<UOp> {
    index.cast(if index.dtype().size() == 8 { DType::Int64 } else { index.dtype().promote(DType::Int32) })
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
