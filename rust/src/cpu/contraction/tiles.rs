//! The multiply-add loop of a contraction, on tiles of the result that stay in registers.
//!
//! One operand is packed, so that its columns fill vectors. The other is read where it lies, an element at a time,
//! through tables of row and depth offsets. So a convolution's windows are never copied out.

use super::edge::Edge;
use crate::cpu::ahead::Ahead;
use crate::cpu::isa::{Routine, has_many_registers, prefetch};
use crate::cpu::vector::Element;
use crate::scalar::{Arithmetic, BinaryOp};
use pulp::Simd;
use std::marker::PhantomData;

/// With four vectors a row that is 24 accumulators of 32 registers, and with two it is 12 of 16.
pub const ROWS: usize = 6;
/// The depths between two requests for memory.
const STRETCH: usize = 32;

/// `result[row][column] = Σ_k direct[row_offsets[row] + depth_offsets[k]] * packed[k][column]`
pub struct Product {
    pub direct: usize,
    pub row_offsets: *const [i64],
    pub depth_offsets: *const [i64],
    pub packed: usize,
    /// Vectors in a row of `packed`, and of `result`.
    pub vectors: usize,
    /// If not 0, the last vector has just this many columns, which are an [`Edge`].
    pub edge: usize,
    /// Vectors in a row of a register tile.
    pub tile_vectors: usize,
    /// In vectors, the step from one depth to the next in `packed`, and from one register tile's columns to the next.
    pub packed_steps: (usize, usize),
    /// It has room for a multiple of `ROWS` rows.
    pub result: usize,
    /// Whether to add to the result.
    pub continues: bool,
    pub ahead: Ahead,
}

/// How a word of each operand adds to a sum.
pub trait Term {
    type Word: Element;
    /// Whether a direct word of 0 adds something, which must then be taken away.
    const IS_BIASED: bool = false;
    /// Whether a product may have an [`Edge`]. If not, no code is made for one.
    const TAKES_EDGE: bool = false;

    /// # Safety
    ///
    /// The processor must have its instruction.
    unsafe fn add_to<S: Simd>(
        simd: S,
        sum: Vector<Self, S>,
        direct: Vector<Self, S>,
        packed: Vector<Self, S>,
    ) -> Vector<Self, S>;
}

pub type Vector<T, S> = <<T as Term>::Word as Element>::Vector<S>;

/// Starts each row's sums from the negated sums of a row of zeros.
#[inline(always)]
unsafe fn cancel_bias<S: Simd, T: Term>(simd: S, product: &Product) {
    let (zero, minus_one) = (T::Word::splat(simd, Default::default()), T::Word::splat(simd, T::Word::from_raw(!0)));
    // SAFETY: the caller vouches for the packed operand and the result.
    unsafe {
        for column in 0..product.vectors {
            let first = column / product.tile_vectors * product.packed_steps.1 + column % product.tile_vectors;
            let mut bias = zero;
            for depth in 0..product.depth_offsets.len() {
                let packed = *(product.packed as *const Vector<T, S>).add(first + depth * product.packed_steps.0);
                bias = T::Word::combine(simd, BinaryOp::Add, bias, T::add_to(simd, zero, zero, packed));
            }
            let start = T::Word::combine(simd, BinaryOp::Mul, bias, minus_one);
            for row in 0..product.row_offsets.len().next_multiple_of(ROWS) {
                let sum = (product.result as *mut Vector<T, S>).add(row * product.vectors + column);
                *sum = if product.continues { T::Word::combine(simd, BinaryOp::Add, *sum, start) } else { start };
            }
        }
    }
}

/// The memory that a tile asks for, after each stretch of its depth.
struct Requests {
    ahead: Ahead,
    share: usize,
    /// How far on the next panel's rows are, or 0 if those have been asked for.
    next_rows: i64,
}

pub struct Multiply<T>(PhantomData<T>);

impl<T: Term> Routine for Multiply<T> {
    type Args = Product;

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, product: &Product) {
        // SAFETY: the tables outlive the call, and the tiles partition the result.
        unsafe {
            if T::IS_BIASED {
                cancel_bias::<S, T>(simd, product);
            }
            let (all_rows, vectors) = (&*product.row_offsets, product.vectors - usize::from(product.edge > 0));
            let (mut edge, edge_sizes) = (Edge::<T>::EMPTY, [product.edge, product.depth_offsets.len()]);
            let last = vectors / product.tile_vectors * product.packed_steps.1 + vectors % product.tile_vectors;
            if T::TAKES_EDGE {
                let columns = (product.packed as *const Vector<T, S>).wrapping_add(last);
                edge.fill::<S>(columns, product.packed_steps.0, edge_sizes);
            }
            let tiles = all_rows.len().div_ceil(ROWS) * vectors.div_ceil(product.tile_vectors);
            let share = product.ahead.len().div_ceil(tiles * product.depth_offsets.len().div_ceil(STRETCH));
            let mut requests = Requests { ahead: product.ahead, share, next_rows: 0 };
            for (panel, offsets) in all_rows.chunks(ROWS).enumerate() {
                requests.next_rows = all_rows.get((panel + 1) * ROWS).map_or(0, |next| next - offsets[0]);
                // Rows past the end repeat the last, and their results are ignored.
                let mut rows = [product.direct as *const T::Word; ROWS];
                for (at, row) in rows.iter_mut().enumerate() {
                    *row = row.wrapping_offset(offsets[at.min(offsets.len() - 1)] as isize);
                }
                for (number, first) in (0..vectors).step_by(product.tile_vectors).enumerate() {
                    let packed = (product.packed as *const Vector<T, S>).add(number * product.packed_steps.1);
                    let result = (product.result as *mut Vector<T, S>).add(panel * ROWS * product.vectors + first);
                    match product.tile_vectors.min(vectors - first) {
                        1 => tile::<S, T, 1>(simd, product, rows, packed, result, &mut requests),
                        2 => tile::<S, T, 2>(simd, product, rows, packed, result, &mut requests),
                        _ if const { !has_many_registers::<S>() } => unreachable!("wider tiles would not fit"),
                        3 => tile::<S, T, 3>(simd, product, rows, packed, result, &mut requests),
                        _ => tile::<S, T, 4>(simd, product, rows, packed, result, &mut requests),
                    }
                    requests.next_rows = 0;
                }
                if T::TAKES_EDGE && product.edge > 0 {
                    let first = (product.result as *mut Vector<T, S>).add(panel * ROWS * product.vectors + vectors);
                    let results = std::array::from_fn(|row| first.add(row * product.vectors));
                    for result in results.iter().filter(|_| !product.continues) {
                        result.write(T::Word::splat(simd, Default::default()));
                    }
                    edge.add_to(simd, rows, results, edge_sizes);
                }
            }
        }
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices are what keeps the sums in registers")]
unsafe fn tile<S: Simd, T: Term, const WIDE: usize>(
    simd: S,
    product: &Product,
    rows: [*const T::Word; ROWS],
    mut packed: *const Vector<T, S>,
    result: *mut Vector<T, S>,
    requests: &mut Requests,
) {
    let (row_step, depth_step) = (product.vectors, product.packed_steps.0);
    // SAFETY: the offsets stay inside the direct operand, and the other two are scratch memory of whole tiles.
    unsafe {
        let mut sums = [[T::Word::splat(simd, Default::default()); WIDE]; ROWS];
        for row in 0..ROWS {
            for line in 0..(WIDE * size_of::<Vector<T, S>>()).div_ceil(64) {
                prefetch(result.add(row * row_step) as usize + 64 * line);
            }
        }
        for stretch in (*product.depth_offsets).chunks(STRETCH) {
            if requests.share > 0 {
                requests.ahead.fetch(requests.share);
            }
            if requests.next_rows != 0 {
                for &depth in stretch.iter().step_by(64 / size_of::<T::Word>()) {
                    rows.iter()
                        .for_each(|row| prefetch(row.wrapping_offset((requests.next_rows + depth) as isize) as usize));
                }
            }
            let (fours, rest) = stretch.as_chunks::<4>();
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
        }
        if product.continues || T::IS_BIASED {
            for row in 0..ROWS {
                for column in 0..WIDE {
                    sums[row][column] =
                        T::Word::combine(simd, BinaryOp::Add, sums[row][column], *result.add(row * row_step + column));
                }
            }
        }
        for row in 0..ROWS {
            result.add(row * row_step).cast::<[Vector<T, S>; WIDE]>().write(sums[row]);
        }
    }
}

#[inline(always)]
unsafe fn step<S: Simd, T: Term, const WIDE: usize>(
    simd: S,
    sums: &mut [[Vector<T, S>; WIDE]; ROWS],
    rows: [*const T::Word; ROWS],
    depth: i64,
    packed: *const Vector<T, S>,
) {
    // SAFETY: the caller vouches for this depth in both operands.
    unsafe {
        let columns = packed.cast::<[Vector<T, S>; WIDE]>().read();
        for row in 0..ROWS {
            let factor = T::Word::splat(simd, rows[row].wrapping_offset(depth as isize).read_unaligned());
            for column in 0..WIDE {
                sums[row][column] = T::add_to(simd, sums[row][column], factor, columns[column]);
            }
        }
    }
}
