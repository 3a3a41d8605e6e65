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
from .helpers.settings import DEFAULT_FLOAT, DEFAULT_INT, ContextVar
from .plain_data import is_python_data, numeric_array

__all__ = [
    "DTYPES_DICT",
    "AddrSpace",
    "ConstType",
    "DType",
    "DTypeLike",
    "dtypes",
    "least_upper_dtype",
    "least_upper_float",
    "sum_acc_dtype",
    "to_dtype",
]

Number: TypeAlias = bool | int | float | complex
ConstType: TypeAlias = Number


_ORDER = (
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)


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

    def __lt__(self, other: DType) -> bool:
        """By kind and then by size, so that `max` of several is the widest."""
        return _ORDER.index(self.name) < _ORDER.index(other.name)

    @property
    def fmt(self) -> str | None:
        """Its character in `struct`, if it has one."""
        return dict(zip(_ORDER, [*"?bBhHiIqQe", None, *"fd"])).get(self.name)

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


class _Default:
    """The dtype that a setting names."""

    def __init__(self, setting: ContextVar[Any], *choices: DType) -> None:
        self.setting, self.choices = setting, choices

    def __get__(self, *_: object) -> DType:
        value = self.setting.value
        dtype = DTYPES_DICT.get(value.lower()) if isinstance(value, str) else to_dtype(value)
        if dtype is None or dtype not in self.choices:
            raise ValueError(f"{self.setting.key}={value}: use one of {', '.join(each.name for each in self.choices)}")
        return dtype


class _WithDefaults(type):
    def __setattr__(cls, name: str, value: Any) -> None:
        if isinstance(default := vars(cls).get(name), _Default):
            default.setting.value = to_dtype(value).name
        else:
            super().__setattr__(name, value)


class dtypes(metaclass=_WithDefaults):
    """Every dtype, under NumPy's name and C's. `default_float` and `default_int` are the settings of those names."""

    bool = DType("bool", "bool", 1)
    int8 = char = DType("int8", "int", 1)
    int16 = short = DType("int16", "int", 2)
    int32 = int = DType("int32", "int", 4)
    int64 = long = DType("int64", "int", 8)
    uint8 = uchar = DType("uint8", "uint", 1)
    uint16 = ushort = DType("uint16", "uint", 2)
    uint32 = uint = DType("uint32", "uint", 4)
    uint64 = ulong = DType("uint64", "uint", 8)
    float16 = half = DType("float16", "float", 2)
    bfloat16 = DType("bfloat16", "float", 2)
    float32 = float = DType("float32", "float", 4)
    float64 = double = DType("float64", "float", 8)
    complex64 = DType("complex64", "complex", 8)
    complex128 = DType("complex128", "complex", 16)

    sints = (int8, int16, int32, int64)
    uints = (uint8, uint16, uint32, uint64)
    ints = uints + sints
    floats = (float16, bfloat16, float32, float64)
    complexes = (complex64, complex128)
    all = (*floats, *ints, bool, *complexes)

    default_float = _Default(DEFAULT_FLOAT, *floats)
    default_int = _Default(DEFAULT_INT, int32, int64)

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

DTYPES_DICT = {name: value for name, value in vars(dtypes).items() if isinstance(value, DType)}
DTYPES_DICT["complex"] = dtypes.complex64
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
    if name in ("default_float", "default_int"):
        return default_float() if name == "default_float" else dtypes.default_int
    if not isinstance(name, str) or name.lower() not in DTYPES_DICT:
        raise TypeError(f"unknown dtype {dtype!r}: use one of {', '.join(known.name for known in dtypes.all)}")
    return DTYPES_DICT[name.lower()]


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


# tinygrad's programs import these, private as they look.
_from_np_dtype, _to_np_dtype = to_dtype, to_numpy_dtype


def default_float() -> DType:
    return dtypes.default_float


def default_complex() -> DType:
    return least_upper_dtype(default_float(), dtypes.complex64)


def default_for(number: object) -> DType | None:
    """The default dtype of a Python number. `None` leaves a bool, or a large integer, to its value."""
    if isinstance(number, float | complex):
        return default_float() if isinstance(number, float) else default_complex()
    return dtypes.default_int if type(number) is int and -(1 << 31) <= number < 1 << 31 else None


def inferred_dtype(data: object, array: np.ndarray[Any, Any]) -> DType:
    """For data that NumPy made this array of. Arrays keep their dtype, and Python's numbers take the defaults."""
    if not is_python_data(data):
        return to_dtype(array.dtype)
    if array.dtype.kind == "O":
        raise OverflowError("an integer is too large for any dtype")
    if array.dtype == np.int64 and (array.size == 0 or (array.min() >= -(1 << 31) and array.max() < 1 << 31)):
        return dtypes.default_int
    if array.dtype.char in "dD":
        return default_float() if array.dtype.char == "d" else default_complex()
    return to_dtype(array.dtype)


def least_upper_dtype(*operands: DType) -> DType:
    """The dtype of an operation on all of these."""
    return functools.reduce(_native.promote, operands)


def least_upper_float(dt: DType) -> DType:
    """The dtype in which functions such as `exp` take this one."""
    return dt if dt.kind in ("float", "complex") else default_float()


def sum_acc_dtype(dt: DType) -> DType:
    """The dtype in which sums of this one accumulate."""
    return dt if dt.itemsize >= 4 else _BY_KIND["int" if dt.kind == "bool" else dt.kind, 4]


def of_kind(kind: Literal["int", "uint", "float"], itemsize: int) -> DType:
    return _BY_KIND[kind, itemsize]


def upper_bound(size: Any) -> int:
    """The most that a size can be, whatever values its variables take."""
    return _native.upper_bound(size) if isinstance(size, _native.Value) else int(size)


def index_dtype(size: int) -> DType:
    """The narrower of the two dtypes of positions that can count to `size`."""
    return dtypes.int64 if upper_bound(size) >= 1 << 31 else dtypes.int32
