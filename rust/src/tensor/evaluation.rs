//! Computing tensors, and what that does to their history.

use super::{Source, Tensor, jit, scope};
use crate::error::Result;
use crate::graph::{Op, UOp};
use crate::runtime::{self, Settings};
use crate::storage::Buffer;
use crate::view::View;
use rustc_hash::FxHashSet;

/// Whether a gradient must still be able to pass through the node to a tensor before it.
pub(super) fn needs_history(node: &UOp) -> bool {
    if *node.op() == Op::Store { node.src()[1].requires_grad() } else { node.requires_grad() }
}

/// A copy of what another library can write must not follow its writes.
fn unshared(buffer: Buffer) -> Result<Buffer> {
    if buffer.is_shared() { runtime::duplicate(&buffer) } else { Ok(buffer) }
}

impl Tensor {
    /// Its elements in row-major order. It keeps its history.
    pub fn buffer(&self, settings: Settings) -> Result<Buffer> {
        self.0.lock().leave_unreachable_base()?;
        runtime::evaluate_whole(&jit::readable(self.uop()?)?, settings)
    }

    /// Computes the tensors together. Each then forgets how it was computed, unless it depends on a tensor that
    /// requires gradients. For a view, it is the base that is computed. A traced value is left to its replay. Quantised
    /// weights stay packed.
    pub fn realize(tensors: &[Tensor], settings: Settings) -> Result<()> {
        let mut plain = Vec::with_capacity(tensors.len());
        for tensor in tensors {
            let owner = tensor.owner()?;
            let node = owner.uop()?;
            let Some((encoding, bytes)) = node.packed().filter(|_| !node.is_traced()) else {
                plain.push(owner);
                continue;
            };
            if node.src()[0] == *bytes && matches!(bytes.op(), Op::Buffer(_)) {
                continue;
            }
            let buffer = runtime::evaluate(std::slice::from_ref(bytes), settings)?.remove(0);
            let data = UOp::from_buffer(unshared(buffer)?, bytes.dtype(), bytes.shape())?;
            let mut cell = owner.0.lock();
            if cell.holds(&node) {
                cell.settle(data.apply(Op::Dequantize(encoding))?);
            }
        }
        Tensor::realize_elements(plain, settings)
    }

    /// As [`realize`](Tensor::realize), for what needs a buffer of the elements themselves.
    pub(super) fn realize_elements(tensors: Vec<Tensor>, settings: Settings) -> Result<()> {
        let mut owners = tensors.into_iter().map(|tensor| tensor.owner()).collect::<Result<Vec<_>>>()?;
        // A second handle to a node would count as a reader of all that it is made from.
        let mut listed = FxHashSet::default();
        owners.retain(|owner| listed.insert(owner.id()));
        if scope::is_tracing() {
            owners.retain(|owner| !owner.uop().is_ok_and(|node| node.is_traced()));
        }
        let nodes = owners.iter().map(Tensor::uop).collect::<Result<Vec<_>>>()?;
        // Each node is held by its cell, and in this list.
        let doomed_handles = (!nodes.iter().any(needs_history)).then_some(2);
        for ((owner, node), buffer) in
            owners.iter().zip(&nodes).zip(runtime::evaluate_last_use(&nodes, doomed_handles, settings)?)
        {
            let mut cell = owner.0.lock();
            if cell.holds(node) && !matches!(node.op(), Op::Buffer(_)) && !needs_history(node) {
                cell.settle(UOp::from_buffer(unshared(buffer)?, node.dtype(), node.shape())?);
            }
        }
        Ok(())
    }

    /// Whether it has a history that can be dropped, and that is either longer than `backlog` or computed already.
    pub fn is_overdue(&self, backlog: u32) -> Result<bool> {
        let node = self.owner()?.uop()?;
        let is_computed = !node.src().is_empty() && node.result().is_some();
        Ok((is_computed || node.backlog() > backlog) && !scope::is_tracing() && !needs_history(&node))
    }

    /// Its data for another library to use, and where its elements are in that. Our next write ends the sharing.
    /// `None` for a view that no strides describe.
    pub fn share(&self, settings: Settings) -> Result<Option<(Buffer, View)>> {
        let owner = self.owner()?;
        Tensor::realize_elements(vec![owner.clone()], settings)?;
        let layout = match &self.0.lock().source {
            Source::Alias(alias) => alias.layout.clone(),
            Source::Own(own) => Some(View::contiguous(&own.node.sizes()?)),
        };
        let Some(layout) = layout.filter(|layout| layout.mask().is_none()) else { return Ok(None) };
        let (node, mut buffer) = (owner.uop()?, owner.buffer(settings)?);
        // Equal values may be in one buffer, and a write from outside must not reach the others.
        if buffer.is_mapped() || (!buffer.is_shared() && !owner.is_pinned() && buffer.handles() > 2) {
            buffer = runtime::duplicate(&buffer)?;
            if !needs_history(&node) {
                owner.0.lock().settle(UOp::from_buffer(buffer.clone(), node.dtype(), node.shape())?);
            }
        }
        buffer.share();
        Ok(Some((buffer, layout)))
    }

    /// Whether another library can reach its data.
    pub fn is_shared(&self) -> bool {
        match &self.0.lock().source {
            Source::Own(own) => own.node.result().is_some_and(Buffer::is_shared),
            Source::Alias(alias) => alias.base.is_shared(),
        }
    }

    pub fn shares_writes(&self, other: &Tensor) -> Result<bool> {
        Ok(self.owner()?.id() == other.owner()?.id())
    }

    /// The tensor that holds this one's data.
    pub(super) fn owner(&self) -> Result<Tensor> {
        let mut cell = self.0.lock();
        cell.leave_unreachable_base()?;
        Ok(match &cell.source {
            Source::Own(_) => self.clone(),
            Source::Alias(alias) => alias.base.clone(),
        })
    }
}
