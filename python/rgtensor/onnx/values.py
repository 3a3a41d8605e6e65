"""What flows along a graph's edges: tensors, sequences of them, `None`, and arrays that are known on the host."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np

from ..dtype import DType, dtypes, to_dtype, to_numpy_dtype
from ..host import Array
from ..tensor import Tensor
from .sizes import varies
from .standard import onnx

Value: TypeAlias = "Tensor | Array | list[Tensor] | None"

# The most elements that the host computes for a shape, or that a stage is keyed on.
MAX_KNOWN = 256


class Damaged(ValueError):
    """What is wrong with a model, to follow its name."""


def is_known(value: object) -> bool:
    return isinstance(value, np.ndarray)


def numpy_dtype(code: int) -> np.dtype[Any]:
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise Damaged(f"{code} is not one of ONNX's element types")
    dtype: np.dtype[Any] = onnx.helper.tensor_dtype_to_np_dtype(code)
    return dtype


@functools.cache
def holding_dtype(stored: np.dtype[Any]) -> DType | None:
    """The dtype with these values. For the types of fewer bits than ours, it is one that holds them all."""
    if stored.name in ("int2", "int4", "uint2", "uint4"):
        return dtypes.uint8 if stored.name[0] == "u" else dtypes.int8
    if stored.name.startswith(("float8_", "float6_", "float4_")):
        return dtypes.bfloat16
    return None if stored.kind in "OSUT" else to_dtype(stored)


def has_dtype(code: int) -> bool:
    """Whether tensors have this very element type."""
    held = holding_dtype(stored := numpy_dtype(code))
    return held is not None and to_numpy_dtype(held) == stored


def dtype_of(code: int) -> DType:
    if not has_dtype(code):
        raise NotImplementedError(f"tensors cannot have the type {onnx.TensorProto.DataType.Name(code).lower()}")
    return to_dtype(numpy_dtype(code))


def widened(array: Array) -> Array:
    """In one of our dtypes."""
    if (dtype := holding_dtype(array.dtype)) is None:
        raise NotImplementedError("tensors cannot hold strings")
    return array.astype(to_numpy_dtype(dtype), copy=False)


def upload(array: Array, device: str) -> Tensor:
    """A single number becomes a constant of the kernels that use it."""
    if varies(array):
        first, *rest = (Tensor(size).cast(dtypes.int64) for size in array.flat)
        return first.stack(*rest)._reshape(array.shape).to(device)
    array = widened(array)
    if array.size == 1:
        return Tensor.const(array.item(), to_dtype(array.dtype))._reshape(array.shape)
    return Tensor(array, device).detach()
