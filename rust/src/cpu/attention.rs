//! Attention in tiles, with a softmax that is corrected as it goes, so that
//! the matrix of scores is never stored.
//!
//! Everything is held transposed, with a query in each lane. The softmax then needs no sums across lanes, a tile of
//! scores is already packed for the second product, and the keys and values are read where they lie.
//!
//! A matrix unit multiplies pairs of bfloat16. A float32 that was widened from one is such a pair, with a 0. A weight
//! becomes the pair of its first 8 bits and its next 8, and is multiplied by a value that is given twice.

use super::ahead::Ahead;
use super::contraction::{
    Multiplier,
    tiles::{Product, ROWS},
};
use super::grid::offsets;
use super::isa::{Entry, Isa, Routine, entry};
use super::math::{self, BATCH, Group, LANES, Real};
use super::program::Cursor;
use super::threads::{Shared, share_until, with_scratch};
use super::transfer::{self, Mode, Transfer};
use super::vector::Element;
use crate::dtype::DType;
use crate::error::Result;
use crate::kernel::{Attention, Interrupt};
use crate::scalar::{BinaryOp, Lane};
use crate::view::Ints;
use pulp::Simd;

/// Keys in a tile.
const KEYS: usize = 16 * ROWS;

pub(super) struct TiledAttention {
    step: Attention,
    cursors: Vec<Cursor>,
    batch: Ints,
    /// How many queries and keys there are, and how many of the queries go in a tile.
    queries: usize,
    keys: usize,
    lanes: usize,
    /// The widths of a key and of a value.
    widths: [usize; 2],
    /// For the keys and then the values: the offsets along a tile's keys, and those along the width.
    offsets: [[Vec<i64>; 2]; 2],
    multiplier: Multiplier,
    /// The offsets of the lines of a tile's values when they are transposed, and those along a line.
    transposed_offsets: [Vec<i64>; 2],
    softmax: Entry<Softmax>,
}

impl TiledAttention {
    pub fn new(step: &Attention) -> TiledAttention {
        let (batch, &[queries, width]) = step.operands[0].view.shape().split_last_chunk().expect("it is a matrix");
        let values = &step.operands[2].view.shape()[batch.len()..];
        let tables = |operand: usize| {
            let view = &step.operands[operand].view;
            let extents = [KEYS as i64, view.shape()[batch.len() + 1]];
            [0, 1].map(|axis| offsets(&extents, &view.strides()[batch.len()..], &[axis]))
        };
        let has_key_rows = matches!(step.operands[1].view.strides()[batch.len()..], [(1..), 1]);
        let of_matrices =
            (step.is_from_bfloat16 && has_key_rows).then(|| Multiplier::of_matrices([DType::BFloat16; 2]));
        TiledAttention {
            step: step.clone(),
            cursors: step
                .operands
                .iter()
                .map(|access| Cursor::new(Some(access.buffer), access.size, &access.view))
                .collect(),
            batch: batch.into(),
            queries: queries as usize,
            keys: values[0] as usize,
            lanes: if Isa::current() == Isa::Avx512 { 64 } else { 32 },
            widths: [width as usize, values[1] as usize],
            offsets: [1, 2].map(tables),
            multiplier: of_matrices.flatten().unwrap_or_else(|| Multiplier::of_lanes(Lane::F32)),
            transposed_offsets: [0, 1].map(|axis| offsets(&[values[1], KEYS as i64], &[KEYS as i64, 1], &[axis])),
            softmax: entry::<Softmax>(),
        }
    }

    /// # Safety
    ///
    /// `buffers` must be the addresses of buffers of the planned sizes.
    pub unsafe fn run(&self, buffers: &[usize], interrupt: Interrupt) -> Result<()> {
        let (starts, blocks) = (Cursor::starts(&self.cursors, buffers), self.queries.div_ceil(self.lanes));
        let (matrices, [width, mixed]) = (self.batch.iter().product::<i64>() as usize, self.widths);
        let work = matrices * self.queries * self.keys * (8 + (width + mixed) / 4);
        let lines = [width, KEYS, KEYS, mixed.next_multiple_of(ROWS), 2, (mixed * KEYS).div_ceil(self.lanes)];
        share_until(interrupt, matrices * blocks, work, |units| {
            with_scratch(lines.iter().sum::<usize>() * self.lanes * 4, |mut scratch| {
                let parts = lines.map(|lines| Shared::at((scratch, scratch += lines * self.lanes * 4).0));
                for unit in units {
                    let (matrix, turn) = (unit / blocks, unit % blocks);
                    // Late queries of a causal matrix have the most keys, so they alternate with early ones.
                    let block = if turn % 2 == 0 { turn / 2 } else { blocks - 1 - turn / 2 };
                    let (mut origin, mut rest) = (self.batch.clone(), matrix as i64);
                    origin.iter_mut().rev().for_each(|size| (*size, rest) = (rest % *size, rest / *size));
                    let output = buffers[self.step.output] + 4 * mixed * (matrix * self.queries + block * self.lanes);
                    let at = |operand: usize, index: [usize; 2]| {
                        let origin: Ints = origin.iter().copied().chain(index.map(|at| at as i64)).collect();
                        self.cursors[operand].at(starts[operand], &origin)
                    };
                    // SAFETY: different units write different queries' results.
                    unsafe { self.attend(block * self.lanes, at, parts, output) }
                }
            })
        })
    }

    /// Copies `count` queries' rows of an operand, `len` elements of each, to lanes.
    unsafe fn load_lanes(&self, operand: usize, [count, len]: [usize; 2], from: usize, to: Shared<f32>) {
        let access = &self.step.operands[operand];
        let axes = transfer::axes(
            &[count as i64, len as i64],
            &access.view.strides()[self.batch.len()..],
            &[1, self.lanes as i64],
        );
        // SAFETY: the caller vouches for both boxes.
        unsafe { Transfer::new(axes, Mode::Copy(access.size, 4)).run(from, to.element(0) as usize) }
    }

    /// `at` gives the address of an element of an operand's matrix.
    unsafe fn attend(
        &self,
        first: usize,
        at: impl Fn(usize, [usize; 2]) -> usize,
        parts: [Shared<f32>; 6],
        output: usize,
    ) {
        let [queries, scores, mask, mixed, state, transposed] = parts;
        let takes_pairs = self.multiplier.takes_matrices();
        let (lanes, count, [width, mixed_width]) = (self.lanes, self.lanes.min(self.queries - first), self.widths);
        let (vector_bytes, tile_vectors) = Isa::current().registers();
        let vectors = 4 * lanes / vector_bytes;
        let multiply = |direct, rows: &[i64], depth: &[i64], packed: Shared<f32>, result: Shared<f32>, continues| {
            let product = Product {
                direct,
                row_offsets: rows,
                depth_offsets: depth,
                packed: packed.element(0) as usize,
                vectors,
                tile_vectors,
                packed_steps: (vectors, tile_vectors),
                result: result.element(0) as usize,
                continues,
                ahead: Ahead::NOTHING,
            };
            // SAFETY: the offsets stay inside the operand, and the other two are scratch memory of whole tiles.
            unsafe { (self.multiplier.run)(&product) }
        };
        // SAFETY: each part of scratch memory has the lines that `run` gave it, and the tiles lie inside the operands.
        unsafe {
            if count < lanes {
                queries.part_mut(0..width * lanes).fill(0.0);
                mask.part_mut(0..KEYS * lanes).fill(0.0);
            }
            self.load_lanes(0, [count, width], at(0, [first, 0]), queries);
            let scale = (width as f32).sqrt().recip();
            if !takes_pairs {
                map_in_place(queries.part_mut(0..width * lanes), |query| query * scale);
            }
            let (peaks, totals) = state.part_mut(0..2 * lanes).split_at_mut(lanes);
            peaks.fill(f32::NEG_INFINITY);
            totals.fill(0.0);

            let end = if self.step.is_causal { self.keys.min(first + count) } else { self.keys };
            let [[key_offsets, across_key], [value_offsets, across_value]] = &self.offsets;
            for start in (0..end).step_by(KEYS) {
                let keys = KEYS.min(end - start);
                multiply(at(1, [start, 0]), &key_offsets[..keys], across_key, queries, scores, false);
                if takes_pairs {
                    map_in_place(scores.part_mut(0..keys * lanes), |score| score * scale);
                }
                if let Some(access) = self.step.operands.get(3) {
                    self.load_lanes(3, [count, keys], at(3, [first, start]), mask);
                    apply_mask(scores.part_mut(0..keys * lanes), mask.part(0..keys * lanes), access.size == 1);
                }
                for key in (start.max(first + 1)..start + keys).filter(|_| self.step.is_causal) {
                    scores.skip((key - start) * lanes).part_mut(0..key - first).fill(f32::NEG_INFINITY);
                }
                let mixed_lines = if start == 0 { 0 } else { mixed_width };
                (self.softmax)(&Softmax { scores, keys, lanes, state, mixed, mixed_lines });
                if !takes_pairs {
                    multiply(at(2, [start, 0]), across_value, &value_offsets[..keys], scores, mixed, start > 0);
                    continue;
                }
                let (strides, [lines, along]) =
                    (&self.step.operands[2].view.strides()[self.batch.len()..], &self.transposed_offsets);
                let axes = transfer::axes(&[keys as i64, mixed_width as i64], strides, &[1, KEYS as i64]);
                Transfer::new(axes, Mode::Copy(4, 4)).run(at(2, [start, 0]), transposed.element(0) as usize);
                map_in_place(transposed.part_mut(0..mixed_width * KEYS), given_twice);
                map_in_place(scores.part_mut(0..keys * lanes), in_two_parts);
                multiply(transposed.element(0) as usize, lines, &along[..keys], scores, mixed, start > 0);
            }

            let totals = state.part_mut(lanes..2 * lanes);
            totals.iter_mut().for_each(|total| *total = total.recip());
            for line in mixed.part_mut(0..mixed_width * lanes).chunks_exact_mut(lanes) {
                line.iter_mut().zip(&*totals).for_each(|(element, factor)| *element *= factor);
            }
            let axes =
                transfer::axes(&[count as i64, mixed_width as i64], &[1, lanes as i64], &[mixed_width as i64, 1]);
            Transfer::new(axes, Mode::Copy(4, 4)).run(mixed.element(0) as usize, output);
        }
    }
}

fn map_in_place(values: &mut [f32], function: impl Fn(f32) -> f32) {
    super::isa::with_simd(
        #[inline(always)]
        move || {
            for value in values {
                *value = function(*value)
            }
        },
    )
}

#[inline(always)]
fn in_two_parts(weight: f32) -> f32 {
    let first = weight.to_bits() & 0xffff_0000;
    f32::from_bits(first | (weight - f32::from_bits(first)).to_bits() >> 16)
}

/// A weight's second part may be 0, which would make an infinity NaN.
#[inline(always)]
fn given_twice(value: f32) -> f32 {
    f32::from_bits(value.to_bits() | if value.is_finite() { value.to_bits() >> 16 } else { 0 })
}

/// A bool mask has the bits of 0 and 1.
fn apply_mask(scores: &mut [f32], mask: &[f32], is_bool: bool) {
    super::isa::with_simd(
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

/// Turns a tile of scores into weights relative to the greatest score so far, and rescales what earlier tiles gave.
struct Softmax {
    scores: Shared<f32>,
    keys: usize,
    lanes: usize,
    /// A line of the greatest scores, and one of the weights' totals.
    state: Shared<f32>,
    mixed: Shared<f32>,
    mixed_lines: usize,
}

impl Routine for Softmax {
    type Args = Softmax;

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, &Softmax { scores, keys, lanes, state, mixed, mixed_lines }: &Softmax) {
        let (load, store, columns) = (f32::load::<S>, f32::store::<S>, (0..lanes).step_by(S::F32_LANES));
        // SAFETY: each line has whole vectors, and the scores have room for whole batches.
        unsafe {
            // Each holds a batch's worth of lines. With no key yet, a query's peak is -inf, and nothing is subtracted.
            let (mut peaks, mut changes) = ([0.0; BATCH], [0.0; BATCH]);
            for at in columns.clone() {
                // A NaN that this drops still reaches the weights.
                let old = load(state.element(at));
                let mut peak = [old; 2];
                for key in 0..keys {
                    peak = [peak[1], simd.max_f32s(peak[0], load(scores.element(key * lanes + at)))];
                }
                let peak = simd.max_f32s(peak[0], peak[1]);
                store(state.element(at), peak);
                let finite = simd.max_f32s(simd.splat_f32s(f32::MIN), peak);
                store(changes.as_mut_ptr().add(at), simd.sub_f32s(old, finite));
                for line in 0..BATCH / lanes {
                    store(peaks.as_mut_ptr().add(line * lanes + at), finite);
                }
            }
            let factors = math::map_batch::<S, f32, 1>(
                [&changes],
                #[inline(always)]
                |[change]| math::decay(change),
            );

            let mut sums = [0.0; BATCH];
            scores.part_mut(keys * lanes..(keys * lanes).next_multiple_of(BATCH)).fill(f32::NEG_INFINITY);
            for batch in scores.part_mut(0..(keys * lanes).next_multiple_of(BATCH)).as_chunks_mut().0 {
                weigh::<S>(batch, &peaks, &mut sums);
                super::isa::keep_loop_as_written();
            }

            for at in columns {
                let factor = load(factors.as_ptr().add(at));
                let mut total = simd.mul_f32s(load(state.element(lanes + at)), factor);
                for line in 0..BATCH / lanes {
                    total = f32::combine(simd, BinaryOp::Add, total, load(sums.as_ptr().add(line * lanes + at)));
                }
                store(state.element(lanes + at), total);
                for line in 0..mixed_lines {
                    store(
                        mixed.element(line * lanes + at),
                        simd.mul_f32s(load(mixed.element(line * lanes + at)), factor),
                    );
                }
            }
        }
    }
}

#[inline(always)]
fn weigh<S: Simd>(scores: &mut [f32; BATCH], peaks: &[f32; BATCH], sums: &mut [f32; BATCH]) {
    for lane in 0..LANES {
        let weights = math::decay(Real::<Group<S, f32>>::of_batch(scores, lane) - Real::of_batch(peaks, lane));
        weights.put(scores, lane);
        (weights + Real::of_batch(sums, lane)).put(sums, lane);
    }
}
