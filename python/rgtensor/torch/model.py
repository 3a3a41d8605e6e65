"""A converted model."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ..device import canonicalize_device
from ..helpers import Context
from ..index_checks import raise_if_failed
from ..nn.layers import Embedding, Linear
from ..nn.lora import LoRA
from ..nn.state import get_parameters
from ..objects import Sealed
from ..running import as_tensor, needs_graph
from ..tensor import Tensor
from ..transforms.jit.calls import TinyJit
from .graph import Evaluation, Graph, Ref


class Part:
    """Has a submodule's weights and submodules."""


class Varying(NamedTuple):
    """A size that `dynamic_shapes` has freed. Those of one name must be equal."""

    name: str
    least: int
    most: int | None


@dataclass(frozen=True)
class Input:
    name: str
    dtype: Any
    shape: tuple[int | Varying, ...]


@dataclass(eq=False, repr=False)
class Program(Sealed):
    graph: Graph
    # The paths of the tensors that the graph takes first, and of those that its first results replace.
    state: list[str]
    updated: list[str]
    # The arguments and the keywords, with an `Input` for each tensor.
    inputs: Any
    # With a `Ref` to each of the other results.
    outputs: Any


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, dict | list | tuple):
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(each)
    else:
        yield tree


def mapped(function: Any, tree: Any) -> Any:
    """As plain containers, whose classes need no other library."""
    if isinstance(tree, dict):
        return {key: mapped(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(mapped(function, each) for each in tree)
    return function(tree)


def _matched(wanted: Any, given: Any, path: str, sizes: dict[str, int], device: str) -> Iterator[Any]:
    """The graph's inputs, from arguments that must be like the examples. `sizes` collects those that vary."""
    if isinstance(wanted, Input):
        yield _checked(wanted, as_tensor(given, wanted.dtype, device), sizes)
    elif isinstance(wanted, dict) and isinstance(given, dict) and wanted.keys() == given.keys():
        for key, each in wanted.items():
            yield from _matched(each, given[key], key, sizes, device)
    elif isinstance(wanted, list | tuple) and isinstance(given, list | tuple) and len(wanted) == len(given):
        for pair in zip(wanted, given):
            yield from _matched(*pair, path, sizes, device)
    elif type(wanted) is type(given) and not isinstance(wanted, dict | list | tuple) and wanted == given:
        yield given
    else:
        described = mapped(lambda each: each.name if isinstance(each, Input) else each, wanted)
        raise TypeError(f"the model was converted with {described!r} for {path}, and takes nothing else")


def _checked(wanted: Input, x: Tensor, sizes: dict[str, int]) -> Tensor:
    if x.dtype is not wanted.dtype:
        raise TypeError(f"the input {wanted.name} must have the dtype {wanted.dtype.name}, not {x.dtype.name}")

    def fits(own: int | Varying, size: int) -> bool:
        if isinstance(own, int):
            return bool(own == size)
        is_within = own.least <= size and (own.most is None or size <= own.most)
        return bool(is_within and sizes.setdefault(own.name, size) == size)

    def described(own: int | Varying) -> str:
        if isinstance(own, int):
            return str(own)
        return str(sizes.get(own.name, f"{own.least} or more" if own.most is None else f"{own.least} to {own.most}"))

    if x.ndim != len(wanted.shape) or not all(map(fits, wanted.shape, x.shape)):
        shape = ", ".join(map(described, wanted.shape))
        raise ValueError(f"the input {wanted.name} must have the shape ({shape}), not {x.shape}; see dynamic_shapes")
    return x


class Model:
    """What `convert` gives. It has the module's submodules and weights, and is called as the module was."""

    def __init__(self, programs: dict[bool, Program], device: str) -> None:
        self._programs, self._device, self.training = programs, device, True in programs

    def train(self, mode: bool = True) -> Self:
        """Sets the mode of dropout and batch normalisation. A module that was in eval mode has only that."""
        if mode not in self._programs:
            raise ValueError("the module was converted in eval mode: call its train() before convert")
        self.training = mode
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def to(self, device: str | None) -> Self:
        """Moves the model, in place."""
        self._device = canonicalize_device(device)
        for weight in get_parameters(self):
            weight.to_(self._device)
        return self

    def _tensor_at(self, path: str) -> Tensor:
        *parts, name = path.split(".")
        owner = functools.reduce(getattr, parts, self)
        if isinstance(owner, LoRA) and not owner.dropout:
            # The graph reads a weight and calls no layer, so the adapter's product is added to that.
            return owner._weight() if name == "weight" else getattr(owner.base_layer, name)
        if type(owner) not in (Model, Part, Linear, Embedding):
            layer = "LoRA with dropout" if isinstance(owner, LoRA) else type(owner).__name__
            raise TypeError(f"a converted model reads its layers' weights, so cannot run a {layer} at {path}")
        return getattr(owner, name)  # type: ignore[no-any-return]

    def _evaluate(self, is_training: bool, device: str, inputs: list[Any]) -> Any:
        program, evaluation = self._programs[is_training], Evaluation(device)
        results = evaluation.run(program.graph, [*(self._tensor_at(path)._new() for path in program.state), *inputs])
        results = [x.to(device)._new() if isinstance(x, Tensor) else x for x in results]
        first, lines = evaluation.checks.summary()
        for path, new in zip(program.updated, results):
            old = self._tensor_at(path)
            old.assign(new.detach() if first is None else first.eq(0).where(new.detach(), old))
        return results[len(program.updated) :], (first, lines)

    _replay = TinyJit(_evaluate)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        program = self._programs[self.training]
        inputs = list(_matched(program.inputs, {"arguments": args, "keywords": kwargs}, "", {}, self._device))
        is_lazy = program.graph.reads_data or needs_graph(map(self._tensor_at, program.state), inputs)
        with Context(DEV=self._device):
            results, checks = (self._evaluate if is_lazy else self._replay)(self.training, self._device, inputs)
            raise_if_failed(*checks)
        return mapped(lambda each: results[each.number] if isinstance(each, Ref) else each, program.outputs)
