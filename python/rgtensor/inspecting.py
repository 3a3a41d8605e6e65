"""What the compiler made of a graph, and where the time went."""

from __future__ import annotations

import collections
import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from . import _native
from .device import default_device
from .helpers import GlobalCounters, time_to_str
from .helpers.timing import mark_lists
from .numpy.arrays import SCALARS, ndarray
from .operations.core import Core


def value_of(x: Any) -> Core:
    value = x.tensor if isinstance(x, ndarray) or type(x) in SCALARS else x
    if not isinstance(value, Core):
        raise TypeError(f"expected a Tensor, a UOp or an array of rgtensor.numpy, not {type(x).__name__}")
    return value


@dataclass(frozen=True)
class Kernel:
    """One kernel, or a copy, loop or host call between kernels. `code` is WGSL, or the interpreter's listing."""

    device: str
    operations: list[str]
    sizes: list[int]
    flops: int
    bytes: int
    code: str

    @property
    def name(self) -> str:
        fused = " ".join(dict.fromkeys(self.operations)) or "move"
        return f"{fused} ({', '.join(map(str, self.sizes))})"

    def __str__(self) -> str:
        return f"{self.device}: {self.name}, {self.flops:,} FLOPs, {self.bytes:,} bytes\n{self.code}".rstrip()


def print_kernels(kernels: Sequence[tuple[Any, float]]) -> None:
    """What `DEBUG=2` shows of one evaluation: each kernel's fields and seconds."""
    for number, (fields, seconds) in enumerate(kernels, GlobalCounters.kernel_count - len(kernels) + 1):
        kernel, nanoseconds = Kernel(*fields), max(1e9 * seconds, 1)
        rates = f"{kernel.flops / nanoseconds:8.1f} GFLOP/s {kernel.bytes / nanoseconds:7.1f} GB/s"
        print(f"*** {kernel.device:8} {number:5} {time_to_str(seconds)} {rates}  {kernel.name}")


class Explanation(list[Kernel]):
    def __repr__(self) -> str:
        return "\n\n".join(map(str, self)) or "nothing to compute"


def explain(*tensors: Any) -> Explanation:
    """The kernels that computing these would run, in order. Nothing is run, and a loop's kernels are listed once.

    >>> (kernel,) = explain((Tensor([1.0, 2.0], "CPU") * 3).exp().sum())
    >>> kernel.operations, kernel.bytes
    (['mul', 'exp', 'reduce_add'], 12)
    """
    values = list(map(value_of, tensors))
    device = "CPU" if all(value.device for value in values) else default_device()
    return Explanation(Kernel(*fields) for fields in _native.explain(values, device))


@dataclass(frozen=True)
class Event:
    """One run of a kernel. Times are seconds, and `began` counts from the start of the profile."""

    kernel: Kernel
    began: float
    seconds: float


class profile:
    """Times each kernel that runs inside the block, on any thread. On a GPU each time includes a round trip.

    >>> with profile() as p:
    ...     _ = (Tensor([1.0, 2.0], "CPU") + 1).realize()
    >>> [event.kernel.name for event in p.events]
    ['add (2)']
    """

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._marks: list[tuple[str, float, float]] = []

    def __enter__(self) -> Self:
        _native.start_profile()
        self._began, self._marks = time.perf_counter(), []
        mark_lists.append(self._marks)
        return self

    def __exit__(self, *_: object) -> None:
        mark_lists.remove(self._marks)
        self.events = [Event(Kernel(*fields), began, seconds) for fields, began, seconds in _native.finish_profile()]

    def table(self) -> str:
        """A row for each kernel, with the most time first."""
        groups = collections.defaultdict(list)
        for event in self.events:
            groups[f"{event.kernel.device}: {event.kernel.name}"].append(event)
        totals = {name: max(sum(event.seconds for event in events), 1e-9) for name, events in groups.items()}
        rows = [f"{'ms':>10} {'share':>6} {'calls':>7} {'GFLOP/s':>9} {'GB/s':>8}  kernel"]
        for name, seconds in sorted(totals.items(), key=lambda item: -item[1]):
            flops, moved = (
                sum(getattr(event.kernel, key) for event in groups[name]) / 1e9 for key in ("flops", "bytes")
            )
            times = f"{1e3 * seconds:10.3f} {seconds / sum(totals.values()):6.0%} {len(groups[name]):7}"
            rows.append(f"{times} {flops / seconds:9.1f} {moved / seconds:8.1f}  {name}")
        return "\n".join(rows)

    __repr__ = table

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """In Chrome's trace format, which Perfetto opens. Each device has a track, and so have the program's marks."""
        tracks = {name: at + 1 for at, name in enumerate(dict.fromkeys(event.kernel.device for event in self.events))}
        records: list[dict[str, Any]] = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}}
            for name, track in tracks.items()
        ]
        for event in self.events:
            kernel, times = event.kernel, {"ts": 1e6 * event.began, "dur": 1e6 * event.seconds}
            cost = {"flops": kernel.flops, "bytes": kernel.bytes}
            records.append(
                {"ph": "X", "name": kernel.name, "pid": 1, "tid": tracks[kernel.device], **times, "args": cost}
            )
        for name, began, ended in self._marks:
            extent = {"ph": "X", "dur": 1e6 * (ended - began)} if ended > began else {"ph": "i"}
            records.append({"name": name, "pid": 1, "tid": 0, "ts": 1e6 * (began - self._began), **extent})
        Path(path).write_text(json.dumps({"traceEvents": records}))
