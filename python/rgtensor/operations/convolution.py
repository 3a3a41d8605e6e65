"""Convolution in any number of spatial axes, on `(batch, channels, *space)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

from ..dtype import DType, DTypeLike, least_upper_dtype
from ..helpers import IMAGE, WINO, Context
from .arguments import Sizes, per_axis, require_fixed, window_padding
from .core import Operand
from .precision import autocast_operands
from .products import Products


class Convolution(Products):
    def _check_filters(
        self, name: str, weight: Self, bias: Self | None, groups: int, channels: tuple[int, int]
    ) -> None:
        inputs, outputs = channels
        if groups != 1:
            require_fixed(name, "a number of grouped channels", [groups, weight.shape[0]])
        if groups < 1 or self.shape[1] != inputs or weight.shape[0] % groups:
            raise ValueError(
                f"{name}: the weight {weight.shape} in {groups} groups does not suit the input {self.shape}"
            )
        if bias is not None and bias.shape != (outputs,):
            raise ValueError(f"{name}: the bias {bias.shape} does not suit {outputs} output channels")

    def _spatial_rank(self, name: str, weight: Self) -> int:
        if self.ndim != weight.ndim or self.ndim < 3:
            raise ValueError(
                f"{name}: the input {self.shape} and the weight {weight.shape} need one rank, of 3 or more"
            )
        require_fixed(name, "the kernel's size", weight.shape[2:])
        return self.ndim - 2

    def _with_bias(self, bias: Self | None, dtype: DType) -> Self:
        """Narrows these sums only once the bias is in them."""
        if bias is None:
            return self._to(dtype)
        total = self + bias._reshape((bias.shape[0], *(1,) * (self.ndim - 2)))
        return total._to(least_upper_dtype(dtype, bias.dtype))

    def conv2d(
        self,
        weight: Operand,
        bias: Operand | None = None,
        groups: int = 1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        dtype: DTypeLike | None = None,
    ) -> Self:
        """Cross-correlation with a weight of shape `(out channels, in channels / groups, *kernel)`.

        `padding` is one number, one for each spatial axis, or two for each starting at the last.

        >>> Tensor([[[1.0, 2.0, 3.0]]]).conv2d(Tensor([[[1.0, 10.0]]])).tolist()
        [[[21.0, 32.0]]]
        """
        self, weight, bias = autocast_operands(self, self._value(weight), self._value_or_none(bias))
        rank = self._spatial_rank("conv2d", weight)
        outputs, inputs, *kernel = weight.shape
        self._check_filters("conv2d", weight, bias, groups, (inputs * groups, outputs))
        strides, dilations = per_axis("conv2d stride", stride, rank), per_axis("conv2d dilation", dilation, rank)
        working, result = self._product_dtypes(weight, dtype)
        x = (
            self._to(working)
            ._pad_last(window_padding("conv2d", padding, rank))
            ._replace_axes(1, 2, [groups, 1, inputs])
        )
        if any(isinstance(n, int) and n <= (k - 1) * d for n, k, d in zip(x.shape[4:], kernel, dilations)):
            raise ValueError(f"conv2d: the weight {weight.shape} reaches beyond the input {self.shape} and its padding")
        filters = weight._to(working)._replace_axes(0, 1, [groups, outputs // groups])
        is_tiled = {*kernel} == {3} and {*strides, *dilations} == {1} and all(isinstance(n, int) for n in x.shape[4:])
        if WINO and not IMAGE and x._is_inexact() and is_tiled:
            y = x._winograd(filters)
        else:
            if IMAGE:
                x, filters = x._in_fours(3), filters._in_fours(2)
                x, filters = x._move_axis(x.ndim - 1, 4), filters._move_axis(filters.ndim - 1, 3)
            y = x._correlate(filters, strides, dilations)
        return y._replace_axes(1, 3, [outputs])._with_bias(bias, result)

    def image_conv2d(
        self,
        weight: Operand,
        bias: Operand | None = None,
        groups: int = 1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        dtype: DTypeLike | None = None,
    ) -> Self:
        """`conv2d` on operands stored with their channels packed in fours, as under `Context(IMAGE=1)`.

        >>> Tensor([[[1.0, 2.0, 3.0]]]).image_conv2d(Tensor([[[1.0, 10.0]]])).tolist()
        [[[21.0, 32.0]]]
        """
        with Context(IMAGE=1):
            return self.conv2d(weight, bias, groups, stride, dilation, padding, dtype)

    def _transformed(self, rank: int, transform: Callable[..., list[Self]]) -> Self:
        """Applies a linear map, given on the slices of one axis, to each of the first `rank` axes."""
        x = self
        for axis in range(rank):
            first, *rest = transform(*(x._pick(axis, index) for index in range(x.shape[axis])))
            x = first.stack(*rest, dim=axis)
        return x

    def _winograd(self, filters: Self) -> Self:
        """F(2, 3) on each axis (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2015): two
        outputs from four multiplications, not six. Larger tiles save more, but lose digits."""
        rank = self.ndim - 4
        sizes = [size - 2 for size in self.shape[4:]]
        tiles = self._pad_last([(0, size % 2) for size in sizes])
        tiles = tiles._apply("window", [(axis, 4, 2, 1) for axis in range(4, self.ndim)])
        tiles = tiles._permute([*range(self.ndim, tiles.ndim), *range(self.ndim)])
        tiles = tiles._transformed(rank, lambda a, b, c, d: [a - c, b + c, c - b, b - d])
        filters = filters._permute([*range(3, filters.ndim), 0, 1, 2])
        filters = filters._transformed(rank, lambda a, b, c: [a, (a + b + c) * 0.5, (a - b + c) * 0.5, c])
        # (*tile, batch, group, 1, channel, *position) times (*tile, 1, group, output, channel, *ones)
        product = tiles * filters._insert_axes([rank, *range(rank + 4, tiles.ndim)])
        y = product.sum(rank + 3)._transformed(rank, lambda a, b, c, d: [a + b + c, b - c - d])
        y = y._permute([rank, rank + 1, rank + 2, *(at for axis in range(rank) for at in (rank + 3 + axis, axis))])
        y = y._reshape([*y.shape[:3], *(size + size % 2 for size in sizes)])
        return y._pad_last([(0, -(size % 2)) for size in sizes])

    def conv_transpose2d(
        self,
        weight: Operand,
        bias: Operand | None = None,
        groups: int = 1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
    ) -> Self:
        """The adjoint of `conv2d`, with a weight of shape `(in channels, out channels / groups, *kernel)`.

        >>> Tensor([[[1.0, 2.0]]]).conv_transpose2d(Tensor([[[1.0, 10.0]]])).tolist()
        [[[1.0, 12.0, 20.0]]]
        """
        self, weight, bias = autocast_operands(self, self._value(weight), self._value_or_none(bias))
        name = "conv_transpose2d"
        rank = self._spatial_rank(name, weight)
        inputs, outputs, *kernel = weight.shape
        self._check_filters(name, weight, bias, groups, (inputs, outputs * groups))
        strides, dilations = per_axis(f"{name} stride", stride, rank), per_axis(f"{name} dilation", dilation, rank)
        working, result = self._product_dtypes(weight, None)
        # (batch, group, channel, 1, *position, *ones) times (group, channel, output, *ones, *kernel)
        x = self._to(working)._reshape((self.shape[0], groups, inputs // groups, 1, *self.shape[2:], *(1,) * rank))
        windows = (x * weight._to(working)._reshape((groups, inputs // groups, outputs, *(1,) * rank, *kernel))).sum(2)
        sizes = [(n - 1) * s + (k - 1) * d + 1 for n, k, s, d in zip(self.shape[2:], kernel, strides, dilations)]
        y = windows._apply(
            "fold", (list(zip(range(3, 3 + rank), kernel, strides, dilations)), (*windows.shape[:3], *sizes))
        )
        widths = zip(window_padding(name, padding, rank), per_axis(f"{name} output_padding", output_padding, rank))
        y = y._pad_last([(-before, extra - after) for (before, after), extra in widths])
        return y._replace_axes(1, 3, [outputs * groups])._with_bias(bias, result)
