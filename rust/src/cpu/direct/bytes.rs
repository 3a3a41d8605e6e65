//! Instructions on masks and other single bytes, which would cost four times as much in a lane.

use crate::cpu::interpreter::blocks::{Block, Instruction};
use crate::cpu::isa::{Routine, entry};
use crate::dtype::DType;
use crate::graph::Op;
use crate::scalar::{BinaryOp, UnaryOp};
use pulp::Simd;
use strum::VariantArray;

struct OnBytes<const OP: usize>;

impl<const OP: usize> Routine for OnBytes<OP> {
    type Args = Block;

    #[inline(always)]
    unsafe fn run<S: Simd>(_: S, Block { result, operands, shape }: &Block) {
        let combine = |a: u8, b: u8| match BinaryOp::VARIANTS[OP] {
            BinaryOp::Add => a.wrapping_add(b),
            BinaryOp::Sub => a.wrapping_sub(b),
            BinaryOp::Mul => a.wrapping_mul(b),
            BinaryOp::And => a & b,
            BinaryOp::Or => a | b,
            BinaryOp::Xor => a ^ b,
            BinaryOp::CmpLt => (a < b).into(),
            BinaryOp::CmpLe => (a <= b).into(),
            BinaryOp::CmpEq => (a == b).into(),
            _ => (a != b).into(),
        };
        for run in 0..shape.runs as isize {
            // SAFETY: the block's runs have this many bytes, or one for a scalar, and the result overlaps no operand.
            unsafe {
                let [a, b] = [0, 1].map(|at| (operands[at] as *const u8).offset(run * shape.steps[at]));
                let to =
                    std::slice::from_raw_parts_mut((*result as *mut u8).offset(run * shape.result_step), shape.len);
                let (all, first, second) = (|from| std::slice::from_raw_parts(from, shape.len), *a, *b);
                match shape.scalars {
                    1 => to.iter_mut().zip(all(b)).for_each(|(slot, &b)| *slot = combine(first, b)),
                    2 => to.iter_mut().zip(all(a)).for_each(|(slot, &a)| *slot = combine(a, second)),
                    _ => {
                        to.iter_mut().zip(all(a).iter().zip(all(b))).for_each(|(slot, (&a, &b))| *slot = combine(a, b))
                    }
                }
            }
        }
    }
}

/// For an operation on operands of this dtype. One of a single operand comes with a constant as its second.
pub(super) fn instruction(op: &Op, dtype: DType) -> Option<(Instruction, Option<u64>)> {
    use BinaryOp::*;
    let (op, constant) = match (op, dtype) {
        (_, _) if dtype.size() > 1 => return None,
        (Op::Unary(UnaryOp::Not), _) => (Xor, Some(if dtype == DType::Bool { 1 } else { 0xff })),
        (Op::Binary(Add | Sub | Mul), DType::Bool) | (Op::Binary(CmpLt | CmpLe), DType::Int8) => return None,
        (&Op::Binary(op), _) => (op, None),
        _ => return None,
    };
    macro_rules! among {
        ($($op:ident)*) => {
            match op {
                $($op => Some((entry::<OnBytes<{ $op as usize }>>(), constant)),)*
                _ => None,
            }
        };
    }
    among!(Add Sub Mul And Or Xor CmpLt CmpLe CmpEq CmpNe)
}
