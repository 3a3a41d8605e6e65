"""Takes tensors from PyTorch and gives them back. On the CPU they share memory, through DLPack."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

from .. import sharing
from ..dtype import dtypes, to_numpy_dtype
from ..host import Array
from ..tensor import Tensor

# The elements of a weight that are compared, to notice writes that PyTorch does not count.
_SAMPLED = 256


def axis_order(x: torch.Tensor, only_if_dense: bool = False) -> Any:
    """From the longest stride to the shortest. `None` if it must be dense, and has gaps or repeats."""
    sizes, strides = (
        [each if type(each) is int else optimization_hint(each, 2) for each in numbers]
        for numbers in (x.shape, x.stride())
    )
    long = iter(sorted((axis for axis, size in enumerate(sizes) if size != 1), key=lambda axis: -strides[axis]))
    order, step = [axis if size == 1 else next(long) for axis, size in enumerate(sizes)], 1
    for axis in reversed(order if only_if_dense and all(sizes) else []):
        if sizes[axis] != 1 and strides[axis] != step:
            return None
        step *= sizes[axis]
    return order


def undone(order: Any) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def host_array(x: torch.Tensor) -> Array:
    """Over the same memory."""
    x = x.detach().resolve_conj().resolve_neg()
    if x.dtype is torch.bfloat16:
        return np.from_dlpack(x.view(torch.int16)).view(to_numpy_dtype(dtypes.bfloat16))
    return np.from_dlpack(x)


def to_torch(x: Tensor) -> torch.Tensor:
    """A tensor that nothing else will use."""
    array = sharing.lent(x) if x._is_on_cpu() and x.numel() else None
    if array is None or not (array.flags.writeable and array.flags.c_contiguous):
        array = x.numpy()
    if x.dtype is dtypes.bfloat16:
        return torch.from_dlpack(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_dlpack(array) if array.size else torch.empty(array.shape, dtype=getattr(torch, x.dtype.name))


def given_back(results: list[Tensor], inputs: list[Any]) -> list[torch.Tensor]:
    """Each in memory of its own. Here a copy may lie in its source's buffer, and PyTorch writes to both."""
    tensors = [to_torch(x) for x in results]
    storages = [x.untyped_storage() for x in (*tensors, *inputs) if isinstance(x, torch.Tensor)]
    starts = np.array([each.data_ptr() for each in storages], np.uint64)
    ends = starts + np.array([each.nbytes() for each in storages], np.uint64)
    for at, x in enumerate(tensors):
        if ((starts[at + 1 :] < ends[at]) & (ends[at + 1 :] > starts[at])).any():
            tensors[at] = x.clone()
    return tensors


class Taken(NamedTuple):
    """With its axes in the order in which they are stored, unless that is their own."""

    tensor: Tensor
    order: tuple[int, ...] | None

    def arranged(self) -> Tensor:
        return self.tensor if self.order is None else self.tensor.permute(undone(self.order))


class _Kept(NamedTuple):
    owner: weakref.ref[torch.Tensor]
    place: tuple[Any, ...]
    taken: Taken
    sample: Array | None
    seen: bytes


# By the device and the id of the PyTorch tensor, for as long as that lives.
_kept: dict[tuple[str, int], _Kept] = {}


def _align(weight: torch.Tensor) -> None:
    """A weight that is mapped from a checkpoint may start at any byte, and would be copied on each call. It moves
    to memory of its own, as under `to()`, unless another tensor shares its storage."""
    storage = weight.untyped_storage()
    # The weight, and the handle above.
    if torch._C._storage_Use_Count(storage._cdata) <= 2:
        with torch.inference_mode(weight.is_inference()):
            weight.data = weight.detach().clone()


def from_torch(x: torch.Tensor, device: str, is_weight: bool = False) -> Taken:
    """A weight is borrowed once on the CPU, and is uploaded to a GPU only when it has changed."""
    is_weight = is_weight or isinstance(x, torch.nn.Parameter)
    key, is_shared = (device, id(x)), device == "CPU"
    if is_shared and x.data_ptr() % x.itemsize and is_weight:
        _align(x)
    place = x.data_ptr(), x.shape, x.stride(), x.dtype, is_shared or x.is_inference() or x._version
    kept = _kept.get(key)
    if kept is not None and kept.place == place and (kept.sample is None or kept.sample.tobytes() == kept.seen):
        return kept.taken
    order = None if x.is_contiguous() else axis_order(x, only_if_dense=True)
    array = host_array(x) if order is None else host_array(x).transpose(order)
    borrowed = sharing.borrowed(Tensor, array) if is_shared and array.size else None
    taken = Taken(Tensor(array, device) if borrowed is None else borrowed, order and tuple(order))
    if is_weight and array.flags.c_contiguous and (borrowed is not None or not is_shared) and not x.is_conj():
        # An odd step does not keep to one column.
        sample = None if is_shared else array.reshape(-1)[:: array.size // _SAMPLED | 1]
        owner = weakref.ref(x, lambda _, forget=_kept.pop: forget(key, None))  # type: ignore[misc]
        _kept[key] = _Kept(owner, place, taken, sample, b"" if sample is None else sample.tobytes())
    return taken
