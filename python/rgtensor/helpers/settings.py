"""Settings, and the blocks that change them."""

from __future__ import annotations

import contextvars
import functools
import inspect
import operator
import os
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar, cast

from .. import _native

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_settings: dict[str, ContextVar[Any]] = {}


def getenv(key: str, default: Any = 0) -> Any:
    """An environment variable, converted to the type of its default."""
    try:
        return type(default)(os.environ.get(key, default))
    except ValueError:
        raise ValueError(f"{key}={os.environ[key]}: expected a value like {default!r}") from None


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], bool]:
    return lambda setting, other: bool(compare(setting.value, other))


class ContextVar(Generic[T]):
    """A setting that starts from the environment variable of its name, and that `Context` changes. It compares as its
    value does."""

    # Those whose values a trace depends on.
    known: ClassVar[dict[str, ContextVar[Any]]] = {}

    def __init__(self, key: str, default: T) -> None:
        self._start(key, getenv(key, default))
        ContextVar.known[key] = self

    def _start(self, key: str, value: T) -> None:
        self.key, self.default = key, value
        self.variable: contextvars.ContextVar[T] = contextvars.ContextVar(key)
        _settings[key] = self

    @property
    def value(self) -> T:
        """To set it changes it for the rest of the `Context` that set it, or else for the whole process."""
        return self.variable.get(self.default)

    @value.setter
    def value(self, value: T) -> None:
        if self.variable in contextvars.copy_context():
            self.variable.set(value)
        else:
            self.default = value

    def tolist(self, obj: object = None) -> list[Any]:
        """The words between its commas, or the attributes of `obj` that they name."""
        words = filter(None, str(self.value).split(","))
        return list(words) if obj is None else [getattr(obj, word) for word in words]

    def __bool__(self) -> bool:
        return bool(self.value)

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, ContextVar) else self.value == other

    __hash__ = object.__hash__
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)


class _Untraced(ContextVar[T]):
    """A setting that changes no result. Other programs use these names too, so a strange value is ignored."""

    def __init__(self, key: str, default: T) -> None:
        try:
            self._start(key, getenv(key, default))
        except ValueError:
            self._start(key, default)


DEV = ContextVar("DEV", "")
TRAINING = ContextVar("TRAINING", 0)
WINO = ContextVar("WINO", 0)
IMAGE = ContextVar("IMAGE", 0)
NOOPT = ContextVar("NOOPT", 0)
DEFAULT_FLOAT = ContextVar("DEFAULT_FLOAT", "float32")
DEFAULT_INT = ContextVar("DEFAULT_INT", "int32")
AUTOCAST = ContextVar("AUTOCAST", "")
DEBUG = _Untraced("DEBUG", 0)
JIT = _Untraced("JIT", 1)
NO_COLOR = _Untraced("NO_COLOR", int(bool(os.environ.get("NO_COLOR"))))

# These steer tinygrad's compiler and drivers. They are listed by its default, which is what programs read.
_WITHOUT_EFFECT = {
    0: """
        ALL2ALL ALLOW_TF32 BEAM CAPTURE_PROCESS_REPLAY CHECK_OOB DEBUG_RANGEIFY DISALLOW_BROADCAST FLOAT16 FUSE_OPTIM
        IGNORE_BEAM_CACHE JITBEAM MAX_BUFFER_SIZE MAX_KERNEL_BUFFERS NOLOCALS NO_MEMORY_PLANNER NULL_ALLOW_COPYOUT
        OPENPILOT_HACKS PCONTIG PMA PMC PROFILE SQTT SQTT_LIMIT_SE SQTT_SIMD_SEL SQTT_TOKEN_EXCLUDE TC_OPT
        TRACK_MATCH_STATS USE_ATOMICS VALIDATE_WITH_CPU VIZ
    """,
    1: """
        ALLOW_DEVICE_USAGE ALLREDUCE_CAST CAPTURING CCACHE DISABLE_FAST_IDIV LRU NUM_CPU_THREADS PARALLEL RING SCACHE
        SPEC SPLIT_REDUCEOP TC TRACEMETA TRANSCENDENTAL TUPLE_ORDER
    """,
    2: "CACHELEVEL",
    3: "SQTT_ITRACE_SE_MASK",
    250_000: "REWRITE_STACK_LIMIT",
    "CPU": "HCQ_RUNTIME_DEV",
    32: "JIT_BATCH_SIZE",
    -1: "TC_SELECT",
    "": "EMULATED_DTYPES",
}
WITHOUT_EFFECT: dict[str, ContextVar[Any]] = {
    key: _Untraced(key, default) for default, keys in _WITHOUT_EFFECT.items() for key in keys.split()
}
WITHOUT_EFFECT["USE_TC"] = WITHOUT_EFFECT["TC"]
BEAM = WITHOUT_EFFECT["BEAM"]


def run_settings() -> tuple[bool, bool]:
    """Whether plans are optimised, and whether each kernel is printed. Every evaluation asks."""
    return not NOOPT.variable.get(NOOPT.default), (DEBUG.variable.get(DEBUG.default) or 0) >= 2


# False under `no_grad`.
keeps_history = contextvars.ContextVar("keeps_history", default=True)
# True inside `checkpoint`.
is_checkpointed = contextvars.ContextVar("is_checkpointed", default=False)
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

        async def stepped_and_awaited(*args: Any, **kwargs: Any) -> Any:
            steps = function(*args, **kwargs)
            resume, given = steps.asend, None
            while True:
                try:
                    with self:
                        item = await resume(given)
                except StopAsyncIteration:
                    return
                try:
                    resume, given = steps.asend, (yield item)
                except BaseException as error:
                    resume, given = steps.athrow, error

        wrappers = [
            (inspect.iscoroutinefunction, awaited),
            (inspect.isgeneratorfunction, stepped),
            (inspect.isasyncgenfunction, stepped_and_awaited),
        ]
        wrapper = next((each for suits, each in wrappers if suits(function)), plain)
        return cast(F, functools.wraps(function, updated=())(wrapper))


class Context(SettingsBlock):
    """Changes settings within a `with` block or a decorated function, for the present thread or asyncio task.

    >>> with Context(DEV="CPU"):
    ...     Tensor([1, 2]).device
    'CPU'
    """

    def __init__(self, **settings: Any) -> None:
        if unknown := settings.keys() - _settings.keys():
            raise KeyError(f"unknown setting {min(unknown)}: use {', '.join(ContextVar.known)}, DEBUG or JIT")
        if settings.get("DEV", "") not in ("", None):
            settings["DEV"] = _native.canonical_device(settings["DEV"])
        self.settings = settings
        super().__init__({_settings[key].variable: value for key, value in self.settings.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self.settings), ()
