"""Calls a Python function for each element, or each slice, of arrays."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .arrays import ArrayLike, ndarray
from .creation import array, asarray, zeros_like
from .joining import stack
from .operands import array_of, axis_of
from .views import broadcast_arrays, broadcast_to, expand_dims, moveaxis


class vectorize:
    """Applies a function of numbers to broadcast arrays, or with a `signature`, a function of arrays to stacks of
    them. The first result gives the dtypes, unless `otypes` does. As in NumPy, it is a loop in Python."""

    def __init__(
        self,
        pyfunc: Any = None,
        otypes: Any = None,
        doc: str | None = None,
        excluded: Iterable[Any] | None = None,
        cache: bool = False,
        signature: str | None = None,
    ) -> None:
        self.pyfunc, self.otypes, self.excluded, self.signature = pyfunc, otypes, set(excluded or ()), signature
        if pyfunc is not None:
            functools.update_wrapper(self, pyfunc, updated=())
        self.__doc__ = doc or self.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.pyfunc is None:
            (decorated,) = args
            return vectorize(decorated, self.otypes, None, self.excluded, False, self.signature)
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        names, function = [name for name in given if name not in self.excluded], self.pyfunc
        if kwargs or self.excluded:

            def function(*values: Any) -> Any:
                merged = {**given, **dict(zip(names, values))}
                positional = [merged.pop(at) for at in range(len(args))]
                return self.pyfunc(*positional, **merged)

        shape, columns = self._columns([array_of(given[name]) for name in names])
        if not (results := list(map(function, *columns)) if columns else [function()]) and self.otypes is None:
            raise ValueError("vectorize: empty arrays need otypes")
        is_tuple = isinstance(results[0], tuple) if results else len(self.otypes) > 1
        outputs = (list(zip(*results)) or [()] * len(self.otypes)) if is_tuple else [results]
        dtypes = self.otypes or [array_of(output[0]).dtype for output in outputs]
        made = [
            (x := array(list(output), dtype)).reshape(shape + x.shape[1:]) for output, dtype in zip(outputs, dtypes)
        ]
        return tuple(made) if is_tuple else made[0]

    def _columns(self, arrays: list[ndarray]) -> tuple[tuple[int, ...], list[Any]]:
        """The shape to loop over, and each array's items in it."""
        if self.signature is None:
            spread = broadcast_arrays(*arrays)
            return spread[0].shape if spread else (), [x.ravel().tolist() for x in spread]
        ranks = [len(re.findall(r"\w+", part)) for part in re.findall(r"\(.*?\)", self.signature.partition("->")[0])]
        if len(ranks) != len(arrays) or any(x.ndim < rank for x, rank in zip(arrays, ranks)):
            raise ValueError(f"vectorize: the arguments do not suit the signature {self.signature}")
        shape = np.broadcast_shapes(*(x.shape[: x.ndim - rank] for x, rank in zip(arrays, ranks)))
        cores = [x.shape[x.ndim - rank :] for x, rank in zip(arrays, ranks)]
        return shape, [broadcast_to(x, shape + core).reshape(-1, *core) for x, core in zip(arrays, cores)]


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any) -> Any:
    """Each line along an axis, replaced by what a function makes of it."""
    axis = axis_of(x := array_of(arr), axis)
    lines = moveaxis(x, axis, -1)
    if 0 in (others := lines.shape[:-1]):
        raise ValueError("apply_along_axis: there is no line to apply it to")
    made = stack([func1d(lines[index], *args, **kwargs) for index in itertools.product(*map(range, others))])
    own = range(len(others), len(others) + made.ndim - 1)
    return made.reshape(others + made.shape[1:]).transpose([*range(axis), *own, *range(axis, len(others))])


def apply_over_axes(func: Callable[..., Any], a: ArrayLike, axes: Any) -> Any:
    """`func(a, axis)` for each axis in turn, which keeps its place."""
    x = array_of(a)
    for axis in [axis_of(x, axis) for axis in np.atleast_1d(axes)]:
        x = made if (made := array_of(func(x, axis))).ndim == x.ndim else expand_dims(made, axis)
    return x


def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    """Each function, or number, where its condition holds. One more is for where none does."""
    values, masks = array_of(x), asarray(condlist, bool)
    conditions = list(masks[None] if masks.ndim == values.ndim else masks)
    if len(funclist) == len(conditions) + 1:
        conditions.append(~stack(conditions).any(0))
    if len(funclist) != len(conditions):
        raise ValueError(f"piecewise: {len(funclist)} functions do not suit {len(conditions)} conditions")
    made = zeros_like(values)
    for condition, function in zip(conditions, funclist):
        if (part := values[condition]).size:
            made[condition] = function(part, *args, **kwargs) if callable(function) else function
    return made


def ndenumerate(arr: ArrayLike) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Each index, with its element."""
    x = array_of(arr)
    return ((index, x[index]) for index in itertools.product(*map(range, x.shape)))
