"""PyTorch's rules for operands: their dtypes, and what one with no axes counts as."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...dtype import DType, dtypes, least_upper_dtype, sum_acc_dtype
from ...tensor import Tensor

_KINDS = {"bool": 0, "uint": 1, "int": 1, "float": 2, "complex": 3}


def working(dtype: DType) -> DType:
    """The half types are computed in float32, and rounded once."""
    return sum_acc_dtype(dtype) if dtypes.is_float(dtype) else dtype


def as_dtype(x: Any, dtype: DType) -> Tensor:
    if isinstance(x, Tensor):
        return x.cast(dtype)
    # An integer wraps around, as it does in PyTorch.
    is_narrowed = isinstance(x, int) and dtypes.is_int(dtype) and not dtype.min <= x <= dtype.max
    return Tensor.const(x, dtypes.int64).cast(dtype) if is_narrowed else Tensor.const(x, dtype)


def common_dtype(*operands: Any) -> DType:
    """Tensors with axes decide, unless one without, or else a number, is of a higher kind."""
    numbers = {bool: dtypes.bool, int: dtypes.int64, float: dtypes.float32, complex: dtypes.complex64}
    ranked = [(int(not x.ndim), x.dtype) if isinstance(x, Tensor) else (2, numbers[type(x)]) for x in operands]
    highest = max(_KINDS[dtype.kind] for _, dtype in ranked)
    ranked = [pair for pair in ranked if _KINDS[pair[1].kind] == highest]
    return least_upper_dtype(*(dtype for rank, dtype in ranked if rank == min(own for own, _ in ranked)))


def with_an_axis(x: Tensor) -> Tensor:
    return x if x.ndim else x.reshape(1)


def on_a_vector(function: Callable[[Tensor], Any], x: Tensor) -> Any:
    """A tensor with no axes is taken as having one."""
    if x.ndim:
        return function(x)
    result = function(x.reshape(1))
    return [each.reshape(()) for each in result] if isinstance(result, tuple) else result.reshape(())
