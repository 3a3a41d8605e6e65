//! Shaders with their pipelines, in passes that are each too short for a watchdog to notice.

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
    /// Its bytes among the parameters.
    params: std::ops::Range<usize>,
}

/// Dispatches that are ready to run.
pub(super) struct Dispatches {
    passes: Vec<Vec<Ready>>,
    params: Handle,
    params_bytes: usize,
    /// How much of each buffer a shader sees. With none, it sees the whole page.
    bound_bytes: Vec<usize>,
}

impl Dispatches {
    pub fn new(gpu: &Gpu, dispatches: Vec<Dispatch>) -> Result<Dispatches> {
        let (driver, most_work) = (gpu.0.queue.driver()?, gpu.0.limits.work_in_a_submit());
        let (mut passes, mut work_left, mut params_bytes) = (Vec::<Vec<Ready>>::new(), f64::NEG_INFINITY, 0);
        for mut whole in dispatches {
            let (source, writable): (_, Vec<_>) =
                (std::mem::take(&mut whole.source), whole.buffers.iter().map(|binding| binding.1).collect());
            let pipeline = cached(&gpu.0.pipelines, source.clone(), || driver.create_pipeline(&source, &writable))?;
            for dispatch in whole.parts(most_work) {
                if dispatch.work > work_left {
                    passes.push(Vec::new());
                    work_left = most_work;
                }
                work_left -= dispatch.work;
                let params = params_bytes..params_bytes + (4 * dispatch.words.len()).next_multiple_of(PARAMS_ALIGNMENT);
                params_bytes = params.end;
                let ready = Ready { number: next_number(), pipeline: pipeline.clone(), dispatch, params };
                passes.last_mut().expect("one has been begun").push(ready);
            }
        }
        let params = gpu.making_room(|| gpu.0.queue.create_buffer(params_bytes.max(PARAMS_ALIGNMENT), true))?;
        Ok(Dispatches { passes, params, params_bytes, bound_bytes: Vec::new() })
    }

    /// For a shader that may ask for the lengths of its arrays.
    pub fn binding_only(self, bytes: &[usize]) -> Dispatches {
        Dispatches { bound_bytes: bytes.into(), ..self }
    }

    /// Each page comes with the byte at which its data starts.
    pub fn submit(&self, gpu: &Gpu, bound_pages: &[(&Page, usize)], scalars: &[u64], overwrites: bool) -> Result<()> {
        let driver = gpu.0.queue.driver()?;
        let (mut params, mut passes) = (Vec::with_capacity(self.params_bytes), Vec::new());
        for pass in &self.passes {
            let mut calls = Vec::with_capacity(pass.len());
            for Ready { number, pipeline, dispatch, params: range } in pass {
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
                    let size = |id: usize| self.bound_bytes.get(id).copied().unwrap_or(bound_pages[id].0.capacity);
                    let sizes = dispatch.buffers.iter().map(|binding| size(binding.0));
                    let ranges = bound().zip(sizes).map(|(page, size)| (&page.handle, 0, size));
                    let params = (&self.params, range.start, range.len());
                    driver.create_bind_group(pipeline, &Vec::from_iter([params].into_iter().chain(ranges)))
                })?;
                calls.push(Call { pipeline, bind_group, groups: dispatch.grid.sizes() });
            }
            passes.push(calls);
        }
        if passes.is_empty() { Ok(()) } else { gpu.0.queue.submit((&self.params, &params), &passes, overwrites) }
    }
}
