"""A call's arguments: which are inputs of its plan, what the others are keyed on, and whether it changes them."""

from __future__ import annotations

import contextlib
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _native
from ...uop.node import UOp
from .. import trees
from .arrays import form_of
from .fingerprints import ATOMS, Opaque, fingerprint


def is_size(value: object) -> bool:
    return type(value) is UOp and _native.is_size(value)


def is_input(value: object) -> bool:
    return isinstance(value, trees.ARRAYS) or is_size(value)


def is_object(value: object) -> bool:
    """Whether it is neither a plain value nor a container that is taken apart."""
    return type(value) not in ATOMS and trees.is_whole(value)


def argument_names(function: Callable[..., Any], count: int) -> list[str]:
    """Of its first positional arguments."""
    parameters: list[inspect.Parameter] = []
    with contextlib.suppress(TypeError, ValueError):
        parameters = list(inspect.signature(function).parameters.values())
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD][:count]
    return [*names, *(f"args[{at}]" for at in range(len(names), count))]


class Call:
    """A function's arguments, sorted by how a replay takes them."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        # The function, and the arguments that may hold tensors of their own.
        self.objects: list[Any] = [function]
        leaves: list[Any] = []
        try:
            structure = trees.take_apart((args, kwargs), leaves, is_input, self._identify)
        except Opaque as opaque:
            raise TypeError(
                f"jit: cannot tell when {self.name_of(self.objects[-1])}{opaque.path}, a {opaque.kind.__name__}, "
                "changes; pass the values that the function reads from it"
            ) from None
        self.arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
        others = [leaf for leaf in leaves if not isinstance(leaf, np.ndarray)] if self.arrays else leaves
        self.inputs = [leaf if isinstance(leaf, _native.Value) else leaf.tensor for leaf in others]
        forms = [isinstance(leaf, np.ndarray) and form_of(leaf) for leaf in leaves] if self.arrays else None
        self.key = structure, forms

    def _identify(self, value: Any) -> tuple[Any, ...]:
        if type(value) in ATOMS:
            return trees.identity_of(value)
        self.objects.append(value)
        equality: object = type(value).__eq__
        return fingerprint(value), value if equality is object.__eq__ else None

    def names(self) -> list[str]:
        """Of the positional arguments, and then of the others."""
        return [*argument_names(self.function, len(self.args)), *self.kwargs]

    def name_of(self, part: object) -> str:
        """The argument that is, or holds, this object."""
        for name, argument in zip(self.names(), [*self.args, *self.kwargs.values()]):
            found: list[Any] = []
            trees.take_apart(argument, found, lambda value: value is part)
            if found:
                return name
        return ""


class Snapshot:
    """What an argument's lists, dicts and dataclasses hold now."""

    def __init__(self, argument: Any) -> None:
        self._argument = argument
        self._objects: list[Any] = []
        self._structure = trees.take_apart(argument, self._objects, is_object)

    def has_changed(self) -> bool:
        now = Snapshot(self._argument)
        return self._structure != now._structure or not all(map(operator.is_, self._objects, now._objects))
