"""What is done once, on loading: choosing the weights, and simplifying the graph around them."""

from __future__ import annotations

import collections
from collections.abc import Container
from typing import Any

import numpy as np

from ..dtype import dtypes, to_dtype, to_numpy_dtype
from ..helpers import Context
from ..host import Array
from ..index_checks import raise_if_failed
from ..stored import Source
from ..tensor import Tensor
from .evaluation import Evaluation
from .graph import Graph, Node
from .operators.random import is_random
from .operators.table import inputs_in_role
from .program import Program, Weights
from .values import is_known

_FLOATS = tuple(map(to_numpy_dtype, dtypes.floats))
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu", "BatchNormalization", "InstanceNormalization")
# Kernels do these as they go, or look for them, so a large result is better not stored.
_NEVER_STORED = ("ConstantOfShape", "DequantizeLinear", "DequantizePacked", "Expand", "Range", "Tile")


def _fixed_names(graph: Graph) -> set[str]:
    """Those that shapes are computed from, without any input's elements; and quantised weights' scales."""
    nodes, is_data = list(graph.all_nodes()), set(graph.inputs)
    for node in nodes:
        is_data.update(name for subgraph in node.subgraphs() for name in subgraph.inputs)
    for node in nodes:
        if node.kind not in ("Shape", "Size") and not is_data.isdisjoint(node.needs):
            is_data.update(node.outputs)
    fixed: set[str] = set()
    for node in reversed(nodes):
        fixed.update(inputs_in_role(node, "Fixed"), inputs_in_role(node, "Read"))
        if node.kind not in ("Shape", "Size") and any(name in fixed and name not in is_data for name in node.outputs):
            fixed.update(node.needs)
    return fixed


def _weight(array: Array, device: str) -> Tensor:
    if not isinstance(array, np.memmap):
        return Tensor(array, device)
    with Source.of_file(str(array.filename)) as source:
        return source.tensor(Tensor, array.offset, array.shape, to_dtype(array.dtype), device)


def _take_weights(program: Program, inputs: Container[str]) -> Weights:
    """Sorts the initializers into weights and constants. One that is an input's default cannot be a constant."""
    users = collections.defaultdict[str, list[Node]](list)
    for node in program.graph.all_nodes():
        for name in node.needs:
            users[name].append(node)
    fixed, weights, initializers = _fixed_names(program.graph), Weights(), program.reader.initializers
    for name in list(initializers):
        array = initializers.pop(name)
        # A single number is more often an exponent, a scale or an epsilon.
        is_learned = array.size > 1 or name.endswith(("weight", "bias")) or any(n.kind in _LAYERS for n in users[name])
        if array.dtype in _FLOATS and is_learned and name not in fixed:
            is_statistic = any(node.kind == "BatchNormalization" and name in node.inputs[3:] for node in users[name])
            weights[name] = _weight(array, program.device).is_param_(not is_statistic)
        elif name in inputs:
            weights[name] = _weight(array, program.device).is_param_(False)
        else:
            program.constants[name] = np.asarray(array)
    return weights


def _identity(node: Node, constants: dict[str, Array]) -> Any:
    """Equal for nodes that give the same. Exporters repeat small constants, so those count by value."""
    inputs = [
        (x.dtype, x.shape, x.tobytes()) if (x := constants.get(name)) is not None and x.size <= 8 else name
        for name in node.inputs
    ]
    attributes = [
        (key, (x.dtype, x.shape, x.tobytes()) if is_known(x) else repr(x)) for key, x in node.attributes.items()
    ]
    return node.kind, *inputs, *attributes, tuple(map(bool, node.outputs))


def _simplify(program: Program, graph: Graph, aliases: dict[str, str]) -> None:
    """Computes the nodes that have only constants for inputs, and drops those that repeat or copy another."""
    constants, kept, seen = program.constants, list[Node](), dict[Any, Node]()
    for node in graph.nodes:
        for subgraph in node.subgraphs():
            _simplify(program, subgraph, aliases)
        node.take(tuple(aliases.get(name, name) for name in node.inputs))
        if node.kind == "Identity":
            aliases[node.outputs[0]] = node.inputs[0]
        elif node.subgraphs() or is_random(node):
            kept.append(node)
        elif (first := seen.setdefault(_identity(node, constants), node)) is not node:
            aliases.update(zip(node.outputs, first.outputs))
        elif not (all(name in constants for name in node.needs) and _store(program, graph, node)):
            kept.append(node)
    graph.outputs = tuple(aliases.get(name, name) for name in graph.outputs)
    graph.keep(kept)


def _store(program: Program, graph: Graph, node: Node) -> bool:
    evaluation = Evaluation(program, graph, {}, {})
    try:
        evaluation.perform(node)
        raise_if_failed(*evaluation.checks.summary())
    except (ValueError, IndexError, NotImplementedError):
        # It may be in a branch that is never taken.
        return False
    results: dict[str, Any] = evaluation.values
    if not all(is_known(x) or (isinstance(x, Tensor) and node.kind not in _NEVER_STORED) for x in results.values()):
        return False
    room = max(1 << 16, 2 * sum(program.constants[name].size for name in node.needs))
    if any(isinstance(x, Tensor) and x.numel() > room for x in results.values()):
        return False
    program.constants.update({name: x if is_known(x) else x.numpy() for name, x in results.items()})
    return True


def prepare(program: Program, inputs: Container[str]) -> Weights:
    weights = _take_weights(program, inputs)
    # Each of these kernels runs once, and is not worth a shader.
    with Context(DEV="CPU"):
        _simplify(Program(program.graph, program.reader, "CPU"), program.graph, {})
    for name in program.constants.keys() - set(program.graph.captured):
        del program.constants[name]
    return weights
