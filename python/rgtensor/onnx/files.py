"""Parses a model's file, and finds the data of its tensors."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from ..host import Array
from .standard import onnx
from .values import Damaged, has_dtype, numpy_dtype


def parse(contents: bytes) -> onnx.ModelProto:
    """With the model's own functions written out."""
    model = onnx.ModelProto()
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
    path = (model.parent / location).resolve()
    # A hub's cache links both the model and its data into one other folder.
    is_inside = path.is_relative_to(model.parent.resolve()) or (
        path.parent == model.resolve().parent and Path(location).name == location
    )
    if Path(location).is_absolute() or not is_inside:
        raise ValueError(f"{model} keeps weights in {location!r}, which is outside its folder")
    if not path.is_file():
        raise FileNotFoundError(f"{model} keeps weights in {location!r}, and there is no file {path}")
    return path


def _external_array(stored: onnx.TensorProto, model: Path | None) -> Array:
    entries = {entry.key: entry.value for entry in stored.external_data}
    path = _external_file(model, entries.get("location", ""))
    if not all(entries.get(key, "0").isdecimal() for key in ("offset", "length")) or min(stored.dims, default=0) < 0:
        raise Damaged(f"the tensor {stored.name!r} has the shape {list(stored.dims)} at {entries}")
    dtype, size, offset = numpy_dtype(stored.data_type), path.stat().st_size, int(entries.get("offset", 0))
    needed = math.prod(stored.dims) * dtype.itemsize
    length = int(entries.get("length", needed if has_dtype(stored.data_type) else max(size - offset, 0)))
    if offset + length > size:
        raise Damaged(f"{path} is truncated: it has {size} bytes, and {stored.name!r} ends at byte {offset + length}")
    if has_dtype(stored.data_type) and length == needed > 0:
        return np.memmap(path, dtype, "r", offset, tuple(stored.dims))
    data = np.fromfile(path, np.uint8, length, offset=offset).tobytes()
    return array_of(onnx.TensorProto(name=stored.name, dims=stored.dims, data_type=stored.data_type, raw_data=data))


def array_of(stored: onnx.TensorProto | onnx.SparseTensorProto, model: Path | None = None) -> Array:
    """Data in another file is mapped."""
    if isinstance(stored, onnx.SparseTensorProto):
        values, indices = array_of(stored.values, model), array_of(stored.indices, model)
        dense = np.zeros(tuple(stored.dims), values.dtype)
        dense.put(indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape), values)
        return dense
    if stored.data_location == onnx.TensorProto.EXTERNAL:
        return _external_array(stored, model)
    try:
        array: Array = onnx.numpy_helper.to_array(stored)
    except (ValueError, TypeError, KeyError) as error:
        raise Damaged(f"the tensor {stored.name!r} of shape {list(stored.dims)} cannot be read: {error}") from None
    if array.shape != tuple(stored.dims):
        raise Damaged(f"the tensor {stored.name!r} has the shape {list(stored.dims)}")
    return array
