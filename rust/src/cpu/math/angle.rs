//! Sines, and the inverse tangent.

use super::real::{Lanes, Real};
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

/// [`wave`] is accurate up to these sizes.
pub const MAX_ANGLES: (f32, f64) = (1e6, 1e11);

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn is_huge<L: Lanes>(x: Real<L>) -> L::Mask {
    x.abs().exceeds(Real::<L>::either(MAX_ANGLES.0.into(), MAX_ANGLES.1))
}

/// The sine, or else the cosine.
#[inline(always)]
pub fn wave<L: Lanes>(x: Real<L>, is_sine: bool) -> Real<L> {
    let rounder = Real::<L>::ROUNDER;
    let shifted = x.mul_add(FRAC_2_PI, rounder);
    let quarters = shifted - rounder;
    let [high, middle, low] =
        Real::<L>::either([PI, -8.742278e-8, -3.430249e-15], [PI, 1.2246467991473532e-16, -2.9947698097183397e-33]);
    let r = quarters.mul_add(-low / 2.0, quarters.mul_add(-middle / 2.0, quarters.mul_add(-high / 2.0, x)));
    // (sin(r) / r - 1) / r² and (cos(r) - 1) / r², up to as far past π / 4 as a misrounded count of quarters can leave r.
    let of_sine = (
        [2.7213912e-6, -1.9839793e-4, 8.333331e-3, -0.16666667],
        [
            1.5918093561437567e-10,
            -2.505113134896025e-8,
            2.755731610017207e-6,
            -1.9841269836753985e-4,
            8.333333333330946e-3,
            -0.16666666666666666,
        ],
    );
    let of_cosine = (
        [2.451822e-5, -1.3888157e-3, 0.041666664, -0.5],
        [
            -1.1382610070998183e-11,
            2.0876145958084937e-9,
            -2.755731727024068e-7,
            2.4801587298762816e-5,
            -1.3888888888887395e-3,
            0.041666666666666664,
            -0.5,
        ],
    );
    let square = r * r;
    let (sine, cosine) =
        ((square.polynomial(of_sine) * square).mul_add(r, r), square.polynomial(of_cosine).mul_add(square, 1.0));
    // The lowest bit of the count chooses the function, and the next the sign.
    let count = if is_sine { shifted } else { shifted + 1.0 };
    let is_odd = count.shift_left(Real::<L>::SIGN_PLACE).or(1.0).is_below(0.0);
    let result = sine.except(is_odd, cosine).xor(count.shift_left(Real::<L>::SIGN_PLACE - 1).and(Real::<L>::SIGN));
    // The reduction turns -0 into 0.
    if is_sine { result.except(x.equals(0.0), x) } else { result }
}

#[inline(always)]
pub fn atan<L: Lanes>(x: Real<L>) -> Real<L> {
    let size = x.abs();
    let is_steep = size.exceeds(1.0);
    let t = size.except(is_steep, x.constant(1.0) / size);
    // (atan(t) / t - 1) / t², up to 1.
    let series = (
        [2.9206886e-3, -1.6367914e-2, 4.3211836e-2, -7.5522125e-2, 0.10666004, -0.14211056, 0.19993773, -0.33333153],
        [
            1.3469300890396736e-5,
            -1.54597800183698e-4,
            8.425658333257683e-4,
            -2.916743595213264e-3,
            7.2583168475266815e-3,
            -0.013987877903313989,
            0.022077615806824585,
            -0.029979448705103325,
            0.036689673065650456,
            -0.04221528969167523,
            0.04723221458927459,
            -0.052537844358151314,
            0.05880587834023109,
            -0.0666641421106017,
            0.07692281092147078,
            -0.09090907111419068,
            0.11111111013236463,
            -0.14285714282789932,
            0.19999999999955276,
            -0.33333333333333093,
        ],
    );
    let angle = ((t * t).polynomial(series) * (t * t)).mul_add(t, t);
    angle.except(is_steep, x.constant(FRAC_PI_2) - angle).copysign(x)
}
