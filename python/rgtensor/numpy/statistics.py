"""Histograms, quantiles, covariance and interpolation."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ..dtype import dtypes, least_upper_dtype
from ..operations.arguments import one_of
from ..tensor import Tensor
from .arrays import ArrayLike, ndarray
from .creation import linspace
from .operands import as_tensor, axes_of, inexact, promoted, result, tensors
from .searching import count_below


def _tally(bins: Tensor, weights: Tensor | None, count: int) -> Tensor:
    if weights is None:
        return bins.const_like(1, dtypes.int64).segment_sum(bins, count)
    if weights.shape != bins.shape:
        raise ValueError(f"weights of shape {weights.shape} do not match data of shape {bins.shape}")
    # Weights are added one by one, and a float32 total would soon stop growing.
    wide = least_upper_dtype(weights.dtype, dtypes.float64) if weights._is_inexact() else weights.dtype
    return weights._to(wide).segment_sum(bins, count)._to(weights.dtype)


def bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0) -> ndarray:
    """How often each integer occurs, or the sum of its weights. The greatest is computed at once."""
    bins = as_tensor(x)
    if bins.ndim != 1 or minlength < 0:
        raise ValueError(f"bincount: cannot count an array of shape {bins.shape} into at least {minlength} bins")
    if bins._is_inexact() and bins.numel():
        raise TypeError(f"bincount: cannot count {bins.dtype.name} values")
    bins = bins.cast("int64")
    least, greatest = bins.min().stack(bins.max()).tolist() if bins.numel() else (0, -1)
    if least < 0:
        raise ValueError(f"bincount: cannot count the negative number {least}")
    amounts = None if weights is None else as_tensor(weights, np.float64, bins.device)
    return ndarray(_tally(bins, amounts, max(greatest + 1, minlength)))


def _edges(x: Tensor, bins: Any, extent: Any) -> Tensor:
    if isinstance(bins, str):
        raise NotImplementedError(f"histogram: bins={bins!r} is not supported; give their number or their edges")
    if np.ndim(bins):
        edges = as_tensor(bins, None, x.device)._new()
        if edges.ndim != 1 or len(edges) < 2 or (not isinstance(bins, ndarray) and (edges[1:] < edges[:-1]).any()):
            raise ValueError("histogram: the bins' edges must be a rising vector")
        return edges
    low, high = map(float, extent or ((x.min(), x.max()) if x.numel() else (0, 1)))
    if operator.index(bins) < 1 or not -math.inf < low <= high < math.inf:
        raise ValueError(f"histogram: cannot make {bins} bins from {low} to {high}")
    spare = 0.5 * (low == high)
    made: ndarray = linspace(low - spare, high + spare, bins + 1, dtype=inexact(x).dtype, device=x._evaluation_device())
    return made.tensor


def histogram(
    a: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: ArrayLike = None
) -> tuple[ndarray, ndarray]:
    """The count in each bin, and the bins' edges. Only the last bin has its upper edge."""
    data = as_tensor(a)
    edges = _edges(data, bins, range)
    x, limits = promoted(data, edges)
    found = x.eq(limits[-1]).where(len(edges) - 2, count_below(limits, x, inclusive=True) - 1)
    counts = _tally(found, None if weights is None else as_tensor(weights, None, x.device), len(edges) - 1)
    if density:
        counts = inexact(counts) / (edges[1:] - edges[:-1]).cast("float64") / counts.sum()
    return ndarray(counts), ndarray(edges)


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> ndarray:
    """The bin of each value, between edges that rise or fall."""
    values, edges = promoted(*tensors(x, bins))
    falling = len(edges) - count_below(edges.flip(0), values, not right)
    return result((edges[-1] < edges[0]).where(falling, count_below(edges, values, not right)).cast("int64"))


def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: Any = None, right: Any = None, period: float | None = None
) -> ndarray:
    """The line through the points `(xp, fp)`, at `x`. `xp` must rise."""
    at, knots, heights = tensors(x, xp, fp)
    if knots.ndim != 1 or knots.shape != heights.shape or not len(knots):
        raise ValueError(
            f"interp: xp and fp, of shapes {knots.shape} and {heights.shape}, must be vectors of one length"
        )
    at, knots = at.cast("float64"), knots.cast("float64")
    heights = heights.cast("complex128" if dtypes.is_complex(heights.dtype) else "float64")
    if period is not None:
        if not (period := abs(period)):
            raise ValueError("interp: the period cannot be 0")
        at, (knots, order) = at % period, (knots % period).sort()
        knots, heights = (knots[-1:] - period).cat(knots, knots[:1] + period), heights[order[-1:].cat(order, order[:1])]
    low = (count_below(knots, at, inclusive=True) - 1).relu()
    high = (low + 1).minimum(len(knots) - 1)
    is_flat = at.eq(knots[low]) | low.eq(high) | heights[low].eq(heights[high])
    slope = is_flat.where(0, heights[high] - heights[low]) / is_flat.where(1, knots[high] - knots[low])
    line = heights[low] + is_flat.where(0, slope * (at - knots[low]))
    first, last = (
        heights[end] if given is None else as_tensor(given, heights.dtype, at.device)
        for end, given in [(0, left), (-1, right)]
    )
    return result(at.isnan().where(at, (at < knots[0]).where(first, (at > knots[-1]).where(last, line))))


_MAX_SELECTED = 8


def quantile(
    a: ArrayLike, q: ArrayLike, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> ndarray:
    """The values below which these shares of the data lie, between neighbours linearly."""
    one_of("quantile: method", method, ("linear",))
    x = inexact(a)
    shares, axes = as_tensor(q, np.float64, x.device), axes_of(x, axis)
    if not isinstance(q, ndarray) and not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
        raise ValueError(f"quantile: the shares {q} are not all between 0 and 1")
    kept = [at for at in range(x.ndim) if at not in axes]
    count = x._count("quantile", axes)
    rows = x._permute([*axes, *kept])._reshape([count, *(x.shape[at] for at in kept)])
    if not count:
        rows, count = rows.const(math.nan, x.dtype).to(x.device)._expand([1, *rows.shape[1:]]), 1
    ordered = rows.sort(0)[0]
    place = shares * (count - 1)
    if isinstance(q, ndarray) or not isinstance(count, int) or not 0 < np.size(q) <= _MAX_SELECTED:
        low, high = ordered[place.floor().cast("int64")], ordered[place.ceil().cast("int64")]
    else:
        # Places that are known beforehand are selected, and the rest is never sorted.
        known = np.asarray(q, np.float64).ravel() * (count - 1)
        low, high = (
            Tensor.stack(*(ordered[int(at)] for at in ends))._reshape(shares.shape + ordered.shape[1:])
            for ends in (np.floor(known), np.ceil(known))
        )
    part = (place - place.floor())._reshape(shares.shape + (1,) * len(kept))
    is_weak = type(q) in (int, float)
    value = low.lerp(high, part.cast(x._widened().dtype)).cast(x.dtype) if is_weak else low.lerp(high, part)
    value = (rows.isnan().any(0) | (part < 0) | (place > count - 1)._reshape(part.shape)).where(math.nan, value)
    return result(value._insert_axes([shares.ndim + at for at in sorted(axes)]) if keepdims else value)


def percentile(a: ArrayLike, q: ArrayLike, axis: Any = None, **keywords: Any) -> ndarray:
    """`quantile`, with shares out of 100."""
    return quantile(a, q / 100 if isinstance(q, int | float | ndarray) else np.asarray(q) / 100, axis, **keywords)


def median(a: ArrayLike, axis: Any = None, *, keepdims: bool = False) -> ndarray:
    """The middle value, or the mean of the middle two."""
    return quantile(a, 0.5, axis, keepdims=keepdims)


def average(a: ArrayLike, axis: Any = None, weights: ArrayLike = None, *, keepdims: bool = False) -> ndarray:
    """The mean, with weights of the array's shape or for the one axis."""
    x, w = promoted(a, 1 if weights is None else weights, inexact=True)
    axes = axes_of(x, axis)
    if weights is not None and w.shape != x.shape:
        if len(axes) != 1 or w.shape != (x.shape[axes[0]],):
            raise ValueError(f"average: weights of shape {w.shape} do not suit axis {axis} of {x.shape}")
        w = w._reshape(w.shape + (1,) * (x.ndim - 1 - axes[0]))
    w = w._widened()._expand(x.shape)
    return result(((x * w).sum(axes, keepdims) / w.sum(axes, keepdims))._to(x.dtype))


def cov(m: ArrayLike, y: ArrayLike = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> ndarray:
    """The covariances of variables, each of which is a row unless `rowvar` is false."""
    given = tensors(m) if y is None else tensors(m, y)
    if any(x.ndim > 2 for x in given):
        raise ValueError("cov: the data has more than two axes")
    data = Tensor.cat(*(x.reshape(1, -1) if x.ndim < 2 else x if rowvar else x.T for x in given))
    data = data.cast("complex128" if dtypes.is_complex(data.dtype) else "float64")
    centred = data - data.mean(1, True)
    freedom = max(data.shape[1] - ((not bias) if ddof is None else ddof), 0)
    return result((centred @ centred.T.conj() / freedom).squeeze()._new())


def corrcoef(x: ArrayLike, y: ArrayLike = None, rowvar: bool = True) -> ndarray:
    """Pearson's correlations, for data as `cov` takes it."""
    covariances = cov(x, y, rowvar).tensor
    if not covariances.ndim:
        return result(covariances / covariances)
    spreads = covariances.diagonal().real.sqrt()
    ratios = covariances / spreads / spreads[:, None]
    return ndarray(ratios.clamp(-1, 1) if ratios.is_floating_point() else ratios)
