"""The loop node, whose body is planned once however many times it runs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ..primitives import ParamArg
from .core import Core

V = TypeVar("V", bound=Core)


class LoopArg(NamedTuple):
    """The argument of `LOOP`."""

    # What a trip gives: the next carried values, and a row of each stacked result.
    carried: Sequence[Any]
    stacked: Sequence[Any] = ()
    # How many of the sources are read a row a trip.
    sliced: int = 0
    reverse: bool = False
    # A bool that ends the loop after a trip in which it is false.
    proceed: Any = None
    max_trips: int = 1
    # Whether a trip runs only if the first carried value is true.
    is_guarded: bool = False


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
    node = first._build("loop", LoopArg(results[: len(carried)], proceed=proceed, max_trips=max_trips), None, sources)
    return [node._apply("result", index) for index in range(len(carried))]
