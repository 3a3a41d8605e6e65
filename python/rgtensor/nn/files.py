"""Tensors in safetensors files."""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from ..dtype import dtypes, to_numpy_dtype
from ..operations.arguments import Devices
from ..tensor import Tensor

_FilePath = str | os.PathLike[str]
# The format's own limit.
_MAX_HEADER_BYTES = 100_000_000


def _header(path: _FilePath) -> tuple[int, dict[str, Any]]:
    """Where the data starts, and what the file says of it."""
    with open(path, "rb") as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            header = json.loads(file.read(min(length, _MAX_HEADER_BYTES)))
        except ValueError:
            header = None
    if not isinstance(header, dict):
        raise ValueError(f"{path} is not a safetensors file, or is truncated within its header")
    return 8 + length, header


def _diagnosis(path: _FilePath, error: Exception) -> str:
    (start, header), size = _header(path), os.path.getsize(path)
    match sorted(_ends_past(header, size - start)):
        case [(end, name), *_]:
            return f"{path} is truncated: it has {size} bytes, and the tensor {name} ends at byte {start + end}"
    return f"{path} is not a valid safetensors file: {error}"


def _ends_past(header: dict[str, Any], available: int) -> list[tuple[int, str]]:
    found = []
    for name, entry in header.items():
        match entry:
            case {"data_offsets": [_, int(end)]} if end > available:
                found.append((end, name))
    return found


def safe_load(fn: _FilePath, device: Devices = None) -> dict[str, Tensor]:
    """The file's tensors by name, in their own dtypes. They are read now, so the file may change afterwards."""
    header, tensors = _header(fn)[1], {}
    # The library asks NumPy for this dtype by name, which NumPy knows only once it has been registered.
    to_numpy_dtype(dtypes.bfloat16)
    try:
        # A mapped file would count towards the process's memory beside the tensors read from it.
        with safetensors.safe_open(fn, "numpy", backend="pread") as file:
            spans = {name: header[name]["data_offsets"] for name in file.offset_keys()}
            # Each exists twice for a moment, so the largest go first.
            for name in sorted(spans, key=lambda name: spans[name][0] - spans[name][1]):
                try:
                    tensors[name] = Tensor(file.get_tensor(name), device)
                except (TypeError, AttributeError) as error:
                    raise TypeError(
                        f"{fn}: the tensor {name} has the unsupported dtype {header[name]['dtype']}"
                    ) from error
                tensors[name]._file = os.fspath(fn)
    except safetensors.SafetensorError as error:
        raise ValueError(_diagnosis(fn, error)) from None
    return {name: tensors[name] for name in spans}


def safe_load_metadata(fn: _FilePath) -> tuple[Path, int, dict[str, Any]]:
    """The path, where the data starts, and the header, whose `__metadata__` is what `safe_save` was given."""
    return Path(fn), *_header(fn)


def safe_save(tensors: Mapping[str, Tensor], fn: _FilePath, metadata: Mapping[str, Any] | None = None) -> None:
    """Writes the tensors. Whatever happens, the path holds either its old file or the whole new one.

    The format's metadata is text, so other values are stored as JSON.
    """
    for name, tensor in tensors.items():
        if not isinstance(name, str) or name == "__metadata__" or not isinstance(tensor, Tensor):
            raise TypeError(f"safe_save: {fn} can hold tensors by name, not a {type(tensor).__name__} as {name!r}")
        if tensor.dtype.name == "complex128":
            raise TypeError(f"safe_save: {fn} cannot hold {name}, since the format has no complex128")
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in (metadata or {}).items()}
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    path = Path(fn).resolve()
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        partial.touch(exist_ok=False)
        mode = (path if path.exists() else partial).stat().st_mode
        safetensors.numpy.save_file(arrays, partial, texts or None)
        with open(partial, "r+b") as file:
            os.fsync(file.fileno())
        partial.chmod(mode)
        partial.replace(path)
    except (OSError, safetensors.SafetensorError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise OSError(getattr(error, "errno", None), f"cannot save: {reason}", os.fspath(fn)) from error
    finally:
        partial.unlink(missing_ok=True)
