//! Shaders with their pipelines, to be submitted together.

use super::device::{Gpu, Page, cached, next_number};
use super::driver::{Call, Handle};
use crate::error::Result;
use crate::wgsl::{Dispatch, Word};

/// The alignment of a uniform binding that every adapter accepts.
const PARAMS_ALIGNMENT: usize = 256;

struct Ready {
    number: u64,
    pipeline: Handle,
    dispatch: Dispatch,
    /// Its bytes in the pass's parameters.
    params: std::ops::Range<usize>,
}

/// Dispatches that are ready to run.
pub(super) struct Dispatches {
    list: Vec<Ready>,
    params: Handle,
}

impl Dispatches {
    pub fn new(gpu: &Gpu, dispatches: Vec<Dispatch>) -> Result<Dispatches> {
        let (driver, mut list, mut params_bytes) = (gpu.driver()?, Vec::new(), 0);
        for mut dispatch in dispatches {
            let (source, writable): (_, Vec<_>) =
                (std::mem::take(&mut dispatch.source), dispatch.buffers.iter().map(|binding| binding.1).collect());
            let pipeline = cached(&gpu.0.pipelines, source.clone(), || driver.create_pipeline(&source, &writable))?;
            let params = params_bytes..params_bytes + (4 * dispatch.words.len()).next_multiple_of(PARAMS_ALIGNMENT);
            params_bytes = params.end;
            list.push(Ready { number: next_number(), pipeline, dispatch, params });
        }
        Ok(Dispatches { list, params: driver.create_buffer(params_bytes.max(PARAMS_ALIGNMENT), true)? })
    }

    /// Each page comes with the byte at which its data starts.
    pub fn submit(&self, gpu: &Gpu, bound_pages: &[(&Page, usize)], scalars: &[u64], overwrites: bool) -> Result<()> {
        let driver = gpu.driver()?;
        let (mut params, mut calls) = (Vec::new(), Vec::new());
        for Ready { number, pipeline, dispatch, params: range } in &self.list {
            params.extend(dispatch.words.iter().flat_map(|word| {
                u32::to_le_bytes(match *word {
                    Word::Fixed(value) => value,
                    Word::Scalar { slot, is_high } => (scalars[slot] >> (32 * u32::from(is_high))) as u32,
                    Word::Start { buffer, size, offset } => ((bound_pages[buffer].1 / size) as i64 + offset) as u32,
                })
            }));
            params.resize(range.end, 0);
            let bound = || dispatch.buffers.iter().map(|binding| bound_pages[binding.0].0);
            let key = std::iter::once(*number).chain(bound().map(|page| page.number)).collect();
            let bind_group = cached(&gpu.0.bind_groups, key, || {
                let handles: Vec<_> = bound().map(|page| &page.handle).collect();
                driver.create_bind_group(pipeline, (&self.params, range.start, range.len()), &handles)
            })?;
            calls.push(Call { pipeline, bind_group, groups: dispatch.groups });
        }
        if calls.is_empty() { Ok(()) } else { gpu.submit((&self.params, &params), &calls, overwrites) }
    }
}
