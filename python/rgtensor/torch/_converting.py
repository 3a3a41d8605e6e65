"""Makes a `Model` from what `torch.export` finds."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Generator
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree

from ..device import canonicalize_device
from ..nn.layers import Embedding, Linear
from ..tensor import Tensor
from ._crossing import host_array
from ._reading import Reader, decompositions
from .graph import Ref
from .model import Input, Model, Part, Program, Varying, leaves, mapped

_ATTENTION = torch.ops.aten.scaled_dot_product_attention.default
# So that `nn.quantize` finds them.
_LAYERS: dict[Any, type] = {torch.nn.Linear: Linear, torch.nn.Embedding: Embedding}


def _exported(module: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> Any:
    program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    attentions = program.graph.find_nodes(op="call_function", target=_ATTENTION)
    has_dropout = any((node.args[4:5] or [node.kwargs.get("dropout_p")])[0] for node in attentions)
    table = dict(decompositions())
    if has_dropout:
        table[_ATTENTION] = torch.export.default_decompositions()[_ATTENTION]
    return program.run_decompositions(table)


def _input(node: torch.fx.Node, ranges: Any, reader: Reader) -> Any:
    def size(own: Any) -> int | Varying:
        if isinstance(own, int) or own.node.expr.is_number:
            return int(own)
        bounds = ranges[own.node.expr]
        # PyTorch traces as if a size were never 0 or 1, and lets a graph serve those too.
        return Varying(
            str(own),
            0 if bounds.lower <= 2 else int(bounds.lower),
            int(bounds.upper) if bounds.upper.is_Integer else None,
        )

    example = node.meta["val"]
    if isinstance(example, torch.SymInt):
        reader.unsupported["a number that varies as an input"] += 1
    if not isinstance(example, torch.Tensor):
        return example
    return Input(node.name, reader.dtype(example), tuple(map(size, example.shape)))


def _program(exported: Any) -> Program:
    reader, signature = Reader(), exported.graph_signature
    graph, placeholders = reader.graph(exported.graph_module), exported.graph.find_nodes(op="placeholder")
    state = [spec.target for spec in signature.input_specs if spec.kind is not InputKind.USER_INPUT]
    updated = [spec for spec in signature.output_specs if spec.kind is not OutputKind.USER_OUTPUT]
    for spec in updated:
        if spec.kind not in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
            reader.unsupported[f"converting a module that writes to its input {spec.target}"] += 1
    given = [_input(node, exported.range_constraints, reader) for node in placeholders[len(state) :]]
    args, kwargs = _pytree.tree_unflatten(given, exported.call_spec.in_spec)
    results = [Ref(at) for at in range(len(graph.outputs) - len(updated))]
    outputs = mapped(lambda each: each, _pytree.tree_unflatten(results, exported.call_spec.out_spec))
    inputs = mapped(lambda each: each, {"arguments": args, "keywords": kwargs})
    for leaf in (*leaves(inputs), *leaves(outputs)):
        if not isinstance(leaf, Input | Ref | int | float | str | None):
            reader.unsupported[f"a {type(leaf).__name__} as an input or an output"] += 1
    reader.check()
    return Program(graph, state, [spec.target for spec in updated], inputs, outputs)


def _owner_and_name(model: Model, module: torch.nn.Module, path: str) -> tuple[Any, str]:
    """The object that holds the tensor at this path, which is made if need be, and the tensor's name in it."""
    *parts, name = path.split(".")
    ours: Any = model
    for part in parts:
        module = getattr(module, part, Part())
        if not hasattr(ours, part):
            kind = next((own for theirs, own in _LAYERS.items() if isinstance(module, theirs)), Part)
            # Parametrisations keep their weights under other names.
            kind = kind if isinstance(vars(module).get("_parameters", {}).get("weight"), torch.Tensor) else Part
            setattr(ours, part, object.__new__(kind))
            if kind is Linear:
                getattr(ours, part).bias = None
        ours = getattr(ours, part)
    return ours, name


def _modes(module: torch.nn.Module) -> Generator[bool]:
    """Puts the module in each mode that it is converted in, and leaves each of its parts as it was."""
    modes = {part: part.training for part in module.modules()}
    try:
        if any(modes.values()):
            yield True
        module.eval()
        yield False
    finally:
        for part, mode in modes.items():
            part.training = mode


def converted(module: Any, args: Any, kwargs: Any, dynamic_shapes: Any, device: str | None) -> Model:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"convert: expected a torch.nn.Module, not {type(module).__name__}")
    programs, tensors, modes = {}, dict[str, Any](), _modes(module)
    with contextlib.closing(modes), warnings.catch_warnings():
        # These are about PyTorch's own code, and nothing that its user can change.
        warnings.filterwarnings("ignore", r".*(LeafSpec|\._flat_weights\[)")
        for mode in modes:
            exported = _exported(module, args, kwargs, dynamic_shapes)
            programs[mode] = _program(exported)
            tensors |= exported.state_dict | exported.constants
    model, copies = Model(programs, canonicalize_device(device)), dict[Any, Tensor]()
    parameters = dict(module.named_parameters(remove_duplicate=False))
    for path, x in tensors.items():
        # Tied weights stay tied.
        key = id(parameters[path]) if path in parameters else path
        if key not in copies:
            is_trained = path in parameters and parameters[path].requires_grad
            copies[key] = Tensor(host_array(x), model._device, requires_grad=None if is_trained else False)
        setattr(*_owner_and_name(model, module, path), copies[key])
    return model
