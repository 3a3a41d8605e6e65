//! The shapes and strides of arrays, which are always fixed.

use crate::graph::MAX_RANK;
use crate::view::MAX_ELEMENTS;
use smallvec::SmallVec;

/// One number for each axis. It is small, since moving a large value would cost more than most work here does.
pub type Sizes = SmallVec<[i64; 4]>;

/// Row-major strides.
#[inline]
pub fn strides_for(sizes: &[i64]) -> Sizes {
    let (mut strides, mut next) = (Sizes::from_elem(0, sizes.len()), 1i64);
    for (stride, &size) in strides.iter_mut().zip(sizes).rev() {
        (*stride, next) = (next, next.saturating_mul(size));
    }
    strides
}

#[inline]
pub fn count_of(sizes: &[i64]) -> i64 {
    sizes.iter().fold(1, |count: i64, &size| count.saturating_mul(size))
}

/// Whether a node could have this shape.
pub fn is_within_limits(sizes: &[i64]) -> bool {
    let elements = sizes.iter().fold(1, |count: i64, &size| count.saturating_mul(size.max(1)));
    sizes.len() <= MAX_RANK && elements <= MAX_ELEMENTS
}

/// Adds the shape to those that have been broadcast together, unless it does not suit them.
pub fn broadcast_with(common: &mut Sizes, sizes: &[i64]) -> Option<()> {
    if common.is_empty() {
        sizes.iter().for_each(|&size| common.push(size));
        return Some(());
    }
    if common.iter().eq(sizes) {
        return Some(());
    }
    common.insert_from_slice(0, &sizes[..sizes.len().saturating_sub(common.len())]);
    for (size, &other) in common.iter_mut().rev().zip(sizes.iter().rev()) {
        *size = if *size == 1 { other } else { Some(*size).filter(|&size| other == size || other == 1)? };
    }
    Some(())
}
