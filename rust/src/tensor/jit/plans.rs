//! Computes a recording's values on one call's inputs.

use super::inputs::{Variables, range};
use crate::error::Result;
use crate::graph::{NodeMap, Op, UOp, toposort};
use crate::runtime::{self, Prepared, Settings};
use crate::storage::{Buffer, Device, Placement};
use crate::sym::{Dim, Variable};
use crate::tensor::random::word;
use crate::transform::{Capacity, instantiate};
use lru::LruCache;
use parking_lot::Mutex;
use std::num::NonZero;
use std::sync::Arc;

const MAX_CAPACITIES: NonZero<usize> = NonZero::new(32).unwrap();
/// A plan may do a quarter more work than the sizes at hand need, and this many elements more.
const FREE_WORK: i64 = 1 << 18;

type SharedPlan = Arc<(Prepared, Device)>;

pub(super) struct Plans {
    pub roots: Vec<UOp>,
    /// The inputs' placeholders, and then the random stream's.
    params: Vec<UOp>,
    is_written: Vec<bool>,
    /// Elements computed.
    work: Dim,
    /// By the greatest value that each variable may have. `None` where no single plan will do.
    by_capacity: Mutex<LruCache<Vec<i64>, Option<SharedPlan>>>,
}

/// What one call gives the graph.
pub(super) struct Call<'a> {
    pub inputs: &'a [UOp],
    /// Whether each input is the value of a tensor that owns it.
    pub is_own: &'a [bool],
    pub random: [u64; 2],
    pub variables: &'a Variables,
    pub values: &'a [i64],
}

impl Plans {
    pub fn new(roots: Vec<UOp>, params: Vec<UOp>, is_written: Vec<bool>) -> Plans {
        let computes =
            |node: &&UOp| !node.op().is_movement() && node.op().annotated_source().is_none() && !node.src().is_empty();
        // A write costs what it touches.
        let size = |node: &UOp| {
            if matches!(node.op(), Op::Scatter(_) | Op::Update(_)) { node.src().last().unwrap_or(node) } else { node }
                .numel()
        };
        let work = toposort(&roots, |node| node.src())
            .into_iter()
            .filter(computes)
            .fold(Dim::Fixed(0), |sum, node| &sum + &size(node));
        Plans { roots, params, is_written, work, by_capacity: LruCache::new(MAX_CAPACITIES).into() }
    }

    /// The roots as a graph on this call's inputs.
    pub fn build(&self, call: &Call) -> Result<Vec<UOp>> {
        let actual = call.inputs.iter().cloned().chain([word(call.random[0])?, word(call.random[1])?]);
        let inputs: NodeMap<_> =
            self.params.iter().cloned().zip(actual).filter(|(param, _)| param.src().is_empty()).collect();
        instantiate(&self.roots, &inputs, &call.variables.0)
    }

    /// The roots as data.
    pub fn compute(&self, call: &Call, settings: Settings) -> Result<Vec<UOp>> {
        let limits = self.limits(call);
        let within_limits = |variable: &Variable| range(variable, |slot| (variable.bounds().0, limits[slot]));
        let capacity = Capacity::new(&within_limits);
        let Some(planned) = self.plan(&limits, &capacity, settings)? else {
            let roots = self.build(call)?;
            let data = |(root, buffer): (&UOp, Buffer)| UOp::from_buffer(buffer, root.dtype(), root.shape());
            return roots.iter().zip(runtime::evaluate(&roots, settings)?).map(data).collect();
        };
        let (plan, settings) = (&planned.0, Settings { device: planned.1, ..settings });
        let computed = self.inputs_to_compute(plan, call, &limits, settings)?;
        let buffer = |at: usize| {
            computed[at].as_ref().or_else(|| runtime::evaluated(&call.inputs[at])).expect("it has been computed")
        };
        // The node is held by its tensor, which is about to be given another, and by this call.
        let is_spare = |at: usize| {
            let node = &call.inputs[at];
            call.is_own[at] && matches!(node.op(), Op::Buffer(_)) && node.references() == 2 && buffer(at).is_unique()
        };
        let buffers = plan.run(|at| buffer(at).clone(), is_spare, call.values, settings.interrupt)?;
        let data = |(root, buffer): (&UOp, Buffer)| {
            let data = UOp::from_buffer(buffer, root.dtype(), &capacity.shape(root.shape()))?;
            if data.shape() == root.shape() {
                return Ok(data);
            }
            data.apply(Op::Shrink(root.shape().iter().map(|size| (0.into(), call.variables.actual(size))).collect()))
        };
        self.roots.iter().zip(buffers).map(data).collect()
    }

    /// The greatest value of each variable that the plan is to serve: its own bound, halved while that wastes too much.
    fn limits(&self, call: &Call) -> Vec<i64> {
        let bounds = |slot: usize| call.variables.0[slot].bounds();
        let work = |limits: &[i64]| self.work.bounds_given(&|own| range(own, |slot| (bounds(slot).0, limits[slot]))).1;
        let needed = work(call.values);
        let mut limits: Vec<_> = (0..call.values.len()).map(|slot| bounds(slot).1).collect();
        while work(&limits) > needed.saturating_add(needed / 4 + FREE_WORK) {
            let halved = (0..limits.len()).filter_map(|slot| {
                let mut fewer = limits.clone();
                fewer[slot] = bounds(slot).0.midpoint(limits[slot]);
                (fewer[slot] >= call.values[slot] && work(&fewer) < work(&limits)).then_some(fewer)
            });
            let Some(fewer) = halved.min_by_key(|fewer| work(fewer)) else { break };
            limits = fewer;
        }
        limits
    }

    fn plan(&self, limits: &[i64], capacity: &Capacity, settings: Settings) -> Result<Option<SharedPlan>> {
        if let Some(planned) = self.by_capacity.lock().get(limits) {
            return Ok(planned.clone());
        }
        let mut placements = self.roots.iter().map(UOp::placement).filter(|own| **own != Placement::Anywhere);
        let device = match placements.next() {
            None => Some(settings.device),
            Some(first @ Placement::On(device)) if placements.all(|other| other == first) => Some(*device),
            Some(_) => None,
        };
        let is_written = |at: usize| self.is_written.get(at) == Some(&true);
        let planned = match (device, capacity.pad(&self.roots), capacity.pad(&self.params)) {
            (Some(device), Ok(roots), Ok(params)) => {
                Prepared::new(&roots, &params, is_written, Settings { device, ..settings })?
                    .map(|plan| Arc::new((plan, device)))
            }
            _ => None,
        };
        let _evicted = self.by_capacity.lock().push(limits.to_vec(), planned.clone());
        Ok(planned)
    }

    /// The buffer of each parameter that the plan reads, unless its node has it.
    fn inputs_to_compute(
        &self,
        plan: &Prepared,
        call: &Call,
        limits: &[i64],
        settings: Settings,
    ) -> Result<Vec<Option<Buffer>>> {
        let (mut buffers, mut pending, mut nodes) = (vec![None; self.params.len()], Vec::new(), Vec::new());
        for at in plan.params() {
            let Some(node) = call.inputs.get(at) else {
                buffers[at] =
                    Some(runtime::upload(&call.random[at - call.inputs.len()].to_le_bytes(), settings.device)?);
                continue;
            };
            let shape = self.params[at].shape();
            if shape.iter().any(|size| size.has_variable(&|variable| variable.slot().is_some())) {
                nodes.push(at_capacity(node, call.variables, limits, settings)?);
            } else if runtime::evaluated(node)
                .is_none_or(|buffer| buffer.device() != settings.device || buffer.is_overwritten())
            {
                nodes.push(node.clone());
            } else {
                continue;
            }
            pending.push(at);
        }
        pending
            .into_iter()
            .zip(runtime::evaluate(&nodes, settings)?)
            .for_each(|(at, buffer)| buffers[at] = Some(buffer));
        Ok(buffers)
    }
}

/// An argument with room for the limits of the variables in its shape.
fn at_capacity(node: &UOp, variables: &Variables, limits: &[i64], settings: Settings) -> Result<UOp> {
    let within_limits = |variable: &Variable| match variables.0.iter().position(|known| known == variable) {
        Some(slot) => (variable.bounds().0, limits[slot]),
        None => range(variable, |_| variable.bounds()),
    };
    let (capacity, node) = (Capacity::new(&within_limits), std::slice::from_ref(node));
    // What has no form at capacity is computed at its own size, and is then just data.
    let padded = capacity.pad(node).or_else(|_| runtime::evaluate(node, settings).and_then(|_| capacity.pad(node)));
    Ok(padded?.remove(0))
}
