"""Runs and trains ONNX models. It needs the `onnx` package, which the extra of that name installs."""

from ..running import UnsupportedError
from .model import Model, load
from .ports import Port

__all__ = ["Model", "Port", "UnsupportedError", "load"]
