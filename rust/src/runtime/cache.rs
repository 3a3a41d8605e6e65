//! Compiled plans, kept by the structure of the graphs that they compute.

use super::capture::{Entry, Key};
use super::{Counters, Report, backend, report};
use crate::error::Result;
use crate::graph::{Shape, UOp};
use crate::kernel::{Arguments, Backend, BufferId, Executable, Interrupt, Plan};
use crate::schedule::{Part, Request, Schedule, from_pairs, schedule};
use crate::storage::{Buffer, Device};
use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Instant;

const MAX_PLANS: usize = 1024;
/// Plans differ in size by a factor of thousands, so their graphs' nodes are bounded too.
const MAX_ENTRIES: usize = 1 << 18;

pub(super) struct Compiled {
    backend: Arc<dyn Backend>,
    executable: Box<dyn Executable>,
    /// The size of each buffer that is neither an input nor part of another.
    bytes: Vec<usize>,
    parts: Vec<Part>,
    outputs: Vec<BufferId>,
    kept: Vec<Option<BufferId>>,
    /// The inputs that a run changes in place.
    pub overwritten: Vec<BufferId>,
    cost: Counters,
    device: Device,
    plan: Plan,
    /// Each step compiled alone, once a profile has asked for that.
    steps: OnceLock<Vec<Box<dyn Executable>>>,
}

struct Cache {
    plans: LruCache<Key, Arc<Compiled>, FxBuildHasher>,
    entries: usize,
}

static CACHE: LazyLock<Mutex<Cache>> =
    LazyLock::new(|| Mutex::new(Cache { plans: LruCache::unbounded_with_hasher(FxBuildHasher), entries: 0 }));

pub(super) fn plan_for(key: &Key) -> Result<Arc<Compiled>> {
    if let Some(compiled) = CACHE.lock().plans.get(key) {
        return Ok(compiled.clone());
    }
    // Compiling and freeing may call a driver, so neither happens under the lock.
    let (compiled, mut evicted) = (Arc::new(compile(key)?), Vec::new());
    let mut cache = CACHE.lock();
    match cache.plans.put(key.clone(), compiled.clone()) {
        Some(duplicate) => evicted.push(duplicate),
        None => cache.entries += key.entries.len(),
    }
    while (cache.plans.len() > MAX_PLANS || (cache.entries > MAX_ENTRIES && cache.plans.len() > 1))
        && let Some((key, plan)) = cache.plans.pop_lru()
    {
        cache.entries -= key.entries.len();
        evicted.push(plan);
    }
    drop(cache);
    Ok(compiled)
}

pub(super) fn schedule_for(key: &Key) -> Result<Schedule> {
    let inputs = key.entries.iter().filter(|entry| matches!(entry, Entry::Input(..))).count();
    let (mut nodes, mut input_bytes, mut scalars) = (Vec::<UOp>::new(), Vec::new(), 0);
    for entry in &key.entries {
        nodes.push(match entry {
            Entry::Input(dtype, sizes) => {
                let shape = sizes.iter().copied().chain(dtype.is_complex().then_some(2)).map(Into::into).collect();
                let param = UOp::param(input_bytes.len(), dtype.real(), shape)?;
                input_bytes.push(sizes.iter().product::<i64>() as usize * dtype.size());
                if dtype.is_complex() { from_pairs(&param)? } else { param }
            }
            Entry::Scalar(dtype) => {
                scalars += 1;
                UOp::param(inputs + scalars - 1, *dtype, Shape::new())?
            }
            Entry::Node(op, sources) => {
                UOp::new(op.clone(), &sources.iter().map(|&source| nodes[source as usize].clone()).collect::<Vec<_>>())?
            }
        });
    }
    let [outputs, keep] = [&key.outputs, &key.keep]
        .map(|entries| entries.iter().map(|&at| nodes[at as usize].clone()).collect::<Vec<_>>());
    let request = Request {
        input_bytes: &input_bytes,
        outputs: &outputs,
        keep_if_stored: &keep,
        donated: &key.donated,
        optimises: key.optimises,
    };
    schedule(&request, backend(key.device)?.target())
}

fn compile(key: &Key) -> Result<Compiled> {
    let (backend, schedule) = (backend(key.device)?, schedule_for(key)?);
    let inputs = schedule.plan.inputs;
    let executable = backend.compile(&schedule.plan)?;
    Counters { plans: 1, ..Counters::default() }.record();
    let (bytes, cost) = (
        schedule.plan.bytes[inputs..schedule.plan.bytes.len() - schedule.parts.len()].to_vec(),
        Counters::for_steps(&schedule.plan.steps),
    );
    Ok(Compiled {
        backend,
        executable,
        bytes,
        parts: schedule.parts,
        outputs: schedule.outputs,
        kept: schedule.kept,
        overwritten: schedule.overwritten,
        cost,
        device: key.device,
        plan: schedule.plan,
        steps: OnceLock::new(),
    })
}

impl Compiled {
    /// # Safety
    ///
    /// As for [`Executable::run`].
    unsafe fn run_timed(&self, arguments: &Arguments) -> Result<()> {
        if self.steps.get().is_none() {
            let compile = |at| self.backend.compile(&self.plan.only_step(at));
            let _ = self.steps.set((0..self.plan.steps.len()).map(compile).collect::<Result<_>>()?);
        }
        self.backend.wait()?;
        for (step, executable) in self.plan.steps.iter().zip(self.steps.get().into_iter().flatten()) {
            let began = Instant::now();
            // SAFETY: in order, the steps are the plan.
            unsafe { executable.run(arguments)? };
            self.backend.wait()?;
            let ended = Instant::now();
            report::record(Report::of(step, self.device, String::new()), began, ended);
        }
        Ok(())
    }

    /// The outputs, and the buffers of those kept nodes that the plan stores.
    pub fn run(
        &self,
        inputs: &[(Buffer, usize)],
        scalars: &[u64],
        interrupt: Interrupt,
    ) -> Result<(Vec<Buffer>, Vec<Option<Buffer>>)> {
        let mut buffers = inputs.to_vec();
        for &bytes in &self.bytes {
            buffers.push((self.backend.allocate(bytes)?, 0));
        }
        for part in &self.parts {
            buffers.push((buffers[part.buffer].0.clone(), part.start));
        }
        let arguments = Arguments { buffers: &buffers, scalars, overwrites: !self.overwritten.is_empty(), interrupt };
        // SAFETY: the key gave the plan each input's size, the other buffers are new, and donors have no other use.
        unsafe { if report::is_profiling() { self.run_timed(&arguments) } else { self.executable.run(&arguments) } }?;
        self.overwritten.iter().for_each(|&id| buffers[id].0 = buffers[id].0.successor());
        self.cost.record();
        let buffer = |id: BufferId| buffers[id].0.clone();
        Ok((self.outputs.iter().map(|&id| buffer(id)).collect(), self.kept.iter().map(|id| id.map(buffer)).collect()))
    }
}
