//! Turns a plan's steps into WGSL compute shaders.
//!
//! Shaders need only core WGSL, and use 64-bit numbers, halves and subgroups where the adapter has them. Every buffer is made of
//! 32-bit words: narrower elements are packed into them, and 64-bit ones take two. Sizes and strides are written into
//! the text, while offsets, masks and constants come from a uniform buffer, so that plans which differ only in those
//! share their pipelines.

mod attention;
mod bindings;
mod contraction;
mod copies;
mod dispatch;
mod library;
mod nest;
mod quantized;
mod rows;
mod shader;
mod team;
mod tile;
mod transpose;
mod values;
mod work;

pub use contraction::TiledProduct;
pub use dispatch::{Dispatch, Grid, Word};
pub use tile::Tile;

use crate::error::Result;
use crate::kernel::{Kernel, Plan, Step};
use transpose::Transpose;

/// What shaders may count on.
#[derive(Clone, Copy, Debug)]
pub struct Adapter {
    pub has_int64: bool,
    /// Only with 64-bit integers, through which its bits are reached.
    pub has_float64: bool,
    pub has_float16: bool,
    pub has_subgroups: bool,
    /// Bytes in one storage binding.
    pub binding_bytes: usize,
    pub workgroup_bytes: i64,
    /// A software adapter's workgroup memory is ordinary memory, so a copy that is read only once is wasted there.
    pub is_software: bool,
    /// About how many invocations it runs at once.
    pub busy_invocations: i64,
    /// Whether the data of each buffer starts on a multiple of 16 bytes.
    pub are_buffers_aligned: bool,
}

impl Adapter {
    /// WebGPU does not tell this, so the adapter's kind stands in.
    pub const fn busy_invocations(is_discrete: bool, is_software: bool) -> i64 {
        match (is_discrete, is_software) {
            (true, _) => 1 << 15,
            (false, false) => 1 << 13,
            (false, true) => 1 << 10,
        }
    }
}

/// A plan's dispatches, in order.
pub struct Translation {
    pub dispatches: Vec<Dispatch>,
    /// The sizes of the buffers that it needs beside the plan's, which are numbered after those.
    pub scratch_bytes: Vec<usize>,
    first_scratch: usize,
    adapter: Adapter,
}

impl Translation {
    pub fn of(
        plan: &Plan,
        adapter: Adapter,
        choose_tile: impl Fn(&TiledProduct) -> Result<Tile>,
    ) -> Result<Translation> {
        let mut translation =
            Translation { dispatches: Vec::new(), scratch_bytes: Vec::new(), first_scratch: plan.bytes.len(), adapter };
        for step in &plan.steps {
            let first = translation.dispatches.len();
            match step {
                Step::Fused(kernel) if kernel.shape.contains(&0) => {}
                Step::Fused(kernel) => translation.dispatches.push(match TiledProduct::of(kernel) {
                    Some(contraction) => contraction.emit(choose_tile(&contraction)?, adapter)?,
                    None => loops(kernel, adapter)?,
                }),
                Step::Scan { op, input, output } => translation.scan(*op, *input, *output)?,
                Step::Sort { descending, gives_order: true, input, output, .. } => {
                    translation.argsort(*descending, *input, *output)?
                }
                Step::Sort { .. } => unreachable!("the target sorts no values"),
                Step::Scatter { op, table, indices, updates } => {
                    translation.scatter(*op, *table, *indices, *updates)?
                }
                Step::PackedProduct(step) => translation.dispatches.push(quantized::emit(step, adapter, &choose_tile)?),
                Step::Attention(step) => translation.attention(step)?,
            }
            // Attention's second dispatch only merges what its first has made.
            let end = if matches!(step, Step::Attention(step) if step.given().is_empty()) {
                first + 1
            } else {
                translation.dispatches.len()
            };
            translation.dispatches[first..end].iter_mut().for_each(|dispatch| dispatch.work = work::of_step(step));
        }
        Ok(translation)
    }

    fn scratch(&mut self, bytes: usize) -> usize {
        self.scratch_bytes.push(bytes);
        self.first_scratch + self.scratch_bytes.len() - 1
    }
}

/// A kernel without a product.
fn loops(kernel: &Kernel, adapter: Adapter) -> Result<Dispatch> {
    let (view, rank) = (kernel.heaviest(), kernel.shape.len());
    let kernel = kernel.clone().arranged(&view.by_stride(0..kernel.outer), &view.by_stride(kernel.outer..rank));
    let transpose = Transpose::of(&kernel, adapter).filter(|_| !adapter.is_software);
    transpose.map_or_else(|| nest::emit(&kernel, adapter), |transpose| transpose.emit(adapter))
}

/// How many parts of this size it takes to cover a length.
fn parts(len: i64, size: i64) -> i64 {
    (len + size - 1) / size
}

fn power_of_two(at_least: i64) -> i64 {
    (at_least.max(1) as u64).next_power_of_two() as i64
}
