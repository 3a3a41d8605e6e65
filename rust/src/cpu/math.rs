//! Single-precision functions without branches or calls, so that loops over them vectorise.

use super::isa::mul_add;
use pulp::Simd;
use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// Adding this leaves a number's nearest integer in the low bits of the sum.
const ROUNDER: f32 = 12_582_912.0;
/// ln 2 in two parts, the first short enough for its product with an exponent to be exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(x: f32, highest_first: [f32; N]) -> f32 {
    let mut sum = highest_first[0];
    for &coefficient in &highest_first[1..] {
        sum = mul_add::<S>(sum, x, coefficient);
    }
    sum
}

/// Unlike `f32::clamp` this is two instructions. NaN passes through.
#[inline(always)]
fn clamp(x: f32, low: f32, high: f32) -> f32 {
    let x = if x < low { low } else { x };
    if x > high { high } else { x }
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) as u32) << 23)
}

/// `n` and `e^r - 1`, where `x = n ln 2 + r` and `|r| <= ln 2 / 2`.
#[inline(always)]
fn reduce<S: Simd>(x: f32) -> (i32, f32) {
    let shifted = mul_add::<S>(x, LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = mul_add::<S>(n, -LN_2_LOW, mul_add::<S>(n, -LN_2_HIGH, x));
    (shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32, small_expm1::<S>(r))
}

/// Taylor's series, whose first missing term is below half an ULP for `|r| <= ln 2 / 2`.
#[inline(always)]
fn small_expm1<S: Simd>(r: f32) -> f32 {
    let tail = polynomial::<S, 6>(r, [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5]);
    mul_add::<S>(r * r, tail, r)
}

/// `(1 + fraction) * 2^n`, in two steps so that the result can be subnormal or infinite.
#[inline(always)]
fn scale<S: Simd>(fraction: f32, n: i32) -> f32 {
    let half = power_of_two(n >> 1);
    mul_add::<S>(fraction, half, half) * power_of_two(n.wrapping_sub(n >> 1))
}

#[inline(always)]
pub fn exp<S: Simd>(x: f32) -> f32 {
    // Underflowing for real would take a microcode assist on some processors, and masked attention does it often.
    let vanishes = x < -104.0;
    let (n, fraction) = reduce::<S>(clamp(if vanishes { 0.0 } else { x }, f32::NEG_INFINITY, 89.0));
    if vanishes { 0.0 } else { scale::<S>(fraction, n) }
}

#[inline(always)]
pub fn exp2<S: Simd>(x: f32) -> f32 {
    let x = clamp(x, -151.0, 129.0);
    let shifted = x + ROUNDER;
    scale::<S>(
        small_expm1::<S>((x - (shifted - ROUNDER)) * LN_2),
        shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32,
    )
}

/// For `x` small enough that `2^n` is finite.
#[inline(always)]
fn moderate_expm1<S: Simd>(x: f32) -> f32 {
    let (n, fraction) = reduce::<S>(x);
    let scale = power_of_two(n);
    mul_add::<S>(fraction, scale, scale - 1.0)
}

#[inline(always)]
pub fn expm1<S: Simd>(x: f32) -> f32 {
    if x > 20.0 { exp::<S>(x) } else { moderate_expm1::<S>(clamp(x, -20.0, 20.0)).copysign(x) }
}

#[inline(always)]
pub fn tanh<S: Simd>(x: f32) -> f32 {
    let grown = moderate_expm1::<S>(clamp(2.0 * x.abs(), f32::NEG_INFINITY, 20.0));
    (grown / (grown + 2.0)).copysign(x)
}

#[inline(always)]
pub fn sigmoid<S: Simd>(x: f32) -> f32 {
    let decay = exp::<S>(-x.abs());
    (if x < 0.0 { decay } else { 1.0 }) / (1.0 + decay)
}

/// `n` and `ln m`, where `x = m * 2^n` and `m` is within a factor √2 of 1. `combine` gets them if `x` is positive and finite.
#[inline(always)]
fn logarithm<S: Simd>(x: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let is_subnormal = x < f32::MIN_POSITIVE;
    let bits = (if is_subnormal { x * 8_388_608.0 } else { x }).to_bits();
    let n = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let f = f32::from_bits(bits.wrapping_sub((n << 23) as u32)) - 1.0;
    // ln(1 + f) = 2 atanh(s) = f - s (f - tail), which keeps the exact `f` as the leading term.
    let s = f / (2.0 + f);
    let tail = s * s * polynomial::<S, 4>(s * s, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0]);
    let value = combine((n - if is_subnormal { 23 } else { 0 }) as f32, mul_add::<S>(s, tail - f, f));
    let special = if x == 0.0 {
        f32::NEG_INFINITY
    } else if x < 0.0 {
        f32::NAN
    } else {
        x
    };
    if (x > 0.0) & (x < f32::INFINITY) { value } else { special }
}

#[inline(always)]
pub fn log<S: Simd>(x: f32) -> f32 {
    logarithm::<S>(
        x,
        #[inline(always)]
        |n, mantissa| mul_add::<S>(n, LN_2_HIGH, mul_add::<S>(n, LN_2_LOW, mantissa)),
    )
}

#[inline(always)]
pub fn log2<S: Simd>(x: f32) -> f32 {
    logarithm::<S>(
        x,
        #[inline(always)]
        |n, mantissa| mul_add::<S>(mantissa, LOG2_E, n),
    )
}

/// `ln(1 + x)`, corrected by what rounding `1 + x` lost.
#[inline(always)]
pub fn log1p<S: Simd>(x: f32) -> f32 {
    let sum = 1.0 + x;
    let correction = if (sum > 0.0) & (sum < 1e7) { (x - (sum - 1.0)) / sum } else { 0.0 };
    (log::<S>(sum) + correction).copysign(x)
}

#[cfg(test)]
mod tests {
    use super::*;
    use pulp::{Scalar128b, Scalar512b};

    fn check<S: Simd>() {
        type Case = (&'static str, fn(f32) -> f32, fn(f64) -> f64, f64);
        let cases: [Case; 8] = [
            ("exp", exp::<S>, f64::exp, 1.5),
            ("exp2", exp2::<S>, f64::exp2, 1.5),
            ("expm1", expm1::<S>, f64::exp_m1, 2.5),
            ("tanh", tanh::<S>, f64::tanh, 3.0),
            ("sigmoid", sigmoid::<S>, |x| 1.0 / (1.0 + (-x).exp()), 3.0),
            ("log", log::<S>, f64::ln, 1.5),
            ("log2", log2::<S>, f64::log2, 2.5),
            ("log1p", log1p::<S>, f64::ln_1p, 2.0),
        ];
        let special = [0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, f32::MIN, 1e-45];
        for (name, ours, exact, allowed_ulps) in cases {
            for x in (0..=u32::MAX).step_by(16_411).map(f32::from_bits).chain(special) {
                let (got, want) = (ours(x), exact(x.into()));
                let rounded = want as f32;
                let ulp = f64::from(rounded.abs().next_up() - rounded.abs());
                let close = (f64::from(got) - want).abs() <= allowed_ulps * ulp
                    && got.is_sign_negative() == rounded.is_sign_negative();
                assert!(
                    close || got.to_bits() == rounded.to_bits() || (got.is_nan() && want.is_nan()),
                    "{name}({x:e}) = {got:e}, not {want:e}"
                );
            }
        }
    }

    #[test]
    fn errors_stay_within_a_few_ulps_with_and_without_fused_multiply_add() {
        check::<Scalar128b>();
        check::<Scalar512b>();
    }
}
