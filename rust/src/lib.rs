//! A lazy tensor library. Operations build a graph, which is fused into kernels when a value is read, and run on a
//! SIMD interpreter or as WGSL on a GPU.
//!
//! [`Tensor`] is the way in, and [`Program`] runs what Python has exported. [`graph`], [`rewrite`] and [`view`]
//! open up what they are made of.

// Mutable tensors, jit, exporting and the reports have no Rust API, and serve Python alone.
#![cfg_attr(not(feature = "python"), allow(dead_code, unused_imports))]

// The compiler's stages. Each uses only those before it.
mod error;

mod dtype;

pub mod scalar;

pub mod sym;

mod storage;

pub mod view;

pub mod graph;

pub mod rewrite;

mod ops;

mod autodiff;

mod transform;

mod function;

mod kernel;

mod schedule;

mod cpu;

mod wgsl;

mod gpu;

mod runtime;

mod files;

mod tensor;

mod program;

mod api;

pub use api::{Convolution, Element, Index, Indices, Operand, Program, Tensor, load_safetensors, save_safetensors};
/// For the crate's own benchmarks, and not supported.
#[doc(hidden)]
pub use cpu::{Isa, thread_count};
pub use dtype::DType;
pub use error::{Error, Result};
pub use program::Port;
pub use storage::{Buffer, Device, DeviceKind, Placement};
#[cfg(feature = "wgpu")]
pub use wgpu;

/// Lets tensors live on an application's own device, and gives the name for that.
#[cfg(feature = "wgpu")]
pub fn use_wgpu_device(device: wgpu::Device, queue: wgpu::Queue) -> Result<Device> {
    runtime::adopt_gpu(std::sync::Arc::new(gpu::WgpuDriver::new(device, queue)))
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct Manual;

#[cfg(feature = "python")]
mod python;
