//! Computes a recording's values on one call's inputs.

use super::inputs::{Variables, range};
use crate::error::Result;
use crate::graph::{NodeMap, Op, UOp};
use crate::runtime::{self, Argument, Closure, Lowered, Request, Settings};
use crate::storage::{Buffer, Device, Placement};
use crate::sym::{Dim, Variable};
use crate::tensor::random::word;
use crate::transform::{Capacity, instantiate, work};
use lru::LruCache;
use parking_lot::Mutex;
use std::num::NonZero;
use std::sync::Arc;

const MAX_CAPACITIES: NonZero<usize> = NonZero::new(32).unwrap();
/// A plan may do a quarter more work than the sizes at hand need, and this many elements more.
const FREE_WORK: i64 = 1 << 18;

/// The least and the greatest value of each variable.
type Ranges = Vec<(i64, i64)>;

/// The recording as a function, for variables within some ranges.
struct Planned {
    closure: Closure,
    ranges: Ranges,
    /// Where values that have no device are computed.
    device: Device,
    /// For each of the closure's parameters: the recording's, and which of its shards.
    parts: Vec<(usize, usize)>,
}

pub struct Plans {
    pub roots: Vec<UOp>,
    /// Host calls, which are made in this order whether or not a root needs them: other processes wait on them.
    calls: Vec<UOp>,
    /// The inputs' placeholders, and then the random stream's.
    params: Vec<UOp>,
    is_written: Vec<bool>,
    /// Elements computed.
    work: Dim,
    /// `None` where the graph can have no spare room.
    by_ranges: Mutex<LruCache<Ranges, Option<Arc<Planned>>>>,
}

/// What one call gives the graph.
pub struct Call<'a> {
    pub inputs: &'a [UOp],
    /// Whether each input is the value of a tensor that owns it.
    pub is_own: &'a [bool],
    pub random: [u64; 2],
    pub variables: &'a Variables,
    pub values: &'a [i64],
}

/// What stands for an input's buffer. One that is a view of another has its path in place of a placeholder, and so
/// none.
fn leaf_of(param: &UOp) -> Option<&UOp> {
    if is_packed(param) { param.src().first() } else { param.src().is_empty().then_some(param) }
}

fn is_packed(param: &UOp) -> bool {
    matches!(param.op(), Op::Dequantize(_))
}

impl Plans {
    pub fn new(roots: Vec<UOp>, calls: Vec<UOp>, params: Vec<UOp>, is_written: Vec<bool>) -> Plans {
        Plans { work: work(&roots), roots, calls, params, is_written, by_ranges: LruCache::new(MAX_CAPACITIES).into() }
    }

    pub fn calls_host(&self) -> bool {
        !self.calls.is_empty()
    }

    /// The roots as a graph on this call's inputs.
    pub fn build(&self, call: &Call) -> Result<Vec<UOp>> {
        let actual = call.inputs.iter().cloned().chain([word(call.random[0])?, word(call.random[1])?]);
        let inputs: NodeMap<_> =
            self.params.iter().cloned().zip(actual).filter(|(param, _)| leaf_of(param).is_some()).collect();
        instantiate(&self.roots, &inputs, &call.variables.0)
    }

    /// The roots as data.
    pub fn compute(&self, call: &Call, settings: Settings) -> Result<Vec<UOp>> {
        let planned = self.planned(call, settings)?;
        let settings = Settings { device: planned.device, ..settings };
        let computed = self.inputs_to_compute(&planned, call, settings)?;
        let argument = |number: usize| {
            let (at, part) = planned.parts[number];
            let whole = computed[at].as_ref().or_else(|| runtime::evaluated(self.given(call, at)?));
            let buffer = &whole.expect("it has been computed").parts()[part];
            // The node is held by its tensor, which is about to be given another, and by this call.
            let is_donated = self.is_written(at) && call.is_own[at] && runtime::is_spare(&call.inputs[at], buffer);
            Argument { is_donated, ..buffer.clone().into() }
        };
        let mut buffers = planned.closure.run(argument, call.values, settings)?.into_iter();
        let range_of = |variable: &Variable| range(variable, |slot| planned.ranges[slot]);
        let capacity = Capacity::new(&range_of);
        let data = |root: &UOp| {
            let data = UOp::from_buffer(
                runtime::joined(root.placement(), &mut buffers),
                root.dtype(),
                &capacity.shape(root.shape()),
            )?;
            if data.shape() == root.shape() {
                return Ok(data);
            }
            data.apply(Op::Shrink(root.shape().iter().map(|size| (0.into(), call.variables.actual(size))).collect()))
        };
        self.roots.iter().map(data).collect()
    }

    /// The node whose buffer a parameter takes, unless it is the random stream's.
    fn given<'a>(&self, call: &Call<'a>, param: usize) -> Option<&'a UOp> {
        let node = call.inputs.get(param)?;
        Some(node.packed().filter(|_| is_packed(&self.params[param])).map_or(node, |packed| packed.1))
    }

    fn is_written(&self, param: usize) -> bool {
        self.is_written.get(param) == Some(&true)
    }

    /// The most elements that are computed while no variable is above its limit.
    pub fn work_within(&self, variables: &Variables, limits: &[i64]) -> i64 {
        self.work.bounds_given(&|own| range(own, |slot| (variables.0[slot].bounds().0, limits[slot]))).1
    }

    /// The greatest value of each variable that the plan is to serve: its own bound, halved while that wastes too much.
    pub fn limits(&self, variables: &Variables, values: &[i64]) -> Vec<i64> {
        let (bounds, work) =
            (|slot: usize| variables.0[slot].bounds(), |limits: &[i64]| self.work_within(variables, limits));
        let needed = work(values);
        let mut limits: Vec<_> = (0..values.len()).map(|slot| bounds(slot).1).collect();
        while work(&limits) > needed.saturating_add(needed / 4 + FREE_WORK) {
            let halved = (0..limits.len()).filter_map(|slot| {
                let mut fewer = limits.clone();
                fewer[slot] = bounds(slot).0.midpoint(limits[slot]);
                (fewer[slot] >= values[slot] && work(&fewer) < work(&limits)).then_some(fewer)
            });
            let Some(fewer) = halved.min_by_key(|fewer| work(fewer)) else { break };
            limits = fewer;
        }
        limits
    }

    /// With room for other sizes if it can have that, and else for just those of this call.
    fn planned(&self, call: &Call, settings: Settings) -> Result<Arc<Planned>> {
        let roomy: Ranges = call
            .variables
            .0
            .iter()
            .map(|variable| variable.bounds().0)
            .zip(self.limits(call.variables, call.values))
            .collect();
        let exact: Ranges = call.values.iter().map(|&value| (value, value)).collect();
        for ranges in [&roomy, &exact] {
            let known = self.by_ranges.lock().get(ranges).cloned();
            let planned = match known {
                Some(known) => known,
                None => {
                    let made = self.plan(ranges, *ranges == exact, settings)?.map(Arc::new);
                    let _evicted = self.by_ranges.lock().push(ranges.clone(), made.clone());
                    made
                }
            };
            if let Some(planned) = planned {
                return Ok(planned);
            }
        }
        unreachable!("exact sizes have a plan, or an error")
    }

    fn plan(&self, ranges: &Ranges, is_exact: bool, settings: Settings) -> Result<Option<Planned>> {
        let range_of = |variable: &Variable| range(variable, |slot| ranges[slot]);
        let capacity = Capacity::new(&range_of);
        let wanted = [&self.calls[..], &self.roots].concat();
        let (roots, params) = match capacity.pad(&wanted).and_then(|roots| Ok((roots, capacity.pad(&self.params)?))) {
            Err(_) if !is_exact => return Ok(None),
            padded => padded?,
        };
        let leaves = || params.iter().enumerate().filter_map(|(at, param)| Some((at, leaf_of(param)?)));
        let lowered = Lowered::of(roots.iter().chain(leaves().map(|leaf| leaf.1)))?;
        let shards =
            |(at, param): (usize, &UOp)| (0..param.placement().devices().len().max(1)).map(move |part| (at, part));
        let parts: Vec<_> = leaves().flat_map(shards).collect();
        let device =
            roots.iter().find_map(|root| root.placement().devices().first().copied()).unwrap_or(settings.device);
        let (roots, params) = (lowered.parts(&roots), lowered.parts(leaves().map(|leaf| leaf.1)));
        let request = Request { unread: self.calls.len(), ..Request::on(device) };
        let may_be_spare = |number: usize| self.is_written(parts[number].0);
        let closure = Closure::as_requested(&roots, &params, request, may_be_spare, Settings { device, ..settings })?;
        Ok(Some(Planned { closure, ranges: ranges.clone(), device, parts }))
    }

    /// The buffer of each parameter that the function reads, unless its node has it.
    fn inputs_to_compute(&self, planned: &Planned, call: &Call, settings: Settings) -> Result<Vec<Option<Buffer>>> {
        let (mut buffers, mut pending, mut nodes) = (vec![None; self.params.len()], Vec::new(), Vec::new());
        for at in planned.closure.params().map(|number| planned.parts[number].0) {
            let Some(node) = self.given(call, at) else {
                buffers[at] =
                    Some(runtime::upload(&call.random[at - call.inputs.len()].to_le_bytes(), settings.device)?);
                continue;
            };
            let is_elsewhere =
                |buffer: &Buffer| *node.placement() == Placement::Anywhere && buffer.device() != settings.device;
            if self.params[at].shape().iter().any(|size| size.has_variable(&|variable| variable.slot().is_some())) {
                nodes.push(at_capacity(node, call.variables, &planned.ranges, settings)?);
            } else if runtime::evaluated(node).is_none_or(|buffer| is_elsewhere(buffer) || buffer.is_overwritten()) {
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

/// An argument with room for the ranges of the variables in its shape.
fn at_capacity(node: &UOp, variables: &Variables, ranges: &Ranges, settings: Settings) -> Result<UOp> {
    let range_of = |variable: &Variable| match variables.0.iter().position(|known| known == variable) {
        Some(slot) => ranges[slot],
        None => range(variable, |_| variable.bounds()),
    };
    let (capacity, node) = (Capacity::new(&range_of), std::slice::from_ref(node));
    // What has no form at capacity is computed at its own size, and is then just data.
    let padded = capacity.pad(node).or_else(|_| runtime::evaluate(node, settings).and_then(|_| capacity.pad(node)));
    Ok(padded?.remove(0))
}
