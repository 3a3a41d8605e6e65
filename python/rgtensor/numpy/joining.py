"""New arrays that join, repeat or shift others."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from .. import _native
from ..tensor import Tensor
from .arrays import ArrayLike, ndarray
from .creation import arange, zeros, zeros_like
from .elementwise import add
from .operands import array_of, arrays_of, as_tensor, axis_of, delivered, on_axis, promoted, tensors
from .searching import searchsorted
from .views import atleast_1d, atleast_2d, atleast_3d, broadcast_to, reshape


def _joined(name: str, arrays: Any, axis: int, dtype: Any) -> Any:
    if not (given := arrays_of(*arrays)):
        raise ValueError(f"{name}: there are no arrays to join")
    common = np.result_type(*(x.dtype for x in given)) if dtype is None else dtype
    alike = [x.astype(common, copy=False) for x in given]
    if (done := _native.joined(alike, axis, name == "stack")) is not None:
        return done
    pieces = promoted(*tensors(*alike))
    if name == "stack":
        return ndarray(Tensor.stack(*pieces, dim=axis_of(pieces[0], axis, 1)))
    return ndarray(Tensor.cat(*pieces, dim=axis_of(pieces[0], axis)))


def concatenate(arrays: Any, /, axis: int | None = 0, out: ndarray | None = None, *, dtype: Any = None) -> ndarray:
    """Joined along an axis that they have, or flattened and joined."""
    pieces = list(arrays) if axis is not None else [reshape(x, -1) for x in arrays_of(*arrays)]
    if dtype is not None or (made := _native.joined(pieces, axis or 0, False)) is None:
        made = _joined("concatenate", pieces, axis or 0, dtype)
    return made if out is None else delivered(made, out)


concat = concatenate


def stack(arrays: Any, axis: int = 0, out: ndarray | None = None, *, dtype: Any = None) -> ndarray:
    """Joined along a new axis."""
    pieces = list(arrays)
    if dtype is not None or (made := _native.joined(pieces, axis, True)) is None:
        made = _joined("stack", pieces, axis, dtype)
    return made if out is None else delivered(made, out)


def vstack(tup: Any, *, dtype: Any = None) -> ndarray:
    """Joined as rows."""
    return concatenate([x if x.ndim > 1 else atleast_2d(x) for x in arrays_of(*tup)], dtype=dtype)


row_stack = vstack


def hstack(tup: Any, *, dtype: Any = None) -> ndarray:
    """Joined along the second axis, or vectors along their only one."""
    pieces = [x if x.ndim else atleast_1d(x) for x in arrays_of(*tup)]
    return concatenate(pieces, int(bool(pieces) and pieces[0].ndim > 1), dtype=dtype)


def dstack(tup: Any) -> ndarray:
    """Joined along the third axis."""
    return concatenate([atleast_3d(x) for x in arrays_of(*tup)], 2)


def column_stack(tup: Any) -> ndarray:
    """Joined as columns."""
    return concatenate([reshape(x, (x.size, 1)) if x.ndim < 2 else x for x in arrays_of(*tup)], 1)


def block(arrays: Any) -> ndarray:
    """From nested lists of blocks. The innermost lists join along the last axis."""

    def depth_and_rank(item: Any) -> tuple[int, int]:
        if not isinstance(item, list):
            return 0, np.ndim(item)
        found = list(map(depth_and_rank, item))
        if len({depth for depth, _ in found}) != 1:
            raise ValueError("block: the lists must not be empty, and must all nest equally deep")
        return found[0][0] + 1, max(rank for _, rank in found)

    def joined(item: Any, depth: int) -> ndarray:
        if depth:
            return concatenate([joined(part, depth - 1) for part in item], -depth)
        return reshape(item, (1,) * (rank - np.ndim(item)) + np.shape(item))

    rank = max(measures := depth_and_rank(arrays))
    return joined(arrays, measures[0]) if measures[0] else array_of(arrays).copy()


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> ndarray:
    """The two joined, flattened unless an axis is given."""
    return concatenate([arr, values], axis)


def roll(a: ArrayLike, shift: Any, axis: Any = None) -> ndarray:
    """Shifted, with what leaves at one end entering at the other."""
    x = array_of(a)
    if axis is None:
        total = shift if type(shift) is int else int(np.sum(np.asarray(shift)))
        return reshape(roll(reshape(x, -1), total, 0), x.shape)
    if type(shift) is type(axis) is int:
        shifts, axes = [shift], [axis]
    else:
        shifts, axes = (each.ravel().tolist() for each in np.broadcast_arrays(shift, axis))
    if not (shifts and x.size and _native.is_hosted(x)):
        return ndarray(as_tensor(x).roll(shifts, [axis_of(x, at) for at in axes]))
    for by, at in zip(shifts, axes):
        before, cut = (slice(None),) * axis_of(x, at), -by % x.shape[at]
        x = concatenate((x[(*before, slice(cut, None))], x[(*before, slice(cut))]), at)
    return x


def tile(A: ArrayLike, reps: Any) -> ndarray:
    """The whole array repeated along each axis."""
    x, counts = array_of(A), [operator.index(count) for count in (reps if np.iterable(reps) else [reps])]
    if not _native.is_hosted(x):
        return ndarray(as_tensor(x).repeat(counts))
    pairs = list(zip([1] * (x.ndim - len(counts)) + counts, (1,) * (len(counts) - x.ndim) + x.shape))
    spread = broadcast_to(reshape(x, [n for _, size in pairs for n in (1, size)]), [n for pair in pairs for n in pair])
    return reshape(spread.copy(), [count * size for count, size in pairs])


def repeat(a: ArrayLike, repeats: Any, axis: int | None = None) -> ndarray:
    """Each element repeated, in the flattened array unless an axis is given. An array of counts is computed at once."""
    x = array_of(a) if axis is not None else reshape(a, -1)
    x = x if x.ndim else reshape(x, 1)
    axis, shape = axis_of(x, axis or 0), x.shape
    if type(repeats) is int or not np.ndim(repeats):
        if (count := operator.index(repeats)) < 0 or not _native.is_hosted(x):
            return ndarray(as_tensor(x).repeat_interleave(count, axis))
        spread = broadcast_to(x[on_axis(axis + 1, None)], (*shape[: axis + 1], count, *shape[axis + 1 :]))
        return reshape(spread.copy(), (*shape[:axis], count * shape[axis], *shape[axis + 1 :]))
    counts = broadcast_to(arrays_of(x, repeats)[1], shape[axis])
    if counts.size and (counts.dtype.kind in "fc" or (counts < 0).any()):
        raise ValueError("repeat: the counts must be integers, and not negative")
    ends = counts.astype(np.int64).cumsum()
    total = int(ends[-1]) if len(ends) else 0
    if not _native.is_hosted(ends):
        return x[on_axis(axis, searchsorted(ends, arange(total, device=x.device), "right"))]
    steps = zeros(total + 1, np.int64)
    add.at(steps, ends, 1)
    return x[on_axis(axis, steps[:-1].cumsum())]


def resize(a: ArrayLike, new_shape: Any) -> ndarray:
    """The elements, repeated or cut to fill a shape."""
    flat, count = reshape(a, -1), math.prod(np.atleast_1d(new_shape).tolist())
    if not flat.size or count <= 0:
        return zeros_like(flat, shape=new_shape)
    return reshape(tile(flat, -(-count // flat.size))[:count], new_shape)
