"""`jit`, under tinygrad's module path."""

from ..transforms.compiling import JitError, TinyJit

__all__ = ["JitError", "TinyJit"]
