//! Writes x86-64 instructions as bytes.

use super::opcodes::{Form, Opcode};

pub type Register = u8;

pub const RAX: Register = 0;
pub const RCX: Register = 1;
pub const RDX: Register = 2;
pub const RSI: Register = 6;
pub const RDI: Register = 7;

/// An instruction's last operand.
#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    /// The index comes with its scale. It is a vector register in a gather.
    Memory {
        base: Register,
        index: Option<(Register, usize)>,
        offset: i32,
    },
}

impl Operand {
    pub fn at(base: Register, offset: i32) -> Operand {
        Operand::Memory { base, index: None, offset }
    }

    /// The register that is named first, and the index.
    fn registers(self) -> (Register, Register) {
        match self {
            Operand::Register(register) => (register, 0),
            Operand::Memory { base, index, .. } => (base, index.map_or(0, |index| index.0)),
        }
    }
}

/// A vector instruction, apart from its last operand.
#[derive(Clone, Copy)]
pub struct Head {
    pub op: Opcode,
    /// The length of its longest vector.
    pub bytes: usize,
    pub result: Register,
    pub first: Register,
    /// AVX-512's mask register, or 0 for none.
    pub mask: Register,
    /// Whether the lanes outside the mask are cleared.
    pub clears: bool,
    pub immediate: Option<u8>,
}

impl Head {
    pub fn new(op: Opcode, bytes: usize, result: Register) -> Head {
        Head { op, bytes, result, first: 0, mask: 0, clears: false, immediate: None }
    }
}

pub struct Assembler {
    pub bytes: Vec<u8>,
    pub is_avx512: bool,
}

/// A register number's bit, inverted as the vector prefixes want it.
fn lacks(register: Register, bit: u8) -> u8 {
    !register >> bit & 1
}

impl Assembler {
    pub fn vector(&mut self, Head { op, bytes, result, first, mask, clears, immediate }: Head, last: Operand) {
        let ((base, index), length) = (last.registers(), (bytes.max(16) / 32) as u8);
        let middle = u8::from(op.w) << 7 | (!first & 15) << 3 | op.prefix;
        let mut unit = 1;
        if self.is_avx512 && op.form != Form::OnMasks {
            let extension = if matches!(last, Operand::Register(_)) { lacks(base, 4) } else { lacks(index, 3) };
            let high = lacks(result, 3) << 7 | extension << 6 | lacks(base, 3) << 5 | lacks(result, 4) << 4;
            let low = u8::from(clears) << 7 | length << 5 | lacks(first | index & 16, 4) << 3 | mask;
            self.bytes.extend([0x62, high | op.map, middle | 4, low]);
            // A short offset counts in the operand's size, which is known here only for whole vectors.
            unit = if matches!(op.form, Form::Plain | Form::Comparison) { 16 << length } else { 0 };
        } else {
            let high = lacks(result, 3) << 7 | lacks(index, 3) << 6 | lacks(base, 3) << 5;
            // Processors ignore the width bit of the others, but valgrind does not.
            let has_width =
                op.form == Form::OnMasks || matches!((op.map, op.code), (1, 0x6e | 0x7e) | (2, _) | (3, 0x10..));
            let middle = if has_width { middle } else { middle & 0x7f };
            self.bytes.extend([0xc4, high | op.map, middle | length << 2]);
        }
        self.bytes.push(op.code);
        self.operands(result, last, unit);
        self.bytes.extend(immediate);
    }

    fn operands(&mut self, register: Register, last: Operand, unit: i32) {
        let register = (register & 7) << 3;
        let Operand::Memory { base, index, offset } = last else {
            return self.bytes.push(0xc0 | register | last.registers().0 & 7);
        };
        let short =
            offset.checked_div(unit).filter(|units| units * unit == offset).and_then(|units| i8::try_from(units).ok());
        let mode = if short.is_some() { 0x40 } else { 0x80 } | register;
        match index {
            Some((index, scale)) => {
                self.bytes.extend([mode | 4, (scale.ilog2() as u8) << 6 | (index & 7) << 3 | base & 7])
            }
            None if base & 7 == 4 => self.bytes.extend([mode | 4, 0x24]),
            None => self.bytes.push(mode | base & 7),
        }
        match short {
            Some(units) => self.bytes.push(units as u8),
            None => self.bytes.extend(offset.to_le_bytes()),
        }
    }

    /// An instruction on 64 bits. Some take part of their opcode in place of the register.
    fn general(&mut self, code: &[u8], register: Register, last: Operand) {
        let (base, index) = last.registers();
        self.bytes.push(0x48 | (register >> 3) << 2 | (index >> 3) << 1 | base >> 3);
        self.bytes.extend(code);
        self.operands(register, last, 1);
    }

    pub fn load(&mut self, register: Register, from: Operand) {
        self.general(&[0x8b], register, from);
    }

    /// From 32 bits, with their sign.
    pub fn extend(&mut self, register: Register, from: Operand) {
        self.general(&[0x63], register, from);
    }

    pub fn set(&mut self, place: Operand, value: i32) {
        self.general(&[0xc7], 0, place);
        self.bytes.extend(value.to_le_bytes());
    }

    pub fn add(&mut self, place: Operand, value: i32) {
        self.general(&[0x81], 0, place);
        self.bytes.extend(value.to_le_bytes());
    }

    pub fn or(&mut self, place: Operand, register: Register) {
        self.general(&[0x09], register, place);
    }

    /// Into the second-level cache.
    pub fn prefetch(&mut self, place: Operand) {
        self.general(&[0x0f, 0x18], 2, place);
    }

    /// Counts down, and jumps back to `start` unless that leaves 0.
    pub fn repeat(&mut self, counter: Operand, start: usize) {
        self.general(&[0xff], 1, counter);
        self.bytes.extend([0x0f, 0x85]);
        self.bytes.extend((start as i32 - self.bytes.len() as i32 - 4).to_le_bytes());
    }

    pub fn push(&mut self, register: Register) {
        self.bytes.extend([0x40 | register >> 3, 0x50 | register & 7]);
    }

    pub fn pop(&mut self, register: Register) {
        self.bytes.extend([0x40 | register >> 3, 0x58 | register & 7]);
    }

    /// It first clears the vectors' upper parts, which would slow the caller's SSE code.
    pub fn leave(&mut self) {
        self.bytes.extend([0xc5, 0xf8, 0x77, 0xc3]);
    }
}
