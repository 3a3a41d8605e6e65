//! Rounds each unit of factors to signed bytes and a scale, and multiplies those by the weights' codes as integers.
//!
//! The instructions take the codes unsigned, so each sum starts from what their bias will add, negated. A format's
//! offsets multiply the totals of the rounded factors. No format has both, so one list of corrections serves.

mod bytes;
mod stream;
mod tiles;

use super::Method;
use crate::cpu::isa::{Entry, Isa, Routine, entry};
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
        entry::<R>()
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
