//! Sees through a `View` node to what it reads.

use crate::error::Result;
use crate::graph::{Op, UOp};
use crate::view::View;

/// A node as a view of what lies beneath it.
pub(super) fn unwrap_view(node: &UOp) -> Result<(&UOp, View)> {
    Ok(match node.op() {
        Op::View(view) => (&node.src()[0], View::clone(view)),
        _ => (node, View::contiguous(&node.sizes()?)),
    })
}

/// A node as an unmasked view of something to store.
pub(super) fn stored_form(node: &UOp) -> Result<(&UOp, View)> {
    let (base, view) = unwrap_view(node)?;
    Ok(if view.mask().is_none() { (base, view) } else { (node, View::contiguous(view.shape())) })
}
