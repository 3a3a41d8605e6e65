//! Loops that run on strided memory as it lies, with no plan. They serve work that is too small to repay one.

mod bytes;
mod copy;
mod indexed;
mod pointwise;
mod product;
mod random;
mod rows;
mod walk;

pub use copy::copy;
pub use indexed::{are_below, compress, count_true, expand, offsets_at, positions_of_true, put, take};
pub use pointwise::{MAX_OPERANDS, Pointwise};
pub use product::{can_multiply, multiply};
pub use random::{sample, uniforms};
pub use rows::{find_extremes, reduce, scan, search, sort};

use crate::dtype::DType;

/// Elements in host memory. Strides count elements.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    pub address: usize,
    pub dtype: DType,
    pub sizes: &'a [i64],
    pub strides: &'a [i64],
}

impl Strided<'_> {
    pub fn one(address: usize, dtype: DType) -> Strided<'static> {
        Strided { address, dtype, sizes: &[], strides: &[] }
    }

    /// The bytes between neighbours along an axis of a shape that it is broadcast to.
    #[inline]
    fn step(&self, axis: usize, rank: usize) -> isize {
        match (axis + self.sizes.len()).checked_sub(rank) {
            Some(own) if self.sizes[own] != 1 => self.strides[own] as isize * self.dtype.size() as isize,
            _ => 0,
        }
    }

    /// From its lowest byte to just past its highest.
    fn span(&self) -> (usize, usize) {
        let size = self.dtype.size();
        self.sizes.iter().zip(self.strides).fold((self.address, self.address + size), |(low, high), (count, stride)| {
            let reach = ((count - 1).max(0) * stride) as isize * size as isize;
            (low.wrapping_add_signed(reach.min(0)), high.wrapping_add_signed(reach.max(0)))
        })
    }

    pub fn may_overlap(&self, other: &Strided) -> bool {
        let (own, other) = (self.span(), other.span());
        own.0 < other.1 && other.0 < own.1
    }

    /// Whether each index reaches the same bytes in both.
    pub fn is_same(&self, other: &Strided) -> bool {
        (self.address, self.dtype, self.sizes, self.strides) == (other.address, other.dtype, other.sizes, other.strides)
    }
}
