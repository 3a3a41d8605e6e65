"""Operations that show the same elements in another arrangement. On a tensor, the public ones give views."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

from .arguments import Sizes, resolve_axes, resolve_axis, spread
from .core import Core


class Movement(Core):
    # These give tensors of their own, which cost less than views and never let a result alias its input.

    def _reshape(self, shape: Sequence[int]) -> Self:
        return self._apply("reshape", shape)

    def _expand(self, shape: Sequence[int]) -> Self:
        return self._apply("expand", shape)

    def _permute(self, order: Sequence[int]) -> Self:
        return self._apply("permute", order)

    def _move_axis(self, source: int, destination: int) -> Self:
        order = [axis for axis in range(self.ndim) if axis != source]
        order.insert(destination, source)
        return self._apply("permute", order)

    def _insert_axes(self, axes: Sequence[int]) -> Self:
        """Adds axes of size 1, at these sorted positions in the result."""
        shape = list(self.shape)
        for axis in axes:
            shape.insert(axis, 1)
        return self._apply("reshape", shape)

    def _replace_axes(self, start: int, end: int, sizes: Sequence[int]) -> Self:
        shape = self.shape
        return self._apply("reshape", (*shape[:start], *sizes, *shape[end:]))

    def _narrow(self, axis: int, start: int, end: int) -> Self:
        return self._apply("shrink", [(start, end) if at == axis else (0, size) for at, size in enumerate(self.shape)])

    def _pick(self, axis: int, index: int) -> Self:
        return self._narrow(axis, index, index + 1)._replace_axes(axis, axis + 1, ())

    def _every(self, axis: int, step: int) -> Self:
        """Every `step`-th element of an axis, from the first."""
        if step == 1 or self.shape[axis] == 0:
            return self._new()
        windows = self._apply("window", [(axis, 1, step, 1)])
        return windows._reshape(windows.shape[:-1])

    def _pad_axis(self, axis: int, before: int, after: int) -> Self:
        return self._apply("pad", [(before, after) if at == axis else (0, 0) for at in range(self.ndim)])

    def reshape(self, shape: Any, *args: Any) -> Self:
        """The same elements under another shape. One size may be -1, and `None` keeps an axis's size.

        >>> Tensor.arange(6).reshape(2, -1).tolist()
        [[0, 1, 2], [3, 4, 5]]
        """
        sizes = [self.shape[axis] if size is None else size for axis, size in enumerate(spread((shape, *args)))]
        return self._view(lambda: self._apply("reshape", sizes))

    def view(self, shape: Any, *args: Any) -> Self:
        """The same as `reshape`.

        >>> Tensor.arange(6).view(3, 2).shape
        (3, 2)
        """
        return self.reshape(shape, *args)

    def expand(self, shape: Any, *args: Any) -> Self:
        """Repeats axes of size 1, and adds leading axes, as a read-only view. -1 or `None` keeps an axis's size.

        >>> Tensor([1, 2]).expand(2, -1).tolist()
        [[1, 2], [1, 2]]
        """
        sizes = spread((shape, *args))
        own = (1,) * (len(sizes) - self.ndim) + self.shape
        kept = [old if new is None or (isinstance(new, int) and new == -1) else new for old, new in zip(own, sizes)]
        return self._view(lambda: self._apply("expand", kept), False)

    def permute(self, order: Any, *args: int) -> Self:
        """Puts the axes in this order.

        >>> Tensor.ones(2, 3, 4).permute(2, 0, 1).shape
        (4, 2, 3)
        """
        shape = self.shape
        return self._view(
            lambda: self._permute([resolve_axis("permute", axis, shape) for axis in spread((order, *args))])
        )

    def transpose(self, dim0: int = 1, dim1: int = 0) -> Self:
        """Swaps two axes.

        >>> Tensor.ones(2, 3, 4).transpose(-1, 0).shape
        (4, 3, 2)
        """
        first, second = (resolve_axis("transpose", axis, self.shape) for axis in (dim0, dim1))
        return self._view(
            lambda: self._permute([{first: second, second: first}.get(at, at) for at in range(self.ndim)])
        )

    @property
    def T(self) -> Self:
        """Swaps the first two axes, if there are two.

        >>> Tensor([[1, 2]]).T.tolist()
        [[1], [2]]
        """
        return self.transpose() if self.ndim > 1 else self._view(lambda: self)

    def flip(self, axis: Sizes, *args: int) -> Self:
        """Reverses these axes.

        >>> Tensor([1, 2, 3]).flip(0).tolist()
        [3, 2, 1]
        """
        return self._view(lambda: self._apply("flip", resolve_axes("flip", spread((axis, *args)), self.shape)))

    def shrink(self, arg: Sequence[tuple[int, int] | None]) -> Self:
        """Keeps a start-to-end range of each axis, or the whole of it for `None`.

        >>> Tensor.arange(6).reshape(2, 3).shrink((None, (1, 3))).tolist()
        [[1, 2], [4, 5]]
        """
        if len(arg) != self.ndim:
            raise ValueError(f"shrink: {len(arg)} ranges for the shape {self.shape}")
        return self._view(lambda: self._apply("shrink", [kept or (0, size) for kept, size in zip(arg, self.shape)]))

    def shrink_to(self, shape: Any, *args: int | None) -> Self:
        """Keeps the start of each axis, or the whole of it for `None`.

        >>> Tensor.arange(5).shrink_to(2).tolist()
        [0, 1]
        """
        return self.shrink([None if size is None else (0, size) for size in spread((shape, *args))])

    def squeeze(self, dim: int | None = None) -> Self:
        """Drops an axis if it has size 1, or all such axes.

        >>> Tensor.ones(1, 2, 1).squeeze().shape
        (2,)
        """
        axes = resolve_axes("squeeze", dim, self.shape)
        return self._view(
            lambda: self._reshape([size for at, size in enumerate(self.shape) if size != 1 or at not in axes])
        )

    def unsqueeze(self, dim: int) -> Self:
        """Adds an axis of size 1.

        >>> Tensor([1, 2]).unsqueeze(-1).shape
        (2, 1)
        """
        return self._view(lambda: self._insert_axes([resolve_axis("unsqueeze", dim, self.shape, 1)]))

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Self:
        """Merges a run of axes, both ends included.

        >>> Tensor.ones(2, 3, 4).flatten(1).shape
        (2, 12)
        """
        shape = self.shape
        start, end = resolve_axis("flatten", start_dim, shape), resolve_axis("flatten", end_dim, shape) + 1
        if start >= end:
            raise ValueError(f"flatten: axis {start_dim} comes after axis {end_dim} in {shape}")
        return self._view(lambda: self._replace_axes(start, end, [math.prod(shape[start:end])]))

    def unflatten(self, dim: int, sizes: Sequence[int]) -> Self:
        """Splits one axis into several.

        >>> Tensor.ones(2, 6).unflatten(1, (3, -1)).shape
        (2, 3, 2)
        """
        axis = resolve_axis("unflatten", dim, self.shape)
        return self._view(lambda: self._replace_axes(axis, axis + 1, sizes))

    def split(self, sizes: Sizes, dim: int = 0) -> tuple[Self, ...]:
        """Cuts an axis into pieces of these sizes, or of one size with the remainder last.

        >>> [piece.tolist() for piece in Tensor.arange(5).split(2)]
        [[0, 1], [2, 3], [4]]
        """
        axis = resolve_axis("split", dim, self.shape)
        length = self.shape[axis]
        if not isinstance(sizes, Sequence):
            length, sizes = int(length), int(sizes)
            if sizes <= 0 < length:
                raise ValueError(f"split: cannot cut {self.shape} into pieces of size {sizes}")
            sizes = [min(sizes, length - start) for start in range(0, length, max(sizes, 1))] or [0]
        if int(sum(sizes)) != int(length):
            raise ValueError(f"split: the sizes {tuple(sizes)} do not add up to axis {dim} of {self.shape}")
        edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return tuple(self._view(functools.partial(self._narrow, axis, start, end)) for start, end in edges)

    def chunk(self, chunks: int, dim: int = 0) -> list[Self]:
        """Cuts an axis into at most this many pieces of one size, with the remainder last.

        >>> [piece.tolist() for piece in Tensor.arange(5).chunk(2)]
        [[0, 1, 2], [3, 4]]
        """
        if chunks < 1:
            raise ValueError(f"chunk: cannot cut {self.shape} into {chunks} pieces")
        length = int(self.size(dim))
        return list(self.split(-(-length // chunks) if length else [0] * chunks, dim))

    def unfold(self, dim: int, size: int, step: int) -> Self:
        """Sliding windows along an axis, as a read-only view with each window's elements on a new last axis.

        >>> Tensor.arange(5).unfold(0, 3, 2).tolist()
        [[0, 1, 2], [2, 3, 4]]
        """
        return self._view(
            lambda: self._apply("window", [(resolve_axis("unfold", dim, self.shape), size, step, 1)]), False
        )
