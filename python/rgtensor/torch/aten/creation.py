"""New tensors, copies and random numbers."""

from __future__ import annotations

import math
from typing import Any

from ...dtype import dtypes
from ...host import Array
from ...tensor import Tensor
from ...uop.node import UOp
from .operands import as_dtype, working
from .table import Call, operator


@operator("alias", "clone", "detach", "lift_fresh_copy", "lift_fresh", "_to_copy", "prims::convert_element_type")
def same(x: Tensor, *_: Any, call: Call) -> Tensor:
    if call.name == "detach":
        return x.detach()
    return x.real if dtypes.is_complex(x.dtype) and call.dtype.kind not in ("complex", "bool") else x


@operator("rgtensor::constant")
def constant(elements: Array, *, call: Call) -> Tensor:
    return Tensor(elements, call.device).detach()


@operator("copy")
def copy(old: Tensor, new: Any, non_blocking: bool = False) -> Tensor:
    return as_dtype(new, old.dtype)._expand(old.shape)


@operator("full")
def full(shape: list[int], value: Any, *, call: Call) -> Tensor:
    return as_dtype(value, call.dtype)._expand(shape)


@operator("full_like", "fill")
def full_like(x: Tensor, value: Any, *, call: Call) -> Tensor:
    return full(list(x.shape), value, call=call)


@operator("scalar_tensor")
def scalar_tensor(value: Any, *, call: Call) -> Tensor:
    return as_dtype(value, call.dtype)


@operator("empty", "empty_strided", "empty_permuted", "_efficientzerotensor")
def empty(shape: list[int], *_: Any, call: Call) -> Tensor:
    return full(shape, 0, call=call)


@operator("new_empty_strided")
def new_empty(_: Tensor, shape: list[int], strides: list[int], *, call: Call) -> Tensor:
    return full(shape, 0, call=call)


@operator("arange.start_step")
def arange(start: Any, end: Any, step: Any, *, call: Call) -> Tensor:
    is_whole = all(isinstance(each, int | UOp) for each in (start, end, step))
    count = max(-((start - end) // step) if is_whole else math.ceil((end - start) / step), 0)
    dtype = dtypes.int64 if is_whole or dtypes.is_int(call.dtype) else dtypes.float64
    return Tensor.arange(count, dtype=dtype) * as_dtype(step, dtype) + as_dtype(start, dtype)


@operator("prims::iota")
def iota(count: int, *, start: int, step: int, call: Call, requires_grad: bool = False) -> Tensor:
    return arange(start, start + count * step, step, call=call)


def _uniform(shape: Any, call: Call) -> Tensor:
    return Tensor.rand(tuple(shape), device=call.device, dtype=dtypes.float32)


@operator("rand.default", "randn.default", "rand_like.default", "randn_like.default", is_random=True)
def rand(like: Any, *, call: Call) -> Tensor:
    draw = Tensor.randn if call.name.startswith("randn") else Tensor.rand
    return draw(tuple(like.shape if isinstance(like, Tensor) else like), device=call.device, dtype=call.dtype)


@operator("uniform", is_random=True)
def uniform(like: Tensor, low: float, high: float, *, call: Call) -> Tensor:
    return Tensor.uniform(like.shape, low=low, high=high, device=call.device, dtype=call.dtype)


@operator("normal_functional", is_random=True)
def normal(like: Tensor, mean: float, deviation: float, *, call: Call) -> Tensor:
    return Tensor.randn(like.shape, device=call.device, dtype=working(call.dtype)) * deviation + mean


@operator("randint.default", "randint.low", is_random=True)
def randint(*bounds_and_shape: Any, call: Call) -> Tensor:
    *_, low, high, shape = 0, *bounds_and_shape
    return Tensor.randint(tuple(shape), low=low, high=high, device=call.device, dtype=dtypes.int64)


@operator("randperm.default", is_random=True)
def randperm(count: int, *, call: Call) -> Tensor:
    return Tensor.randperm(count, call.device)


@operator("bernoulli", is_random=True)
def bernoulli(x: Tensor, chance: Any = None, *, call: Call) -> Tensor:
    return _uniform(x.shape, call) < (x if chance is None else chance)


@operator("multinomial", is_random=True)
def multinomial(weights: Tensor, count: int, replacement: bool, *, call: Call) -> Tensor:
    return weights.to(call.device).multinomial(count, replacement)


@operator("native_dropout", is_random=True)
def dropout(x: Tensor, chance: float, is_training: bool | None, *, call: Call) -> tuple[Tensor, Tensor]:
    if is_training is False:
        return x, x.const_like(True, dtypes.bool)
    is_kept = _uniform(x.shape, call) >= chance
    return x._widened() * is_kept * (1 / (1 - chance) if chance < 1 else 0), is_kept
