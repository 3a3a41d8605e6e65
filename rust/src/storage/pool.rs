//! Freed memory kept for reuse. A fresh allocation costs page faults on the CPU, and new bind groups on a GPU.

use parking_lot::Mutex;
use std::collections::VecDeque;

const MAX_REGIONS: usize = 1024;

/// It starts by keeping `min_bytes`, and keeps more each time that a region which it let go is asked for. So a loop
/// soon finds all its regions here, while what is freed once goes back to the system.
pub struct Pool<T> {
    min_bytes: usize,
    max_bytes: usize,
    idle: Mutex<Idle<T>>,
}

struct Kept<T> {
    capacity: usize,
    region: T,
    /// Whether it was here when regions last expired.
    is_stale: bool,
}

struct Idle<T> {
    /// Least recently freed first.
    regions: VecDeque<Kept<T>>,
    bytes: usize,
    allowance: usize,
    /// The capacities of the regions that went last.
    let_go: VecDeque<usize>,
}

impl<T> Idle<T> {
    /// The caller frees the regions, once it has released the lock.
    fn evict_while(&mut self, must_go: impl Fn(&Self) -> bool) -> Vec<T> {
        let mut evicted = Vec::new();
        while must_go(self)
            && let Some(oldest) = self.regions.pop_front()
        {
            self.bytes -= oldest.capacity;
            self.let_go.truncate(MAX_REGIONS);
            self.let_go.push_front(oldest.capacity);
            evicted.push(oldest.region);
        }
        evicted
    }
}

impl<T> Pool<T> {
    pub const fn new(min_bytes: usize, max_bytes: usize) -> Self {
        let idle = Idle { regions: VecDeque::new(), bytes: 0, allowance: min_bytes, let_go: VecDeque::new() };
        Pool { min_bytes, max_bytes, idle: Mutex::new(idle) }
    }

    /// Rounds a request up by an eighth at most, so that nearby sizes share regions.
    pub fn capacity_for(bytes: usize) -> Option<usize> {
        bytes.max(1).checked_next_multiple_of((bytes.checked_next_power_of_two()? / 16).max(256))
    }

    /// The most recently freed region of this capacity, which is the likeliest to be in cache.
    pub fn take(&self, capacity: usize) -> Option<T> {
        let mut idle = self.idle.lock();
        let Some(position) = idle.regions.iter().rposition(|kept| kept.capacity == capacity) else {
            let missed = idle.let_go.iter().position(|&gone| gone == capacity)?;
            idle.let_go.remove(missed);
            idle.allowance = idle.allowance.saturating_add(capacity).min(self.max_bytes);
            return None;
        };
        idle.bytes -= capacity;
        idle.regions.remove(position).map(|kept| kept.region)
    }

    /// Says whether more than `min_bytes` is now kept.
    pub fn put(&self, capacity: usize, region: T) -> bool {
        let _evicted;
        let mut idle = self.idle.lock();
        let kept = Kept { capacity, region, is_stale: false };
        // A region that cannot stay goes first, or it would drive out all the others.
        if capacity > idle.allowance {
            idle.regions.push_front(kept)
        } else {
            idle.regions.push_back(kept)
        }
        idle.bytes += capacity;
        _evicted = idle.evict_while(|idle| idle.bytes > idle.allowance || idle.regions.len() > MAX_REGIONS);
        idle.bytes > self.min_bytes
    }

    /// Frees the oldest regions until no more than this is left.
    pub fn trim(&self, max_bytes: usize) {
        let _evicted = self.idle.lock().evict_while(|idle| idle.bytes > max_bytes);
    }

    /// Frees the regions that have not been used since the last call. Says whether more than `min_bytes` is still kept.
    pub fn expire(&self) -> bool {
        let _evicted;
        let mut idle = self.idle.lock();
        let before = idle.bytes;
        _evicted = idle.evict_while(|idle| idle.regions.front().is_some_and(|oldest| oldest.is_stale));
        idle.allowance = idle.allowance.saturating_sub(before - idle.bytes).max(self.min_bytes);
        idle.regions.iter_mut().for_each(|kept| kept.is_stale = true);
        idle.bytes > self.min_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_region_goes_when_the_pool_is_full() {
        let pool = Pool::new(1000, 1000);
        for (capacity, name) in [(400, "old"), (300, "middle"), (400, "new")] {
            pool.put(capacity, name);
        }
        assert_eq!([pool.take(400), pool.take(400), pool.take(300)], [Some("new"), None, Some("middle")]);
    }

    #[test]
    fn a_loop_finds_its_regions_from_its_third_round_until_they_expire() {
        let (pool, capacities) = (Pool::new(100, 10_000), [50, 400, 400, 900]);
        let round = || {
            let found = capacities.iter().filter_map(|&capacity| pool.take(capacity)).count();
            capacities.iter().for_each(|&capacity| _ = pool.put(capacity, ()));
            found
        };
        assert_eq!([round(), round(), round()], [0, 1, 4]);
        assert!(pool.expire());
        assert_eq!(round(), 4);
        assert_eq!([pool.expire(), pool.expire()], [true, false]);
        assert_eq!([round(), round()], [0, 4]);
    }
}
