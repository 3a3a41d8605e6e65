//! The exponential, and the functions that are made of it.

use super::real::{Lanes, Real};
use std::f64::consts::{LN_2, LOG2_E};

/// ln 2 in two parts, the first short enough for its product with an exponent to be exact.
#[inline(always)]
pub fn ln_2<L: Lanes>() -> (f64, f64) {
    const HIGH: f64 = f64::from_bits(LN_2.to_bits() >> 21 << 21);
    Real::<L>::either((355.0 / 512.0, LN_2 - 355.0 / 512.0), (HIGH, LN_2 - HIGH + 2.319_046_813_846_299_6e-17))
}

/// The exponential is 0 below the first, and infinite above the second.
#[inline(always)]
pub fn exp_range<L: Lanes>() -> (f64, f64) {
    Real::<L>::either((-104.0, 89.0), (-746.0, 710.0))
}

/// `(e^r - 1 - r) / r²` in double precision, for `|r| <= ln 2 / 2`.
pub const DOUBLE_SERIES: [f64; 11] = [
    2.092440977381526e-9,
    2.5109155340912963e-8,
    2.7557242863548397e-7,
    2.755724388678959e-6,
    2.48015873604459e-5,
    1.9841269886428534e-4,
    1.3888888888866882e-3,
    8.33333333332152e-3,
    4.16666666666667e-2,
    0.16666666666666677,
    0.5,
];

/// For `|r| <= ln 2 / 2`.
#[inline(always)]
fn small_expm1<L: Lanes>(r: Real<L>) -> Real<L> {
    let single = [1.3882521e-3, 8.3665205e-3, 4.16672e-2, 0.16666543, 0.49999997];
    (r * r).mul_add(r.polynomial((single, DOUBLE_SERIES)), r)
}

/// `n + rounder` and `e^r - 1`, where `x = n ln 2 + r` and `|r| <= ln 2 / 2`.
#[inline(always)]
fn reduce<L: Lanes>(x: Real<L>, rounder: f64) -> (Real<L>, Real<L>) {
    let (shifted, (high, low)) = (x.mul_add(LOG2_E, rounder), ln_2::<L>());
    let n = shifted - rounder;
    (shifted, small_expm1(n.mul_add(-low, n.mul_add(-high, x))))
}

/// `2^n` and `e^r - 1`, for `x` small enough that the power is a normal number.
#[inline(always)]
fn moderate_exp<L: Lanes>(x: Real<L>) -> (Real<L>, Real<L>) {
    let (shifted, fraction) = reduce(x, Real::<L>::ROUNDER + Real::<L>::BIAS);
    (shifted.shift_left(Real::<L>::MANTISSA_BITS), fraction)
}

#[inline(always)]
fn moderate_expm1<L: Lanes>(x: Real<L>) -> Real<L> {
    let (power, fraction) = moderate_exp(x);
    fraction.mul_add(power, power - 1.0)
}

/// With this rounder, each half of the low bits is a biased exponent.
#[inline(always)]
pub fn splitting_rounder<L: Lanes>() -> f64 {
    Real::<L>::ROUNDER + 2.0 * Real::<L>::BIAS
}

/// `2^n` as two factors, so that a product with it can be subnormal or infinite.
#[inline(always)]
pub fn two_factors<L: Lanes>(shifted: Real<L>) -> (Real<L>, Real<L>) {
    let half = shifted.shift_right(1);
    (half.shift_left(Real::<L>::MANTISSA_BITS), shifted.sub_bits(half).shift_left(Real::<L>::MANTISSA_BITS))
}

/// `(1 + fraction) * 2^n`
#[inline(always)]
fn scale<L: Lanes>(shifted: Real<L>, fraction: Real<L>) -> Real<L> {
    let (first, second) = two_factors(shifted);
    fraction.mul_add(first, first) * second
}

#[inline(always)]
pub fn exp<L: Lanes>(x: Real<L>) -> Real<L> {
    // Underflowing for real would take a microcode assist on some processors, and masked attention does it often.
    let (least, greatest) = exp_range::<L>();
    let vanishes = x.is_below(least);
    let (shifted, fraction) = reduce(x.except(vanishes, 0.0).at_most(greatest), splitting_rounder::<L>());
    scale(shifted, fraction).except(vanishes, 0.0)
}

/// `exp` for `x <= 0`, with 0 in place of results below about 1e-37.
#[inline(always)]
pub fn decay<L: Lanes>(x: Real<L>) -> Real<L> {
    let (power, fraction) = moderate_exp(x.at_least(-86.0));
    fraction.mul_add(power, power).except(x.is_below(-86.0), 0.0)
}

#[inline(always)]
pub fn exp2<L: Lanes>(x: Real<L>) -> Real<L> {
    let x = x.at_least(Real::<L>::either(-151.0, -1076.0)).at_most(Real::<L>::BIAS + 2.0);
    let shifted = x + splitting_rounder::<L>();
    scale(shifted, small_expm1((x - (shifted - splitting_rounder::<L>())) * LN_2))
}

/// From this size on, adding 1 to an exponential changes nothing.
#[inline(always)]
fn saturation<L: Lanes>() -> f64 {
    Real::<L>::either(20.0, 40.0)
}

#[inline(always)]
pub fn expm1<L: Lanes>(x: Real<L>) -> Real<L> {
    let limit = saturation::<L>();
    moderate_expm1(x.at_least(-limit).at_most(limit)).copysign(x).except(x.exceeds(limit), exp(x))
}

#[inline(always)]
pub fn tanh<L: Lanes>(x: Real<L>) -> Real<L> {
    let grown = moderate_expm1((x.abs() * 2.0).at_most(saturation::<L>()));
    (grown / (grown + 2.0)).copysign(x)
}

#[inline(always)]
pub fn sigmoid<L: Lanes>(x: Real<L>) -> Real<L> {
    let small = exp(x.or(Real::<L>::SIGN));
    x.constant(1.0).except(x.is_below(0.0), small) / (small + 1.0)
}

#[inline(always)]
pub fn erf<L: Lanes>(x: Real<L>) -> Real<L> {
    // Beyond this it rounds to 1.
    let size = x.abs().at_most(Real::<L>::either(4.0, 6.0));
    // erf(x) / x - 1 up to 1, and ln(1 - erf(x)) from there.
    let excess = (
        [7.853861e-5, -8.010194e-4, 5.1883277e-3, -2.6853813e-2, 0.112835854, -0.37612626, 0.12837917],
        [
            -7.801099010234331e-10,
            1.3722925758031054e-8,
            -1.6209163631534033e-7,
            1.644751598723832e-6,
            -1.4924744518484713e-5,
            1.2055295312501329e-4,
            -8.548325989412662e-4,
            5.223977607417151e-3,
            -0.026866170643275396,
            0.11283791670945248,
            -0.3761263890318355,
            0.12837916709551256,
        ],
    );
    let tail = (
        [-1.1504195e-3, 9.026003e-3, -4.102591e-2, -0.84322697, -2.6389585, -1.8496056],
        [
            -4.865621209076611e-12,
            1.1933522869215019e-10,
            -1.3191564982889251e-9,
            8.518848407548367e-9,
            -3.339055270928785e-8,
            5.800662607422874e-8,
            2.0482853262557302e-7,
            -2.1319751495074003e-6,
            9.671428560974065e-6,
            -2.7199025635043728e-5,
            2.629636512396593e-5,
            2.3731641574563727e-4,
            -1.9779012094766515e-3,
            0.010033825177790634,
            -0.0415610980249172,
            -0.8431072563594227,
            -2.6389675142347757,
            -1.8496055099332482,
        ],
    );
    let near = (size * size).polynomial(excess).mul_add(size, size);
    let (power, fraction) = moderate_exp((size - 1.0).polynomial(tail));
    near.except(size.exceeds(1.0), x.constant(1.0) - fraction.mul_add(power, power)).copysign(x)
}
