"""Reductions, running totals, order and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ...dtype import dtypes
from ...operations.fourier import half_spectrum, real_signal
from ...tensor import Tensor
from .pointwise import working
from .table import Call, operator


def _axes(x: Tensor, axes: Any) -> Any:
    """An empty list means all of them."""
    return None if not x.ndim or axes in (None, []) else axes


def _on_a_vector(function: Callable[[Tensor], Any], x: Tensor) -> Any:
    """A tensor with no axes is taken as having one."""
    if x.ndim:
        return function(x)
    result = function(x.reshape(1))
    return [each.reshape(()) for each in result] if isinstance(result, tuple) else result.reshape(())


@operator("sum", "mean", "prod", "amax", "amin", "max.default", "min.default")
def reduce(x: Tensor, axes: Any = None, keeps: bool = False, *, call: Call) -> Tensor:
    name = {"amax": "max", "amin": "min"}.get(call.name, call.name)
    return getattr(x.cast(call.dtype), name)(_axes(x, axes), keeps)  # type: ignore[no-any-return]


@operator("any")
def any_(x: Tensor, axes: Any = None, keeps: bool = False) -> Tensor:
    return x.bool() if axes == [] else x.any(_axes(x, axes), keeps)


@operator("argmax", "argmin")
def arg_extreme(x: Tensor, axis: int | None, keeps: bool, *, call: Call) -> Tensor:
    found: Tensor = getattr(x, call.name)(_axes(x, axis), keeps)
    return found.reshape([1] * x.ndim) if keeps and axis is None else found


@operator("max.dim", "min.dim")
def extreme(x: Tensor, axis: int, keeps: bool, *, call: Call) -> Any:
    def both(x: Tensor) -> tuple[Tensor, Tensor]:
        places = getattr(x, f"arg{call.name}")(axis, True)
        # The gradient goes to the one that is named, and is not shared among ties.
        values = x.gather(axis, places)
        return (values, places) if keeps else (values.squeeze(axis), places.squeeze(axis))

    return _on_a_vector(both, x)


@operator("var.correction", "var_mean.correction")
def var(x: Tensor, axes: Any, *, correction: Any, keepdim: bool, call: Call) -> Any:
    how = _axes(x, axes), keepdim, 1 if correction is None else correction
    return x.var(*how) if call.name == "var" else x.var_mean(*how)


@operator("linalg_vector_norm")
def vector_norm(x: Tensor, order: float, axes: Any, keeps: bool, *, call: Call) -> Tensor:
    sizes, how = x.abs().cast(working(call.dtype)), (_axes(x, axes), keeps)
    if math.isinf(order):
        return sizes.max(*how) if order > 0 else sizes.min(*how)
    return sizes.ne(0).sum(*how) if order == 0 else (sizes**order).sum(*how)._norm_root(order)


@operator("_softmax", "_log_softmax")
def softmax(x: Tensor, axis: int, widens: bool, *, call: Call) -> Any:
    return _on_a_vector(lambda x: getattr(x.cast(call.dtype), call.name[1:])(axis), x) if x.numel() else x


@operator("cumsum", "cumprod", "logcumsumexp")
def running(x: Tensor, axis: int, *, call: Call) -> Any:
    return _on_a_vector(lambda x: getattr(x.cast(call.dtype), call.name)(axis), x)


@operator("cummax", "cummin")
def running_extreme(x: Tensor, axis: int, *, call: Call) -> Any:
    def both(x: Tensor) -> tuple[Tensor, Tensor]:
        """A tie goes to the latest."""
        peaks = getattr(x, call.name)(axis)[0]
        places = (x.eq(peaks) | x.isnan()).where(x._positions_along(axis % x.ndim), 0).cummax(axis)[0]
        return x.gather(axis, places), places

    return _on_a_vector(both, x)


@operator("sort")
def sort(x: Tensor, *positional: Any, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    axis, is_descending = positional or (dim, descending)
    return _on_a_vector(lambda x: x.sort(axis, is_descending), x)


@operator("topk")
def topk(x: Tensor, count: int, axis: int, is_largest: bool, is_sorted: bool) -> Any:
    return _on_a_vector(lambda x: x.topk(count, axis, is_largest), x)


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

    return _on_a_vector(both, x)


@operator("median.default")
def median(x: Tensor, *, call: Call) -> Any:
    return ranked(x.flatten(), 0, False, call=call)[0]


@operator("histc")
def histc(x: Tensor, bins: int, least: float, most: float) -> Tensor:
    values = x.flatten()._widened()
    low, high = (
        (values.min(), values.max())
        if least == most and x.numel()
        else (values.const(end, values.dtype) for end in (least, most))
    )
    low, high = low - low.eq(high)._to(low.dtype), high + low.eq(high)._to(low.dtype)
    places = ((values - low) * bins / (high - low)).long().minimum(bins - 1)
    places = ((values >= low) & (values <= high)).where(places, -1)
    return places.const(0)._expand([bins])._apply("scatter", "add", places, places.const_like(1, dtypes.int32))


def _scaled(y: Tensor, sizes: list[int], normalisation: int) -> Tensor:
    """By 1, by the root of the size, or by the size."""
    return y / math.pow(math.prod(sizes), normalisation / 2) if normalisation else y


def _transformed(x: Tensor, axes: list[int], is_inverse: bool) -> Tensor:
    for axis in axes:
        x = x.fft(axis, is_inverse)
    return x


@operator("_fft_c2c")
def complex_fft(x: Tensor, axes: list[int], normalisation: int, is_forward: bool) -> Tensor:
    return _scaled(_transformed(x, axes, not is_forward), [x.shape[axis] for axis in axes], normalisation)


@operator("_fft_r2c")
def real_fft(x: Tensor, axes: list[int], normalisation: int, is_onesided: bool) -> Tensor:
    if not is_onesided:
        return complex_fft(x, axes, normalisation, True)
    half = half_spectrum(x._move_axis(axes[-1], x.ndim - 1))._move_axis(x.ndim - 1, axes[-1])
    return _scaled(_transformed(half, axes[:-1], False), [x.shape[axis] for axis in axes], normalisation)


@operator("_fft_c2r")
def inverse_real_fft(x: Tensor, axes: list[int], normalisation: int, length: int) -> Tensor:
    half = _transformed(x, axes[:-1], True)._move_axis(axes[-1], x.ndim - 1)
    y = real_signal(half._pad_last([(0, length // 2 + 1 - half.shape[-1])]), length)._move_axis(x.ndim - 1, axes[-1])
    return _scaled(y, [y.shape[axis] for axis in axes], normalisation)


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
    edges, values = edges.unsqueeze(-2) if edges.ndim > 1 else edges, values.unsqueeze(-1)
    return (~(edges > values) if right or side == "right" else ~(edges >= values)).sum(-1, dtype=dtypes.int64)
