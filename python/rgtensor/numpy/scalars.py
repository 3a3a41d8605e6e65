"""Gives the scalars, which derive from NumPy's, what makes them this library's."""

from __future__ import annotations

from typing import Any

import numpy as np

from .arrays import PACKAGE, SCALARS, method, ndarray


def _as_array(name: str) -> Any:
    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return getattr(PACKAGE.asarray(self), name)(*arguments, **keywords)

    return call


_MEMBERS = {
    "tensor": property(lambda self: PACKAGE.asarray(self).tensor),
    "device": "CPU",
    "real": property(method("real")),
    "imag": property(method("imag")),
    "conj": ndarray.conj,
    "conjugate": ndarray.conj,
    "__array_namespace__": ndarray.__array_namespace__,
    "__repr__": lambda self: repr(np.asarray(self)[()]),
    **{name: method(name) for name in ("astype", "clip", "round", "repeat", "ravel")},
    # NumPy's own would give its arrays.
    **{name: method(name) for name in ("argsort", "cumprod", "cumsum", "nonzero", "take")},
    **{name: _as_array(name) for name in ("reshape", "flatten", "to_device", "__dlpack__", "__dlpack_device__")},
}

for _kind in SCALARS:
    for _name, _member in _MEMBERS.items():
        setattr(_kind, _name, _member)
