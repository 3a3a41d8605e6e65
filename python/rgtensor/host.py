"""Turns Python and NumPy data into arrays that can be uploaded."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from .dtype import DType, to_dtype, to_numpy_dtype

Array: TypeAlias = npt.NDArray[Any]


def to_array(data: object, dtype: DType | None) -> Array:
    """A row-major array in native byte order. Arrays keep their dtype, and Python's numbers take 32 bits."""
    if isinstance(data, np.ma.MaskedArray):
        raise TypeError("a masked array's mask would be lost: pass array.filled(value)")
    if isinstance(data, bytes | bytearray):
        return np.frombuffer(data, np.uint8 if dtype is None else to_numpy_dtype(dtype))
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"cannot make a tensor from a ragged list: {error}") from None
    is_python = isinstance(data, list | tuple | range | int | float | complex) and not isinstance(data, np.generic)
    if array.dtype.kind == "O" and is_python and all(isinstance(item, int | float) for item in array.flat):
        if dtype is None:
            raise OverflowError("an integer is too large for any dtype")
    elif array.dtype.kind in "OSUMm":
        raise TypeError(f"cannot make a tensor from {type(data).__name__} data of NumPy's dtype {array.dtype}")
    if dtype is None:
        dtype = to_dtype(_default_for(array) if is_python else array.dtype)
    # Converted from the source, Python's integers are checked against the dtype's range and never rounded.
    source = data if is_python and dtype.kind in ("int", "uint") else array
    with np.errstate(over="ignore"):
        return np.asarray(source, to_numpy_dtype(dtype), order="C")


def _default_for(array: Array) -> Any:
    if array.dtype == np.int64 and (array.size == 0 or (array.min() >= -(1 << 31) and array.max() < 1 << 31)):
        return "int32"
    return {"d": "float32", "D": "complex64"}.get(array.dtype.char, array.dtype)


def as_bytes(array: Array) -> Array:
    """A row-major array's own memory."""
    return array.reshape(-1).view(np.uint8)
