//! Chooses a kernel's loops: which axes lie along a vector's lanes, which are unrolled, in what order, and in what tiles.
//!
//! Only the tile depends on the thread count, and no sum's order depends on the tile.

use super::arithmetic::is_division;
use super::memory::{Offsets, is_run, is_uniform, windows};
use crate::cpu::grid::{cut, offsets, overlapping_axes};
use crate::cpu::isa::second_cache_bytes;
use crate::cpu::threads::thread_count;
use crate::kernel::{Access, Instr, Kernel, Value};
use crate::scalar::{BinaryOp, UnaryOp};
use crate::view::{Ints, View};

/// The most vectors that go through the kernel together.
pub const MAX_GROUP: usize = 12;
/// Elements in a tile: enough to hide the call.
const TILE: i64 = 1 << 15;
/// About the most instructions that unrolling a reduction may come to.
const MAX_UNROLLED: i64 = 1200;
/// A transposing tile's greatest extent along each of the two contiguous directions.
const TRANSPOSE_SIDE: i64 = 256;

pub struct Strategy {
    pub kernel: Kernel,
    pub is_avx512: bool,
    pub lanes: usize,
    /// For each axis, the indices that one vector covers. Of the axes with several, all but the first are covered whole.
    pub spread: Ints,
    /// For each axis, the vectors or indices that one trip of its loop covers.
    pub unrolled: Ints,
    /// The loops, the outermost first. The inner axes are the last.
    pub order: Vec<usize>,
    /// An axis along which loads take several elements at once, to transpose them.
    pub transposed: Option<usize>,
}

/// Roughly the instructions for one vector of a value.
pub fn weight(value: &Value) -> i64 {
    match value.instr {
        Instr::Const(_) | Instr::Scalar(_) | Instr::Reinterpret(_) => 0,
        Instr::Unary(UnaryOp::Sqrt, _) | Instr::Binary(BinaryOp::FDiv, ..) => 8,
        Instr::Unary(op, _) if op.is_analytic() => 20,
        Instr::Binary(BinaryOp::Pow, ..) => 70,
        Instr::Binary(op, ..) if is_division(op) => 20,
        Instr::Gather { .. } => 16,
        _ => 1,
    }
}

/// The distinct elements that a view reaches, at most.
pub fn footprint(view: &View) -> i64 {
    let indices: i64 =
        (0..view.rank()).filter(|&axis| view.strides()[axis] != 0).map(|axis| view.shape()[axis]).product();
    view.span().map_or(0, |(first, last)| indices.min(last - first + 1))
}

fn parts(len: i64, part: i64) -> i64 {
    (len + part - 1) / part
}

/// The size, up to `most`, that cuts `count` into the fewest and most even groups.
fn even_group(count: i64, most: i64) -> i64 {
    parts(count, parts(count, most.max(1)))
}

impl Strategy {
    pub fn new(kernel: Kernel, is_avx512: bool) -> Strategy {
        let view = kernel.heaviest();
        let (outer, inner) = (view.by_stride(0..kernel.outer), view.by_stride(kernel.outer..view.rank()));
        let kernel = kernel.arranged(&outer, &inner);
        let is_wide = |value: &Value| {
            value.lane.size() == 8
                || matches!(value.instr, Instr::Binary(op, ..) if is_division(op) && !value.lane.is_float())
        };
        let lanes = if is_avx512 { 16 } else { 8 } >> u32::from(kernel.values.iter().any(is_wide));
        let ones = Ints::from_elem(1, kernel.shape.len());
        let order = (0..ones.len()).collect();
        let mut strategy =
            Strategy { kernel, is_avx512, lanes, spread: ones.clone(), unrolled: ones, order, transposed: None };
        let costs = strategy.spreads().into_iter().map(|spread| (strategy.cost(&spread), spread));
        if let Some((_, cheapest)) = costs.filter(|(cost, _)| cost.is_finite()).min_by(|a, b| a.0.total_cmp(&b.0)) {
            strategy.spread = cheapest;
        }
        strategy.unroll();
        strategy.order_loops();
        strategy
    }

    /// Whether each lane is an element of one row, rather than a row.
    pub fn is_along_rows(&self) -> bool {
        self.spread[self.kernel.outer..].iter().any(|&count| count > 1)
    }

    /// The one axis that may take several vectors.
    pub fn vector_axis(&self) -> Option<usize> {
        self.spread.iter().position(|&count| count > 1)
    }

    pub fn step(&self, axis: usize) -> i64 {
        self.spread[axis] * self.unrolled[axis]
    }

    /// The ways to fill a vector: from any axis, and from those before it while there is room.
    fn spreads(&self) -> Vec<Ints> {
        let (shape, mut found) = (&self.kernel.shape, Vec::new());
        for last in (0..shape.len()).rev() {
            let (mut spread, mut room) = (Ints::from_elem(1, shape.len()), self.lanes as i64);
            for axis in (if last < self.kernel.outer { 0 } else { self.kernel.outer }..=last).rev() {
                spread[axis] = shape[axis].min(room);
                found.push(spread.clone());
                room /= shape[axis];
                if room < 2 {
                    break;
                }
            }
        }
        found
    }

    fn lane_offsets(&self, spread: &[i64], view: &View) -> Offsets {
        offsets(spread, view.strides(), &Vec::from_iter(0..spread.len())).into()
    }

    /// An axis along which a load with scattered lanes is contiguous.
    fn transposing_axis(&self, spread: &[i64], access: &Access) -> Option<usize> {
        let (shape, view) = (&self.kernel.shape, &access.view);
        let is_scattered = windows(&self.lane_offsets(spread, view), self.lanes).is_none();
        let is_contiguous = |&axis: &usize| view.strides()[axis] == 1 && shape[axis] >= 4 && spread[axis] == 1;
        (0..self.kernel.outer).find(is_contiguous).filter(|_| is_scattered && access.size >= 4 && view.mask().is_none())
    }

    /// Roughly the instructions to move one vector.
    fn moving_cost(&self, spread: &[i64], access: &Access, is_store: bool) -> f64 {
        let mut lanes = self.lane_offsets(spread, &access.view);
        let singly = lanes.len() as f64 * if is_store { 2.5 } else { 2.0 };
        if is_run(&lanes) || (is_uniform(&lanes) && !is_store) {
            return 1.0;
        }
        let windows = windows(&lanes, self.lanes).filter(|_| access.view.mask().is_none());
        lanes.sort_unstable();
        match windows {
            _ if is_store && lanes.windows(2).any(|pair| pair[0] == pair[1]) => f64::INFINITY,
            Some(windows) if self.is_avx512 || !is_store || windows.len() == 1 => 3.0 * windows.len() as f64,
            _ if !is_store && self.transposing_axis(spread, access).is_some() => singly / 4.0,
            _ => singly,
        }
    }

    /// Roughly the instructions in all.
    pub fn cost(&self, spread: &[i64]) -> f64 {
        let kernel = &self.kernel;
        let vectors = |axes: std::ops::Range<usize>| {
            axes.map(|axis| parts(kernel.shape[axis], spread[axis]) as f64).product::<f64>()
        };
        let (rows, each_row) = (vectors(0..kernel.outer), vectors(kernel.outer..spread.len()));
        let is_along_rows = spread[kernel.outer..].iter().any(|&count| count > 1);
        let moving = |access: &Access, is_store: bool| {
            let varies = kernel.varies_within_rows(&access.view);
            // What is the same for many rows is mostly read outside their loops.
            let repeats: i64 = (0..kernel.outer)
                .filter(|&axis| !access.view.varies(axis) && spread[axis] == 1)
                .map(|axis| kernel.shape[axis])
                .product();
            if is_along_rows && !varies {
                return 1.0;
            }
            let (times, sharers) = (if varies { each_row } else { 1.0 }, if is_store { 1 } else { repeats.min(8) });
            self.moving_cost(spread, access, is_store) * times / sharers as f64
        };
        let values = kernel.values.iter().zip(kernel.per_element()).map(|(value, per_element)| match &value.instr {
            Instr::Load(access) => moving(access, false),
            Instr::Reduce(..) => each_row + if is_along_rows { 12.0 } else { 0.0 },
            _ => weight(value) as f64 * if per_element { each_row } else { 1.0 },
        });
        rows * values.chain(kernel.stores.iter().map(|store| moving(&store.access, true))).sum::<f64>()
    }

    fn loads(&self) -> impl Iterator<Item = &Access> {
        self.kernel.accesses().skip(self.kernel.stores.len())
    }

    /// An outer axis along which neighbouring rows load the same things. With it, the inner axis that is like it, if the
    /// rows are overlapping windows.
    fn sharing_axis(&self) -> Option<(usize, Option<usize>)> {
        let kernel = &self.kernel;
        let free = |axes: std::ops::Range<usize>| axes.rev().filter(|&axis| self.spread[axis] == 1);
        let in_rows = || self.loads().map(|access| &access.view).filter(|view| kernel.varies_within_rows(view));
        let slides = |view: &View, outer: usize, inner: usize| {
            let (step, within) = (view.strides()[outer], view.strides()[inner]);
            within != 0 && step != 0 && step % within == 0 && (step / within).abs() < kernel.shape[inner].min(3)
        };
        let sliding = free(0..kernel.outer).find_map(|outer| {
            let inner = free(kernel.outer..kernel.shape.len())
                .find(|&inner| in_rows().any(|view| slides(view, outer, inner)))?;
            Some((outer, Some(inner)))
        });
        let is_single_pass = kernel.passes_before().iter().all(|&passes| passes <= 1)
            && kernel.stores.iter().all(|store| !kernel.varies_within_rows(&store.access.view));
        let reusing = |view: &View| {
            free(0..kernel.outer).find(|&axis| is_single_pass && !view.varies(axis)).map(|axis| (axis, None))
        };
        // A load of whole vectors costs more than one of a single element.
        let of_vectors = in_rows()
            .filter(|view| !is_uniform(&self.lane_offsets(&self.spread, view)))
            .max_by_key(|view| footprint(view));
        of_vectors.and_then(reusing).or(sliding).or_else(|| in_rows().find_map(reusing))
    }

    fn unroll(&mut self) {
        let (shape, outer) = (self.kernel.shape.clone(), self.kernel.outer);
        let per_element = self.kernel.per_element();
        let has_rows = outer < shape.len();
        let is_repeated = |&(value, &per_element): &(&Value, &bool)| {
            per_element || !has_rows || matches!(value.instr, Instr::Reduce(..))
        };
        let work: i64 =
            self.kernel.values.iter().zip(&per_element).filter(is_repeated).map(|(value, _)| weight(value)).sum();
        let totals = self.kernel.values.iter().filter(|value| matches!(value.instr, Instr::Reduce(..))).count();
        let is_light = has_rows && work <= 8 && totals <= 2;
        let mut room = match (self.is_avx512, is_light) {
            (true, true) => MAX_GROUP as i64,
            (false, true) => 8 / totals.max(1) as i64,
            (true, false) => 4,
            (false, false) if work > 12 => 2,
            (false, false) => 4,
        };
        let mut unroll = |strategy: &mut Strategy, axis: usize, most: i64| {
            strategy.unrolled[axis] = even_group(parts(shape[axis], strategy.spread[axis]), most.min(room));
            room /= strategy.unrolled[axis];
        };

        let transposed = self.loads().find_map(|access| self.transposing_axis(&self.spread, access));
        let sharing = self.sharing_axis().filter(|_| is_light);
        if let Some(axis) = transposed.filter(|_| sharing.is_none()) {
            (self.transposed, self.unrolled[axis]) = (transposed, 4);
        } else {
            let is_along_rows = self.is_along_rows();
            if let Some((axis, _)) = sharing {
                unroll(self, axis, if is_along_rows { 4 } else { 8 });
            }
            if let Some(axis) = self.vector_axis() {
                unroll(self, axis, if is_along_rows { 4 } else { 8 });
            }
            // Short rows go several at a time.
            if let Some(axis) = (0..outer)
                .rfind(|&axis| self.spread[axis] == 1)
                .filter(|&axis| self.unrolled[axis] == 1 && sharing.is_none())
            {
                let is_short = self.vector_axis().is_some_and(|axis| self.step(axis) >= shape[axis]);
                unroll(self, axis, if is_short { 4 } else { 1 });
            }
        }

        if let Some((_, Some(inner))) = sharing {
            self.order.retain(|&axis| axis != inner);
            self.order.insert(self.order.len() - usize::from(self.is_along_rows() && !self.order.is_empty()), inner);
        }
        let mut room = MAX_UNROLLED / (work.max(1) * self.unrolled.iter().product::<i64>());
        for &axis in self.order[outer..].iter().rev() {
            if self.spread[axis] == 1 {
                self.unrolled[axis] = if shape[axis] <= room.min(32) { shape[axis] } else { room.clamp(1, 4) };
            }
            room = if self.step(axis) >= shape[axis] {
                room / if self.spread[axis] == 1 { shape[axis] } else { 1 }
            } else {
                1
            };
        }
    }

    /// Loops along which a costly load stays the same go inside the others, so that it is made once for them all.
    fn order_loops(&mut self) {
        let (outer, elements) = (self.kernel.outer, self.kernel.rows() * self.kernel.row_len());
        let is_small_and_costly = |access: &&Access| {
            self.moving_cost(&self.spread, access, false) > 3.0
                && 8 * access.view.size().min(footprint(&access.view)) <= elements
        };
        let is_invariant = |view: &View| (0..outer).any(|axis| !view.varies(axis));
        let costly = Vec::from_iter(
            self.loads().filter(is_small_and_costly).map(|access| access.view.clone()).filter(is_invariant),
        );
        self.order[..outer].sort_by_key(|&axis| !costly.iter().any(|view| view.varies(axis)));
    }

    /// Whether a view is contiguous along this axis, and far from it along the last.
    pub fn crosses(&self, view: &View, axis: usize) -> bool {
        view.strides()[axis] == 1
            && view.shape()[axis].min(view.shape()[self.kernel.outer - 1]) >= 8
            && view.strides()[self.kernel.outer - 1].abs() > 16
            && 8 * footprint(view) > self.kernel.rows()
    }

    /// An axis along which an access crosses. It wants a tile that is long both ways.
    pub fn crossing_axis(&self) -> Option<usize> {
        let is_crossed = |&axis: &usize| self.kernel.accesses().any(|access| self.crosses(&access.view, axis));
        (0..self.kernel.outer).find(is_crossed).filter(|_| !self.is_along_rows())
    }

    pub fn tile(&self) -> Ints {
        let (kernel, mut tile) = (&self.kernel, self.kernel.shape.clone());
        let (shape, outer) = (&kernel.shape, Vec::from_iter(0..kernel.outer));
        let for_each_task = (kernel.rows() / (8 * thread_count() as i64)).max(TILE / 16 / kernel.row_len());
        let windows_overlap = self.loads().any(|access| {
            2 * footprint(&access.view) < access.view.size() && overlapping_axes(&access.view).contains(&true)
        });
        let rows = (if windows_overlap { TILE } else { TILE / kernel.row_len() }).min(for_each_task);
        match self.crossing_axis() {
            Some(axis) => {
                // The runs that cross must stay in cache, and those a power of two apart have few sets there.
                let fitting = |access: &Access| {
                    let apart = access.view.strides()[kernel.outer - 1] * access.size as i64;
                    ((second_cache_bytes() / 2) >> apart.trailing_zeros())
                        .min(second_cache_bytes() / 4 / TRANSPOSE_SIDE / access.size as i64)
                };
                let runs = kernel.accesses().filter(|access| self.crosses(&access.view, axis)).map(fitting);
                let along = cut(shape, &outer[axis + 1..], runs.fold(TRANSPOSE_SIDE, i64::min).max(32), 1, &mut tile);
                cut(
                    shape,
                    &outer[..=axis],
                    TRANSPOSE_SIDE.max(TILE / 8 / along).min((for_each_task / along).max(64)),
                    1,
                    &mut tile,
                )
            }
            None => cut(shape, &outer, rows, 1, &mut tile),
        };
        for axis in outer {
            tile[axis] = (parts(tile[axis], self.step(axis)) * self.step(axis)).min(shape[axis]);
        }
        tile
    }
}
