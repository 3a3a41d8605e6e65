"""PyTorch's models, through `torch.compile(model, backend="rgtensor")` or `convert`.

Only the modules whose names begin with an underscore import PyTorch.
"""

from __future__ import annotations

from typing import Any

from ..running import UnsupportedError
from .model import Model

__all__ = ["Model", "UnsupportedError", "convert"]


def convert(
    module: Any, /, *example_inputs: Any, device: str | None = None, dynamic_shapes: Any = None, **example_keywords: Any
) -> Model:
    """A `torch.nn.Module` as a model that needs no PyTorch, with copies of its weights under the same names.

    It takes inputs like the examples, with their shapes unless `dynamic_shapes` frees some, as for `torch.export`.
    """
    from ._converting import converted

    return converted(module, example_inputs, example_keywords, dynamic_shapes, device)
