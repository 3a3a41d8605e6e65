//! Runs a contraction patch by patch. Each patch's product lands in scratch memory, and the rest of the kernel, its
//! epilogue, runs on it while it is still in cache. A patch's depth is taken a slab at a time.
//!
//! One operand is packed, so that its columns fill vectors. The other, the direct one, is mostly read where it lies.

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
mod amx;
mod byte_streams;
mod edge;
mod epilogue;
mod multipliers;
mod packing;
mod patch;
mod sides;
mod small;
mod streams;
pub(super) mod tiles;
mod winograd;

pub(super) use multipliers::{Multiplier, multiplies_bfloat16};
pub(super) use small::as_nest;
pub(super) use streams::streamer;
pub(super) use winograd::Winograd;

use super::ahead::Ahead;
use super::cursor::Cursor;
use super::grid::{Grid, overlapping_axes};
use super::isa::Entry;
use super::scratch::{Label, with_labelled_scratch};
use super::threads::share_until;
use crate::error::Result;
use crate::kernel::{Arguments, Kernel};
use crate::view::Ints;
use patch::Patch;
use sides::{Method, Sides};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tiles::Product;

/// Numbers each run, so that what one has left packed in scratch memory is not taken for another's.
static RUNS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Gemm {
    /// The direct operand, then the packed one.
    operands: [Cursor; 2],
    cursors: epilogue::Cursors,
    rank: usize,
    grid: Grid,
    depth_grid: Grid,
    /// For each variant of the patch, the largest first.
    patches: Vec<Patch>,
    multiply: Entry<Product>,
    tile_vectors: usize,
    work: usize,
}

impl Gemm {
    pub fn new(kernel: Kernel) -> Gemm {
        let packed = sides::choose_packed(&kernel);
        let Sides { batch, rows, columns, depth, .. } = Sides::of(&kernel, packed);
        let kernel = kernel.arranged(&[batch, columns, rows].concat(), &depth);
        let (sides, rank) = (Sides::of(&kernel, packed), kernel.shape.len());

        let extents = sides.extents();
        let only = |inner: bool, sizes: &[i64]| {
            (0..rank).map(|axis| if (axis >= kernel.outer) == inner { sizes[axis] } else { 1 }).collect::<Ints>()
        };
        let overlapping = overlapping_axes(&kernel.stores[0].access.view);
        // Rows vary fastest, so that consecutive patches share what was packed.
        let order = [&sides.batch[..], &sides.columns, &sides.rows].concat();
        let grid = Grid::new(&only(false, &kernel.shape), only(false, &extents), &order, |axis| overlapping[axis]);
        let depth_grid = Grid::new(&only(true, &kernel.shape), only(true, &extents), &sides.depth, |_| true);
        let depths: Vec<_> = depth_grid.variants().collect();

        let (multiply, per_operation) = match sides.method() {
            Method::Tiles => (sides.multiplier.run, 4),
            method => (streams::streamer(sides.dtypes[0], method == Method::Dots), 1),
        };
        Gemm {
            operands: sides.operands.map(Cursor::of_access),
            cursors: epilogue::Cursors::new(&kernel),
            patches: grid.variants().map(|extents| Patch::new(&sides, &extents, &depths)).collect(),
            work: kernel.rows() as usize * (kernel.row_len() as usize / per_operation + kernel.values.len()),
            multiply,
            tile_vectors: sides.multiplier.tile.1,
            rank,
            grid,
            depth_grid,
        }
    }

    /// # Safety
    ///
    /// `buffers` must be the addresses of buffers of the planned sizes.
    pub unsafe fn run(&self, buffers: &[usize], &Arguments { scalars, interrupt, .. }: &Arguments) -> Result<()> {
        let nest_bytes = self.patches.iter().map(Patch::scratch_bytes).max().unwrap_or(0);
        let (per_chain, run) = (self.grid.tiles_per_chain, RUNS.fetch_add(1, Relaxed));
        share_until(interrupt, self.grid.chains, self.work, |chains| {
            with_labelled_scratch(self.patches[0].bytes.iter().sum::<usize>() + nest_bytes, |scratch, label| {
                let numbers = chains.start * per_chain..chains.end * per_chain;
                // SAFETY: different chains write different places.
                unsafe { self.run_patches(run, numbers, buffers, scalars, (scratch, label)) }
            })
        })
    }

    /// A slab's patch, its variant, and where its operands start. Slabs are counted through all patches, and wrap around.
    fn locate(&self, slab: usize, starts: &[usize]) -> (&Patch, usize, [usize; 2]) {
        let (steps, mut origin) = (self.depth_grid.tiles_per_chain, Ints::from_elem(0, self.rank));
        let mut depth_origin = origin.clone();
        let patch = &self.patches[self.grid.locate(slab / steps, &mut origin)];
        let variant = self.depth_grid.locate(slab % steps, &mut depth_origin);
        let start = |at: usize| self.operands[at].at(self.operands[at].at(starts[at], &origin), &depth_origin);
        (patch, variant, [0, 1].map(start))
    }

    unsafe fn run_patches(
        &self,
        run: usize,
        numbers: Range<usize>,
        buffers: &[usize],
        scalars: &[u64],
        (packed, packed_label): (usize, &mut Label),
    ) {
        let [packed_bytes, copy_bytes, result_bytes] = self.patches[0].bytes;
        let (copy, result) = (packed + packed_bytes, packed + packed_bytes + copy_bytes);
        let scratch = result + result_bytes;
        let operand_starts = Cursor::starts(&self.operands, buffers);
        let (mut origin, steps) = (Ints::from_elem(0, self.rank), self.depth_grid.tiles_per_chain);
        for number in numbers {
            let patch = &self.patches[self.grid.locate(number, &mut origin)];
            let addresses = self.cursors.at(buffers, &origin, result);
            for step in 0..steps {
                let (_, variant, [direct, source]) = self.locate(number * steps + step, &operand_starts);
                let (next_patch, next_variant, next) = self.locate(number * steps + step + 1, &operand_starts);
                let (slab, next_lines) = (&patch.slabs[variant], &next_patch.slabs[next_variant].lines);
                let mut ahead = Ahead::NOTHING;
                let [for_epilogue @ .., for_direct, for_source] = &mut ahead.0;
                if step + 1 == steps {
                    for (list, (cursor, lines)) in for_epilogue.iter_mut().zip(&patch.epilogue_lines) {
                        *list = (addresses[*cursor], &raw const lines[..]);
                    }
                }
                for (at, (list, now)) in [(for_direct, direct), (for_source, source)].into_iter().enumerate() {
                    if next[at] != now {
                        *list = (next[at], &raw const next_lines[at][..]);
                    }
                }
                // SAFETY: the patch is inside both operands, and scratch memory has room for the largest patch.
                unsafe {
                    // The packed slab lasts from one of this thread's tasks to the next.
                    let wanted = Some([run, source, variant, patch.columns]);
                    if std::mem::replace(packed_label, wanted) != wanted {
                        slab.pack.run(source, packed, scratch);
                    }
                    slab.direct_copy.iter().for_each(|packing| packing.run(direct, copy, scratch));
                    (self.multiply)(&Product {
                        direct: if slab.direct_copy.is_some() { copy } else { direct },
                        row_offsets: &raw const slab.row_offsets[..],
                        depth_offsets: &raw const slab.depth_offsets[..],
                        packed,
                        vectors: patch.vectors,
                        edge: slab.edge,
                        tile_vectors: self.tile_vectors,
                        packed_steps: slab.packed_steps,
                        result,
                        continues: step > 0,
                        ahead,
                    });
                }
            }
            // SAFETY: the epilogue was compiled for this variant of the patch.
            unsafe { patch.epilogue.run_here(&addresses, scalars, scratch) };
        }
    }
}
