//! Attention and its gradients in tiles, so that the matrix of scores is never stored.
//!
//! Tiles are held transposed, with a query in each lane. The softmax then needs no sums across lanes, and a tile of
//! scores is already packed for the product that follows.

mod backward;
mod forward;
mod streamed;

pub(super) use backward::AttentionGradients;
pub(super) use forward::TiledAttention;
pub(super) use streamed::StreamedAttention;

use super::ahead::Ahead;
use super::contraction::Multiplier;
use super::contraction::tiles::{Product, ROWS};
use super::cursor::Cursor;
use super::grid::offsets;
use super::isa::{Isa, with_simd};
use super::threads::Shared;
use super::transfer::{self, Mode, Transfer, copy};
use crate::kernel::{Access, Attention};
use crate::view::Ints;
use smallvec::SmallVec;
use std::ops::Range;

/// Keys in a tile.
const TILE_KEYS: usize = 16 * ROWS;

// The numbers of a step's operands.
const QUERY: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;
const MASK: usize = 3;

/// A step's operands, as stacks of matrices.
struct Matrices {
    operands: Vec<(Access, Cursor)>,
    batch: Ints,
    has_mask: bool,
    is_causal: bool,
    /// How many queries and keys there are, and how many of the queries go in a tile.
    queries: usize,
    keys: usize,
    lanes: usize,
    /// The widths of a key and of a value.
    widths: [usize; 2],
}

/// One matrix of each operand, in one run.
struct Matrix<'a> {
    all: &'a Matrices,
    starts: SmallVec<[usize; 6]>,
}

impl Matrices {
    /// `more` are numbered after the step's operands.
    fn new(step: &Attention, more: &[Access]) -> Matrices {
        let (batch, &[queries, width]) = step.operands[QUERY].view.shape().split_last_chunk().expect("it is a matrix");
        let values = &step.operands[VALUE].view.shape()[batch.len()..];
        let with_cursor = |access: &Access| (access.clone(), Cursor::of_access(access));
        Matrices {
            operands: step.operands.iter().chain(more).map(with_cursor).collect(),
            batch: batch.into(),
            has_mask: step.operands.len() > MASK,
            is_causal: step.is_causal,
            queries: queries as usize,
            keys: values[0] as usize,
            lanes: if Isa::current() == Isa::Avx512 { 64 } else { 32 },
            widths: [width as usize, values[1] as usize],
        }
    }

    fn count(&self) -> usize {
        self.batch.iter().product::<i64>() as usize
    }

    /// From one row of an operand's matrix to the next, and from one column to the next.
    fn strides(&self, operand: usize) -> &[i64] {
        &self.operands[operand].0.view.strides()[self.batch.len()..]
    }

    /// For the keys and then the values: the offsets along this many keys, and those along the width.
    fn offsets(&self, keys: usize) -> [[Vec<i64>; 2]; 2] {
        let along = |side: usize, axis| offsets(&signed([keys, self.widths[side]]), self.strides(KEY + side), &[axis]);
        [0, 1].map(|side| [0, 1].map(|axis| along(side, axis)))
    }

    fn scale(&self) -> f32 {
        (self.widths[0] as f32).sqrt().recip()
    }

    /// Roughly the operations in the forward pass.
    fn work(&self) -> usize {
        self.count() * self.queries * self.keys * (8 + (self.widths[0] + self.widths[1]) / 4)
    }

    fn matrix(&self, mut number: usize, buffers: &[usize]) -> Matrix<'_> {
        let mut origin = self.batch.clone();
        origin.iter_mut().rev().for_each(|size| (*size, number) = (number as i64 % *size, number / *size as usize));
        let start = |(_, cursor): &(Access, Cursor)| cursor.at(cursor.start(buffers), &origin);
        Matrix { all: self, starts: self.operands.iter().map(start).collect() }
    }
}

impl Matrix<'_> {
    fn address(&self, operand: usize, [row, column]: [usize; 2]) -> usize {
        let (strides, size) = (self.all.strides(operand), self.all.operands[operand].0.size as i64);
        self.starts[operand]
            .wrapping_add_signed((size * (row as i64 * strides[0] + column as i64 * strides[1])) as isize)
    }

    /// Copies a box of an operand to scratch memory that has these strides.
    unsafe fn load(
        &self,
        operand: usize,
        corner: [usize; 2],
        extents: [usize; 2],
        to: Shared<f32>,
        strides: [usize; 2],
    ) {
        let axes = transfer::axes(&signed(extents), self.all.strides(operand), &signed(strides));
        let mode = Mode::Copy(self.all.operands[operand].0.size, 4);
        // SAFETY: the caller vouches for both boxes.
        unsafe { Transfer::new(axes, mode).run(self.address(operand, corner), to.element(0) as usize) }
    }

    /// What the mask adds to one score, unless it leaves that out.
    unsafe fn bias(&self, place: [usize; 2]) -> Option<f32> {
        // SAFETY: the caller vouches for the place.
        unsafe {
            match self.all.operands.get(MASK).filter(|_| self.all.has_mask).map(|mask| mask.0.size) {
                None => Some(0.0),
                Some(1) => (*(self.address(MASK, place) as *const u8) != 0).then_some(0.0),
                Some(_) => Some(*(self.address(MASK, place) as *const f32)).filter(|&bias| bias != f32::NEG_INFINITY),
            }
        }
    }

    /// A query's flags for some keys, if the mask has those side by side.
    unsafe fn flags(&self, query: usize, keys: Range<usize>) -> Option<&[u8]> {
        let has_lines = self.all.has_mask && self.all.operands[MASK].0.size == 1 && self.all.strides(MASK)[1] == 1;
        // SAFETY: the caller vouches for the query and the keys.
        has_lines.then(|| unsafe { Shared::at(self.address(MASK, [query, 0])).part(keys) })
    }

    /// Just past the last key that any of these queries sees, or `known` if that is more.
    unsafe fn keys_shown(&self, queries: Range<usize>, known: usize) -> usize {
        let end = if self.all.is_causal { self.all.keys.min(queries.end) } else { self.all.keys };
        queries.rev().fold(known.min(end), |known, query| {
            // SAFETY: the caller vouches for the queries.
            unsafe {
                let lines = self.flags(query, known..end).unwrap_or_default().as_rchunks::<64>().1;
                let hidden =
                    64 * lines.iter().rev().take_while(|line| line.iter().fold(0, |any, flag| any | flag) == 0).count();
                (known..end - hidden).rfind(|&key| self.bias([query, key]).is_some()).map_or(known, |key| key + 1)
            }
        })
    }

    /// Whether it is quick to tell that the mask changes none of these scores.
    unsafe fn is_unmasked(&self, mut queries: Range<usize>, keys: Range<usize>) -> bool {
        let are_set = |flags: &[u8]| flags.iter().fold(1, |all, flag| all & flag) != 0;
        // SAFETY: the caller vouches for the box.
        !self.all.has_mask || queries.all(|query| unsafe { self.flags(query, keys.clone()) }.is_some_and(are_set))
    }

    /// Applies the mask and causality to the scores of a box of queries and keys. `mask` is scratch memory.
    unsafe fn hide(
        &self,
        [first, start]: [usize; 2],
        [count, keys]: [usize; 2],
        (scores, lanes): (Shared<f32>, usize),
        mask: Shared<f32>,
    ) {
        // SAFETY: both have a line for each key.
        unsafe {
            if !self.is_unmasked(first..first + count, start..start + keys) {
                self.load(MASK, [first, start], [count, keys], mask, [1, lanes]);
                let is_bool = self.all.operands[MASK].0.size == 1;
                apply_mask(scores.part_mut(0..keys * lanes), mask.part(0..keys * lanes), is_bool);
            }
            for key in (start.max(first + 1)..start + keys).filter(|_| self.all.is_causal) {
                scores.skip((key - start) * lanes).part_mut(0..key - first).fill(f32::NEG_INFINITY);
            }
        }
    }
}

fn signed(numbers: [usize; 2]) -> [i64; 2] {
    numbers.map(|number| number as i64)
}

/// A matrix that is read where it lies: its address, and the offsets of its rows and along its depth.
type Direct<'a> = (usize, &'a [i64], &'a [i64]);

/// `packed` and `result` have lines of `pitch` floats, which is a whole number of vectors.
unsafe fn multiply(
    multiplier: Multiplier,
    (direct, rows, depth): Direct,
    (packed, pitch): (Shared<f32>, usize),
    result: Shared<f32>,
    continues: bool,
) {
    let (vector_bytes, tile_vectors) = Isa::current().registers();
    let vectors = 4 * pitch / vector_bytes;
    let product = Product {
        direct,
        row_offsets: rows,
        depth_offsets: depth,
        packed: packed.element(0) as usize,
        vectors,
        edge: 0,
        tile_vectors,
        packed_steps: (vectors, tile_vectors),
        result: result.element(0) as usize,
        continues,
        ahead: Ahead::NOTHING,
    };
    // SAFETY: the caller vouches for the offsets, and for room for whole tiles in the other two.
    unsafe { (multiplier.run)(&product) }
}

fn map_in_place(values: &mut [f32], function: impl Fn(f32) -> f32) {
    with_simd(
        #[inline(always)]
        move || {
            for value in values {
                *value = function(*value)
            }
        },
    )
}

/// A bool mask has the bits of 0 and 1.
fn apply_mask(scores: &mut [f32], mask: &[f32], is_bool: bool) {
    with_simd(
        #[inline(always)]
        move || {
            let left_out = if is_bool { 0 } else { f32::NEG_INFINITY.to_bits() };
            for (score, &bias) in scores.iter_mut().zip(mask) {
                let kept = *score + if is_bool { 0.0 } else { bias };
                *score = if bias.to_bits() == left_out { f32::NEG_INFINITY } else { kept };
            }
        },
    )
}
