//! Quantised weights from other primitives, for where no product takes them packed.

use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Op, UOp};
use crate::scalar::{BinaryOp, Encoding, Plane, Scales};

/// Bytes, with a row for each block.
struct Blocks(UOp);

/// The same elements with these sizes after the first axis.
fn in_rows(x: &UOp, sizes: &[usize]) -> Result<UOp> {
    x.reshape(&Vec::from_iter([x.shape()[0].clone()].into_iter().chain(sizes.iter().map(|&size| (size as i64).into()))))
}

fn shifted_up(x: &UOp, bits: i64) -> Result<UOp> {
    UOp::binary(BinaryOp::Shl, x, bits)
}

fn shifted_down(x: &UOp, bits: i64) -> Result<UOp> {
    UOp::binary(BinaryOp::Shr, x, bits)
}

impl Blocks {
    fn field(&self, start: usize, len: usize) -> Result<UOp> {
        self.0.narrow(1, (start as i64).into(), ((start + len) as i64).into())
    }

    fn signed(&self, start: usize, len: usize) -> Result<UOp> {
        self.field(start, len)?.apply(Op::Bitcast(DType::Int8))?.cast(DType::Float32)
    }

    fn float(&self, start: usize, size: usize) -> Result<UOp> {
        let (word, float) = if size == 2 { (DType::UInt16, DType::Float16) } else { (DType::UInt32, DType::Float32) };
        let byte = |at: usize| shifted_up(&self.field(start + at, 1)?.cast(word)?, 8 * at as i64);
        (1..size).try_fold(byte(0)?, |bits, at| bits.or(byte(at)?))?.apply(Op::Bitcast(float))?.cast(DType::Float32)
    }

    fn plane(&self, Plane { start, bits, run }: Plane, weights: usize) -> Result<UOp> {
        let (len, per_byte) = (weights * bits / 8, (8 / bits) as i64);
        let shifts = UOp::arange(per_byte.into(), DType::Int32)?.mul(bits as i64)?.cast(DType::UInt8)?;
        let runs = in_rows(&self.field(start, len)?, &[len / run, 1, run])?;
        in_rows(&UOp::binary(BinaryOp::Shr, runs, shifts.keep_dims(&[1])?)?.and((1i64 << bits) - 1)?, &[weights])
    }

    /// The scales or, with `at` 1, the negated offsets.
    fn six_bits(&self, at: usize) -> Result<UOp> {
        let (early, late) = (self.field(4 + 4 * at, 4)?, shifted_down(&self.field(12, 4)?, 4 * at as i64)?.and(15)?);
        let all = UOp::new(Op::Concat(1), &[early.and(63)?, late.or(shifted_up(&shifted_down(&early, 6)?, 4)?)?])?;
        all.cast(DType::Float32)?.mul(self.float(2 * at, 2)?)
    }

    /// Each with a column for each group of weights.
    fn scales_and_offsets(&self, scales: Scales) -> Result<(UOp, Option<UOp>)> {
        Ok(match scales {
            Scales::One { size, has_offset } => {
                (self.float(0, size)?, has_offset.then(|| self.float(size, size)).transpose()?)
            }
            Scales::SixBits => (self.six_bits(0)?, Some(self.six_bits(1)?.neg()?)),
            Scales::Bytes(start) => (self.signed(start, 16)?.mul(self.float(start + 16, 2)?)?, None),
        })
    }
}

pub fn dequantized(bytes: &UOp, encoding: Encoding) -> Result<UOp> {
    let (layout, last) = (encoding.layout(), bytes.rank() - 1);
    let count = bytes.numel().floor_div(layout.bytes as i64);
    let blocks = Blocks(bytes.reshape(&[count, (layout.bytes as i64).into()])?);
    let codes = if layout.bits() == 8 {
        blocks.signed(layout.low.start, layout.weights)?
    } else {
        let mut codes = blocks.plane(layout.low, layout.weights)?;
        if let Some(high) = layout.high {
            codes = codes.or(shifted_up(&blocks.plane(high, layout.weights)?, 4)?)?;
        }
        codes.cast(DType::Float32)?.sub(i64::from(layout.bias))?
    };
    let (scales, offsets) = blocks.scales_and_offsets(layout.scales)?;
    let groups = scales.shape()[1].value()? as usize;
    let mut weights = in_rows(&codes, &[groups, layout.weights / groups])?.mul(scales.keep_dims(&[2])?)?;
    if let Some(offsets) = offsets {
        weights = weights.add(offsets.keep_dims(&[2])?)?;
    }
    let rows = weights.reshape(&[&bytes.shape()[..last], &[(encoding.full_width() as i64).into()]].concat())?;
    rows.narrow(last, 0.into(), (encoding.width as i64).into())
}
