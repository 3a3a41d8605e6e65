//! Multiplies float32 factors by the very weights that decoding gives.

use super::blocks::{PackedRows, ask_for, list_len};
use super::{Method, TOGETHER, Work, far_apart};
use crate::cpu::ahead::Ahead;
use crate::cpu::contraction::{Multiplier, tiles::Product};
use crate::cpu::grid::parts;
use crate::cpu::isa::{Isa, Routine, entry};
use crate::cpu::scratch::carved;
use crate::cpu::threads::Shared;
use crate::cpu::vector::{Element, Float};
use crate::scalar::{Lane, UNIT};
use pulp::Simd;
use std::ops::Range;

/// A decoded block has this many results, of this many terms. Both are whole units, and the first whole tiles.
const BLOCK: usize = 96;
const SLAB: usize = 512;
/// Between a decoded block's rows, so that they spread over the cache's sets.
const GAP: usize = 16;
const DECODED: usize = (BLOCK + GAP) * (SLAB + GAP);
/// The most panels that take one decoded block.
const PANELS: usize = 8;

fn panel_lanes() -> usize {
    let (bytes, vectors) = Isa::current().registers();
    bytes / 4 * vectors
}

pub(super) fn method<const F: u8>(is_streamed: bool, units: usize, group: usize) -> Method {
    if is_streamed {
        let scratch_bytes = 8 * TOGETHER * list_len(units);
        return Method {
            panel: 1,
            panel_bytes: 0,
            block: TOGETHER,
            scratch_bytes,
            prepare: None,
            multiply: entry::<Stream<F>>(),
        };
    }
    let panel = panel_lanes();
    Method {
        panel,
        panel_bytes: 4 * units * UNIT * panel,
        block: BLOCK,
        scratch_bytes: 4 * tile_scratch(group).iter().sum::<usize>(),
        prepare: Some(transpose),
        multiply: entry::<Tiles<F>>(),
    }
}

/// The decoded block, its results, and the scales and offsets of a slab and of the blocks that its ends cut.
fn tile_scratch(group: usize) -> [usize; 4] {
    let list = list_len((SLAB + 2 * group) / UNIT);
    [DECODED, PANELS * BLOCK * panel_lanes(), list, list]
}

fn panel_at(work: &Work, panel: usize) -> Shared<f32> {
    Shared::at(work.prepared).skip(panel * panel_lanes() * work.depth.next_multiple_of(UNIT))
}

unsafe fn transpose(&(work, panel, _): &(Work, usize, usize)) {
    // SAFETY: the common memory has room for each panel.
    unsafe { work.transpose_factors((panel * panel_lanes(), panel_lanes()), 0..work.depth, panel_at(&work, panel)) }
}

struct Stream<const F: u8>;

impl<const F: u8> Routine for Stream<F> {
    type Args = (Work, Range<usize>, usize);

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, (work, own, scratch): &Self::Args) {
        let (rows, list) = (work.rows::<F>(), list_len(work.depth / UNIT));
        let (blocks, lists) = (work.depth / work.group, carved(*scratch, [2 * list; TOGETHER]));
        // SAFETY: the rows lie in the matrix, and each has two lists in scratch memory.
        unsafe {
            for together in far_apart(own.clone()) {
                let starts = together.map(|row| rows.row(row));
                for at in 0..TOGETHER {
                    rows.scales::<S>(starts[at], blocks, [0, list].map(|place| lists[at].element(place)));
                }
                for vector in 0..work.count {
                    let (factors, mut sums) =
                        (work.factors.skip(vector * work.depth), [simd.splat_f32s(0.0); TOGETHER]);
                    for block in 0..blocks {
                        for start in starts {
                            ask_for(
                                start.wrapping_add(rows.row_bytes + block * rows.block_bytes()),
                                rows.block_bytes(),
                            );
                        }
                        for within in 0..rows.block_units() {
                            let unit = block * rows.block_units() + within;
                            for at in 0..TOGETHER {
                                let scales = [unit * PackedRows::<F>::SCALES, list + unit]
                                    .map(|place| lists[at].element(place).cast_const());
                                let weights = PackedRows::<F>::weights(
                                    simd,
                                    starts[at].add(block * rows.block_bytes()),
                                    within,
                                    scales,
                                );
                                for lane in (0..UNIT).step_by(S::F32_LANES) {
                                    let factor = f32::load::<S>(factors.element(unit * UNIT + lane));
                                    sums[at] = <f32 as Float>::mul_add(
                                        simd,
                                        f32::load::<S>(weights.as_ptr().add(lane)),
                                        factor,
                                        sums[at],
                                    );
                                }
                            }
                        }
                    }
                    work.store_totals(vector, together, f32::totals(simd, sums));
                }
            }
        }
    }
}

struct Tiles<const F: u8>;

impl<const F: u8> Tiles<F> {
    /// Decodes a box of the matrix into lines that are `pitch` floats apart.
    #[inline(always)]
    unsafe fn decode<S: Simd>(
        simd: S,
        rows: PackedRows<F>,
        [lines, columns]: [Range<usize>; 2],
        (to, pitch): (Shared<f32>, usize),
        lists: [Shared<f32>; 2],
    ) {
        let (units, per_block) = (columns.start / UNIT..columns.end / UNIT, rows.block_units());
        let blocks = units.start / per_block..units.end.div_ceil(per_block);
        // SAFETY: the caller vouches for the box, and for room for it and for its scales.
        unsafe {
            for (line, row) in lines.enumerate() {
                let first = rows.row(row).add(blocks.start * rows.block_bytes());
                ask_for(first.wrapping_add(4 * rows.row_bytes), blocks.len() * rows.block_bytes());
                rows.scales::<S>(first, blocks.len(), lists.map(|list| list.element(0)));
                for (place, unit) in (units.start % per_block..).take(units.len()).enumerate() {
                    let scales = [lists[0].element(unit * PackedRows::<F>::SCALES), lists[1].element(unit)]
                        .map(<*mut f32>::cast_const);
                    let block = first.add(unit / per_block * rows.block_bytes());
                    let weights = PackedRows::<F>::weights(simd, block, unit % per_block, scales);
                    to.element(line * pitch + place * UNIT).cast::<[f32; UNIT]>().write(weights);
                }
            }
        }
    }
}

impl<const F: u8> Routine for Tiles<F> {
    type Args = (Work, Range<usize>, usize);

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, (work, own, scratch): &Self::Args) {
        let ([decoded, results, scales, offsets], lanes) = (carved(*scratch, tile_scratch(work.group)), panel_lanes());
        let pitch = GAP + if work.sums_rows { BLOCK } else { SLAB };
        let [own_step, depth_step] = if work.sums_rows { [1, pitch] } else { [pitch, 1] };
        let row_offsets: [_; BLOCK] = std::array::from_fn(|at| (at * own_step) as i64);
        let depth_offsets: [_; SLAB] = std::array::from_fn(|at| (at * depth_step) as i64);
        let (multiplier, vectors) = (Multiplier::of_lanes(Lane::F32), lanes / S::F32_LANES);
        for block in parts(own.clone(), BLOCK) {
            for panels in parts(0..work.count.div_ceil(lanes), PANELS) {
                let sums = |panel: usize| results.skip((panel - panels.start) * BLOCK * lanes);
                // SAFETY: the block lies in the matrix, and scratch memory has the room that `method` gave it.
                unsafe {
                    for slab in parts(0..work.depth, SLAB) {
                        let sides =
                            if work.sums_rows { [slab.clone(), block.clone()] } else { [block.clone(), slab.clone()] };
                        Self::decode(simd, work.rows(), sides, (decoded, pitch), [scales, offsets]);
                        for panel in panels.clone() {
                            (multiplier.run)(&Product {
                                direct: decoded.element(0) as usize,
                                row_offsets: &row_offsets[..block.len()],
                                depth_offsets: &depth_offsets[..slab.len()],
                                packed: panel_at(work, panel).element(slab.start * lanes) as usize,
                                vectors: lanes.min(work.count - panel * lanes).div_ceil(S::F32_LANES),
                                edge: 0,
                                tile_vectors: vectors,
                                packed_steps: (vectors, 0),
                                result: sums(panel).element(0) as usize,
                                continues: slab.start > 0,
                                ahead: Ahead::NOTHING,
                            });
                        }
                    }
                    for panel in panels.clone() {
                        let filled = lanes.min(work.count - panel * lanes).next_multiple_of(S::F32_LANES);
                        work.store_results((panel * lanes, filled), block.clone(), sums(panel));
                    }
                }
            }
        }
    }
}
