//! A lazy tensor library. Operations build a graph, which is fused into kernels when a value is read, and run on a
//! SIMD interpreter or as WGSL on a GPU.
//!
//! [`Tensor`] is the way in. The modules are the compiler's stages, and each uses only those listed before it.

pub mod error;

pub mod dtype;

pub mod scalar;

pub mod sym;

pub mod storage;

pub mod view;

pub mod graph;

pub mod rewrite;

pub mod ops;

pub mod autodiff;

pub mod transform;

pub mod kernel;

pub mod schedule;

pub mod cpu;

pub mod wgsl;

pub mod gpu;

pub mod runtime;

pub mod tensor;

mod api;

pub use api::{Element, Operand, Tensor};
pub use dtype::DType;
pub use error::{Error, Result};
pub use storage::Device;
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
