"""What all loaders share: a path or a tensor of bytes as a source, and errors that name the cause."""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Iterator
from typing import Any

from ...dtype import dtypes
from ...stored import Source
from ...tensor import Tensor

File = str | os.PathLike[str] | Tensor

# How each kind of file begins.
_KINDS = {
    rb"\Z": "empty",
    rb"version https://git-lfs": "a Git LFS pointer: run `git lfs pull` for the file itself",
    rb"(?i)\s*<(!doctype|html|\?xml|head)": "a web page: the download may have needed a login",
    rb"PK\x03\x04.{26}[^/]*/data\.pkl|\x80.(\x95.{8})?\x8a\x0al\xfc\x9cF": "a PyTorch file: use torch_load",
    rb"PK\x03\x04": "a zip archive: use zip_extract",
    rb".{4}\0{4}\{": "a safetensors file: use safe_load",
    rb".{257}ustar": "a tar archive: use tar_extract",
    rb"\x1f\x8b\x08": "compressed with gzip",
    rb"GGUF": "a GGUF file: use gguf_load",
    rb"\x93NUMPY": "a NumPy file: use rgtensor.numpy.load",
    rb"\x89HDF": "an HDF5 file",
    rb"\x80[\x02-\x05]": "a plain pickle",
    rb'(\xef\xbb\xbf)?\s*\{\s*"': "JSON: the name of an index of shards must end in .json",
}


class TensorIO(io.RawIOBase):
    """A vector of bytes, as a file to read.

    >>> nn.state.TensorIO(Tensor(b"abc")).read(2)
    b'ab'
    """

    def __init__(self, t: Tensor) -> None:
        if t.ndim != 1 or t.dtype is not dtypes.uint8:
            raise ValueError(f"expected a file's bytes, as a vector of uint8, not {t!r}")
        self._bytes, self._position = t, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: len(self._bytes)}[whence]
        self._position = min(max(origin + offset, 0), len(self._bytes))
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        piece = self._bytes[self._position : self._position + len(target)].data()
        target[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)


@contextlib.contextmanager
def opened(file: File) -> Iterator[Source]:
    if isinstance(file, Tensor):
        yield Source(file._file or "the tensor", io.BufferedReader(TensorIO(file), 1 << 16), len(file))
    else:
        with Source.of_file(file) as source:
            yield source


def foreign_kind(source: Source) -> str | None:
    start = source.read(0, 512)
    return next((kind for pattern, kind in _KINDS.items() if re.match(pattern, start, re.DOTALL)), None)


def not_a(wanted: str, source: Source) -> ValueError:
    kind = foreign_kind(source)
    return ValueError(f"{source.name} is not {wanted}" + (f". It is {kind}" if kind else ""))


class Refused(Exception):
    """The file is whole, and holds what cannot be loaded."""


@contextlib.contextmanager
def naming_faults(source: Source, part: str) -> Iterator[None]:
    """The libraries that read pickles and archives can fail in any way on a damaged one. `part` is what they read."""
    try:
        yield
    except Refused as error:
        raise ValueError(f"{source.name} cannot be loaded: {error}") from None
    except Exception as error:
        is_named = isinstance(error, ValueError | MemoryError) and str(error).startswith(source.name)
        # A plain RuntimeError is the device's fault or ours, and not the file's.
        if is_named or type(error) is RuntimeError:
            raise
        if isinstance(error, MemoryError):
            raise MemoryError(f"{source.name} is too large for this machine, or is damaged: {error}") from None
        cause = error if type(error) is ValueError else f"{part} cannot be read ({type(error).__name__}: {error})"
        raise ValueError(f"{source.name} is truncated or damaged: {cause}") from error
