"""Operations that build a larger array from pieces: joining, padding, repeating and rolling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

from ..dtype import Number, least_upper_dtype
from .arguments import Pairs, Sizes, one_of, pairs_from_last, resolve_axis, spread
from .core import Core, Operand
from .reductions import Reductions


class Joining(Reductions):
    def cat(self, *args: Self, dim: int = 0) -> Self:
        """Joins values along an axis that they have.

        >>> Tensor([1, 2]).cat(Tensor([3])).tolist()
        [1, 2, 3]
        """
        first, *rest = _pieces("cat", self, args)
        axis = resolve_axis("cat", dim, first.shape)
        dtype = least_upper_dtype(first.dtype, *(piece.dtype for piece in rest))
        joined: Self = first._to(dtype)._apply("concat", axis, *(piece._to(dtype) for piece in rest))
        return joined

    def stack(self, *args: Self, dim: int = 0) -> Self:
        """Joins values of one shape along a new axis.

        >>> Tensor([1, 2]).stack(Tensor([3, 4]), dim=1).tolist()
        [[1, 3], [2, 4]]
        """
        pieces = _pieces("stack", self, args)
        if len(shapes := dict.fromkeys(piece.shape for piece in pieces)) > 1:
            raise ValueError(f"stack: the shapes {' and '.join(map(str, shapes))} differ")
        axis = resolve_axis("stack", dim, pieces[0].shape, 1)
        stacked: Self = Joining.cat(*(piece._insert_axes([axis]) for piece in pieces), dim=axis)
        return stacked

    def pad(self, padding: Sequence[Any], mode: str = "constant", value: Number = 0.0) -> Self:
        """Grows axes by `"constant"`, `"reflect"`, `"replicate"` or `"circular"` padding. Negative widths cut.

        `padding` is a `(before, after)` or `None` for every axis, or a flat `(left, right, top, bottom, ...)` that
        starts at the last axis.

        >>> Tensor([1, 2, 3]).pad((1, 2)).tolist(), Tensor([1, 2, 3]).pad((1, 2), "reflect").tolist()
        ([0, 1, 2, 3, 0, 0], [2, 1, 2, 3, 2, 1])
        """
        one_of("pad: mode", mode, ("constant", "reflect", "replicate", "circular"))
        is_flat = not any(width is None or isinstance(width, Sequence) for width in padding)
        if (len(padding) % 2 or len(padding) > 2 * self.ndim) if is_flat else len(padding) != self.ndim:
            raise ValueError(f"pad: the padding {tuple(padding)} does not suit the shape {self.shape}")
        widths = pairs_from_last(padding) if is_flat else [pair or (0, 0) for pair in padding]
        if mode == "constant":
            return self._pad_last(widths, value)
        widths = [(0, 0)] * (self.ndim - len(widths)) + widths
        padded = self._cut(widths) if mode == "circular" else self._new()
        for axis, (before, after) in enumerate(widths):
            if before > 0 or after > 0:
                padded = padded._extend(axis, max(before, 0), max(after, 0), mode)
        return padded if mode == "circular" else padded._cut(widths)

    def _cut(self, widths: Pairs) -> Self:
        """Applies the negative widths."""
        remaining = (size - _gain(-a) - _gain(-b) for size, (a, b) in zip(self.shape, widths))
        if any(isinstance(size, int) and size < 0 for size in remaining):
            raise ValueError(f"pad: the widths {tuple(widths)} cut more than the shape {self.shape} has")
        return self._apply("shrink", [(_gain(-a), size - _gain(-b)) for size, (a, b) in zip(self.shape, widths)])

    def _pad_last(self, widths: Pairs, value: Number = 0) -> Self:
        """Pads the last axes with a constant."""
        widths = [(0, 0)] * (self.ndim - len(widths)) + widths
        grown = [(_gain(before), _gain(after)) for before, after in widths]
        padded = self._apply("pad", grown)
        if isinstance(value, float) and value.is_integer() and not self._is_inexact():
            value = int(value)
        if value != 0 or math.copysign(1, value.real) < 0:
            fill = bool(value) if self.dtype.kind == "bool" and value == 1 else value
            padded = self.const_like(True, "bool")._apply("pad", grown).where(padded, fill)
        return padded._cut(widths)

    def _extend(self, axis: int, before: int, after: int, mode: str) -> Self:
        size, shape = self.shape[axis], self.shape
        if size == 0 or (mode != "replicate" and max(before, after) > size - (mode == "reflect")):
            raise ValueError(f"pad: axis {axis} of {shape} is too short for {mode} padding of {max(before, after)}")
        if mode == "circular":
            sides = [self._narrow(axis, size - before, size), self._narrow(axis, 0, after)]
        elif mode == "reflect":
            sides = [self._narrow(axis, 1, 1 + before), self._narrow(axis, size - 1 - after, size - 1)]
            sides = [side._apply("flip", [axis]) for side in sides]
        else:
            edges = [(self._narrow(axis, 0, 1), before), (self._narrow(axis, size - 1, size), after)]
            sides = [edge._expand((*shape[:axis], width, *shape[axis + 1 :])) for edge, width in edges]
        return sides[0].cat(self, sides[1], dim=axis)

    def pad_to(self, shape: Any, *args: int | None, value: Number = 0) -> Self:
        """Pads the end of each axis to a size, or leaves it for `None`.

        >>> Tensor([1, 2]).pad_to(4, value=9).tolist()
        [1, 2, 9, 9]
        """
        sizes = spread((shape, *args))
        widths = [(0, 0 if new is None else new - old) for old, new in zip(self.shape, sizes)]
        if len(sizes) != self.ndim or any(isinstance(after, int) and after < 0 for _, after in widths):
            raise ValueError(f"pad_to: cannot pad {self.shape} to {sizes}")
        return self._pad_last(widths, value)

    def repeat(self, repeats: Sizes, *args: int) -> Self:
        """Tiles the whole value this many times along each axis.

        >>> Tensor([1, 2]).repeat(2, 2).tolist()
        [[1, 2, 1, 2], [1, 2, 1, 2]]
        """
        counts = spread((repeats, *args))
        pairs = list(zip((1,) * (self.ndim - len(counts)) + counts, (1,) * (len(counts) - self.ndim) + self.shape))
        spaced = self._reshape([size for _, own in pairs for size in (1, own)])
        return spaced._expand([size for pair in pairs for size in pair])._reshape([count * own for count, own in pairs])

    def repeat_interleave(self, repeats: int, dim: int | None = None) -> Self:
        """Repeats each element in place along an axis, or in the flattened value.

        >>> Tensor([1, 2]).repeat_interleave(2).tolist()
        [1, 1, 2, 2]
        """
        x = self._reshape([self.numel()]) if dim is None or not self.ndim else self
        axis, shape = resolve_axis("repeat_interleave", dim or 0, x.shape), x.shape
        repeated = x._insert_axes([axis + 1])._expand((*shape[: axis + 1], repeats, *shape[axis + 1 :]))
        return repeated._replace_axes(axis, axis + 2, [shape[axis] * repeats])

    def roll(self, shifts: Sizes, dims: Sizes | None = None) -> Self:
        """Shifts elements along axes, or in the flattened value. Those that leave one end enter the other.

        >>> Tensor([1, 2, 3]).roll(1).tolist()
        [3, 1, 2]
        """
        if dims is None:
            return self._reshape([self.numel()]).roll(shifts, 0)._reshape(self.shape)
        steps, axes, rolled = spread((shifts,)), spread((dims,)), self._new()
        if len(steps) != len(axes):
            raise ValueError(f"roll: the shifts {shifts} do not pair with the axes {dims}")
        for shift, dim in zip(steps, axes):
            axis = resolve_axis("roll", dim, self.shape)
            size = self.shape[axis] if self.ndim else 0
            if isinstance(size, Core) or isinstance(shift, Core):
                # A remainder is no size, so the seam cannot be cut at.
                sources = (self._positions(size) - shift) % size
                rolled = rolled._move_axis(axis, 0)._apply("gather", None, sources)._move_axis(0, axis)
            elif size:
                seam = -shift % size
                rolled = rolled._narrow(axis, seam, size).cat(rolled._narrow(axis, 0, seam), dim=axis)
        return rolled

    def meshgrid(self, *args: Operand, indexing: str = "ij") -> tuple[Self, ...]:
        """Coordinate grids from vectors. With `"xy"` the first two axes are swapped.

        >>> [grid.tolist() for grid in Tensor([1, 2]).meshgrid(Tensor([3, 4]))]
        [[[1, 1], [2, 2]], [[3, 4], [3, 4]]]
        """
        one_of("meshgrid: indexing", indexing, ("ij", "xy"))
        vectors, axes = (self, *map(self._value, args)), list(range(1 + len(args)))
        if indexing == "xy" and args:
            axes[:2] = 1, 0
        shape = [vectors[axis].numel() for axis in axes]
        lines = ([size if at == axis else 1 for at, size in enumerate(shape)] for axis in axes)
        return tuple(vector._reshape(line)._expand(shape) for vector, line in zip(vectors, lines))

    def diag(self) -> Self:
        """The square matrix with this vector on its diagonal.

        >>> Tensor([1, 2]).diag().tolist()
        [[1, 0], [0, 2]]
        """
        if self.ndim != 1:
            raise ValueError(f"diag: the shape {self.shape} is not that of a vector; see diagonal")
        return self.eye(self.shape[0], dtype="bool").where(self, False)

    def diagonal(self, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Self:
        """A diagonal of two axes, as the last axis. A positive offset is above the main one.

        >>> Tensor([[1, 2], [3, 4]]).diagonal().tolist()
        [1, 4]
        """
        axes = [resolve_axis("diagonal", dim, self.shape) for dim in (dim1, dim2)]
        if axes[0] == axes[1]:
            raise ValueError(f"diagonal: {dim1} and {dim2} are the same axis of {self.shape}")
        last, (rows, columns) = self.ndim - 2, (self.shape[axis] for axis in axes)
        matrices = self._permute([at for at in range(self.ndim) if at not in axes] + axes)
        count = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
        if isinstance(columns, Core):
            # A step is a plain number.
            at, front = self._positions(count), matrices._move_axis(last, 0)._move_axis(last + 1, 1)
            return front._apply("gather", None, at - min(offset, 0), at + max(offset, 0))._move_axis(0, last)
        start = offset if offset >= 0 else -offset * columns
        span = (start, start + (count - 1) * (columns + 1) + 1) if count else (0, 0)
        return matrices._replace_axes(last, last + 2, [rows * columns])._narrow(last, *span)._every(last, columns + 1)


def _pieces(name: str, first: Any, rest: tuple[Any, ...]) -> list[Any]:
    """`Tensor.cat(a, b)` and `Tensor.cat([a, b])` mean the same."""
    pieces = list(spread((first, *rest)))
    if not pieces or not all(isinstance(piece, Core) for piece in pieces):
        raise TypeError(f"{name}: expected one or more tensors; name the axis with dim=")
    return pieces


def _gain(width: Any) -> Any:
    """A width that depends on a variable is taken to be a gain, and checked when its node is built."""
    if isinstance(width, Core):
        return 0 if width._op == "neg" else width
    return max(width, 0)
