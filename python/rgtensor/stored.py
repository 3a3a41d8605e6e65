"""Bytes in a file or a stream, from which tensors are taken."""

from __future__ import annotations

import contextlib
import io
import math
import os
from collections.abc import Iterator, Sequence
from typing import IO, TypeVar

import numpy as np

from . import _native
from .device import default_device
from .dtype import DType
from .host import Array
from .operations.arguments import Devices
from .operations.core import Core

C = TypeVar("C", bound=Core)

# A smaller part is not worth a mapping of its own.
_MIN_MAPPED_BYTES = 1 << 16
_READ_BYTES = 1 << 24


class Source:
    """`name` is what errors call it."""

    def __init__(self, name: str, stream: IO[bytes], size: int, mapper: _native.Mapper | None = None) -> None:
        self.name, self.stream, self.size, self._mapper = name, stream, size, mapper

    @classmethod
    @contextlib.contextmanager
    def of_file(cls, path: str | os.PathLike[str]) -> Iterator[Source]:
        with open(os.fspath(path), "rb") as file:
            mapper = _native.Mapper(file.fileno())
            size = file.seek(0, io.SEEK_END)
            file.seek(0)
            yield cls(os.fspath(path), file, size, mapper)

    def read(self, offset: int, count: int) -> bytes:
        """As many of these bytes as there are."""
        self.stream.seek(min(offset, self.size))
        return self.stream.read(max(0, min(count, self.size - offset)))

    def check_end(self, what: str, end: int) -> None:
        if end > self.size:
            raise ValueError(f"{self.name} is truncated: it has {self.size} bytes, and {what} ends at byte {end}")

    def array(self, offset: int, count: int) -> Array:
        """These bytes, which must all be there."""
        self.check_end("a tensor", offset + count)
        data = np.empty(count, np.uint8)
        self.stream.seek(offset)
        # In pieces, since a stream that decompresses makes each once more.
        for start in range(0, count, _READ_BYTES):
            piece = data[start : start + _READ_BYTES]
            if self.stream.readinto(piece.data) != piece.size:  # type: ignore[attr-defined]
                raise ValueError(f"{self.name} is truncated, or became shorter while it was read")
        return data

    def tensor(self, kind: type[C], offset: int, shape: Sequence[int], dtype: DType, device: Devices) -> C:
        """Little-endian elements in row-major order. They are mapped if they can be, and otherwise read now."""
        count, device = math.prod(shape) * dtype.itemsize, device or default_device()
        if self._mapper and count >= _MIN_MAPPED_BYTES and isinstance(device, str):
            self.check_end("a tensor", offset + count)
            if (mapped := self._mapper.tensor(kind, (offset, count), shape, dtype, device)) is not None:
                return mapped
        return kind._from_bytes(self.array(offset, count), shape, dtype, device)
