"""Device names, and the choice of a default."""

import functools
import os
import warnings
from collections.abc import Sequence
from typing import Any

from . import _native
from .helpers import DEV

__all__ = ["Device", "canonicalize_device"]

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_native.before_fork,
        after_in_parent=lambda: _native.after_fork(False),
        after_in_child=lambda: _native.after_fork(True),
    )


@functools.cache
def _best_device() -> str:
    from .webgpu.adapters import has_hardware_adapter

    try:
        if not has_hardware_adapter():
            return "CPU"
        _native.open_device("WEBGPU")
    except (ImportError, OSError, RuntimeError, MemoryError) as error:
        warnings.warn(f"the GPU cannot be used, so the default device is CPU: {error}", RuntimeWarning, stacklevel=1)
        return "CPU"
    return "WEBGPU"


@functools.lru_cache(maxsize=64)
def _resolve(setting: str) -> str:
    if not setting:
        return _best_device()
    try:
        return str(_native.canonical_device(setting))
    except ValueError as error:
        raise ValueError(f"DEV: {error}") from None


def default_device() -> str:
    return _resolve(DEV.value)


class _Opened:
    def __init__(self, device: str) -> None:
        _native.open_device(device)
        self.device = device

    def synchronize(self) -> None:
        """Waits for the work that the device has been given."""
        _native.synchronize(self.device)

    def __repr__(self) -> str:
        return f"Device[{self.device!r}]"


_opened = functools.cache(_Opened)


def canonicalize_device(device: str | Sequence[str] | None) -> Any:
    """The name or names as `Tensor.device` gives them. `None` is the default device."""
    return default_device() if device is None else _native.canonical_device(device)


class _Devices:
    """`Device.DEFAULT` is where new tensors go: the `DEV` setting, or else a working GPU, or else the CPU.
    `Device[name].synchronize()` waits for a device's work."""

    def __getitem__(self, name: str | None) -> _Opened:
        if not isinstance(name, str | None):
            raise TypeError(f"Device[...] takes one device's name, not {name!r}")
        return _opened(self.canonicalize(name))

    @property
    def default(self) -> _Opened:
        return self[None]

    @property
    def DEFAULT(self) -> str:
        return default_device()

    def canonicalize(self, device: str | None) -> str:
        """The name as `Tensor.device` gives it: `"cpu:0"` is `"CPU"`."""
        return str(canonicalize_device(device))

    def get_available_devices(self) -> list[str]:
        """The kinds of device that can hold data here."""
        from .webgpu.adapters import adapters

        return ["CPU", "WEBGPU"] if adapters() else ["CPU"]


Device = _Devices()
