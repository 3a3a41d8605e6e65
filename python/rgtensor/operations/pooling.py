"""Pooling over the last axes: two for a single kernel size, or else one for each size given."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from ..dtype import least_upper_float
from .arguments import Pairs, Sizes, kernel_sizes, per_axis, window_padding
from .core import Operand
from .ordering import Ordering


@dataclass
class Pool:
    name: str
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Pairs

    @classmethod
    def parse(
        cls, name: str, ndim: int, kernel_size: Sizes, stride: Sizes | None, dilation: Sizes, padding: Sizes
    ) -> Self:
        kernel = kernel_sizes(kernel_size)
        rank = len(kernel)
        strides = per_axis(f"{name} stride", kernel if stride is None else stride, rank)
        dilations = per_axis(f"{name} dilation", dilation, rank)
        if rank > ndim or min(*kernel, *strides, *dilations, 1) < 1:
            raise ValueError(
                f"{name}: cannot pool {ndim} axes with kernel {kernel}, stride {strides}, dilation {dilations}"
            )
        return cls(name, kernel, strides, dilations, window_padding(name, padding, rank))

    @property
    def reaches(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations)]

    def overhang(self, shape: tuple[int, ...], ceil_mode: bool) -> Pairs:
        """More padding, for a last window that starts before the padding after the input, and runs past it."""
        widths, space = [], shape[-len(self.kernel) :]
        for size, reach, stride, (before, after) in zip(space, self.reaches, self.strides, self.padding):
            slack = size + before + after - reach
            if isinstance(slack, int) and slack <= (-stride if ceil_mode else -1):
                raise ValueError(
                    f"{self.name}: the kernel {self.kernel} reaches beyond the input {shape} and its padding"
                )
            last = -(-slack // stride) * stride
            widths.append((0, last - slack if ceil_mode and last < size + before else 0))
        return widths

    def trimmed(self, shape: tuple[int, ...], ceil_mode: bool) -> Self:
        """A lone window need not run far past the input. Some models pool all of an image with a huge one."""
        space = shape[-len(self.kernel) :]
        sides = zip(space, self.kernel, self.dilations, self.padding, self.overhang(shape, ceil_mode))
        kernel = (
            min(own, size + sum(widths)) if isinstance(size, int) and size and dilation == 1 and extra else own
            for size, own, dilation, widths, (_, extra) in sides
        )
        return replace(self, kernel=tuple(kernel)) if ceil_mode else self

    def windows(self, padded: Any) -> Any:
        axes = range(padded.ndim - len(self.kernel), padded.ndim)
        return padded._apply("window", list(zip(axes, self.kernel, self.strides, self.dilations)))

    def folded(self, columns: Any, space: Sequence[int]) -> Any:
        """Adds `(*batch, channels * kernel, windows)` into images of these sizes, from where windows lay."""
        rank, padded = len(space), [size + sum(widths) for size, widths in zip(space, self.padding)]
        counts = [(size - reach) // stride + 1 for size, reach, stride in zip(padded, self.reaches, self.strides)]
        leading = (*columns.shape[:-2], columns.shape[-2] // math.prod(self.kernel))
        blocks = columns.reshape(math.prod(leading), *self.kernel, *counts)
        blocks = blocks.permute(0, *range(1 + rank, 1 + 2 * rank), *range(1, 1 + rank))
        sides = list(zip(range(1, 1 + rank), self.kernel, self.strides, self.dilations))
        images = blocks._apply("fold", (sides, (len(blocks), *padded)))
        return images._pad_last([(-before, -after) for before, after in self.padding]).reshape(*leading, *space)


class Pooling(Ordering):
    def avg_pool2d(
        self,
        kernel_size: Sizes = (2, 2),
        stride: Sizes | None = None,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> Self:
        """The mean of each window. The stride defaults to the kernel size.

        >>> Tensor([[1.0, 2.0], [3.0, 6.0]]).avg_pool2d().tolist()
        [[3.0]]
        """
        pool = Pool.parse("avg_pool2d", self.ndim, kernel_size, stride, dilation, padding)
        pool = pool.trimmed(self.shape, ceil_mode)
        overhang, axes = pool.overhang(self.shape, ceil_mode), range(-len(pool.kernel), 0)
        totals: Self = pool.windows(self._widened()._pad_last(pool.padding)._pad_last(overhang)).sum(axes)
        counts: Any = math.prod(pool.kernel)
        if ceil_mode or not count_include_pad:
            counted = self.const(1)._expand(self.shape[axes.start :])._pad_last(pool.padding, int(count_include_pad))
            counts = pool.windows(counted._pad_last(overhang)).sum(axes)
        return totals.div(counts)._to(least_upper_float(self.dtype))

    def max_pool2d(
        self,
        kernel_size: Sizes = (2, 2),
        stride: Sizes | None = None,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The maximum of each window, and on request its flat index in the pooled axes. A tie goes to the first
        element, and so does its gradient.

        >>> [part.tolist() for part in Tensor([[1, 9], [3, 4]]).max_pool2d(return_indices=True)]
        [[[9]], [[1]]]
        """
        pool = Pool.parse("max_pool2d", self.ndim, kernel_size, stride, dilation, padding)
        pool = pool.trimmed(self.shape, ceil_mode)
        axes = tuple(range(self.ndim, self.ndim + len(pool.kernel)))
        widths = [(a, b + extra) for (a, b), (_, extra) in zip(pool.padding, pool.overhang(self.shape, ceil_mode))]
        windows = pool.windows(self._pad_last(widths, self.dtype.min))
        peaks = windows.max(axes)
        space = self.shape[-len(axes) :]
        end = math.prod(space)
        positions = pool.windows(self._positions(end)._reshape(space)._pad_last(widths, end))
        # Padding may tie with the peak, and must come after every element. Without any, the order in a window serves.
        is_padded = any(width != 0 for pair in widths for width in pair)
        order = positions if is_padded else self._positions(math.prod(pool.kernel))._reshape(pool.kernel)
        pooled = peaks._with_gradient(_to_first_peak(axes), windows, order)
        return (pooled, _first_peak(windows, peaks, positions, axes)) if return_indices else pooled

    def max_unpool2d(
        self,
        indices: Operand,
        kernel_size: Sizes = (2, 2),
        stride: Sizes | None = None,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Self:
        """Puts pooled values back at the indices that `max_pool2d` gave, with zeros elsewhere.

        >>> Tensor([[9]]).max_unpool2d(Tensor([[1]])).tolist()
        [[0, 9], [0, 0]]
        """
        indices = self._value(indices)
        pool = Pool.parse("max_unpool2d", self.ndim, kernel_size, stride, dilation, padding)
        if indices.shape != self.shape:
            raise ValueError(f"max_unpool2d: the indices {indices.shape} and the values {self.shape} differ in shape")
        leading, pooled = self.shape[: -len(pool.kernel)], self.shape[-len(pool.kernel) :]
        sides = zip(pooled, pool.strides, pool.reaches, pool.padding)
        space = [(size - 1) * step + reach - before - after for size, step, reach, (before, after) in sides]
        space = space if output_size is None else list(output_size[-len(space) :])
        zeros, flat = self.const(0, self.dtype)._expand((*leading, math.prod(space))), (*leading, math.prod(pooled))
        return zeros.scatter(-1, indices._reshape(flat), self._reshape(flat))._reshape((*leading, *space))


def _first_peak(windows: Any, peaks: Any, order: Any, axes: tuple[int, ...]) -> Any:
    return windows._attains(peaks._insert_axes(axes)).where(order, order.dtype.max).min(axes)


@functools.cache
def _to_first_peak(axes: tuple[int, ...]) -> Callable[..., tuple[Any, None]]:
    def rule(gradient: Any, peaks: Any, windows: Any, order: Any) -> tuple[Any, None]:
        first = _first_peak(windows, peaks, order, axes)._insert_axes(axes)
        return order.eq(first).where(gradient._insert_axes(axes), 0), None

    return rule
