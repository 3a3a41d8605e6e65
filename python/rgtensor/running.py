"""What imported models share: how they refuse what they cannot run, and how they are called."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from . import _native
from .dtype import DType, dtypes
from .helpers.settings import JIT, TRAINING, keeps_history
from .numpy.arrays import ndarray
from .plain_data import numeric_array
from .tensor import Tensor
from .transforms.differentiation import is_differentiating

# For each kind of dtype, NumPy's kinds of the Python numbers that it can take.
_TAKES = {"bool": "b", "int": "biu", "uint": "biu", "float": "biuf", "complex": "biufc"}


class UnsupportedError(NotImplementedError, ValueError):
    """A model that needs operators, attributes or types that are not implemented. The message lists them all."""

    def __init__(self, message: str) -> None:
        super().__init__(message)


def listed(unsupported: Mapping[str, int]) -> str:
    """Each thing, with how often the model needs it."""
    return ", ".join(f"{what} ({count})" for what, count in sorted(unsupported.items()))


def as_tensor(value: Any, dtype: DType | None, device: str) -> Tensor:
    """Python's numbers have no dtype of their own, so take this one if it can hold them."""
    if isinstance(value, Tensor) and (value.dtype, dtype) == (dtypes.int32, dtypes.int64):
        # A tensor of Python's integers has int32, and other libraries' models want their tokens in int64.
        return value.cast(dtypes.int64).to(device)
    if isinstance(value, Tensor | ndarray):
        return (value if isinstance(value, Tensor) else value.tensor).to(device)
    if dtype is None or hasattr(value, "dtype"):
        return Tensor(value, device)
    numbers = numeric_array(value)
    return Tensor(value, device, dtype if numbers.dtype.kind in _TAKES[dtype.kind] or not numbers.size else None)


def needs_graph(weights: Iterable[Tensor], inputs: Iterable[Any]) -> bool:
    """Whether something needs the operations themselves, which a replay does not have."""
    if _native.is_tracing() or is_differentiating.get() or not JIT:
        return True
    given = [x for x in inputs if isinstance(x, Tensor)]
    is_trained = keeps_history.get() and (TRAINING or any(map(_native.requires_grad, (*weights, *given))))
    return bool(is_trained) or any(map(_native.is_traced, given))
