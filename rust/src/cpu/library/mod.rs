//! Factorisations from `faer`, and Fourier transforms from `rustfft` and `realfft`.

mod banded;
mod factors;
mod fourier;
mod spectra;
mod workspace;

use super::threads::{share_fallibly, thread_count};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::graph::Routine;
use crate::kernel::Interrupt;
use faer::{Par, c64};
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use smallvec::SmallVec;
use workspace::{Item, Number, Workspace};

/// A matrix with this many multiply-adds to do is shared between threads.
const MIN_SHARED_WORK: usize = 1 << 24;

/// Row-major elements in host memory.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub address: usize,
    pub dtype: DType,
    pub sizes: &'a [i64],
}

/// # Safety
///
/// The operands must be of the forms that [`Routine::results`] accepts and gives, and no result may overlap another operand.
pub unsafe fn run(routine: Routine, sources: &[Operand], results: &[Operand], interrupt: Interrupt) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match (routine.is_transform(), sources[0].dtype) {
            (true, DType::Float32 | DType::Complex64) => {
                fourier::run::<f32>(routine, sources[0], results[0], interrupt)
            }
            (true, _) => fourier::run::<f64>(routine, sources[0], results[0], interrupt),
            (false, DType::Float64) => factor_all::<f64>(routine, sources, results, interrupt),
            (false, _) => factor_all::<c64>(routine, sources, results, interrupt),
        }
    }
}

/// The threads that `faer` divides one matrix between. A forked child has none of its parent's, and so makes its own.
fn pool() -> Result<&'static ThreadPool> {
    static POOL: Mutex<Option<(u32, &'static ThreadPool)>> = Mutex::new(None);
    let (mut pool, process) = (POOL.lock(), std::process::id());
    if let Some((_, own)) = pool.filter(|pool| pool.0 == process) {
        return Ok(own);
    }
    let made = ThreadPoolBuilder::new().num_threads(thread_count()).build();
    let made = made.map_err(|error| Error::Runtime(format!("cannot start threads: {error}")))?;
    Ok(pool.insert((process, Box::leak(made.into()))).1)
}

unsafe fn factor_all<T: Number>(
    routine: Routine,
    sources: &[Operand],
    results: &[Operand],
    interrupt: Interrupt,
) -> Result<()> {
    let (batch, matrix) = sources[0].sizes.split_at(sources[0].sizes.len() - 2);
    let count = batch.iter().product::<i64>() as usize;
    let widest = sources.iter().map(|source| source.sizes[batch.len() + 1]).max().unwrap_or(0);
    let work = (matrix[0].min(matrix[1]).saturating_mul(matrix[0]).saturating_mul(widest) as usize).saturating_add(400);
    let items = |operands: &[Operand], at: usize| -> SmallVec<[Item; 3]> {
        // SAFETY: the caller's promise, and each number goes to one thread.
        operands.iter().map(|operand| unsafe { Item::of(operand, batch.len(), at) }).collect()
    };
    let factor = |at: usize, space: &Workspace| factor::<T>(routine, &items(sources, at), &items(results, at), space);
    if work >= MIN_SHARED_WORK && thread_count() > 1 {
        return (0..count).try_for_each(|at| {
            interrupt()?;
            pool()?.install(|| factor(at, &Workspace::new(Par::rayon(thread_count()))))
        });
    }
    share_fallibly(interrupt, count, count.saturating_mul(work), |range| {
        let mut space = Workspace::new(Par::Seq);
        range.into_iter().try_for_each(|at| factor(at, space.cleared()))
    })
}

fn factor<T: Number>(routine: Routine, sources: &[Item], results: &[Item], space: &Workspace) -> Result<()> {
    use Routine::*;
    let a = sources[0].matrix::<T>();
    let has_answer = match routine {
        Solve => factors::solve(a, sources[1].matrix(), &results[0], space)?,
        SolveLower => factors::solve_lower(a, sources[1].matrix(), &results[0], space),
        Inverse => factors::inverse(a, &results[0], space)?,
        Determinant => factors::determinant(a, results, space)?,
        Cholesky => factors::cholesky(a, &results[0], space)?,
        Qr | FullQr | Triangle => factors::qr(a, results, space)?,
        Svd | FullSvd | SingularValues => spectra::svd(a, results, space)?,
        Eigh | EighValues => spectra::eigh(a, results, space)?,
        _ => spectra::eig(a, results, space)?,
    };
    if !has_answer {
        results.iter().for_each(Item::fill_with_nan);
    }
    Ok(())
}
