"""tinygrad's interface to `rgtensor.onnx`."""

from __future__ import annotations

import importlib
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from ..tensor import Tensor

__all__ = ["OnnxRunner"]


class OnnxRunner:
    """A model that is called with a dict of inputs. `model_path` may be a tensor of a file's bytes.

    As in tinygrad, entries that the model does not take are left out, and a wrong dtype is cast with a warning.
    """

    def __init__(self, model_path: Tensor | str | os.PathLike[str]) -> None:
        source: Any = model_path
        if isinstance(source, Tensor):
            # Only the path leads to weights in other files.
            is_whole_file = source._file and Path(source._file).stat().st_size == source.nbytes()
            source = source._file if is_whole_file else source.numpy().tobytes()
        self._model = importlib.import_module("rgtensor.onnx").load(source)
        self.graph_inputs, self.graph_outputs = self._model.inputs, tuple(self._model.outputs)

    @property
    def graph_values(self) -> dict[str, Tensor]:
        """The weights."""
        return self._model.weights  # type: ignore[no-any-return]

    def to(self, device: str | None) -> Self:
        """Moves the model, in place."""
        self._model.to(device)
        return self

    def _in_own_dtype(self, name: str, value: Any) -> Any:
        port = self.graph_inputs[name]
        if port.is_sequence or port.dtype is None or not hasattr(value, "dtype"):
            return value
        tensor = value if isinstance(value, Tensor) else Tensor(value, self._model.device)
        if tensor.dtype is not port.dtype:
            warnings.warn(f"the input {name!r} is cast from {tensor.dtype.name} to {port.dtype.name}", stacklevel=4)
        return tensor.cast(port.dtype)

    def __call__(self, inputs: Mapping[str, Any], debug: int = 0) -> dict[str, Any]:
        """`debug` has no effect: use `profile` or `explain`."""
        given = {name: self._in_own_dtype(name, value) for name, value in inputs.items() if name in self.graph_inputs}
        return self._model(**given)  # type: ignore[no-any-return]
