"""Builds the tensors of a graph's nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _native
from ..host import Array
from ..index_checks import Checks, raise_if_failed
from ..tensor import Tensor
from .expanding import expansion
from .folding import folded
from .fusing import fused
from .graph import Graph, Node
from .operators import OPERATORS
from .program import Program, Weights
from .sizes import settled, varies
from .values import Value, is_known, widened


class Blocked(Exception):
    """The node cannot be part of this stage."""


class Evaluation:
    """One pass over a graph. Operators see it as their `call`."""

    node: Node

    def __init__(
        self,
        program: Program,
        graph: Graph,
        weights: Weights,
        values: dict[str, Value],
        is_traced: bool = False,
    ) -> None:
        self.program, self.graph, self.weights, self.values = program, graph, weights, values
        self.device, self.tensor = program.device, program.tensor
        self.is_traced, self.checks = is_traced, Checks()
        # Between stages, a subgraph has stages of its own.
        self.run_subgraph: Callable[[Graph, dict[str, Value]], list[Any]] | None = None

    @property
    def is_between_stages(self) -> bool:
        return self.run_subgraph is not None

    def has(self, name: str) -> bool:
        return name in self.values or name in self.weights or name in self.program.constants

    def value(self, name: str) -> Any:
        if name in self.values:
            return self.values[name]
        return self.weights[name] if name in self.weights else self.program.constant(name) if name else None

    def outputs(self) -> list[Value]:
        for node in self.graph.nodes:
            self.perform(node)
        return [self.value(name) for name in self.graph.outputs]

    def perform(self, node: Node) -> None:
        self.node = node
        try:
            results = self._results(node, [self.value(name) for name in node.inputs])
            results = results if isinstance(results, tuple) else (results,)
            if any(node.outputs[len(results) :]):
                raise NotImplementedError(f"only {len(results)} of its outputs can be computed")
        except (ValueError, TypeError, IndexError, ArithmeticError, NotImplementedError) as error:
            kind = next((each for each in (NotImplementedError, IndexError) if isinstance(error, each)), ValueError)
            raise kind(f"{node}: {error}") from error
        for name, result in zip(node.outputs, results):
            if name:
                self.values[name] = np.asarray(result) if isinstance(result, np.generic) else settled(result)

    def _results(self, node: Node, inputs: list[Any]) -> Any:
        result: Any
        if (result := folded(node, inputs)) is not None or (result := fused(self, node)) is not None:
            return result
        if operator := OPERATORS.get(node.kind):
            arguments = [self._argument(value, operator.role(at)) for at, value in enumerate(inputs)]
            keywords = node.attributes | {"call": self} if operator.takes_call else node.attributes
            if (result := operator.function(*arguments, **keywords)) is not NotImplemented:
                return result
        graph = expansion(node, inputs, self.program.reader)
        return tuple(self.run(graph, [value for value in inputs if value is not None]))

    def _argument(self, value: Any, role: str) -> Any:
        if value is None or role in ("Either", "Fixed"):
            return value
        return self.read(value).tolist() if role == "Read" else self.tensor(value)

    def read(self, value: Any) -> Array:
        if is_known(value):
            return value if varies(value) else widened(value)
        if _native.is_traced(value):
            self.leave_trace()
        return value.numpy()  # type: ignore[no-any-return]

    def leave_trace(self) -> None:
        if self.is_traced:
            raise Blocked

    def run(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        if len(inputs) != len(graph.inputs):
            raise ValueError(f"its subgraph takes {len(graph.inputs)} inputs, and is given {len(inputs)}")
        values = {name: self.values[name] for name in graph.captured if name in self.values}
        values.update(zip(graph.inputs, inputs))
        if self.run_subgraph:
            return self.run_subgraph(graph, values)
        inner = Evaluation(self.program, graph, self.weights, values, self.is_traced)
        results = inner.outputs()
        self.checks.extend(inner.checks)
        return results

    def within(self, indices: Tensor, size: int, position: int = 1) -> Tensor:
        self.checks.add(indices, size, f"{self.node}: an element of {self.node.inputs[position]!r}")
        return indices

    def prepared(self, make: Callable[[], Tensor], *operands: Any) -> Tensor:
        if not all(each is None or self.program.is_constant(each) for each in operands):
            return make()
        key = make.__code__, *map(id, operands), repr(self.node.attributes)
        if key not in self.program.prepared:
            self.program.prepared[key] = self.program.computed(make)
        return Tensor(self.program.prepared[key])


def run_plainly(program: Program, weights: Weights, graph: Graph, values: dict[str, Value]) -> list[Any]:
    """The graph's outputs, as lazy tensors."""
    evaluation = Evaluation(program, graph, weights, values)
    results = [program.result(each) for each in evaluation.outputs()]
    raise_if_failed(*evaluation.checks.summary())
    return results
