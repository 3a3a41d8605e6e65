"""Questions about dtypes, shapes and devices, and conversion between dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _native
from ..tensor import Tensor
from .arrays import ArrayLike, ndarray
from .operands import as_tensor, checked, dtype_of


def _dtype_or_itself(x: Any) -> Any:
    return x.dtype if isinstance(x, ndarray) else dtype_of(x) if isinstance(x, Tensor) else x


def astype(
    x: ArrayLike, dtype: Any, /, *, casting: Any = "unsafe", copy: bool = True, device: str | None = None
) -> ndarray:
    """The elements converted. Floats are truncated to become integers, and complex numbers keep their real part."""
    tensor = as_tensor(x)
    if casting != "unsafe" and not np.can_cast(dtype_of(tensor), dtype, casting):
        raise TypeError(f"astype: cannot cast {dtype_of(tensor)} to {np.dtype(dtype)} with casting={casting!r}")
    converted = tensor.cast(checked(dtype)).to(device)
    if converted is tensor and not copy and isinstance(x, ndarray):
        return x
    return (type(x) if isinstance(x, ndarray) else ndarray)(converted.clone() if converted is tensor else converted)


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The dtype of an operation on these."""
    return np.result_type(*map(_dtype_or_itself, arrays_and_dtypes))


def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> bool:
    """Whether one dtype's values fit in another."""
    return np.can_cast(_dtype_or_itself(from_), to, casting)


def finfo(dtype: Any, /) -> Any:
    """The limits of a floating-point dtype, or of an array's."""
    return np.finfo(_dtype_or_itself(dtype))


def iinfo(dtype: Any, /) -> Any:
    """The limits of an integer dtype, or of an array's."""
    return np.iinfo(_dtype_or_itself(dtype))


def iscomplexobj(x: ArrayLike) -> bool:
    """Whether its dtype is complex."""
    return as_tensor(x).dtype.kind == "complex"


def shape(a: ArrayLike) -> tuple[int, ...]:
    """The size of each axis."""
    return as_tensor(a).shape


def ndim(a: ArrayLike) -> int:
    """The number of axes."""
    return as_tensor(a).ndim


def size(a: ArrayLike, axis: int | None = None) -> int:
    """The number of elements, in all or along one axis."""
    return as_tensor(a).numel() if axis is None else shape(a)[axis]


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
