"""Indices that are out of range. A kernel reads zero for one, where an imported model calls for an error."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from . import _native
from .tensor import Tensor
from .uop.node import UOp


class Checks:
    """A model's checks. They become one number, to read once the work is done: that of the first to fail, or 0."""

    def __init__(self) -> None:
        self._failures: dict[Any, tuple[Tensor, str]] = {}

    def add(self, indices: Tensor, size: int, what: str, wraps: bool = True) -> None:
        if indices.numel():
            fails = ((indices < -size * wraps) | (indices >= size)).any()
            self._failures.setdefault(fails.uop, (fails, f"{what} is not among the {size} entries that it indexes"))

    def require(self, condition: Tensor, failure: str) -> None:
        fails, line = ~condition.all(), " ".join(failure.split())
        self._failures.setdefault(fails.uop, (fails, line))

    def extend(self, later: Checks) -> None:
        self._failures = self._failures | later._failures

    def summary(self) -> tuple[Tensor | None, str]:
        """The number, and a line for each check."""
        first: Any = 0
        for number, (fails, _) in reversed(list(enumerate(self._failures.values(), 1))):
            first = fails.where(number, first)
        return first if self._failures else None, "\n".join(line for _, line in self._failures.values())


class Deferred:
    """The checks of a function that is being exported, which its program makes after each call."""

    def __init__(self) -> None:
        self.messages: list[str] = []
        self._first: UOp | None = None

    def add(self, first: UOp, lines: str) -> None:
        own = first.ne(0).where(first + len(self.messages), 0)
        self._first = own if self._first is None else self._first.ne(0).where(self._first, own.to(self._first.device))
        self.messages += lines.split("\n")

    def failure(self) -> list[UOp]:
        """The number of the first that fails, if there are any."""
        return [] if self._first is None else [self._first]


_deferred = ContextVar[Deferred | None]("deferred", default=None)


@contextlib.contextmanager
def deferred_checks() -> Iterator[Deferred]:
    token = _deferred.set(checks := Deferred())
    try:
        yield checks
    finally:
        _deferred.reset(token)


def raise_if_failed(first: Tensor | None, lines: str) -> None:
    """Takes a `summary`. Inside the caller's own transform nothing can be read, so nothing is raised."""
    if first is None:
        return
    if (deferred := _deferred.get()) is not None and not _native.is_in_body():
        deferred.add(first.uop, lines)
    elif not (_native.is_tracing() or _native.is_traced(first)) and (number := first.item()):
        raise IndexError(lines.split("\n")[number - 1])
