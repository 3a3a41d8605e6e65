"""Takes nested arguments and results apart into their arrays and a structure, and puts them together again."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from ..numpy.arrays import SCALARS, ndarray
from ..objects import attributes
from ..tensor import Tensor

# A function that rebuilds the value, what it needs beside the children, and then the children's structures.
# Equal structures stand for values that differ only in their leaves.
Structure: TypeAlias = tuple[Any, ...]

_NUMPY_STYLE = (ndarray, *SCALARS)
ARRAYS = (Tensor, np.ndarray, *_NUMPY_STYLE)


def is_array(value: object) -> bool:
    return isinstance(value, ARRAYS)


def is_numeric(value: object) -> bool:
    return isinstance(value, (*ARRAYS, bool, int, float, complex, np.number, np.bool_))


def _leaf(is_numpy_style: bool, children: list[Any]) -> Any:
    return ndarray(children[0]) if is_numpy_style else children[0]


def _constant(identity: tuple[Any, ...], _: list[Any]) -> Any:
    return identity[-1]


def _sequence(kind: Any, children: list[Any]) -> Any:
    return kind(children) if kind in (tuple, list) else kind(*children)


def _mapping(form: tuple[Any, ...], children: list[Any]) -> Any:
    kind, arguments, keys, _ = form
    return kind(*arguments, zip(keys, children))


def _record(form: tuple[Any, ...], children: list[Any]) -> Any:
    record = object.__new__(form[0])
    for name, child in zip(form[1], children):
        object.__setattr__(record, name, child)
    return record


def identity_of(value: Any) -> tuple[Any, ...]:
    """Equal only for values that a function cannot tell apart, as it can 1 from True and 0.0 from -0.0."""
    return type(value), repr(value) if isinstance(value, float | complex | np.generic) else None, value


def _parts(value: Any) -> tuple[Callable[..., Any], Any, Iterable[Any]] | None:
    kind = type(value)
    if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        return _sequence, kind, value
    if kind is dict or kind is collections.OrderedDict or kind is collections.defaultdict:
        arguments = (value.default_factory,) if kind is collections.defaultdict else ()
        return _mapping, (kind, arguments, tuple(value), tuple(map(type, value))), value.values()
    if kind is slice:
        return _sequence, slice, (value.start, value.stop, value.step)
    if hasattr(kind, "__dataclass_fields__") and kind.__module__.partition(".")[0] != "rgtensor":
        fields = attributes(value)
        return _record, (kind, tuple(fields)), fields.values()
    return None


def is_whole(value: object) -> bool:
    """Whether it is not one of the containers that are taken apart."""
    return _parts(value) is None


def take_apart(
    value: Any,
    leaves: list[Any],
    is_leaf: Callable[[Any], bool] = is_array,
    identify: Callable[[Any], tuple[Any, ...]] = identity_of,
) -> Structure:
    """The value's structure. Its leaves are added to the list."""
    if is_leaf(value):
        leaves.append(value)
        return _leaf, isinstance(value, _NUMPY_STYLE)
    if (parts := _parts(value)) is None:
        return _constant, identify(value)
    return parts[0], parts[1], *[take_apart(child, leaves, is_leaf, identify) for child in parts[2]]


def members(obj: object, path: str, kind: type, ancestors: frozenset[int] = frozenset()) -> Iterator[tuple[str, Any]]:
    """Each instance of a class that is reached through containers and any object's attributes, with its dotted path."""
    if isinstance(obj, kind):
        yield path.removesuffix("."), obj
    elif id(obj) not in ancestors and not isinstance(obj, types.ModuleType | ndarray):
        children: Any
        if isinstance(obj, list | tuple | collections.deque):
            children = zip(obj._fields, obj) if hasattr(obj, "_fields") else enumerate(obj)
        else:
            children = (obj if isinstance(obj, Mapping) else attributes(obj)).items()
        for name, child in children:
            yield from members(child, f"{path}{name}.", kind, ancestors | {id(obj)})


def as_tensor(leaf: Any) -> Tensor:
    return leaf if isinstance(leaf, Tensor) else leaf.tensor if isinstance(leaf, _NUMPY_STYLE) else Tensor(leaf)


def flatten(value: Any, is_leaf: Callable[[Any], bool] = is_numeric) -> tuple[list[Tensor], Structure]:
    leaves: list[Any] = []
    structure = take_apart(value, leaves, is_leaf)
    return [as_tensor(leaf) for leaf in leaves], structure


def rebuild(structure: Structure, leaves: Iterator[Any]) -> Any:
    build, detail, *children = structure
    return build(detail, [next(leaves)] if build is _leaf else [rebuild(child, leaves) for child in children])


def with_parts(structure: Structure, parts: Iterator[Any]) -> Any:
    """As `rebuild`, with anything in place of each leaf."""
    build, detail, *children = structure
    return next(parts) if build is _leaf else build(detail, [with_parts(child, parts) for child in children])


def _leaf_count(structure: Structure) -> int:
    return 1 if structure[0] is _leaf else sum(map(_leaf_count, structure[2:]))


def spread_over(structure: Structure, prefix: Any, name: str) -> list[Any]:
    """For each leaf, the item of `prefix` above it. `prefix` is nested as the structure is, but may stop sooner."""
    if (parts := _parts(prefix)) is None:
        return [prefix] * _leaf_count(structure)
    items = list(parts[2])
    if parts[0] is _mapping and structure[0] is _mapping and set(prefix) == set(structure[1][2]):
        items = [prefix[key] for key in structure[1][2]]
    elif parts[0] is _mapping or parts[0] is not structure[0] or len(items) != len(structure) - 2:
        raise ValueError(f"{name}: {prefix!r} does not match {describe(structure)}")
    return [item for child, part in zip(structure[2:], items) for item in spread_over(child, part, name)]


def leaves_like(structure: Structure, value: Any, name: str) -> list[Tensor]:
    """The leaves of a value that must have this structure, in the structure's order."""
    found = spread_over(structure, value, name)
    own, own_structure = flatten(value)
    if len(own) != len(found) or not all(map(is_numeric, found)):
        raise TypeError(f"{name}: expected {describe(structure)}, not {describe(own_structure)}")
    return [as_tensor(leaf) for leaf in found]


def describe(structure: Structure) -> str:
    """With a star for each leaf."""
    build, detail, *children = structure
    if build is _leaf or build is _constant:
        return "*" if build is _leaf else repr(detail[-1])
    if build is _sequence:
        return f"({', '.join(map(describe, children))})"
    names = detail[2] if build is _mapping else detail[1]
    entries = (f"{name!r}: {describe(child)}" for name, child in zip(names, children))
    return "{" + ", ".join(entries) + "}"
