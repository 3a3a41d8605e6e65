//! Lets one plan serve every size up to a capacity.
//!
//! An axis whose size varies gets room for the largest, with its elements at the start and anything after them. The
//! variables are left only as numbers: in masks, where the rest of an axis would show, and in the indices of gathers.

use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{HostCall, NodeMap, Op, Shape, UOp, fixed_shape, rebuild, toposort};
use crate::ops::{indices_along, signed};
use crate::scalar::{BinaryOp, Number};
use crate::sym::{Dim, Variable};
use std::cell::RefCell;

/// How far beneath a reduction its mask may go.
const MAX_MASK_DEPTH: u32 = 8;
/// A loop that may end early has no bound that says much.
const MAX_COUNTED_TRIPS: u64 = 1 << 10;

pub struct Capacity<'a> {
    /// The values of a variable that the plan must serve.
    range: &'a dyn Fn(&Variable) -> (i64, i64),
    /// Each node's form at capacity.
    padded: RefCell<NodeMap<UOp>>,
}

impl<'a> Capacity<'a> {
    pub fn new(range: &'a dyn Fn(&Variable) -> (i64, i64)) -> Self {
        Capacity { range, padded: RefCell::default() }
    }

    fn room(&self, size: &Dim) -> i64 {
        size.bounds_given(&self.range).1.max(0)
    }

    pub fn shape(&self, shape: &[Dim]) -> Shape {
        shape.iter().map(|size| self.room(size).into()).collect()
    }

    /// The roots at capacity. It is an error if they have no such form, as when a call's sizes vary.
    pub fn pad(&self, roots: &[UOp]) -> Result<Vec<UOp>> {
        let leaf = |node: &UOp| {
            let padded = match node.result() {
                _ if !node.has_variable() => node.clone(),
                Some(buffer) if node.op().result_count().is_none() => {
                    let sizes = fixed_shape(&node.sizes()?);
                    resized(UOp::from_buffer(buffer.clone(), node.dtype(), &sizes)?, &self.shape(node.shape()))?
                }
                _ => return Ok(None),
            };
            self.padded.borrow_mut().insert(node.clone(), padded.clone());
            Ok(Some(padded))
        };
        rebuild(roots, leaf, |node, src| {
            let padded = resized(self.rule(node, src)?, &self.shape(node.shape()))?;
            self.padded.borrow_mut().insert(node.clone(), padded.clone());
            Ok(padded)
        })
    }

    /// A node with the right elements at the start of each axis, and any room after them.
    fn rule(&self, node: &UOp, src: &[UOp]) -> Result<UOp> {
        if let Some(value) = node.op().annotated_source().map(|at| &src[at]) {
            let is_placed = value.placement() == node.placement();
            return if is_placed { Ok(value.clone()) } else { value.apply(Op::Copy(node.placement().clone())) };
        }
        let from = node.src().first().map_or(&[][..], UOp::shape);
        let flat = || self.reshaped(&src[0], from, &[Dim::product(from)]);
        match node.op() {
            op @ (Op::Alloc(_) | Op::Param(_) | Op::Arange(..) | Op::Expand(_)) => {
                UOp::new(op.with_dims(&mut |size| Ok(self.room(size).into()))?, src)
            }
            Op::Reshape(to) => self.reshaped(&src[0], from, to),
            Op::Shrink(ranges) => ranges.iter().enumerate().try_fold(src[0].clone(), |x, (axis, (start, end))| {
                shifted(&x, axis, &(&Dim::Fixed(0) - start), self.room(&(end - start)))
            }),
            Op::Pad(widths) => {
                let grown: Vec<_> = (0..from.len()).filter(|&axis| !widths[axis].1.is(0)).collect();
                let clean = self.masked(&node.src()[0], &grown, Number::Int(0))?;
                (0..from.len())
                    .try_fold(clean, |x, axis| shifted(&x, axis, &widths[axis].0, self.room(&node.shape()[axis])))
            }
            Op::Flip(axes) => axes.iter().try_fold(src[0].clone(), |x, &axis| {
                let (room, flipped) = (self.room(&from[axis]), x.apply(Op::Flip([axis][..].into()))?);
                shifted(&flipped, axis, &(&from[axis] - &room.into()), room)
            }),
            Op::View(_) => node.with_sources(&[flat()?]),
            Op::Contract(_) => {
                let flat = |(padded, own): (&UOp, &UOp)| self.reshaped(padded, own.shape(), &[own.numel()]);
                node.with_sources(&src.iter().zip(node.src()).map(flat).collect::<Result<Vec<_>>>()?)
            }
            Op::Update(_) => {
                self.reshaped(&node.with_sources(&[flat()?, src[1].clone()])?, &[Dim::product(from)], from)
            }
            Op::Fold(windows, to) => {
                let positions: Vec<_> = windows.iter().map(|window| window.axis).collect();
                self.masked(&node.src()[0], &positions, Number::Int(0))?
                    .apply(Op::Fold(windows.clone(), self.shape(to)))
            }
            Op::Concat(axis) if node.src().iter().rev().skip(1).any(|piece| piece.shape()[*axis].fixed().is_none()) => {
                let (room, mut start) = (self.room(&node.shape()[*axis]), Dim::Fixed(0));
                let mut joined = shifted(&src[0], *axis, &start, room)?;
                for (before, piece) in node.src().iter().zip(&src[1..]) {
                    start = &start + &before.shape()[*axis];
                    joined =
                        UOp::select(below(&joined, *axis, &start)?, &joined, shifted(piece, *axis, &start, room)?)?;
                }
                Ok(joined)
            }
            Op::Reduce(op, axes) => {
                let neutral = match op {
                    BinaryOp::Add => Number::Int(0),
                    BinaryOp::Mul => Number::Int(1),
                    _ => extreme(node.dtype(), *op == BinaryOp::Min, f64::INFINITY),
                };
                self.masked(&node.src()[0], axes, neutral)?.apply(node.op().clone())
            }
            // The sort is stable, so elements that are as extreme as the filling still come before it.
            Op::Argsort { descending } | Op::Sort { descending } => {
                let last =
                    extreme(node.src()[0].dtype(), !descending, if *descending { f64::INFINITY } else { f64::NAN });
                self.masked(&node.src()[0], &[from.len() - 1], last)?.apply(node.op().clone())
            }
            Op::Gather => {
                let within = |(index, size): (&UOp, &Dim)| match size {
                    Dim::Fixed(_) => Ok(index.clone()),
                    _ => signed(index).and_then(|index| UOp::select(index.less(UOp::from_dim(size)?)?, index, -1)),
                };
                let indices = src[1..].iter().zip(from).map(within);
                node.with_sources(&[Ok(src[0].clone())].into_iter().chain(indices).collect::<Result<Vec<_>>>()?)
            }
            Op::Scatter(_) if node.src()[1].shape()[0].fixed().is_none() => {
                let indices = UOp::select(below(&src[1], 0, &node.src()[1].shape()[0])?, signed(&src[1])?, -1)?;
                node.with_sources(&[src[0].clone(), indices, src[2].clone()])
            }
            Op::Attention { .. } if node.src()[1].shape()[from.len() - 2].fixed().is_none() => {
                self.attention(node, src)
            }
            Op::Loop(body) => {
                UOp::new(Op::Loop(body.with_roots(self.pad(&Vec::from_iter(body.roots().cloned()))?).into()), src)
            }
            Op::HostCall(call) => {
                let has_no_spare_room = |size: &Dim| size.bounds_given(&self.range).0 == self.room(size);
                ensure!(
                    from.iter().chain(&call.shape).all(has_no_spare_room),
                    Unsupported,
                    "a call would see the spare room"
                );
                src[0].apply(Op::HostCall(HostCall { shape: self.shape(&call.shape), run: call.run.clone() }.into()))
            }
            _ => node.with_sources(src),
        }
    }

    /// The spare keys are masked. Their values are cleared too, since even a weight of 0 would pass on a NaN.
    fn attention(&self, node: &UOp, src: &[UOp]) -> Result<UOp> {
        let (rows, columns) = (node.rank() - 2, node.rank() - 1);
        let values = self.masked(&node.src()[2], &[rows], Number::Int(0))?;
        let mask = match node.src().get(3) {
            Some(mask) => self.masked(mask, &[columns], extreme(mask.dtype(), false, f64::INFINITY))?,
            None => {
                let room = &src[1].shape()[rows];
                let is_key = UOp::positions(room)?.less(UOp::from_dim(&node.src()[1].shape()[rows])?)?;
                is_key.broadcast_to(&[&src[0].shape()[..columns], std::slice::from_ref(room)].concat())?
            }
        };
        node.with_sources(&[src[0].clone(), src[1].clone(), values, mask])
    }

    /// The node at capacity, with `fill` in the spare room of these axes.
    fn masked(&self, node: &UOp, axes: &[usize], fill: Number) -> Result<UOp> {
        self.masked_within(node, axes, fill, MAX_MASK_DEPTH)
    }

    fn masked_within(&self, node: &UOp, axes: &[usize], fill: Number, depth: u32) -> Result<UOp> {
        let axes: Vec<_> = axes.iter().copied().filter(|&axis| node.shape()[axis].fixed().is_none()).collect();
        let padded = self.padded.borrow()[node].clone();
        if axes.is_empty() {
            return Ok(padded);
        }
        // Masks go beneath a product and its broadcasts, so that a sum of products stays a contraction.
        let keeps_axes = |source: &UOp| axes.iter().all(|&axis| source.shape().get(axis) == Some(&node.shape()[axis]));
        let beneath = |source: &UOp, axes: &[usize]| self.masked_within(source, axes, fill, depth - 1);
        match (node.op(), node.src()) {
            _ if depth == 0 || node.result().is_some() => {}
            (Op::Detach, [source]) => return beneath(source, &axes),
            (Op::Binary(BinaryOp::Mul), [a, b]) if fill.real() == 0.0 && keeps_axes(a) && keeps_axes(b) => {
                return beneath(a, &axes)?.mul(beneath(b, &axes)?);
            }
            (Op::Permute(order), [source]) => {
                return padded
                    .with_sources(&[beneath(source, &axes.iter().map(|&axis| order[axis]).collect::<Vec<_>>())?]);
            }
            (Op::Expand(_) | Op::Window(_), [source])
                if keeps_axes(source) && padded.op().name() == node.op().name() =>
            {
                return padded.with_sources(&[beneath(source, &axes)?]);
            }
            _ => {}
        }
        let fill = UOp::constant(fill, node.dtype())?;
        axes.iter().try_fold(padded, |x, &axis| UOp::select(below(&x, axis, &node.shape()[axis])?, &x, &fill))
    }

    /// Axes that are merged or split keep their elements first only if no size but the first among them varies.
    fn reshaped(&self, x: &UOp, from: &[Dim], to: &[Dim]) -> Result<UOp> {
        // For each axis that varies, the elements in the axes before it, and their room.
        let breaks = |shape: &[Dim]| -> Vec<(Dim, Dim)> {
            let varying = (0..shape.len()).filter(|&axis| shape[axis].fixed().is_none());
            varying.map(|axis| (Dim::product(&shape[..axis]), Dim::product(&self.shape(&shape[..axis])))).collect()
        };
        let room = self.shape(to);
        if breaks(from) == breaks(to) && x.numel() == Dim::product(&room) {
            return x.reshape(&room);
        }
        let positions = UOp::positions(&Dim::product(&room))?;
        let mut position = UOp::constant(Number::Int(0), positions.dtype())?.broadcast_to(&room)?;
        for (axis, size) in to.iter().enumerate() {
            position = position.mul(UOp::from_dim(size)?)?.add(indices_along(&room, axis)?)?;
        }
        let mut sources = Vec::new();
        for size in from.iter().rev().map(UOp::from_dim) {
            let size = size?;
            sources.push(UOp::binary(BinaryOp::FloorMod, &position, &size)?);
            position = UOp::binary(BinaryOp::FloorDiv, &position, size)?;
        }
        sources.push(x.clone());
        sources.reverse();
        UOp::new(Op::Gather, &sources)
    }
}

/// How many elements are computed for these roots.
pub fn work(roots: &[UOp]) -> Dim {
    let own = |node: &UOp| match node.op() {
        op if op.is_movement() || op.annotated_source().is_some() || node.src().is_empty() => Dim::Fixed(0),
        Op::Dequantize(_) => Dim::Fixed(0),
        Op::Reduce(..) => node.src()[0].numel(),
        // A write costs what it touches.
        Op::Scatter(_) | Op::Update(_) => node.src()[node.src().len() - 1].numel(),
        Op::Attention { .. } | Op::AttentionPart { .. } => {
            &node.src()[0].numel() * &node.src()[1].shape()[node.rank() - 2]
        }
        Op::Loop(body) => {
            &work(&Vec::from_iter(body.roots().cloned())) * &(body.max_trips.min(MAX_COUNTED_TRIPS) as i64).into()
        }
        _ => node.numel(),
    };
    toposort(roots, |node| node.src()).into_iter().fold(Dim::Fixed(0), |sum, node| &sum + &own(node))
}

/// The least or the greatest value of a dtype. `float` is the size of a float's.
fn extreme(dtype: DType, is_greatest: bool, float: f64) -> Number {
    match dtype.int_range() {
        _ if dtype == DType::Bool => Number::Bool(is_greatest),
        Some((least, greatest)) => Number::Int(if is_greatest { greatest } else { least }),
        None => Number::Float(if is_greatest { float } else { -float }),
    }
}

/// Whether each index of `x` on this axis is less than `end`.
fn below(x: &UOp, axis: usize, end: &Dim) -> Result<UOp> {
    indices_along(x.shape(), axis)?.less(UOp::from_dim(end)?)
}

/// Moves the elements later along an axis, which then has `len` places. Zeros come in at the ends.
fn shifted(x: &UOp, axis: usize, by: &Dim, len: i64) -> Result<UOp> {
    let Some(by) = by.fixed() else {
        let indices = UOp::positions(&len.into())?.sub(UOp::from_dim(by)?)?;
        return UOp::new(Op::Gather, &[x.move_axis(axis, 0)?, indices])?.move_axis(0, axis);
    };
    let (start, after) = ((-by).max(0), (len - by - x.sizes()?[axis]).max(0));
    x.pad_axis(axis, by.max(0).into(), after.into())?.narrow(axis, start.into(), (start + len).into())
}

fn resized(x: UOp, shape: &[Dim]) -> Result<UOp> {
    shape.iter().enumerate().try_fold(x, |x, (axis, len)| shifted(&x, axis, &Dim::Fixed(0), len.value()?))
}
