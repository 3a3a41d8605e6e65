//! The WebGPU back end: pools buffers, caches pipelines and bind groups, and submits each run as one pass.

mod driver;
mod paging;
mod pass;
mod tuner;
#[cfg(feature = "wgpu")]
mod wgpu_driver;

pub use driver::{Call, Driver, Handle, Limits, Tuning};
#[cfg(feature = "wgpu")]
pub use wgpu_driver::WgpuDriver;

use crate::error::{Error, Result, ensure};
use crate::kernel::{AttentionSizes, Backend, Executable, Plan, Target};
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
pub struct Gpu(Arc<Shared>);

struct Shared {
    device: Device,
    driver: Arc<dyn Driver>,
    limits: Limits,
    process: u32,
    pool: Pool<Block>,
    leased_bytes: AtomicUsize,
    queued_passes: AtomicUsize,
    pipelines: Mutex<LruCache<String, Handle>>,
    /// By the number of the dispatch, and then of each of its blocks.
    bind_groups: Mutex<LruCache<SmallVec<[u64; 8]>, Handle>>,
}

/// Numbers blocks and dispatches. None is used twice, so a cached bind group never names a block that has gone.
fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

struct Block {
    number: u64,
    capacity: usize,
    handle: Handle,
    driver: Arc<dyn Driver>,
}

impl Drop for Block {
    fn drop(&mut self) {
        self.driver.destroy_buffer(&self.handle);
    }
}

/// A buffer's pages, which return to their pool when dropped. The queue runs in order, so they can be reused at once.
struct Lease(SmallVec<[Block; 1]>, Gpu);

impl Drop for Lease {
    fn drop(&mut self) {
        for block in self.0.drain(..) {
            self.1.0.leased_bytes.fetch_sub(block.capacity, Relaxed);
            self.1.0.pool.put(block.capacity, block);
        }
    }
}

/// Each but the last has the bytes of one binding.
fn pages(buffer: &Buffer) -> &[Block] {
    &buffer.memory::<Lease>().0
}

/// Looks in a cache, and fills it. The driver is never called under the lock, nor is one of its objects dropped there.
fn cached<K: std::hash::Hash + Eq>(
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
    fn driver(&self) -> Result<&Arc<dyn Driver>> {
        let device = self.0.device;
        ensure!(
            self.0.process == std::process::id(),
            Runtime,
            "{device} cannot be used after fork: start processes with the spawn method"
        );
        Ok(&self.0.driver)
    }

    fn new_block(&self, capacity: usize) -> Result<Block> {
        let driver = self.driver()?.clone();
        let handle = driver.create_buffer(capacity, false).or_else(|_| {
            self.0.pool.clear();
            driver.create_buffer(capacity, false)
        })?;
        Ok(Block { number: next_number(), capacity, handle, driver })
    }

    fn submit(&self, params: (&Handle, &[u8]), calls: &[Call], overwrites: bool) -> Result<()> {
        if self.0.queued_passes.fetch_add(1, Relaxed) >= MAX_QUEUED_PASSES {
            self.wait()?;
        }
        self.driver()?.submit(params, calls, overwrites)
    }

    fn check_room(&self, bytes: usize) -> Result<()> {
        if self.0.leased_bytes.load(Relaxed).saturating_add(bytes) > self.0.limits.memory_bytes() {
            return Err(Error::OutOfMemory { bytes: bytes as u128, device: self.0.device.to_string() });
        }
        Ok(())
    }
}

impl Backend for Gpu {
    fn target(&self) -> Target {
        let max_buffers = self.0.limits.bindings;
        Target {
            max_buffers,
            overlapping_stores: false,
            subdivides_buffers: false,
            sorts_values: false,
            // An invocation holds a query and its result, and loops over all the keys.
            attention: AttentionSizes {
                min_queries: 32,
                min_scores: 1 << 18,
                max_width: 128,
                max_keys: 1 << 15,
                max_bytes: self.0.limits.binding_bytes as i64,
            },
            streams_vectors: false,
            min_reductions: 256,
            reduction_chunk: 2048,
            min_contraction_results: 8 * self.0.limits.adapter.busy_invocations,
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.check_room(bytes)?;
        let (mut lease, page) = (Lease(SmallVec::new(), self.clone()), self.0.limits.binding_bytes);
        for size in paging::page_sizes(bytes, page) {
            let capacity = Pool::<Block>::capacity_for(size).unwrap_or(page).min(page);
            lease.0.push(self.0.pool.take(capacity).map_or_else(|| self.new_block(capacity), Ok)?);
            self.0.leased_bytes.fetch_add(capacity, Relaxed);
        }
        Ok(Buffer::new(self.0.device, bytes, lease))
    }

    fn upload(&self, data: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(data.len())?;
        for (page, data) in pages(&buffer).iter().zip(data.chunks(self.0.limits.binding_bytes)) {
            let ((words, rest), mut last_word) = (data.as_chunks::<4>(), [0; 4]);
            last_word[..rest.len()].copy_from_slice(rest);
            if !words.is_empty() {
                self.driver()?.write(&page.handle, 0, words.as_flattened())?;
            }
            if !rest.is_empty() {
                self.driver()?.write(&page.handle, 4 * words.len(), &last_word)?;
            }
        }
        Ok(buffer)
    }

    fn download(&self, buffer: &Buffer, into: &mut [u8]) -> Result<()> {
        // A read waits for the queue.
        self.0.queued_passes.store(0, Relaxed);
        let mut parts = pages(buffer).iter().zip(into.chunks_mut(self.0.limits.binding_bytes));
        parts.try_for_each(|(page, part)| self.driver()?.read(&page.handle, part))
    }

    fn wait(&self) -> Result<()> {
        self.0.queued_passes.store(0, Relaxed);
        self.driver()?.wait()
    }

    fn code(&self, plan: &Plan) -> Result<String> {
        let (paged, adapter) = (paging::paged(plan, self.0.limits.binding_bytes)?, self.0.limits.adapter);
        let program = crate::wgsl::Program::of(&paged, adapter, |product| {
            tuner::best_tile(self, product, adapter, &paged.bytes)
        })?;
        Ok(program.dispatches.into_iter().map(|dispatch| dispatch.source).collect::<Vec<_>>().join("\n"))
    }

    fn compile(&self, plan: &Plan) -> Result<Box<dyn Executable>> {
        // Paging takes time in proportion to the buffers, so those that cannot exist are refused first.
        plan.bytes[plan.inputs..].iter().try_for_each(|&bytes| self.check_room(bytes))?;
        Ok(Box::new(pass::Pass::new(self, plan)?))
    }
}
