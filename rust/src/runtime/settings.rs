//! What an evaluation takes from its caller.

use super::profile::{Observer, is_profiling};
use crate::graph::UOp;
use crate::kernel::{Interrupt, UNINTERRUPTED};
use crate::storage::{Device, Placement};

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    /// Where a value that has no device of its own is computed.
    pub device: Device,
    /// See [`schedule`](crate::schedule::schedule).
    pub optimises: bool,
    pub interrupt: Interrupt<'a>,
    /// Is told of each kernel and its time. They then run one at a time, and are waited for.
    pub observer: Option<Observer<'a>>,
}

impl Settings<'_> {
    pub fn on(device: Device) -> Settings<'static> {
        Settings { device, optimises: true, interrupt: UNINTERRUPTED, observer: None }
    }

    pub(super) fn times_kernels(&self) -> bool {
        self.observer.is_some() || is_profiling()
    }

    pub(super) fn device_of(&self, node: &UOp) -> Device {
        match node.placement() {
            Placement::Anywhere => self.device,
            Placement::On(device) => *device,
            sharded => unreachable!("a value on {sharded} is evaluated in parts"),
        }
    }
}
