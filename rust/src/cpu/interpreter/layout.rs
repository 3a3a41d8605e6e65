//! Splits a kernel into passes over its rows, and lays out its scratch memory.

use super::actions::Place;
use crate::cpu::cursor::Cursor;
use crate::cpu::mul_add::{absorbed_products, fused_operands};
use crate::kernel::{Instr, Kernel, ValueId};
use smallvec::{SmallVec, smallvec};

/// What is the same for every variant of a kernel's tile.
pub(super) struct Layout<'a> {
    pub kernel: &'a Kernel,
    /// The axes, in the order in which a register holds them.
    pub order: Vec<usize>,
    /// Whether a register has the first element of every row, then the second, and so on.
    pub interleaved: bool,
    pub passes: Vec<Pass>,
    /// For each value, the frame's base for its cursor, and whether it is part of a multiply-add.
    pub cursor_of: Vec<usize>,
    pub absorbed: Vec<bool>,
    /// Where a value that outlives a pass is kept, in scratch memory.
    pub kept_at: Vec<Option<usize>>,
    pub register_bytes: usize,
    pub registers_start: usize,
}

/// Values and stores that run together: once for a set of rows, or once for each of those rows' tiles.
pub(super) struct Pass {
    pub per_tile: bool,
    pub values: Vec<ValueId>,
    pub stores: Vec<usize>,
}

/// A value's place among the single values at the start of scratch memory.
pub(super) fn scalar_offset(value: ValueId) -> usize {
    8 * value
}

fn passes(kernel: &Kernel, rows_fit: bool) -> Vec<Pass> {
    let all_stores = 0..kernel.stores.len();
    if rows_fit {
        let values = kernel.needed_for(kernel.stores.iter().map(|store| store.value), |_| true);
        return vec![Pass { per_tile: false, values, stores: all_stores.collect() }];
    }
    let (per_element, before) = (kernel.per_element(), kernel.passes_before());
    let is_reduce = |id: ValueId| matches!(kernel.values[id].instr, Instr::Reduce(..));
    let mut passes = Vec::new();
    for stage in 0..=before.iter().copied().max().unwrap_or(0) {
        let stores = |per_tile: bool| -> Vec<usize> {
            let here = |&at: &usize| {
                before[kernel.stores[at].value] == stage
                    && kernel.varies_within_rows(&kernel.stores[at].access.view) == per_tile
            };
            all_stores.clone().filter(here).collect()
        };
        let values =
            (0..before.len()).filter(|&id| before[id] == stage && !per_element[id] && !is_reduce(id)).collect();
        passes.push(Pass { per_tile: false, values, stores: stores(false) });

        let ends_here = |id: ValueId| is_reduce(id) && before[id] == stage + 1;
        let roots = (0..before.len())
            .filter(|&id| ends_here(id))
            .chain(stores(true).into_iter().map(|at| kernel.stores[at].value));
        passes.push(Pass {
            per_tile: true,
            values: kernel.needed_for(roots, |id| per_element[id] || ends_here(id)),
            stores: stores(true),
        });
    }
    passes.retain(|pass| !pass.values.is_empty() || !pass.stores.is_empty());
    passes
}

impl<'a> Layout<'a> {
    pub fn new(kernel: &'a Kernel, tile: &[i64], interleaved: bool) -> Self {
        let (count, rank) = (kernel.values.len(), tile.len());
        let order =
            if interleaved { (kernel.outer..rank).chain(0..kernel.outer).collect() } else { (0..rank).collect() };
        let rows_fit = tile[kernel.outer..] == kernel.shape[kernel.outer..];
        let per_element = kernel.per_element();

        let cursor_of = Cursor::numbers(kernel).into_iter().map(|number| Place::FIRST_CURSOR + number).collect();

        let lane_size = kernel.values.iter().map(|value| value.lane.size()).max().unwrap_or(4);
        let bytes = |extents: &[i64]| (extents.iter().product::<i64>() as usize * lane_size).next_multiple_of(64);
        let mut registers_start = scalar_offset(count).next_multiple_of(64);
        let mut kept_at = vec![None; count];
        for id in (0..count).filter(|&id| !rows_fit && !per_element[id]) {
            kept_at[id] = Some(registers_start);
            registers_start += bytes(&tile[..kernel.outer]);
        }
        // One line more keeps registers of a power-of-two size from sharing cache sets.
        let register_bytes = bytes(tile) + 64;
        Layout {
            kernel,
            order,
            interleaved,
            passes: passes(kernel, rows_fit),
            cursor_of,
            absorbed: absorbed_products(kernel),
            kept_at,
            register_bytes,
            registers_start,
        }
    }

    pub fn operands(&self, id: ValueId) -> SmallVec<[ValueId; 3]> {
        if self.absorbed[id] { smallvec![] } else { fused_operands(self.kernel, &self.absorbed, id) }
    }
}
