"""Traces a function that `vmap` or a loop applies many times."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import _native
from ..dtype import dtypes
from ..uop.node import UOp


@dataclass
class Body:
    roots: list[UOp]
    # The leaf that says where in its random stream an application starts, and how many numbers each one draws.
    counter: UOp | None
    draws: Any


def trace_body(build: Callable[[], list[UOp]]) -> Body:
    roots, (key, counter), count = _native.trace_pure(build)
    if isinstance(count, int) and count == 0:
        return Body(roots, None, 0)
    # A loop may not know how often it will run, so the applications share a stream of their own.
    outer_key, position = _native.draw(1)
    rekeyed = UOp.sink(*roots).substitute({key: position.threefry(outer_key)})
    return Body(list(rekeyed.src), counter, counter._value(count)._to(dtypes.uint64))
