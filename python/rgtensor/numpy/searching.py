"""Sorting and searching. A result whose size depends on values is computed at once, so it cannot be jitted."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _native
from ..dtype import DType, dtypes
from ..operations.arguments import one_of
from ..tensor import Tensor
from .arrays import PACKAGE, ArrayLike, ndarray
from .operands import along, arrays_of, as_tensor, device_of, positions, promoted
from .ufuncs import Elementwise, common_dtype
from .views import moveaxis, ravel

# Every sort here is stable, so it meets what any of these asks for.
_SORT_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")
# A partition sorts instead if it has more pivots than this, or if its axis is no longer than that.
_MAX_PIVOTS = 8
_MAX_SORTED = 4096


def _partition_order(name: str, x: Tensor, kth: Any, axis: int, kind: str) -> Tensor:
    """Selects the pivots, and then sorts the elements' few ranks among those, which takes one pass."""
    one_of(f"{name}: kind", kind, ("introselect",))
    places, size = np.asarray(kth), x.shape[axis]
    if places.dtype.kind not in "iu" or places.ndim > 1:
        raise TypeError(f"{name}: kth must be an integer, or a sequence of them")
    if x.numel() and not np.all((-size <= places) & (places < size)):
        raise ValueError(f"{name}: kth {kth} is out of bounds for an axis of {size}")
    if dtypes.is_complex(x.dtype) or not x.numel() or places.size > _MAX_PIVOTS:
        return _order(x, axis)
    ordered, ranks = x.sort(axis)[0], x.const_like(0, dtypes.int32)
    for place in places.ravel().tolist():
        pivot = ordered._narrow(axis, place % size, place % size + 1)
        ranks = ranks + (x.isnan() | (x >= pivot)) + ((x.isnan() > pivot.isnan()) | (x > pivot))
    return ranks.argsort(axis)


def _order(x: Tensor, axis: int, descending: bool = False) -> Tensor:
    """Complex numbers go by their real parts, and then by their imaginary ones."""
    if not dtypes.is_complex(x.dtype):
        return x.argsort(axis, descending)
    minor = x.imag.argsort(axis, descending)
    return minor.gather(axis, x.real.gather(axis, minor).argsort(axis, descending))


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> ndarray:
    """The indices that sort an axis. Equal elements keep their order, and NaN counts as greatest."""
    one_of("argsort: kind", kind, _SORT_KINDS)
    if (done := _native.sorted(a, axis, bool(descending), True)) is not None:
        return done
    return positions(_order(*along(a, axis), descending))


def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> ndarray:
    """A copy in the order of `argsort`."""
    one_of("sort: kind", kind, _SORT_KINDS)
    if (done := _native.sorted(a, axis, bool(descending), False)) is not None:
        return done
    x, axis = along(a, axis)
    return ndarray(
        x.gather(axis, _order(x, axis, descending)) if dtypes.is_complex(x.dtype) else x.sort(axis, descending)[0]
    )


def sort_complex(a: ArrayLike) -> ndarray:
    """`sort`, as complex numbers."""
    ordered = sort(a)
    is_single = ordered.dtype == np.complex64 or (ordered.dtype.kind in "iu" and ordered.itemsize < 4)
    return ordered.astype(np.complex64 if is_single else np.complex128)  # type: ignore[no-any-return]


def lexsort(keys: Any, axis: int = -1) -> ndarray:
    """The indices that sort by the last key, with ties settled by the one before it, and so on."""
    if not (rows := [moveaxis(key, axis, -1) for key in arrays_of(*keys)]):
        raise TypeError("lexsort: there are no keys")
    order, take = argsort(rows[0]), PACKAGE.take_along_axis
    for key in rows[1:]:
        order = take(order, argsort(take(key, order)))
    return moveaxis(order, -1, axis)


def _is_short(a: ArrayLike, kth: Any, axis: int | None, kind: str) -> bool:
    """Whether a sort, which partitions at every place, would end before a selection was planned."""
    is_plain = _native.is_small(a) and type(kth) is int and kind == "introselect"
    if not is_plain or not (axis is None or -a.ndim <= axis < a.ndim):
        return False
    size = a.size if axis is None else a.shape[axis]
    return bool(-size <= kth < size and size <= _MAX_SORTED)


def argpartition(a: ArrayLike, kth: Any, axis: int | None = -1, kind: str = "introselect") -> ndarray:
    """Indices that put each `kth` element where a sort would, with none greater before it and none less after."""
    if _is_short(a, kth, axis, kind):
        return argsort(a, axis)
    x, axis = along(a, axis)
    return positions(_partition_order("argpartition", x, kth, axis, kind))


def partition(a: ArrayLike, kth: Any, axis: int | None = -1, kind: str = "introselect") -> ndarray:
    """A copy in the order of `argpartition`."""
    if _is_short(a, kth, axis, kind):
        return sort(a, axis)
    x, axis = along(a, axis)
    return ndarray(x.gather(axis, _partition_order("partition", x, kth, axis, kind)))


def count_below(ordered: Tensor, values: Tensor, inclusive: bool) -> Tensor:
    """For each value, how many elements of a sorted vector come before it, or with `inclusive`, not after it."""

    def is_before(at: Tensor) -> Tensor:
        probe = ordered._apply("gather", None, at)
        return (probe <= values) | values.isnan() if inclusive else ~((probe >= values) | probe.isnan())

    return values._bisected(len(ordered), is_before)


def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike = None) -> ndarray:
    """Where each value would go in a sorted vector, before its equals or after them."""
    one_of("searchsorted: side", side, ("left", "right"))
    if sorter is None and (done := _native.searched(a, v, side == "right")) is not None:
        return done
    ordered, values = promoted(as_tensor(a, None, device_of([v])), as_tensor(v, None, device_of([a])))
    if ordered.ndim != 1:
        raise ValueError(f"searchsorted: the shape {ordered.shape} is not that of a vector")
    ordered = ordered if sorter is None else ordered[as_tensor(sorter, None, ordered.device)]
    return positions(count_below(ordered, values, side == "right").to(ordered.device))


def argwhere(a: ArrayLike) -> ndarray:
    """A row of indices for each element that is not zero."""
    if (found := _native.nonzero(a)) is not None:
        return PACKAGE.stack(found, 1)  # type: ignore[no-any-return]
    return positions(as_tensor(a).nonzero())


def nonzero(a: ArrayLike) -> tuple[ndarray, ...]:
    """For each axis, the indices of the elements that are not zero."""
    if (done := _native.nonzero(a)) is not None:
        return done
    if not (found := argwhere(a)).shape[1]:
        raise ValueError("nonzero: an array with no axes has no indices")
    return tuple(found.T)


def flatnonzero(a: ArrayLike) -> ndarray:
    """`nonzero` of the flattened array."""
    return nonzero(ravel(a))[0]


def _choice_dtypes(kinds: tuple[Any, ...]) -> list[DType]:
    return [dtypes.bool, *[common_dtype(*kinds[1:])] * 3]


_where = Elementwise(3, Tensor.where, _choice_dtypes)


def where(condition: ArrayLike, /, *choices: ArrayLike) -> Any:
    """The first choice where the condition holds, and the second elsewhere. With no choices, `nonzero`."""
    if not choices:
        return nonzero(condition)
    if len(choices) != 2:
        raise ValueError("where: give both choices or neither")
    return _where(condition, *choices)
