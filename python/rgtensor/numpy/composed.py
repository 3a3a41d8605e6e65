"""Functions of single elements that are composed of the ufuncs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..operations.arguments import one_of
from ..tensor import Tensor
from .arrays import ArrayLike
from .creation import arange, asarray, zeros
from .elementwise import copysign, floor, isfinite, isinf, ldexp, log2, of_floats, trunc
from .joining import concatenate
from .operands import array_of, delivered
from .searching import where
from .views import moveaxis, ravel


def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Any, Any]:
    """The floor of the quotient, and the remainder."""
    x = x1 if type(x1) in (int, float) and np.ndim(x2) else array_of(x1)
    return x // (y := x2 if np.isscalar(x2) else array_of(x2)), x % y


def modf(x: ArrayLike, /) -> tuple[Any, Any]:
    """The fraction and the whole part, each with the number's sign."""
    whole = trunc(signed := copysign(x, x))
    return copysign(where(isinf(signed), 0, signed - whole), signed), whole


def frexp(x: ArrayLike, /) -> tuple[Any, Any]:
    """A fraction from a half up to 1, and the power of two that it is scaled by."""
    x = copysign(x, x)
    is_plain = isfinite(x) & (x != 0)
    guess = where(is_plain, floor(log2(abs(x).astype(float))) + 1, 0).astype(np.int32)
    # The logarithm may have been rounded across a whole number.
    size = abs(ldexp(x, -guess))
    exponent = guess + (is_plain & (size >= 1)) - (is_plain & (size < 0.5))
    return ldexp(x, -exponent), exponent


def fix(x: ArrayLike, out: Any = None) -> Any:
    """Rounded towards zero."""
    return delivered(trunc(x), out)


def isposinf(x: ArrayLike) -> Any:
    """Whether each element is infinity."""
    return isinf(x) & (array_of(x) > 0)


def isneginf(x: ArrayLike) -> Any:
    """Whether each element is minus infinity."""
    return isinf(x) & (array_of(x) < 0)


def iscomplex(x: ArrayLike) -> Any:
    """Whether each element has an imaginary part."""
    return array_of(x).imag != 0


def isreal(x: ArrayLike) -> Any:
    """Whether each element has no imaginary part."""
    return array_of(x).imag == 0


def real_if_close(a: ArrayLike, tol: float = 100) -> Any:
    """The real part, if all imaginary parts are below `tol`. One above 1 counts rounding errors."""
    if (x := array_of(a)).dtype.kind != "c":
        return x
    return x.real.copy() if (abs(x.imag) < (tol * np.finfo(x.dtype).eps if tol > 1 else tol)).all() else x


def _sinc(x: Tensor) -> Tensor:
    angle = math.pi * x.eq(0).where(1, x._widened())
    return x.eq(0).where(1, angle.sin() / angle)


def _bessel(x: Tensor) -> Tensor:
    """The power series near 0, and the asymptotic one beyond."""
    size = x._widened().abs()
    near, far, small, large = size.minimum(20), size.maximum(20), size.const_like(1), size.const_like(1)
    for k in range(40, 0, -1):
        small = 1 + small * (near * near) * (0.25 / (k * k))
    for k in range(24, 0, -1):
        large = 1 + large / far * ((2 * k - 1) ** 2 / (8 * k))
    return (size < 20).where(small, far.exp() * (large / far.sqrt()) / math.sqrt(math.tau))


def _documented(function: Callable[[Any], Any], name: str, text: str) -> Callable[[ArrayLike], Any]:
    def call(x: ArrayLike) -> Any:
        return function(x)

    call.__name__, call.__doc__ = name, text
    return call


sinc = _documented(of_floats(_sinc), "sinc", "`sin(pi * x) / (pi * x)`.")
i0 = _documented(of_floats(_bessel), "i0", "The modified Bessel function of the first kind and order 0.")


def _bit_places(bitorder: str) -> Any:
    one_of("bitorder", bitorder, ("big", "little"))
    return arange(8, dtype=np.uint8)[:: -1 if bitorder == "big" else 1]


def packbits(a: ArrayLike, /, axis: int | None = None, bitorder: str = "big") -> Any:
    """A byte for each eight truths along an axis, or of the flattened array."""
    if (x := array_of(a)).dtype.kind not in "biu":
        raise TypeError(f"packbits: cannot take {x.dtype}")
    bits = moveaxis(ravel(x) if axis is None else x, axis or 0, -1) != 0
    *lead, count = bits.shape
    bits = concatenate([bits, zeros((*lead, -count % 8), bool, device=x.device)], -1).reshape(*lead, -(-count // 8), 8)
    packed = (bits.astype(np.uint8) << asarray(_bit_places(bitorder), device=x.device)).sum(-1).astype(np.uint8)
    return moveaxis(packed, -1, axis or 0)


def unpackbits(a: ArrayLike, /, axis: int | None = None, count: int | None = None, bitorder: str = "big") -> Any:
    """The inverse of `packbits`, with `count` bits."""
    if (x := array_of(a)).dtype != np.uint8:
        raise TypeError(f"unpackbits: cannot take {x.dtype}")
    x = moveaxis(ravel(x) if axis is None else x, axis or 0, -1)
    *lead, size = x.shape
    bits = (x[..., None] >> asarray(_bit_places(bitorder), device=x.device) & 1).reshape(*lead, 8 * size)
    bits = concatenate([bits, zeros((*lead, max((count or 0) - 8 * size, 0)), np.uint8, device=x.device)], -1)
    return moveaxis(bits[..., :count], -1, axis or 0)
