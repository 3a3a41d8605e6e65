//! Evaluation: finds or makes the plan for a graph, runs it, and leaves the results on the nodes.

mod cache;
mod capture;
mod counters;
mod devices;
mod held;
mod loops;

pub use counters::Counters;
pub use devices::{GpuOpener, backend, download, set_gpu_opener, upload};

use crate::error::{Result, bail};
use crate::graph::{Op, UOp, toposort};
use crate::storage::{Buffer, Device, Placement};
use capture::{Capture, Keep, passes_to, result_on};

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    /// Where a value that has no device of its own is computed.
    pub device: Device,
    /// Called now and then during a long loop. An error stops the evaluation.
    pub interrupt: &'a (dyn Fn() -> Result<()> + Sync),
}

impl Settings<'_> {
    pub fn on(device: Device) -> Settings<'static> {
        Settings { device, interrupt: &|| Ok(()) }
    }

    fn device_of(&self, node: &UOp) -> Result<Device> {
        match node.placement() {
            Placement::Anywhere => Ok(self.device),
            Placement::On(device) => Ok(*device),
            sharded => bail!(Unsupported, "a value that is sharded over {sharded} cannot be evaluated"),
        }
    }
}

/// The node, and then each one beneath it that has the same elements in the same order.
fn same_bytes(node: &UOp) -> impl Iterator<Item = &UOp> {
    std::iter::successors(Some(node), |node| {
        let source = passes_to(node).or_else(|| matches!(node.op(), Op::Reshape(_) | Op::Contiguous).then(|| &node.src()[0]));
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
    let homes = roots.iter().map(|root| Ok((home(root), settings.device_of(root)?))).collect::<Result<Vec<_>>>()?;
    let mut buffers: Vec<_> = homes.iter().map(|&(node, device)| result_on(node, device).cloned()).collect();
    while let Some(first) = buffers.iter().position(Option::is_none) {
        let device = homes[first].1;
        let pending: Vec<_> = (first..roots.len()).filter(|&at| buffers[at].is_none() && homes[at].1 == device).collect();
        let nodes: Vec<_> = pending.iter().map(|&at| homes[at].0).collect();
        let keeps_history = pending.iter().any(|&at| same_bytes(&roots[at]).all(UOp::requires_grad));
        let keep = if keeps_history { Keep::History } else { Keep::Held };
        for (at, buffer) in pending.into_iter().zip(evaluate_on(&nodes, keep, Settings { device, ..settings })?) {
            buffers[at] = Some(buffer);
        }
    }
    Ok(buffers.into_iter().flatten().collect())
}

fn evaluate_on(roots: &[&UOp], keep: Keep, settings: Settings) -> Result<Vec<Buffer>> {
    let Some(capture) = Capture::of(roots, settings.device, keep)? else {
        run_barriers(roots, settings)?;
        return evaluate(&roots.iter().copied().cloned().collect::<Vec<_>>(), settings);
    };
    let (mut outputs, kept) = cache::plan_for(&capture.key)?.run(&capture.bind(&[])?, &capture.scalars)?;
    let kept = capture.keep.iter().zip(kept).filter_map(|(node, buffer)| Some((node, buffer?)));
    for (node, buffer) in capture.outputs.iter().zip(outputs.iter().cloned()).chain(kept) {
        node.set_results([buffer]);
    }
    outputs.truncate(roots.len());
    Ok(outputs)
}

/// Runs the copies and loops that the roots wait on, earliest first, since no plan can contain them.
fn run_barriers(roots: &[&UOp], settings: Settings) -> Result<()> {
    for node in toposort(roots.iter().copied(), |node| capture::sources(node, settings.device_of(node).unwrap_or(settings.device))) {
        let settings = Settings { device: settings.device_of(node)?, ..settings };
        match node.op() {
            _ if node.result().is_some() => {}
            Op::Copy(_) if passes_to(node).is_none() => {
                node.set_results([devices::transfer(&evaluate(node.src(), settings)?[0], settings.device)?])
            }
            Op::Loop(body) => node.set_results(loops::run(body, node.src(), settings)?),
            _ => {}
        }
    }
    Ok(())
}
