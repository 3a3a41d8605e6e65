//! The movement operations, each as a change to a view.

use super::{Ints, Ranges, View};
use crate::error::{Result, ensure, tuple};

pub(crate) fn is_permutation(order: &[usize], rank: usize) -> bool {
    order.len() == rank && (0..rank).all(|axis| order.contains(&axis))
}

/// The order that puts these axes last, and leaves the others as they are.
pub(crate) fn with_axes_last(axes: &[usize], rank: usize) -> Vec<usize> {
    (0..rank).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect()
}

impl View {
    /// The same elements in the same order under another shape, or `None` if no single view reads them so.
    pub fn reshape(&self, shape: &[i64]) -> Result<Option<View>> {
        let outer = View::create(shape, None, 0, None)?;
        ensure!(outer.size() == self.size(), Value, "reshape: cannot view {} as {}", tuple(&self.shape), tuple(shape));
        Ok(self.compose(&outer).ok())
    }

    /// With its axes in this order.
    pub fn permute(&self, order: &[usize]) -> Result<View> {
        ensure!(
            is_permutation(order, self.rank()),
            Value,
            "permute: {} does not order {} axes",
            tuple(order),
            self.rank()
        );
        Ok(self.select(order))
    }

    /// Repeats axes of size 1.
    pub fn expand(&self, shape: &[i64]) -> Result<View> {
        let fits = shape.len() == self.rank() && self.shape.iter().zip(shape).all(|(old, new)| old == new || *old == 1);
        ensure!(fits, Value, "expand: cannot expand {} to {}", tuple(&self.shape), tuple(shape));
        let mask: Ranges = (0..self.rank())
            .map(|axis| match self.valid(axis) {
                (0, 1) if self.shape[axis] == 1 => (0, shape[axis]),
                valid => valid,
            })
            .collect();
        View::create(shape, Some(&self.strides), self.offset, Some(&mask))
    }

    /// Adds masked-out indices before and after each axis.
    pub fn pad(&self, widths: &[(i64, i64)]) -> Result<View> {
        let fits = widths.len() == self.rank() && widths.iter().all(|&(before, after)| before >= 0 && after >= 0);
        ensure!(fits, Value, "pad: cannot pad {} by {widths:?}", tuple(&self.shape));
        let grown = |(size, (before, after)): (&i64, &(i64, i64))| (-before, size.saturating_add(*after));
        self.reframe(&self.shape.iter().zip(widths).map(grown).collect::<Ranges>())
    }

    /// Keeps a single index of each axis along which nothing varies.
    pub(crate) fn distinct(&self) -> Result<View> {
        let ranges = (0..self.rank()).map(|axis| (0, if self.varies(axis) { self.shape()[axis] } else { 1 }));
        self.shrink(&ranges.collect::<Vec<_>>())
    }

    /// Keeps a range of each axis.
    pub fn shrink(&self, ranges: &[(i64, i64)]) -> Result<View> {
        let inside = |(size, &(start, end)): (&i64, &(i64, i64))| 0 <= start && start <= end && end <= *size;
        let fits = ranges.len() == self.rank() && self.shape.iter().zip(ranges).all(inside);
        ensure!(fits, Value, "shrink: cannot shrink {} to {ranges:?}", tuple(&self.shape));
        self.reframe(ranges)
    }

    /// Moves each axis's ends, inwards or outwards.
    fn reframe(&self, ranges: &[(i64, i64)]) -> Result<View> {
        let (mut shape, mut mask, mut offset) = (Ints::new(), Ranges::new(), self.offset);
        for (axis, &(start, end)) in ranges.iter().enumerate() {
            let valid = self.valid(axis);
            shape.push(end.saturating_sub(start));
            mask.push((valid.0.saturating_sub(start), valid.1.saturating_sub(start)));
            offset = offset.saturating_add(start.saturating_mul(self.strides[axis]));
        }
        View::create(&shape, Some(&self.strides), offset, Some(&mask))
    }

    /// Reversed along these axes.
    pub fn flip(&self, axes: &[usize]) -> Result<View> {
        ensure!(
            axes.iter().all(|&axis| axis < self.rank()),
            Value,
            "flip: {} lacks an axis of {}",
            tuple(&self.shape),
            tuple(axes)
        );
        let (mut strides, mut offset, mut mask) = (self.strides.clone(), self.offset, self.valid_box());
        for &axis in axes {
            let size = self.shape[axis];
            offset += (size - 1) * strides[axis];
            strides[axis] = -strides[axis];
            mask[axis] = (size - mask[axis].1, size - mask[axis].0);
        }
        Ok(View::new(self.shape.clone(), strides, offset, Some(mask)))
    }
}
