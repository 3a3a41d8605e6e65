"""Reductions and running totals."""

from __future__ import annotations

import math
from typing import Any

from ...tensor import Tensor
from .operands import on_a_vector, working
from .table import Call, operator


def _axes(x: Tensor, axes: Any) -> Any:
    """An empty list means all of them."""
    return None if not x.ndim or axes in (None, []) else axes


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

    return on_a_vector(both, x)


@operator("var.correction", "var_mean.correction")
def var(x: Tensor, axes: Any, *, correction: Any, keepdim: bool, call: Call) -> Any:
    how = _axes(x, axes), keepdim, 1 if correction is None else correction
    return x.var(*how) if call.name == "var" else x.var_mean(*how)


@operator("linalg_vector_norm")
def vector_norm(x: Tensor, order: float, axes: Any, keeps: bool, *, call: Call) -> Tensor:
    sizes, how = x.abs().cast(working(call.dtype)), (_axes(x, axes), keeps)
    if math.isinf(order):
        return sizes.max(*how) if order > 0 else sizes.min(*how)
    if order == 0:
        return sizes.ne(0).sum(*how)
    # A root's slope is infinite at 0, where PyTorch gives no gradient.
    powers = sizes.eq(0).where(0, sizes.eq(0).where(1, sizes) ** order) if 0 < order < 1 else sizes**order
    return powers.sum(*how)._norm_root(order)


@operator("_softmax", "_log_softmax")
def softmax(x: Tensor, axis: int, widens: bool, *, call: Call) -> Any:
    return on_a_vector(lambda x: getattr(x.cast(call.dtype), call.name[1:])(axis), x) if x.numel() else x


@operator("cumsum", "cumprod", "logcumsumexp")
def running(x: Tensor, axis: int, *, call: Call) -> Any:
    return on_a_vector(lambda x: getattr(x.cast(call.dtype), call.name)(axis), x)


@operator("cummax", "cummin")
def running_extreme(x: Tensor, axis: int, *, call: Call) -> Any:
    def both(x: Tensor) -> tuple[Tensor, Tensor]:
        """A tie goes to the latest."""
        peaks = getattr(x, call.name)(axis)[0]
        places = (x.eq(peaks) | x.isnan()).where(x._positions_along(axis % x.ndim), 0).cummax(axis)[0]
        return x.gather(axis, places), places

    return on_a_vector(both, x)
