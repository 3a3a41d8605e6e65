"""Fourier transforms, on tensors whose last axis holds one real part, or a real and an imaginary one."""

from __future__ import annotations

import numpy as np

from ...operations.arguments import resolve_axis
from ...operations.fourier import half_spectrum, real_signal
from ...tensor import Tensor
from ..values import dtype_of
from .movement import number
from .table import Call, Read, operator


def _numbers(parts: Tensor) -> Tensor:
    wide = parts._widened()
    return wide[..., 0] if parts.shape[-1] == 1 else wide[..., 0]._binary("complex", wide[..., 1])


def _spectrum(rows: Tensor, is_onesided: int) -> Tensor:
    size = rows.shape[-1]
    if not rows.is_floating_point():
        return rows.fft()[..., : size // 2 + 1 if is_onesided else None]
    half: Tensor = half_spectrum(rows)
    # A real signal's negative frequencies mirror the others.
    return half if is_onesided else half.cat(half[..., 1 : (size + 1) // 2].flip(-1).conj(), dim=-1)


def _parts(numbers: Tensor, like: Tensor) -> Tensor:
    parts = numbers.unsqueeze(-1) if numbers.is_floating_point() else numbers.real.stack(numbers.imag, dim=-1)
    return parts._to(like.dtype)


def _fitted(rows: Tensor, length: int) -> Tensor:
    return rows._pad_last([(0, length - rows.shape[-1])])


@operator("DFT")
def dft(
    x: Tensor, length: Read = None, axis: Read = None, *, inverse: int = 0, onesided: int = 0, call: Call
) -> Tensor:
    axis = resolve_axis("DFT", (1 if call.node.version < 20 else -2) if axis is None else number(axis), x.shape)
    rows = _numbers(x)._move_axis(axis, x.ndim - 2)
    if inverse and onesided:
        size = 2 * (rows.shape[-1] - 1) if length is None else number(length)
        y = real_signal(_fitted(rows, size // 2 + 1), size) / size
    else:
        rows = rows if length is None else _fitted(rows, number(length))
        y = rows.fft(-1, True) / rows.shape[-1] if inverse else _spectrum(rows, onesided)
    return _parts(y._move_axis(x.ndim - 2, axis), x)


@operator("STFT")
def stft(x: Tensor, step: Read, window: Tensor | None = None, length: Read = None, *, onesided: int = 1) -> Tensor:
    size = number(length) if length is not None else x.shape[1] if window is None else len(window)
    frames = (x._widened() if x.ndim == 2 else _numbers(x)).unfold(1, size, number(step))
    return _parts(_spectrum(frames if window is None else frames * window, onesided), x)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    bands: Read, length: Read, rate: Read, lowest: Read, highest: Read, *, output_datatype: int = 1, call: Call
) -> Tensor:
    """Triangles whose corners are at whole bins, evenly spaced in mels."""
    bands, length = number(bands), number(length)
    low, high = (2595 * np.log10(1 + number(hertz) / 700) for hertz in (lowest, highest))
    hertz = 700 * (10 ** (np.linspace(low, high, bands + 2, endpoint=False) / 2595) - 1)
    corners = call.tensor(((length + 1) * hertz // number(rate)).astype(np.float32))
    bins, start, peak, end = Tensor._positions(length // 2 + 1, 1), corners[:-2], corners[1:-1], corners[2:]
    slopes = (bins < peak).where((bins - start) / (peak - start).maximum(1), (end - bins) / (end - peak).maximum(1))
    return bins.eq(peak).where(1, slopes.relu())._to(dtype_of(output_datatype))
