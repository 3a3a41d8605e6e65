"""Runs and trains ONNX models. It needs the `onnx` package, which the extra of that name installs."""

import importlib.util

if importlib.util.find_spec("onnx") is None:
    raise ModuleNotFoundError("ONNX models need the onnx package: pip install 'rgtensor[onnx]'", name="onnx")

from .model import Model, load
from .ports import Port
from .reading import UnsupportedError

__all__ = ["Model", "Port", "UnsupportedError", "load"]
