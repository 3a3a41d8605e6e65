//! Evaluation: finds or makes the plan for a graph, runs it, and leaves the results on the nodes.

mod cache;
mod capture;
mod counters;
mod devices;
mod donation;
mod held;
mod loops;
mod prepared;
mod report;
mod sharded;

pub use counters::Counters;
pub use devices::{adopt_gpu, backend, download, duplicate, set_gpu_opener, upload};
pub use prepared::Prepared;
pub use report::{Report, explain, finish_profile, start_profile};

use crate::error::{Result, ensure};
use crate::graph::{Op, UOp, toposort};
use crate::kernel::{Interrupt, UNINTERRUPTED};
use crate::storage::{Buffer, Device, Placement};
use capture::{Capture, Keep, passes_to, result_on};
use parking_lot::ReentrantMutex;

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    /// Where a value that has no device of its own is computed.
    pub device: Device,
    /// See [`Request::optimises`](crate::schedule::Request::optimises).
    pub optimises: bool,
    pub interrupt: Interrupt<'a>,
}

impl Settings<'_> {
    pub fn on(device: Device) -> Settings<'static> {
        Settings { device, optimises: true, interrupt: UNINTERRUPTED }
    }

    fn device_of(&self, node: &UOp) -> Device {
        match node.placement() {
            Placement::Anywhere => self.device,
            Placement::On(device) => *device,
            sharded => unreachable!("a value on {sharded} is evaluated in parts"),
        }
    }
}

/// The node, and then each one beneath it that has the same elements in the same order.
fn same_bytes(node: &UOp) -> impl Iterator<Item = &UOp> {
    std::iter::successors(Some(node), |node| {
        // A reshape may move the edges between the parts of a sharded axis.
        let keeps_order = matches!(node.op(), Op::Reshape(_) | Op::Contiguous) && node.placement().axis().is_none();
        let source = passes_to(node).or_else(|| keeps_order.then(|| &node.src()[0]));
        source.filter(|source| node.result().is_none() && source.placement() == node.placement())
    })
}

/// The node that keeps the buffer for this one.
fn home(node: &UOp) -> &UOp {
    same_bytes(node).last().unwrap_or(node)
}

/// The node's elements in row-major order, if no work is needed for them.
pub fn evaluated(node: &UOp) -> Option<&Buffer> {
    home(node).result()
}

/// Each root's elements in row-major order. Roots on one device are computed by one plan.
pub fn evaluate(roots: &[UOp], settings: Settings) -> Result<Vec<Buffer>> {
    evaluate_last_use(roots, None, settings)
}

/// The node's elements in one buffer, which for a sharded node is on its first device.
pub fn evaluate_whole(node: &UOp, settings: Settings) -> Result<Buffer> {
    let mut buffer = evaluate(std::slice::from_ref(node), settings)?.remove(0);
    if node.placement().axis().is_some() {
        buffer = evaluate(&[node.apply(Op::Copy(Placement::On(buffer.device())))?], settings)?.remove(0);
    }
    Ok(buffer.parts()[0].clone())
}

/// As [`evaluate`]. With `doomed_handles`, the caller promises to drop that many references to each root afterwards,
/// which can let writes happen in place.
pub(crate) fn evaluate_last_use(
    roots: &[UOp],
    doomed_handles: Option<usize>,
    settings: Settings,
) -> Result<Vec<Buffer>> {
    ensure!(
        !roots.iter().any(UOp::is_traced),
        Runtime,
        "a traced value cannot be read: inside jit, vmap, scan and fori_loop a tensor stands for any value of its \
         shape, and it has none afterwards. Return it from the function, and choose between values with where()"
    );
    if roots.iter().any(UOp::has_shards) {
        return sharded::evaluate(roots, settings);
    }
    let devices = roots.iter().map(|root| settings.device_of(root)).collect::<Vec<_>>();
    let mut buffers = vec![None; roots.len()];
    loop {
        for ((buffer, root), &device) in
            buffers.iter_mut().zip(roots).zip(&devices).filter(|((buffer, _), _)| buffer.is_none())
        {
            *buffer = result_on(home(root), device).cloned();
        }
        let Some(first) = buffers.iter().position(Option::is_none) else { break };
        let pending: Vec<_> =
            (first..roots.len()).filter(|&at| buffers[at].is_none() && devices[at] == devices[first]).collect();
        let group: Vec<_> = pending.iter().map(|&at| &roots[at]).collect();
        for (at, buffer) in pending.into_iter().zip(run_one_plan(
            &group,
            doomed_handles,
            Settings { device: devices[first], ..settings },
        )?) {
            buffers[at] = Some(buffer);
        }
    }
    buffers.into_iter().flatten().map(readable).collect()
}

/// Only a walk through a tensor's history can reach a value that a write has replaced.
fn readable(buffer: Buffer) -> Result<Buffer> {
    ensure!(
        !buffer.is_overwritten(),
        Runtime,
        "this value was overwritten in place; hold on to a value, or clone() it, before writing its tensor"
    );
    Ok(buffer)
}

/// The roots' buffers; or none, if copies or loops had to run first.
fn run_one_plan(roots: &[&UOp], doomed_handles: Option<usize>, settings: Settings) -> Result<Vec<Buffer>> {
    /// Whoever else can reach a buffer that may be overwritten does so through the same write, and so waits here.
    /// A signal handler may come back on the same thread, before the write has begun.
    static WRITING: ReentrantMutex<()> = ReentrantMutex::new(());

    let homes: Vec<_> = roots.iter().map(|root| home(root)).collect();
    let keep =
        if roots.iter().any(|root| same_bytes(root).all(UOp::requires_grad)) { Keep::History } else { Keep::Held };
    let (mut capture, mut _writing) = (Capture::of(&homes, settings, keep, &Default::default())?, None);
    if let Some(stored) = capture.take_if(|capture| capture.writes_data).map(|capture| capture.outputs) {
        _writing = Some(WRITING.lock());
        capture =
            Capture::of(&homes, settings, keep, &donation::find(roots, &stored, settings.device, doomed_handles))?;
    }
    let Some(capture) = capture else { return run_barriers(&homes, settings).map(|()| Vec::new()) };
    let (mut outputs, kept) =
        cache::plan_for(&capture.key)?.run(&capture.data()?, &capture.scalars, settings.interrupt)?;
    let kept = capture.keep.iter().zip(kept).filter_map(|(node, buffer)| Some((node, buffer?)));
    for (node, buffer) in capture.outputs.iter().zip(outputs.iter().cloned()).chain(kept) {
        node.set_results([buffer]);
    }
    outputs.truncate(roots.len());
    Ok(outputs)
}

/// Runs the copies, host calls and loops that the roots wait on, earliest first, since no plan can contain them.
fn run_barriers(roots: &[&UOp], settings: Settings) -> Result<()> {
    for node in
        toposort(roots.iter().copied(), |node| capture::sources(node, settings.device_of(node), &Default::default()))
    {
        let settings = Settings { device: settings.device_of(node), ..settings };
        match node.op() {
            _ if node.result().is_some() || !capture::is_barrier(node) => {}
            Op::Copy(_) => node.set_results([devices::transfer(&evaluate(node.src(), settings)?[0], settings.device)?]),
            Op::HostCall(call) => {
                let given = devices::transfer(&evaluate(node.src(), settings)?[0], Device::CPU)?;
                let result = backend(Device::CPU)?.allocate(node.numel().value()? as usize * node.dtype().size())?;
                (call.run)(&given, &result)?;
                node.set_results([devices::transfer(&result, settings.device)?])
            }
            Op::Loop(body) => node.set_results(loops::run(body, node.src(), settings)?),
            _ => {}
        }
    }
    Ok(())
}
