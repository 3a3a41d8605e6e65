"""Making arrays. They are float64 or int64, and on the CPU, unless told otherwise."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from .. import _native, sharing
from ..operations.arguments import one_of
from ..tensor import Tensor
from .arrays import PACKAGE, ArrayLike, ndarray
from .operands import array_of, arrays_of, as_tensor, checked, device_of, promoted, result
from .planning import planned

Device = str | None


def _check_order(order: str | None) -> None:
    """Memory's order shows only in speed, and new arrays are always row-major."""
    one_of("order", order, (None, "C", "F", "A", "K"))


def _at_once(a: ArrayLike, dtype: Any, copy: bool | None) -> ndarray | None:
    wanted = None if dtype is None else checked(dtype)
    if type(a) is not ndarray:
        return None if copy is False or isinstance(a, ndarray) else _native.array_from(a, wanted)
    if not copy and (wanted is None or wanted is checked(a.dtype)):
        return a
    return None if copy is False else _native.converted(a, wanted)


def asarray(
    a: ArrayLike, dtype: Any = None, order: str | None = None, *, device: Device = None, copy: bool | None = None
) -> ndarray:
    """`a` itself if it is one of these arrays with this dtype and device. A tensor is wrapped, and shares its writes.
    NumPy's data is copied unless `copy` is false, which shares it as `from_dlpack` does.

    >>> asarray([1, 2.5])
    array([1. , 2.5])
    """
    if order is not None:
        _check_order(order)
    stays_here = device is None or (device == "CPU" and not isinstance(a, ndarray))
    if stays_here and (done := _at_once(a, dtype, copy)) is not None:
        return done
    if isinstance(a, ndarray) and _native.is_hosted(a) and device == "CPU":
        return asarray(a, dtype, copy=copy)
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


asanyarray = asarray


def ascontiguousarray(a: ArrayLike, dtype: Any = None, *, device: Device = None, copy: bool | None = None) -> ndarray:
    """`asarray`, in row-major order."""
    x = asarray(a, dtype, device=device, copy=copy)
    return x if x.flags.c_contiguous or copy is False else x.copy()


def asfortranarray(a: ArrayLike, dtype: Any = None) -> ndarray:
    """`asarray`, in column-major order."""
    return ascontiguousarray(asarray(a, dtype).T).T


def asarray_chkfinite(a: ArrayLike, dtype: Any = None) -> ndarray:
    """`asarray`, for numbers that must be finite."""
    if not PACKAGE.isfinite(x := asarray(a, dtype)).all():
        raise ValueError("the array holds NaN or an infinity")
    return x


def require(a: ArrayLike, dtype: Any = None, requirements: Any = None) -> ndarray:
    """`asarray`, copied if need be to be row-major ("C"), column-major ("F"), writable ("W") or its own ("O")."""
    wanted, x = {name[0].upper() for name in requirements or ()}, asarray(a, dtype)
    x = x.copy() if "O" in wanted or ("W" in wanted and not x.flags.writeable) else x
    return asfortranarray(x) if "F" in wanted else ascontiguousarray(x) if "C" in wanted else x


def array(
    object: ArrayLike,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str = "K",
    subok: bool = False,
    ndmin: int = 0,
    device: Device = None,
) -> ndarray:
    """A copy.

    >>> array([[1, 2]], np.uint8)
    array([[1, 2]], dtype=uint8)
    """
    if device is not None or order != "K" or (made := _at_once(object, dtype, copy)) is None:
        made = asarray(object, dtype, order, device=device, copy=copy)
    return made.reshape((1,) * (ndmin - made.ndim) + made.shape) if ndmin and made.ndim < ndmin else made


def copy(a: ArrayLike, order: str = "K") -> ndarray:
    """A copy."""
    return array(a, order=order) if order != "K" or (done := _native.converted(a, None)) is None else done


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


def full(shape: Any, fill_value: ArrayLike, dtype: Any = None, order: str = "C", *, device: Device = None) -> ndarray:
    """With every element `fill_value`, whose dtype it has by default."""
    if order != "C":
        _check_order(order)
    if device in (None, "CPU") and isinstance(fill_value, int | float | complex | np.generic):
        wanted = checked(np.result_type(fill_value) if dtype is None else dtype)
        if (done := _native.filled(shape, wanted, fill_value)) is not None:
            return done
    if type(fill_value) in (bool, int, float, complex):
        value = Tensor.const(fill_value, checked(np.result_type(fill_value) if dtype is None else dtype))
    else:
        value = as_tensor(fill_value, dtype, device or "CPU")
    return ndarray(value._expand(_sizes(shape)).clone(device or value.device or "CPU"))


def zeros(shape: Any, dtype: Any = None, order: str = "C", *, device: Device = None) -> ndarray:
    """Zeros.

    >>> zeros(2)
    array([0., 0.])
    """
    if device is None and order == "C" and (done := _native.filled(shape, checked(dtype))) is not None:
        return done
    return full(shape, 0, checked(dtype), order, device=device)


def ones(shape: Any, dtype: Any = None, order: str = "C", *, device: Device = None) -> ndarray:
    """Ones.

    >>> ones((1, 2), int)
    array([[1, 1]])
    """
    return full(shape, 1, checked(dtype), order, device=device)


def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: Any = None,
    device: Device = None,
) -> ndarray:
    """`full`, with another array's shape, dtype and device by default."""
    if order != "K":
        _check_order(order)
    x = array_of(a)
    shape, dtype = x.shape if shape is None else shape, checked(x.dtype if dtype is None else dtype)
    if device is None and _native.is_hosted(x) and (done := _native.filled(shape, dtype, fill_value)) is not None:
        return done
    return full(shape, fill_value, dtype, device=device or device_of([x]))


def zeros_like(
    a: ArrayLike, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Device = None
) -> ndarray:
    """`full_like`, with zeros."""
    return full_like(a, 0, dtype, order, shape=shape, device=device)


def ones_like(
    a: ArrayLike, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Device = None
) -> ndarray:
    """`full_like`, with ones."""
    return full_like(a, 1, dtype, order, shape=shape, device=device)


# Zeros cost nothing until they are read.
empty, empty_like = zeros, zeros_like


def _range_at_once(start: Any, stop: Any, step: Any, dtype: Any) -> ndarray | None:
    start, stop = (0, start) if stop is None else (start, stop)
    ends = start, stop, step
    are_ints = type(start) is type(stop) is type(step) is int
    if are_ints and dtype is None and step > 0 and abs(start) + abs(stop) + step < 1 << 62:
        return _native.counted(start, step, len(range(start, stop, step)))
    if not (all(isinstance(end, int | float | np.signedinteger) and -(2**53) < end < 2**53 for end in ends) and step):
        return None
    if not any(isinstance(end, float) for end in ends):
        made = _native.counted(start, step, len(range(*ends)))
    elif (made := _native.counted(0, 1, min(max(math.ceil((stop - start) / step), 0), 1 << 62))) is not None:
        made = made * float(step) + float(start)
    if made is None or dtype is None:
        return made
    wanted = checked(dtype)
    fits = wanted.kind in ("float", "complex") or wanted.min <= min(start, stop) <= max(start, stop) <= wanted.max
    return asarray(made, wanted) if fits else None


def arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Device = None) -> ndarray:
    """From `start` up to, and without, `stop`.

    >>> arange(1, 2, 0.25)
    array([1.  , 1.25, 1.5 , 1.75])
    """
    step = 1 if step is None else step
    if device in (None, "CPU") and (done := _range_at_once(start, stop, step, dtype)) is not None:
        return done
    ends = [end.item() if isinstance(end, ndarray) else end for end in (start, stop, step)]
    natural = np.result_type(np.int64, *(end for end in ends if end is not None))
    wanted = checked(natural if dtype is None else dtype)
    # A device without float64 can still make a range of narrower floats.
    working = natural if natural.kind == "f" and not (device and wanted.kind == "float") else wanted
    return ndarray(Tensor.arange(ends[0], ends[1], ends[2], working).cast(wanted).clone(device or "CPU"))


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Device = None,
) -> Any:
    """`num` evenly spaced numbers along a new first axis, and their spacing if `retstep`."""
    if (num := operator.index(num)) < 0:
        raise ValueError(f"linspace: cannot make {num} numbers")
    are_plain = isinstance(start, int | float | np.integer) and isinstance(stop, int | float | np.integer)
    if are_plain and device in (None, "CPU") and dtype is None and (counts := _native.counted(0, 1, num)) is not None:
        half = (stop / 2 - start / 2) / max(num - endpoint, 1)
        made = 2 * (counts * half + start / 2)
        made[num - (endpoint and num > 1) :] = stop
        return (made, array_of(2 * half)[()]) if retstep else made
    first, last = promoted(start, stop, inexact=True)
    # In halves, since the ends may be further apart than a float can hold.
    half_step = (last._widened() / 2 - first._widened() / 2) / max(num - endpoint, 1)
    index, step = first._positions(num, half_step.ndim), (2 * half_step)._to(first.dtype)
    values = (2 * (index._to(half_step.dtype) * half_step + first._widened() / 2))._to(first.dtype)
    values = (index.eq(num - 1) & (endpoint and num > 1)).where(last, values)
    values = values.floor() if dtype is not None and checked(dtype).kind in ("int", "uint") else values
    made = PACKAGE.moveaxis(ndarray(as_tensor(values, dtype).clone(device)), 0, axis)
    return (made, result(step)) if retstep else made


def logspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, base: float = 10.0, dtype: Any = None
) -> ndarray:
    """`base` to evenly spaced powers."""
    powers = linspace(start, stop, num, endpoint)
    if np.ndim(base):
        # The bases broadcast with the ends, and never along the new axis.
        powers = powers[(slice(None), *(None,) * (np.ndim(base) + 1 - powers.ndim))]
    return asarray(base**powers, dtype)


def geomspace(start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, dtype: Any = None) -> ndarray:
    """`num` numbers, each a fixed multiple of the one before."""
    first, last = arrays_of(start, stop)
    if _native.is_hosted(first) and not (first.all() and last.all()):
        raise ValueError("geomspace: neither end can be 0")
    turn = PACKAGE.sign(first * 1.0)
    made = logspace(PACKAGE.log10(first / turn), PACKAGE.log10(last / turn), num, endpoint) * turn
    made[:1], made[num - (endpoint and num > 1) :] = first, last
    return asarray(made, dtype)


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, *, device: Device = None) -> ndarray:
    """Ones on the diagonal that is `k` above the main one."""
    width = N if M is None else M
    if device is None and (made := _native.filled((N, width), checked(dtype))) is not None:
        first, count = (k, min(N, width - k)) if k >= 0 else (-k * width, min(N + k, width))
        made.reshape(-1)[first :: width + 1][: max(count, 0)] = 1
        return made
    is_one = (Tensor._positions(width) - Tensor._positions(N, 1)).eq(k)
    return ndarray(is_one.cast(checked(dtype)).clone(device or "CPU"))


def identity(n: int, dtype: Any = None) -> ndarray:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def _as_matrix(m: ArrayLike) -> Tensor:
    x = as_tensor(m)
    return x._expand((len(x), len(x))) if x.ndim == 1 else x


@planned(1)
def tril(m: ArrayLike, k: int = 0) -> ndarray:
    """With zeros above the diagonal `k`."""
    return ndarray(_as_matrix(m).tril(k))


@planned(1)
def triu(m: ArrayLike, k: int = 0) -> ndarray:
    """With zeros below the diagonal `k`."""
    return ndarray(_as_matrix(m).triu(k))


def diag(v: ArrayLike, k: int = 0) -> ndarray:
    """The matrix with a vector on its diagonal `k`, or that diagonal of a matrix."""
    x = array_of(v)
    if x.ndim == 2:
        return copy(x.diagonal(k))
    is_short = x.ndim == 1 and _native.is_small(x)
    if is_short and (made := _native.filled((len(x) + abs(k),) * 2, checked(x.dtype))) is not None:
        made.reshape(-1)[max(k, -k * len(made)) :: len(made) + 1][: len(x)] = x
        return made
    before, after = max(k, 0), max(-k, 0)
    return ndarray(as_tensor(x).diag().pad([(after, before), (before, after)]))


def diagflat(v: ArrayLike, k: int = 0) -> ndarray:
    """`diag` of the flattened array."""
    return diag(array_of(v).ravel(), k)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> ndarray:
    """Ones on and below the diagonal `k`."""
    return asarray(arange(N if M is None else M) - k <= arange(N)[:, None], checked(dtype))


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> ndarray:
    """A column for each power of a vector, from `N - 1` down to 0."""
    if (points := array_of(x)).ndim != 1:
        raise ValueError(f"vander: the shape {points.shape} is not that of a vector")
    width = len(points) if N is None else N
    factors = ones((len(points), width), np.result_type(points.dtype, int), device=points.device)
    factors[:, 1:] = points[:, None]
    powers: ndarray = factors.cumprod(1)
    return powers if increasing else powers[:, ::-1].copy()


def meshgrid(*xi: ArrayLike, copy: bool = True, indexing: str = "xy", sparse: bool = False) -> tuple[ndarray, ...]:
    """For each vector, its value at every point of the grid that they span."""
    one_of("meshgrid: indexing", indexing, ("xy", "ij"))
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [x.reshape([x.size if at == axis else 1 for at in range(len(xi))]) for x, axis in zip(arrays_of(*xi), axes)]
    return tuple(line.copy() if copy else line for line in (lines if sparse else PACKAGE.broadcast_arrays(*lines)))
