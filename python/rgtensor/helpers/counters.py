"""Running totals of work and memory."""

from __future__ import annotations

import collections
from typing import Any

from .. import _native

_NAMES = (
    "plan_count",
    "kernel_count",
    "global_ops",
    "global_mem",
    "transfer_count",
    "transfer_bytes",
    "node_count",
    "time_sum_s",
)
# What a program has added to each, by assigning to it.
_offsets: dict[str, Any] = {}


class _Counter:
    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def counted(self) -> Any:
        if self.name == "mem_used":
            return sum(_native.live_bytes().values())
        return _native.counters()[_NAMES.index(self.name)]

    def __get__(self, *_: object) -> Any:
        return self.counted() + _offsets.get(self.name, 0)


class _MemoryByDevice:
    def __get__(self, *_: object) -> dict[str, int]:
        return collections.defaultdict(int, _native.live_bytes())


class _Assignable(type):
    def __setattr__(cls, name: str, value: Any) -> None:
        if isinstance(counter := vars(cls).get(name), _Counter):
            _offsets[name] = value - counter.counted()
        else:
            super().__setattr__(name, value)


class GlobalCounters(metaclass=_Assignable):
    """The work done since the last `reset`, and what is alive now. A GPU's kernels count towards `time_sum_s` only
    under `DEBUG=2` or a profile.

    >>> x = Tensor([1.0, 2.0])
    >>> GlobalCounters.reset()
    >>> y = (x * x + 1).exp().realize()
    >>> GlobalCounters.kernel_count
    1
    """

    plan_count = _Counter()
    kernel_count = _Counter()
    global_ops = _Counter()
    global_mem = _Counter()
    transfer_count = _Counter()
    transfer_bytes = _Counter()
    time_sum_s = _Counter()
    mem_used = _Counter()
    mem_used_per_device = _MemoryByDevice()
    node_count = _Counter()

    @staticmethod
    def reset() -> None:
        _native.reset_counters()
        _offsets.clear()
