//! The vector instructions that generated code uses. AVX2 and AVX-512 give most of them the same numbers.
//!
//! `size` is the bytes in an element.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Opcode {
    /// None, `66`, `F3` or `F2`, as 0 to 3.
    pub prefix: u8,
    /// `0F`, `0F 38` or `0F 3A`, as 1 to 3.
    pub map: u8,
    pub code: u8,
    pub w: bool,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Plain,
    /// In memory, its last operand is shorter than a vector.
    Partial,
    /// Its result goes where others have their last operand.
    Reversed,
    /// It gives a mask.
    Comparison,
    /// It works on AVX-512's mask registers.
    OnMasks,
}

const fn op(prefix: u8, map: u8, code: u8, size: usize) -> Opcode {
    Opcode { prefix, map, code, w: size == 8, form: Form::Plain }
}

impl Opcode {
    const fn with(self, form: Form) -> Opcode {
        Opcode { form, ..self }
    }
}

macro_rules! sized {
    ($($(#[$doc:meta])* $name:ident($size:ident) = $opcode:expr;)*) => {$(
        $(#[$doc])*
        pub const fn $name($size: usize) -> Opcode {
            $opcode
        }
    )*};
}

const fn float(code: u8, size: usize) -> Opcode {
    op((size == 8) as u8, 1, code, size)
}

sized! {
    float_sqrt(size) = float(0x51, size);
    float_add(size) = float(0x58, size);
    float_mul(size) = float(0x59, size);
    float_sub(size) = float(0x5c, size);
    float_min(size) = float(0x5d, size);
    float_div(size) = float(0x5e, size);
    float_max(size) = float(0x5f, size);
    float_compare(size) = float(0xc2, size).with(Form::Comparison);
    float_round(size) = op(1, 3, 0x08 + (size == 8) as u8, size);
    /// `result * last + first`, `result * first + last`, and `first * last + result`.
    mul_add_132(size) = op(1, 2, 0x98, size);
    mul_add_213(size) = op(1, 2, 0xa8, size);
    mul_add_231(size) = op(1, 2, 0xb8, size);

    add(size) = op(1, 1, if size == 8 { 0xd4 } else { 0xfe }, size);
    sub(size) = op(1, 1, 0xfa + (size == 8) as u8, size);
    and(size) = op(1, 1, 0xdb, size);
    and_not_first(size) = op(1, 1, 0xdf, size);
    or(size) = op(1, 1, 0xeb, size);
    xor(size) = op(1, 1, 0xef, size);
    shift_left(size) = op(1, 2, 0x47, size);
    shift_right(size) = op(1, 2, 0x45, size);
    // AVX2 has these for 4 bytes only.
    shift_right_signed(size) = op(1, 2, 0x46, size);
    mul(size) = op(1, 2, 0x40, size);
    min_signed(size) = op(1, 2, 0x39, size);
    min_unsigned(size) = op(1, 2, 0x3b, size);
    max_signed(size) = op(1, 2, 0x3d, size);
    max_unsigned(size) = op(1, 2, 0x3f, size);

    /// From elements of 1, 2 or 4 bytes to 4, 4 and 8.
    extend_signed(size) = op(1, 2, [0x21, 0x23, 0x25][size / 2], 4).with(Form::Partial);
    extend_unsigned(size) = op(1, 2, [0x31, 0x33, 0x35][size / 2], 4).with(Form::Partial);
    insert(size) = match size {
        1 => op(1, 3, 0x20, 1),
        2 => op(1, 1, 0xc4, 4),
        _ => op(1, 3, 0x22, size),
    }.with(Form::Partial);
    extract(size) = op(1, 3, [0x14, 0x15, 0x16, 0x16][size.ilog2() as usize], size).with(Form::Partial);
    /// One element of 4 or 8 bytes.
    load_one(size) = op(1, 1, 0x6e, size).with(Form::Partial);
    store_one(size) = op(1, 1, 0x7e, size).with(Form::Partial);
    gather(size) = op(1, 2, 0x90, size).with(Form::Partial);
    unpack_low(size) = float(0x14, size);
    unpack_high(size) = float(0x15, size);

    // AVX2 only.
    equal(size) = if size == 8 { op(1, 2, 0x29, 4) } else { op(1, 1, 0x76, 4) };
    greater(size) = if size == 8 { op(1, 2, 0x37, 4) } else { op(1, 1, 0x66, 4) };
    load_where(size) = op(1, 2, 0x8c, size);

    // AVX-512 only.
    compare_signed(size) = op(1, 3, 0x1f, size).with(Form::Comparison);
    compare_unsigned(size) = op(1, 3, 0x1e, size).with(Form::Comparison);
    masked_blend(size) = op(1, 2, 0x64, size);
    masked_load(size) = Opcode { w: size == 2 || size == 8, ..op(if size < 4 { 3 } else { 2 }, 1, 0x6f, 4) };
    masked_store(size) = Opcode { code: 0x7f, ..masked_load(size) };
    /// From 4 bytes to 1 or 2.
    truncate_to(size) = op(2, 2, if size == 1 { 0x31 } else { 0x33 }, 4).with(Form::Reversed);
}

pub const fn broadcast(size: usize, is_avx512: bool) -> Opcode {
    let code = [0x78, 0x79, 0x58, 0x59][size.ilog2() as usize];
    op(1, 2, code, if is_avx512 { size } else { 4 }).with(Form::Partial)
}

pub const LOAD: Opcode = op(0, 1, 0x10, 4);
pub const STORE: Opcode = op(0, 1, 0x11, 4);
pub const PERMUTE_WORDS: Opcode = op(1, 2, 0x36, 4);
pub const SHUFFLE_BYTES: Opcode = op(1, 2, 0x00, 4);
/// These two move 16 bytes.
pub const INSERT_PART: Opcode = op(1, 3, 0x38, 4).with(Form::Partial);
pub const EXTRACT_PART: Opcode = op(1, 3, 0x39, 4).with(Form::Reversed);

pub const INT_TO_SINGLE: Opcode = op(0, 1, 0x5b, 4);
pub const SINGLE_TO_INT: Opcode = op(2, 1, 0x5b, 4);
pub const INT_TO_DOUBLE: Opcode = op(2, 1, 0xe6, 4).with(Form::Partial);
pub const SINGLE_TO_DOUBLE: Opcode = op(0, 1, 0x5a, 4).with(Form::Partial);
pub const DOUBLE_TO_SINGLE: Opcode = op(1, 1, 0x5a, 8);
pub const HALF_TO_SINGLE: Opcode = op(1, 2, 0x13, 4).with(Form::Partial);
pub const SINGLE_TO_HALF: Opcode = op(1, 3, 0x1d, 4).with(Form::Reversed);

// AVX2 only.
pub const MUL_LOW_HALVES: Opcode = op(1, 1, 0xf4, 8);
pub const BLEND: Opcode = op(1, 3, 0x4a, 4);
pub const SIGN_BITS: Opcode = op(0, 1, 0x50, 4);

// AVX-512 only.
pub const MASK_AND: Opcode = op(0, 1, 0x41, 4).with(Form::OnMasks);
pub const MASK_OR: Opcode = op(0, 1, 0x45, 4).with(Form::OnMasks);
pub const MASK_XOR: Opcode = op(0, 1, 0x47, 4).with(Form::OnMasks);
pub const MASK_LOAD: Opcode = op(0, 1, 0x90, 4).with(Form::OnMasks);
pub const MASK_STORE: Opcode = op(0, 1, 0x91, 4).with(Form::OnMasks);
pub const MASK_BITS: Opcode = op(0, 1, 0x93, 4).with(Form::OnMasks);
