//! Builds a loop node from a body that may refer to anything outside it.

use crate::error::{Result, bail};
use crate::graph::{LoopBody, NodeMap, Op, UOp, rebuild, toposort};
use crate::storage::Placement;
use rustc_hash::FxHashSet;

pub struct OpenLoop {
    /// The leaf that stands for each carried value in the body, with the value's start; then likewise for each array
    /// that is read a row at a time.
    pub bindings: Vec<(UOp, UOp)>,
    pub body: LoopBody,
    /// The nodes asked for since [`UOp::built_count`] was this stay inside, though they are the same on every trip. A
    /// branch that is not taken must not compute them.
    pub first_inside: u64,
}

/// A body runs in one place, so what comes from elsewhere must come before it, even for a branch that is not taken.
fn is_transfer(node: &UOp) -> bool {
    let Op::Copy(to) = node.op() else { return false };
    let from = node.src()[0].placement();
    *from != Placement::Anywhere && from.devices() != to.devices()
}

impl OpenLoop {
    /// The last carried values, and the stacked ones. What is the same on every trip is computed once, before the
    /// first.
    pub fn results(&self) -> Result<Vec<UOp>> {
        let mut sources: Vec<_> = self.bindings.iter().map(|(_, source)| source.clone()).collect();
        let leaves = self.bindings.iter().map(|(leaf, _)| leaf.clone());
        let params: NodeMap<_> = leaves.zip(self.body.params(&sources)?).collect();
        let (mut varying, mut inside) = (FxHashSet::default(), FxHashSet::default());
        for node in toposort(self.body.roots(), |node| node.src()) {
            // A loop's results go where the loop does.
            let is_work = !node.src().is_empty() && !matches!(node.op(), Op::Result(_));
            let stays = is_work && node.last_asked() >= self.first_inside;
            let reads = |nodes: &FxHashSet<_>| node.src().iter().any(|source| nodes.contains(&source.id()));
            if params.contains_key(node) || reads(&varying) {
                varying.insert(node.id());
                inside.insert(node.id());
            } else if (stays || reads(&inside)) && !is_transfer(node) {
                inside.insert(node.id());
            }
        }
        // These cost nothing inside, and a broadcast would be large outside.
        let costs_nothing = |node: &UOp| node.op().is_movement() || matches!(node.op(), Op::Const(_) | Op::Arange(..));
        let leaf = |node: &UOp| {
            if inside.contains(&node.id()) || costs_nothing(node) {
                return Ok(params.get(node).cloned());
            }
            sources.push(node.clone());
            UOp::param(sources.len() - 1, node.dtype(), node.shape().into()).map(Some)
        };
        let mut placement = Placement::Anywhere;
        let roots = rebuild(self.body.roots(), leaf, |node, src| {
            match node.placement() {
                Placement::Anywhere => {}
                own if placement == Placement::Anywhere || own.devices() == placement.devices() => {
                    placement = Placement::over(own.devices(), None)
                }
                own => bail!(Value, "a loop runs on one device, and this one has values on {placement} and on {own}"),
            }
            match node.op() {
                Op::Store => Ok(src[1].clone()),
                Op::Copy(_) => Ok(src[0].clone()),
                _ => node.with_sources(src),
            }
        })?;
        if let Some(first) = sources.first_mut().filter(|_| placement != Placement::Anywhere)
            && *first.placement() == Placement::Anywhere
        {
            *first = first.apply(Op::Copy(placement))?;
        }
        let node = UOp::new(Op::Loop(self.body.with_roots(roots).into()), &sources)?;
        (0..self.body.carried.len() + self.body.stacked.len()).map(|index| node.apply(Op::Result(index))).collect()
    }
}
