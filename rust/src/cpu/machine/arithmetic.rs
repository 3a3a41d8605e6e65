//! A kernel's primitives as instructions. Each gives what [`Arithmetic`](crate::scalar::Arithmetic) does.

use super::code::{Code, Id, Node};
use super::opcodes as x86;
use crate::scalar::BinaryOp::{self, *};
use crate::scalar::{Lane, UnaryOp};

fn is_signed(lane: Lane) -> bool {
    matches!(lane, Lane::I32 | Lane::I64)
}

pub fn is_division(op: BinaryOp) -> bool {
    matches!(op, FloorDiv | FloorMod | CDiv | CMod)
}

impl Code {
    /// Not for the functions in [`math`](crate::cpu::math).
    pub fn unary(&mut self, op: UnaryOp, lane: Lane, x: Id) -> Id {
        let size = lane.size();
        let (sign, zero) = (1 << (8 * size - 1), self.splat(0, size));
        let mut round = |mode: u8| self.apply_with(x86::float_round(size), size, None, x, 8 | mode);
        match (op, lane.is_float()) {
            (UnaryOp::Round, _) => round(0),
            (UnaryOp::Floor, _) => round(1),
            (UnaryOp::Ceil, _) => round(2),
            (UnaryOp::Trunc, _) => round(3),
            (UnaryOp::Sqrt, _) => self.apply(x86::float_sqrt(size), size, None, x),
            (UnaryOp::Neg, true) => self.apply_bits(x86::xor(size), size, x, sign),
            (UnaryOp::Abs, true) => self.apply_bits(x86::and(size), size, x, sign - 1),
            (UnaryOp::Relu, true) => {
                let is_cut = self.compare(CmpLe, lane, x, zero);
                self.select(is_cut, size, zero, x)
            }
            (UnaryOp::Neg, false) => self.apply(x86::sub(size), size, zero, x),
            (UnaryOp::Not, false) => self.apply_bits(x86::xor(size), size, x, !0),
            (UnaryOp::Relu, false) => self.binary(Max, lane, x, zero),
            (UnaryOp::Abs, false) if !is_signed(lane) => x,
            (UnaryOp::Abs, false) => {
                let negated = self.unary(UnaryOp::Neg, lane, x);
                self.binary(Max, lane, x, negated)
            }
            _ => self.unsupported(),
        }
    }

    /// Not for the division of integers, nor for powers. `lane` is the operands'.
    pub fn binary(&mut self, op: BinaryOp, lane: Lane, a: Id, b: Id) -> Id {
        let size = lane.size();
        if op.is_comparison() {
            let mask = self.compare(op, lane, a, b);
            return self.as_number(mask);
        }
        if let (And | Or | Xor, 4, Some(a), Some(b)) = (op, size, self.known_mask(a), self.known_mask(b)) {
            let mask = self.combine_masks(op, a, b);
            return self.as_number(mask);
        }
        let is_missing = size == 8 && !self.is_avx512;
        let opcode = match (op, lane.is_float()) {
            (Add, true) => x86::float_add,
            (Sub, true) => x86::float_sub,
            (Mul, true) => x86::float_mul,
            (FDiv, true) => x86::float_div,
            (Max | Min, true) => {
                // The instruction gives its last operand if either is NaN.
                let extreme = self.apply(if op == Max { x86::float_max } else { x86::float_min }(size), size, a, b);
                let is_nan = self.compare(CmpNe, lane, a, a);
                return self.select(is_nan, size, a, extreme);
            }
            (Max | Min, false) if is_missing => {
                let is_less = self.compare(CmpLt, lane, a, b);
                return if op == Max { self.select(is_less, size, b, a) } else { self.select(is_less, size, a, b) };
            }
            (Mul, false) if is_missing => return self.long_product(a, b),
            (Shr, false) if is_missing && is_signed(lane) => {
                let zero = self.splat(0, 8);
                let signs = self.apply(x86::greater(8), 8, zero, a);
                let positive = self.binary(Xor, lane, a, signs);
                let shifted = self.binary(Shr, Lane::U64, positive, b);
                return self.binary(Xor, lane, shifted, signs);
            }
            (Add, false) => x86::add,
            (Sub, false) => x86::sub,
            (Mul, false) => x86::mul,
            (And, false) => x86::and,
            (Or, false) => x86::or,
            (Xor, false) => x86::xor,
            (Shl, false) => x86::shift_left,
            (Shr, false) if is_signed(lane) => x86::shift_right_signed,
            (Shr, false) => x86::shift_right,
            (Max, false) if is_signed(lane) => x86::max_signed,
            (Max, false) => x86::max_unsigned,
            (Min, false) if is_signed(lane) => x86::min_signed,
            (Min, false) => x86::min_unsigned,
            _ => return self.unsupported(),
        };
        self.apply(opcode(size), size, a, b)
    }

    fn long_product(&mut self, a: Id, b: Id) -> Id {
        let [a_high, b_high] = [a, b].map(|x| self.apply_bits(x86::shift_right(8), 8, x, 32));
        let [low, one, other] =
            [(a, b), (a_high, b), (a, b_high)].map(|(a, b)| self.apply(x86::MUL_LOW_HALVES, 8, a, b));
        let middle = self.apply(x86::add(8), 8, one, other);
        let middle = self.apply_bits(x86::shift_left(8), 8, middle, 32);
        self.apply(x86::add(8), 8, low, middle)
    }

    /// Of integers, in float64. No quotient of those that it takes is near enough to a whole number to round to it.
    pub fn divide(&mut self, op: BinaryOp, lane: Lane, a: Id, b: Id, active: usize) -> Id {
        let (size, zero) = (lane.size(), self.splat(0, 8));
        let [dividend, divisor] = [a, b].map(|x| self.convert(lane, Lane::F64, x, active));
        let (ratio, by_zero) = (self.binary(FDiv, Lane::F64, dividend, divisor), self.compare(CmpEq, lane, b, zero));
        let whole = self.unary(
            if matches!(op, FloorDiv | FloorMod) { UnaryOp::Floor } else { UnaryOp::Trunc },
            Lane::F64,
            ratio,
        );
        let whole = self.select(by_zero, 8, zero, whole);
        let quotient = self.convert(Lane::F64, lane, whole, active);
        if matches!(op, FloorDiv | CDiv) {
            return quotient;
        }
        let taken = self.binary(Mul, lane, quotient, b);
        let remainder = self.binary(Sub, lane, a, taken);
        self.select(by_zero, size, zero, remainder)
    }

    /// Of floats. The multiply-add is exact, and the quotient at most 1 too large, while floats can hold it.
    pub fn remainder(&mut self, op: BinaryOp, lane: Lane, a: Id, b: Id, active: usize) -> Id {
        let (size, zero) = (lane.size(), self.splat(0, lane.size()));
        let [dividend, divisor] = [a, b].map(|x| self.unary(UnaryOp::Abs, lane, x));
        let ratio = self.binary(FDiv, lane, dividend, divisor);
        let [limit, infinity] =
            [if size == 8 { 2f64.powi(52) } else { 2f64.powi(23) }, f64::INFINITY].map(|x| self.float(x, size));
        let (is_small, is_finite) =
            (self.compare(CmpLt, lane, ratio, limit), self.compare(CmpLt, lane, divisor, infinity));
        let is_usual = self.combine_masks(And, is_small, is_finite);
        let is_rare = self.inverse(is_usual);
        self.decline_if(is_rare, active);

        let (whole, negated) = (self.unary(UnaryOp::Trunc, lane, ratio), self.unary(UnaryOp::Neg, lane, divisor));
        let left = self.push(Node::MulAdd([whole, negated, dividend], size));
        let (is_short, restored) = (self.compare(CmpLt, lane, left, zero), self.binary(Add, lane, left, divisor));
        let mut left = self.select(is_short, size, restored, left);
        if op == FloorMod {
            let [a_is_negative, b_is_negative] = [a, b].map(|x| self.compare(CmpLt, lane, x, zero));
            let (differ, is_some) =
                (self.combine_masks(Xor, a_is_negative, b_is_negative), self.compare(CmpLt, lane, zero, left));
            let (wraps, rest) = (self.combine_masks(And, differ, is_some), self.binary(Sub, lane, divisor, left));
            left = self.select(wraps, size, rest, left);
        }
        let sign = self.apply_bits(x86::and(size), size, if op == FloorMod { b } else { a }, 1 << (8 * size - 1));
        self.apply(x86::or(size), size, left, sign)
    }

    /// Combines all lanes as a tree, and gives the total in each.
    pub fn total(&mut self, op: BinaryOp, lane: Lane, mut value: Id) -> Id {
        for distance in (0..self.lanes.ilog2()).rev().map(|bit| 1 << bit) {
            let partners = self.permute(value, lane.size(), (0..self.lanes).map(|at| at ^ distance));
            value = self.binary(op, lane, value, partners);
        }
        // The lanes may disagree on the sign of a greatest zero.
        if lane.is_float() && op != Add { self.permute(value, lane.size(), [0; 16]) } else { value }
    }
}
