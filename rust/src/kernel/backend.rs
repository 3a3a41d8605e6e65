//! What a device must do.

use super::Plan;
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::graph::UserShader;
use crate::storage::Buffer;
use std::ops::Range;

/// The ways in which a device wants its kernels cut.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// The most buffers that one kernel may read and write.
    pub max_buffers: usize,
    /// Whether a store may add into places that other elements add into too.
    pub overlapping_stores: bool,
    /// Whether a kernel may write one part of a buffer while it reads another.
    pub subdivides_buffers: bool,
    /// Whether it can sort values without finding their order, and fill only some places of a sorted row.
    pub sorts_values: bool,
    pub attention: AttentionSizes,
    /// Of a buffer that attention or a packed product reads or writes.
    pub max_step_bytes: i64,
    /// Whether a contraction may have a vector as a factor, and attention too few queries for tiles.
    pub streams_vectors: bool,
    /// The dtypes that a contraction may sum in.
    pub contracts: &'static [DType],
    /// Whether factors of bfloat16 are multiplied faster than those of float32, and so are worth storing.
    pub multiplies_bfloat16: bool,
    /// Whether a sum down long columns is done in two stages, so that each thread reads whole rows.
    pub splits_columns: bool,
    /// A long reduction with fewer results than this is done in two stages, to keep the device busy.
    pub min_reductions: i64,
    /// How many elements the first stage then takes at a time.
    pub reduction_chunk: i64,
    /// Likewise, a long contraction is split until it has about this many results.
    pub min_contraction_results: i64,
}

/// Whether a target that streams vectors does so for a matrix and vectors of these integer dtypes.
pub fn streams_bytes(dtypes: [DType; 2]) -> bool {
    matches!(dtypes, [DType::Int8 | DType::UInt8, DType::Int8 | DType::UInt8 | DType::Int16])
}

/// The sizes for which attention is one tiled step. For others it is composed of products and a softmax.
#[derive(Clone, Copy, Debug)]
pub struct AttentionSizes {
    /// In each matrix.
    pub min_queries: i64,
    /// In all matrices together.
    pub min_scores: i64,
    pub max_width: i64,
    pub max_keys: i64,
}

pub trait Backend: Send + Sync {
    fn target(&self) -> Target;
    /// The contents are unspecified.
    fn allocate(&self, bytes: usize) -> Result<Buffer>;
    fn upload(&self, data: &[u8]) -> Result<Buffer>;
    /// `into` has the buffer's length.
    fn download(&self, buffer: &Buffer, into: &mut [u8]) -> Result<()>;
    /// Whether [`resized`](Backend::resized) is cheap.
    fn resizes(&self) -> bool {
        false
    }
    /// A new buffer of this size, with those of this one's bytes and then zeros.
    fn resized(&self, _buffer: &Buffer, _taken: Range<usize>, _bytes: usize) -> Result<Buffer> {
        unreachable!("this back end does not resize")
    }
    fn compile(&self, plan: &Plan) -> Result<Box<dyn Executable>>;
    /// `bytes` has the size of each source, and then of each result. A run takes those as whole buffers.
    fn compile_shader(&self, shader: &UserShader, _bytes: &[usize]) -> Result<Box<dyn Executable>> {
        bail!(Unsupported, "{}: a shader runs only on WEBGPU", shader.name)
    }
    /// Waits for the work that has been started.
    fn wait(&self) -> Result<()> {
        Ok(())
    }
    /// What it would run for one step, as text.
    fn code(&self, plan: &Plan, step: usize) -> Result<String> {
        Ok(plan.steps[step].listing())
    }
}

/// Is called often during long work, which an error from it stops.
pub type Interrupt<'a> = &'a (dyn Fn() -> Result<()> + Sync);

pub const UNINTERRUPTED: Interrupt = &|| Ok(());

/// What differs between runs of one plan.
pub struct Arguments<'a> {
    /// One for each of the plan's buffers, with the byte at which its data starts.
    pub buffers: &'a [(Buffer, usize)],
    /// The lane bits of each scalar parameter.
    pub scalars: &'a [u64],
    /// Whether an input is changed in place, so that a run which has begun must not be reported as failed.
    pub overwrites: bool,
    pub interrupt: Interrupt<'a>,
}

pub trait Executable: Send + Sync {
    /// # Safety
    ///
    /// Each buffer must hold the bytes that the plan lists for it, from an aligned start, and nothing else may be using
    /// those that it writes.
    unsafe fn run(&self, arguments: &Arguments) -> Result<()>;
}
