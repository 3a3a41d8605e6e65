"""A lazy tensor library that fuses kernels and runs them on the CPU or on WebGPU."""

import importlib as _importlib
import types as _types

from . import nn
from .device import Device
from .drawing import draw
from .dtype import dtypes
from .exporting.program import Program
from .exporting.tracing import export
from .function import function
from .helpers import Context, GlobalCounters, fetch, getenv
from .inspecting import explain, profile
from .operations.precision import autocast
from .random_state import get_rng_state, set_rng_state
from .shaders import wgsl_kernel
from .tensor import Tensor
from .transforms.batching import vmap
from .transforms.checkpointing import checkpoint
from .transforms.control import cond, fori_loop, scan, while_loop
from .transforms.differentiation import grad, jvp, no_grad, value_and_grad, vjp
from .transforms.jacobians import hessian, jacobian
from .transforms.jit.calls import TinyJit, jit
from .transforms.jit.tracing import JitError
from .uop.node import UOp

Variable = UOp.variable


def __getattr__(name: str) -> _types.ModuleType:
    """Importers have heavy dependencies, so are loaded when they are first named."""
    if name not in ("onnx", "torch"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f".{name}", __name__)


__all__ = [
    "Context",
    "Device",
    "GlobalCounters",
    "JitError",
    "Program",
    "Tensor",
    "TinyJit",
    "UOp",
    "Variable",
    "autocast",
    "checkpoint",
    "cond",
    "draw",
    "dtypes",
    "explain",
    "export",
    "fetch",
    "fori_loop",
    "function",
    "get_rng_state",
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
    "set_rng_state",
    "value_and_grad",
    "vjp",
    "vmap",
    "wgsl_kernel",
    "while_loop",
]
