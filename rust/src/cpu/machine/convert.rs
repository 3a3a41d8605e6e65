//! Conversions among lanes, and to and from the narrower types. `active` counts the lanes that matter.

use super::code::{Code, Id, Instruction, Node, Source};
use super::opcodes as x86;
use crate::dtype::DType;
use crate::scalar::{BinaryOp, Lane, UnaryOp};

/// A float64 with this added has an integer under 2^51 in size in its low bits.
const ROUNDER: f64 = (3u64 << 51) as f64;

impl Code {
    pub fn float(&mut self, number: f64, size: usize) -> Id {
        self.splat(if size == 8 { number.to_bits() } else { (number as f32).to_bits().into() }, size)
    }

    /// Lane `i` of the result is lane `from[i]` of the value.
    pub fn permute(&mut self, value: Id, size: usize, from: impl IntoIterator<Item = usize>) -> Id {
        let words = size / 4;
        let order =
            self.constant(4, from.into_iter().flat_map(|lane| (lane * words..).take(words)).map(|word| word as u64));
        let plain = self.instruction(x86::PERMUTE_WORDS, size, Source::Value(value));
        self.push(Node::Apply(Instruction { bytes: plain.bytes.max(32), first: Some(order), ..plain }))
    }

    pub fn low_halves(&mut self, value: Id) -> Id {
        let evens = self.constant(4, (0..16).map(|lane| 2 * lane));
        self.apply(x86::PERMUTE_WORDS, 8, evens, value)
    }

    /// From elements of this size that lie side by side, to a lane for each.
    pub fn widen(&mut self, packed: Id, size: usize) -> Id {
        if size >= 4 {
            return packed;
        }
        let lanes = self.apply(x86::extend_unsigned(size), 4, None, packed);
        self.packed.insert(lanes, (packed, size));
        lanes
    }

    /// The inverse of [`Code::widen`].
    pub fn truncate(&mut self, lanes: Id, size: usize) -> Id {
        match self.packed.get(&lanes) {
            _ if size >= 4 => lanes,
            Some(&(packed, known)) if known == size => packed,
            _ if self.is_avx512 => self.apply(x86::truncate_to(size), 4, None, lanes),
            _ => {
                // Bytes move only within each half of a register.
                let low_bytes = self.constant(1, (0..32).map(|byte| (byte % 16 / size * 4 + byte % size) as u64 % 16));
                let halves = self.apply(x86::SHUFFLE_BYTES, 4, lanes, low_bytes);
                if self.lanes == 4 { halves } else { self.permute(halves, 4, (0..size).chain(4..4 + size)) }
            }
        }
    }

    pub fn pack(&mut self, dtype: DType, x: Id) -> Id {
        match dtype {
            DType::Bool => {
                let mask = self.as_mask(x);
                self.as_number(mask)
            }
            DType::Float16 => {
                let halves = self.apply_with(x86::SINGLE_TO_HALF, 4, None, x, 0);
                self.widen(halves, 2)
            }
            DType::BFloat16 => {
                let high = self.apply_bits(x86::shift_right(4), 4, x, 16);
                let (odd, nearly_half_more) =
                    (self.apply_bits(x86::and(4), 4, high, 1), self.apply_bits(x86::add(4), 4, x, 0x7fff));
                let rounded = self.apply(x86::add(4), 4, nearly_half_more, odd);
                let (is_nan, quiet) =
                    (self.compare(BinaryOp::CmpNe, Lane::F32, x, x), self.apply_bits(x86::or(4), 4, x, 0x40 << 16));
                let either = self.select(is_nan, 4, quiet, rounded);
                self.apply_bits(x86::shift_right(4), 4, either, 16)
            }
            _ => self.apply_bits(x86::and(4), 4, x, (1 << (8 * dtype.size())) - 1),
        }
    }

    pub fn unpack(&mut self, dtype: DType, stored: Id) -> Id {
        let (size, spare_bits) = (dtype.size(), 32 - 8 * dtype.size() as u64);
        match (dtype, self.packed.get(&stored)) {
            (DType::Float16, _) => {
                let halves = self.truncate(stored, 2);
                self.apply(x86::HALF_TO_SINGLE, 4, None, halves)
            }
            (DType::BFloat16, _) => self.apply_bits(x86::shift_left(4), 4, stored, 16),
            (_, Some(&(packed, known))) if known == size => self.apply(x86::extend_signed(size), 4, None, packed),
            _ => {
                let high = self.apply_bits(x86::shift_left(4), 4, stored, spare_bits);
                self.apply_bits(x86::shift_right_signed(4), 4, high, spare_bits)
            }
        }
    }

    /// Numbers that are beyond what the instructions do exactly are left to the interpreter.
    pub fn convert(&mut self, from: Lane, to: Lane, x: Id, active: usize) -> Id {
        use Lane::*;
        let is_small = self.packed.contains_key(&x) || self.truths.contains_key(&x);
        match (if from == U32 && is_small { I32 } else { from }, to) {
            _ if from.size() == to.size() && from.is_float() == to.is_float() => x,
            (I32, I64 | U64) => self.apply(x86::extend_signed(4), 8, None, x),
            (U32, I64 | U64) => self.apply(x86::extend_unsigned(4), 8, None, x),
            (I64 | U64, I32 | U32) => self.low_halves(x),
            (F32, F64) => self.apply(x86::SINGLE_TO_DOUBLE, 8, None, x),
            (F64, F32) => self.apply(x86::DOUBLE_TO_SINGLE, 8, None, x),
            (I32, F32) => self.apply(x86::INT_TO_SINGLE, 4, None, x),
            (I32, F64) => self.apply(x86::INT_TO_DOUBLE, 8, None, x),
            (U32, F32) => {
                let parts =
                    [self.apply_bits(x86::shift_right(4), 4, x, 16), self.apply_bits(x86::and(4), 4, x, 0xffff)];
                let ([high, low], place) =
                    (parts.map(|part| self.convert(I32, F32, part, active)), self.float(65536.0, 4));
                self.push(Node::MulAdd([high, place, low], 4))
            }
            (I64 | U64, F64) => {
                let least = if from == I64 { 1 << 51 } else { 0 };
                let (above_least, limit) =
                    (self.apply_bits(x86::add(8), 8, x, least), self.splat(least + (1 << 51), 8));
                let is_outside = self.compare(BinaryOp::CmpLe, U64, limit, above_least);
                self.decline_if(is_outside, active);
                self.small_to_double(x)
            }
            (U32, F64) => {
                let wide = self.convert(U32, U64, x, active);
                self.small_to_double(wide)
            }
            (F32, I32 | U32) => {
                self.decline_unless_fits(x, from, to, 31, active);
                self.apply(x86::SINGLE_TO_INT, 4, None, x)
            }
            (F64, _) => {
                self.decline_unless_fits(
                    x,
                    from,
                    to,
                    if to.size() == 8 { 51 } else { 31 + i32::from(to == U32) },
                    active,
                );
                let whole = self.unary(UnaryOp::Trunc, F64, x);
                let shifted = self.apply_bits(x86::float_add(8), 8, whole, ROUNDER.to_bits());
                let wide = self.apply_bits(x86::sub(8), 8, shifted, ROUNDER.to_bits());
                self.convert(I64, to, wide, active)
            }
            _ => {
                let double = self.convert(from, F64, x, active);
                self.convert(F64, to, double, active)
            }
        }
    }

    /// Of integers of 8 bytes that are under 2^51 in size.
    fn small_to_double(&mut self, x: Id) -> Id {
        let shifted = self.apply_bits(x86::add(8), 8, x, ROUNDER.to_bits());
        self.apply_bits(x86::float_sub(8), 8, shifted, ROUNDER.to_bits())
    }

    fn decline_unless_fits(&mut self, x: Id, from: Lane, to: Lane, bits: i32, active: usize) {
        let limit = 2f64.powi(bits);
        let least = if matches!(to, Lane::I32 | Lane::I64) { -limit } else { -1.0 };
        let [least, limit] = [least, limit].map(|number| self.float(number, from.size()));
        let (above, below) =
            (self.compare(BinaryOp::CmpLt, from, least, x), self.compare(BinaryOp::CmpLt, from, x, limit));
        let inside = self.combine_masks(BinaryOp::And, above, below);
        let outside = self.inverse(inside);
        self.decline_if(outside, active);
    }
}
