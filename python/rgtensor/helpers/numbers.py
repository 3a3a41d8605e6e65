"""Arithmetic on sizes."""

import math
from collections.abc import Sequence
from typing import Any


def ceildiv(num: Any, amt: Any) -> Any:
    """The quotient, rounded up."""
    quotient = -(-num // amt)
    return int(quotient) if isinstance(quotient, float) else quotient


def round_up(num: Any, amt: Any) -> Any:
    """To a multiple of `amt`."""
    return ceildiv(num, amt) * amt


def round_down(num: Any, amt: Any) -> Any:
    """To a multiple of `amt`."""
    return num // amt * amt


def next_power2(x: int) -> int:
    """The least power of two that is at least `x`."""
    return 1 << max(x - 1, 0).bit_length()


def polyN(x: Any, p: Sequence[float]) -> Any:
    """The polynomial with these coefficients, from the highest power down, at `x`."""
    total: Any = 0.0
    for coefficient in p:
        total = total * x + coefficient
    return total


def strides_for_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """Row-major strides, with 0 for an axis of size 1."""
    return tuple(0 if size == 1 else math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape))
