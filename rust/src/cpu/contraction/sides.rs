//! Chooses how a contraction runs: which operand is packed, by which method they are multiplied, and in what blocks.

use super::tiles::ROWS;
use crate::cpu::grid::{cut, dense_strides};
use crate::cpu::isa::{Isa, second_cache_bytes};
use crate::cpu::threads::thread_count;
use crate::cpu::transfer;
use crate::dtype::DType;
use crate::kernel::{Access, Instr, Kernel, ProductAxes};
use crate::view::{Ints, View};

/// A matrix is streamed past up to this many vectors, if it is contiguous for at least this many elements.
const MAX_VECTORS: i64 = 6;
const MIN_STREAM: i64 = 32;
/// The packed block takes up to half of the second-level cache, and shares it with the result and the copy.
const MAX_PACKED_BYTES: i64 = 384 << 10;
const RESULT_BYTES: i64 = 96 << 10;
const COPY_BYTES: i64 = 128 << 10;
const MAX_DEPTH: i64 = 1024;
const MAX_COLUMNS: i64 = 512;
const BLOCKS_PER_THREAD: i64 = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    Tiles,
    /// The direct operand is a matrix that is contiguous along its last axis of rows, or of depth.
    Sums,
    Dots,
}

/// A contraction's axes, each group in loop order.
pub(super) struct Sides<'a> {
    pub kernel: &'a Kernel,
    /// The direct operand, then the packed one.
    pub operands: [&'a Access; 2],
    pub dtypes: [DType; 2],
    pub batch: Vec<usize>,
    pub rows: Vec<usize>,
    pub columns: Vec<usize>,
    pub depth: Vec<usize>,
}

pub(super) fn size(shape: &[i64], axes: &[usize]) -> i64 {
    axes.iter().map(|&axis| shape[axis]).product()
}

/// Which operand to pack.
pub(super) fn choose_packed(kernel: &Kernel) -> usize {
    let [first, second] = [0, 1].map(|packed| Sides::of(kernel, packed).cost());
    usize::from(second <= first)
}

impl<'a> Sides<'a> {
    pub fn of(kernel: &'a Kernel, packed: usize) -> Self {
        let Some(Instr::Product(operands, dtypes)) = kernel.product().map(|(id, _)| &kernel.values[id].instr) else {
            unreachable!("only contractions come here")
        };
        let operands = [&operands[1 - packed], &operands[packed]];
        let views = operands.map(|access| &access.view);
        let ProductAxes { batch, own: [rows, columns] } = ProductAxes::of(views, kernel.outer);
        Sides {
            kernel,
            operands,
            dtypes: [dtypes[1 - packed], dtypes[packed]],
            batch,
            rows: views[0].by_stride(rows),
            columns: views[1].by_stride(columns),
            depth: views[0].by_stride(kernel.outer..kernel.shape.len()),
        }
    }

    /// The bytes in an element of the product.
    pub fn lane_size(&self) -> usize {
        self.operands[0].size.max(4)
    }

    /// The elements in a vector, and in a row of a register tile.
    pub fn widths(&self) -> (usize, usize) {
        let (vector_bytes, tile_vectors) = Isa::current().registers();
        (vector_bytes / self.lane_size(), vector_bytes / self.lane_size() * tile_vectors)
    }

    pub fn method(&self) -> Method {
        let shape = &self.kernel.shape;
        let is_long_run = |axes: &[usize]| {
            axes.last().is_some_and(|&axis| self.operands[0].view.strides()[axis] == 1 && shape[axis] >= MIN_STREAM)
        };
        match size(shape, &self.columns) {
            vectors if vectors > MAX_VECTORS.min(size(shape, &self.rows)) => Method::Tiles,
            _ if is_long_run(&self.depth) => Method::Dots,
            _ if is_long_run(&self.rows) => Method::Sums,
            _ => Method::Tiles,
        }
    }

    /// Roughly the cycles for one matrix of the batch.
    fn cost(&self) -> f64 {
        if self.method() != Method::Tiles {
            return 0.0;
        }
        let shape = &self.kernel.shape;
        let [m, n, k] = [&self.rows, &self.columns, &self.depth].map(|axes| size(shape, axes) as f64);
        let vectors = (n / self.widths().0 as f64).ceil();
        // Two multiply-adds a cycle, if there are enough accumulators to hide their latency.
        let multiply = (m / ROWS as f64).ceil() * k * (ROWS as f64 * vectors / 2.0).max(4.5);
        let moving = |axes: &[usize], view: &View, is_load: bool| {
            let (dense, strided) = (dense_strides(shape, axes), view.strides());
            let (from, to) = if is_load { (strided, &dense[..]) } else { (&dense[..], strided) };
            let all = transfer::axes(shape, from, to);
            transfer::cost(axes.iter().map(|&axis| all[axis]).collect())
        };
        let pack = n * k * moving(&[&self.depth[..], &self.columns].concat(), &self.operands[1].view, true);
        let store =
            m * n * moving(&[&self.rows[..], &self.columns].concat(), &self.kernel.stores[0].access.view, false);
        let copy = if self.copies_direct() { m * k * 0.3 } else { 0.0 };
        multiply + pack + store + copy
    }

    /// Whether each block of the direct operand is copied: to widen it, or because steps this long along the depth
    /// crowd into a few cache sets.
    pub fn copies_direct(&self) -> bool {
        let step = self.depth.last().map_or(0, |&axis| self.operands[0].view.strides()[axis].abs());
        let is_reused = size(&self.kernel.shape, &self.columns) > 2 * self.widths().1 as i64;
        self.method() == Method::Tiles && (self.operands[0].size < 4 || (step >= 128 && is_reused))
    }

    pub fn block(&self) -> Ints {
        let shape = &self.kernel.shape;
        let mut block = Ints::from_elem(1, shape.len());
        let [batch, m, n] = [&self.batch, &self.rows, &self.columns].map(|axes| size(shape, axes));
        let last = |axes: &'_ [usize]| axes[axes.len() - 1..].to_vec();
        let threads = thread_count() as i64;
        match self.method() {
            Method::Tiles => self.tiled_block(&mut block),
            // Few blocks, so that each reads long runs. Its lines stay in the first cache for all of the vectors.
            Method::Sums => {
                cut(shape, &self.columns, n, 1, &mut block);
                cut(shape, &self.depth, 4096, 1, &mut block);
                let share = (m as u64).div_ceil((threads as u64).div_ceil(batch as u64)).next_multiple_of(16) as i64;
                cut(shape, &last(&self.rows), share.clamp(256, if n == 1 { 4096 } else { 1024 }), 16, &mut block);
            }
            Method::Dots => {
                cut(shape, &self.columns, n, 1, &mut block);
                cut(shape, &last(&self.depth), 4096, 16, &mut block);
                cut(shape, &self.rows, (m * batch / (4 * threads)).clamp(16, 1024), 16, &mut block);
            }
        }
        block
    }

    fn tiled_block(&self, block: &mut [i64]) {
        let (shape, panel, element_size) = (&self.kernel.shape, self.widths().1 as i64, self.lane_size() as i64);
        let depth = cut(shape, &self.depth, MAX_DEPTH, 1, block);
        // Enough blocks for the threads to finish together.
        let [batch, m, n] = [&self.batch, &self.rows, &self.columns].map(|axes| size(shape, axes));
        let wanted = (BLOCKS_PER_THREAD * thread_count() as i64 / batch).max(1);
        let budget = ((second_cache_bytes() / 2).min(MAX_PACKED_BYTES) / element_size / depth)
            .min(MAX_COLUMNS)
            .min(n / (wanted / BLOCKS_PER_THREAD).max(1))
            .max(2 * panel);
        let columns = cut(shape, &self.columns, budget, panel, block);
        // Where the depth takes several blocks, each block of rows packs anew, so there should be few.
        let result_bytes = if depth < size(shape, &self.depth) { 3 * RESULT_BYTES } else { RESULT_BYTES };
        let mut budget = (result_bytes / element_size / columns).min(m / (wanted * columns / n).max(1));
        if self.copies_direct() && depth == size(shape, &self.depth) {
            budget = budget.min(COPY_BYTES / element_size / depth);
        }
        cut(shape, &self.rows, budget.max(4 * ROWS as i64), ROWS as i64, block);
    }
}
