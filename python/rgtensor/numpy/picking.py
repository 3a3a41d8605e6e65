"""Reading, writing, removing and inserting elements by their indices, or by masks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..operations.arguments import one_of
from . import searching
from .arrays import ArrayLike, ndarray
from .creation import arange, asarray, empty
from .joining import concatenate, resize
from .operands import WEAK, array_of, arrays_of, axis_of, delivered, device_of, on_axis
from .searching import flatnonzero
from .views import broadcast_to, moveaxis, ravel


def _along(a: ArrayLike, axis: int | None) -> tuple[ndarray, int]:
    return (ravel(a), 0) if axis is None else (x := array_of(a), axis_of(x, axis))


def in_mode(indices: ArrayLike, size: int, mode: str) -> Any:
    """Indices as they are for the mode "raise", and else wrapped or clipped into an axis. Bools count as 0 and 1."""
    index: Any = np.asarray(indices) if isinstance(indices, bool | list | tuple) else indices
    if getattr(index, "dtype", None) == np.bool_ or (isinstance(index, np.ndarray) and not index.size):
        index = index.astype(np.intp)
    if mode == "raise":
        return index
    one_of("mode", mode, ("raise", "wrap", "clip"))
    if (index := array_of(index)).dtype.kind in "iu":
        index = index.astype(np.intp, copy=False)
    return index % size if mode == "wrap" else index.clip(0, size - 1)


def take(
    a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: ndarray | None = None, mode: str = "raise"
) -> Any:
    """The elements at these indices of an axis, or of the flattened array."""
    x, axis = _along(a, axis)
    index = in_mode(indices, x.shape[axis], mode)
    picked = x[on_axis(axis, index)]
    return delivered(picked if np.ndim(index) or not picked.ndim else picked.copy(), out)


def _along_index(name: str, x: ndarray, indices: ArrayLike, axis: int) -> tuple[Any, ...]:
    if (index := arrays_of(x, indices)[1]).ndim != x.ndim:
        raise ValueError(f"{name}: indices of shape {index.shape} do not suit the shape {x.shape}")
    if index.dtype.kind not in "iu":
        raise IndexError(f"{name}: indices must be integers, not {index.dtype}")
    return tuple(
        index if at == axis else arange(size, device=x.device)[(..., *(None,) * (x.ndim - 1 - at))]
        for at, size in enumerate(x.shape)
    )


def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Any:
    """The elements at these indices of one axis. The other axes broadcast."""
    x, axis = _along(arr, axis)
    return x[_along_index("take_along_axis", x, indices, axis)]


def put_along_axis(arr: ndarray, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Writes what `take_along_axis` would read."""
    if axis is None:
        arr.flat[indices] = values
    else:
        arr[_along_index("put_along_axis", arr, indices, axis_of(arr, axis))] = values


def put(a: ndarray, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    """Writes at these indices of the flattened array. Too few values are repeated."""
    a.flat[in_mode(np.ravel(ind), a.size, mode)] = v


def place(arr: ndarray, mask: ArrayLike, vals: ArrayLike) -> None:
    """Writes the values in turn where the mask is true."""
    if (places := flatnonzero(mask)).size and not np.size(vals):
        raise ValueError("place: there are no values to write")
    arr.flat[places] = vals


def putmask(a: ndarray, /, mask: ArrayLike, values: ArrayLike) -> None:
    """Where the mask is true, writes the value at the same position of the repeated values."""
    if np.size(values):
        copyto(
            a, resize(values, a.shape) if np.ndim(values) else values, "unsafe", asarray(mask, bool).reshape(a.shape)
        )


def copyto(dst: ndarray, src: ArrayLike, casting: Any = "same_kind", where: ArrayLike = True) -> None:
    """Writes a broadcast value, where a mask is true."""
    given = np.result_type(dst.dtype, src) if type(src) in WEAK else array_of(src).dtype
    if not np.can_cast(given, dst.dtype, casting):
        raise TypeError(f"cannot keep {given} values in an array of {dst.dtype} with casting={casting!r}")
    dst[...] = src if where is True else searching.where(where, asarray(src, dst.dtype, device=dst.device), dst)


def fill_diagonal(a: ndarray, val: ArrayLike) -> None:
    """Writes where all indices are equal."""
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"fill_diagonal: the shape {a.shape} has no diagonal")
    line = arange(min(a.shape), device=a.device)
    if np.size(val):
        a[(line,) * a.ndim] = resize(val, len(line)) if np.ndim(val) else val


def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None) -> Any:
    """The slices for which a vector is true."""
    return take(a, np.flatnonzero(condition), axis)


def extract(condition: ArrayLike, arr: ArrayLike) -> Any:
    """The elements for which an array is true."""
    return ravel(arr)[flatnonzero(condition)]


def choose(a: ArrayLike, choices: Sequence[ArrayLike], *, mode: str = "raise") -> Any:
    """For each element, that of the choice whose number it is."""
    index = array_of(in_mode(a, len(choices), mode))
    if index.dtype.kind not in "iu":
        raise TypeError(f"choose: indices must be integers, not {index.dtype}")
    if ((index < 0) | (index >= len(choices))).any():
        raise ValueError(f"choose: an index is not among the {len(choices)} choices")
    return select([index == number for number in range(len(choices))], choices, choices[0])


def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Any:
    """For each element, that of the first choice whose condition holds."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select: there must be one condition for each choice, and at least one")
    # Two of Python's numbers that met first would take a dtype of their own.
    values = [*choicelist, default]
    dtype = np.result_type(*(x if type(x) in WEAK else array_of(x).dtype for x in values))
    chosen = asarray(default, dtype, device=device_of([*condlist, *values]))
    for condition, choice in zip(condlist[::-1], choicelist[::-1]):
        chosen = searching.where(condition, choice, chosen)
    return chosen


def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Any:
    """A copy without the slices that an index, a slice or a mask picks."""
    x, axis = _along(arr, axis)
    if isinstance(obj, int | np.integer) and -x.shape[axis] <= obj < x.shape[axis]:
        at = obj % x.shape[axis]
        return concatenate([x[on_axis(axis, slice(at))], x[on_axis(axis, slice(at + 1, None))]], axis)
    is_kept = np.ones(x.shape[axis], bool)
    is_kept[obj if isinstance(obj, slice) else np.asarray(obj, None if np.size(obj) else np.intp)] = False
    return x[on_axis(axis, is_kept)]


def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Any:
    """A copy with values before these indices."""
    x, axis = _along(arr, axis)
    size, new = x.shape[axis], asarray(values, x.dtype, device=x.device)
    places = np.arange(*obj.indices(size)) if isinstance(obj, slice) else np.asarray(obj)
    places = np.flatnonzero(places) if places.dtype == bool else places
    if places.size and (places.dtype.kind not in "iu" or places.ndim > 1 or abs(places).max() > size):
        raise IndexError(f"insert: {obj} is not among the places of an axis of size {size}")
    places = np.where(places < 0, places + size, places).astype(np.intp)
    if places.size == 1:
        new = new.reshape((1,) * (x.ndim - new.ndim) + new.shape)
        new = new if places.ndim else moveaxis(new, 0, axis)
        new = broadcast_to(
            new, [own if at == axis else whole for at, (own, whole) in enumerate(zip(new.shape, x.shape))]
        )
        return concatenate(
            [x[on_axis(axis, slice(places.item()))], new, x[on_axis(axis, slice(places.item(), None))]], axis
        )
    places[np.argsort(places, stable=True)] += np.arange(len(places))
    made = empty((*x.shape[:axis], size + len(places), *x.shape[axis + 1 :]), x.dtype, device=x.device)
    made[on_axis(axis, places)], made[on_axis(axis, np.delete(np.arange(size + len(places)), places))] = new, x
    return made


def trim_zeros(filt: ArrayLike, trim: str = "fb") -> Any:
    """Without the zeros at the front ("f"), or the back ("b"), of each axis."""
    x, sides = array_of(filt), trim.lower()
    one_of("trim_zeros: trim", sides, ("fb", "bf", "f", "b"))
    if not (places := x.nonzero())[0].size:
        return x[(slice(0),) * x.ndim]
    return x[tuple(slice(at.min() if "f" in sides else 0, at.max() + 1 if "b" in sides else None) for at in places)]
