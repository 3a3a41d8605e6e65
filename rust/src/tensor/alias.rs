//! Views: tensors that read and write another tensor's cell through a chain of movements.

use super::{Cell, Source, Tensor};
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::graph::{Op, UOp};
use crate::ops;
use crate::schedule::as_view;
use crate::view::View;
use std::sync::Arc;

pub(super) struct Alias {
    pub base: Tensor,
    /// The movements, applied to a placeholder of the base's shape.
    path: UOp,
    /// Their composition, unless a size is unknown.
    layout: Option<View>,
}

/// The nodes from `last` back along first sources, up to and without the first for which `is_start` holds.
fn chain(last: &UOp, is_start: impl Fn(&UOp) -> bool) -> Vec<&UOp> {
    let mut steps: Vec<_> = std::iter::successors(Some(last), |node| node.src().first()).take_while(|node| !is_start(node)).collect();
    steps.reverse();
    steps
}

fn steps_of(path: &UOp) -> Vec<&UOp> {
    chain(path, |node| node.src().is_empty())
}

fn replay(steps: &[&UOp], start: UOp) -> Result<UOp> {
    steps.iter().try_fold(start, |node, step| step.with_sources(&[&[node], &step.src()[1..]].concat()))
}

impl Tensor {
    /// A view whose present value is `moved`, a chain of movements of this tensor's, in which a gather at one index
    /// counts as a movement by an offset that is yet to be computed. Where one of them is a reshape
    /// that needs a copy, the result is a tensor of its own.
    pub fn alias(&self, moved: &UOp, is_writable: bool) -> Result<Tensor> {
        let mut cell = self.0.lock();
        let start = cell.node()?;
        let steps = chain(moved, |node| *node == start);
        let on_its_own = || Ok(Tensor::with_source(Source::own(moved.clone(), false), false));
        if !steps.iter().all(|step| step.op().is_movement() || matches!(step.op(), Op::Detach | Op::Gather)) {
            bail!(Runtime, "the tensor was written while a view of it was being made");
        }
        let (base, path, mut layout) = match &cell.source {
            Source::Alias(alias) => (alias.base.clone(), alias.path.clone(), alias.layout.clone()),
            Source::Own(_) => {
                let placeholder = UOp::param(0, DType::Bool, start.shape().into())?;
                (self.clone(), placeholder, start.sizes().ok().map(|sizes| View::contiguous(&sizes)))
            }
        };
        for step in &steps {
            let composed = layout.zip(as_view(step).ok()).map(|(inner, outer)| inner.compose(&outer));
            layout = match composed {
                Some(Err(_)) if matches!(step.op(), Op::Reshape(_)) => return on_its_own(),
                composed => composed.and_then(Result::ok),
            };
        }
        let path = replay(&steps, path)?;
        let remember = |base: &mut Cell| {
            if let Source::Own(own) = &mut base.source {
                own.derived.insert(path.clone(), moved.clone());
            }
        };
        match &cell.source {
            Source::Own(_) => remember(&mut cell),
            Source::Alias(alias) => alias.if_unchanged(&start, remember),
        }
        Ok(Tensor::with_source(Source::Alias(Alias { base, path, layout }), cell.is_read_only || !is_writable))
    }
}

impl Cell {
    /// A view whose base nothing else can reach may as well own its value. Only its own part is then ever computed.
    pub(super) fn leave_unreachable_base(&mut self) -> Result<()> {
        if matches!(&self.source, Source::Alias(alias) if Arc::strong_count(&alias.base.0) == 1) {
            self.source = Source::own(self.node()?, false);
        }
        Ok(())
    }
}

impl Alias {
    /// Acts on the base, unless another thread has written it since this view read as `seen`.
    fn if_unchanged(&self, seen: &UOp, act: impl FnOnce(&mut Cell)) {
        let mut base = self.base.0.lock();
        if matches!(&base.source, Source::Own(own) if own.derived.get(&self.path) == Some(seen)) {
            act(&mut base);
        }
    }

    pub fn node(&self) -> Result<UOp> {
        let mut base = self.base.0.lock();
        base.node()?;
        let Source::Own(own) = &mut base.source else { unreachable!("a base is never a view") };
        if let Some(node) = own.derived.get(&self.path) {
            return Ok(node.clone());
        }
        let node = replay(&steps_of(&self.path), own.node.clone())?;
        own.derived.insert(self.path.clone(), node.clone());
        Ok(node)
    }

    /// Takes a value of the view's shape and dtype.
    pub fn write(&self, value: UOp) -> Result<()> {
        let mut base = self.base.0.lock();
        let (old, steps) = (base.node()?, steps_of(&self.path));
        let value = if steps.iter().any(|step| *step.op() == Op::Detach) { value.apply(Op::Detach)? } else { value };
        let keeps_every_element = |step: &&UOp| matches!(step.op(), Op::Reshape(_) | Op::Permute(_) | Op::Flip(_) | Op::Detach);
        if steps.iter().all(keeps_every_element) {
            return base.write(steps.iter().rev().try_fold(value, undo)?);
        }
        let flat = |node: &UOp| node.reshape(&[node.numel()]);
        let positions = replay(&steps, ops::ordinals(old.shape())?)?.sub(1)?;
        base.write(UOp::new(Op::Scatter(None), &[flat(&old)?, flat(&positions)?, flat(&value)?])?.reshape(old.shape())?)
    }
}

fn undo(value: UOp, step: &&UOp) -> Result<UOp> {
    match step.op() {
        Op::Permute(order) => value.permute((0..order.len()).filter_map(|axis| order.iter().position(|&from| from == axis))),
        Op::Flip(_) => value.apply(step.op().clone()),
        _ => value.reshape(step.src()[0].shape()),
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        // A stale entry would only hold a node for longer, so a busy base is not waited for.
        if let Some(mut base) = self.base.0.try_lock()
            && let Source::Own(own) = &mut base.source
        {
            own.derived.remove(&self.path);
        }
    }
}
