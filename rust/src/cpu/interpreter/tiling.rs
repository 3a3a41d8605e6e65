//! Chooses the order of a kernel's loops, and its tile.

use crate::cpu::grid::cut;
use crate::cpu::threads::thread_count;
use crate::kernel::{Access, Instr, Kernel, Value};
use crate::view::Ints;

/// Elements in a tile: enough to hide dispatch, and few enough for a kernel's registers to stay in the first cache.
const TILE: i64 = 1024;
/// A reduction's tile is larger, since each ends by combining the lanes of a vector.
const REDUCTION_TILE: i64 = 4096;
/// Rows up to this long are held whole when there are several passes over them, so that nothing is computed twice.
const MAX_WHOLE_ROW: i64 = 16384;
/// A transposing tile's extent along each of the two contiguous directions.
const TRANSPOSE_SIDE: i64 = 64;
const VECTOR: i64 = 16;

pub(super) struct Tiling {
    /// With its axes in loop order.
    pub kernel: Kernel,
    pub tile: Ints,
    /// Whether a tile has the first element of every row, then the second, and so on.
    pub interleaved: bool,
}

impl Tiling {
    pub fn of(kernel: Kernel) -> Tiling {
        let view = kernel.heaviest();
        let (outer, inner) = (view.by_stride(0..kernel.outer), view.by_stride(kernel.outer..view.rank()));
        let kernel = kernel.arranged(&outer, &inner);
        if kernel.outer == kernel.shape.len() { Tiling::elementwise(kernel) } else { Tiling::of_rows(kernel) }
    }

    fn elementwise(mut kernel: Kernel) -> Tiling {
        let (shape, mut tile, axes) = (&kernel.shape, kernel.shape.clone(), Vec::from_iter(0..kernel.outer));
        // An access that is contiguous along another axis than the last wants a tile that is long both ways.
        let is_strided = |access: &&Access| access.view.strides().last().is_some_and(|stride| stride.abs() > 2);
        let contiguous_axis =
            |access: &Access| (0..shape.len()).find(|&axis| access.view.strides()[axis] == 1 && shape[axis] >= 8);
        match kernel.accesses().filter(is_strided).filter_map(contiguous_axis).min() {
            Some(axis) => {
                let along = cut(shape, &axes[axis + 1..], TRANSPOSE_SIDE, VECTOR, &mut tile);
                cut(shape, &axes[..=axis], TRANSPOSE_SIDE * TRANSPOSE_SIDE / along, VECTOR, &mut tile)
            }
            None => cut(shape, &axes, TILE, VECTOR, &mut tile),
        };
        // With the last axis as an inner one, a gather of rows computes one position for each.
        let gathers_rows = |value: &Value| match &value.instr {
            Instr::Gather { access, .. } => access.view.strides().last() == Some(&1),
            _ => false,
        };
        if kernel.values.iter().any(gathers_rows) && tile.last() == shape.last() && !kernel.stores[0].accumulate {
            kernel.outer -= 1;
        }
        Tiling { kernel, tile, interleaved: false }
    }

    fn of_rows(kernel: Kernel) -> Tiling {
        let (shape, mut tile) = (&kernel.shape, kernel.shape.clone());
        let (outer, inner): (Vec<_>, Vec<_>) = (0..shape.len()).partition(|&axis| axis < kernel.outer);
        let (len, view, per_element) = (kernel.row_len(), kernel.heaviest(), kernel.per_element());
        let shortest_step = |axes: &[usize]| {
            axes.iter().map(|&axis| view.strides()[axis].abs()).filter(|&stride| stride != 0).min().unwrap_or(i64::MAX)
        };
        let contiguous_run = |axes: &[usize]| axes.last().map_or(1, |&axis| shape[axis]);
        let runs_across_rows =
            shortest_step(&outer) < shortest_step(&inner) || (contiguous_run(&inner) < 8 && shortest_step(&outer) <= 2);
        let interleaved = kernel.rows() >= 4 && (len < VECTOR || runs_across_rows);
        // What is reduced where it lies needs no registers, and is best read in long streams.
        let is_plain_load = |value: &Value| match &value.instr {
            Instr::Load(Access { size: 4.., view, .. }) => view.mask().is_none() && view.strides().contains(&1),
            _ => false,
        };
        let only_loads = kernel.values.iter().zip(&per_element).all(|(value, &varies)| !varies || is_plain_load(value));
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
            let has_later_pass =
                per_element.iter().zip(kernel.passes_before()).any(|(&varies, before)| varies && before > 0);
            let budget = if has_later_pass && len <= MAX_WHOLE_ROW { len } else { budget };
            let held = cut(shape, &inner, budget, VECTOR, &mut tile);
            // With one row in a tile, row values are scalars and need no spreading.
            cut(shape, &outer, if held >= TILE / 4 { 1 } else { TILE / held }, 1, &mut tile);
        }
        Tiling { kernel, tile, interleaved }
    }
}
