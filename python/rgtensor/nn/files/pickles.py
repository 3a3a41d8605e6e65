"""Reads a pickle without running it. Whatever it would import is a new class, whose instances only take notes."""

from __future__ import annotations

import collections
import datetime
import pathlib
import pickle
import re
from collections.abc import Callable
from typing import IO, Any, ClassVar

import numpy as np

from .opening import Refused

# What protocol 2 calls these.
_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg", "numpy.core": "numpy._core"}
_PIECE_BYTES = 1 << 20


class Note:
    """What a pickle would have done with the global of this name."""

    name: ClassVar[str] = "a persistent id"
    args: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]
    appended: list[Any]
    is_call: bool

    def __new__(cls, *args: Any, **_: Any) -> Note:
        note = super().__new__(cls)
        note.args, note.state, note.items, note.appended, note.is_call = args, None, {}, [], False
        return note

    def __init__(self, *_: Any) -> None:
        self.is_call = True

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def extend(self, values: list[Any]) -> None:
        self.appended += values

    def append(self, value: Any) -> None:
        self.appended.append(value)


def name_of(kind: object) -> str | None:
    """The name of a global that a pickle holds without calling it."""
    return kind.name if isinstance(kind, type) and issubclass(kind, Note) else None


class _Pieces:
    """A file that gives a damaged length only the memory of the bytes that are there."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.readline = stream, stream.readline

    def read(self, count: int) -> bytes:
        data = self._stream.read(min(count, _PIECE_BYTES))
        if len(data) == count:
            return data
        pieces = [data]
        while (count := count - len(pieces[-1])) and pieces[-1]:
            pieces.append(self._stream.read(min(count, _PIECE_BYTES)))
        if count:
            raise ValueError("a pickle in it ends early")
        return b"".join(pieces)


def _load_bytearray(reader: Any) -> None:
    """Python's own fills the whole length with zeros before it reads."""
    reader.append(bytearray(reader.read(int.from_bytes(reader.read(8), "little"))))


# The faster one, in C, lets one damaged number allocate gigabytes.
class _Reader(pickle._Unpickler):
    dispatch = pickle._Unpickler.dispatch | {pickle.BYTEARRAY8[0]: _load_bytearray}

    def __init__(self, stream: IO[bytes], storage_kinds: dict[Any, object]) -> None:
        super().__init__(_Pieces(stream), encoding="latin-1")
        self.storage_kinds = storage_kinds

    def find_class(self, module: str, name: str) -> type:
        module = re.sub(r"^(__builtin__|copy_reg|numpy\.core)\b", lambda old: _OLD_MODULES[old[0]], module)
        return type("Note", (Note,), {"name": f"{module}.{name}"})

    def persistent_load(self, pid: Any) -> Any:
        match pid:
            case ["storage", kind, key, *_]:
                self.storage_kinds[key] = kind
            # Old files keep each module's source beside its class.
            case ["module", type() as kind, *_] | [type() as kind, *_]:
                return kind
        return Note(pid)

    def get_extension(self, code: int) -> None:
        raise Refused("it uses copyreg's extension codes")


def read_notes(stream: IO[bytes], storage_kinds: dict[Any, object] | None = None) -> Any:
    """Plain data, with a `Note` for all else. `storage_kinds` gains the class of each storage named, by its key."""
    return _Reader(stream, {} if storage_kinds is None else storage_kinds).load()


class Unloaded:
    """Stands for a class that a file names, or an instance of one. An instance's stored attributes can be read."""

    def __init__(self, kind: str, args: Any = (), state: Any = None) -> None:
        self.__dict__.update(state if isinstance(state, dict) else {} if state is None else {"state": state})
        self._kind, self._args = kind, args

    def __repr__(self) -> str:
        return f"<Unloaded {self._kind}>"


def _numpy_dtype(note: Any) -> np.dtype[Any]:
    match note:
        case Note(name="numpy.dtype", args=[str(code), *_], state=[_, str(order), *_]) if re.fullmatch(
            r"[biufcSU]\d+", code
        ):
            return np.dtype(code).newbyteorder(order)  # type: ignore[arg-type]
    raise Refused("it has a NumPy array of objects or records")


class Builder:
    """Makes values of notes: Python's containers, NumPy's arrays, and whatever `special` does not decline."""

    def __init__(self, special: Callable[[Any, Builder], Any]) -> None:
        self._special = special
        # With each source, so that its id is not used again.
        self._built: dict[int, tuple[Any, Any]] = {}

    def __call__(self, source: Any) -> Any:
        if isinstance(source, str | bytes | int | float | None):
            return source
        if id(source) not in self._built:
            self._built[id(source)] = source, Unloaded("reference to what contains it")
            special = self._special(source, self)
            self._built[id(source)] = source, self._ordinary(source) if special is NotImplemented else special
        return self._built[id(source)][1]

    def _ordinary(self, source: Any) -> Any:
        if isinstance(source, dict):
            return {self(key): self(value) for key, value in source.items()}
        if isinstance(source, list | tuple | set | frozenset):
            return type(source)(map(self, source))
        if name := name_of(source):
            return Unloaded(name)
        return self._from_note(source) if isinstance(source, Note) else source

    def _array(self, data: Any, dtype: Any, shape: Any, order: Any) -> Any:
        data = data.encode("latin-1") if isinstance(data, str) else self(data)
        return np.frombuffer(data, _numpy_dtype(dtype)).reshape(shape, order=order).copy()

    def _from_note(self, note: Note) -> Any:
        match note.name, note.args:
            case "collections.OrderedDict" | "builtins.dict", [] | [list()]:
                pairs = [*(note.args[0] if note.args else ()), *note.items.items()]
                return collections.OrderedDict((self(key), self(value)) for key, value in pairs)
            case "collections.Counter", [dict(counts)]:
                return collections.Counter(self(counts))
            case "collections.defaultdict", _:
                return self(note.items)
            case "collections.deque", [] | [[], int()]:
                return collections.deque(self(note.appended), *note.args[1:])
            case "builtins.set" | "builtins.frozenset" as name, [list(items)]:
                return (set if name == "builtins.set" else frozenset)(self(items))
            case "builtins.complex", [float(real), float(imaginary)]:
                return complex(real, imaginary)
            case "builtins.range" | "builtins.xrange", [int(), int(), int()]:
                return range(*note.args)
            case "builtins.slice", [_, _, _]:
                return slice(*self(note.args))
            case "_codecs.encode", [str(text), "latin1"]:
                return text.encode("latin-1")
            case "builtins.bytes", []:
                return b""
            case "builtins.bytearray", [] | [bytes() | Note()]:
                return bytearray(b"".join(self(note.args)))
            case "builtins.getattr", [_, str(name)]:
                return Unloaded(f"attribute {name}")
            case "argparse.Namespace", []:
                import argparse

                return argparse.Namespace(**self(note.state or {}))
            case "datetime.datetime" | "datetime.date" as name, [bytes() | Note() as packed]:
                return (datetime.date if name == "datetime.date" else datetime.datetime)(self(packed))  # type: ignore[call-arg]
            case str(name), parts if name.startswith("pathlib.") and all(isinstance(part, str) for part in parts):
                return pathlib.PureWindowsPath(*parts) if "Windows" in name else pathlib.Path(*parts)
            case "numpy.dtype", _:
                return _numpy_dtype(note)
            case "numpy._core.multiarray.scalar", [dtype, data]:
                return self._array(data, dtype, (), "C")[()]
            case "numpy._core.multiarray._reconstruct", _:
                _, shape, dtype, is_fortran, data = note.state
                return self._array(data, dtype, shape, "F" if is_fortran else "C")
            case "numpy._core.numeric._frombuffer", [data, dtype, shape, order]:
                return self._array(data, dtype, shape, order)
        return self._unknown(note)

    def _unknown(self, note: Note) -> Any:
        name = name_of(note.args[0]) if note.name == "copyreg._reconstructor" else note.name
        # An instance is data that lacks its class. A function's result cannot be known without running it.
        is_function = note.is_call and not str(name).rpartition(".")[2].lstrip("_")[:1].isupper()
        if is_function and not str(name).startswith(("datetime.", "functools.partial", "numpy.random.")):
            raise Refused(f"loading it would call {name}, and no code from a file is run")
        if note.items or note.appended:
            return self(note.items or note.appended)
        # This is how a named tuple is stored.
        if note.args and note.state is None and not note.is_call:
            return self(note.args)
        return Unloaded(str(name), self(note.args), self(note.state))
