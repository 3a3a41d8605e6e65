//! One GPU: its pool of buffers, its caches of pipelines and bind groups, and its queue.

use super::driver::{Call, Driver, Handle, Limits};
use crate::error::{Error, Result, ensure};
use crate::kernel::Backend;
use crate::storage::{Buffer, Device, Pool};
use lru::LruCache;
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

const MAX_PIPELINES: NonZero<usize> = NonZero::new(2048).unwrap();
const MAX_BIND_GROUPS: NonZero<usize> = NonZero::new(8192).unwrap();
const MAX_POOLED_BYTES: usize = 1 << 30;
/// Work that is queued holds memory, so the host may get only this far ahead.
const MAX_QUEUED_PASSES: usize = 64;

#[derive(Clone)]
pub struct Gpu(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub device: Device,
    driver: Arc<dyn Driver>,
    pub limits: Limits,
    process: u32,
    pub pool: Pool<Page>,
    pub leased_bytes: AtomicUsize,
    pub queued_passes: AtomicUsize,
    pub pipelines: Mutex<LruCache<String, Handle>>,
    /// By the number of the dispatch, and then of each of its pages.
    pub bind_groups: Mutex<LruCache<SmallVec<[u64; 8]>, Handle>>,
}

/// Numbers pages and dispatches. None is used twice, so a cached bind group never names a page that has gone.
pub(super) fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

pub(super) struct Page {
    pub number: u64,
    capacity: usize,
    pub handle: Handle,
    driver: Arc<dyn Driver>,
}

impl Drop for Page {
    fn drop(&mut self) {
        self.driver.destroy_buffer(&self.handle);
    }
}

/// A buffer's pages, which return to their pool when dropped. The queue runs in order, so they can be reused at once.
pub(super) struct Lease(pub SmallVec<[Page; 1]>, pub Gpu);

impl Drop for Lease {
    fn drop(&mut self) {
        for page in self.0.drain(..) {
            self.1.0.leased_bytes.fetch_sub(page.capacity, Relaxed);
            self.1.0.pool.put(page.capacity, page);
        }
    }
}

/// Each but the last has the bytes of one binding.
pub(super) fn pages(buffer: &Buffer) -> &[Page] {
    &buffer.memory::<Lease>().0
}

/// Looks in a cache, and fills it. The driver is never called under the lock, nor is one of its objects dropped there.
pub(super) fn cached<K: std::hash::Hash + Eq>(
    cache: &Mutex<LruCache<K, Handle>>,
    key: K,
    create: impl FnOnce() -> Result<Handle>,
) -> Result<Handle> {
    if let Some(handle) = cache.lock().get(&key) {
        return Ok(handle.clone());
    }
    let handle = create()?;
    let _evicted = cache.lock().push(key, handle.clone());
    Ok(handle)
}

impl Gpu {
    pub fn new(device: Device, driver: Arc<dyn Driver>) -> Gpu {
        let (pipelines, bind_groups) = (LruCache::new(MAX_PIPELINES).into(), LruCache::new(MAX_BIND_GROUPS).into());
        let (limits, process, pool) = (driver.limits().usable(), std::process::id(), Pool::new(MAX_POOLED_BYTES));
        Gpu(Arc::new(Shared {
            device,
            driver,
            limits,
            process,
            pool,
            leased_bytes: 0.into(),
            queued_passes: 0.into(),
            pipelines,
            bind_groups,
        }))
    }

    /// A forked child would hang in the driver.
    pub(super) fn driver(&self) -> Result<&Arc<dyn Driver>> {
        let device = self.0.device;
        ensure!(
            self.0.process == std::process::id(),
            Runtime,
            "{device} cannot be used after fork: start processes with the spawn method"
        );
        Ok(&self.0.driver)
    }

    pub(super) fn new_page(&self, capacity: usize) -> Result<Page> {
        let driver = self.driver()?.clone();
        let handle = driver.create_buffer(capacity, false).or_else(|_| {
            self.0.pool.clear();
            driver.create_buffer(capacity, false)
        })?;
        Ok(Page { number: next_number(), capacity, handle, driver })
    }

    pub(super) fn submit(&self, params: (&Handle, &[u8]), calls: &[Call], overwrites: bool) -> Result<()> {
        if self.0.queued_passes.fetch_add(1, Relaxed) >= MAX_QUEUED_PASSES {
            self.wait()?;
        }
        self.driver()?.submit(params, calls, overwrites)
    }

    pub(super) fn check_room(&self, bytes: usize) -> Result<()> {
        if self.0.leased_bytes.load(Relaxed).saturating_add(bytes) > self.0.limits.memory_bytes() {
            return Err(Error::OutOfMemory { bytes: bytes as u128, device: self.0.device.to_string() });
        }
        Ok(())
    }
}
