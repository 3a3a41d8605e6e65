"""Reading and writing at computed positions."""

from __future__ import annotations

import math
from typing import Any

from ...dtype import dtypes
from ...tensor import Tensor
from .operands import as_dtype, with_an_axis
from .table import Call, operator


@operator("index_select")
def index_select(x: Tensor, axis: int, indices: Tensor, *, call: Call) -> Tensor:
    table = with_an_axis(x)
    taken = table._take(axis % table.ndim, call.within(indices.flatten(), table.shape[axis]))
    return taken if x.ndim else taken.reshape(())


@operator("gather")
def gather(x: Tensor, axis: int, indices: Tensor, *, sparse_grad: bool = False, call: Call) -> Tensor:
    table = with_an_axis(x)
    if not indices.numel():
        return indices.const_like(0, x.dtype)
    return table.gather(axis, call.within(with_an_axis(indices), table.shape[axis])).reshape(indices.shape)


@operator("scatter", "scatter_add", "scatter_reduce")
def scatter(
    x: Tensor, axis: int, indices: Tensor, new: Any, reduce: str = "", *, include_self: bool = True, call: Call
) -> Tensor:
    if not indices.numel():
        return x
    table, places = with_an_axis(x), with_an_axis(indices)
    places = call.within(places, table.shape[axis])
    values = with_an_axis(new) if isinstance(new, Tensor) else as_dtype(new, x.dtype)._expand(places.shape)
    reduce = "sum" if call.name == "scatter_add" else {"add": "sum", "multiply": "prod"}.get(reduce, reduce)
    if not reduce:
        return table.scatter(axis, places, values).reshape(x.shape)
    if reduce != "mean" or x._is_inexact():
        return table.scatter_reduce(axis, places, values, reduce, include_self).reshape(x.shape)
    # A float would round the mean of large integers.
    totals = table.scatter_reduce(axis, places, values, "sum", include_self)
    counts = table.const_like(1, dtypes.int32).scatter_reduce(axis, places, 1, "sum", include_self)
    return (totals // counts).reshape(x.shape)


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (dtypes.bool, dtypes.uint8)


def _index(x: Tensor, indices: list[Tensor | None], call: Call) -> tuple[Any, ...]:
    items: list[Any] = []
    for index in indices:
        if index is None:
            items.append(slice(None))
        elif _is_mask(index):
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
    if last is not None and _is_mask(last) and new.numel() == 1 and all(each is None for each in whole):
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
