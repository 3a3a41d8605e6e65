//! Conversions between a lane and the dtypes narrower than it. Unlike the `half` crate's they have no branches or calls,
//! so that loops over them vectorise.

use crate::dtype::DType;

const INFINITY: u32 = 0x7f80_0000;
/// The difference between the exponent biases of float32 and float16, in float32's exponent field.
const REBIAS: u32 = (127 - 15) << 23;
/// The part of a float64's mantissa that float32 lacks.
pub const LOST_BITS: u64 = (1 << 29) - 1;
const LEAST_NORMAL_HALF: f32 = 1.0 / 16384.0;

/// The stored bits of a dtype narrower than its lane, from the lane's bits.
#[inline(always)]
pub fn pack(dtype: DType, lane: u32) -> u32 {
    match dtype {
        DType::Bool => (lane != 0) as u32,
        DType::Int8 | DType::UInt8 => lane & 0xff,
        DType::Float16 => to_half(lane),
        DType::BFloat16 => {
            shift_to_nearest(if lane & !(1 << 31) > INFINITY { (lane >> 16 | 0x40) << 16 } else { lane }, 16)
        }
        _ => lane & 0xffff,
    }
}

/// The inverse of [`pack`].
#[inline(always)]
pub fn unpack(dtype: DType, stored: u32) -> u32 {
    match dtype {
        DType::Bool => (stored != 0) as u32,
        DType::Int8 => stored as i8 as u32,
        DType::Int16 => stored as i16 as u32,
        DType::Float16 => from_half(stored),
        DType::BFloat16 => stored << 16,
        _ => stored,
    }
}

/// Rounds towards zero, and sets the last bit if that lost anything. Narrowing the result again is then as one rounding,
/// whereas the nearest float32 might be a tie between two float16 values.
pub fn rounded_to_odd(wide: f64) -> f32 {
    let bits = wide.to_bits();
    f64::from_bits((bits | ((bits & LOST_BITS) + LOST_BITS)) & !LOST_BITS) as f32
}

/// Ties go to even.
#[inline(always)]
fn shift_to_nearest(bits: u32, by: u32) -> u32 {
    bits.wrapping_add((1 << (by - 1)) - 1 + (bits >> by & 1)) >> by
}

#[inline(always)]
fn to_half(bits: u32) -> u32 {
    let size = bits & !(1 << 31);
    // One half has an ULP of 2^-24, as a subnormal float16 has, so the sum does the rounding.
    let subnormal = (f32::from_bits(size) + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let normal = shift_to_nearest(size.wrapping_sub(REBIAS), 13).min(0x7c00);
    let number = if f32::from_bits(size) < LEAST_NORMAL_HALF { subnormal } else { normal };
    (bits >> 16 & 0x8000) | if size > INFINITY { 0x7e00 | (size >> 13 & 0x3ff) } else { number }
}

#[inline(always)]
fn from_half(stored: u32) -> u32 {
    let size = stored & 0x7fff;
    let subnormal = (size as i32 as f32 * (LEAST_NORMAL_HALF / 1024.0)).to_bits();
    let normal = (size << 13) + if size >= 0x7c00 { 2 * REBIAS } else { REBIAS };
    (stored & 0x8000) << 16 | if size < 0x400 { subnormal } else { normal }
}

#[cfg(test)]
mod tests {
    use super::*;
    use half::{bf16, f16};

    #[test]
    fn half_types_convert_as_the_half_crate_does() {
        for stored in 0..=u16::MAX {
            let (ours, theirs) =
                (f32::from_bits(unpack(DType::Float16, stored.into())), f16::from_bits(stored).to_f32());
            assert!(ours.to_bits() == theirs.to_bits() || (ours.is_nan() && theirs.is_nan()), "{stored:x}");
        }
        // Every tie, and its neighbours.
        for bits in (0..=u32::MAX).step_by(1 << 12).flat_map(|tie| [tie.wrapping_sub(1), tie, tie + 1]) {
            assert_eq!(
                pack(DType::Float16, bits),
                u32::from(f16::from_f32(f32::from_bits(bits)).to_bits()),
                "{bits:x}"
            );
            assert_eq!(
                pack(DType::BFloat16, bits),
                u32::from(bf16::from_f32(f32::from_bits(bits)).to_bits()),
                "{bits:x}"
            );
        }
    }
}
