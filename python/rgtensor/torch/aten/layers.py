"""Convolution, pooling and normalisation."""

from __future__ import annotations

import math
import re
from typing import Any

from ...operations.pooling import Pool
from ...tensor import Tensor
from .table import Call, gradients, operator


def _each(sizes: Any, rank: int) -> list[int]:
    sizes = [sizes] if isinstance(sizes, int) else sizes
    return sizes * rank if len(sizes) == 1 else sizes  # type: ignore[no-any-return]


def _rank(call: Call) -> int:
    """As in `avg_pool2d`."""
    return int(re.findall(r"(\d)d", call.name)[0])


@operator("convolution")
def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *how: Any) -> Tensor:
    strides, padding, dilations, is_transposed, extra, groups = how
    strides, padding, dilations = (_each(sizes, x.ndim - 2) for sizes in (strides, padding, dilations))
    if is_transposed:
        return x.conv_transpose2d(weight, bias, groups, strides, dilations, padding, _each(extra, x.ndim - 2))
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
    kernel, strides, padding = (_each(sizes, _rank(call)) for sizes in (kernel, strides or kernel, padding))
    if divisor is None and x.is_floating_point():
        return x.avg_pool2d(kernel, strides, 1, padding, ceils, counts_padding)
    pool = Pool.parse(call.name, x.ndim, kernel, strides, 1, padding)
    if divisor is None:
        return x.double().avg_pool2d(kernel, strides, 1, padding, ceils, counts_padding)
    windows: Tensor = pool.windows(x._pad_last(pool.padding)._pad_last(pool.overhang(x.shape, ceils)))
    return windows.sum(range(-len(kernel), 0)) / divisor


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
    how: list[Any] = [_each(sizes, _rank(call)) for sizes in (kernel, strides or kernel, dilations, padding)]
    return x.max_pool2d(*how, ceil_mode=ceils, return_indices=True)  # type: ignore[misc]


@operator(
    *(f"{name}_backward" for rank in "23" for name in (f"max_pool{rank}d_with_indices", f"adaptive_max_pool{rank}d"))
)
def max_pool_backward(seed: Tensor, x: Tensor, *how: Any, call: Call) -> Tensor:
    rank = _rank(call)
    zeros = x.const_like(0).flatten(-rank)
    return zeros.scatter_reduce(-1, how[-1].flatten(-rank), seed.flatten(-rank), "sum").reshape(x.shape)


def _affine(y: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Any = None) -> Tensor:
    y = y if weight is None else y * weight.reshape(shape or weight.shape)
    return y if bias is None else y + bias.reshape(shape or bias.shape)


def _standardised(x: Tensor, axes: Any, epsilon: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """With the mean, the factor and the variance, which keep their axes."""
    mean = (wide := x._widened()).mean(axes, True)
    variance = (wide - mean).square().mean(axes, True)
    factor = (variance + epsilon).rsqrt()
    return (wide - mean) * factor, mean, factor, variance


@operator("native_layer_norm")
def layer_norm(x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, epsilon: float) -> Any:
    y, mean, factor, _ = _standardised(x, range(x.ndim - len(shape), x.ndim), epsilon)
    return _affine(y, weight, bias), mean, factor


@operator("_weight_norm_interface_backward")
def weight_norm_backward(seed: Tensor, direction: Tensor, gain: Tensor, norms: Tensor, axis: int) -> list[Tensor]:
    others = [at for at in range(direction.ndim) if at != axis]
    return gradients(lambda v, g: v * (g * v.square().sum(others, True).rsqrt()), [direction, gain], seed)


@operator("native_group_norm")
def group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    epsilon: float,
) -> Any:
    y, mean, factor, _ = _standardised(x.reshape(batch, groups, channels // groups * area), 2, epsilon)
    y = _affine(y.reshape(batch, channels, area), weight, bias, (channels, 1))
    return y.reshape(x.shape), mean.squeeze(2), factor.squeeze(2)


@operator("_native_batch_norm_legit_no_training")
def frozen_batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    epsilon: float,
) -> Any:
    nothing = x.const(0, x.dtype)._expand([0])
    return x.batchnorm(weight, bias, mean, (variance._widened() + epsilon).rsqrt()), nothing, nothing


@operator("_native_batch_norm_legit_functional", "_native_batch_norm_legit.no_stats")
def batch_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Any) -> Any:
    """Running statistics come after the bias, and their new values after the other results."""
    *running, is_training, momentum, epsilon = rest
    if not is_training:
        return *frozen_batch_norm(x, weight, bias, running[0], running[1], momentum, epsilon), *running
    y, mean, factor, variance = _standardised(x, (0, *range(2, x.ndim)), epsilon)
    count = x.numel() // x.shape[1]
    seen = mean.flatten().detach(), variance.flatten().detach() * (count / max(count - 1, 1))
    moved = [old * (1 - momentum) + new * momentum for old, new in zip(running, seen)]
    return _affine(y, weight, bias, mean.shape), mean.flatten(), factor.flatten(), *moved
