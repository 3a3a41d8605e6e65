//! Sines, and the inverse tangent.

use super::real::{Lanes, Real};
use std::f64::consts::{FRAC_1_PI, FRAC_PI_2, PI};

/// [`wave`] is accurate up to these sizes.
pub const MAX_ANGLES: (f32, f64) = (1e6, 1e11);

#[inline(always)]
pub fn is_huge<L: Lanes>(x: Real<L>) -> L::Mask {
    x.abs().exceeds(Real::<L>::either(MAX_ANGLES.0.into(), MAX_ANGLES.1))
}

/// The sine, or else the cosine.
#[inline(always)]
pub fn wave<L: Lanes>(x: Real<L>, is_sine: bool) -> Real<L> {
    let rounder = Real::<L>::ROUNDER;
    let shifted = if is_sine { x.mul_add(FRAC_1_PI, rounder) } else { x.mul_add(FRAC_1_PI, 0.5) + rounder };
    let half_turns = if is_sine { shifted - rounder } else { shifted - rounder - 0.5 };
    let [high, middle, low] =
        Real::<L>::either([PI, -8.742278e-8, -3.430249e-15], [PI, 1.2246467991473532e-16, -2.9947698097183397e-33]);
    let r = half_turns.mul_add(-low, half_turns.mul_add(-middle, half_turns.mul_add(-high, x)));
    // The reduction turns -0 into 0.
    let r = if is_sine { r.except(x.equals(0.0), x) } else { r };
    // (sin(r) / r - 1) / r², up to as far past π / 2 as a misrounded count of half turns can leave it.
    let series = (
        [-2.3736322e-8, 2.751635e-6, -1.9840685e-4, 8.33333e-3, -0.16666667],
        [
            2.7210527755988273e-15,
            -7.642980041820876e-13,
            1.6058939271829668e-10,
            -2.5052106864274077e-8,
            2.7557319211045122e-6,
            -1.9841269841208684e-4,
            8.333333333333193e-3,
            -0.16666666666666666,
        ],
    );
    let size = ((r * r).polynomial(series) * (r * r)).mul_add(r, r).abs().at_most(1.0);
    size.or(r.and(Real::<L>::SIGN)).xor(shifted.shift_left(Real::<L>::SIGN_PLACE))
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
