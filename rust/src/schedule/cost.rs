//! Tells the expressions that are better computed by each of their users than stored.

use crate::graph::{Op, UOp};
use crate::scalar::BinaryOp::*;
use crate::scalar::UnaryOp;

/// An expression of at most this many simple operations on one array is recomputed rather than stored.
const CHEAP: u32 = 4;

/// For each element of a value.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    operations: u32,
    /// The arrays of about its own size that are read.
    arrays: u32,
}

impl Cost {
    pub const LOADED: Cost = Cost { operations: 0, arrays: 1 };

    /// That of computing a node of this size, which is no input, from operands with these sizes and costs.
    pub fn if_cheap(node: &UOp, size: i64, operands: impl Iterator<Item = (i64, Cost)>) -> Option<Cost> {
        let mut total = Cost { operations: own_operations(node)?, arrays: 0 };
        // What is much smaller stays in cache, and is stored if it is not cheap.
        for (_, operand) in operands.filter(|operand| operand.0.saturating_mul(4) > size) {
            total.operations = total.operations.saturating_add(operand.operations);
            total.arrays = total.arrays.saturating_add(operand.arrays);
        }
        (size == 1 || (total.operations <= CHEAP && total.arrays <= 1)).then_some(total)
    }
}

/// `None` for what must be computed once only.
fn own_operations(node: &UOp) -> Option<u32> {
    Some(match node.op() {
        // Padding is better stored with what is done to it, since windows cannot read through it.
        Op::View(view) if view.mask().is_some() => CHEAP,
        Op::Const(_) | Op::Arange(..) | Op::Param(_) | Op::View(_) => 0,
        // A multiply-add may be fused in one kernel and not in another, and both must see one value.
        Op::Binary(Add | Sub) if node.dtype().is_float() && node.src().iter().any(is_product) => return None,
        Op::Unary(op) if op.is_transcendental() => CHEAP + 1,
        Op::Binary(Pow | Threefry | FloorDiv | FloorMod | CDiv | CMod) => CHEAP + 1,
        op if op.is_elementwise() => 1,
        _ => return None,
    })
}

fn is_product(mut node: &UOp) -> bool {
    while matches!(node.op(), Op::View(_) | Op::Unary(UnaryOp::Neg)) {
        node = &node.src()[0];
    }
    matches!(node.op(), Op::Binary(Mul | FDiv))
}
