"""Parses a model's file, and finds the data of its tensors."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path

import numpy as np

from ..host import Array
from .standard import onnx
from .values import Damaged, has_dtype, numpy_dtype

# NumPy's limit.
_MAX_AXES = 64


def parse(contents: bytes) -> onnx.ModelProto:
    """With the model's own functions written out."""
    model = onnx.ModelProto()
    # After `onnx`, whose absence has the better message.
    from google.protobuf.message import DecodeError

    try:
        model.ParseFromString(contents)
    except DecodeError:
        raise Damaged(f"its {len(contents)} bytes do not parse, so it is truncated or in another format") from None
    if not model.graph.output or not model.opset_import:
        raise Damaged(f"its {len(contents)} bytes have no {'opset' if model.graph.output else 'graph with outputs'}")
    try:
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise Damaged(f"its functions cannot be expanded: {error}") from None


def _external_file(model: Path | None, location: str) -> Path:
    if model is None:
        raise ValueError(f"the model keeps weights in {location!r}, so load it from its path")
    if "\0" in location:
        raise Damaged(f"it keeps weights in {location!r}, which no file can be called")
    path = Path(os.path.realpath(model.parent / location))
    # A hub's cache links both the model and its data into one other folder.
    is_inside = path.is_relative_to(model.parent.resolve()) or (
        path.parent == model.resolve().parent and Path(location).name == location
    )
    if Path(location).is_absolute() or not is_inside:
        raise ValueError(f"{model} keeps weights in {location!r}, which is outside its folder")
    if not os.path.isfile(path):
        raise FileNotFoundError(f"{model} keeps weights in {location!r}, and there is no file {path}")
    return path


def _external_array(stored: onnx.TensorProto, model: Path | None) -> Array:
    entries = {entry.key: entry.value for entry in stored.external_data}
    # A field that is not UTF-8 comes as bytes.
    is_text = all(isinstance(value, str) for value in entries.values())
    has_place = is_text and all(re.fullmatch(r"\d{1,20}", entries.get(key, "0")) for key in ("offset", "length"))
    if not has_place or min(stored.dims, default=0) < 0:
        raise Damaged(f"the tensor {stored.name!r} has the shape {list(stored.dims)} at {entries}")
    path = _external_file(model, entries.get("location", ""))
    dtype, size, offset = numpy_dtype(stored.data_type), path.stat().st_size, int(entries.get("offset", 0))
    needed = math.prod(stored.dims) * dtype.itemsize
    length = int(entries.get("length", needed if has_dtype(stored.data_type) else max(size - offset, 0)))
    if offset + length > size:
        raise Damaged(f"{path} is truncated: it has {size} bytes, and {stored.name!r} ends at byte {offset + length}")
    can_map = has_dtype(stored.data_type) and dtype.kind != "b" and len(stored.dims) <= _MAX_AXES
    if can_map and length == needed > 0:
        return np.memmap(path, dtype, "r", offset, tuple(stored.dims))
    data = np.fromfile(path, np.uint8, length, offset=offset).tobytes()
    return array_of(onnx.TensorProto(name=stored.name, dims=stored.dims, data_type=stored.data_type, raw_data=data))


def _dense_array(stored: onnx.SparseTensorProto, model: Path | None) -> Array:
    """Each value has a row-major position, or a row of coordinates."""
    values, indices, shape = array_of(stored.values, model), array_of(stored.indices, model), tuple(stored.dims)
    what = f"the sparse tensor {stored.values.name!r} of shape {list(shape)}"
    if values.ndim != 1 or indices.shape not in (values.shape, (values.size, len(shape))):
        raise Damaged(f"{what} has values of shape {list(values.shape)} and indices of shape {list(indices.shape)}")
    try:
        coordinates = np.unravel_index(indices, shape or (1,)) if indices.ndim == 1 else tuple(indices.T)
        positions, dense = np.ravel_multi_index(coordinates, shape or (1,)), np.zeros(shape, values.dtype)
    except (ValueError, TypeError) as error:
        raise Damaged(f"{what} cannot be read: {error}") from None
    except MemoryError:
        raise MemoryError(
            f"{model or 'the model'} is too large for this machine, or is damaged: it has {what}"
        ) from None
    dense.put(positions, values)
    return dense


def array_of(stored: onnx.TensorProto | onnx.SparseTensorProto, model: Path | None = None) -> Array:
    """Data in another file is mapped."""
    if isinstance(stored, onnx.SparseTensorProto):
        return _dense_array(stored, model)
    if stored.data_location == onnx.TensorProto.EXTERNAL:
        return _external_array(stored, model)
    try:
        array: Array = onnx.numpy_helper.to_array(stored)
    except (ValueError, TypeError, KeyError) as error:
        raise Damaged(f"the tensor {stored.name!r} of shape {list(stored.dims)} cannot be read: {error}") from None
    if array.shape != tuple(stored.dims):
        raise Damaged(f"the tensor {stored.name!r} has the shape {list(stored.dims)}")
    if array.dtype.kind != "b":
        return array
    # Kernels rely on a bool's byte being 0 or 1. `onnx` keeps a stored number's lowest byte, whatever that is.
    numbers = array.view(np.uint8) if stored.HasField("raw_data") else np.reshape(stored.int32_data, array.shape)
    return np.asarray(numbers != 0)
