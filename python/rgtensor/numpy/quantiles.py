"""Quantiles, percentiles and medians."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .. import _native
from ..operations.arguments import one_of
from ..tensor import Tensor
from .arrays import ArrayLike, ndarray
from .creation import arange, full
from .elementwise import ceil, clip, floor, isnan, maximum, rint
from .operands import array_of, arrays_of, as_tensor, axes_of, inexact, result
from .searching import sort, where
from .ufuncs import Elementwise, common_dtype
from .views import reshape

# For more shares than this, one sort is faster than a selection for each.
_MAX_SELECTED = 8


def _plotted(alpha: float, beta: float) -> Any:
    return lambda share, count: share * (count + 1 - alpha - beta) + (alpha - 1)


# The place among sorted elements that each method gives a share. The first five take whole elements.
_METHODS: dict[str, Any] = {
    "lower": lambda share, count: floor(share * (count - 1)),
    "higher": lambda share, count: ceil(share * (count - 1)),
    "nearest": lambda share, count: rint(share * (count - 1)),
    "inverted_cdf": lambda share, count: ceil(share * count) - 1,
    "closest_observation": lambda share, count: rint(share * count) - 1,
    "linear": lambda share, count: share * (count - 1),
    "midpoint": lambda share, count: (floor(share * (count - 1)) + ceil(share * (count - 1))) / 2,
    "averaged_inverted_cdf": lambda share, count: (ceil(share * count) - 1 + floor(share * count)) / 2,
    "interpolated_inverted_cdf": _plotted(0, 1),
    "hazen": _plotted(0.5, 0.5),
    "weibull": _plotted(0, 0),
    "median_unbiased": _plotted(1 / 3, 1 / 3),
    "normal_unbiased": _plotted(3 / 8, 3 / 8),
}
_WHOLE = list(_METHODS)[:5]


def _from_sorted(a: ArrayLike, q: ArrayLike, axis: Any, method: str, keepdims: bool, skips_nan: bool) -> ndarray:
    """`quantile`, by sorting all of the data."""
    one_of("quantile: method", method, tuple(_METHODS))
    x, shares = arrays_of(a, q)
    if _native.is_hosted(shares) and not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(f"quantile: the shares {q} are not all between 0 and 1")
    axes = axes_of(x, axis)
    kept = [size for at, size in enumerate(x.shape) if at not in axes]
    rows = x.transpose([*(at for at in range(x.ndim) if at not in axes), *axes])
    rows = sort(rows.reshape(math.prod(kept), math.prod(x.shape[at] for at in axes)))
    if not rows.shape[1]:
        rows = full((len(rows), 1), math.nan, np.result_type(x.dtype, 0.0), device=x.device)
    count = maximum((~isnan(rows)).sum(1), 1) if skips_nan else rows.shape[1]
    place = _METHODS[method](shares.reshape(-1, 1).astype(float, copy=False), count)
    place = place if method == "linear" else clip(place, 0, count - 1)
    below, lines = floor(place), arange(len(rows), device=x.device)
    value = rows[lines, below.astype(np.intp)]
    if method not in _WHOLE:
        low, high = (
            end if end.dtype.kind == "f" else end.astype(float)
            for end in (value, rows[lines, ceil(place).astype(np.intp)])
        )
        value = _between(low, high, place - below)
        value = value.astype(low.dtype, copy=False) if type(q) in (int, float) else value
    if x.dtype.kind == "f" and not skips_nan:
        value = where(isnan(rows[:, -1]), math.nan, value)
    shape = [1 if at in axes else size for at, size in enumerate(x.shape)] if keepdims else kept
    return reshape(value, (*shares.shape, *shape))[()]


_between = Elementwise(3, Tensor.lerp, lambda kinds: [common_dtype(*kinds)] * 4)


def quantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> ndarray:
    """The values below which these shares of the data lie, between neighbours as the method says."""
    if method != "linear" or _native.is_small(a := array_of(a)):
        return _from_sorted(a, q, axis, method, keepdims, False)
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


def _as_share(q: ArrayLike) -> Any:
    return q / 100 if isinstance(q, int | float | ndarray) else np.asarray(q) / 100


def percentile(a: ArrayLike, q: ArrayLike, axis: Any = None, **keywords: Any) -> ndarray:
    """`quantile`, with shares out of 100."""
    return quantile(a, _as_share(q), axis, **keywords)


def median(a: ArrayLike, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False) -> ndarray:
    """The middle value, or the mean of the middle two."""
    if axis is None and not keepdims and _native.is_small(a := array_of(a)) and a.dtype == np.float64:
        ordered = sort(a, None)
        low, high = ordered[(a.size - 1) // 2], ordered[a.size // 2]
        return ordered[-1] if math.isnan(ordered[-1]) else low if low == high else low / 2 + high / 2
    return quantile(a, 0.5, axis, keepdims=keepdims)


def nanquantile(a: ArrayLike, q: ArrayLike, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    """`quantile`, leaving NaN out."""
    return _from_sorted(a, q, axis, method, keepdims, True)


def nanpercentile(a: ArrayLike, q: ArrayLike, axis: Any = None, **keywords: Any) -> Any:
    """`percentile`, leaving NaN out."""
    return nanquantile(a, _as_share(q), axis, **keywords)


def nanmedian(a: ArrayLike, axis: Any = None, *, keepdims: bool = False) -> Any:
    """`median`, leaving NaN out."""
    return nanquantile(a, 0.5, axis, keepdims=keepdims)
