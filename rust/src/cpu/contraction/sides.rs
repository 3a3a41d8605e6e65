//! Chooses how a contraction runs: which operand is packed, by which method they are multiplied, and in what patches.

use super::edge;
use super::multipliers::Multiplier;
use super::tiles::ROWS;
use crate::cpu::grid::{cut, dense_strides};
use crate::cpu::isa::{Isa, second_cache_bytes};
use crate::cpu::threads::thread_count;
use crate::cpu::transfer;
use crate::dtype::DType;
use crate::kernel::{Access, Instr, Kernel, ProductAxes, Value, streams_bytes};
use crate::scalar::Lane;
use crate::view::{Ints, View};

/// A matrix is streamed past up to this many vectors, if it is contiguous for at least this many elements.
const MAX_VECTORS: i64 = 6;
const MIN_STREAM: i64 = 32;
/// A packed slab takes up to half of the second-level cache, and shares it with the result and the copy.
const PACKED_BYTES: i64 = 384 << 10;
const RESULT_BYTES: i64 = 96 << 10;
const COPY_BYTES: i64 = 128 << 10;
const MAX_DEPTH: i64 = 1024;
const MAX_COLUMNS: i64 = 512;
/// What the matrix unit takes for 16 rows of 16 words and one vector, with the wait for its operands.
const MATRIX_CYCLES: f64 = 32.0;
const PATCHES_PER_THREAD: i64 = 4;
/// With this many rows to multiply, a thread spends little of its time on packing.
const ROWS_TO_REPACK: i64 = 384;
/// The elements in a step along the depth that the processor does not follow.
const FAR_STEP: i64 = 128;
/// A thin slab's packed elements, which about fill the first-level cache, and its most rows.
const THIN_SLAB: i64 = 8192;
const MAX_THIN_ROWS: i64 = 288;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    /// Register tiles, over a packed operand.
    Tiles,
    /// The direct operand is streamed past a few vectors, and is contiguous along its last axis of rows.
    Sums,
    /// The same, but contiguous along its last axis of depth.
    Dots,
}

/// A contraction's axes, each group in loop order.
pub(super) struct Sides<'a> {
    pub kernel: &'a Kernel,
    /// The direct operand, then the packed one.
    pub operands: [&'a Access; 2],
    pub dtypes: [DType; 2],
    pub lane: Lane,
    pub multiplier: Multiplier,
    pub batch: Vec<usize>,
    pub rows: Vec<usize>,
    pub columns: Vec<usize>,
    /// The multiplier's words are filled along the last.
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
        let Some(&Value { instr: Instr::Product(ref operands, dtypes), lane }) =
            kernel.product().map(|(id, _)| &kernel.values[id])
        else {
            unreachable!("only contractions come here")
        };
        let operands = [&operands[1 - packed], &operands[packed]];
        let views = operands.map(|access| &access.view);
        let ProductAxes { batch, own: [rows, columns] } = ProductAxes::of(views, kernel.outer);
        let dtypes = [dtypes[1 - packed], dtypes[packed]];
        let mut sides = Sides {
            kernel,
            operands,
            dtypes,
            lane,
            multiplier: Multiplier::of_lanes(lane),
            batch,
            rows: views[0].by_stride(rows),
            columns: views[1].by_stride(columns),
            depth: views[0].by_stride(kernel.outer..kernel.shape.len()),
        };
        // A sum of one term has no axis along which to fill words.
        if sides.method() == Method::Tiles && !sides.depth.is_empty() {
            sides.multiplier = Multiplier::new(dtypes, lane);
        }
        // A short axis would leave its words partly empty.
        let per_word = sides.multiplier.per_word();
        let fills_words = |&axis: &usize| kernel.shape[axis] % per_word == 0 || kernel.shape[axis] > 4 * per_word;
        if let Some(at) = sides.depth.iter().rposition(fills_words) {
            sides.depth[at..].rotate_left(1);
        }
        sides
    }

    pub fn word_axis(&self) -> usize {
        self.depth.last().copied().unwrap_or(0)
    }

    /// The extents of a box, in words.
    pub fn in_words(&self, extents: &[i64]) -> Ints {
        let (mut words, per_word) = (Ints::from(extents), self.multiplier.per_word());
        words[self.word_axis()] = (words[self.word_axis()] + per_word - 1) / per_word;
        words
    }

    /// The direct operand's strides in words, if it lies in the multiplier's words already.
    pub fn direct_in_words(&self) -> Option<Ints> {
        let (strides, axis, per_word) = (self.operands[0].view.strides(), self.word_axis(), self.multiplier.per_word());
        let is_whole = |at: usize| {
            if at == axis {
                strides[at] == 1 && self.kernel.shape[at] % per_word == 0
            } else {
                strides[at] % per_word == 0
            }
        };
        let is_ready = self.dtypes[0].size() == self.multiplier.dtypes[0].size()
            && (per_word == 1 || (0..strides.len()).all(is_whole));
        is_ready.then(|| (0..strides.len()).map(|at| strides[at] / if at == axis { 1 } else { per_word }).collect())
    }

    /// The bytes in an element of the product.
    pub fn lane_size(&self) -> usize {
        self.lane.size()
    }

    /// The elements in a vector, and in a row of a register tile.
    pub fn widths(&self) -> (usize, usize) {
        let lanes = Isa::current().registers().0 / self.lane_size();
        (lanes, lanes * self.multiplier.tile.1)
    }

    pub fn method(&self) -> Method {
        let shape = &self.kernel.shape;
        let is_long_run = |axes: &[usize]| {
            axes.last().is_some_and(|&axis| self.operands[0].view.strides()[axis] == 1 && shape[axis] >= MIN_STREAM)
        };
        match size(shape, &self.columns) {
            _ if !self.lane.is_float() && !streams_bytes(self.dtypes) => Method::Tiles,
            vectors if vectors > MAX_VECTORS.min(size(shape, &self.rows)) => Method::Tiles,
            _ if is_long_run(&self.depth) => Method::Dots,
            _ if is_long_run(&self.rows) && self.lane.is_float() => Method::Sums,
            _ => Method::Tiles,
        }
    }

    /// Whether the columns after a slab's last whole vector are computed as dot products. The slab has these extents, and
    /// is read from a direct operand that has these strides.
    pub fn has_edge(&self, extents: &[i64], strides: &[i64]) -> bool {
        let ((lanes, panel), all) = (self.widths(), size(&self.kernel.shape, &self.columns) as usize);
        let [columns, depth] = [&self.columns, &self.depth].map(|axes| size(extents, axes) as usize);
        let dense = dense_strides(extents, &self.depth);
        let is_contiguous = self.depth.iter().all(|&axis| extents[axis] == 1 || strides[axis] == dense[axis]);
        let is_plain = self.lane.is_float() && self.multiplier.per_word() == 1 && self.depth_step() == 1;
        let whole_suits = self.columns.len() == 1 && all > panel && edge::suits(all, depth, lanes);
        self.method() == Method::Tiles && is_plain && is_contiguous && whole_suits && edge::suits(columns, depth, lanes)
    }

    /// Roughly the cycles for one matrix of the batch.
    pub fn cost(&self) -> f64 {
        if self.method() != Method::Tiles {
            return 0.0;
        }
        let shape = &self.kernel.shape;
        let [m, n, k] = [&self.rows, &self.columns, &self.depth].map(|axes| size(shape, axes) as f64);
        let words = size(&self.in_words(shape), &self.depth) as f64;
        let vectors = match n / self.widths().0 as f64 {
            vectors if self.has_edge(shape, self.operands[0].view.strides()) => vectors,
            vectors => vectors.ceil(),
        };
        // Two multiply-adds a cycle, if there are enough accumulators to hide their latency.
        let multiply = match self.multiplier.takes_matrices() {
            false => (m / ROWS as f64).ceil() * words * (ROWS as f64 * vectors / 2.0).max(4.5),
            true => (m / 16.0).ceil() * (words / 16.0).ceil() * vectors * MATRIX_CYCLES,
        };
        let mut pack = n * k * self.packing_cycles();
        if self.operands[1].size < 4 {
            // Whole words are transposed as they are, and narrower elements one by one.
            pack *= if self.dtypes[1] == self.multiplier.dtypes[1] { words / k } else { 3.0 };
        }
        let store = m * n * self.moving_cycles([&self.rows, &self.columns], &self.kernel.stores[0].access.view, false);
        let copy = match self.copies_direct() {
            true if self.multiplier.takes_matrices() => {
                2.0 * m * k * self.moving_cycles([&self.rows, &self.depth], &self.operands[0].view, true)
            }
            true => m * k * if self.depth_step() >= FAR_STEP { 0.6 } else { 0.3 },
            // Each step along the depth is to a distant line, which nothing fetches ahead.
            false if self.depth_step() >= FAR_STEP && m >= FAR_STEP as f64 => m * k,
            false => 0.0,
        };
        multiply + pack + store + copy
    }

    /// For each element, between a view and a matrix with these axes for its lines and along them.
    fn moving_cycles(&self, sides: [&[usize]; 2], view: &View, is_load: bool) -> f64 {
        let (shape, axes) = (&self.kernel.shape, sides.concat());
        let (dense, strided) = (dense_strides(shape, &axes), view.strides());
        let (from, to) = if is_load { (strided, &dense[..]) } else { (&dense[..], strided) };
        let all = transfer::axes(shape, from, to);
        transfer::cost(axes.iter().map(|&axis| all[axis]).collect())
    }

    fn packing_cycles(&self) -> f64 {
        self.moving_cycles([&self.depth, &self.columns], &self.operands[1].view, true)
    }

    /// Whether the packed operand keeps its source's lines whole. Where the multiply is brief, it matters more that narrow
    /// elements are read in order than that panels are.
    pub fn packs_by_lines(&self) -> bool {
        let has_lines = self.columns.last().is_some_and(|&axis| self.operands[1].view.strides()[axis] == 1);
        let is_brief = self.multiplier.takes_matrices() || size(&self.kernel.shape, &self.rows) <= 8 * ROWS as i64;
        self.operands[1].size < 4 && has_lines && is_brief
    }

    fn depth_step(&self) -> i64 {
        self.depth.last().map_or(0, |&axis| self.operands[0].view.strides()[axis].abs())
    }

    /// Whether each slab of the direct operand is copied: to convert it, to make it a matrix, or because steps this long
    /// along the depth crowd into a few cache sets.
    pub fn copies_direct(&self) -> bool {
        if self.multiplier.takes_matrices() {
            let is_matrix =
                |strides: Ints| self.depth.len() == 1 && matches!(self.rows[..], [axis] if strides[axis] > 0);
            return !self.direct_in_words().is_some_and(is_matrix);
        }
        let is_reused = size(&self.kernel.shape, &self.columns) > 2 * self.widths().1 as i64;
        self.method() == Method::Tiles
            && (self.direct_in_words().is_none() || (self.depth_step() >= FAR_STEP && is_reused))
    }

    /// The extents of a patch along the outer axes, and of a slab along the depth.
    pub fn extents(&self) -> Ints {
        let shape = &self.kernel.shape;
        let mut extents = Ints::from_elem(1, shape.len());
        let [batch, m, n] = [&self.batch, &self.rows, &self.columns].map(|axes| size(shape, axes));
        let last = |axes: &'_ [usize]| axes[axes.len() - 1..].to_vec();
        let threads = thread_count() as i64;
        match self.method() {
            Method::Tiles if self.packs_for_one_use() => self.cut_thinly(&mut extents),
            Method::Tiles => self.cut_for_reuse(&mut extents),
            // Few patches, so that each reads long runs. Its lines stay in the first cache for all of the vectors.
            Method::Sums => {
                cut(shape, &self.columns, n, 1, &mut extents);
                cut(shape, &self.depth, 4096, 1, &mut extents);
                let share = (m as u64).div_ceil((threads as u64).div_ceil(batch as u64)).next_multiple_of(16) as i64;
                cut(shape, &last(&self.rows), share.clamp(256, if n == 1 { 4096 } else { 1024 }), 16, &mut extents);
            }
            Method::Dots => {
                cut(shape, &self.columns, n, 1, &mut extents);
                cut(shape, &last(&self.depth), 4096, 16, &mut extents);
                cut(shape, &self.rows, (m * batch / (4 * threads)).clamp(16, 1024), 16, &mut extents);
            }
        }
        extents
    }

    fn has_long_runs(&self) -> bool {
        matches!(self.columns[..], [axis] if self.operands[1].view.strides()[axis] == 1)
    }

    /// Whether a packed slab would serve too few rows to be worth keeping: because there are few, or because the
    /// next part of the depth takes its place.
    fn packs_for_one_use(&self) -> bool {
        let [m, n, k] = [&self.rows, &self.columns, &self.depth].map(|axes| size(&self.kernel.shape, axes));
        let has_few_rows = self.has_long_runs() && m <= n.min(MAX_THIN_ROWS) && k > THIN_SLAB / 32;
        let is_deep = k > MAX_DEPTH && m <= 3 * MAX_THIN_ROWS;
        self.operands[1].size >= 4 && !self.copies_direct() && (has_few_rows || is_deep)
    }

    /// Each slab is small, so it is fetched while the one before is multiplied. Threads get equal shares, and repeat
    /// as little packing as they can. The depth alone decides the rounding, and does not depend on them.
    fn cut_thinly(&self, extents: &mut [i64]) {
        let (shape, (lanes, panel), threads) = (&self.kernel.shape, self.widths(), thread_count() as u64);
        let m = size(shape, &self.rows);
        let narrowest = (THIN_SLAB / m / 64).clamp(1, 4) * 64;
        let depth = if self.has_long_runs() && m <= MAX_THIN_ROWS { THIN_SLAB / narrowest } else { MAX_THIN_ROWS };
        cut(shape, &self.depth, depth, if self.depth.len() == 1 { 16 } else { 1 }, extents);

        let packing = self.packing_cycles() + 0.3;
        let candidate = |(most_rows, most_columns): (i64, i64)| {
            let mut own = Ints::from(&extents[..]);
            let rows = cut(shape, &self.rows, most_rows, ROWS as i64, &mut own) as usize;
            let multiple = if self.columns.len() == 1 { lanes.max(panel.min(32)) } else { 1 };
            let columns = cut(shape, &self.columns, most_columns, multiple as i64, &mut own) as usize;
            let count: u64 =
                (0..self.kernel.outer).map(|axis| (shape[axis] as u64).div_ceil(own[axis] as u64)).product();
            let multiply = (rows.next_multiple_of(ROWS) * columns.div_ceil(lanes)) as f64 / 2.0;
            let too_narrow = if (columns as i64) < narrowest { 0.2 * columns as f64 } else { 0.0 };
            let cycles = multiply + columns as f64 * packing + rows as f64 * 0.2 + too_narrow;
            // A thread that is held up delays the end by a part of a patch.
            ((count.div_ceil(threads) as f64 + 0.25) * cycles, own)
        };
        let row_counts =
            [1, 2, 3, 4, 6, 8, 16].map(|parts| ((m as u64).div_ceil(parts) as i64 + 5).clamp(24, MAX_THIN_ROWS));
        let choices = row_counts.into_iter().flat_map(|rows| [64, 96, 128, 192, 256].map(|columns| (rows, columns)));
        let (_, best) = choices.map(candidate).min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are choices");
        extents.copy_from_slice(&best);
    }

    /// Each packed slab is large, and serves as many rows as it can.
    fn cut_for_reuse(&self, extents: &mut [i64]) {
        let (shape, panel, element_size) = (&self.kernel.shape, self.widths().1 as i64, self.lane_size() as i64);
        let per_word = self.multiplier.per_word();
        let [batch, m, n] = [&self.batch, &self.rows, &self.columns].map(|axes| size(shape, axes));
        let packed_room = (second_cache_bytes() / 2).min(PACKED_BYTES) / element_size;
        // With few rows, packing takes much of the time. A slab that is wide and shallow reads its source in long runs.
        let widest = (3 * RESULT_BYTES / element_size / m).min(2 * MAX_COLUMNS).min(n);
        if self.has_long_runs()
            && widest >= MAX_COLUMNS / 2
            && widest * size(shape, &self.depth) > 2 * packed_room * per_word
        {
            cut(shape, &self.depth, (packed_room / widest / 16).max(2) * 16 * per_word, 16 * per_word, extents);
            let share = n * batch / (2 * thread_count() as i64);
            cut(shape, &self.columns, widest.min(share).max(2 * panel), panel, extents);
            cut(shape, &self.rows, m, 1, extents);
            return;
        }
        let is_whole = cut(shape, &self.depth, MAX_DEPTH * per_word, per_word, extents) == size(shape, &self.depth);
        let depth = size(&self.in_words(extents), &self.depth);
        // Enough patches for the threads to finish together.
        let wanted = (PATCHES_PER_THREAD * thread_count() as i64 / batch).max(1);
        // Where the cache has room, larger patches pack and copy less often.
        let growth = if second_cache_bytes() >= 2 << 20 && m >= MAX_COLUMNS && per_word == 1 { 2 } else { 1 };
        // Threads that share out the columns each read all rows. With many rows, it is better that each packs all columns.
        let shares = if m >= ROWS_TO_REPACK * thread_count() as i64 { 1 } else { (wanted / PATCHES_PER_THREAD).max(1) };
        let budget = (growth * packed_room / depth).min(MAX_COLUMNS).min(n / shares).max(2 * panel);
        let columns = cut(shape, &self.columns, budget, panel, extents);
        // Where the depth takes several slabs, each patch of rows packs anew, so there should be few.
        let result_bytes = if is_whole { RESULT_BYTES } else { 3 * RESULT_BYTES } * growth;
        let mut budget = (result_bytes / element_size / columns).min(m / (wanted * columns / n).max(1));
        if self.copies_direct() && is_whole {
            budget = budget.min((2 * growth - 1) * COPY_BYTES / element_size / depth);
        }
        let tile_rows = self.multiplier.tile.0 as i64;
        cut(shape, &self.rows, budget.max(4 * ROWS as i64).max(tile_rows), tile_rows, extents);
    }
}
