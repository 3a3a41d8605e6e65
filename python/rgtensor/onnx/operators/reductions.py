"""Reductions, running totals, and order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...dtype import dtypes
from ...operations.arguments import resolve_axis
from ...tensor import Tensor
from .movement import flatten, number
from .table import Call, Read, operator


def _wide(x: Tensor) -> Tensor:
    return x._widened() if x.is_floating_point() else x


def _as_floats(x: Tensor) -> Tensor:
    """For a root or a logarithm. Integers would overflow as they are, and lose digits in float32."""
    return x._widened() if x.is_floating_point() else x.double()


def _mean(x: Tensor, axes: Any, keeps: bool) -> Tensor:
    if x.is_floating_point():
        return x.mean(axes, keeps)
    total = x._to(dtypes.uint64 if dtypes.is_unsigned(x.dtype) else dtypes.int64).sum(axes, keeps)
    return total.div(x._count("ReduceMean", axes), rounding_mode="trunc")


def _of_any_size(reduce: Callable[..., Tensor], neutral: Callable[[Tensor], Any]) -> Callable[..., Tensor]:
    """Of no elements, these give the far end of the dtype."""
    return lambda x, axes, keeps: (
        reduce(x, axes, keeps) if x.numel() else x.sum(axes, keeps).const_like(neutral(x), x.dtype)
    )


# The standard's definitions of the last five reach back only to opset 18, and overflow in the half types.
_REDUCTIONS: dict[str, Callable[[Tensor, Any, bool], Tensor]] = {
    "ReduceSum": Tensor.sum,
    "ReduceProd": Tensor.prod,
    "ReduceMean": _mean,
    "ReduceMax": _of_any_size(Tensor.max, lambda x: x.dtype.min),
    "ReduceMin": _of_any_size(Tensor.min, lambda x: x.dtype.max),
    "ReduceL1": lambda x, *how: x.abs().sum(*how),
    "ReduceL2": lambda x, *how: _as_floats(x).square().sum(*how).sqrt(),
    "ReduceSumSquare": lambda x, *how: _wide(x).square().sum(*how),
    "ReduceLogSum": lambda x, *how: _as_floats(x).sum(*how).log(),
    "ReduceLogSumExp": _of_any_size(lambda x, *how: _as_floats(x).logsumexp(*how), lambda x: x.dtype.min),
}


@operator(*_REDUCTIONS)
def reduce(x: Tensor, axes: Read = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0, call: Call) -> Tensor:
    axes = [axes] if isinstance(axes, int) else axes or ([] if noop_with_empty_axes else range(x.ndim))
    return _REDUCTIONS[call.node.kind](x, tuple(axes), bool(keepdims))._to(x.dtype)


@operator("ArgMax", "ArgMin")
def arg_extreme(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, call: Call) -> Tensor:
    find = Tensor.argmax if call.node.kind == "ArgMax" else Tensor.argmin
    first = find(x.flip(axis) if select_last_index else x, axis, bool(keepdims))._to(dtypes.int64)
    return x.shape[axis] - 1 - first if select_last_index else first


@operator("Softmax", "LogSoftmax", "Hardmax")
def softmax(x: Tensor, *, axis: int | None = None, call: Call) -> Tensor:
    """Before opset 13, these took all the axes from `axis` on as one."""
    is_old, shape = call.node.version < 13, x.shape
    axis = resolve_axis(call.node.kind, (1 if is_old else -1) if axis is None else axis, shape)
    if is_old and axis != x.ndim - 1:
        x, axis = flatten(x, axis=axis), 1
    if call.node.kind == "Hardmax":
        return x.argmax(axis, True).eq(x._positions_along(axis))._to(x.dtype).reshape(shape)
    return (x.softmax(axis) if call.node.kind == "Softmax" else x.log_softmax(axis)).reshape(shape)


@operator("CumSum", "CumProd")
def running(x: Tensor, axis: Read, *, exclusive: int = 0, reverse: int = 0, call: Call) -> Tensor:
    axis, is_sum = resolve_axis(call.node.kind, number(axis), x.shape), call.node.kind == "CumSum"
    y = x.flip(axis) if reverse else x
    if exclusive and x.shape[axis]:
        y = y.pad([(1, -1) if at == axis else None for at in range(x.ndim)], value=int(not is_sum))
    y = (y.cumsum(axis) if is_sum else y.cumprod(axis))._to(x.dtype)
    return y.flip(axis) if reverse else y


@operator("TopK")
def top_k(x: Tensor, k: Read, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    values, indices = x.topk(number(k), axis, bool(largest))
    return values, indices._to(dtypes.int64)
