//! What the compiler made of a graph, and how long each kernel took.

use super::capture::{Capture, Keep, is_barrier, sources};
use super::{Counters, Settings, backend, cache, loops, sharded};
use crate::error::{Result, ensure};
use crate::graph::{NodeMap, Op, UOp, toposort};
use crate::kernel::Step;
use crate::storage::Device;
use parking_lot::Mutex;
use std::time::Instant;

/// One kernel, or a copy, loop or host call that comes between kernels.
#[derive(Clone, Debug)]
pub struct Report {
    pub device: Device,
    /// The operations that it fuses, in order.
    pub operations: Vec<String>,
    /// The sizes that it loops over.
    pub sizes: Vec<i64>,
    pub flops: u64,
    pub bytes: u64,
    /// Its WGSL, or the interpreter's instructions. A profile leaves it empty.
    pub code: String,
}

impl Report {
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

/// The kernels that computing these nodes would run, in order. Nothing is run. A loop's are listed once, after it.
pub fn explain(roots: &[UOp], settings: Settings) -> Result<Vec<Report>> {
    let roots = sharded::parts_of(roots, &Vec::from_iter(roots))?;
    let (mut reports, mut seen) = (Vec::new(), NodeMap::<UOp>::default());
    let stand_in = |node: &UOp| UOp::placeholder(node.dtype(), node.shape(), node.placement().clone());
    for node in toposort(&roots, |node| sources(node, settings.device_of(node), &Default::default())) {
        let device = settings.device_of(node);
        if sources(node, device, &Default::default()).is_empty() {
            seen.insert(node.clone(), node.clone());
            continue;
        }
        let src: Vec<_> = node.src().iter().map(|source| seen.get(source).unwrap_or(source).clone()).collect();
        if is_barrier(node) {
            explain_plans(&src, settings, &mut reports)?;
            let (operations, sizes) = (vec![node.op().name().into()], node.sizes()?.to_vec());
            let moved =
                if matches!(node.op(), Op::Loop(_)) { 0 } else { node.numel().value()? as usize * node.dtype().size() };
            reports.push(Report { device, operations, sizes, flops: 0, bytes: moved as u64, code: String::new() });
        }
        if let Op::Loop(body) = node.op() {
            reports.extend(explain(&loops::trip_roots(body, &src)?, Settings { device, ..settings })?);
        }
        let is_made_apart = is_barrier(node) || matches!(node.op(), Op::Result(_));
        seen.insert(node.clone(), if is_made_apart { stand_in(node)? } else { node.with_sources(&src)? });
    }
    explain_plans(&Vec::from_iter(roots.iter().map(|root| seen[root].clone())), settings, &mut reports)?;
    Ok(reports)
}

/// For roots that wait on no barrier, each device's share is one plan.
fn explain_plans(roots: &[UOp], settings: Settings, reports: &mut Vec<Report>) -> Result<()> {
    let needs_work = |root: &&UOp| super::evaluated(root).is_none() && !matches!(super::home(root).op(), Op::Param(_));
    let mut pending: Vec<_> = roots.iter().filter(needs_work).collect();
    while let Some(device) = pending.first().map(|root| settings.device_of(root)) {
        let here: Vec<_> = pending.extract_if(.., |root| settings.device_of(root) == device).collect();
        let Some(capture) = Capture::of(&here, Settings { device, ..settings }, Keep::Nothing, &Default::default())?
        else {
            continue;
        };
        let plan = cache::schedule_for(&capture.key)?.plan;
        for (at, step) in plan.steps.iter().enumerate() {
            reports.push(Report::of(step, device, backend(device)?.code(&plan.only_step(at))?));
        }
    }
    Ok(())
}

/// A kernel that ran, with when it began and how long it took, in seconds from the profile's start.
pub type Event = (Report, f64, f64);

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

pub(super) fn record(report: Report, began: Instant, ended: Instant) {
    if let Some((start, events)) = &mut *PROFILE.lock() {
        events.push((report, (began - *start).as_secs_f64(), (ended - began).as_secs_f64()));
    }
}
