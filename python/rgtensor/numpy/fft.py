"""Discrete Fourier transforms of any length. `norm` says which direction is scaled: backward, forward or ortho."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _native
from ..operations.arguments import one_of
from ..operations.fourier import half_spectrum, real_signal
from ..tensor import Tensor
from .arrays import ArrayLike, ndarray
from .creation import arange, zeros
from .elementwise import divide
from .inspection import astype
from .joining import concatenate, roll
from .operands import array_of, as_tensor, axes_of, axis_of, checked
from .searching import where
from .ufuncs import Elementwise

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


def _rows(a: ArrayLike, axis: int, size: int | None) -> Any:
    """Inexact, with the axis last, and cut or padded to a size."""
    x = array_of(a)
    x = x if x.dtype.kind in "fc" and x.itemsize > 2 else x.astype(float if x.dtype.kind in "biu" else np.float32)
    rows = x if axis_of(x, axis) == x.ndim - 1 else x.swapaxes(axis, -1)
    if (size := rows.shape[-1] if size is None else size) < 1:
        raise ValueError(f"a Fourier transform cannot have {size} points")
    if size <= rows.shape[-1]:
        return rows if size == rows.shape[-1] else rows[..., :size]
    return concatenate([rows, zeros((*rows.shape[:-1], size - rows.shape[-1]), x.dtype, device=x.device)], -1)


def _run(routine: str, rows: ndarray, as_graph: Callable[[Tensor], Tensor]) -> Any:
    dtype = checked(rows.dtype if routine == "real_fft" else np.result_type(rows.dtype, np.complex64))
    found = _native.factored(routine, [rows], dtype)
    return found[0] if found else ndarray(as_graph(as_tensor(rows, dtype)))


def _finished(rows: ndarray, size: int, axis: int, norm: Norm, inverse: bool) -> ndarray:
    """Scaled, and with its last axis put back."""
    one_of("norm", norm, (None, "backward", "forward", "ortho"))
    if norm == "ortho" or inverse != (norm == "forward"):
        rows = (_divided if rows.dtype.kind == "c" else divide)(rows, size**0.5 if norm == "ortho" else float(size))
    return rows if axis in (-1, rows.ndim - 1) else rows.swapaxes(axis, -1)


_divided = Elementwise(
    2,
    lambda z, divisor: (z.real / divisor)._binary("complex", z.imag / divisor),
    lambda kinds: [checked(kinds[0]), checked(np.finfo(kinds[0]).dtype), checked(kinds[0])],
)


def _transform(a: ArrayLike, n: int | None, axis: int, norm: Norm, inverse: bool) -> ndarray:
    rows = _rows(a, axis, n)
    spectrum = _run("inverse_fft" if inverse else "fft", rows, lambda x: x.fft(-1, inverse))
    return _finished(spectrum, rows.shape[-1], axis, norm, inverse)


def _of_real(a: ArrayLike, n: int | None, axis: int, norm: Norm, inverse: bool) -> ndarray:
    if (rows := _rows(a, axis, n)).dtype.kind == "c":
        raise TypeError(f"this transform takes real numbers, not {rows.dtype}")
    spectrum = _run("real_fft", rows, half_spectrum)
    return _finished(spectrum.conj() if inverse else spectrum, rows.shape[-1], axis, norm, inverse)


def _to_real(a: ArrayLike, n: int | None, axis: int, norm: Norm, inverse: bool) -> ndarray:
    size = 2 * (np.shape(a)[axis_of(array_of(a), axis)] - 1) if n is None else n
    half = _rows(a, axis, size // 2 + 1 if size > 0 else size)
    routine = "inverse_odd_real_fft" if size % 2 else "inverse_real_fft"
    signal = _run(routine, half if inverse else half.conj(), lambda x: real_signal(x, size))
    return _finished(signal, size, axis, norm, inverse)


def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None) -> ndarray:
    """The transform along an axis, which is first cut or padded to `n` points."""
    return _transform(a, n, axis, norm, False)


def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None) -> ndarray:
    """The inverse of `fft`."""
    return _transform(a, n, axis, norm, True)


def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None) -> ndarray:
    """`fft` of real numbers, without the negative frequencies."""
    return _of_real(a, n, axis, norm, False)


def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None) -> ndarray:
    """The inverse of `rfft`, with `n` points."""
    return _to_real(a, n, axis, norm, True)


def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None) -> ndarray:
    """`fft` of a Hermitian signal, given its first half."""
    return _to_real(a, n, axis, norm, False)


def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None) -> ndarray:
    """The inverse of `hfft`."""
    return _of_real(a, n, axis, norm, True)


def _passes(x: ndarray, s: Sizes, axes: Sizes) -> list[tuple[int | None, int]]:
    """The size and the axis of each transform."""
    axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
    if s is not None and len(s) != len(axes):
        raise ValueError(f"the sizes {s} do not pair with the axes {axes}")
    return [(None if s is None else x.shape[axis] if s[at] == -1 else s[at], axis) for at, axis in enumerate(axes)]


def _in_turn(x: ndarray, passes: list[tuple[int | None, int]], norm: Norm, inverse: bool) -> ndarray:
    for n, axis in passes:
        x = _transform(x, n, axis, norm, inverse)
    return x


def fftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: Norm = None) -> ndarray:
    """`fft` along several axes, or along all."""
    x = array_of(a)
    return _in_turn(x, _passes(x, s, axes)[::-1], norm, False)


def ifftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: Norm = None) -> ndarray:
    """The inverse of `fftn`."""
    x = array_of(a)
    return _in_turn(x, _passes(x, s, axes)[::-1], norm, True)


def rfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: Norm = None) -> ndarray:
    """`rfft` along the last of the axes, and `fft` along the others."""
    x = array_of(a)
    *others, last = _passes(x, s, axes)
    return _in_turn(_of_real(x, *last, norm, False), others[::-1], norm, False)


def irfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: Norm = None) -> ndarray:
    """The inverse of `rfftn`."""
    x = array_of(a)
    *others, last = _passes(x, s, axes)
    return _to_real(_in_turn(x, others, norm, True), *last, norm, True)


def _on_last_two(transform: Any) -> Any:
    def function(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = None) -> Any:
        return transform(a, s, axes, norm)

    function.__name__, function.__doc__ = f"{transform.__name__[:-1]}2", f"`{transform.__name__}` of the last two axes."
    return function


fft2, ifft2, rfft2, irfft2 = map(_on_last_two, (fftn, ifftn, rfftn, irfftn))


def _frequencies(counts: ndarray, n: int, d: float, dtype: Any) -> ndarray:
    if not isinstance(n, int | np.integer) or n < 1 or checked(dtype).kind != "float":
        raise ValueError(f"cannot give the frequencies of {n} points as {checked(dtype).name}")
    return astype(counts, dtype) * float(1 / (n * d))


def fftfreq(n: int, d: float = 1.0, *, dtype: Any = None, device: str | None = None) -> ndarray:
    """The frequency of each result of `fft`, for samples `d` apart."""
    index = arange(n, device=device)
    return _frequencies(where(2 * index < n, index, index - n), n, d, dtype)


def rfftfreq(n: int, d: float = 1.0, *, dtype: Any = None, device: str | None = None) -> ndarray:
    """The frequency of each result of `rfft`, for samples `d` apart."""
    return _frequencies(arange(n // 2 + 1, device=device), n, d, dtype)


def _shifted(x: ndarray, axes: Any, direction: int) -> ndarray:
    found = axes_of(x, axes)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in found], found)


def fftshift(x: ArrayLike, axes: Any = None) -> ndarray:
    """With the zero frequency in the middle."""
    return _shifted(array_of(x), axes, 1)


def ifftshift(x: ArrayLike, axes: Any = None) -> ndarray:
    """The inverse of `fftshift`."""
    return _shifted(array_of(x), axes, -1)
