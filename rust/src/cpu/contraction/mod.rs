//! Runs a contraction block by block. Each block's product lands in scratch memory, and the rest of the kernel, its
//! epilogue, is interpreted on it while it is still in cache.

mod block;
mod sides;
mod streams;
pub(super) mod tiles;

use super::grid::{Grid, overlapping_axes};
use super::isa::{Entry, Isa};
use super::program::{Addresses, Cursor};
use super::threads::{Label, share_until, with_labelled_scratch};
use crate::error::Result;
use crate::kernel::{Arguments, Kernel};
use crate::view::Ints;
use block::Patch;
use sides::{Method, Sides};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tiles::Product;

static RUNS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Gemm {
    /// The direct operand, then the packed one.
    operands: [Cursor; 2],
    /// The epilogue's cursors over the whole kernel, and which of them is the product's.
    cursors: Vec<Cursor>,
    product_cursor: usize,
    rank: usize,
    grid: Grid,
    depth_grid: Grid,
    /// For each variant of the block, the largest first.
    blocks: Vec<Patch>,
    multiply: Entry<Product>,
    work: usize,
}

impl Gemm {
    pub fn new(kernel: Kernel) -> Gemm {
        let packed = sides::choose_packed(&kernel);
        let Sides { batch, rows, columns, depth, .. } = Sides::of(&kernel, packed);
        let kernel = kernel.arranged(&[batch, columns, rows].concat(), &depth);
        let (sides, rank) = (Sides::of(&kernel, packed), kernel.shape.len());

        let block = sides.block();
        let only = |inner: bool, sizes: &[i64]| {
            (0..rank).map(|axis| if (axis >= kernel.outer) == inner { sizes[axis] } else { 1 }).collect::<Ints>()
        };
        let overlapping = overlapping_axes(&kernel.stores[0].access.view);
        // Rows vary fastest, so that consecutive blocks share what was packed.
        let order = [&sides.batch[..], &sides.columns, &sides.rows].concat();
        let grid = Grid::new(&only(false, &kernel.shape), only(false, &block), &order, |axis| overlapping[axis]);
        let depth_grid = Grid::new(&only(true, &kernel.shape), only(true, &block), &sides.depth, |_| true);
        let depths: Vec<_> = depth_grid.variants().collect();

        let (product, _) = kernel.product().expect("only contractions come here");
        let (multiply, per_operation) = match sides.method() {
            Method::Tiles => (tiles::multiplier(kernel.values[product].lane), 4),
            method => (streams::streamer(sides.dtypes[0], method == Method::Dots), 1),
        };
        Gemm {
            operands: sides.operands.map(|access| Cursor::new(Some(access.buffer), access.size, &access.view)),
            cursors: Cursor::all(&kernel),
            product_cursor: kernel.stores.len()
                + kernel.values[..product].iter().filter_map(|value| Cursor::of_value(&value.instr)).count(),
            blocks: grid.variants().map(|extents| Patch::new(&sides, &extents, &depths)).collect(),
            work: kernel.rows() as usize * (kernel.row_len() as usize / per_operation + kernel.values.len()),
            multiply,
            rank,
            grid,
            depth_grid,
        }
    }

    /// # Safety
    ///
    /// `buffers` must be the addresses of buffers of the planned sizes.
    pub unsafe fn run(&self, buffers: &[usize], &Arguments { scalars, interrupt, .. }: &Arguments) -> Result<()> {
        let epilogue_bytes = self.blocks.iter().map(|block| block.epilogue.scratch_bytes()).max().unwrap_or(0);
        let (per_unit, run) = (self.grid.tiles_per_unit, RUNS.fetch_add(1, Relaxed));
        share_until(interrupt, self.grid.units, self.work, |units| {
            with_labelled_scratch(self.blocks[0].bytes.iter().sum::<usize>() + epilogue_bytes, |scratch, label| {
                // SAFETY: different units write different places.
                unsafe {
                    self.run_blocks(
                        run,
                        units.start * per_unit..units.end * per_unit,
                        buffers,
                        scalars,
                        (scratch, label),
                    )
                }
            })
        })
    }

    unsafe fn run_blocks(
        &self,
        run: usize,
        numbers: Range<usize>,
        buffers: &[usize],
        scalars: &[u64],
        (mut scratch, packed_label): (usize, &mut Label),
    ) {
        let [packed, copy, result] = self.blocks[0].bytes.map(|bytes| (scratch, scratch += bytes).0);
        let (operand_starts, starts) =
            (Cursor::starts(&self.operands, buffers), Cursor::starts(&self.cursors, buffers));
        let mut origin = Ints::from_elem(0, self.rank);
        let tile_vectors = Isa::current().registers().1;
        for number in numbers {
            let block = &self.blocks[self.grid.locate(number, &mut origin)];
            for step in 0..self.depth_grid.tiles_per_unit {
                let mut depth_origin = Ints::from_elem(0, self.rank);
                let variant = self.depth_grid.locate(step, &mut depth_origin);
                let [direct, source] = [0, 1]
                    .map(|at| self.operands[at].at(self.operands[at].at(operand_starts[at], &origin), &depth_origin));
                let slab = &block.slabs[variant];
                // SAFETY: the block is inside both operands, and scratch memory has room for the largest block.
                unsafe {
                    // The packed block lasts from one of this thread's tasks to the next.
                    let wanted = Some([run, source, variant, block.columns]);
                    if std::mem::replace(packed_label, wanted) != wanted {
                        slab.packs
                            .iter()
                            .for_each(|(pack, from, to)| pack.run(source.wrapping_add_signed(*from), packed + to));
                    }
                    slab.direct_copy.iter().for_each(|transfer| transfer.run(direct, copy));
                    (self.multiply)(&Product {
                        direct: if slab.direct_copy.is_some() { copy } else { direct },
                        row_offsets: &raw const slab.row_offsets[..],
                        depth_offsets: &raw const slab.depth_offsets[..],
                        packed,
                        vectors: block.vectors,
                        tile_vectors,
                        packed_steps: slab.packed_steps,
                        result,
                        continues: step > 0,
                    });
                }
            }
            let mut addresses: Addresses =
                self.cursors.iter().zip(&starts).map(|(cursor, &start)| cursor.at(start, &origin)).collect();
            addresses[self.product_cursor] = result;
            // SAFETY: the epilogue was compiled for this variant of the block.
            unsafe { block.epilogue.run_here(&addresses, scalars, scratch) };
        }
    }
}
