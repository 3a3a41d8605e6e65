"""The table of operators.

A name without an overload stands for all of its overloads that write nothing. A function gets the arguments of the
schema with their defaults filled in, less the keywords that say where and how a result is stored. Its results are cast
to the dtypes that PyTorch has inferred, and `call` is given to a function that names it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from ...dtype import DType
from ...helpers.settings import SettingsBlock, keeps_history
from ...index_checks import Checks
from ...tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])


class Call(Protocol):
    device: str
    checks: Checks

    @property
    def name(self) -> str:
        """The operator's, without its overload."""

    @property
    def dtype(self) -> DType:
        """That of the first result."""

    def within(self, indices: Tensor, size: int, wraps: bool = False) -> Tensor:
        """These indices, counted from the start. The model raises if one is out of range."""

    def run(self, graph: Any, inputs: Sequence[Any]) -> list[Any]:
        """A subgraph's outputs."""


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    takes_call: bool
    reads_data: bool
    is_random: bool


OPERATORS: dict[str, Operator] = {}


def operator(*names: str, reads_data: bool = False, is_random: bool = False) -> Callable[[F], F]:
    def declare(function: F) -> F:
        takes_call = inspect.isfunction(function) and "call" in inspect.signature(function).parameters
        OPERATORS.update(dict.fromkeys(names, Operator(function, takes_call, reads_data, is_random)))
        return function

    return declare


@functools.cache
def lookup(kind: str) -> Operator | None:
    return OPERATORS.get(kind) or OPERATORS.get(kind.partition(".")[0])


def gradients(function: Callable[..., Tensor], inputs: Sequence[Tensor], seed: Tensor) -> list[Tensor]:
    """A backward operator is the gradient of its forward one. Equal inputs are told apart."""
    with SettingsBlock({keeps_history: True}):
        leaves = [x.detach()._identified(x.device, None) for x in inputs]
        y = function(*leaves)
        return y.gradient(*leaves, gradient=seed._to(y.dtype))
