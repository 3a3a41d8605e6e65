//! Opens a GPU, which must first give the right answers to two small kernels.

use super::device::Gpu;
use super::driver::Driver;
use super::queue::Queue;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::kernel::{Access, Arguments, Backend, Instr, Kernel, Plan, Step, Store, UNINTERRUPTED};
use crate::scalar::{BinaryOp, Lane};
use crate::storage::Device;
use crate::view::View;
use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;
use std::sync::Arc;

const ROWS: usize = 4;
const WIDTH: usize = 512;

impl Gpu {
    pub fn open(device: Device, driver: Arc<dyn Driver>) -> Result<Gpu> {
        let mut limits = driver.limits().usable();
        let queue = Arc::new(Queue::new(device, driver));

        let matrix: Vec<_> = (0..ROWS * WIDTH).map(|at| (at * at % 23) as f32 - 7.0).collect();
        let subnormals = [1, 2, 0x3ff, 0x8001].map(f16::from_bits);
        let results = run(&Gpu::new(queue.clone(), limits), &matrix, &subnormals)?;
        let rows = || matrix.chunks(WIDTH);
        let products = rows().flat_map(|a| rows().map(move |b| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>()));
        let (computed, widened) = results.split_at(results.len() - ROWS);
        ensure!(
            products.chain(rows().map(|row| row.iter().sum())).eq(computed.iter().copied()),
            Runtime,
            "{device} gave wrong answers in its self-test; update its driver, or run with DEV=CPU"
        );
        // An adapter may flush its own small halves to zero, and those are common among weights.
        limits.adapter.has_float16 &= widened == subnormals.map(f16::to_f32);
        Ok(Gpu::new(queue, limits))
    }
}

/// The matrix times its transpose, the sums of its rows, and the halves as `f32`.
fn run(gpu: &Gpu, matrix: &[f32], halves: &[f16; ROWS]) -> Result<Vec<f32>> {
    let (rows, width) = (ROWS as i64, WIDTH as i64);
    let access = |kernel: &Kernel, buffer, strides: &[i64], offset| Access {
        buffer,
        size: if buffer == 1 { 2 } else { 4 },
        view: View::new(kernel.shape.clone(), strides.into(), offset, None),
    };

    let mut products = Kernel { outer: 2, ..Kernel::over(&[rows, rows, width]) };
    let factors = [[width, 0, 1], [0, width, 1]].map(|strides| access(&products, 0, &strides, 0));
    let value = products.push(Instr::Product(factors, [DType::Float32; 2]), Lane::F32);
    products.stores.push(Store { access: access(&products, 2, &[rows, 1, 0], 0), value, accumulate: false });

    let mut sums = Kernel { outer: 1, ..Kernel::over(&[rows, width]) };
    let element = sums.load(access(&sums, 0, &[width, 1], 0), Lane::F32);
    let half = sums.load(access(&sums, 1, &[1, 0], 0), Lane::U32);
    for (instr, row) in
        [Instr::Reduce(BinaryOp::Add, element), Instr::Unpack(DType::Float16, half)].into_iter().zip(rows..)
    {
        let value = sums.push(instr, Lane::F32);
        sums.stores.push(Store { access: access(&sums, 2, &[1, 0], row * rows), value, accumulate: false });
    }

    let mut results = vec![0.0; (ROWS + 2) * ROWS];
    let buffers = [cast_slice(matrix), cast_slice(halves), cast_slice(&results)].map(|data| Ok((gpu.upload(data)?, 0)));
    let buffers = buffers.into_iter().collect::<Result<Vec<_>>>()?;
    let bytes = buffers.iter().map(|(buffer, _)| buffer.bytes()).collect();
    let plan = Plan { bytes, inputs: 2, steps: vec![Step::Fused(products), Step::Fused(sums)] };
    let arguments = Arguments { buffers: &buffers, scalars: &[], overwrites: false, interrupt: UNINTERRUPTED };
    // SAFETY: the plan has the buffers' own sizes, and nothing else has them.
    unsafe { gpu.compile(&plan)?.run(&arguments)? };
    gpu.download(&buffers[2].0, cast_slice_mut(&mut results))?;
    Ok(results)
}
