"""Operators that PyTorch has no definition of in other operators: optimisers' lists, and its fused transformer."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

_ON_LISTS = "abs add addcdiv addcmul clamp_max clamp_min div lerp maximum minimum mul neg pow reciprocal sign sqrt sub"
# The `mask_type` of a mask with a row of keys for each example. The others broadcast as they are.
_KEY_PADDING = 1


def _one_by_one(name: str, *args: Any, **kwargs: Any) -> list[torch.Tensor]:
    """A `_foreach` operator."""
    count = next(len(each) for each in args if isinstance(each, list | tuple))
    function = getattr(torch, {"maximum": "clamp_min", "minimum": "clamp_max"}.get(name, name))
    rows = zip(*(each if isinstance(each, list | tuple) else [each] * count for each in args))
    if name.startswith("addc"):
        return [function(*row[:3], value=row[3] if row[3:] else 1) for row in rows]
    return [function(*row, **kwargs) for row in rows]


def _multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight_in: Any,
    bias_in: Any,
    weight_out: Any,
    bias_out: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    """What `nn.MultiheadAttention` calls in inference. Its mask hides a key with any number but 0."""
    projections = map(functional.linear, (query, key, value), weight_in.chunk(3), bias_in.chunk(3))
    queries, keys, values = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in projections)
    is_shown = None if mask is None else (mask[:, None, None] if mask_type == _KEY_PADDING else mask) == 0
    if need_weights:
        scores = queries @ keys.mT * (width // heads) ** -0.5
        weights = (scores if is_shown is None else scores.where(is_shown, -torch.inf)).softmax(-1)
        mixed, weights = weights @ values, weights.mean(1) if average_weights else weights
    else:
        mixed, weights = functional.scaled_dot_product_attention(queries, keys, values, is_shown), None
    return functional.linear(mixed.transpose(1, 2).flatten(2), weight_out, bias_out), weights


def _encoder_layer(x: Any, *args: Any) -> Any:
    """What `nn.TransformerEncoderLayer` calls in inference."""
    attention, (uses_gelu, norms_first, eps), norms, dense = args[:6], args[6:9], args[9:13], args[13:17]
    mask, mask_type = (*args[17:], None, None)[:2]

    def attend(x: Any) -> Any:
        return _multi_head_attention(x, x, x, *attention, mask, False, True, mask_type)[0]  # type: ignore[call-arg]

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *dense[:2])), *dense[2:])

    for branch, (weight, bias) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        norm = functools.partial(
            functional.layer_norm, normalized_shape=weight.shape, weight=weight, bias=bias, eps=eps
        )
        x = x + branch(norm(x)) if norms_first else norm(x + branch(x))
    return x


def definitions() -> dict[Any, Callable[..., Any]]:
    found: dict[Any, Callable[..., Any]] = {
        torch.ops.aten._native_multi_head_attention.default: _multi_head_attention,
        torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }
    for name in _ON_LISTS.split():
        packet = getattr(torch.ops.aten, f"_foreach_{name}")
        overloads = [each for each in packet.overloads() if "out" not in each]
        if name.startswith("addc"):
            # This overload has its factors in a tensor, and `value` must be a number.
            overloads.remove("Tensor")
        found |= {getattr(packet, each): functools.partial(_one_by_one, name) for each in overloads}
    return found
