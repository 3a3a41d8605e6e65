//! Freed memory kept for reuse. A fresh allocation costs page faults on the CPU, and new bind groups on a GPU.

use parking_lot::Mutex;
use std::collections::VecDeque;

const MAX_BLOCKS: usize = 1024;

pub struct Pool<T> {
    max_bytes: usize,
    idle: Mutex<Idle<T>>,
}

struct Idle<T> {
    /// Capacity and block, least recently freed first.
    blocks: VecDeque<(usize, T)>,
    bytes: usize,
}

impl<T> Pool<T> {
    pub const fn new(max_bytes: usize) -> Self {
        Pool { max_bytes, idle: Mutex::new(Idle { blocks: VecDeque::new(), bytes: 0 }) }
    }

    /// Rounds a request up by an eighth at most, so that nearby sizes share blocks.
    pub fn capacity_for(bytes: usize) -> Option<usize> {
        bytes.max(1).checked_next_multiple_of((bytes.checked_next_power_of_two()? / 16).max(256))
    }

    /// The most recently freed block of this capacity, which is the likeliest to be in cache.
    pub fn take(&self, capacity: usize) -> Option<T> {
        let mut idle = self.idle.lock();
        let position = idle.blocks.iter().rposition(|(size, _)| *size == capacity)?;
        idle.bytes -= capacity;
        idle.blocks.remove(position).map(|(_, block)| block)
    }

    pub fn put(&self, capacity: usize, block: T) {
        if capacity <= self.max_bytes {
            self.keep_within(self.max_bytes, Some((capacity, block)));
        }
    }

    /// Frees the oldest blocks until no more than this is left.
    pub fn trim(&self, max_bytes: usize) {
        self.keep_within(max_bytes, None);
    }

    fn keep_within(&self, max_bytes: usize, added: Option<(usize, T)>) {
        // Declared before the guard, so that evicted blocks are freed after the lock is released.
        let mut evicted = Vec::new();
        let mut idle = self.idle.lock();
        idle.bytes += added.as_ref().map_or(0, |added| added.0);
        idle.blocks.extend(added);
        while (idle.bytes > max_bytes || idle.blocks.len() > MAX_BLOCKS)
            && let Some((size, block)) = idle.blocks.pop_front()
        {
            idle.bytes -= size;
            evicted.push(block);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_block_goes_when_the_pool_is_full() {
        let pool = Pool::new(1000);
        for (capacity, name) in [(400, "old"), (300, "middle"), (400, "new")] {
            pool.put(capacity, name);
        }
        assert_eq!([pool.take(400), pool.take(400), pool.take(300)], [Some("new"), None, Some("middle")]);
    }
}
