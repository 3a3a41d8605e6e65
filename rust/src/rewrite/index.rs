//! Rules for integer index arithmetic, which hold where the operands' ranges are known.

use super::algebra::shaped_like;
use super::{Pattern, Rule};
use crate::graph::{Op, UOp};
use crate::scalar::BinaryOp::*;
use crate::scalar::Number;

/// Ranges are followed this many nodes down, which keeps rewriting linear in the size of the graph.
const DEPTH: u32 = 8;

/// Inclusive bounds on an integer node, if they are known and nothing on the way can have wrapped around.
pub fn bounds(node: &UOp) -> Option<(i128, i128)> {
    bounds_within(node, DEPTH)
}

fn bounds_within(node: &UOp, depth: u32) -> Option<(i128, i128)> {
    let (least, greatest) = node.dtype().int_range()?;
    let source = |index: usize| bounds_within(&node.src()[index], depth.checked_sub(1)?);
    let divisor = || source(1).filter(|(low, high)| low == high && *low > 0).map(|range| range.0);
    let (low, high) = match node.op() {
        Op::Const(value) => match value.number() {
            Number::Int(value) => (value, value),
            _ => return None,
        },
        Op::Variable(variable) => (variable.bounds().0.into(), variable.bounds().1.into()),
        Op::Arange(size, _) => (0, (size.bounds().1 - 1).max(0).into()),
        Op::Cast(_) => source(0)?,
        // Padding adds zeros.
        op if op.is_movement() => source(0).map(|(low, high)| (low.min(0), high.max(0)))?,
        Op::Binary(Add) => source(0).zip(source(1)).map(|(a, b)| (a.0 + b.0, a.1 + b.1))?,
        Op::Binary(Sub) => source(0).zip(source(1)).map(|(a, b)| (a.0 - b.1, a.1 - b.0))?,
        Op::Binary(Mul) => {
            let (a, b) = (source(0)?, source(1)?);
            let mut corners = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(x, y)| x.saturating_mul(y));
            corners.sort_unstable();
            (corners[0], corners[3])
        }
        Op::Binary(FloorDiv) => source(0).zip(divisor()).map(|(a, n)| (a.0.div_euclid(n), a.1.div_euclid(n)))?,
        Op::Binary(FloorMod) => (0, divisor()? - 1),
        _ => return None,
    };
    (least <= low && high <= greatest).then_some((low, high))
}

fn is_below(node: &UOp, limit: &UOp) -> bool {
    bounds(node).zip(bounds(limit)).is_some_and(|((low, high), (limit, _))| 0 <= low && high < limit)
}

/// The identities of index arithmetic.
pub fn rules() -> Vec<Rule> {
    let (a, b, n) = (|| Pattern::var("a"), || Pattern::var("b"), || Pattern::ops(&["const"]).named("n"));
    let two_digits = || Pattern::binary(Add, Pattern::binary(Mul, a(), n()), b()).when(|sum| bounds(sum).is_some());
    let digit = |name, op, dividend, answer: Option<&'static str>| {
        Rule::new(name, Pattern::binary(op, dividend, n()), move |root, found| match answer {
            _ if !is_below(&found["b"], &found["n"]) => Ok(None),
            Some(answer) => shaped_like(root, &found[answer]),
            None => root.const_like(0).map(Some),
        })
    };
    vec![
        digit("b // n -> 0, when 0 <= b < n", FloorDiv, b(), None),
        digit("b % n -> b, when 0 <= b < n", FloorMod, b(), Some("b")),
        digit("(a * n + b) // n -> a, when 0 <= b < n", FloorDiv, two_digits(), Some("a")),
        digit("(a * n + b) % n -> b, when 0 <= b < n", FloorMod, two_digits(), Some("b")),
        Rule::new(
            "a < b -> a constant, when the ranges do not overlap",
            Pattern::binary(CmpLt, a(), b()),
            |root, found| match bounds(&found["a"]).zip(bounds(&found["b"])) {
                Some((a, b)) if a.1 < b.0 || a.0 >= b.1 => root.const_like((a.1 < b.0).into()).map(Some),
                _ => Ok(None),
            },
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::DType;
    use crate::rewrite::{Rules, graph_rewrite};

    #[test]
    fn digits_come_apart_only_when_they_cannot_carry_or_wrap() {
        let a = UOp::arange(5.into(), DType::Int32).unwrap();
        let quotient = |n: i64| UOp::binary(FloorDiv, a.mul(n).unwrap().add(&a).unwrap(), n).unwrap();
        let simplified = |node: &UOp| graph_rewrite(node, &Rules::new(rules())).unwrap();
        assert_eq!(simplified(&quotient(5)), a);
        for kept in [quotient(4), quotient(1 << 30)] {
            assert_eq!(simplified(&kept), kept);
        }
    }
}
