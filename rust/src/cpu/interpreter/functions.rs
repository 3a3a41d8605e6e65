//! The interpreter's instructions for the functions in [`math`]. Each takes one run, of arrays alone.

use super::blocks::{Block, Instruction, choose};
use crate::cpu::isa::{Routine, entry, fuses};
use crate::cpu::math;
use crate::cpu::vector::Float;
use crate::kernel::{Instr, Value};
use crate::scalar::{BinaryOp, Lane, UnaryOp};
use pulp::Simd;
use std::marker::PhantomData;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use strum::VariantArray;

/// Whether a value's instruction is given one run, of arrays alone. The square root is treated as these are.
pub fn is_function(value: &Value) -> bool {
    match value.instr {
        Instr::Unary(op, _) => op.is_analytic(),
        Instr::Binary(op, ..) => op == BinaryOp::Pow && value.lane.is_float(),
        _ => false,
    }
}

pub(super) fn unary(op: UnaryOp, lane: Lane) -> Instruction {
    fn of<T: Float>(op: UnaryOp) -> Instruction {
        choose!(op, UnaryOp: Exp | Exp2 | Expm1 | Log | Log2 | Log1p | Sin | Cos | Atan | Tanh | Erf | Sigmoid,
            Transcendental<T>)
    }
    if lane == Lane::F32 { of::<f32>(op) } else { of::<f64>(op) }
}

pub(super) fn power(lane: Lane) -> Instruction {
    if lane == Lane::F32 { entry::<Power<f32>>() } else { entry::<Power<f64>>() }
}

#[inline(always)]
unsafe fn arrays<'a, T, const N: usize>(block: &Block) -> ([&'a [T]; N], &'a mut [T]) {
    // SAFETY: there are `len` elements at each address, and the result overlaps no operand.
    unsafe {
        let operands = std::array::from_fn(|at| from_raw_parts(block.operands[at] as *const T, block.shape.len));
        (operands, from_raw_parts_mut(block.result as *mut T, block.shape.len))
    }
}

struct Transcendental<T, const OP: usize>(PhantomData<T>);

impl<T: Float, const OP: usize> Routine for Transcendental<T, OP> {
    type Args = Block;

    #[inline(always)]
    unsafe fn run<S: Simd>(_: S, block: &Block) {
        // SAFETY: the caller's promise.
        let (op, ([from], to)) = (UnaryOp::VARIANTS[OP], unsafe { arrays::<T, 1>(block) });
        let is_wave = matches!(op, UnaryOp::Sin | UnaryOp::Cos);
        if !is_wave || fuses::<S>() {
            math::map::<S, T, 1>(
                [from],
                to,
                &block.operands[1..],
                #[inline(always)]
                |[x]| math::unary(UnaryOp::VARIANTS[OP], x),
            );
        }
        let limit = T::from_raw(if size_of::<T>() == 4 {
            math::MAX_ANGLES.0.to_bits().into()
        } else {
            math::MAX_ANGLES.1.to_bits()
        });
        let is_left = |&x: &T| !fuses::<S>() || T::unary(UnaryOp::Abs, x) > limit;
        if is_wave && from.iter().fold(false, |any, x| any | is_left(x)) {
            from.iter().zip(to).filter(|(x, _)| is_left(x)).for_each(|(&x, slot)| *slot = T::unary(op, x));
        }
    }
}

struct Power<T>(PhantomData<T>);

impl<T: Float> Routine for Power<T> {
    type Args = Block;

    #[inline(always)]
    unsafe fn run<S: Simd>(_: S, block: &Block) {
        // SAFETY: the caller's promise.
        let ([bases, exponents], to) = unsafe { arrays::<T, 2>(block) };
        if fuses::<S>() {
            return math::map::<S, T, 2>(
                [bases, exponents],
                to,
                &[],
                #[inline(always)]
                |[x, y]| math::pow(x, y),
            );
        }
        bases.iter().zip(exponents).zip(to).for_each(|((&x, &y), slot)| *slot = T::binary(BinaryOp::Pow, x, y));
    }
}

#[cfg(test)]
mod tests {
    use super::super::blocks::BlockShape;
    use super::*;
    use pulp::{Scalar128b, Scalar512b};

    /// What a routine gives without fused multiply-adds, and with them.
    fn both_ways<R: Routine<Args = Block>, T: Float>(operands: [&[T]; 2]) -> [Vec<T>; 2] {
        [false, true].map(|fuses| {
            let mut results = vec![T::default(); operands[0].len()];
            let shape = BlockShape { len: results.len(), runs: 1, ..BlockShape::default() };
            let operands = [0, 1, 1, 1].map(|at| operands[at].as_ptr() as usize);
            let block = Block { result: results.as_mut_ptr() as usize, operands, shape };
            // SAFETY: the block is valid.
            unsafe { if fuses { R::run(Scalar512b, &block) } else { R::run(Scalar128b, &block) } };
            results
        })
    }

    fn is_close<T: Float + Into<f64>>(got: T, want: f64, allowed_ulps: f64) -> bool {
        let (got, single) = (got.into(), want as f32);
        let (rounded, ulp) = match size_of::<T>() {
            4 => (single.into(), (single.abs().next_up() - single.abs()).into()),
            _ => (want, want.abs().next_up() - want.abs()),
        };
        let is_near = (got - want).abs() <= allowed_ulps * ulp && got.is_sign_negative() == want.is_sign_negative();
        is_near || got.to_bits() == rounded.to_bits() || (got.is_nan() && want.is_nan())
    }

    const SPECIAL: [f64; 14] =
        [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -3.0, f64::INFINITY, -f64::INFINITY, f64::NAN, f64::MAX, 5e-324, 1e-45];

    fn check<const OP: usize>(exact: fn(f64) -> f64, allowed_ulps: f64) {
        let near_zeros_of_waves = (0..5000).map(|n| f64::from(n * 131) * std::f64::consts::FRAC_PI_2);
        let chosen = Vec::from_iter(near_zeros_of_waves.chain(SPECIAL).chain([f32::MAX, f32::MIN].map(f64::from)));
        let spread = || (0..=u32::MAX).step_by(16_411);
        let singles = Vec::from_iter(spread().map(f32::from_bits).chain(chosen.iter().map(|&x| x as f32)));
        for (&x, got) in
            both_ways::<Transcendental<f32, OP>, _>([&singles; 2]).into_iter().flat_map(|all| singles.iter().zip(all))
        {
            assert!(is_close(got, exact(x.into()), allowed_ulps), "{:?}({x:e}) = {got:e}", UnaryOp::VARIANTS[OP]);
        }
        let moderate = singles.iter().map(|&x| f64::from(x) * 1.000_000_123_456_789);
        let any = spread().step_by(5).map(|bits| f64::from_bits(u64::from(bits) * 0x1_0000_0001));
        let doubles = Vec::from_iter(moderate.chain(any).chain(chosen));
        for (&x, got) in
            both_ways::<Transcendental<f64, OP>, _>([&doubles; 2]).into_iter().flat_map(|all| doubles.iter().zip(all))
        {
            // The value to compare with has an error of its own.
            assert!(is_close(got, exact(x), allowed_ulps + 1.0), "{:?}({x:e}) = {got:e}", UnaryOp::VARIANTS[OP]);
        }
    }

    #[test]
    fn vectorised_functions_stay_within_a_few_ulps() {
        use UnaryOp::*;
        check::<{ Exp as usize }>(f64::exp, 1.5);
        check::<{ Exp2 as usize }>(f64::exp2, 1.5);
        check::<{ Expm1 as usize }>(f64::exp_m1, 2.5);
        check::<{ Tanh as usize }>(f64::tanh, 3.0);
        check::<{ Sigmoid as usize }>(|x| if x < -50.0 { x.exp() } else { 1.0 / (1.0 + (-x).exp()) }, 3.0);
        check::<{ Log as usize }>(f64::ln, 1.5);
        check::<{ Log2 as usize }>(f64::log2, 2.5);
        check::<{ Log1p as usize }>(f64::ln_1p, 2.0);
        check::<{ Sin as usize }>(f64::sin, 2.5);
        check::<{ Cos as usize }>(f64::cos, 2.5);
        check::<{ Atan as usize }>(f64::atan, 2.0);
        check::<{ Erf as usize }>(libm::erf, 2.0);
    }

    fn check_powers(pairs: &[(f64, f64)], allowed_ulps: f64) {
        let (bases, exponents): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        for (&(x, y), got) in
            both_ways::<Power<f64>, _>([&bases, &exponents]).into_iter().flat_map(|all| pairs.iter().zip(all))
        {
            assert!(is_close(got, x.powf(y), allowed_ulps), "{x:e} ** {y:e} = {got:e}");
        }
        let [bases, exponents] = [bases, exponents].map(|all| Vec::from_iter(all.into_iter().map(|x| x as f32)));
        for (at, got) in
            both_ways::<Power<f32>, _>([&bases, &exponents]).into_iter().flat_map(|all| all.into_iter().enumerate())
        {
            let (x, y) = (bases[at], exponents[at]);
            assert!(is_close(got, f64::from(x).powf(y.into()), allowed_ulps), "{x:e} ** {y:e} = {got:e}");
        }
    }

    #[test]
    fn powers_are_within_an_ulp_over_their_whole_range() {
        let mut random = fastrand::Rng::with_seed(0);
        let mut around_zero = |size: f64| (2.0 * random.f64() - 1.0) * size;
        let mut pairs = Vec::from_iter(SPECIAL.iter().flat_map(|&x| SPECIAL.map(|y| (x, y))));
        for (log_base, log_power) in
            [(0.01, 100.0), (0.4, 100.0), (0.4, 750.0), (5.0, 5.0), (100.0, 100.0), (740.0, 750.0)]
        {
            for _ in 0..20_000 {
                let x = around_zero(log_base).exp();
                let y = around_zero(log_power) / x.ln();
                pairs.extend([(x, y), (-x, y.round())]);
            }
        }
        check_powers(&pairs, 1.0);
    }

    #[test]
    fn powers_that_a_float_holds_are_exact() {
        let whole = (2..300).map(f64::from).flat_map(|x| (0..24).map(move |y| (x, f64::from(y))));
        let roots = (1..250).map(|root| (f64::from(root * root), 1.5));
        let pairs = whole.chain(roots).filter(|(x, y)| x.powf(*y) < 16_777_216.0);
        check_powers(&Vec::from_iter(pairs.chain((-149..128).map(|y| (2.0, y.into())))), 0.0);
    }
}
