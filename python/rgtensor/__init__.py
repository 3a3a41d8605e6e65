"""A lazy tensor library that fuses kernels and runs them on the CPU or on WebGPU."""

from . import nn
from .device import Device
from .dtype import dtypes
from .helpers import Context, GlobalCounters, getenv
from .tensor import Tensor
from .uop.node import UOp

Variable = UOp.variable

__all__ = ["Context", "Device", "GlobalCounters", "Tensor", "UOp", "Variable", "dtypes", "getenv", "nn"]
