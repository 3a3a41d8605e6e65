"""Matrix products and einsum. Each is a sum over a broadcast product, which the scheduler runs as a contraction."""

from __future__ import annotations

import math
import re
from collections import Counter
from typing import Any, Self

from ..dtype import DType, DTypeLike, least_upper_dtype, sum_acc_dtype, to_dtype
from ..helpers import IMAGE
from .arguments import spread
from .core import Core, Operand
from .ordering import Ordering
from .precision import autocast_operands, rounded_once


class Products(Ordering):
    def _product_dtypes(self, other: Products, dtype: DTypeLike | None) -> tuple[DType, DType]:
        """The dtype to accumulate in, and the result's."""
        result = to_dtype(dtype) if dtype else least_upper_dtype(self.dtype, other.dtype)
        return sum_acc_dtype(result), result

    def _in_fours(self, axis: int) -> Self:
        """Stores the value with groups of four along an axis moved to a new last axis, as an image's pixels are."""
        groups = (self.shape[axis] + 3) // 4
        padded = self._pad_axis(axis, 0, 4 * groups - self.shape[axis])._replace_axes(axis, axis + 1, [groups, 4])
        return padded._move_axis(axis + 1, self.ndim)._apply("contiguous")

    def dot(self, w: Operand, dtype: DTypeLike | None = None) -> Self:
        """NumPy's `matmul`: leading axes broadcast, and a vector counts as a row or a column.

        >>> Tensor([[1, 2], [3, 4]]).dot(Tensor([1, 10])).tolist()
        [21, 43]
        """
        x, w = autocast_operands(self, w, follows_halves=True)
        return x.image_dot(w, dtype) if IMAGE else x._matmul(w, None if dtype is None else to_dtype(dtype))

    def image_dot(self, w: Operand, dtype: DTypeLike | None = None) -> Self:
        """`dot` on operands stored with the summed axis packed in fours. `Context(IMAGE=1)` makes `dot` use it.

        >>> Tensor([[1, 2], [3, 4]]).image_dot(Tensor([1, 10])).tolist()
        [21, 43]
        """
        shape, w = self._matmul(w, None).shape, self._value(w)
        working, result = self._product_dtypes(w, dtype)
        rows, columns = self._insert_axes([0] * (self.ndim == 1)), w._insert_axes([1] * (w.ndim == 1))
        left = rows._to(working)._in_fours(rows.ndim - 1)._insert_axes([rows.ndim])
        right = columns._to(working)._in_fours(columns.ndim - 2)._insert_axes([columns.ndim - 2])
        return (left * right).sum((-3, -1))._reshape(shape)._to(result)

    def matmul(self, x: Operand, reverse: bool = False, dtype: DTypeLike | None = None) -> Self:
        """`self @ x`, or `x @ self` with `reverse`.

        >>> Tensor([[1, 2]]).matmul(Tensor([[3], [4]])).tolist()
        [[11]]
        """
        return self._value(x).dot(self, dtype) if reverse else self.dot(x, dtype)

    def __matmul__(self, x: Operand) -> Self:
        return self.dot(x)

    def __rmatmul__(self, x: Operand) -> Self:
        return self.matmul(x, True)

    def linear(self, weight: Operand, bias: Operand | None = None, dtype: DTypeLike | None = None) -> Self:
        """`self @ weight + bias`. A weight with one axis scales the elements instead.

        >>> Tensor([1, 2]).linear(Tensor([[1, 0], [1, 1]]), Tensor([10, 20])).tolist()
        [13, 22]
        """
        weight, bias = self._value(weight), self._value_or_none(bias)
        if dtype is not None:
            self, weight, bias = self.cast(dtype), weight.cast(dtype), None if bias is None else bias.cast(dtype)
        elif weight.ndim > 1:
            self, weight, bias = autocast_operands(self, weight, bias)
        return self._weighted(weight) if bias is None else self._affine(weight, bias)

    def _weighted(self, weight: Self) -> Self:
        return self * weight if weight.ndim == 1 else self.dot(weight)

    @rounded_once
    def _affine(self, weight: Self, bias: Self) -> Self:
        return self._weighted(weight) + bias

    @classmethod
    def einsum(cls, formula: str, *operands: Any, dtype: DTypeLike | None = None) -> Self:
        """Einstein summation, as in NumPy. Operands are multiplied in pairs, the smallest result first.

        >>> Tensor.einsum("ij,j->i", Tensor([[1, 2], [3, 4]]), Tensor([1, 10])).tolist()
        [21, 43]
        """
        values: tuple[Self, ...] = spread(operands)
        if not all(isinstance(value, Core) for value in values):
            raise TypeError("einsum: expected tensors after the formula")
        values = autocast_operands(*values, follows_halves=True)
        inputs, output, sizes = _parse_einsum(formula, [value.shape for value in values])
        result = to_dtype(dtype) if dtype else least_upper_dtype(*(value.dtype for value in values))
        terms = [value._to(sum_acc_dtype(result))._labelled(labels) for value, labels in zip(values, inputs)]

        def kept(*at: int) -> list[str]:
            others = {label for index, term in enumerate(terms) if index not in at for label in term[1]}
            labels = dict.fromkeys(label for index in at for label in terms[index][1])
            return [label for label in labels if label in others or label in output]

        terms = [terms[at][0]._summed_to(terms[at][1], kept(at)) for at in range(len(terms))]
        while len(terms) > 1:
            pairs = [(first, second) for second in range(len(terms)) for first in range(second)]
            pair = min(pairs, key=lambda pair: _volume(kept(*pair), sizes))
            wanted = output if len(terms) == 2 else kept(*pair)
            labels = list(dict.fromkeys([*wanted, *terms[pair[0]][1], *terms[pair[1]][1]]))
            left, right = (terms[at][0]._aligned(terms[at][1], labels) for at in pair)
            terms = [term for at, term in enumerate(terms) if at not in pair]
            terms.append((left * right)._summed_to(labels, wanted))
        return terms[0][0]._aligned(terms[0][1], output)._to(result)

    def _labelled(self, labels: list[str]) -> tuple[Self, list[str]]:
        """Takes the diagonal wherever a label is repeated."""
        for second, label in enumerate(labels):
            if (first := labels.index(label)) < second:
                rest = [other for at, other in enumerate(labels) if at not in (first, second)]
                return self.diagonal(0, first, second)._labelled([*rest, label])
        return self, labels

    def _summed_to(self, labels: list[str], wanted: list[str]) -> tuple[Self, list[str]]:
        summed = self.sum([axis for axis, label in enumerate(labels) if label not in wanted])
        return summed, [label for label in labels if label in wanted]

    def _aligned(self, own: list[str], labels: list[str]) -> Self:
        ordered = self._permute([own.index(label) for label in labels if label in own])
        return ordered._insert_axes([axis for axis, label in enumerate(labels) if label not in own])


def _volume(labels: list[str], sizes: dict[str, int]) -> int:
    return math.prod(sizes[label] for label in labels if isinstance(sizes[label], int))


def _parse_einsum(formula: str, shapes: list[tuple[int, ...]]) -> tuple[list[list[str]], list[str], dict[str, int]]:
    """Each operand's labels, the output's, and their sizes. An ellipsis's axes are numbered from its end."""
    error = f"einsum: {formula!r} does not suit the shapes {', '.join(map(str, shapes))}"
    left, arrow, right = formula.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(shapes) or not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", t) for t in [*terms, right]):
        raise ValueError(error)

    def expand(term: str, unnamed: int) -> list[str]:
        before, ellipsis, after = term.partition("...")
        return [*before, *(str(axis) for axis in range(unnamed if ellipsis else 0, 0, -1)), *after]

    inputs = [expand(term, len(shape) - len(term) + 3) for term, shape in zip(terms, shapes)]
    sizes: dict[str, int] = {}
    for labels, shape in zip(inputs, shapes):
        if len(labels) != len(shape) or len(set(zip(labels, shape))) != len(set(labels)):
            raise ValueError(error)
        for label, size in zip(labels, shape):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise ValueError(f"{error}: {sizes[label]} != {size}")
    counts = Counter(left)
    implicit = "..." + "".join(sorted(label for label in sizes if label.isalpha() and counts[label] == 1))
    output = expand(right if arrow else implicit, sum(label.isdigit() for label in sizes))
    if len(set(output)) < len(output) or not sizes.keys() >= set(output):
        raise ValueError(f"{error}: each output label must come once, and from an input")
    return inputs, output, sizes
