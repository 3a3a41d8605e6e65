"""Rows of a table, alone or combined in bags."""

from __future__ import annotations

from typing import Any

from ...dtype import dtypes
from ...tensor import Tensor
from .table import Call, operator

# A bag's modes.
_SUM, _MEAN, _MAX = range(3)


@operator("embedding")
def embedding(
    table: Tensor, indices: Tensor, padding: int, by_frequency: bool, is_sparse: bool, *, call: Call
) -> Tensor:
    rows = table._apply("gather", None, call.within(indices, len(table)))
    if padding < 0 and not by_frequency:
        return rows
    return rows._with_gradient(_to_table, table, indices, *map(Tensor.const, (padding, by_frequency)))


def _to_table(seed: Any, _: Any, table: Any, indices: Any, padding: Any, by_frequency: Any) -> tuple[Any, ...]:
    return _table_gradient(seed, indices, len(table), padding, by_frequency), None, None, None


@operator("embedding_dense_backward")
def _table_gradient(seed: Any, indices: Any, count: int, padding: Any, by_frequency: Any) -> Any:
    rows, places = seed._widened().reshape(indices.numel(), seed.shape[-1]), indices.flatten()
    if by_frequency is not False:
        uses = rows.const(0)._expand([count])._apply("scatter", "add", places, places.const_like(1, dtypes.int32))
        rows = rows / (uses._apply("gather", None, places).unsqueeze(1) * by_frequency).maximum(1)
    zeros = rows.const(0, rows.dtype)._expand((count, seed.shape[-1]))
    return zeros._apply("scatter", "add", places.eq(padding).where(-1, places), rows)._to(seed.dtype)


@operator("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    has_last_offset: bool,
    padding: int,
    *,
    call: Call,
) -> tuple[Tensor, ...]:
    """It also gives each index's bag, the bags' sizes, and the index that has each maximum."""
    count, marks = len(offsets) - has_last_offset, indices.const_like(0)
    bags = marks._apply("scatter", "add", offsets, offsets.const_like(1, marks.dtype)).cumsum(0) - 1
    places = indices.eq(padding).where(-1, bags)
    rows = table._widened()._apply("gather", None, call.within(indices, len(table)))
    sizes = marks.const(0, marks.dtype)._expand([count])._apply("scatter", "add", places, marks + 1)
    zeros = rows.const(0, rows.dtype)._expand((count, table.shape[1]))
    if mode != _MAX:
        totals = zeros._apply("scatter", "add", places, rows if weights is None else rows * weights.unsqueeze(1))
        return totals / sizes.maximum(1).unsqueeze(1) if mode == _MEAN else totals, bags, sizes, sizes
    peaks = zeros.const_like(zeros.dtype.min)._apply("scatter", "max", places, rows)
    ranks = rows.eq(peaks._apply("gather", None, places)).where(rows._positions_along(0), len(indices))
    firsts = zeros.const_like(len(indices), ranks.dtype)._apply("scatter", "min", places, ranks)
    return (sizes > 0).unsqueeze(1).where(peaks, 0), bags, sizes, indices._apply("gather", None, firsts)


@operator("_embedding_bag_backward")
def embedding_bag_backward(
    seed: Tensor, indices: Tensor, offsets: Tensor, bags: Tensor, sizes: Tensor, winners: Tensor, count: int, *how: Any
) -> Tensor:
    by_frequency, mode, _, weights, padding = how
    if mode == _MAX:
        zeros = seed.const(0, seed.dtype)._expand((count, seed.shape[1]))
        return zeros.scatter_reduce(0, winners, (sizes > 0).unsqueeze(1).where(seed, 0), "sum")
    rows = (seed / sizes.maximum(1).unsqueeze(1) if mode == _MEAN else seed)._apply("gather", None, bags)
    rows = rows if weights is None else rows * weights.unsqueeze(1)
    return _table_gradient(rows, indices, count, padding, by_frequency)  # type: ignore[no-any-return]


@operator("_embedding_bag_per_sample_weights_backward")
def embedding_bag_weights_backward(
    seed: Tensor, table: Tensor, indices: Tensor, offsets: Tensor, bags: Tensor, mode: int, padding: int
) -> Tensor:
    products = seed._apply("gather", None, bags) * table._apply("gather", None, indices)
    return indices.eq(padding).where(0, products.sum(1))
