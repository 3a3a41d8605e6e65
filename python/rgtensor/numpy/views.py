"""Other shapes and orders of the same elements. What NumPy gives as a view is one here too."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .. import _native
from ..operations.arguments import one_of
from .arrays import ArrayLike, ndarray, scalar
from .operands import array_of, arrays_of, as_tensor, axes_of, axis_of, on_axis


def _viewed(x: ndarray) -> Any:
    """The tensor, for a view to be made of. A copy would not do, even if another library can write it."""
    return x.tensor if _native.is_hosted(x) and not isinstance(x, scalar) else as_tensor(x)


def reshape(a: ArrayLike, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> ndarray:
    """The same elements in another shape, of which one size may be -1."""
    if order == "C" and (done := _native.reshaped(a, shape, copy is not False)) is not None:
        return done.copy() if copy else done
    one_of("reshape: order", order, ("C", "F"))
    sizes = [
        operator.index(size) if isinstance(size, ndarray) else size
        for size in (shape if np.iterable(shape) else [shape])
    ]
    if order == "F":
        return transpose(reshape(transpose(a), sizes[::-1], copy=copy))
    array = array_of(a)
    if (done := _native.reshaped(array, sizes, False)) is not None:
        return done.copy() if copy else done
    x = as_tensor(array)
    reshaped = x.reshape(sizes)
    if copy is False and not _native.shares_writes(x, reshaped):
        raise ValueError(f"reshape: this view of shape {x.shape} needs a copy to become {tuple(sizes)}")
    return ndarray(reshaped.clone() if copy else reshaped)


def ravel(a: ArrayLike, order: str = "C") -> ndarray:
    """The elements as a vector."""
    return reshape(a, -1, order)


def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> ndarray:
    """With its axes in this order, or in reverse."""
    if (done := _native.permuted(array := array_of(a), axes)) is not None:
        return done
    x = _viewed(array)
    return ndarray(x.permute(range(x.ndim)[::-1] if axes is None else axes_of(x, axes)))


permute_dims = transpose


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> ndarray:
    """With two axes exchanged."""
    x = array_of(a)
    order, first, second = list(range(x.ndim)), axis_of(x, axis1), axis_of(x, axis2)
    order[first], order[second] = second, first
    return transpose(x, order)


def matrix_transpose(x: ArrayLike, /) -> ndarray:
    """With the last two axes exchanged."""
    return swapaxes(x, -1, -2)


def moveaxis(a: ArrayLike, source: Any, destination: Any) -> ndarray:
    """With some axes moved to new places, and the others in their order."""
    x = array_of(a)
    sources, destinations = axes_of(x, source), axes_of(x, destination)
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis: the axes {source} do not pair with the places {destination}")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources)):
        order.insert(place, axis)
    return transpose(x, order)


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> ndarray:
    """With an axis moved to lie before the one at `start`."""
    x = array_of(a)
    axis, start = axis_of(x, axis), axis_of(x, start, 0 if start < 0 else 1)
    return moveaxis(x, axis, start - (axis < start))


def expand_dims(a: ArrayLike, axis: Any) -> ndarray:
    """With axes of size 1 at these places of the result."""
    x = array_of(a)
    rank = x.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    added = normalize_axis_tuple(axis, rank)
    return x[(*(None if at in added else slice(None) for at in range(rank)), ...)]


def squeeze(a: ArrayLike, axis: Any = None) -> ndarray:
    """Without these axes, or all those, of size 1."""
    shape = (x := array_of(a)).shape
    dropped = [at for at, size in enumerate(shape) if size == 1] if axis is None else axes_of(x, axis)
    if any(shape[at] != 1 for at in dropped):
        raise ValueError(f"squeeze: the axes {axis} of {shape} are not all of size 1")
    return reshape(x, [size for at, size in enumerate(shape) if at not in dropped])


def _each(arrays: list[ndarray]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def atleast_1d(a: ArrayLike, *others: ArrayLike) -> Any:
    """With an axis, if it has none. Several arrays give a tuple."""
    return _each([x if x.ndim else reshape(x, 1) for x in map(array_of, (a, *others))])


def atleast_2d(a: ArrayLike, *others: ArrayLike) -> Any:
    """With leading axes of size 1, until it has two."""
    return _each([x if x.ndim > 1 else reshape(x, (1, x.size)) for x in map(array_of, (a, *others))])


def atleast_3d(a: ArrayLike, *others: ArrayLike) -> Any:
    """`atleast_2d`, and then a last axis of size 1 if it has only two."""
    return _each([x if x.ndim > 2 else x[..., None] for x in map(atleast_2d, (a, *others))])


def flip(m: ArrayLike, axis: Any = None) -> ndarray:
    """Reversed along these axes, or along all."""
    if (x := array_of(m)).ndim == 1 and axis is None:
        return x[::-1]
    axes = axes_of(x, axis)
    return x[(*(slice(None, None, -1 if at in axes else 1) for at in range(x.ndim)), ...)]


def fliplr(m: ArrayLike) -> ndarray:
    """With its columns reversed."""
    return flip(m, 1)


def flipud(m: ArrayLike) -> ndarray:
    """With its rows reversed."""
    return flip(m, 0)


def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> ndarray:
    """Turned `k` times, from the first of the axes towards the second."""
    first, second = axes_of(x := array_of(m), axes)
    flipped = flip(x, [(), (second,), (first, second), (first,)][k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


def broadcast_to(array: ArrayLike, shape: Any) -> ndarray:
    """A read-only view in a larger shape."""
    if (done := _native.broadcast(x := array_of(array), shape)) is not None:
        return done
    sizes = list(shape) if np.iterable(shape) else [shape]
    tensor = _viewed(x)
    return ndarray(tensor._view(lambda: tensor._expand(sizes), False))


def broadcast_arrays(*args: ArrayLike) -> tuple[ndarray, ...]:
    """Read-only views, all in one shape."""
    found = arrays_of(*args)
    shape = np.broadcast_shapes(*(x.shape for x in found))
    return tuple(broadcast_to(x, shape) for x in found)


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ndarray:
    """A diagonal of two axes, as a last axis. It is read-only."""
    x = array_of(a)
    down, across = axis_of(x, axis1), axis_of(x, axis2)
    if down != across and _native.is_hosted(x):
        order = [*(at for at in range(x.ndim) if at not in (down, across)), down, across]
        part = transpose(x, order)[..., max(-offset, 0) :, max(offset, 0) :]
        shape, strides = part.shape, _native.layout_of(part)[0]  # type: ignore[index]
        line = _native.restrided(part, (*shape[:-2], min(shape[-2:])), (*strides[:-2], sum(strides[-2:])), False)
        if line is not None:
            return line
    copied = as_tensor(x).diagonal(offset, down, across)
    return ndarray(copied._view(lambda: copied, False))


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[ndarray, ...]:
    """A view for each index of an axis."""
    moved = moveaxis(x, axis, 0)
    return tuple(moved[at, ...] for at in range(len(moved)))


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    """Views of the parts between these indices, or of this many parts of nearly one size."""
    axis = axis_of(x := array_of(ary), axis)
    if np.ndim(indices_or_sections):
        cuts = np.asarray(indices_or_sections).tolist()
    elif (count := operator.index(indices_or_sections)) < 1:
        raise ValueError(f"cannot split an array into {count} parts")
    else:
        each, longer = divmod(x.shape[axis], count)
        cuts = [part * each + min(part, longer) for part in range(1, count)]
    return [x[on_axis(axis, slice(*ends))] for ends in itertools.pairwise([0, *cuts, None])]


def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    """`array_split`, where a number of parts must divide the axis."""
    axis = axis_of(x := array_of(ary), axis)
    if not np.ndim(indices_or_sections) and x.shape[axis] % max(operator.index(indices_or_sections), 1):
        raise ValueError(f"split: axis {axis} of {x.shape} has no {indices_or_sections} equal parts")
    return array_split(x, indices_or_sections, axis)


def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    """`split` of a matrix's rows."""
    return split(ary, indices_or_sections, axis_of(array_of(ary), 1) - 1)


def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    """`split` along the second axis, or a vector's only one."""
    return split(ary, indices_or_sections, int(np.ndim(ary) > 1))


def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    """`split` along the third axis."""
    return split(ary, indices_or_sections, 2)
