//! One call of a recording: finds and checks its inputs, and stores its outcomes.

use super::Argument;
use super::history::Origin;
use super::inputs::{Form, Route, Variables, value_of, view_of};
use super::plans::Call;
use super::recording::{Change, GradChange, Recording};
use crate::error::Result;
use crate::graph::{Identity, UOp};
use crate::ops;
use crate::runtime::Settings;
use crate::tensor::alias::steps_of;
use crate::tensor::gradient::{Grad, Token};
use crate::tensor::{Source, Tensor};
use crate::transform::instantiate;
use std::sync::Arc;

/// The inputs of one call.
#[derive(Default)]
pub(super) struct Binding {
    pub tensors: Vec<Tensor>,
    pub nodes: Vec<UOp>,
    /// For each input that is a view and was traced as standing alone.
    bases: Vec<Option<Tensor>>,
    pub variables: Variables,
}

impl Recording {
    /// The function's results, or `None` if this call is not like the one traced.
    pub fn replay(&self, arguments: &[Argument], settings: Settings) -> Result<Option<Vec<Tensor>>> {
        let Some(binding) = self.bind(arguments)? else { return Ok(None) };
        let is_changed = |&at: &usize| {
            !matches!((&self.outcomes[at].change, &self.outcomes[at].grad), (Change::Same, GradChange::Same))
        };
        let changed = (0..binding.tensors.len()).filter(is_changed);
        let changed: Vec<_> =
            changed.map(|at| binding.bases[at].as_ref().unwrap_or(&binding.tensors[at]).clone()).collect();
        if changed.is_empty() {
            return self.run(binding, settings);
        }
        // Another thread may write them before this one's turn comes, so they are read again.
        drop(binding);
        Tensor::exclusively(changed, || self.bind(arguments)?.map_or(Ok(None), |binding| self.run(binding, settings)))
    }

    fn run(&self, binding: Binding, settings: Settings) -> Result<Option<Vec<Tensor>>> {
        let values = binding.variables.values()?;
        if self.conditions.iter().any(|slack| value_of(slack, &values) < 0) {
            return Ok(None);
        }
        let is_own: Vec<_> = binding.bases.iter().map(Option::is_none).collect();
        let random = self.draws.replay(value_of(&self.draws.count, &values));
        let call =
            Call { inputs: &binding.nodes, is_own: &is_own, random, variables: &binding.variables, values: &values };
        self.drop_replaced_gradients(&binding);
        let roots = if self.is_lazy { self.plans.build(&call)? } else { self.plans.compute(&call, settings)? };
        if !self.is_lazy {
            self.mark_origins(&binding, &roots);
        }
        let tensors = self.store(binding, &roots, settings)?;
        Ok(Some(self.results.iter().map(|&at| tensors[at].clone()).collect()))
    }

    /// As the function itself does before its backward pass, so that the old and the new are not in memory together.
    fn drop_replaced_gradients(&self, binding: &Binding) {
        let mut is_read = vec![false; binding.tensors.len()];
        for (route, _) in &self.routes {
            if let Route::GradOf(at) = *route {
                is_read[at] = true;
            }
        }
        for ((tensor, outcome), is_read) in binding.tensors.iter().zip(&self.outcomes).zip(is_read) {
            if !is_read && matches!(outcome.grad, GradChange::Becomes(_)) {
                tensor.put_grad(Grad::Absent);
            }
        }
    }

    /// The inputs that the routes lead to, if they are as the trace assumed.
    pub(super) fn bind(&self, arguments: &[Argument]) -> Result<Option<Binding>> {
        let (mut binding, mut sizes) = (Binding::default(), self.sizes.iter().peekable());
        // Variables are numbered in the order of the arguments.
        let mut sizes_agree = |before: usize, variables: &mut Variables| {
            std::iter::from_fn(|| sizes.next_if(|size| size.0 < before)).all(|(at, pattern)| match arguments.get(*at) {
                Some(Argument::Size(size)) => variables.pattern(size) == *pattern,
                _ => false,
            })
        };
        for (route, expected) in &self.routes {
            let found = match *route {
                Route::Argument(at) => match arguments.get(at) {
                    Some(Argument::Tensor(tensor)) if sizes_agree(at, &mut binding.variables) => Some(tensor.clone()),
                    _ => None,
                },
                Route::Captured(ref cell) => cell.upgrade().map(Tensor),
                Route::BaseOf(at) => view_of(&binding.tensors[at])
                    .filter(|view| view.1 == self.inputs[at].placeholder)
                    .map(|view| view.0),
                Route::GradOf(at) => match binding.tensors[at].grad() {
                    Ok(grad) => grad,
                    Err(_) => return Ok(None),
                },
            };
            match (found, *expected) {
                (None, None) => {}
                (Some(tensor), Some(at)) if at < binding.tensors.len() && binding.tensors[at].id() == tensor.id() => {}
                (Some(tensor), Some(at)) if at == binding.tensors.len() => {
                    let variables = matches!(route, Route::Argument(_)).then_some(&mut binding.variables);
                    let (form, node) = Form::of(&tensor, variables)?;
                    if form != self.inputs[at].form {
                        return Ok(None);
                    }
                    binding.bases.push(view_of(&tensor).filter(|_| !self.inputs[at].follows_base).map(|view| view.0));
                    binding.tensors.push(tensor);
                    binding.nodes.push(node);
                }
                _ => return Ok(None),
            }
        }
        let is_alike = sizes_agree(usize::MAX, &mut binding.variables) && self.are_apart(&binding);
        Ok(is_alike.then_some(binding))
    }

    /// Whether the inputs are different tensors, none of which sees a write to another that it did not in the trace.
    fn are_apart(&self, binding: &Binding) -> bool {
        let owner = |at: usize| binding.bases[at].as_ref().unwrap_or(&binding.tensors[at]).id();
        let mut order: Vec<_> =
            (0..binding.tensors.len()).map(|at| (owner(at), binding.tensors[at].id(), at)).collect();
        order.sort_unstable();
        let is_unwritten = |at: usize| matches!(self.outcomes[at].change, Change::Same);
        order.windows(2).all(|pair| {
            let [(a_owner, a, a_at), (b_owner, b, b_at)] = [pair[0], pair[1]];
            a_owner != b_owner || (a != b && is_unwritten(a_at) && is_unwritten(b_at))
        })
    }

    fn mark_origins(&self, binding: &Binding, values: &[UOp]) {
        let mut origins: [Option<Identity>; 2] = [None, None];
        for outcome in &self.outcomes {
            let (Change::New { value, .. } | Change::Written(value) | Change::Replaced(value)) = outcome.change else {
                continue;
            };
            let requires_grad = self.plans.roots[value].requires_grad();
            // A gradient stops at a tensor's latest value in any case.
            if self.has_history[value] && (requires_grad || matches!(outcome.change, Change::New { .. })) {
                let origin = origins[usize::from(requires_grad)].get_or_insert_with(|| {
                    let inputs = binding.tensors.iter().chain(binding.bases.iter().flatten());
                    Arc::new(Origin::Replay {
                        inputs: inputs.map(|tensor| Arc::downgrade(&tensor.0)).collect(),
                        requires_grad,
                    })
                });
                values[value].set_origin(origin.clone());
            }
        }
    }

    /// Returns a tensor for each outcome.
    fn store(&self, binding: Binding, values: &[UOp], settings: Settings) -> Result<Vec<Tensor>> {
        let Binding { mut tensors, bases, variables, .. } = binding;
        let mut written_views = Vec::new();
        tensors.extend_from_slice(&self.adopted);
        for (at, outcome) in self.outcomes.iter().enumerate() {
            match outcome.change {
                Change::Same => {}
                Change::Written(value) if bases.get(at).is_some_and(Option::is_some) => {
                    tensors[at].write(&values[value])?;
                    written_views.push(tensors[at].clone());
                }
                Change::Written(value) | Change::Replaced(value) => {
                    let (mut cell, value) = (tensors[at].0.lock(), values[value].clone());
                    cell.is_read_only = false;
                    if self.is_lazy {
                        cell.put(value.clone(), value.placement().clone())?;
                    } else {
                        cell.identity = cell.identity.as_deref().map(Token::next);
                        cell.settle(value);
                        cell.write_count += 1;
                    }
                }
                Change::New { value, has_identity, is_cut, is_read_only } => {
                    let value = values[value].clone();
                    let tensor = match (has_identity, self.is_lazy) {
                        (true, true) => Tensor::leaf(value.with_identity(value.placement().clone())?),
                        (true, false) => Tensor::leaf(value),
                        (false, _) => Tensor::with_source(Source::own(value, is_cut && self.is_lazy), is_read_only),
                    };
                    tensors.push(tensor);
                }
                Change::View { base, ref path, ref offsets, is_read_only } => {
                    let offsets =
                        offsets.iter().map(|(offset, value)| (offset.clone(), values[*value].clone())).collect();
                    let path = instantiate([path], &offsets, &variables.0)?.remove(0);
                    tensors.push(
                        tensors[base].view(!is_read_only, |start| ops::reapply(&steps_of(&path), start.clone()))?,
                    );
                }
            }
        }
        for (tensor, outcome) in tensors.iter().zip(&self.outcomes) {
            outcome.requires_grad.map(|flag| tensor.set_requires_grad(flag, settings.device)).transpose()?;
            match outcome.grad {
                GradChange::Same => {}
                GradChange::Cleared => tensor.put_grad(Grad::Absent),
                GradChange::Withheld => tensor.put_grad(Grad::Withheld),
                GradChange::Becomes(at) => tensor.put_grad(Grad::Present(tensors[at].clone())),
            }
        }
        if !written_views.is_empty() && !self.is_lazy {
            Tensor::realize(&written_views, settings)?;
        }
        Ok(tensors)
    }
}
