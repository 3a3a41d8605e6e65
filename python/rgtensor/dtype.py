"""Element types."""

from __future__ import annotations

import builtins
import enum
import functools
import math
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from . import _native
from .plain_data import is_python_data, numeric_array

__all__ = ["AddrSpace", "DType", "DTypeLike", "dtypes", "least_upper_dtype", "to_dtype"]

Number: TypeAlias = bool | int | float | complex


class AddrSpace(enum.Enum):
    """Where storage lives. Graphs name only device memory; the rest is the back ends' concern."""

    GLOBAL = enum.auto()
    LOCAL = enum.auto()
    REG = enum.auto()


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """One of the members of `dtypes`. Each exists once, so `is` compares them."""

    name: str
    kind: Literal["bool", "int", "uint", "float", "complex"]
    itemsize: int

    def __repr__(self) -> str:
        return f"dtypes.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return to_dtype, (self.name,)

    @property
    def bitsize(self) -> int:
        return 8 * self.itemsize

    @property
    def min(self) -> int | float:
        """The least value: `-inf` for floats."""
        return {"bool": False, "int": -(1 << (self.bitsize - 1)), "uint": 0}.get(self.kind, -math.inf)

    @property
    def max(self) -> int | float:
        """The greatest value: `inf` for floats."""
        top = (1 << self.bitsize) - 1
        return {"bool": True, "int": top >> 1, "uint": top}.get(self.kind, math.inf)


class dtypes:
    """Every dtype, under NumPy's name and C's."""

    bool = DType("bool", "bool", 1)
    int8 = char = DType("int8", "int", 1)
    int16 = short = DType("int16", "int", 2)
    int32 = int = default_int = DType("int32", "int", 4)
    int64 = long = DType("int64", "int", 8)
    uint8 = uchar = DType("uint8", "uint", 1)
    uint16 = ushort = DType("uint16", "uint", 2)
    uint32 = uint = DType("uint32", "uint", 4)
    uint64 = ulong = DType("uint64", "uint", 8)
    float16 = half = DType("float16", "float", 2)
    bfloat16 = DType("bfloat16", "float", 2)
    float32 = float = default_float = DType("float32", "float", 4)
    float64 = double = DType("float64", "float", 8)
    complex64 = DType("complex64", "complex", 8)
    complex128 = DType("complex128", "complex", 16)

    sints = (int8, int16, int32, int64)
    uints = (uint8, uint16, uint32, uint64)
    ints = uints + sints
    floats = (float16, bfloat16, float32, float64)
    complexes = (complex64, complex128)
    all = (*floats, *ints, bool, *complexes)

    @staticmethod
    def is_float(dtype: DType) -> builtins.bool:
        return dtype.kind == "float"

    @staticmethod
    def is_int(dtype: DType) -> builtins.bool:
        return dtype.kind in ("int", "uint")

    @staticmethod
    def is_unsigned(dtype: DType) -> builtins.bool:
        return dtype.kind == "uint"

    @staticmethod
    def is_bool(dtype: DType) -> builtins.bool:
        return dtype.kind == "bool"

    @staticmethod
    def is_complex(dtype: DType) -> builtins.bool:
        return dtype.kind == "complex"

    @staticmethod
    def finfo(dtype: DType) -> tuple[builtins.int, builtins.int]:
        """The bits in a float's exponent, and in its stored mantissa."""
        if dtype.kind != "float":
            raise ValueError(f"finfo: {dtype} is not a float type")
        return {"float16": (5, 10), "bfloat16": (8, 7), "float32": (8, 23), "float64": (11, 52)}[dtype.name]

    @staticmethod
    def from_py(value: object) -> DType:
        """The dtype that `Tensor(value)` has."""
        return inferred_dtype(value, numeric_array(value))


DTypeLike: TypeAlias = DType | str | np.dtype[Any] | type

_BY_NAME = {name: value for name, value in vars(dtypes).items() if isinstance(value, DType)}
_BY_NAME["complex"] = dtypes.complex64
_BY_KIND = {(dtype.kind, dtype.itemsize): dtype for dtype in (*dtypes.ints, dtypes.float32, dtypes.float64)}


def to_dtype(dtype: DTypeLike) -> DType:
    """From a dtype, its name, a NumPy dtype or a Python number type."""
    if isinstance(dtype, DType):
        return dtype
    if isinstance(dtype, np.dtype):
        return _from_numpy(dtype)
    if isinstance(dtype, type) and issubclass(dtype, np.generic):
        return _from_numpy(np.dtype(dtype))
    name = dtype.__name__ if isinstance(dtype, type) else dtype
    if not isinstance(name, str) or name.lower() not in _BY_NAME:
        raise TypeError(f"unknown dtype {dtype!r}: use one of {', '.join(known.name for known in dtypes.all)}")
    return _BY_NAME[name.lower()]


@functools.lru_cache(maxsize=64)
def _from_numpy(dtype: np.dtype[Any]) -> DType:
    return to_dtype(dtype.name)


@functools.cache
def to_numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype is dtypes.bfloat16:
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(dtype.name)


def inferred_dtype(data: object, array: np.ndarray[Any, Any]) -> DType:
    """For data that NumPy made this array of. Arrays keep their dtype, and Python's numbers take 32 bits."""
    if not is_python_data(data):
        return to_dtype(array.dtype)
    if array.dtype.kind == "O":
        raise OverflowError("an integer is too large for any dtype")
    if array.dtype == np.int64 and (array.size == 0 or (array.min() >= -(1 << 31) and array.max() < 1 << 31)):
        return dtypes.int32
    return {"d": dtypes.float32, "D": dtypes.complex64}.get(array.dtype.char) or to_dtype(array.dtype)


def least_upper_dtype(*operands: DType) -> DType:
    """The dtype of an operation on all of these."""
    return functools.reduce(_native.promote, operands)


def least_upper_float(dtype: DType) -> DType:
    """The dtype in which functions such as `exp` take this one."""
    return dtype if dtype.kind in ("float", "complex") else dtypes.float32


def sum_acc_dtype(dtype: DType) -> DType:
    """The dtype in which sums of this one accumulate."""
    return dtype if dtype.itemsize >= 4 else _BY_KIND["int" if dtype.kind == "bool" else dtype.kind, 4]


def of_kind(kind: Literal["int", "uint", "float"], itemsize: int) -> DType:
    return _BY_KIND[kind, itemsize]


def upper_bound(size: Any) -> int:
    """The most that a size can be, whatever values its variables take."""
    return _native.upper_bound(size) if isinstance(size, _native.Value) else int(size)


def index_dtype(size: int) -> DType:
    """The narrower of the two dtypes of positions that can count to `size`."""
    return dtypes.int64 if upper_bound(size) >= 1 << 31 else dtypes.int32
