"""GGUF files. The `gguf` package reads their headers."""

from __future__ import annotations

import functools
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from ... import _native
from ...dtype import dtypes
from ...operations.arguments import Devices
from ...stored import Source
from ...tensor import Tensor
from .elements import read_tensor, rounds_activations
from .opening import File, Refused, naming_faults, not_a, opened
from .safe import safe_dtypes

# With the weights in a block. ONNX models have these types too, and may not need the package for its table.
QUANTIZED = {"Q8_0": 32, "Q4_0": 32, "Q4_1": 32, "Q5_0": 32, "Q5_1": 32, "Q4_K": 256, "Q5_K": 256, "Q6_K": 256}


def _text(data: Any) -> str:
    # A vocabulary may hold parts of characters.
    return str(data, "utf-8", "surrogateescape")


@functools.cache
def _header_reader() -> Any:
    try:
        import gguf
    except ImportError as error:
        raise ImportError(f"to open GGUF files, pip install 'rgtensor[gguf]': {error}") from None
    kinds = gguf.GGUFValueType

    class Reader(gguf.GGUFReader):  # type: ignore[misc]
        """The package's own makes arrays for each token of a vocabulary, which takes seconds, and follows a damaged
        count past the end of the file. Here the last part of each field is its value."""

        def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
            if self.byte_order != "I":
                raise Refused("it is big-endian")
            if (end := int(offset) + int(count) * np.dtype(dtype).itemsize) > self.data.size:
                raise ValueError(f"it has {self.data.size} bytes, and its header describes at least {end}")
            return np.frombuffer(self.data, dtype, int(count), offset)

        def _get_field_parts(self, start: int, kind: int) -> tuple[int, list[Any], list[int], list[Any]]:
            end, value = self._value(memoryview(self.data), start, kinds(kind))
            return end - start, [[value]], [0], [kinds(kind)]

        def _value(self, data: memoryview, at: int, kind: Any) -> tuple[int, Any]:
            if kind is kinds.STRING:
                end = at + 8 + struct.unpack_from("<Q", data, at)[0]
                return end, _text(data[at + 8 : end])
            if kind is not kinds.ARRAY:
                number = self._get(at, self.gguf_scalar_to_np[kind])
                return at + number.nbytes, number.item()
            code, count = struct.unpack_from("<IQ", data, at)
            kind, at, items = kinds(code), at + 12, []
            if kind in self.gguf_scalar_to_np:
                numbers = self._get(at, self.gguf_scalar_to_np[kind], count)
                return at + numbers.nbytes, numbers.tolist()
            for _ in range(count):
                at, item = self._value(data, at, kind)
                items.append(item)
            return at, items

    return Reader


def _tensor(source: Source, stored: Any, device: Devices, rounds: bool) -> Tensor:
    kind, shape = stored.tensor_type.name, stored.shape.tolist()[::-1]
    # The two formats name plain dtypes alike.
    if kind in safe_dtypes:
        return read_tensor(source, stored.data_offset, shape, safe_dtypes[kind], device)
    if kind not in QUANTIZED:
        raise Refused(f"its tensor {stored.name} has the type {kind}, and we decode only {', '.join(QUANTIZED)}")
    blocks = read_tensor(source, stored.data_offset, stored.data.shape, dtypes.uint8, device)
    tensor = blocks._apply("dequantize", (kind, QUANTIZED[kind], shape[-1], rounds))
    tensor._file = source.name
    return tensor


def _check_places(header: Any) -> None:
    """The format has no checksum, so only this shows a wrong offset, or a shape or type that is too large."""
    end, alignment = int(header.data_offset), int(header.alignment)
    for stored in sorted(header.tensors, key=lambda each: (each.data_offset, each.n_bytes)):
        if stored.data_offset < end or stored.data_offset % alignment:
            raise ValueError(f"the tensor {stored.name} is not aligned, or starts within what is before it")
        end = stored.data_offset + stored.n_bytes


def _load_file(path: Path, name: str, device: Devices, rounds: bool) -> tuple[dict[str, Any], dict[str, Tensor]]:
    reader_class = _header_reader()
    with opened(path) as source:
        source.name = name
        if source.read(0, 4) != b"GGUF":
            raise not_a("a GGUF file", source)
        with naming_faults(source, "its header"):
            _check_places(header := reader_class(path))
            settings = {key: field.parts[-1][0] for key, field in header.fields.items() if not key.startswith("GGUF.")}
            return settings, {stored.name: _tensor(source, stored, device, rounds) for stored in header.tensors}


def _add_other_parts(
    name: str, settings: dict[str, Any], tensors: dict[str, Tensor], device: Devices, rounds: bool
) -> None:
    count, first = settings.get("split.count", 1), re.fullmatch(r"(.*)-00001-of-(\d{5})\.gguf", name)
    if type(count) is not int or (first and max(count, 1) != int(first[2])):
        raise ValueError(f"{name} is damaged or renamed: its split.count is {count!r}")
    if count <= 1:
        return
    if not first:
        raise ValueError(f"{name} is one of {count} parts: open the one that ends in -00001-of-{count:05}.gguf")
    for number in range(2, count + 1):
        part = f"{first[1]}-{number:05}-of-{count:05}.gguf"
        more = _load_file(Path(part), part, device, rounds)[1]
        if repeated := more.keys() & tensors.keys():
            raise ValueError(f"{part} has the tensor {min(repeated)}, and so does an earlier part")
        tensors |= more
    if (expected := settings.get("split.tensors.count", len(tensors))) != len(tensors):
        raise ValueError(f"{name} and its other parts have {len(tensors)} of {expected!r} tensors")


def gguf_load(
    fn: File, device: Devices = None, activations: str = "float32"
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A GGUF file's settings and its tensors, by name. A quantised tensor reads as float32, and stays in the file's
    bytes. `activations` is as in `nn.quantize`. A model that is split among files is opened by the first."""
    rounds, device = rounds_activations("gguf_load", activations), _native.canonical_device(device)
    if isinstance(fn, Tensor):
        import tempfile

        # The package reads only files.
        with opened(fn) as source, tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "bytes.gguf")).write_bytes(fn.data())
            name, (settings, tensors) = source.name, _load_file(path, source.name, device, rounds)
    else:
        name, (settings, tensors) = str(fn), _load_file(Path(fn), str(fn), device, rounds)
    _add_other_parts(name, settings, tensors, device, rounds)
    return settings, tensors
