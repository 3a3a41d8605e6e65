//! Lets arrays read and write a tensor's host memory directly, where nothing could tell that from a new node.

use super::evaluation::needs_history;
use super::{Alias, Cell, Source, Tensor};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Op, UOp, toposort};
use crate::runtime::{self, Settings};
use crate::storage::{Buffer, Device, HostMemory, Placement};
use crate::view::View;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};

/// What can be done with the value of a tensor that is no view.
pub enum Hosted {
    Ready(Buffer),
    /// It would be ready once it was computed.
    Pending,
    /// It is traced, or has a history to keep, or is on another device.
    Graph,
}

/// While one lives, another library reads and writes this buffer, and the tensor's value stays in it.
pub type Pin = Arc<Buffer>;

/// The tensors of arrays that have not been computed.
static PENDING: Mutex<Vec<Weak<Mutex<Cell>>>> = Mutex::new(Vec::new());

fn is_plain(node: &UOp) -> bool {
    *node.placement() == Placement::On(Device::CPU) && !node.is_traced() && !node.has_variable() && !needs_history(node)
}

fn reads(node: &UOp, buffer: &Buffer) -> bool {
    toposort([node], UOp::src).iter().any(|node| node.result() == Some(buffer))
}

impl Cell {
    fn hosted(&self, dtype: DType) -> Hosted {
        let Source::Own(own) = &self.source else { return Hosted::Graph };
        let is_at_pin =
            |buffer: &Buffer| self.pin.strong_count() == 0 || self.pin.upgrade().is_none_or(|pin| *pin == *buffer);
        match own.node.op() {
            _ if own.node.dtype() != dtype || self.requires_grad == Some(true) || !is_plain(&own.node) => Hosted::Graph,
            Op::Buffer(param) => param.buffer.clone().filter(is_at_pin).map_or(Hosted::Pending, Hosted::Ready),
            _ => Hosted::Pending,
        }
    }
}

impl Tensor {
    /// A tensor for data that has existed since before any trace that is open now.
    pub fn for_old_data(node: UOp) -> Tensor {
        Tensor::in_scope(Source::own(node.clone(), false), false, 0).identified_by(&node)
    }

    /// Likewise for a view of this tensor, which is no view itself.
    pub fn old_view(&self, layout: View, is_read_only: bool, moved: impl Fn(&UOp) -> Result<UOp>) -> Result<Tensor> {
        let path = moved(&UOp::param(0, DType::Bool, self.uop()?.shape().into())?)?;
        let alias = Alias { base: self.clone(), path, layout: Some(layout) };
        let scope = self.0.lock().scope;
        Ok(Tensor::in_scope(Source::Alias(alias), is_read_only, scope))
    }

    /// The tensor that holds its data, where its elements are in that, and whether they are read-only. `None` if it is
    /// not on the CPU or has a history, or if strides do not describe it.
    pub fn located(&self) -> Result<Option<(Tensor, View, bool)>> {
        let (owner, node) = (self.owner()?, self.uop()?);
        let cell = self.0.lock();
        let layout = match &cell.source {
            _ if !is_plain(&node) => None,
            Source::Own(_) => Some(View::contiguous(&node.sizes()?)),
            Source::Alias(alias) => {
                alias.layout.clone().filter(|layout| layout.mask().is_none() && !alias.is_more_than_strides())
            }
        };
        Ok(layout.map(|layout| (owner, layout, cell.is_read_only)))
    }

    pub fn hosted(&self, dtype: DType) -> Hosted {
        self.0.lock().hosted(dtype)
    }

    pub fn reads(&self, buffer: &Buffer) -> bool {
        self.uop().is_ok_and(|node| reads(&node, buffer))
    }

    pub fn is_pinned(&self) -> bool {
        match &*self.0.lock() {
            Cell { source: Source::Alias(alias), .. } => alias.base.is_pinned(),
            cell => cell.pin.strong_count() > 0,
        }
    }

    /// Its buffer, if it is ready and can be changed in place. That then counts as a write.
    pub fn writable(&self, dtype: DType) -> Option<Buffer> {
        let mut cell = self.0.lock();
        let Hosted::Ready(buffer) = cell.hosted(dtype) else { return None };
        let (is_pinned, Source::Own(own)) = (cell.pin.strong_count() > 0, &mut cell.source) else { return None };
        if !own.derived.is_empty() {
            own.derived.clear();
        }
        // The buffer is in its node, and here.
        let is_alone =
            own.node.references() == 1 && buffer.handles() == 2 && !buffer.is_shared() && !buffer.is_mapped();
        cell.write_count += u64::from(is_alone || is_pinned);
        (is_alone || is_pinned).then_some(buffer)
    }

    /// Computes it. If it is pinned, the value then goes to where the other library looks.
    pub fn make_ready(&self, settings: Settings) -> Result<()> {
        Tensor::realize_elements(vec![self.clone()], settings)?;
        let mut cell = self.0.lock();
        let node = cell.node()?;
        let Some((pin, value)) = cell.pin.upgrade().zip(node.result()) else { return Ok(()) };
        if *value != *pin && is_plain(&node) && value.bytes() == pin.bytes() {
            let [from, to] = [value, &pin].map(|buffer| buffer.memory::<HostMemory>().as_ptr());
            // SAFETY: both have this many bytes, and a pinned buffer is there to be written in place.
            unsafe { to.copy_from(from, pin.bytes()) };
            cell.settle(UOp::from_buffer(Buffer::clone(&pin), node.dtype(), node.shape())?);
        }
        Ok(())
    }

    /// Computes it, and gives it a buffer that nothing else can read. `keeps_foreign` leaves it in memory that another
    /// library has lent for writing.
    pub fn make_writable(&self, keeps_foreign: bool, settings: Settings) -> Result<()> {
        self.make_ready(settings)?;
        let dtype = self.uop()?.dtype();
        if let (None, Hosted::Ready(buffer)) = (self.writable(dtype), self.hosted(dtype)) {
            self.compute_readers(buffer, None, settings)?;
        }
        if let (None, Hosted::Ready(buffer)) = (self.writable(dtype), self.hosted(dtype))
            && !(keeps_foreign && buffer.is_shared() && !buffer.memory::<HostMemory>().is_read_only)
        {
            let copy = UOp::from_buffer(runtime::duplicate(&buffer)?, dtype, self.uop()?.shape())?;
            let mut cell = self.0.lock();
            // Another thread may have written it in the meantime.
            if matches!(cell.hosted(dtype), Hosted::Ready(current) if current == buffer) {
                cell.settle(copy);
            }
        }
        Ok(())
    }

    /// To be called once it has been made writable.
    pub fn pin(&self, dtype: DType) -> Option<Pin> {
        let mut cell = self.0.lock();
        let Hosted::Ready(buffer) = cell.hosted(dtype) else { return None };
        let pin = cell.pin.upgrade().unwrap_or_else(|| buffer.into());
        cell.pin = Arc::downgrade(&pin);
        Some(pin)
    }

    /// Lets [`compute_readers`](Tensor::compute_readers) find it.
    pub fn note_pending(&self) {
        let mut pending = PENDING.lock();
        if pending.len() == pending.capacity() {
            pending.retain(|cell| cell.strong_count() > 0);
            let more = pending.len() + 64;
            pending.reserve(more);
        }
        pending.push(Arc::downgrade(&self.0));
    }

    /// Computes the arrays that are yet to read a buffer of this tensor's, but for one, so that a write to a part of
    /// that need not copy the rest.
    pub fn compute_readers(&self, buffer: Buffer, except: Option<&Tensor>, settings: Settings) -> Result<()> {
        let (noted, mut readers) = (std::mem::take(&mut *PENDING.lock()), Vec::<Tensor>::new());
        for tensor in noted.iter().filter_map(Weak::upgrade).map(Tensor) {
            let owner = tensor.owner()?;
            let node = owner.uop()?;
            if node.src().is_empty() || !is_plain(&node) {
                continue;
            }
            tensor.note_pending();
            if reads(&node, &buffer) && readers.iter().chain(except).chain([self]).all(|known| known.id() != owner.id())
            {
                readers.push(owner);
            }
        }
        drop(buffer);
        if readers.is_empty() { Ok(()) } else { Tensor::realize(&readers, settings) }
    }

    /// Gives it an equal value that is cheaper to keep, if no other handle could notice.
    pub fn restate(&self, value: UOp) {
        if Arc::strong_count(&self.0) == 1 {
            self.0.lock().source = Source::own(value, false);
        }
    }
}
