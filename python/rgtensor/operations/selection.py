"""Parses an index by NumPy's rules into a basic part, which only moves elements, and arrays of indices."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import _native
from ..dtype import dtypes, index_dtype
from ..host import TracedData
from ..plain_data import check_nesting
from .core import Core

# A longer step takes the same one element, and might overflow.
_MAX_STRIDE = 1 << 56
_VALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays are valid "
    "indices"
)
UNKNOWN_MASK = (
    "the mask has not been computed, so the result's shape is unknown; use x.masked_select(mask), x[mask.realize()] "
    "or rgtensor.numpy, and x.at[mask].add(v) in place of x[mask] += v"
)


@dataclass
class Selection:
    # For each axis of the indexed value.
    ranges: list[tuple[int, int]] = field(default_factory=list)
    flipped: list[int] = field(default_factory=list)
    steps: list[tuple[int, int, int, int]] = field(default_factory=list)
    # The shape after those, with the axes of `None` and without those of plain integers.
    shape: list[int] = field(default_factory=list)
    # Integer tensors with no axes, by their axis in `shape`.
    offsets: dict[int, Any] = field(default_factory=dict)
    # Index arrays of one shape, by their axis once the offsets' are gone, and where their own axes go in the result.
    arrays: dict[int, Any] = field(default_factory=dict)
    destination: int = 0
    # A mask that has not been computed, in place of arrays. Its axes start at `destination`.
    mask: Any = None

    def basic(self, x: Any) -> Any:
        x = x._apply("flip", self.flipped) if self.flipped else x
        x = x._apply("shrink", self.ranges)
        x = (x._apply("window", self.steps) if self.steps else x)._reshape(self.shape)
        if not self.offsets:
            return x
        return _to_front(x, list(self.offsets))._apply("gather", None, *self.offsets.values())

    def read(self, x: Any) -> Any:
        if self.mask is not None:
            raise IndexError(UNKNOWN_MASK)
        view = self.basic(x)
        if not self.arrays:
            return view
        gathered = _to_front(view, list(self.arrays))._apply("gather", None, *self.arrays.values())
        own = gathered.ndim - view.ndim + len(self.arrays)
        before = range(own, own + self.destination)
        return gathered._permute([*before, *range(own), *range(before.stop, gathered.ndim)])


def _to_front(x: Any, axes: list[int]) -> Any:
    return x._permute([*axes, *(axis for axis in range(x.ndim) if axis not in axes)])


def _normalised(item: Any) -> Any:
    """As None, an ellipsis, a slice, an int, an integer or bool array, or a tensor whose values are not known."""
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    if isinstance(item, Core):
        if item.dtype is dtypes.bool:
            return item.numpy() if _native.is_known(item) else item
        if dtypes.is_int(item.dtype):
            return item
    elif isinstance(item, bool | np.bool_ | np.ndarray | list | tuple | range):
        check_nesting(item)
        try:
            array: Any = item if isinstance(item, TracedData) else np.asarray(item)
        except ValueError:
            raise IndexError(
                "a list is one index array, and this one is ragged: use a tuple for several axes"
            ) from None
        if array.dtype.kind in "iu" and not array.ndim:
            return int(array)
        if array.dtype.kind in "biu":
            return array
        if not array.size and not isinstance(item, np.ndarray):
            return array.astype(np.intp)
    elif hasattr(item, "__index__"):
        return operator.index(item)
    raise IndexError(_VALID)


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray | Core) and item.dtype.name == "bool"


def _axes_used(item: Any) -> int:
    return 0 if item is None or item is Ellipsis else int(item.ndim) if _is_mask(item) else 1


def _out_of_bounds(index: object, axis: int, size: int) -> IndexError:
    subject = "index" if size == 0 else f"index {index}"
    return IndexError(f"{subject} is out of bounds for axis {axis} with size {size}")


def _bound(end: Any) -> Any:
    """A slice's bound. A tensor is read now, and an expression of variables stays one."""
    if end is None or (isinstance(end, Core) and end._uop is end):
        return end
    if isinstance(end, Core) and _native.is_traced(end):
        raise IndexError(
            "a slice's bounds must be known, and this one is a traced tensor: use x.dynamic_slice(starts, sizes) or "
            "x.dynamic_update_slice(update, starts), or pass an int or a bound Variable"
        )
    try:
        return operator.index(end)
    except TypeError:
        raise TypeError("slice indices must be integers or None or have an __index__ method") from None


def _slice_range(item: slice, size: Any) -> tuple[Any, Any, int]:
    """The start, end and step, on the flipped axis if the step is negative."""
    start, stop, step = _bound(item.start), _bound(item.stop), 1 if item.step is None else int(_bound(item.step))
    if step == 0:
        raise ValueError("slice step cannot be zero")

    def clamped(end: Any, default: Any) -> Any:
        if end is None:
            return default
        position = end + size if end < 0 else end
        position = position if step > 0 else size - 1 - position
        return 0 if position < 0 else size if position > size else position

    first, last = clamped(start, 0), clamped(stop, size)
    if first > last:
        return 0, 0, 1
    # Ending at the last element taken, slices that take as many differ only in their start.
    spare = (last - first - 1) % abs(step) if isinstance(last - first, int) and first < last else 0
    return first, last - spare if spare else last, step


def _check_mask(mask: Any, shape: tuple[int, ...], axis: int) -> None:
    for at, (size, own) in enumerate(zip(shape[axis:], mask.shape), axis):
        # As in NumPy, a known mask that is empty along an axis suits any size.
        if int(own) != int(size) and (own or isinstance(mask, Core)):
            raise IndexError(
                f"boolean index did not match indexed array along axis {at}; size of axis is {size} but "
                f"size of corresponding boolean axis is {own}"
            )


def select(x: Any, index: Any) -> Selection:
    items = [_normalised(item) for item in (index if isinstance(index, tuple) else (index,))]
    shape, used = x.shape, sum(map(_axes_used, items))
    ellipses = sum(item is Ellipsis for item in items)
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > len(shape):
        raise IndexError(f"too many indices for array: array is {len(shape)}-dimensional, but {used} were indexed")

    selection, arrays, masks = Selection(), [], []
    # Where each item that is not a slice, None or an ellipsis stands: among the items, and among the view's axes.
    advanced: list[tuple[int, int]] = []

    def keep_whole(count: int) -> None:
        for size in shape[len(selection.ranges) :][:count]:
            selection.ranges.append((0, size))
            selection.shape.append(size)

    for number, item in enumerate(items):
        axis, view_axis = len(selection.ranges), len(selection.shape) - len(selection.offsets)
        if item is None:
            selection.shape.append(1)
            continue
        if item is Ellipsis:
            keep_whole(len(shape) - used)
            continue
        if isinstance(item, slice):
            start, end, step = _slice_range(item, shape[axis])
            selection.ranges.append((start, end))
            length, stride = end - start, min(abs(step), _MAX_STRIDE)
            if step < 0:
                selection.flipped.append(axis)
            if stride > 1 and length > 0:
                selection.steps.append((axis, 1, stride, 1))
            selection.shape.append(length if stride == 1 else (length - 1) // stride + 1)
            continue
        advanced.append((number, view_axis))
        if isinstance(item, int):
            if not -shape[axis] <= item < shape[axis]:
                raise _out_of_bounds(item, axis, shape[axis])
            position = item + shape[axis] if item < 0 else item
            selection.ranges.append((position, position + 1))
        elif not _is_mask(item):
            if isinstance(item, Core) and not item.ndim:
                if shape[axis] == 0:
                    raise _out_of_bounds(item, axis, 0)
                selection.offsets[len(selection.shape)] = x._value(item)._wrapped(shape[axis])
            else:
                arrays.append((view_axis, axis, item))
            keep_whole(1)
        else:
            _check_mask(item, shape, axis)
            if isinstance(item, Core):
                masks.append(item)
            elif item.ndim:
                arrays += [(view_axis + at, axis + at, part) for at, part in enumerate(item.nonzero())]
            else:
                selection.shape.append(1)
                arrays.append((view_axis, axis, np.zeros(int(item), np.intp)))
            keep_whole(item.ndim)
    keep_whole(len(shape))

    if masks:
        if arrays or len(masks) > 1:
            raise IndexError(UNKNOWN_MASK)
        selection.mask = masks[0]
        selection.destination = next(view_axis for number, view_axis in advanced if items[number] is masks[0])
    elif arrays:
        is_adjacent = advanced[-1][0] - advanced[0][0] == len(advanced) - 1
        selection.destination = advanced[0][1] if is_adjacent else 0
        sizes = [size for axis, size in enumerate(selection.shape) if axis not in selection.offsets]
        selection.arrays = _broadcast_arrays(x, arrays, sizes)
    return selection


def _broadcast_arrays(x: Any, arrays: list[tuple[int, int, Any]], sizes: list[int]) -> dict[int, Any]:
    shapes = [item.shape for _, _, item in arrays]
    shape = []
    for aligned in zip(*((1,) * (max(map(len, shapes)) - len(own)) + own for own in shapes)):
        if len(stretched := set(aligned) - {1}) > 1:
            listed = " ".join(str(own).replace(" ", "") for own in shapes)
            raise IndexError(f"shape mismatch: indexing arrays could not be broadcast together with shapes {listed}")
        shape.append(stretched.pop() if stretched else 1)

    indices = {}
    for view_axis, axis, item in arrays:
        size = sizes[view_axis]
        if isinstance(item, Core):
            if size == 0 and 0 not in shape:
                raise _out_of_bounds(item, axis, 0)
        else:
            if 0 not in shape and (wrong := item[(item < -int(size)) | (item >= int(size))]).size:
                raise _out_of_bounds(wrong[0], axis, size)
            item = x._from_data(item, index_dtype(size), x.device)
        indices[view_axis] = x._value(item)._wrapped(size)._expand(shape)
    return indices
