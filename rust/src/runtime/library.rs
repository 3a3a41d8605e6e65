//! Runs a library's routine as a stage.

use super::counters::Counters;
use super::devices::backend;
use super::profile::{self, Report};
use super::settings::Settings;
use crate::cpu::library::{self, Operand};
use crate::error::{Result, ensure};
use crate::function::{Input, Stage, Stages};
use crate::graph::Routine;
use crate::storage::{Buffer, DeviceKind, HostMemory};
use std::time::Instant;

fn operand<'a>((buffer, form): (&Buffer, &'a Input)) -> Operand<'a> {
    assert_eq!(buffer.bytes(), form.bytes());
    Operand { address: buffer.memory::<HostMemory>().as_ptr() as usize, dtype: form.dtype, sizes: &form.sizes }
}

pub(super) fn run<'a>(
    routine: Routine,
    (stages, stage): (&Stages, &Stage),
    sources: impl Iterator<Item = (&'a Buffer, &'a Input)>,
    settings: Settings,
) -> Result<Vec<Buffer>> {
    ensure!(stage.device.kind != DeviceKind::WebGpu, Unsupported, "{}: a library runs only on the CPU", routine.name());
    let (backend, began) = (backend(stage.device)?, Instant::now());
    let written = stage.writes.iter().map(|&slot| &stages.slots[slot]);
    let results = written.clone().map(|form| backend.allocate(form.bytes())).collect::<Result<Vec<_>>>()?;
    if stage.device.kind == DeviceKind::Cpu {
        let sources = Vec::from_iter(sources.map(operand));
        let results = Vec::from_iter(results.iter().zip(written).map(operand));
        // SAFETY: the slots have the forms that the routine's node was checked for, and the results are new.
        unsafe { library::run(routine, &sources, &results, settings.interrupt)? };
    }
    let report = Report::of_library(routine, stages, stage);
    Counters { kernels: 1, bytes: report.bytes, ..Counters::default() }.record();
    profile::record(report, began, Instant::now(), settings.observer);
    Ok(results)
}
