"""Reading between an image's elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...resampling import USUAL_CUBIC, Filter, grid_sampled
from ...tensor import Tensor
from .table import Call, gradients, operator

# The most that a small image's height and width add up to.
_SMALL_IMAGE = 128
_NAMES = [
    *(f"{name}{rank}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
    *("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
]


def _resized(name: str, x: Tensor, space: list[int], how: list[Any], device: str) -> Tensor:
    """`how` is whether corners are aligned, if the mode has that, and a scale or `None` for each axis."""
    is_nearest, is_smoothed = "nearest" in name, "_aa" in name
    aligns, scales = not is_nearest and how[0], how[-len(space) :]
    resizing = Filter(
        mode="nearest" if is_nearest else "cubic" if "cubic" in name else "linear",
        nearest_mode="floor",
        cubic_coeff_a=-0.5 if is_smoothed else USUAL_CUBIC,
        antialias=is_smoothed,
        exclude_outside=is_smoothed,
    )
    # PyTorch's kernel for small images goes by the sizes on an axis that keeps its size, or doubles.
    ignores_scales = "exact" not in name and len(space) == 2 and sum(space) <= _SMALL_IMAGE
    y = x if is_nearest else x._widened()
    for axis, new, scale in reversed(list(zip(range(2, x.ndim), space, scales))):
        old, at = x.shape[axis], np.arange(new, dtype=np.float32)
        step = (old - 1) / max(new - 1, 1) if aligns else 1 / scale if scale else old / new
        if is_nearest:
            # PyTorch finds these in float32, and the last digit can decide which element is read.
            is_plain = ignores_scales and new in (old, 2 * old)
            sources = (at + np.float32(0.5 * ("exact" in name))) * np.float32(old / new if is_plain else step)
        elif old == new and resizing.mode == "linear" and not is_smoothed:
            continue
        else:
            sources = (at.astype(float) + 0.5 * (not aligns or is_smoothed)) * step - 0.5 * (not aligns or is_smoothed)
        y = resizing.along(y, axis, sources.astype(float), 1 / (step or 1), device)
    return y.round().clip(0, 255) if not x.is_floating_point() and not is_nearest else y


@operator(*_NAMES)
def upsample(x: Tensor, space: list[int] | None, *how: Any, call: Call) -> Tensor:
    if space is None or isinstance(how[-1], list) or len(how) < x.ndim - 2 + ("nearest" not in call.name):
        # The overload with one list of scales.
        scales = how[-1] or [None] * (x.ndim - 2)
        space, how = space or [int(old * scale) for old, scale in zip(x.shape[2:], scales)], (*how[:-1], *scales)
    return _resized(call.name, x, space, list(how), call.device)


@operator(*(f"{name}_backward" for name in _NAMES))
def upsample_backward(seed: Tensor, space: list[int], shape: list[int], *how: Any, call: Call) -> Tensor:
    zeros = seed.const(0, seed.dtype)._expand(shape).to(call.device)
    return gradients(lambda x: _resized(call.name, x, space, list(how), call.device), [zeros], seed)[0]


@operator("grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(x: Tensor, grid: Tensor, mode: int, padding: int, aligns: bool) -> Tensor:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return grid_sampled(x, grid, modes[mode], paddings[padding], aligns)


@operator("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sampler_backward(seed: Tensor, x: Tensor, grid: Tensor, *how: Any) -> list[Tensor]:
    return gradients(lambda x, grid: grid_sampler(x, grid, *how[:3]), [x, grid], seed)
