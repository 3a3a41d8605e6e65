//! Runs a contraction block by block. Each block's product lands in scratch memory, and the rest of the kernel, its
//! epilogue, is interpreted on it while it is still in cache.

use super::compile::offsets;
use super::grid::{Grid, cut, dense_strides, overlapping_axes};
use super::isa::{Entry, Isa};
use super::microkernel::{Product, ROWS, multiplier};
use super::nest::Nest;
use super::program::{Addresses, Cursor};
use super::threads::{share, thread_count, with_scratch};
use super::transfer::{self, Axis, Mode, Transfer};
use crate::kernel::{Access, Instr, Kernel, ProductAxes};
use crate::view::{Ints, View};
use std::ops::Range;

/// The packed block and the result block share the second-level cache.
const PACKED_BYTES: i64 = 384 << 10;
const RESULT_BYTES: i64 = 96 << 10;
const MAX_DEPTH: i64 = 1024;
const MAX_COLUMNS: i64 = 512;

pub(super) struct Gemm {
    /// The direct operand, then the packed one.
    operands: [Cursor; 2],
    /// The epilogue's cursors over the whole kernel, and which of them is the product's.
    cursors: Vec<Cursor>,
    product_cursor: usize,
    rank: usize,
    grid: Grid,
    depth_grid: Grid,
    /// For each variant of the block.
    blocks: Vec<Block>,
    /// For each variant of the block's depth.
    depth_offsets: Vec<Vec<i64>>,
    multiply: Entry<Product>,
    packed_bytes: usize,
    result_bytes: usize,
    work: usize,
}

struct Block {
    row_offsets: Vec<i64>,
    columns: usize,
    vectors: usize,
    /// For each variant of the depth: the copy, and the steps through its result.
    packs: Vec<(Transfer, (usize, usize))>,
    epilogue: Nest,
}

/// A contraction's axes, each group in loop order.
struct Sides {
    batch: Vec<usize>,
    rows: Vec<usize>,
    columns: Vec<usize>,
    depth: Vec<usize>,
}

fn size(shape: &[i64], axes: &[usize]) -> i64 {
    axes.iter().map(|&axis| shape[axis]).product()
}

fn operands(kernel: &Kernel, packed: usize) -> [&Access; 2] {
    let operands = kernel.product().expect("only contractions come here").1;
    [&operands[1 - packed], &operands[packed]]
}

impl Sides {
    fn of(kernel: &Kernel, packed: usize) -> Sides {
        let views = operands(kernel, packed).map(|access| &access.view);
        let ProductAxes { batch, own: [rows, columns] } = ProductAxes::of(views, kernel.outer);
        Sides {
            batch,
            rows: views[0].by_stride(rows),
            columns: views[1].by_stride(columns),
            depth: views[0].by_stride(kernel.outer..kernel.shape.len()),
        }
    }

    /// Roughly the cycles for one matrix of the batch.
    fn cost(&self, kernel: &Kernel, packed: usize) -> f64 {
        let (shape, [_, operand]) = (&kernel.shape, operands(kernel, packed));
        let [m, n, k] = [&self.rows, &self.columns, &self.depth].map(|axes| size(shape, axes) as f64);
        let vectors = (n / (Isa::current().registers().0 / operand.size) as f64).ceil();
        // Two multiply-adds a cycle, if there are enough accumulators to hide their latency.
        let multiply = (m / ROWS as f64).ceil() * k * (ROWS as f64 * vectors / 2.0).max(4.5);
        let moving = |axes: &[usize], view: &View, is_load: bool| {
            let (dense, strided) = (dense_strides(shape, axes), view.strides());
            let (from, to) = if is_load { (strided, &dense[..]) } else { (&dense[..], strided) };
            let all = transfer::axes(shape, from, to);
            transfer::cost(axes.iter().map(|&axis| all[axis]).collect())
        };
        let pack = n * k * moving(&[&self.depth[..], &self.columns].concat(), &operand.view, true);
        multiply
            + pack
            + m * n * moving(&[&self.rows[..], &self.columns].concat(), &kernel.stores[0].access.view, false)
    }

    fn block(&self, shape: &[i64], element_size: usize) -> Ints {
        let (vector_bytes, tile_vectors) = Isa::current().registers();
        let (panel, element_size) = ((vector_bytes * tile_vectors / element_size) as i64, element_size as i64);
        let mut block = Ints::from_elem(1, shape.len());
        let depth = cut(shape, &self.depth, MAX_DEPTH, 1, &mut block);
        // Enough blocks for the threads to finish together.
        let [batch, m, n] = [&self.batch, &self.rows, &self.columns].map(|axes| size(shape, axes));
        let wanted = (4 * thread_count() as i64 / batch).max(1);
        let budget = (PACKED_BYTES / element_size / depth).min(MAX_COLUMNS).min(n / wanted).max(2 * panel);
        let columns = cut(shape, &self.columns, budget, panel, &mut block);
        // Where the depth takes several blocks, each block of rows packs anew, so there should be few.
        let result_bytes = if depth < size(shape, &self.depth) { 3 * RESULT_BYTES } else { RESULT_BYTES };
        let budget =
            (result_bytes / element_size / columns).min(m / (wanted * columns / n).max(1)).max(4 * ROWS as i64);
        cut(shape, &self.rows, budget, ROWS as i64, &mut block);
        block
    }
}

/// The kernel on one block, loading its product from scratch memory that has these strides.
fn epilogue(kernel: &Kernel, extents: &[i64], strides: &[i64]) -> Kernel {
    let outer = kernel.outer;
    let mut epilogue = Kernel { shape: extents[..outer].into(), ..kernel.clone() };
    for view in epilogue.views_mut() {
        *view = View::new(extents[..outer].into(), view.strides()[..outer].into(), 0, None);
    }
    for value in epilogue.values.iter_mut().filter(|value| matches!(value.instr, Instr::Product(_))) {
        let view = View::new(extents[..outer].into(), strides[..outer].into(), 0, None);
        value.instr = Instr::Load(Access { buffer: 0, size: value.lane.size(), view });
    }
    epilogue
}

impl Block {
    fn new(kernel: &Kernel, packed: usize, sides: &Sides, extents: &[i64], depths: &[Ints]) -> Block {
        let [direct, operand] = operands(kernel, packed);
        let (vector_bytes, tile_vectors) = Isa::current().registers();
        let (lanes, columns) = (vector_bytes / operand.size, size(extents, &sides.columns) as usize);
        let (vectors, panel) = (columns.div_ceil(lanes), lanes * tile_vectors);
        let with_columns = |extents: &[i64], major: &[usize], step: usize| {
            let (major, minor) = (dense_strides(extents, major), dense_strides(extents, &sides.columns));
            major.iter().zip(minor).map(|(major, minor)| major * step as i64 + minor).collect::<Ints>()
        };
        let pack = |depth: &Ints| {
            let mut lens = depth.clone();
            sides.columns.iter().for_each(|&axis| lens[axis] = extents[axis]);
            let mut long = sides.columns.iter().filter(|&&axis| extents[axis] > 1);
            // Whole panels of one axis are packed one after another, so that the multiply reads memory in order.
            let split = long.next().filter(|_| long.next().is_none() && columns.is_multiple_of(panel));
            let step = if split.is_some() { panel } else { vectors * lanes };
            let mut axes = transfer::axes(&lens, operand.view.strides(), &with_columns(&lens, &sides.depth, step));
            let panel_step = if split.is_some() { size(depth, &sides.depth) as usize * panel } else { panel };
            if let Some(&axis) = split {
                axes[axis].len = panel as isize;
                axes.push(Axis {
                    len: (columns / panel) as isize,
                    from: axes[axis].from * panel as isize,
                    to: panel_step as isize,
                });
            }
            (Transfer::new(axes, Mode::Copy(operand.size, operand.size)), (step / lanes, panel_step / lanes))
        };
        // Rows past the end repeat the first, and their results are ignored.
        let mut row_offsets = offsets(extents, direct.view.strides(), &sides.rows);
        row_offsets.resize(row_offsets.len().next_multiple_of(ROWS), 0);
        let epilogue = Nest::new(epilogue(kernel, extents, &with_columns(extents, &sides.rows, vectors * lanes)));
        Block { row_offsets, columns, vectors, packs: depths.iter().map(pack).collect(), epilogue }
    }
}

impl Gemm {
    pub fn new(kernel: Kernel) -> Gemm {
        let [first, second] = [0, 1].map(|packed| Sides::of(&kernel, packed).cost(&kernel, packed));
        let packed = usize::from(second <= first);
        let sides = Sides::of(&kernel, packed);
        let kernel = kernel.arranged(&[sides.batch, sides.columns, sides.rows].concat(), &sides.depth);
        let (sides, [direct, operand], rank) =
            (Sides::of(&kernel, packed), operands(&kernel, packed), kernel.shape.len());

        let block = sides.block(&kernel.shape, operand.size);
        let only = |inner: bool, sizes: &[i64]| {
            (0..rank).map(|axis| if (axis >= kernel.outer) == inner { sizes[axis] } else { 1 }).collect::<Ints>()
        };
        let overlapping = overlapping_axes(&kernel.stores[0].access.view);
        // Rows vary fastest, so that consecutive blocks share what was packed.
        let order = [&sides.batch[..], &sides.columns, &sides.rows].concat();
        let grid = Grid::new(&only(false, &kernel.shape), only(false, &block), &order, |axis| overlapping[axis]);
        let depth_grid = Grid::new(&only(true, &kernel.shape), only(true, &block), &sides.depth, |_| true);
        let depths: Vec<_> = depth_grid.variants().collect();
        let blocks: Vec<_> =
            grid.variants().map(|extents| Block::new(&kernel, packed, &sides, &extents, &depths)).collect();

        let (product, _) = kernel.product().expect("only contractions come here");
        let row_bytes = (blocks[0].vectors * Isa::current().registers().0).next_multiple_of(64);
        Gemm {
            operands: [direct, operand].map(|access| Cursor::new(Some(access.buffer), access.size, &access.view)),
            cursors: Cursor::all(&kernel),
            product_cursor: kernel.stores.len()
                + kernel.values[..product].iter().filter_map(|value| Cursor::of_value(&value.instr)).count(),
            depth_offsets: depths.iter().map(|depth| offsets(depth, direct.view.strides(), &sides.depth)).collect(),
            multiply: multiplier(kernel.values[product].lane),
            packed_bytes: size(&block, &sides.depth) as usize * row_bytes,
            result_bytes: blocks[0].row_offsets.len() * row_bytes,
            work: kernel.rows() as usize * (kernel.row_len() as usize / 4 + kernel.values.len()),
            rank,
            grid,
            depth_grid,
            blocks,
        }
    }

    /// # Safety
    ///
    /// `buffers` must be the addresses of buffers of the planned sizes.
    pub unsafe fn run(&self, buffers: &[usize], scalars: &[u64]) {
        let epilogue_bytes = self.blocks.iter().map(|block| block.epilogue.scratch_bytes).max().unwrap_or(0);
        let per_unit = self.grid.tiles_per_unit;
        share(self.grid.units, self.work, |units| {
            with_scratch(self.packed_bytes + self.result_bytes + epilogue_bytes, |scratch| {
                // SAFETY: different units write different places.
                unsafe { self.run_blocks(units.start * per_unit..units.end * per_unit, buffers, scalars, scratch) }
            })
        });
    }

    unsafe fn run_blocks(&self, numbers: Range<usize>, buffers: &[usize], scalars: &[u64], packed: usize) {
        let result = packed + self.packed_bytes;
        let (operand_starts, starts) =
            (Cursor::starts(&self.operands, buffers), Cursor::starts(&self.cursors, buffers));
        let mut origin = Ints::from_elem(0, self.rank);
        let (tile_vectors, mut holds) = (Isa::current().registers().1, None);
        for number in numbers {
            let block = &self.blocks[self.grid.locate(number, &mut origin)];
            for step in 0..self.depth_grid.tiles_per_unit {
                let mut depth_origin = Ints::from_elem(0, self.rank);
                let variant = self.depth_grid.locate(step, &mut depth_origin);
                let [direct, source] = [0, 1]
                    .map(|at| self.operands[at].at(self.operands[at].at(operand_starts[at], &origin), &depth_origin));
                let (pack, packed_steps) = &block.packs[variant];
                let (row_offsets, depth_offsets) =
                    (&raw const block.row_offsets[..], &raw const self.depth_offsets[variant][..]);
                // SAFETY: the block is inside both operands, and scratch memory has room for the largest block.
                unsafe {
                    if holds.replace((source, variant, block.columns)) != holds {
                        pack.run(source, packed);
                    }
                    let (vectors, packed_steps, continues) = (block.vectors, *packed_steps, step > 0);
                    (self.multiply)(&Product {
                        direct,
                        row_offsets,
                        depth_offsets,
                        packed,
                        vectors,
                        tile_vectors,
                        packed_steps,
                        result,
                        continues,
                    });
                }
            }
            let mut addresses: Addresses =
                self.cursors.iter().zip(&starts).map(|(cursor, &start)| cursor.at(start, &origin)).collect();
            addresses[self.product_cursor] = result;
            // SAFETY: the epilogue was compiled for this variant of the block.
            unsafe { block.epilogue.run_here(&addresses, scalars, result + self.result_bytes) };
        }
    }
}
