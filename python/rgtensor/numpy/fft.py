"""Discrete Fourier transforms of any length. `norm` says which direction is scaled: backward, forward or ortho."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..operations.arguments import one_of
from ..tensor import Tensor
from .arrays import ArrayLike, ndarray
from .creation import arange
from .operands import as_tensor, axes_of, axis_of, checked, inexact

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

Norm = str | None
Sizes = Sequence[int] | None


def _resized(x: Tensor, axis: int, size: int) -> Tensor:
    if size < 1:
        raise ValueError(f"a Fourier transform cannot have {size} points")
    return x._narrow(axis, 0, min(size, x.shape[axis]))._pad_axis(axis, 0, max(size - x.shape[axis], 0))


def _transform(x: Tensor, n: int | None, axis: int, norm: Norm, inverse: bool) -> Tensor:
    one_of("norm", norm, (None, "backward", "forward", "ortho"))
    axis = axis_of(x, axis)
    size = x.shape[axis] if n is None else n
    spectrum = _resized(x, axis, size).fft(axis, inverse)
    if norm != "ortho" and inverse == (norm == "forward"):
        return spectrum
    divisor = size**0.5 if norm == "ortho" else size
    return (spectrum.real / divisor)._binary("complex", spectrum.imag / divisor)


def _of_real(x: Tensor, n: int | None, axis: int, norm: Norm, inverse: bool) -> Tensor:
    if not x.is_floating_point():
        raise TypeError(f"this transform takes real numbers, not {x.dtype.name}")
    spectrum, axis = _transform(x, n, axis, norm, inverse), axis_of(x, axis)
    return spectrum._narrow(axis, 0, spectrum.shape[axis] // 2 + 1)


def _to_real(x: Tensor, n: int | None, axis: int, norm: Norm, inverse: bool) -> Tensor:
    """The missing half is the conjugate of the given one, so it adds as much again to the real part."""
    axis = axis_of(x, axis)
    size = 2 * (x.shape[axis] - 1) if n is None else n
    half = _resized(x._widened(), axis, size // 2 + 1 if size > 0 else size)
    frequency = half._positions_along(axis)
    return _transform(
        ((frequency > 0) & (2 * frequency < size)).where(half + half, half.real), size, axis, norm, inverse
    ).real


def fft(a: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = None) -> ndarray:
    """The transform along an axis, which is first cut or padded to `n` points."""
    return ndarray(_transform(inexact(a), n, axis, norm, False))


def ifft(a: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = None) -> ndarray:
    """The inverse of `fft`."""
    return ndarray(_transform(inexact(a), n, axis, norm, True))


def rfft(a: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = None) -> ndarray:
    """`fft` of real numbers, without the negative frequencies."""
    return ndarray(_of_real(inexact(a), n, axis, norm, False))


def irfft(a: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = None) -> ndarray:
    """The inverse of `rfft`, with `n` points."""
    return ndarray(_to_real(inexact(a), n, axis, norm, True))


def hfft(a: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = None) -> ndarray:
    """`fft` of a Hermitian signal, given its first half."""
    return ndarray(_to_real(inexact(a), n, axis, norm, False))


def ihfft(a: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = None) -> ndarray:
    """The inverse of `hfft`."""
    return ndarray(_of_real(inexact(a), n, axis, norm, True))


def _passes(x: Tensor, s: Sizes, axes: Sizes) -> list[tuple[int | None, int]]:
    """The size and the axis of each transform."""
    axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
    if s is not None and len(s) != len(axes):
        raise ValueError(f"the sizes {s} do not pair with the axes {axes}")
    return [(None if s is None else x.shape[axis] if s[at] == -1 else s[at], axis) for at, axis in enumerate(axes)]


def _in_turn(x: Tensor, passes: list[tuple[int | None, int]], norm: Norm, inverse: bool) -> Tensor:
    for n, axis in passes:
        x = _transform(x, n, axis, norm, inverse)
    return x._new()


def fftn(a: ArrayLike, /, s: Sizes = None, axes: Sizes = None, norm: Norm = None) -> ndarray:
    """`fft` along several axes, or along all."""
    x = inexact(a)
    return ndarray(_in_turn(x, _passes(x, s, axes)[::-1], norm, False))


def ifftn(a: ArrayLike, /, s: Sizes = None, axes: Sizes = None, norm: Norm = None) -> ndarray:
    """The inverse of `fftn`."""
    x = inexact(a)
    return ndarray(_in_turn(x, _passes(x, s, axes)[::-1], norm, True))


def rfftn(a: ArrayLike, /, s: Sizes = None, axes: Sizes = None, norm: Norm = None) -> ndarray:
    """`rfft` along the last of the axes, and `fft` along the others."""
    x = inexact(a)
    *others, last = _passes(x, s, axes)
    return ndarray(_in_turn(_of_real(x, *last, norm, False), others[::-1], norm, False))


def irfftn(a: ArrayLike, /, s: Sizes = None, axes: Sizes = None, norm: Norm = None) -> ndarray:
    """The inverse of `rfftn`."""
    x = inexact(a)
    *others, last = _passes(x, s, axes)
    return ndarray(_to_real(_in_turn(x, others, norm, True), *last, norm, True))


def _on_last_two(transform: Any) -> Any:
    def function(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = None) -> Any:
        return transform(a, s, axes, norm)

    function.__name__, function.__doc__ = f"{transform.__name__[:-1]}2", f"`{transform.__name__}` of the last two axes."
    return function


fft2, ifft2, rfft2, irfft2 = map(_on_last_two, (fftn, ifftn, rfftn, irfftn))


def _frequencies(counts: Tensor, n: int, d: float, dtype: Any) -> ndarray:
    if not isinstance(n, int | np.integer) or n < 1 or checked(dtype).kind != "float":
        raise ValueError(f"cannot give the frequencies of {n} points as {checked(dtype).name}")
    return ndarray(counts.cast(checked(dtype)) * (1 / (n * d)))


def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: str | None = None) -> ndarray:
    """The frequency of each result of `fft`, for samples `d` apart."""
    index = arange(n, device=device).tensor
    return _frequencies((2 * index < n).where(index, index - n), n, d, dtype)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: str | None = None) -> ndarray:
    """The frequency of each result of `rfft`, for samples `d` apart."""
    return _frequencies(arange(n // 2 + 1, device=device).tensor, n, d, dtype)


def _shifted(x: Tensor, axes: Any, direction: int) -> ndarray:
    found = axes_of(x, axes)
    return ndarray(x.roll([direction * (x.shape[axis] // 2) for axis in found], found))


def fftshift(x: ArrayLike, /, axes: Any = None) -> ndarray:
    """With the zero frequency in the middle."""
    return _shifted(as_tensor(x), axes, 1)


def ifftshift(x: ArrayLike, /, axes: Any = None) -> ndarray:
    """The inverse of `fftshift`."""
    return _shifted(as_tensor(x), axes, -1)
