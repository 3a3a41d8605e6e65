//! Strided, masked views of a flat array, and their algebra.
//!
//! Each movement gives another [`View`]. Two compose into one unless the result would have no strides.
//!
//! ```
//! use rgtensor::view::View;
//!
//! let part = View::create(&[4, 6], None, 0, None)?.shrink(&[(1, 3), (0, 3)])?;
//! assert_eq!((part.shape(), part.strides(), part.offset()), (&[2, 3][..], &[6, 1][..], 6));
//! assert!(part.compose(&View::create(&[6], None, 0, None)?).is_err());
//! # Ok::<(), rgtensor::Error>(())
//! ```

mod compose;
mod merge;
mod movement;
#[cfg(test)]
mod tests;

pub use compose::Obstacle;
pub use merge::{MergedDim, merge_dims};
pub(crate) use movement::{is_permutation, with_axes_last};

use crate::error::{Result, ensure, tuple};
use smallvec::{SmallVec, smallvec};

/// One number for each axis.
pub type Ints = SmallVec<[i64; 6]>;
/// A half-open range for each axis.
pub type Ranges = SmallVec<[(i64, i64); 6]>;

/// The most elements a shape may have, and the farthest a view may reach. It leaves room for byte counts in an `i64`.
pub const MAX_ELEMENTS: i64 = 1 << 56;

/// Maps an index to `offset + Σ index[axis] * strides[axis]`, or to nothing (a zero) outside the mask.
///
/// Views have one canonical form, so two that map alike are equal:
/// - the mask is the tight box of valid indices, and absent when that is all of them;
/// - an axis with one valid index has stride 0, its share folded into the offset;
/// - a view with nothing valid has zero strides and offset, and `(0, 0)` on every axis;
/// - a shape without elements has zero strides and offset, no mask, and is contiguous.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    shape: Ints,
    strides: Ints,
    offset: i64,
    mask: Option<Ranges>,
}

/// Row-major strides.
pub fn strides_for(shape: &[i64]) -> Ints {
    let mut strides: Ints = smallvec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis]);
    }
    strides
}

impl View {
    /// Checks the parts and puts them in canonical form. Strides default to row-major.
    pub fn create(shape: &[i64], strides: Option<&[i64]>, offset: i64, mask: Option<&[(i64, i64)]>) -> Result<View> {
        let elements = shape.iter().fold(1i64, |product, &size| product.saturating_mul(size.max(1)));
        ensure!(shape.iter().all(|&size| size >= 0), Value, "view: negative size in {}", tuple(shape));
        ensure!(elements <= MAX_ELEMENTS, Value, "view: {} has too many elements", tuple(shape));
        let strides = strides.map_or_else(|| strides_for(shape), Ints::from_slice);
        ensure!(
            strides.len() == shape.len() && mask.is_none_or(|mask| mask.len() == shape.len()),
            Value,
            "view: the strides and mask need one entry for each axis of {}",
            tuple(shape)
        );
        let reach = shape.iter().zip(&strides).fold(offset.saturating_abs(), |reach, (size, stride)| {
            reach.saturating_add(stride.saturating_abs().saturating_mul((size - 1).max(0)))
        });
        ensure!(reach <= MAX_ELEMENTS, Value, "view: strides {} and offset {offset} reach too far", tuple(&strides));
        Ok(View::new(shape.into(), strides, offset, mask.map(Ranges::from_slice)))
    }

    /// As [`View::create`], for parts known to be well formed.
    pub(crate) fn new(shape: Ints, mut strides: Ints, mut offset: i64, mut mask: Option<Ranges>) -> View {
        let rank = shape.len();
        if shape.contains(&0) {
            return View { shape, strides: smallvec![0; rank], offset: 0, mask: None };
        }
        let mut full = true;
        for axis in 0..rank {
            let mut valid = (0, shape[axis]);
            if let Some(mask) = &mut mask {
                valid = (mask[axis].0.max(0), mask[axis].1.min(shape[axis]));
                mask[axis] = valid;
            }
            if valid.0 >= valid.1 {
                return View { shape, strides: smallvec![0; rank], offset: 0, mask: Some(smallvec![(0, 0); rank]) };
            }
            if valid.1 - valid.0 == 1 {
                offset += valid.0 * std::mem::take(&mut strides[axis]);
            }
            full &= valid == (0, shape[axis]);
        }
        View { shape, strides, offset, mask: mask.filter(|_| !full) }
    }

    pub(crate) fn contiguous(shape: &[i64]) -> View {
        View::new(shape.into(), strides_for(shape), 0, None)
    }

    /// Reads element 0 at every index.
    pub(crate) fn uniform(shape: &[i64]) -> View {
        View::new(shape.into(), smallvec![0; shape.len()], 0, None)
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    /// The step of each axis, in elements.
    pub fn strides(&self) -> &[i64] {
        &self.strides
    }

    /// The position that index 0 on every axis would have.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Each axis's valid range, unless all indices are valid.
    pub fn mask(&self) -> Option<&[(i64, i64)]> {
        self.mask.as_deref()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of indices.
    pub fn size(&self) -> i64 {
        self.shape.iter().product()
    }

    /// Whether it reads from position 0 in row-major order.
    pub fn is_contiguous(&self) -> bool {
        *self == View::contiguous(&self.shape)
    }

    /// The valid indices along an axis.
    pub(crate) fn valid(&self, axis: usize) -> (i64, i64) {
        self.mask.as_ref().map_or((0, self.shape[axis]), |mask| mask[axis])
    }

    fn valid_box(&self) -> Ranges {
        (0..self.rank()).map(|axis| self.valid(axis)).collect()
    }

    /// The number of indices inside the mask.
    pub(crate) fn valid_count(&self) -> i64 {
        self.valid_box().iter().map(|(start, end)| end - start).product()
    }

    /// Whether moving along an axis can change what is read.
    pub(crate) fn varies(&self, axis: usize) -> bool {
        self.strides[axis] != 0 || self.valid(axis) != (0, self.shape[axis])
    }

    /// The least and greatest position read, if any is.
    pub fn span(&self) -> Option<(i64, i64)> {
        (self.valid_count() > 0).then(|| compose::range_over(&self.valid_box(), &self.strides, self.offset))
    }

    /// Whether it reads each of the positions `0..len` exactly once, and has no mask.
    pub(crate) fn is_bijection(&self, len: i64) -> bool {
        let mut axes: Ranges =
            self.strides.iter().zip(&self.shape).map(|(stride, &size)| (stride.abs(), size)).collect();
        axes.retain(|axis| axis.1 != 1);
        axes.sort_unstable();
        let covered = axes.iter().try_fold(1, |covered, &(stride, size)| (stride == covered).then(|| covered * size));
        self.mask.is_none() && covered == Some(len) && self.span() == Some((0, len - 1))
    }

    /// Whether each axis steps over all that the shorter-stepping ones reach, so that no position is read twice, and
    /// there is no mask.
    pub fn is_injective(&self) -> bool {
        let mut axes = self.by_stride((0..self.rank()).filter(|&axis| self.shape[axis] > 1)).into_iter().rev();
        let reach = axes.try_fold(0, |reach, axis| {
            let stride = self.strides[axis].abs();
            (stride > reach).then(|| reach + stride * (self.shape[axis] - 1))
        });
        self.mask.is_none() && (reach.is_some() || self.size() == 0)
    }

    /// The position that an index reads.
    pub fn position(&self, index: &[i64]) -> Option<i64> {
        index.iter().enumerate().try_fold(self.offset, |position, (axis, &at)| {
            let (start, end) = self.valid(axis);
            (start..end).contains(&at).then(|| position + at * self.strides[axis])
        })
    }

    /// Sorts axes so that the shortest steps come last. Broadcast axes come first.
    pub(crate) fn by_stride(&self, axes: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut axes: Vec<_> = axes.into_iter().collect();
        axes.sort_by_key(|&axis| (self.strides[axis] != 0, -self.strides[axis].abs(), self.shape[axis]));
        axes
    }

    /// The same view over only these axes, in this order, with the others held at index 0.
    pub(crate) fn select(&self, axes: &[usize]) -> View {
        View::new(
            axes.iter().map(|&axis| self.shape[axis]).collect(),
            axes.iter().map(|&axis| self.strides[axis]).collect(),
            self.offset,
            self.mask.as_ref().map(|mask| axes.iter().map(|&axis| mask[axis]).collect()),
        )
    }
}
