//! Threefry's numbers, and the samplers of `numpy/sampling.py` for one element at a time. Each draws what those draw.

use crate::cpu::isa::with_simd;
use crate::cpu::threads::{Shared, share};
use crate::scalar::{Arithmetic, BinaryOp};

const MAX_TRIES: u64 = 200;
const LARGE_MEAN: f64 = 10.0;

#[inline(always)]
fn uniform(key: u64, counter: u64) -> f64 {
    (u64::binary(BinaryOp::Threefry, counter, key) >> 11) as i64 as f64 * (f64::EPSILON / 2.0)
}

/// Floats in `[0, 1)`, from the top bits of a key's blocks from `first` on.
pub fn uniforms(key: u64, first: u64, into: &mut [f64]) {
    with_simd(
        #[inline(always)]
        || into.iter_mut().enumerate().for_each(|(at, slot)| *slot = uniform(key, first.wrapping_add(at as u64))),
    )
}

/// The random numbers of one of `count` elements.
pub struct Streams {
    pub key: u64,
    pub element: u64,
    pub count: u64,
}

fn log_factorial(k: f64) -> f64 {
    libm::lgamma(k + 1.0)
}

impl Streams {
    fn uniform(&self, stream: u64) -> f64 {
        uniform(self.key, stream * self.count + self.element)
    }

    fn by_rejection(&self, attempt: impl Fn(u64) -> Option<f64>) -> f64 {
        (1..=MAX_TRIES).find_map(|number| attempt(4 * number)).unwrap_or(f64::NAN)
    }

    /// The chance of `k + 1` is that of `k`, times `(first - fall * k) / (k + 1)`.
    fn by_counting(&self, mut chance: f64, first: f64, fall: f64) -> f64 {
        let (mut k, mut left) = (0.0, self.uniform(0));
        while left >= chance
            && let following = chance * (first - fall * k) / (k + 1.0)
            && following > 0.0
        {
            (k, left, chance) = (k + 1.0, left - chance, following);
        }
        k
    }

    /// A count and a height under the hat of Hörmann's transformed rejection, for large means.
    fn under_hat(&self, stream: u64, a: f64, b: f64, centre: f64) -> (f64, f64) {
        let u = self.uniform(stream) - 0.5;
        let edge = 0.5 - u.abs();
        (((2.0 * a / edge + b) * u + centre).floor(), self.uniform(stream + 1) / (a / (edge * edge) + b))
    }

    /// By the method of Marsaglia and Tsang.
    pub fn gamma(&self, shape: f64) -> f64 {
        let d = if shape < 1.0 { shape + 1.0 } else { shape } - 1.0 / 3.0;
        let draw = self.by_rejection(|stream| {
            let turn = std::f64::consts::TAU * self.uniform(stream + 1);
            let x = (-2.0 * (1.0 - self.uniform(stream)).ln()).sqrt() * turn.cos();
            let cube = (1.0 + x / (9.0 * d).sqrt()).powi(3);
            (self.uniform(stream + 2).ln() < x * x / 2.0 + d - d * cube + d * cube.ln()).then_some(d * cube)
        });
        if shape < 1.0 { draw * self.uniform(0).powf(1.0 / shape) } else { draw }
    }

    pub fn poisson(&self, mean: f64) -> f64 {
        if mean < LARGE_MEAN {
            return self.by_counting((-mean).exp(), mean, 0.0);
        }
        let b = 0.931 + 2.53 * mean.sqrt();
        self.by_rejection(|stream| {
            let (k, height) = self.under_hat(stream, 0.02483 * b - 0.059, b, mean + 0.43);
            let is_under = || (height * (1.1239 + 1.1328 / (b - 3.4))).ln() <= k * mean.ln() - mean - log_factorial(k);
            (k >= 0.0 && is_under()).then_some(k)
        })
    }

    pub fn binomial(&self, n: f64, p: f64) -> f64 {
        let rarer = p.min(1.0 - p);
        let (odds, spread, mode) =
            (rarer / (1.0 - rarer), (n * rarer * (1.0 - rarer)).sqrt(), ((n + 1.0) * rarer).floor());
        let b = 1.15 + 2.53 * spread;
        let attempt = |stream| {
            let (k, height) = self.under_hat(stream, 0.0248 * b + 0.01 * rarer - 0.0873, b, n * rarer + 0.5);
            let ways = || log_factorial(mode) + log_factorial(n - mode) - log_factorial(k) - log_factorial(n - k);
            let is_under = || (height * (2.83 + 5.1 / b) * spread).ln() <= ways() + (k - mode) * odds.ln();
            ((0.0..=n).contains(&k) && is_under()).then_some(k)
        };
        let count = match n * rarer >= LARGE_MEAN {
            true => self.by_rejection(attempt),
            false => self.by_counting((n * (-rarer).ln_1p()).exp(), n * odds, odds),
        };
        if p > 0.5 { n - count } else { count }
    }
}

/// Fills each element from its streams.
pub fn sample(key: u64, into: &mut [f64], draw: impl Fn(usize, Streams) -> f64 + Sync) {
    let (count, elements) = (into.len(), Shared::<f64>::at(into.as_mut_ptr() as usize));
    share(count, 256 * count, |part| {
        // SAFETY: each element goes to one thread.
        for (at, slot) in part.clone().zip(unsafe { elements.part_mut(part) }) {
            *slot = draw(at, Streams { key, element: at as u64, count: count as u64 });
        }
    })
}
