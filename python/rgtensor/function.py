"""Where tinygrad keeps `function`."""

from .transforms.differentiation import function

__all__ = ["function"]
