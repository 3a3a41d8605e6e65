//! The fewest loops that visit several strided arrays in step.

use super::Strided;
use smallvec::SmallVec;

#[derive(Clone, Copy)]
pub(super) struct Axis<const N: usize> {
    pub size: usize,
    /// In bytes, for each array.
    pub steps: [isize; N],
}

pub(super) struct Walk<const N: usize> {
    /// The innermost loop, and the one around it.
    pub run: Axis<N>,
    pub rows: Axis<N>,
    /// From the inside outwards.
    outer: SmallVec<[Axis<N>; 2]>,
}

impl<const N: usize> Walk<N> {
    /// The arrays, of which there may be fewer than `N`, are broadcast to `sizes`.
    #[inline(always)]
    pub fn new<'a>(sizes: &[i64], arrays: impl Iterator<Item = &'a Strided<'a>> + Clone) -> Self {
        let single = Axis { size: 1, steps: [0; N] };
        let (mut walk, mut count) = (Walk { run: single, rows: single, outer: SmallVec::new() }, 0);
        for (at, &size) in sizes.iter().enumerate().rev().filter(|axis| *axis.1 != 1) {
            let mut axis = Axis { size: size as usize, steps: [0; N] };
            axis.steps.iter_mut().zip(arrays.clone()).for_each(|(step, array)| *step = array.step(at, sizes.len()));
            let last = if count < 2 { &mut walk.run } else { walk.outer.last_mut().unwrap_or(&mut walk.rows) };
            if count > 0 && (0..N).all(|array| axis.steps[array] == last.steps[array] * last.size as isize) {
                last.size *= axis.size;
                continue;
            }
            match count {
                0 => walk.run = axis,
                1 => walk.rows = axis,
                _ => walk.outer.push(axis),
            }
            count += 1;
        }
        walk
    }

    /// Visits the start of each plane that the two inner loops cover, in row-major order.
    #[inline]
    pub fn planes(&self, starts: [usize; N], mut visit: impl FnMut([usize; N])) {
        let count: usize = self.outer.iter().map(|axis| axis.size).product();
        for mut plane in 0..if self.run.size * self.rows.size == 0 { 0 } else { count } {
            let mut addresses = starts;
            for axis in &self.outer {
                addresses = axis.advanced(addresses, plane % axis.size);
                plane /= axis.size;
            }
            visit(addresses);
        }
    }

    /// Visits each element, in row-major order.
    #[inline]
    pub fn elements(&self, starts: [usize; N], mut visit: impl FnMut([usize; N])) {
        self.planes(starts, |plane| {
            for row in (0..self.rows.size).map(|row| self.rows.advanced(plane, row)) {
                (0..self.run.size).for_each(|at| visit(self.run.advanced(row, at)));
            }
        })
    }
}

impl<const N: usize> Axis<N> {
    #[inline]
    pub fn advanced(&self, addresses: [usize; N], by: usize) -> [usize; N] {
        std::array::from_fn(|array| addresses[array].wrapping_add_signed(self.steps[array] * by as isize))
    }
}
