//! The WebGPU back end: pools buffers, caches pipelines and bind groups, and submits each run in as few passes as is safe.

mod backend;
mod compiled;
mod device;
mod dispatches;
mod driver;
mod opening;
mod paging;
mod queue;
mod tuner;
mod user;
#[cfg(feature = "wgpu")]
mod wgpu_driver;

pub use compiled::dispatches_of;
pub use device::Gpu;
pub use driver::{Call, Driver, Handle, Limits, Tuning};
pub use paging::page_sizes;
#[cfg(feature = "wgpu")]
pub use wgpu_driver::WgpuDriver;
