"""An ATen graph, in a form that needs no PyTorch, and its evaluation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..dtype import DType
from ..index_checks import Checks
from ..objects import Sealed
from ..tensor import Tensor
from .aten import lookup


@dataclass(frozen=True, slots=True)
class Ref:
    """A graph's value. The inputs are numbered first, and then the nodes."""

    number: int


@dataclass(slots=True)
class Node:
    # As in "add.Tensor". One from outside ATen has its namespace, as in "python::add".
    kind: str
    args: list[Any]
    kwargs: dict[str, Any]
    # Those of its results, with `None` for one that is no tensor. They settle every question of promotion.
    dtypes: list[DType | None]
    # Runs it in place of the table's function.
    function: Callable[..., Any] | None = None


@dataclass(eq=False, repr=False)
class Graph(Sealed):
    nodes: list[Node]
    outputs: list[Any]
    # Whether a node needs elements while the graph is built, so that it cannot be jitted.
    reads_data: bool
    is_random: bool


def _resolved(argument: Any, values: Sequence[Any]) -> Any:
    if type(argument) is Ref:
        return values[argument.number]
    return [_resolved(each, values) for each in argument] if type(argument) is list else argument


class Evaluation:
    """Operators see it as their `call`."""

    node: Node

    def __init__(self, device: str) -> None:
        self.device, self.checks = device, Checks()

    @property
    def name(self) -> str:
        return self.node.kind.partition(".")[0]

    @property
    def dtype(self) -> DType:
        return next(each for each in self.node.dtypes if each is not None)

    def within(self, indices: Tensor, size: int, wraps: bool = False) -> Tensor:
        self.checks.add(indices, size, f"{self.name}: an index", wraps)
        return indices._wrapped(size) if wraps else indices

    def run(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        values = list(inputs)
        for node in graph.nodes:
            self.node, function = node, node.function
            kwargs = {key: _resolved(value, values) for key, value in node.kwargs.items()}
            if function is None:
                operator = lookup(node.kind)
                assert operator is not None
                function = operator.function
                kwargs |= {"call": self} if operator.takes_call else {}
            try:
                result = function(*_resolved(node.args, values), **kwargs)
            except (ValueError, TypeError, IndexError, NotImplementedError) as error:
                error.add_note(f"in the operator {node.kind}")
                raise
            if isinstance(result, tuple | list):
                values.append([_declared(*pair) for pair in zip(result, node.dtypes)])
            else:
                values.append(_declared(result, node.dtypes[0]))
        return [_resolved(each, values) for each in graph.outputs]


def _declared(value: Any, dtype: DType | None) -> Any:
    return value.cast(dtype) if dtype is not None and isinstance(value, Tensor) else value
