//! The CPU back end. Kernels run a tile at a time, as generated machine code or in a SIMD interpreter, with threads
//! across tiles. Contractions run on a register-tiled GEMM.

mod ahead;
mod attention;
mod blocks;
mod compile;
mod contraction;
pub mod direct;
mod functions;
mod gather;
mod grid;
mod interpreter;
mod isa;
mod join;
mod layout;
pub mod library;
#[cfg_attr(not(target_arch = "x86_64"), path = "no_machine.rs")]
mod machine;
mod math;
mod nest;
mod program;
mod quantized;
mod reduce;
mod scan;
mod scatter;
mod sort;
mod threads;
mod transfer;
mod vector;

pub use isa::Isa;
pub use threads::thread_count;

use crate::dtype::DType;
use crate::error::Result;
use crate::kernel::{
    Arguments, AttentionResults, AttentionSizes, Backend, Executable, Kernel, Plan, Step, Target, UNINTERRUPTED,
};
use crate::storage::{Buffer, Device, HostMemory};
use attention::{AttentionGradients, StreamedAttention, TiledAttention};
use contraction::{Gemm, Winograd};
use join::Join;
use nest::Nest;
use program::Cursor;
use quantized::PackedGemm;
use rustc_hash::FxHashMap;

pub struct Cpu(Device);

impl Cpu {
    pub fn new(device: Device) -> Result<Cpu> {
        Isa::check_environment()?;
        nest::check_environment()?;
        threads::check_environment()?;
        Ok(Cpu(device))
    }

    pub const TARGET: Target = Target {
        max_buffers: 32,
        overlapping_stores: true,
        subdivides_buffers: true,
        sorts_values: true,
        // It has a query in each lane of its vectors, so it needs several.
        attention: AttentionSizes { min_queries: 8, min_scores: 1, max_width: i64::MAX, max_keys: i64::MAX },
        max_step_bytes: i64::MAX,
        streams_vectors: true,
        contracts: &[DType::Float32, DType::Float64, DType::Int32, DType::UInt32, DType::Int64, DType::UInt64],
        multiplies_bfloat16: false,
        splits_columns: true,
        min_reductions: 8,
        reduction_chunk: 1 << 14,
        min_contraction_results: 1 << 16,
    };
}

fn data(buffer: &Buffer) -> *mut u8 {
    buffer.memory::<HostMemory>().as_ptr()
}

impl Backend for Cpu {
    fn target(&self) -> Target {
        Target { multiplies_bfloat16: contraction::multiplies_bfloat16(), ..Cpu::TARGET }
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Ok(Buffer::new(self.0, bytes, HostMemory::new(bytes)?))
    }

    fn upload(&self, from: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(from.len())?;
        // SAFETY: the buffer is new, and of this length.
        unsafe { data(&buffer).copy_from_nonoverlapping(from.as_ptr(), from.len()) };
        Ok(buffer)
    }

    fn download(&self, buffer: &Buffer, into: &mut [u8]) -> Result<()> {
        assert_eq!(buffer.bytes(), into.len());
        // SAFETY: the lengths are equal, and nothing writes a buffer once it has been shared.
        unsafe { data(buffer).copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    fn resizes(&self) -> bool {
        true
    }

    fn resized(&self, buffer: &Buffer, taken: std::ops::Range<usize>, bytes: usize) -> Result<Buffer> {
        assert!(taken.end <= buffer.bytes() && taken.len() <= bytes);
        let resized = self.allocate(bytes)?;
        // SAFETY: the range lies within both, and the second is new.
        unsafe {
            data(&resized).copy_from_nonoverlapping(data(buffer).add(taken.start), taken.len());
            data(&resized).add(taken.len()).write_bytes(0, bytes - taken.len());
        }
        Ok(resized)
    }

    fn compile(&self, plan: &Plan) -> Result<Box<dyn Executable>> {
        // A model's layers give the same kernels again and again.
        let (mut repeats, form) = (FxHashMap::default(), |kernel: &Kernel| (kernel.shape.clone(), kernel.values.len()));
        for step in &plan.steps {
            if let Step::Fused(kernel) = step {
                *repeats.entry(form(kernel)).or_insert(0) += 1;
            }
        }
        let compile = |steps: &[Step]| match &steps[0] {
            Step::PackedProduct(_) => Some(CompiledStep::Packed(PackedGemm::new(steps).into())),
            _ if steps.len() > 1 => Some(CompiledStep::Join(Join::new(steps))),
            Step::Fused(kernel) if kernel.shape.contains(&0) => None,
            Step::Fused(kernel) if kernel.product().is_some() => Some(CompiledStep::contraction(kernel)),
            Step::Fused(kernel) => {
                Some(CompiledStep::Nest(Nest::repeated(kernel.clone(), repeats[&form(kernel)]).into()))
            }
            Step::Attention(step) => Some(match step.results {
                AttentionResults::Mixed { output, softmaxes } => match step.streamed {
                    Some(dtypes) => {
                        CompiledStep::StreamedAttention(StreamedAttention::new(step, output, dtypes).into())
                    }
                    None => CompiledStep::Attention(TiledAttention::new(step, output, softmaxes).into()),
                },
                AttentionResults::Gradients { ref given, outputs } => {
                    CompiledStep::AttentionGradients(AttentionGradients::new(step, given, outputs).into())
                }
            }),
            step => Some(CompiledStep::Rows(step.clone())),
        };
        let writes_input = |step: &Step| step.written().iter().any(|&buffer| buffer < plan.inputs);
        let (stoppable, committed) =
            plan.steps.split_at(plan.steps.iter().position(writes_input).unwrap_or(plan.steps.len()));
        // Weights that are not inputs may give their memory to the next step's results.
        let go_together = |a: &Step, b: &Step| match a.as_packed().zip(b.as_packed()) {
            Some((a, b)) => a.goes_with(b) && a.weights < plan.inputs,
            None => join::go_together(a, b),
        };
        let [stoppable, committed] =
            [stoppable, committed].map(|steps| steps.chunk_by(go_together).filter_map(compile).collect());
        Ok(Box::new(Steps { stoppable, committed }))
    }
}

enum CompiledStep {
    Nest(Box<Nest>),
    Join(Join),
    Gemm(Box<Gemm>),
    Winograd(Box<Winograd>),
    Attention(Box<TiledAttention>),
    StreamedAttention(Box<StreamedAttention>),
    Packed(Box<PackedGemm>),
    AttentionGradients(Box<AttentionGradients>),
    Rows(Step),
}

impl CompiledStep {
    fn contraction(kernel: &Kernel) -> CompiledStep {
        let winograd = Winograd::new(kernel).map(|convolution| CompiledStep::Winograd(convolution.into()));
        let special = winograd.or_else(|| contraction::as_nest(kernel).map(|nest| CompiledStep::Nest(nest.into())));
        special.unwrap_or_else(|| CompiledStep::Gemm(Gemm::new(kernel.clone()).into()))
    }

    /// # Safety
    ///
    /// `buffers` must be the addresses of buffers of the planned sizes.
    unsafe fn run(&self, buffers: &[usize], arguments: &Arguments) -> Result<()> {
        // SAFETY: the scheduler's views stay within the sizes that the plan lists.
        unsafe {
            match self {
                CompiledStep::Nest(nest) => nest.run(&Cursor::starts(&nest.cursors, buffers), arguments)?,
                CompiledStep::Join(join) => join.run(buffers, arguments)?,
                CompiledStep::Gemm(contraction) => contraction.run(buffers, arguments)?,
                CompiledStep::Winograd(convolution) => convolution.run(buffers, arguments)?,
                CompiledStep::Attention(attention) => attention.run(buffers, arguments.interrupt)?,
                CompiledStep::StreamedAttention(attention) => attention.run(buffers, arguments.interrupt)?,
                CompiledStep::Packed(product) => product.run(buffers, arguments.interrupt)?,
                CompiledStep::AttentionGradients(gradients) => gradients.run(buffers, arguments.interrupt)?,
                &CompiledStep::Rows(Step::Scan { op, input, output }) => {
                    scan::run(op, input, buffers[input.buffer], buffers[output])
                }
                &CompiledStep::Rows(Step::Sort { descending, gives_order, ref places, input, output }) => sort::run(
                    input,
                    (descending, gives_order),
                    places.as_deref(),
                    [buffers[input.buffer], buffers[output]],
                    arguments.interrupt,
                )?,
                &CompiledStep::Rows(Step::Scatter { op, table, indices, updates }) => {
                    scatter::run(op, table, indices, [table.buffer, indices.buffer, updates].map(|id| buffers[id]))
                }
                CompiledStep::Rows(Step::Fused(_) | Step::Attention(_) | Step::PackedProduct(_)) => {
                    unreachable!("these are compiled")
                }
            }
        }
        Ok(())
    }
}

struct Steps {
    stoppable: Vec<CompiledStep>,
    /// From the first that changes an input. Stopping among these would leave a tensor half written.
    committed: Vec<CompiledStep>,
}

impl Executable for Steps {
    unsafe fn run(&self, arguments: &Arguments) -> Result<()> {
        // Addresses are integers, so that threads can share them and a masked view can start outside its buffer.
        let buffers: Vec<_> = arguments.buffers.iter().map(|(buffer, start)| data(buffer) as usize + start).collect();
        for (steps, interrupt) in [(&self.stoppable, arguments.interrupt), (&self.committed, UNINTERRUPTED)] {
            for step in steps {
                interrupt()?;
                // SAFETY: the caller vouches for the buffers.
                unsafe { step.run(&buffers, &Arguments { interrupt, ..*arguments })? };
            }
        }
        Ok(())
    }
}
