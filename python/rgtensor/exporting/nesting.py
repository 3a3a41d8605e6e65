"""How a program's inputs and outputs nest in Python, as JSON.

A tree is `[kind, detail]`. Named tuples come back as tuples and dataclasses as dicts, since a file names no class.
"""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, TypeAlias

import numpy as np

from ..numpy.arrays import ndarray
from ..tensor import Tensor
from ..transforms import trees
from ..uop.node import UOp

Tree: TypeAlias = list[Any]

_PLAIN = (type(None), bool, int, float, str)


def _leaf_kind(value: Any) -> str | None:
    """An "array" is one of `rgtensor.numpy`."""
    if isinstance(value, Tensor | UOp | np.ndarray | np.generic):
        return "tensor"
    if trees.is_array(value):
        return "array"
    # Another library's.
    return "tensor" if hasattr(value, "__dlpack__") else None


def _members(value: Any) -> tuple[str, list[tuple[Any, Any]]] | None:
    if isinstance(value, list | tuple):
        return "list" if isinstance(value, list) else "tuple", list(enumerate(value))
    if isinstance(value, Mapping):
        return "dict", list(value.items())
    if dataclasses.is_dataclass(value) and not trees.is_whole(value):
        return "dict", [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def _path(path: str, key: Any) -> str:
    return f"{path}[{key!r}]" if path else str(key)


def tree_of(value: Any, path: str, leaves: list[tuple[str, Any]]) -> Tree:
    """Its arrays and sizes are added to the list, with their paths."""
    if kind := _leaf_kind(value):
        leaves.append((path or "output", value))
        return [kind, None]
    if type(value) in _PLAIN:
        return ["value", value]
    if (members := _members(value)) is None or any(type(key) not in _PLAIN for key, _ in members[1]):
        raise TypeError(
            f"export: the {type(value).__name__} in {path or 'the output'} cannot be stored; use tensors, numbers and "
            "strings, in tuples, lists and dicts, and reach a model through a closure or self"
        )
    return [members[0], [[key, tree_of(member, _path(path, key), leaves)] for key, member in members[1]]]


def with_leaves(value: Any, leaves: Iterator[Any]) -> Any:
    """An example in its own classes, with these in place of the leaves that `tree_of` finds."""
    if kind := _leaf_kind(value):
        return built([kind, None], leaves)
    if (members := _members(value)) is None:
        return value
    new = {key: with_leaves(member, leaves) for key, member in members[1]}
    if members[0] != "dict":
        return getattr(value, "_make", list if members[0] == "list" else tuple)(new.values())
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return new
    other = copy.copy(value)
    for key, member in new.items():
        (operator.setitem if isinstance(value, Mapping) else object.__setattr__)(other, key, member)
    return other


def leaves_like(tree: Tree, value: Any, path: str) -> Iterator[Any]:
    kind, detail = tree
    if kind in ("tensor", "array"):
        yield value
    elif kind == "value":
        if type(value) not in _PLAIN or not (value == detail or repr(value) == repr(detail)):
            raise ValueError(
                f"the program was exported with {detail!r} for {path}, and takes nothing else; export it with a tensor "
                "or a bound Variable for what is to vary"
            )
    else:
        members, keys = _members(value), [key for key, _ in detail]
        if members is None or set(given := dict(members[1])) != set(keys):
            wanted = f"the keys {keys}" if kind == "dict" else f"{len(keys)} items"
            raise TypeError(f"the input {path} must be a {kind} with {wanted}")
        for key, member in detail:
            yield from leaves_like(member, given[key], _path(path, key))


def built(tree: Tree, leaves: Iterator[Tensor]) -> Any:
    kind, detail = tree
    if kind in ("tensor", "array"):
        return next(leaves) if kind == "tensor" else ndarray(next(leaves))
    if kind == "value":
        return detail
    members = {key: built(member, leaves) for key, member in detail}
    return members if kind == "dict" else (list if kind == "list" else tuple)(members.values())


def leaf_count(tree: Any) -> int:
    """For a tree from a file, which may be anything."""
    match tree:
        case ["tensor" | "array", None]:
            return 1
        case ["value", _]:
            return 0
        case ["tuple" | "list" | "dict", list(members)] if len(dict(members)) == len(members):
            return sum(leaf_count(member) for _, member in members)
    raise ValueError("it is not a tree")
