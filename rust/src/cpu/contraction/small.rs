//! Contractions of many small matrices, as in a grouped convolution. Machine code that reads those where they lie is
//! faster than packing each.

use super::sides::{Method, Sides, choose_packed, size};
use crate::cpu::nest::Nest;
use crate::kernel::{Instr, Kernel};
use crate::scalar::{BinaryOp, Lane};

/// Machine code takes each sum whole, so the smaller operand of one matrix must stay in the first cache.
const MAX_DEPTH: i64 = 320;
const MAX_OPERAND: i64 = 4096;
/// The cycles that each patch costs beyond its arithmetic.
const PATCH_CYCLES: f64 = 500.0;

/// The same kernel with a plain reduction in place of its product.
pub(super) fn as_reduction(kernel: &Kernel) -> Kernel {
    let (mut plain, mut numbers) = (Kernel { values: Vec::new(), ..kernel.clone() }, Vec::new());
    for value in &kernel.values {
        let mut instr = value.instr.clone();
        instr.operands_mut().into_iter().for_each(|operand| *operand = numbers[*operand]);
        if let Instr::Product(operands, dtypes) = &instr {
            let [a, b] = [0, 1].map(|at| {
                let is_narrow = dtypes[at].size() < 4;
                let stored = plain.load(operands[at].clone(), if is_narrow { Lane::U32 } else { value.lane });
                match is_narrow && Lane::of(dtypes[at]) != Lane::U32 {
                    true => plain.push(Instr::Unpack(dtypes[at], stored), value.lane),
                    false => plain.convert(stored, value.lane),
                }
            });
            let term = plain.binary(BinaryOp::Mul, a, b);
            instr = if kernel.shape.is_empty() { Instr::Reinterpret(term) } else { Instr::Reduce(BinaryOp::Add, term) };
        }
        numbers.push(plain.push(instr, value.lane));
    }
    plain.stores.iter_mut().for_each(|store| store.value = numbers[store.value]);
    plain
}

/// The contraction as a nest, if that is faster.
pub fn as_nest(kernel: &Kernel) -> Option<Nest> {
    // A product of two elements has no axis for a patch to run along.
    if kernel.shape.is_empty() {
        return Some(Nest::new(as_reduction(kernel)));
    }
    let sides = Sides::of(kernel, choose_packed(kernel));
    let [batch, m, n, depth] =
        [&sides.batch, &sides.rows, &sides.columns, &sides.depth].map(|axes| size(&kernel.shape, axes));
    if depth > MAX_DEPTH || m.min(n) * depth > MAX_OPERAND || kernel.stores[0].accumulate {
        return None;
    }
    let plain = as_reduction(kernel);
    let patches: u64 =
        kernel.shape.iter().zip(sides.extents()).map(|(&len, part)| (len as u64).div_ceil(part as u64)).product();
    let streaming =
        if sides.method() == Method::Tiles { 0.0 } else { (m * n * depth) as f64 / (2 * sides.widths().0) as f64 };
    let in_patches = batch as f64 * (sides.cost() + streaming) + patches as f64 * PATCH_CYCLES;
    let is_faster = Nest::cycles(&plain).is_some_and(|cycles| cycles < in_patches);
    is_faster.then(|| Nest::new(plain)).filter(Nest::is_machine_code)
}
