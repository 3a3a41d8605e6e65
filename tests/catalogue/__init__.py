"""Every operation, beside a reference written with NumPy and its counterpart in PyTorch."""

from . import elementwise, matrices, networks, reductions, structure
from .case import CASES

__all__ = ["CASES", "elementwise", "matrices", "networks", "reductions", "structure"]
