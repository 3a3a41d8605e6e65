"""Finds the attention, norms and GELUs that an exporter has spelled out.

A pattern is matched when its last node is reached, so that shapes and the numbers computed from them are known. The
tensors of the earlier nodes are lazy, and cost nothing if no other node uses them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..dtype import dtypes
from ..tensor import Tensor
from .graph import Node
from .operators.attention import attend
from .operators.quantised import Quantised, quantised_convolution, quantised_product

if TYPE_CHECKING:
    from .evaluation import Evaluation

# A mask that puts in less than this hides a score whether it replaces it or is added to it.
_HIDING = -1e30


class _Term(NamedTuple):
    """A value, and the way that it was made in this stage."""

    evaluation: Evaluation
    name: str

    @property
    def node(self) -> Node:
        return self.evaluation.graph.producers[self.name]

    @property
    def value(self) -> Any:
        return self.evaluation.value(self.name)

    @property
    def tensor(self) -> Tensor:
        return self.evaluation.tensor(self.value)

    @property
    def number(self) -> float:
        """NaN, which is near to nothing, unless it is one known number."""
        value = self.value if self.evaluation.has(self.name) else None
        return float(value.item()) if isinstance(value, np.ndarray) and value.size == 1 else math.nan

    def made_by(self, kind: str) -> list[_Term]:
        """The inputs, if a node of this kind made it."""
        node = self.evaluation.graph.producers.get(self.name)
        if node is None or node.kind != kind or not all(map(self.evaluation.has, node.needs)):
            return []
        return [_Term(self.evaluation, name) for name in node.inputs]

    def factors(self, depth: int = 3) -> tuple[float, list[_Term]]:
        """As a known number times other terms, from no more than this many levels of nodes."""
        if not math.isnan(self.number):
            return self.number, []
        if depth and (pair := self.made_by("Mul")):
            (a, left), (b, right) = (term.factors(depth - 1) for term in pair)
            return a * b, left + right
        if depth and (pair := self.made_by("Div")) and abs(pair[1].number) > 0:
            number, terms = pair[0].factors(depth - 1)
            return number / pair[1].number, terms
        if depth and (pair := self.made_by("Pow")) and pair[1].number in (2, 3):
            return 1.0, pair[:1] * int(pair[1].number)
        return 1.0, [self]

    def unscaled(self) -> tuple[float, _Term]:
        """As a known number times one term of its shape."""
        number, terms = self.factors(1)
        if len(terms) != 1 or terms == [self] or terms[0].value.shape != self.value.shape:
            return 1.0, self
        more, term = terms[0].unscaled()
        return number * more, term

    def is_multiple(self, number: float, *terms: _Term) -> bool:
        """Whether it is this product. The terms may be products themselves."""
        found = (self.factors(depth) for depth in range(4))
        return any(own == list(terms) and _is_near(scale, number, terms[0]) for scale, own in found)

    def sums(self) -> list[list[_Term]]:
        """Its two addends, in both orders."""
        return [pair, pair[::-1]] if (pair := self.made_by("Add")) else []


def _is_near(number: float, wanted: float, beside: _Term) -> bool:
    """As near as that term's dtype could hold it."""
    return math.isclose(number, wanted, rel_tol=4e-3 if beside.value.dtype.itemsize == 2 else 2e-7)


def _gate_form(gate: _Term, x: _Term) -> str | None:
    """Which GELU has this gate: `1 + erf(x / √2)`, or `1 + tanh(√(2 / π) (x + 0.044715 x³))`."""
    for curve, one in gate.sums():
        if one.number != 1:
            continue
        if (inner := curve.made_by("Erf")) and inner[0].is_multiple(math.sqrt(0.5), x):
            return "none"
        if inner := curve.made_by("Tanh"):
            scale, cubic = inner[0].unscaled()
            is_cubic = any(a == x and b.is_multiple(0.044715, x, x, x) for a, b in cubic.sums())
            return "tanh" if is_cubic and _is_near(scale, math.sqrt(2 / math.pi), x) else None
    return None


def _gelu(product: _Term) -> Tensor | None:
    """Three factors in any order: the input, its gate and a half."""
    for inner, last in (pair := product.made_by("Mul")), pair[::-1]:
        for half, x, gate in itertools.permutations([*inner.made_by("Mul"), last], 3):
            form = _gate_form(gate, x) if half.number == 0.5 else None
            if form and half.value.ndim <= x.value.ndim == gate.value.ndim:
                return x.tensor.gelu(form)
    return None


def _mean_axes(mean: _Term) -> tuple[_Term, list[int]] | None:
    inputs = mean.made_by("ReduceMean")
    if not inputs or not mean.node.attributes.get("keepdims", 1):
        return None
    axes = inputs[1].value if len(inputs) > 1 else mean.node.attributes.get("axes")
    return None if isinstance(axes, Tensor | None) or not len(axes) else (inputs[0], [int(axis) for axis in axes])


def _layer_norm(quotient: _Term) -> Tensor | None:
    """`(x - mean) / sqrt(mean((x - mean)²) + epsilon)`"""
    centred, deviation = quotient.made_by("Div")
    if not (difference := centred.made_by("Sub")) or not (root := deviation.made_by("Sqrt")):
        return None
    x, first = difference[0], _mean_axes(difference[1])
    for variance, epsilon in root[0].sums():
        second = _mean_axes(variance)
        if first and second and first == (x, second[1]) and second[0].is_multiple(1, centred, centred):
            is_plain = epsilon.number >= 0 and deviation.value.ndim == x.value.ndim
            return x.tensor.layernorm(tuple(first[1]), epsilon.number) if is_plain else None
    return None


@dataclass(frozen=True)
class _Scores:
    """`scale * queries @ keys + bias`"""

    queries: Tensor
    keys: Tensor
    scale: float
    bias: Tensor | None = None

    def adding(self, bias: Tensor) -> _Scores:
        return replace(self, bias=bias if self.bias is None else self.bias + bias)

    def times(self, factor: float) -> _Scores:
        bias = self.bias if self.bias is None or factor == 1 else self.bias * factor
        return replace(self, scale=self.scale * factor, bias=bias)

    def in_batch(self, old: tuple[int, ...], new: tuple[int, ...]) -> _Scores:
        """After a reshape between these shapes, which keeps the matrices."""
        queries, keys = (
            x._expand(old[:-2] + x.shape[-2:])._reshape(new[:-2] + x.shape[-2:]) for x in (self.queries, self.keys)
        )
        return _Scores(queries, keys, self.scale, None if self.bias is None else self.bias._expand(old)._reshape(new))


def _uncast(term: _Term) -> _Term:
    inner = term.made_by("Cast")
    is_between_floats = inner and inner[0].tensor.is_floating_point() and term.tensor.is_floating_point()
    return _uncast(inner[0]) if is_between_floats else term


def _scores(term: _Term, depth: int = 6) -> _Scores | None:
    if not depth:
        return None
    scale, inner = _uncast(term).unscaled()
    if inner != term:
        return (found := _scores(inner, depth - 1)) and found.times(scale)
    if (pair := term.made_by("MatMul")) and min(each.value.ndim for each in pair) > 1:
        (a, queries), (b, keys) = (each.unscaled() for each in pair)
        return _Scores(queries.tensor, keys.tensor, a * b)
    for product, bias in term.sums():
        if product.value.shape == term.value.shape and (found := _scores(product, depth - 1)):
            return found.adding(bias.tensor)
    if choice := term.made_by("Where"):
        for kept, fill, is_inverted in (choice[1], choice[2], False), (choice[2], choice[1], True):
            if fill.number < _HIDING and kept.value.shape == term.value.shape and (found := _scores(kept, depth - 1)):
                is_seen = ~choice[0].tensor if is_inverted else choice[0].tensor
                return found.adding(is_seen.where(0, fill.tensor))
    source = term.made_by("Reshape")[:1]
    if source and source[0].value.shape[-2:] == term.value.shape[-2:] and (found := _scores(source[0], depth - 1)):
        return found.in_batch(source[0].value.shape, term.value.shape)
    return None


def _attention(product: _Term) -> Tensor | None:
    """`softmax(scores) @ values`, in which PyTorch may have put zeros for the rows that are all hidden."""
    shares, values = product.made_by("MatMul")
    shares, zeroes_hidden = _uncast(shares), False
    if (choice := shares.made_by("Where")) and choice[1].number == 0 and choice[0].made_by("IsNaN") == choice[2:]:
        shares, zeroes_hidden = _uncast(choice[2]), True
    if not (inner := shares.made_by("Softmax")) or min(shares.value.ndim, values.value.ndim) < 2:
        return None
    axis = shares.node.attributes.get("axis", 1 if shares.node.version < 13 else -1)
    if axis not in (-1, shares.value.ndim - 1) or not (found := _scores(inner[0])):
        return None
    mixed = attend(
        found.queries, found.keys.transpose(-1, -2), values.tensor, found.bias, found.scale, zeroes_hidden=zeroes_hidden
    )
    return mixed._to(values.tensor.dtype)


def _dequantised(term: _Term, free_axis: int | None = None) -> Quantised | None:
    """Bytes with one scale, or one for each position along the given axis."""
    inputs = term.made_by("DequantizeLinear")
    if not inputs or term.node.attributes.get("block_size") or term.tensor.dtype is not dtypes.float32:
        return None
    codes, scale = inputs[0].value, inputs[1].value
    along = term.node.attributes.get("axis", 1) % max(codes.ndim, 1)
    is_scaled_outside = math.prod(scale.shape) == 1 or (free_axis is not None and along == free_axis % codes.ndim)
    if inputs[0].tensor.dtype not in (dtypes.int8, dtypes.uint8) or not is_scaled_outside:
        return None
    return Quantised(codes, scale, inputs[2].value if len(inputs) > 2 else None)


def _product_of_codes(product: _Term) -> Tensor | None:
    """A product of two dequantised operands is that of their codes, scaled."""
    node, call = product.node, product.evaluation
    x, weight, *bias = product.made_by(node.kind)
    is_transposed = bool(node.attributes.get("transB"))
    if min(x.value.ndim, weight.value.ndim) < 2:
        return None
    a, b = _dequantised(x), _dequantised(weight, 0 if node.kind == "Conv" or is_transposed else -1)
    if a is None or b is None:
        return None
    if node.kind == "Conv":
        y = quantised_convolution(call, a, b, **node.attributes)
        return y + bias[0].tensor.reshape(-1, *[1] * (y.ndim - 2)) if bias else y
    alpha, beta = (float(node.attributes.get(name, 1)) for name in ("alpha", "beta"))
    y = quantised_product(call, a, b, bool(node.attributes.get("transA")), is_transposed) * alpha
    return y + bias[0].tensor * beta if bias else y


def _angle(choice: _Term) -> Tensor | None:
    """PyTorch's `atan2(y, x)` is exported as `x < 0 ? ... : atan(y / x)`, which is NaN at the origin and not 0.
    Vocoders take the phases of silence, and run elsewhere only because rounding errors keep those off the origin."""
    test, turned, plain = choice.made_by("Where")
    sides, slope = test.made_by("Less"), [term for inner in plain.made_by("Atan") for term in inner.made_by("Div")]
    if not (sides and slope and sides[0] == slope[1] and sides[1].number == 0):
        return None
    y, x = (term.tensor for term in slope)
    return test.tensor.where(turned.tensor, (y / (x.eq(0) & y.eq(0)).where(1, x)).atan())


# By the kind of their last node.
_PATTERNS: dict[str, list[Callable[[_Term], Tensor | None]]] = {
    "Conv": [_product_of_codes],
    "Div": [_layer_norm],
    "Gemm": [_product_of_codes],
    "MatMul": [_attention, _product_of_codes],
    "Mul": [_gelu],
    "Where": [_angle],
}


def fused(evaluation: Evaluation, node: Node) -> Tensor | None:
    for pattern in _PATTERNS.get(node.kind, ()):
        if (result := pattern(_Term(evaluation, node.outputs[0]))) is not None:
            return result
    return None
