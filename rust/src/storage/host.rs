//! Pooled, aligned host memory.

use super::Pool;
use crate::error::{Error, Result};
use std::alloc::{Layout, alloc, dealloc};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// Huge-page blocks start at different multiples of this, so that a kernel's streams use different cache sets.
const STAGGER: usize = 17 * CACHE_LINE;
const STAGGER_STEPS: usize = 16;

static POOL: Pool<Block> = Pool::new(1 << 30);

struct Block {
    base: NonNull<u8>,
    layout: Layout,
    start: usize,
}

// SAFETY: a block owns its allocation, and hands out only raw pointers.
unsafe impl Send for Block {}
unsafe impl Sync for Block {}

impl Block {
    fn new(capacity: usize) -> Option<Block> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let (align, start) = match capacity {
            ..HUGE_PAGE => (CACHE_LINE, 0),
            _ => (HUGE_PAGE, COUNT.fetch_add(1, Relaxed) % STAGGER_STEPS * STAGGER),
        };
        let layout = Layout::from_size_align(capacity.checked_add(start)?, align).ok()?;
        // SAFETY: capacities are never zero.
        let base = NonNull::new(unsafe { alloc(layout) })?;
        #[cfg(target_os = "linux")]
        if align == HUGE_PAGE {
            // SAFETY: the range is this allocation, and the advice does not change its contents.
            unsafe { libc::madvise(base.as_ptr().cast(), layout.size(), libc::MADV_HUGEPAGE) };
        }
        Some(Block { base, layout, start })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: allocated in `new` with this layout.
        unsafe { dealloc(self.base.as_ptr(), self.layout) }
    }
}

/// Uninitialised bytes, aligned to a cache line, that return to the pool when dropped; or bytes that are borrowed.
pub struct HostMemory {
    address: usize,
    block: Option<Block>,
    _lender: Option<Box<dyn Send + Sync>>,
}

impl HostMemory {
    pub fn new(bytes: usize) -> Result<HostMemory> {
        let block = Pool::<Block>::capacity_for(bytes).and_then(|capacity| {
            POOL.take(capacity).or_else(|| Block::new(capacity)).or_else(|| {
                POOL.clear();
                Block::new(capacity)
            })
        });
        let block = block.ok_or_else(|| Error::OutOfMemory { bytes: bytes as u128, device: "CPU".into() })?;
        Ok(HostMemory { address: block.base.as_ptr() as usize + block.start, block: Some(block), _lender: None })
    }

    /// # Safety
    ///
    /// The memory must be aligned for its elements, and stay valid for as long as `lender` lives.
    pub unsafe fn borrowed(start: *const u8, lender: impl Send + Sync + 'static) -> HostMemory {
        HostMemory { address: start as usize, block: None, _lender: Some(Box::new(lender)) }
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        if let Some(block) = self.block.take() {
            POOL.put(block.layout.size() - block.start, block);
        }
    }
}
