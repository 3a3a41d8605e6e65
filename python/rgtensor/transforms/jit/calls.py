"""Traces a function once for each kind of call, and replays what it did."""

from __future__ import annotations

import functools
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from ... import _native
from ...device import default_device
from ...helpers.settings import JIT, ContextVar, keeps_history
from .. import trees
from ..differentiation import is_differentiating
from .arguments import Call
from .tracing import JitError, Traced, trace

P = ParamSpec("P")
R = TypeVar("R")

MAX_RECORDINGS = 64

_Entry = tuple[tuple[Any, ...], Traced]


class _Cache:
    def __init__(self) -> None:
        # The one used last is first. The tuple is replaced whole, so that threads need no lock.
        self.entries: tuple[_Entry, ...] = ()
        # If the latest call made or moved state: its key and shapes, and where it left each tensor.
        self.unsettled: tuple[Any, _native.Guard] | None = None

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
            cache.entries, cache.unsettled = (), None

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

    def __reduce__(self) -> str | tuple[Any, ...]:
        # A decorated function has taken the name by which pickle would look for the plain one.
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (type(self), (self.__wrapped__,))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        # Whatever is tracing or differentiating this call must see its operations.
        if _native.is_tracing() or is_differentiating.get() or not JIT:
            return self.__wrapped__(*args, **kwargs)
        call, cache, device = Call(self.__wrapped__, args, kwargs), self._cache, default_device()
        key = (call.key, keeps_history.get(), *[setting.value for setting in ContextVar.known.values()])
        for entry in cache.entries:
            traced_key, traced = entry
            if traced_key == key and (results := traced.replay(call, device)) is not None:
                if entry is not cache.entries[0]:
                    cache.use(entry)
                cache.unsettled = None
                return trees.rebuild(traced.results, iter(results))  # type: ignore[no-any-return]

        kind_of_call = key, [(value.shape, value.dtype) for value in call.inputs]
        # A caller that has reset the state may have it made again.
        last = cache.unsettled
        is_repeat = last is not None and last[0] == kind_of_call and last[1].holds(call.objects)
        # A trace that treats each view as a tensor of its own serves more calls, but not those that write shared data.
        for links_views in (False, True):
            traced = trace(call, links_views, may_change_state=not is_repeat)
            if (results := traced.replay(call, device, is_first=True)) is not None:
                cache.unsettled = None if traced.left_state is None else (kind_of_call, traced.left_state)
                if not traced.serves_one_call:
                    cache.use((key, traced))
                return trees.rebuild(traced.results, iter(results))  # type: ignore[no-any-return]
            if traced.serves_one_call:
                # To call the function again would change its state twice.
                break
        raise JitError(
            "jit: the function dropped a tensor that it had read from outside, or another thread changed one; write "
            "into tensors that exist, as in self.h.assign(new) for self.h = new"
        )


jit = TinyJit
