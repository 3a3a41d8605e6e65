"""Attention."""

from __future__ import annotations

import math

from ...tensor import Tensor
from .table import gradients, operator


@operator("scaled_dot_product_attention")
def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool = True,
) -> Tensor:
    if dropout:
        raise NotImplementedError("fused attention has no dropout")
    if scale is not None and not math.isclose(further := scale * math.sqrt(queries.shape[-1]), 1, rel_tol=1e-9):
        queries = queries._widened() * further
    if is_causal and mask is not None:
        is_seen = Tensor._positions(queries.shape[-2], 1) >= Tensor._positions(keys.shape[-2])
        mask, is_causal = is_seen.where(mask, -math.inf if mask.is_floating_point() else False), False
    is_grouped = enable_gqa and queries.ndim > 2 and queries.shape[-3] != keys.shape[-3]
    return queries.scaled_dot_product_attention(keys, values, mask, 0.0, is_causal, is_grouped)


@operator("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    q: Tensor, k: Tensor, v: Tensor, dropout: float, is_causal: bool, *, attn_mask: Tensor | None, scale: float | None
) -> tuple[Tensor, Tensor]:
    """The second result, the logarithm of each softmax's total, costs nothing unless the model itself uses it."""
    keys = k.repeat_interleave(q.shape[1] // k.shape[1], 1)._widened()
    scores = q._widened() @ keys.transpose(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    scores = (scores._diagonal_numbers("attention") <= 0).where(scores, -math.inf) if is_causal else scores
    totals = (scores if attn_mask is None else scores + attn_mask).logsumexp(-1)
    return attention(q, k, v, attn_mask, dropout, is_causal, scale=scale), totals


@operator("_scaled_dot_product_flash_attention_for_cpu_backward")
def flash_attention_backward(
    seed: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    result: Tensor,
    totals: Tensor,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None,
    scale: float | None,
) -> list[Tensor]:
    return gradients(lambda q, k, v: attention(q, k, v, attn_mask, dropout, is_causal, scale=scale), [q, k, v], seed)
