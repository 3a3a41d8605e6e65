"""Normalisation."""

from __future__ import annotations

from typing import Any

from ...tensor import Tensor
from .table import gradients, operator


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
