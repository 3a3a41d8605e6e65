"""Settings, counters and small conveniences."""

from __future__ import annotations

import contextvars
import functools
import inspect
import math
import os
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar, cast

from . import _native

__all__ = ["Context", "ContextVar", "GlobalCounters", "getenv", "prod", "trange"]

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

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
# False under `no_grad`.
keeps_history = contextvars.ContextVar("keeps_history", default=True)
# The blocks that the present thread or task is in.
_entered: contextvars.ContextVar[Any] = contextvars.ContextVar("entered", default=())


class SettingsBlock(_native.SettingsBlock):
    """Gives context variables these values within a `with` block or a decorated function."""

    def __init__(self, values: dict[contextvars.ContextVar[Any], Any]) -> None:
        self._values = values

    def __call__(self, function: F) -> F:
        def plain(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        def stepped(*args: Any, **kwargs: Any) -> Any:
            # The caller's own code runs between the steps, with its own settings.
            steps = function(*args, **kwargs)
            resume, given = steps.send, None
            while True:
                try:
                    with self:
                        item = resume(given)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, given = steps.send, (yield item)
                except BaseException as error:
                    resume, given = steps.throw, error

        is_async, is_generator = inspect.iscoroutinefunction(function), inspect.isgeneratorfunction(function)
        return cast(
            F, functools.wraps(function, updated=())(awaited if is_async else stepped if is_generator else plain)
        )


class Context(SettingsBlock):
    """Changes settings within a `with` block or a decorated function, for the present thread or asyncio task.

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
        super().__init__({ContextVar.known[key].variable: value for key, value in self.settings.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self.settings), ()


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
