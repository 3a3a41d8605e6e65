"""Attention."""

from __future__ import annotations

import math
from typing import Self

from ..dtype import dtypes, least_upper_float
from .products import Products
from .random import Random


class Attention(Products, Random):
    def scaled_dot_product_attention(
        self,
        key: Self,
        value: Self,
        attn_mask: Self | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        enable_gqa: bool = False,
    ) -> Self:
        """`softmax(self @ key.T / sqrt(width)) @ value`, on `(..., heads, length, width)`.

        A bool mask keeps the scores where it is true, and any other is added to them. A query with no key left gives
        zeros. With `enable_gqa`, consecutive query heads share each key and value head.

        >>> keys = Tensor.zeros(2, 4)
        >>> keys.scaled_dot_product_attention(keys, Tensor([[2.0], [4.0]]), is_causal=True).tolist()
        [[2.0], [3.0]]
        """
        error = f"scaled_dot_product_attention: queries {self.shape}, keys {key.shape} and values {value.shape}"
        if min(self.ndim, key.ndim, value.ndim) < 2 + enable_gqa or (self.shape[-1], key.shape[-2]) != (
            key.shape[-1],
            value.shape[-2],
        ):
            raise ValueError(f"{error} do not agree")
        if is_causal and attn_mask is not None:
            raise ValueError("scaled_dot_product_attention: give attn_mask or is_causal, not both")
        if enable_gqa and any(self.shape[-3] % other.shape[-3] for other in (key, value)):
            raise ValueError(f"{error}: the heads cannot be grouped")
        scores = self._widened()._by_heads(key.transpose(-2, -1), enable_gqa) * (1 / math.sqrt(self.shape[-1]))
        if is_causal:
            scores = (scores._diagonal_numbers("attention") <= 0).where(scores, -math.inf)
        if attn_mask is not None:
            is_bool = attn_mask.dtype is dtypes.bool
            has_key = (attn_mask if is_bool else attn_mask.ne(-math.inf)).any(-1, True)
            scores = has_key.where(attn_mask.where(scores, -math.inf) if is_bool else scores + attn_mask, 0)
        mixed = scores.softmax().dropout(dropout_p)._by_heads(value, enable_gqa)
        return (mixed if attn_mask is None else has_key.where(mixed, 0))._to(least_upper_float(self.dtype))

    def _by_heads(self, other: Self, is_grouped: bool) -> Self:
        """`self @ other`. A shared head is broadcast to its group, not copied."""
        if not is_grouped:
            return self @ other
        axis, heads, shared = self.ndim - 3, self.shape[-3], other.shape[-3]
        product = self._replace_axes(axis, axis + 1, [shared, heads // shared]) @ other._insert_axes([other.ndim - 2])
        return product._replace_axes(product.ndim - 4, product.ndim - 2, [heads])
