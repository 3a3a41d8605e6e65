//! Reads the codes and the scales of quantised rows.

use crate::cpu::isa::prefetch;
use crate::dtype::DType;
use crate::scalar::{Format, Layout, Plane, Scales, UNIT, unpack};
use pulp::Simd;

/// Scales are written this many at a time, so a list of them has room for a multiple of it.
pub const EIGHT: usize = 8;
/// The bytes ahead of its reading that a stream asks for.
pub const AHEAD: usize = 1024;

/// Rows of whole blocks, one after another. `F` is their [`Format`].
#[derive(Clone, Copy)]
pub struct PackedRows<const F: u8> {
    pub start: usize,
    pub row_bytes: usize,
    /// The weights in a block.
    pub group: usize,
}

impl<const F: u8> PackedRows<F> {
    const FORMAT: Format = Format::from_repr(F).expect("it numbers a format");
    /// All but the sizes of a block are as in any other of the format.
    pub const KIND: Layout = Self::FORMAT.layout(UNIT);
    /// The scales in a unit.
    pub const SCALES: usize = if matches!(Self::KIND.scales, Scales::Bytes(_)) { 2 } else { 1 };

    #[inline(always)]
    pub fn block_units(self) -> usize {
        Self::FORMAT.layout(self.group).weights / UNIT
    }

    #[inline(always)]
    pub fn block_bytes(self) -> usize {
        Self::FORMAT.layout(self.group).bytes
    }

    /// Asks for the bytes that a stream will reach soon after these units.
    #[inline(always)]
    pub fn ask_ahead(place: *const u8, units: usize) {
        let bytes = units * Self::KIND.bytes * UNIT / Self::KIND.weights;
        ask_for(place.wrapping_add(AHEAD), bytes.saturating_sub(16).max(1));
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> *const u8 {
        (self.start + row * self.row_bytes) as *const u8
    }

    /// The codes of one of a block's units, with their bias.
    #[inline(always)]
    pub unsafe fn codes<S: Simd>(block: *const u8, unit: usize) -> [u8; UNIT] {
        // SAFETY: the caller vouches for the block. Vectors this wide mean that AVX2 is enabled.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if S::F32_LANES >= 8 {
                return pulp::cast(x86::codes::<S>(Self::KIND, block, unit));
            }
            let (mut codes, of) = ([0; UNIT], |plane: Plane, at: usize| {
                let (first, shift) = plane.place(unit * UNIT);
                let (byte, further) = plane.place(at);
                *block.add(first + byte - plane.start) >> (shift + further) & (u8::MAX >> (8 - plane.bits))
            });
            for (at, code) in codes.iter_mut().enumerate() {
                let high = Self::KIND.high.map_or(0, |high| of(high, at) << 4);
                *code = of(Self::KIND.low, at) ^ if Self::KIND.bits() == 8 { 0x80 } else { high };
            }
            codes
        }
    }

    /// The weights of a unit, whose scales and offset are at these places.
    #[inline(always)]
    pub unsafe fn weights<S: Simd>(
        simd: S,
        block: *const u8,
        unit: usize,
        [scales, offset]: [*const f32; 2],
    ) -> [f32; UNIT] {
        // SAFETY: the caller's promise.
        unsafe {
            let mut codes = Self::codes::<S>(block, unit);
            codes.iter_mut().for_each(|code| *code = code.wrapping_sub(Self::KIND.bias));
            let mut weights = widened::<S>(codes);
            for at in (0..UNIT).step_by(S::F32_LANES) {
                let place = weights.as_mut_ptr().add(at).cast::<S::f32s>();
                let scaled =
                    simd.mul_f32s(place.read_unaligned(), simd.splat_f32s(*scales.add(at * Self::SCALES / UNIT)));
                place.write_unaligned(match Self::KIND.has_offset() {
                    true => simd.add_f32s(scaled, simd.splat_f32s(*offset)),
                    false => scaled,
                });
            }
            weights
        }
    }

    /// Lists the scales, and the offsets if there are any, of each unit of some blocks. Spare places repeat the last.
    #[inline(always)]
    pub unsafe fn scales<S: Simd>(self, first: *const u8, blocks: usize, lists: [*mut f32; 2]) {
        let block = |at: usize| first.wrapping_add(at * self.block_bytes());
        // SAFETY: the caller vouches for the blocks and the lists.
        unsafe {
            let put =
                |list: usize, at: usize, eight: [f32; EIGHT]| lists[list].add(at).cast::<[f32; EIGHT]>().write(eight);
            match Self::KIND.scales {
                Scales::One { size: 2, has_offset } => {
                    for list in 0..1 + usize::from(has_offset) {
                        let half = |at: usize| block(at).cast::<u16>().add(list).read_unaligned();
                        let whole = blocks / EIGHT * EIGHT;
                        for at in (0..whole).step_by(EIGHT) {
                            put(list, at, from_halves::<S>(std::array::from_fn(|lane| half(at + lane))));
                        }
                        if whole < blocks {
                            let last = std::array::from_fn(|lane| half((whole + lane).min(blocks - 1)));
                            put(list, whole, from_halves::<S>(last));
                        }
                    }
                }
                Scales::One { has_offset, .. } => {
                    for (field, list) in lists.into_iter().enumerate().take(1 + usize::from(has_offset)) {
                        // Each is written eight times over, and the next block's begin where its own end.
                        for at in 0..blocks {
                            let repeated = [block(at).cast::<f32>().add(field).read_unaligned(); EIGHT];
                            for unit in (0..self.block_units() + usize::from(at + 1 == blocks) * EIGHT).step_by(EIGHT) {
                                list.add(at * self.block_units() + unit).cast::<[f32; EIGHT]>().write(repeated);
                            }
                        }
                    }
                }
                Scales::SixBits => {
                    for at in 0..blocks {
                        let [units, scales, offsets, later] = block(at).cast::<[u32; 4]>().read_unaligned();
                        let all = |early: u32, late: u32| {
                            let top = late & 0x0f0f_0f0f | early >> 2 & 0x3030_3030;
                            u64::from(early & 0x3f3f_3f3f) | u64::from(top) << 32
                        };
                        put(0, EIGHT * at, scaled_bytes::<S>(all(scales, later), units as u16));
                        put(1, EIGHT * at, scaled_bytes::<S>(all(offsets, later >> 4), (units >> 16) as u16 ^ 0x8000));
                    }
                }
                Scales::Bytes(start) => {
                    for at in 0..blocks {
                        let unit = block(at).add(start + 16).cast::<u16>().read_unaligned();
                        for (half, bytes) in
                            block(at).add(start).cast::<[u64; 2]>().read_unaligned().into_iter().enumerate()
                        {
                            put(0, EIGHT * (2 * at + half), scaled_bytes::<S>(bytes, unit));
                        }
                    }
                }
            }
        }
    }
}

/// The room that the scales of this many units need, in any format.
pub fn list_len(units: usize) -> usize {
    (2 * units + 2 * EIGHT).next_multiple_of(16)
}

#[inline(always)]
pub fn ask_for(start: *const u8, bytes: usize) {
    (0..bytes).step_by(64).for_each(|line| prefetch(start as usize + line));
}

#[inline(always)]
fn from_halves<S: Simd>(halves: [u16; EIGHT]) -> [f32; EIGHT] {
    #[cfg(target_arch = "x86_64")]
    if S::F32_LANES >= 8 {
        // SAFETY: vectors this wide mean that the instruction is enabled.
        return pulp::cast(unsafe { std::arch::x86_64::_mm256_cvtph_ps(pulp::cast(halves)) });
    }
    halves.map(|half| f32::from_bits(unpack(DType::Float16, half.into())))
}

/// Eight signed bytes, each times a half.
#[inline(always)]
fn scaled_bytes<S: Simd>(bytes: u64, half: u16) -> [f32; EIGHT] {
    let units = from_halves::<S>([half; EIGHT]);
    #[cfg(target_arch = "x86_64")]
    if S::F32_LANES >= 8 {
        use std::arch::x86_64::*;
        // SAFETY: as above.
        return pulp::cast(unsafe {
            _mm256_mul_ps(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(bytes as i64))), pulp::cast(units))
        });
    }
    bytes.to_le_bytes().map(|byte| f32::from(byte as i8) * units[0])
}

#[inline(always)]
fn widened<S: Simd>(signed: [u8; UNIT]) -> [f32; UNIT] {
    let mut floats = [0.0; UNIT];
    #[cfg(target_arch = "x86_64")]
    if S::F32_LANES >= 8 {
        use std::arch::x86_64::*;
        for at in (0..UNIT).step_by(S::F32_LANES) {
            let (from, to) = (signed[at..].as_ptr().cast(), floats[at..].as_mut_ptr());
            // SAFETY: as above, and both arrays reach so far.
            unsafe {
                match S::F32_LANES {
                    16 => _mm512_storeu_ps(to, _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from)))),
                    _ => _mm256_storeu_ps(to, _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from)))),
                }
            }
        }
        return floats;
    }
    floats.iter_mut().zip(signed).for_each(|(float, byte)| *float = (byte as i8).into());
    floats
}

#[cfg(target_arch = "x86_64")]
pub mod x86 {
    use super::*;
    use std::arch::x86_64::*;

    /// In each 8 bytes, the bit of its own number.
    pub const OWN_BIT: i64 = 0x8040_2010_0804_0201_u64 as i64;

    /// Adds 16 to each code whose own bit is set in that byte of `flags`.
    #[inline(always)]
    pub unsafe fn add_fifth_bits(codes: __m256i, flags: __m256i) -> __m256i {
        // SAFETY: the caller vouches for AVX2.
        unsafe {
            let own_bit = _mm256_set1_epi64x(OWN_BIT);
            let is_set = _mm256_cmpeq_epi8(_mm256_and_si256(flags, own_bit), own_bit);
            _mm256_or_si256(codes, _mm256_and_si256(is_set, _mm256_set1_epi8(16)))
        }
    }

    /// A plane's bits of each code, from the bit `to` up.
    #[inline(always)]
    unsafe fn bits(plane: Plane, block: *const u8, unit: usize, to: usize) -> __m256i {
        let (byte, shift) = plane.place(unit * UNIT);
        // SAFETY: the caller vouches for the block and for AVX2.
        unsafe {
            let moved = if plane.run == 16 {
                let twice = _mm256_broadcastsi128_si256(_mm_loadu_si128(block.add(byte).cast()));
                _mm256_srlv_epi64(twice, _mm256_setr_epi64x(0, 0, 4, 4))
            } else {
                let (bytes, by) =
                    (_mm256_loadu_si256(block.add(byte).cast()), _mm_cvtsi32_si128(shift.abs_diff(to) as i32));
                if shift > to { _mm256_srl_epi16(bytes, by) } else { _mm256_sll_epi16(bytes, by) }
            };
            _mm256_and_si256(moved, _mm256_set1_epi8((u8::MAX >> (8 - plane.bits) << to) as i8))
        }
    }

    #[inline(always)]
    pub unsafe fn codes<S: Simd>(layout: Layout, block: *const u8, unit: usize) -> __m256i {
        // SAFETY: as above. Vectors of 16 lanes mean that AVX-512 is enabled.
        unsafe {
            let low = bits(layout.low, block, unit, 0);
            match layout.high {
                None if layout.bits() == 8 => _mm256_xor_si256(low, _mm256_set1_epi8(i8::MIN)),
                None => low,
                Some(Plane { start, run: 1, .. }) => {
                    let flags = block.add(start).cast::<u32>().read_unaligned();
                    if S::F32_LANES == 16 {
                        return _mm256_mask_add_epi8(low, flags, low, _mm256_set1_epi8(16));
                    }
                    const EACH: i64 = 0x0101_0101_0101_0101;
                    let own_byte = _mm256_setr_epi64x(0, EACH, 2 * EACH, 3 * EACH);
                    add_fifth_bits(low, _mm256_shuffle_epi8(_mm256_set1_epi32(flags as i32), own_byte))
                }
                Some(high) => _mm256_or_si256(low, bits(high, block, unit, 4)),
            }
        }
    }
}
