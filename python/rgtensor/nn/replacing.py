"""Swaps layers inside a model."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, MutableMapping
from typing import Any

from ..objects import attributes
from ..tensor import Tensor

ONLY_OWN_LAYERS = "A PyTorch module needs rgtensor.torch.convert first, and an ONNX model has weights but no layers"


def replace_layers(model: object, replacement: Callable[[str, Any], Any]) -> int:
    """Puts what `replacement(path, layer)` gives in each layer's place, and returns how many it changed. One that it
    returns unchanged is searched in turn. A layer that has several places is replaced once."""
    # With each original, so that its id is not used again.
    seen: dict[int, tuple[Any, Any]] = {}
    count = 0

    def visit(path: str, value: Any) -> Any:
        nonlocal count
        if isinstance(value, Tensor | types.ModuleType | types.FunctionType | type | str | int | float | None):
            return value
        if id(value) not in seen:
            new = replacement(path, value) if path else value
            seen[id(value)], count = (value, new), count + (new is not value)
            if new is value:
                seen[id(value)] = value, search(f"{path}." if path else "", value)
        return seen[id(value)][1]

    def search(prefix: str, value: Any) -> Any:
        if isinstance(value, tuple):
            items = [
                visit(f"{prefix}{name}", item)
                for name, item in zip(getattr(value, "_fields", range(len(value))), value)
            ]
            is_same = all(new is old for new, old in zip(items, value))
            return value if is_same else getattr(value, "_make", tuple)(items)
        is_container = isinstance(value, list | MutableMapping)
        members: dict[Any, Any] = (
            dict(enumerate(value)) if isinstance(value, list) else dict(value) if is_container else attributes(value)
        )
        for name, member in members.items():
            if (new := visit(f"{prefix}{name}", member)) is not member:
                (operator.setitem if is_container else setattr)(value, name, new)
        return value

    if visit("", model) is not model:
        raise TypeError("the layers of a tuple cannot be replaced: use a list")
    return count
