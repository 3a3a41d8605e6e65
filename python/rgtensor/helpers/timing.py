"""Timing the Python side of a program. Each block can also decorate a function."""

from __future__ import annotations

import contextlib
import gc
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

START_TIME = time.perf_counter()

# For each open profile, its marks: a name, and `perf_counter` at the start and at the end.
mark_lists: list[list[tuple[str, float, float]]] = []


class Timing(contextlib.ContextDecorator):
    """Prints a block's milliseconds, and then what `on_exit` makes of its nanoseconds, which are kept as `et`."""

    def __init__(self, prefix: str = "", on_exit: Callable[[int], str] | None = None, enabled: bool = True) -> None:
        self.prefix = prefix
        self.on_exit = on_exit
        self.enabled = enabled

    def __enter__(self) -> Self:
        self.st = time.perf_counter_ns()
        return self

    def __exit__(self, *_: object) -> None:
        self.et = time.perf_counter_ns() - self.st
        if self.enabled:
            remark = "" if self.on_exit is None else self.on_exit(self.et)
            print(self.prefix, format(self.et / 1e6, "6.2f"), " ms", remark, sep="")


@contextlib.contextmanager
def Profiling(
    enabled: bool = True, sort: str = "cumtime", frac: float = 0.2, fn: Any = None, ts: float = 1
) -> Iterator[None]:
    """Prints this fraction of `cProfile`'s table for a block, with its times divided by `ts`, and saves it as `fn`."""
    if not enabled:
        yield
        return
    import cProfile
    import pstats

    profiler = cProfile.Profile(time.perf_counter_ns, 1e-9 / ts)
    try:
        with profiler:
            yield
    finally:
        if fn:
            profiler.dump_stats(fn)
        pstats.Stats(profiler).strip_dirs().sort_stats(sort).print_stats(float(frac) if frac < 1 else "")


@contextlib.contextmanager
def cpu_profile(name: str, device: str = "TINY", display: bool = True, profile_key: Any = None) -> Iterator[None]:
    """Names a block in the trace of an open `profile`."""
    began = time.perf_counter()
    try:
        yield
    finally:
        for marks in mark_lists if display else ():
            marks.append((str(name), began, time.perf_counter()))


def profile_marker(name: str, color: str = "gray") -> None:
    """Names this moment in the trace of an open `profile`."""
    now = time.perf_counter()
    for marks in mark_lists:
        marks.append((str(name), now, now))


@contextlib.contextmanager
def disable_gc() -> Iterator[None]:
    """Keeps Python's collector from running during a block."""
    restore = gc.enable if gc.isenabled() else gc.disable
    gc.disable()
    try:
        yield
    finally:
        restore()
