"""Indices that are out of range. A kernel reads zero for one, where an imported model calls for an error."""

from __future__ import annotations

from typing import Any

from . import _native
from .tensor import Tensor


class Checks:
    """They become one number, which is read once the work is done: that of the first that has failed, or 0."""

    def __init__(self) -> None:
        self._failures: dict[Any, tuple[Tensor, str]] = {}

    def add(self, indices: Tensor, size: int, what: str, wraps: bool = True) -> None:
        if indices.numel():
            fails = ((indices < -size * wraps) | (indices >= size)).any()
            self._failures.setdefault(fails.uop, (fails, f"{what} is not among the {size} entries that it indexes"))

    def require(self, condition: Tensor, failure: str) -> None:
        self._failures.setdefault((fails := ~condition.all()).uop, (fails, " ".join(failure.split())))

    def extend(self, later: Checks) -> None:
        self._failures = self._failures | later._failures

    def summary(self) -> tuple[Tensor | None, str]:
        """The number, and a line for each check."""
        first: Any = 0
        for number, (fails, _) in reversed(list(enumerate(self._failures.values(), 1))):
            first = fails.where(number, first)
        return first if self._failures else None, "\n".join(line for _, line in self._failures.values())


def raise_if_failed(first: Tensor | None, lines: str) -> None:
    """Inside the caller's own transform, nothing can be read."""
    if first is not None and not (_native.is_tracing() or _native.is_traced(first)) and (number := first.item()):
        raise IndexError(lines.split("\n")[number - 1])
