"""Turns Python and NumPy data into arrays that can be uploaded."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from .dtype import DType, inferred_dtype, to_numpy_dtype
from .plain_data import bytes_as_arrays, is_python_data, numeric_array

Array: TypeAlias = npt.NDArray[Any]


class TracedData:
    """Stands for a NumPy array while jit traces a function."""

    def traced(self, dtype: DType | None, device: Any) -> Any:
        """A node that has the array's elements on each call."""
        raise NotImplementedError


def to_array(data: object, dtype: DType | None) -> Array:
    """A row-major array in native byte order."""
    if isinstance(data, bytes | bytearray) and dtype is not None:
        return np.frombuffer(data, to_numpy_dtype(dtype))
    data = bytes_as_arrays(data)
    array = numeric_array(data)
    if dtype is None:
        dtype = inferred_dtype(data, array)
    # Converted from the source, Python's integers are checked against the dtype's range and never rounded.
    source = data if is_python_data(data) and dtype.kind in ("int", "uint") else array
    with np.errstate(over="ignore"):
        return np.asarray(source, to_numpy_dtype(dtype), order="C")


def as_bytes(array: Array) -> Array:
    """A row-major array's own memory."""
    return array.reshape(-1).view(np.uint8)
