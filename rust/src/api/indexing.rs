//! Indexing with integers, ranges and tensors.

use super::Tensor;
use crate::error::{Result, ensure, tuple};
use std::ops::{Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

/// What picks from one axis. A negative number counts from the end.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Index {
    /// One slice, and the axis is dropped.
    At(i128),
    /// From the first up to the second, which is left out. `None` is the axis's own end.
    Range(i128, Option<i128>),
    /// As [`Tensor::gather`].
    Gather(Tensor),
}

impl From<&Tensor> for Index {
    fn from(indices: &Tensor) -> Index {
        Index::Gather(indices.clone())
    }
}

impl From<RangeFull> for Index {
    fn from(_: RangeFull) -> Index {
        Index::Range(0, None)
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Index {
            fn from(at: $integer) -> Index {
                Index::At(at as i128)
            }
        }

        integers!(@ranges $integer, Range, RangeFrom, RangeTo, RangeInclusive, RangeToInclusive);
    )*};
    (@ranges $integer:ty, $($range:ident),*) => {$(
        impl From<$range<$integer>> for Index {
            fn from(range: $range<$integer>) -> Index {
                let start = if let Bound::Included(&start) = range.start_bound() { start as i128 } else { 0 };
                Index::Range(start, match range.end_bound() {
                    Bound::Excluded(&end) => Some(end as i128),
                    Bound::Included(&last) => Some(last as i128 + 1).filter(|&end| end != 0),
                    Bound::Unbounded => None,
                })
            }
        }
    )*};
}

integers!(i32, i64, isize, usize);

/// An [`Index`] for the first axis, or a tuple or a `Vec` of them for the first few.
pub trait Indices {
    /// One for each axis, from the first.
    fn listed(self) -> Vec<Index>;
}

impl<T: Into<Index>> Indices for T {
    fn listed(self) -> Vec<Index> {
        vec![self.into()]
    }
}

impl Indices for Vec<Index> {
    fn listed(self) -> Vec<Index> {
        self
    }
}

macro_rules! tuples {
    ($(($($kind:ident $at:tt),*)),*) => {$(
        impl<$($kind: Into<Index>),*> Indices for ($($kind,)*) {
            fn listed(self) -> Vec<Index> {
                vec![$(self.$at.into()),*]
            }
        }
    )*};
}

tuples!((A 0), (A 0, B 1), (A 0, B 1, C 2), (A 0, B 1, C 2, D 3), (A 0, B 1, C 2, D 3, E 4), (A 0, B 1, C 2, D 3, E 4, F 5));

impl Tensor {
    /// Picks from each of the first axes in turn. A number or a range that leaves its axis is an error.
    ///
    /// ```
    /// use rgtensor::{Device, Tensor};
    ///
    /// let x = Tensor::from_slice(&[0, 1, 2, 3, 4, 5], &[2, 3], Device::CPU)?;
    /// assert_eq!(x.index((-1, 1..))?.to_vec::<i32>()?, [4, 5]);
    /// let columns = Tensor::from_slice(&[2, 0], &[2], Device::CPU)?;
    /// assert_eq!(x.index((.., &columns))?.to_vec::<i32>()?, [2, 0, 5, 3]);
    /// # Ok::<(), rgtensor::Error>(())
    /// ```
    pub fn index(&self, indices: impl Indices) -> Result<Tensor> {
        let (indices, shape) = (indices.listed(), self.shape());
        ensure!(
            indices.len() <= shape.len(),
            Index,
            "{} indices are too many for the shape {}",
            indices.len(),
            tuple(&shape)
        );
        // From the last, so that the earlier axes keep their numbers.
        indices.iter().enumerate().rev().try_fold(self.clone(), |x, (axis, index)| {
            let size = shape[axis] as i128;
            let place = |at: i128| if at < 0 { at + size } else { at };
            match *index {
                Index::At(at) => {
                    ensure!(
                        (-size..size).contains(&at),
                        Index,
                        "index {at} is out of bounds for axis {axis} with size {size}"
                    );
                    let mut rest = x.shape();
                    rest.remove(axis);
                    x.slice(axis, place(at) as usize..place(at) as usize + 1)?.reshape(&rest)
                }
                Index::Range(first, last) => {
                    let (last, start, end) = (last.unwrap_or(size), place(first), last.map_or(size, place));
                    let fits = 0 <= start && start <= end && end <= size;
                    ensure!(fits, Index, "the range {first}..{last} is out of bounds for axis {axis} with size {size}");
                    x.slice(axis, start as usize..end as usize)
                }
                Index::Gather(ref indices) => x.gather(axis, indices),
            }
        })
    }
}
