"""Derivatives, integrals, interpolation and windows of sampled functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..dtype import dtypes
from .arrays import ArrayLike, ndarray
from .composed import i0
from .creation import arange, ones
from .elementwise import cos, sqrt
from .joining import concatenate
from .operands import array_of, as_tensor, axes_of, axis_of, on_axis, result, tensors
from .planning import planned
from .reductions import diff
from .searching import count_below, where
from .views import moveaxis, ravel


def _floats(a: ArrayLike) -> Any:
    return x if (x := array_of(a)).dtype.kind in "fc" else x.astype(float)


def _parabola_slope(f: Any, at: Any, before: Any, after: Any) -> Any:
    """Of the one through three samples that are these distances apart, `at` past the middle one."""
    rise, fall = (f[2] - f[1]) / after, (f[1] - f[0]) / before
    return (rise * before + fall * after + 2 * at * (rise - fall)) / (before + after)


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """Along the first axis."""
    if len(f) <= edge_order:
        raise ValueError(f"gradient: an axis of {len(f)} is too short for edges of order {edge_order}")
    ends: tuple[Any, Any]
    if np.ndim(spacing):
        if (points := _floats(spacing)).shape != f.shape[:1]:
            raise ValueError(f"gradient: coordinates of shape {points.shape} do not suit an axis of {len(f)}")
        steps = diff(points)[(..., *(None,) * (f.ndim - 1))]
        middle, ends = _parabola_slope((f[:-2], f[1:-1], f[2:]), 0, steps[:-1], steps[1:]), (steps[:2], steps[-2:])
    else:
        middle, ends = (f[2:] - f[:-2]) / (2 * spacing), (pair := (spacing, spacing), pair)
    if edge_order == 1:
        first, last = (f[1] - f[0]) / ends[0][0], (f[-1] - f[-2]) / ends[1][-1]
    else:
        first, last = _parabola_slope(f, -ends[0][0], *ends[0]), _parabola_slope(f[-3:], ends[1][1], *ends[1])
    return concatenate([array_of(first)[None], middle, array_of(last)[None]]).astype(f.dtype, copy=False)


def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Any = None, edge_order: int = 1) -> Any:
    """Central differences along each axis, given a spacing or the coordinates for it. Several axes give a tuple."""
    axes = axes_of(x := _floats(f), axis)
    spacings = varargs * len(axes) if len(varargs) == 1 and not np.ndim(varargs[0]) else varargs or (1.0,) * len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise TypeError(
            f"gradient: cannot take {len(varargs)} spacings for {len(axes)} axes, with edges of order {edge_order}"
        )
    found = [
        moveaxis(_slopes(moveaxis(x, at, 0), own, edge_order), 0, at) if at else _slopes(x, own, edge_order)
        for at, own in zip(axes, spacings)
    ]
    return found[0] if len(found) == 1 else tuple(found)


def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: float = 1.0, axis: int = -1) -> Any:
    """The integral along an axis, by straight lines between samples at `x`, or `dx` apart."""
    axis = axis_of(heights := array_of(y), axis)
    widths: Any = dx
    if x is not None:
        is_line = np.ndim(x) == 1
        widths = diff(x)[(..., *(None,) * (heights.ndim - 1 - axis))] if is_line else diff(x, axis=axis - heights.ndim)
    sums = heights[on_axis(axis, slice(1, None))] + heights[on_axis(axis, slice(-1))]
    return (widths * sums / 2.0).sum(axis - heights.ndim)


@planned(3)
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


def ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> ndarray:
    """`diff` of the flattened array, between two others."""
    steps = diff(ravel(ary))
    return concatenate(
        [ravel(x).astype(steps.dtype, casting="same_kind") for x in (to_begin, steps, to_end) if x is not None]
    )


def unwrap(p: ArrayLike, discont: float | None = None, axis: int = -1, *, period: float = 2 * math.pi) -> Any:
    """With whole periods added, so that no step along an axis is above `discont`, or half a period."""
    x = moveaxis(p, axis, -1)
    x = x.astype(np.result_type(x.dtype, period))
    steps, half = diff(x), period // 2 if x.dtype.kind in "iu" else period / 2
    least = (steps + half) % period - half
    least = where((least == -half) & (steps > 0) & (2 * half == period), half, least)
    x[..., 1:] += where(abs(steps) < (period / 2 if discont is None else discont), 0, least - steps).cumsum(-1)
    return moveaxis(x, -1, axis)


def _window(length: int, shape: Any) -> Any:
    """`shape` takes positions from -1 to 1."""
    return ones(max(length, 0)) if length < 2 else shape(arange(1 - length, length, 2) / (length - 1))


def bartlett(M: int) -> Any:
    """The triangular window."""
    return _window(M, lambda x: 1 - abs(x))


def hanning(M: int) -> Any:
    """Hann's window."""
    return _window(M, lambda x: 0.5 + 0.5 * cos(math.pi * x))


def hamming(M: int) -> Any:
    """Hamming's window."""
    return _window(M, lambda x: 0.54 + 0.46 * cos(math.pi * x))


def blackman(M: int) -> Any:
    """Blackman's window."""
    return _window(M, lambda x: 0.42 + 0.5 * cos(math.pi * x) + 0.08 * cos(2 * math.pi * x))


def kaiser(M: int, beta: float) -> Any:
    """Kaiser's window."""
    return _window(M, lambda x: i0(beta * sqrt(1 - x * x)) / i0(float(beta)))
