"""Reading between an image's elements: on a regular grid, or at computed points."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...dtype import dtypes
from ...host import Array
from ...tensor import Tensor
from .convolution import Windows
from .indexing import gathered
from .table import MICROSOFT, Call, Read, operator, supported

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _cubic(distance: Any, a: float) -> tuple[Any, Any]:
    """Keys's kernel, for distances up to 1 and from there to 2."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1, (
        ((distance - 5) * distance + 8) * distance - 4
    ) * a


@dataclass(kw_only=True)
class Resizing:
    """The attributes of `Resize`. The places that it reads, and their weights, depend only on shapes."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    antialias: int = 0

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

    def taps(self, sources: Array, old: int, scale: float) -> tuple[Array, Array]:
        """For each new element, a row of old ones and their weights."""
        squeeze = min(scale, 1) if self.antialias else 1
        reach = math.ceil((1 if self.mode == "linear" else 2) / squeeze)
        places = np.floor(sources)[:, None] + np.arange(1 - reach, reach + 1)
        distances = np.abs(places - sources[:, None]) * squeeze
        if self.mode == "linear":
            weights = np.maximum(1 - distances, 0)
        else:
            weights = np.select([distances <= 1, distances < 2], _cubic(distances, self.cubic_coeff_a))
        if self.exclude_outside:
            weights *= (places >= 0) & (places < old)
        totals = weights.sum(1, keepdims=True)
        return places.clip(0, old - 1).astype(np.int32), weights / np.where(totals, totals, 1)

    def along(self, x: Tensor, axis: int, sources: Array, scale: float, call: Call) -> Tensor:
        old, new, trailing = x.shape[axis], len(sources), [1] * (x.ndim - 1 - axis)
        if np.array_equal(sources, np.arange(old)):
            return x
        if self.mode == "nearest":
            # A ratio of sizes is not exact, and must not be rounded across an element.
            rounded = _ROUNDINGS[supported("nearest_mode", self.nearest_mode, *_ROUNDINGS)](sources.round(9))
            places = rounded.clip(0, old - 1).astype(np.int32)
            is_repeat = new % old == 0 and np.array_equal(places, np.arange(old).repeat(new // old))
            y = x.repeat_interleave(new // old, axis) if is_repeat else x._take(axis, call.tensor(places))
        else:
            places, weights = self.taps(sources, old, scale)
            factors = call.tensor(weights.astype(x.dtype.name)).reshape(*weights.shape, *trailing)
            y = (gathered(x, axis, call.tensor(places)) * factors).sum(axis + 1).contiguous()
        if self.coordinate_transformation_mode != "tf_crop_and_resize":
            return y
        is_inside = call.tensor((sources >= 0) & (sources <= old - 1)).reshape(-1, *trailing)
        return is_inside.where(y, self.extrapolation_value)._to(y.dtype)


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
        # In float32, as the scales are stored: 0.6 times 5 must give 3.
        sizes = [int(np.float32(old) * np.float32(scale)) for old, scale in zip(olds, scales, strict=True)]
    else:
        scales = [new / max(old, 1) for old, new in zip(olds, sizes, strict=True)]
        if (
            supported("keep_aspect_ratio_policy", keep_aspect_ratio_policy, "stretch", "not_larger", "not_smaller")
            != "stretch"
        ):
            scales = [(min if keep_aspect_ratio_policy == "not_larger" else max)(scales)] * len(axes)
            sizes = [int(old * scales[0] + 0.5) for old in olds]
    return _resized(x, Resizing(**attributes), axes, sizes, scales, roi, call)


def _resized(x: Tensor, how: Resizing, axes: Sequence[int], sizes: Any, scales: Any, roi: Any, call: Call) -> Tensor:
    y = x if supported("mode", how.mode, "nearest", "linear", "cubic") == "nearest" else x._widened()
    roi = roi or [0.0] * len(axes) + [1.0] * len(axes)
    # The last axis is the dearest to read, so comes while the image is small.
    for axis, new, scale, start, end in sorted(
        zip(axes, sizes, scales, roi, roi[len(axes) :]), key=lambda side: side[0] * (1 if side[2] < 1 else -1)
    ):
        y = how.along(y, axis, how.sources(x.shape[axis], new, scale, start, end), scale, call)
    if dtypes.is_int(x.dtype) and y.is_floating_point():
        y = y.round().clip(x.dtype.min, x.dtype.max)
    return y._to(x.dtype)


@operator("Upsample")
def upsample(x: Tensor, scales: Read, *, mode: str = "nearest", call: Call) -> Tensor:
    rounding = "ceil" if min(scales) < 1 else "floor"
    how = Resizing(mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding)
    sizes = [int(np.float32(old) * np.float32(scale)) for old, scale in zip(x.shape, scales, strict=True)]
    return _resized(x, how, range(x.ndim), sizes, scales, None, call)


def _neighbours(at: Tensor, mode: str) -> list[tuple[Tensor, Any]]:
    """The elements around each point on one axis, and their weights."""
    if mode == "nearest":
        return [(at.round(), 1)]
    below = at.floor()
    beyond = at - below
    if mode == "linear":
        return [(below, 1 - beyond), (below + 1, beyond)]
    weights = [
        _cubic(1 + beyond, -0.75)[1],
        _cubic(beyond, -0.75)[0],
        _cubic(1 - beyond, -0.75)[0],
        _cubic(2 - beyond, -0.75)[1],
    ]
    return [(below + step, weight) for step, weight in enumerate(weights, -1)]


def sampled(
    images: Tensor, which: Tensor, points: Sequence[Tensor], mode: str = "linear", bound: Any = None
) -> list[Tensor]:
    """The terms that sum to the channels of `images[which]` at these coordinates, which come last. Outside is zero,
    unless `bound(place, size)` brings each place inside."""
    table, space, terms = images._widened()._move_axis(1, images.ndim - 1), images.shape[2:], []
    for corner in itertools.product(*(_neighbours(at, mode) for at in points)):
        places = [bound(at, size) if bound else at.clip(-1, size) for (at, _), size in zip(corner, space)]
        weight = math.prod((weight for _, weight in corner), start=points[0].const_like(1))
        indices = [each._expand(weight.shape) for each in (which, *(at.int() for at in places))]
        terms.append(table._apply("gather", None, *indices) * weight.unsqueeze(-1))
    return terms


def _reflected(at: Tensor, low: float, high: float) -> Tensor:
    return high - ((at - low) % (2 * (high - low)) - (high - low)).abs() if high > low else at.const_like(0)


@operator("GridSample", MICROSOFT + "GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    mode = supported("mode", mode.removeprefix("bi"), "nearest", "linear", "cubic")
    margin = 0.0 if align_corners else 0.5

    def bound(at: Tensor, size: int) -> Tensor:
        return (_reflected(at, -margin, size - 1 + margin) if padding_mode == "reflection" else at).clip(0, size - 1)

    is_bounded = supported("padding_mode", padding_mode, "zeros", "border", "reflection") != "zeros"
    points = [
        (grid[..., -1 - axis]._widened() + 1) / 2 * (size - 1 + 2 * margin) - margin
        for axis, size in enumerate(x.shape[2:])
    ]
    first, *rest = sampled(x, points[0]._positions_along(0), points, mode, bound if is_bounded else None)
    return sum(rest, first)._move_axis(x.ndim - 1, 1)._to(x.dtype)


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
