//! Fourier transforms of rows.

use super::Operand;
use super::workspace::Workspace;
use crate::cpu::threads::{Shared, share_fallibly};
use crate::error::Result;
use crate::graph::Routine;
use crate::kernel::Interrupt;
use lru::LruCache;
use num_complex::Complex;
use parking_lot::Mutex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftNum, FftPlanner};
use std::any::{Any, TypeId};
use std::num::NonZero;
use std::sync::{Arc, LazyLock};

/// A plan's tables are as large as a row.
const MAX_PLANS: NonZero<usize> = NonZero::new(16).unwrap();

enum Plan<T> {
    Complex(Arc<dyn Fft<T>>),
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
}

fn plan<T: FftNum>(routine: Routine, length: usize) -> Arc<Plan<T>> {
    type Plans = LruCache<(TypeId, Routine, usize), Arc<dyn Any + Send + Sync>>;
    static PLANS: LazyLock<Mutex<Plans>> = LazyLock::new(|| LruCache::new(MAX_PLANS).into());
    let key = (TypeId::of::<T>(), routine, length);
    if let Some(known) = PLANS.lock().get(&key).and_then(|known| known.clone().downcast().ok()) {
        return known;
    }
    let made = Arc::new(match routine {
        Routine::Fft => Plan::Complex(FftPlanner::new().plan_fft_forward(length)),
        Routine::InverseFft => Plan::Complex(FftPlanner::new().plan_fft_inverse(length)),
        Routine::RealFft => Plan::FromReal(RealFftPlanner::new().plan_fft_forward(length)),
        _ => Plan::ToReal(RealFftPlanner::new().plan_fft_inverse(length)),
    });
    PLANS.lock().put(key, made.clone());
    made
}

/// # Safety
///
/// As for [`run`](super::run), with parts of the type `T`.
pub(super) unsafe fn run<T: FftNum + bytemuck::Pod>(
    routine: Routine,
    source: Operand,
    result: Operand,
    interrupt: Interrupt,
) -> Result<()> {
    let [given, made] = [source, result].map(|operand| operand.sizes[operand.sizes.len() - 1] as usize);
    let (count, length) = (source.sizes.iter().product::<i64>() as usize / given, given.max(made));
    let plan = plan::<T>(routine, length);
    let work = count * length * (4 + length.ilog2() as usize);
    share_fallibly(interrupt, count, work, |rows| {
        let space = Workspace::new(faer::Par::Seq);
        let (from, to) = (rows.start * given..rows.end * given, rows.start * made..rows.end * made);
        // SAFETY: the caller's promise, and each row goes to one thread.
        unsafe {
            let (read, written) = (Shared::<Complex<T>>::at(source.address), Shared::<Complex<T>>::at(result.address));
            // The libraries overwrite what they read, so that is a copy.
            match &*plan {
                Plan::Complex(fft) => {
                    let scratch = space.numbers(fft.get_inplace_scratch_len())?;
                    for (from, to) in read.part(from).chunks(given).zip(written.part_mut(to).chunks_mut(made)) {
                        to.copy_from_slice(from);
                        fft.process_with_scratch(to, scratch);
                    }
                }
                Plan::FromReal(fft) => {
                    let (row, scratch) = (space.numbers(given)?, space.numbers(fft.get_scratch_len())?);
                    let read = Shared::<T>::at(source.address).part(from);
                    for (from, to) in read.chunks(given).zip(written.part_mut(to).chunks_mut(made)) {
                        row.copy_from_slice(from);
                        fft.process_with_scratch(row, to, scratch).expect("the lengths are the plan's");
                    }
                }
                Plan::ToReal(fft) => {
                    let (row, scratch) = (space.numbers(given)?, space.numbers(fft.get_scratch_len())?);
                    let written = Shared::<T>::at(result.address).part_mut(to);
                    for (from, to) in read.part(from).chunks(given).zip(written.chunks_mut(made)) {
                        row.copy_from_slice(from);
                        // No real signal has these imaginary parts.
                        row[0].im = T::zero();
                        if made % 2 == 0 {
                            row[given - 1].im = T::zero();
                        }
                        fft.process_with_scratch(row, to, scratch).expect("the lengths are the plan's");
                    }
                }
            }
        }
        Ok(())
    })
}
