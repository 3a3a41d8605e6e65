//! Views: tensors that read and write another tensor's cell through a chain of movements.

use super::{Cell, Source, Tensor};
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::graph::{Op, UOp};
use crate::ops::{reapply, steps_between, write_through};
use crate::view::View;
use std::sync::Arc;

pub(super) struct Alias {
    pub base: Tensor,
    /// The movements, applied to a placeholder of the base's shape.
    pub path: UOp,
    /// Their composition, unless a size is unknown.
    pub layout: Option<View>,
}

/// A path's movements, from its placeholder on.
pub(super) fn steps_of(path: &UOp) -> Vec<&UOp> {
    let placeholder = std::iter::successors(Some(path), |node| node.src().first()).last();
    steps_between(placeholder.unwrap_or(path), path)
}

/// At any offset.
fn is_row_major(view: &View) -> bool {
    view.strides() == View::contiguous(view.shape()).strides()
}

impl Tensor {
    /// A view whose present value is `moved`, a chain of movements of this tensor's, in which a gather at one index
    /// counts as a movement by an offset that is yet to be computed. Where one of them is a reshape or a `contiguous`
    /// that needs a copy, the result is a tensor of its own.
    ///
    /// `moved` was built on `start`. The result is `None` if another thread has since given this tensor another node.
    fn alias(&self, start: &UOp, moved: &UOp, is_writable: bool) -> Result<Option<Tensor>> {
        let mut cell = self.0.lock();
        if cell.node()? != *start {
            return Ok(None);
        }
        let steps = steps_between(start, moved);
        let on_its_own = || Ok(Some(Tensor::with_source(Source::own(moved.clone(), false), false)));
        if !steps
            .iter()
            .all(|step| step.op().is_movement() || matches!(step.op(), Op::Detach | Op::Contiguous | Op::Gather))
        {
            bail!(Runtime, "a view must be made of movements of its tensor");
        }
        let (base, path, mut layout) = match &cell.source {
            Source::Alias(alias) => (alias.base.clone(), alias.path.clone(), alias.layout.clone()),
            Source::Own(_) => {
                let placeholder = UOp::param(0, DType::Bool, start.shape().into())?;
                (self.clone(), placeholder, start.sizes().ok().map(|sizes| View::contiguous(&sizes)))
            }
        };
        for step in &steps {
            if *step.op() == Op::Contiguous && layout.as_ref().is_some_and(|view| !is_row_major(view)) {
                return on_its_own();
            }
            let composed = layout.zip(step.as_view().ok()).map(|(inner, outer)| inner.compose(&outer));
            layout = match composed {
                Some(Err(_)) if matches!(step.op(), Op::Reshape(_)) => return on_its_own(),
                composed => composed.and_then(Result::ok),
            };
        }
        let path = reapply(&steps, path)?;
        let remember = |base: &mut Cell| {
            if let Source::Own(own) = &mut base.source {
                own.derived.insert(path.clone(), moved.clone());
            }
        };
        match &cell.source {
            Source::Own(_) => remember(&mut cell),
            Source::Alias(alias) => alias.if_unchanged(start, remember),
        }
        Ok(Some(Tensor::with_source(Source::Alias(Alias { base, path, layout }), cell.is_read_only || !is_writable)))
    }

    /// The view that `moved` makes of its present node.
    pub fn view(&self, is_writable: bool, moved: impl Fn(&UOp) -> Result<UOp>) -> Result<Tensor> {
        loop {
            let start = self.uop()?;
            if let Some(view) = self.alias(&start, &moved(&start)?, is_writable)? {
                return Ok(view);
            }
        }
    }
}

impl Cell {
    /// A view whose base nothing else can reach may as well own its value. Only its own part is then ever computed.
    /// Its layout must be row-major already, or a later reshape would alias it where it should have copied. A base
    /// that another library shares is still reachable.
    pub(super) fn leave_unreachable_base(&mut self) -> Result<()> {
        let Source::Alias(Alias { base, layout, .. }) = &self.source else { return Ok(()) };
        let is_alone = Arc::strong_count(&base.0) == 1;
        if is_alone && layout.as_ref().is_none_or(is_row_major) && !base.is_shared() && !base.is_pinned() {
            self.source = Source::own(self.node()?, false);
        }
        Ok(())
    }
}

impl Alias {
    /// Whether it starts at an offset that is yet to be computed, or cuts gradients. Its layout tells neither.
    pub fn is_more_than_strides(&self) -> bool {
        steps_of(&self.path).iter().any(|step| matches!(step.op(), Op::Gather | Op::Detach))
    }

    /// Acts on the base, unless another thread has written it since this view read as `seen`.
    fn if_unchanged(&self, seen: &UOp, act: impl FnOnce(&mut Cell)) {
        let mut base = self.base.0.lock();
        if matches!(&base.source, Source::Own(own) if own.derived.get(&self.path) == Some(seen)) {
            act(&mut base);
        }
    }

    /// Until the base is next written, the view reads as this equal value in place of `seen`.
    pub fn read_as(&self, seen: &UOp, value: UOp) {
        self.if_unchanged(seen, |base| {
            if let Source::Own(own) = &mut base.source {
                own.derived.insert(self.path.clone(), value);
            }
        });
    }

    pub fn node(&self) -> Result<UOp> {
        let mut base = self.base.0.lock();
        base.node()?;
        let Source::Own(own) = &mut base.source else { unreachable!("a base is never a view") };
        if let Some(node) = own.derived.get(&self.path) {
            return Ok(node.clone());
        }
        let node = reapply(&steps_of(&self.path), own.node.clone())?;
        own.derived.insert(self.path.clone(), node.clone());
        Ok(node)
    }

    /// As [`Cell::write`], for a value of the view's shape and dtype.
    pub fn write(&self, value: &UOp) -> Result<bool> {
        let mut base = self.base.0.lock();
        let written = write_through(&steps_of(&self.path), &base.node()?, value)?;
        base.write(written)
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
