"""Python's numbers: sizes that vary, elements that are read, and what depends on them."""

from __future__ import annotations

import math
import operator as python
from typing import Any

from ...tensor import Tensor
from .table import Call, operator

_ARITHMETIC = (
    "add sub mul truediv floordiv mod pow neg pos abs eq ne lt le gt ge and_ or_ xor not_ lshift rshift getitem"
)
_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(python, name) for name in _ARITHMETIC.split()},
    **{name: getattr(math, name) for name in ("ceil", "floor", "trunc")},
    **{f"_sym_{name}": getattr(math, name) for name in ("sqrt", "log2", "sin", "cos", "tan", "tanh")},
    **{"sym_max": max, "sym_min": min, "sym_float": float, "sym_int": int, "sym_sum": sum, "round": round},
    **{"sym_not": python.not_, "sym_sqrt": math.sqrt, "sym_ite": lambda flag, yes, no: yes if flag else no},
}
for _name, _function in _FUNCTIONS.items():
    operator(f"python::{_name}")(_function)


@operator("sym_size.int")
def size(x: Tensor, axis: int) -> int:
    return x.shape[axis]


@operator("sym_stride.int")
def stride(x: Tensor, axis: int, order: list[int]) -> int:
    """As it would be in PyTorch's memory, where the axes lie in this order."""
    return math.prod(x.shape[later] for later in order[order.index(axis % x.ndim) + 1 :])


@operator("sym_numel")
def numel(x: Tensor) -> int:
    return x.numel()


@operator("_local_scalar_dense", reads_data=True)
def item(x: Tensor) -> Any:
    return x.item()


@operator("_assert_scalar")
def assert_scalar(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


@operator("_assert_async.msg", "_functional_assert_async.msg")
def assert_async(condition: Tensor, message: str, token: Any = None, *, call: Call) -> Any:
    call.checks.require(condition, message)
    return token


@operator("_assert_tensor_metadata", "sym_constrain_range_for_size", "sym_constrain_range")
def settled_by_tracing(*_: Any, **__: Any) -> None:
    pass


@operator("higher_order::cond", reads_data=True)
def cond(flag: Any, if_true: Any, if_false: Any, operands: list[Any], *, call: Call) -> list[Any]:
    return call.run(if_true if flag else if_false, operands)


@operator("higher_order::while_loop", reads_data=True)
def while_loop(goes_on: Any, body: Any, carried: list[Any], fixed: list[Any], *, call: Call) -> list[Any]:
    while call.run(goes_on, [*carried, *fixed])[0]:
        carried = call.run(body, [*carried, *fixed])
    return carried
