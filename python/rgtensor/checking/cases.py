"""Computations whose answers NumPy knows, chosen for the ways in which drivers and hardware differ."""

from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes
import numpy as np

from ..tensor import Tensor
from ..transforms.differentiation import grad
from ..transforms.jit.calls import jit

# Our result, the right one, and the error that is allowed, relative to the largest right value.
Comparison = tuple[Tensor, Any, float]
Case = Callable[[np.random.Generator], Iterator[Comparison]]

CASES: list[Case] = []
_EDGES = [0.0, -0.0, 1.0, -1.0, 2.5, -7.0, 1e30, np.inf, -np.inf, np.nan]


def _case(case: Case) -> Case:
    CASES.append(case)
    return case


def _floats(rng: np.random.Generator, *shape: int, dtype: Any = np.float32) -> Any:
    return rng.normal(size=shape).astype(dtype)


def _softmax(x: Any) -> Any:
    grown = np.exp(x - x.max(-1, keepdims=True))
    return grown / grown.sum(-1, keepdims=True)


@_case
def rounding(rng: np.random.Generator) -> Iterator[Comparison]:
    for dtype in (np.float32, np.float64):
        a, b = _floats(rng, 2, 20_000, dtype=dtype)
        a[:1000] = b[:1000] = np.arange(1, 1001)
        x, y = Tensor(a), Tensor(b)
        yield x / y, a / b, 0
        yield x.abs().sqrt(), np.sqrt(abs(a)), 0
        yield x * x - y * y, a * a - b * b, 0
        yield (x + y) - x, (a + b) - a, 0


@_case
def nan_and_infinity(_: np.random.Generator) -> Iterator[Comparison]:
    for dtype in (np.float32, np.float64):
        a, b = np.meshgrid(*[np.array(_EDGES, dtype)] * 2)
        x, y = Tensor(a), Tensor(b)
        yield Tensor.stack(x + y, x * y, x / y, x.maximum(y)), [a + b, a * b, a / b, np.maximum(a, b)], 0
        yield Tensor.stack(x < y, x == y, x != y), [a < b, a == b, a != b], 0
        yield Tensor.stack(x % y, x.floor(), x.round()), [a % b, np.floor(a), np.round(a)], 0


@_case
def integers(rng: np.random.Generator) -> Iterator[Comparison]:
    for dtype in (np.int8, np.uint16, np.int32, np.int64):
        a, b = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, 1001), dtype)
        b[:500] %= 9
        x, y = Tensor(a), Tensor(b)
        yield Tensor.stack(x * y + x, x // y, x % y, x >> 3), [a * b + a, a // b, a % b, a >> 3], 0


@_case
def functions(rng: np.random.Generator) -> Iterator[Comparison]:
    for dtype, tolerance in [(np.float32, 6e-7), (np.float64, 2e-15)]:
        a = (rng.normal(size=5000) * 10.0 ** rng.integers(-6, 2, 5000)).astype(dtype)
        for name, argument in [("exp", a), ("tanh", a), ("sin", a * dtype(1e9)), ("log", 1 + abs(a))]:
            right = getattr(np, name)(argument.astype(np.float64))
            # As a ratio, so that small values count as much as large ones.
            ours = getattr(Tensor(argument), name)().numpy() / np.where(right == 0, 1, right)
            yield Tensor(ours, "CPU"), right != 0, tolerance


@_case
def narrow_types(rng: np.random.Generator) -> Iterator[Comparison]:
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    yield Tensor(halves).float(), halves.astype(np.float32), 0
    a = _floats(rng, 301, 299)
    yield Tensor(a).half().T.contiguous(), a.astype(np.float16).T, 0
    yield Tensor(a).cast("bfloat16").float(), a.astype(ml_dtypes.bfloat16).astype(np.float32), 0
    x, small = Tensor(a > 0).cast("uint8").realize(), (a > 0).astype(np.uint8)
    x[:, ::2], small[:, ::2] = 7, 7
    yield x, small, 0


@_case
def reductions(rng: np.random.Generator) -> Iterator[Comparison]:
    for shape in [(700, 100), (70, 1024), (3, 100_003)]:
        a = rng.integers(-9, 10, shape).astype(np.float32)
        x = Tensor(a)
        yield from [(x.sum(0), a.sum(0), 0), (x.sum(1), a.sum(1), 0), (x.argmax(1), a.argmax(1), 0)]
        yield x.softmax(), _softmax(a), 1e-5
    yield x.layernorm(eps=0.0), (a - a.mean(1, keepdims=True)) / a.std(1, keepdims=True), 1e-5
    yield Tensor(np.ones(41, np.float32)).mean(), 1, 0


@_case
def products(rng: np.random.Generator) -> Iterator[Comparison]:
    for m, n, k in [(33, 17, 65), (1027, 1024, 260), (4, 4, 100_000), (1, 516, 260)]:
        a, b = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(m, k), (k, n)])
        yield Tensor(a) @ Tensor(b), a @ b, 0
        yield Tensor(a).half().realize().dot(Tensor(b.T.copy()).half().realize().T, dtype="float32"), a @ b, 0
    a, b = _floats(rng, 2, 40, 40, dtype=np.float64)
    yield Tensor(a) @ Tensor(b), a @ b, 1e-14


@_case
def convolution(rng: np.random.Generator) -> Iterator[Comparison]:
    images, weights = _floats(rng, 4, 16, 30, 31), _floats(rng, 24, 16, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(images, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3))
    right = np.einsum("nchwij,ocij->nohw", windows, weights, optimize=True)
    yield Tensor(images).conv2d(Tensor(weights), padding=1), right, 1e-5
    gradient = grad(lambda w: Tensor(images).conv2d(w, padding=1).square().sum() / 2)(Tensor(weights))
    yield gradient, np.einsum("nchwij,nohw->ocij", windows, right, optimize=True), 1e-4


@_case
def attention(rng: np.random.Generator) -> Iterator[Comparison]:
    for queries, keys, width, is_causal in [(300, 300, 64, True), (20, 4001, 128, False)]:
        q, k, v = (_floats(rng, 4, count, width) for count in (queries, keys, keys))
        bias = np.where(np.tri(queries, keys), 0, -np.inf) if is_causal else 0
        ours = Tensor(q).scaled_dot_product_attention(Tensor(k), Tensor(v), is_causal=is_causal)
        yield ours, _softmax(q @ k.mT / width**0.5 + bias) @ v, 1e-5


@_case
def scans_sorts_and_indexing(rng: np.random.Generator) -> Iterator[Comparison]:
    a, indices = rng.integers(-50, 50, (2, 20_001)).astype(np.float32), rng.integers(1000, size=20_001)
    x = Tensor(a)
    yield from [(x.cumsum(1), a.cumsum(1), 0), (x.argsort(), a.argsort(kind="stable"), 0)]
    yield x[:, Tensor(indices)], a[:, indices], 0
    yield Tensor.zeros(1000).at[Tensor(indices)].add(x[0]), np.bincount(indices, a[0], 1000), 0


@_case
def replays_in_place(rng: np.random.Generator) -> Iterator[Comparison]:
    a = rng.integers(9, size=(256, 256)).astype(np.float32)
    x = Tensor(a)
    step = jit(lambda: x.assign((x + x.T.flip(0)) % 11).realize())
    for _ in range(200):
        step()
        a = (a + a.T[::-1]) % 11
    yield x, a, 0


@_case
def many_workgroups(_: np.random.Generator) -> Iterator[Comparison]:
    count = 65_536 * 256 + 1
    yield (Tensor.arange(count) % 127).cast("int8").contiguous(), np.resize(np.arange(127, dtype=np.int8), count), 0
