//! What the runtime asks of a GPU.

use super::device::{Gpu, pages};
use super::{compiled, paging, tuner, user};
use crate::error::Result;
use crate::graph::UserShader;
use crate::kernel::{Backend, Executable, Plan, Target};
use crate::storage::Buffer;

/// Bounds the staging memory of one read or write.
const TRANSFER_BYTES: usize = 16 << 20;

impl Backend for Gpu {
    fn target(&self) -> Target {
        self.0.limits.target()
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.lease(bytes, paging::page_sizes(bytes, self.0.limits.adapter.binding_bytes))
    }

    fn upload(&self, data: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(data.len())?;
        for (page, data) in pages(&buffer).iter().zip(data.chunks(self.0.limits.adapter.binding_bytes)) {
            let write = |offset, data| self.making_room(|| self.0.queue.write(&page.handle, offset, data));
            let ((words, rest), mut last_word) = (data.as_chunks::<4>(), [0; 4]);
            last_word[..rest.len()].copy_from_slice(rest);
            for (offset, part) in (0..).step_by(TRANSFER_BYTES).zip(words.as_flattened().chunks(TRANSFER_BYTES)) {
                write(offset, part)?;
            }
            if !rest.is_empty() {
                write(4 * words.len(), &last_word)?;
            }
        }
        Ok(buffer)
    }

    fn download(&self, buffer: &Buffer, into: &mut [u8]) -> Result<()> {
        for (page, into) in pages(buffer).iter().zip(into.chunks_mut(self.0.limits.adapter.binding_bytes)) {
            for (offset, part) in (0..).step_by(TRANSFER_BYTES).zip(into.chunks_mut(TRANSFER_BYTES)) {
                self.making_room(|| self.0.queue.read(&page.handle, offset, part))?;
            }
        }
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        self.0.queue.wait()
    }

    fn code(&self, plan: &Plan, step: usize) -> Result<String> {
        let (paged, adapter) =
            (paging::paged(&plan.only_step(step).0, self.0.limits.adapter.binding_bytes)?, self.0.limits.adapter);
        let translation = crate::wgsl::Translation::of(&paged, adapter, |product| {
            tuner::best_tile(self, product, adapter, &paged.bytes)
        })?;
        Ok(translation.dispatches.into_iter().map(|dispatch| dispatch.source).collect::<Vec<_>>().join("\n"))
    }

    fn compile_shader(&self, shader: &UserShader, bytes: &[usize]) -> Result<Box<dyn Executable>> {
        Ok(Box::new(user::CompiledShader::new(self, shader, bytes)?))
    }

    fn compile(&self, plan: &Plan) -> Result<Box<dyn Executable>> {
        // Paging takes time in proportion to the buffers, so those that cannot exist are refused first.
        plan.bytes[plan.inputs..].iter().try_for_each(|&bytes| self.check_room(bytes))?;
        Ok(Box::new(compiled::CompiledPlan::new(self, plan)?))
    }
}
