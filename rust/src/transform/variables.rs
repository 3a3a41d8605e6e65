//! Gives a traced graph its inputs and its variables' values, and tells for which values it is well formed.

use crate::error::Result;
use crate::graph::{NodeMap, Op, UOp, rebuild, toposort};
use crate::scalar::BinaryOp;
use crate::sym::{Dim, Variable};

/// The graph on these inputs, with each traced variable replaced by the one in its slot.
pub fn instantiate<'a>(
    roots: impl IntoIterator<Item = &'a UOp>,
    inputs: &NodeMap<UOp>,
    variables: &[Variable],
) -> Result<Vec<UOp>> {
    let actual = |variable: &Variable| variable.slot().and_then(|slot| variables.get(slot)).unwrap_or(variable).clone();
    let leaf = |node: &UOp| Ok(inputs.get(node).or((!node.is_traced()).then_some(node)).cloned());
    rebuild(roots, leaf, |node, src| match node.op() {
        _ if !node.has_variable() => node.with_sources(src),
        Op::Variable(variable) => UOp::new(Op::Variable(actual(variable)), src),
        Op::Loop(body) => {
            UOp::new(Op::Loop(body.with_roots(instantiate(body.roots(), inputs, variables)?).into()), src)
        }
        op => UOp::new(op.with_dims(&mut |dim| Ok(dim.substitute(&mut |variable| actual(variable).into())))?, src),
    })
}

/// Expressions that must not be negative, or else building the graph would have failed.
pub fn conditions<'a>(roots: impl IntoIterator<Item = &'a UOp>) -> Vec<Dim> {
    let mut slacks = Vec::new();
    for node in toposort(roots, |node| if node.has_variable() { node.src() } else { &[] }) {
        let from = node.src().first().map_or(&[][..], UOp::shape);
        slacks.extend_from_slice(node.shape());
        match node.op() {
            Op::Pad(widths) => slacks.extend(widths.iter().flat_map(|(before, after)| [before.clone(), after.clone()])),
            Op::Shrink(ranges) => {
                slacks.extend(ranges.iter().zip(from).flat_map(|((start, end), size)| [start.clone(), size - end]))
            }
            Op::Window(windows) => {
                slacks.extend(windows.iter().map(|window| &from[window.axis] - &window.reach().into()))
            }
            Op::Fold(windows, to) => {
                slacks.extend(windows.iter().map(|window| &to[window.axis] - &window.reach().into()))
            }
            Op::View(view) | Op::Update(view) => {
                slacks.extend(view.span().map(|(_, last)| &Dim::product(from) - &(last + 1).into()))
            }
            Op::Reduce(BinaryOp::Max | BinaryOp::Min, axes) => {
                slacks.extend(axes.iter().map(|&axis| &from[axis] - &1.into()))
            }
            Op::Attention { .. } => slacks.push(&node.src()[1].shape()[node.rank() - 2] - &1.into()),
            Op::Loop(body) => slacks.extend(conditions(Vec::from_iter(body.roots()))),
            _ => {}
        }
    }
    slacks.retain(|slack| slack.bounds().0 < 0);
    slacks
}
