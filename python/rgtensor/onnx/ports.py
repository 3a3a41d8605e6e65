"""A model's inputs and outputs as it declares them, and the checks of what it is given."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..dtype import DType
from ..running import as_tensor
from ..tensor import Tensor
from .reading import Reader
from .standard import onnx
from .values import dtype_of, has_dtype


@dataclass(frozen=True)
class Port:
    """An input or an output. A size that may vary is a name, or `None`."""

    shape: tuple[int | str | None, ...] | None
    dtype: DType | None
    is_optional: bool = False
    is_sequence: bool = False


def port_of(declared: onnx.TypeProto, reader: Reader) -> Port:
    if is_optional := declared.HasField("optional_type"):
        declared = declared.optional_type.elem_type
    if is_sequence := declared.HasField("sequence_type"):
        declared = declared.sequence_type.elem_type
    tensor, form = declared.tensor_type, declared.WhichOneof("value")
    if form not in (None, "tensor_type") or (tensor.elem_type and not has_dtype(tensor.elem_type)):
        name = onnx.TensorProto.DataType.Name(tensor.elem_type).lower() if tensor.elem_type else form
        reader.unsupported[f"inputs or outputs of {name}"] += 1
        return Port(None, None)
    shape = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param or None
        for size in tensor.shape.dim
    )
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    return Port(shape if tensor.HasField("shape") else None, dtype, is_optional, is_sequence)


def _checked_tensor(what: str, value: Any, port: Port, device: str) -> Tensor:
    try:
        tensor = as_tensor(value, port.dtype, device)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{what} cannot be a tensor: {error}") from None
    if port.dtype is not None and port.dtype is not tensor.dtype:
        raise TypeError(f"{what} must have the dtype {port.dtype.name}, not {tensor.dtype.name}")
    if port.shape is not None and not port.is_sequence:
        sizes = zip(port.shape, tensor.shape)
        if len(port.shape) != tensor.ndim or any(type(own) is int and own != size for own, size in sizes):
            raise ValueError(f"{what} must have the shape {port.shape}, not {tensor.shape}")
    return tensor


def checked(what: str, value: Any, port: Port, device: str) -> Tensor | list[Tensor] | None:
    if value is None and port.is_optional:
        return None
    if not port.is_sequence:
        return _checked_tensor(what, value, port, device)
    if not isinstance(value, Sequence):
        raise TypeError(f"{what} must be a list of arrays, not {type(value).__name__}")
    return [_checked_tensor(what, each, port, device) for each in value]


def disagreements(ports: Mapping[str, Port], values: Mapping[str, Any]) -> list[str]:
    """Sizes of one name that differ. Exporters reuse names freely, so these only help to explain a failure."""
    sizes = collections.defaultdict[str, dict[int, str]](dict)
    for name, port in ports.items():
        for label, size in zip(port.shape or (), getattr(values[name], "shape", ())):
            if isinstance(label, str):
                sizes[label].setdefault(size, f"{size} in {name!r}")
    return [f"{label} is {' and '.join(found.values())}" for label, found in sizes.items() if len(found) > 1]
