"""Sorting, searching and sets. A result whose size depends on values is computed at once, so it cannot be jitted."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..dtype import dtypes
from ..operations.arguments import one_of
from ..tensor import Tensor
from .arrays import ArrayLike, ndarray
from .operands import along, as_tensor, device_of, positions, promoted, result

# Every sort here is stable, so it meets what any of these asks for.
_SORT_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")
_MAX_PIVOTS = 8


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
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> ndarray:
    """The indices that sort an axis. Equal elements keep their order, and NaN counts as greatest."""
    one_of("argsort: kind", kind, _SORT_KINDS)
    return positions(_order(*along(a, axis), descending))


def sort(
    a: ArrayLike,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> ndarray:
    """A copy in the order of `argsort`."""
    one_of("sort: kind", kind, _SORT_KINDS)
    x, axis = along(a, axis)
    return ndarray(
        x.gather(axis, _order(x, axis, descending)) if dtypes.is_complex(x.dtype) else x.sort(axis, descending)[0]
    )


def argpartition(a: ArrayLike, kth: Any, axis: int | None = -1, kind: str = "introselect") -> ndarray:
    """Indices that put each `kth` element where a sort would, with none greater before it and none less after."""
    x, axis = along(a, axis)
    return positions(_partition_order("argpartition", x, kth, axis, kind))


def partition(a: ArrayLike, kth: Any, axis: int | None = -1, kind: str = "introselect") -> ndarray:
    """A copy in the order of `argpartition`."""
    x, axis = along(a, axis)
    return ndarray(x.gather(axis, _partition_order("partition", x, kth, axis, kind)))


def count_below(ordered: Tensor, values: Tensor, inclusive: bool) -> Tensor:
    """For each value, how many elements of a sorted vector come before it, or with `inclusive`, not after it."""

    def is_before(at: Tensor) -> Tensor:
        probe = ordered._apply("gather", None, at)
        return (probe <= values) | values.isnan() if inclusive else ~((probe >= values) | probe.isnan())

    return values._bisected(len(ordered), is_before)


def searchsorted(a: ArrayLike, v: ArrayLike, /, side: str = "left", sorter: ArrayLike = None) -> ndarray:
    """Where each value would go in a sorted vector, before its equals or after them."""
    one_of("searchsorted: side", side, ("left", "right"))
    ordered, values = promoted(as_tensor(a, None, device_of([v])), as_tensor(v, None, device_of([a])))
    if ordered.ndim != 1:
        raise ValueError(f"searchsorted: the shape {ordered.shape} is not that of a vector")
    ordered = ordered if sorter is None else ordered[as_tensor(sorter, None, ordered.device)]
    return positions(count_below(ordered, values, side == "right").to(ordered.device))


def argwhere(a: ArrayLike) -> ndarray:
    """A row of indices for each element that is not zero."""
    return positions(as_tensor(a).nonzero())


def nonzero(a: ArrayLike, /) -> tuple[ndarray, ...]:
    """For each axis, the indices of the elements that are not zero."""
    if not (found := argwhere(a)).shape[1]:
        raise ValueError("nonzero: an array with no axes has no indices")
    return tuple(found.T)


def flatnonzero(a: ArrayLike) -> ndarray:
    """`nonzero` of the flattened array."""
    return nonzero(as_tensor(a).reshape(-1))[0]


def where(condition: ArrayLike, /, *choices: ArrayLike) -> Any:
    """The first choice where the condition holds, and the second elsewhere. With no choices, `nonzero`."""
    if not choices:
        return nonzero(condition)
    if len(choices) != 2:
        raise ValueError("where: give both choices or neither")
    device = device_of([condition, *choices])
    return ndarray(as_tensor(condition, bool, device).where(*promoted(*choices, device=device)))


def isin(element: ArrayLike, test_elements: ArrayLike, /, *, invert: bool = False) -> ndarray:
    """Whether each element is one of the others."""
    values, known = promoted(element, test_elements)
    known = known.reshape(-1)
    if dtypes.is_complex(known.dtype) or len(known) <= 16:
        is_found = values.unsqueeze(-1).eq(known).any(-1)
    else:
        known = known.sort()[0]
        is_found = known._apply("gather", None, count_below(known, values, False).minimum(len(known) - 1)).eq(values)
    return result(~is_found if invert else is_found)


class UniqueAllResult(NamedTuple):
    values: ndarray
    indices: ndarray
    inverse_indices: ndarray
    counts: ndarray


class UniqueCountsResult(NamedTuple):
    values: ndarray
    counts: ndarray


class UniqueInverseResult(NamedTuple):
    values: ndarray
    inverse_indices: ndarray


def _unique(x: Tensor, equal_nan: bool) -> UniqueAllResult:
    flat = x.reshape(-1)
    order = _order(flat, 0)
    ordered, before, place = flat[order], flat[order.roll(1)], x._positions(len(flat))
    is_new = place.eq(0) | ordered.ne(before) & ~(ordered.isnan() & before.isnan() & equal_nan)
    starts = place.masked_select(is_new)
    ends = starts.cat(x.const(len(flat))._reshape([1]))[1:]
    inverse = order.const_like(0).at[order].set(is_new.cumsum() - 1)._reshape(x.shape)
    return UniqueAllResult(
        ndarray(ordered[starts]), *(ndarray(part.cast("int64")) for part in (order[starts], inverse, ends - starts))
    )


def unique_all(x: ArrayLike, /) -> UniqueAllResult:
    """The distinct values in order, where each first is, which of them each element is, and their counts."""
    return _unique(as_tensor(x), False)


def unique_counts(x: ArrayLike, /) -> UniqueCountsResult:
    """Those parts of `unique_all`."""
    found = unique_all(x)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: ArrayLike, /) -> UniqueInverseResult:
    """Those parts of `unique_all`."""
    found = unique_all(x)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: ArrayLike, /) -> ndarray:
    """The distinct values in order. Each NaN is distinct."""
    return unique_all(x).values


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    equal_nan: bool = True,
) -> Any:
    """The distinct values in order, and the other parts of `unique_all` that are asked for."""
    values, *rest = _unique(as_tensor(ar), equal_nan)
    asked = [part for part, is_asked in zip(rest, (return_index, return_inverse, return_counts)) if is_asked]
    return (values, *asked) if asked else values
