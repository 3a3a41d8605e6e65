"""Turns Python and NumPy data into arrays that can be uploaded."""

import math
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from .dtype import DType, inferred_dtype, is_python_data, to_numpy_dtype

Array: TypeAlias = npt.NDArray[Any]

_MAX_RANK = 64


def check_nesting(data: Any) -> int:
    """How deeply lists nest. NumPy visits every item before it allocates, and rows may repeat without end, so lists
    that can make no array are refused first."""
    sizes = []
    while isinstance(data, list | tuple | range):
        sizes.append(len(data))
        if len(sizes) > _MAX_RANK:
            raise ValueError(f"the lists nest more than {_MAX_RANK} deep, or contain themselves")
        data = data[0] if data else None
    if (count := math.prod(filter(None, sizes))) > 1 << 20:
        try:
            np.empty(count, np.bool_ if isinstance(data, bool) else np.float64)
        except (MemoryError, ValueError):
            raise MemoryError(f"cannot allocate an array for lists of shape {tuple(sizes)}") from None
    return len(sizes)


def to_array(data: object, dtype: DType | None) -> Array:
    """A row-major array in native byte order."""
    if isinstance(data, np.ma.MaskedArray):
        raise TypeError("a masked array's mask would be lost: pass array.filled(value)")
    if isinstance(data, bytes | bytearray):
        return np.frombuffer(data, np.uint8 if dtype is None else to_numpy_dtype(dtype))
    check_nesting(data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"cannot make a tensor from a ragged list: {error}") from None
    is_python = is_python_data(data)
    if array.dtype.kind == "O" and is_python and all(isinstance(item, int | float) for item in array.flat):
        if dtype is None:
            raise OverflowError("an integer is too large for any dtype")
    elif array.dtype.kind in "OSUMm":
        raise TypeError(f"cannot make a tensor from {type(data).__name__} data of NumPy's dtype {array.dtype}")
    if dtype is None:
        dtype = inferred_dtype(data, array)
    # Converted from the source, Python's integers are checked against the dtype's range and never rounded.
    source = data if is_python and dtype.kind in ("int", "uint") else array
    with np.errstate(over="ignore"):
        return np.asarray(source, to_numpy_dtype(dtype), order="C")


def as_bytes(array: Array) -> Array:
    """A row-major array's own memory."""
    return array.reshape(-1).view(np.uint8)
