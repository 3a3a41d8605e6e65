//! Runs the functions in [`math`] on values that stand for vectors, which writes their instructions.

use super::code::{Code, Id, Node};
use super::masks::Mask;
use super::opcodes as x86;
use super::strategy::MAX_GROUP;
use crate::cpu::math::{self, Lanes, Primitive, Real};
use crate::kernel::{Instr, Value};
use crate::scalar::{BinaryOp, Lane, UnaryOp};
use std::cell::RefCell;
use std::ops::{BitAnd, BitOr};

/// Several vectors or masks, whose instructions alternate so that the processor can overlap them.
#[derive(Clone, Copy)]
struct Traced<'a, 'code, T, const SIZE: usize> {
    code: &'a RefCell<&'code mut Code>,
    members: [Option<T>; MAX_GROUP],
}

impl<'a, 'code, T: Copy, const SIZE: usize> Traced<'a, 'code, T, SIZE> {
    const LANE: Lane = if SIZE == 8 { Lane::F64 } else { Lane::F32 };

    fn member(&self, at: usize) -> T {
        self.members[at].expect("operands have as many members")
    }

    fn map<R>(self, each: impl Fn(&mut Code, T, usize) -> R) -> Traced<'a, 'code, R, SIZE> {
        let mut code = self.code.borrow_mut();
        Traced { code: self.code, members: std::array::from_fn(|at| Some(each(&mut code, self.members[at]?, at))) }
    }
}

impl<const SIZE: usize> BitAnd for Traced<'_, '_, Mask, SIZE> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.map(|code, mask, at| code.combine_masks(BinaryOp::And, mask, other.member(at)))
    }
}

impl<const SIZE: usize> BitOr for Traced<'_, '_, Mask, SIZE> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.map(|code, mask, at| code.combine_masks(BinaryOp::Or, mask, other.member(at)))
    }
}

impl<'a, 'code, const SIZE: usize> Lanes for Traced<'a, 'code, Id, SIZE> {
    const IS_DOUBLE: bool = SIZE == 8;
    type Mask = Traced<'a, 'code, Mask, SIZE>;

    #[inline(never)]
    fn filled(self, bits: u64) -> Self {
        let constant = self.code.borrow_mut().splat(bits, SIZE);
        self.map(|_, _, _| constant)
    }

    #[inline(never)]
    fn apply(self, op: Primitive, other: Self) -> Self {
        let opcode = match op {
            Primitive::Add => x86::float_add,
            Primitive::Sub => x86::float_sub,
            Primitive::Mul => x86::float_mul,
            Primitive::Div => x86::float_div,
            Primitive::Lesser => x86::float_min,
            Primitive::Greater => x86::float_max,
            Primitive::And => x86::and,
            Primitive::Or => x86::or,
            Primitive::Xor => x86::xor,
            Primitive::AddBits => x86::add,
            Primitive::SubBits => x86::sub,
            Primitive::ShiftLeft => x86::shift_left,
            Primitive::ShiftRight => x86::shift_right,
        };
        self.map(|code, x, at| code.apply(opcode(SIZE), SIZE, x, other.member(at)))
    }

    #[inline(never)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.map(|code, x, at| code.push(Node::MulAdd([x, factor.member(at), addend.member(at)], SIZE)))
    }

    fn floor(self) -> Self {
        self.map(|code, x, _| code.unary(UnaryOp::Floor, Self::LANE, x))
    }

    #[inline(never)]
    fn compare(self, op: BinaryOp, other: Self) -> Self::Mask {
        self.map(|code, x, at| code.compare(op, Self::LANE, x, other.member(at)))
    }

    #[inline(never)]
    fn select(mask: Self::Mask, chosen: Self, otherwise: Self) -> Self {
        mask.map(|code, mask, at| code.select(mask, SIZE, chosen.member(at), otherwise.member(at)))
    }
}

/// One of the functions in [`math`].
#[derive(Clone, Copy)]
pub enum Function {
    Unary(UnaryOp),
    Power,
}

impl Function {
    pub fn of(value: &Value) -> Option<Function> {
        match value.instr {
            Instr::Unary(op, _) if op.is_transcendental() => Some(Function::Unary(op)),
            Instr::Binary(BinaryOp::Pow, ..) if value.lane.is_float() => Some(Function::Power),
            _ => None,
        }
    }

    /// Each operand has a value for each of a group's vectors, and `active` has how many of its lanes matter.
    pub fn write(self, code: &mut Code, size: usize, operands: &[Vec<Id>], active: &[usize]) -> Vec<Id> {
        if size == 8 { self.trace::<8>(code, operands, active) } else { self.trace::<4>(code, operands, active) }
    }

    fn trace<const SIZE: usize>(self, code: &mut Code, operands: &[Vec<Id>], active: &[usize]) -> Vec<Id> {
        let code = RefCell::new(code);
        let operand = |at: usize| {
            Real(Traced::<_, SIZE> {
                code: &code,
                members: std::array::from_fn(|member| operands[at].get(member).copied()),
            })
        };
        if matches!(self, Function::Unary(UnaryOp::Sin | UnaryOp::Cos)) {
            math::is_huge(operand(0)).map(|code, mask, at| code.decline_if(mask, active[at]));
        }
        let result = match self {
            Function::Unary(op) => math::unary(op, operand(0)),
            Function::Power => math::pow(operand(0), operand(1)),
        };
        result.0.members.into_iter().flatten().collect()
    }
}
