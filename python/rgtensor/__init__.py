"""A lazy tensor library that fuses kernels and runs them on the CPU or on WebGPU."""

from . import nn
from .device import Device
from .dtype import dtypes
from .helpers import Context, GlobalCounters, getenv
from .tensor import Tensor
from .transforms import TinyJit, fori_loop, function, grad, jit, jvp, no_grad, scan, value_and_grad, vjp, vmap
from .uop.node import UOp

Variable = UOp.variable

__all__ = [
    "Context",
    "Device",
    "GlobalCounters",
    "Tensor",
    "TinyJit",
    "UOp",
    "Variable",
    "dtypes",
    "fori_loop",
    "function",
    "getenv",
    "grad",
    "jit",
    "jvp",
    "nn",
    "no_grad",
    "scan",
    "value_and_grad",
    "vjp",
    "vmap",
]
