"""From a function's arguments to tensors, and from its result back."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .. import _native
from ..dtype import DType, to_dtype, to_numpy_dtype
from ..plain_data import check_nesting
from ..tensor import Tensor
from .arrays import SCALARS, ArrayLike, ndarray, scalar_of

# Python's own numbers take the dtype of the array beside them.
WEAK = (int, float, complex)
# For each of NumPy's kinds of dtype, the sizes that are supported.
_ITEM_SIZES = {"b": (1,), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8), "f": (2, 4, 8), "c": (8, 16)}
# While jit traces, the scalars that have become constants of its graph, by their ids.
scalars_used: ContextVar[dict[int, Any] | None] = ContextVar("scalars_used", default=None)
_ONLY_ARRAYS = {ndarray}
_CHECKED: dict[Any, DType] = {}


def checked(dtype: Any) -> DType:
    """From anything that NumPy takes as a dtype. `None` is float64."""
    try:
        return _CHECKED[dtype]
    except KeyError:
        return _CHECKED.setdefault(dtype, _supported(dtype))
    except TypeError:
        return _supported(dtype)


def _supported(dtype: Any) -> DType:
    if isinstance(dtype, DType):
        return dtype
    found = np.dtype(dtype)
    if found.itemsize not in _ITEM_SIZES.get(found.kind, ()) and found.name != "bfloat16":
        raise TypeError(
            f"the dtype {found} is not supported: only bools and numbers of up to 64 bits a part are. "
            "Keep strings, dates and objects in NumPy's arrays"
        )
    return to_dtype(found)


def dtype_of(tensor: Tensor) -> np.dtype[Any]:
    return to_numpy_dtype(tensor.dtype)


def _holds_arrays(value: Any, depth: int) -> bool:
    if not isinstance(value, list | tuple):
        return isinstance(value, ndarray | Tensor)
    may_hold = depth >= 0 and not set(map(type, value)) <= {bool, *WEAK}
    return may_hold and any(_holds_arrays(item, depth - 1) for item in value)


def as_tensor(value: ArrayLike, dtype: Any = None, device: Any = "CPU") -> Tensor:
    """`device` is for a value that has none. The tensor is the array's own unless it had to be converted."""
    if isinstance(value, ndarray):
        tensor = value._bounded()
    elif isinstance(value, Tensor):
        tensor = value if value.device else value.to(device)
    elif _holds_arrays(value, check_nesting(value)):
        # Stacking keeps them lazy, and lets gradients through.
        pieces = tensors(*value, device=device)
        common = np.result_type(*map(dtype_of, pieces))
        tensor = Tensor.stack(*(piece.cast(checked(dtype or common)) for piece in pieces))
    else:
        if isinstance(value, SCALARS) and (used := scalars_used.get()) is not None:
            used[id(value)] = value
        wanted = None if dtype is None else to_numpy_dtype(checked(dtype))
        wanted = wanted if isinstance(value, (list, tuple, *WEAK)) else None
        array = value if isinstance(value, np.ndarray) else np.asanyarray(value, wanted)
        checked(array.dtype)
        tensor = Tensor(array, device)
    return tensor if dtype is None else tensor.cast(checked(dtype))


def device_of(values: Iterable[Any], otherwise: Any = "CPU") -> Any:
    for value in values:
        if isinstance(value, (ndarray, Tensor)) and (device := value.device):
            return device
    return otherwise


def tensors(*values: ArrayLike, device: Any = "CPU") -> list[Tensor]:
    """Data that has no device joins the others."""
    device = device_of(values, device)
    return [as_tensor(value, None, device) for value in values]


def array_of(value: ArrayLike) -> ndarray:
    """The array itself, if it is one."""
    if isinstance(value, ndarray):
        return value
    return ndarray(as_tensor(value)) if (made := _native.array_from(value, None)) is None else made


def arrays_of(*values: ArrayLike) -> list[ndarray]:
    """Data that has no device joins the others."""
    if _ONLY_ARRAYS.issuperset(map(type, values)):
        return list(values)
    if (device := device_of(values)) == "CPU":
        return list(map(array_of, values))
    return [value if isinstance(value, ndarray) else ndarray(as_tensor(value, None, device)) for value in values]


def operands(*values: ArrayLike, device: Any = "CPU") -> list[Any]:
    """As `tensors`, but Python's numbers stay as they are if there is an array among them."""
    if all(type(value) in WEAK for value in values):
        return tensors(*values, device=device)
    device = device_of(values, device)
    return [value if type(value) in WEAK else as_tensor(value, None, device) for value in values]


def promoted(*values: ArrayLike, inexact: bool = False, device: Any = "CPU") -> list[Tensor]:
    """In the dtype that NumPy would compute them in. With `inexact`, integers give float64."""
    found = operands(*values, device=device)
    common = np.result_type(*(dtype_of(x) if isinstance(x, Tensor) else x for x in found))
    dtype = checked(np.float64 if inexact and common.kind in "biu" else common)
    return [x.cast(dtype) if isinstance(x, Tensor) else Tensor.const(x, dtype) for x in found]


def inexact(value: ArrayLike) -> Tensor:
    return promoted(value, inexact=True)[0]


def axis_of(tensor: Tensor | ndarray, axis: int, added: int = 0) -> int:
    return normalize_axis_index(axis, tensor.ndim + added)


def axes_of(tensor: Tensor | ndarray, axis: Any) -> tuple[int, ...]:
    """NumPy lets a scalar be reduced along a first axis."""
    if type(axis) is int and tensor.ndim:
        return (normalize_axis_index(axis, tensor.ndim),)
    is_all = axis is None or (not tensor.ndim and axis in (0, -1))
    return tuple(range(tensor.ndim)) if is_all else normalize_axis_tuple(axis, tensor.ndim)


def along(value: ArrayLike, axis: int | None) -> tuple[Tensor, int]:
    """For functions of one axis, where `None` means all elements in order."""
    tensor = as_tensor(value)
    return (tensor.reshape(-1), 0) if axis is None or not axes_of(tensor, axis) else (tensor, axis_of(tensor, axis))


def on_axis(axis: int, item: Any) -> tuple[Any, ...]:
    """The index that takes `item` of one axis, and all of the others."""
    return (slice(None),) * axis + (item,)


def result(tensor: Tensor, out: ndarray | None = None) -> ndarray:
    """A new array, or `out` with the value written into it."""
    if out is None:
        return ndarray(tensor) if tensor.ndim else scalar_of(tensor)
    if not isinstance(out, ndarray):
        kind = f"{type(out).__module__}.{type(out).__name__}"
        raise TypeError(f"out must be an array of rgtensor.numpy, not {kind}")
    if not np.can_cast(dtype_of(tensor), out.dtype, "same_kind"):
        raise TypeError(f"cannot keep a {dtype_of(tensor)} result in an array of {out.dtype}")
    if tensor.ndim > out.ndim:
        raise ValueError(f"cannot keep a result of shape {tensor.shape} in an array of shape {out.shape}")
    out.tensor.assign(tensor)
    out._after_write(out.size)
    return out


def delivered(value: ndarray, out: ndarray | None) -> ndarray:
    """As `result`, for an array or a scalar."""
    if out is None:
        return value
    if not (isinstance(out, ndarray) and value.shape == out.shape and np.can_cast(value.dtype, out.dtype, "same_kind")):
        return result(as_tensor(value), out)
    out[...] = value
    return out


def positions(tensor: Tensor, out: ndarray | None = None) -> ndarray:
    """A result that holds indices or counts."""
    return result(tensor._to(checked(np.int64)), out)
