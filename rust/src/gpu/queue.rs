//! A device's queue, and the memory that stays taken until the work in it ends.

use super::driver::{Call, Driver, Handle};
use crate::error::{Result, ensure};
use crate::storage::Device;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The host may get only this far ahead.
const MAX_QUEUED_SUBMITS: usize = 64;
/// A driver keeps a destroyed buffer, and a copy of what is written, until the queue has caught up.
const MAX_LINGERING_BYTES: usize = 64 << 20;

pub(super) struct Queue {
    pub device: Device,
    driver: Arc<dyn Driver>,
    process: u32,
    submits: AtomicUsize,
    lingering_bytes: AtomicUsize,
}

impl Queue {
    pub fn new(device: Device, driver: Arc<dyn Driver>) -> Queue {
        Queue { device, driver, process: std::process::id(), submits: 0.into(), lingering_bytes: 0.into() }
    }

    /// A forked child would hang in the driver.
    pub fn driver(&self) -> Result<&dyn Driver> {
        ensure!(
            self.process == std::process::id(),
            Runtime,
            "{} cannot be used after fork: start processes with the spawn method",
            self.device
        );
        Ok(&*self.driver)
    }

    pub fn create_buffer(&self, bytes: usize, is_uniform: bool) -> Result<Handle> {
        self.bound_lingering()?;
        self.driver()?.create_buffer(bytes, is_uniform)
    }

    pub fn destroy_buffer(&self, buffer: &Handle, bytes: usize) {
        self.driver.destroy_buffer(buffer);
        self.lingering_bytes.fetch_add(bytes, Relaxed);
    }

    pub fn write(&self, buffer: &Handle, offset: usize, data: &[u8]) -> Result<()> {
        self.bound_lingering()?;
        self.driver()?.write(buffer, offset, data)?;
        self.lingering_bytes.fetch_add(data.len(), Relaxed);
        Ok(())
    }

    pub fn read(&self, buffer: &Handle, offset: usize, into: &mut [u8]) -> Result<()> {
        self.draining(|driver| driver.read(buffer, offset, into))
    }

    pub fn submit(&self, params: (&Handle, &[u8]), passes: &[Vec<Call>], overwrites: bool) -> Result<()> {
        if self.submits.load(Relaxed) >= MAX_QUEUED_SUBMITS {
            self.wait()?;
        }
        self.submits.fetch_add(passes.len(), Relaxed);
        self.driver()?.submit(params, passes, overwrites)
    }

    pub fn wait(&self) -> Result<()> {
        self.draining(|driver| driver.wait())
    }

    fn bound_lingering(&self) -> Result<()> {
        if self.lingering_bytes.load(Relaxed) >= MAX_LINGERING_BYTES { self.wait() } else { Ok(()) }
    }

    /// For a call that returns only when the queue is empty.
    fn draining(&self, call: impl FnOnce(&dyn Driver) -> Result<()>) -> Result<()> {
        self.submits.store(0, Relaxed);
        self.lingering_bytes.store(0, Relaxed);
        call(self.driver()?)
    }
}
