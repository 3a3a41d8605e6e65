"""`jit`, under tinygrad's module path."""

from ..transforms import JitError, TinyJit

__all__ = ["JitError", "TinyJit"]
