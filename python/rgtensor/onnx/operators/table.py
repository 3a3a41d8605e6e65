"""The table of operators. A function's signature declares what it supports, so nothing in a node is ever ignored.

Positional parameters are the inputs. Keywords are the attributes, and an attribute that became an input in a later
opset has the same parameter in both. `call` is given to a function that names it. An input arrives as a `Tensor`,
unless its annotation is one of the aliases below. A function with several outputs returns a tuple, and one that
returns `NotImplemented` leaves the node to the standard's definition.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from ...host import Array
from ...tensor import Tensor
from ..graph import Graph, Node
from ..values import Value

# Decides a shape, so it arrives as Python numbers and lists.
Read: TypeAlias = Any
# A NumPy array if it is known on the host, and otherwise a tensor.
Either: TypeAlias = Any
# As `Either`, and never one of the weights that are trained.
Fixed: TypeAlias = Any

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

MICROSOFT = "com.microsoft."


class Call(Protocol):
    """What an operator may ask of the evaluation that runs it."""

    @property
    def node(self) -> Node: ...

    @property
    def device(self) -> str: ...

    @property
    def is_between_stages(self) -> bool:
        """Whether each subgraph that it runs is jitted by itself."""

    def tensor(self, value: Any) -> Tensor:
        """On the model's device."""

    def read(self, value: Any) -> Array:
        """The elements now. If a trace does not have them yet, the node is run again between two stages."""

    def run(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """A subgraph's outputs."""

    def within(self, indices: Tensor, size: int, position: int = 1) -> Tensor:
        """These indices, which came from the input at this position. The model raises if one is out of range."""

    def leave_trace(self) -> None:
        """Has the node run between two stages."""

    def prepared(self, make: Callable[[], Tensor], *operands: Any) -> Tensor:
        """What `make` gives from these operands alone. If they are constants, it is computed once."""


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    # For each positional parameter: "Read", "Either", "Fixed" or "Tensor". The last serves any more inputs.
    roles: tuple[str, ...]
    is_variadic: bool
    attributes: frozenset[str]
    takes_call: bool

    @classmethod
    def of(cls, function: Callable[..., Any], passes: Sequence[Callable[..., Any]]) -> Operator:
        own = inspect.signature(function).parameters
        inputs = [each for each in own.values() if each.kind <= each.VAR_POSITIONAL]
        passed = [each for other in passes for each in inspect.signature(other).parameters.values()]
        names = {*own, *(each.name for each in passed if each.kind == each.KEYWORD_ONLY)} - {"call"}
        is_variadic = any(each.kind == each.VAR_POSITIONAL for each in inputs)
        roles = tuple(
            each.annotation if each.annotation in ("Read", "Either", "Fixed") else "Tensor" for each in inputs
        )
        return cls(function, roles, is_variadic, frozenset(names), "call" in own)

    def role(self, position: int) -> str:
        return self.roles[min(position, len(self.roles) - 1)]


OPERATORS: dict[str, Operator] = {}


def operator(*kinds: str, passes: Sequence[Callable[..., Any]] = ()) -> Callable[[F], F]:
    """`passes` are what the function hands its other keywords to."""

    def declare(function: F) -> F:
        OPERATORS.update(dict.fromkeys(kinds, Operator.of(function, passes)))
        return function

    return declare


def inputs_in_role(node: Node, role: str) -> list[str]:
    own = OPERATORS.get(node.kind)
    return [name for at, name in enumerate(node.inputs) if own and own.role(at) == role]


def wants_output(call: Call, position: int) -> bool:
    return any(call.node.outputs[position : position + 1])


def supported(what: str, value: T, *choices: T) -> T:
    if value not in choices:
        raise NotImplementedError(f"{what}={value!r} is not supported")
    return value
