//! How a recording finds its inputs, and what it assumes of them.

use super::history::has_hidden_history;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Shape, UOp};
use crate::scalar::Encoding;
use crate::storage::Placement;
use crate::sym::{Dim, Variable};
use crate::tensor::{Cell, Source, Tensor};
use parking_lot::Mutex;
use std::sync::Weak;

/// One way in which the function reached a tensor. Several may lead to one input.
pub(super) enum Route {
    Argument(usize),
    /// Weak, so that a recording keeps no model alive, and notices when a tensor has been swapped for another.
    Captured(Weak<Mutex<Cell>>),
    GradOf(usize),
    BaseOf(usize),
}

/// All about a tensor that a trace can depend on.
#[derive(PartialEq)]
pub(super) struct Form {
    pub dtype: DType,
    pub shape: Shape,
    pub placement: Placement,
    /// Of quantised weights, which a replay takes packed.
    pub encoding: Option<Encoding>,
    pub asked_for_grad: Option<bool>,
    pub requires_grad: bool,
    pub has_hidden_history: bool,
    pub is_read_only: bool,
}

impl Form {
    /// With the tensor's value. The sizes of an argument may vary, and are then written with traced variables.
    pub fn of(tensor: &Tensor, variables: Option<&mut Variables>) -> Result<(Form, UOp)> {
        let mut cell = tensor.0.lock();
        let node = cell.node()?;
        let form = Form {
            dtype: node.dtype(),
            shape: match variables {
                Some(variables) if node.has_variable() => {
                    node.shape().iter().map(|size| variables.pattern(size)).collect()
                }
                _ => node.shape().into(),
            },
            placement: node.placement().clone(),
            encoding: node.packed().map(|packed| packed.0),
            asked_for_grad: cell.requires_grad,
            requires_grad: node.requires_grad(),
            has_hidden_history: has_hidden_history(&node),
            is_read_only: cell.is_read_only,
        };
        Ok((form, node))
    }
}

/// A view's base and path.
pub(super) fn view_of(tensor: &Tensor) -> Option<(Tensor, UOp)> {
    match &tensor.0.lock().source {
        Source::Alias(alias) => Some((alias.base.clone(), alias.path.clone())),
        Source::Own(_) => None,
    }
}

/// The variables in one call's arguments. Each one's position is its slot.
#[derive(Default)]
pub struct Variables(pub Vec<Variable>);

impl Variables {
    /// The size in a form that is the same for every call that differs only in its variables' values.
    pub fn pattern(&mut self, size: &Dim) -> Dim {
        size.substitute(&mut |variable| {
            let slot = self.0.iter().position(|known| known == variable).unwrap_or(self.0.len());
            self.0.extend((slot == self.0.len()).then(|| variable.clone()));
            variable.unbound().with_slot(slot).into()
        })
    }

    /// A pattern with this call's values.
    pub fn traced(&self, pattern: &Dim) -> Dim {
        pattern.substitute(&mut |variable| {
            variable.slot().map_or(variable.clone(), |slot| self.0[slot].with_slot(slot)).into()
        })
    }

    /// A traced size, in the caller's own variables.
    pub fn actual(&self, size: &Dim) -> Dim {
        size.substitute(&mut |variable| variable.slot().map_or(variable, |slot| &self.0[slot]).clone().into())
    }

    pub fn values(&self) -> Result<Vec<i64>> {
        self.0.iter().map(Variable::value).collect()
    }
}

/// The range of a variable, where each traced one has its range here and any other keeps its value.
pub fn range(variable: &Variable, traced: impl Fn(usize) -> (i64, i64)) -> (i64, i64) {
    variable.slot().map(traced).unwrap_or_else(|| variable.value().map_or(variable.bounds(), |value| (value, value)))
}

pub fn value_of(size: &Dim, values: &[i64]) -> i64 {
    size.bounds_given(&|variable| range(variable, |slot| (values[slot], values[slot]))).0
}
