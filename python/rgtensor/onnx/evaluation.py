"""Builds the tensors of a graph's nodes, and jits that in stages.

Shapes are known while a graph is traced, and elements are not. A node that needs elements, as `NonZero` does, is
blocked. A stage is all that can be traced without it. The node then runs by itself, and the next stage is traced for
the shapes that it gives.
"""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from .. import _native
from ..host import Array
from ..objects import Sealed
from ..tensor import Tensor
from ..transforms.jit.calls import TinyJit
from ..uop.node import UOp
from .expanding import expansion
from .folding import folded
from .fusing import fused
from .graph import Graph, Node
from .operators import OPERATORS
from .operators.random import is_random
from .reading import Reader
from .values import MAX_KNOWN, Value, is_known, upload, widened

Weights = dict[str, Tensor]


class _Blocked(Exception):
    """The node cannot be part of this trace."""


class Program(Sealed):
    """What a model has besides its weights."""

    def __init__(self, graph: Graph, reader: Reader, device: str) -> None:
        self.graph, self.reader, self.device = graph, reader, device
        self.constants = reader.constants
        self.forget()

    def forget(self) -> None:
        """Drops all that is kept on the device."""
        self.prepared: dict[Any, UOp] = {}
        self._stages: dict[Graph, TinyJit[..., Any]] = {}
        self._uploads: dict[int, UOp] = {}
        self._constant_ids: set[int] = set()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"prepared": {}, "_stages": {}, "_uploads": {}, "_constant_ids": set()}

    def constant(self, name: str) -> Array:
        self._constant_ids.add(id(array := self.constants[name]))
        return array

    def is_constant(self, value: object) -> bool:
        return id(value) in self._constant_ids

    def tensor(self, value: Any) -> Tensor:
        if not is_known(value):
            return value  # type: ignore[no-any-return]
        if not self.is_constant(value):
            return upload(value, self.device)
        if (uploaded := self._uploads.get(id(value))) is None:
            uploaded = self._uploads[id(value)] = upload(value, self.device).uop
        return Tensor(uploaded)

    def computed(self, make: Callable[[], Tensor]) -> UOp:
        """At once, and without keeping the constants that it was made from."""
        uploaded, self._uploads = self._uploads, {}
        # A trace belongs to its thread, and would have each replay do the work.
        with ThreadPoolExecutor(1) as other:
            value = other.submit(lambda: make().to(self.device).realize().uop).result()
        self._uploads = uploaded
        return value

    def result(self, value: Value) -> Any:
        if isinstance(value, list):
            return [self.result(each) for each in value]
        return None if value is None else self.tensor(value).to(self.device)._new()

    def run(self, graph: Graph, weights: Weights, values: dict[str, Value], is_jitted: bool) -> list[Any]:
        """The graph's outputs, as tensors."""
        if not is_jitted:
            return [self.result(each) for each in Evaluation(self, graph, weights, values).outputs()]
        if graph not in self._stages:
            self._stages[graph] = TinyJit(functools.partial(_stage, self, graph, weights))
        pending = (1 << len(graph.nodes)) - 1
        while True:
            pending, blocked, *state = self._stages[graph](pending, *self._split(values))
            if not blocked:
                return state[0]  # type: ignore[no-any-return]
            values = pickle.loads(state[0]) | state[1]
            between = Evaluation(self, graph, weights, values, is_between_stages=True)
            for at in blocked:
                between.perform(graph.nodes[at])
            values = between.carried(pending, reads_shapes=True)

    def _split(self, values: dict[str, Value]) -> tuple[bytes, dict[str, Any]]:
        """The known values, as the key of a stage; and the others, which are its inputs."""
        known = {name: x for name, x in values.items() if isinstance(x, np.ndarray) and x.size <= MAX_KNOWN}
        others = {
            name: x if type(x) is Tensor and x.device else self.result(x)
            for name, x in values.items()
            if name not in known
        }
        return pickle.dumps(known), others


def _stage(
    program: Program, graph: Graph, weights: Weights, pending: int, known: bytes, tensors: dict[str, Any]
) -> tuple[Any, ...]:
    """Performs those it can of the nodes whose bits are set in `pending`. Gives the bits of the rest, the blocked
    nodes, and the values that these need; or, with none blocked, the outputs."""
    evaluation = Evaluation(program, graph, weights, pickle.loads(known) | tensors, is_traced=True)
    waiting, blocked = set[str](), list[int]()
    # Made from weights and known values alone, so better made again than stored.
    free = set[str]()
    done: list[int] = []
    for at, node in _chosen(graph, pending):
        if waiting.isdisjoint(node.needs):
            try:
                evaluation.perform(node)
            except _Blocked:
                blocked.append(at)
            else:
                done.append(at)
                if not is_random(node) and all(name in free or evaluation.is_fixed(name) for name in node.needs):
                    free.update(node.outputs)
                pending ^= 1 << at
                continue
        waiting.update(node.outputs)
    if not blocked:
        return 0, (), [program.result(evaluation.value(name)) for name in graph.outputs]
    now = {name for at in blocked for name in graph.nodes[at].needs}
    later = {*graph.outputs, *(name for _, node in _chosen(graph, pending) for name in node.needs)}
    for at in reversed(done):
        node = graph.nodes[at]
        stored = [name for name in node.outputs if name in later and not is_known(evaluation.value(name))]
        if stored and free.issuperset(stored) and now.isdisjoint(node.outputs):
            pending |= 1 << at
            later.update(node.needs)
    carried = evaluation.carried(pending)
    return pending ^ sum(1 << at for at in blocked), tuple(blocked), *program._split(carried)


def _chosen(graph: Graph, bits: int) -> Iterable[tuple[int, Node]]:
    return ((at, graph.nodes[at]) for at, bit in enumerate(reversed(f"{bits:b}")) if bit == "1")


def _wanted(graph: Graph, pending: int) -> tuple[tuple[str, ...], frozenset[str]]:
    """The names that these nodes and the outputs take from elsewhere, and those of them that decide shapes."""
    nodes = [node for _, node in _chosen(graph, pending)]
    made = {name for node in nodes for name in node.outputs}
    names = dict.fromkeys([*graph.outputs, *(name for node in nodes for name in node.needs)])
    read = frozenset(name for node in nodes for name in read_inputs(node))
    return tuple(name for name in names if name not in made), read


def read_inputs(node: Node) -> list[str]:
    operator = OPERATORS.get(node.kind)
    return [name for at, name in enumerate(node.inputs) if operator and operator.role(at) == "Read"]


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
        is_between_stages: bool = False,
    ) -> None:
        self.program, self.graph, self.weights, self.values = program, graph, weights, values
        self.device, self.tensor = program.device, program.tensor
        self.is_traced, self.is_between_stages = is_traced, is_between_stages

    def has(self, name: str) -> bool:
        return name in self.values or name in self.weights or name in self.program.constants

    def value(self, name: str) -> Any:
        if name in self.values:
            return self.values[name]
        return self.weights[name] if name in self.weights else self.program.constant(name) if name else None

    def is_fixed(self, name: str) -> bool:
        return name not in self.values or is_known(self.values[name])

    def carried(self, pending: int, reads_shapes: bool = False) -> dict[str, Value]:
        if pending not in self.graph.wanted:
            self.graph.wanted[pending] = _wanted(self.graph, pending)
        names, read = self.graph.wanted[pending]
        carried = {name: self.values[name] for name in names if name in self.values}
        if reads_shapes:
            # Known from here on, they block no more nodes.
            carried |= {name: self.read(carried[name]) for name in read.intersection(carried)}
        return carried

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
                self.values[name] = np.asarray(result) if isinstance(result, np.generic) else result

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
            return widened(value)
        if _native.is_traced(value):
            self.leave_trace()
        return value.numpy()  # type: ignore[no-any-return]

    def leave_trace(self) -> None:
        if self.is_traced:
            raise _Blocked

    def run(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        if len(inputs) != len(graph.inputs):
            raise ValueError(f"its subgraph takes {len(graph.inputs)} inputs, and is given {len(inputs)}")
        values = {name: self.values[name] for name in graph.captured if name in self.values}
        values.update(zip(graph.inputs, inputs))
        if self.is_between_stages:
            return self.program.run(graph, self.weights, values, is_jitted=True)
        return Evaluation(self.program, graph, self.weights, values, self.is_traced).outputs()

    def prepared(self, make: Callable[[], Tensor], *operands: Any) -> Tensor:
        if not all(each is None or self.program.is_constant(each) for each in operands):
            return make()
        key = make.__code__, *map(id, operands), repr(self.node.attributes)
        if key not in self.program.prepared:
            self.program.prepared[key] = self.program.computed(make)
        return Tensor(self.program.prepared[key])
