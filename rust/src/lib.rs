//! A lazy tensor library. Operations build a graph, which is fused into kernels when a value is read, and run on a
//! SIMD interpreter or as WGSL on a GPU.
//!
//! The modules are the compiler's stages, and each uses only those listed before it.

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

#[cfg(feature = "python")]
mod python;
