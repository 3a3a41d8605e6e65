"""A model as it is run. Each name is defined once, in all of its graphs together."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..dtype import DType
from ..objects import Sealed


@dataclass(slots=True, eq=False)
class Node:
    # The operator, after its domain unless that is the standard one.
    kind: str
    version: int
    name: str
    # An empty name stands for one that is left out.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    # The serialised node, if the standard can expand it.
    source: bytes | None = None
    # The standard's definitions of it, by which inputs it has and, where those matter, their types.
    expansions: dict[Any, Graph] = field(default_factory=dict)
    # Its inputs, and what its subgraphs take from outside.
    needs: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.take(self.inputs)

    def take(self, inputs: tuple[str, ...]) -> None:
        captured = [name for graph in self.subgraphs() for name in graph.captured]
        self.inputs, self.needs = inputs, tuple(dict.fromkeys(filter(None, (*inputs, *captured))))

    def subgraphs(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    def __str__(self) -> str:
        return f"{self.kind} node {self.name!r}"


class Wanted(NamedTuple):
    """The names that some nodes and the outputs take from elsewhere, and those of them that decide shapes."""

    names: tuple[str, ...]
    read: frozenset[str]


@dataclass(eq=False, repr=False)
class Graph(Sealed):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # Each comes after those that it needs.
    nodes: list[Node]
    # The shape and dtype that a subgraph declares for each output, with 0 for a size that it does not know.
    declared: list[tuple[list[int], DType | None]]
    # The names that it uses and does not define.
    captured: tuple[str, ...] = field(init=False)
    producers: dict[str, Node] = field(init=False)
    # For each set of nodes that a stage has left pending, what those need.
    wanted: dict[int, Wanted] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.keep(self.nodes)

    def keep(self, nodes: list[Node]) -> None:
        """Has only these nodes, less those that no output needs."""
        needed, self.nodes = dict.fromkeys(filter(None, self.outputs)), []
        for node in reversed(nodes):
            if any(name in needed for name in node.outputs):
                needed.update(dict.fromkeys(node.needs))
                self.nodes.append(node)
        self.nodes.reverse()
        self.producers = {name: node for node in self.nodes for name in node.outputs if name}
        own = {*self.inputs, *self.producers}
        self.captured = tuple(name for name in needed if name not in own)

    def all_nodes(self) -> Iterator[Node]:
        """With those of its subgraphs."""
        for node in self.nodes:
            for graph in node.subgraphs():
                yield from graph.all_nodes()
            yield node
