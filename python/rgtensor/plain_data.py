"""Checks numbers, nested lists and arrays before they become a tensor's elements."""

import math
from typing import Any

import numpy as np

# NumPy's limit.
_MAX_AXES = 64


def is_python_data(data: object) -> bool:
    return isinstance(data, list | tuple | range | int | float | complex) and not isinstance(data, np.generic)


def check_nesting(data: Any) -> int:
    """How deeply lists nest. NumPy visits every item before it allocates, and rows may repeat without end, so lists
    that can make no array are refused first."""
    sizes = []
    while isinstance(data, list | tuple | range):
        sizes.append(len(data))
        if len(sizes) > _MAX_AXES:
            raise ValueError(f"the lists nest more than {_MAX_AXES} deep, or contain themselves")
        data = data[0] if data else None
    if (count := math.prod(filter(None, sizes))) > 1 << 20:
        try:
            np.empty(count, np.bool_ if isinstance(data, bool) else np.float64)
        except (MemoryError, ValueError):
            raise MemoryError(f"cannot allocate an array for lists of shape {tuple(sizes)}") from None
    return len(sizes)


def bytes_as_arrays(data: object) -> object:
    """Nested lists of `bytes` as one array with a last axis for the bytes. Other data is returned as it is."""
    first = data
    for _ in range(_MAX_AXES):
        if not (isinstance(first, list | tuple) and first):
            break
        first = first[0]
    if first is data or not isinstance(first, bytes):
        return data
    check_nesting(data)
    items = np.array(data, object)
    if not all(isinstance(item, bytes | bytearray) and len(item) == len(first) for item in items.flat):
        raise ValueError(
            f"cannot make a tensor from a ragged list: each item must be {len(first)} bytes, as the first is"
        )
    return np.frombuffer(b"".join(items.flat), np.uint8).reshape(*items.shape, len(first))


def numeric_array(data: object) -> np.ndarray[Any, Any]:
    """With the dtype that NumPy infers. That is `object` only if a Python integer is too large for the others."""
    # The first test spares most programs the import of `numpy.ma`.
    if hasattr(type(data), "mask") and isinstance(data, np.ma.MaskedArray):
        raise TypeError("a masked array's mask would be lost: pass array.filled(value)")
    if isinstance(data, bytes | bytearray):
        return np.frombuffer(data, np.uint8)
    check_nesting(data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"cannot make a tensor from a ragged list: {error}") from None
    if array.dtype.kind == "O" and is_python_data(data) and all(isinstance(item, int | float) for item in array.flat):
        return array
    if array.dtype.kind in "OSUMm":
        raise TypeError(f"cannot make a tensor from {type(data).__name__} data of NumPy's dtype {array.dtype}")
    return array
