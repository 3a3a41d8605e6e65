//! Pooled, aligned host memory.

use super::{Pool, expiry};
use crate::error::{Error, Result};
use std::alloc::{Layout, alloc, dealloc};
use std::ptr::NonNull;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// Huge-page regions start at different multiples of this, so that a kernel's streams use different cache sets.
const STAGGER: usize = 17 * CACHE_LINE;
const STAGGER_STEPS: usize = 16;
/// Any machine has this much, so small programs never stop to ask.
const SURELY_AVAILABLE: usize = 64 << 20;

static POOL: Pool<Region> = Pool::new(32 << 20, usize::MAX);
/// The most that the pool keeps when it has nothing of the size that is wanted.
const MAX_UNSUITABLE_BYTES: usize = 1 << 30;
/// In all regions, pooled or not.
static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

/// Rounding sizes up and reusing regions would hide stray accesses from a checker such as valgrind.
static IS_POOLED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("RGTENSOR_POOL").is_none_or(|value| value != "0"));

/// The memory and swap of the machine, or of its container.
pub fn host_bytes() -> usize {
    static BYTES: LazyLock<u64> = LazyLock::new(|| {
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) + system.total_swap()
    });
    // It is 0 where the system does not say.
    usize::try_from(*BYTES).ok().filter(|&bytes| bytes > 0).unwrap_or(usize::MAX)
}

/// Linux grants more than it has, and kills the process that then uses it. Other systems refuse, or add swap.
fn would_overcommit(bytes: usize) -> bool {
    let total = ALLOCATED.load(Relaxed).saturating_add(bytes);
    cfg!(target_os = "linux") && total > SURELY_AVAILABLE && total > host_bytes()
}

struct Region {
    base: NonNull<u8>,
    layout: Layout,
    start: usize,
}

// SAFETY: a region owns its allocation, and hands out only raw pointers.
unsafe impl Send for Region {}
unsafe impl Sync for Region {}

impl Region {
    fn new(capacity: usize) -> Option<Region> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let (align, start) = match capacity {
            ..HUGE_PAGE => (CACHE_LINE, 0),
            _ => (HUGE_PAGE, COUNT.fetch_add(1, Relaxed) % STAGGER_STEPS * STAGGER),
        };
        let layout = Layout::from_size_align(capacity.checked_add(start)?, align)
            .ok()
            .filter(|_| !would_overcommit(capacity))?;
        // SAFETY: capacities are never zero.
        let base = NonNull::new(unsafe { alloc(layout) })?;
        #[cfg(target_os = "linux")]
        if align == HUGE_PAGE {
            // SAFETY: the range is this allocation, and the advice does not change its contents.
            unsafe { libc::madvise(base.as_ptr().cast(), layout.size(), libc::MADV_HUGEPAGE) };
        }
        ALLOCATED.fetch_add(layout.size(), Relaxed);
        Some(Region { base, layout, start })
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        ALLOCATED.fetch_sub(self.layout.size(), Relaxed);
        // The allocator would keep the pages of a region that lies among its others.
        #[cfg(target_os = "linux")]
        {
            /// A multiple of every page size.
            const GRAIN: usize = 64 << 10;
            let first = self.base.align_offset(GRAIN);
            let length = self.layout.size().saturating_sub(first) / GRAIN * GRAIN;
            if length > 0 {
                // SAFETY: the range lies within this allocation, whose contents are no longer wanted.
                unsafe { libc::madvise(self.base.as_ptr().add(first).cast(), length, libc::MADV_DONTNEED) };
            }
        }
        // SAFETY: allocated in `new` with this layout.
        unsafe { dealloc(self.base.as_ptr(), self.layout) }
    }
}

/// Uninitialised bytes, aligned to a cache line, that return to the pool when dropped; or bytes that are borrowed.
pub struct HostMemory {
    address: usize,
    region: Option<Region>,
    pub is_read_only: bool,
    _lender: Option<Box<dyn Send + Sync>>,
}

impl HostMemory {
    pub fn new(bytes: usize) -> Result<HostMemory> {
        let capacity = if *IS_POOLED { Pool::<Region>::capacity_for(bytes) } else { Some(bytes.max(1)) };
        let region = capacity.and_then(|capacity| {
            let after_trimming = |kept: usize| {
                POOL.trim(kept);
                Region::new(capacity)
            };
            POOL.take(capacity).or_else(|| after_trimming(MAX_UNSUITABLE_BYTES)).or_else(|| after_trimming(0))
        });
        let region = region.ok_or_else(|| Error::OutOfMemory { bytes: bytes as u128, device: "CPU".into() })?;
        let address = region.base.as_ptr() as usize + region.start;
        Ok(HostMemory { address, region: Some(region), is_read_only: false, _lender: None })
    }

    /// # Safety
    ///
    /// The memory must be aligned for its elements, and stay valid for as long as `lender` lives.
    pub unsafe fn borrowed(start: *const u8, is_read_only: bool, lender: impl Send + Sync + 'static) -> HostMemory {
        HostMemory { address: start as usize, region: None, is_read_only, _lender: Some(Box::new(lender)) }
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        if let Some(region) = self.region.take().filter(|_| *IS_POOLED) {
            let capacity = region.layout.size() - region.start;
            // Starting the thread takes a system call, which a small region is not worth.
            if POOL.put(capacity, region) && capacity >= 32 << 10 {
                expiry::start(&POOL);
            }
        }
    }
}
