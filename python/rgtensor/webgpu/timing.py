"""Measures the GPU's own time, with timestamps that it writes around each pass."""

import contextlib
from collections.abc import Iterator
from typing import Any

from . import native


class PassTimer:
    def __init__(self, device: Any) -> None:
        self._device = device
        self._queries: list[Any] | None = None

    def timestamp_writes(self) -> dict[str, Any] | None:
        """For the next pass, if it is to be timed."""
        if self._queries is None:
            return None
        self._queries.append(queries := self._device.create_query_set(type="timestamp", count=2))
        return {"query_set": queries, "beginning_of_pass_write_index": 0, "end_of_pass_write_index": 1}

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[float]]:
        """Gives a list that holds each pass's seconds once the block ends."""
        if "timestamp-query" not in self._device.features:
            raise RuntimeError("this WEBGPU device lacks the timestamp-query feature")
        seconds: list[float] = []
        recorded: list[Any] = []
        self._queries = recorded
        try:
            yield seconds
        finally:
            self._queries = None
        resolved = self._device.create_buffer(size=16, usage="QUERY_RESOLVE|COPY_SRC")
        for queries in recorded:
            encoder = self._device.create_command_encoder()
            encoder.resolve_query_set(queries, 0, 2, resolved, 0)
            self._device.queue.submit([encoder.finish()])
            began, ended = self._device.queue.read_buffer(resolved).cast("Q")
            seconds.append((ended - began) * native.seconds_in_a_tick(self._device.queue))
