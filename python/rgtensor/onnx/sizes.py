"""Shape arithmetic on sizes that vary. An array of them is known, as others are, and has objects for its `int64`s."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..host import Array
from ..uop.node import UOp
from .standard import onnx


def varies(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object and any(type(x) is UOp for x in value.flat)


def array_of_sizes(sizes: Sequence[Any], shape: Any = -1) -> Array:
    """NumPy would take a size for an array, and read it, unless it is put in by itself."""
    array = np.empty(len(sizes), object)
    for at, size in enumerate(sizes):
        array[at] = size
    return (array if varies(array) else array.astype(np.int64)).reshape(shape)


def _as_sizes(result: Any) -> Array:
    return (
        array_of_sizes(list(result.flat), result.shape)
        if isinstance(result, np.ndarray)
        else array_of_sizes([result], ())
    )


def _elementwise(function: Callable[..., Any], is_flag: bool = False) -> Callable[..., Array]:
    """A flag is read, so the trace serves only sizes for which it is the same."""

    def fold(*arrays: Array) -> Array:
        whole = np.broadcast_arrays(*(array.astype(object) for array in arrays))
        results = [function(*sizes) for sizes in zip(*(array.flat for array in whole))]
        shape = whole[0].shape
        return np.reshape([bool(flag) for flag in results], shape) if is_flag else array_of_sizes(results, shape)

    return fold


def _quotient(a: Any, b: Any) -> Any:
    return a // b if bool(a >= 0) == bool(b > 0) else -(-a // b)


def _product(x: Array, axes: Any = (), keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array | None:
    return array_of_sizes([math.prod(x)], (1,) * keepdims) if x.ndim == 1 and not noop_with_empty_axes else None


# Each may give `None`, to leave the node to its operator.
FOLDS: dict[str, Callable[..., Any]] = {
    "Add": _elementwise(operator.add),
    "Cast": lambda x, to, **_: x if to == onnx.TensorProto.INT64 else None,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Div": _elementwise(_quotient),
    "Equal": _elementwise(lambda a, b: not a - b, is_flag=True),
    "Gather": lambda x, indices, axis=0: None if varies(indices) else _as_sizes(np.take(x, indices, axis)),
    "Greater": _elementwise(operator.gt, is_flag=True),
    "GreaterOrEqual": _elementwise(operator.ge, is_flag=True),
    "Less": _elementwise(operator.lt, is_flag=True),
    "LessOrEqual": _elementwise(operator.le, is_flag=True),
    "Max": _elementwise(lambda *sizes: max(sizes)),
    "Min": _elementwise(lambda *sizes: min(sizes)),
    "Mod": lambda a, b, fmod=0: _elementwise(lambda a, b: a - b * (_quotient(a, b) if fmod else a // b))(a, b),
    "Mul": _elementwise(operator.mul),
    "Neg": _elementwise(operator.neg),
    "ReduceProd": _product,
    "Sub": _elementwise(operator.sub),
    "Where": _elementwise(lambda flag, yes, no: yes if flag else no),
}


def settled(value: Any) -> Any:
    """A part of such an array may have no size that varies. Strings are objects too."""
    is_sizes = isinstance(value, np.ndarray) and value.dtype == object
    return _as_sizes(value) if is_sizes and not any(isinstance(x, str | bytes) for x in value.flat) else value
