"""Reads between an image's elements, in each of the ways that imported models ask for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .host import Array
from .operations.arguments import one_of
from .tensor import Tensor

# The parameter of Keys's kernel that ONNX and PyTorch take by default.
USUAL_CUBIC = -0.75
_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _cubic(distance: Any, a: float) -> tuple[Any, Any]:
    """Keys's kernel, for distances up to 1 and from there to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return near, far


@dataclass(kw_only=True)
class Filter:
    """For points that depend only on shapes, so that the host can find their weights. The names are ONNX's."""

    mode: str = "nearest"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = USUAL_CUBIC
    exclude_outside: int = 0
    antialias: int = 0

    def _taps(self, sources: Array, old: int, scale: float) -> tuple[Array, Array]:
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

    def along(self, x: Tensor, axis: int, sources: Array, scale: float, device: str) -> Tensor:
        """`sources` says where each new element lies among the old."""
        one_of("mode", self.mode, ("nearest", "linear", "cubic"))
        one_of("nearest_mode", self.nearest_mode, tuple(_ROUNDINGS))
        old, new = x.shape[axis], len(sources)
        if np.array_equal(sources, np.arange(old)):
            return x
        if self.mode == "nearest":
            # A ratio of sizes is not exact, and must not be rounded across an element.
            places = _ROUNDINGS[self.nearest_mode](sources.round(9)).clip(0, old - 1).astype(np.int32)
            is_repeat = new % old == 0 and np.array_equal(places, np.arange(old).repeat(new // old))
            return x.repeat_interleave(new // old, axis) if is_repeat else x._take(axis, Tensor(places, device))
        places, weights = self._taps(sources, old, scale)
        factors = Tensor(weights, device, x.real.dtype).detach().reshape(*weights.shape, *[1] * (x.ndim - 1 - axis))
        taken = x._take(axis, Tensor(places.ravel(), device))._replace_axes(axis, axis + 1, places.shape)
        return (taken * factors).sum(axis + 1).contiguous()


def _neighbours(at: Tensor, mode: str) -> list[tuple[Tensor, Any]]:
    """The elements around each point on one axis, and their weights."""
    if mode == "nearest":
        return [(at.round(), 1)]
    below = at.floor()
    beyond = at - below
    if mode == "linear":
        return [(below, 1 - beyond), (below + 1, beyond)]
    weights = [
        _cubic(1 + beyond, USUAL_CUBIC)[1],
        _cubic(beyond, USUAL_CUBIC)[0],
        _cubic(1 - beyond, USUAL_CUBIC)[0],
        _cubic(2 - beyond, USUAL_CUBIC)[1],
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


def grid_sampled(x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    """At points from -1 to 1, whose coordinates start with that along the last axis."""
    one_of("mode", mode, ("nearest", "linear", "cubic"))
    one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    margin = 0.0 if align_corners else 0.5

    def bound(at: Tensor, size: int) -> Tensor:
        return (_reflected(at, -margin, size - 1 + margin) if padding_mode == "reflection" else at).clip(0, size - 1)

    points = [
        (grid[..., -1 - axis]._widened() + 1) / 2 * (size - 1 + 2 * margin) - margin
        for axis, size in enumerate(x.shape[2:])
    ]
    first, *rest = sampled(x, points[0]._positions_along(0), points, mode, None if padding_mode == "zeros" else bound)
    return sum(rest, first)._move_axis(x.ndim - 1, 1)._to(x.dtype)
