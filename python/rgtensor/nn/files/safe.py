"""safetensors files. The library writes them, but cannot say where a tensor lies, which mapping must know."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...dtype import DType, dtypes
from ...helpers.caching import replacing
from ...operations.arguments import Devices
from ...stored import Source
from ...tensor import Tensor
from .elements import FLOAT8S, Float8, read_tensor
from .opening import File, not_a, opened
from .shards import load_whole

# The format's own limit.
_MAX_HEADER_BYTES = 100_000_000

safe_dtypes = {
    "BOOL": dtypes.bool,
    "BF16": dtypes.bfloat16,
    **{f"{dtype.name[0].upper()}{dtype.bitsize}": dtype for dtype in dtypes.ints},
    "F16": dtypes.float16,
    "F32": dtypes.float32,
    "F64": dtypes.float64,
    "C64": dtypes.complex64,
}
inverse_safe_dtypes = {dtype: name for name, dtype in safe_dtypes.items()}


def _header(source: Source) -> tuple[int, dict[str, Any]]:
    """Where the data starts, and what the file says of it."""
    length = int.from_bytes(source.read(0, 8), "little")
    if length > _MAX_HEADER_BYTES or not source.read(8, min(length, 64)).lstrip().startswith(b"{"):
        raise not_a("a safetensors file", source)
    if 8 + length > source.size:
        raise ValueError(f"{source.name} is truncated within its header")
    try:
        return 8 + length, json.loads(source.read(8, length))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{source.name} is not a valid safetensors file: its header is not JSON: {error}") from None


class _Entry(NamedTuple):
    begin: int
    end: int
    name: str
    shape: list[int]
    dtype: DType | Float8


def _entry(source: Source, name: str, entry: object) -> _Entry:
    invalid = f"{source.name} is not a valid safetensors file: the tensor {name}"
    match entry:
        case {"dtype": str(kind), "shape": list(shape), "data_offsets": [int(begin), int(end)]} if all(
            type(size) is int and size >= 0 for size in shape
        ):
            if (dtype := safe_dtypes.get(kind) or FLOAT8S.get(kind)) is None:
                raise TypeError(f"{source.name}: the tensor {name} has the unsupported dtype {kind}")
            if end - begin != math.prod(shape) * dtype.itemsize:
                raise ValueError(f"{invalid} has {end - begin} bytes for {kind} of shape {tuple(shape)}")
            return _Entry(begin, end, name, shape, dtype)
    raise ValueError(f"{invalid} lacks a dtype, a shape or offsets")


def _load_file(file: File, device: Devices) -> dict[str, Tensor]:
    with opened(file) as source:
        start, header = _header(source)
        entries = sorted(_entry(source, name, entry) for name, entry in header.items() if name != "__metadata__")
        invalid, covered = f"{source.name} is not a valid safetensors file", 0
        for begin, end, name, *_ in entries:
            if begin != covered:
                raise ValueError(f"{invalid}: the tensor {name} does not start where the one before it ends")
            source.check_end(f"the tensor {name}", start + end)
            covered = end
        if start + covered != source.size:
            raise ValueError(f"{invalid}: {source.size - start - covered} bytes follow its last tensor")
        # One that is read exists twice for a moment, so the largest go first.
        by_size = sorted(entries, key=lambda entry: entry.begin - entry.end)
        tensors = {
            each.name: read_tensor(source, start + each.begin, each.shape, each.dtype, device) for each in by_size
        }
        return {entry.name: tensors[entry.name] for entry in entries}


def safe_load(fn: File, device: Devices = None) -> dict[str, Tensor]:
    """The tensors by name, from a file, an index of shards or a model's folder. They keep their dtypes, but for float8,
    which becomes bfloat16. The file may change afterwards."""
    tensors: dict[str, Tensor] = load_whole(fn, lambda file: _load_file(file, device), "model.safetensors")
    return tensors


def safe_load_metadata(fn: File) -> tuple[Any, int, dict[str, Any]]:
    """The path or tensor, where the data starts, and the header, whose `__metadata__` is what `safe_save` was given."""
    with opened(fn) as source:
        return fn if isinstance(fn, Tensor) else Path(fn), *_header(source)


def safe_save(
    tensors: Mapping[str, Tensor], fn: str | os.PathLike[str], metadata: Mapping[str, Any] | None = None
) -> None:
    """Writes the tensors. Whatever happens, the path holds either its old file or the whole new one.

    The format's metadata is text, so other values are stored as JSON. A quantised weight is stored as its float32
    values, which are exact, and loads as a plain tensor.
    """
    import safetensors.numpy

    for name, tensor in tensors.items():
        if not isinstance(name, str) or name == "__metadata__" or not isinstance(tensor, Tensor):
            raise TypeError(f"safe_save: {fn} can hold tensors by name, not a {type(tensor).__name__} as {name!r}")
        if tensor.dtype not in inverse_safe_dtypes:
            raise TypeError(f"safe_save: {fn} cannot hold {name}, since the format has no {tensor.dtype.name}")
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in (metadata or {}).items()}
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    try:
        with replacing(Path(fn)) as draft:
            safetensors.numpy.save_file(arrays, draft, texts or None)
    except (OSError, safetensors.SafetensorError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise OSError(getattr(error, "errno", None), f"cannot save: {reason}", os.fspath(fn)) from error
