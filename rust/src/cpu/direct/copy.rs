//! Moves elements between layouts.

use super::Strided;
use super::walk::Walk;
use crate::cpu::isa::with_simd;
use crate::cpu::threads::share;

/// Runs of elements in memory. Steps are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    pub address: usize,
    pub size: usize,
    pub step: isize,
    pub run_step: isize,
}

/// Evaluates `$body` with `$T` naming a type of this many bytes.
macro_rules! with_size {
    ($size:expr, $T:ident => $body:expr) => {
        with_size!(@arms $size, $T, $body, 1 u8, 2 u16, 4 u32, 8 u64)
    };
    (@arms $size:expr, $T:ident, $body:expr, $($bytes:literal $type:ty),*) => {
        match $size {
            $($bytes => {
                type $T = $type;
                $body
            })*
            _ => {
                type $T = [u64; 2];
                $body
            }
        }
    };
}
pub(super) use with_size;

#[inline(always)]
unsafe fn convert<A: Copy, B: Copy>(to: Runs, from: Runs, len: usize, runs: usize, change: impl Fn(A) -> B) {
    const SHORT: usize = 8;
    const TILE: usize = 16;
    // SAFETY: the caller vouches for the runs, which do not overlap.
    unsafe {
        let source = |run: usize| (from.address as *const A).byte_offset(run as isize * from.run_step);
        let target = |run: usize| (to.address as *mut B).byte_offset(run as isize * to.run_step);
        let is_dense = to.step == size_of::<B>() as isize && len > SHORT;
        // Vectors can also load reversed elements, and the parts of complex numbers.
        let stride = from.step / size_of::<A>() as isize;
        if is_dense && (-1..=2).contains(&stride) && stride * size_of::<A>() as isize == from.step {
            return with_simd(
                #[inline(always)]
                || {
                    for run in 0..runs {
                        let (source, target) = (source(run), std::slice::from_raw_parts_mut(target(run), len));
                        let slots = target.iter_mut().enumerate();
                        match stride {
                            -1 => slots.for_each(|(at, slot)| *slot = change(*source.sub(at))),
                            0 => target.fill(change(*source)),
                            1 => slots.for_each(|(at, slot)| *slot = change(*source.add(at))),
                            _ => slots.for_each(|(at, slot)| *slot = change(*source.add(2 * at))),
                        }
                    }
                },
            );
        }
        // A transposition goes in strips, whose cache lines serve the next runs too.
        let is_across = |runs: Runs| runs.run_step != 0 && runs.run_step.abs() < runs.step.abs();
        let strip = if runs > SHORT && (is_across(from) || is_across(to)) { TILE } else { len.max(1) };
        for first in (0..len).step_by(strip) {
            for run in 0..runs {
                let (source, target) = (source(run), target(run));
                for at in first as isize..len.min(first + strip) as isize {
                    *target.byte_offset(at * to.step) = change(*source.byte_offset(at * from.step));
                }
            }
        }
    }
}

/// Elements of different sizes are zero-extended or truncated, to or from four bytes.
///
/// # Safety
///
/// Both must have `runs` runs of `len` elements, and they must not overlap.
pub(super) unsafe fn move_runs(to: Runs, from: Runs, len: usize, runs: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match (from.size, to.size) {
            (1, 4) => convert(to, from, len, runs, |x: u8| u32::from(x)),
            (2, 4) => convert(to, from, len, runs, |x: u16| u32::from(x)),
            (4, 1) => convert(to, from, len, runs, |x: u32| x as u8),
            (4, 2) => convert(to, from, len, runs, |x: u32| x as u16),
            (size, other) => {
                assert_eq!(size, other);
                with_size!(size, T => convert(to, from, len, runs, |x: T| x))
            }
        }
    }
}

/// Makes complex numbers from their parts.
///
/// # Safety
///
/// As for [`move_runs`].
pub(super) unsafe fn move_pairs(to: Runs, parts: [Runs; 2], len: usize, runs: usize) {
    let size = to.size / 2;
    // SAFETY: the caller's promise.
    unsafe {
        if to.step != to.size as isize || parts.iter().any(|part| part.step != size as isize) || len == 1 {
            for (number, part) in parts.into_iter().enumerate() {
                move_runs(Runs { address: to.address + number * size, size, ..to }, part, len, runs);
            }
            return;
        }
        if size == 4 { interleave::<u32>(to, parts, len, runs) } else { interleave::<u64>(to, parts, len, runs) }
    }
}

/// For [`move_pairs`], where each run is dense.
#[inline(always)]
unsafe fn interleave<T: Copy>(to: Runs, parts: [Runs; 2], len: usize, runs: usize) {
    let start = |own: Runs, run: usize| own.address.wrapping_add_signed(run as isize * own.run_step);
    with_simd(
        #[inline(always)]
        || {
            for run in 0..runs {
                // SAFETY: the caller vouches for the runs, which do not overlap.
                unsafe {
                    let [real, imaginary] =
                        parts.map(|part| std::slice::from_raw_parts(start(part, run) as *const T, len));
                    let pairs = std::slice::from_raw_parts_mut(start(to, run) as *mut [T; 2], len);
                    pairs
                        .iter_mut()
                        .zip(real.iter().zip(imaginary))
                        .for_each(|(pair, parts)| *pair = [*parts.0, *parts.1]);
                }
            }
        },
    )
}

impl Walk<2> {
    /// From the second array to the first.
    pub(super) unsafe fn copy(&self, starts: [usize; 2], size: usize) {
        let runs = |starts: [usize; 2], at: usize| Runs {
            address: starts[at],
            size,
            step: self.run.steps[at],
            run_step: self.rows.steps[at],
        };
        self.planes(starts, |plane| {
            let (len, rows) = (self.run.size, self.rows.size);
            let copy = |starts, len, rows| {
                // SAFETY: the caller's promise.
                unsafe { move_runs(runs(starts, 0), runs(starts, 1), len, rows) }
            };
            match rows {
                1 => share(len, len, |part| copy(self.run.advanced(plane, part.start), part.len(), 1)),
                _ => share(rows, rows * len, |part| copy(self.rows.advanced(plane, part.start), len, part.len())),
            }
        })
    }
}

/// # Safety
///
/// The source must have the target's dtype, broadcast to its shape, and not overlap it.
pub unsafe fn copy(target: &Strided, source: &Strided) {
    let walk = Walk::<2>::new(target.sizes, [target, source].into_iter());
    // SAFETY: the caller's promise.
    unsafe { walk.copy([target.address, source.address], target.dtype.size()) }
}
