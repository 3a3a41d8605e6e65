"""The loop node, whose body is planned once however many times it runs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..primitives import ParamArg
from .core import Core

V = TypeVar("V", bound=Core)


@functools.lru_cache(maxsize=256)
def _traced(body: Callable[..., Sequence[Any]], kind: Any, inputs: tuple[Any, ...]) -> list[Any]:
    """A factorisation has dozens of loops, and building their bodies would cost as much as running them."""
    params = [kind._build("param", ParamArg(slot, dtype, shape), None) for slot, (dtype, shape) in enumerate(inputs)]
    return [result._uop for result in body(*params)]


def loop(body: Callable[..., Sequence[Any]], max_trips: int, carried: Sequence[V], fixed: Sequence[V] = ()) -> list[V]:
    """Runs `body(*carried, *fixed)`, which returns the next carried values, and may use no other tensors. If it
    returns one more value, a bool, the loop ends once that is false. No gradient passes through."""
    sources, first = [value._apply("detach") for value in (*carried, *fixed)], carried[0]
    kind: Any = type(first)
    results = _traced(body, kind, tuple((source.dtype, source.shape) for source in sources))
    proceed = results[len(carried)] if len(results) > len(carried) else None
    node = first._build("loop", (results[: len(carried)], (), 0, False, proceed, max_trips), None, sources)
    return [node._apply("result", index) for index in range(len(carried))]
