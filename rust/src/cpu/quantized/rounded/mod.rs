//! Rounds each unit of factors to signed bytes and a scale, and multiplies those by the weights' codes as integers.
//!
//! The instructions take the codes unsigned, so each sum starts from what their bias will add, negated. A format's
//! offsets multiply the totals of the rounded factors. No format has both, so one list of corrections serves.

mod bytes;
mod stream;
mod tiles;

use super::Method;
use crate::cpu::isa::{Entry, Isa, Routine, wide_entry};
use crate::scalar::Layout;
use bytes::{Bytes, to_floats};
use pulp::x86::{V3, V4};

/// Added to a float of a byte's range, it leaves the nearest integer in the lowest bits.
const ROUNDER: f32 = 12_582_912.0;
const GREATEST: f32 = 127.0;

/// Whether one instruction adds the products of four bytes to a word.
pub(super) fn has_dot_products() -> bool {
    match Isa::current() {
        Isa::Avx512 => is_x86_feature_detected!("avx512vnni"),
        _ => is_x86_feature_detected!("avxvnni"),
    }
}

pub(super) fn method<const F: u8>(is_streamed: bool, units: usize, has_dots: bool) -> Option<Method> {
    (Isa::current() != Isa::Portable).then(|| match (is_streamed, has_dots) {
        (true, true) => stream::method::<F, true>(units),
        (true, false) => stream::method::<F, false>(units),
        (false, true) => tiles::method::<F, true>(units),
        (false, false) => tiles::method::<F, false>(units),
    })
}

/// The routine as compiled for the current vectors, with dot products or without.
fn entry_with<R: Routine, const DOTS: bool>() -> Entry<R::Args> {
    #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
    unsafe fn avx512<R: Routine>(args: &R::Args) {
        // SAFETY: chosen only where these features were detected.
        unsafe { R::run(V4::new_unchecked(), args) }
    }

    #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
    unsafe fn avx2<R: Routine>(args: &R::Args) {
        // SAFETY: as above.
        unsafe { R::run(V3::new_unchecked(), args) }
    }

    if !DOTS {
        wide_entry::<R>()
    } else if Isa::current() == Isa::Avx512 {
        avx512::<R>
    } else {
        avx2::<R>
    }
}

/// Without dot products, pairs of products are added in 16 bits. This many such sums fit. Codes of 8 bits are then taken
/// signed, since one pair would not.
const fn pairs_that_fit(layout: Layout) -> usize {
    if layout.bits() == 8 { 1 } else { 128 >> layout.bits() }
}

/// What each code is too great by, as it is multiplied.
const fn bias(layout: Layout, has_dots: bool) -> i32 {
    if layout.bits() == 8 && !has_dots { 0 } else { layout.bias as i32 }
}

#[cfg(test)]
mod tests {
    use super::super::{PackedRows, Work, exact};
    use super::*;
    use crate::cpu::scratch::with_common_scratch;
    use crate::cpu::threads::Shared;
    use crate::kernel::UNINTERRUPTED;
    use crate::scalar::{Format, UNIT};

    /// Python's tests reach only the instructions that this processor prefers. Rounding leaves these factors as they are.
    fn check<const F: u8>() {
        let (len, depth, layout) = (13, 512, PackedRows::<F>::KIND);
        let row_bytes = depth / layout.weights * layout.bytes;
        let scrambled = |at: usize| (at as u32).wrapping_mul(0x9e37_79b9).rotate_left(at as u32 % 7) >> 11;
        // Without this bit, whichever bytes hold a scale give a finite one. Codes still reach both ends of their range.
        let byte = |at: usize| scrambled(at) as u8 & if at % 2 == 1 { 0xbf } else { 0xff };
        let bytes = Vec::from_iter((0..len * row_bytes).map(byte));
        for count in [1, 9] {
            let factor = |at: usize| if at % UNIT < 8 { 127.0 } else { (scrambled(at) % 255) as f32 - 127.0 };
            let factors = Vec::from_iter((0..count * depth).map(factor));
            let run = |method: Method| {
                let mut results = vec![0f32; count * len];
                with_common_scratch(count * method.panel_bytes, |prepared| {
                    let (weights, group) = (bytes.as_ptr() as usize, layout.weights);
                    let (factors, results) =
                        (Shared::at(factors.as_ptr() as usize), Shared::at(results.as_mut_ptr() as usize));
                    let work = Work {
                        weights,
                        row_bytes,
                        group,
                        sums_rows: false,
                        factors,
                        results,
                        count,
                        len,
                        depth,
                        prepared,
                    };
                    // SAFETY: the arrays have these sizes.
                    unsafe { method.run(&[work], UNINTERRUPTED).unwrap() }
                });
                results
            };
            let expected = run(exact::method::<F>(count == 1, depth / UNIT, layout.weights));
            let tolerance = 1e-4 * expected.iter().fold(0f32, |peak, each| peak.max(each.abs()));
            for found in method::<F>(count == 1, depth / UNIT, false).into_iter().map(run) {
                assert!(
                    found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= tolerance),
                    "format {F}, {count} rows"
                );
            }
        }
    }

    #[test]
    fn pairs_of_products_do_not_overflow() {
        macro_rules! each {
            ($($name:ident),*) => { $(check::<{ Format::$name as u8 }>();)* };
        }
        each!(Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K, Int8, Int4);
    }
}
