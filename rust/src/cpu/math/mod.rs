//! Single-precision functions without branches or calls, so that loops over them vectorise. Polynomials are minimax fits
//! on the ranges that their comments give, each to under a third of an ULP.

use super::group::{BATCH, Group, LANES, MEMBERS, each};
use super::isa::{keep_loop_as_written, prefetch};
use pulp::Simd;
use std::f32::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LN_2, LOG2_E};

/// Adding this leaves a number's nearest integer in the low bits of the sum.
const ROUNDER: f32 = 12_582_912.0;
const EXPONENT_BIAS: f32 = 127.0;
/// ln 2 in two parts, the first short enough for its product with an exponent to be exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
/// `sin` and `cos` are accurate up to this size.
pub const MAX_ANGLE: f32 = 1e6;

#[inline(always)]
pub fn map_batch<S: Simd>(from: &[f32; BATCH], to: &mut [f32; BATCH], function: &impl Fn(Group<S>) -> Group<S>) {
    for lane in 0..LANES {
        function(Group::of_batch(from, lane)).put(to, lane);
    }
}

/// Meanwhile it fetches as many bytes from each address in `wanted` that is not 0, so that memory is never idle.
#[inline(always)]
pub fn map<S: Simd>(from: &[f32], to: &mut [f32], wanted: &[usize], function: impl Fn(Group<S>) -> Group<S>) {
    let ((batches, rest), (results, rest_results)) = (from.as_chunks(), to.as_chunks_mut());
    for (number, (batch, result)) in batches.iter().zip(results).enumerate() {
        for &start in wanted.iter().filter(|&&start| start != 0) {
            (0..MEMBERS).for_each(|line| prefetch(start + 4 * (number * BATCH + line * LANES)));
        }
        map_batch(batch, result, &function);
        keep_loop_as_written();
    }
    if !rest.is_empty() {
        let (mut batch, mut result) = ([0.0; BATCH], [0.0; BATCH]);
        batch[..rest.len()].copy_from_slice(rest);
        map_batch(&batch, &mut result, &function);
        rest_results.copy_from_slice(&result[..rest.len()]);
    }
}

/// `n + rounder` and `e^r - 1`, where `x = n ln 2 + r` and `|r| <= ln 2 / 2`.
#[inline(always)]
fn reduce<S: Simd>(x: Group<S>, rounder: f32) -> (Group<S>, Group<S>) {
    let shifted = x.mul_add(LOG2_E, rounder);
    let n = shifted - rounder;
    (shifted, small_expm1(n.mul_add(-LN_2_LOW, n.mul_add(-LN_2_HIGH, x))))
}

/// For `|r| <= ln 2 / 2`.
#[inline(always)]
fn small_expm1<S: Simd>(r: Group<S>) -> Group<S> {
    (r * r).mul_add(r.polynomial([1.388_252_1e-3, 8.366_520_5e-3, 4.166_72e-2, 0.166_665_43, 0.499_999_97]), r)
}

/// `2^n` and `e^r - 1`, for `x` small enough that the power is a normal number.
#[inline(always)]
fn moderate_exp<S: Simd>(x: Group<S>) -> (Group<S>, Group<S>) {
    let (shifted, fraction) = reduce(x, ROUNDER + EXPONENT_BIAS);
    (each!(shifted => f32::from_bits(shifted.to_bits() << 23)), fraction)
}

#[inline(always)]
fn moderate_expm1<S: Simd>(x: Group<S>) -> Group<S> {
    let (power, fraction) = moderate_exp(x);
    fraction.mul_add(power, power - 1.0)
}

/// With this rounder, each half of the low bits is a biased exponent.
const SPLITTING_ROUNDER: f32 = ROUNDER + 2.0 * EXPONENT_BIAS;

/// `(1 + fraction) * 2^n`, in two steps so that the result can be subnormal or infinite.
#[inline(always)]
fn scale<S: Simd>(shifted: Group<S>, fraction: Group<S>) -> Group<S> {
    let half = each!(shifted => f32::from_bits(shifted.to_bits() >> 1 << 23));
    fraction.mul_add(half, half)
        * each!(shifted => f32::from_bits((shifted.to_bits() - (shifted.to_bits() >> 1)) << 23))
}

#[inline(always)]
pub fn exp<S: Simd>(x: Group<S>) -> Group<S> {
    // Underflowing for real would take a microcode assist on some processors, and masked attention does it often.
    let (shifted, fraction) = reduce(each!(x => if x < -104.0 { 0.0 } else { x }).at_most(89.0), SPLITTING_ROUNDER);
    let value = scale(shifted, fraction);
    each!(x, value => if x < -104.0 { 0.0 } else { value })
}

/// `exp` for `x <= 0`, with 0 in place of results below about 1e-37.
#[inline(always)]
pub fn decay<S: Simd>(x: Group<S>) -> Group<S> {
    let (power, fraction) = moderate_exp(x.at_least(-86.0));
    let value = fraction.mul_add(power, power);
    each!(x, value => if x < -86.0 { 0.0 } else { value })
}

#[inline(always)]
pub fn exp2<S: Simd>(x: Group<S>) -> Group<S> {
    let x = x.at_least(-151.0).at_most(129.0);
    let shifted = x + SPLITTING_ROUNDER;
    scale(shifted, small_expm1((x - (shifted - SPLITTING_ROUNDER)) * LN_2))
}

#[inline(always)]
pub fn expm1<S: Simd>(x: Group<S>) -> Group<S> {
    let (large, moderate) = (exp(x), moderate_expm1(x.at_least(-20.0).at_most(20.0)).copysign(x));
    each!(x, large, moderate => if x > 20.0 { large } else { moderate })
}

#[inline(always)]
pub fn tanh<S: Simd>(x: Group<S>) -> Group<S> {
    let grown = moderate_expm1((x.abs() * 2.0).at_most(20.0));
    (grown / (grown + 2.0)).copysign(x)
}

#[inline(always)]
pub fn sigmoid<S: Simd>(x: Group<S>) -> Group<S> {
    let small = exp(-x.abs());
    each!(x, small => if x < 0.0 { small } else { 1.0 }) / (small + 1.0)
}

#[inline(always)]
pub fn erf<S: Simd>(x: Group<S>) -> Group<S> {
    // Beyond 4 it rounds to 1.
    let size = x.abs().at_most(4.0);
    // erf(x) / x - 1 up to 1, and ln(1 - erf(x)) from there.
    let excess =
        [7.853_861e-5, -8.010_194e-4, 5.188_327_7e-3, -2.685_381_3e-2, 0.112_835_854, -0.376_126_26, 0.128_379_17];
    let tail = [-1.150_419_5e-3, 9.026_003e-3, -4.102_591e-2, -0.843_226_97, -2.638_958_5, -1.849_605_6];
    let near = (size * size).polynomial(excess).mul_add(size, size);
    let (power, fraction) = moderate_exp((size - 1.0).polynomial(tail));
    let far = -fraction.mul_add(power, power) + 1.0;
    each!(size, near, far => if size > 1.0 { far } else { near }).copysign(x)
}

#[inline(always)]
pub fn atan<S: Simd>(x: Group<S>) -> Group<S> {
    let size = x.abs();
    let t = each!(size => if size > 1.0 { 1.0 / size } else { size });
    // (atan(t) / t - 1) / t², up to 1.
    let series = [
        2.920_688_6e-3,
        -1.636_791_4e-2,
        4.321_183_6e-2,
        -7.552_212_5e-2,
        0.106_660_04,
        -0.142_110_56,
        0.199_937_73,
        -0.333_331_53,
    ];
    let angle = ((t * t).polynomial(series) * (t * t)).mul_add(t, t);
    each!(size, angle => if size > 1.0 { FRAC_PI_2 - angle } else { angle }).copysign(x)
}

/// `sin(x + phase * π)`, for a phase of 0 or 1/2. The angle is reduced in double precision.
#[inline(always)]
fn wave<S: Simd>(x: Group<S>, phase: f64) -> Group<S> {
    const WIDE_ROUNDER: f64 = (3u64 << 51) as f64;
    // The first part is short enough for its product with a count of half turns to be exact.
    const PI_HIGH: f64 = f64::from_bits(std::f64::consts::PI.to_bits() >> 22 << 22);
    const PI_LOW: f64 = std::f64::consts::PI - PI_HIGH + 1.224_646_799_147_353_2e-16;
    let r = each!(x => {
        let shifted = f64::from(x) * std::f64::consts::FRAC_1_PI + phase + WIDE_ROUNDER;
        let half_turns = shifted - WIDE_ROUNDER - phase;
        let r = f64::from(x) - half_turns * PI_HIGH - half_turns * PI_LOW;
        f64::from_bits(r.to_bits() ^ shifted.to_bits() << 63) as f32
    });
    // (sin(r) / r - 1) / r², up to π / 2.
    let series = (r * r).polynomial([2.602_776e-6, -1.980_830_6e-4, 8.333_05e-3, -0.166_666_58]);
    (series * (r * r)).mul_add(r, r).at_most(1.0).at_least(-1.0).copysign(r)
}

#[inline(always)]
pub fn sin<S: Simd>(x: Group<S>) -> Group<S> {
    wave(x, 0.0)
}

#[inline(always)]
pub fn cos<S: Simd>(x: Group<S>) -> Group<S> {
    wave(x, 0.5)
}

/// `n` and `ln m`, where `x = m * 2^n` and `m` is within a factor √2 of 1.
#[inline(always)]
fn logarithm<S: Simd>(x: Group<S>) -> (Group<S>, Group<S>) {
    let normal = each!(x => if x < f32::MIN_POSITIVE { x * 8_388_608.0 } else { x });
    let exponent = |normal: f32| normal.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let f = each!(normal => f32::from_bits(normal.to_bits().wrapping_sub((exponent(normal) << 23) as u32))) - 1.0;
    // ln(1 + f) = 2 atanh(s) = f - s (f - tail), which keeps the exact `f` as the leading term.
    let s = f / (f + 2.0);
    let tail = s * s * (s * s).polynomial([2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0]);
    (each!(x, normal => (exponent(normal) - if x < f32::MIN_POSITIVE { 23 } else { 0 }) as f32), s.mul_add(tail - f, f))
}

/// `value` where `x` is positive and finite, and any logarithm's value elsewhere.
#[inline(always)]
fn with_special_logarithms<S: Simd>(x: Group<S>, value: Group<S>) -> Group<S> {
    let special = each!(x => if x == 0.0 { f32::NEG_INFINITY } else if x < 0.0 { f32::NAN } else { x });
    each!(x, value, special => if (x > 0.0) & (x < f32::INFINITY) { value } else { special })
}

#[inline(always)]
pub fn log<S: Simd>(x: Group<S>) -> Group<S> {
    let (n, mantissa) = logarithm(x);
    with_special_logarithms(x, n.mul_add(LN_2_HIGH, n.mul_add(LN_2_LOW, mantissa)))
}

#[inline(always)]
pub fn log2<S: Simd>(x: Group<S>) -> Group<S> {
    let (n, mantissa) = logarithm(x);
    with_special_logarithms(x, mantissa.mul_add(LOG2_E, n))
}

/// `ln(1 + x)`, corrected by what rounding `1 + x` lost.
#[inline(always)]
pub fn log1p<S: Simd>(x: Group<S>) -> Group<S> {
    let sum = x + 1.0;
    let correction = each!(x, sum => if (sum > 0.0) & (sum < 1e7) { (x - (sum - 1.0)) / sum } else { 0.0 });
    (log(sum) + correction).copysign(x)
}
