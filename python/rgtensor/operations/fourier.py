"""The discrete Fourier transform of any length, in n log n time.

The CPU hands it to a library. Elsewhere a length is split into two factors (Cooley and Tukey) until a part is short
enough to be one matrix product. A large prime becomes a convolution of a smooth length (Bluestein). Inside, a complex
array is a real one of shape `(2, length, rest)`, with its two parts first, so that each product is a single
contraction.
"""

from __future__ import annotations

import math
from typing import Any, Self

from ..dtype import DType, dtypes, least_upper_dtype
from .arguments import resolve_axis
from .products import Products

# The longest transform that is one matrix product, if it could be split and if it could not.
_MAX_DIRECT = 32
_MAX_DIRECT_PRIME = 131
# Bounds the search for a factor, which matters only for lengths that no memory holds.
_MAX_FACTOR = 1 << 20


class Fourier(Products):
    def fft(self, axis: int = -1, inverse: bool = False) -> Self:
        """The discrete Fourier transform along an axis. Neither direction is scaled.

        >>> Tensor([1.0, 2.0, 3.0, 4.0]).fft().tolist()
        [(10+0j), (-2+2j), (-2+0j), (-2-2j)]
        """
        x = self._widened()
        axis = resolve_axis("fft", axis, self.shape)
        if not self.ndim:
            raise ValueError("fft: a value with no axes has no transform")
        if not isinstance(size := self.shape[axis], int):
            # Each length has an algorithm of its own, so jit traces again for each.
            return x._narrow(axis, 0, int(size)).fft(axis, inverse)._narrow(axis, 0, size)
        moved = x._move_axis(axis, 0)
        length, rest = size, math.prod(moved.shape[1:])
        if length < 2 or rest == 0:
            return x + 0j
        if x._may_use_libraries():
            rows = x._move_axis(axis, x.ndim - 1)._to(least_upper_dtype(x.dtype, dtypes.complex64))
            spectrum: Self = _by_library(rows, inverse)._move_axis(x.ndim - 1, axis)
            return spectrum
        flat = moved._reshape((length, rest))
        # Swapping the parts before and after a transform reverses it.
        parts = [flat.imag, flat.real] if inverse else [flat.real, flat.imag]
        result = _transform(parts[0].stack(parts[1]))._reshape((2, *moved.shape))._move_axis(1, axis + 1)
        transformed: Self = result._pick(0, int(inverse))._binary("complex", result._pick(0, int(not inverse)))
        return transformed


def _call(routine: str, rows: Any) -> Any:
    return rows._apply("library", routine)._apply("result", 0)


def _by_library(rows: Any, inverse: bool) -> Any:
    spectrum = _call("inverse_fft" if inverse else "fft", rows)
    return spectrum._with_gradient(_inverse_gradient if inverse else _forward_gradient, rows)


def _forward_gradient(gradient: Any, _: Any, rows: Any) -> tuple[Any]:
    return (gradient.to(rows.device).fft(-1, True),)


def _inverse_gradient(gradient: Any, _: Any, rows: Any) -> tuple[Any]:
    return (gradient.to(rows.device).fft(-1),)


def _has_library(rows: Any) -> bool:
    return bool(rows._may_use_libraries() and isinstance(rows.shape[-1], int) and rows.numel() != 0)


def half_spectrum(rows: Any) -> Any:
    """The transform of real rows, without the negative frequencies."""
    if _has_library(rows):
        return _call("real_fft", rows)._with_gradient(_half_gradient, rows)
    return rows.fft()._narrow(rows.ndim - 1, 0, rows.shape[-1] // 2 + 1)


def _half_gradient(gradient: Any, _: Any, rows: Any) -> tuple[Any]:
    return (gradient.to(rows.device).pad_to(*rows.shape).fft(-1, True).real,)


def real_signal(half: Any, length: int) -> Any:
    """The unscaled inverse of `half_spectrum`. The missing half adds as much again to the real part."""
    frequency = half._positions_along(half.ndim - 1)
    doubled = ((frequency > 0) & (2 * frequency < length)).where(half + half, half.real)
    composed = doubled.pad_to(*half.shape[:-1], length).fft(-1, True).real
    if not _has_library(half):
        return composed
    signal = _call("inverse_odd_real_fft" if length % 2 else "inverse_real_fft", half)
    return signal._with_gradient(_passed_on, composed)


def _passed_on(gradient: Any, *_: Any) -> tuple[Any]:
    return (gradient,)


def _roots(turns: Any, period: int, dtype: DType) -> tuple[Any, Any]:
    """The parts of `exp(-2πi turns / period)`. Whole quarter turns are taken off in integers, so those are exact."""
    turns = turns._to(dtypes.int64) % period
    quarters = (8 * turns + period) // (2 * period)
    angle = (4 * turns - quarters * period)._to(dtype) * (math.pi / 2 / period)
    cosine, sine, is_odd = angle.cos(), angle.sin(), (quarters & 1).eq(1)
    real, imaginary = is_odd.where(0 - sine, cosine), is_odd.where(cosine, sine)
    is_opposite = (quarters & 2).eq(2)
    return is_opposite.where(0 - real, real).contiguous(), is_opposite.where(imaginary, 0 - imaginary).contiguous()


def _times(x: Any, real: Any, imaginary: Any) -> Any:
    is_real_part = x._positions(2, x.ndim - 1).eq(0)
    return x * real + x._apply("flip", (0,)) * is_real_part.where(-imaginary, imaginary)


def _smaller_factor(length: int) -> int:
    return next(factor for factor in range(min(math.isqrt(length), _MAX_FACTOR), 0, -1) if length % factor == 0)


def _transform(x: Any) -> Any:
    _, length, rest = x.shape
    first = _smaller_factor(length)
    if length <= (_MAX_DIRECT if first > 1 else _MAX_DIRECT_PRIME):
        real, imaginary = _roots(x._positions(length, 1) * x._positions(length), length, x.dtype)
        matrix = real.cat(-imaginary, dim=1).cat(imaginary.cat(real, dim=1))
        return (matrix @ x._reshape((2 * length, rest)))._reshape(x.shape)
    if first == 1:
        return _by_convolution(x)
    second = length // first
    columns = _transform(x._reshape((2, first, second * rest)))._reshape((2, first, second, rest))
    # The table of twiddles is the product of two that are far smaller.
    fine = _smaller_factor(second)
    frequency = x._positions(first, 1)._to(dtypes.int64)
    a, b = _roots(x._positions(second // fine, 3) * frequency * fine, length, x.dtype)
    c, d = _roots(x._positions(fine, 2) * frequency, length, x.dtype)
    crossed = columns._permute((0, 2, 1, 3))._reshape((2, second // fine, fine, first, rest))
    twiddled = _times(crossed, a * c - b * d, a * d + b * c)
    return _transform(twiddled._reshape((2, second, first * rest)))._reshape(x.shape)


def _by_convolution(x: Any) -> Any:
    """`jk` is `(j² + k² - (k - j)²) / 2`, so the transform is a chirp times a convolution with its conjugate."""
    length = x.shape[1]
    smooth = min(odd << ((2 * length - 2) // odd).bit_length() for odd in (1, 3, 5, 9, 15))
    position = x._positions(smooth, 1)._to(dtypes.int64)
    distance = position.minimum(smooth - position)
    real, imaginary = _roots(distance * distance, 2 * length, x.dtype)
    kernel = _transform((distance < length).where(real.stack(-imaginary), 0)) / smooth
    chirp = real._narrow(0, 0, length), imaginary._narrow(0, 0, length)
    spectrum = _transform(_times(x, *chirp)._pad_axis(1, 0, smooth - length))
    product = _times(spectrum, kernel._pick(0, 0), kernel._pick(0, 1))
    return _times(_transform(product._apply("flip", (0,)))._apply("flip", (0,))._narrow(1, 0, length), *chirp)
