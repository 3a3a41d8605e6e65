"""Making arrays. They are float64 or int64, and on the CPU, unless told otherwise."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .. import sharing
from ..operations.arguments import one_of
from ..tensor import Tensor
from .arrays import ArrayLike, ndarray
from .operands import as_tensor, checked, device_of, promoted, result, tensors

Device = str | None


def asarray(a: ArrayLike, /, dtype: Any = None, *, device: Device = None, copy: bool | None = None) -> ndarray:
    """`a` itself if it is one of these arrays with this dtype and device. A tensor is wrapped, and shares its writes.
    NumPy's data is copied unless `copy` is false, which shares it as `from_dlpack` does.

    >>> asarray([1, 2.5])
    array([1. , 2.5])
    """
    if copy is False and not isinstance(a, ndarray | Tensor):
        source = np.asarray(a, copy=False)
        checked(source.dtype)
        if (a := sharing.borrowed(Tensor, source)) is None:
            raise ValueError("asarray: unaligned, byte-swapped or repeated elements need a copy")
    own = a.tensor if isinstance(a, ndarray) else a
    tensor = as_tensor(a, dtype, device or "CPU").to(device)
    if copy is False and tensor is not own:
        raise ValueError("asarray: another dtype or device needs a copy")
    if copy and tensor is own:
        return ndarray(tensor.clone())
    return a if type(a) is ndarray and tensor is own else ndarray(tensor._new() if isinstance(a, ndarray) else tensor)


ascontiguousarray = asanyarray = asarray


def array(
    object: ArrayLike, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0, device: Device = None
) -> ndarray:
    """A copy.

    >>> array([[1, 2]], np.uint8)
    array([[1, 2]], dtype=uint8)
    """
    made = asarray(object, dtype, device=device, copy=copy)
    return made if made.ndim >= ndmin else ndarray(made.tensor.reshape((1,) * (ndmin - made.ndim) + made.shape))


def copy(a: ArrayLike) -> ndarray:
    """A copy."""
    return array(a)


def from_dlpack(x: Any, /, *, device: Device = None, copy: bool | None = None) -> ndarray:
    """An array over another library's host memory. That library's writes show here until this array is written."""
    if isinstance(x, ndarray | Tensor):
        if copy is False and as_tensor(x).to(device) is not as_tensor(x):
            raise BufferError(f"from_dlpack: the data can go from {x.device} to {device} only as a copy")
        return asarray(x, device=device, copy=copy)
    if not sharing.is_on_host(x) and device is None:
        raise BufferError("from_dlpack: only host memory can be shared; give a device, for the data to be copied to")
    # Another device's data can come only as a copy, which its own library makes.
    source = np.from_dlpack(x, copy=False if copy is False else None, device=None if sharing.is_on_host(x) else "cpu")
    shared = None if copy else sharing.borrowed(Tensor, source)
    if copy is False and (shared is None or shared.to(device) is not shared):
        raise BufferError("from_dlpack: this data can be taken only as a copy")
    return asarray(source if shared is None else shared, device=device)


def _sizes(shape: Any) -> tuple[Any, ...]:
    sizes = tuple(shape) if isinstance(shape, tuple | list) or np.ndim(shape) else (shape,)
    return tuple(operator.index(size) if isinstance(size, ndarray | np.integer) else size for size in sizes)


def full(shape: Any, fill_value: ArrayLike, dtype: Any = None, *, device: Device = None) -> ndarray:
    """With every element `fill_value`, whose dtype it has by default."""
    if type(fill_value) in (bool, int, float, complex):
        value = Tensor.const(fill_value, checked(np.result_type(fill_value) if dtype is None else dtype))
    else:
        value = as_tensor(fill_value, dtype, device or "CPU")
    return ndarray(value._expand(_sizes(shape)).clone(device or value.device or "CPU"))


def zeros(shape: Any, dtype: Any = None, *, device: Device = None) -> ndarray:
    """Zeros.

    >>> zeros(2)
    array([0., 0.])
    """
    return full(shape, 0, checked(dtype), device=device)


def ones(shape: Any, dtype: Any = None, *, device: Device = None) -> ndarray:
    """Ones.

    >>> ones((1, 2), int)
    array([[1, 1]])
    """
    return full(shape, 1, checked(dtype), device=device)


def full_like(
    a: ArrayLike, /, fill_value: ArrayLike, dtype: Any = None, *, shape: Any = None, device: Device = None
) -> ndarray:
    """`full`, with another array's shape, dtype and device by default."""
    x = as_tensor(a)
    return full(
        x.shape if shape is None else shape,
        fill_value,
        x.dtype if dtype is None else dtype,
        device=device or device_of([x]),
    )


def zeros_like(a: ArrayLike, /, dtype: Any = None, *, shape: Any = None, device: Device = None) -> ndarray:
    """`full_like`, with zeros."""
    return full_like(a, 0, dtype, shape=shape, device=device)


def ones_like(a: ArrayLike, /, dtype: Any = None, *, shape: Any = None, device: Device = None) -> ndarray:
    """`full_like`, with ones."""
    return full_like(a, 1, dtype, shape=shape, device=device)


# Zeros cost nothing until they are read.
empty, empty_like = zeros, zeros_like


def arange(start: Any, /, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Device = None) -> ndarray:
    """From `start` up to, and without, `stop`.

    >>> arange(1, 2, 0.25)
    array([1.  , 1.25, 1.5 , 1.75])
    """
    ends = [end.item() if isinstance(end, ndarray) else end for end in (start, stop, 1 if step is None else step)]
    natural = np.result_type(np.int64, *(end for end in ends if end is not None))
    wanted = checked(natural if dtype is None else dtype)
    # A device without float64 can still make a range of narrower floats.
    working = natural if natural.kind == "f" and not (device and wanted.kind == "float") else wanted
    return ndarray(Tensor.arange(ends[0], ends[1], ends[2], working).cast(wanted).clone(device or "CPU"))


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    /,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    *,
    device: Device = None,
) -> Any:
    """`num` evenly spaced numbers along a new first axis, and their spacing if `retstep`."""
    if (num := operator.index(num)) < 0:
        raise ValueError(f"linspace: cannot make {num} numbers")
    first, last = promoted(start, stop, inexact=True)
    # In halves, since the ends may be further apart than a float can hold.
    half_step = (last._widened() / 2 - first._widened() / 2) / max(num - endpoint, 1)
    index, step = first._positions(num, half_step.ndim), (2 * half_step)._to(first.dtype)
    values = (2 * (index._to(half_step.dtype) * half_step + first._widened() / 2))._to(first.dtype)
    values = (index.eq(num - 1) & (endpoint and num > 1)).where(last, values)
    values = values.floor() if dtype is not None and checked(dtype).kind in ("int", "uint") else values
    made = ndarray(as_tensor(values, dtype).clone(device))
    return (made, result(step)) if retstep else made


def logspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, base: float = 10.0, dtype: Any = None
) -> ndarray:
    """`base` to evenly spaced powers."""
    return asarray(base ** linspace(start, stop, num, endpoint), dtype)


def eye(N: int, M: int | None = None, /, k: int = 0, dtype: Any = None, *, device: Device = None) -> ndarray:
    """Ones on the diagonal that is `k` above the main one."""
    is_one = (Tensor._positions(N if M is None else M) - Tensor._positions(N, 1)).eq(k)
    return ndarray(is_one.cast(checked(dtype)).clone(device or "CPU"))


def identity(n: int, dtype: Any = None) -> ndarray:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def _as_matrix(m: ArrayLike) -> Tensor:
    x = as_tensor(m)
    return x._expand((len(x), len(x))) if x.ndim == 1 else x


def tril(m: ArrayLike, /, k: int = 0) -> ndarray:
    """With zeros above the diagonal `k`."""
    return ndarray(_as_matrix(m).tril(k))


def triu(m: ArrayLike, /, k: int = 0) -> ndarray:
    """With zeros below the diagonal `k`."""
    return ndarray(_as_matrix(m).triu(k))


def diag(v: ArrayLike, k: int = 0) -> ndarray:
    """The matrix with a vector on its diagonal `k`, or that diagonal of a matrix."""
    x = as_tensor(v)
    if x.ndim == 2:
        return ndarray(x.diagonal(k))
    before, after = max(k, 0), max(-k, 0)
    return ndarray(x.diag().pad([(after, before), (before, after)]))


def meshgrid(*xi: ArrayLike, indexing: str = "xy", sparse: bool = False) -> tuple[ndarray, ...]:
    """For each vector, its value at every point of the grid that they span."""
    one_of("meshgrid: indexing", indexing, ("xy", "ij"))
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [
        x._reshape([x.numel() if at == axis else 1 for at in range(len(xi))]) for x, axis in zip(tensors(*xi), axes)
    ]
    shape = np.broadcast_shapes(*(line.shape for line in lines))
    return tuple(ndarray(line if sparse else line._expand(shape)) for line in lines)
