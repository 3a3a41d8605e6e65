"""Attention as a layer."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dtype import DType, DTypeLike, dtypes
from ..operations.arguments import require_fixed
from ..tensor import Tensor
from ..uop.node import UOp
from .layers import Linear
from .norms import RMSNorm


@functools.lru_cache(16)
def _constants(values: tuple[float, ...], dtype: DType) -> UOp:
    """Unlike data, these suit any device, and the angles of equal positions are one node for all layers."""
    return UOp.stack(*(UOp.const(each, dtype) for each in values))


def rotary(x: Tensor, positions: Tensor, theta: float | Sequence[float] = 10000.0, interleaved: bool = False) -> Tensor:
    """Turns pairs of the last axis by angles that grow with the position (Su et al., "RoFormer", 2021).

    `positions` broadcast to the other axes. `theta` is the base of the frequencies, or the frequencies themselves; if
    those are too few, the rest of the axis is left as it is. A pair is two neighbours if `interleaved`, and otherwise
    has one element from each half.

    >>> nn.rotary(Tensor([[1.0, 0.0], [1.0, 0.0]]), Tensor.arange(2)).numpy()
    array([[1.    , 0.    ],
           [0.5403, 0.8415]], dtype=float32)
    """
    require_fixed("rotary", "the last axis", x.shape[-1:])
    width, wide = x.shape[-1], x._widened()
    given = np.asarray(theta)
    frequencies = given if given.ndim else given ** (np.arange(0, width, 2) / -width)
    if frequencies.ndim != 1 or 2 * (pairs := len(frequencies)) > width:
        raise ValueError(f"rotary: the last axis of {x.shape} does not hold {frequencies.size} pairs")
    try:
        positions._expand(x.shape[:-1])
    except ValueError:
        raise ValueError(f"rotary: positions of shape {positions.shape} do not broadcast to {x.shape[:-1]}") from None
    if 2 * pairs < width:
        return rotary(x[..., : 2 * pairs], positions, theta, interleaved).cat(x[..., 2 * pairs :], dim=-1)
    scales = Tensor(_constants(tuple(frequencies.tolist()), wide.dtype))
    angles = (positions._to(wide.dtype).unsqueeze(-1) * scales).unsqueeze(-1 if interleaved else -2)
    signs = (Tensor.arange(2) * 2 - 1)._reshape((2,) if interleaved else (2, 1))._to(wide.dtype)
    paired = wide._replace_axes(x.ndim - 1, x.ndim, [pairs, 2] if interleaved else [2, pairs])
    turned = paired * angles.cos() + paired.flip(-1 if interleaved else -2) * (angles.sin() * signs)
    return turned._reshape(x.shape)._to(x.dtype if x._is_inexact() else wide.dtype)


class MultiheadAttention:
    """Attention over `(batch, length, embed_dim)`, with learned projections.

    With fewer `num_kv_heads`, consecutive heads share their keys and values. `rope_theta` turns on `rotary` positions,
    and `qk_norm_eps` an `RMSNorm` of each head's queries and keys.

    >>> layer = nn.MultiheadAttention(8, 2, rope_theta=10000.0)
    >>> x, cache = Tensor.randn(1, 3, 8), layer.new_cache(1, 16)
    >>> _ = layer(x[:, :2], cache=cache, is_causal=True)
    >>> last = layer(x[:, 2:], cache=cache, start=2, is_causal=True)
    >>> last.allclose(layer(x, is_causal=True)[:, 2:], atol=1e-5).item()
    True
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        num_kv_heads: int | None = None,
        head_dim: int | None = None,
        rope_theta: float | Sequence[float] | None = None,
        rope_interleaved: bool = False,
        qk_norm_eps: float | None = None,
    ) -> None:
        num_kv_heads = num_heads if num_kv_heads is None else num_kv_heads
        if min(num_heads, num_kv_heads) < 1 or num_heads % num_kv_heads or (not head_dim and embed_dim % num_heads):
            raise ValueError(
                f"MultiheadAttention: a width of {embed_dim} cannot have {num_heads} heads with {num_kv_heads} for keys"
            )
        self.num_heads, self.num_kv_heads, self.head_dim = num_heads, num_kv_heads, head_dim or embed_dim // num_heads
        self.dropout, self.rope_theta, self.rope_interleaved = dropout, rope_theta, rope_interleaved
        self.q_proj = Linear(embed_dim, num_heads * self.head_dim, bias)
        self.k_proj, self.v_proj = (Linear(embed_dim, num_kv_heads * self.head_dim, bias) for _ in range(2))
        self.o_proj = Linear(num_heads * self.head_dim, embed_dim, bias)
        self.q_norm, self.k_norm = (
            None if qk_norm_eps is None else RMSNorm(self.head_dim, qk_norm_eps) for _ in range(2)
        )

    def new_cache(self, batch: int, length: int, dtype: DTypeLike | None = None, device: Any = None) -> Tensor:
        """Room for the keys and the values of `length` positions."""
        shape = (2, batch, self.num_kv_heads, length, self.head_dim)
        return Tensor.zeros(shape, dtype=dtype, device=device, requires_grad=False).realize()

    def _heads(self, projected: Tensor, count: int, norm: RMSNorm | None = None, start: Any = None) -> Tensor:
        heads = projected._replace_axes(2, 3, [count, self.head_dim])
        heads = norm(heads) if norm else heads
        if self.rope_theta is not None and start is not None:
            positions = Tensor.arange(heads.shape[1]) + start
            heads = rotary(heads, positions.unsqueeze(-1), self.rope_theta, self.rope_interleaved)
        return heads._permute((0, 2, 1, 3))

    def __call__(
        self,
        x: Tensor,
        memory: Tensor | None = None,
        *,
        attn_mask: Tensor | None = None,
        is_causal: bool = False,
        cache: Tensor | None = None,
        start: Any = 0,
    ) -> Tensor:
        """Keys and values come from `memory`, or else from `x`, whose first position is `start`: an int or a bound
        `Variable`. They are written into the `cache`, and its earlier ones are read too. `attn_mask` is as in
        `scaled_dot_product_attention`, and broadcasts to `(batch, heads, queries, keys)`."""
        source = x if memory is None else memory
        if x.ndim != 3 or source.ndim != 3 or (memory is not None and cache is not None):
            raise ValueError(
                "MultiheadAttention: expected (batch, length, width), and a memory or a cache but not both"
            )
        queries, count = self._heads(self.q_proj(x), self.num_heads, self.q_norm, start), x.shape[1]
        keys = self._heads(self.k_proj(source), self.num_kv_heads, self.k_norm, start if memory is None else 0)
        values = self._heads(self.v_proj(source), self.num_kv_heads)
        is_first = cache is None or (isinstance(start, int) and start == 0)
        if cache is not None:
            if not count <= (end := start + count) <= cache.shape[3]:
                raise ValueError(
                    f"MultiheadAttention: positions {start} to {end} are not in a cache of {cache.shape[3]}"
                )
            cache[..., start:end, :] = Tensor.stack(keys, values)
            keys, values = cache[..., :end, :]
        if is_causal and not (is_first and attn_mask is None):
            is_causal, offset = False, 0 if is_first else start
            if not (isinstance(count, int) and count == 1 and cache is not None):
                is_seen = Tensor.arange(keys.shape[2]) <= Tensor.arange(count).unsqueeze(1) + offset
                hidden = False if attn_mask is None or attn_mask.dtype is dtypes.bool else -np.inf
                attn_mask = is_seen if attn_mask is None else is_seen.where(attn_mask, hidden)
        is_grouped = self.num_kv_heads != self.num_heads
        mixed = queries.scaled_dot_product_attention(keys, values, attn_mask, self.dropout, is_causal, is_grouped)
        return self.o_proj(mixed._permute((0, 2, 1, 3))._replace_axes(2, 4, [self.num_heads * self.head_dim]))
