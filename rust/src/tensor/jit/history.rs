//! A replay's inputs and results have no history. A gradient that would need it is an error, and not a wrong number.

use crate::error::{Result, bail};
use crate::graph::UOp;
use crate::tensor::Cell;
use crate::tensor::evaluation::needs_history;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use std::sync::Weak;

/// What lies behind a node that no gradient can pass.
pub(super) enum Origin {
    /// In a trace, the history of an input, which leads to a tensor that requires gradients.
    Caller,
    /// A replay that read these tensors.
    Replay { inputs: Vec<Weak<Mutex<Cell>>>, requires_grad: bool },
}

fn origin(node: &UOp) -> Option<&Origin> {
    node.origin()?.downcast_ref()
}

/// Whether a gradient at this value would go on to a tensor that requires one.
pub(super) fn has_hidden_history(node: &UOp) -> bool {
    (!node.src().is_empty() && needs_history(node))
        || matches!(origin(node), Some(Origin::Replay { requires_grad: true, .. }))
}

/// Checks a search that came to these nodes while seeking gradients for these ids. `found` is what it found, unless it
/// wants every tensor. `misses_one` is whether it lacks a gradient that was asked for.
pub(in crate::tensor) fn check_cuts(
    cuts: &[UOp],
    sought: &FxHashSet<usize>,
    found: Option<&[(UOp, UOp)]>,
    misses_one: bool,
) -> Result<()> {
    for cut in cuts {
        let is_other_input = |(node, _): &(UOp, UOp)| node != cut && node.src().is_empty();
        let is_sought = |input: &Weak<Mutex<Cell>>| sought.contains(&(input.as_ptr() as usize));
        match origin(cut) {
            Some(Origin::Caller) if misses_one || found.is_none_or(|found| found.iter().any(is_other_input)) => bail!(
                Runtime,
                "a gradient inside jit cannot go on into the history of an input {cut:?}: compute that input inside \
                 the function, or detach() it"
            ),
            Some(Origin::Replay { requires_grad: true, .. }) => bail!(
                Runtime,
                "a gradient cannot pass through {cut:?}, since the jitted function that gave it also changed \
                 parameters, gradients or a cache: take the gradient inside that function, or detach() the value"
            ),
            Some(Origin::Replay { inputs, .. }) if misses_one || inputs.iter().any(is_sought) => bail!(
                Runtime,
                "a gradient cannot pass through {cut:?}, which a jitted function gave: set requires_grad=True on \
                 its inputs before the call, or detach() the value"
            ),
            _ => {}
        }
    }
    Ok(())
}
