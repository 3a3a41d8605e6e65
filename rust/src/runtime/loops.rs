//! Runs a loop node: one plan for the body, replayed on each trip's buffers.

use super::capture::{Capture, Keep};
use super::{Settings, cache, download, evaluate};
use crate::error::Result;
use crate::graph::{LoopBody, NodeMap, Op, UOp, toposort};
use crate::storage::{Buffer, DeviceKind};
use std::time::{Duration, Instant};

const INTERRUPT_PERIOD: Duration = Duration::from_millis(50);

/// The carried values after the last trip.
pub(super) fn run(body: &LoopBody, sources: &[UOp], settings: Settings) -> Result<Vec<Buffer>> {
    let roots: Vec<_> = body.carried.iter().chain(&body.proceed).collect();
    let planned = Capture::of(&roots, settings.device, Keep::Nothing, &[])?;
    let planned = planned.map(|capture| cache::plan_for(&capture.key).map(|plan| (capture, plan))).transpose()?;

    let (mut values, mut checked) = (evaluate(sources, settings)?, Instant::now());
    for _ in 0..body.max_trips {
        let mut next = match &planned {
            Some((capture, plan)) => plan.run(&capture.bind(&values)?, &capture.scalars)?.0,
            None => trip_with_inner_loops(&roots, &values, settings)?,
        };
        let proceed = next.split_off(body.carried.len()).pop();
        values.splice(..next.len(), next);
        if settings.device.kind == DeviceKind::Null
            || proceed.map(|flag| download(&flag)).transpose()?.is_some_and(|flag| flag == [0])
        {
            break;
        }
        if checked.elapsed() > INTERRUPT_PERIOD {
            (settings.interrupt)()?;
            checked = Instant::now();
        }
    }
    values.truncate(body.carried.len());
    Ok(values)
}

/// No single plan covers such a body, so its graph is rebuilt on this trip's values.
fn trip_with_inner_loops(roots: &[&UOp], values: &[Buffer], settings: Settings) -> Result<Vec<Buffer>> {
    let mut leaves = NodeMap::default();
    for node in toposort(roots.iter().copied(), |node| node.src()) {
        if let Op::Param(param) = node.op() {
            leaves.insert(
                node.clone(),
                UOp::from_buffer(values[param.slot as usize].clone(), param.dtype, &param.shape)?,
            );
        }
    }
    evaluate(&roots.iter().map(|root| root.substitute(&leaves)).collect::<Result<Vec<_>>>()?, settings)
}
