//! Reverse-mode differentiation. Gradients are ordinary nodes, so they can be differentiated again.

mod checkpoints;
mod elementwise;
mod loops;
mod products;
mod structural;
mod sums;

pub use checkpoints::CheckpointEdge;

use crate::error::{Result, ensure, tuple};
use crate::graph::{NodeMap, Op, UOp, substitute, toposort};
use crate::ops;
use crate::scalar::UnaryOp;
use rustc_hash::FxHashSet;

/// The sources that a gradient can flow into. Integers take one only when they ask for it.
fn upstream(node: &UOp) -> &[UOp] {
    match node.op() {
        Op::Detach | Op::HostCall(_) | Op::Shader(_) | Op::Library(_) | Op::Bitcast(_) | Op::Argsort { .. } => &[],
        Op::Dequantize(_) => &[],
        Op::Binary(op) if op.is_comparison() => &[],
        Op::Store | Op::Where | Op::CustomGradient(_) => &node.src()[1..],
        Op::Gather => &node.src()[..1],
        _ => node.src(),
    }
}

fn is_differentiable(node: &UOp) -> bool {
    node.dtype().is_inexact() || node.requires_grad()
}

/// The sources to which a gradient at this node goes on.
pub fn gradient_sources(node: &UOp) -> &[UOp] {
    if is_differentiable(node) { upstream(node) } else { &[] }
}

/// The nodes that a gradient of the roots could reach, each after its sources.
pub fn history<'a>(roots: impl IntoIterator<Item = &'a UOp>) -> Vec<&'a UOp> {
    let mut order = toposort(roots, gradient_sources);
    order.retain(|node| is_differentiable(node));
    order
}

/// The gradient at each target that the roots depend on. Each root comes with its seed.
pub fn gradients(roots: &[(UOp, UOp)], is_target: impl Fn(&UOp) -> bool) -> Result<Vec<(UOp, UOp)>> {
    let mut pending = NodeMap::default();
    for (root, seed) in roots {
        ensure!(
            seed.shape() == root.shape(),
            Value,
            "gradient: a seed of shape {} for a value of shape {}",
            tuple(seed.shape()),
            tuple(root.shape())
        );
        accumulate(&mut pending, root, seed.cast(root.dtype())?)?;
    }
    let order = history(roots.iter().map(|(root, _)| root));
    let has_checkpoints = order.iter().any(|node| CheckpointEdge::at(node).is_some());
    let mut leads_to_target = FxHashSet::default();
    for node in &order {
        if is_target(node) || upstream(node).iter().any(|source| leads_to_target.contains(&source.id())) {
            leads_to_target.insert(node.id());
        }
    }

    let (mut found, mut at_results) = (Vec::new(), NodeMap::<Vec<_>>::default());
    for node in order.into_iter().rev().filter(|node| leads_to_target.contains(&node.id())) {
        let wanted = |index: usize| leads_to_target.contains(&node.src()[index].id());
        let goes_on = upstream(node).iter().any(|source| leads_to_target.contains(&source.id()));
        let gradient = pending.remove(node);
        let parts = match (node.op(), &gradient) {
            (Op::Loop(body), _) => match at_results.remove(node) {
                Some(seeds) if goes_on => loops::rule(body, node.src(), &seeds, &wanted)?,
                _ => Vec::new(),
            },
            // A loop is differentiated once, when the gradients of all its results are known.
            (Op::Result(index), Some(gradient)) => {
                at_results.entry(node.src()[0].clone()).or_default().push((*index, gradient.clone()));
                Vec::new()
            }
            (_, Some(gradient)) if goes_on => source_gradients(node, gradient, wanted)?,
            _ => Vec::new(),
        };
        for (index, part) in parts {
            let mut source = &node.src()[index];
            let mut part = fit(&part, source)?;
            // Each use of a broadcast is summed alone, so that a sum of products stays a contraction.
            if matches!(source.op(), Op::Expand(_)) && !is_target(source) {
                part = structural::rule(source, 0, &part)?.unwrap_or(part);
                source = &source.src()[0];
            }
            accumulate(&mut pending, source, part)?;
        }
        found.extend(gradient.filter(|_| is_target(node)).map(|gradient| (node.clone(), gradient)));
    }
    if has_checkpoints {
        let recomputed = checkpoints::recomputing(found.iter().map(|pair| &pair.1))?;
        found.iter_mut().zip(recomputed).for_each(|(pair, gradient)| pair.1 = gradient);
    }
    Ok(found)
}

/// As [`gradients`], in the order of the targets, with zeros for those that the roots do not depend on.
pub fn gradients_at(roots: &[(UOp, UOp)], targets: &[UOp]) -> Result<Vec<UOp>> {
    let wanted: FxHashSet<_> = targets.iter().collect();
    let found = NodeMap::from_iter(gradients(roots, |node| wanted.contains(node))?);
    targets.iter().map(|target| found.get(target).cloned().map_or_else(|| target.const_like(0), Ok)).collect()
}

fn accumulate(totals: &mut NodeMap<UOp>, node: &UOp, part: UOp) -> Result<()> {
    let total = totals.get(node).map_or(Ok(part.clone()), |earlier| sums::added(earlier, &part))?;
    totals.insert(node.clone(), total);
    Ok(())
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
    if let &Op::AttentionPart { is_causal, part } = node.op() {
        return through_composed(node, gradient, wanted, |src| ops::attention::composed_part(src, is_causal, part));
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

/// The sources' gradients, as those of what `compose` makes of them.
fn through_composed(
    node: &UOp,
    gradient: &UOp,
    wanted: impl Fn(usize) -> bool,
    compose: impl Fn(&[UOp]) -> Result<UOp>,
) -> Result<Vec<(usize, UOp)>> {
    // One source may be computed from another, so each is first made a leaf.
    let leaf = |source: &UOp| UOp::placeholder(source.dtype(), source.shape(), source.placement().clone());
    let leaves = node.src().iter().chain([gradient]).map(leaf).collect::<Result<Vec<_>>>()?;
    let (seed, src) = leaves.split_last().expect("the gradient is there");
    let indices = Vec::from_iter((0..src.len()).filter(|&index| wanted(index)));
    let targets = Vec::from_iter(indices.iter().map(|&index| src[index].clone()));
    let parts = gradients_at(&[(compose(src)?, seed.clone())], &targets)?;
    let actual = leaves.iter().cloned().zip(node.src().iter().chain([gradient]).cloned()).collect();
    Ok(indices.into_iter().zip(substitute(&parts, &actual)?).collect())
}

/// Gives a gradient its source's dtype and shape. A source with no axes was used at every element.
fn fit(part: &UOp, source: &UOp) -> Result<UOp> {
    let part = if source.dtype().is_complex() { part.clone() } else { part.unary(UnaryOp::Real)? };
    let part = if source.rank() == 0 && part.rank() > 0 { ops::sum(&part, 0..part.rank())? } else { part };
    part.cast(source.dtype())?.broadcast_to(source.shape())
}
