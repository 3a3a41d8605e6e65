//! Runs a user's own shader.

use super::device::{Gpu, pages};
use super::dispatches::Dispatches;
use crate::error::{Result, ensure};
use crate::graph::UserShader;
use crate::kernel::{Arguments, Executable, Kernel, Plan, Step};
use crate::scalar::Lane;
use crate::wgsl::{Dispatch, Grid, Translation, Word};

pub(super) struct CompiledShader {
    gpu: Gpu,
    dispatches: Dispatches,
}

impl CompiledShader {
    /// `bytes` has the size of each source, and then of each result.
    pub fn new(gpu: &Gpu, shader: &UserShader, bytes: &[usize]) -> Result<CompiledShader> {
        let (limits, name, inputs) = (gpu.0.limits, &shader.name, bytes.len() - shader.results.len());
        let (count, most) = (bytes.len(), limits.bindings);
        ensure!(count <= most, Value, "{name}: it has {count} inputs and outputs, and this device binds {most}");
        let most = limits.adapter.binding_bytes;
        for &size in bytes {
            ensure!(size > 0 && size % 4 == 0, Value, "{name}: a shader cannot be given an array of {size} bytes");
            ensure!(size <= most, Value, "{name}: an array has {size} bytes, and this device binds up to {most}");
        }
        let clear = |result: usize| Step::Fused(Kernel::zeros(result, Lane::U32, bytes[result] as i64 / 4));
        let clearing = Plan { bytes: bytes.into(), inputs, steps: (inputs..count).map(clear).collect() };
        let mut dispatches =
            Translation::of(&clearing, limits.adapter, |_| unreachable!("it has no product"))?.dispatches;
        dispatches.push(Dispatch {
            source: shader.source.clone(),
            buffers: (0..count).map(|buffer| (buffer, buffer >= inputs)).collect(),
            words: vec![Word::Fixed(0)],
            grid: Grid::Given(shader.workgroups),
            work: 0.0,
        });
        Ok(CompiledShader { gpu: gpu.clone(), dispatches: Dispatches::new(gpu, dispatches)?.binding_only(bytes) })
    }
}

impl Executable for CompiledShader {
    unsafe fn run(&self, arguments: &Arguments) -> Result<()> {
        let bound: Vec<_> = arguments.buffers.iter().map(|(buffer, _)| (&pages(buffer)[0], 0)).collect();
        self.dispatches.submit(&self.gpu, &bound, &[], false)
    }
}
