//! Chooses a matrix product's tile by timing the candidates, if the driver keeps a record of such timings.

use super::device::{Gpu, pages};
use super::dispatches::Dispatches;
use crate::error::Result;
use crate::kernel::Backend;
use crate::wgsl::{Adapter, Tile, TiledProduct};
use std::time::Instant;

/// A trial repeats its dispatch until it takes this long, so that the wait for the queue hardly counts.
const TRIAL_SECONDS: f64 = 0.01;
const MAX_REPEATS: f64 = 100.0;

/// `bytes` has the size of each of the plan's buffers. All tiles add in the same order, so the choice changes no result.
pub(super) fn best_tile(gpu: &Gpu, product: &TiledProduct, adapter: Adapter, bytes: &[usize]) -> Result<Tile> {
    let (driver, problem) = (gpu.0.queue.driver()?, product.problem);
    let Some(record) = driver.tuning().filter(|_| !problem.is_small()) else {
        return Ok(problem.default_tile(adapter));
    };
    let candidates = problem.candidates(adapter);
    let fastest = |timings: &[(String, f64)]| {
        let timed = timings
            .iter()
            .filter_map(|(name, seconds)| Some((*candidates.iter().find(|tile| tile.to_string() == *name)?, seconds)));
        timed.min_by(|a, b| a.1.total_cmp(b.1)).map(|best| best.0)
    };
    if let Some(tile) = fastest(&record.recall(&problem.to_string())?) {
        return Ok(tile);
    }

    // The trials run on buffers of their own, whatever those hold.
    let used = product.emit(candidates[0], adapter)?.buffers;
    let size = |id: usize| if used.iter().any(|binding| binding.0 == id) { bytes[id] } else { 0 };
    let spare = gpu.allocate(0)?;
    let allocate = |id| if size(id) == 0 { Ok(spare.clone()) } else { gpu.allocate(size(id)) };
    let buffers = (0..bytes.len()).map(allocate).collect::<Result<Vec<_>>>()?;
    let bound_pages: Vec<_> = buffers.iter().map(|buffer| (&pages(buffer)[0], 0)).collect();
    let mut timings = Vec::new();
    for &tile in &candidates {
        let mut dispatch = product.emit(tile, adapter)?;
        dispatch.work = product.work();
        dispatch.words.iter_mut().for_each(|word| *word = word.without_scalars());
        let trial = |repeats: usize| {
            let dispatches = Dispatches::new(gpu, vec![dispatch.clone(); repeats])?;
            gpu.wait()?;
            let began = Instant::now();
            dispatches.submit(gpu, &bound_pages, &[], false)?;
            gpu.wait().map(|()| began.elapsed().as_secs_f64() / repeats as f64)
        };
        // Some drivers compile on the first run.
        trial(1)?;
        let once = trial(1)?;
        let repeats = (TRIAL_SECONDS / once).min(MAX_REPEATS) as usize;
        timings.push((tile.to_string(), if repeats > 1 { trial(repeats)? } else { once }));
    }
    record.record(&problem.to_string(), &timings)?;
    Ok(fastest(&timings).unwrap_or(candidates[0]))
}
