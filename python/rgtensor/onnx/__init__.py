"""Runs and trains ONNX models. It needs the `onnx` package, which the extra of that name installs."""

from .model import Model, load
from .ports import Port
from .reading import UnsupportedError

__all__ = ["Model", "Port", "UnsupportedError", "load"]
