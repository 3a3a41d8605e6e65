"""The files of `torch.save`: a pickle whose tensors are views of storages, laid out in one of three ways."""

from __future__ import annotations

import collections
import io
import math
import struct
from collections.abc import Callable, Iterator
from typing import Any

from ... import _native
from ...dtype import DType, dtypes, to_numpy_dtype
from ...operations.arguments import Devices
from ...stored import Source
from ...tensor import Tensor
from . import archives
from .archives import Member
from .elements import FLOAT8S, Float8, read_tensor
from .opening import File, Refused, foreign_kind, naming_faults, not_a, opened
from .pickles import Builder, Note, name_of, read_notes
from .shards import load_whole

_KINDS: tuple[DType | Float8, ...] = (*dtypes.all, *FLOAT8S.values())
_DTYPES = {f"torch.{each.name}": each for each in _KINDS}
_STORAGES = {
    "Bool": dtypes.bool,
    "Byte": dtypes.uint8,
    "Untyped": dtypes.uint8,
    "Char": dtypes.int8,
    "Short": dtypes.int16,
    "Int": dtypes.int32,
    "Long": dtypes.int64,
    "Half": dtypes.float16,
    "BFloat16": dtypes.bfloat16,
    "Float": dtypes.float32,
    "Double": dtypes.float64,
    "ComplexFloat": dtypes.complex64,
    "ComplexDouble": dtypes.complex128,
}
_PICKLE = "its description of the tensors"
_UNSUPPORTED = {
    "torch._utils._rebuild_sparse_tensor": "a sparse tensor: save its to_dense()",
    "torch._utils._rebuild_qtensor": "a quantised tensor: save its dequantize()",
    "torch._utils._rebuild_nested_tensor": "a nested tensor: save its unbind()",
    "torch._utils._rebuild_meta_tensor_no_storage": "a tensor of the meta device, which has no data",
}


def _storage_dtype(kind: object) -> DType:
    name = str(name_of(kind))
    if (dtype := _STORAGES.get(name.rpartition(".")[2].removesuffix("Storage"))) is None:
        raise Refused(f"it has data of the unsupported type {name}")
    return dtype


def _is_row_major(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    return all(size == 1 or strides[axis] == math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape))


class _Tensors:
    """Makes values of the notes that are PyTorch's own."""

    def __init__(
        self, storage_of: Callable[[Any], Member | None], device: Devices, is_big_endian: bool = False
    ) -> None:
        self.storage_of, self.device, self.is_big_endian = storage_of, device, is_big_endian
        self.made: dict[Any, Tensor] = {}

    def __call__(self, note: Any, build: Builder) -> Any:
        if not isinstance(note, Note):
            return dtype if isinstance(dtype := _DTYPES.get(str(name_of(note))), DType) else NotImplemented
        match note.name.removeprefix("torch._utils._rebuild_"), note.args:
            case "tensor", [storage, offset, shape, strides]:
                return self.view(storage, None, offset, shape, strides, {})
            case "tensor_v2", [storage, offset, shape, strides, _, _, *flags]:
                return self.view(storage, None, offset, shape, strides, *flags or [{}])
            case "tensor_v3", [storage, offset, shape, strides, _, _, kind, *flags]:
                if (dtype := _DTYPES.get(str(name_of(kind)))) is None:
                    raise Refused(f"it has a tensor of the unsupported dtype {name_of(kind)}")
                return self.view(storage, dtype, offset, shape, strides, *flags or [{}])
            case ("parameter" | "parameter_with_state" | "device_tensor_from_cpu_tensor", [data, *_]):
                return build(data)
            case "torch.nn.parameter.Parameter", arguments:
                return build((arguments or note.state)[0])
            case "torch._tensor._rebuild_from_type_v2", [type() as rebuild, _, tuple(arguments), _]:
                return build(rebuild(*arguments))
            case "torch.Size", [sizes]:
                return tuple(sizes)
            case "torch.device", parts:
                return ":".join(map(str, parts))
            case Note.name, [["storage", _, _, _, int(count), *_]]:
                return self.view(note, None, 0, (count,), (1,), {})
        if note.name in _UNSUPPORTED:
            raise Refused(f"it has {_UNSUPPORTED[note.name]}")
        return collections.OrderedDict(_module_state(note, build)) if _is_module(note) else NotImplemented

    def view(self, storage: Note, dtype: Any, offset: int, shape: Any, strides: Any, flags: Any) -> Tensor:
        """Equal views, as tied weights are, give one tensor."""
        _, kind, key, _, count, *part = storage.args[0]
        if (member := self.storage_of(key)) is None:
            raise ValueError(f"the storage {key} is missing")
        stored = _storage_dtype(kind)
        if type(count) is not int or count * stored.itemsize != member.size:
            raise ValueError(f"the storage {key} has {member.size} bytes for {count} elements of {stored.name}")
        dtype = dtype or stored
        # Storages could once be parts of others.
        offset += part[0][1] if part and part[0] else 0
        if len(shape) != len(strides) or not all(type(n) is int and n >= 0 for n in (offset, *shape, *strides)):
            raise ValueError(f"a tensor has the shape {shape} and the strides {strides}")
        span = 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
        if span and (offset + span) * dtype.itemsize > member.size:
            raise ValueError(f"a tensor of shape {tuple(shape)} reaches past the {member.size} bytes of its storage")
        negates, conjugates = bool((flags or {}).get("neg")), bool((flags or {}).get("conj"))
        identity = (key, dtype, offset, tuple(shape), tuple(strides), negates, conjugates)
        if identity not in self.made or not span:
            start = member.offset + offset * dtype.itemsize if span else 0
            if not span or _is_row_major(shape, strides):
                tensor = self.elements(member.source, start, shape, dtype)
            else:
                tensor = self.elements(member.source, start, [span], dtype).as_strided(shape, strides).clone()
            tensor = (-tensor).clone() if negates else tensor
            self.made[identity] = tensor.conj().clone() if conjugates else tensor
            self.made[identity]._file = member.source.name
        return self.made[identity]

    def elements(self, source: Source, start: int, shape: Any, dtype: DType | Float8) -> Tensor:
        if self.is_big_endian and isinstance(dtype, DType) and dtype.itemsize > 1:
            stored = source.array(start, math.prod(shape) * dtype.itemsize).view(to_numpy_dtype(dtype))
            return Tensor(stored.byteswap().reshape(shape), self.device)
        return read_tensor(source, start, shape, dtype, self.device)


def _is_module(note: object) -> bool:
    return isinstance(note, Note) and isinstance(note.state, dict) and {"_parameters", "_modules"} <= note.state.keys()


def _module_state(module: Note, build: Builder) -> Iterator[tuple[str, Tensor]]:
    """What its `state_dict()` would give."""
    transient = build(module.state.get("_non_persistent_buffers_set", ()))
    for table in ("_parameters", "_buffers"):
        own = build(module.state.get(table, {}))
        yield from ((name, tensor) for name, tensor in own.items() if tensor is not None and name not in transient)
    for prefix, inner in build(module.state["_modules"]).items():
        yield from ((f"{prefix}.{name}", tensor) for name, tensor in (inner or {}).items())


def _stream(member: Member) -> io.BytesIO:
    return io.BytesIO(member.source.read(member.offset, member.size))


def _from_zip(source: Source, device: Devices) -> Any:
    with archives.zip_archive(source) as archive, naming_faults(source, _PICKLE):
        names = dict.fromkeys(archive.namelist())
        main = min((name for name in names if name.rpartition("/")[2] == "data.pkl"), key=len, default=None)
        if main is None:
            raise ValueError(f"{source.name} is not a PyTorch file. It is a zip archive without data.pkl")
        folder = main.removesuffix("data.pkl")
        if f"{folder}constants.pkl" in names:
            raise Refused("it is a TorchScript program: save its state_dict()")

        def member(name: str, checks_crc: bool = False) -> Member:
            info = archive.getinfo(folder + name)
            # PyTorch can be told to leave its sums at 0.
            return archives.zip_member(source, archive, info, checks_crc and info.CRC != 0)

        def storage(key: object) -> Member | None:
            return member(f"data/{key}") if f"{folder}data/{key}" in names else None

        is_big_endian = f"{folder}byteorder" in names and _stream(member("byteorder")).read() == b"big"
        notes = read_notes(_stream(member("data.pkl", checks_crc=True)))
        return Builder(_Tensors(storage, device, is_big_endian))(notes)


def _next_storage(source: Source, offset: int, kind: object, key: object) -> Member:
    """Its count of elements comes first."""
    size = int.from_bytes(source.read(offset, 8), "little") * _storage_dtype(kind).itemsize
    source.check_end(f"the storage {key}", offset + 8 + size)
    return Member(source, offset + 8, size)


def _from_pickles(source: Source, device: Devices) -> Any:
    """Before PyTorch 1.6: a mark, a version, facts of the machine, the object and a list of keys, and then the data."""
    source.stream.seek(0)
    kinds: dict[Any, object] = {}
    *_, notes, keys = (read_notes(source.stream, kinds) for _ in range(5))
    storages, offset = {}, source.stream.tell()
    for key in keys:
        if key not in kinds:
            raise ValueError(f"it lists the storage {key}, which no tensor has")
        storage = storages[key] = _next_storage(source, offset, kinds[key], key)
        offset = storage.offset + storage.size
    return Builder(_Tensors(storages.get, device))(notes)


def _from_tar(source: Source, device: Devices) -> Any:
    """The first format, which some of torchvision's weights have: lists of storages and of tensors, and the object."""
    with archives.tar_members(source) as members, naming_faults(source, _PICKLE):
        if not {"storages", "tensors", "pickle"} <= members.keys():
            raise not_a("a PyTorch file", source)
        storages, references = {}, {}
        tensors: dict[str, Any] = {}
        source.stream.seek(members["storages"].offset)
        for _ in range(read_notes(source.stream)):
            key, _, kind = read_notes(source.stream)
            storage = storages[key] = _next_storage(source, source.stream.tell(), kind, key)
            references[key] = Note(("storage", kind, key, "cpu", storage.size // _storage_dtype(kind).itemsize))
            source.stream.seek(storage.offset + storage.size)
        for key, whole, start, count in read_notes(source.stream):
            references[key] = Note((*references[whole].args[0], (key, start, count)))
        listed = _stream(members["tensors"])
        for _ in range(read_notes(listed)):
            key, storage_key, _ = read_notes(listed)
            (rank,) = struct.unpack("<i4x", listed.read(8))
            *numbers, offset = struct.unpack(f"<{2 * rank + 1}q", listed.read(16 * rank + 8))
            tensors[str(key)] = (references[storage_key], None, offset, numbers[:rank], numbers[rank:], {})
        maker = _Tensors(storages.get, device)

        def special(note: Any, build: Builder) -> Any:
            return maker.view(*tensors[str(note.args[0])]) if type(note) is Note else maker(note, build)

        return Builder(special)(read_notes(_stream(members["pickle"])))


def _load_file(file: File, device: Devices) -> Any:
    with opened(file) as source:
        if archives.is_zip(source):
            return _from_zip(source, device)
        if archives.is_tar(source):
            return _from_tar(source, device)
        if "PyTorch" in (foreign_kind(source) or ""):
            with naming_faults(source, _PICKLE):
                return _from_pickles(source, device)
        raise not_a("a PyTorch file", source)


def torch_load(t: File, device: Devices = None) -> Any:
    """What `torch.save` stored, from a file, an index of shards or a model's folder. It needs no PyTorch, and runs
    no code from the file.

    A module becomes its state dict, and an instance of any other unknown class an object with its stored attributes.
    """
    device = _native.canonical_device(device)
    return load_whole(t, lambda file: _load_file(file, device), "pytorch_model.bin")
