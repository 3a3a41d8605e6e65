from dataclasses import replace

import pytest
from rgtensor import GlobalCounters, Tensor, Variable, _native, dtypes
from rgtensor.shape.view import View
from rgtensor.uop.ops import Ops, ParamArg, PatternMatcher, UOp, UPat, graph_rewrite

from tests.catalogue import CASES
from tests.checks import outputs

a, b = UPat.var("a"), UPat.var("b")


def test_ops_lists_every_primitive():
    assert sorted(op.value for op in Ops) == sorted(_native.op_names())


def test_every_node_is_rebuilt_from_its_fields():
    roots = [y for case in CASES for y in outputs(case.ours(*(Tensor(x).uop for x in case.arrays("dense"))))]
    roots += [UOp.empty(4)[: Variable("n", 1, 4).bind(2)].to("NULL"), UOp.arange(4).as_strided((2,), (2,)).at[0].set(1)]
    for node in UOp.sink(*roots).toposort():
        assert UOp(node.op, node.dtype, node.src, node.arg) is node is node.replace()


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda x: UOp(Ops.ADD, src=(x,)), ValueError),
        (lambda x: UOp(Ops.ADD, src=(x, x.float())), TypeError),
        (lambda x: UOp(Ops.ADD, src=(x, UOp.arange(4))), ValueError),
        (lambda x: UOp(Ops.ADD, dtypes.float32, (x, x)), TypeError),
        (lambda x: UOp(Ops.ADD, src=(x, 1)), TypeError),
        (lambda x: UOp(Ops.NEG, src=(x,), arg=3), TypeError),
        (lambda x: UOp(Ops.EXP, src=(x,)), TypeError),
        (lambda x: UOp(Ops.CONST, arg="1"), TypeError),
        (lambda x: UOp(Ops.PERMUTE, src=(x,), arg=(-1,)), ValueError),
        (lambda x: UOp(Ops.REDUCE, src=(x,), arg=(Ops.SUB, (0,))), TypeError),
        (lambda x: UOp(Ops.VIEW, src=(x,), arg=View.create((4,))), ValueError),
        (lambda x: UOp(Ops.BUFFER, arg=ParamArg(0, dtypes.int32, (3,), "CPU")), ValueError),
        (lambda x: (data := Tensor([1]).uop).replace(arg=replace(data.arg, shape=(99,))), ValueError),
        (lambda x: x.replace(colour=1), TypeError),
    ],
)
def test_a_malformed_node_is_refused(build, error):
    with pytest.raises(error):
        build(UOp.arange(3))


def test_toposort_and_substitute():
    x, y = UOp.arange(3), UOp.empty(3, dtype="int32")
    root = -x * x
    assert list(root.toposort()) == [x, -x, root]
    assert list(root.toposort(lambda node: node is not x)) == [-x, root]
    assert root.substitute({x: y + x}) is -(y + x) * (y + x)


def test_pattern_forms():
    x, y = UOp.arange(3), UOp.empty(3, dtype="int32")
    for pattern, matches, differs in [
        (a + a, x + x, x + y),
        (a * 2, 2 * x, x * 3),
        (a + 0.0, x.float() + 0.0, x.float() + -0.0),
        (a * 1.5, x.float() * 1.5, x * 1),
        (1 - a, 1 - x, x - 1),
        (UPat((Ops.NEG, Ops.NOT), dtypes.ints), ~x, -x.float()),
        (UPat(Ops.CONCAT, src=UPat(Ops.ARANGE)), x.cat(x, x), x.cat(y)),
        (UPat(Ops.CONCAT, src=(UPat(Ops.ALLOC),), allow_any_len=True), y.cat(x, x), x.cat(y)),
        (UPat(Ops.REDUCE, arg=(Ops.MAX, (0,))), x.max(), x.min()),
        (UPat(Ops.ARANGE).or_casted(), x.float(), y.float()),
        ((a < b).where(a, b), (x < y).where(x, y), (x < y).where(y, x)),
    ]:
        assert (bool(pattern.match(matches)), pattern.match(differs)) == (True, [])


def test_a_rewritten_graph_runs(device):
    rules = PatternMatcher([(a.f(Ops.EXP).f(Ops.LOG), lambda a: a)]) + PatternMatcher([(a + a, lambda a: a * 2)])
    x = Tensor([1000.0])
    assert Tensor(graph_rewrite((x.exp().log() + x).uop, rules)).tolist() == [2000]


def test_python_is_called_only_on_a_match_and_gets_its_context():
    x, seen = UOp.arange(3), []
    graph_rewrite(((x + 1) * 2 - 3).float().sin(), PatternMatcher([(a * 2, lambda ctx, a: ctx.append(a))]), seen)
    assert seen == [x + 1]


def test_the_order_of_traversal():
    x = UOp.arange(3)
    rules = PatternMatcher([(-~a, lambda a: a + 1), (~a, lambda a: -1 - a)])
    assert graph_rewrite(-~x, rules) is -(-1 - x)
    assert graph_rewrite(-~x, rules, bottom_up=True) is x + 1


def test_a_callbacks_exception_comes_through_intact():
    error = KeyError("mine")

    def fail(a):
        raise error

    with pytest.raises(KeyError) as caught:
        graph_rewrite(-UOp.arange(3), PatternMatcher([(-a, fail)]))
    assert caught.value is error
    assert caught.traceback[-1].name == "fail"


def test_too_many_unordered_sources_are_refused():
    PatternMatcher([(UPat(Ops.CONCAT, src=[UPat()] * 8), lambda: None)])
    with pytest.raises(ValueError, match="8 sources at most: use a tuple"):
        PatternMatcher([(UPat(Ops.CONCAT, src=[UPat()] * 9), lambda: None)])


def test_only_a_single_rewrite_may_give_something_that_is_not_a_node():
    rules = PatternMatcher([(-a, lambda a: "negated")])
    assert (rules.rewrite(-UOp.arange(3)), rules.rewrite(UOp.arange(3))) == ("negated", None)
    with pytest.raises(TypeError, match="not a UOp"):
        graph_rewrite(-UOp.arange(3), rules)


def test_rules_that_never_settle_are_named():
    def swap(a, b):
        return b - a

    def count_up(c):
        return c.replace(arg=c.arg + 1)

    def wrap(a):
        return ~-a

    for pattern, rule in [(a - b, swap), (UPat.cvar("c"), count_up), (UPat(Ops.ARANGE, name="a"), wrap)]:
        with pytest.raises(RuntimeError, match=f"never settle.*{rule.__name__}"):
            graph_rewrite(UOp.arange(3) - 1, PatternMatcher([(pattern, rule)]))


def test_a_deep_graph_is_rewritten_shown_and_freed():
    before, x = GlobalCounters.node_count, UOp.arange(3)
    for _ in range(20_000):
        x = -x
    assert len(repr(x).splitlines()) < 50
    assert graph_rewrite(x, PatternMatcher([(UPat(Ops.NEG, src=(-a,)), lambda a: a)])) is UOp.arange(3)
    del x
    assert GlobalCounters.node_count <= before
