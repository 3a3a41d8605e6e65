"""The loop node, whose body is planned once however many times it runs."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..uop.kinds import ParamArg
from .core import Core

V = TypeVar("V", bound=Core)


def loop(body: Callable[..., Sequence[Any]], max_trips: int, carried: Sequence[V], fixed: Sequence[V] = ()) -> list[V]:
    """Runs `body(*carried, *fixed)`, which returns the next carried values, and may use no other tensors. If it
    returns one more value, a bool, the loop ends once that is false. No gradient passes through."""
    sources, first = [value._apply("detach") for value in (*carried, *fixed)], carried[0]
    params = [first._build("param", ParamArg(slot, x.dtype, x.shape), None) for slot, x in enumerate(sources)]
    results = body(*params)
    proceed = results[len(carried)] if len(results) > len(carried) else None
    node = first._build("loop", (results[: len(carried)], (), 0, False, proceed, max_trips), None, sources)
    return [node._apply("result", index) for index in range(len(carried))]
