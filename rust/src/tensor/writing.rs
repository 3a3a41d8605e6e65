//! Writes to tensors. Threads that update one tensor take turns, so that none loses another's write.

use super::gradient::Token;
use super::{Cell, Source, Tensor, Write, reclaim, scope};
use crate::error::{Error, Result, ensure, tuple};
use crate::graph::{Op, UOp};
use crate::runtime::Settings;
use crate::storage::Placement;

impl Tensor {
    /// Gives it a new value, which is cast and broadcast to suit. Views of the same data see the change.
    ///
    /// A value that was computed from this tensor comes with the [`write_count`](Tensor::write_count) from before that.
    /// If another thread has written since, nothing happens and the result is false.
    pub fn assign(&self, value: &UOp, write_count: Option<u64>, settings: Settings) -> Result<bool> {
        scope::check_writable(self)?;
        let write = || {
            let is_current = write_count.is_none() || write_count == Some(self.write_count()?);
            is_current.then(|| self.write(value)).transpose()
        };
        let Some(is_due) = Tensor::exclusively(vec![self.owner()?], write)? else { return Ok(false) };
        reclaim::watch(&self.owner()?);
        if self.is_pinned() && !scope::is_tracing() {
            self.owner()?.make_ready(settings)?;
        }
        // This only saves memory, and the write has been made. An error of ours will come again when the value is
        // read, but an interruption would be lost.
        match is_due.then(|| Tensor::realize(std::slice::from_ref(self), settings)) {
            Some(Err(error @ Error::External(_))) => Err(error),
            _ => Ok(true),
        }
    }

    /// As [`Cell::write`], for any tensor and value.
    pub(super) fn write(&self, value: &UOp) -> Result<bool> {
        let mut cell = self.0.lock();
        ensure!(
            !cell.is_read_only,
            Value,
            "assignment destination is read-only, as is any view that repeats elements or gives them another dtype: \
             write to a tensor's clone(), or an array's copy()"
        );
        let old = cell.node()?;
        if *value == old {
            return Ok(false);
        }
        let extra = value.rank().saturating_sub(old.rank());
        let value = if value.shape()[..extra].iter().all(|size| size.is(1)) {
            value.reshape(&value.shape()[extra..])?
        } else {
            value.clone()
        };
        let fitted = value.cast(old.dtype())?.broadcast_to(old.shape());
        ensure!(
            fitted.is_ok(),
            Value,
            "assign: could not broadcast a value of shape {} into shape {}",
            tuple(value.shape()),
            tuple(old.shape())
        );
        match &cell.source {
            Source::Own(_) => cell.write(fitted?),
            Source::Alias(alias) => alias.write(&fitted?),
        }
    }

    /// Makes it another value of the same shape, with that value's dtype and device. A view stops being one.
    pub fn replace(&self, value: &UOp) -> Result<()> {
        scope::check_writable(self)?;
        let mut cell = self.0.lock();
        let old = cell.node()?;
        ensure!(
            old.shape() == value.shape(),
            Value,
            "replace: the shapes {} and {} differ",
            tuple(old.shape()),
            tuple(value.shape())
        );
        let placement = if *value.placement() == Placement::Anywhere { old.placement() } else { value.placement() };
        (cell.is_read_only, cell.was_replaced) = (false, true);
        reclaim::watch(self);
        cell.put(value.clone(), placement.clone()).map(drop)
    }

    /// Changes whenever its data is written, through any view.
    pub fn write_count(&self) -> Result<u64> {
        Ok(self.owner()?.0.lock().write_count)
    }

    /// Runs `work` while no other thread writes these tensors. Readers do not wait.
    pub(super) fn exclusively<T>(mut tensors: Vec<Tensor>, work: impl FnOnce() -> T) -> T {
        // All threads take their turns in one order, so none waits for another that waits for it.
        tensors.sort_unstable_by_key(Tensor::id);
        let turns: Vec<_> =
            tensors.into_iter().map(|tensor| tensor.0.lock().turn.get_or_insert_default().clone()).collect();
        let _held: Vec<_> = turns.iter().map(|turn| turn.lock()).collect();
        work()
    }
}

impl Cell {
    /// Takes a value of the same shape and dtype. Returns whether it should be computed now: see [`Write`].
    pub(super) fn write(&mut self, value: UOp) -> Result<bool> {
        let (here, there) = (self.node()?.placement().clone(), value.placement().clone());
        let fits = here.devices() == there.devices() || here == Placement::Anywhere || there == Placement::Anywhere;
        ensure!(fits, Value, "assign: the tensor is on {here} and the value on {there}; move it with to()");
        self.put(value, if here == Placement::Anywhere { there } else { here })
    }

    /// As [`write`](Cell::write), for any value, which the cell then has with this placement.
    pub(super) fn put(&mut self, value: UOp, placement: Placement) -> Result<bool> {
        // A parameter starts anew with each write, and so does state that no gradient can reach.
        let is_cut = self.requires_grad == Some(true) || (self.requires_grad == Some(false) && !value.requires_grad());
        let mut node = if is_cut { value.apply(Op::Detach)? } else { value };
        if self.identity.is_some() || *node.placement() != placement {
            node = node.with_identity(placement)?;
        }
        if !is_cut {
            self.identity = self.identity.as_deref().map(Token::next);
        }
        self.move_to(node, is_cut);
        self.write_count += 1;
        let earlier = std::mem::replace(&mut self.last_write, if is_cut { Write::Pending } else { Write::Settled });
        Ok(is_cut && earlier == Write::BuiltOn)
    }
}
