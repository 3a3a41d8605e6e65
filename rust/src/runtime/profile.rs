//! What each kernel is, and how long it took.

use super::counters::Counters;
use crate::error::{Result, ensure};
use crate::function::{Stage, Stages};
use crate::graph::{Routine, UserShader};
use crate::kernel::Step;
use crate::storage::Device;
use parking_lot::Mutex;
use std::time::{Duration, Instant};

/// One step of a plan, or a barrier.
#[derive(Clone, Debug)]
pub struct Report {
    pub device: Device,
    /// The operations that it fuses, in order.
    pub operations: Vec<String>,
    /// The sizes that it loops over.
    pub sizes: Vec<i64>,
    pub flops: u64,
    pub bytes: u64,
    /// Its WGSL, or its listing. A profile leaves it empty.
    pub code: String,
}

impl Report {
    pub(super) fn of_shader(shader: &UserShader, source_bytes: &[usize], device: Device) -> Report {
        Report {
            device,
            operations: vec![shader.name.clone()],
            sizes: shader.workgroups.map(i64::from).into(),
            flops: 0,
            bytes: source_bytes.iter().copied().chain(shader.result_bytes()).sum::<usize>() as u64,
            code: shader.source.clone(),
        }
    }

    pub(super) fn of_library(routine: Routine, stages: &Stages, stage: &Stage) -> Report {
        let slots = stage.reads.iter().map(|read| &read.0).chain(&stage.writes);
        Report {
            device: stage.device,
            operations: vec![routine.name().into()],
            sizes: stages.slots[stage.reads[0].0].sizes.to_vec(),
            flops: 0,
            bytes: slots.map(|&slot| stages.slots[slot].bytes() as u64).sum(),
            code: String::new(),
        }
    }

    pub(super) fn of(step: &Step, device: Device, code: String) -> Report {
        let cost = Counters::for_steps(std::slice::from_ref(step));
        Report {
            device,
            operations: step.operations(),
            sizes: step.sizes(),
            flops: cost.operations,
            bytes: cost.bytes,
            code,
        }
    }
}

/// A kernel that ran, with when it began and how long it took, in seconds from the profile's start.
pub type Event = (Report, f64, f64);

pub type Observer<'a> = &'a (dyn Fn(&Report, Duration) + Sync);

static PROFILE: Mutex<Option<(Instant, Vec<Event>)>> = Mutex::new(None);

/// From now on, the kernels of all threads are run one at a time, and waited for.
pub fn start_profile() -> Result<()> {
    let mut profile = PROFILE.lock();
    ensure!(profile.is_none(), Runtime, "a profile is already being taken");
    *profile = Some((Instant::now(), Vec::new()));
    Ok(())
}

pub fn finish_profile() -> Vec<Event> {
    PROFILE.lock().take().map(|profile| profile.1).unwrap_or_default()
}

pub(super) fn is_profiling() -> bool {
    PROFILE.lock().is_some()
}

pub(super) fn record(report: Report, began: Instant, ended: Instant, observer: Option<Observer>) {
    Counters { time: ended - began, ..Counters::default() }.record();
    observer.inspect(|observe| observe(&report, ended - began));
    if let Some((start, events)) = &mut *PROFILE.lock() {
        events.push((report, began.saturating_duration_since(*start).as_secs_f64(), (ended - began).as_secs_f64()));
    }
}
