"""Reading and writing at computed positions."""

from __future__ import annotations

import math
from typing import Any

from ...dtype import dtypes
from ...tensor import Tensor
from .pointwise import as_dtype
from .table import Call, operator


def _with_an_axis(x: Tensor) -> Tensor:
    return x if x.ndim else x.reshape(1)


@operator("index_select")
def index_select(x: Tensor, axis: int, indices: Tensor, *, call: Call) -> Tensor:
    table = _with_an_axis(x)
    taken = table._take(axis % table.ndim, call.within(indices.flatten(), table.shape[axis]))
    return taken if x.ndim else taken.reshape(())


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


def _table_gradient(seed: Any, indices: Any, count: int, padding: Any, by_frequency: Any) -> Any:
    rows, places = seed._widened().reshape(indices.numel(), seed.shape[-1]), indices.flatten()
    if by_frequency is not False:
        uses = rows.const(0)._expand([count])._apply("scatter", "add", places, places.const_like(1, dtypes.int32))
        rows = rows / (uses._apply("gather", None, places).unsqueeze(1) * by_frequency).maximum(1)
    zeros = rows.const(0, rows.dtype)._expand((count, seed.shape[-1]))
    return zeros._apply("scatter", "add", places.eq(padding).where(-1, places), rows)._to(seed.dtype)


operator("embedding_dense_backward")(_table_gradient)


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
    """The modes are the sum, the mean and the maximum. It also gives each index's bag, their sizes, and the winners."""
    count, marks = len(offsets) - has_last_offset, indices.const_like(0)
    bags = marks._apply("scatter", "add", offsets, offsets.const_like(1, marks.dtype)).cumsum(0) - 1
    places, rows = (
        indices.eq(padding).where(-1, bags),
        table._widened()._apply("gather", None, call.within(indices, len(table))),
    )
    sizes = marks.const(0, marks.dtype)._expand([count])._apply("scatter", "add", places, marks + 1)
    zeros = rows.const(0, rows.dtype)._expand((count, table.shape[1]))
    if mode < 2:
        totals = zeros._apply("scatter", "add", places, rows if weights is None else rows * weights.unsqueeze(1))
        return totals / sizes.maximum(1).unsqueeze(1) if mode else totals, bags, sizes, sizes
    peaks = zeros.const_like(zeros.dtype.min)._apply("scatter", "max", places, rows)
    ranks = rows.eq(peaks._apply("gather", None, places)).where(rows._positions_along(0), len(indices))
    firsts = zeros.const_like(len(indices), ranks.dtype)._apply("scatter", "min", places, ranks)
    return (sizes > 0).unsqueeze(1).where(peaks, 0), bags, sizes, indices._apply("gather", None, firsts)


@operator("_embedding_bag_backward")
def embedding_bag_backward(
    seed: Tensor, indices: Tensor, offsets: Tensor, bags: Tensor, sizes: Tensor, winners: Tensor, count: int, *how: Any
) -> Tensor:
    by_frequency, mode, _, weights, padding = how
    if mode == 2:
        zeros = seed.const(0, seed.dtype)._expand((count, seed.shape[1]))
        return zeros.scatter_reduce(0, winners, (sizes > 0).unsqueeze(1).where(seed, 0), "sum")
    rows = (seed / sizes.maximum(1).unsqueeze(1) if mode else seed)._apply("gather", None, bags)
    rows = rows if weights is None else rows * weights.unsqueeze(1)
    return _table_gradient(rows, indices, count, padding, by_frequency)  # type: ignore[no-any-return]


@operator("_embedding_bag_per_sample_weights_backward")
def embedding_bag_weights_backward(
    seed: Tensor, table: Tensor, indices: Tensor, offsets: Tensor, bags: Tensor, mode: int, padding: int
) -> Tensor:
    products = seed._apply("gather", None, bags) * table._apply("gather", None, indices)
    return indices.eq(padding).where(0, products.sum(1))


@operator("gather")
def gather(x: Tensor, axis: int, indices: Tensor, *, sparse_grad: bool = False, call: Call) -> Tensor:
    table = _with_an_axis(x)
    if not indices.numel():
        return indices.const_like(0, x.dtype)
    return table.gather(axis, call.within(_with_an_axis(indices), table.shape[axis])).reshape(indices.shape)


@operator("scatter", "scatter_add", "scatter_reduce")
def scatter(
    x: Tensor, axis: int, indices: Tensor, new: Any, reduce: str = "", *, include_self: bool = True, call: Call
) -> Tensor:
    if not indices.numel():
        return x
    table, places = _with_an_axis(x), _with_an_axis(indices)
    places = call.within(places, table.shape[axis])
    values = _with_an_axis(new) if isinstance(new, Tensor) else as_dtype(new, x.dtype)._expand(places.shape)
    reduce = "sum" if call.name == "scatter_add" else {"add": "sum", "multiply": "prod"}.get(reduce, reduce)
    y = (
        table.scatter_reduce(axis, places, values, reduce, include_self)
        if reduce
        else table.scatter(axis, places, values)
    )
    return (y.floor() if reduce == "mean" and not x._is_inexact() else y).reshape(x.shape)


def is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (dtypes.bool, dtypes.uint8)


def _index(x: Tensor, indices: list[Tensor | None], call: Call) -> tuple[Any, ...]:
    items: list[Any] = []
    for index in indices:
        if index is None:
            items.append(slice(None))
        elif is_mask(index):
            items.extend(index.nonzero().T)
        else:
            items.append(index if "unsafe" in call.name else call.within(index, x.shape[len(items)], wraps=True))
    return tuple(items)


@operator("index.Tensor", "_unsafe_index.Tensor")
def index(x: Tensor, indices: list[Tensor | None], *, call: Call) -> Tensor:
    return x[_index(x, indices, call)]


@operator("index_put", "_unsafe_index_put")
def index_put(x: Tensor, indices: list[Tensor | None], new: Tensor, adds: bool, *, call: Call) -> Tensor:
    *whole, last = indices
    if last is not None and is_mask(last) and new.numel() == 1 and all(each is None for each in whole):
        mask, value = last.bool().reshape(*last.shape, *[1] * (x.ndim - len(whole) - last.ndim)), new.reshape(())
        return mask.where(x + value if adds else value, x)
    chosen = x.at[_index(x, indices, call)]
    return chosen.add(new) if adds else chosen.set(new)


@operator("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor, *, call: Call) -> Tensor:
    shape = mask.where(x, x).shape
    chosen = mask._expand(shape).flatten()
    call.checks.require(chosen.sum() <= source.numel(), "masked_scatter: the source has too few elements for the mask")
    return mask.where(source.flatten()._apply("gather", None, chosen.cumsum(0) - 1).reshape(shape), x)


@operator("masked_scatter_backward")
def masked_scatter_backward(seed: Tensor, mask: Tensor, shape: list[int]) -> Tensor:
    return seed.masked_select(mask, math.prod(shape)).reshape(shape)


@operator("put")
def put(x: Tensor, places: Tensor, new: Tensor, adds: bool, *, call: Call) -> Tensor:
    return x._scatter_flat(
        "add" if adds else None, call.within(places, x.numel(), wraps=True), new.reshape(places.shape)
    )


@operator("nonzero_static")
def nonzero_static(x: Tensor, *, size: int, fill_value: int) -> Tensor:
    return x.nonzero(size, fill_value) if x.ndim else x.const(0)._expand((size, 0))


@operator("nonzero", reads_data=True)
def nonzero(x: Tensor) -> Tensor:
    return x.nonzero()


@operator("masked_select", reads_data=True)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    return x.masked_select(mask)


@operator("repeat_interleave.Tensor", reads_data=True)
def repeat_interleave(counts: Tensor, *, output_size: int | None) -> Tensor:
    ends, total = counts.cumsum(0), counts.sum().item() if output_size is None else output_size
    return ends.const(0, ends.dtype)._expand([total])._apply("scatter", "add", ends, ends.const_like(1)).cumsum(0)
