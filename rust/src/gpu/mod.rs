//! The WebGPU back end: pools buffers, caches pipelines and bind groups, and submits each run as one pass.

mod backend;
mod device;
mod dispatches;
mod driver;
mod paging;
mod pass;
mod tuner;
#[cfg(feature = "wgpu")]
mod wgpu_driver;

pub use device::Gpu;
pub use driver::{Call, Driver, Handle, Limits, Tuning};
#[cfg(feature = "wgpu")]
pub use wgpu_driver::WgpuDriver;
