"""Records all that a function could read from an object, so that a change inside an argument is noticed."""

from __future__ import annotations

import _thread
import enum
import io
import logging
import sys
import types
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...numpy.arrays import ndarray
from ...objects import attributes
from ...tensor import Tensor
from ...uop.node import UOp
from .. import trees

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, type(Ellipsis)})
# These cannot change, or hold nothing that a result could depend on.
_KNOWN_BY_IDENTITY = (
    *(UOp, enum.Enum, types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType, np.ufunc),
    *(_thread.LockType, _thread.RLock, io.TextIOBase, logging.Logger),
)


class Opaque(Exception):
    """An object whose state cannot be read, with the attributes and items that lead to it."""

    def __init__(self, kind: type) -> None:
        self.kind, self.path = kind, ""


def is_library(module: object) -> bool:
    """Whether a module of this name holds none of a program's state."""
    package = str(module).partition(".")[0]
    return package in sys.stdlib_module_names or package in ("numpy", "rgtensor")


def is_wrapper(value: object) -> bool:
    """Whether it is one of this package's stand-ins for the function that is its `__wrapped__`."""
    return str(type(value).__module__).startswith(__package__)


def class_attributes(kind: type) -> dict[str, Any]:
    """What the program's own classes define, methods included."""
    bases = [base for base in reversed(kind.__mro__) if not is_library(base.__module__)]
    found = {name: value for base in bases for name, value in vars(base).items() if name != "_abc_impl"}
    return {name: value for name, value in found.items() if name[:2] != "__" or callable(value)}


def class_data(kind: type) -> dict[str, Any]:
    return {name: value for name, value in class_attributes(kind).items() if not hasattr(value, "__get__")}


def _has_native_state(kind: type) -> bool:
    """Whether its instances can hold more than their attributes."""
    bases = [base for base in kind.__mro__ if base not in (object, types.SimpleNamespace)]
    return any(isinstance(vars(base).get("__new__"), types.BuiltinFunctionType) for base in bases) or not all(
        "__module__" in vars(base) for base in bases
    )


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, type):
        yield from ((f".{name}", part) for name, part in class_data(value).items())
    elif isinstance(value, types.ModuleType):
        own = {} if is_library(value.__name__) else vars(value)
        yield from ((f".{name}", part) for name, part in own.items() if type(part) in ATOMS)
    elif isinstance(value, types.MethodType):
        yield from (("", value.__self__), ("", value.__func__))
    elif isinstance(value, ndarray):
        yield ".tensor", value.tensor
    elif isinstance(value, weakref.ref):
        yield "()", value()
    elif is_wrapper(value):
        yield "", value.__wrapped__
    else:
        yield from ((f".{name}", part) for name, part in (class_data(type(value)) | attributes(value)).items())
        if isinstance(value, dict | types.MappingProxyType):
            yield from (entry for key, part in value.items() for entry in (("", key), (f"[{key!r}]", part)))
        elif isinstance(value, list | tuple | set | frozenset):
            yield from ((f"[{at}]", part) for at, part in enumerate(value))
        elif _has_native_state(type(value)):
            try:
                recipe = value.__reduce_ex__(4)
            except (TypeError, NotImplementedError):
                raise Opaque(type(value)) from None
            # What pickle would store, which lists items and entries as iterators.
            yield from (("", list(part) if isinstance(part, Iterator) else part) for part in recipe)


def fingerprint(value: Any, seen: dict[int, tuple[int, Any]] | None = None) -> Any:
    """Equal only for objects that a function cannot tell apart, but by the contents of their tensors."""
    if type(value) in ATOMS or isinstance(value, np.generic):
        return trees.identity_of(value)
    # A reference keeps another object from being taken for one that had its address.
    if isinstance(value, Tensor):
        return id(value), weakref.ref(value), value.is_param
    if isinstance(value, _KNOWN_BY_IDENTITY):
        return id(value), value
    seen = {} if seen is None else seen
    if id(value) in seen:
        return seen[id(value)][0]
    seen[id(value)] = len(seen), value
    if isinstance(value, np.ndarray):
        elements = fingerprint(value.tolist(), seen) if value.dtype.hasobject else np.asarray(value).tobytes()
        return type(value), value.dtype, value.shape, elements, fingerprint(attributes(value), seen)
    parts = []
    for step, part in _parts(value):
        try:
            parts.append((step, fingerprint(part, seen)))
        except Opaque as opaque:
            opaque.path = step + opaque.path
            raise
    is_sentinel = not parts and not isinstance(value, Mapping | list | tuple | set | frozenset)
    return type(value), parts, (id(value), value) if is_sentinel or isinstance(value, type | types.ModuleType) else None
