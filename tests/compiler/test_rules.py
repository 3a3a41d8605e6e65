"""Each of the compiler's rules, alone: what it gives must have the value of what it matched, as NumPy finds both."""

import operator

import numpy as np
from rgtensor import Context, Tensor, _native, dtypes, nn
from rgtensor.shape.view import View
from rgtensor.uop.ops import Ops, ParamArg, PatternMatcher, UOp, UPat, graph_rewrite

from tests.checks import widened
from tests.compiler import graphs
from tests.fuzz.generating import Builder, generate
from tests.fuzz.program import apply

# These reorder or expand arithmetic. The others must keep every value, and the sign of each zero.
ROUNDING = ("complex ->", "attention ->", "fold ->", "a sum of products", "a long ", "reducing one element")


FOLDED = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.lt, Tensor.maximum)


class Checker:
    def __init__(self, device):
        self.rules, self.known, self.fired = _native.compiler_rules(device), {}, set()

    def leaf(self, array):
        """As plans have their inputs: complex ones come in two parts."""
        if array.dtype.kind == "c":
            return UOp(Ops.COMPLEX, src=(self.leaf(array.real), self.leaf(array.imag)))
        node = UOp(Ops.PARAM, arg=ParamArg(len(self.known), getattr(dtypes, array.dtype.name), array.shape))
        self.known[node] = array
        return node

    def captured(self, node):
        if node.op is Ops.BUFFER:
            return self.leaf(node.numpy())
        return {Ops.STORE: node.src[1:], Ops.COPY: node.src, Ops.CUSTOM_GRADIENT: node.src}.get(node.op, [None])[0]

    def rewritten(self, node):
        for name, rule in self.rules:
            if (replacement := rule.rewrite_node(node)) is not None:
                self.fired.add(name)
                self.compare(name, node, replacement)
                return replacement
        return None

    def compare(self, name, node, replacement):
        assert node.dtype is replacement.dtype, name
        # A node with no axes may stand for a constant of any shape.
        assert replacement.shape in (node.shape, ()), name
        before, after = np.broadcast_arrays(*(widened(graphs.value_of(x, self.known)) for x in (node, replacement)))
        if name.startswith(ROUNDING) and before.dtype.kind in "fc":
            sources = [widened(self.known[source]) for source in node.toposort() if source.dtype.kind == "float"]
            if all(np.isfinite(array).all() for array in (before, *sources)):
                size = max(np.abs(array).max(initial=1) for array in (before, *sources))
                tolerance = 1e-5 if node.dtype.itemsize > 2 else 1e-2
                np.testing.assert_allclose(after, before, 0, tolerance * size, err_msg=f"{name}\n{node}")
            return
        np.testing.assert_array_equal(after, before, f"{name}\n{node}")
        if before.dtype.kind == "f":
            assert (np.signbit(after) == np.signbit(before))[before == 0].all(), f"{name}\n{node}"

    def check(self, value):
        # No rule matches a loop, so its results stand as data.
        results = {node: Tensor(node.numpy()).uop for node in value.uop.toposort() if node.op is Ops.RESULT}
        root = graph_rewrite(value.uop.substitute(results), PatternMatcher([(UPat.var("node"), self.captured)]))
        graph_rewrite(root, PatternMatcher([(UPat.var("node"), self.rewritten)]))
        self.known.clear()


def identities(x, y, mask):
    """What a random program seldom writes, or the front end would have left out."""
    one, zero, true, false = x.const(1, x.dtype), x.const(0, x.dtype), x.const(True), x.const(False)
    yield from (x * one, x + zero, mask & true, true.where(x, y), false.where(x, y), mask.where(x, x))
    yield from ((~mask).where(x, y), x.cast("complex128").cast(x.dtype), x.cast("int64").cast(x.dtype))
    yield from (x.cast("float64").cast(x.dtype), x.detach(), Tensor.empty(2, dtype=x.dtype), x[:0].sum(0))
    yield from (x[:0].prod(0), x.cat(y[:0]), x[:1].max(0), x.at[:0].set(one), x.at[[]].add(one), x.sort()[0])
    yield from (x[:0]._apply("gather", None, Tensor([0])), x._apply("update", View.create((0,)), x[:0]))
    yield from (Tensor.arange(9).reshape(3, 3)[Tensor([2, -7, 3, 0])], x.cumsum())
    if x.dtype.kind != "bool":
        yield from (x - zero, x / one, x // one, -(-x), x + -y)  # noqa: B002
        constants = [x.const(value, x.dtype) for value in x[:4].tolist()]
        yield from (op(a, b) for op in FOLDED for a in constants for b in constants)
    if dtypes.is_int(x.dtype):
        yield from (x | zero, x ^ zero, x << zero, x >> zero, ~~x)


def index_arithmetic(builder):
    a, b = Tensor.arange(builder.between(1, 5))[:, None], Tensor.arange(builder.between(1, 6))
    a, b = a - builder.between(0, 1), b - builder.choice([0, 0, 1])
    n = builder.choice([1, 3, 6, 6, 1 << 30])
    yield from (b // n, b % n, (a * n + b) // n, (a * n + b) % n, b < n, b < a - n)


def large_and_windowed(builder):
    def normal(*shape):
        return Tensor(builder.rng.normal(size=shape).astype(np.float32))

    long, x = builder.between(70_000, 80_000), normal(2, builder.between(9, 12), 8)
    yield from (normal(long).sum(), normal(long, 2).max(0), normal(2, long) @ normal(long, 2), x @ normal(8, 16))
    yield x.double().scaled_dot_product_attention(x * 2, x * 3, is_causal=builder.chance(0.5))
    windows = x.unfold(1, builder.between(1, 3), builder.between(1, 3))
    yield (windows * normal(*windows.shape)).gradient(x)[0]
    planes = normal(1, 7, 8, 3).permute(0, 3, 1, 2)
    yield from (planes.conv2d(normal(4, 3, 3, 3), padding=1), planes.max_pool2d(3, padding=1))
    yield planes.conv_transpose2d(normal(3, 5, 4, 4), stride=builder.between(1, 2))
    yield from (planes.pad((2, 1, 1, 2), mode=mode) for mode in ("reflect", "replicate", "circular"))
    for format in ("int8", "int4"):
        yield from nn.quantize(nn.Linear(builder.between(1, 200), 3), format, builder.choice([32, 96]))
    yield Tensor(np.array([1 + 2**-11 + 2**-40, 65519.99999, 2**-25 + 2**-60])).half()


def test_each_rule_keeps_the_value(device):
    checker = Checker(device)
    for seed in range(150):
        program = generate(seed)
        with Context(DEV="CPU"):
            for value in apply(program, map(Tensor, program.inputs.values())):
                checker.check(value)
    for seed, dtype in enumerate(np.dtype(each.name) for each in dtypes.all if each.kind != "complex"):
        builder = Builder(seed)
        builder.special_share = 0.5
        x, y, mask = (
            Tensor(builder.data((24,), each.name).astype(each), "CPU") for each in (dtype, dtype, np.dtype(bool))
        )
        with Context(DEV="CPU"):
            for value in (*identities(x, y, mask), *index_arithmetic(builder), *large_and_windowed(builder)):
                checker.check(value)
    # The CPU sorts values itself.
    unused = {"sort -> a gather in order"} if device == "CPU" else set()
    assert {name for name, _ in checker.rules} - checker.fired == unused
