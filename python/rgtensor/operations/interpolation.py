"""Resampling axes to other sizes. Source positions are fractions of integers, so that none is rounded across an
element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from ..dtype import dtypes
from .arguments import one_of
from .gathering import Gathering
from .precision import difference, is_wide_integer


class Interpolation(Gathering):
    def interpolate(self, size: Sequence[int], mode: str = "linear", align_corners: bool = False) -> Self:
        """Resamples the last axes to these sizes, by `"linear"`, `"nearest"` or `"nearest-exact"` interpolation.

        >>> Tensor([0.0, 4.0]).interpolate((3,), align_corners=True).tolist()
        [0.0, 2.0, 4.0]
        """
        one_of("interpolate: mode", mode, ("linear", "nearest", "nearest-exact"))
        if align_corners and mode != "linear":
            raise ValueError("interpolate: align_corners is for the linear mode")
        if not 0 < len(size) <= self.ndim or 0 in self.shape[-len(size) :]:
            raise ValueError(f"interpolate: cannot resample the last axes of {self.shape} to {tuple(size)}")
        if mode == "linear":
            return self._linear_resampled(size, align_corners)
        x = self
        for axis, new in enumerate(size, self.ndim - len(size)):
            x = x._nearest_resampled(axis, new, mode == "nearest-exact")
        return x._to(self.dtype)

    def _new_positions(self, old: int, new: int) -> Self:
        """In a dtype that holds the fractions' numerators."""
        return self._positions(new)._to(self._positions(2 * old * new).dtype)

    def _nearest_resampled(self, axis: int, new: int, from_centres: bool) -> Self:
        old = self.shape[axis]
        if isinstance(old, int) and isinstance(new, int) and new % old == 0:
            return self.repeat_interleave(new // old, axis)
        return self._take(axis, (2 * self._new_positions(old, new) + from_centres) * old // (2 * new))

    def _linear_resampled(self, sizes: Sequence[int], align_corners: bool) -> Self:
        # Of a wide integer, only the distance from an even neighbour is a float.
        base = self >> 1 << 1 if is_wide_integer(self) else None
        x = (self if base is None else self - base)._widened()
        for axis, new in enumerate(sizes, self.ndim - len(sizes)):
            old = self.shape[axis]
            index = self._new_positions(old, new)
            if align_corners:
                top, bottom = index * (old - 1), max(new - 1, 1)
            else:
                top, bottom = ((2 * index + 1) * old - new).relu(), 2 * new
            weight = ((top % bottom)._to(x.real.dtype) / bottom)._reshape((new, *(1,) * (self.ndim - 1 - axis)))
            before, after = top // bottom, (top // bottom + 1).minimum(old - 1)
            low, high = x._take(axis, before), x._take(axis, after)
            if base is not None:
                base, following = base._take(axis, before), base._take(axis, after)
                high = high + difference(following, base)
            x = weight.eq(0).where(low, low * (1 - weight) + high * weight)
        if base is None:
            return (x if self._is_inexact() else x.round())._to(self.dtype)
        # Half of the distance is within the range of int64.
        halves = (x / 2).trunc()
        return base + (halves._to(dtypes.int64) * 2 + (x - 2 * halves).round()._to(dtypes.int64))._to(self.dtype)
