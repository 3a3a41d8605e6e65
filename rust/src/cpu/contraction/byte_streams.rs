//! As `streams`, for a matrix of bytes that is contiguous along the depth, and vectors whose elements fit in 16 bits.

use super::tiles::Product;
use crate::cpu::isa::{Entry, Routine, entry, prefetch_far};
use crate::cpu::vector::Element;
use crate::scalar::BinaryOp::Add;
use pulp::Simd;
use std::marker::PhantomData;

const LINE: usize = 64;
const AHEAD: usize = 4096;

pub(super) fn streamer(is_signed: bool) -> Entry<Product> {
    if is_signed { entry::<Dots<i8>>() } else { entry::<Dots<u8>>() }
}

trait Byte: Copy + Into<i16> {
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "the compiler widens bytes there"))]
    const IS_SIGNED: bool;
}

impl Byte for i8 {
    const IS_SIGNED: bool = true;
}

impl Byte for u8 {
    const IS_SIGNED: bool = false;
}

#[inline(always)]
fn dot<B: Byte>(bytes: &[B], factors: &[i16]) -> u32 {
    bytes
        .iter()
        .zip(factors)
        .map(|(&byte, &factor)| (i32::from(byte.into()) * i32::from(factor)) as u32)
        .fold(0, u32::wrapping_add)
}

/// Lanes whose total is the dot product of a cache line.
#[inline(always)]
fn line_products<S: Simd, B: Byte>(simd: S, bytes: &[B; LINE], factors: &[i16; LINE]) -> S::u32s {
    let mut sums = simd.splat_u32s(0);
    #[cfg(target_arch = "x86_64")]
    if S::U32_LANES >= 8 {
        use std::arch::x86_64::*;
        use std::mem::transmute_copy;
        for at in (0..LINE).step_by(2 * S::U32_LANES) {
            let (bytes, factors) = (bytes[at..].as_ptr(), factors[at..].as_ptr());
            // SAFETY: vectors of each width mean that its instructions are enabled, and both arrays reach so far.
            let products = unsafe {
                if S::U32_LANES == 16 {
                    let bytes = _mm256_loadu_si256(bytes.cast());
                    let wide = if B::IS_SIGNED { _mm512_cvtepi8_epi16(bytes) } else { _mm512_cvtepu8_epi16(bytes) };
                    transmute_copy(&_mm512_madd_epi16(wide, _mm512_loadu_si512(factors.cast())))
                } else {
                    let bytes = _mm_loadu_si128(bytes.cast());
                    let wide = if B::IS_SIGNED { _mm256_cvtepi8_epi16(bytes) } else { _mm256_cvtepu8_epi16(bytes) };
                    transmute_copy(&_mm256_madd_epi16(wide, _mm256_loadu_si256(factors.cast())))
                }
            };
            sums = simd.add_u32s(sums, products);
        }
        return sums;
    }
    bytemuck::cast_slice_mut(std::slice::from_mut(&mut sums))[0] = dot(bytes, factors);
    sums
}

struct Dots<B>(PhantomData<B>);

impl<B: Byte> Routine for Dots<B> {
    type Args = Product;

    #[inline(always)]
    unsafe fn run<S: Simd>(simd: S, product: &Product) {
        // SAFETY: the offsets stay inside the matrix, and the other two are scratch memory of these sizes.
        unsafe {
            let (offsets, depth) = (&*product.row_offsets, product.depth_offsets.len());
            let ahead = AHEAD.min(depth);
            let packed = std::slice::from_raw_parts(product.packed as *const i32, product.vectors * depth);
            let narrowed = Vec::from_iter(packed.iter().map(|&factor| factor as i16));
            let row = |at: usize| (product.direct as *const B).offset(offsets[at.min(offsets.len() - 1)] as isize);
            for first in (0..offsets.len()).step_by(4) {
                let [rows, later]: [[_; 4]; 2] =
                    [first, first + 4].map(|first| std::array::from_fn(|at| row(first + at)));
                for (vector, factors) in narrowed.chunks_exact(depth).enumerate() {
                    let ((lines, rest), mut sums) = (factors.as_chunks::<LINE>(), [simd.splat_u32s(0); 4]);
                    for (start, factors) in (0..).step_by(LINE).zip(lines) {
                        let wanted = start + ahead;
                        for at in 0..4 {
                            prefetch_far(if wanted < depth {
                                rows[at].add(wanted)
                            } else {
                                later[at].add(wanted - depth)
                            } as usize);
                            sums[at] = simd.add_u32s(
                                sums[at],
                                line_products(simd, &*rows[at].add(start).cast::<[B; LINE]>(), factors),
                            );
                        }
                    }
                    for at in 0..4.min(offsets.len() - first) {
                        let result = (product.result as *mut u32).add(vector * offsets.len() + first + at);
                        let ending =
                            dot(std::slice::from_raw_parts(rows[at].add(depth - rest.len()), rest.len()), rest);
                        let earlier = if product.continues { *result } else { 0 };
                        *result = u32::total(simd, Add, sums[at]).wrapping_add(ending).wrapping_add(earlier);
                    }
                }
            }
        }
    }
}
