//! The total size of this process's buffers on each device.

use super::Device;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A list that only grows, so that reading it takes no lock.
struct Total {
    device: Device,
    bytes: AtomicUsize,
    next: OnceLock<Box<Total>>,
}

impl Total {
    const fn new(device: Device) -> Total {
        Total { device, bytes: AtomicUsize::new(0), next: OnceLock::new() }
    }
}

static FIRST: Total = Total::new(Device::CPU);

pub(super) fn total_on(device: Device) -> &'static AtomicUsize {
    let mut total = &FIRST;
    while total.device != device {
        total = total.next.get_or_init(|| Total::new(device).into());
    }
    &total.bytes
}

pub fn live_bytes_by_device() -> impl Iterator<Item = (Device, usize)> {
    let totals = std::iter::successors(Some(&FIRST), |total| total.next.get().map(Box::as_ref));
    totals.map(|total| (total.device, total.bytes.load(Relaxed)))
}

pub fn live_bytes() -> usize {
    live_bytes_by_device().map(|(_, bytes)| bytes).sum()
}
