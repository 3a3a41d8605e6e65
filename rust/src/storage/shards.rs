//! A value's buffers on several devices, held as one.

use super::{Buffer, Placement};

pub(super) struct Shards {
    placement: Placement,
    parts: Vec<Buffer>,
}

impl Buffer {
    /// `parts` has a buffer for each of the placement's devices. No back end ever sees the result.
    pub(crate) fn sharded(placement: Placement, parts: Vec<Buffer>) -> Buffer {
        let counted = if placement.axis().is_some() { parts.len() } else { 1 };
        let bytes = parts[..counted].iter().map(Buffer::bytes).sum();
        Buffer::counting(parts[0].device(), bytes, 0, false, Shards { placement, parts })
    }

    fn shards(&self) -> Option<&Shards> {
        self.contents.allocation.memory.downcast_ref()
    }

    /// The buffer on each of its devices.
    pub(crate) fn parts(&self) -> &[Buffer] {
        self.shards().map_or(std::slice::from_ref(self), |shards| &shards.parts)
    }

    pub(crate) fn placement(&self) -> Placement {
        self.shards().map_or(Placement::On(self.device), |shards| shards.placement.clone())
    }
}
