"""A loaded model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from ..device import canonicalize_device
from ..helpers import Context
from ..running import needs_graph
from .evaluation import run_plainly
from .files import parse
from .ports import checked, disagreements, port_of
from .preparing import prepare
from .program import Program
from .reading import Reader, opsets_of
from .stages import run_jitted
from .standard import onnx
from .values import Damaged

# Before this version of the format, every initializer had to be listed as an input.
_FIRST_WITH_DEFAULTS = 4


class Model:
    """What `load` gives. Call it with its inputs, by name, in order or in a dict, for a dict of its outputs.

    `inputs` and `outputs` have a `Port` for each name, `weights` has the tensors to train, and `metadata` has the
    file's own properties.
    """

    def __init__(self, source: str | os.PathLike[str] | bytes | onnx.ModelProto, device: str | None = None) -> None:
        source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
        path = None if isinstance(source, bytes) else Path(source)
        self._label, reader = str(path or "the model"), Reader(path)
        try:
            stored = parse(source if isinstance(source, bytes) else Path(source).read_bytes())
            graph = reader.graph(stored.graph, opsets_of(stored.opset_import))
            declared = {
                each.name: port_of(each.type, reader)
                for each in stored.graph.input
                if each.name in graph.inputs or stored.ir_version >= _FIRST_WITH_DEFAULTS
            }
            self.outputs = {each.name: port_of(each.type, reader) for each in stored.graph.output}
            reader.check(graph, self._label)
        except Damaged as error:
            raise ValueError(f"{self._label} is damaged, or is not an ONNX model: {error}") from None
        self.inputs = {name: declared[name] for name in graph.inputs}
        self.metadata = {each.key: each.value for each in stored.metadata_props}
        # With the inputs that have an initializer for a default.
        self._accepted = declared
        self._output_names = tuple(each.name for each in stored.graph.output)
        self._program = Program(graph, reader, canonicalize_device(device))
        self.weights = prepare(self._program, declared)

    @property
    def device(self) -> str:
        return self._program.device

    def to(self, device: str | None) -> Self:
        """Moves the model, in place."""
        self._program.device = canonicalize_device(device)
        self._program.forget()
        for weight in self.weights.values():
            weight.to_(self.device)
        return self

    def _checked(self, given: dict[str, Any]) -> dict[str, Any]:
        missing = [name for name, port in self.inputs.items() if name not in given and not port.is_optional]
        faults = [f"has no input {name!r}" for name in given if name not in self._accepted]
        if faults := faults + [f"needs the input {name!r}" for name in missing]:
            raise ValueError(f"{self._label} {' and '.join(faults)}; it takes {', '.join(map(repr, self.inputs))}")
        return {
            name: checked(f"{self._label}: the input {name!r}", value, self._accepted[name], self.device)
            for name, value in (dict.fromkeys(self.inputs) | given).items()
        }

    def _named(self, in_order: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        if len(in_order) == 1 and isinstance(in_order[0], Mapping):
            first = dict(in_order[0])
        elif len(first := dict(zip(self.inputs, in_order))) < len(in_order):
            raise TypeError(f"{self._label} takes {', '.join(map(repr, self.inputs))}, not {len(in_order)} inputs")
        if twice := first.keys() & named.keys():
            raise TypeError(f"{self._label} was given the input {min(twice)!r} twice")
        return first | named

    def __call__(self, /, *in_order: Any, **named: Any) -> dict[str, Any]:
        values = self._checked(self._named(in_order, named))
        run = run_plainly if needs_graph(self.weights.values(), values.values()) else run_jitted
        try:
            with Context(DEV=self.device):
                results = run(self._program, self.weights, self._program.graph, dict(values))
        except (ValueError, IndexError, NotImplementedError) as error:
            causes = [*disagreements(self.inputs, values), f"in the {error}"]
            raise type(error)(f"{self._label}: {'; '.join(causes)}") from error
        return dict(zip(self._output_names, results))

    def __repr__(self) -> str:
        return f"<ONNX model ({', '.join(self.inputs)}) -> ({', '.join(self.outputs)}) on {self.device}>"


def load(path: str | os.PathLike[str] | bytes | onnx.ModelProto, device: str | None = None) -> Model:
    """The model in a file, in a file's bytes, or in a `ModelProto`. Only a path can lead to weights in other files."""
    return Model(path, device)
