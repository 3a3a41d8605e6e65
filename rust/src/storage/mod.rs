//! Device names, and buffers whose memory only their back end understands.

mod device;
mod host;
mod pool;

pub use device::{Device, DeviceKind, Placement};
pub use host::HostMemory;
pub use pool::Pool;

use std::any::Any;
use std::sync::Arc;

/// Bytes on a device. A buffer is written once, by the plan that allocates it, and only read afterwards.
#[derive(Clone)]
pub struct Buffer {
    device: Device,
    bytes: usize,
    memory: Arc<dyn Any + Send + Sync>,
}

impl Buffer {
    pub fn new(device: Device, bytes: usize, memory: impl Any + Send + Sync) -> Buffer {
        Buffer { device, bytes, memory: Arc::new(memory) }
    }

    pub fn device(&self) -> Device {
        self.device
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The back end's own handle. Plans never mix devices, so another type here is a bug.
    pub fn memory<T: Any>(&self) -> &T {
        self.memory.downcast_ref().expect("a buffer reached another device's back end")
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Buffer) -> bool {
        Arc::ptr_eq(&self.memory, &other.memory)
    }
}

impl Eq for Buffer {}

impl std::hash::Hash for Buffer {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.memory).cast::<()>().hash(state);
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "<{} bytes on {}>", self.bytes, self.device)
    }
}
