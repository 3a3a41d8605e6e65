"""Views, joins and padding."""

from __future__ import annotations

import itertools
from typing import Any

from ...dtype import dtypes
from ...operations.pooling import Pool
from ...tensor import Tensor
from .table import Call, gradients, operator


def _along(x: Tensor, axis: int, item: Any) -> tuple[Any, ...]:
    return (slice(None),) * (axis % x.ndim) + (item,)


@operator("view.default", "_unsafe_view", "view_copy.default")
def view(x: Tensor, shape: list[int]) -> Tensor:
    return x.reshape(shape)


@operator("view.dtype")
def view_as_dtype(x: Tensor, _: Any, *, call: Call) -> Tensor:
    return x.bitcast(call.dtype)


@operator("view_as_real")
def view_as_real(x: Tensor) -> Tensor:
    return x.real.stack(x.imag, dim=-1)


@operator("view_as_complex")
def view_as_complex(x: Tensor) -> Tensor:
    return x[..., 0]._binary("complex", x[..., 1])


@operator("permute")
def permute(x: Tensor, order: list[int]) -> Tensor:
    return x.permute(order)


@operator("expand")
def expand(x: Tensor, shape: list[int], *, implicit: bool = False) -> Tensor:
    return x.expand(shape)


@operator("squeeze.dim", "squeeze.dims")
def squeeze(x: Tensor, axes: int | list[int]) -> Tensor:
    gone = {axis % max(x.ndim, 1) for axis in ([axes] if isinstance(axes, int) else axes)}
    return x._reshape([size for at, size in enumerate(x.shape) if size != 1 or at not in gone])


@operator("unsqueeze")
def unsqueeze(x: Tensor, axis: int) -> Tensor:
    return x.unsqueeze(axis)


@operator("select.int")
def select(x: Tensor, axis: int, index: int) -> Tensor:
    return x[_along(x, axis, index)]


@operator("slice.Tensor")
def slice_(x: Tensor, axis: int, start: int | None, end: int | None, step: int) -> Tensor:
    return x[_along(x, axis, slice(start, end, step))]


@operator("split_with_sizes")
def split(x: Tensor, sizes: list[int], axis: int) -> list[Tensor]:
    return [x._narrow(axis % x.ndim, end - size, end) for size, end in zip(sizes, itertools.accumulate(sizes))]


@operator("diagonal")
def diagonal(x: Tensor, offset: int, first: int, second: int) -> Tensor:
    return x.diagonal(offset, first, second)


@operator("diagonal_scatter")
def diagonal_scatter(x: Tensor, new: Tensor, *which: int) -> Tensor:
    return x._scatter_flat(None, Tensor.arange(x.numel()).reshape(x.shape).diagonal(*which), new)


@operator("unfold")
def unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    return x.unfold(axis, size, step) if x.ndim else x.reshape(1)[:size]


@operator("flip")
def flip(x: Tensor, axes: list[int]) -> Tensor:
    return x.flip(axes) if x.ndim and axes else x


@operator("rgtensor::storage")
def storage(x: Tensor, order: list[int]) -> Tensor:
    """The elements as they would lie in PyTorch's memory."""
    return x.permute(order).flatten()


@operator("as_strided")
def as_strided(elements: Tensor, shape: list[int], strides: list[int], offset: int) -> Tensor:
    return elements.as_strided(shape, strides, offset)


@operator("as_strided_scatter")
def as_strided_scatter(
    x: Tensor, new: Tensor, shape: list[int], strides: list[int], offset: int, order: list[int]
) -> Tensor:
    stored = x.permute(order)
    places = Tensor.arange(x.numel()).as_strided(shape, strides, offset)
    return stored._scatter_flat(None, places, new).permute([order.index(axis) for axis in range(x.ndim)])


@operator("cat")
def cat(parts: list[Tensor], axis: int, *, call: Call) -> Tensor:
    # A vector of no elements may stand beside any shape.
    first, *rest = [x.cast(call.dtype) for x in parts if x.shape != (0,)] or parts[:1]
    return first.cat(*rest, dim=axis) if rest else first


@operator("repeat")
def repeat(x: Tensor, counts: list[int]) -> Tensor:
    return x.repeat(counts)


@operator("constant_pad_nd")
def constant_pad(x: Tensor, widths: list[int], value: Any) -> Tensor:
    return x.pad(widths, value=value if x._is_inexact() else bool(value) if x.dtype is dtypes.bool else int(value))


@operator(*(f"{mode}_pad{rank}d" for mode in ("reflection", "replication") for rank in (1, 2, 3)))
def edge_pad(x: Tensor, widths: list[int], *, call: Call) -> Tensor:
    return x.pad(widths, "reflect" if call.name.startswith("reflection") else "replicate")


@operator(*(f"{mode}_pad{rank}d_backward" for mode in ("reflection", "replication") for rank in (1, 2, 3)))
def edge_pad_backward(seed: Tensor, x: Tensor, widths: list[int], *, call: Call) -> Tensor:
    return gradients(lambda x: edge_pad(x, widths, call=call), [x], seed)[0]


@operator("slice_scatter")
def slice_scatter(x: Tensor, new: Tensor, axis: int, start: int | None, end: int | None, step: int) -> Tensor:
    axis = axis % x.ndim
    first, last, _ = slice(start, end, step).indices(x.shape[axis])
    if step != 1 or last <= first:
        return x.at[_along(x, axis, slice(start, end, step))].set(new)
    # As a choice, it fuses with what comes before and after.
    widths = axis, first, x.shape[axis] - last
    return new.const_like(True, dtypes.bool)._pad_axis(*widths).where(new.cast(x.dtype)._pad_axis(*widths), x)


@operator("select_scatter")
def select_scatter(x: Tensor, new: Tensor, axis: int, index: int) -> Tensor:
    index %= x.shape[axis]
    return slice_scatter(x, new.unsqueeze(axis % x.ndim), axis, index, index + 1, 1)


@operator("col2im")
def col2im(
    columns: Tensor, space: list[int], kernel: list[int], dilations: list[int], padding: list[int], strides: list[int]
) -> Tensor:
    image: Tensor = Pool.parse("col2im", len(space), kernel, strides, dilations, padding).folded(columns, space)
    return image
