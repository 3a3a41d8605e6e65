"""The array type. Its native base does small work at once, and calls the methods here for what needs a graph."""

from __future__ import annotations

import math
import operator
import pickle
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from .. import _native, sharing
from ..dtype import dtypes, to_dtype, to_numpy_dtype
from ..host import Array
from ..operations.arguments import spread
from ..operations.core import Core
from ..plain_data import check_nesting
from ..tensor import Tensor
from .attributes import flagsobj, flatiter

ArrayLike: TypeAlias = Any

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
# An array is computed before it is built on, once the chain of operations beneath it is this long.
_MAX_BACKLOG = 64
# A write to this many elements is computed at once, since it ends a statement and so has nothing more to fuse with.
_LARGE_WRITE = 1 << 16

# Its functions are all built on this module.
PACKAGE: Any = sys.modules[__name__.rpartition(".")[0]]


def method(name: str) -> Callable[..., Any]:
    """Stands for one of the package's functions, until `bind_methods` has put that in its place."""

    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return getattr(PACKAGE, name)(self, *arguments, **keywords)

    call.__name__, call.__doc__ = name, f"`rgtensor.numpy.{name}` of this array."
    return call


def bind_methods(kind: type) -> None:
    for name, member in list(vars(kind).items()):
        if getattr(member, "__qualname__", None) == method("").__qualname__:
            function = getattr(PACKAGE, member.__name__)
            setattr(kind, name, function if isinstance(function, types.FunctionType) else member)


def _part(name: str, from_parts: Callable[[Any, Any], Any]) -> property:
    def write(self: ndarray, value: ArrayLike) -> None:
        if self.dtype.kind != "c" and name == "imag":
            raise TypeError("only a complex array has an imaginary part to set")
        self[...] = from_parts(self, value) if self.dtype.kind == "c" else value

    return property(method(name), write)


class ndarray(_native.Array):
    """An array. Small work on it runs at once. Large work waits, to be fused, until it is read or has grown long."""

    __slots__ = ("__weakref__",)

    def __init__(self, tensor: Any = None, dtype: Any = None, *, shape: Any = None, order: str = "C") -> None:
        """Wraps a tensor. Given a shape instead, it is `empty`, as NumPy's class is."""
        if not isinstance(tensor, Tensor):
            tensor = PACKAGE.empty(shape if tensor is None else tensor, dtype, order).tensor
        self.tensor = tensor

    def __class_getitem__(cls, item: Any) -> Any:
        return types.GenericAlias(cls, item)

    def _bounded(self) -> Tensor:
        """The tensor, for an operation to build on. What another library can write is copied now."""
        if _native.is_pinned(tensor := self.tensor):
            return Tensor(tensor.numpy(), "CPU")
        return tensor.realize() if _native.is_overdue(tensor, _MAX_BACKLOG) else tensor

    def _after_write(self, count: int) -> None:
        if count >= _LARGE_WRITE and _native.is_overdue(self.tensor, 0):
            self.tensor.realize()

    def _set_shape(self, shape: Any) -> None:
        try:
            self.tensor = self.reshape(shape, copy=False).tensor
        except ValueError as error:
            raise AttributeError(f"{error}: use reshape") from None

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def device(self) -> Any:
        return "CPU" if _native.is_hosted(self) else self.tensor.device

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes. An array that is not in host memory counts as row-major."""
        layout = _native.layout_of(self)
        steps = layout[0] if layout else [math.prod(self.shape[axis + 1 :]) for axis in range(self.ndim)]
        return tuple(step * self.itemsize for step in steps)

    @property
    def flags(self) -> flagsobj:
        return flagsobj(self)

    @property
    def flat(self) -> flatiter:
        """The elements in row-major order, to iterate over, index or write."""
        return flatiter(self)

    @flat.setter
    def flat(self, values: ArrayLike) -> None:
        flatiter(self)[:] = values

    @property
    def data(self) -> memoryview:
        return memoryview(self)

    @property
    def ctypes(self) -> Any:
        return np.asarray(self, copy=False).ctypes

    mT = property(method("matrix_transpose"))
    real = _part("real", lambda z, part: PACKAGE.elementwise.from_parts(part, z.imag))
    imag = _part("imag", lambda z, part: PACKAGE.elementwise.from_parts(z.real, part))

    def to_device(self, device: str, /, *, stream: None = None) -> ndarray:
        if stream is not None:
            raise ValueError("to_device: stream is not supported")
        return self if self.tensor.to(device) is self.tensor else ndarray(self._bounded().to(device))

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        if keywords or (done := _native.reshaped(self, shape[0] if len(shape) == 1 else shape, True)) is None:
            return PACKAGE.reshape(self, spread(shape), **keywords)
        return done

    def transpose(self, *axes: Any) -> Any:
        return PACKAGE.transpose(self, None if not axes or axes[0] is None else spread(axes))

    def flatten(self, order: str = "C") -> Any:
        return (self.T if order == "F" else self).copy().ravel("C" if order == "F" else order)

    def view(self, dtype: Any = None) -> ndarray:
        """With a dtype, the same bytes as that. It is then read-only, since a write could not reach this array."""
        if dtype is None or np.dtype(dtype) == self.dtype:
            return self[...]
        other = self._bounded().bitcast(np.dtype(dtype))
        return ndarray(other._view(lambda: other, False))

    def setflags(self, write: bool) -> None:
        """Makes it read-only, which cannot be undone."""
        if not write:
            tensor = self.tensor
            self.tensor = tensor._view(lambda: tensor._reshape(tensor.shape), False)
        elif not self.flags.writeable:
            raise ValueError("a read-only array cannot be made writable: copy it")

    def conj(self, *arguments: Any, **keywords: Any) -> Any:
        """As in NumPy, a real array gives itself."""
        return PACKAGE.conj(self, *arguments, **keywords) if self.dtype.kind == "c" or arguments or keywords else self

    conjugate = conj

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *arguments: Any, **keywords: Any) -> None:
        self[...] = PACKAGE.sort(self, *arguments, **keywords)

    def partition(self, *arguments: Any, **keywords: Any) -> None:
        """Partitions in place."""
        self[...] = PACKAGE.partition(self, *arguments, **keywords)

    def compress(self, condition: ArrayLike, axis: int | None = None) -> Any:
        return PACKAGE.compress(condition, self, axis)

    def resize(self, *shape: Any, refcheck: bool = True) -> None:
        """Cuts it, or extends it with zeros. Views of it keep the old elements."""
        made = PACKAGE.zeros(spread(shape), self.dtype, device=self.device)
        made.ravel()[: self.size] = self.ravel()[: made.size]
        self.tensor = made.tensor

    def tofile(self, *arguments: Any, **keywords: Any) -> None:
        np.asarray(self).tofile(*arguments, **keywords)

    def dumps(self) -> bytes:
        return pickle.dumps(self)

    all, any, argmax, argmin, argpartition = map(method, ["all", "any", "argmax", "argmin", "argpartition"])
    max, min, mean, prod, std, sum, var = map(method, ["max", "min", "mean", "prod", "std", "sum", "var"])
    argsort, cumprod, cumsum, nonzero = map(method, ["argsort", "cumprod", "cumsum", "nonzero"])
    astype, clip, copy, round = map(method, ["astype", "clip", "copy", "round"])
    diagonal, dot, ravel, repeat, squeeze = map(method, ["diagonal", "dot", "ravel", "repeat", "squeeze"])
    choose, put, searchsorted, swapaxes = map(method, ["choose", "put", "searchsorted", "swapaxes"])
    take, trace = map(method, ["take", "trace"])

    def _index(self, index: Any, reads: bool) -> tuple[Any, ...]:
        """For the tensor. Masks are computed where it would need them to be."""
        items = tuple(map(_index_item, index if isinstance(index, tuple) else (index,)))
        for item in items if reads or len(items) > 1 else ():
            if isinstance(item, Tensor) and item.dtype is dtypes.bool:
                item.realize()
        _warn_if_out_of_range(items, self.shape)
        return items

    def _get(self, index: Any) -> Any:
        items = self._index(index, True)
        has_array = any(isinstance(item, Tensor | np.ndarray | list) for item in items)
        picked = (self._bounded() if has_array or not _native.is_hosted(self) else self.tensor)[items]
        if not picked.ndim and not any(item is Ellipsis for item in items):
            return scalar_of(picked._new())
        return ndarray(picked._new() if has_array else picked)

    def _set(self, index: Any, value: Any) -> None:
        values = value._bounded() if isinstance(value, ndarray) else _index_item(value)
        if self.dtype.kind in "iuf" and isinstance(values, Tensor) and dtypes.is_complex(values.dtype):
            raise TypeError(f"cannot keep complex values in an array of {self.dtype}: assign their real part")
        if isinstance(value, list | tuple | range) and check_nesting(value):
            values = PACKAGE.asarray(value, self.dtype, device=self.device).tensor
        self._bounded()
        self.tensor[self._index(index, bool(np.ndim(values)))] = values
        self._after_write(values.numel() if isinstance(values, Tensor) else 0)

    def _rows(self) -> Iterator[ndarray]:
        return (self[row] for row in range(len(self.tensor.realize())))

    @staticmethod
    def _multiplied(a: Any, b: Any) -> Any:
        return PACKAGE.matmul(a, b) if isinstance(a, OPERANDS) and isinstance(b, OPERANDS) else NotImplemented

    def __imatmul__(self, other: Any) -> Any:
        return PACKAGE.matmul(self, other, out=self)

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"the Array API's version {api_version!r} is unknown: use one of {API_VERSIONS}")
        return PACKAGE

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if _native.is_hosted(self) and self.dtype.kind in "biufc":
            return np.asarray(self.data, dtype, copy=copy)
        if copy is False and (shared := sharing.lent(self.tensor)) is not None:
            return np.asarray(shared, dtype, copy=False)
        return self.tensor.realize().__array__(dtype, copy)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """Nothing tells when its reader has finished, so the memory stays shared for as long as this array lives."""
        if not _native.is_hosted(self) or self.dtype.kind not in "biufc":
            raise AttributeError("only an array in host memory has __array_interface__")
        shared = vars(self.tensor).setdefault("_interfaced", np.asarray(self[...].data))
        return dict(shared.__array_interface__)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        """NumPy's operators come here. `theirs + ours` is ours, while `theirs += ours` writes NumPy's array."""
        own = vars(PACKAGE).get(ufunc.__name__)
        if own and method == "__call__" and not keywords and all(isinstance(x, OPERANDS) for x in inputs):
            return own(*inputs)
        outs = keywords.get("out", ())
        written = [x for x in (inputs[:1] if method == "at" else outs) if isinstance(x, ndarray)]
        if not all(map(_native.is_hosted, written)):
            raise TypeError(f"numpy.{ufunc.__name__} cannot write an array that is not in host memory")
        keywords = {name: exported(value) for name, value in keywords.items()}
        made = getattr(ufunc, method)(*map(exported, inputs), **keywords)
        return outs[0] if len(outs) == 1 else made

    def __dlpack__(self, /, **keywords: Any) -> Any:
        return self.tensor.__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.tensor.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.copy().tensor.realize(),)

    def __copy__(self) -> ndarray:
        return self.copy()  # type: ignore[no-any-return]

    def __deepcopy__(self, _: Any) -> ndarray:
        return self.__copy__()

    def item(self, *index: Any) -> Any:
        if index:
            return (self.ravel() if len(spread(index)) == 1 else self)[spread(index)].item()
        if self.size == 1 and _native.is_hosted(self):
            return self[(0,) * self.ndim].item()
        return self.tensor.realize().item()

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        return np.asarray(self).tobytes(order)

    def _number(self) -> Any:
        if self.ndim:
            raise TypeError(f"only an array with no axes is a Python number, and this has the shape {self.shape}")
        return self.item()

    def __bool__(self) -> bool:
        return bool(self.item() if self.size == 1 else self.tensor)

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def __index__(self) -> int:
        return operator.index(self.tensor)

    def _shown(self) -> Any:
        return np.asarray(self)

    def __repr__(self) -> str:
        return f"<traced array {self.dtype} {self.shape}>" if _native.is_traced(self.tensor) else repr(self._shown())

    def __str__(self) -> str:
        return repr(self) if _native.is_traced(self.tensor) else str(self._shown())

    def __format__(self, spec: str) -> str:
        return format(self._shown(), spec) if spec else str(self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self


class scalar(ndarray):
    """A result with no axes that is traced, or has a gradient's history, or is not on the CPU. Like NumPy's scalars it
    can be hashed, and `+=` makes a new one."""

    __slots__ = ()

    def _bounded(self) -> Tensor:
        """A view of it must not be able to write it."""
        return super()._bounded()._new()

    def copy(self, order: str = "C") -> scalar:
        return scalar(self._bounded())

    def _shown(self) -> Any:
        return np.asarray(self)[()]

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.item())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item()) if ndigits is None else self.round(ndigits)


OPERANDS = (ndarray, Tensor, np.ndarray, np.generic, int, float, complex, list, tuple, range)
# The classes of the scalars that have been computed, each derived from NumPy's.
SCALARS = tuple(_native.set_array_classes(ndarray, Tensor, np.ndarray, lambda name: to_numpy_dtype(to_dtype(name))))


def scalar_of(tensor: Tensor) -> ndarray:
    return array[()] if _native.is_hosted(array := ndarray(tensor)) else scalar(tensor)


def exported(value: Any) -> Any:
    """Our arrays, alone or in a tuple, become NumPy's. Any other value stays as it is."""
    if type(value) is tuple:
        return tuple(map(exported, value))
    return np.asarray(value) if isinstance(value, ndarray) else value


def _index_item(item: Any) -> Any:
    if isinstance(item, ndarray):
        return item._bounded()
    is_foreign = hasattr(item, "__array__") and not isinstance(item, Core | np.ndarray | np.generic)
    return np.asarray(item) if is_foreign else item


def _warn_if_out_of_range(items: tuple[Any, ...], shape: tuple[int, ...]) -> None:
    """Reading an index on a GPU would make the program wait for it."""

    def width(item: Any) -> int:
        is_mask = isinstance(item, Tensor | np.ndarray) and item.dtype.name == "bool"
        is_mask = is_mask or (isinstance(item, list | bool) and np.asarray(item).dtype == bool)
        return np.ndim(item) if is_mask else int(item is not None and item is not Ellipsis)

    for at, item in enumerate(items):
        if not (isinstance(item, Tensor) and dtypes.is_int(item.dtype) and _native.is_hosted(index := ndarray(item))):
            continue
        is_from_end = any(other is Ellipsis for other in items[:at])
        axis = len(shape) - sum(map(width, items[at:])) if is_from_end else sum(map(width, items[:at]))
        if index.size and 0 <= axis < len(shape) and (size := int(shape[axis])):
            for extreme in {int(index.min()), int(index.max())}:
                if not -size <= extreme < size:
                    message = f"index {extreme} is out of bounds for axis {axis} with size {size}"
                    warnings.warn(f"{message}: it reads 0, and writes nothing", RuntimeWarning, stacklevel=4)
