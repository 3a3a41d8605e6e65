"""Jits a graph in stages.

Shapes are known while a graph is traced, and elements are not. A node that needs elements, as `NonZero` does, is
blocked. A stage is all that can be traced without it. The node then runs by itself, and the next stage is traced for
the shapes that it gives.
"""

from __future__ import annotations

import functools
import pickle
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..index_checks import raise_if_failed
from ..tensor import Tensor
from ..transforms.jit.calls import TinyJit
from .evaluation import Blocked, Evaluation
from .graph import Graph, Node, Wanted
from .operators.random import is_random
from .operators.table import inputs_in_role
from .program import Program, Weights
from .sizes import varies
from .values import MAX_KNOWN, Value, is_known


def run_jitted(program: Program, weights: Weights, graph: Graph, values: dict[str, Value]) -> list[Any]:
    """The graph's outputs, as tensors."""
    if (stage := program.jits.get((graph, id(weights)))) is None:
        stage = program.jits[graph, id(weights)] = TinyJit(functools.partial(_stage, program, graph, weights))
    pending = (1 << len(graph.nodes)) - 1
    while True:
        checks, blocked, pending, results = stage(pending, *_split(program, values))
        raise_if_failed(*checks)
        if not blocked:
            return results  # type: ignore[no-any-return]
        known, tensors = results
        between = Evaluation(program, graph, weights, pickle.loads(known) | tensors)
        between.run_subgraph = functools.partial(run_jitted, program, weights)
        for at in blocked:
            between.perform(graph.nodes[at])
        raise_if_failed(*between.checks.summary())
        values = _carried(between, pending)
        # Known from here on, these block no more nodes.
        values |= {name: between.read(values[name]) for name in graph.wanted[pending].read.intersection(values)}


def _split(program: Program, values: dict[str, Value]) -> tuple[bytes, dict[str, Any]]:
    """The known values, as the key of a stage; and the others, which are its inputs."""
    values = {name: np.asarray(x, np.int64) if varies(x) else x for name, x in values.items()}
    known = {name: x for name, x in values.items() if isinstance(x, np.ndarray) and x.size <= MAX_KNOWN}
    others = {name: x for name, x in values.items() if name not in known}
    placed = {name: x if isinstance(x, Tensor) and x.device else program.result(x) for name, x in others.items()}
    return pickle.dumps(known), placed


def _is_fixed(evaluation: Evaluation, name: str) -> bool:
    return name not in evaluation.values or is_known(evaluation.values[name])


def _carried(evaluation: Evaluation, pending: int) -> dict[str, Value]:
    graph, values = evaluation.graph, evaluation.values
    if pending not in graph.wanted:
        graph.wanted[pending] = _wanted(graph, pending)
    return {name: values[name] for name in graph.wanted[pending].names if name in values}


def _stage(
    program: Program, graph: Graph, weights: Weights, pending: int, known: bytes, tensors: dict[str, Any]
) -> tuple[Any, ...]:
    """Performs those it can of the nodes whose bits are set in `pending`. Gives its checks, the blocked nodes, the bits
    of the rest, and the values that these need; or, with none blocked, the outputs."""
    evaluation = Evaluation(program, graph, weights, pickle.loads(known) | tensors, is_traced=True)
    waiting, blocked = set[str](), list[int]()
    # Made from weights and known values alone, so better made again than stored.
    free = set[str]()
    done: list[int] = []
    for at, node in _nodes_in(graph, pending):
        if waiting.isdisjoint(node.needs):
            try:
                evaluation.perform(node)
            except Blocked:
                blocked.append(at)
            else:
                done.append(at)
                if not is_random(node) and all(name in free or _is_fixed(evaluation, name) for name in node.needs):
                    free.update(node.outputs)
                pending ^= 1 << at
                continue
        waiting.update(node.outputs)
    if not blocked:
        return evaluation.checks.summary(), (), 0, [program.result(evaluation.value(name)) for name in graph.outputs]
    pending = _with_remade(evaluation, pending, done, blocked, free)
    rest, carried = pending ^ sum(1 << at for at in blocked), _split(program, _carried(evaluation, pending))
    return evaluation.checks.summary(), tuple(blocked), rest, carried


def _with_remade(evaluation: Evaluation, pending: int, done: list[int], blocked: list[int], free: set[str]) -> int:
    """`pending`, with the nodes that are done but whose `free` values a later stage would otherwise be handed."""
    graph = evaluation.graph
    now = {name for at in blocked for name in graph.nodes[at].needs}
    later = {*graph.outputs, *(name for _, node in _nodes_in(graph, pending) for name in node.needs)}
    for at in reversed(done):
        node = graph.nodes[at]
        stored = [name for name in node.outputs if name in later and not is_known(evaluation.value(name))]
        if stored and free.issuperset(stored) and now.isdisjoint(node.outputs):
            pending |= 1 << at
            later.update(node.needs)
    return pending


def _nodes_in(graph: Graph, bits: int) -> Iterable[tuple[int, Node]]:
    return ((at, graph.nodes[at]) for at, bit in enumerate(reversed(f"{bits:b}")) if bit == "1")


def _wanted(graph: Graph, pending: int) -> Wanted:
    nodes = [node for _, node in _nodes_in(graph, pending)]
    made = {name for node in nodes for name in node.outputs}
    names = dict.fromkeys([*graph.outputs, *(name for node in nodes for name in node.needs)])
    read = frozenset(name for node in nodes for name in inputs_in_role(node, "Read"))
    return Wanted(tuple(name for name in names if name not in made), read)
