"""Functions that give complex results where a real argument is outside their domain."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from . import elementwise
from .arrays import ArrayLike
from .operands import array_of

__all__ = ["arccos", "arcsin", "arctanh", "log", "log2", "log10", "logn", "power", "sqrt"]


def _complex_if(x: ArrayLike, is_outside: Callable[[Any], Any]) -> Any:
    array = array_of(x)
    is_real = array.dtype.kind != "c"
    return array.astype(np.result_type(array.dtype, np.complex64)) if is_real and is_outside(array).any() else array


def _is_negative(x: Any) -> Any:
    return x < 0


def _extended(name: str, is_outside: Callable[[Any], Any]) -> Callable[[ArrayLike], Any]:
    def function(x: ArrayLike) -> Any:
        return getattr(elementwise, name)(_complex_if(x, is_outside))

    function.__name__, function.__doc__ = name, f"`{name}`, in complex numbers if it must be."
    return function


sqrt, log, log2, log10 = (_extended(name, _is_negative) for name in ("sqrt", "log", "log2", "log10"))
arccos, arcsin, arctanh = (_extended(name, lambda x: abs(x) > 1) for name in ("arccos", "arcsin", "arctanh"))


def logn(n: ArrayLike, x: ArrayLike) -> Any:
    """The logarithm to the base `n`."""
    return log(x) / log(n)


def power(x: ArrayLike, p: ArrayLike) -> Any:
    """`power`, in complex numbers for a negative base, and in floats for a negative exponent."""
    exponent = array_of(p)
    return _complex_if(x, _is_negative) ** (exponent * 1.0 if (exponent < 0).any() else exponent)
