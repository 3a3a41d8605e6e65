//! The interpreter's lanes: a few floats, in a loop that the compiler vectorises.
//!
//! A loop over groups gets a vector for each member. A polynomial is one long chain of dependent instructions, and only
//! interleaving several such chains keeps a processor's pipelines full.

use super::real::{Lanes, Primitive, Real};
use crate::cpu::isa::{keep_loop_as_written, prefetch};
use crate::cpu::vector::Float;
use crate::scalar::{Arithmetic, BinaryOp, UnaryOp};
use pulp::Simd;
use std::array::from_fn;
use std::marker::PhantomData;
use std::ops::{BitAnd, BitOr};

const MEMBERS: usize = 4;
/// A batch has a vector's worth of floats for each member of a group.
pub const LANES: usize = 16;
pub const BATCH: usize = MEMBERS * LANES;

#[derive(Clone, Copy)]
pub struct Group<S, T>([T; MEMBERS], PhantomData<S>);

#[derive(Clone, Copy)]
pub struct Flags([bool; MEMBERS]);

/// The array of `$body` for each `$member`.
macro_rules! each {
    ($member:ident => $body:expr) => {
        from_fn(
            #[inline(always)]
            |$member| $body,
        )
    };
}

impl BitAnd for Flags {
    type Output = Flags;

    #[inline(always)]
    fn bitand(self, other: Flags) -> Flags {
        Flags(each!(at => self.0[at] & other.0[at]))
    }
}

impl BitOr for Flags {
    type Output = Flags;

    #[inline(always)]
    fn bitor(self, other: Flags) -> Flags {
        Flags(each!(at => self.0[at] | other.0[at]))
    }
}

#[inline(always)]
fn on_bits<T: Float>(op: BinaryOp, a: T, b: T) -> T {
    T::from_raw(T::Bits::binary(op, T::Bits::from_raw(a.to_raw()), T::Bits::from_raw(b.to_raw())).to_raw())
}

#[inline(always)]
fn apply<T: Float>(op: Primitive, a: T, b: T) -> T {
    match op {
        Primitive::Add => T::binary(BinaryOp::Add, a, b),
        Primitive::Sub => T::binary(BinaryOp::Sub, a, b),
        Primitive::Mul => T::binary(BinaryOp::Mul, a, b),
        Primitive::Div => T::binary(BinaryOp::FDiv, a, b),
        Primitive::Lesser if a < b => a,
        Primitive::Greater if a > b => a,
        Primitive::Lesser | Primitive::Greater => b,
        Primitive::And => on_bits(BinaryOp::And, a, b),
        Primitive::Or => on_bits(BinaryOp::Or, a, b),
        Primitive::Xor => on_bits(BinaryOp::Xor, a, b),
        Primitive::AddBits => on_bits(BinaryOp::Add, a, b),
        Primitive::SubBits => on_bits(BinaryOp::Sub, a, b),
        Primitive::ShiftLeft => on_bits(BinaryOp::Shl, a, b),
        Primitive::ShiftRight => on_bits(BinaryOp::Shr, a, b),
    }
}

impl<S: Simd, T: Float> Lanes for Group<S, T> {
    const IS_DOUBLE: bool = size_of::<T>() == 8;
    type Mask = Flags;

    #[inline(always)]
    fn filled(self, bits: u64) -> Self {
        Group([T::from_raw(bits); MEMBERS], PhantomData)
    }

    #[inline(always)]
    fn apply(self, op: Primitive, other: Self) -> Self {
        Group(each!(at => apply(op, self.0[at], other.0[at])), PhantomData)
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Group(each!(at => T::scalar_mul_add::<S>(self.0[at], factor.0[at], addend.0[at])), PhantomData)
    }

    #[inline(always)]
    fn floor(self) -> Self {
        Group(each!(at => T::unary(UnaryOp::Floor, self.0[at])), PhantomData)
    }

    #[inline(always)]
    fn compare(self, op: BinaryOp, other: Self) -> Flags {
        Flags(each!(at => T::compare(op, self.0[at], other.0[at])))
    }

    #[inline(always)]
    fn select(mask: Flags, chosen: Self, otherwise: Self) -> Self {
        Group(each!(at => if mask.0[at] { chosen.0[at] } else { otherwise.0[at] }), PhantomData)
    }
}

impl<S: Simd, T: Float> Real<Group<S, T>> {
    #[inline(always)]
    pub fn of_batch(batch: &[T; BATCH], lane: usize) -> Self {
        Real(Group(each!(member => batch[member * LANES + lane]), PhantomData))
    }

    #[inline(always)]
    pub fn put(self, batch: &mut [T; BATCH], lane: usize) {
        for member in 0..MEMBERS {
            batch[member * LANES + lane] = self.0.0[member];
        }
    }
}

/// Applies a function of `N` operands.
#[inline(always)]
pub fn map_batch<S: Simd, T: Float, const N: usize>(
    from: [&[T; BATCH]; N],
    function: impl Fn([Real<Group<S, T>>; N]) -> Real<Group<S, T>>,
) -> [T; BATCH] {
    let mut results = [T::default(); BATCH];
    for lane in 0..LANES {
        function(each!(operand => Real::of_batch(from[operand], lane))).put(&mut results, lane);
    }
    results
}

/// Meanwhile it fetches as many bytes from each address in `wanted` that is not 0, so that memory is never idle.
#[inline(always)]
pub fn map<S: Simd, T: Float, const N: usize>(
    from: [&[T]; N],
    to: &mut [T],
    wanted: &[usize],
    function: impl Fn([Real<Group<S, T>>; N]) -> Real<Group<S, T>>,
) {
    let mut padded = [[T::default(); BATCH]; N];
    for (number, results) in to.chunks_mut(BATCH).enumerate() {
        let first = number * BATCH;
        for &start in wanted.iter().filter(|&&start| start != 0) {
            (0..MEMBERS).for_each(|line| prefetch(start + 4 * (first + line * LANES)));
        }
        if results.len() < BATCH {
            (0..N).for_each(|operand| padded[operand][..results.len()].copy_from_slice(&from[operand][first..]));
        }
        let batch = map_batch(
            each!(operand => from[operand][first..].first_chunk().unwrap_or(&padded[operand])),
            #[inline(always)]
            #[expect(clippy::redundant_closure, reason = "a call through a reference need not be inlined")]
            |operands| function(operands),
        );
        match results.first_chunk_mut() {
            Some(whole) => *whole = batch,
            None => results.copy_from_slice(&batch[..results.len()]),
        }
        keep_loop_as_written();
    }
}
