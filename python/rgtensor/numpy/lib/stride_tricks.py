"""Views with any strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ... import _native
from ..arrays import ArrayLike, ndarray
from ..operands import array_of, as_tensor

__all__ = ["as_strided", "sliding_window_view"]


def as_strided(
    x: ArrayLike, shape: Sequence[int] | None = None, strides: Sequence[int] | None = None, writeable: bool = True
) -> ndarray:
    """A view from the array's first element, with strides in bytes. It may not reach outside the array's memory, and
    is read-only if it repeats elements."""
    array = array_of(x)
    sizes = list(array.shape if shape is None else shape)
    if strides is None:
        strides = (
            array.strides
            if shape is None
            else [math.prod(sizes[at + 1 :]) * array.itemsize for at in range(len(sizes))]
        )
    if any(stride % array.itemsize for stride in strides):
        raise ValueError(f"as_strided: the strides {tuple(strides)} do not step by whole elements of {array.dtype}")
    steps = [int(stride) // array.itemsize for stride in strides]
    if not _native.is_hosted(array):
        return ndarray(as_tensor(array).as_strided(sizes, steps))
    if (view := _native.restrided(array, sizes, steps, bool(writeable))) is None:
        raise ValueError(f"as_strided: the shape {tuple(sizes)} and strides {tuple(strides)} reach outside the array")
    return view


def sliding_window_view(x: ArrayLike, window_shape: Any, axis: Any = None) -> ndarray:
    """A read-only view of every window along these axes, or along all. The windows' own axes come last."""
    array, widths = array_of(x), np.atleast_1d(window_shape).tolist()
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim, allow_duplicate=True)
    if len(axes) != len(widths):
        raise ValueError(f"sliding_window_view: the window {window_shape} does not suit {len(axes)} axes")
    sizes, strides = list(array.shape), array.strides
    for at, width in zip(axes, widths):
        if not 0 <= width <= sizes[at]:
            raise ValueError(f"sliding_window_view: a window of {width} does not fit an axis of {sizes[at]}")
        sizes[at] -= width - 1
    return as_strided(array, sizes + widths, [*strides, *(strides[at] for at in axes)], False)
