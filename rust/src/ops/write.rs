//! Writing through a chain of movements.

use super::{ordinals, unpermuted, write_at};
use crate::error::Result;
use crate::graph::{Op, UOp};
use crate::view::View;

/// The nodes that lead, by first sources, from `start` to `last`. They are all movements if `last` is a view of
/// `start`.
pub fn steps_between<'a>(start: &UOp, last: &'a UOp) -> Vec<&'a UOp> {
    let mut steps: Vec<_> =
        std::iter::successors(Some(last), |node| node.src().first()).take_while(|node| *node != start).collect();
    steps.reverse();
    steps
}

/// The same steps from another start.
pub fn reapply(steps: &[&UOp], start: UOp) -> Result<UOp> {
    steps.iter().try_fold(start, |node, step| step.with_sources(&[&[node], &step.src()[1..]].concat()))
}

/// `table`, with `value` in place of what the steps pick from it.
pub fn write_through(steps: &[&UOp], table: &UOp, value: &UOp) -> Result<UOp> {
    let value =
        if steps.iter().any(|step| *step.op() == Op::Detach) { value.apply(Op::Detach)? } else { value.clone() };
    if steps
        .iter()
        .all(|step| matches!(step.op(), Op::Reshape(_) | Op::Permute(_) | Op::Flip(_) | Op::Detach | Op::Contiguous))
    {
        return steps.iter().rev().try_fold(value, undo);
    }
    if let Some(view) = fixed_view(steps, table).filter(View::is_injective) {
        return UOp::new(Op::Update(view.into()), &[table.clone(), value]);
    }
    write_at(table, &reapply(steps, ordinals(table.shape())?)?.sub(1)?, &value)
}

/// The steps as one view, if they are one and it depends on no variable or computed offset.
fn fixed_view(steps: &[&UOp], table: &UOp) -> Option<View> {
    let sizes = table.shape().iter().map(|size| size.fixed()).collect::<Option<Vec<_>>>()?;
    steps.iter().try_fold(View::contiguous(&sizes), |view, step| {
        let is_fixed = *step.op() != Op::Gather && step.op().bound().is_ok_and(|bound| bound == *step.op());
        view.compose(&step.as_view().ok().filter(|_| is_fixed)?).ok()
    })
}

/// A value like the step's result, arranged as its source is. Unless it is a permutation or a flip, the step must
/// leave each element at its row-major position.
pub fn undo(value: UOp, step: &&UOp) -> Result<UOp> {
    match step.op() {
        Op::Permute(order) => unpermuted(&value, order),
        Op::Flip(_) => value.apply(step.op().clone()),
        _ => value.reshape(step.src()[0].shape()),
    }
}
