"""A lazy tensor library that fuses kernels and runs them on the CPU or on WebGPU."""

from . import nn
from .device import Device
from .drawing import draw
from .dtype import dtypes
from .function import function
from .helpers import Context, GlobalCounters, fetch, getenv
from .inspecting import explain, profile
from .shaders import wgsl_kernel
from .tensor import Tensor
from .transforms.batching import vmap
from .transforms.control import cond, fori_loop, scan, while_loop
from .transforms.differentiation import grad, jvp, no_grad, value_and_grad, vjp
from .transforms.jacobians import hessian, jacobian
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
    "cond",
    "draw",
    "dtypes",
    "explain",
    "fetch",
    "fori_loop",
    "function",
    "getenv",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "nn",
    "no_grad",
    "profile",
    "scan",
    "value_and_grad",
    "vjp",
    "vmap",
    "wgsl_kernel",
    "while_loop",
]
