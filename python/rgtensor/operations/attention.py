"""Attention."""

from __future__ import annotations

import functools
import math
import operator
from typing import Self

from ..dtype import dtypes, least_upper_dtype, least_upper_float
from ..helpers import TRAINING
from .arguments import require_fixed
from .core import Core, Operand
from .precision import autocast_operands
from .products import Products
from .random import Random

_NAME = "scaled_dot_product_attention"


def _check_operands(query: Core, key: Core, value: Core, is_grouped: bool) -> None:
    error = f"{_NAME}: queries {query.shape}, keys {key.shape} and values {value.shape}"
    has_axes = min(query.ndim, key.ndim, value.ndim) >= (3 if is_grouped else 2)
    if not has_axes or query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ValueError(f"{error} do not agree")
    if is_grouped:
        heads = [x.shape[-3] for x in (query, key, value)]
        require_fixed(_NAME, "a number of grouped heads", heads)
        if any(not shared or heads[0] % shared for shared in heads[1:]):
            raise ValueError(f"{error}: the heads cannot be grouped")


class Attention(Products, Random):
    def scaled_dot_product_attention(
        self,
        key: Operand,
        value: Operand,
        attn_mask: Operand | None = None,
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
        key, value, attn_mask = self._value(key), self._value(value), self._value_or_none(attn_mask)
        self, key, value = autocast_operands(self, key, value)
        _check_operands(self, key, value, enable_gqa)
        if is_causal and attn_mask is not None:
            raise ValueError(f"{_NAME}: give attn_mask or is_causal, not both")
        if not 0 <= dropout_p <= 1:
            raise ValueError(f"{_NAME}: the probability {dropout_p} is not between 0 and 1")
        if attn_mask is not None:
            is_bool = attn_mask.dtype is dtypes.bool
            has_key = (attn_mask if is_bool else attn_mask.ne(-math.inf)).any(-1, True)
            attn_mask = has_key.where(attn_mask, True if is_bool else 0)
        if enable_gqa and key.shape[-3] != value.shape[-3]:
            heads = math.lcm(key.shape[-3], value.shape[-3])
            key, value = (x.repeat_interleave(heads // x.shape[-3], -3) for x in (key, value))
        mixed = self._widened()._attend(key, value, attn_mask, is_causal, enable_gqa, dropout_p if TRAINING else 0.0)
        return (mixed if attn_mask is None else has_key.where(mixed, 0))._to(least_upper_float(self.dtype))

    def _attend(
        self, key: Self, value: Self, mask: Self | None, is_causal: bool, is_grouped: bool, dropout_p: float
    ) -> Self:
        """On operands that are broadcast to one batch."""
        dtype = least_upper_dtype(self.dtype, key.dtype, value.dtype)
        queries, keys, values = (x._to(dtype) for x in (self, key, value))
        masks = [] if mask is None else [mask if mask.dtype is dtypes.bool else mask._to(dtype)]
        if is_grouped:
            groups = [key.shape[-3], self.shape[-3] // key.shape[-3]]
            queries, *masks = (
                x._replace_axes(x.ndim - 3, x.ndim - 2, groups if x.shape[-3] > 1 else [1, 1]) if x.ndim > 2 else x
                for x in (queries, *masks)
            )
            keys, values = (x._insert_axes([x.ndim - 2]) for x in (keys, values))
        operands, scores = [queries, keys, values, *masks], (self.shape[-2], key.shape[-2])
        batch = functools.reduce(operator.or_, (self.const(True)._expand(x.shape[:-2]) for x in operands)).shape
        matrices = [x.shape[-2:] for x in operands[:3]] + [scores]
        first, *rest = (x._expand((*batch, *matrix)) for x, matrix in zip(operands, matrices))
        has_widths = all(isinstance(x.shape[-1], int) for x in (self, value))
        # The primitive never stores its weights, so there are none to drop.
        if not dropout_p and has_widths and key.shape[-2] > 0:
            mixed = first._apply("attention", is_causal, *rest)
        else:
            mixed = first._attention_weights(rest, is_causal).dropout(dropout_p) @ rest[1]
        return mixed._replace_axes(mixed.ndim - 4, mixed.ndim - 2, [self.shape[-3]]) if is_grouped else mixed
