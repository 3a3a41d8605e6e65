"""Weighted means, covariance and correlation."""

from __future__ import annotations

from typing import Any

import numpy as np

from .arrays import ArrayLike
from .creation import full_like
from .elementwise import maximum, sqrt
from .joining import concatenate
from .operands import arrays_of, axes_of, inexact, promoted, result, tensors
from .planning import planned
from .reductions import mean


def average(
    a: ArrayLike, axis: Any = None, weights: ArrayLike = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """The mean, with weights of the array's shape or for the one axis, and if `returned`, the weights' sum."""
    if weights is None:
        value = mean(a, axis, keepdims=keepdims)
        return (value, full_like(value, np.size(a) / max(value.size, 1))[()]) if returned else value
    both = _weighted(a, weights, axis, keepdims)
    return both if returned else both[0]


@planned(2)
def _weighted(a: ArrayLike, weights: ArrayLike, axis: Any, keepdims: bool) -> tuple[Any, Any]:
    x, w = tensors(a, weights)
    x, w = promoted(inexact(x), w)
    axes = axes_of(x, axis)
    if w.shape != x.shape:
        if len(axes) != 1 or w.shape != (x.shape[axes[0]],):
            raise ValueError(f"average: weights of shape {w.shape} do not suit axis {axis} of {x.shape}")
        w = w._reshape(w.shape + (1,) * (x.ndim - 1 - axes[0]))
    w = w._widened()._expand(x.shape)
    total = w.sum(axes, keepdims)
    return result(((x * w).sum(axes, keepdims) / total)._to(x.dtype)), result(total._to(x.dtype))


def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
) -> Any:
    """The covariances of variables, each of which is a row unless `rowvar` is false. The observations may have
    counts, `fweights`, and importances, `aweights`."""
    given = arrays_of(m) if y is None else arrays_of(m, y)
    if any(x.ndim > 2 for x in given):
        raise ValueError("cov: the data has more than two axes")
    rows = [x.reshape(1, -1) if x.ndim < 2 else x if rowvar else x.T for x in given]
    data = rows[0] if y is None else concatenate(rows)
    data = data.astype(complex if data.dtype.kind == "c" else float, copy=False)
    lost = (not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centred = data - data.mean(1, keepdims=True)
        freedom = max(data.shape[1] - lost, 0)
    else:
        _, counts, shares = arrays_of(data, *(1.0 if each is None else each for each in (fweights, aweights)))
        weights = counts * shares
        centred = data - average(data, 1, weights, keepdims=True)
        weighted = centred * weights
        freedom = maximum(weights.sum() - lost * (weights * shares).sum() / weights.sum(), 0)
    return (weighted @ (centred.T.conj() if data.dtype.kind == "c" else centred.T) / freedom).squeeze()[()]


def corrcoef(x: ArrayLike, y: ArrayLike = None, rowvar: bool = True) -> Any:
    """Pearson's correlations, for data as `cov` takes it."""
    covariances = cov(x, y, rowvar)
    if not covariances.ndim:
        return covariances / covariances
    spreads = sqrt(covariances.diagonal().real)
    ratios = covariances / spreads / spreads[:, None]
    return ratios.clip(-1, 1) if ratios.dtype.kind == "f" else ratios
