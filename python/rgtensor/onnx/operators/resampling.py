"""Reading between an image's elements: on a regular grid, or at computed points."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...dtype import dtypes
from ...host import Array
from ...resampling import Filter, grid_sampled, sampled
from ...tensor import Tensor
from .convolution import Windows
from .table import MICROSOFT, Call, Read, operator, supported


@dataclass(kw_only=True)
class Resizing(Filter):
    """The attributes of `Resize`."""

    coordinate_transformation_mode: str = "half_pixel"
    extrapolation_value: float = 0.0

    def sources(self, old: int, new: int, scale: float, start: float, end: float) -> Array:
        """Where each new element lies among the old."""
        at, exact = np.arange(new, dtype=np.float64), old * scale
        centred: Array = (at + 0.5) / scale - 0.5
        match self.coordinate_transformation_mode:
            case "half_pixel":
                return centred
            case "half_pixel_symmetric":
                return centred + old / 2 * (1 - new / exact)
            case "pytorch_half_pixel":
                return centred * (new > 1)
            case "align_corners":
                return at * (old - 1) / max(new - 1, 1)
            case "asymmetric":
                return at / scale
            case "tf_half_pixel_for_nn":
                return centred + 0.5
            case "tf_crop_and_resize":
                return (start + (at / (new - 1) if new > 1 else at + 0.5) * (end - start)) * (old - 1)
        raise NotImplementedError(
            f"coordinate_transformation_mode={self.coordinate_transformation_mode!r} is not supported"
        )

    def resized(self, x: Tensor, axis: int, sources: Array, scale: float, call: Call) -> Tensor:
        y, old, trailing = self.along(x, axis, sources, scale, call.device), x.shape[axis], [1] * (x.ndim - 1 - axis)
        if self.coordinate_transformation_mode != "tf_crop_and_resize":
            return y
        is_inside = call.tensor((sources >= 0) & (sources <= old - 1)).reshape(-1, *trailing)
        return is_inside.where(y, self.extrapolation_value)._to(y.dtype)


def _scaled_sizes(olds: Sequence[int], scales: Sequence[float]) -> list[int]:
    """In float32, as the scales are stored: 0.6 times 5 must give 3."""
    return [int(np.float32(old) * np.float32(scale)) for old, scale in zip(olds, scales, strict=True)]


@operator("Resize", passes=[Resizing])
def resize(
    x: Tensor,
    roi: Read = None,
    scales: Read = None,
    sizes: Read = None,
    *,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    call: Call,
    **attributes: Any,
) -> Tensor:
    if call.node.version < 11:
        return upsample(x, roi, call=call, **attributes)
    axes = [axis % x.ndim for axis in axes or range(x.ndim)]
    olds = [x.shape[axis] for axis in axes]
    if not sizes:
        sizes = _scaled_sizes(olds, scales)
    else:
        scales = [new / max(old, 1) for old, new in zip(olds, sizes, strict=True)]
        policy = supported("keep_aspect_ratio_policy", keep_aspect_ratio_policy, "stretch", "not_larger", "not_smaller")
        if policy != "stretch":
            scales = [(min if policy == "not_larger" else max)(scales)] * len(axes)
            sizes = [int(old * scales[0] + 0.5) for old in olds]
    return _resized(x, Resizing(**attributes), axes, sizes, scales, roi, call)


def _resized(x: Tensor, how: Resizing, axes: Sequence[int], sizes: Any, scales: Any, roi: Any, call: Call) -> Tensor:
    y = x if how.mode == "nearest" else x._widened()
    roi = roi or [0.0] * len(axes) + [1.0] * len(axes)
    sides = zip(axes, sizes, scales, roi, roi[len(axes) :])
    # The last axis is the dearest to read, so comes while the image is small.
    for axis, new, scale, start, end in sorted(sides, key=lambda side: side[0] * (1 if side[2] < 1 else -1)):
        y = how.resized(y, axis, how.sources(x.shape[axis], new, scale, start, end), scale, call)
    if dtypes.is_int(x.dtype) and y.is_floating_point():
        y = y.round().clip(x.dtype.min, x.dtype.max)
    return y._to(x.dtype)


class _Upsampling(Resizing):
    """Before opset 11, the nearest element is the one after on an axis that shrinks, and else the one before."""

    def resized(self, x: Tensor, axis: int, sources: Array, scale: float, call: Call) -> Tensor:
        self.nearest_mode = "ceil" if scale < 1 else "floor"
        return super().resized(x, axis, sources, scale, call)


@operator("Upsample")
def upsample(x: Tensor, scales: Read, *, mode: str = "nearest", call: Call) -> Tensor:
    how = _Upsampling(mode=mode, coordinate_transformation_mode="asymmetric")
    return _resized(x, how, range(x.ndim), _scaled_sizes(x.shape, scales), scales, None, call)


@operator("GridSample", MICROSOFT + "GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    return grid_sampled(x, grid, mode.removeprefix("bi"), padding_mode, bool(align_corners))


@operator("DeformConv", passes=[Windows])
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **windows: Any,
) -> Tensor:
    at, batch, space = Windows.of(windows, weight.shape[2:]), len(x), offsets.shape[2:]
    rank, images = len(space), x.reshape(batch * offset_group, -1, *x.shape[2:])
    # (image, *kernel, *space) for each axis
    shifts = offsets.reshape(len(images), *at.kernel_shape, rank, *space)._move_axis(1 + rank, 0)
    points = [
        shift + (shift._positions_along(1 + axis) * dilation + shift._positions_along(1 + rank + axis) * step - before)
        for axis, (shift, dilation, step, before) in enumerate(zip(shifts, at.dilations, at.strides, at.pads))
    ]
    first, *rest = sampled(images, points[0]._positions_along(0), points)
    seen = sum(rest, first)._move_axis(first.ndim - 1, 1)
    seen = seen if mask is None else seen * mask.reshape(len(images), 1, *seen.shape[2:])
    y = weight.reshape(group, len(weight) // group, -1) @ seen.reshape(batch, group, -1, math.prod(space))
    y = y.reshape(batch, -1, *space)
    return (y if bias is None else y + bias.reshape(-1, *[1] * rank))._to(x.dtype)
