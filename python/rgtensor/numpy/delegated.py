"""Files, printing and iterators, which are not particular to this library. Each is one call to NumPy."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _native
from .arrays import exported
from .creation import asarray


def imported(value: Any) -> Any:
    """NumPy's arrays of numbers become ours. Any other result stays as it is."""
    if type(value) is np.ndarray:
        if (small := _native.array_from(value, None)) is not None:
            return small
        return asarray(value) if value.dtype.kind in "biufc" and value.dtype.char not in "gG" else value
    return type(value)(map(imported, value)) if type(value) in (tuple, list) else value


def delegate(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        given = {key: exported(value) for key, value in keywords.items()}
        return imported(function(*map(exported, arguments), **given))

    call.__name__ = call.__qualname__ = name.rpartition(".")[2]
    call.__doc__ = f"One call to `numpy.{name}`."
    return call


def _named(name: str) -> Callable[..., Any]:
    return delegate(getattr(np, name), name)


save, savez, savez_compressed, savetxt = map(_named, ["save", "savez", "savez_compressed", "savetxt"])
loadtxt, genfromtxt, fromfile, fromstring = map(_named, ["loadtxt", "genfromtxt", "fromfile", "fromstring"])
frombuffer, fromiter, array2string = map(_named, ["frombuffer", "fromiter", "array2string"])
array_repr, array_str, einsum_path = map(_named, ["array_repr", "array_str", "einsum_path"])
min_scalar_type = _named("min_scalar_type")


class _Archive(np.lib.npyio.NpzFile):  # type: ignore[type-arg,misc,unused-ignore]
    def __getitem__(self, key: str) -> Any:
        return imported(super().__getitem__(key))


def load(*arguments: Any, **keywords: Any) -> Any:
    """One call to `numpy.load`. An archive's arrays become ours as they are read, and a mapped file stays NumPy's."""
    loaded = np.load(*arguments, **keywords)
    if isinstance(loaded, np.lib.npyio.NpzFile):
        loaded.__class__ = _Archive
    return imported(loaded)


def _warn_if_trapping(settings: dict[str, Any]) -> None:
    if trapped := [str(action) for action in settings.values() if action in ("raise", "call")]:
        message = f"rgtensor.numpy gives NaN and infinities silently, so {trapped[0]!r} applies only to NumPy's arrays"
        warnings.warn(message, RuntimeWarning, stacklevel=3)


class errstate(np.errstate):  # type: ignore[misc,unused-ignore]
    """NumPy's. No operation here warns of an invalid value or an overflow, and none can be made to raise."""

    def __init__(self, **settings: Any) -> None:
        _warn_if_trapping(settings)
        super().__init__(**settings)


def seterr(all: Any = None, **settings: Any) -> Any:
    """One call to `numpy.seterr`: see `errstate`."""
    _warn_if_trapping({"all": all, **settings})
    return np.seterr(all, **settings)
