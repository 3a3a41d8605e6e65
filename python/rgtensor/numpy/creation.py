"""Making arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..tensor import Tensor
from .arrays import as_tensor, ndarray


def asarray(a: Any, dtype: Any = None, *, device: str | None = None) -> ndarray:
    """`a` itself if it is one of these arrays with this dtype and device. A tensor is wrapped, and shares its writes.

    >>> asarray([1, 2.5])
    array([1. , 2.5])
    """
    tensor = as_tensor(a, device or "CPU", dtype).to(device)
    return a if isinstance(a, ndarray) and tensor is a.tensor else ndarray(tensor)


def array(object: Any, dtype: Any = None, *, device: str | None = None) -> ndarray:
    """A copy.

    >>> array([[1, 2]], np.uint8)
    array([[1, 2]], dtype=uint8)
    """
    return asarray(object, dtype, device=device).copy()


def zeros(shape: Any, dtype: Any = None, *, device: str | None = None) -> ndarray:
    """Zeros, in float64 by default.

    >>> zeros(2)
    array([0., 0.])
    """
    return ndarray(Tensor.full(shape, 0, np.dtype(dtype), device or "CPU"))


def ones(shape: Any, dtype: Any = None, *, device: str | None = None) -> ndarray:
    """Ones, in float64 by default.

    >>> ones((1, 2), int)
    array([[1, 1]])
    """
    return ndarray(Tensor.full(shape, 1, np.dtype(dtype), device or "CPU"))


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None, *, device: str | None = None) -> ndarray:
    """From `start` up to, and without, `stop`, in int64 or float64 by default.

    >>> arange(1, 2, 0.25)
    array([1.  , 1.25, 1.5 , 1.75])
    """
    ends = [end.item() if isinstance(end, ndarray) else end for end in (start, stop, 1 if step is None else step)]
    natural = np.result_type(np.int64, *(end for end in ends if end is not None))
    values = Tensor.arange(
        ends[0], ends[1], ends[2], natural if natural.kind == "f" or dtype is None else np.dtype(dtype)
    )
    return ndarray(values.cast(np.dtype(natural if dtype is None else dtype)).to(device or "CPU"))
