//! The multiply-add loop of a contraction, on tiles of the result that stay in registers.
//!
//! One operand is packed, so that its columns fill vectors. The other is read where it lies, an element at a time,
//! through tables of row and depth offsets. So a convolution's windows are never copied out.

use super::isa::{Entry, Routine, entry};
use crate::scalar::Lane;
use pulp::Simd;
use std::marker::PhantomData;

/// With four vectors a row that is 24 accumulators of 32 registers, and with two it is 12 of 16.
pub(super) const ROWS: usize = 6;

/// `result[row][column] = Σ_k direct[row_offsets[row] + depth_offsets[k]] * packed[k][column]`
pub(super) struct Product {
    pub direct: usize,
    /// A multiple of `ROWS` of them.
    pub row_offsets: *const [i64],
    pub depth_offsets: *const [i64],
    pub packed: usize,
    /// Vectors in a row of `packed`, and of `result`.
    pub vectors: usize,
    /// Vectors in a row of a register tile.
    pub tile_vectors: usize,
    /// In vectors, the step from one depth to the next in `packed`, and from one register tile's columns to the next.
    pub packed_steps: (usize, usize),
    pub result: usize,
    /// Whether to add to the result.
    pub continues: bool,
}

pub(super) fn multiplier(lane: Lane) -> Entry<Product> {
    if lane == Lane::F32 { entry::<Multiply<f32>>() } else { entry::<Multiply<f64>>() }
}

trait Float: Copy + Default {
    type Vector<S: Simd>: Copy;
    fn splat<S: Simd>(simd: S, value: Self) -> Self::Vector<S>;
    fn mul_add<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>, c: Self::Vector<S>) -> Self::Vector<S>;
}

macro_rules! float {
    ($type:ty, $vector:ident, $splat:ident, $mul_add:ident) => {
        impl Float for $type {
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn splat<S: Simd>(simd: S, value: Self) -> S::$vector {
                simd.$splat(value)
            }

            #[inline(always)]
            fn mul_add<S: Simd>(simd: S, a: S::$vector, b: S::$vector, c: S::$vector) -> S::$vector {
                simd.$mul_add(a, b, c)
            }
        }
    };
}
float!(f32, f32s, splat_f32s, mul_add_e_f32s);
float!(f64, f64s, splat_f64s, mul_add_e_f64s);

struct Multiply<T>(PhantomData<T>);

impl<T: Float> Routine for Multiply<T> {
    type Args = Product;

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, product: &Product) {
        // SAFETY: the tables outlive the call, and the tiles partition the result.
        unsafe {
            for (panel, offsets) in (*product.row_offsets).as_chunks::<ROWS>().0.iter().enumerate() {
                let rows = offsets.map(|offset| (product.direct as *const T).wrapping_offset(offset as isize));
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
        if product.continues {
            for row in 0..ROWS {
                sums[row] = result.add(row * row_step).cast::<[T::Vector<S>; WIDE]>().read();
            }
        }
        for &depth in &*product.depth_offsets {
            let columns = packed.cast::<[T::Vector<S>; WIDE]>().read();
            for row in 0..ROWS {
                let factor = T::splat(simd, *rows[row].wrapping_offset(depth as isize));
                for column in 0..WIDE {
                    sums[row][column] = T::mul_add(simd, factor, columns[column], sums[row][column]);
                }
            }
            packed = packed.wrapping_add(depth_step);
        }
        for row in 0..ROWS {
            result.add(row * row_step).cast::<[T::Vector<S>; WIDE]>().write(sums[row]);
        }
    }
}
