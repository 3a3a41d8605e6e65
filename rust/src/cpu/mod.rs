//! The CPU back end. Kernels run a tile at a time, as generated machine code or in a SIMD interpreter, with threads
//! across tiles. Contractions run on a register-tiled GEMM.

mod ahead;
mod attention;
mod contraction;
mod cursor;
pub mod direct;
mod grid;
mod interpreter;
mod isa;
mod join;
pub mod library;
#[cfg_attr(not(target_arch = "x86_64"), path = "no_machine.rs")]
mod machine;
mod math;
mod mul_add;
mod nest;
mod quantized;
mod reducers;
mod scan;
mod scatter;
mod scratch;
mod sort;
mod steps;
mod threads;
mod transfer;
mod vector;

pub use isa::Isa;
pub use threads::thread_count;

use crate::dtype::DType;
use crate::error::Result;
use crate::kernel::{AttentionSizes, Backend, Executable, Plan, Target};
use crate::storage::{Buffer, Device, HostMemory};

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
        Ok(Box::new(steps::Steps::new(plan)))
    }
}
