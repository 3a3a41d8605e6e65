"""Running totals and sorting along an axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

from ..dtype import dtypes, index_dtype, least_upper_float, sum_acc_dtype, upper_bound
from .arguments import resolve_axis
from .gathering import Gathering


class Ordering(Gathering):
    def _along(self, name: str, dim: int, primitive: str, arg: object) -> Self:
        """A primitive of the last axis, on any axis."""
        axis, last = resolve_axis(name, dim, self.shape), self.ndim - 1
        if not self.ndim:
            return self._reshape([1])._apply(primitive, arg)._reshape(())
        return self._move_axis(axis, last)._apply(primitive, arg)._move_axis(last, axis)

    def cumsum(self, axis: int = 0) -> Self:
        """The running sum, in the dtype that `sum` gives.

        >>> Tensor([1, 2, 3]).cumsum().tolist()
        [1, 3, 6]
        """
        return self._to(sum_acc_dtype(self.dtype))._along("cumsum", axis, "scan", "add")._to(self._sum_dtype())

    def cumprod(self, axis: int) -> Self:
        """The running product.

        >>> Tensor([1, 2, 3]).cumprod(0).tolist()
        [1, 2, 6]
        """
        return self._along("cumprod", axis, "scan", "mul")

    def _running_extreme(self, op: str, dim: int) -> tuple[Self, Self]:
        extremes = self._along(f"cum{op}", dim, "scan", op)
        if not self.ndim or not self.numel():
            return extremes, self.const_like(0, dtypes.int32)
        axis = resolve_axis(f"cum{op}", dim, self.shape)
        before = extremes._pad_axis(axis, 1, 0)._narrow(axis, 0, self.shape[axis])
        starts = before._attains(extremes).where(0, self._positions_along(axis))
        return extremes, starts._along(f"cum{op}", axis, "scan", "max")

    def cummax(self, axis: int = 0) -> tuple[Self, Self]:
        """The running maximum, and the index at which each was first reached.

        >>> [part.tolist() for part in Tensor([1, 3, 2]).cummax()]
        [[1, 3, 3], [0, 1, 1]]
        """
        return self._running_extreme("max", axis)

    def cummin(self, axis: int = 0) -> tuple[Self, Self]:
        """The running minimum, and the index at which each was first reached.

        >>> [part.tolist() for part in Tensor([2, 3, 1]).cummin()]
        [[2, 2, 1], [0, 0, 2]]
        """
        return self._running_extreme("min", axis)

    def logcumsumexp(self, axis: int = 0) -> Self:
        """`log(cumsum(exp(x)))`, without overflow or underflow.

        >>> Tensor([-200.0, 100.0, 100.0]).logcumsumexp().numpy()
        array([-200.    ,  100.    ,  100.6931], dtype=float32)
        """
        axis, wide = resolve_axis("logcumsumexp", axis, self.shape), self._widened()
        totals = wide._move_axis(axis, 0)._running_logaddexp()._move_axis(0, axis) if self.ndim else wide
        return totals._to(least_upper_float(self.dtype))

    def _running_logaddexp(self) -> Self:
        """Along the first axis. Pairs are combined and scanned, which halves the length and so takes linear work."""
        if not isinstance(count := self.shape[0], int):
            return self._pad_axis(0, 0, upper_bound(count) - count)._running_logaddexp()._narrow(0, 0, count)
        if count < 2:
            return self
        pairs = self._pad_axis(0, 0, count % 2)._replace_axes(0, 1, [(count + 1) // 2, 2])
        evens, half = pairs._pick(1, 0), len(pairs)
        odds = evens.logaddexp(pairs._pick(1, 1))._running_logaddexp()
        evens = evens._narrow(0, 0, 1).cat(odds._narrow(0, 0, half - 1).logaddexp(evens._narrow(0, 1, half)))
        return evens.stack(odds, dim=1)._replace_axes(0, 2, [2 * half])._narrow(0, 0, count)

    def _bisected(self, size: int, is_before: Callable[[Self], Self]) -> Self:
        """For each element, how many of `size` sorted positions come before it. `is_before` judges one for each."""
        counts = self.const_like(0, index_dtype(2 * size))
        for bit in reversed(range(upper_bound(size).bit_length())):
            more = counts + (1 << bit)
            counts = ((more <= size) & is_before(more - 1)).where(more, counts)
        return counts

    def argsort(self, dim: int = -1, descending: bool = False) -> Self:
        """The indices that sort an axis. Equal elements keep their order, and NaN counts as greatest.

        >>> Tensor([3, 1, 2]).argsort().tolist()
        [1, 2, 0]
        """
        return self._along("argsort", dim, "argsort", descending)

    def _at_order(self, axis: int, order: Self) -> Self:
        return self._apply("gather", None, *order._coordinates(axis)) if self.ndim else self._new()

    def sort(self, dim: int = -1, descending: bool = False) -> tuple[Self, Self]:
        """The sorted values, and `argsort`.

        >>> [part.tolist() for part in Tensor([3, 1, 2]).sort()]
        [[1, 2, 3], [1, 2, 0]]
        """
        return self._along("sort", dim, "sort", descending), self._along("sort", dim, "argsort", descending)

    def topk(self, k: int, dim: int = -1, largest: bool = True, sorted_: bool = True) -> tuple[Self, Self]:
        """The `k` greatest or least values along an axis, always in order, and their indices.

        >>> [part.tolist() for part in Tensor([3, 9, 5]).topk(2)]
        [[9, 5], [1, 2]]
        """
        axis = resolve_axis("topk", dim, self.shape)
        if not 0 <= k <= (self.shape[axis] if self.ndim else 1):
            raise ValueError(f"topk: cannot take {k} elements from axis {dim} of {self.shape}")
        # The scheduler sees that the rest of the order is never read, and selects.
        order = self.argsort(axis, largest)._narrow(axis, 0, k)
        return self._at_order(axis, order), order
