//! One GPU: its pool of buffers, and its caches of pipelines and bind groups.

use super::driver::{Handle, Limits};
use super::queue::Queue;
use crate::error::{Error, Result};
use crate::storage::{Buffer, Pool};
use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

const MAX_PIPELINES: NonZero<usize> = NonZero::new(2048).unwrap();
const MAX_BIND_GROUPS: NonZero<usize> = NonZero::new(8192).unwrap();
/// How much more memory is held than tensors use now or, on a GPU with memory of its own, than they have used at once.
const MAX_SPARE_BYTES: usize = 1 << 30;

type Handles<K> = Mutex<LruCache<K, Handle, FxBuildHasher>>;

#[derive(Clone)]
pub struct Gpu(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub queue: Arc<Queue>,
    pub limits: Limits,
    pool: Pool<Page>,
    leased_bytes: AtomicUsize,
    peak_bytes: AtomicUsize,
    pub pipelines: Handles<String>,
    /// By the number of the dispatch, and then of each of its pages.
    pub bind_groups: Handles<SmallVec<[u64; 8]>>,
}

/// Numbers pages and dispatches. None is used twice, so a cached bind group never names a page that has gone.
pub(super) fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

pub(super) struct Page {
    pub number: u64,
    pub capacity: usize,
    pub handle: Handle,
    queue: Arc<Queue>,
}

impl Drop for Page {
    fn drop(&mut self) {
        self.queue.destroy_buffer(&self.handle, self.capacity);
    }
}

/// A buffer's pages, which return to their pool when dropped. The queue runs in order, so they can be reused at once.
struct Lease {
    pages: SmallVec<[Page; 1]>,
    gpu: Gpu,
}

impl Drop for Lease {
    fn drop(&mut self) {
        for page in self.pages.drain(..) {
            self.gpu.0.leased_bytes.fetch_sub(page.capacity, Relaxed);
            self.gpu.0.pool.put(page.capacity, page);
        }
    }
}

/// Each but the last has the bytes of one binding.
pub(super) fn pages(buffer: &Buffer) -> &[Page] {
    &buffer.memory::<Lease>().pages
}

/// Looks in a cache, and fills it. The driver is never called under the lock, nor is one of its objects dropped there.
pub(super) fn cached<K: std::hash::Hash + Eq>(
    cache: &Handles<K>,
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
    pub(super) fn new(queue: Arc<Queue>, limits: Limits) -> Gpu {
        let kept_bytes = if limits.is_discrete { usize::MAX } else { MAX_SPARE_BYTES };
        Gpu(Arc::new(Shared {
            queue,
            limits,
            pool: Pool::new(kept_bytes, kept_bytes),
            leased_bytes: 0.into(),
            peak_bytes: 0.into(),
            pipelines: LruCache::with_hasher(MAX_PIPELINES, FxBuildHasher).into(),
            bind_groups: LruCache::with_hasher(MAX_BIND_GROUPS, FxBuildHasher).into(),
        }))
    }

    /// A buffer made of pages of these sizes.
    pub(super) fn lease(&self, bytes: usize, sizes: impl Iterator<Item = usize>) -> Result<Buffer> {
        self.check_room(bytes)?;
        let (mut lease, largest) =
            (Lease { pages: SmallVec::new(), gpu: self.clone() }, self.0.limits.adapter.binding_bytes);
        for size in sizes {
            let capacity = Pool::<Page>::capacity_for(size).unwrap_or(largest).min(largest);
            lease.pages.push(self.0.pool.take(capacity).map_or_else(|| self.new_page(capacity), Ok)?);
            self.0.peak_bytes.fetch_max(self.0.leased_bytes.fetch_add(capacity, Relaxed) + capacity, Relaxed);
        }
        Ok(Buffer::new(self.0.queue.device, bytes, lease))
    }

    fn new_page(&self, capacity: usize) -> Result<Page> {
        let Shared { queue, pool, leased_bytes, peak_bytes, .. } = &*self.0;
        let below_peak = peak_bytes.load(Relaxed).saturating_sub(leased_bytes.load(Relaxed) + capacity);
        pool.trim(below_peak + MAX_SPARE_BYTES);
        let handle = self.making_room(|| queue.create_buffer(capacity, false))?;
        Ok(Page { number: next_number(), capacity, handle, queue: queue.clone() })
    }

    /// If memory runs out, tries again once the pool and the queue have given up all that they hold.
    pub(super) fn making_room<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        match attempt() {
            Err(Error::OutOfMemory { .. }) => {
                self.0.pool.trim(0);
                self.0.queue.wait()?;
                attempt()
            }
            outcome => outcome,
        }
    }

    pub(super) fn check_room(&self, bytes: usize) -> Result<()> {
        if self.0.leased_bytes.load(Relaxed).saturating_add(bytes) > self.0.limits.memory_bytes() {
            return Err(Error::OutOfMemory { bytes: bytes as u128, device: self.0.queue.device.to_string() });
        }
        Ok(())
    }
}
