"""Functions that turn a function of tensors into another. They compose with each other in any order."""

from .batching import vmap
from .compiling import JitError, TinyJit, jit
from .control import fori_loop, scan
from .differentiation import function, grad, jvp, no_grad, value_and_grad, vjp

__all__ = [
    "JitError",
    "TinyJit",
    "fori_loop",
    "function",
    "grad",
    "jit",
    "jvp",
    "no_grad",
    "scan",
    "value_and_grad",
    "vjp",
    "vmap",
]
