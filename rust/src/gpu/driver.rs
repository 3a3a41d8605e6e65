//! The little that the GPU back end needs from a WebGPU implementation.

use crate::dtype::DType;
use crate::error::Result;
use crate::kernel::{AttentionSizes, Target};
use crate::wgsl::Adapter;
use std::any::Any;
use std::sync::Arc;

/// One of the driver's own objects.
pub type Handle = Arc<dyn Any + Send + Sync>;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Storage buffers in one shader.
    pub bindings: usize,
    /// A discrete GPU refuses what it has no room for. The others use the host's memory, which may be overcommitted.
    pub is_discrete: bool,
    pub adapter: Adapter,
}

impl Limits {
    /// What WebGPU promises on any adapter.
    pub const DEFAULT: Limits = Limits {
        bindings: 8,
        is_discrete: false,
        adapter: Adapter {
            has_int64: false,
            has_float64: false,
            has_float16: false,
            has_subgroups: false,
            binding_bytes: 128 << 20,
            workgroup_bytes: 16 << 10,
            is_software: false,
            busy_invocations: Adapter::busy_invocations(false, false),
            are_buffers_aligned: true,
        },
    };

    pub fn target(self) -> Target {
        Target {
            max_buffers: self.bindings,
            overlapping_stores: false,
            subdivides_buffers: false,
            sorts_values: false,
            // A workgroup has room for 32 queries or more, and their results in registers. It may loop over all keys.
            attention: AttentionSizes { min_queries: 16, min_scores: 1 << 18, max_width: 128, max_keys: 1 << 15 },
            max_step_bytes: self.adapter.binding_bytes as i64,
            streams_vectors: false,
            // Emulated arithmetic is so slow that tiles would save nothing.
            contracts: &[DType::Float32, DType::Float64][..1 + usize::from(self.adapter.has_float64)],
            multiplies_bfloat16: false,
            splits_columns: false,
            min_reductions: 256,
            reduction_chunk: 2048,
            min_contraction_results: self.adapter.busy_invocations * if self.is_discrete { 32 } else { 8 },
        }
    }

    /// The part of them that the back end can use. Shaders count bytes and elements in 32 bits.
    pub(super) fn usable(self) -> Limits {
        let binding_bytes = self.adapter.binding_bytes.min((1 << 31) - 1) / 256 * 256;
        Limits { adapter: Adapter { binding_bytes, ..self.adapter }, bindings: self.bindings.min(16), ..self }
    }

    /// Windows resets a GPU that spends two seconds on one submit, and macOS has a watchdog too. This many
    /// multiply-adds take half a second at 140 billion a second on a discrete GPU, or 35 billion on an integrated one.
    pub fn work_in_a_submit(self) -> f64 {
        (self.adapter.busy_invocations << 21) as f64
    }

    /// Bytes in all buffers together.
    pub(super) fn memory_bytes(self) -> usize {
        if self.is_discrete { 1 << 40 } else { crate::storage::host_bytes() }
    }
}

/// Keeps, for one adapter, the seconds that each tile took on each matrix product. Both are named by text.
pub trait Tuning {
    fn recall(&self, product: &str) -> Result<Vec<(String, f64)>>;
    fn record(&self, product: &str, timings: &[(String, f64)]) -> Result<()>;
}

pub struct Call<'a> {
    pub pipeline: &'a Handle,
    pub bind_group: Handle,
    pub groups: [u32; 3],
}

/// One device and its queue. Sizes are never zero, and are multiples of 4.
pub trait Driver: Send + Sync {
    fn limits(&self) -> Limits;
    /// A storage buffer that can be copied to and from, or a uniform buffer.
    fn create_buffer(&self, bytes: usize, is_uniform: bool) -> Result<Handle>;
    /// Frees a buffer's memory once the work already submitted is done, though bind groups may still name it.
    fn destroy_buffer(&self, buffer: &Handle);
    fn write(&self, buffer: &Handle, offset: usize, data: &[u8]) -> Result<()>;
    /// Waits for the work submitted so far. `into` may have any length but zero.
    fn read(&self, buffer: &Handle, offset: usize, into: &mut [u8]) -> Result<()>;
    /// Binding 0 is uniform, and the storage bindings that follow are writable or not as listed.
    fn create_pipeline(&self, source: &str, writable: &[bool]) -> Result<Handle>;
    /// Each binding has a buffer, with the offset and size of the part to bind.
    fn create_bind_group(&self, pipeline: &Handle, bindings: &[(&Handle, usize, usize)]) -> Result<Handle>;
    /// Writes the parameters and submits each pass by itself, with no other thread's in between. If it
    /// `overwrites` data, then an error must mean that nothing was submitted.
    fn submit(&self, params: (&Handle, &[u8]), passes: &[Vec<Call>], overwrites: bool) -> Result<()>;
    /// Waits for the writes and the work submitted so far.
    fn wait(&self) -> Result<()>;
    /// With none, nothing is tuned.
    fn tuning(&self) -> Option<&dyn Tuning> {
        None
    }
}
