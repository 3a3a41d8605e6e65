"""Counts of values in bins."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sized
from typing import Any

import numpy as np

from .. import _native
from ..dtype import dtypes
from ..operations.arguments import one_of
from .arrays import ArrayLike, ndarray
from .creation import asarray, linspace, zeros
from .operands import array_of, arrays_of, as_tensor
from .quantiles import percentile
from .reductions import diff
from .searching import searchsorted, where
from .views import ravel


def _tally(bins: ndarray, weights: ndarray | None, count: int) -> Any:
    """All bins must be in range."""
    if weights is not None and weights.shape != bins.shape:
        raise ValueError(f"weights of shape {weights.shape} do not match data of shape {bins.shape}")
    dtype = np.dtype(np.int64) if weights is None else weights.dtype
    # Weights are added one by one, and a float32 total would soon stop growing.
    wide = np.result_type(dtype, np.float64) if dtype.kind in "fc" else dtype
    if _native.is_hosted(bins):
        totals = zeros(count, wide)
        if _native.update_at(totals, bins, 1 if weights is None else weights, "add"):
            return totals.astype(dtype, copy=False)
    index = as_tensor(bins)
    amounts = index.const_like(1, dtypes.int64) if weights is None else as_tensor(weights, wide)
    return ndarray(amounts.segment_sum(index, count)).astype(dtype, copy=False)


def bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0) -> Any:
    """How often each integer occurs, or the sum of its weights. The greatest is computed at once."""
    bins = array_of(x)
    if bins.ndim != 1 or minlength < 0:
        raise ValueError(f"bincount: cannot count an array of shape {bins.shape} into at least {minlength} bins")
    if bins.dtype.kind in "fc" and bins.size:
        raise TypeError(f"bincount: cannot count {bins.dtype} values")
    bins = bins.astype(np.int64, copy=False)
    if bins.size and (least := bins.min()) < 0:
        raise ValueError(f"bincount: cannot count the negative number {least}")
    amounts = None if weights is None else asarray(weights, np.float64, device=bins.device)
    return _tally(bins, amounts, max(int(bins.max()) + 1 if bins.size else 0, minlength))


def _by_quartiles(x: Any) -> Any:
    return 2 * diff(percentile(x, [25, 75]))[0] * x.size ** (-1 / 3)


def _by_doubling(x: Any) -> Any:
    return (x.max() - x.min()) / (math.log2(x.size) + 1)


def _by_root(x: Any) -> Any:
    return (x.max() - x.min()) / math.sqrt(x.size)


# Each gives a bin's width.
_RULES: dict[str, Callable[[Any], Any]] = {
    "auto": lambda x: min(max(_by_quartiles(x), _by_root(x) / 2), _by_doubling(x)),
    "fd": _by_quartiles,
    "rice": lambda x: (x.max() - x.min()) / (2 * x.size ** (1 / 3)),
    "scott": lambda x: (24 * math.sqrt(math.pi) / x.size) ** (1 / 3) * x.std(),
    "sqrt": _by_root,
    "sturges": _by_doubling,
}


def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None) -> Any:
    """From their number, from the name of a rule for their width, or as they are given."""
    x = array_of(a)
    if np.ndim(bins):
        edges = asarray(bins, device=x.device, copy=True)
        is_known = not isinstance(bins, ndarray) or _native.is_hosted(bins)
        if edges.ndim != 1 or len(edges) < 2 or (is_known and (np.diff(np.asarray(bins, float)) < 0).any()):
            raise ValueError("histogram: the bins' edges must be a rising vector")
        return edges
    low, high = map(float, range if range is not None else (x.min(), x.max()) if x.size else (0, 1))
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"histogram: cannot make {bins} bins from {low} to {high}")
    if isinstance(bins, str):
        one_of("histogram: bins", bins, tuple(_RULES))
        inside = x[(x >= low) & (x <= high)].astype(float)
        width = float(_RULES[bins](inside)) if inside.size else 0
        bins = math.ceil((high - low) / (max(width, 1) if x.dtype.kind in "iu" else width)) if width else 1
    if operator.index(bins) < 1:
        raise ValueError(f"histogram: cannot make {bins} bins from {low} to {high}")
    spare = 0.5 * (low == high)
    edges = linspace(low - spare, high + spare, bins + 1, device=x.device)
    return edges.astype(x.dtype, copy=False) if x.dtype.kind == "f" else edges


def _counts(columns: list[Any], edges: list[Any], weights: ArrayLike, density: bool | None) -> Any:
    """Each axis has a bin before its first, and one after its last, for the values outside."""
    position: Any = None
    for column, own in zip(columns, edges):
        found = where(column == own[-1], len(own) - 1, searchsorted(own, column, "right"))
        position = found if position is None else position * (len(own) + 1) + found
    shape = [len(own) + 1 for own in edges]
    amounts = None if weights is None else arrays_of(position, weights)[1]
    counts = _tally(position, amounts, math.prod(shape)).reshape(shape)[(slice(1, -1),) * len(shape)].copy()
    if not density:
        return counts
    shares = counts / counts.sum()
    for axis, own in enumerate(edges):
        shares = shares / diff(own).astype(float)[(..., *(None,) * (len(edges) - 1 - axis))]
    return shares


def histogram(
    a: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: ArrayLike = None
) -> tuple[ndarray, ndarray]:
    """The count in each bin, and the bins' edges. Only the last bin has its upper edge."""
    edges = histogram_bin_edges(x := array_of(a), bins, range)
    return _counts([x if x.ndim else ravel(x)], [edges], weights, density), edges


def histogramdd(
    sample: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: ArrayLike = None
) -> tuple[Any, list[Any]]:
    """`histogram` of points, given as the rows of a matrix or as a list of coordinates."""
    if getattr(sample, "ndim", 0) == 2:
        columns = list(array_of(sample).T)
    else:
        columns = arrays_of(*sample) if np.ndim(sample[0]) else [array_of(sample)]
    each = bins if isinstance(bins, list | tuple) or np.ndim(bins) else [bins] * len(columns)
    extents = [None] * len(columns) if range is None else range
    edges = [histogram_bin_edges(*given) for given in zip(columns, each, extents, strict=True)]
    return _counts(columns, edges, weights, density).astype(float, copy=False), edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Any, ...]:
    """`histogramdd` of two coordinates, with each one's edges."""
    are_edges = isinstance(bins, Sized) and len(bins) > 2
    counts, edges = histogramdd([x, y], [bins, bins] if are_edges else bins, range, density, weights)
    return counts, *edges


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Any:
    """The bin of each value, between edges that rise or fall."""
    values, edges = arrays_of(x, bins)
    side = "left" if right else "right"
    if _native.is_hosted(edges):
        if not (edges[1:] < edges[:-1]).any():
            return searchsorted(edges, values, side)
        if (edges[1:] > edges[:-1]).any():
            raise ValueError("digitize: bins must be monotonically increasing or decreasing")
    return where(
        edges[-1] < edges[0], len(edges) - searchsorted(edges[::-1], values, side), searchsorted(edges, values, side)
    )
