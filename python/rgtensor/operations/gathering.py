"""Reading and writing at computed positions. A negative index counts from the end; one that is still out of range
reads zero, and its write is dropped."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from .. import _native
from ..dtype import Number, dtypes, least_upper_float
from .arguments import one_of, resolve_axis
from .core import Operand
from .joining import Joining


class Gathering(Joining):
    def _wrapped(self, size: int) -> Self:
        """These indices with negative ones counted from the end."""
        if dtypes.is_unsigned(self.dtype):
            return self
        index = self._to(dtypes.int64 if self.dtype is dtypes.int64 else self._positions(size).dtype)
        return (index < 0).where(index + size, index)

    def _take(self, axis: int, index: Self) -> Self:
        """The slices at a vector of indices along an axis."""
        return self._move_axis(axis, 0)._apply("gather", None, index)._move_axis(0, axis)

    def _coordinates(self, axis: int) -> list[Self]:
        """For each of these indices, its own position with the index in place of one axis."""
        return [self if at == axis else self._positions_along(at)._expand(self.shape) for at in range(self.ndim)]

    def _checked_index(self, name: str, dim: int, index: Operand) -> tuple[int, Self]:
        axis, index = resolve_axis(name, dim, self.shape), self._value(index)
        if not dtypes.is_int(index.dtype):
            raise TypeError(f"{name}: indices must be integers, not {index.dtype.name}")
        others = (pair for at, pair in enumerate(zip(index.shape, self.shape)) if at != axis)
        if index.ndim != self.ndim or any(size != own and size > own for size, own in others):
            raise ValueError(f"{name}: indices of shape {index.shape} do not fit in {self.shape} beside axis {dim}")
        return axis, index._wrapped(self.shape[axis] if self.ndim else 1)

    def gather(self, dim: int, index: Operand) -> Self:
        """The element at each index along one axis, and at the index's own position on the others.

        >>> Tensor([[1, 2], [3, 4]]).gather(1, Tensor([[1], [0]])).tolist()
        [[2], [3]]
        """
        axis, index = self._checked_index("gather", dim, index)
        if not self.ndim:
            return self._reshape([1])._apply("gather", None, index)
        return self._apply("gather", None, *index._coordinates(axis))

    def _scatter_flat(self, op: str | None, positions: Self, values: Self) -> Self:
        """Writes or combines values, which broadcast to the shape of their row-major positions."""
        count, flat = positions.numel(), self._reshape([self.numel()])
        rows = values._to(self.dtype)._expand(positions.shape)._reshape([count])
        return flat._apply("scatter", op, positions._reshape([count]), rows)._reshape(self.shape)

    def _scatter_operands(self, name: str, dim: int, index: Operand, src: Operand) -> tuple[Self, Self]:
        axis, index = self._checked_index(name, dim, index)
        first, *rest = index._coordinates(axis) or [index]
        positions = first._flat_index(self.shape, *rest)
        if isinstance(src, Number | np.generic):
            return positions, self.const(src, self.dtype)
        src = self._value(src)
        if src.ndim != index.ndim or any(size > own for size, own in zip(index.shape, src.shape)):
            raise ValueError(f"{name}: values of shape {src.shape} do not cover indices of shape {index.shape}")
        return positions, src._apply("shrink", [(0, size) for size in index.shape])

    def scatter(self, dim: int, index: Operand, src: Operand, reduce: str | None = None) -> Self:
        """A copy with `src` written where `gather` would read. Of several writes to one place, the last stays.
        A number may instead be combined by `"add"` or `"multiply"`.

        >>> Tensor([0, 0, 0]).scatter(0, Tensor([2, 0]), Tensor([5, 6])).tolist()
        [6, 0, 5]
        """
        one_of("scatter: reduce", reduce, (None, "add", "multiply"))
        if reduce is not None and not isinstance(src, Number | np.generic):
            raise TypeError("scatter: reduce takes a number as src; use scatter_reduce for a tensor")
        op = "mul" if reduce == "multiply" else reduce
        return self._scatter_flat(op, *self._scatter_operands("scatter", dim, index, src))

    def scatter_reduce(self, dim: int, index: Operand, src: Operand, reduce: str, include_self: bool = True) -> Self:
        """A copy with `src` combined in by `"sum"`, `"prod"`, `"mean"`, `"amax"` or `"amin"`. Without
        `include_self`, the old value at a place that is written does not count.

        >>> Tensor([1, 1]).scatter_reduce(0, Tensor([0, 0, 1]), Tensor([2, 3, 4]), "sum").tolist()
        [6, 5]
        """
        ops = {"sum": "add", "prod": "mul", "mean": "add", "amax": "max", "amin": "min"}
        one_of("scatter_reduce: reduce", reduce, tuple(ops))
        op, (positions, values) = ops[reduce], self._scatter_operands("scatter_reduce", dim, index, src)
        table = self._widened() if reduce == "mean" or self.is_floating_point() else self
        if not include_self:
            neutral = {"add": 0, "mul": 1, "max": table.dtype.min, "min": table.dtype.max}[op]
            table = table._scatter_flat(None, positions, table.const(neutral, table.dtype))
        combined = table._scatter_flat(op, positions, values)
        if op in ("max", "min") and not include_self and self.is_floating_point():
            combined = combined._with_gradient(_among_the_written, self, positions, values._expand(positions.shape))
        if reduce != "mean":
            return combined._to(self.dtype)
        counts = self.const_like(include_self, dtypes.int32)._scatter_flat("add", positions, self.const(1))
        return (combined / counts.maximum(1))._to(least_upper_float(self.dtype))

    def masked_select(self, mask: Operand, size: int | None = None, fill_value: Number = 0) -> Self:
        """A vector of the elements where the mask is true. With `size` it is cut or filled to that length, and
        stays lazy; without, the mask is computed now.

        >>> x = Tensor([1, -2, 3])
        >>> x.masked_select(x > 0).tolist(), x.masked_select(x > 0, size=3, fill_value=-1).tolist()
        ([1, 3], [1, 3, -1])
        """
        if (mask := self._value(mask)).dtype is not dtypes.bool:
            raise TypeError(f"masked_select: the mask must be bool, not {mask.dtype.name}")
        shape = mask.where(self, self).shape
        count = math.prod(shape)
        chosen = mask._expand(shape)._reshape([count])
        ranks = chosen._to(self._positions(count).dtype)._apply("scan", "add")
        if size is None and _native.is_traced(ranks):
            raise RuntimeError(
                "masked_select, nonzero: a traced mask cannot be read, so the result's length is unknown; give its size"
            )
        size = size if size is not None else ranks._pick(0, count - 1).item() if count else 0
        filled = self.const(fill_value, self.dtype)._expand([size])
        return filled._scatter_flat(None, chosen.where(ranks - 1, -1), self._expand(shape)._reshape([count]))

    def nonzero(self, size: int | None = None, fill_value: int = 0) -> Self:
        """A row with the index of each nonzero element. `size` is as in `masked_select`.

        >>> Tensor([[0, 7], [8, 0]]).nonzero().tolist()
        [[0, 1], [1, 0]]
        """
        shape = self.shape
        flat = self._positions(self.numel())._reshape(shape).masked_select(self._to(dtypes.bool), size, -1)
        columns = [flat // math.prod(shape[axis + 1 :]) % shape[axis] for axis in range(self.ndim)]
        if not columns:
            return flat._insert_axes([1])._narrow(1, 0, 0)
        is_spare = (flat < 0)._insert_axes([1])
        return is_spare.where(self.const(fill_value, flat.dtype), columns[0].stack(*columns[1:], dim=1))


def _among_the_written(gradient: Any, extremes: Any, _: Any, positions: Any, values: Any) -> tuple[Any, None, Any]:
    """The infinity that stood in for an old value takes no share of a tie."""

    def read(table: Any) -> Any:
        return table._reshape([table.numel()])._apply("gather", None, positions)

    wins = values._to(extremes.dtype)._attains(read(extremes))
    ties = extremes.const_like(0, dtypes.int32)._scatter_flat("add", positions, wins)
    return ties.eq(0).where(gradient, 0), None, wins.where(read(gradient / ties.maximum(1)), 0)
