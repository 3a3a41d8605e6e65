"""Chooses the precision in which an operation that is built from several is computed."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, TypeVarTuple

import numpy as np

from ..dtype import DType, DTypeLike, dtypes, least_upper_dtype, of_kind, to_dtype
from ..helpers.settings import AUTOCAST, Context
from .core import Core

P = ParamSpec("P")
V = TypeVar("V")
Ts = TypeVarTuple("Ts")

# float32 holds every integer up to this one.
WHOLE_IN_FLOAT32 = 1 << 24
HALVES = (dtypes.float16, dtypes.bfloat16)


def _is_half(operand: object) -> bool:
    return isinstance(operand, Core) and operand.dtype in HALVES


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
            if isinstance(operand, Core):
                given.append(operand.dtype)
            return operand._widened() if _is_half(operand) else operand

        result: Any = formula(*map(widened, args), **{name: widened(operand) for name, operand in kwargs.items()})
        return result._to(least_upper_dtype(*given)) if result.dtype is dtypes.float32 else result

    return function


def autocast(dtype: DTypeLike = "bfloat16", enabled: bool = True) -> Context:
    """A block in which layers multiply in a half type, while their weights and gradients stay in float32.

    `linear`, convolutions and attention round their float32 operands to `dtype`. So do `@` and `einsum`, where another
    operand has that dtype. Losses are given in float32.

    >>> with autocast("bfloat16"):
    ...     nn.Linear(2, 2)(Tensor.ones(2)).dtype
    dtypes.bfloat16
    """
    if to_dtype(dtype) not in HALVES:
        raise ValueError(f"autocast: expected float16 or bfloat16, not {to_dtype(dtype).name}")
    return Context(AUTOCAST=to_dtype(dtype).name if enabled else "")


def autocast_operands(*operands: *Ts, follows_halves: bool = False) -> tuple[*Ts]:
    """A product's operands, some of which may be `None`. With `follows_halves`, only if one is rounded already."""
    if not (name := AUTOCAST.value):
        return operands
    half, given = to_dtype(name), [x.dtype for x in operands if isinstance(x, Core)]
    if not set(given) <= {dtypes.float32, *HALVES} or (follows_halves and half not in given):
        return operands
    return tuple(x.cast(half) if isinstance(x, Core) else x for x in operands)  # type: ignore[return-value]


def as_loss(formula: Callable[P, V]) -> Callable[P, V]:
    """`rounded_once`, but for `autocast`, where a loss that is to be scaled stays in float32."""
    rounded = rounded_once(formula)

    @functools.wraps(formula)
    def function(scores: Any, *args: Any, **kwargs: Any) -> Any:
        return rounded(scores._widened() if AUTOCAST.value and _is_half(scores) else scores, *args, **kwargs)

    return function  # type: ignore[return-value]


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
