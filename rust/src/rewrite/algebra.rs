//! Identities that hold bit for bit, NaN, infinities and signed zeros included. So `x * 0` and `x + 0.0` stay.

use super::{Captures, Pattern, Rule};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Op, UOp};
use crate::scalar::BinaryOp::{self, *};
use crate::scalar::UnaryOp;

/// The node as a replacement for `root`, whose shape it lacks if it has no axes.
pub(super) fn shaped_like(root: &UOp, node: &UOp) -> Result<Option<UOp>> {
    node.broadcast_to(root.shape()).map(Some)
}

pub(super) fn just_x(root: &UOp, found: &Captures) -> Result<Option<UOp>> {
    shaped_like(root, &found["x"])
}

/// The identities of arithmetic.
pub fn rules() -> Vec<Rule> {
    let (x, any) = (|| Pattern::var("x"), Pattern::default);
    let integer = || x().when(|node| !node.dtype().is_inexact());
    let constant = |name| Pattern::ops(&["const"]).named(name);
    let neutral = |name, op: BinaryOp, operand: Pattern, value| {
        Rule::new(name, Pattern::binary(op, operand, Pattern::constant(value)), just_x)
    };
    let twice = |name, op: UnaryOp| Rule::new(name, Pattern::op(op.name(), [Pattern::op(op.name(), [x()])]), just_x);
    let exact = [Add, Sub, Mul, FloorDiv, FloorMod, Max, Min, CmpLt, CmpLe, CmpEq, CmpNe, And, Or, Xor, Shl, Shr];
    let on_constants =
        Pattern { ops: exact.map(BinaryOp::name).to_vec(), ..Pattern::op("", [constant("a"), constant("b")]) };
    vec![
        Rule::new("fold constants", on_constants, |root, found| {
            let (Op::Binary(op), Some(a), Some(b)) = (root.op(), found["a"].as_const(), found["b"].as_const()) else {
                return Ok(None);
            };
            a.binary(*op, b).map(|value| UOp::new(Op::Const(value), &[])).transpose()
        }),
        neutral("x * 1 -> x", Mul, x(), 1.0),
        neutral("x / 1 -> x", FDiv, x(), 1.0),
        neutral("x - 0 -> x", Sub, x(), 0.0),
        neutral("x + 0 -> x, for integers", Add, integer(), 0.0),
        neutral("x | 0 -> x", Or, x(), 0.0),
        neutral("x ^ 0 -> x", Xor, x(), 0.0),
        neutral("x << 0 -> x", Shl, x(), 0.0),
        neutral("x >> 0 -> x", Shr, x(), 0.0),
        neutral("x // 1 -> x, for integers", FloorDiv, integer(), 1.0),
        neutral("x & true -> x", And, x().when(|node| node.dtype() == DType::Bool), 1.0),
        twice("--x -> x", UnaryOp::Neg),
        twice("~~x -> x", UnaryOp::Not),
        Rule::new("x + -y -> x - y", Pattern::binary(Add, x(), Pattern::op("neg", [Pattern::var("y")])), |_, found| {
            found["x"].sub(&found["y"]).map(Some)
        }),
        Rule::new("where(true, x, _) -> x", Pattern::op("where", [Pattern::constant(1.0), x(), any()]), just_x),
        Rule::new("where(false, _, x) -> x", Pattern::op("where", [Pattern::constant(0.0), any(), x()]), just_x),
        Rule::new("where(_, x, x) -> x", Pattern::op("where", [any(), x(), x()]), just_x),
        Rule::new(
            "where(~c, a, b) -> where(c, b, a)",
            Pattern::op("where", [Pattern::op("not", [Pattern::var("c")]), Pattern::var("a"), Pattern::var("b")]),
            |_, found| UOp::select(&found["c"], &found["b"], &found["a"]).map(Some),
        ),
        Rule::new(
            "narrow(widen(x)) -> x",
            Pattern::op("cast", [Pattern::op("cast", [x()]).named("wide")]),
            |root, found| {
                let (narrow, wide) = (found["x"].dtype(), found["wide"].dtype());
                let lossless = narrow.promote(wide) == wide && narrow.is_inexact() == wide.is_inexact();
                Ok((lossless && root.dtype() == narrow).then(|| found["x"].clone()))
            },
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rewrite::{Rules, graph_rewrite};

    #[test]
    fn only_exact_identities_apply() {
        let x = UOp::param(0, DType::Float32, [3.into()][..].into()).unwrap();
        let simplified = |node: &UOp| graph_rewrite(node, &Rules::new(rules())).unwrap();
        assert_eq!(simplified(&x.mul(1.0).unwrap().neg().unwrap().neg().unwrap()), x);
        let rounded = x.cast(DType::Float16).and_then(|half| half.cast(DType::Float32));
        for kept in [x.mul(0.0), x.add(0.0), x.sub(&x), rounded].map(Result::unwrap) {
            assert_eq!(simplified(&kept), kept);
        }
    }
}
