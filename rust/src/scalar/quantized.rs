//! How quantised weights lie in bytes. The graph, the CPU's loops and the shaders all decode by these tables.

use crate::error::{Result, ensure};

/// GGML's formats, and two whose blocks may be of any size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString, strum::FromRepr)]
#[strum(ascii_case_insensitive)]
#[repr(u8)]
#[non_exhaustive]
#[expect(non_camel_case_types, missing_docs, reason = "these are the names that files use")]
pub enum Format {
    Q8_0,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q4_K,
    Q5_K,
    Q6_K,
    /// A float32 scale, and signed bytes.
    Int8,
    /// A float32 scale and offset, and codes that lie as those of `Q4_0` do.
    Int4,
}

/// The weights that are unpacked together. Every block has a whole number of units.
pub(crate) const UNIT: usize = 32;

/// Some bits of each of a block's codes. Each `run` of bytes has those of one `run` of codes in its lowest bits, those
/// of the next in the next lowest, and so on.
#[derive(Clone, Copy)]
pub(crate) struct Plane {
    pub start: usize,
    pub bits: usize,
    pub run: usize,
}

impl Plane {
    /// The byte of the block that has a code's bits, and how far up they are.
    #[inline(always)]
    pub const fn place(self, code: usize) -> (usize, usize) {
        let in_run = self.run * 8 / self.bits;
        (self.start + code / in_run * self.run + code % self.run, code % in_run / self.run * self.bits)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scales {
    /// The block starts with a float of this many bytes, and then perhaps with its offset.
    One { size: usize, has_offset: bool },
    /// Two halves, which are the units of the scales and of the negated offsets. Then 12 bytes with 6 bits for each of
    /// the eight scales and offsets: the last four of each have their top bits above the first four.
    SixBits,
    /// From this byte, a signed byte for each 16 weights, and then a half that is their unit.
    Bytes(usize),
}

/// A weight is `scale * (code - bias) + offset`. A code of 8 bits is stored less its bias, as a signed byte.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub weights: usize,
    pub bytes: usize,
    pub low: Plane,
    /// The bits above the lowest four.
    pub high: Option<Plane>,
    pub bias: u8,
    pub scales: Scales,
}

impl Layout {
    #[inline(always)]
    pub const fn has_offset(self) -> bool {
        matches!(self.scales, Scales::One { has_offset: true, .. } | Scales::SixBits)
    }

    #[inline(always)]
    pub const fn bits(self) -> usize {
        self.low.bits + if let Some(high) = self.high { high.bits } else { 0 }
    }
}

impl Format {
    /// Only `Int8` and `Int4` heed `group`, the weights in a block.
    #[inline(always)]
    pub(crate) const fn layout(self, group: usize) -> Layout {
        const fn plane(start: usize, bits: usize, run: usize) -> Plane {
            Plane { start, bits, run }
        }
        const fn one(size: usize, has_offset: bool) -> Scales {
            Scales::One { size, has_offset }
        }
        let (weights, bytes, low, high, bias, scales) = match self {
            Format::Q8_0 => (32, 34, plane(2, 8, 32), None, 128, one(2, false)),
            Format::Q4_0 => (32, 18, plane(2, 4, 16), None, 8, one(2, false)),
            Format::Q4_1 => (32, 20, plane(4, 4, 16), None, 0, one(2, true)),
            Format::Q5_0 => (32, 22, plane(6, 4, 16), Some(plane(2, 1, 1)), 16, one(2, false)),
            Format::Q5_1 => (32, 24, plane(8, 4, 16), Some(plane(4, 1, 1)), 0, one(2, true)),
            Format::Q4_K => (256, 144, plane(16, 4, 32), None, 0, Scales::SixBits),
            Format::Q5_K => (256, 176, plane(48, 4, 32), Some(plane(16, 1, 32)), 0, Scales::SixBits),
            Format::Q6_K => (256, 210, plane(0, 4, 64), Some(plane(128, 2, 32)), 32, Scales::Bytes(192)),
            Format::Int8 => (group, 4 + group, plane(4, 8, 32), None, 128, one(4, false)),
            Format::Int4 => (group, 8 + group / 2, plane(8, 4, 16), None, 0, one(4, true)),
        };
        Layout { weights, bytes, low, high, bias, scales }
    }
}

/// How a row of bytes gives a row of weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Encoding {
    pub(crate) format: Format,
    pub(crate) group: usize,
    pub(crate) width: usize,
    pub(crate) rounds_factors: bool,
}

impl Encoding {
    /// A block has `group` weights. A row has `width`, and its last block may have some to spare. With `rounds_factors`,
    /// a product along rows may round its other factor to 8 bits.
    pub fn new(format: Format, group: usize, width: usize, rounds_factors: bool) -> Result<Encoding> {
        let fits = (UNIT..=1 << 30).contains(&group) && group.is_multiple_of(UNIT);
        ensure!(fits && format.layout(group).weights == group, Value, "{format} cannot have blocks of {group} weights");
        ensure!(width <= 1 << 48, Value, "a row cannot have {width} weights");
        Ok(Encoding { format, group, width, rounds_factors })
    }

    pub(crate) fn layout(self) -> Layout {
        self.format.layout(self.group)
    }

    /// With the spare weights of the last block.
    pub(crate) fn full_width(self) -> usize {
        self.width.next_multiple_of(self.group)
    }

    pub(crate) fn row_bytes(self) -> usize {
        self.width.div_ceil(self.group) * self.layout().bytes
    }
}
