//! Chooses a kernel's loop order and tile, and interprets it tile by tile.

use super::compile::compile;
use super::grid::{Grid, cut, overlapping_axes};
use super::layout::{Layout, scalar_offset};
use super::program::{self, Action, Addresses, Cursor, Frame, Place};
use super::threads::thread_count;
use crate::kernel::{Instr, Kernel};
use crate::scalar::Lane;
use crate::view::Ints;
use std::ops::Range;

/// Elements in a tile: enough to hide dispatch, and few enough for a kernel's registers to stay in the first cache.
const TILE: i64 = 1024;
/// A reduction's tile is larger, since each ends by combining the lanes of a vector.
const REDUCTION_TILE: i64 = 4096;
/// Rows up to this long are held whole when there are several passes over them, so that nothing is computed twice.
const MAX_WHOLE_ROW: i64 = 16384;
/// A transposing tile's extent along each of the two contiguous directions.
const TRANSPOSE_SIDE: i64 = 64;
const VECTOR: i64 = 16;

pub(super) struct Interpreter {
    cursors: Vec<Cursor>,
    grid: Grid,
    rank: usize,
    /// For each pass, whether it runs on every tile of a unit, or just once.
    per_tile: Vec<bool>,
    /// For each variant of the tile, the actions of each pass.
    programs: Vec<Vec<Vec<Action>>>,
    /// The scratch offset and the instruction of each constant.
    constants: Vec<(usize, Instr, Lane)>,
    pub scratch_bytes: usize,
}

/// Returns the kernel with its axes in loop order, its tile, and whether a tile's rows are interleaved.
fn plan(kernel: Kernel) -> (Kernel, Ints, bool) {
    let view = kernel.heaviest();
    let (outer, inner) = (view.by_stride(0..kernel.outer), view.by_stride(kernel.outer..view.rank()));
    let mut kernel = kernel.arranged(&outer, &inner);
    let (shape, mut tile) = (&kernel.shape, kernel.shape.clone());
    let (outer, inner): (Vec<_>, Vec<_>) = (0..shape.len()).partition(|&axis| axis < kernel.outer);

    if inner.is_empty() {
        // An access that is contiguous along another axis wants a tile that is long both ways.
        let across =
            kernel.accesses().filter(|access| access.view.strides().last().is_some_and(|stride| stride.abs() > 2));
        let across = across
            .filter_map(|access| outer.iter().position(|&axis| access.view.strides()[axis] == 1 && shape[axis] >= 8))
            .min();
        match across {
            Some(axis) => {
                let along = cut(shape, &outer[axis + 1..], TRANSPOSE_SIDE, VECTOR, &mut tile);
                cut(shape, &outer[..=axis], TRANSPOSE_SIDE * TRANSPOSE_SIDE / along, VECTOR, &mut tile)
            }
            None => cut(shape, &outer, TILE, VECTOR, &mut tile),
        };
        // With the last axis as an inner one, a gather of rows computes one position for each.
        let gathers_rows = kernel.values.iter().any(
            |value| matches!(&value.instr, Instr::Gather { access, .. } if access.view.strides().last() == Some(&1)),
        );
        if gathers_rows && tile.last() == shape.last() && !kernel.stores[0].accumulate {
            kernel.outer -= 1;
        }
        return (kernel, tile, false);
    }

    let (len, view) = (kernel.row_len(), kernel.heaviest());
    let shortest_step = |axes: &[usize]| {
        axes.iter().map(|&axis| view.strides()[axis].abs()).filter(|&stride| stride != 0).min().unwrap_or(i64::MAX)
    };
    let contiguous_run = |axes: &[usize]| axes.last().map_or(1, |&axis| shape[axis]);
    let runs_across_rows =
        shortest_step(&outer) < shortest_step(&inner) || (contiguous_run(&inner) < 8 && shortest_step(&outer) <= 2);
    let interleaved = kernel.rows() >= 4 && (len < VECTOR || runs_across_rows);
    // What is reduced where it lies needs no registers, and is best read in long streams.
    let per_element = kernel.per_element();
    let only_loads = kernel.values.iter().zip(per_element).all(|(value, per_element)| {
        !per_element || matches!(&value.instr, Instr::Load(access) if access.size >= 4 && access.view.mask().is_none() && access.view.strides().contains(&1))
    });
    let budget = if only_loads { 4 * REDUCTION_TILE } else { REDUCTION_TILE };
    if interleaved {
        let for_each_thread = (kernel.rows() / thread_count() as i64).max(4 * VECTOR);
        let mut rows = (REDUCTION_TILE / len.min(16)).min(for_each_thread);
        // Rows from a second axis would not lie as a register does, and would have to be copied.
        if len >= VECTOR && contiguous_run(&outer) >= 2 * VECTOR {
            rows = rows.min(contiguous_run(&outer));
        }
        let rows = cut(shape, &outer, rows, VECTOR, &mut tile);
        cut(shape, &inner, budget / rows, 1, &mut tile);
    } else {
        let has_later_pass = kernel
            .per_element()
            .iter()
            .zip(kernel.passes_before())
            .any(|(&per_element, before)| per_element && before > 0);
        let held =
            cut(shape, &inner, if has_later_pass && len <= MAX_WHOLE_ROW { len } else { budget }, VECTOR, &mut tile);
        // With one row in a tile, row values are scalars and need no spreading.
        cut(shape, &outer, if held >= TILE / 4 { 1 } else { TILE / held }, 1, &mut tile);
    }
    (kernel, tile, interleaved)
}

impl Interpreter {
    pub fn new(kernel: Kernel) -> Interpreter {
        let (kernel, tile, interleaved) = plan(kernel);
        let (layout, rank) = (Layout::new(&kernel, &tile, interleaved), tile.len());
        let overlapping = overlapping_axes(&kernel.stores[0].access.view);
        let grid = Grid::new(&kernel.shape, tile, &(0..rank).collect::<Vec<_>>(), |axis| {
            axis >= kernel.outer || overlapping[axis]
        });
        let (programs, scratch_bytes): (Vec<_>, Vec<_>) =
            grid.variants().map(|extents| compile(&layout, &extents)).unzip();
        let constants = kernel
            .values
            .iter()
            .enumerate()
            .filter(|(_, value)| matches!(value.instr, Instr::Const(_) | Instr::Scalar(_)));
        Interpreter {
            cursors: Cursor::all(&kernel),
            // A lone pass over whole rows also runs on every tile, when overlapping stores put several in a unit.
            per_tile: layout.passes.iter().map(|pass| pass.per_tile || kernel.outer == rank).collect(),
            constants: constants.map(|(id, value)| (scalar_offset(id), value.instr.clone(), value.lane)).collect(),
            scratch_bytes: scratch_bytes.into_iter().max().unwrap_or(0),
            grid,
            rank,
            programs,
        }
    }

    pub fn units(&self) -> usize {
        self.grid.units
    }

    /// # Safety
    ///
    /// `starts` must be the cursors' first addresses, in buffers of the planned sizes.
    pub unsafe fn run(&self, units: Range<usize>, starts: &[usize], scalars: &[u64], scratch: usize) {
        for (offset, instr, lane) in &self.constants {
            let bits = match *instr {
                Instr::Scalar(slot) => scalars[slot],
                Instr::Const(bits) => bits,
                _ => continue,
            };
            // SAFETY: each value has eight aligned bytes of scratch memory.
            unsafe {
                if lane.size() == 8 {
                    *((scratch + offset) as *mut u64) = bits
                } else {
                    *((scratch + offset) as *mut u32) = bits as u32
                }
            }
        }
        let mut bases = Addresses::from_elem(0, Place::FIRST_CURSOR + starts.len());
        bases[Place::SCRATCH] = scratch;
        let mut origin = Ints::from_elem(0, self.rank);
        let (bases, origin) = (&mut bases[..], &mut origin[..]);
        for unit in units {
            for (pass, &per_tile) in self.per_tile.iter().enumerate() {
                for tile in 0..if per_tile { self.grid.tiles_per_unit } else { 1 } {
                    let variant = self.grid.locate(unit * self.grid.tiles_per_unit + tile, origin);
                    for ((base, cursor), &start) in
                        bases[Place::FIRST_CURSOR..].iter_mut().zip(&self.cursors).zip(starts)
                    {
                        *base = cursor.at(start, origin);
                    }
                    // SAFETY: the frame is for this variant's tile.
                    unsafe {
                        program::run(&self.programs[variant][pass], &Frame { bases, origin, is_first: tile == 0 })
                    };
                }
            }
        }
    }
}
