//! Rough costs, in multiply-adds, by which long work is cut up. They err on the high side.

use super::values::trips;
use crate::kernel::{Instr, Kernel, Step, Value};
use crate::scalar::{BinaryOp, Lane, UnaryOp};
use crate::view::View;

/// Of a byte that is read or written in order, and of an element that is not.
const BYTE: f64 = 4.0;
const STRAY_ACCESS: f64 = 256.0;
const LIBRARY_FUNCTION: f64 = 32.0;
/// It is emulated on some adapters, and hardly faster on most others.
const FLOAT64_FACTOR: f64 = 64.0;

/// Of each of the step's dispatches.
pub(super) fn of_step(step: &Step) -> f64 {
    match step {
        Step::Fused(kernel) => of_kernel(kernel),
        Step::Scan { input, .. } | Step::Sort { input, .. } => (input.count * input.len) as f64 * STRAY_ACCESS,
        Step::Scatter { table, indices, .. } => (indices.len * table.len) as f64 * STRAY_ACCESS,
        Step::PackedProduct(step) => {
            let [count, len, depth] = step.sizes().map(|size| size as f64);
            (count + LIBRARY_FUNCTION) * len * depth
        }
        Step::Attention(step) => {
            let [queries, _, values] = [0, 1, 2].map(|at| step.operands[at].view.shape());
            let (&width, rows) = queries.split_last().expect("it is a matrix");
            let &[keys, mixed_width] = values.last_chunk().expect("it is a matrix");
            let products = width + mixed_width + if step.given().is_empty() { 0 } else { width };
            rows.iter().product::<i64>() as f64 * keys as f64 * (products as f64 + LIBRARY_FUNCTION)
        }
    }
}

pub(super) fn of_kernel(kernel: &Kernel) -> f64 {
    let (rows, len) = (kernel.rows() as f64, kernel.row_len() as f64);
    let times = |is_per_element: bool| if is_per_element { rows * len } else { rows };
    let computed = kernel.values.iter().zip(kernel.per_element()).map(|(value, is_per_element)| {
        of_value(value) * times(is_per_element || matches!(value.instr, Instr::Reduce(..) | Instr::Product(..)))
    });
    let moved = kernel.accesses().map(|access| {
        let each = if is_in_order(&access.view) { access.size as f64 * BYTE } else { STRAY_ACCESS };
        each * times(kernel.varies_within_rows(&access.view))
    });
    computed.chain(moved).sum()
}

fn is_in_order(view: &View) -> bool {
    view.strides().iter().map(|stride| stride.abs()).filter(|&stride| stride != 0).min().is_none_or(|step| step <= 4)
}

fn of_value(Value { instr, lane }: &Value) -> f64 {
    use {BinaryOp::*, UnaryOp::*};
    let arithmetic = match instr {
        Instr::Gather { .. } => return STRAY_ACCESS,
        Instr::Const(_) | Instr::Scalar(_) | Instr::Load(_) => return 0.0,
        Instr::Binary(FDiv | FloorDiv | FloorMod | CDiv | CMod | Pow | Threefry, ..) | Instr::Convert(_) => {
            LIBRARY_FUNCTION * (2 + trips(instr, *lane) / 4) as f64
        }
        Instr::Unary(op, _) if !matches!(op, Neg | Abs | Relu | Not) => LIBRARY_FUNCTION,
        _ => 1.0,
    };
    if *lane == Lane::F64 { arithmetic * FLOAT64_FACTOR } else { arithmetic }
}
