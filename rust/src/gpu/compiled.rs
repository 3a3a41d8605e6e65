//! A plan as dispatches over pages.

use super::device::{Gpu, Page, pages};
use super::dispatches::Dispatches;
use super::driver::Limits;
use super::{paging, tuner};
use crate::error::Result;
use crate::kernel::{Arguments, Backend, Executable, Plan, Step, UNINTERRUPTED};
use crate::storage::Buffer;
use crate::wgsl::{Adapter, Dispatch, Tile, TiledProduct, Translation};
use std::sync::OnceLock;

pub(super) struct CompiledPlan {
    gpu: Gpu,
    /// The sizes of the plan's buffers, and the plan over their pages.
    bytes: Vec<usize>,
    paged: Plan,
    /// For inputs that start anywhere, and for those that start on quads: the dispatches, and the sizes of the further
    /// buffers that each run needs.
    variants: [OnceLock<(Dispatches, Vec<usize>)>; 2],
}

/// The dispatches of a paged plan, and the sizes of the further buffers that they need.
fn with_scratch(
    paged: &Plan,
    adapter: Adapter,
    choose_tile: impl Fn(&TiledProduct) -> Result<Tile>,
) -> Result<(Vec<Dispatch>, Vec<usize>)> {
    let Translation { dispatches, scratch_bytes, .. } = Translation::of(paged, adapter, choose_tile)?;
    Ok((dispatches, [&paged.bytes[paged.inputs..], &scratch_bytes].concat()))
}

/// For a GPU that is not at hand. They bind the pages of the plan's buffers, and then further buffers of these sizes.
pub fn dispatches_of(plan: &Plan, Limits { adapter, .. }: Limits) -> Result<(Vec<Dispatch>, Vec<usize>)> {
    with_scratch(&paging::paged(plan, adapter.binding_bytes)?, adapter, |product| {
        Ok(product.problem.default_tile(adapter))
    })
}

impl CompiledPlan {
    pub fn new(gpu: &Gpu, plan: &Plan) -> Result<CompiledPlan> {
        let paged = paging::paged(plan, gpu.0.limits.adapter.binding_bytes)?;
        let compiled =
            CompiledPlan { gpu: gpu.clone(), bytes: plan.bytes.clone(), paged, variants: Default::default() };
        compiled.variant(true)?;
        Ok(compiled)
    }

    fn variant(&self, are_buffers_aligned: bool) -> Result<&(Dispatches, Vec<usize>)> {
        let (CompiledPlan { gpu, paged, .. }, slot) = (self, &self.variants[usize::from(are_buffers_aligned)]);
        if let Some(variant) = slot.get() {
            return Ok(variant);
        }
        let adapter = Adapter { are_buffers_aligned, ..gpu.0.limits.adapter };
        let (dispatches, scratch_bytes) =
            with_scratch(paged, adapter, |product| tuner::best_tile(gpu, product, adapter, &paged.bytes))?;
        let variant = (Dispatches::new(gpu, dispatches)?, scratch_bytes);
        Ok(slot.get_or_init(|| variant))
    }

    /// A copy of an input that is part of a larger buffer and lies across its pages, which the plan could not foresee.
    fn realigned(&self, (buffer, start): &(Buffer, usize), bytes: usize) -> Result<Option<Buffer>> {
        let page = self.gpu.0.limits.adapter.binding_bytes;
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
        unsafe { CompiledPlan::new(&self.gpu, &plan)?.run(&arguments)? };
        Ok(Some(buffers[1].0.clone()))
    }
}

impl Executable for CompiledPlan {
    unsafe fn run(&self, arguments: &Arguments) -> Result<()> {
        let page = self.gpu.0.limits.adapter.binding_bytes;
        let (dispatches, scratch_bytes) = self.variant(arguments.buffers.iter().all(|(_, start)| start % 16 == 0))?;
        let given = || arguments.buffers.iter().zip(&self.bytes);
        let copies = given().map(|(argument, &bytes)| self.realigned(argument, bytes)).collect::<Result<Vec<_>>>()?;
        let scratch = scratch_bytes.iter().map(|&bytes| self.gpu.allocate(bytes)).collect::<Result<Vec<_>>>()?;
        // Each with the byte at which its data starts.
        let mut bound_pages = Vec::<(&Page, usize)>::new();
        for (((buffer, start), &bytes), copy) in given().zip(&copies) {
            let (buffer, start) = copy.as_ref().map_or((buffer, *start), |copy| (copy, 0));
            let own = pages(buffer)[start / page..].iter().take(paging::page_sizes(bytes, page).count());
            bound_pages.extend(own.map(|own| (own, start % page)));
        }
        bound_pages.extend(scratch.iter().map(|buffer| (&pages(buffer)[0], 0)));

        dispatches.submit(&self.gpu, &bound_pages, arguments.scalars, arguments.overwrites)
    }
}
