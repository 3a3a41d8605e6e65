//! What the compiler makes of a graph.

use super::capture::{Capture, Request};
use super::devices::backend;
use super::profile::Report;
use super::settings::Settings;
use super::sharded::Lowered;
use super::stored::{evaluated, keeper};
use crate::error::Result;
use crate::function::{Function, Stages, Work};
use crate::graph::{Op, UOp};
use crate::schedule::schedule;

/// The kernels that computing these nodes would run, in order. Nothing is run. A loop's are listed once, after it.
pub fn explain(roots: &[UOp], settings: Settings) -> Result<Vec<Report>> {
    let roots = Lowered::of(roots)?.parts(roots);
    let needs_work = |root: &&UOp| evaluated(root).is_none() && !matches!(root.op(), Op::Param(_));
    let pending: Vec<_> = roots.iter().map(keeper).filter(needs_work).collect();
    let mut reports = Vec::new();
    if let Some(device) = pending.first().map(|root| settings.device_of(root)) {
        let request = Request::with_default(device, settings.device);
        list(&Capture::of(&pending, request)?.finish(), Settings { device, ..settings }, &mut reports)?;
    }
    Ok(reports)
}

fn list(function: &Function, settings: Settings, reports: &mut Vec<Report>) -> Result<()> {
    if function.is_one_plan() {
        let backend = backend(settings.device)?;
        let plan = schedule(function, backend.target(), settings.optimises)?.plan;
        for (at, step) in plan.steps.iter().enumerate() {
            reports.push(Report::of(step, settings.device, backend.code(&plan, at)?));
        }
        return Ok(());
    }
    let mut stages = Stages::of(function, settings.device)?;
    stages.donate(function);
    for stage in &stages.list {
        let made = stage.writes.first().map(|&slot| &stages.slots[slot]);
        let barrier = match &stage.work {
            Work::Plan { .. } => None,
            Work::Shader(shader) => {
                reports.push(Report::of_shader(shader, &stages.bytes_read_by(stage), stage.device));
                None
            }
            Work::Library(routine, _) => {
                reports.push(Report::of_library(*routine, &stages, stage));
                None
            }
            Work::Loop(_) => Some(("loop", None)),
            Work::Copy => Some(("copy", made)),
            Work::Call(_) => Some(("host_call", made)),
        };
        reports.extend(barrier.map(|(name, moved)| Report {
            device: stage.device,
            operations: vec![name.into()],
            sizes: moved.map_or(Vec::new(), |moved| moved.sizes.to_vec()),
            flops: 0,
            bytes: moved.map_or(0, |moved| moved.bytes() as u64),
            code: String::new(),
        }));
        stage
            .function()
            .map(|inner| list(inner, Settings { device: stage.device, ..settings }, reports))
            .transpose()?;
    }
    Ok(())
}
