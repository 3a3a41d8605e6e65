"""Shapes, views, joins, and tensors made from numbers. An array that is known stays so through a view."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from ...dtype import dtypes, upper_bound
from ...host import Array
from ...operations.arguments import resolve_axis
from ...tensor import Tensor
from ...uop.node import UOp
from ..sizes import array_of_sizes
from ..values import dtype_of, is_known
from .table import Call, Either, Read, operator, supported


def number(read: Any) -> Any:
    """Exporters give a scalar with one axis as often as with none."""
    while isinstance(read, list) and len(read) == 1:
        (read,) = read
    return read if isinstance(read, UOp) else np.reshape(read, ()).item()


@operator("Identity")
def identity(x: Either) -> Any:
    return x


@operator("Shape")
def shape_of(x: Either, *, start: int = 0, end: int | None = None) -> Array:
    return array_of_sizes(x.shape[start:end], len(x.shape[start:end]))


@operator("Size")
def size_of(x: Either) -> Array:
    return array_of_sizes([math.prod(x.shape)], ())


@operator("Reshape")
def reshape(x: Either, shape: Read, *, allowzero: int = 0) -> Any:
    return x.reshape([size if size or allowzero else x.shape[at] for at, size in enumerate(shape)])


@operator("Flatten")
def flatten(x: Either, *, axis: int = 1) -> Any:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze")
def squeeze(x: Either, axes: Read = None) -> Any:
    gone = [at for at, size in enumerate(x.shape) if size == 1] if axes in (None, []) else np.ravel(axes).tolist()
    gone = {resolve_axis("Squeeze", axis, x.shape) for axis in gone}
    if any(x.shape[axis] != 1 for axis in gone):
        raise ValueError(f"the axes {axes} of {x.shape} do not all have the size 1")
    return x.reshape([size for at, size in enumerate(x.shape) if at not in gone])


@operator("Unsqueeze")
def unsqueeze(x: Either, axes: Read) -> Any:
    axes = np.ravel(axes).tolist()
    new, sizes = {resolve_axis("Unsqueeze", axis, x.shape, len(axes)) for axis in axes}, iter(x.shape)
    return x.reshape([1 if at in new else next(sizes, 0) for at in range(x.ndim + len(axes))])


@operator("Transpose")
def transpose(x: Either, *, perm: list[int] | None = None) -> Any:
    order = list(reversed(range(x.ndim))) if perm is None else perm
    return x.transpose(order) if is_known(x) else x.permute(order)


@operator("Expand")
def expand(x: Tensor, shape: Read) -> Tensor:
    pairs = itertools.zip_longest(reversed(x.shape), reversed(shape), fillvalue=1)
    return x._expand([own if size == 1 else size for own, size in pairs][::-1])


def _clamped(bound: Any, least: int, most: int) -> Any:
    return min(max(bound, least), most) if isinstance(bound, int) else bound


@operator("Slice")
def slice_(x: Either, starts: Read, ends: Read, axes: Read = None, steps: Read = None, *, call: Call) -> Any:
    x = call.tensor(x) if any(isinstance(bound, UOp) for bound in (*starts, *ends)) else x
    index = [slice(None)] * x.ndim
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        reach = upper_bound(x.shape[resolve_axis("Slice", axis, x.shape)])
        # Going backwards, ONNX moves a start before the first element onto it, where Python would select nothing.
        index[axis] = slice(_clamped(start, -reach, reach), _clamped(end, -reach - 1, reach), step)
    return x[tuple(index)]


def pieces(x: Any, sizes: list[int], axis: int) -> list[Any]:
    axis = resolve_axis("Split", axis, x.shape)
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"the sizes {sizes} do not make up axis {axis} of {x.shape}")
    ends = list(itertools.accumulate(sizes))
    return [x[(slice(None),) * axis + (slice(end - size, end),)] for size, end in zip(sizes, ends)]


@operator("Split")
def split_(x: Either, split: Read = None, *, axis: int = 0, num_outputs: int = 0, call: Call) -> tuple[Any, ...]:
    size, count = x.shape[axis], len(call.node.outputs)
    if num_outputs not in (0, count):
        raise ValueError(f"num_outputs is {num_outputs}, and it has {count} outputs")
    each = -(-size // count)
    return tuple(pieces(x, split or [min(each, max(size - at * each, 0)) for at in range(count)], axis))


@operator("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    # An empty cache may have the wrong shape on its other axes.
    first, *rest = [part for part in parts if part.shape[axis]] or parts
    return first.cat(*rest, dim=axis)


@operator("Tile")
def tile(x: Tensor, repeats: Read) -> Tensor:
    return x.repeat(tuple(repeats))


@operator("Pad")
def pad(x: Tensor, pads: Read, value: Any = 0, axes: Read = None, *, mode: str = "constant") -> Tensor:
    widths = [(0, 0)] * x.ndim
    axes = range(x.ndim) if axes is None else axes
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        widths[axis] = before, after
    if supported("mode", mode, "constant", "reflect", "edge", "wrap") == "constant":
        if not isinstance(value, Tensor) or not value.numel():
            return x.pad(widths, value=value if isinstance(value, float) else 0)
        return x.const_like(True, dtypes.bool).pad(widths).where(x.pad(widths), value.reshape(()))
    x = x._cut(widths)
    for axis, (before, after) in enumerate((max(before, 0), max(after, 0)) for before, after in widths):
        if max(before, after) >= x.shape[axis] and before + after:
            # The pattern repeats.
            x = x._take(axis, x._value(np.pad(np.arange(x.shape[axis]), (before, after), mode)))  # type: ignore[call-overload]
        elif before + after:
            x = x._extend(axis, before, after, {"edge": "replicate", "wrap": "circular"}.get(mode, mode))
    return x


@operator("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    diagonals, first = x._diagonal_numbers("Trilu"), 0 if k is None else k.reshape(())
    return (diagonals >= first if upper else diagonals <= first).where(x, x.const(0, x.dtype))


@operator("ConstantOfShape")
def constant_of_shape(shape: Read, *, value: Array | None = None, call: Call) -> Tensor:
    return call.tensor(np.zeros((), np.float32) if value is None else value.reshape(()))._expand(shape)


@operator("Range")
def range_(start: Either, limit: Read, delta: Read, *, stash_type: int = 1, call: Call) -> Tensor:
    first, step, dtype = call.read(start).item(), number(delta), call.tensor(start).dtype
    span = number(limit) - first
    count = max(-(-span // step) if dtypes.is_int(dtype) else math.ceil(span / step), 0)
    working = dtypes.float32 if dtypes.is_float(dtype) and dtype.itemsize == 2 else dtype
    values: Tensor = Tensor.arange(count)._to(working) * step + first
    return values._to(dtype)


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    return x._diagonal_numbers("EyeLike").eq(k)._expand(x.shape)._to(dtype_of(dtype) if dtype else x.dtype)


@operator("OneHot")
def one_hot(indices: Tensor, depth: Read, values: Tensor, *, axis: int = -1) -> Tensor:
    count, axis = int(number(depth)), resolve_axis("OneHot", axis, indices.shape, 1)
    classes = indices._to(dtypes.int64)._wrapped(count).unsqueeze(axis)
    return classes.eq(Tensor._positions(count, indices.ndim - axis)).where(values[1], values[0])
