"""Sorting, ranks, and the places of values among edges."""

from __future__ import annotations

import math
from typing import Any

from ...dtype import dtypes
from ...tensor import Tensor
from .operands import common_dtype, on_a_vector
from .table import Call, operator


@operator("sort")
def sort(x: Tensor, *positional: Any, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    axis, is_descending = positional or (dim, descending)
    return on_a_vector(lambda x: x.sort(axis, is_descending), x)


@operator("topk")
def topk(x: Tensor, count: int, axis: int, is_largest: bool, is_sorted: bool) -> Any:
    return on_a_vector(lambda x: x.topk(count, axis, is_largest), x)


@operator("kthvalue", "median.dim")
def ranked(x: Tensor, *how: Any, call: Call) -> Any:
    *rank, axis, keeps = how

    def both(x: Tensor) -> tuple[Tensor, ...]:
        at, (values, places) = rank[0] - 1 if rank else (x.shape[axis] - 1) // 2, x.sort(axis)
        found = [each._narrow(axis % x.ndim, at, at + 1) for each in (values, places)]
        if not rank and x.is_floating_point():
            has_nan = x.isnan().any(axis, True)
            found = [has_nan.where(math.nan, found[0]), has_nan.where(x.isnan().argmax(axis, True), found[1])]
        return tuple(each if keeps else each.squeeze(axis) for each in found)

    return on_a_vector(both, x)


@operator("median.default")
def median(x: Tensor, *, call: Call) -> Any:
    return ranked(x.flatten(), 0, False, call=call)[0] if x.numel() else x.const(math.nan)


@operator("histc")
def histc(x: Tensor, bins: int, least: float, most: float) -> Tensor:
    values = x.flatten()._widened()
    if least == most and x.numel():
        low, high = values.min(), values.max()
    else:
        low, high = values.const(least, values.dtype), values.const(most, values.dtype)
    low, high = low - low.eq(high)._to(low.dtype), high + low.eq(high)._to(low.dtype)
    places = ((values - low) * bins / (high - low)).long().minimum(bins - 1)
    places = ((values >= low) & (values <= high)).where(places, -1)
    return places.const(0)._expand([bins])._apply("scatter", "add", places, places.const_like(1, dtypes.int32))


@operator("searchsorted.Tensor", "bucketize.Tensor")
def search(
    first: Tensor,
    second: Tensor,
    *,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
    out_int32: bool,
    call: Call,
) -> Tensor:
    edges, values = (second, first) if call.name == "bucketize" else (first, second)
    edges = edges if sorter is None else edges.gather(-1, sorter)
    dtype = common_dtype(edges, values)
    edges, values = edges.cast(dtype), values.cast(dtype)
    rows = values._coordinates(values.ndim - 1)[:-1] if edges.ndim > 1 else []

    def is_before(at: Tensor) -> Tensor:
        edge = edges._apply("gather", None, *rows, at)
        return ~(edge > values) if right or side == "right" else ~(edge >= values)

    return values._bisected(edges.shape[-1], is_before)
