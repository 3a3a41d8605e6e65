//! What a traced function did, in terms of its inputs.

use super::inputs::{Route, view_of};
use super::plans::Plans;
use super::trace::{Input, Trace};
use crate::autodiff::history;
use crate::error::{Result, bail, ensure};
use crate::graph::{Op, UOp, toposort};
use crate::sym::Dim;
use crate::tensor::alias::steps_of;
use crate::tensor::gradient::Grad;
use crate::tensor::random::Draws;
use crate::tensor::{Source, Tensor};
use crate::transform::conditions;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// What becomes of one tensor's value. Values are numbered as the recording's roots are.
pub(super) enum Change {
    Same,
    Written(usize),
    Replaced(usize),
    New {
        value: usize,
        has_identity: bool,
        is_cut: bool,
        is_read_only: bool,
    },
    /// A new view of an earlier tensor, with the value of each computed offset in its path.
    View {
        base: usize,
        path: UOp,
        offsets: Vec<(UOp, usize)>,
        is_read_only: bool,
    },
}

pub(super) enum GradChange {
    Same,
    Cleared,
    Withheld,
    Becomes(usize),
}

pub(super) struct Outcome {
    pub change: Change,
    pub grad: GradChange,
    /// If it was set.
    pub requires_grad: Option<bool>,
}

pub struct Recording {
    pub(super) sizes: Vec<(usize, Dim)>,
    pub(super) routes: Vec<(Route, Option<usize>)>,
    pub(super) inputs: Vec<Input>,
    pub(super) conditions: Vec<Dim>,
    pub(super) draws: Draws,
    /// State that the function made and kept. Such a recording serves its first call only.
    pub(super) adopted: Vec<Tensor>,
    /// For each input, each adopted tensor, and then each tensor that a call makes.
    pub(super) outcomes: Vec<Outcome>,
    pub(super) results: Vec<usize>,
    pub(super) plans: Plans,
    /// For each root, whether a gradient could flow from it to an input.
    pub(super) has_history: Vec<bool>,
    /// Whether a replay must build the graph, for gradients to pass through, and leave it to be computed later.
    pub(super) is_lazy: bool,
}

/// Its base and its gradient.
fn held_by(tensor: &Tensor) -> impl Iterator<Item = Tensor> + use<> {
    let grad = if let Grad::Present(grad) = &tensor.0.lock().grad { Some(grad.clone()) } else { None };
    view_of(tensor).map(|view| view.0).into_iter().chain(grad)
}

/// The tensors, with their bases and gradients, and with those of these in turn.
fn with_what_they_hold(mut pending: Vec<Tensor>) -> Vec<Tensor> {
    let (mut found, mut seen) = (Vec::new(), FxHashSet::default());
    while let Some(tensor) = pending.pop() {
        if seen.insert(tensor.id()) {
            pending.extend(held_by(&tensor));
            found.push(tensor);
        }
    }
    found
}

/// Whether it is a placeholder or a traced variable, other than the random stream's.
fn is_input(node: &UOp, draws: &Draws) -> bool {
    node.is_traced() && node.src().is_empty() && !draws.state.contains(node)
}

impl Trace {
    /// The tensors of the trace that something else can still reach.
    fn escaped(&self) -> Vec<Tensor> {
        let born = self.born.iter().filter_map(|(cell, _)| cell.upgrade().map(Tensor));
        let alive: Vec<_> = born.chain(self.stand_ins.iter().cloned()).collect();
        let mut known = FxHashMap::<usize, usize>::default();
        let held: Vec<_> = alive.iter().flat_map(held_by).map(|tensor| tensor.id()).collect();
        for id in alive.iter().chain(&self.stand_ins).chain(&self.results).map(Tensor::id).chain(held) {
            *known.entry(id).or_default() += 1;
        }
        with_what_they_hold(alive.iter().filter(|own| Arc::strong_count(&own.0) > known[&own.id()]).cloned().collect())
    }

    pub fn has_escapes(&self) -> bool {
        !self.escaped().is_empty()
    }

    /// A tensor that escapes is an error, unless `may_adopt` is set and it is new state, as is a cache that a model
    /// makes on its first call. That is a tensor whose first value depends on no input, or one of the `created`, which
    /// were stored where there had been none.
    fn adopted(&self, may_adopt: bool, created: Vec<Tensor>, draws: &Draws) -> Result<Vec<Tensor>> {
        let created: FxHashSet<_> = with_what_they_hold(created).into_iter().map(|tensor| tensor.id()).collect();
        let adopted = self.escaped();
        let first_values: FxHashMap<_, _> =
            self.born.iter().map(|(cell, first)| (cell.as_ptr() as usize, first)).collect();
        for tensor in &adopted {
            let is_new_state = first_values.get(&tensor.id()).is_some_and(|&first| {
                (created.contains(&tensor.id()) && view_of(tensor).is_none())
                    || !toposort([first], |node| node.src()).iter().any(|node| is_input(node, draws))
            });
            ensure!(
                may_adopt && is_new_state,
                Runtime,
                "jit: the tensor {:?} escaped from the function, which a replay cannot repeat; return it, or write it \
                 into a tensor that exists, as in self.h.assign(new) for self.h = new",
                tensor.uop()?
            );
        }
        Ok(adopted)
    }

    /// Notes the new value of each tensor that outlives a call and has been written.
    fn note_writes(&self, adopted: &[Tensor], table: &mut Outcomes) -> Result<()> {
        for (at, tensor) in self.stand_ins.iter().chain(adopted).enumerate().filter(|(_, own)| view_of(own).is_none()) {
            let (node, input) = (tensor.uop()?, self.inputs.get(at));
            table.outcomes[at].change = match input {
                Some(input) if node == input.placeholder => continue,
                Some(input) if input.follows_base || tensor.0.lock().was_replaced => Change::Replaced(table.root(node)),
                None if !node.is_traced() => continue,
                _ => Change::Written(table.root(node)),
            };
        }
        Ok(())
    }

    /// Notes what becomes of each listed tensor's gradient, and lists those gradients in turn.
    fn note_gradients(&self, table: &mut Outcomes) -> Result<()> {
        let is_selective = self.stand_ins.iter().any(|tensor| tensor.0.lock().requires_grad == Some(true));
        let mut at = 0;
        while let Some(tensor) = table.tensors.get(at).cloned() {
            let grad = tensor.0.lock().grad.clone();
            let asked = tensor.0.lock().requires_grad;
            let is_given = at < self.inputs.len();
            let first =
                self.routes.iter().find(|route| matches!(route.0, Route::GradOf(of) if of == at)).map(|route| route.1);
            table.outcomes[at].requires_grad =
                asked.filter(|_| !is_given || asked != self.inputs[at].form.asked_for_grad);
            table.outcomes[at].grad = match grad {
                Grad::Outside(_) => GradChange::Same,
                Grad::Absent if !is_given || first == Some(None) => GradChange::Same,
                Grad::Absent => GradChange::Cleared,
                Grad::Withheld => GradChange::Withheld,
                Grad::Present(_) if !is_given && is_selective && asked != Some(true) => GradChange::Withheld,
                Grad::Present(grad) => match table.number(&grad)? {
                    number if first == Some(Some(number)) => GradChange::Same,
                    number => GradChange::Becomes(number),
                },
            };
            at += 1;
        }
        Ok(())
    }

    /// See [`adopted`](Trace::adopted) for the arguments.
    pub fn finish(mut self, may_adopt: bool, created: Vec<Tensor>) -> Result<Recording> {
        let Some(draws) = self.draws.take() else { bail!(Runtime, "jit: the trace has not ended") };
        let adopted = self.adopted(may_adopt, created, &draws)?;
        for view in self.results.iter().filter(|result| !self.stand_ins.iter().any(|own| own.id() == result.id())) {
            view.0.lock().leave_unreachable_base()?;
        }

        let mut table = Outcomes::default();
        self.stand_ins.iter().chain(&adopted).for_each(|tensor| table.list(tensor, Change::Same));
        self.note_writes(&adopted, &mut table)?;
        let results = self.results.iter().map(|result| table.number(result)).collect::<Result<_>>()?;
        self.note_gradients(&mut table)?;

        let Outcomes { outcomes, roots, .. } = table;
        // A function that trains, or fills a cache, would otherwise chain every call's history to the last.
        let changes_state = outcomes[..self.inputs.len() + adopted.len()].iter().any(|outcome| {
            matches!(outcome.grad, GradChange::Becomes(_) | GradChange::Withheld)
                || matches!(outcome.change, Change::Written(root) | Change::Replaced(root) if roots[root].requires_grad())
        });
        let mut leads_to_input = FxHashSet::default();
        for node in history(&roots) {
            let is_reached =
                *node.op() != Op::Detach && node.src().iter().any(|source| leads_to_input.contains(&source.id()));
            leads_to_input.extend((is_reached || is_input(node, &draws)).then_some(node.id()));
        }
        let paths = outcomes
            .iter()
            .filter_map(|outcome| if let Change::View { path, .. } = &outcome.change { Some(path) } else { None });
        self.conditions.extend(conditions(roots.iter().chain(paths).chain(&self.calls)));
        self.conditions.sort();
        self.conditions.dedup();

        // Other processes may be waiting on a host call, so it is never put off.
        let calls_host = toposort(self.calls.iter().chain(&roots), |node| node.src())
            .iter()
            .any(|node| matches!(node.op(), Op::HostCall(_)));
        let params = self.inputs.iter().map(|input| input.placeholder.clone()).chain(draws.state.clone()).collect();
        let is_written = |outcome: &Outcome| !matches!(outcome.change, Change::Same);
        Ok(Recording {
            has_history: roots.iter().map(|root| leads_to_input.contains(&root.id())).collect(),
            is_lazy: !changes_state && !calls_host && roots.iter().any(UOp::requires_grad),
            plans: Plans::new(
                roots,
                self.calls,
                params,
                outcomes[..self.inputs.len()].iter().map(is_written).collect(),
            ),
            sizes: self.sizes,
            routes: self.routes,
            inputs: self.inputs,
            conditions: self.conditions,
            draws,
            adopted,
            outcomes,
            results,
        })
    }
}

impl Recording {
    pub fn serves_one_call(&self) -> bool {
        !self.adopted.is_empty()
    }
}

/// The tensors that outlive a call, and the values to compute for them.
#[derive(Default)]
struct Outcomes {
    tensors: Vec<Tensor>,
    numbers: FxHashMap<usize, usize>,
    outcomes: Vec<Outcome>,
    roots: Vec<UOp>,
}

impl Outcomes {
    fn root(&mut self, node: UOp) -> usize {
        self.roots.push(node);
        self.roots.len() - 1
    }

    fn list(&mut self, tensor: &Tensor, change: Change) {
        self.numbers.insert(tensor.id(), self.tensors.len());
        self.tensors.push(tensor.clone());
        self.outcomes.push(Outcome { change, grad: GradChange::Same, requires_grad: None });
    }

    fn number(&mut self, tensor: &Tensor) -> Result<usize> {
        if let Some(&number) = self.numbers.get(&tensor.id()) {
            return Ok(number);
        }
        let node = tensor.uop()?;
        let is_read_only = tensor.0.lock().is_read_only;
        let change = match view_of(tensor) {
            Some((base, path)) => {
                let traced = steps_of(&path)
                    .into_iter()
                    .flat_map(|step| &step.src()[1..])
                    .filter(|offset| offset.has_placeholder());
                let offsets = traced.map(|offset| (offset.clone(), self.root(offset.clone()))).collect();
                Change::View { base: self.number(&base)?, path, offsets, is_read_only }
            }
            None => {
                let cell = tensor.0.lock();
                let is_cut = matches!(&cell.source, Source::Own(own) if own.is_cut);
                Change::New { value: self.root(node), has_identity: cell.identity.is_some(), is_cut, is_read_only }
            }
        };
        self.list(tensor, change);
        Ok(self.tensors.len() - 1)
    }
}
