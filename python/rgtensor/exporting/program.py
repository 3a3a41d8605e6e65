"""A function with its weights and state, apart from the Python that made it."""

from __future__ import annotations

import json
import operator
import os
from pathlib import Path
from typing import Any, NamedTuple

from .. import _native
from ..device import default_device
from ..dtype import DType
from ..numpy.arrays import ndarray
from ..running import as_tensor
from ..tensor import Tensor
from ..transforms import trees
from ..transforms.differentiation import is_differentiating
from ..uop.node import UOp
from . import nesting, web


class Port(NamedTuple):
    """An input or an output. A size that varies is text, such as `2*n`. An input that is a size has no dtype."""

    name: str
    dtype: DType | None
    shape: tuple[int | str, ...]


def _port(name: str, dtype: DType | None, sizes: list[str]) -> Port:
    return Port(name, dtype, tuple(int(size) if size.isdecimal() else size for size in sizes))


class Program:
    """What `export` gives. Call it as the function was called. `inputs` and `outputs` describe its arrays and sizes."""

    def __init__(self, native: _native.Program) -> None:
        self._native = native
        self.device, nests, ports = native.describe()
        self.inputs, self.outputs = (tuple(_port(*fields) for fields in side) for side in ports)
        self._arguments, self._result = json.loads(nests)
        counts = nesting.leaf_count(self._arguments), nesting.leaf_count(self._result)
        if self._arguments[0] != "dict" or counts != (len(self.inputs), len(self.outputs)):
            raise ValueError("its inputs and outputs do not nest as it says")

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str | None = None) -> Program:
        """The program in a file that `save` wrote. It checks the whole file, and runs no code from it."""
        native = _native.Program.load(os.fspath(path), _native.canonical_device(device or default_device()))
        try:
            return cls(native)
        except (ValueError, TypeError, RecursionError) as error:
            raise ValueError(f"{os.fspath(path)} is damaged: {error}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one safetensors file, with its present state. The path holds its old file or the whole new one."""
        self._native.save(os.fspath(path))

    def save_for_web(self, folder: str | os.PathLike[str]) -> None:
        """Writes a static folder, whose `rgtensor.js` runs the program in a browser. Other files there stay."""
        web.save(Path(folder), *self._native.for_web(), self._native.state(Tensor)[1])

    def state(self) -> dict[str, Tensor]:
        """Copies of its weights and state, by the paths on which the function reached them."""
        return dict(zip(*self._native.state(Tensor)))

    def _given(self, port: Port, value: Any) -> Any:
        if isinstance(value, UOp):
            return value
        if port.dtype is not None:
            return as_tensor(value, port.dtype, self.device)
        if isinstance(value, Tensor | ndarray):
            return trees.as_tensor(value)
        try:
            return operator.index(value)
        except TypeError:
            raise TypeError(f"the input {port.name} is a size, and must be one integer") from None

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        if _native.is_tracing() or is_differentiating.get():
            raise RuntimeError("a program cannot be called inside jit, export or a transform; use its function there")
        names = [name for name, _ in self._arguments[1]]
        if len(inputs) > len(names) or named.keys() != set(names[len(inputs) :]):
            given = ", ".join([f"{len(inputs)} by position", *named])
            raise TypeError(f"the program takes ({', '.join(map(str, names))}), and was given {given}")
        leaves = nesting.leaves_like(self._arguments, dict(zip(names, inputs)) | named, "")
        outputs = self._native.run([self._given(port, leaf) for leaf, port in zip(leaves, self.inputs)], Tensor)
        return nesting.built(self._result, iter(outputs))

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(port.name for port in side) for side in (self.inputs, self.outputs))
        return f"<Program ({inputs}) -> ({outputs}) on {self.device}>"
