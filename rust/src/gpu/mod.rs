//! The WebGPU back end: pools buffers, caches pipelines and bind groups, and submits each run as one pass.

mod driver;

pub use driver::{Call, Driver, Handle, Limits};

use crate::error::{Error, Result, ensure};
use crate::kernel::{Arguments, Backend, Executable, Plan, Target};
use crate::storage::{Buffer, Device, Pool};
use crate::wgsl::{Dispatch, Program, Word};
use lru::LruCache;
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const MAX_PIPELINES: NonZero<usize> = NonZero::new(2048).unwrap();
const MAX_BIND_GROUPS: NonZero<usize> = NonZero::new(8192).unwrap();
const MAX_POOLED_BYTES: usize = 1 << 30;
/// The alignment of a uniform binding that every adapter accepts.
const PARAMS_ALIGNMENT: usize = 256;

#[derive(Clone)]
pub struct Gpu(Arc<Shared>);

struct Shared {
    device: Device,
    driver: Arc<dyn Driver>,
    limits: Limits,
    process: u32,
    pool: Pool<Block>,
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

/// A block that returns to its pool when dropped. The queue runs in order, so it can be reused at once.
struct Lease(Option<Block>, Gpu);

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(block) = self.0.take() {
            self.1.0.pool.put(block.capacity, block);
        }
    }
}

fn block(buffer: &Buffer) -> &Block {
    buffer.memory::<Lease>().0.as_ref().expect("the block is present until dropped")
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
        let (limits, process, pool) = (driver.limits(), std::process::id(), Pool::new(MAX_POOLED_BYTES));
        Gpu(Arc::new(Shared { device, driver, limits, process, pool, pipelines, bind_groups }))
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

    fn check_size(&self, bytes: usize) -> Result<()> {
        let (device, limit) = (self.0.device, self.0.limits.binding_bytes);
        if bytes > limit {
            return Err(Error::OutOfMemory {
                bytes: bytes as u128,
                device: format!("{device}, whose buffers hold {limit} bytes at most"),
            });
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
            tiles_attention: false,
            streams_factors: false,
            min_reductions: 256,
            reduction_chunk: 2048,
            min_contraction_results: 1 << 16,
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.check_size(bytes)?;
        let capacity = Pool::<Block>::capacity_for(bytes).unwrap_or(usize::MAX).min(self.0.limits.binding_bytes);
        let block = self.0.pool.take(capacity).map_or_else(|| self.new_block(capacity), Ok)?;
        Ok(Buffer::new(self.0.device, bytes, Lease(Some(block), self.clone())))
    }

    fn upload(&self, data: &[u8]) -> Result<Buffer> {
        let (buffer, (words, rest)) = (self.allocate(data.len())?, data.as_chunks::<4>());
        let mut last_word = [0; 4];
        last_word[..rest.len()].copy_from_slice(rest);
        if !words.is_empty() {
            self.driver()?.write(&block(&buffer).handle, 0, words.as_flattened())?;
        }
        if !rest.is_empty() {
            self.driver()?.write(&block(&buffer).handle, 4 * words.len(), &last_word)?;
        }
        Ok(buffer)
    }

    fn download(&self, buffer: &Buffer, into: &mut [u8]) -> Result<()> {
        if into.is_empty() { Ok(()) } else { self.driver()?.read(&block(buffer).handle, into) }
    }

    fn compile(&self, plan: &Plan) -> Result<Box<dyn Executable>> {
        // Shaders count in 32 bits, which is enough for whatever fits in a buffer.
        plan.bytes.iter().try_for_each(|&bytes| self.check_size(bytes))?;
        let (Program { dispatches, scratch_bytes, .. }, driver) = (Program::of(plan)?, self.driver()?);
        let (mut stages, mut params_bytes) = (Vec::new(), 0);
        for mut dispatch in dispatches {
            let (source, writable): (_, Vec<_>) =
                (std::mem::take(&mut dispatch.source), dispatch.buffers.iter().map(|binding| binding.1).collect());
            let pipeline = cached(&self.0.pipelines, source.clone(), || driver.create_pipeline(&source, &writable))?;
            let params = params_bytes..params_bytes + (4 * dispatch.words.len()).next_multiple_of(PARAMS_ALIGNMENT);
            params_bytes = params.end;
            stages.push(Stage { number: next_number(), pipeline, dispatch, params });
        }
        let params = driver.create_buffer(params_bytes.max(PARAMS_ALIGNMENT), true)?;
        Ok(Box::new(Pass { gpu: self.clone(), stages, scratch_bytes, params }))
    }
}

struct Stage {
    number: u64,
    pipeline: Handle,
    dispatch: Dispatch,
    /// Its bytes in the pass's parameters.
    params: std::ops::Range<usize>,
}

struct Pass {
    gpu: Gpu,
    stages: Vec<Stage>,
    scratch_bytes: Vec<usize>,
    params: Handle,
}

impl Executable for Pass {
    unsafe fn run(&self, arguments: &Arguments) -> Result<()> {
        let (driver, mut params, mut calls) = (self.gpu.driver()?, Vec::new(), Vec::new());
        let scratch =
            self.scratch_bytes.iter().map(|&bytes| Ok((self.gpu.allocate(bytes)?, 0))).collect::<Result<Vec<_>>>()?;
        let buffer = |id: usize| arguments.buffers.get(id).unwrap_or_else(|| &scratch[id - arguments.buffers.len()]);
        for Stage { number, pipeline, dispatch, params: range } in &self.stages {
            params.extend(dispatch.words.iter().flat_map(|word| {
                u32::to_le_bytes(match *word {
                    Word::Fixed(value) => value,
                    Word::Scalar { slot, is_high } => (arguments.scalars[slot] >> (32 * u32::from(is_high))) as u32,
                    Word::Start { buffer: id, size, offset } => ((buffer(id).1 / size) as i64 + offset) as u32,
                })
            }));
            params.resize(range.end, 0);
            let blocks = || dispatch.buffers.iter().map(|binding| block(&buffer(binding.0).0));
            let key = std::iter::once(*number).chain(blocks().map(|block| block.number)).collect();
            let bind_group = cached(&self.gpu.0.bind_groups, key, || {
                driver.create_bind_group(
                    pipeline,
                    (&self.params, range.start, range.len()),
                    &blocks().map(|block| &block.handle).collect::<Vec<_>>(),
                )
            })?;
            calls.push(Call { pipeline, bind_group, groups: dispatch.groups });
        }
        if calls.is_empty() { Ok(()) } else { driver.submit((&self.params, &params), &calls, arguments.overwrites) }
    }
}
