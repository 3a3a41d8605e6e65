"""Rearranging, joining and splitting. What NumPy gives as a view is one here too."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .. import _native
from ..operations.arguments import one_of
from ..tensor import Tensor
from .arrays import ArrayLike, ndarray
from .operands import along, as_tensor, axes_of, axis_of, promoted, result, tensors
from .searching import count_below


def reshape(a: ArrayLike, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> ndarray:
    """The same elements in another shape, of which one size may be -1."""
    one_of("reshape: order", order, ("C", "F"))
    sizes = [
        operator.index(size) if isinstance(size, ndarray) else size
        for size in (shape if np.iterable(shape) else [shape])
    ]
    if order == "F":
        return transpose(reshape(transpose(a), sizes[::-1], copy=copy))
    x = as_tensor(a)
    reshaped = x.reshape(sizes)
    if copy is False and not _native.shares_writes(x, reshaped):
        raise ValueError(f"reshape: this view of shape {x.shape} needs a copy to become {tuple(sizes)}")
    return ndarray(reshaped.clone() if copy else reshaped)


def ravel(a: ArrayLike, order: str = "C") -> ndarray:
    """The elements as a vector."""
    return reshape(a, -1, order)


def transpose(a: ArrayLike, /, axes: Sequence[int] | None = None) -> ndarray:
    """With its axes in this order, or in reverse."""
    x = as_tensor(a)
    return ndarray(x.permute(range(x.ndim)[::-1] if axes is None else axes_of(x, axes)))


permute_dims = transpose


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> ndarray:
    """With two axes exchanged."""
    x = as_tensor(a)
    return ndarray(x.transpose(axis_of(x, axis1), axis_of(x, axis2)))


def matrix_transpose(x: ArrayLike, /) -> ndarray:
    """With the last two axes exchanged."""
    return swapaxes(x, -1, -2)


def moveaxis(a: ArrayLike, source: Any, destination: Any) -> ndarray:
    """With some axes moved to new places, and the others in their order."""
    x = as_tensor(a)
    sources, destinations = axes_of(x, source), axes_of(x, destination)
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis: the axes {source} do not pair with the places {destination}")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources)):
        order.insert(place, axis)
    return ndarray(x.permute(order))


def expand_dims(a: ArrayLike, /, axis: Any) -> ndarray:
    """With axes of size 1 at these places of the result."""
    x = as_tensor(a)
    return ndarray(x._view(lambda: x._insert_axes(sorted(normalize_axis_tuple(axis, x.ndim + np.size(axis))))))


def squeeze(a: ArrayLike, /, axis: Any = None) -> ndarray:
    """Without these axes, or all those, of size 1."""
    x = as_tensor(a)
    dropped = [at for at in axes_of(x, axis) if axis is not None or x.shape[at] == 1]
    if any(x.shape[at] != 1 for at in dropped):
        raise ValueError(f"squeeze: the axes {axis} of {x.shape} are not all of size 1")
    return ndarray(x.reshape([size for at, size in enumerate(x.shape) if at not in dropped]))


def _with_rank(a: ArrayLike, rank: int) -> ndarray:
    x = as_tensor(a)
    return ndarray(x.reshape((1,) * (rank - x.ndim) + x.shape))


def atleast_1d(a: ArrayLike) -> ndarray:
    """With an axis, if it has none."""
    return _with_rank(a, 1)


def atleast_2d(a: ArrayLike) -> ndarray:
    """With leading axes of size 1, until it has two."""
    return _with_rank(a, 2)


def flip(m: ArrayLike, /, axis: Any = None) -> ndarray:
    """Reversed along these axes, or along all."""
    x = as_tensor(m)
    return ndarray(x.flip(axes_of(x, axis)))


def roll(a: ArrayLike, /, shift: Any, axis: Any = None) -> ndarray:
    """Shifted, with what leaves at one end entering at the other."""
    x = as_tensor(a)
    if axis is None:
        return ndarray(x.roll(int(np.sum(np.asarray(shift)))))
    shifts, axes = (each.ravel().tolist() for each in np.broadcast_arrays(shift, axis))
    return ndarray(x.roll(shifts, [axis_of(x, at) for at in axes]))


def broadcast_to(array: ArrayLike, /, shape: Any) -> ndarray:
    """A read-only view in a larger shape."""
    x = as_tensor(array)
    return ndarray(x._view(lambda: x._expand(list(shape) if np.iterable(shape) else [shape]), False))


def broadcast_arrays(*args: ArrayLike) -> tuple[ndarray, ...]:
    """Read-only views, all in one shape."""
    found = tensors(*args)
    return tuple(broadcast_to(x, np.broadcast_shapes(*(each.shape for each in found))) for x in found)


def _pieces(name: str, arrays: Any, dtype: Any) -> list[Tensor]:
    if not (pieces := tensors(*arrays)):
        raise ValueError(f"{name}: there are no arrays to join")
    return promoted(*pieces) if dtype is None else [as_tensor(piece, dtype) for piece in pieces]


def concatenate(arrays: Any, /, axis: int | None = 0, out: ndarray | None = None, *, dtype: Any = None) -> ndarray:
    """Joined along an axis that they have, or flattened and joined."""
    pieces, axes = zip(*(along(piece, axis) for piece in _pieces("concatenate", arrays, dtype)))
    return result(Tensor.cat(*pieces, dim=axes[0]), out)


concat = concatenate


def stack(arrays: Any, /, axis: int = 0, out: ndarray | None = None, *, dtype: Any = None) -> ndarray:
    """Joined along a new axis."""
    pieces = _pieces("stack", arrays, dtype)
    return result(Tensor.stack(*pieces, dim=axis_of(pieces[0], axis, 1)), out)


def vstack(tup: Any, *, dtype: Any = None) -> ndarray:
    """Joined as rows."""
    return concatenate([atleast_2d(piece) for piece in tensors(*tup)], dtype=dtype)


def hstack(tup: Any, *, dtype: Any = None) -> ndarray:
    """Joined along the second axis, or vectors along their only one."""
    pieces = [atleast_1d(piece) for piece in tensors(*tup)]
    return concatenate(pieces, int(any(piece.ndim > 1 for piece in pieces)), dtype=dtype)


def column_stack(tup: Any) -> ndarray:
    """Joined as columns."""
    return concatenate([piece.reshape(-1, 1) if piece.ndim < 2 else piece for piece in tensors(*tup)], 1)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> ndarray:
    """The two joined, flattened unless an axis is given."""
    return concatenate([arr, values], axis)


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[ndarray, ...]:
    """A view for each index of an axis."""
    moved = moveaxis(x, axis, 0)
    return tuple(moved[at, ...] for at in range(len(moved)))


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    """Views of the parts between these indices, or of this many parts of nearly one size."""
    x, axis = along(ary, axis)
    if np.ndim(indices_or_sections):
        cuts = np.asarray(indices_or_sections).tolist()
    elif (count := operator.index(indices_or_sections)) < 1:
        raise ValueError(f"cannot split an array into {count} parts")
    else:
        each, longer = divmod(x.shape[axis], count)
        cuts = [part * each + min(part, longer) for part in range(1, count)]
    return [ndarray(x[(slice(None),) * axis + (slice(*ends),)]) for ends in itertools.pairwise([0, *cuts, None])]


def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    """`array_split`, where a number of parts must divide the axis."""
    x, axis = along(ary, axis)
    if not np.ndim(indices_or_sections) and x.shape[axis] % max(operator.index(indices_or_sections), 1):
        raise ValueError(f"split: axis {axis} of {x.shape} has no {indices_or_sections} equal parts")
    return array_split(x, indices_or_sections, axis)


def tile(A: ArrayLike, reps: Any) -> ndarray:
    """The whole array repeated along each axis."""
    return ndarray(
        as_tensor(A).repeat(np.atleast_1d(reps).astype(int, casting="same_kind").tolist() if np.size(reps) else [])
    )


def repeat(a: ArrayLike, repeats: Any, /, axis: int | None = None) -> ndarray:
    """Each element repeated, in the flattened array unless an axis is given. An array of counts is computed at once."""
    x, axis = along(a, axis)
    if not np.ndim(repeats):
        return ndarray(x.repeat_interleave(operator.index(repeats), axis))
    counts = as_tensor(repeats, None, x.device)._expand([x.shape[axis]])
    if counts._is_inexact() or (counts < 0).any():
        raise ValueError("repeat: the counts must be integers, and not negative")
    ends = counts.cast("int64").cumsum()
    places = Tensor.arange(counts.cast("int64").sum().item(), dtype="int64")
    return ndarray(x._take(axis, count_below(ends, places, inclusive=True)))


def take(a: ArrayLike, indices: ArrayLike, /, axis: int | None = None) -> ndarray:
    """The elements at these indices of an axis, or of the flattened array."""
    x, axis = along(a, axis)
    return result(ndarray(x)[(slice(None),) * axis + (indices,)].tensor._new())


def take_along_axis(arr: ArrayLike, indices: ArrayLike, /, axis: int | None = -1) -> ndarray:
    """The elements at these indices of one axis. The other axes broadcast."""
    x, axis = along(arr, axis)
    index = as_tensor(indices, None, x.device)
    if index.ndim != x.ndim:
        raise ValueError(f"take_along_axis: indices of shape {index.shape} do not suit the shape {x.shape}")
    return ndarray(x[tuple(index if at == axis else x._positions_along(at) for at in range(x.ndim))])


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ndarray:
    """A diagonal of two axes, as a last axis. It is read-only."""
    x = as_tensor(a)
    line = x.diagonal(offset, axis_of(x, axis1), axis_of(x, axis2))
    return ndarray(line._view(lambda: line, False))


def pad(array: ArrayLike, pad_width: Any, mode: str = "constant", *, constant_values: Any = None) -> ndarray:
    """Extended at both ends of each axis, with the modes constant, edge, wrap, reflect and symmetric."""
    one_of("pad: mode", mode, ("constant", "edge", "wrap", "reflect", "symmetric"))
    if constant_values is not None and mode != "constant":
        raise ValueError(f"pad: constant_values is not for the mode {mode!r}")
    x = as_tensor(array)._new()
    widths = np.broadcast_to(pad_width, (x.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad: the widths {pad_width} must be integers, and not negative")
    values = np.broadcast_to(0 if constant_values is None else constant_values, (x.ndim, 2)).tolist()
    for axis, ((before, after), (first, last)) in enumerate(zip(widths.tolist(), values)):
        size = x.shape[axis]
        index = x._positions(before + size + after) - before
        if mode == "constant":
            x, index = x._pad_axis(axis, before, after), index._reshape((-1,) + (1,) * (x.ndim - 1 - axis))
            if first or last:
                x = (index < 0).where(x.const(first, x.dtype), (index >= size).where(x.const(last, x.dtype), x))
        elif before or after:
            if not size:
                raise ValueError(f"pad: the mode {mode!r} cannot extend an empty axis")
            x = x._take(axis, _folded(index, size, mode))
    return ndarray(x)


def _folded(index: Tensor, size: int, mode: str) -> Tensor:
    if mode in ("edge", "wrap"):
        return index.clamp(0, size - 1) if mode == "edge" else index % size
    period = 2 * size if mode == "symmetric" else max(2 * size - 2, 1)
    return (index % period).minimum(period - (mode == "symmetric") - index % period)
