"""Fourier transforms."""

from __future__ import annotations

import math

from ...operations.fourier import half_spectrum, real_signal
from ...tensor import Tensor
from .table import operator


def _scaled(y: Tensor, sizes: list[int], normalisation: int) -> Tensor:
    """By 1, by the root of the size, or by the size."""
    return y / math.pow(math.prod(sizes), normalisation / 2) if normalisation else y


def _transformed(x: Tensor, axes: list[int], is_inverse: bool) -> Tensor:
    for axis in axes:
        x = x.fft(axis, is_inverse)
    return x


@operator("_fft_c2c")
def complex_fft(x: Tensor, axes: list[int], normalisation: int, is_forward: bool) -> Tensor:
    return _scaled(_transformed(x, axes, not is_forward), [x.shape[axis] for axis in axes], normalisation)


@operator("_fft_r2c")
def real_fft(x: Tensor, axes: list[int], normalisation: int, is_onesided: bool) -> Tensor:
    if not is_onesided:
        return complex_fft(x, axes, normalisation, True)
    half = half_spectrum(x._move_axis(axes[-1], x.ndim - 1))._move_axis(x.ndim - 1, axes[-1])
    return _scaled(_transformed(half, axes[:-1], False), [x.shape[axis] for axis in axes], normalisation)


@operator("_fft_c2r")
def inverse_real_fft(x: Tensor, axes: list[int], normalisation: int, length: int) -> Tensor:
    half = _transformed(x, axes[:-1], True)._move_axis(axes[-1], x.ndim - 1)
    y = real_signal(half._pad_last([(0, length // 2 + 1 - half.shape[-1])]), length)._move_axis(x.ndim - 1, axes[-1])
    return _scaled(y, [y.shape[axis] for axis in axes], normalisation)
