//! Cuts a recording loose from the tensors that it was traced on, so that it can be stored.

use super::Argument;
use super::inputs::Route;
use super::recording::{Change, GradChange, Recording};
use super::replay::Binding;
use crate::error::{Error, Result, bail, ensure};
use crate::graph::{Op, UOp, toposort};
use crate::sym::{Dim, Variable};
use crate::tensor::Tensor;
use rustc_hash::FxHashSet;

pub enum Parameter {
    Placeholder(UOp),
    Size(Dim),
}

/// Data that the function finds for itself.
pub struct State {
    /// The same in each trace of the function.
    pub id: usize,
    pub name: String,
    pub placeholder: UOp,
    pub value: UOp,
    /// Its value after a call, if the function writes it.
    pub next: Option<UOp>,
    /// Whether it matters only where something else reads it, as a gradient does.
    is_incidental: bool,
}

pub struct Closed {
    pub variables: Vec<Variable>,
    pub parameters: Vec<Parameter>,
    pub state: Vec<State>,
    pub results: Vec<UOp>,
    /// Expressions of the variables that must not be negative.
    pub conditions: Vec<Dim>,
}

pub fn host_call_refusal() -> Error {
    Error::Unsupported("export: a call to the host, such as an MPI collective, cannot be stored".into())
}

impl Recording {
    fn bound_to(&self, arguments: &[Argument]) -> Result<Binding> {
        match self.bind(arguments)? {
            Some(binding) => Ok(binding),
            None => bail!(
                Value,
                "export: the function dropped a tensor that it had read from outside; write into tensors that exist, \
                 as in self.h.assign(new) for self.h = new"
            ),
        }
    }

    /// The position of the argument that an input is.
    fn argument_of(&self, input: usize) -> Option<usize> {
        match self.routes.iter().find(|route| route.1 == Some(input))?.0 {
            Route::Argument(position) => Some(position),
            _ => None,
        }
    }

    /// The tensors to whose gradients a second call would add, and which have none yet.
    pub fn lacking_gradients(&self, arguments: &[Argument]) -> Result<Vec<Tensor>> {
        let binding = self.bound_to(arguments)?;
        let lacks = |route: &(Route, Option<usize>)| match *route {
            (Route::GradOf(at), None) if matches!(self.outcomes[at].grad, GradChange::Becomes(_)) => {
                self.argument_of(at).is_none().then(|| binding.tensors[at].clone())
            }
            _ => None,
        };
        Ok(self.routes.iter().filter_map(lacks).collect())
    }

    /// What a call leaves in the tensor with this number.
    fn value_after(&self, at: usize) -> Result<UOp> {
        match self.outcomes[at].change {
            Change::Written(root) | Change::Replaced(root) | Change::New { value: root, .. } => {
                Ok(self.plans.roots[root].clone())
            }
            Change::Same if !self.inputs[at].follows_base => Ok(self.inputs[at].placeholder.clone()),
            _ => bail!(Unsupported, "export: a gradient that is a view of another tensor cannot be stored"),
        }
    }

    /// `name_of` names a tensor that the function reached, and `argument_names` has those of its arguments.
    pub fn closed(
        &self,
        arguments: &[Argument],
        argument_names: &[String],
        name_of: impl Fn(&Tensor) -> Option<String>,
    ) -> Result<Closed> {
        // Such a call is made even if no result needs it.
        if self.plans.calls_host() {
            return Err(host_call_refusal());
        }
        let binding = self.bound_to(arguments)?;
        let size = |(position, pattern): &(usize, Dim)| (*position, Parameter::Size(binding.variables.traced(pattern)));
        let (mut parameters, mut state) = (Vec::from_iter(self.sizes.iter().map(size)), Vec::new());
        for (at, input) in self.inputs.iter().enumerate() {
            let is_written = !matches!(self.outcomes[at].change, Change::Same);
            if let Some(position) = self.argument_of(at) {
                ensure!(
                    !is_written,
                    Value,
                    "export: the function writes to its argument {}, which a program's caller would not see; return \
                     the new value, or reach the tensor through a closure or self, and it becomes the program's state",
                    argument_names[position]
                );
                parameters.push((position, Parameter::Placeholder(input.placeholder.clone())));
                continue;
            }
            let owner = self.routes.iter().find_map(|route| match *route {
                (Route::GradOf(owner), Some(own)) if own == at => Some(owner),
                _ => None,
            });
            let own_name = name_of(&binding.tensors[at]);
            let name = own_name.clone().or_else(|| Some(name_of(&binding.tensors[owner?])? + ".grad"));
            let name = name.unwrap_or_else(|| "tensor".into());
            if input.follows_base {
                ensure!(
                    !is_written,
                    Unsupported,
                    "export: the function replaces {name}, which is a view; assign() to it"
                );
                continue;
            }
            let next = match owner.map(|owner| &self.outcomes[owner].grad) {
                Some(&GradChange::Becomes(other)) => Some(self.value_after(other)?),
                Some(GradChange::Cleared | GradChange::Withheld) => Some(input.placeholder.const_like(0)?),
                _ => is_written.then(|| self.value_after(at)).transpose()?,
            };
            let (id, placeholder, value) =
                (binding.tensors[at].id(), input.placeholder.clone(), binding.nodes[at].clone());
            let is_incidental = owner.is_some() && own_name.is_none();
            state.push(State { id, name, placeholder, value, next, is_incidental }.in_bytes_if_packed()?);
        }
        for (id, [placeholder, value, next]) in self.draws.as_state()?.into_iter().enumerate() {
            let (name, next) =
                (["random.key", "random.count"][id].into(), Some(next).filter(|next| *next != placeholder));
            state.push(State { id, name, placeholder, value, next, is_incidental: true });
        }

        let results = self.results.iter().map(|&at| self.value_after(at)).collect::<Result<Vec<_>>>()?;
        parameters.sort_by_key(|parameter| parameter.0);
        Ok(Closed {
            variables: binding.variables.0,
            parameters: parameters.into_iter().map(|parameter| parameter.1).collect(),
            state: needed(state, &results),
            results,
            conditions: self.conditions.clone(),
        })
    }
}

impl State {
    fn in_bytes_if_packed(mut self) -> Result<State> {
        if let Op::Dequantize(encoding) = *self.placeholder.op() {
            let bytes = |node: &UOp| node.packed().filter(|packed| packed.0 == encoding).map(|packed| packed.1.clone());
            let (Some(value), None | Some(Some(_))) = (bytes(&self.value), self.next.as_ref().map(bytes)) else {
                bail!(Unsupported, "export: the function writes floats to {}, which is quantised", self.name)
            };
            (self.placeholder, self.value, self.next) =
                (self.placeholder.src()[0].clone(), value, self.next.as_ref().and_then(bytes));
        }
        let is_alike =
            |next: &UOp| next.dtype() == self.placeholder.dtype() && next.shape() == self.placeholder.shape();
        ensure!(
            self.next.iter().all(is_alike),
            Value,
            "export: the function changes the shape or the dtype of {}",
            self.name
        );
        Ok(self)
    }
}

/// The state that the function writes on purpose, and all that this or the results depend on.
fn needed(state: Vec<State>, results: &[UOp]) -> Vec<State> {
    let mut is_needed: Vec<_> = state.iter().map(|own| own.next.is_some() && !own.is_incidental).collect();
    loop {
        let updates = state.iter().zip(&is_needed).filter(|pair| *pair.1).flat_map(|pair| &pair.0.next);
        let read: FxHashSet<_> = toposort(results.iter().chain(updates), |node| node.src()).into_iter().collect();
        let more: Vec<_> =
            state.iter().zip(&is_needed).map(|(own, &was)| was || read.contains(&own.placeholder)).collect();
        if std::mem::replace(&mut is_needed, more) == is_needed {
            return state.into_iter().zip(is_needed).filter(|pair| pair.1).map(|pair| pair.0).collect();
        }
    }
}
