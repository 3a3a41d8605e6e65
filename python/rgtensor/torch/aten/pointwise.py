"""Operators that work element by element."""

from __future__ import annotations

import math
import operator as python
from collections.abc import Callable
from typing import Any

from ...dtype import DType, dtypes, least_upper_dtype, sum_acc_dtype
from ...operations.complex_functions import angle, length
from ...tensor import Tensor
from .table import Call, gradients, operator


def working(dtype: DType) -> DType:
    """The half types are computed in float32, and rounded once."""
    return sum_acc_dtype(dtype) if dtypes.is_float(dtype) else dtype


def as_dtype(x: Any, dtype: DType) -> Tensor:
    if isinstance(x, Tensor):
        return x.cast(dtype)
    # An integer wraps around, as it does in PyTorch.
    is_narrowed = isinstance(x, int) and dtypes.is_int(dtype) and not dtype.min <= x <= dtype.max
    return Tensor.const(x, dtypes.int64).cast(dtype) if is_narrowed else Tensor.const(x, dtype)


def _operand(x: Any, dtype: DType) -> Tensor:
    return as_dtype(x, working(dtype))


_METHODS = (
    "acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf exp exp2 expm1 floor log log10 log1p log2 neg "
    "reciprocal relu rsqrt sigmoid sin sinh sqrt tan tanh trunc silu hardswish mish"
)
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: getattr(Tensor, name) for name in _METHODS.split()},
    "sign": lambda x: (x > 0)._to(x.dtype) - (x < 0)._to(x.dtype) if x.dtype is not dtypes.bool else x,
    "round.default": Tensor.round,
    "erfc": lambda x: 1 - x.double().erf(),
    "_conj": Tensor.conj,
    "_conj_physical": Tensor.conj,
    "_neg_view": Tensor.neg,
}


@operator(*_UNARY)
def unary(x: Tensor, *, call: Call) -> Tensor:
    return (_UNARY.get(call.name) or _UNARY[f"{call.name}.default"])(_operand(x, call.dtype))


_INSPECTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "abs": Tensor.abs,
    "isinf": Tensor.isinf,
    "isnan": Tensor.isnan,
    "logical_not": Tensor.logical_not,
    "signbit": lambda x: x.const_like(1).copysign(x) < 0 if x.is_floating_point() else x < 0,
    "angle": lambda x: angle(x.imag._widened(), x.real._widened()),
}


@operator(*_INSPECTIONS)
def inspection(x: Tensor, *, call: Call) -> Tensor:
    return _INSPECTIONS[call.name](x)


def _power(x: Tensor, exponent: Tensor) -> Tensor:
    if x._is_inexact():
        return x**exponent
    of_ones = x.abs().eq(1).where((exponent & 1).eq(1).where(x, 1), 0)
    return (exponent < 0).where(of_ones, x ** exponent.maximum(0))


_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mul": python.mul,
    "maximum": Tensor.maximum,
    "minimum": Tensor.minimum,
    "fmax": lambda a, b: a.isnan().where(b, b.isnan().where(a, a.maximum(b))),
    "fmin": lambda a, b: a.isnan().where(b, b.isnan().where(a, a.minimum(b))),
    "remainder": python.mod,
    "fmod": Tensor.fmod,
    "atan2": angle,
    "hypot": length,
    "copysign": Tensor.copysign,
    "logaddexp": Tensor.logaddexp,
    "bitwise_and": python.and_,
    "bitwise_or": python.or_,
    "bitwise_xor": python.xor,
    **dict.fromkeys(["bitwise_left_shift", "__lshift__"], python.lshift),
    **dict.fromkeys(["bitwise_right_shift", "__rshift__"], python.rshift),
    "logical_and": python.and_,
    "logical_or": python.or_,
    "logical_xor": python.xor,
}


@operator(*_BINARY)
def binary(a: Any, b: Any, *, call: Call) -> Tensor:
    return _BINARY[call.name](_operand(a, call.dtype), _operand(b, call.dtype))


@operator("pow")
def power(x: Any, exponent: Any, *, call: Call) -> Tensor:
    base = _operand(x, call.dtype)
    if isinstance(exponent, Tensor) or not base._is_inexact():
        return _power(base, _operand(exponent, call.dtype))
    return base**exponent  # type: ignore[no-any-return]


@operator("add", "sub")
def add(a: Any, b: Any, alpha: Any = 1, *, call: Call) -> Tensor:
    a, b = _operand(a, call.dtype), _operand(b, call.dtype)
    b = b if alpha == 1 else b * _operand(alpha, call.dtype)
    return a + b if call.name == "add" else a - b  # type: ignore[no-any-return]


@operator("div")
def div(a: Any, b: Any, *, rounding_mode: str | None = None, call: Call) -> Tensor:
    return _operand(a, call.dtype).div(_operand(b, call.dtype), rounding_mode=rounding_mode)


_KINDS = {"bool": 0, "uint": 1, "int": 1, "float": 2, "complex": 3}


def _common_dtype(*operands: Any) -> DType:
    """Tensors with axes decide, unless one without, or else a number, is of a higher kind."""
    numbers = {bool: dtypes.bool, int: dtypes.int64, float: dtypes.float32, complex: dtypes.complex64}
    ranked = [(int(not x.ndim), x.dtype) if isinstance(x, Tensor) else (2, numbers[type(x)]) for x in operands]
    highest = max(_KINDS[dtype.kind] for _, dtype in ranked)
    ranked = [pair for pair in ranked if _KINDS[pair[1].kind] == highest]
    return least_upper_dtype(*(dtype for rank, dtype in ranked if rank == min(own for own, _ in ranked)))


@operator("eq", "ne", "lt", "le", "gt", "ge")
def compare(a: Any, b: Any, *, call: Call) -> Tensor:
    dtype = _common_dtype(a, b)
    return getattr(python, call.name)(as_dtype(a, dtype), as_dtype(b, dtype))  # type: ignore[no-any-return]


@operator("where.self")
def where(condition: Tensor, x: Any, y: Any, *, call: Call) -> Tensor:
    return condition.where(as_dtype(x, call.dtype), as_dtype(y, call.dtype))


@operator("clamp", "hardtanh")
def clamp(x: Tensor, low: Any, high: Any, *, call: Call) -> Tensor:
    return x.cast(call.dtype).clamp(*(None if end is None else as_dtype(end, call.dtype) for end in (low, high)))


@operator("leaky_relu")
def leaky_relu(x: Tensor, slope: float) -> Tensor:
    return x.leaky_relu(slope)


@operator("elu")
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    wide = x._widened()
    return (wide > 0).where(wide, alpha * (wide.minimum(0) * input_scale).expm1()) * scale


@operator("gelu")
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    return x.gelu(approximate)


@operator("gelu_backward")
def gelu_backward(seed: Tensor, x: Tensor, *, approximate: str) -> Tensor:
    return gradients(lambda x: x.gelu(approximate), [x], seed)[0]


@operator("round.decimals")
def round_to(x: Tensor, *, decimals: int) -> Tensor:
    power = math.pow(10, abs(decimals))
    return (x._widened() * power).round() / power if decimals >= 0 else (x._widened() / power).round() * power


@operator("complex")
def complex_(real: Tensor, imaginary: Tensor) -> Tensor:
    return real._binary("complex", imaginary)


@operator("polar")
def polar(size: Tensor, turn: Tensor) -> Tensor:
    return complex_(size * turn.cos(), size * turn.sin())
