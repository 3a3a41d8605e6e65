"""Questions about dtypes, shapes and devices, and conversion between dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _native
from ..tensor import Tensor
from .arrays import ArrayLike, ndarray, scalar
from .operands import array_of, as_tensor, checked, dtype_of, result


def _dtype_or_itself(x: Any) -> Any:
    return x.dtype if isinstance(x, ndarray) else dtype_of(x) if isinstance(x, Tensor) else x


def astype(
    x: ArrayLike,
    /,
    dtype: Any,
    *,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
    device: str | None = None,
) -> ndarray:
    """The elements converted. Floats are truncated to become integers, and complex numbers keep their real part."""
    wanted = checked(dtype)
    if copy and device is None and casting == "unsafe" and (done := _native.converted(x, wanted)) is not None:
        return done
    array = array_of(x)
    if casting != "unsafe" and not np.can_cast(array.dtype, dtype, casting):
        raise TypeError(f"astype: cannot cast {array.dtype} to {np.dtype(dtype)} with casting={casting!r}")
    is_here = device is None or _native.canonical_device(device) == array.device
    if not copy and is_here and isinstance(x, ndarray) and checked(array.dtype) is wanted:
        return x
    if is_here and (done := _native.converted(array, wanted)) is not None:
        return done[()] if isinstance(x, np.generic) else done
    converted = (tensor := as_tensor(array)).cast(wanted).to(device)
    converted = converted.clone() if converted is tensor else converted
    return result(converted) if isinstance(x, scalar | np.generic) else ndarray(converted)


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The dtype of an operation on these."""
    return np.result_type(*map(_dtype_or_itself, arrays_and_dtypes))


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    """Whether one dtype's values fit in another."""
    return np.can_cast(_dtype_or_itself(from_), to, casting)


def finfo(dtype: Any) -> Any:
    """The limits of a floating-point dtype, or of an array's."""
    return np.finfo(_dtype_or_itself(dtype))


def iinfo(dtype: Any, /) -> Any:
    """The limits of an integer dtype, or of an array's."""
    return np.iinfo(_dtype_or_itself(dtype))


def iscomplexobj(x: ArrayLike) -> bool:
    """Whether its dtype is complex."""
    return array_of(x).dtype.kind == "c"


def isrealobj(x: ArrayLike) -> bool:
    """Whether its dtype is not complex."""
    return not iscomplexobj(x)


def isscalar(element: Any) -> bool:
    """Whether it is a number or a scalar, and no array."""
    return isinstance(element, scalar) or np.isscalar(element)


def isfortran(a: ndarray) -> bool:
    """Whether it is in column-major order, and not in row-major order too."""
    return a.flags.f_contiguous and not a.flags.c_contiguous


def common_type(*arrays: ArrayLike) -> Any:
    """The inexact scalar type that holds them all."""
    return np.common_type(*(np.empty(0, array_of(x).dtype) for x in arrays))


def shares_memory(a: ArrayLike, b: ArrayLike, /) -> bool:
    """Whether a write to one can show in the other."""
    return bool(np.shares_memory(a, b)) if _are_readable(a, b) else _native.shares_writes(a.tensor, b.tensor)


def may_share_memory(a: ArrayLike, b: ArrayLike, /) -> bool:
    """As `shares_memory`, by the memory's bounds alone."""
    return bool(np.may_share_memory(a, b)) if _are_readable(a, b) else _native.shares_writes(a.tensor, b.tensor)


def _are_readable(a: ArrayLike, b: ArrayLike) -> bool:
    return not (isinstance(a, ndarray) and isinstance(b, ndarray)) or (_native.is_hosted(a) and _native.is_hosted(b))


def shape(a: ArrayLike) -> tuple[int, ...]:
    """The size of each axis."""
    return array_of(a).shape


def ndim(a: ArrayLike) -> int:
    """The number of axes."""
    return array_of(a).ndim


def size(a: ArrayLike, axis: int | None = None) -> int:
    """The number of elements, in all or along one axis."""
    return array_of(a).size if axis is None else shape(a)[axis]


class __array_namespace_info__:
    """The Array API's inspection functions."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return "CPU"

    def devices(self) -> tuple[str, ...]:
        from ..webgpu.adapters import adapters

        return ("CPU", *(_native.canonical_device(f"WEBGPU:{number}") for number in range(len(adapters()))))

    def default_dtypes(self, *, device: str | None = None) -> dict[str, Any]:
        _native.canonical_device(device)
        return dict(np.__array_namespace_info__().default_dtypes())

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, Any]:
        """Those that the device can compute with."""
        _native.canonical_device(device)
        return dict(np.__array_namespace_info__().dtypes(kind=kind))
