"""Extending an array at its edges."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..operations.arguments import one_of
from ..tensor import Tensor
from . import reductions
from .arrays import ArrayLike, ndarray
from .creation import linspace
from .joining import concatenate, repeat
from .operands import as_tensor
from .picking import take
from .planning import planned
from .quantiles import median
from .views import flip

_STATISTICS: dict[str, Callable[..., Any]] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
    "median": median,
}
_MODES = ("constant", "empty", "edge", "wrap", "reflect", "symmetric", "linear_ramp", *_STATISTICS)


@planned(1)
def pad(
    array: ArrayLike, pad_width: Any, mode: str = "constant", *, constant_values: Any = None, end_values: Any = 0
) -> ndarray:
    """Extended at both ends of each axis, in any of NumPy's named modes."""
    one_of("pad: mode", mode, _MODES)
    if constant_values is not None and mode != "constant":
        raise ValueError(f"pad: constant_values is not for the mode {mode!r}")
    if mode != "linear_ramp" and (type(end_values) is not int or end_values):
        raise ValueError(f"pad: end_values is not for the mode {mode!r}")
    x = as_tensor(array)._new()
    widths = np.broadcast_to(pad_width, (x.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad: the widths {pad_width} must be integers, and not negative")
    values = np.broadcast_to(end_values if constant_values is None else constant_values, (x.ndim, 2)).tolist()
    for axis, ((before, after), (first, last)) in enumerate(zip(widths.tolist(), values)):
        size = x.shape[axis]
        index = x._positions(before + size + after) - before
        if mode in ("constant", "empty"):
            x, index = x._pad_axis(axis, before, after), index._reshape((-1,) + (1,) * (x.ndim - 1 - axis))
            if first or last:
                x = (index < 0).where(x.const(first, x.dtype), (index >= size).where(x.const(last, x.dtype), x))
        elif before or after:
            if not size:
                raise ValueError(f"pad: the mode {mode!r} cannot extend an empty axis")
            if mode == "linear_ramp" or mode in _STATISTICS:
                margins = [_margin(ndarray(x), axis, mode, *side) for side in [(0, before, first), (-1, after, last)]]
                x = as_tensor(concatenate([margins[0], ndarray(x), flip(margins[1], axis)], axis))
            else:
                x = x._take(axis, _folded(index, size, mode))
    return ndarray(x)


def _margin(x: ndarray, axis: int, mode: str, edge: int, width: int, end: Any) -> Any:
    """From the outside inwards."""
    if mode == "linear_ramp":
        return linspace(end, take(x, edge, axis), width, False, dtype=x.dtype, axis=axis)
    value = _STATISTICS[mode](x, axis, keepdims=True)
    return repeat((value.round() if x.dtype.kind in "iu" else value).astype(x.dtype), width, axis)


def _folded(index: Tensor, size: int, mode: str) -> Tensor:
    """For each position, which may lie outside the axis, the element that it shows."""
    if mode in ("edge", "wrap"):
        return index.clamp(0, size - 1) if mode == "edge" else index % size
    period = 2 * size if mode == "symmetric" else max(2 * size - 2, 1)
    return (index % period).minimum(period - (mode == "symmetric") - index % period)
