"""Turns an FX graph of ATen operators into a `Graph`."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from ..dtype import DType, to_dtype
from ..running import UnsupportedError, listed
from ._crossing import axis_order, host_array
from ._definitions import definitions
from .aten import lookup
from .graph import Graph, Node, Ref

# They say where and how a result is stored, or give a dtype that its declaration repeats.
_STORAGE_KEYWORDS = frozenset({"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"})
# PyTorch has definitions of these too, though it does not use them to reach core ATen.
_ALSO_DECOMPOSED = """
    native_batch_norm native_batch_norm_backward batch_norm_backward _batch_norm_no_update _batch_norm_with_update
    _batch_norm_with_update_functional _fused_rms_norm _fused_rms_norm_backward arange addmv clamp_min clamp_max
    logspace linspace upsample_nearest2d_backward _softmax_backward_data std std_mean sgn
    max_unpool2d max_unpool3d unfold_backward diagonal_copy triu_indices tril_indices
    _weight_norm_interface _euclidean_dist dist norm index_add index_copy index_fill take
    permute_copy slice_copy squeeze_copy narrow_copy alias_copy as_strided_copy unbind_copy normal exponential
    log_sigmoid_forward
"""


def kind_of(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        prefix = "" if target.namespace == "aten" else f"{target.namespace}::"
        return f"{prefix}{target.__name__}"
    return f"{'higher_order' if isinstance(target, torch._ops.HigherOrderOperator) else 'python'}::{target.__name__}"


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """To core ATen, but for the operators that the table has whole."""
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED.split()])
    every = {**more, **definitions(), **dict(core_aten_decompositions().items())}
    return {target: function for target, function in every.items() if not lookup(kind_of(target))}


def is_view(node: torch.fx.Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target.is_view)


def _arguments(node: torch.fx.Node) -> tuple[list[Any], dict[str, Any]]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return list(node.args), dict(node.kwargs)
    args, kwargs = [], {}
    for at, each in enumerate(node.target._schema.arguments):
        value = node.args[at] if at < len(node.args) else node.kwargs.get(each.name, each.default_value)
        if not each.kwarg_only:
            args.append(value)
        elif each.name not in _STORAGE_KEYWORDS and (each.name != "generator" or value is not None):
            kwargs[each.name] = value
    return args, kwargs


def _has_mask(node: torch.fx.Node) -> bool:
    """Whether it indexes by a mask whose elements must be counted."""
    if not kind_of(node.target).startswith(("index.", "index_put.")):
        return False
    given = [each.meta["val"] for each in node.args[1] if each is not None]
    # One number that is written through one mask is a choice between two values.
    writes_a_number = len(node.args) > 2 and node.args[2].meta["val"].ndim == 0
    is_choice = writes_a_number and len(given) == 1 and node.args[1][-1] is not None
    return any(each.dtype in (torch.bool, torch.uint8) for each in given) and not is_choice


class Reader:
    """`fall_back(node)` may give a function to run a node that the table lacks."""

    def __init__(self, fall_back: Callable[[torch.fx.Node], Callable[..., Any] | None] = lambda _: None) -> None:
        self.fall_back, self.unsupported = fall_back, collections.Counter[str]()

    def check(self, advice: str = "") -> None:
        if self.unsupported:
            raise UnsupportedError(f"rgtensor does not support {listed(self.unsupported)}{advice}")

    def dtype(self, value: Any) -> DType | None:
        if not isinstance(value, torch.Tensor):
            return None
        if value.device.type != "cpu" or value.layout != torch.strided:
            self.unsupported[f"{str(value.layout).removeprefix('torch.')} tensors on {value.device.type}"] += 1
        try:
            return to_dtype(str(value.dtype).removeprefix("torch."))
        except TypeError:
            self.unsupported[f"tensors of {value.dtype}"] += 1
            return None

    def graph(self, module: torch.fx.GraphModule, outputs: Sequence[Any] | None = None) -> Graph:
        return _GraphReader(self, module).read(outputs)


class _GraphReader:
    def __init__(self, reader: Reader, module: torch.fx.GraphModule) -> None:
        self.reader, self.module, self.graph = reader, module, Graph([], [], False, False)
        inputs = module.graph.find_nodes(op="placeholder")
        self.input_count = len(inputs)
        self.values: dict[torch.fx.Node, Any] = {node: Ref(at) for at, node in enumerate(inputs)}
        for node in inputs:
            reader.dtype(node.meta.get("val"))

    def read(self, outputs: Sequence[Any] | None) -> Graph:
        for node in self.module.graph.nodes:
            if node.op == "get_attr":
                self.values[node] = self._attribute(operator.attrgetter(node.target)(self.module))
            elif node.op == "call_function":
                self.values[node] = self._call(node)
        results = self.module.graph.output_node().args[0] if outputs is None else outputs
        self.graph.outputs = self._plain(results if isinstance(results, Sequence) else [results])
        return self.graph

    def _add(self, node: Node) -> Ref:
        self.graph.nodes.append(node)
        return Ref(self.input_count + len(self.graph.nodes) - 1)

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, torch.fx.GraphModule):
            inner = self.reader.graph(value)
            self.graph.is_random |= inner.is_random
            return inner
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            return self._add(Node("rgtensor::constant", [host_array(value).copy()], {}, [self.reader.dtype(value)]))

    def _plain(self, argument: Any) -> Any:
        if isinstance(argument, torch.fx.Node):
            return self.values[argument]
        if isinstance(argument, list | tuple):
            return [self._plain(each) for each in argument]
        return str(argument) if type(argument).__module__.startswith("torch") else argument

    def _call(self, node: torch.fx.Node) -> Ref:
        kind, example = kind_of(node.target), node.meta.get("val")
        dtypes = [self.reader.dtype(each) for each in (example if isinstance(example, list | tuple) else [example])]
        (args, kwargs), known = _arguments(node), lookup(kind)
        writes = isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
        if known is None or writes or "generator" in kwargs:
            function, self.graph.reads_data = None if writes else self.reader.fall_back(node), True
            if function is None:
                self.reader.unsupported[str(node.target) if "::" not in kind or "." in kind else kind] += 1
            return self._add(Node(kind, self._plain(node.all_input_nodes), {}, dtypes, function))
        self.graph.reads_data |= known.reads_data or _has_mask(node)
        self.graph.is_random |= known.is_random
        if kind.startswith("as_strided"):
            args = self._over_storage(kind, args)
        if kind == "sym_stride.int":
            args.append(axis_order(args[0].meta["val"], only_if_dense=True))
            if args[-1] is None:
                self.reader.unsupported["the stride of a tensor with gaps"] += 1
        return self._add(Node(kind, self._plain(args), {key: self._plain(x) for key, x in kwargs.items()}, dtypes))

    def _over_storage(self, kind: str, args: list[Any]) -> list[Any]:
        """Strides are those of PyTorch's memory, so they are taken over the whole of what the operand is a view of."""
        source = base = args[0]
        while kind == "as_strided.default" and is_view(base):
            base = base.args[0]
        order = axis_order(base.meta["val"], only_if_dense=True)
        start = base.meta["val"].storage_offset()
        offset = source.meta["val"].storage_offset() if args[-1] is None else args[-1]
        if order is None or not isinstance(start, int) or isinstance(offset, torch.SymInt):
            self.reader.unsupported[f"{kind} of an input with gaps, or at an offset that varies"] += 1
            return args
        offset = self._add(Node("python::sub", self._plain([offset, start]), {}, [None]))
        if kind != "as_strided.default":
            return [*args[:-1], offset, order]
        return [self._add(Node("rgtensor::storage", [self.values[base], order], {}, [None])), *args[1:-1], offset]
