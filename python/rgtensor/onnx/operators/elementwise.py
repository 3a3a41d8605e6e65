"""Arithmetic, comparisons, casts and activations."""

from __future__ import annotations

import functools
import operator as python
from collections.abc import Callable
from typing import Any

import numpy as np

from ...dtype import dtypes
from ...tensor import Tensor
from ..values import dtype_of, is_known
from .table import MICROSOFT, Call, Either, operator, supported

_METHODS = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Log Log1p Neg Reciprocal Relu Round "
    "Sigmoid Sign Sin Sinh Sqrt Tan Tanh"
)
# Kernels have a better form of each of these than the standard's definition, which may overflow.
_ALSO_DEFINED = "HardSwish Mish Softplus"
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{kind: getattr(Tensor, kind.lower()) for kind in f"{_METHODS} {_ALSO_DEFINED}".split()},
    "Not": Tensor.logical_not,
    "BitwiseNot": Tensor.bitwise_not,
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": python.add,
    "Sub": python.sub,
    "Mul": python.mul,
    "Div": lambda a, b: a.div(b, rounding_mode="trunc" if dtypes.is_int(a.dtype) else None),
    "Equal": Tensor.eq,
    "Less": python.lt,
    "LessOrEqual": python.le,
    "Greater": python.gt,
    "GreaterOrEqual": python.ge,
    **dict.fromkeys(["And", "BitwiseAnd"], python.and_),
    **dict.fromkeys(["Or", "BitwiseOr"], python.or_),
    **dict.fromkeys(["Xor", "BitwiseXor"], python.xor),
}
_VARIADIC: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Max": Tensor.maximum,
    "Min": Tensor.minimum,
    "Sum": python.add,
}


@operator(*_UNARY)
def unary(x: Tensor, *, call: Call) -> Tensor:
    y = _UNARY[call.node.kind](x)
    return y if y.dtype is dtypes.bool else y._to(x.dtype)


@operator(*_BINARY)
def binary(a: Tensor, b: Tensor, *, call: Call) -> Tensor:
    return _BINARY[call.node.kind](a, b)


@operator(*_VARIADIC)
def variadic(*operands: Tensor, call: Call) -> Tensor:
    return functools.reduce(_VARIADIC[call.node.kind], operands)


@operator("Mean")
def mean(*operands: Tensor) -> Tensor:
    return (functools.reduce(python.add, (x._widened() for x in operands)) / len(operands))._to(operands[0].dtype)


@operator("Pow")
def power(x: Tensor, exponent: Either, *, call: Call) -> Tensor:
    if is_known(exponent) and exponent.size == 1 and exponent.ndim <= x.ndim and x.is_floating_point():
        return x ** float(exponent.item())
    y = call.tensor(exponent)
    return (x**y if x.is_floating_point() or dtypes.is_int(y.dtype) else x.double() ** y)._to(x.dtype)


@operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return a.fmod(b) if fmod else a % b


@operator("BitShift")
def bit_shift(x: Tensor, bits: Tensor, *, direction: str) -> Tensor:
    return x << bits if supported("direction", direction, "LEFT", "RIGHT") == "LEFT" else x >> bits


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return x.isinf(bool(detect_positive), bool(detect_negative))


@operator("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return condition.where(x, y)


@operator("Clip")
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else x.maximum(min)
    return x if max is None else x.minimum(max)


# `saturate` and `round_mode` concern only float8, which a model is refused for.
@operator("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x._to(dtype_of(to))


@operator("CastLike")
def cast_like(x: Either, like: Tensor, *, saturate: int = 1, round_mode: str = "up", call: Call) -> Any:
    """The standard's definitions give their numbers a dtype this way, and those must stay known."""
    if is_known(x) and x.size == 1 and like.dtype.fmt:
        with np.errstate(all="ignore"):
            return x.astype(like.dtype.name)
    return call.tensor(x)._to(like.dtype)


@operator("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    return x.bitcast(dtype_of(to))


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return x.leaky_relu(alpha)


@operator("Gelu", MICROSOFT + "Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return x.gelu(approximate)


@operator(MICROSOFT + "BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return (x + bias).gelu("none")


@operator(MICROSOFT + "FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return (x if bias is None else x + bias).gelu("tanh")


@operator(MICROSOFT + "QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * (x * alpha).sigmoid()


@operator(MICROSOFT + "BiasSplitGelu")
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    value, gate = (x + bias).chunk(2, -1)
    return value * gate.gelu("none")


@operator(MICROSOFT + "BiasAdd")
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return x + bias + skip


# The activations that other operators name in an attribute, with the defaults of their parameters.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "clip": (Tensor.clip, (-np.inf, np.inf)),
    "elu": (Tensor.elu, (1.0,)),
    "hardsigmoid": (Tensor.hardsigmoid, (0.2, 0.5)),
    "leakyrelu": (Tensor.leaky_relu, (0.01,)),
    "relu": (Tensor.relu, ()),
    "scaledtanh": (lambda x, alpha, beta: alpha * (beta * x).tanh(), (1.0, 1.0)),
    "selu": (Tensor.selu, (1.6732632, 1.050701)),
    "sigmoid": (Tensor.sigmoid, ()),
    "softplus": (Tensor.softplus, ()),
    "softsign": (Tensor.softsign, ()),
    "tanh": (Tensor.tanh, ()),
    "thresholdedrelu": (lambda x, alpha: (x > alpha).where(x, 0), (1.0,)),
}


def activated(x: Tensor, name: str, parameters: Any = ()) -> Tensor:
    if not name:
        return x
    function, defaults = ACTIVATIONS[supported("activation", name.lower(), *ACTIVATIONS)]
    return function(x, *parameters, *defaults[len(parameters) :])
