//! What the runtime asks of a GPU.

use super::device::{Gpu, Lease, Page, pages};
use super::{paging, pass, tuner};
use crate::error::Result;
use crate::kernel::{AttentionSizes, Backend, Executable, Plan, Target};
use crate::storage::{Buffer, Pool};
use smallvec::SmallVec;
use std::sync::atomic::Ordering::Relaxed;

impl Backend for Gpu {
    fn target(&self) -> Target {
        let max_buffers = self.0.limits.bindings;
        Target {
            max_buffers,
            overlapping_stores: false,
            subdivides_buffers: false,
            sorts_values: false,
            // An invocation holds a query and its result, and loops over all the keys.
            attention: AttentionSizes {
                min_queries: 32,
                min_scores: 1 << 18,
                max_width: 128,
                max_keys: 1 << 15,
                max_bytes: self.0.limits.binding_bytes as i64,
            },
            streams_vectors: false,
            min_reductions: 256,
            reduction_chunk: 2048,
            min_contraction_results: 8 * self.0.limits.adapter.busy_invocations,
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.check_room(bytes)?;
        let (mut lease, page) = (Lease(SmallVec::new(), self.clone()), self.0.limits.binding_bytes);
        for size in paging::page_sizes(bytes, page) {
            let capacity = Pool::<Page>::capacity_for(size).unwrap_or(page).min(page);
            lease.0.push(self.0.pool.take(capacity).map_or_else(|| self.new_page(capacity), Ok)?);
            self.0.leased_bytes.fetch_add(capacity, Relaxed);
        }
        Ok(Buffer::new(self.0.device, bytes, lease))
    }

    fn upload(&self, data: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(data.len())?;
        for (page, data) in pages(&buffer).iter().zip(data.chunks(self.0.limits.binding_bytes)) {
            let ((words, rest), mut last_word) = (data.as_chunks::<4>(), [0; 4]);
            last_word[..rest.len()].copy_from_slice(rest);
            if !words.is_empty() {
                self.driver()?.write(&page.handle, 0, words.as_flattened())?;
            }
            if !rest.is_empty() {
                self.driver()?.write(&page.handle, 4 * words.len(), &last_word)?;
            }
        }
        Ok(buffer)
    }

    fn download(&self, buffer: &Buffer, into: &mut [u8]) -> Result<()> {
        // A read waits for the queue.
        self.0.queued_passes.store(0, Relaxed);
        let mut parts = pages(buffer).iter().zip(into.chunks_mut(self.0.limits.binding_bytes));
        parts.try_for_each(|(page, part)| self.driver()?.read(&page.handle, part))
    }

    fn wait(&self) -> Result<()> {
        self.0.queued_passes.store(0, Relaxed);
        self.driver()?.wait()
    }

    fn code(&self, plan: &Plan, step: usize) -> Result<String> {
        let (paged, adapter) =
            (paging::paged(&plan.only_step(step).0, self.0.limits.binding_bytes)?, self.0.limits.adapter);
        let program = crate::wgsl::Program::of(&paged, adapter, |product| {
            tuner::best_tile(self, product, adapter, &paged.bytes)
        })?;
        Ok(program.dispatches.into_iter().map(|dispatch| dispatch.source).collect::<Vec<_>>().join("\n"))
    }

    fn compile(&self, plan: &Plan) -> Result<Box<dyn Executable>> {
        // Paging takes time in proportion to the buffers, so those that cannot exist are refused first.
        plan.bytes[plan.inputs..].iter().try_for_each(|&bytes| self.check_room(bytes))?;
        Ok(Box::new(pass::Pass::new(self, plan)?))
    }
}
