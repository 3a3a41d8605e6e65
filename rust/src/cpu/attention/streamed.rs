//! Attention for a few queries, as when a model adds one token to its cache.
//!
//! Queries that share their keys and values, as grouped heads do, go past them together. The keys are taken in spans,
//! each with a softmax of its own, so that threads can share one matrix and what the mask hides is never read.

use super::{KEY, MASK, Matrices, Matrix, QUERY, VALUE, map_in_place};
use crate::cpu::ahead::Ahead;
use crate::cpu::contraction::{streamer, tiles::Product};
use crate::cpu::isa::{Entry, Routine, entry};
use crate::cpu::math::{self, BATCH};
use crate::cpu::scratch::{with_common_scratch, with_scratch};
use crate::cpu::threads::{Shared, share_until};
use crate::cpu::vector::Element;
use crate::dtype::DType;
use crate::error::Result;
use crate::kernel::{Attention, BufferId, Interrupt};
use crate::scalar::BinaryOp;
use pulp::Simd;

/// The keys in a span.
const SPAN: usize = 128;
/// The most queries that go past the keys together.
const MAX_ROWS: usize = 16;

pub struct StreamedAttention {
    matrices: Matrices,
    output: BufferId,
    /// How many matrices in a row have the same keys and values.
    sharing: usize,
    /// For the keys and then the values: the offsets along a span, and those along the width.
    offsets: [[Vec<i64>; 2]; 2],
    streamers: [Entry<Product>; 2],
    weigh: Entry<Weigh>,
}

impl StreamedAttention {
    pub fn new(step: &Attention, output: BufferId, dtypes: [DType; 2]) -> StreamedAttention {
        let matrices = Matrices::new(step, &[]);
        let is_shared = |&axis: &usize| step.operands[KEY..=VALUE].iter().all(|operand| !operand.view.varies(axis));
        let shared_axes = (0..matrices.batch.len()).rev().take_while(is_shared);
        let alike: usize = shared_axes.map(|axis| matrices.batch[axis] as usize).product();
        StreamedAttention {
            sharing: (1..=MAX_ROWS / matrices.queries).rfind(|count| alike.is_multiple_of(*count)).unwrap_or(1),
            offsets: matrices.offsets(SPAN),
            streamers: [streamer(dtypes[0], true), streamer(dtypes[1], false)],
            weigh: entry::<Weigh>(),
            matrices,
            output,
        }
    }

    /// # Safety
    ///
    /// `buffers` must be the addresses of buffers of the planned sizes.
    pub unsafe fn run(&self, buffers: &[usize], interrupt: Interrupt) -> Result<()> {
        let (all, rows) = (&self.matrices, self.sharing * self.matrices.queries);
        let ([width, mixed], matrices) =
            (all.widths, Vec::from_iter((0..all.count()).map(|at| all.matrix(at, buffers))));
        let groups = matrices.chunks(self.sharing);
        let mut last = None;
        let mut keys_shown = |matrix: &Matrix| {
            // Heads mostly share their mask, which is then looked through once.
            let mask = matrix.starts.get(MASK).copied();
            // SAFETY: the mask has a row for each query.
            let end = || (mask, unsafe { matrix.keys_shown(0..all.queries, 0) });
            last.insert(last.filter(|(known, _)| *known == mask).unwrap_or_else(end)).1
        };
        let ends = Vec::from_iter(groups.map(|group| group.iter().map(&mut keys_shown).fold(0, usize::max)));
        let spans = ends.iter().enumerate().flat_map(|(group, &end)| (0..end).step_by(SPAN).map(move |at| (group, at)));
        // Each span leaves its rows' mixtures, and then their peaks and totals.
        let (spans, part_len) = (Vec::from_iter(spans), rows * (mixed + 2));
        let work = ends.iter().sum::<usize>() * (width + mixed) * (rows + 4);
        with_common_scratch(4 * spans.len() * part_len, |parts| {
            let parts = Shared::<f32>::at(parts);
            share_until(interrupt, spans.len(), work, |numbers| {
                with_scratch(4 * rows * (width + SPAN), |scratch| {
                    for number in numbers {
                        let (group, start) = spans[number];
                        let (members, keys) = (&matrices[group * self.sharing..][..self.sharing], ends[group] - start);
                        // SAFETY: each span has its own part.
                        unsafe {
                            self.attend(
                                members,
                                start,
                                keys.min(SPAN),
                                Shared::at(scratch),
                                parts.skip(number * part_len),
                            )
                        };
                    }
                })
            })?;
            let (output, mut first) = (Shared::<f32>::at(buffers[self.output]), 0);
            for (group, end) in ends.iter().enumerate() {
                let own = first..first + end.div_ceil(SPAN) * part_len;
                first = own.end;
                // SAFETY: the threads have finished, and the output has these rows.
                unsafe { merge(parts.part(own), rows, output.skip(group * rows * mixed).part_mut(0..rows * mixed)) };
            }
            Ok(())
        })
    }

    unsafe fn attend(&self, group: &[Matrix], start: usize, keys: usize, scratch: Shared<f32>, part: Shared<f32>) {
        let all = &self.matrices;
        let (rows, [width, mixed], scale) = (group.len() * all.queries, all.widths, all.scale());
        let (queries, scores) = (scratch, scratch.skip(rows * width));
        let [[key_offsets, across_key], [value_offsets, across_value]] = &self.offsets;
        let stream =
            |operand: usize, row_offsets: &[i64], depth_offsets: &[i64], vectors: Shared<f32>, to: Shared<f32>| {
                let product = Product {
                    direct: group[0].address(operand, [start, 0]),
                    row_offsets,
                    depth_offsets,
                    packed: vectors.element(0) as usize,
                    vectors: rows,
                    edge: 0,
                    tile_vectors: 0,
                    packed_steps: (0, 0),
                    result: to.element(0) as usize,
                    continues: false,
                    ahead: Ahead::NOTHING,
                };
                // SAFETY: the span lies inside the operand, and the other two have a line for each row.
                unsafe { self.streamers[operand - KEY](&product) }
            };
        // SAFETY: scratch memory has the room that `run` gave it.
        unsafe {
            for (number, matrix) in group.iter().enumerate() {
                matrix.load(
                    QUERY,
                    [0, 0],
                    [all.queries, width],
                    queries.skip(number * all.queries * width),
                    [width, 1],
                );
            }
            map_in_place(queries.part_mut(0..rows * width), |query| query * scale);
            stream(KEY, &key_offsets[..keys], across_key, queries, scores);
            for row in 0..rows {
                let (matrix, query, line) = (&group[row / all.queries], row % all.queries, scores.skip(row * keys));
                if all.is_causal || !matrix.is_unmasked(query..query + 1, start..start + keys) {
                    for (key, score) in (start..).zip(line.part_mut(0..keys)) {
                        let bias = matrix.bias([query, key]).filter(|_| !all.is_causal || key <= query);
                        *score = bias.map_or(f32::NEG_INFINITY, |bias| *score + bias);
                    }
                }
                (self.weigh)(&Weigh { scores: line, keys, state: part.skip(rows * mixed + 2 * row) });
            }
            stream(VALUE, across_value, &value_offsets[..keys], scores, part);
        }
    }
}

/// Adds the spans' mixtures, each by its share of the whole softmax.
fn merge(parts: &[f32], rows: usize, output: &mut [f32]) {
    let (mixed, states) = (output.len() / rows, output.len());
    let parts = parts.chunks_exact(states + 2 * rows);
    for (row, line) in output.chunks_exact_mut(mixed).enumerate() {
        let peak = parts.clone().map(|part| part[states + 2 * row]).fold(f32::MIN, f32::max);
        let mut total = 0.0;
        line.fill(0.0);
        for part in parts.clone() {
            let share = (part[states + 2 * row] - peak).exp();
            total += share * part[states + 2 * row + 1];
            line.iter_mut().zip(&part[row * mixed..]).for_each(|(sum, element)| *sum += share * element);
        }
        line.iter_mut().for_each(|sum| *sum /= total);
    }
}

/// Turns a line of scores into weights relative to their peak, and stores that and their total.
struct Weigh {
    scores: Shared<f32>,
    keys: usize,
    state: Shared<f32>,
}

impl Routine for Weigh {
    type Args = Weigh;

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, &Weigh { scores, keys, state }: &Weigh) {
        let mut line = [f32::NEG_INFINITY; SPAN];
        // SAFETY: the scores have this many keys, the state has two floats, and a line has whole vectors.
        unsafe {
            line[..keys].copy_from_slice(scores.part(0..keys));
            // A NaN that this drops still reaches the weights.
            let (mut peaks, mut totals) = (simd.splat_f32s(f32::MIN), simd.splat_f32s(0.0));
            for at in (0..keys).step_by(S::F32_LANES) {
                peaks = simd.max_f32s(f32::load::<S>(line.as_ptr().add(at)), peaks);
            }
            let peak = f32::total(simd, BinaryOp::Max, peaks);
            for batch in line[..keys.next_multiple_of(BATCH)].as_chunks_mut::<BATCH>().0 {
                batch.iter_mut().for_each(|score| *score -= peak);
                *batch = math::map_batch::<S, f32, 1>(
                    [batch],
                    #[inline(always)]
                    |[score]| math::decay(score),
                );
                for at in (0..BATCH).step_by(S::F32_LANES) {
                    totals = simd.add_f32s(totals, f32::load::<S>(batch.as_ptr().add(at)));
                }
            }
            scores.part_mut(0..keys).copy_from_slice(&line[..keys]);
            state.part_mut(0..2).copy_from_slice(&[peak, f32::total(simd, BinaryOp::Add, totals)]);
        }
    }
}
