"""Settings, counters and small conveniences."""

from __future__ import annotations

import contextlib
import contextvars
import math
import os
from typing import Any, ClassVar, Generic, Self, TypeVar

from . import _native

__all__ = ["Context", "ContextVar", "GlobalCounters", "getenv", "prod", "trange"]

T = TypeVar("T")

prod = math.prod


def getenv(key: str, default: Any = 0) -> Any:
    """An environment variable, converted to the type of its default."""
    try:
        return type(default)(os.environ.get(key, default))
    except ValueError:
        raise ValueError(f"{key}={os.environ[key]}: expected a value like {default!r}") from None


def trange(n: int, **kwargs: Any) -> Any:
    """`range(n)` with a progress bar."""
    import tqdm

    return tqdm.trange(n, **kwargs)


class ContextVar(Generic[T]):
    """A setting that starts from the environment variable of its name, and that `Context` changes."""

    known: ClassVar[dict[str, ContextVar[Any]]] = {}

    def __init__(self, key: str, default: T) -> None:
        self.variable: contextvars.ContextVar[T] = contextvars.ContextVar(key)
        self.default: T = getenv(key, default)
        ContextVar.known[key] = self

    @property
    def value(self) -> T:
        return self.variable.get(self.default)

    def __bool__(self) -> bool:
        return bool(self.value)


DEV = ContextVar("DEV", "")
TRAINING = ContextVar("TRAINING", 0)
WINO = ContextVar("WINO", 0)
IMAGE = ContextVar("IMAGE", 0)
NOOPT = ContextVar("NOOPT", 0)
# These steer tinygrad's compiler and cannot change a result, so scripts may set them to no effect.
_WITHOUT_EFFECT = ("BEAM", "DEBUG", "JITBEAM")
# Each block that this thread is in, with what undoes it. Several threads may enter one `Context`.
_entered: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("entered", default=())


class Context(contextlib.ContextDecorator):
    """Changes settings within a `with` block or a decorated function, for the present thread.

    >>> with Context(DEV="CPU"):
    ...     Tensor([1, 2]).device
    'CPU'
    """

    def __init__(self, **settings: Any) -> None:
        if unknown := settings.keys() - ContextVar.known.keys() - set(_WITHOUT_EFFECT):
            raise KeyError(f"unknown setting {min(unknown)}: use {', '.join(ContextVar.known)}")
        if settings.get("DEV", "") not in ("", None):
            settings["DEV"] = _native.canonical_device(settings["DEV"])
        self.settings = {key: value for key, value in settings.items() if key in ContextVar.known}

    def __enter__(self) -> Self:
        tokens = [ContextVar.known[key].variable.set(value) for key, value in self.settings.items()]
        _entered.set((*_entered.get(), (self, tokens)))
        return self

    def __exit__(self, *_: object) -> None:
        entered = list(_entered.get())
        for token in entered.pop(max(at for at, entry in enumerate(entered) if entry[0] is self))[1]:
            token.var.reset(token)
        _entered.set(tuple(entered))


class _Counter:
    def __init__(self, position: int) -> None:
        self.position = position

    def __get__(self, *_: object) -> int:
        return _native.counters()[self.position]


class GlobalCounters:
    """The work done since the last `reset`, and what is alive now.

    >>> x = Tensor([1.0, 2.0])
    >>> GlobalCounters.reset()
    >>> y = (x * x + 1).exp().realize()
    >>> GlobalCounters.kernel_count
    1
    """

    plan_count = _Counter(0)
    kernel_count = _Counter(1)
    global_ops = _Counter(2)
    global_mem = _Counter(3)
    transfer_count = _Counter(4)
    transfer_bytes = _Counter(5)
    mem_used = _Counter(6)
    node_count = _Counter(7)

    @staticmethod
    def reset() -> None:
        _native.reset_counters()
