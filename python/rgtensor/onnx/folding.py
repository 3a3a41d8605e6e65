"""Shape arithmetic: the operators that the host works out when their inputs are known and small.

Each has its operator's parameters, and may give `None` to leave the node to that. Operators that only move elements
take arrays as they take tensors, so are not here.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..host import Array
from . import sizes
from .graph import Node
from .values import MAX_KNOWN, numpy_dtype


def _quotient(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _filled(shape: Array, value: Array | None = None) -> Any:
    fill = np.float32(0) if value is None else value.reshape(())
    return np.full(shape.tolist(), fill) if math.prod(shape.tolist()) <= MAX_KNOWN else None


def _expanded(x: Array, shape: Array) -> Any:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.tolist())))


def _range(start: Array, limit: Array, delta: Array, stash_type: int = 1) -> Any:
    first, last, step = (each.item() for each in (start, limit, delta))
    is_short = start.dtype.kind == "i" and step and (last - first) // step <= MAX_KNOWN
    return np.arange(first, last, step, dtype=start.dtype) if is_short else None


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def fold(x: Array, axes: Any = (), keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        if x.dtype.kind != "i" or not x.size or noop_with_empty_axes:
            return None
        return function(x, tuple(axes) or None, keepdims=bool(keepdims)).astype(x.dtype)

    return fold


_FOLDS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": lambda x, to, **_: x.astype(numpy_dtype(to)),
    "Ceil": np.ceil,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "ConstantOfShape": _filled,
    "Div": _quotient,
    "Equal": np.equal,
    "Expand": _expanded,
    "Floor": np.floor,
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *parts: functools.reduce(np.maximum, parts),
    "Min": lambda *parts: functools.reduce(np.minimum, parts),
    "Mod": lambda a, b, fmod=0: np.fmod(a, b) if fmod else np.mod(a, b),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": lambda a, b: np.power(a, b).astype(a.dtype) if a.dtype.kind == "f" else None,
    "Range": _range,
    "Reciprocal": np.reciprocal,
    "ReduceMax": _reduction(np.max),
    "ReduceMin": _reduction(np.min),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}


def folded(node: Node, inputs: Sequence[Any]) -> Array | None:
    if node.kind not in _FOLDS:
        return None
    if any(map(sizes.varies, inputs)):
        are_known = all(isinstance(x, np.ndarray) and x.size <= MAX_KNOWN for x in inputs)
        return sizes.FOLDS[node.kind](*inputs, **node.attributes) if are_known and node.kind in sizes.FOLDS else None
    if not all(isinstance(x, np.ndarray) and x.size <= MAX_KNOWN and x.dtype.kind in "biuf" for x in inputs):
        return None
    with np.errstate(all="ignore"):
        result = _FOLDS[node.kind](*inputs, **node.attributes)
    # A larger one is better made by the kernel that uses it.
    return None if result is None or result.size > MAX_KNOWN else np.asarray(result)
