"""Keeps an operation that is built from several from losing digits on the way."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ..dtype import DType, dtypes, least_upper_dtype, of_kind
from .core import Core

P = ParamSpec("P")
V = TypeVar("V")

# float32 holds every integer up to this one.
WHOLE_IN_FLOAT32 = 1 << 24


def _is_half(operand: object) -> bool:
    return isinstance(operand, Core) and operand.dtype in (dtypes.float16, dtypes.bfloat16)


def rounded_once(formula: Callable[P, V]) -> Callable[P, V]:
    """Computes half types in float32, and rounds the result to the dtype that the operands promote to. The first
    argument is a value, and any sequence among the others is an operand."""

    @functools.wraps(formula)
    def function(*args: Any, **kwargs: Any) -> Any:
        if not any(map(_is_half, (*args, *kwargs.values()))):
            return formula(*args, **kwargs)
        given: list[DType] = []

        def widened(operand: Any) -> Any:
            operand = args[0]._value(operand) if isinstance(operand, list | tuple | np.ndarray) else operand
            given.extend([operand.dtype] if isinstance(operand, Core) else [])
            return operand._widened() if _is_half(operand) else operand

        result: Any = formula(*map(widened, args), **{name: widened(operand) for name, operand in kwargs.items()})
        return result._to(least_upper_dtype(*given)) if result.dtype is dtypes.float32 else result

    return function


def is_wide_integer(x: Core) -> bool:
    """Whether float32 would round some of its dtype's numbers."""
    return dtypes.is_int(x.dtype) and x.dtype.max > WHOLE_IN_FLOAT32


def difference(a: Any, b: Any) -> Any:
    """`a - b` as floats. Integers are subtracted first, so that large ones that lie close together stay apart."""
    dtype = least_upper_dtype(a.dtype, b.dtype)
    a, b = a._to(dtype), b._to(dtype)
    if not is_wide_integer(a):
        return a._widened() - b._widened()
    unsigned = of_kind("uint", dtype.itemsize)
    size = (a.maximum(b)._to(unsigned) - a.minimum(b)._to(unsigned))._widened()
    return (a < b).where(-size, size)
