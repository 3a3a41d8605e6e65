"""The array type: a tensor, with NumPy's rules where those differ from tinygrad's."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from .. import _native, sharing
from ..dtype import dtypes, to_numpy_dtype
from ..host import Array
from ..operations.arguments import spread
from ..plain_data import check_nesting
from ..tensor import Tensor

ArrayLike: TypeAlias = Any

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
# An array is computed before it is built on, once the chain of operations beneath it is this long.
_MAX_BACKLOG = 64
# A write to this many elements is computed at once, since it ends a statement and so has nothing more to fuse with.
_LARGE_WRITE = 1 << 16


def _function(name: str) -> Any:
    """One of the package's, which are all built on this module."""
    return getattr(sys.modules[__name__.rpartition(".")[0]], name)


def _method(name: str) -> Callable[..., Any]:
    def method(self: ndarray, *arguments: Any, **keywords: Any) -> Any:
        return _function(name)(self, *arguments, **keywords)

    method.__name__, method.__doc__ = name, f"`rgtensor.numpy.{name}` of this array."
    return method


def _operator(name: str, reverse: bool = False) -> Callable[..., Any]:
    def method(self: ndarray, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return _function(name)(other, self) if reverse else _function(name)(self, other)

    return method


def _operators(name: str) -> tuple[Callable[..., Any], ...]:
    """The operator, its reflection and its in-place form."""

    def in_place(self: ndarray, other: Any) -> Any:
        return NotImplemented if isinstance(self, scalar) else _function(name)(self, other, out=self)

    return _operator(name), _operator(name, reverse=True), in_place


def _eagerly(function: Callable[..., Any], inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Calls one of NumPy's own functions, as the program asked, on copies."""

    def plain(value: Any) -> Any:
        return np.asarray(value) if isinstance(value, ndarray) else value

    return function(*map(plain, inputs), **{name: plain(value) for name, value in keywords.items()})


class ndarray:
    """A lazy array. It is computed when it is read, or before its pending work grows large, and then has no history."""

    __slots__ = ("__weakref__", "tensor")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"an ndarray wraps a Tensor, not {type(tensor).__name__}: use asarray or empty")
        self.tensor = tensor

    def _bounded(self) -> Tensor:
        """The tensor, for an operation to build on."""
        return self.tensor.realize() if _native.is_overdue(self.tensor, _MAX_BACKLOG) else self.tensor

    def _after_write(self, count: int) -> None:
        if count >= _LARGE_WRITE and _native.is_overdue(self.tensor, 0):
            self.tensor.realize()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def size(self) -> int:
        return self.tensor.numel()

    @property
    def dtype(self) -> np.dtype[Any]:
        return to_numpy_dtype(self.tensor.dtype)

    @property
    def itemsize(self) -> int:
        return self.tensor.element_size()

    @property
    def nbytes(self) -> int:
        return self.tensor.nbytes()

    @property
    def device(self) -> Any:
        return self.tensor.device

    T, mT = property(_method("transpose")), property(_method("matrix_transpose"))
    real, imag = property(_method("real")), property(_method("imag"))

    def to_device(self, device: str, /, *, stream: None = None) -> ndarray:
        if stream is not None:
            raise ValueError("to_device: stream is not supported")
        moved = self.tensor.to(device)
        return self if moved is self.tensor else ndarray(moved)

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        return _function("reshape")(self, spread(shape), **keywords)

    def transpose(self, *axes: Any) -> Any:
        return _function("transpose")(self, None if axes in ((), (None,)) else spread(axes))

    def flatten(self, order: str = "C") -> Any:
        return self.reshape(-1, order=order, copy=True)

    def view(self, dtype: Any) -> ndarray:
        """The same bytes as another dtype. It is read-only, since a write could not reach this array."""
        other = self._bounded().bitcast(np.dtype(dtype))
        return ndarray(other._view(lambda: other, False))

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *arguments: Any, **keywords: Any) -> None:
        self[...] = _function("sort")(self, *arguments, **keywords)

    def partition(self, *arguments: Any, **keywords: Any) -> None:
        """Partitions in place."""
        self[...] = _function("partition")(self, *arguments, **keywords)

    argpartition = _method("argpartition")
    all, any, argmax, argmin = map(_method, ["all", "any", "argmax", "argmin"])
    max, min, mean, prod, std, sum, var = map(_method, ["max", "min", "mean", "prod", "std", "sum", "var"])
    argsort, cumprod, cumsum, nonzero = map(_method, ["argsort", "cumprod", "cumsum", "nonzero"])
    astype, clip, conj, conjugate, copy, round = map(_method, ["astype", "clip", "conj", "conj", "copy", "round"])
    diagonal, dot, ravel, repeat, squeeze = map(_method, ["diagonal", "dot", "ravel", "repeat", "squeeze"])
    searchsorted, swapaxes, take, trace = map(_method, ["searchsorted", "swapaxes", "take", "trace"])

    def _index(self, index: Any, reads: bool) -> tuple[Any, ...]:
        """For the tensor. Masks are computed where it would need them to be."""
        items = index if isinstance(index, tuple) else (index,)
        items = tuple(item._bounded() if isinstance(item, ndarray) else item for item in items)
        for item in items if reads or len(items) > 1 else ():
            if isinstance(item, Tensor) and item.dtype is dtypes.bool:
                item.realize()
        return items

    def __getitem__(self, index: Any) -> ndarray:
        items = self._index(index, True)
        picked = self._bounded()[items]
        is_scalar = not picked.ndim and not any(item is Ellipsis for item in items)
        has_array = any(isinstance(item, Tensor | np.ndarray) for item in items)
        return scalar(picked._new()) if is_scalar else ndarray(picked._new() if has_array else picked)

    def __setitem__(self, index: Any, value: Any) -> None:
        values = value._bounded() if isinstance(value, ndarray) else value
        if self.dtype.kind in "iuf" and isinstance(values, Tensor) and dtypes.is_complex(values.dtype):
            raise TypeError(f"cannot keep complex values in an array of {self.dtype}: assign their real part")
        self._bounded()[self._index(index, bool(check_nesting(value) or np.ndim(value)))] = values
        self._after_write(values.numel() if isinstance(values, Tensor) else 0)

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator[ndarray]:
        return (self[row] for row in range(len(self.tensor.realize())))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"the Array API's version {api_version!r} is unknown: use one of {API_VERSIONS}")
        return sys.modules[__name__.rpartition(".")[0]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False and (shared := sharing.lent(self.tensor)) is not None:
            return np.asarray(shared, dtype, copy=False)
        return self.tensor.realize().__array__(dtype, copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        """NumPy's operators come here. `theirs + ours` stays lazy, while `theirs += ours` writes NumPy's array."""
        if any(isinstance(target, ndarray) for target in (inputs[:1] if method == "at" else keywords.get("out", ()))):
            raise TypeError(f"numpy.{ufunc.__name__} cannot write an array of rgtensor.numpy: use that module's own")
        own = getattr(self.__array_namespace__(), ufunc.__name__, None)
        if own and method == "__call__" and not keywords:
            return own(*inputs)
        return _eagerly(getattr(ufunc, method), inputs, keywords)

    def __dlpack__(self, /, **keywords: Any) -> Any:
        return self.tensor.__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.tensor.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.tensor.realize(),)

    def __copy__(self) -> ndarray:
        return type(self)(self.tensor.clone())

    def __deepcopy__(self, _: Any) -> ndarray:
        return self.__copy__()

    def item(self, *index: Any) -> Any:
        if index:
            return (self.ravel() if len(spread(index)) == 1 else self)[spread(index)].item()
        return self.tensor.realize().item()

    def tolist(self) -> Any:
        return self.__array__().tolist()

    def tobytes(self) -> bytes:
        return self.__array__().tobytes()

    def _number(self) -> Any:
        if self.ndim:
            raise TypeError(f"only an array with no axes is a Python number, and this has the shape {self.shape}")
        return self.item()

    def __bool__(self) -> bool:
        return bool(self.tensor.realize())

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def __index__(self) -> int:
        return operator.index(self.tensor)

    def _shown(self) -> Any:
        return self.__array__()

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

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ["less", "less_equal", "greater", "greater_equal"])
    __eq__: Any = _operator("equal")
    __ne__: Any = _operator("not_equal")
    __neg__, __pos__, __abs__, __invert__ = map(_method, ["negative", "positive", "abs", "bitwise_invert"])


class scalar(ndarray):
    """A result with no axes. Like NumPy's scalars it can be hashed, and `+=` makes a new one."""

    __slots__ = ()

    def _shown(self) -> Any:
        return self.__array__()[()]

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.item())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item()) if ndigits is None else self.round(ndigits)


_OPERANDS = (ndarray, Tensor, np.ndarray, np.generic, int, float, complex, list, tuple, range)
