//! Logarithms, and powers by way of them.

use super::exponential::{DOUBLE_SERIES, exp_range, ln_2, splitting_rounder, two_factors};
use super::real::{Lanes, Real};
use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E};

/// `n` and `m - 1`, where `x = m * 2^n` and `m` is within a factor √2 of 1.
#[inline(always)]
fn split<L: Lanes>(x: Real<L>) -> (Real<L>, Real<L>) {
    let places = Real::<L>::MANTISSA_BITS;
    let (unit, root) = ((1u64 << places) as f64, Real::<L>::bits_of(FRAC_1_SQRT_2));
    let is_subnormal = x.is_below(Real::<L>::either(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
    // The sum's exponent steps up where the mantissa reaches √2.
    let raised = x.except(is_subnormal, x * unit).add_bits(Real::<L>::bits_of(1.0) - root);
    let bias = x.constant(unit + Real::<L>::BIAS).except(is_subnormal, unit + Real::<L>::BIAS + places as f64);
    (raised.shift_right(places).or(unit) - bias, raised.and((1u64 << places) - 1).add_bits(root) - 1.0)
}

/// `n` and `ln m`, as in [`split`].
#[inline(always)]
fn logarithm<L: Lanes>(x: Real<L>) -> (Real<L>, Real<L>) {
    let (n, f) = split(x);
    // ln(1 + f) = 2 atanh(s) = f - s (f - tail), which keeps the exact `f` as the leading term.
    let s = f / (f + 2.0);
    let series = (
        [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0],
        [
            0.14797623295518425,
            0.15313890708701938,
            0.18183570278967467,
            0.22222198464360934,
            0.28571428743393,
            0.3999999999941039,
            0.6666666666666735,
        ],
    );
    (n, s.mul_add(s * s * (s * s).polynomial(series) - f, f))
}

/// `value` where `x` is positive and finite, and any logarithm's value elsewhere.
#[inline(always)]
fn with_special_logarithms<L: Lanes>(x: Real<L>, value: Real<L>) -> Real<L> {
    let special = x.except(x.equals(0.0), f64::NEG_INFINITY).except(x.is_below(0.0), f64::NAN);
    special.except(x.exceeds(0.0) & x.is_below(f64::INFINITY), value)
}

#[inline(always)]
pub fn log<L: Lanes>(x: Real<L>) -> Real<L> {
    let ((n, mantissa), (high, low)) = (logarithm(x), ln_2::<L>());
    with_special_logarithms(x, n.mul_add(high, n.mul_add(low, mantissa)))
}

#[inline(always)]
pub fn log2<L: Lanes>(x: Real<L>) -> Real<L> {
    let (n, mantissa) = logarithm(x);
    with_special_logarithms(x, mantissa.mul_add(LOG2_E, n))
}

/// `ln(1 + x)`, corrected by what rounding `1 + x` lost.
#[inline(always)]
pub fn log1p<L: Lanes>(x: Real<L>) -> Real<L> {
    let sum = x + 1.0;
    let is_moderate = sum.exceeds(0.0) & sum.is_below(Real::<L>::either(1e7, 1e15));
    (log(sum) + x.constant(0.0).except(is_moderate, (x - (sum - 1.0)) / sum)).copysign(x)
}

/// `ln x` as a sum, with a dozen bits more than a float has. A power multiplies its error by as much as the exponent's range.
#[inline(always)]
fn long_log<L: Lanes>(x: Real<L>) -> (Real<L>, Real<L>) {
    let (n, f) = split(x);
    let (divisor, divisor_rest) = x.constant(2.0).exact_sum(f);
    let reciprocal = x.constant(1.0) / divisor;
    let s = f * reciprocal;
    let s_rest = (-s).mul_add(divisor_rest, (-s).mul_add(divisor, f)) * reciprocal;

    // ln(1 + f) = 2 s + 2/3 s³ + s⁵ series(s²)
    let (square, square_rest) = s.exact_product(s);
    let (cube, cube_rest) = square.exact_product(s);
    let (second, second_rest) = cube.exact_product(x.constant(2.0 / 3.0));
    let series = (
        [0.2342032466647759, 0.28547059593840585, 0.40000152921564197],
        [
            0.11990678877810344,
            0.11674615726686952,
            0.13336327578116491,
            0.15384556601364527,
            0.18181818874372663,
            0.2222222221750224,
            0.28571428571445256,
            0.3999999999999998,
        ],
    );
    let later = square.mul_add(square.polynomial(series), Real::<L>::either(-1.9868216e-8, 3.700743415417188e-17));
    let rest = square_rest.mul_add(s, cube_rest).mul_add(2.0 / 3.0, second_rest);
    let rest = cube.mul_add(later, s_rest.mul_add(square.mul_add(2.0, 2.0), rest));

    let (high, low) = ln_2::<L>();
    let (mantissa, lost) = (s + s).exact_sum(second);
    let (sum, more_lost) = (n * high).exact_sum(mantissa);
    sum.exact_sum(n.mul_add(low, rest + lost + more_lost))
}

/// `e^(x + rest)`, rounded but once. So a power that a float can hold comes out exactly.
#[inline(always)]
fn long_exp<L: Lanes>(x: Real<L>, rest: Real<L>) -> Real<L> {
    let ((least, greatest), (high, low)) = (exp_range::<L>(), ln_2::<L>());
    let vanishes = x.is_below(least);
    let rest = x.constant(0.0).except(x.abs().is_below(-least), rest);
    let x = x.except(vanishes, 0.0).at_most(greatest);
    let shifted = x.mul_add(LOG2_E, splitting_rounder::<L>());
    let n = shifted - splitting_rounder::<L>();
    let (r, r_rest) = n.mul_add(-high, x).exact_sum(n.mul_add(-low, rest));
    let (linear, lost) = x.constant(1.0).exact_sum(r);
    let single = [1.9911022e-4, 1.3941206e-3, 8.333279e-3, 4.1666352e-2, 0.16666667, 0.5];
    let curve = (r * r).mul_add(r.polynomial((single, DOUBLE_SERIES)), r_rest.mul_add(linear, lost));
    let (first, second) = two_factors(shifted);
    ((linear + curve) * first * second).except(vanishes, 0.0)
}

/// With the special cases of C's `pow`.
#[inline(always)]
pub fn pow<L: Lanes>(x: Real<L>, y: Real<L>) -> Real<L> {
    let size = x.abs();
    let (ln, ln_rest) = long_log(size);
    let (exponent, lost) = with_special_logarithms(size, ln).exact_product(y);
    let power = long_exp(exponent, ln_rest.mul_add(y, lost));
    let is_one = y.equals(0.0) | x.equals(1.0) | (size.equals(1.0) & y.equals(y));
    let power = power.except(is_one, 1.0);
    let parity = y - (y * 0.5).floor() * 2.0;
    let is_complex = x.is_below(0.0) & size.is_below(f64::INFINITY) & y.floor().is_below(y);
    power.except(parity.equals(1.0) & y.floor().equals(y), power.copysign(x)).except(is_complex, f64::NAN)
}
