//! Gives one plan to a function that keeps coming back at new sizes or offsets, as `m[:, i]` and `x[:i].sum()` do.
//!
//! The plan takes those numbers as arguments, and has room for a range of sizes. It is a little slower than an exact
//! one, so a member that is itself run again and again gets its own.

use super::capture::Request;
use super::closure::Closure;
use super::compiled::Compiled;
use super::counters::Counters;
use super::devices::backend;
use super::plans::{Argument, CompiledPlan, Outputs};
use super::settings::Settings;
use crate::error::{Error, Result, ensure};
use crate::function::{Function, Input, MAX_FAMILY_NUMBER, SizePattern, Skeleton};
use crate::graph::{Shape, UOp};
use crate::storage::Device;
use crate::sym::{Dim, Variable};
use crate::transform::{Capacity, work};
use lru::LruCache;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::{Arc, LazyLock};

const MAX_FAMILIES: NonZero<usize> = NonZero::new(128).unwrap();
const MAX_ENTRIES: usize = 256;
/// This many members in a row get exact plans, and suggest the pattern.
const EXAMPLES: usize = 3;
const MAX_EXAMPLES: usize = 8;
/// A member that runs this often, among the last few, is no passing one.
const REGULAR_RUNS: usize = 3;
const RECENT_MEMBERS: usize = 16;
/// What finding a pattern takes from a family's credit, to which each member adds 1.
const GUESS_COST: i32 = 8;
const MAX_SHARED_PLANS: usize = 32;
/// Compiling an entry takes about as long as this many operations do.
const COMPILE_EFFORT: f64 = (1 << 17) as f64;
/// A plan may have this many spare elements for each entry, or half as many again as it needs.
const FREE_ELEMENTS: i64 = 1 << 12;
/// Spare room takes memory too, which a large array may need for itself.
const MAX_SPARE_ELEMENTS: i64 = 1 << 22;

/// A plan for the members whose variables lie within these ranges, or `None` if it would be too slow.
struct Shared {
    ranges: Vec<(i64, i64)>,
    plan: Option<Arc<SharedPlan>>,
}

struct SharedPlan {
    closure: Closure,
    /// What it expects of each input's buffer.
    input_bytes: Vec<usize>,
    /// The elements of each result, with the bytes in one.
    results: Vec<(Dim, usize)>,
}

#[derive(Default)]
struct Family {
    examples: Vec<Vec<i64>>,
    /// The latest member that was given an exact plan.
    exact: Option<(Vec<i64>, Arc<CompiledPlan>)>,
    recent: VecDeque<Vec<i64>>,
    /// Those of the latest member.
    inputs: Vec<Input>,
    pattern: Option<SizePattern>,
    shared: Vec<Shared>,
    /// Grows with each member, up to 0, and falls with each guess, so that guessing stays cheap.
    credit: i32,
}

static FAMILIES: LazyLock<Mutex<LruCache<(Skeleton, Device), Family>>> =
    LazyLock::new(|| LruCache::new(MAX_FAMILIES).into());

/// Runs a function that is one plan.
pub(super) fn run(
    function: &Arc<Function>,
    inputs: Vec<Argument>,
    scalars: &[u64],
    settings: Settings,
) -> Result<Outputs> {
    if let Some(plan) = CompiledPlan::cached(function, settings) {
        return plan.run(inputs, scalars, settings);
    }
    // A shared plan keeps no activations for a backward pass.
    if !settings.optimises || !function.kept.is_empty() || function.entries.len() > MAX_ENTRIES {
        return CompiledPlan::of(function, settings)?.run(inputs, scalars, settings);
    }
    let (skeleton, numbers) = Skeleton::of(function)?;
    // It is taken out while it is worked on, since compiling may call a driver.
    let key = (skeleton, settings.device);
    let mut family = FAMILIES.lock().pop(&key).unwrap_or_default();
    let shared = family.shared_plan(function, &numbers, &inputs, settings);
    let exact = shared.is_none().then(|| CompiledPlan::of(function, settings)).transpose()?;
    family.exact = exact.clone().map(|plan| (numbers, plan)).or(family.exact);
    let _evicted = FAMILIES.lock().push(key, family);
    match (exact, shared) {
        (Some(plan), _) => plan.run(inputs, scalars, settings),
        (_, Some((plan, values))) => {
            // Its spare room may be more than the device has left. Inputs that were not donated are still whole then.
            let kept = function.donated.is_empty().then(|| inputs.clone());
            match (plan.run(inputs, function, scalars, &values, settings), kept) {
                (Err(Error::OutOfMemory { .. }), Some(inputs)) => {
                    CompiledPlan::of(function, settings)?.run(inputs, scalars, settings)
                }
                (outcome, _) => outcome,
            }
        }
        (None, None) => unreachable!("one of the two has been made"),
    }
}

fn within(ranges: &[(i64, i64)]) -> impl Fn(&Variable) -> (i64, i64) {
    |variable| variable.slot().map_or(variable.bounds(), |slot| ranges[slot])
}

fn exactly(values: &[i64]) -> Vec<(i64, i64)> {
    values.iter().map(|&value| (value, value)).collect()
}

fn effort(cost: &Counters) -> f64 {
    cost.operations as f64 + cost.bytes as f64 / 4.0
}

/// Whether an input has this many bytes where it lies, or can be moved to where it has.
fn has_room(input: &Argument, bytes: usize, settings: Settings) -> bool {
    input.start + bytes <= input.buffer.bytes() || backend(settings.device).is_ok_and(|backend| backend.resizes())
}

impl Family {
    /// A plan that serves this member, with the values that its variables then have.
    fn shared_plan(
        &mut self,
        function: &Function,
        numbers: &[i64],
        inputs: &[Argument],
        settings: Settings,
    ) -> Option<(Arc<SharedPlan>, Vec<i64>)> {
        self.recent.push_front(numbers.to_vec());
        self.recent.truncate(RECENT_MEMBERS);
        let is_regular = self.recent.iter().filter(|member| *member == numbers).count() >= REGULAR_RUNS;
        if is_regular || self.exact.as_ref().is_some_and(|exact| exact.1.runs() >= REGULAR_RUNS) {
            (self.examples, self.exact) = (Vec::new(), None);
        }
        let known = self
            .pattern
            .as_ref()
            .and_then(|pattern| pattern.values(numbers))
            .filter(|_| self.examples.len() >= EXAMPLES);
        // Arrays of other sizes are likely another loop's, and one pattern for both loops would suit neither.
        if known.is_none() && self.examples.len() > EXAMPLES && self.inputs != function.inputs {
            self.examples.clear();
        }
        (self.inputs, self.credit) = (function.inputs.clone(), (self.credit + 1).min(0));
        let values = known.or_else(|| self.guess(numbers))?;
        let covers = |shared: &Shared| {
            shared.ranges.iter().zip(&values).all(|(range, value)| (range.0..=range.1).contains(value))
        };
        if !self.shared.iter().any(covers) {
            let made = self.compile(function, &values, inputs, settings);
            self.shared.truncate(MAX_SHARED_PLANS - 1);
            // What cannot be built for one member cannot for any.
            self.shared.insert(0, made.unwrap_or(Shared { ranges: vec![(0, i64::MAX); values.len()], plan: None }));
        }
        let plan = self.shared.iter().find(|shared| covers(shared))?.plan.clone()?;
        inputs
            .iter()
            .zip(&plan.input_bytes)
            .all(|(input, &bytes)| has_room(input, bytes, settings))
            .then_some((plan, values))
    }

    /// Takes this member as an example, and finds a pattern if there are enough.
    fn guess(&mut self, numbers: &[i64]) -> Option<Vec<i64>> {
        if self.examples.len() == MAX_EXAMPLES {
            self.examples.remove(EXAMPLES);
        }
        self.examples.push(numbers.to_vec());
        if self.examples.len() <= EXAMPLES || self.credit < -4 * GUESS_COST {
            return None;
        }
        self.credit -= GUESS_COST;
        (self.pattern, self.shared) = (SizePattern::of(&self.examples).ok(), Vec::new());
        self.pattern.as_ref()?.values(numbers)
    }

    fn compile(&self, function: &Function, values: &[i64], inputs: &[Argument], settings: Settings) -> Result<Shared> {
        let (Some(pattern), Some((example, exact))) = (&self.pattern, &self.exact) else {
            unreachable!("examples come first")
        };
        let (params, roots) = pattern.graph(function, &exactly(values), values)?;
        // An array that varies may have to be moved to a buffer of another size.
        let moved = params.iter().chain(&roots).map(UOp::numel).filter(|elements| elements.fixed().is_none());
        let total = moved.fold(work(&roots), |total, elements| &total + &elements);
        let work_within = |ranges: &[(i64, i64)]| total.bounds_given(&within(ranges)).1;
        let bytes_within = |param: &UOp, ranges: &[(i64, i64)]| {
            param.numel().bounds_given(&within(ranges)).1.max(0) as usize * param.dtype().size()
        };
        let (needed, free) = (work_within(&exactly(values)), FREE_ELEMENTS * function.entries.len() as i64);
        let is_affordable = |ranges: &[(i64, i64)]| {
            work_within(ranges) <= needed.saturating_add(free.max(needed / 2).min(MAX_SPARE_ELEMENTS))
                && params
                    .iter()
                    .zip(inputs)
                    .all(|(param, input)| has_room(input, bytes_within(param, ranges), settings))
        };
        let ranges = widest(values, is_affordable);

        let (params, roots) = pattern.graph(function, &ranges, values)?;
        let range_of = within(&ranges);
        let capacity = Capacity::new(&range_of);
        let scalar = |(number, &dtype)| UOp::param(function.inputs.len() + number, dtype, Shape::new());
        let scalars = function.scalars.iter().enumerate().map(scalar).collect::<Result<Vec<_>>>()?;
        let may_be_spare = |at: usize| function.donated.contains(&at) && !params[at].has_variable();
        let request = Request { scalar_params: &scalars, ..Request::on(settings.device) };
        let closure =
            Closure::as_requested(&capacity.pad(&roots)?, &capacity.pad(&params)?, request, may_be_spare, settings)?;
        let Compiled::Plan(plan) = &closure.compiled else { unreachable!("padding adds no barrier") };

        // An offset into a value that has not been computed makes a plan compute all of it.
        let example_work = pattern.values(example).map_or(needed, |values| work_within(&exactly(&values)));
        let exact_effort = effort(&exact.cost) * needed as f64 / example_work.max(1) as f64;
        let is_fast = effort(&plan.cost) <= 4.0 * exact_effort + COMPILE_EFFORT * function.entries.len() as f64;
        ensure!(is_fast, Unsupported, "a shared plan would be slow");
        let input_bytes = params.iter().map(|param| bytes_within(param, &ranges)).collect();
        let results = roots.iter().map(|root| (root.numel(), root.dtype().size())).collect();
        drop(capacity);
        drop(range_of);
        Ok(Shared { ranges, plan: Some(Arc::new(SharedPlan { closure, input_bytes, results })) })
    }
}

/// For each value, a block that is aligned to a power of two, and as wide as can be afforded.
fn widest(values: &[i64], is_affordable: impl Fn(&[(i64, i64)]) -> bool) -> Vec<(i64, i64)> {
    let mut ranges = exactly(values);
    for bits in 1..=MAX_FAMILY_NUMBER.ilog2() {
        for (slot, value) in values.iter().enumerate() {
            let narrower = std::mem::replace(&mut ranges[slot], (value >> bits << bits, value | ((1 << bits) - 1)));
            if !is_affordable(&ranges) {
                ranges[slot] = narrower;
            }
        }
    }
    ranges
}

impl SharedPlan {
    fn run(
        &self,
        inputs: Vec<Argument>,
        member: &Function,
        scalars: &[u64],
        values: &[i64],
        settings: Settings,
    ) -> Result<Outputs> {
        let backend = backend(settings.device)?;
        let mut roomy = Vec::new();
        for ((input, own), &bytes) in inputs.into_iter().zip(&member.inputs).zip(&self.input_bytes) {
            roomy.push(Some(match input.start + bytes <= input.buffer.bytes() {
                true => input,
                false => backend.resized(&input.buffer, input.start..input.start + own.bytes(), bytes)?.into(),
            }));
        }
        let param = |at: usize| roomy[at].take().expect("each parameter is read once");
        let buffers = self.closure.run_with_scalars(param, values, scalars, settings)?;
        let values = exactly(values);
        let mut results = Vec::new();
        for (buffer, (elements, size)) in buffers.into_iter().zip(&self.results) {
            let bytes = elements.bounds_given(&within(&values)).1 as usize * size;
            results.push(match bytes {
                _ if bytes == buffer.bytes() => buffer,
                // A small result would keep all the room alive.
                _ if 2 * bytes < buffer.bytes() && backend.resizes() => backend.resized(&buffer, 0..bytes, bytes)?,
                _ => buffer.prefix(bytes),
            });
        }
        Ok(Outputs { results, kept: Vec::new() })
    }
}
