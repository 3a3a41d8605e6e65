"""Attention in its several fused forms, and rotary positions."""

from __future__ import annotations

import math
from typing import Any

from ...dtype import dtypes
from ...tensor import Tensor
from .indexing import gathered, written_from
from .movement import number
from .table import MICROSOFT, Call, Read, operator, supported, wants_output


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    scale: float | None,
    is_causal: bool = False,
    is_grouped: bool = False,
    zeroes_hidden: bool = False,
) -> Tensor:
    """A query whose keys are all hidden gives NaN, as a softmax does, or else zeros."""
    dtype, further = queries.dtype, scale * math.sqrt(queries.shape[-1]) if scale is not None else 1.0
    # Exporters store the usual scale in float32, some as two square roots.
    queries = queries._widened() if math.isclose(further, 1, rel_tol=3e-7) else queries._widened() * further
    if zeroes_hidden:
        return queries.scaled_dot_product_attention(keys, values, mask, 0.0, is_causal, is_grouped)._to(dtype)
    return queries._attend(keys, values, mask, is_causal, is_grouped, 0.0)._to(dtype)


def _heads(x: Tensor, count: int) -> Tensor:
    """From `(batch, length, width)` to `(batch, heads, length, width)`."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], count, x.shape[2] // count).transpose(1, 2)


def _joined(heads: Tensor) -> Tensor:
    return heads.transpose(1, 2).flatten(2)


def _after(past: Tensor | None, new: Tensor) -> Tensor:
    return new if past is None or not past.shape[2] else past.cat(new, dim=2)


def _hiding(mask: Tensor | None, is_seen: Tensor) -> Tensor:
    if mask is None or mask.dtype is dtypes.bool:
        return is_seen if mask is None else mask & is_seen
    return is_seen.where(mask, -math.inf)


def _distances(queries: Tensor, keys: Tensor, first: Any) -> Tensor:
    """How far each key lies before each query, when the first query is at this position."""
    distances: Tensor = Tensor._positions(queries.shape[2], 1) + first - Tensor._positions(keys.shape[2])
    return distances


@operator("Attention")
def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    past_keys: Tensor | None = None,
    past_values: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 0,
    call: Call,
) -> Any:
    """The cases that the fused kernel can run."""
    is_windowed = max(left_window_size, right_window_size) >= 0
    if softcap or is_windowed or lengths is not None or wants_output(call, 3) or softmax_precision > 1:
        return NotImplemented
    q, k, v = _heads(queries, q_num_heads), _heads(keys, kv_num_heads), _heads(values, kv_num_heads)
    k, v, earlier = _after(past_keys, k), _after(past_values, v), 0 if past_keys is None else past_keys.shape[2]
    if mask is not None and (mask.shape[-1] != k.shape[2] or dtypes.is_int(mask.dtype)):
        return NotImplemented
    if is_causal and (earlier or mask is not None):
        mask, is_causal = _hiding(mask, _distances(q, k, earlier) >= 0), False
    y = attend(q, k, v, mask, scale, bool(is_causal), q.shape[1] != k.shape[1], zeroes_hidden=True)
    return _joined(y) if queries.ndim == 3 else y, k, v


def _seen_keys(mask: Tensor, batch: int, count: int) -> Tensor:
    """From ONNX Runtime's masks: the end of each sequence, perhaps followed by its start, or a flag for each key."""
    if mask.ndim == 1:
        supported("the length of mask_index", mask.shape[0], batch, 2 * batch)
        places, bounds = Tensor._positions(count), mask.reshape(-1, batch, 1, 1, 1)
        return (places < bounds[0]) & (places >= (bounds[1] if len(bounds) > 1 else 0))
    supported("the rank of the mask", mask.ndim, 2, 3)
    return (mask > 0).reshape(batch, 1, -1, mask.shape[-1])


def _masked_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> Tensor:
    if mask is not None:
        penalty = _seen_keys(mask, q.shape[0], k.shape[2]).where(q.const(0, q.dtype), mask_filter_value)
        bias = penalty if bias is None else bias + penalty
    is_causal, earlier = bool(unidirectional) and q.shape[2] > 1, k.shape[2] - q.shape[2]
    if is_causal and (earlier or bias is not None):
        bias, is_causal = _hiding(bias, _distances(q, k, earlier) >= 0), False
    return _joined(attend(q, k, v, bias, scale or None, is_causal))


def projected_attention(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    **others: Any,
) -> tuple[Tensor, Tensor]:
    """Of queries, keys and values that lie side by side."""
    parts = projected.split(qkv_hidden_sizes or projected.shape[-1] // 3, -1)
    q, k, v = (_heads(part, num_heads) for part in parts)
    k, v = (k, v) if past is None else (_after(past[0], k), _after(past[1], v))
    return _masked_attention(q, k, v, mask, bias, **others), k.stack(v) if k.shape == v.shape else k


ATTENTION_ATTRIBUTES: list[Any] = [projected_attention, _masked_attention]


@operator(MICROSOFT + "Attention", passes=ATTENTION_ATTRIBUTES)
def self_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, Tensor]:
    return projected_attention(x.linear(weight, bias), mask, past, attention_bias, **others)


def _unpacked(x: Tensor) -> list[Tensor]:
    """Two or three operands may come as one, of the shape `(batch, length, heads, count, width)`."""
    return [x[:, :, :, at].flatten(2) for at in range(x.shape[3])] if x.ndim == 5 else [x]


@operator(MICROSOFT + "MultiHeadAttention", passes=[_masked_attention])
def multi_head_attention(
    queries: Tensor,
    keys: Tensor | None = None,
    values: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_keys: Tensor | None = None,
    past_values: Tensor | None = None,
    *,
    num_heads: int,
    **others: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    given = [x for x in (queries, keys, values) if x is not None]
    parts = [part for x in given for part in _unpacked(x)]
    if bias is not None:
        width = parts[0].shape[-1]
        # Keys and values that are already in heads come from a cache, and have their biases.
        biases = bias.split([width, width, len(bias) - 2 * width])
        parts = [x + own if x.ndim == 3 else x for x, own in zip(parts, biases)]
    q, k, v = (_heads(part, num_heads) for part in parts)
    if others.get("unidirectional") and q.shape[2] > 1 and q.shape[2] != k.shape[2]:
        # Nothing says where the queries then lie, and ONNX Runtime puts the last one apart from the others.
        raise NotImplementedError("unidirectional is not supported with another number of new keys than of queries")
    k, v = _after(past_keys, k), _after(past_values, v)
    return _masked_attention(q, k, v, mask, attention_bias, **others), k, v


def _rotated(heads: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor, is_interleaved: int) -> Tensor:
    pairs, axis = cosines.shape[-1], -1 if is_interleaved else -2
    cos, sin = (gathered(table, 0, positions).unsqueeze(-3).unsqueeze(axis) for table in (cosines, sines))
    signs = (Tensor.arange(2) * 2 - 1).reshape((2,) if is_interleaved else (2, 1))._to(heads.dtype)
    paired = heads[..., : 2 * pairs].unflatten(-1, (pairs, 2) if is_interleaved else (2, pairs))
    turned = (paired * cos + paired.flip(axis) * (sin * signs)).flatten(-2)
    return turned if 2 * pairs == heads.shape[-1] else turned.cat(heads[..., 2 * pairs :], dim=-1)


def _from_each_start(positions: Tensor, length: int) -> Tensor:
    """One number is the first of the positions."""
    return positions.reshape(1, 1) + Tensor.arange(length) if positions.numel() == 1 else positions


@operator(MICROSOFT + "RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
    call: Call,
) -> Tensor:
    supported("scale", scale, 1.0)
    supported("is_packed_batching", is_packed_batching, 0)
    heads = _heads(x, num_heads or x.shape[-1] // (2 * cosines.shape[-1]))
    cosines, sines = (table[:, : rotary_embedding_dim // 2 or None] for table in (cosines, sines))
    positions = call.within(_from_each_start(positions, heads.shape[2]), len(cosines))
    y = _rotated(heads, positions, cosines, sines, interleaved)
    return _joined(y) if x.ndim == 3 else y


@operator(MICROSOFT + "GroupQueryAttention")
def group_query_attention(
    queries: Tensor,
    keys: Tensor | None,
    values: Tensor | None,
    past_keys: Tensor | None,
    past_values: Tensor | None,
    last_positions: Tensor,
    total_length: Read,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    positions: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """The past has room for the new keys, or grows to hold them. Each example's go after its own earlier ones."""
    supported("smooth_softmax", max(smooth_softmax, 0), 0)
    if keys is None or values is None:
        q, k, v = _heads(queries, num_heads + 2 * kv_num_heads).split([num_heads, kv_num_heads, kv_num_heads], 1)
    else:
        q, k, v = _heads(queries, num_heads), _heads(keys, kv_num_heads), _heads(values, kv_num_heads)
    length, total, ends = q.shape[2], number(total_length), last_positions.reshape(-1, 1, 1, 1) + 1
    starts = ends.const_like(0) if length == total else ends - length
    if do_rotary and cosines is not None and sines is not None:
        positions = (
            starts[:, 0, 0] + Tensor.arange(length) if positions is None else _from_each_start(positions, length)
        )
        if total > len(cosines):
            raise IndexError(f"a length of {total} is beyond the {len(cosines)} positions that it has angles for")
        q, k = (_rotated(x, positions, cosines, sines, rotary_interleaved) for x in (q, k))
    if past_keys is not None and past_values is not None and (length < total or past_keys.shape[2] > total):
        room = max(total - past_keys.shape[2], 0)
        k, v = (
            written_from(old._pad_axis(2, 0, room), new, starts, 2) for old, new in ((past_keys, k), (past_values, v))
        )
    used_keys, used_values = k[:, :, :total], v[:, :, :total]
    distances = _distances(q, used_keys, starts)
    is_seen = (distances >= 0) & (distances < (local_window_size if local_window_size >= 0 else total))
    mask = _hiding(None if bias is None else bias[..., :total], is_seen)
    if not softcap:
        return _joined(attend(q, used_keys, used_values, mask, scale or None, is_grouped=True)), k, v
    used_keys, used_values = (x.repeat_interleave(num_heads // kv_num_heads, 1) for x in (used_keys, used_values))
    scores = (q @ used_keys.transpose(-1, -2) * ((scale or q.shape[-1] ** -0.5) / softcap)).tanh() * softcap
    shares = (is_seen.where(scores, -math.inf) if bias is None else scores + mask).softmax()
    return _joined(shares @ used_values), k, v
