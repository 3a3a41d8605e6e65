//! Splits a kernel into passes over its rows, and lays out its scratch memory.

use super::program::{Cursor, Place};
use crate::kernel::{Instr, Kernel, ValueId};
use crate::scalar::{BinaryOp, Lane};
use smallvec::{SmallVec, smallvec};

/// What is the same for every variant of a kernel's tile.
pub(super) struct Layout<'a> {
    pub kernel: &'a Kernel,
    /// The axes, in the order in which a register holds them.
    pub order: Vec<usize>,
    pub interleaved: bool,
    pub passes: Vec<Pass>,
    pub cursor_of: Vec<usize>,
    pub absorbed: Vec<bool>,
    /// Where a value that outlives a pass is kept, in scratch memory.
    pub home: Vec<Option<usize>>,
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

        let mut cursors = Place::FIRST_CURSOR + kernel.stores.len()..;
        let cursor_of = kernel
            .values
            .iter()
            .map(|value| Cursor::of_value(&value.instr).and_then(|_| cursors.next()).unwrap_or(0))
            .collect();

        let lane_size = kernel.values.iter().map(|value| value.lane.size()).max().unwrap_or(4);
        let bytes = |extents: &[i64]| (extents.iter().product::<i64>() as usize * lane_size).next_multiple_of(64);
        let mut registers_start = scalar_offset(count).next_multiple_of(64);
        let mut keep = || (registers_start, registers_start += bytes(&tile[..kernel.outer])).0;
        let home = (0..count).map(|id| (!rows_fit && !per_element[id]).then(&mut keep)).collect();
        // One line more keeps registers of a power-of-two size from sharing cache sets.
        let register_bytes = bytes(tile) + 64;
        Layout {
            kernel,
            order,
            interleaved,
            passes: passes(kernel, rows_fit),
            cursor_of,
            absorbed: absorbed_products(kernel),
            home,
            register_bytes,
            registers_start,
        }
    }

    pub fn operands(&self, id: ValueId) -> SmallVec<[ValueId; 3]> {
        if self.absorbed[id] { smallvec![] } else { fused_operands(self.kernel, &self.absorbed, id) }
    }
}

/// For each value, whether it is a product that only a sum reads, which then becomes a multiply-add.
pub(super) fn absorbed_products(kernel: &Kernel) -> Vec<bool> {
    let (count, per_element) = (kernel.values.len(), kernel.per_element());
    let mut readers = vec![0; count];
    kernel
        .values
        .iter()
        .flat_map(|value| value.instr.operands())
        .chain(kernel.stores.iter().map(|store| store.value))
        .for_each(|id| readers[id] += 1);
    let mut absorbed = vec![false; count];
    for (id, value) in kernel.values.iter().enumerate().filter(|(_, value)| value.lane == Lane::F32) {
        let is_own_product = |&term: &ValueId| {
            matches!(kernel.values[term].instr, Instr::Binary(BinaryOp::Mul, ..))
                && readers[term] == 1
                && per_element[term] == per_element[id]
        };
        if let Instr::Binary(BinaryOp::Add, a, b) = value.instr
            && let Some(product) = [a, b].into_iter().find(is_own_product)
        {
            absorbed[product] = true;
        }
    }

    absorbed
}

/// A value's operands. Those of a multiply-add are its factors and its addend.
pub(super) fn fused_operands(kernel: &Kernel, absorbed: &[bool], id: ValueId) -> SmallVec<[ValueId; 3]> {
    match kernel.values[id].instr {
        Instr::Binary(BinaryOp::Add, a, b) if absorbed[a] || absorbed[b] => {
            let (product, addend) = if absorbed[a] { (a, b) } else { (b, a) };
            kernel.values[product].instr.operands().into_iter().chain([addend]).collect()
        }
        ref instr => instr.operands(),
    }
}
