//! Reverse-mode differentiation. Gradients are ordinary nodes, so they can be differentiated again.

mod elementwise;
mod structural;

use crate::error::{Result, ensure, tuple};
use crate::graph::{NodeMap, Op, UOp, toposort};
use crate::ops;
use crate::scalar::UnaryOp;
use rustc_hash::FxHashSet;

/// The sources that a gradient can flow into. Integers take one only when they ask for it.
fn upstream(node: &UOp) -> &[UOp] {
    match node.op() {
        Op::Detach | Op::Bitcast(_) | Op::Argsort { .. } => &[],
        Op::Binary(op) if op.is_comparison() => &[],
        Op::Store | Op::Where | Op::CustomGradient(_) => &node.src()[1..],
        Op::Gather => &node.src()[..1],
        _ => node.src(),
    }
}

fn is_differentiable(node: &UOp) -> bool {
    node.dtype().is_inexact() || node.requires_grad()
}

/// The gradient of `root` at each target that it depends on. The seed defaults to ones.
pub fn gradients(root: &UOp, seed: Option<&UOp>, is_target: impl Fn(&UOp) -> bool) -> Result<Vec<(UOp, UOp)>> {
    let seed = match seed {
        None => root.const_like(1)?,
        Some(seed) => {
            ensure!(
                seed.shape() == root.shape(),
                Value,
                "gradient: a seed of shape {} for a value of shape {}",
                tuple(seed.shape()),
                tuple(root.shape())
            );
            seed.cast(root.dtype())?
        }
    };
    let order = toposort([root], |node| if is_differentiable(node) { upstream(node) } else { &[] });
    let mut leads_to_target = FxHashSet::default();
    for node in order.iter().filter(|node| is_differentiable(node)) {
        if is_target(node) || upstream(node).iter().any(|source| leads_to_target.contains(&source.id())) {
            leads_to_target.insert(node.id());
        }
    }

    let (mut pending, mut found) = (NodeMap::from_iter([(root.clone(), seed)]), Vec::new());
    for node in order.into_iter().rev().filter(|node| leads_to_target.contains(&node.id())) {
        let Some(gradient) = pending.remove(node) else { continue };
        let wanted = |index: usize| leads_to_target.contains(&node.src()[index].id());
        if upstream(node).iter().any(|source| leads_to_target.contains(&source.id())) {
            for (index, part) in source_gradients(node, &gradient, wanted)? {
                let mut source = &node.src()[index];
                let mut part = fit(&part, source)?;
                // Each use of a broadcast is summed alone, so that a sum of products stays a contraction.
                if matches!(source.op(), Op::Expand(_)) && !is_target(source) {
                    part = structural::rule(source, 0, &part)?.unwrap_or(part);
                    source = &source.src()[0];
                }
                let total = pending.get(source).map_or(Ok(part.clone()), |earlier| earlier.add(&part))?;
                pending.insert(source.clone(), total);
            }
        }
        if is_target(node) {
            found.push((node.clone(), gradient));
        }
    }
    Ok(found)
}

fn source_gradients(node: &UOp, gradient: &UOp, wanted: impl Fn(usize) -> bool) -> Result<Vec<(usize, UOp)>> {
    if let Op::CustomGradient(rule) = node.op() {
        let inputs = &node.src()[1..];
        let parts = rule.gradients(gradient, node, inputs)?;
        ensure!(
            parts.len() == inputs.len(),
            Value,
            "gradient: a rule gave {} gradients for {} inputs",
            parts.len(),
            inputs.len()
        );
        return Ok((1..)
            .zip(parts)
            .filter_map(|(index, part)| Some((index, part?)).filter(|_| wanted(index)))
            .collect());
    }
    if let Op::Concat(axis) = node.op() {
        return structural::pieces(node, *axis, gradient, wanted);
    }
    let rule = if node.op().is_elementwise() { elementwise::rule } else { structural::rule };
    let mut parts = Vec::new();
    for index in (0..node.src().len()).filter(|&index| wanted(index)) {
        parts.extend(rule(node, index, gradient)?.map(|part| (index, part)));
    }
    Ok(parts)
}

/// Gives a gradient its source's dtype and shape. A source with no axes was used at every element.
fn fit(part: &UOp, source: &UOp) -> Result<UOp> {
    let part = if source.dtype().is_complex() { part.clone() } else { part.unary(UnaryOp::Real)? };
    let part = if source.rank() == 0 && part.rank() > 0 { ops::sum(&part, 0..part.rank())? } else { part };
    part.cast(source.dtype())?.broadcast_to(source.shape())
}
