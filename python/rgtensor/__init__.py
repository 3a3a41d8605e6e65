"""A lazy tensor library that fuses kernels and runs them on the CPU or on WebGPU."""

from . import nn
from .device import Device
from .drawing import draw
from .dtype import dtypes
from .helpers import Context, GlobalCounters, getenv
from .inspecting import explain, profile
from .tensor import Tensor
from .transforms.batching import vmap
from .transforms.control import fori_loop, scan
from .transforms.differentiation import function, grad, jvp, no_grad, value_and_grad, vjp
from .transforms.jit.calls import TinyJit, jit
from .transforms.jit.tracing import JitError
from .uop.node import UOp

Variable = UOp.variable

__all__ = [
    "Context",
    "Device",
    "GlobalCounters",
    "JitError",
    "Tensor",
    "TinyJit",
    "UOp",
    "Variable",
    "draw",
    "dtypes",
    "explain",
    "fori_loop",
    "function",
    "getenv",
    "grad",
    "jit",
    "jvp",
    "nn",
    "no_grad",
    "profile",
    "scan",
    "value_and_grad",
    "vjp",
    "vmap",
]
