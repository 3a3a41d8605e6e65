//! Compiles an expression of single elements for the loops that need no plan.

use super::capture::{Capture, InputSource, Request};
use crate::cpu::Cpu;
use crate::cpu::direct::Pointwise;
use crate::error::Result;
use crate::graph::UOp;
use crate::scalar::UnaryOp;
use crate::schedule::{Schedule, schedule};

/// `root` and its `params` have no axes. `None` if it needs more than arithmetic, as a loop does.
pub fn pointwise(root: &UOp, params: &[UOp]) -> Result<Option<Pointwise>> {
    let direct = root.src().iter().map(|source| params.iter().position(|param| param == source));
    let on_bytes = |operands: Vec<usize>| Pointwise::on_bytes(root.op(), root.src().first()?.dtype(), &operands);
    if let Some(made) = direct.collect::<Option<_>>().and_then(on_bytes) {
        return Ok(Some(made));
    }
    let parts = match root.dtype().is_complex() {
        true => vec![root.unary(UnaryOp::Real)?, root.unary(UnaryOp::Imag)?],
        false => vec![root.clone()],
    };
    let mut capture = Capture::of(&Vec::from_iter(&parts), Request::without_data())?;
    let operand = |input: &InputSource| match input {
        InputSource::Param(node) => params.iter().position(|param| param == *node),
        InputSource::Data(..) => None,
    };
    let (operands, function) = (capture.inputs.iter().map(operand).collect::<Option<Vec<_>>>(), capture.finish());
    let Some(operands) = operands.filter(|_| function.is_one_plan()) else { return Ok(None) };
    let scalars = capture.scalars.iter().map(|scalar| scalar.bits(&[], &[])).collect::<Result<Vec<_>>>()?;
    let Schedule { plan, parts, outputs, .. } = schedule(&function, Cpu::TARGET, true)?;
    Ok(Pointwise::of(&plan, &parts, &operands, &scalars, &outputs))
}
