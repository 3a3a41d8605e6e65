"""Functions of single elements. NumPy's own function of the same name chooses the dtypes, and the tensors compute."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from ..dtype import DType
from ..tensor import Tensor
from . import reductions
from .arrays import OPERANDS, PACKAGE, ArrayLike, ndarray, scalar
from .operands import WEAK, along, array_of, arrays_of, as_tensor, checked, delivered, dtype_of, operands, result
from .planning import placeholder


class _Combiner(NamedTuple):
    """The faster ways that a function has to combine many elements."""

    reduction: Callable[..., ndarray] | None = None
    running: Callable[..., Tensor] | None = None
    # Its names as a method of `Tensor.at`, and as a primitive.
    update: str = ""
    primitive: str = ""


_COMBINERS = {
    "add": _Combiner(reductions.sum, Tensor.cumsum, "add", "add"),
    "multiply": _Combiner(reductions.prod, Tensor.cumprod, "multiply", "mul"),
    "maximum": _Combiner(reductions.max, lambda x, axis: x.cummax(axis)[0], "max", "max"),
    "minimum": _Combiner(reductions.min, lambda x, axis: x.cummin(axis)[0], "min", "min"),
    "logical_and": _Combiner(reductions.all),
    "logical_or": _Combiner(reductions.any),
}


class Elementwise(_native.Elementwise):
    """`resolve` takes each operand's dtype, or the class of a Python number. It gives the dtypes that `operation`
    takes them in, and then its result's."""

    def __new__(cls, arity: int, *_: Any) -> Any:
        return super().__new__(cls, arity)

    def __init__(self, _: int, operation: Callable[..., Tensor], resolve: Callable[..., Sequence[DType]]) -> None:
        self._operation, self._resolve = operation, resolve

    @staticmethod
    def _number(value: Any, dtype: DType) -> Any:
        return Tensor.const(value, dtype)

    def _computed(self, found: list[Any], resolved: Sequence[DType]) -> Tensor:
        converted = (
            x.cast(dtype) if isinstance(x, Tensor) else self._number(x, dtype) for x, dtype in zip(found, resolved)
        )
        return self._operation(*converted)._to(resolved[-1])

    def _trace(self, given: list[Any]) -> tuple[list[Tensor], Tensor] | None:
        """Each operand is given as a dtype, as the class of a Python number, or as an exponent itself."""
        kinds = [type(each) if type(each) in WEAK else each for each in given]
        if all(isinstance(kind, type) for kind in kinds):
            kinds = list(map(np.dtype, kinds))
        try:
            resolved = self._resolve(tuple(kinds))
            params = [
                placeholder(own if isinstance(kind, type) else checked(kind)) for kind, own in zip(kinds, resolved)
            ]
            found = [each if type(each) in WEAK else param for each, param in zip(given, params)]
            return params, self._computed(found, resolved)
        except (TypeError, ValueError, OverflowError):
            return None

    def _value(self, values: Sequence[ArrayLike], *asked: Any) -> Tensor:
        found = operands(*values)
        kinds = tuple(dtype_of(x) if isinstance(x, Tensor) else type(x) for x in found)
        value = self._computed(found, self._resolve(kinds, *asked))
        return value if value.device else value.to(next(x.device for x in found if isinstance(x, Tensor)))

    def _lazily(self, *values: ArrayLike, out: Any = None) -> Any:
        return result(self._value(values), out)


def common_dtype(*kinds: Any) -> DType:
    """For the operands of an `Elementwise`."""
    return checked(np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds)))


def of_tensors(operation: Callable[..., Any]) -> Callable[..., Any]:
    """For an operation that takes no plain numbers. All operands have one dtype."""

    def lifted(*values: Any) -> Any:
        dtype = next(x.dtype for x in values if isinstance(x, Tensor))
        return operation(*(x if isinstance(x, Tensor) else Tensor.const(x, dtype) for x in values))

    return lifted


@functools.lru_cache(maxsize=4096)
def _resolved(model: np.ufunc, kinds: tuple[Any, ...], dtype: Any = None) -> list[DType]:
    asked: Any = {} if dtype is None else {"signature": (None,) * len(kinds) + (dtype,)}
    return [checked(found) for found in model.resolve_dtypes((*kinds, None), **asked)]


class ufunc(Elementwise):
    """Takes `out`, `where` and `dtype`, as NumPy's do."""

    nout = 1

    def __new__(cls, name: str, *_: Any) -> Any:
        return _native.Elementwise.__new__(cls, getattr(np, name).nin, name == "power")

    def __init__(self, name: str, operation: Callable[..., Tensor]) -> None:
        model = getattr(np, name)
        super().__init__(model.nin, operation, functools.partial(_resolved, model))
        self.__name__, self.nin, self.identity = name, model.nin, model.identity
        self._combiner = _COMBINERS.get(name, _Combiner())
        self.__doc__, self.__signature__ = f"NumPy's `{name}`, of each element.", inspect.signature(self._lazily)

    @staticmethod
    def _number(value: Any, dtype: DType) -> Any:
        """It stays a number, since an exponent, or one that the dtype cannot hold, has rules of its own."""
        return bool(value) if dtype.kind == "bool" else value

    def __repr__(self) -> str:
        return f"<ufunc '{self.__name__}'>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.__name__,)

    def _lazily(self, *values: ArrayLike, out: Any = None, dtype: Any = None, **keywords: Any) -> Any:
        where, casting = keywords.pop("where", True), keywords.pop("casting", "same_kind")
        if casting not in ("same_kind", "unsafe") or keywords:
            raise TypeError(f"{self.__name__}: the argument {min(keywords, default='casting')} is not supported")
        if len(values) == self.nin + 1 and out is None:
            values, out = values[:-1], values[-1]
        if len(values) != self.nin:
            raise TypeError(f"{self.__name__} takes {self.nin} arrays, not {len(values)}")
        out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
        if where is not True and not isinstance(out, ndarray):
            raise TypeError(f"{self.__name__}: where needs an out, for the elements that it leaves")
        if where is True and casting != "unsafe":
            return result(self._value(values, None if dtype is None else np.dtype(dtype)), out)
        value = self(*values) if dtype is None else self(*values, dtype=dtype)
        if out is None:
            return value
        PACKAGE.copyto(out, value, casting, where)
        return out

    def _operate(self, values: tuple[Any, ...], is_in_place: bool) -> Any:
        if not all(isinstance(value, OPERANDS) for value in values) or (is_in_place and isinstance(values[0], scalar)):
            return NotImplemented
        return self._lazily(*values, out=values[0] if is_in_place else None)

    def _require_two(self, method: str) -> None:
        if self.nin != 2:
            raise ValueError(f"{self.__name__}.{method} needs a function of two arrays")

    def reduce(self, array: ArrayLike, axis: Any = 0, **keywords: Any) -> Any:
        self._require_two("reduce")
        if (reduction := self._combiner.reduction) is not None:
            return reduction(array, axis, **keywords)
        if keywords:
            raise TypeError(f"{self.__name__}.reduce: the argument {min(keywords)} is not supported")
        rows = PACKAGE.ravel(array) if axis is None else PACKAGE.moveaxis(array, axis, 0)
        if not len(rows):
            if self.identity is None:
                raise ValueError(f"{self.__name__}.reduce: there is nothing to reduce")
            return PACKAGE.full(rows.shape[1:], self.identity, self(rows, rows).dtype)[()]
        if len(rows) == 1 and self.identity == 0:
            # `gcd` and `hypot` drop a lone element's sign.
            return self(rows[0], False)
        # A function that has an identity is associative, so neighbours can be combined all at once.
        while self.identity is not None and len(rows) > 2:
            even = len(rows) // 2 * 2
            rows = PACKAGE.concatenate([self(rows[:even:2], rows[1:even:2]), rows[even:]])
        return functools.reduce(self, rows[1:], rows[:1].astype(self(rows[:0], rows[:0]).dtype)[0])

    def accumulate(self, array: ArrayLike, axis: int = 0, dtype: Any = None, out: ndarray | None = None) -> ndarray:
        self._require_two("accumulate")
        if dtype is not None or out is not None:
            totals = self.accumulate(PACKAGE.asarray(array, dtype), axis)
            return delivered(totals if dtype is None else totals.astype(dtype, copy=False), out)
        if (running := self._combiner.running) is None:
            rows = PACKAGE.moveaxis(array, axis, 0)
            totals = rows.astype(self(rows[:0], rows[:0]).dtype)
            for at in range(1, len(rows)):
                totals[at] = self(totals[at - 1], rows[at])
            return PACKAGE.moveaxis(totals, 0, axis)  # type: ignore[no-any-return]
        if (done := _native.scanned(self._combiner.primitive, array, axis)) is not None:
            return done
        x, axis = along(array, axis)
        return ndarray(running(reductions.summable(x) if self.__name__ in ("add", "multiply") else x, axis))

    def reduceat(self, array: ArrayLike, indices: ArrayLike, axis: int = 0) -> ndarray:
        """The reduction from each index up to the next."""
        rows, starts = PACKAGE.moveaxis(array, axis, 0), np.asarray(indices, np.intp)
        if ((starts < 0) | (starts >= len(rows))).any():
            raise IndexError(f"{self.__name__}.reduceat: an index is out of bounds for an axis of {len(rows)}")
        counts = np.maximum(np.append(starts[1:], len(rows))[: len(starts)] - starts - 1, 0)
        totals = rows[starts].astype(self.reduce(rows[:1]).dtype)
        owners = PACKAGE.repeat(PACKAGE.arange(len(starts), device=rows.device), counts)
        shifts = PACKAGE.asarray(starts + 1 - (counts.cumsum() - counts), device=rows.device)
        self.at(totals, owners, rows[shifts[owners] + PACKAGE.arange(len(owners), device=rows.device)])
        return PACKAGE.moveaxis(totals, 0, axis)  # type: ignore[no-any-return]

    def _can_cast_first(self, a: ndarray, b: ArrayLike) -> bool:
        """Whether `b` in the dtype of `a` gives the same. Sums and products of integers wrap around alike."""
        if b is None or type(b) is int or (dtype := a.dtype).kind not in "iu":
            return True
        given = (b if isinstance(b, ndarray | np.ndarray | np.generic) else array_of(b)).dtype
        return bool(np.can_cast(given, dtype) if self.__name__ in ("maximum", "minimum") else given.kind in "biu")

    def at(self, a: ndarray, indices: Any, b: ArrayLike = None) -> None:
        """In place, with every update of a repeated index counted."""
        can_cast_first = self._can_cast_first(a, b)
        if self.__name__ == "subtract" and a.dtype.kind != "b" and can_cast_first:
            return PACKAGE.add.at(a, indices, -PACKAGE.asarray(b, a.dtype, device=a.device))  # type: ignore[no-any-return]
        if not (update := self._combiner.update) or not can_cast_first:
            places = PACKAGE.arange(a.size).reshape(a.shape)[indices]
            others = [PACKAGE.broadcast_to(b, places.shape).ravel()] if self.nin == 2 else []
            for place, *other in zip(places.ravel(), *others):
                a.flat[place] = self(a.flat[place], *other)
        elif not _native.update_at(a, indices, b, self._combiner.primitive):
            place = a._bounded().at[a._index(indices, True)]
            result(getattr(place, update)(as_tensor(b, a.dtype, a.device)), a)

    def outer(self, a: ArrayLike, b: ArrayLike, /, **keywords: Any) -> ndarray:
        first, second = arrays_of(a, b)
        return self(first.reshape(first.shape + (1,) * second.ndim), second, **keywords)


def _named(name: str) -> Any:
    """Pickles name this function."""
    return getattr(PACKAGE, name)
