"""Arrays with NumPy's names, defaults and promotion, computed lazily and fused. They live on the CPU unless told
otherwise.

>>> import rgtensor.numpy as rnp
>>> x = rnp.arange(5) - 2
>>> x[x > 0]
array([1, 2])
"""

from numpy import (
    bool_,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    newaxis,
    uint8,
    uint16,
    uint32,
    uint64,
)

from .arrays import ndarray
from .creation import arange, array, asarray, ones, zeros

__all__ = [
    "arange",
    "array",
    "asarray",
    "bool_",
    "complex64",
    "complex128",
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "ndarray",
    "newaxis",
    "ones",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "zeros",
]
