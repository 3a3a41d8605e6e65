//! A plan as one compute pass.

use super::{Block, Call, Gpu, Handle, cached, next_number, pages, paging, tuner};
use crate::error::Result;
use crate::kernel::{Arguments, Backend, Executable, Plan, Step, UNINTERRUPTED};
use crate::storage::Buffer;
use crate::wgsl::{Adapter, Dispatch, Program, Word};
use std::sync::OnceLock;

/// The alignment of a uniform binding that every adapter accepts.
const PARAMS_ALIGNMENT: usize = 256;

struct Stage {
    number: u64,
    pipeline: Handle,
    dispatch: Dispatch,
    /// Its bytes in the pass's parameters.
    params: std::ops::Range<usize>,
}

/// Dispatches that are ready to run.
pub(super) struct Stages {
    stages: Vec<Stage>,
    params: Handle,
}

impl Stages {
    pub fn new(gpu: &Gpu, dispatches: Vec<Dispatch>) -> Result<Stages> {
        let (driver, mut stages, mut params_bytes) = (gpu.driver()?, Vec::new(), 0);
        for mut dispatch in dispatches {
            let (source, writable): (_, Vec<_>) =
                (std::mem::take(&mut dispatch.source), dispatch.buffers.iter().map(|binding| binding.1).collect());
            let pipeline = cached(&gpu.0.pipelines, source.clone(), || driver.create_pipeline(&source, &writable))?;
            let params = params_bytes..params_bytes + (4 * dispatch.words.len()).next_multiple_of(PARAMS_ALIGNMENT);
            params_bytes = params.end;
            stages.push(Stage { number: next_number(), pipeline, dispatch, params });
        }
        Ok(Stages { stages, params: driver.create_buffer(params_bytes.max(PARAMS_ALIGNMENT), true)? })
    }

    /// Each block comes with the byte at which its data starts.
    pub fn submit(&self, gpu: &Gpu, blocks: &[(&Block, usize)], scalars: &[u64], overwrites: bool) -> Result<()> {
        let driver = gpu.driver()?;
        let (mut params, mut calls) = (Vec::new(), Vec::new());
        for Stage { number, pipeline, dispatch, params: range } in &self.stages {
            params.extend(dispatch.words.iter().flat_map(|word| {
                u32::to_le_bytes(match *word {
                    Word::Fixed(value) => value,
                    Word::Scalar { slot, is_high } => (scalars[slot] >> (32 * u32::from(is_high))) as u32,
                    Word::Start { buffer, size, offset } => ((blocks[buffer].1 / size) as i64 + offset) as u32,
                })
            }));
            params.resize(range.end, 0);
            let bound = || dispatch.buffers.iter().map(|binding| blocks[binding.0].0);
            let key = std::iter::once(*number).chain(bound().map(|block| block.number)).collect();
            let bind_group = cached(&gpu.0.bind_groups, key, || {
                let handles: Vec<_> = bound().map(|block| &block.handle).collect();
                driver.create_bind_group(pipeline, (&self.params, range.start, range.len()), &handles)
            })?;
            calls.push(Call { pipeline, bind_group, groups: dispatch.groups });
        }
        if calls.is_empty() { Ok(()) } else { gpu.submit((&self.params, &params), &calls, overwrites) }
    }
}

pub(super) struct Pass {
    gpu: Gpu,
    /// The sizes of the plan's buffers, and the plan over their pages.
    bytes: Vec<usize>,
    paged: Plan,
    /// For inputs that start anywhere, and for those that start on quads: the stages, and the sizes of the further
    /// buffers that each run needs.
    variants: [OnceLock<(Stages, Vec<usize>)>; 2],
}

impl Pass {
    pub fn new(gpu: &Gpu, plan: &Plan) -> Result<Pass> {
        let paged = paging::paged(plan, gpu.0.limits.binding_bytes)?;
        let pass = Pass { gpu: gpu.clone(), bytes: plan.bytes.clone(), paged, variants: Default::default() };
        pass.variant(true)?;
        Ok(pass)
    }

    fn variant(&self, are_buffers_aligned: bool) -> Result<&(Stages, Vec<usize>)> {
        let (Pass { gpu, paged, .. }, slot) = (self, &self.variants[usize::from(are_buffers_aligned)]);
        if let Some(variant) = slot.get() {
            return Ok(variant);
        }
        let adapter = Adapter { are_buffers_aligned, ..gpu.0.limits.adapter };
        let Program { dispatches, scratch_bytes, .. } =
            Program::of(paged, adapter, |contraction| tuner::best_tile(gpu, contraction, adapter, &paged.bytes))?;
        let variant = (Stages::new(gpu, dispatches)?, [&paged.bytes[paged.inputs..], &scratch_bytes].concat());
        Ok(slot.get_or_init(|| variant))
    }

    /// A copy of an input that is part of a larger buffer and lies across its pages, which the plan could not foresee.
    fn realigned(&self, (buffer, start): &(Buffer, usize), bytes: usize) -> Result<Option<Buffer>> {
        let page = self.gpu.0.limits.binding_bytes;
        if start.is_multiple_of(page) || start % page + bytes <= page {
            return Ok(None);
        }
        let size = 1 << (start | bytes | 4).trailing_zeros();
        let copy =
            paging::copy(paging::span(0, size, start / size, bytes / size), paging::span(1, size, 0, bytes / size));
        let plan = Plan { bytes: vec![buffer.bytes(), bytes], inputs: 1, steps: vec![Step::Fused(copy)] };
        let buffers = [(buffer.clone(), 0), (self.gpu.allocate(bytes)?, 0)];
        let arguments = Arguments { buffers: &buffers, scalars: &[], overwrites: false, interrupt: UNINTERRUPTED };
        // SAFETY: the buffers have the plan's sizes, and the second is new.
        unsafe { Pass::new(&self.gpu, &plan)?.run(&arguments)? };
        Ok(Some(buffers[1].0.clone()))
    }
}

impl Executable for Pass {
    unsafe fn run(&self, arguments: &Arguments) -> Result<()> {
        let page = self.gpu.0.limits.binding_bytes;
        let (stages, scratch_bytes) = self.variant(arguments.buffers.iter().all(|(_, start)| start % 16 == 0))?;
        let given = || arguments.buffers.iter().zip(&self.bytes);
        let copies = given().map(|(argument, &bytes)| self.realigned(argument, bytes)).collect::<Result<Vec<_>>>()?;
        let scratch = scratch_bytes.iter().map(|&bytes| self.gpu.allocate(bytes)).collect::<Result<Vec<_>>>()?;
        // Each with the byte at which its data starts.
        let mut blocks = Vec::<(&Block, usize)>::new();
        for (((buffer, start), &bytes), copy) in given().zip(&copies) {
            let (buffer, start) = copy.as_ref().map_or((buffer, *start), |copy| (copy, 0));
            let own = pages(buffer)[start / page..].iter().take(paging::page_sizes(bytes, page).count());
            blocks.extend(own.map(|block| (block, start % page)));
        }
        blocks.extend(scratch.iter().map(|buffer| (&pages(buffer)[0], 0)));

        stages.submit(&self.gpu, &blocks, arguments.scalars, arguments.overwrites)
    }
}
