"""Reading and writing at computed positions, and selections whose size depends on the elements."""

from __future__ import annotations

import math
from typing import Any

from ...dtype import dtypes
from ...numpy.sets import unique
from ...operations.arguments import resolve_axis
from ...tensor import Tensor
from ..values import is_known
from .table import Call, Either, operator, supported


def gathered(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    axis = resolve_axis("Gather", axis, x.shape)
    taken = x._take(axis, indices._wrapped(x.shape[axis])._reshape([indices.numel()]))
    return taken._replace_axes(axis, axis + 1, indices.shape)


@operator("Gather")
def gather(x: Tensor, indices: Either, *, axis: int = 0, call: Call) -> Tensor:
    size = x.shape[resolve_axis("Gather", axis, x.shape)]
    if is_known(indices) and indices.size:
        if indices.min() < -size or indices.max() >= size:
            raise IndexError(f"indices from {indices.min()} to {indices.max()} are not all in axis {axis} of {x.shape}")
        if indices.size == 1:
            first, axis = indices.item() % size, axis % x.ndim
            return x._narrow(axis, first, first + 1)._replace_axes(axis, axis + 1, indices.shape)
        return gathered(x, axis, call.tensor(indices))
    return gathered(x, axis, call.within(call.tensor(indices), size))


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0, call: Call) -> Tensor:
    return x.gather(axis, call.within(indices, x.shape[axis]))


def _columns(indices: Tensor, sizes: tuple[int, ...], call: Call) -> list[Tensor]:
    if indices.shape[-1] > len(sizes):
        raise ValueError(f"indices of shape {indices.shape} name more axes than those of {sizes}")
    return [call.within(indices[..., at], sizes[at])._wrapped(sizes[at]) for at in range(indices.shape[-1])]


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0, call: Call) -> Tensor:
    columns = _columns(indices, x.shape[batch_dims:], call)
    batches = [columns[0]._positions_along(axis)._expand(columns[0].shape) for axis in range(batch_dims)]
    return x._apply("gather", None, *batches, *columns)


def _scattered(x: Tensor, reduction: str, write: Any, updates: Tensor) -> Tensor:
    """`write(table, op, values)` combines values into a table."""
    if supported("reduction", reduction, "none", "add", "mul", "max", "min", "mean") != "mean":
        return write(x, None if reduction == "none" else reduction, updates)  # type: ignore[no-any-return]
    wide = x._widened() if x.is_floating_point() else x._to(dtypes.int64)
    total: Tensor = write(wide, "add", updates._to(wide.dtype))
    count = write(wide.const_like(1), "add", updates.const_like(1, wide.dtype))
    return total.div(count, rounding_mode=None if x.is_floating_point() else "floor")._to(x.dtype)


@operator("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none", call: Call
) -> Tensor:
    positions, values = x._scatter_operands("ScatterElements", axis, call.within(indices, x.shape[axis]), updates)
    return _scattered(x, reduction, lambda table, op, new: table._scatter_flat(op, positions, new), values)


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none", call: Call) -> Tensor:
    columns, count = _columns(indices, x.shape, call), math.prod(indices.shape[:-1])
    outer, rest = x.shape[: len(columns)], x.shape[len(columns) :]
    if updates.shape != (*indices.shape[:-1], *rest):
        raise ValueError(f"updates of shape {updates.shape} do not suit indices {indices.shape} into {x.shape}")
    rows = columns[0]._flat_index(outer, *columns[1:])._reshape([count]) if columns else x.const(0)._expand([count])

    def write(table: Tensor, op: str | None, new: Tensor) -> Tensor:
        flat = table._reshape([math.prod(outer), *rest])
        return flat._apply("scatter", op, rows, new._reshape([count, *rest]))._reshape(x.shape)

    return _scattered(x, reduction, write, updates)


def written_from(cache: Tensor, update: Tensor, starts: Tensor, axis: int, is_circular: bool = False) -> Tensor:
    """With each example's update along the axis, from its own start."""
    places = starts.reshape(-1, *[1] * (update.ndim - 1)) + update._positions_along(axis)
    return cache.scatter(axis, (places % cache.shape[axis] if is_circular else places)._expand(update.shape), update)


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    is_circular = supported("mode", mode, "linear", "circular") == "circular"
    starts = cache.const(0) if starts is None else starts
    return written_from(cache, update, starts, resolve_axis("TensorScatter", axis, cache.shape), is_circular)


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    times, ends = x._positions_along(time_axis), lengths.reshape(-1, *[1] * (x.ndim - 1 - batch_axis))
    return x.gather(time_axis, (times < ends).where(ends - 1 - times, times)._expand(x.shape))


def places_of(mask: Tensor, call: Call) -> Tensor:
    """A row with the index of each element that is not zero."""
    count = call.read(mask._to(dtypes.bool).sum()).item()
    return mask.nonzero(count)._to(dtypes.int64)


@operator("NonZero")
def non_zero(x: Tensor, *, call: Call) -> Tensor:
    return places_of(x if x.ndim else x.reshape(1), call).T


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None, call: Call) -> Tensor:
    x, axis = (x.flatten(), 0) if axis is None else (x, axis)
    return gathered(x, axis, places_of(condition[: x.shape[axis]], call)[:, 0])


@operator("Unique")
def unique_(x: Tensor, *, axis: int | None = None, sorted: int = 1, call: Call) -> tuple[Tensor, ...]:
    call.leave_trace()
    found = unique(x.flatten() if axis is None else x, True, True, True, axis)
    values, firsts, inverse, counts = (each.tensor.to(call.device) for each in found)
    if not sorted:
        order = firsts.argsort()
        values, firsts, counts = gathered(values, axis or 0, order), firsts[order], counts[order]
        inverse = order.argsort()[inverse]
    return values, *(each.flatten()._to(dtypes.int64) for each in (firsts, inverse, counts))
