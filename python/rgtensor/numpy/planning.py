"""Keeps the plans of composed functions, so that a call on small arrays builds no graph."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from .. import _native
from ..dtype import DType
from ..tensor import Tensor
from ..uop.node import UOp
from .arrays import SCALARS, ndarray, scalar
from .operands import as_tensor

F = TypeVar("F", bound=Callable[..., Any])

_MAX_PLANS = 256
# What is kept for a form of call in place of a plan: it has come once, or it reads values and so can have none.
_SEEN, _UNPLANNABLE = object(), object()


def placeholder(dtype: DType, shape: tuple[int, ...] = (), device: str | None = None) -> Tensor:
    return Tensor(_native.placeholder(UOp._allocate(shape, dtype, device, None), 0))


def _plan(call: Callable[[list[ndarray]], Any], values: tuple[Any, ...]) -> Any:
    """The plan, and what makes a tuple of its results if the function gives one."""
    params = [placeholder(x.dtype, x.shape, "CPU") for x in map(as_tensor, values)]
    try:
        made = call([ndarray(param) for param in params])
    except RuntimeError:
        return _UNPLANNABLE
    parts = made if isinstance(made, tuple) else (made,)
    plan = _native.Plan(params, [part.tensor for part in parts], [isinstance(x, (scalar, *SCALARS)) for x in parts])
    return plan, getattr(type(made), "_make", tuple) if isinstance(made, tuple) else None


def planned(stop: int | None, start: int = 0) -> Callable[[F], F]:
    """For a function that takes arrays at these positions, writes none, and gives new ones. It must treat Python's
    numbers there as arrays, and check no values. Its second call of one form makes the plan."""

    def decorate(function: F) -> F:
        plans: dict[Any, Any] = {}

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            values = arguments[start:stop]
            if (forms := _native.small_forms(values)) is None:
                return function(*arguments, **keywords)
            before, after = arguments[:start], arguments[start + len(values) :]
            others = (*before, *after, *keywords.values())
            key = (forms, *others, *map(type, others), *keywords)
            try:
                known = plans.get(key)
            except TypeError:
                return function(*arguments, **keywords)
            if known is _SEEN:
                known = plans[key] = _plan(lambda traced: function(*before, *traced, *after, **keywords), values)
            if type(known) is tuple:
                plan, make_tuple = known
                if (results := plan.run(values)) is not None:
                    return results[0] if make_tuple is None else make_tuple(results)
            made = function(*arguments, **keywords)
            if len(plans) >= _MAX_PLANS:
                plans.clear()
            plans.setdefault(key, _SEEN)
            return made

        return call  # type: ignore[return-value]

    return decorate
