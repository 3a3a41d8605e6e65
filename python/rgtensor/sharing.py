"""Host memory that a tensor shares with another library. NumPy speaks DLPack on its behalf."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from . import _native
from .dtype import to_dtype, to_numpy_dtype
from .host import Array, as_bytes
from .operations import Operations

T = TypeVar("T", bound=Operations)

_DLPACK_CPU, _DLPACK_WEBGPU = (1, 0), 15
# The CPU, CUDA's and ROCm's pinned memory, and CUDA's managed memory.
_DLPACK_HOST_KINDS = (1, 3, 11, 13)


def dlpack_device(tensor: Operations) -> tuple[int, int]:
    if isinstance(tensor.device, tuple):
        raise BufferError(f"a tensor that is sharded over {tensor.device} has no one memory: move it with to()")
    kind, _, number = tensor._evaluation_device().partition(":") if tensor.device else ("CPU", "", "")
    if kind == "NULL":
        raise BufferError("a tensor on NULL has no data to share")
    return _DLPACK_CPU if kind == "CPU" else (_DLPACK_WEBGPU, int(number or 0))


def is_on_host(foreign: Any) -> bool:
    return foreign.__dlpack_device__()[0] in _DLPACK_HOST_KINDS


def lent(tensor: Operations) -> Array | None:
    """An array over the tensor's own memory, unless that is on a GPU or has no strides."""
    if dlpack_device(tensor) != _DLPACK_CPU or (loan := _native.lend(tensor)) is None:
        return None
    memory, offset, strides = loan
    elements = np.asarray(memory).view(to_numpy_dtype(tensor.dtype))
    return as_strided(elements[offset:], tensor.shape, [stride * elements.itemsize for stride in strides])


def _can_share(array: Array, max_version: Any) -> bool:
    # PyTorch aborts on a negative stride, and a repeated element must not be written.
    if array.size and any(stride <= 0 and size > 1 for stride, size in zip(array.strides, array.shape)):
        return False
    # Before version 1, DLPack cannot say that memory is read-only.
    return bool(array.flags.writeable or (max_version is not None and max_version[0] >= 1))


def to_dlpack(tensor: Operations, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    if tuple(dl_device or dlpack_device(tensor)) != _DLPACK_CPU:
        wanted = f"device {tuple(dl_device)} was asked for" if dl_device else f"the tensor is on {tensor.device}"
        raise BufferError(f"DLPack shares only host memory, and {wanted}: use to('CPU')")
    array = None if copy else lent(tensor)
    if array is not None and _can_share(array, max_version):
        return array.squeeze().reshape(array.shape).__dlpack__(stream=stream, max_version=max_version)
    if copy is False:
        raise BufferError(f"{tensor!r} can be exported only as a copy")
    # NumPy marks the export as a copy only if it makes one itself.
    return tensor.numpy().__dlpack__(stream=stream, max_version=max_version, copy=True)


def borrowed(kind: type[T], array: Array) -> T | None:
    """A tensor over the array's own memory, unless its elements are unaligned, byte-swapped or repeated."""
    steps = [stride / array.itemsize if size > 1 else 1 for stride, size in zip(array.strides, array.shape)]
    if not (array.flags.aligned and array.dtype.isnative and all(step and step % 1 == 0 for step in steps)):
        return None
    if array.flags.c_contiguous:
        return _native.borrow(kind, as_bytes(array), to_dtype(array.dtype)).reshape(array.shape)
    reaches = [int(step) * (size - 1) for step, size in zip(steps, array.shape)]
    lowest = array[tuple(slice(-1, None) if step < 0 else slice(1) for step in steps)]
    span = as_strided(lowest, [1 + sum(map(abs, reaches))], [array.itemsize])
    elements = _native.borrow(kind, as_bytes(span), to_dtype(array.dtype))
    return elements.as_strided(array.shape, [int(step) for step in steps], -sum(min(reach, 0) for reach in reaches))
