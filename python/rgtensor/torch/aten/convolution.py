"""Convolution and pooling."""

from __future__ import annotations

import math
import re
from typing import Any

from ...operations.pooling import Pool
from ...tensor import Tensor
from .table import Call, gradients, operator


def _per_axis(sizes: Any, rank: int) -> list[int]:
    sizes = [sizes] if isinstance(sizes, int) else sizes
    return sizes * rank if len(sizes) == 1 else sizes  # type: ignore[no-any-return]


def _rank(call: Call) -> int:
    """The number of spatial axes, from a name such as `avg_pool2d`."""
    return int(re.findall(r"(\d)d", call.name)[0])


@operator("convolution")
def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *how: Any) -> Tensor:
    strides, padding, dilations, is_transposed, extra, groups = how
    strides, padding, dilations = (_per_axis(sizes, x.ndim - 2) for sizes in (strides, padding, dilations))
    if is_transposed:
        return x.conv_transpose2d(weight, bias, groups, strides, dilations, padding, _per_axis(extra, x.ndim - 2))
    return x.conv2d(weight, bias, groups, strides, dilations, padding)


@operator("convolution_backward")
def convolution_backward(seed: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *how: Any) -> list[Tensor]:
    found = gradients(lambda x, weight: convolution(x, weight, None, *how[:-1]), [x, weight], seed)
    return [*found, seed.sum((0, *range(2, seed.ndim)))]


@operator("avg_pool1d", "avg_pool2d", "avg_pool3d")
def avg_pool(
    x: Tensor,
    kernel: Any,
    strides: Any,
    padding: Any,
    ceils: bool,
    counts_padding: bool,
    divisor: int | None = None,
    *,
    call: Call,
) -> Tensor:
    kernel, strides, padding = (_per_axis(sizes, _rank(call)) for sizes in (kernel, strides or kernel, padding))
    if divisor is None:
        floats = x if x.is_floating_point() else x.double()
        return floats.avg_pool2d(kernel, strides, 1, padding, ceils, counts_padding)
    pool = Pool.parse(call.name, x.ndim, kernel, strides, 1, padding)
    windows: Tensor = pool.windows(x._pad_last(pool.padding)._pad_last(pool.overhang(x.shape, ceils)))
    return windows.sum(range(-len(kernel), 0)).div(divisor, rounding_mode=None if x.is_floating_point() else "trunc")


@operator("avg_pool2d_backward", "avg_pool3d_backward")
def avg_pool_backward(seed: Tensor, x: Tensor, *how: Any, call: Call) -> Tensor:
    return gradients(lambda x: avg_pool(x, *how, call=call), [x], seed)[0]


def _bins(old: int, new: int) -> Tensor:
    """For each new element, which of the old it covers."""
    bins, places = Tensor._positions(new, 1).long(), Tensor._positions(old).long()
    return (places >= bins * old // new) & (places * new < (bins + 1) * old)


@operator("_adaptive_avg_pool2d", "_adaptive_avg_pool3d", "adaptive_avg_pool1d")
def adaptive_avg_pool(x: Tensor, space: list[int]) -> Tensor:
    y = x._widened()
    for axis, new in enumerate(space, x.ndim - len(space)):
        if new and x.shape[axis] % new == 0:
            y = y._replace_axes(axis, axis + 1, [new, x.shape[axis] // new]).mean(axis + 1)
        else:
            is_in, last = _bins(x.shape[axis], new), x.ndim - 1
            totals = is_in.where(y._move_axis(axis, last).unsqueeze(-2), 0).sum(-1)
            y = (totals / is_in.sum(-1))._move_axis(last, axis)
    return y


@operator("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward")
def adaptive_avg_pool_backward(seed: Tensor, x: Tensor, *, call: Call) -> Tensor:
    return gradients(lambda x: adaptive_avg_pool(x, list(seed.shape[-_rank(call) :])), [x], seed)[0]


@operator("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(x: Tensor, space: list[int]) -> tuple[Tensor, Tensor]:
    """One axis after another from the last, so that a tie goes to the first element."""
    olds = x.shape[-len(space) :]
    places = Tensor.arange(math.prod(olds)).reshape(olds)._expand(x.shape)
    for axis, new in reversed(list(enumerate(space, x.ndim - len(space)))):
        is_in, last = _bins(x.shape[axis], new), x.ndim - 1
        rows = x._move_axis(axis, last)
        best = is_in.where(rows.unsqueeze(-2), x.dtype.min).argmax(-1).maximum(is_in.argmax(-1))
        x, places = (each._move_axis(axis, last).gather(-1, best)._move_axis(last, axis) for each in (x, places))
    return x, places


@operator("max_pool2d_with_indices", "max_pool3d_with_indices")
def max_pool(x: Tensor, kernel: Any, strides: Any, padding: Any, dilations: Any, ceils: bool, *, call: Call) -> Any:
    how: list[Any] = [_per_axis(sizes, _rank(call)) for sizes in (kernel, strides or kernel, dilations, padding)]
    return x.max_pool2d(*how, ceil_mode=ceils, return_indices=True)  # type: ignore[misc]


@operator(
    *(f"{name}_backward" for rank in "23" for name in (f"max_pool{rank}d_with_indices", f"adaptive_max_pool{rank}d"))
)
def max_pool_backward(seed: Tensor, x: Tensor, *how: Any, call: Call) -> Tensor:
    rank = _rank(call)
    zeros = x.const_like(0).flatten(-rank)
    return zeros.scatter_reduce(-1, how[-1].flatten(-rank), seed.flatten(-rank), "sum").reshape(x.shape)
