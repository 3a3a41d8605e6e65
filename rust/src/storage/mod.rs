//! Device names, and buffers whose memory only their back end understands.

mod device;
mod expiry;
mod host;
#[cfg_attr(not(target_os = "linux"), path = "no_mapping.rs")]
mod mapping;
mod pool;
mod shards;
mod usage;

pub use device::{Device, DeviceKind, Placement};
pub use host::{HostMemory, host_bytes};
pub use mapping::MappedFile;
pub use pool::Pool;
pub use usage::{live_bytes, live_bytes_by_device};

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// Bytes on a device. A buffer is written once, by the plan that allocates it, and only read afterwards. A write in
/// place makes a successor with the same memory.
#[derive(Clone)]
pub struct Buffer {
    device: Device,
    contents: Arc<Contents>,
}

struct Contents {
    allocation: Arc<Allocation<dyn Any + Send + Sync>>,
    /// How many of its bytes, from the first, are the buffer's.
    bytes: usize,
    is_overwritten: AtomicBool,
}

struct Allocation<M: ?Sized> {
    /// Its share of the live bytes, which is none if it only holds other buffers.
    counted: usize,
    device_total: &'static AtomicUsize,
    /// Whether the memory is a file's, and so must never be written.
    is_mapped: bool,
    /// Whether another library can reach the memory.
    is_shared: AtomicBool,
    memory: M,
}

impl<M: ?Sized> Drop for Allocation<M> {
    fn drop(&mut self) {
        self.device_total.fetch_sub(self.counted, Relaxed);
    }
}

impl Buffer {
    pub(crate) fn new(device: Device, bytes: usize, memory: impl Any + Send + Sync) -> Buffer {
        Buffer::counting(device, bytes, bytes, false, memory)
    }

    pub(crate) fn mapped(device: Device, bytes: usize, memory: HostMemory) -> Buffer {
        Buffer::counting(device, bytes, bytes, true, memory)
    }

    fn counting(
        device: Device,
        bytes: usize,
        counted: usize,
        is_mapped: bool,
        memory: impl Any + Send + Sync,
    ) -> Buffer {
        let device_total = usage::total_on(device);
        device_total.fetch_add(counted, Relaxed);
        let allocation = Arc::new(Allocation { counted, device_total, is_mapped, is_shared: false.into(), memory });
        Buffer { device, contents: Arc::new(Contents { allocation, bytes, is_overwritten: false.into() }) }
    }

    pub(crate) fn handles(&self) -> usize {
        Arc::strong_count(&self.contents)
    }

    pub(crate) fn is_unique(&self) -> bool {
        self.handles() == 1 && !self.is_overwritten() && !self.is_shared() && !self.is_mapped()
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.contents.allocation.is_mapped
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.contents.allocation.is_shared.load(Relaxed)
    }

    /// From now on another library may read and write the memory, so it is never changed in place.
    pub(crate) fn share(&self) {
        self.contents.allocation.is_shared.store(true, Relaxed);
    }

    pub(crate) fn is_overwritten(&self) -> bool {
        self.contents.is_overwritten.load(Relaxed)
    }

    /// The buffer for what its memory holds after a write in place.
    pub(crate) fn successor(&self) -> Buffer {
        self.contents.is_overwritten.store(true, Relaxed);
        self.clone().prefix(self.bytes())
    }

    /// The buffer for its first bytes, which takes its place.
    pub(crate) fn prefix(self, bytes: usize) -> Buffer {
        let contents = Contents { allocation: self.contents.allocation.clone(), bytes, is_overwritten: false.into() };
        Buffer { device: self.device, contents: Arc::new(contents) }
    }

    pub fn device(&self) -> Device {
        self.device
    }

    pub fn bytes(&self) -> usize {
        self.contents.bytes
    }

    /// The back end's own handle. Plans never mix devices, so another type here is a bug.
    pub(crate) fn memory<T: Any>(&self) -> &T {
        self.contents.allocation.memory.downcast_ref().expect("a buffer reached another device's back end")
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Buffer) -> bool {
        Arc::ptr_eq(&self.contents, &other.contents)
    }
}

impl Eq for Buffer {}

impl std::hash::Hash for Buffer {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.contents).hash(state);
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "<{} bytes on {}>", self.bytes(), self.device)
    }
}
