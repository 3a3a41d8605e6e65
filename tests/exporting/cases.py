"""Programs of each kind that can be exported. Each gives the program, its calls, and what NumPy makes of those."""

import ml_dtypes  # noqa: F401 (it gives NumPy the name bfloat16)
import numpy as np
from rgtensor import Context, Tensor, Variable, cond, export, fori_loop, nn, scan, while_loop

from tests.checks import assert_close, import_optional, widened


def check(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        for a, b in zip(ours, theirs, strict=True):
            assert_close(widened(a), b, 1e-4)


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def training():
    """Momentum on a least-squares fit, with a batch whose size varies."""
    w, x, y = normal((3, 2), (9, 3), (9, 2))
    weight = Tensor(w)
    optimizer = nn.optim.SGD([weight], lr=0.1, momentum=0.5)

    def step(x, y):
        optimizer.zero_grad()
        loss = (x @ weight - y).square().mean().backward()
        optimizer.step()
        return loss, weight

    rows = Variable("rows", 1, 9).bind(4)
    with Context(TRAINING=1):
        program = export(step, Tensor(x)[:rows], Tensor(y)[:rows])
    calls, expected, velocity = [[x[:count], y[:count]] for count in (9, 2, 5)], [], 0
    for inputs, targets in calls:
        error = inputs @ w - targets
        velocity = 0.5 * velocity + inputs.T @ error * (2 / error.size)
        expected.append([np.square(error).mean(), w := w - 0.1 * velocity])
    return program, calls, expected


def cached_attention():
    """Two sizes vary, and each call attends to what the earlier ones left."""
    (x,), cache = normal((12, 8)), Tensor.zeros(16, 8)

    def step(rows, start):
        cache[start : start + rows.shape[0]] = rows
        seen = cache[: start + rows.shape[0]]
        return rows.scaled_dot_product_attention(seen, seen)

    program = export(step, Tensor(x)[: Variable("n", 1, 8).bind(2)], Variable("start", 0, 15).bind(0))
    calls, expected = [[x[a:b], np.int32(a)] for a, b in [(0, 5), (5, 6), (6, 12)]], []
    for rows, start in calls:
        weights = np.exp(rows @ (seen := x[: start + len(rows)]).T / 8**0.5)
        expected.append([weights / weights.sum(1, keepdims=True) @ seen])
    return program, calls, expected


def loops():
    """Carried values and state change places, loops nest, and the data decides when one ends."""
    a, b = Tensor([1, 2]), Tensor([30, 40])

    def function(n, rows):
        def collatz(state):
            return (state[0] % 2).eq(0).where(state[0] // 2, 3 * state[0] + 1), state[1] + 1

        steps = while_loop(lambda state: state[0] > 1, collatz, (n, Tensor(0)))[1]
        pair = fori_loop(0, 3, lambda _, pair: (pair[1], pair[0] + pair[1]), (a, b))
        sums = scan(lambda total, row: (fori_loop(0, 2, lambda _, own: own + row, total),) * 2, rows[0] * 0, rows)[1]
        old = a.clone()
        a.assign(b)
        b.assign(old)
        return steps, *pair, sums, old, cond(n > 5, lambda x: x * 2, lambda x: -x, n)

    rows = np.arange(6, dtype=np.int32).reshape(3, 2)
    expected = [[8, [61, 82], [92, 124], 2 * rows.cumsum(0), [1, 2], 12]]
    expected.append([0, [32, 44], [63, 86], 2 * rows.cumsum(0), [30, 40], -1])
    return export(function, Tensor(3), Tensor(rows)), [[np.int32(6), rows], [np.int32(1), rows]], expected


def linear_algebra():
    """The CPU has libraries for these, and a GPU composes them."""
    a, b = normal((4, 4), (4, 6))

    def function(b):
        return weight.solve(b), b.fft()

    weight = Tensor(a := a + 4 * np.eye(4, dtype="f"))
    return export(function, Tensor(b)), [[b]], [[np.linalg.solve(a, b), np.fft.fft(b)]]


def quantised():
    x, w = normal((5, 64), (24, 64))
    model = [nn.Linear(64, 24, bias=False)]
    model[0].weight = Tensor(w)
    nn.quantize(model, "int4")
    program = export(model[0], Tensor(x)[: Variable("n", 1, 40).bind(1)])
    return program, [[x], [x[:1]]], [[rows @ model[0].weight.numpy().T] for rows in (x, x[:1])]


def every_dtype():
    """With odd lengths, which fill no whole word, and an empty array."""
    names = (
        "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 complex64 complex128"
    )
    arrays = [np.array([1, 0, 3]).astype(name) for name in names.split()] + [np.zeros((0, 2), "f")]
    held = [Tensor(array[::-1].copy()) for array in arrays]

    def function(*inputs):
        olds = [own.clone() for own in held]
        return [old.cat(own.assign(x)) for old, own, x in zip(olds, held, inputs)]

    expected = [[widened(np.concatenate([x[::step], x])) for x in arrays] for step in (-1, 1)]
    return export(function, *arrays), [arrays] * 2, expected


def from_pytorch():
    torch = import_optional("torch")
    from rgtensor.torch import convert

    torch.manual_seed(0)

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.conv = torch.nn.Embedding(20, 8), torch.nn.Conv1d(8, 3, 3, padding=1)

        def forward(self, tokens):
            x = self.table(tokens) + self.table(torch.arange(tokens.shape[1]))
            return self.conv(x.mT).softmax(-1)

    module, texts = Encoder().eval(), [torch.randint(20, (2, length)) for length in (5, 9)]
    model = convert(module, texts[0], dynamic_shapes=[{1: torch.export.Dim("length", min=2, max=20)}])
    program = export(model, Tensor.empty(2, Variable("length", 2, 20).bind(3), dtype="int64"))
    return program, [[tokens.numpy()] for tokens in texts], [[module(tokens).detach().numpy()] for tokens in texts]


def onnx_lookup():
    onnx = import_optional("onnx")
    from rgtensor.onnx import load

    text = """<ir_version: 9, opset_import: ["" : 20]> lookup (int64[N] rows) => (float[N] y)
        <float[3] table = {1, 4, 9}> { picked = Gather(table, rows) y = Sqrt(picked) }"""
    return load(onnx.parser.parse_model(text))


def from_onnx():
    model = onnx_lookup()
    program = export(lambda rows: model(rows=rows)["y"], np.array([0, 0]))
    return program, [[np.array([2, -2])]], [[[3.0, 2.0]]]


def from_onnx_with_sizes_that_vary():
    onnx = import_optional("onnx")
    from rgtensor.onnx import load

    text = """<ir_version: 9, opset_import: ["" : 20]> shapes (float[B, N] x) => (float[M] y)
        <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] any = {-1}, int64[2] ones = {1, 1},
         int64[6] squares = {0, 1, 4, 9, 16, 25}> {
            shape = Shape(x)  rows = Gather(shape, zero)  all = ReduceProd<keepdims = 0>(shape)
            columns = Div(all, rows)  end = Unsqueeze(columns, first)  places = Range(zero, columns, one)
            part = Slice(squares, first, end)  sums = Add(places, part)  more = Add(sums, rows)
            is_any = Equal(shape, any)  whole = Where(is_any, ones, shape)  spread = Expand(more, whole)
            floats = Cast<to = 1>(spread)  scaled = Mul(x, floats)  flat = Unsqueeze(all, first)
            y = Reshape(scaled, flat) }"""
    sizes = Variable("b", 1, 4).bind(2), Variable("n", 1, 6).bind(2)
    model, arrays = load(onnx.parser.parse_model(text)), normal((3, 5), (1, 2))
    expected = [[(x * ((n := np.arange(x.shape[1])) + n * n + len(x))).ravel()] for x in arrays]
    return export(lambda x: model(x=x)["y"], Tensor.empty(sizes)), [[x] for x in arrays], expected


OWN = [training, cached_attention, loops, linear_algebra, quantised, every_dtype]
ALL = [*OWN, from_pytorch, from_onnx, from_onnx_with_sizes_that_vary]
