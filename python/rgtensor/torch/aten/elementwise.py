"""Operators that work element by element."""

from __future__ import annotations

import math
import operator as python
from collections.abc import Callable
from typing import Any

from ...dtype import DType, dtypes
from ...operations.complex_functions import angle, length
from ...tensor import Tensor
from .operands import as_dtype, common_dtype, working
from .table import Call, gradients, operator


def _operand(x: Any, dtype: DType) -> Tensor:
    return as_dtype(x, working(dtype))


def _erfc(x: Tensor) -> Tensor:
    """From 4 on, `1 - erf(x)` loses its digits, and Laplace's continued fraction converges fast."""
    wide = x.double()
    far = fraction = wide.clamp(4, 30)
    for k in range(12, 0, -1):
        fraction = far + k / 2 / fraction
    return (wide > 4).where((-far * far).exp() / (fraction * math.sqrt(math.pi)), 1 - wide.erf())


_METHODS = (
    "acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf exp exp2 expm1 floor log log10 log1p log2 neg "
    "reciprocal relu rsqrt sigmoid sin sinh sqrt tan tanh trunc silu hardswish mish"
)
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: getattr(Tensor, name) for name in _METHODS.split()},
    "sign": lambda x: (x > 0)._to(x.dtype) - (x < 0)._to(x.dtype) if x.dtype is not dtypes.bool else x,
    "erfc": _erfc,
    "_conj": Tensor.conj,
    "_conj_physical": Tensor.conj,
    "_neg_view": Tensor.neg,
}


@operator(*_UNARY)
def unary(x: Tensor, *, call: Call) -> Tensor:
    return _UNARY[call.name](_operand(x, call.dtype))


# These take their operand in its own dtype, which is not always that of the result.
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
    if call.name != "mul":
        # Only a factor keeps the digits that a half type lacks.
        a, b = as_dtype(a, call.dtype), as_dtype(b, call.dtype)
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


@operator("eq", "ne", "lt", "le", "gt", "ge")
def compare(a: Any, b: Any, *, call: Call) -> Tensor:
    dtype = common_dtype(a, b)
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


@operator("round.default")
def round_(x: Tensor, *, call: Call) -> Tensor:
    return _operand(x, call.dtype).round()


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
