"""Functions of single elements. NumPy's own function of the same name chooses the dtypes, and the tensors compute."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..dtype import DType
from ..tensor import Tensor
from . import reductions
from .arrays import ArrayLike, ndarray
from .operands import as_tensor, checked, dtype_of, operands, result, tensors

# For each function that can combine many elements: the reduction, the running form and the update of `at`.
_COMBINERS: dict[str, tuple[Callable[..., ndarray], Callable[..., Tensor] | None, str | None]] = {
    "add": (reductions.sum, Tensor.cumsum, "add"),
    "multiply": (reductions.prod, Tensor.cumprod, "multiply"),
    "maximum": (reductions.max, lambda x, axis: x.cummax(axis)[0], "max"),
    "minimum": (reductions.min, lambda x, axis: x.cummin(axis)[0], "min"),
    "logical_and": (reductions.all, None, None),
    "logical_or": (reductions.any, None, None),
}


@functools.lru_cache(maxsize=4096)
def _resolved(model: np.ufunc, kinds: tuple[Any, ...], dtype: Any) -> list[DType]:
    asked: Any = {} if dtype is None else {"signature": (None,) * len(kinds) + (dtype,)}
    return [checked(found) for found in model.resolve_dtypes((*kinds, None), **asked)]


class ufunc:
    """Takes `out`, `where` and `dtype`, as NumPy's do."""

    def __init__(self, name: str, operation: Callable[..., Tensor]) -> None:
        self._model, self._operation = getattr(np, name), operation
        self.__name__, self.nin, self.__doc__ = name, self._model.nin, f"NumPy's `{name}`, of each element."

    def __repr__(self) -> str:
        return f"<ufunc '{self.__name__}'>"

    def __call__(self, *values: ArrayLike, out: Any = None, dtype: Any = None, **keywords: Any) -> ndarray:
        where = keywords.pop("where", True)
        if keywords:
            raise TypeError(f"{self.__name__}: the argument {min(keywords)} is not supported")
        if len(values) == self.nin + 1 and out is None:
            values, out = values[:-1], values[-1]
        if len(values) != self.nin:
            raise TypeError(f"{self.__name__} takes {self.nin} arrays, not {len(values)}")
        out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
        found = operands(*values)
        kinds: Any = tuple(dtype_of(x) if isinstance(x, Tensor) else type(x) for x in found)
        *inputs, output = _resolved(self._model, kinds, None if dtype is None else np.dtype(dtype))
        converted = [_converted(x, wanted) for x, wanted in zip(found, inputs)]
        value = self._operation(*converted)._to(output)
        if where is not True:
            if not isinstance(out, ndarray):
                raise TypeError(f"{self.__name__}: where needs an out, for the elements that it leaves")
            if np.can_cast(dtype_of(value), out.dtype, "same_kind"):
                value = as_tensor(where, bool, out.device).where(value.cast(out.dtype), out.tensor)
        return result(value, out)

    def _combiner(self, method: str, which: int) -> Any:
        if (found := _COMBINERS.get(self.__name__, (None,) * 3)[which]) is None:
            raise NotImplementedError(f"{self.__name__}.{method} is not supported")
        return found

    def reduce(self, array: ArrayLike, axis: Any = 0, **keywords: Any) -> Any:
        return self._combiner("reduce", 0)(array, axis, **keywords)

    def accumulate(self, array: ArrayLike, axis: int = 0) -> ndarray:
        running = self._combiner("accumulate", 1)
        x = as_tensor(array)
        return ndarray(running(reductions.summable(x) if self.__name__ in ("add", "multiply") else x, axis))

    def at(self, a: ndarray, indices: Any, b: ArrayLike) -> None:
        """In place, with every update of a repeated index counted."""
        update = self._combiner("at", 2)
        place = a._bounded().at[a._index(indices, True)]
        result(getattr(place, update)(as_tensor(b, a.dtype, a.device)), a)

    def outer(self, a: ArrayLike, b: ArrayLike, /, **keywords: Any) -> ndarray:
        first, second = tensors(a, b)
        return self(first.reshape(first.shape + (1,) * second.ndim), second, **keywords)


def _converted(operand: Any, dtype: DType) -> Any:
    if isinstance(operand, Tensor):
        return operand.cast(dtype)
    return bool(operand) if dtype.kind == "bool" else operand
