"""Turns ONNX's messages into a `Graph`, and notes all that cannot be run."""

from __future__ import annotations

import collections
import functools
import graphlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..dtype import DType
from ..host import Array
from ..running import UnsupportedError as UnsupportedError
from ..running import listed
from .files import array_of
from .graph import Graph, Node
from .operators import OPERATORS
from .standard import onnx
from .values import Damaged, dtype_of, has_dtype, holding_dtype

# Operators had other meanings before this opset: broadcasting, above all, was an attribute.
OLDEST_OPSET = 7

Scope = collections.ChainMap[str, str]
# The attributes that name an element type.
_TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype")


def opsets_of(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if each.domain == "ai.onnx" else each.domain: each.version for each in imports}


@functools.cache
def schema_of(kind: str, version: int) -> Any:
    domain, _, name = kind.rpartition(".")
    return onnx.defs.get_schema(name, version, domain) if onnx.defs.has(name, version, domain) else None


@functools.cache
def defining_schema(kind: str, version: int) -> Any:
    """The schema with a function for this operator. An opset that had none takes the first that does."""
    if schema_of(kind, version) is None:
        return None
    schemas = (schema_of(kind, later) for later in range(version, max(version, onnx.defs.onnx_opset_version()) + 1))
    return next((each for each in schemas if each.has_function or each.has_context_dependent_function), None)


@functools.lru_cache(1024)
def _objection(kind: str, version: int, inputs: tuple[bool, ...], attributes: tuple[str, ...]) -> str | None:
    """Why no node with these inputs and attributes can be run."""
    schema, operator = schema_of(kind, version), OPERATORS.get(kind)
    if schema is not None:
        meant = schema_of(kind, max(version, OLDEST_OPSET)).since_version
        if not schema.domain and (schema.since_version != meant or version > onnx.defs.onnx_opset_version()):
            return f"{kind} of opset {version}"
        required = [at for at, each in enumerate(schema.inputs) if each.option == each.option.Single]
        missing = [schema.inputs[at].name for at in required if not any(inputs[at : at + 1])]
        if schema.inputs and (last := schema.inputs[-1]).option == last.option.Variadic:
            repeated = inputs[len(schema.inputs) - 1 :]
            missing += (
                [] if all(repeated) and len(repeated) >= last.min_arity else [f"value for one of its {last.name}"]
            )
        missing += [name for name, each in schema.attributes.items() if each.required and name not in attributes]
        if missing:
            raise Damaged(f"a {kind} node has no {', '.join(missing)}")
    if operator is None:
        schema = defining_schema(kind, version)
        if schema is None:
            return kind
        known, most = set(schema.attributes), schema.max_input
    else:
        known, most = set(operator.attributes), len(inputs if operator.is_variadic else operator.roles)
    if unknown := [name for name in attributes if name not in known]:
        return f"{kind} with the attribute {', '.join(unknown)}"
    return f"{kind} with {len(inputs)} inputs" if len(inputs) > most else None


class Reader:
    """Reads the graphs of one model."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.initializers: dict[str, Array] = {}
        self.constants: dict[str, Array] = {}
        self.unsupported: collections.Counter[str] = collections.Counter()
        self._uses: collections.Counter[str] = collections.Counter()

    def _define(self, name: str, scope: Scope) -> str:
        """Subgraphs and functions may use a name again, so later ones are numbered."""
        if not name:
            return name
        if name in scope.maps[0]:
            raise Damaged(f"it defines {name!r} twice")
        unique = name
        while unique in self._uses:
            self._uses[name] += 1
            unique = f"{name}#{self._uses[name]}"
        self._uses[unique], scope[name] = 0, unique
        return unique

    def graph(self, stored: onnx.GraphProto, opsets: Mapping[str, int], outer: Scope | None = None) -> Graph:
        """Inputs that have initializers are not among its `inputs`."""
        scope = Scope() if outer is None else outer.new_child()
        tensors = [(each.name, each) for each in stored.initializer]
        for name, tensor in [*tensors, *((each.values.name, each) for each in stored.sparse_initializer)]:
            self.initializers[self._define(name, scope)] = self._array(tensor)
        inputs = tuple(self._define(each.name, scope) for each in stored.input if each.name not in scope.maps[0])
        # All are defined first, since nodes are not always stored in order.
        outputs = [tuple(self._define(name, scope) for name in node.output) for node in stored.node]
        nodes = [self._node(node, names, opsets, scope) for node, names in zip(stored.node, outputs)]
        results = tuple(self._find(each.name, scope, "an output") for each in stored.output)
        declared = [] if outer is None else [_declared(each.type.tensor_type) for each in stored.output]
        return Graph(inputs, results, _in_order([node for node in nodes if node is not None]), declared)

    def _array(self, stored: Any) -> Array:
        array = array_of(stored, self.path)
        if holding_dtype(array.dtype) is None:
            self.unsupported["tensors of strings"] += 1
        return array

    def _find(self, name: str, scope: Scope, user: str) -> str:
        try:
            return name and scope[name]
        except KeyError:
            raise Damaged(f"{user} is {name!r}, which nothing defines") from None

    def _attribute(self, stored: onnx.AttributeProto, opsets: Mapping[str, int], scope: Scope) -> Any:
        if not stored.type or stored.ref_attr_name:
            raise Damaged(f"the attribute {stored.name!r} has no {'value of its own' if stored.type else 'type'}")
        value = onnx.helper.get_attribute_value(stored)
        match stored.type:
            case stored.GRAPH:
                return self.graph(value, opsets, scope)
            case stored.TENSOR | stored.SPARSE_TENSOR:
                return self._array(value)
            case stored.STRING:
                return value.decode(errors="replace")
            case stored.STRINGS:
                return [each.decode(errors="replace") for each in value]
            case stored.TYPE_PROTO:
                # As a part of the model's message, it would keep all of that in memory.
                return None
        return value

    def _node(
        self, stored: onnx.NodeProto, outputs: tuple[str, ...], opsets: Mapping[str, int], scope: Scope
    ) -> Node | None:
        texts = [stored.domain, stored.op_type, stored.name, *stored.output, *(each.name for each in stored.attribute)]
        if garbled := [text for text in texts if isinstance(text, bytes)]:
            raise Damaged(f"a node has the name {garbled[0]!r}, which is not text")
        domain = "" if stored.domain == "ai.onnx" else stored.domain
        kind, name = f"{domain}.{stored.op_type}".removeprefix("."), stored.name or "".join(stored.output[:1])
        attributes = {each.name: self._attribute(each, opsets, scope) for each in stored.attribute}
        if len(attributes) != len(stored.attribute):
            raise Damaged(f"the {kind} node {name!r} has an attribute twice")
        if kind == "Constant":
            self._constant(stored, outputs, attributes)
            return None
        inputs = [self._find(each, scope, f"an input of {name!r}") for each in stored.input]
        while inputs and not inputs[-1]:
            inputs.pop()
        version = min(max(opsets.get(domain, 1), 0), 1 << 30)
        _check_types(stored, schema_of(kind, version))
        source = stored.SerializeToString() if defining_schema(kind, version) else None
        return Node(kind, version, name, tuple(inputs), outputs, attributes, source)

    def _constant(self, stored: onnx.NodeProto, outputs: tuple[str, ...], attributes: dict[str, Any]) -> None:
        schema = schema_of("Constant", onnx.defs.onnx_opset_version())
        if len(outputs) != 1 or len(attributes) != 1 or not attributes.keys() <= schema.attributes.keys():
            raise Damaged(f"the Constant {outputs} does not have one value")
        _check_types(stored, schema)
        ((form, value),) = attributes.items()
        if "string" in form:
            self.unsupported["tensors of strings"] += 1
        dtype = np.float32 if "float" in form else np.int64 if "int" in form else None
        self.constants[outputs[0]] = np.asarray(value, dtype)

    def check(self, graph: Graph, label: str) -> None:
        """Only the nodes that an output needs have to be supported."""
        for node in graph.all_nodes():
            why = _objection(node.kind, node.version, tuple(map(bool, node.inputs)), tuple(node.attributes))
            if why is not None:
                self.unsupported[why] += 1
            for code in (node.attributes[key] for key in _TYPE_ATTRIBUTES if key in node.attributes):
                if isinstance(code, int) and not has_dtype(code):
                    self.unsupported[f"{node.kind} to {onnx.TensorProto.DataType.Name(code).lower()}"] += 1
        if self.unsupported:
            message = f"{label} needs what is not supported: {listed(self.unsupported)}"
            self.unsupported.clear()
            raise UnsupportedError(message)


def _check_types(stored: onnx.NodeProto, schema: Any) -> None:
    for attribute in stored.attribute if schema else ():
        if (own := schema.attributes.get(attribute.name)) and int(own.type) != attribute.type:
            raise Damaged(f"the attribute {attribute.name} of a {stored.op_type} node is not a {own.type.name}")


def _declared(tensor: onnx.TypeProto.Tensor) -> tuple[list[int], DType | None]:
    is_ours = tensor.elem_type and has_dtype(tensor.elem_type)
    return [max(size.dim_value, 0) for size in tensor.shape.dim], dtype_of(tensor.elem_type) if is_ours else None


def _in_order(nodes: list[Node]) -> list[Node]:
    position = {name: at for at, node in enumerate(nodes) for name in node.outputs}
    earlier = {at: [position[name] for name in node.needs if name in position] for at, node in enumerate(nodes)}
    if all(each < at for at, sources in earlier.items() for each in sources):
        return nodes
    try:
        return [nodes[at] for at in graphlib.TopologicalSorter(earlier).static_order()]
    except graphlib.CycleError as error:
        raise Damaged(f"the {nodes[error.args[1][0]]} depends on itself") from None
