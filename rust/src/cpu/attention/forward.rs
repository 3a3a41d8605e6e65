//! Attention, with a softmax that is corrected as it goes. The keys and the values are read where they lie.
//!
//! A matrix unit multiplies pairs of bfloat16. A float32 that was widened from one is such a pair, with a 0. A weight
//! becomes the pair of its first 8 bits and its next 8, and is multiplied by a value that is given twice.

use super::{KEY, Matrices, Matrix, QUERY, TILE_KEYS, VALUE, copy, map_in_place, multiply};
use crate::cpu::contraction::{Multiplier, tiles::ROWS};
use crate::cpu::grid::offsets;
use crate::cpu::isa::{Entry, Routine, entry, keep_loop_as_written};
use crate::cpu::math::{self, BATCH, Group, LANES, Real};
use crate::cpu::scratch::{carved, with_scratch};
use crate::cpu::threads::{Shared, share_until};
use crate::cpu::vector::Element;
use crate::dtype::DType;
use crate::error::Result;
use crate::kernel::{Attention, BufferId, Interrupt};
use crate::scalar::{BinaryOp, Lane};
use pulp::Simd;

/// The parts of a thread's scratch memory. All but the last have a query in each lane.
#[derive(Clone, Copy)]
struct Scratch {
    queries: Shared<f32>,
    scores: Shared<f32>,
    mask: Shared<f32>,
    /// The weighted sums of the values.
    mixed: Shared<f32>,
    /// A line of the greatest scores, and one of the weights' totals.
    state: Shared<f32>,
    /// A tile's values, for a matrix unit.
    transposed: Shared<f32>,
}

pub struct TiledAttention {
    matrices: Matrices,
    output: BufferId,
    softmaxes: Option<BufferId>,
    /// For the keys and then the values: the offsets along a tile's keys, and those along the width.
    offsets: [[Vec<i64>; 2]; 2],
    multiplier: Multiplier,
    /// The offsets of the lines of a tile's values when they are transposed, and those along a line.
    transposed_offsets: [Vec<i64>; 2],
    softmax: Entry<Softmax>,
}

impl TiledAttention {
    pub fn new(step: &Attention, output: BufferId, softmaxes: Option<BufferId>) -> TiledAttention {
        let matrices = Matrices::new(step, &[]);
        let (keys, widths) = (TILE_KEYS as i64, matrices.widths.map(|width| width as i64));
        // Gradients find the scores again with vectors, and must find the same.
        let takes_pairs = step.is_from_bfloat16 && softmaxes.is_none() && matches!(matrices.strides(KEY), [(1..), 1]);
        let of_matrices = takes_pairs.then(|| Multiplier::of_matrices([DType::BFloat16; 2]));
        TiledAttention {
            offsets: matrices.offsets(TILE_KEYS),
            multiplier: of_matrices.flatten().unwrap_or_else(|| Multiplier::of_lanes(Lane::F32)),
            transposed_offsets: [0, 1].map(|axis| offsets(&[widths[1], keys], &[keys, 1], &[axis])),
            softmax: entry::<Softmax>(),
            matrices,
            output,
            softmaxes,
        }
    }

    /// # Safety
    ///
    /// `buffers` must be the addresses of buffers of the planned sizes.
    pub unsafe fn run(&self, buffers: &[usize], interrupt: Interrupt) -> Result<()> {
        let &Matrices { queries, lanes, widths: [width, mixed_width], .. } = &self.matrices;
        let tiles = queries.div_ceil(lanes);
        let transposed_lines = (mixed_width * TILE_KEYS).div_ceil(lanes);
        let lens = [width, TILE_KEYS, TILE_KEYS, mixed_width.next_multiple_of(ROWS), 2, transposed_lines]
            .map(|lines| lines * lanes);
        share_until(interrupt, self.matrices.count() * tiles, self.matrices.work(), |tasks| {
            with_scratch(4 * lens.iter().sum::<usize>(), |start| {
                let [in_lanes, scores, mask, mixed, state, transposed] = carved(start, lens);
                let scratch = Scratch { queries: in_lanes, scores, mask, mixed, state, transposed };
                for task in tasks {
                    let (number, turn) = (task / tiles, task % tiles);
                    // Late queries of a causal matrix have the most keys, so they alternate with early ones.
                    let first = lanes * if turn % 2 == 0 { turn / 2 } else { tiles - 1 - turn / 2 };
                    let (row, count) = (number * queries + first, lanes.min(queries - first));
                    // The last queries may fill only a narrower tile.
                    let lanes = count.next_power_of_two().max(LANES);
                    // SAFETY: different tasks write different queries' results.
                    unsafe {
                        self.attend(&self.matrices.matrix(number, buffers), first, [count, lanes], scratch);
                        let store = |part: Shared<f32>, buffer: BufferId, width: usize| {
                            let to = (buffers[buffer] + 4 * width * row, [width, 1]);
                            copy([count, width], (part.element(0) as usize, [1, lanes]), to)
                        };
                        store(mixed, self.output, mixed_width);
                        if let Some(softmaxes) = self.softmaxes {
                            store(state, softmaxes, 2);
                        }
                    }
                }
            })
        })
    }

    /// Leaves `count` queries' results in `mixed`, and their peaks and the reciprocals of their totals in `state`.
    unsafe fn attend(&self, matrix: &Matrix, first: usize, [count, lanes]: [usize; 2], scratch: Scratch) {
        let Scratch { queries, scores, mask, mixed, state, transposed } = scratch;
        let (multiplier, takes_pairs, scale) =
            (self.multiplier, self.multiplier.takes_matrices(), self.matrices.scale());
        let [width, mixed_width] = self.matrices.widths;
        // SAFETY: each part of scratch memory has the lines that `run` gave it, and the tiles lie inside the operands.
        unsafe {
            if count < lanes {
                queries.part_mut(0..width * lanes).fill(0.0);
                mask.part_mut(0..TILE_KEYS * lanes).fill(0.0);
            }
            matrix.load(QUERY, [first, 0], [count, width], queries, [1, lanes]);
            if !takes_pairs {
                map_in_place(queries.part_mut(0..width * lanes), |query| query * scale);
            }
            let (peaks, totals) = state.part_mut(0..2 * lanes).split_at_mut(lanes);
            peaks.fill(f32::NEG_INFINITY);
            totals.fill(0.0);

            let end = matrix.keys_shown(first..first + count, 1);
            let [[key_offsets, across_key], [value_offsets, across_value]] = &self.offsets;
            for start in (0..end).step_by(TILE_KEYS) {
                let keys = TILE_KEYS.min(end - start);
                let direct = (matrix.address(KEY, [start, 0]), &key_offsets[..keys], &across_key[..]);
                multiply(multiplier, direct, (queries, lanes), scores, false);
                if takes_pairs {
                    map_in_place(scores.part_mut(0..keys * lanes), |score| score * scale);
                }
                matrix.hide([first, start], [count, keys], (scores, lanes), mask);
                let mixed_lines = if start == 0 { 0 } else { mixed_width };
                (self.softmax)(&Softmax { scores, keys, lanes, state, mixed, mixed_lines });
                let mut direct = (matrix.address(VALUE, [start, 0]), &across_value[..], &value_offsets[..keys]);
                if takes_pairs {
                    matrix.load(VALUE, [start, 0], [keys, mixed_width], transposed, [1, TILE_KEYS]);
                    map_in_place(transposed.part_mut(0..mixed_width * TILE_KEYS), given_twice);
                    map_in_place(scores.part_mut(0..keys * lanes), in_two_parts);
                    let [lines, along] = &self.transposed_offsets;
                    direct = (transposed.element(0) as usize, lines, &along[..keys]);
                }
                multiply(multiplier, direct, (scores, lanes), mixed, start > 0);
            }

            let totals = state.part_mut(lanes..2 * lanes);
            totals.iter_mut().for_each(|total| *total = total.recip());
            for line in mixed.part_mut(0..mixed_width * lanes).chunks_exact_mut(lanes) {
                line.iter_mut().zip(&*totals).for_each(|(element, factor)| *element *= factor);
            }
        }
    }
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
                keep_loop_as_written();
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
