"""The graph: its nodes, and patterns over them."""

from ..primitives import Ops

__all__ = ["Ops"]
