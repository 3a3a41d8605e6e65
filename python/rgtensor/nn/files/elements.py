"""The dtypes that files have, some of which tensors lack."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...dtype import DType, dtypes, to_numpy_dtype
from ...operations.arguments import Devices
from ...stored import Source
from ...tensor import Tensor

# NumPy's limit, and that of tensors, for which an empty axis counts as 1.
_MAX_AXES, _MAX_ELEMENTS = 64, 1 << 56


@dataclass(frozen=True)
class Float8:
    """`name` is that of `ml_dtypes`, and of PyTorch."""

    name: str
    itemsize = 1


FLOAT8S = {
    "F8_E4M3": Float8("float8_e4m3fn"),
    "F8_E5M2": Float8("float8_e5m2"),
    "F8_E4M3FNUZ": Float8("float8_e4m3fnuz"),
    "F8_E5M2FNUZ": Float8("float8_e5m2fnuz"),
    "F8_E8M0": Float8("float8_e8m0fnu"),
}


def rounds_activations(operation: str, activations: str) -> bool:
    """Whether quantised weights may round what they multiply."""
    if activations not in ("float32", "int8"):
        raise ValueError(f"{operation}: activations must be 'float32' or 'int8', not {activations!r}")
    return activations == "int8"


def read_tensor(source: Source, offset: int, shape: Sequence[int], dtype: DType | Float8, device: Devices) -> Tensor:
    """float8 becomes bfloat16, which holds every value of each kind."""
    if len(shape) > _MAX_AXES or math.prod(filter(None, shape)) >= _MAX_ELEMENTS:
        raise ValueError(f"{source.name} is damaged: no tensor can have the shape {tuple(shape)}")
    if isinstance(dtype, Float8):
        import ml_dtypes

        every_value = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, dtype.name)).astype(np.float32)
        codes = source.array(offset, math.prod(shape)).reshape(shape)
        tensor = Tensor(every_value.astype(to_numpy_dtype(dtypes.bfloat16))[codes], device)
    elif dtype is dtypes.bool:
        # Kernels rely on a bool's byte being 0 or 1, and a file's may be any.
        tensor = Tensor((source.array(offset, math.prod(shape)) != 0).reshape(shape), device)
    else:
        tensor = source.tensor(Tensor, offset, shape, dtype, device)
    tensor._file = source.name
    return tensor
