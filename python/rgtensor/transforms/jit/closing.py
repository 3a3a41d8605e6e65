"""Traces a function to store it. Nothing is computed, and the tensors that it reaches stay as they were."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ... import _native
from ...tensor import Tensor
from .arguments import Call
from .places import Survey
from .tracing import JitError, trace


class _Flattened:
    """The function, on a flat list of inputs and with a flat list of results. Paths in messages pass through it."""

    def __init__(self, function: Callable[..., Any], call: Callable[[list[Any]], list[Tensor]]) -> None:
        self.__wrapped__, self.call, self.__module__ = function, call, getattr(function, "__module__", "")

    def __call__(self, *inputs: Any) -> list[Tensor]:
        return self.call(list(inputs))


def paths_to_tensors(function: Callable[..., Any]) -> list[tuple[str, Tensor]]:
    """The shortest first."""
    return [(path.removeprefix("self."), tensor) for path, tensor in Survey([("", function)]).tensors()]


@contextlib.contextmanager
def recorder(function: Callable[..., Any], call: Any, inputs: list[Any]) -> Iterator[Callable[[], _native.Recording]]:
    """Each recording is of a call that is like all later ones. So a gradient that they add to has zeros meanwhile."""
    zeroed: list[Tensor] = []

    def record() -> _native.Recording:
        flat_call = Call(_Flattened(function, call), tuple(inputs), {})
        try:
            traced = trace(flat_call, links_views=False, may_change_state=False)
        except JitError as error:
            if not str(error).startswith("jit: "):
                raise
            hint = ". If it makes its state on its first call, call it once before export"
            raise JitError(f"export: {str(error).removeprefix('jit: ')}{hint}") from None
        if not (lacking := traced.recording.lacking_gradients(inputs, Tensor)):
            return traced.recording
        for tensor in lacking:
            zeroed.append(tensor)
            tensor.grad = tensor.zeros_like()
        return record()

    try:
        yield record
    finally:
        for tensor in zeroed:
            tensor.grad = None
