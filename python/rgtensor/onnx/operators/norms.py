"""Normalisation."""

from __future__ import annotations

from typing import Any

from ...dtype import dtypes
from ...operations.arguments import resolve_axis
from ...tensor import Tensor
from .indexing import gathered
from .table import MICROSOFT, Call, operator, supported


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _affine(normalised: Tensor, scale: Tensor, bias: Tensor | None, like: Tensor) -> Tensor:
    return (normalised * scale if bias is None else normalised * scale + bias)._to(like.dtype)


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Any:
    supported("spatial", spatial, 1)
    if not training_mode:
        return x.batchnorm(scale, bias, mean, (variance._widened() + epsilon).rsqrt())._to(x.dtype)
    spread, centre = x._widened().var_mean((0, *range(2, x.ndim)), correction=0)
    y = x.batchnorm(scale, bias, centre, (spread + epsilon).rsqrt())._to(x.dtype)
    pairs = (mean, centre), (variance, spread)
    return y, *((old * momentum + new * (1 - momentum))._to(old.dtype) for old, new in pairs)


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return _affine(x._widened().layernorm(range(2, x.ndim), epsilon), _by_channel(scale, x), _by_channel(bias, x), x)


@operator("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Opset 18 has a scale for each group, and later ones for each channel."""
    groups = x._widened().unflatten(1, (num_groups, -1))
    scale, bias = (each.reshape(num_groups, -1, *[1] * (x.ndim - 2)) for each in (scale, bias))
    return _affine(groups.layernorm(range(2, groups.ndim), epsilon), scale, bias, x).reshape(x.shape)


@operator(MICROSOFT + "GroupNorm")
def group_norm_and_swish(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    axis = x.ndim - 1 if channels_last else 1
    y = group_norm(x._move_axis(axis, 1), scale, bias, num_groups=groups, epsilon=epsilon)._move_axis(1, axis)
    return y.silu() if activation else y


def _last_axes(x: Tensor, axis: int) -> range:
    return range(resolve_axis("normalisation", axis, x.shape), x.ndim)


@operator("LayerNormalization")
def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    axes, wide = _last_axes(x, axis), x._widened()
    variance, mean = wide.var_mean(axes, True, 0)
    y = _affine(wide.layernorm(axes, epsilon), scale, bias, x)
    return y, mean._to(dtypes.float32), (variance + epsilon).rsqrt()._to(dtypes.float32)


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    wide = x._widened()
    factor = (wide.square().mean(_last_axes(x, axis), True) + epsilon).rsqrt()
    return _affine(wide * factor, scale, None, scale), factor._to(dtypes.float32)


@operator(MICROSOFT + "SkipLayerNormalization")
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = x + skip if bias is None else x + bias + skip
    return *layer_norm(total, scale, shift, epsilon=epsilon), total


@operator(MICROSOFT + "SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = x + skip if bias is None else x + bias + skip
    y, factor = rms_norm(total, scale, epsilon=epsilon)
    return y._to(x.dtype), factor.const_like(0), factor, total


@operator(MICROSOFT + "EmbedLayerNormalization")
def embed_layer_norm(
    tokens: Tensor,
    segments: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
    call: Call,
) -> tuple[Tensor, Tensor, Tensor]:
    def looked_up(table: Tensor, indices: Tensor, position: int) -> Tensor:
        return gathered(table, 0, call.within(indices, len(table), position))

    by_place = position_table[: tokens.shape[1]] if positions is None else looked_up(position_table, positions, 8)
    total = looked_up(word_table, tokens, 0) + by_place
    if segments is not None and segment_table is not None:
        total = total + looked_up(segment_table, segments, 1)
    lengths = (tokens.const_like(0) if mask is None else mask).eq(1).sum(1)._to(dtypes.int32)
    return layer_norm(total, scale, shift, epsilon=epsilon)[0], lengths, total


@operator("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    wide = x._widened()
    norm = (wide.abs() ** p).sum(axis, True) ** (1 / p)
    return (wide / norm.eq(0).where(1, norm))._to(x.dtype)


@operator("LRN")
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    squares = x._widened().square()._pad_axis(1, (size - 1) // 2, size // 2)
    totals = squares._apply("window", [(1, size, 1, 1)]).sum(-1)
    return (x / (bias + alpha / size * totals) ** beta)._to(x.dtype)
