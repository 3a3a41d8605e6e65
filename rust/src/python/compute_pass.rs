//! Records a pass's dispatches by calling wgpu-native, since each call through wgpu-py costs microseconds.

use pyo3::prelude::*;
use std::ffi::c_void;

type Object = *mut c_void;

/// A pipeline, a bind group and the sizes of a grid. The objects are the addresses of wgpu-native's own.
pub(super) type RawCall = (usize, usize, [u32; 3]);

/// The dispatches of one pass. They must be encoded before the driver's `submit` returns.
#[pyclass(frozen, module = "rgtensor._native")]
pub(super) struct Calls(pub Vec<RawCall>);

#[pymethods]
impl Calls {
    /// The pipeline and the grid of each.
    fn listed(&self) -> Vec<(usize, [u32; 3])> {
        self.0.iter().map(|call| (call.0, call.2)).collect()
    }

    /// Takes the addresses of an open compute pass, and of the three functions of `webgpu.h` that are called on it.
    fn encode(&self, compute: usize, functions: [usize; 3]) {
        // SAFETY: these are the signatures in `webgpu.h`. The back end holds each object until `submit` returns.
        unsafe {
            let set_pipeline: unsafe extern "C" fn(Object, Object) = std::mem::transmute(functions[0]);
            let set_bind_group: unsafe extern "C" fn(Object, u32, Object, usize, *const u32) =
                std::mem::transmute(functions[1]);
            let dispatch: unsafe extern "C" fn(Object, u32, u32, u32) = std::mem::transmute(functions[2]);
            let (compute, mut current) = (compute as Object, 0);
            for &(pipeline, bind_group, [x, y, z]) in &self.0 {
                if std::mem::replace(&mut current, pipeline) != pipeline {
                    set_pipeline(compute, pipeline as Object);
                }
                set_bind_group(compute, 0, bind_group as Object, 0, [].as_ptr());
                dispatch(compute, x, y, z);
            }
        }
    }
}
