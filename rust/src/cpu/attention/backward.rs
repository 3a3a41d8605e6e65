//! Attention's gradients. Each tile's weights are found again, from the peaks and totals of the forward pass.
//!
//! A thread copies a chunk of the keys and values, and takes every block of queries past it. The chunk's gradients add up
//! in cache, and those of the queries in their own buffer. With too few matrices for the threads, the two are found in
//! separate tasks, which repeats two of the five products and gives the same bits.

use super::{KEY, Matrices, Matrix, QUERY, TILE_KEYS, copy, map_in_place, multiply};
use crate::cpu::contraction::{Multiplier, tiles::ROWS};
use crate::cpu::grid::parts;
use crate::cpu::isa::{Entry, Routine, entry, keep_loop_as_written};
use crate::cpu::math::{self, BATCH, Group, LANES, Real};
use crate::cpu::scratch::with_scratch;
use crate::cpu::threads::{Shared, share_until, thread_count};
use crate::error::Result;
use crate::kernel::{Access, Attention, BufferId, Interrupt};
use crate::scalar::Lane;
use pulp::Simd;
use std::ops::Range;

/// The keys in a chunk.
const CHUNK: usize = 6 * TILE_KEYS;

/// A part of one matrix's work.
struct Task {
    queries: Range<usize>,
    keys: Range<usize>,
    for_queries: bool,
    for_keys: bool,
}

/// The parts of a thread's scratch memory. Each pair has one for the keys' side and one for the values'.
#[derive(Clone, Copy)]
struct Scratch {
    /// The keys and the values, and their gradients.
    chunk: [Shared<f32>; 2],
    totals: [Shared<f32>; 2],
    /// A block of the queries and of the given gradient, with a query in each lane, and with one in each row.
    in_lanes: [Shared<f32>; 2],
    in_rows: [Shared<f32>; 2],
    /// The scores and the weights' gradients, which become the weights and the scores' gradients.
    tiles: [Shared<f32>; 2],
    mask: Shared<f32>,
    at_queries: Shared<f32>,
    statistics: Shared<f32>,
}

pub struct AttentionGradients {
    matrices: Matrices,
    outputs: [BufferId; 3],
    tasks: Vec<Task>,
    /// The widths, in whole cache lines.
    pitches: [usize; 2],
    /// Multiples of 1, of each pitch, and of the lanes.
    counting: Vec<i64>,
    rows: [Vec<i64>; 2],
    lines: Vec<i64>,
    differentiate: Entry<Tile>,
}

impl AttentionGradients {
    pub fn new(step: &Attention, given: &[Access; 2], outputs: [BufferId; 3]) -> AttentionGradients {
        let matrices = Matrices::new(step, given);
        let (&Matrices { queries, keys, lanes, widths, .. }, threads) = (&matrices, thread_count());
        // Whole matrices take five products and may leave threads idle, and separate tasks take seven.
        let tasks = if 5 * matrices.count().next_multiple_of(threads) <= 7 * matrices.count() {
            vec![Task { queries: 0..queries, keys: 0..keys, for_queries: true, for_keys: true }]
        } else {
            let of_keys = |keys| Task { queries: 0..queries, keys, for_queries: false, for_keys: true };
            let of_queries = |queries| Task { queries, keys: 0..keys, for_queries: true, for_keys: false };
            // Early keys and late queries have the most work in a causal matrix, so they alternate with the others.
            let mut tasks = Vec::from_iter(
                parts(0..keys, 2 * TILE_KEYS).map(of_keys).chain(parts(0..queries, 4 * lanes).map(of_queries)),
            );
            let count = tasks.len();
            (1..count / 2).step_by(2).for_each(|at| tasks.swap(at, count - 1 - at));
            tasks
        };
        let multiples = |step: usize, count: usize| Vec::from_iter((0..count).map(|at| (at * step) as i64));
        let pitches = widths.map(|width| width.next_multiple_of(16));
        AttentionGradients {
            counting: multiples(1, lanes.max(widths[0]).max(widths[1])),
            rows: pitches.map(|pitch| multiples(pitch, TILE_KEYS)),
            lines: multiples(lanes, TILE_KEYS),
            differentiate: entry::<Tile>(),
            matrices,
            outputs,
            tasks,
            pitches,
        }
    }

    /// # Safety
    ///
    /// `buffers` must be the addresses of buffers of the planned sizes.
    pub unsafe fn run(&self, buffers: &[usize], interrupt: Interrupt) -> Result<()> {
        let (&Matrices { queries, keys, lanes, widths, .. }, pitches) = (&self.matrices, self.pitches);
        let room = CHUNK.min(keys.next_multiple_of(TILE_KEYS));
        let pairs = [room, room, lanes, lanes].map(|count| pitches.map(|pitch| count * pitch));
        let singles = [TILE_KEYS * lanes, widths[0].next_multiple_of(ROWS) * lanes, 3 * BATCH];
        let floats = pairs.iter().flatten().chain(&singles).sum::<usize>() + 2 * TILE_KEYS * lanes;
        share_until(interrupt, self.matrices.count() * self.tasks.len(), 3 * self.matrices.work(), |turns| {
            with_scratch(4 * floats, |start| {
                let mut next = Shared::at(start);
                let mut part = |floats: usize| {
                    let own = next;
                    next = own.skip(floats);
                    own
                };
                let [chunk, totals, in_lanes, in_rows] = pairs.map(|pair| pair.map(&mut part));
                let ([mask, at_queries, statistics], tiles) =
                    (singles.map(&mut part), [TILE_KEYS * lanes; 2].map(&mut part));
                let scratch = Scratch { chunk, totals, in_lanes, in_rows, tiles, mask, at_queries, statistics };
                for turn in turns {
                    let (number, task) = (turn / self.tasks.len(), &self.tasks[turn % self.tasks.len()]);
                    let sizes = [queries * widths[0], keys * widths[0], keys * widths[1]];
                    let outputs = [0, 1, 2].map(|at| buffers[self.outputs[at]] + 4 * number * sizes[at]);
                    let matrix = self.matrices.matrix(number, buffers);
                    for start in task.keys.clone().step_by(CHUNK) {
                        // SAFETY: different tasks write different rows, or different gradients.
                        unsafe { self.chunk(&matrix, task, start..task.keys.end.min(start + CHUNK), scratch, outputs) }
                    }
                }
            })
        })
    }

    unsafe fn chunk(&self, matrix: &Matrix, task: &Task, keys: Range<usize>, scratch: Scratch, outputs: [usize; 3]) {
        let (&Matrices { lanes, widths, is_causal, .. }, pitches) = (&self.matrices, self.pitches);
        let blocks =
            Vec::from_iter(parts(task.queries.clone(), lanes).filter(|block| !is_causal || block.end > keys.start));
        // SAFETY: each part of scratch memory has the room that `run` gave it, and the boxes lie inside the operands.
        unsafe {
            for side in 0..2 {
                if !blocks.is_empty() {
                    matrix.load(
                        KEY + side,
                        [keys.start, 0],
                        [keys.len(), widths[side]],
                        scratch.chunk[side],
                        [pitches[side], 1],
                    );
                }
                if task.for_keys {
                    scratch.totals[side].part_mut(0..keys.len().next_multiple_of(ROWS) * pitches[side]).fill(0.0);
                    // What lies past the width is multiplied too, and must not be subnormal.
                    scratch.in_rows[side].part_mut(0..lanes * pitches[side]).fill(0.0);
                }
            }
            for block in blocks {
                self.load_block(matrix, &block, task.for_keys, scratch);
                let stored = (outputs[0] + 4 * block.start * widths[0], [widths[0], 1]);
                let (held, extents) = ((scratch.at_queries.element(0) as usize, [1, lanes]), [block.len(), widths[0]]);
                if task.for_queries && keys.start > 0 {
                    copy(extents, stored, held);
                }
                let end = if is_causal { keys.end.min(block.end) } else { keys.end };
                for start in (keys.start..end).step_by(TILE_KEYS) {
                    self.tile(matrix, task, &block, (start..end.min(start + TILE_KEYS), start - keys.start), scratch);
                }
                if task.for_queries {
                    copy(extents, held, stored);
                }
            }
            for side in (0..2).filter(|_| task.for_keys) {
                let stored = (outputs[1 + side] + 4 * keys.start * widths[side], [widths[side], 1]);
                copy(
                    [keys.len(), widths[side]],
                    (scratch.totals[side].element(0) as usize, [pitches[side], 1]),
                    stored,
                );
            }
        }
    }

    unsafe fn load_block(&self, matrix: &Matrix, block: &Range<usize>, also_in_rows: bool, scratch: Scratch) {
        let &Matrices { lanes, widths, .. } = &self.matrices;
        let (given, corner, count) = (self.matrices.operands.len() - 2, [block.start, 0], block.len());
        // SAFETY: as in `chunk`.
        unsafe {
            if count < lanes {
                (0..2).for_each(|side| scratch.in_lanes[side].part_mut(0..widths[side] * lanes).fill(0.0));
                scratch.mask.part_mut(0..TILE_KEYS * lanes).fill(0.0);
                scratch.statistics.part_mut(0..3 * BATCH).fill(0.0);
                scratch.at_queries.part_mut(0..widths[0] * lanes).fill(0.0);
            }
            for (side, operand) in [QUERY, given].into_iter().enumerate() {
                matrix.load(operand, corner, [count, widths[side]], scratch.in_lanes[side], [1, lanes]);
                if also_in_rows {
                    matrix.load(operand, corner, [count, widths[side]], scratch.in_rows[side], [self.pitches[side], 1]);
                }
            }
            // Scaled as in the forward pass, so that no score exceeds its peak.
            let scale = self.matrices.scale();
            map_in_place(scratch.in_lanes[0].part_mut(0..widths[0] * lanes), |query| query * scale);
            for line in (0..BATCH).step_by(lanes) {
                matrix.load(given + 1, corner, [count, 3], scratch.statistics.skip(line), [1, BATCH]);
            }
        }
    }

    /// `row` is that of the first key, in the chunk.
    unsafe fn tile(
        &self,
        matrix: &Matrix,
        task: &Task,
        block: &Range<usize>,
        (keys, row): (Range<usize>, usize),
        scratch: Scratch,
    ) {
        let (&Matrices { lanes, widths, .. }, multiplier) = (&self.matrices, Multiplier::of_lanes(Lane::F32));
        let (count, padded, [weights, at_scores]) = (keys.len(), keys.len().next_multiple_of(ROWS), scratch.tiles);
        let in_chunk = |side: usize| scratch.chunk[side].element(row * self.pitches[side]) as usize;
        // SAFETY: as in `chunk`.
        unsafe {
            for (side, width) in widths.into_iter().enumerate() {
                let direct = (in_chunk(side), &self.rows[side][..count], &self.counting[..width]);
                multiply(multiplier, direct, (scratch.in_lanes[side], lanes), scratch.tiles[side], false);
            }
            matrix.hide([block.start, keys.start], [block.len(), count], (weights, lanes), scratch.mask);
            let (len, scale) = (count * lanes, self.matrices.scale());
            scratch.tiles.iter().for_each(|tile| tile.part_mut(len..len.next_multiple_of(BATCH)).fill(0.0));
            (self.differentiate)(&Tile { tiles: scratch.tiles, len, statistics: scratch.statistics, scale });
            if task.for_queries {
                let direct = (in_chunk(0), &self.counting[..widths[0]], &self.rows[0][..count]);
                multiply(multiplier, direct, (at_scores, lanes), scratch.at_queries, keys.start > 0);
            }
            for (side, tile) in [at_scores, weights].into_iter().enumerate().filter(|_| task.for_keys) {
                // A product adds to whole panels of rows.
                tile.part_mut(len..padded * lanes).fill(0.0);
                let direct = (tile.element(0) as usize, &self.lines[..padded], &self.counting[..block.len()]);
                let totals = scratch.totals[side].skip(row * self.pitches[side]);
                multiply(multiplier, direct, (scratch.in_rows[side], self.pitches[side]), totals, true);
            }
        }
    }
}

/// Turns scores into weights, and the gradients of those into the gradients of the queries' products with the keys.
struct Tile {
    tiles: [Shared<f32>; 2],
    len: usize,
    /// A batch of each query's peak, one of the reciprocal of its total, and one of its weights' mean gradient.
    statistics: Shared<f32>,
    scale: f32,
}

impl Routine for Tile {
    type Args = Tile;

    #[inline(always)]
    unsafe fn run<S: Simd>(_: S, &Tile { tiles, len, statistics, scale }: &Tile) {
        // SAFETY: the tiles have room for whole batches.
        let (scores, gradients, statistics) = unsafe {
            let [scores, gradients] = [0, 1].map(|at| tiles[at].element(0));
            let whole = |start| std::slice::from_raw_parts_mut::<f32>(start, len.next_multiple_of(BATCH));
            (whole(scores), whole(gradients), statistics.part(0..3 * BATCH))
        };
        let [peaks, shares, means] = statistics.as_chunks().0 else { unreachable!("there are three") };
        for (scores, gradients) in scores.as_chunks_mut().0.iter_mut().zip(gradients.as_chunks_mut().0) {
            differentiate::<S>(scores, gradients, [peaks, shares, means], scale);
            keep_loop_as_written();
        }
    }
}

#[inline(always)]
fn differentiate<S: Simd>(
    scores: &mut [f32; BATCH],
    gradients: &mut [f32; BATCH],
    [peaks, shares, means]: [&[f32; BATCH]; 3],
    scale: f32,
) {
    for lane in 0..LANES {
        math::decay(Real::<Group<S, f32>>::of_batch(scores, lane) - Real::of_batch(peaks, lane)).put(scores, lane);
    }
    for at in 0..BATCH {
        scores[at] *= shares[at];
        gradients[at] = (gradients[at] - means[at]) * scores[at] * scale;
    }
}
