//! From a function to a plan: rewrite it into the few forms that kernels have, cut it into kernels, and share memory.

mod attention;
mod attention_operands;
mod complex;
mod complex_products;
mod contraction;
mod cost;
mod emit;
mod fold;
mod fuse;
mod in_place;
mod layout;
mod lower;
mod memory;
mod nest;
mod order;
mod quantized;
mod rules;
mod selection;
mod split;
mod steps;
mod table;
mod transposed_convolution;
mod views;

pub use rules::rules;

use crate::error::Result;
use crate::function::{Function, Input};
use crate::graph::UOp;
use crate::kernel::{BufferId, Part, Plan, Step, Target, is_verifying};
use crate::rewrite::{Rewriter, Rules};
use steps::Steps;
use table::Table;

pub struct Schedule {
    pub plan: Plan,
    /// The plan's last buffers, which need no memory of their own.
    pub parts: Vec<Part>,
    pub outputs: Vec<BufferId>,
    pub kept: Vec<Option<BufferId>>,
    /// The inputs that are changed in place.
    pub overwritten: Vec<BufferId>,
}

/// A complex input is pairs of reals.
fn input_node(number: usize, input: &Input) -> Result<UOp> {
    let shape = input.shape().into_iter().chain(input.dtype.is_complex().then_some(2.into())).collect();
    let param = UOp::param(number, input.dtype.real(), shape)?;
    if input.dtype.is_complex() { complex::from_pairs(&param) } else { Ok(param) }
}

/// For a function that is one plan. Unless it `optimises`, no identity is applied, each operation is a kernel, and no
/// write is done in place. Only a product is still fused, with its sum, since it may be far too large to store.
pub fn schedule(function: &Function, target: Target, optimises: bool) -> Result<Schedule> {
    let nodes = function.nodes(input_node, |op, src| {
        let node = UOp::new(op.clone(), src)?;
        if optimises { quantized::kept_packed(node, target) } else { Ok(node) }
    })?;
    let rules = Rules::new(rules(target, optimises));
    let (mut rewriter, mut results) = (Rewriter::new(&rules), Vec::new());
    for &(entry, _) in &function.results {
        let result = rewriter.rewrite(&nodes[entry as usize])?;
        results.push(rewriter.rewrite(&complex::to_pairs(&result)?)?);
    }

    let inputs = function.inputs.len();
    let mut table = Table::new(&results, &Vec::from_iter(function.inputs.iter().map(Input::bytes)), optimises)?;
    let Steps { list, outputs, copies } = steps::for_outputs(&mut table, &results, target)?;
    let stored_as = |&entry: &u32| {
        let stored = table.find(rewriter.settled(&nodes[entry as usize])?)?;
        stored.buffer.filter(|&id| id >= inputs && !stored.is_partial)
    };
    let kept = function.kept.iter().map(stored_as).collect();
    let plan = Plan { bytes: table.bytes, inputs, steps: list };
    let mut schedule = Schedule { plan, parts: Vec::new(), outputs, kept, overwritten: Vec::new() };
    if optimises {
        let (plan, lasting) = schedule.with_lasting_buffers();
        // A sort allocates as it runs, and failing then would leave an input half written.
        let may_fail = plan.steps.iter().any(|step| matches!(step, Step::Sort { .. }));
        let donated = if may_fail { &[] } else { &function.donated[..] };
        schedule.overwritten = in_place::drop_copies(plan, &copies, donated, lasting);
        let lasting = schedule.lasting_buffers();
        order::for_low_peak(&mut schedule.plan, &lasting, donated);
        quantized::put_side_by_side(&mut schedule.plan);
        let (plan, lasting) = schedule.with_lasting_buffers();
        let more = in_place::store_over_operands(plan, donated, lasting);
        schedule.overwritten.extend(more);
        schedule.overwritten.sort_unstable();
        schedule.overwritten.dedup();
    }
    schedule.share_memory(function, target)?;
    Ok(schedule)
}

impl Schedule {
    /// The plan, and the buffers that outlive it.
    fn with_lasting_buffers(&mut self) -> (&mut Plan, Vec<&mut BufferId>) {
        (&mut self.plan, self.outputs.iter_mut().chain(self.kept.iter_mut().flatten()).collect())
    }

    fn lasting_buffers(&self) -> Vec<BufferId> {
        self.outputs.iter().chain(self.kept.iter().flatten()).copied().collect()
    }

    fn share_memory(&mut self, function: &Function, target: Target) -> Result<()> {
        let unshared = is_verifying().then(|| (self.plan.clone(), self.lasting_buffers()));
        let (plan, lasting) = self.with_lasting_buffers();
        self.parts = memory::share(plan, lasting.into_iter(), target.subdivides_buffers);
        let Some((plan, lasting)) = unshared else { return Ok(()) };
        plan.verify(function.scalars.len(), &lasting, &function.donated, &self.overwritten)?;
        plan.verify_sharing(&self.plan, &self.parts, &Vec::from_iter(lasting.into_iter().zip(self.lasting_buffers())))
    }
}
