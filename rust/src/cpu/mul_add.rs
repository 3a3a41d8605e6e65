//! Finds a kernel's multiply-adds. The interpreter and machine code must fuse the same ones, to give the same bits.

use crate::kernel::{Instr, Kernel, ValueId};
use crate::scalar::{BinaryOp, Lane};
use smallvec::SmallVec;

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
