//! Between integer nodes and the sizes that they stand for.

use super::{Op, UOp};
use crate::dtype::DType;
use crate::error::Result;
use crate::scalar::{BinaryOp, Number, UnaryOp};
use crate::sym::{Dim, Factor};
use std::cell::Cell;

const MAX_DEPTH: u32 = 64;
/// Counts the nodes visited and the terms multiplied, either of which can double at each level.
const MAX_WORK: usize = 1 << 12;

impl UOp {
    /// An integer expression of variables and constants, as a size, unless it is very long.
    pub fn as_dim(&self) -> Option<Dim> {
        self.as_dim_within(MAX_DEPTH, &Cell::new(MAX_WORK))
    }

    fn as_dim_within(&self, depth: u32, budget: &Cell<usize>) -> Option<Dim> {
        let spend = |work: usize| budget.get().checked_sub(work).map(|left| budget.set(left));
        spend(1)?;
        let source = |index: usize| self.src()[index].as_dim_within(depth.checked_sub(1)?, budget);
        match self.op() {
            _ if !self.dtype().is_signed() => None,
            Op::Const(value) => {
                Some(Dim::Fixed(if let Number::Int(value) = value.number() { value as i64 } else { return None }))
            }
            Op::Variable(variable) => Some(variable.clone().into()),
            Op::Cast(DType::Int64) => source(0),
            Op::Unary(UnaryOp::Neg) => Some(&Dim::Fixed(0) - &source(0)?),
            Op::Binary(BinaryOp::Add) => Some(&source(0)? + &source(1)?),
            Op::Binary(BinaryOp::Sub) => Some(&source(0)? - &source(1)?),
            Op::Binary(BinaryOp::Mul) => {
                let (a, b) = (source(0)?, source(1)?);
                let count = |dim: &Dim| if let Dim::Symbolic(terms) = dim { terms.len() } else { 1 };
                spend(count(&a) * count(&b)).map(|()| &a * &b)
            }
            Op::Binary(BinaryOp::FloorDiv) => match source(1).filter(|divisor| divisor.bounds().0 > 0)? {
                Dim::Fixed(divisor) => Some(source(0)?.floor_div(divisor)),
                divisor => source(0)?.exact_div(&divisor),
            },
            _ => None,
        }
    }

    /// The inverse of [`UOp::as_dim`]. Equal sizes give the same node.
    pub fn from_dim(dim: &Dim) -> Result<UOp> {
        let number = |value: i64| UOp::constant(Number::Int(value.into()), Number::Int(value.into()).dtype());
        let terms = match dim {
            Dim::Fixed(value) => return number(*value),
            Dim::Symbolic(terms) => terms,
        };
        let term = |(factors, &coefficient): (&Vec<Factor>, &i64)| {
            let factors = factors.iter().map(|factor| match factor {
                Factor::Variable(variable) => UOp::new(Op::Variable(variable.clone()), &[]),
                Factor::Quotient(dividend, divisor) => {
                    UOp::binary(BinaryOp::FloorDiv, UOp::from_dim(dividend)?, number(*divisor)?)
                }
            });
            let scale = (coefficient != 1).then(|| number(coefficient));
            factors.chain(scale).reduce(|a, b| a?.mul(b?)).unwrap_or_else(|| number(1))
        };
        terms.iter().rev().map(term).reduce(|a, b| a?.add(b?)).unwrap_or_else(|| number(0))
    }
}
