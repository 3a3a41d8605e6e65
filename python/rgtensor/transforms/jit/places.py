"""Finds where a function's tensors are kept: in its closure, its globals and the objects that those lead to.

A replay runs no Python, so it can neither repeat a change to those places nor see one.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
import sys
import types
from collections.abc import Callable, Container, Iterator, MutableSequence, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._native import Guard
from ...numpy.arrays import ndarray
from ...objects import attributes
from ...tensor import Tensor
from ...uop.node import UOp
from .fingerprints import ATOMS, class_attributes, class_data, is_library, is_wrapper

# A data set may be in reach too. The search takes the nearest places first, and stops at these counts.
_MAX_PLACES = 1 << 17
_MAX_ITEMS = 1 << 14
_MAX_EMPTY_PLACES = 256

_CONTAINERS = (dict, list, tuple, collections.deque)
_LEAVES = (Tensor, UOp, np.ndarray, np.generic, types.ModuleType)
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
}


class _Access(NamedTuple):
    """How a place is reached, from its holder and its key."""

    read: Callable[[Any, Any], Any]
    write: Callable[[Any, Any, Any], None] | None = None
    remove: Callable[[Any, Any], None] | None = None


_ITEM = _Access(operator.getitem, operator.setitem, operator.delitem)
_ATTRIBUTE = _Access(getattr, object.__setattr__, object.__delattr__)
_OF_CLASS = _Access(
    lambda kind, name: next(vars(base)[name] for base in kind.__mro__ if name in vars(base)), setattr, delattr
)
_CLASS = _Access(lambda instance, _: type(instance))
_CELL = _Access(
    lambda function, at: function.__closure__[at].cell_contents,
    lambda function, at, value: setattr(function.__closure__[at], "cell_contents", value),
    lambda function, at: delattr(function.__closure__[at], "cell_contents"),
)
_GLOBAL = _Access(
    lambda function, name: function.__globals__[name],
    lambda function, name, value: operator.setitem(function.__globals__, name, value),
    lambda function, name: operator.delitem(function.__globals__, name),
)
_OF_MODULE = _Access(
    lambda function, names: vars(function.__globals__[names[0]])[names[1]],
    lambda function, names, value: setattr(function.__globals__[names[0]], names[1], value),
    lambda function, names: delattr(function.__globals__[names[0]], names[1]),
)
# What an access raises for a place that is not there.
_GONE = (AttributeError, LookupError, TypeError, ValueError, StopIteration)


class _Place(NamedTuple):
    holder: int
    access: _Access
    key: Any
    path: str
    value: Any

    def is_flag(self) -> bool:
        """Whether it is a variable or an attribute such as those that tell a first call from later ones."""
        return (self.value is None or type(self.value) is bool) and self.access is not _ITEM


def _put_back(holder: Any, access: _Access, key: Any, value: Any) -> None:
    with contextlib.suppress(*_GONE):
        if access.write and access.read(holder, key) is not value:
            access.write(holder, key, value)


def _differing(old: dict[Any, Any], new: dict[Any, Any]) -> list[Any]:
    return [key for key in old | new if key not in old or key not in new or old[key] != new[key]]


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


class Survey:
    """The places in reach of some named objects, at one moment."""

    def __init__(self, roots: Sequence[tuple[str, Any]]) -> None:
        self._package = str(getattr(roots[0][1], "__module__", "")).partition(".")[0]
        self._holders, self._root_count = list(roots), len(roots)
        self._number_of = {id(root): number for number, (_, root) in enumerate(roots)}
        self._places: list[_Place] = []
        # By id, for each holder that has been searched in full: the range of its places, and a copy of its items.
        self._searched: dict[int, tuple[slice, Any]] = {}
        # The list of holders grows meanwhile.
        for number, (path, holder) in enumerate(self._holders):
            if len(self._places) >= _MAX_PLACES:
                break
            self._search(number, path, holder)
        self._to_tensors = self._leading_to(lambda place: isinstance(place.value, Tensor))

    def _search(self, number: int, path: str, holder: Any) -> None:
        first = len(self._places)
        for access, key, own_path in self._ways_on(path, holder):
            try:
                value = access.read(holder, key)
            except _GONE:
                continue
            if type(value) not in ATOMS or access is not _ITEM or value is None:
                self._places.append(_Place(number, access, key, own_path, value))
            if not (type(value) in ATOMS or isinstance(value, _LEAVES) or id(value) in self._number_of):
                self._number_of[id(value)] = len(self._holders)
                self._holders.append((own_path, value))
        is_container = isinstance(holder, _CONTAINERS)
        if not is_container or len(holder) <= _MAX_ITEMS:
            items = dict(holder) if isinstance(holder, dict) else tuple(holder) if is_container else ()
            self._searched[id(holder)] = slice(first, len(self._places)), items

    def _holder(self, place: _Place) -> Any:
        return self._holders[place.holder][1]

    def _is_programs(self, module: str) -> bool:
        """Whether a module is the program's own, and not one that it has installed."""
        is_installed = "-packages" in str(getattr(sys.modules.get(module), "__file__", ""))
        return not is_library(module) and (not is_installed or str(module).partition(".")[0] == self._package)

    def _ways_on(self, path: str, holder: Any) -> Iterator[tuple[_Access, Any, str]]:
        kind = type(holder)
        if kind is types.FunctionType:
            yield from self._ways_from_function(holder)
        elif kind in _WRAPPERS:
            yield from ((_ATTRIBUTE, name, path or "self" * (name == "__self__")) for name in _WRAPPERS[kind])
        elif isinstance(holder, type):
            names = class_attributes(holder) if self._is_programs(holder.__module__) else ()
            yield from ((_OF_CLASS, name, f"{holder.__name__}.{name}") for name in names)
        elif isinstance(holder, ndarray):
            yield _ATTRIBUTE, "tensor", f"{path}.tensor"
        elif is_wrapper(holder):
            yield _ATTRIBUTE, "__wrapped__", path
        else:
            if isinstance(holder, _CONTAINERS) and len(holder) <= _MAX_ITEMS:
                keys = list(holder) if isinstance(holder, dict) else range(len(holder))
                yield from ((_ITEM, key, f"{path}[{key!r}]") for key in keys)
            is_record = kind in (types.SimpleNamespace, collections.UserDict, collections.UserList)
            if is_record or not is_library(kind.__module__) or kind.__module__.startswith("rgtensor"):
                names = class_data(kind) | attributes(holder)
                yield from ((_ATTRIBUTE, name, f"{path or 'self'}.{name}") for name in names)
                yield _CLASS, None, kind.__name__

    def _ways_from_function(self, function: types.FunctionType) -> Iterator[tuple[_Access, Any, str]]:
        yield from ((_CELL, at, name) for at, name in enumerate(function.__code__.co_freevars))
        if not self._is_programs(function.__globals__.get("__name__", "")):
            return
        for name in ("__defaults__", "__kwdefaults__", *vars(function)):
            if getattr(function, name) is not None:
                yield _ATTRIBUTE, name, f"{function.__name__}.{name}"
        names = dict.fromkeys(_names_in(function.__code__))
        for name in names:
            yield _GLOBAL, name, name
            module = function.__globals__.get(name)
            if isinstance(module, types.ModuleType) and self._is_programs(module.__name__):
                yield from ((_OF_MODULE, (name, inner), f"{name}.{inner}") for inner in names)

    def _leading_to(self, is_wanted: Callable[[_Place], bool]) -> list[_Place]:
        """The wanted places, and all that lie on a way to one, nearest first."""
        ways_in = collections.defaultdict(list)
        for at, place in enumerate(self._places):
            ways_in[self._number_of.get(id(place.value))].append(at)
        pending, found = [at for at, place in enumerate(self._places) if is_wanted(place)], set()
        while pending:
            found.add(at := pending.pop())
            pending += ways_in.pop(self._places[at].holder, ())
        return [self._places[at] for at in sorted(found)]

    def tensors(self) -> list[tuple[str, Tensor]]:
        """With their paths, nearest first."""
        return [(place.path, place.value) for place in self._to_tensors if isinstance(place.value, Tensor)]

    def reaches(self, value: object) -> bool:
        return id(value) in self._number_of

    def _layout(self) -> dict[tuple[str, int], Any]:
        """Each tensor by its path, and for each other object on the way, the first path to it."""
        layout: dict[tuple[str, int], Any] = {}
        # Two functions may have variables of one name.
        counts: collections.Counter[str] = collections.Counter()
        for place in self._to_tensors:
            is_tensor = isinstance(place.value, Tensor)
            held = id(place.value) if is_tensor else self._holders[self._number_of[id(place.value)]][0]
            layout[place.path, counts[place.path]] = held
            counts[place.path] += 1
        return layout

    def _flags(self, other: Survey) -> dict[tuple[str, int], bool | None]:
        """Those of the holders that the other survey reaches too, by their paths and their holders' ids."""
        return {
            (place.path, id(holder)): place.value
            for place in self._places
            if place.is_flag() and other.reaches(holder := self._holder(place))
        }

    def changed_since(self, earlier: Survey) -> list[str]:
        """The paths at which there is another tensor or flag."""
        keys = _differing(earlier._layout(), self._layout()) + _differing(earlier._flags(self), self._flags(earlier))
        return [path for path, _ in keys]

    def created_since(self, earlier: Survey) -> list[Tensor]:
        """The tensors in places that had none. What has been appended to a list is a log, and is not among them."""
        taken = {place.path for place in earlier._places if isinstance(place.value, Tensor)}
        known = {(id(earlier._holder(place)), place.key) for place in earlier._places}
        appended, created = set[int | None](), []
        for place in self._to_tensors:
            holder = self._holder(place)
            is_appended = earlier.reaches(holder) and isinstance(holder, MutableSequence) and place.access is _ITEM
            if place.holder in appended or (is_appended and (id(holder), place.key) not in known):
                appended.add(None if earlier.reaches(place.value) else self._number_of.get(id(place.value)))
            elif isinstance(place.value, Tensor) and place.path not in taken:
                created.append(place.value)
        return created

    def _contents(self, holder: Any) -> dict[tuple[_Access, Any], Any]:
        """All that it held. Its items that are numbers or text are among these, though they are not places."""
        places, items = self._searched[id(holder)]
        entries = items.items() if isinstance(items, dict) else enumerate(items)
        contents = {(_ITEM, key): item for key, item in entries}
        return contents | {(place.access, place.key): place.value for place in self._places[places]}

    def restore(self, later: Survey) -> None:
        """Puts each tensor and flag back. An object that has been given state loses it, and is put back whole, since
        anything in it may say that the state has been made."""
        holders = {id(holder): holder for holder in map(later._holder, later._to_tensors)}
        to_tensors = {(id(later._holder(place)), place.access, place.key) for place in later._to_tensors}
        for holder in (each for at, each in holders.items() if at in self._searched and at in later._searched):
            old, new = self._contents(holder), later._contents(holder)
            if all(old.get(way) is value for way, value in new.items() if (id(holder), *way) in to_tensors):
                continue
            # From the end, so that a list's other items keep their indices.
            for access, key in reversed([way for way in new if way not in old]):
                with contextlib.suppress(*_GONE):
                    if access.remove:
                        access.remove(holder, key)
            for (access, key), value in old.items():
                _put_back(holder, access, key, value)
        for place in (*self._to_tensors, *filter(_Place.is_flag, self._places)):
            _put_back(self._holder(place), place.access, place.key, place.value)

    def guard(self, is_used: Callable[[Tensor], bool], scalars: Container[int] = ()) -> Guard:
        """For the ways to these tensors and to the scalars with these ids, and for places that wait for one."""
        empty = [id(place) for place in self._places if place.value is None and place.access is not _ITEM]
        watched = set(empty[:_MAX_EMPTY_PLACES])
        places = self._leading_to(
            lambda place: (
                id(place) in watched
                or id(place.value) in scalars
                or (isinstance(place.value, Tensor) and is_used(place.value))
            )
        )
        slot_of, checks = {number: number for number in range(self._root_count)}, list[Any]()
        for holder, access, key, _, value in places:
            slot = len(checks) + self._root_count
            first = slot_of.setdefault(self._number_of[id(value)], slot) if self.reaches(value) else slot
            # A container may be made anew with the same items.
            mark = "len" if isinstance(value, _CONTAINERS) else "referent" if isinstance(value, Tensor) else "id"
            checks.append((slot_of[holder], access.read, key, first, "repr" if id(value) in scalars else mark, value))
        return Guard(checks)
