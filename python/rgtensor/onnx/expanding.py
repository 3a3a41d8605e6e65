"""The standard's own definitions of the operators that it gives as functions of others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..dtype import to_numpy_dtype
from ..tensor import Tensor
from .graph import Graph, Node
from .reading import Reader, defining_schema, opsets_of
from .standard import onnx


def _type_of(value: Any) -> bytes:
    if value is None:
        return b""
    dtype = to_numpy_dtype(value.dtype) if isinstance(value, Tensor) else value.dtype
    described = onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(dtype), value.shape)
    return bytes(described.SerializeToString())


def _function(schema: Any, version: int, node: bytes, inputs: Sequence[Any]) -> onnx.FunctionProto:
    """The latest definition that is no later than the model, or else the first."""
    is_plain = schema.has_function
    versions = schema.function_opset_versions if is_plain else schema.context_dependent_function_opset_versions
    version = max((each for each in versions if each <= version), default=min(versions))
    if is_plain:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    try:
        body = schema.get_context_dependent_function_with_opset_version(version, node, list(map(_type_of, inputs)))
    except onnx.shape_inference.InferenceError as error:
        raise ValueError(str(error)) from None
    if not body:
        raise ValueError("the standard does not define it for these inputs and attributes")
    return onnx.FunctionProto.FromString(body)


def _bind(nodes: Sequence[onnx.NodeProto], given: Mapping[str, onnx.AttributeProto], absent: set[str]) -> None:
    """Puts in the caller's attributes, and leaves out the inputs that it does."""
    for node in nodes:
        node.input[:] = ["" if name in absent else name for name in node.input]
        for attribute in list(node.attribute):
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                node.attribute.remove(attribute)
            elif attribute.type == attribute.GRAPH:
                _bind(attribute.g.node, given, absent)


def expansion(node: Node, inputs: Sequence[Any], reader: Reader) -> Graph:
    """A graph that takes the inputs that the node has."""
    if node.source is None:
        raise NotImplementedError("it is not supported with these inputs and attributes")
    schema = defining_schema(node.kind, node.version)
    key = tuple(value is not None and (schema.has_function or (value.dtype, value.shape)) for value in inputs)
    if key in node.expansions:
        return node.expansions[key]
    stored = onnx.NodeProto.FromString(node.source)
    function = _function(schema, node.version, node.source, inputs)
    given = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}
    present = [name for name, value in zip(function.input, inputs) if value is not None]
    _bind(function.node, given | {each.name: each for each in stored.attribute}, set(function.input) - set(present))
    wanted = [own and name for name, own in zip(function.output, node.outputs)]
    ports = ([onnx.ValueInfoProto(name=name) for name in names] for names in (present, wanted))
    body = onnx.helper.make_graph(function.node, node.name, *ports)
    graph = node.expansions[key] = reader.graph(body, opsets_of(function.opset_import))
    reader.check(graph, "its definition")
    return graph
