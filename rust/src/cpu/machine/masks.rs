//! Comparisons and choices. AVX-512 has registers for masks, and in AVX2 a mask is a vector of all ones or all zeros.

use super::code::{Code, Id, Instruction, Node, Source};
use super::opcodes::{self as x86, Opcode};
use crate::scalar::{BinaryOp, Lane};

#[derive(Clone, Copy)]
pub struct Mask {
    id: Id,
    /// The bytes in each lane, where it is a vector.
    size: usize,
}

impl Code {
    pub fn fixed_mask(&mut self, size: usize, is_set: impl Fn(usize) -> bool) -> Mask {
        let lanes = (0..self.lanes).map(|lane| u64::from(is_set(lane)));
        if !self.is_avx512 {
            return Mask { id: self.constant(size, lanes.map(u64::wrapping_neg)), size };
        }
        let address = self.constant_at(8, [lanes.enumerate().map(|(lane, bit)| bit << lane).sum()]);
        Mask { id: self.push(Node::MaskBits(address)), size }
    }

    /// The mask as instructions on elements of this size take it.
    pub fn mask_for(&mut self, mask: Mask, size: usize) -> Id {
        match (mask.size, size.max(4)) {
            (4, 8) if !self.is_avx512 => self.apply(x86::extend_signed(4), 8, None, mask.id),
            (8, 4) if !self.is_avx512 => self.low_halves(mask.id),
            _ => mask.id,
        }
    }

    /// `op` is `And`, `Or` or `Xor`.
    pub fn combine_masks(&mut self, op: BinaryOp, a: Mask, b: Mask) -> Mask {
        let (on_masks, on_vectors): (Opcode, fn(usize) -> Opcode) = match op {
            BinaryOp::And => (x86::MASK_AND, x86::and),
            BinaryOp::Or => (x86::MASK_OR, x86::or),
            _ => (x86::MASK_XOR, x86::xor),
        };
        let b = self.mask_for(b, a.size);
        let instruction = match self.is_avx512 {
            true => Instruction { bytes: 32, ..self.instruction(on_masks, 4, Source::Value(b)) },
            false => self.instruction(on_vectors(a.size), a.size, Source::Value(b)),
        };
        Mask { id: self.push(Node::Apply(Instruction { first: Some(a.id), ..instruction })), size: a.size }
    }

    pub fn inverse(&mut self, mask: Mask) -> Mask {
        let all = self.fixed_mask(mask.size, |_| true);
        self.combine_masks(BinaryOp::Xor, mask, all)
    }

    /// The mask, within the first `count` lanes.
    pub fn among_first(&mut self, count: usize, mask: Mask) -> Mask {
        if count == self.lanes {
            return mask;
        }
        let first = self.fixed_mask(mask.size, |lane| lane < count);
        self.combine_masks(BinaryOp::And, mask, first)
    }

    pub fn compare(&mut self, op: BinaryOp, lane: Lane, a: Id, b: Id) -> Mask {
        let (size, is_unsigned) = (lane.size(), matches!(lane, Lane::U32 | Lane::U64));
        let predicate = match op {
            BinaryOp::CmpEq => 0,
            BinaryOp::CmpLt => 1,
            BinaryOp::CmpLe => 2,
            _ => 4,
        };
        let id = match op {
            _ if lane.is_float() => self.apply_with(x86::float_compare(size), size, a, b, predicate),
            _ if self.is_avx512 && is_unsigned => self.apply_with(x86::compare_unsigned(size), size, a, b, predicate),
            _ if self.is_avx512 => self.apply_with(x86::compare_signed(size), size, a, b, predicate),
            BinaryOp::CmpEq => self.apply(x86::equal(size), size, a, b),
            BinaryOp::CmpLt => {
                let sign = 1 << (8 * size - 1);
                let [a, b] =
                    [a, b].map(|x| if is_unsigned { self.apply_bits(x86::xor(size), size, x, sign) } else { x });
                self.apply(x86::greater(size), size, b, a)
            }
            _ => {
                let opposite =
                    self.compare(if op == BinaryOp::CmpLe { BinaryOp::CmpLt } else { BinaryOp::CmpEq }, lane, b, a);
                return self.inverse(opposite);
            }
        };
        Mask { id, size }
    }

    pub fn select(&mut self, mask: Mask, size: usize, chosen: Id, otherwise: Id) -> Id {
        let (mask, zero) = (self.mask_for(mask, size), self.splat(0, size));
        let op = match self.is_avx512 {
            true => x86::masked_blend(size),
            false if otherwise == zero => return self.apply(x86::and(size), size, mask, chosen),
            false if chosen == zero => return self.apply(x86::and_not_first(size), size, mask, otherwise),
            false => x86::BLEND,
        };
        let plain = self.instruction(op, size, Source::Value(chosen));
        self.push(Node::Apply(Instruction { first: Some(otherwise), mask: Some(mask), ..plain }))
    }

    /// 1 where the mask is set, and 0 elsewhere.
    pub fn as_number(&mut self, mask: Mask) -> Id {
        let [zero, one] = [0, 1].map(|bits| self.splat(bits, 4));
        let number = self.select(mask, 4, one, zero);
        self.truths.insert(number, (mask.id, mask.size));
        number
    }

    /// The mask that a number was made from, if it was.
    pub fn known_mask(&mut self, number: Id) -> Option<Mask> {
        if number == self.splat(1, 4) {
            return Some(self.fixed_mask(4, |_| true));
        }
        self.truths.get(&number).map(|&(id, size)| Mask { id, size })
    }

    /// Where a number of 4 bytes is not 0.
    pub fn as_mask(&mut self, number: Id) -> Mask {
        let zero = self.splat(0, 4);
        self.known_mask(number).unwrap_or_else(|| self.compare(BinaryOp::CmpNe, Lane::U32, number, zero))
    }

    /// Leaves the kernel to the interpreter if the mask is set in any of the first `count` lanes.
    pub fn decline_if(&mut self, mask: Mask, count: usize) {
        let mask = self.among_first(count, mask);
        self.push(Node::Decline(mask.id));
    }
}
