//! The multiply-add loop of a contraction, on tiles of the result that stay in registers.
//!
//! One operand is packed, so that its columns fill vectors. The other is read where it lies, an element at a time,
//! through tables of row and depth offsets. So a convolution's windows are never copied out.

use crate::cpu::isa::{Entry, Routine, entry, prefetch};
use crate::cpu::vector::Float;
use crate::scalar::{BinaryOp, Lane};
use pulp::Simd;
use std::marker::PhantomData;

/// With four vectors a row that is 24 accumulators of 32 registers, and with two it is 12 of 16.
pub const ROWS: usize = 6;

/// `result[row][column] = Σ_k direct[row_offsets[row] + depth_offsets[k]] * packed[k][column]`
pub struct Product {
    pub direct: usize,
    pub row_offsets: *const [i64],
    pub depth_offsets: *const [i64],
    pub packed: usize,
    /// Vectors in a row of `packed`, and of `result`.
    pub vectors: usize,
    /// Vectors in a row of a register tile.
    pub tile_vectors: usize,
    /// In vectors, the step from one depth to the next in `packed`, and from one register tile's columns to the next.
    pub packed_steps: (usize, usize),
    /// It has room for a multiple of `ROWS` rows.
    pub result: usize,
    /// Whether to add to the result.
    pub continues: bool,
}

pub fn multiplier(lane: Lane) -> Entry<Product> {
    if lane == Lane::F32 { entry::<Multiply<f32>>() } else { entry::<Multiply<f64>>() }
}

struct Multiply<T>(PhantomData<T>);

impl<T: Float> Routine for Multiply<T> {
    type Args = Product;

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, product: &Product) {
        // SAFETY: the tables outlive the call, and the tiles partition the result.
        unsafe {
            for (panel, offsets) in (&*product.row_offsets).chunks(ROWS).enumerate() {
                // Rows past the end repeat the last, and their results are ignored.
                let mut rows = [product.direct as *const T; ROWS];
                for (at, row) in rows.iter_mut().enumerate() {
                    *row = row.wrapping_offset(offsets[at.min(offsets.len() - 1)] as isize);
                }
                for (number, first) in (0..product.vectors).step_by(product.tile_vectors).enumerate() {
                    let packed = (product.packed as *const T::Vector<S>).add(number * product.packed_steps.1);
                    let result = (product.result as *mut T::Vector<S>).add(panel * ROWS * product.vectors + first);
                    match product.tile_vectors.min(product.vectors - first) {
                        1 => tile::<S, T, 1>(simd, product, rows, packed, result),
                        2 => tile::<S, T, 2>(simd, product, rows, packed, result),
                        3 => tile::<S, T, 3>(simd, product, rows, packed, result),
                        _ => tile::<S, T, 4>(simd, product, rows, packed, result),
                    }
                }
            }
        }
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices are what keeps the sums in registers")]
unsafe fn tile<S: Simd, T: Float, const WIDE: usize>(
    simd: S,
    product: &Product,
    rows: [*const T; ROWS],
    mut packed: *const T::Vector<S>,
    result: *mut T::Vector<S>,
) {
    let (row_step, depth_step) = (product.vectors, product.packed_steps.0);
    // SAFETY: the offsets stay inside the direct operand, and the other two are scratch memory of whole tiles.
    unsafe {
        let mut sums = [[T::splat(simd, T::default()); WIDE]; ROWS];
        for row in 0..ROWS {
            for line in 0..(WIDE * size_of::<T::Vector<S>>()).div_ceil(64) {
                prefetch(result.add(row * row_step) as usize + 64 * line);
            }
        }
        let (fours, rest) = (*product.depth_offsets).as_chunks::<4>();
        for four in fours {
            for &depth in four {
                step::<S, T, WIDE>(simd, &mut sums, rows, depth, packed);
                packed = packed.wrapping_add(depth_step);
            }
        }
        for &depth in rest {
            step::<S, T, WIDE>(simd, &mut sums, rows, depth, packed);
            packed = packed.wrapping_add(depth_step);
        }
        if product.continues {
            for row in 0..ROWS {
                for column in 0..WIDE {
                    sums[row][column] =
                        T::combine(simd, BinaryOp::Add, sums[row][column], *result.add(row * row_step + column));
                }
            }
        }
        for row in 0..ROWS {
            result.add(row * row_step).cast::<[T::Vector<S>; WIDE]>().write(sums[row]);
        }
    }
}

#[inline(always)]
unsafe fn step<S: Simd, T: Float, const WIDE: usize>(
    simd: S,
    sums: &mut [[T::Vector<S>; WIDE]; ROWS],
    rows: [*const T; ROWS],
    depth: i64,
    packed: *const T::Vector<S>,
) {
    // SAFETY: the caller vouches for this depth in both operands.
    unsafe {
        let columns = packed.cast::<[T::Vector<S>; WIDE]>().read();
        for row in 0..ROWS {
            let factor = T::splat(simd, *rows[row].wrapping_offset(depth as isize));
            for column in 0..WIDE {
                sums[row][column] = T::mul_add(simd, factor, columns[column], sums[row][column]);
            }
        }
    }
}
