"""Distinct values. A result whose size depends on values is computed at once, so it cannot be jitted."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .arrays import ArrayLike, ndarray
from .creation import empty, full, ones
from .elementwise import isnan, minimum
from .joining import concatenate
from .operands import array_of, arrays_of
from .reductions import diff
from .searching import argsort, flatnonzero, lexsort, searchsorted, sort
from .views import moveaxis, ravel

# `isin` compares a large array with each of so few values, and does not search them.
_MAX_COMPARED = 16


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


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct values, or slices of an axis, in order. If asked, also where each first is, which of them each
    element is, and their counts."""
    x = array_of(ar)
    items = ravel(x) if axis is None else moveaxis(x, axis, 0)
    if items.ndim > 1:
        order: ndarray | None = lexsort(items.reshape(len(items), items.size // max(len(items), 1)).T[::-1])
    else:
        order = argsort(items) if return_index or return_inverse else None
    ordered, is_new = sort(items) if order is None else items[order], ones(len(items), bool, device=x.device)
    differs = ordered[1:] != ordered[:-1]
    if equal_nan and x.dtype.kind in "fc" and items.ndim == 1:
        differs &= ~(isnan(ordered[1:]) & isnan(ordered[:-1]))
    is_new[1:] = differs.any(tuple(range(1, items.ndim))) if items.ndim > 1 else differs
    starts = flatnonzero(is_new)
    parts = [ordered[starts] if axis is None else moveaxis(ordered[starts], 0, axis)]
    if order is not None and return_index:
        parts.append(order[starts])
    if order is not None and return_inverse:
        inverse = empty(len(items), np.intp, device=x.device)
        inverse[order] = is_new.cumsum() - 1
        parts.append(inverse.reshape(x.shape) if axis is None else inverse)
    if return_counts:
        parts.append(diff(concatenate([starts, full(1, len(items), device=x.device)])))
    return tuple(parts) if len(parts) > 1 else parts[0]


def unique_all(x: ArrayLike) -> UniqueAllResult:
    """The distinct values in order, where each first is, which of them each element is, and their counts."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: ArrayLike) -> UniqueCountsResult:
    """Those parts of `unique_all`."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: ArrayLike) -> UniqueInverseResult:
    """Those parts of `unique_all`."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: ArrayLike) -> Any:
    """The distinct values in order. Each NaN is distinct."""
    return unique(x, equal_nan=False)


def isin(element: ArrayLike, test_elements: ArrayLike, assume_unique: bool = False, invert: bool = False) -> Any:
    """Whether each element is one of the others."""
    values, known = arrays_of(element, test_elements)
    known = ravel(known)
    if "c" in (known.dtype.kind, values.dtype.kind) or len(known) <= (_MAX_COMPARED if values.size > 1000 else 0):
        is_found = (values[..., None] == known).any(-1)
    else:
        known = sort(known)
        # A search among int64 for uint64, or the reverse, would round both to floats.
        are_mixed = {known.dtype.kind, values.dtype.kind} == {"i", "u"}
        places = searchsorted(known, values.astype(known.dtype) if are_mixed else values)
        is_found = known[minimum(places, len(known) - 1)] == values
    return ~is_found if invert else is_found


def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Any:
    """The distinct values of either."""
    return unique(concatenate([ar1, ar2], None))


def intersect1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False) -> Any:
    """The distinct values of both, and if asked, where each first is in the two."""
    if not return_indices:
        return (values := unique(ar1))[isin(values, ar2)].astype(np.result_type(values.dtype, array_of(ar2).dtype))
    (first, own), (second, other) = unique(ar1, True), unique(ar2, True)
    is_common = isin(first, second)
    return intersect1d(first, second), own[is_common], other[isin(second, first)]


def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Any:
    """The distinct values of the first that the second lacks."""
    values = ravel(ar1) if assume_unique else unique(ar1)
    return values[isin(values, ar2, invert=True)]


def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Any:
    """The distinct values that only one has."""
    return sort(concatenate([setdiff1d(ar1, ar2), setdiff1d(ar2, ar1)]))
