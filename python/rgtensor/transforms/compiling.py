"""`jit`: traces a function once for each kind of call, and replays what it did."""

from __future__ import annotations

import functools
import gc
import operator
import types
import weakref
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from .. import _native
from ..device import default_device
from ..helpers import ContextVar
from ..tensor import Tensor
from ..uop.node import UOp
from . import trees
from .differentiation import is_differentiating

P = ParamSpec("P")
R = TypeVar("R")

JitError = RuntimeError

MAX_RECORDINGS = 64
_WITHOUT_STATE = (type, types.ModuleType, types.FunctionType, UOp)


def _is_input(value: object) -> bool:
    return isinstance(value, trees.ARRAYS) or (type(value) is UOp and _native.is_size(value))


def _state_of(value: Any, seen: set[int]) -> Any:
    """All that a function could read from an object, but for the contents of its tensors, which stay live."""
    if value is None or isinstance(value, int | float | complex | str | bytes | np.generic):
        return trees.identity_of(value)
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, trees.ARRAYS + _WITHOUT_STATE) or id(value) in seen:
        return id(value)
    seen.add(id(value))
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()) if name[:2] != "__"]
    parts = [*getattr(value, "__dict__", {}).items(), *((name, getattr(value, name, None)) for name in slots)]
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        parts += value.items() if isinstance(value, Mapping) else enumerate(value)
    return [(name, _state_of(part, seen)) for name, part in parts]


def _identify(value: Any) -> tuple[Any, ...]:
    identity = trees.identity_of(value)
    if value is None or type(value) in (bool, int, float, str):
        return identity
    if not isinstance(value, Hashable) and not hasattr(value, "__dict__") and not isinstance(value, set):
        raise TypeError(f"jit: cannot tell when an argument of type {type(value).__name__} changes; pass a tensor")
    return _state_of(value, set()), *identity


def _as_result(value: Any) -> tuple[Any, ...]:
    if isinstance(value, UOp) and any(node.op == "variable" or node.op == "param" for node in value.toposort()):
        raise TypeError("jit: a traced UOp, such as a size that varies, cannot be returned; return Tensor(value)")
    return (value,)


def _is_output(value: object) -> bool:
    return trees.is_array(value) and not isinstance(value, np.ndarray)


@dataclass(slots=True)
class _Entry:
    key: tuple[Any, ...]
    recording: _native.Recording
    results: trees.Structure


class _Cache:
    def __init__(self) -> None:
        # The one used last is first. The tuple is replaced whole, so that threads need no lock.
        self.entries: tuple[_Entry, ...] = ()
        self.has_just_adopted = False

    def use(self, entry: _Entry) -> None:
        self.entries = (entry, *[other for other in self.entries if other is not entry][: MAX_RECORDINGS - 1])


class TinyJit(Generic[P, R]):
    """The function, traced once for each kind of call and then replayed as one plan.

    It gives the function's own answer, or raises. Tensors that it reaches through a closure or `self` stay live, and
    plain Python values there are frozen. `prune` has no effect: work that no result needs is always left out.

    >>> total = Tensor([0.0])
    >>> @jit
    ... def accumulate(x):
    ...     total.assign(total + x.sum())
    ...     return x * 2
    >>> accumulate(Tensor([1.0, 2.0])).tolist(), accumulate(Tensor([3.0, 4.0])).tolist(), total.tolist()
    ([2.0, 4.0], [6.0, 8.0], [10.0])
    """

    def __new__(cls, fxn: Callable[P, R] | None = None, prune: bool = False) -> Any:
        return cls if fxn is None else super().__new__(cls)

    def __init__(self, fxn: Callable[P, R], prune: bool = False) -> None:
        if not callable(fxn):
            raise TypeError(f"jit: expected a function, not {type(fxn).__name__}")
        functools.update_wrapper(self, fxn, updated=())
        self.__wrapped__ = fxn
        self._cache = _Cache()
        self._instance_caches: dict[int, _Cache] = {}

    @property
    def fxn(self) -> Callable[P, R]:
        return self.__wrapped__

    def reset(self) -> None:
        """Forgets the traces, so that the next call reads its closure's plain values again."""
        for cache in (self._cache, *self._instance_caches.values()):
            cache.entries, cache.has_just_adopted = (), False

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if id(instance) not in self._instance_caches:
            weakref.finalize(instance, self._instance_caches.pop, id(instance), None)
        bound = object.__new__(type(self))
        bound.__dict__.update(
            vars(self),
            __wrapped__=types.MethodType(self.__wrapped__, instance),
            _cache=self._instance_caches.setdefault(id(instance), _Cache()),
            _instance_caches={},
        )
        return bound

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.__wrapped__,)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        # Whatever is tracing or differentiating this call must see its operations.
        if _native.is_tracing() or is_differentiating.get():
            return self.__wrapped__(*args, **kwargs)
        leaves: list[Any] = []
        structure = trees.take_apart((args, kwargs), leaves, _is_input, _identify)
        inputs = [leaf if isinstance(leaf, _native.Value) else trees.as_tensor(leaf) for leaf in leaves]
        key = (structure, _native.no_grad(), *[setting.value for setting in ContextVar.known.values()])
        cache, device = self._cache, default_device()
        for entry in cache.entries:
            if entry.key == key and (results := entry.recording.replay(inputs, Tensor, device)) is not None:
                if entry is not cache.entries[0]:
                    cache.use(entry)
                return trees.rebuild(entry.results, iter(results))  # type: ignore[no-any-return]

        # A trace that treats each view as a tensor of its own serves more calls, but not those that write shared data.
        for links_views in (False, True):
            entry = self._trace(key, inputs, links_views)
            if any(isinstance(leaf, np.ndarray) and entry.recording.writes(at) for at, leaf in enumerate(leaves)):
                raise JitError("jit: the function writes to a NumPy array, of which it has a copy; pass a Tensor")
            if (results := entry.recording.replay(inputs, Tensor, device)) is not None:
                cache.has_just_adopted = entry.recording.serves_one_call()
                if not cache.has_just_adopted:
                    cache.use(entry)
                return trees.rebuild(entry.results, iter(results))  # type: ignore[no-any-return]
        raise JitError(
            "jit: the function dropped a tensor that it had read from outside, or another thread changed one; write "
            "into tensors that exist, as in self.h.assign(new) for self.h = new"
        )

    def _trace(self, key: tuple[Any, ...], inputs: list[Any], links_views: bool) -> _Entry:
        trace, results = self._run(key[0], inputs, links_views)
        if trace.has_escapes():
            # A tensor that is only part of a garbage cycle has not escaped.
            gc.collect()
        return _Entry(key, trace.finish(not self._cache.has_just_adopted), results)

    def _run(self, structure: trees.Structure, inputs: list[Any], links_views: bool) -> tuple[Any, trees.Structure]:
        """Calls the function on stand-ins. This frame's references to them end when it returns."""
        stand_ins = _native.Trace.begin(inputs, links_views)
        try:
            args, kwargs = arguments = trees.rebuild(structure, iter(stand_ins))
            before = _snapshot(arguments)
            leaves: list[Any] = []
            results = trees.take_apart(self.__wrapped__(*args, **kwargs), leaves, _is_output, _as_result)
            after = _snapshot(arguments)
            if before[0] != after[0] or not all(map(operator.is_, before[1], after[1])):
                raise JitError(
                    "jit: the function changed a list, dict or dataclass that it was given, which a replay cannot "
                    "repeat; return the new values, or assign() into the tensors"
                )
            return _native.Trace.end([trees.as_tensor(leaf) for leaf in leaves]), results
        finally:
            _native.Trace.abandon()


def _snapshot(arguments: Any) -> tuple[trees.Structure, list[Any]]:
    leaves: list[Any] = []
    return trees.take_apart(arguments, leaves), leaves


jit = TinyJit
