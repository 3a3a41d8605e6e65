"""`jit`, under tinygrad's module path."""

from ..transforms.jit.calls import TinyJit
from ..transforms.jit.tracing import JitError

__all__ = ["JitError", "TinyJit"]
