"""NumPy's indexing, and updates that give a new value. docs/indexing.md has the rules."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Generic, Self, TypeVar

from .._native import View
from ..dtype import dtypes
from .arguments import resolve_axis
from .core import Core, Operand
from .gathering import Gathering
from .selection import UNKNOWN_MASK, Selection, select

V = TypeVar("V", bound="Indexing")


class Indexing(Gathering):
    def __getitem__(self, index: Any) -> Self:
        selection = select(self, index)
        picked: Self = selection.read(self) if selection.arrays else self._view(lambda: selection.read(self))
        return picked

    def __iter__(self) -> Iterator[Self]:
        if not self.ndim:
            raise TypeError("iteration over a value with no axes")
        return (self[row] for row in range(len(self)))

    @property
    def at(self) -> Indexer[Self]:
        """`x.at[index]` has `get`, and `set`, `add`, `multiply`, `min` and `max`, which give an updated copy.

        >>> Tensor([0, 0, 0]).at[[0, 2, 2]].add(5).tolist()
        [5, 0, 10]
        """
        return Indexer(self)

    def _as_update(self, update: Operand) -> Self:
        if isinstance(update, Core):
            return self._value(update)._to(self.dtype)
        if isinstance(update, int | float | complex):
            return self.const(update, self.dtype)
        return self._from_data(update, self.dtype, self.device)

    def _fitted(self, shape: Sequence[int]) -> Self:
        """Broadcasts an update to the shape of what it replaces. It may have extra leading axes of size 1."""
        own = self.shape
        while len(own) > len(shape) and own[0] == 1:
            own = own[1:]
        if len(own) > len(shape) or any(size not in (1, wanted) for size, wanted in zip(own[::-1], shape[::-1])):
            raise ValueError(f"could not broadcast a value of shape {self.shape} into shape {tuple(shape)}")
        return self._reshape(own)._expand(shape)

    def _updated(self, selection: Selection, op: str | None, update: Operand) -> Self:
        # Another thread may write this tensor meanwhile, and all that follows must be of one value.
        values, self = self._as_update(update), self._new()
        if not selection.arrays:
            part: Self = selection.basic(self)
            if selection.mask is not None:
                return self._written(part, part._updated_where(selection, op, values))
            values = values._fitted(part.shape)
            return self._written(part, part._binary(op, values) if op else values)
        if selection.basic(self)._uop is self._uop and list(selection.arrays) == list(range(len(selection.arrays))):
            return self._updated_rows(list(selection.arrays.values()), op, values)
        count = self.numel()
        # Positions count from 1, so that the zero which an index out of range reads becomes -1, and is dropped.
        ordinals = self._positions(count + 1)._narrow(0, 1, count + 1)._reshape(self.shape)
        positions = selection.read(ordinals) - 1
        return self._scatter_flat(op, positions, values._fitted(positions.shape))

    def _updated_rows(self, indices: list[Self], op: str | None, values: Self) -> Self:
        """Where only leading axes are indexed, one position serves a whole row."""
        leading, row, count = self.shape[: len(indices)], self.shape[len(indices) :], indices[0].numel()
        positions = indices[0]._flat_index(leading, *indices[1:])._reshape([count])
        rows = values._fitted((*indices[0].shape, *row))._reshape((count, *row))
        return self._reshape((math.prod(leading), *row))._apply("scatter", op, positions, rows)._reshape(self.shape)

    def _updated_where(self, selection: Selection, op: str | None, values: Self) -> Self:
        """A mask that is not known allows only an update that is the same for every element it picks."""
        trailing = self.ndim - selection.destination - selection.mask.ndim
        if any(size != 1 for size in values.shape[: max(values.ndim - trailing, 0)]):
            raise IndexError(UNKNOWN_MASK)
        values = values._fitted(self.shape[self.ndim - trailing :])
        mask = self._value(selection.mask)._reshape((*selection.mask.shape, *(1,) * trailing))
        return mask.where(self._binary(op, values) if op else values, self)

    def index_update(self, index: Any, values: Operand) -> Self:
        """`self.at[index].set(values)`.

        >>> Tensor([1, 2, 3]).index_update(slice(1, None), 0).tolist()
        [1, 0, 0]
        """
        return self.at[index].set(values)

    def index_add(self, index: Any, values: Operand) -> Self:
        """`self.at[index].add(values)`.

        >>> Tensor([1, 2, 3]).index_add([0, 0], 10).tolist()
        [21, 2, 3]
        """
        return self.at[index].add(values)

    def segment_sum(self, segment_ids: Operand, num_segments: int | None = None) -> Self:
        """Sums the rows that share an id. Ids that are negative, or not below `num_segments`, are dropped. Without
        `num_segments`, the ids are computed now to find the greatest.

        >>> Tensor([1, 2, 4]).segment_sum([1, 0, 1]).tolist()
        [2, 5]
        """
        ids = self._value(segment_ids)
        if not dtypes.is_int(ids.dtype) and ids.numel():
            raise TypeError(f"segment_sum: ids must be integers, not {ids.dtype.name}")
        if ids.shape != self.shape[: ids.ndim]:
            raise ValueError(f"segment_sum: ids of shape {ids.shape} do not match the rows of {self.shape}")
        if num_segments is None:
            num_segments = max(ids.max().item() + 1, 0) if ids.numel() else 0
        totals = self.const(0, self.dtype)._expand((num_segments, *self.shape[ids.ndim :]))
        return totals._updated_rows([ids if ids.numel() else ids._to(dtypes.int32)], "add", self)

    def _window_index(self, name: str, starts: Sequence[Operand], sizes: Sequence[int]) -> tuple[Any, ...]:
        """The index of a box whose corner wraps if negative, and is then moved so that the box fits."""
        if not len(starts) == len(sizes) == self.ndim or any(n < 0 or n > own for n, own in zip(sizes, self.shape)):
            raise ValueError(f"{name}: {len(starts)} starts and the sizes {tuple(sizes)} do not suit {self.shape}")
        corners = [start if isinstance(start, int) else self.const(0)._value(start) for start in starts]
        if any(not isinstance(start, int) and (start.ndim or not dtypes.is_int(start.dtype)) for start in corners):
            raise TypeError(f"{name}: each start must be one integer")
        moving = [axis for axis, start in enumerate(corners) if not isinstance(start, int)]
        index: list[Any] = []
        first: Any
        for axis, (start, size, own) in enumerate(zip(corners, sizes, self.shape)):
            if isinstance(start, int):
                first = min(max(start + own if start < 0 else start, 0), own - size)
            else:
                signed = start._wrapped(own) if start.dtype.kind == "int" else start._to(dtypes.uint64).minimum(own)
                first = signed.clamp(0, own - size)._to(self._positions(own).dtype)
            # Index arrays stay in place only while they are neighbours.
            is_array = bool(moving) and moving[0] <= axis <= moving[-1]
            index.append(self._positions(size, moving[-1] - axis) + first if is_array else slice(first, first + size))
        return tuple(index)

    def dynamic_slice(self, start_indices: Sequence[Operand], slice_sizes: Sequence[int]) -> Self:
        """A box of fixed sizes whose corner may be computed. A negative start counts from the end, and the box is
        then moved to lie inside.

        >>> Tensor.arange(5).dynamic_slice([Tensor(4)], [2]).tolist()
        [3, 4]
        """
        return self.at[self._window_index("dynamic_slice", start_indices, slice_sizes)].get()

    def dynamic_update_slice(self, update: Self, start_indices: Sequence[Operand]) -> Self:
        """A copy with `update` in the box that `dynamic_slice` would read.

        >>> Tensor([0, 0, 0]).dynamic_update_slice(Tensor([7, 8]), [Tensor(-1)]).tolist()
        [0, 7, 8]
        """
        update = self._as_update(update)
        return self.at[self._window_index("dynamic_update_slice", start_indices, update.shape)].set(update)

    def dynamic_slice_in_dim(self, start_index: Operand, slice_size: int, axis: int = 0) -> Self:
        """`dynamic_slice` along one axis.

        >>> Tensor([[1, 2, 3]]).dynamic_slice_in_dim(Tensor(1), 2, axis=1).tolist()
        [[2, 3]]
        """
        axis = resolve_axis("dynamic_slice_in_dim", axis, self.shape)
        sizes = [slice_size if at == axis else size for at, size in enumerate(self.shape)]
        return self.dynamic_slice([start_index if at == axis else 0 for at in range(self.ndim)], sizes)

    def dynamic_update_slice_in_dim(self, update: Self, start_index: Operand, axis: int = 0) -> Self:
        """`dynamic_update_slice` along one axis.

        >>> Tensor([[1, 2, 3]]).dynamic_update_slice_in_dim(Tensor([[9]]), Tensor(1), axis=1).tolist()
        [[1, 9, 3]]
        """
        axis = resolve_axis("dynamic_update_slice_in_dim", axis, self.shape)
        return self.dynamic_update_slice(update, [start_index if at == axis else 0 for at in range(self.ndim)])

    def as_strided(self, size: Sequence[int], stride: Sequence[int], storage_offset: int = 0) -> Self:
        """A view that steps through this value's row-major elements. It may not reach outside them.

        >>> Tensor.arange(5).as_strided((2, 2), (2, 1), 1).tolist()
        [[1, 2], [3, 4]]
        """
        return self._view(lambda: self._apply("view", View.create(size, stride, storage_offset)))


class Indexer(Generic[V]):
    def __init__(self, value: V) -> None:
        self._value = value

    def __getitem__(self, index: Any) -> Place[V]:
        return Place(self._value, select(self._value, index))


class Place(Generic[V]):
    """Part of a value. An element that is picked several times takes every update, but `set` keeps the last."""

    def __init__(self, value: V, selection: Selection) -> None:
        self._value, self._selection = value, selection

    def get(self) -> V:
        picked: V = self._selection.read(self._value)
        return picked

    def set(self, values: Operand) -> V:
        return self._value._updated(self._selection, None, values)

    def add(self, values: Operand) -> V:
        return self._value._updated(self._selection, "add", values)

    def multiply(self, values: Operand) -> V:
        return self._value._updated(self._selection, "mul", values)

    def min(self, values: Operand) -> V:
        return self._value._updated(self._selection, "min", values)

    def max(self, values: Operand) -> V:
        return self._value._updated(self._selection, "max", values)
