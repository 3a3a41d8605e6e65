"""Arithmetic, comparisons and mathematical functions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..dtype import dtypes, of_kind
from ..operations import complex_functions
from ..operations.precision import rounded_once
from ..tensor import Tensor
from .arrays import ArrayLike, ndarray
from .operands import as_tensor, dtype_of, inexact, operands, promoted, result
from .ufuncs import ufunc


def _of_tensors(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """For an operation that takes no plain numbers. Both operands have one dtype."""

    def lifted(a: Any, b: Any) -> Any:
        dtype = (a if isinstance(a, Tensor) else b).dtype
        return operation(*(x if isinstance(x, Tensor) else Tensor.const(x, dtype) for x in (a, b)))

    return lifted


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """No dtype holds both int64 and uint64, so a negative number is settled by its sign."""

    def exact(a: Any, b: Any) -> Any:
        if not (isinstance(a, Tensor) and isinstance(b, Tensor)) or a.dtype is b.dtype:
            return compare(a, b)
        unsigned = compare(a.cast(dtypes.uint64), b.cast(dtypes.uint64))
        return (a < 0).where(compare(0, 1), (b < 0).where(compare(1, 0), unsigned))

    return exact


def _bits(x: Tensor) -> Tensor:
    return x.bitcast(of_kind("int", x.dtype.itemsize))


def _next_after(a: Tensor, b: Tensor) -> Tensor:
    stepped = (_bits(a) + (a < b).eq(a > 0).where(1, -1).cast(_bits(a).dtype)).bitcast(a.dtype)
    least = _bits(a).const_like(1).bitcast(a.dtype).copysign(b)
    return (a.isnan() | b.isnan()).where(math.nan, a.eq(b).where(b, a.eq(0).where(least, stepped)))


@rounded_once
def _cube_root(x: Tensor) -> Tensor:
    rough = (x.abs() ** (1 / 3)).copysign(x)
    root = (x.isfinite() & x.ne(0)).where(rough - (rough - x / rough / rough) / 3, x)
    return root._with_gradient(_cube_root_gradient, x)


def _cube_root_gradient(gradient: Tensor, root: Tensor, _: Tensor) -> tuple[Tensor]:
    return (gradient / (3 * root * root),)


def _by_parts(operation: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: (
        operation(x.real)._binary("complex", operation(x.imag)) if dtypes.is_complex(x.dtype) else operation(x)
    )


def _truth(x: Any) -> Any:
    return x.cast(dtypes.bool) if isinstance(x, Tensor) else bool(x)


add, subtract, multiply = ufunc("add", operator.add), ufunc("subtract", operator.sub), ufunc("multiply", operator.mul)
divide = true_divide = ufunc("divide", operator.truediv)
floor_divide, fmod = ufunc("floor_divide", operator.floordiv), ufunc("fmod", _of_tensors(Tensor.fmod))
remainder = mod = ufunc("remainder", operator.mod)
pow = power = ufunc("power", operator.pow)
negative, positive = ufunc("negative", operator.neg), ufunc("positive", operator.pos)
abs = absolute = ufunc("absolute", operator.abs)
conj = conjugate = ufunc("conjugate", Tensor.conj)
fabs, sign, square = ufunc("fabs", operator.abs), ufunc("sign", Tensor.sign), ufunc("square", Tensor.square)
reciprocal = ufunc("reciprocal", lambda x: 1 / x if x._is_inexact() else x.abs().eq(1).where(x, 0))
maximum, minimum = ufunc("maximum", _of_tensors(Tensor.maximum)), ufunc("minimum", _of_tensors(Tensor.minimum))
fmax = ufunc("fmax", _of_tensors(lambda a, b: ((a > b) | b.isnan()).where(a, b)))
fmin = ufunc("fmin", _of_tensors(lambda a, b: ((a < b) | b.isnan()).where(a, b)))
ceil, floor, trunc = ufunc("ceil", Tensor.ceil), ufunc("floor", Tensor.floor), ufunc("trunc", Tensor.trunc)
rint = ufunc("rint", _by_parts(Tensor.round))
copysign, nextafter = ufunc("copysign", _of_tensors(Tensor.copysign)), ufunc("nextafter", _of_tensors(_next_after))
signbit = ufunc("signbit", lambda x: _bits(x) < 0)
isnan, isinf, isfinite = ufunc("isnan", Tensor.isnan), ufunc("isinf", Tensor.isinf), ufunc("isfinite", Tensor.isfinite)

equal, not_equal = ufunc("equal", _comparison(operator.eq)), ufunc("not_equal", _comparison(operator.ne))
less, less_equal = ufunc("less", _comparison(operator.lt)), ufunc("less_equal", _comparison(operator.le))
greater, greater_equal = ufunc("greater", _comparison(operator.gt)), ufunc("greater_equal", _comparison(operator.ge))
logical_and = ufunc("logical_and", lambda a, b: _truth(a) & _truth(b))
logical_or = ufunc("logical_or", lambda a, b: _truth(a) | _truth(b))
logical_xor = ufunc("logical_xor", lambda a, b: _truth(a) ^ _truth(b))
logical_not = ufunc("logical_not", Tensor.logical_not)
bitwise_and, bitwise_or = ufunc("bitwise_and", operator.and_), ufunc("bitwise_or", operator.or_)
bitwise_xor = ufunc("bitwise_xor", operator.xor)
bitwise_invert = bitwise_not = invert = ufunc("invert", operator.invert)
bitwise_left_shift = left_shift = ufunc("left_shift", operator.lshift)
bitwise_right_shift = right_shift = ufunc("right_shift", operator.rshift)

sqrt, cbrt = ufunc("sqrt", Tensor.sqrt), ufunc("cbrt", _cube_root)
exp, exp2, expm1 = ufunc("exp", Tensor.exp), ufunc("exp2", Tensor.exp2), ufunc("expm1", Tensor.expm1)
log, log1p = ufunc("log", Tensor.log), ufunc("log1p", Tensor.log1p)
log2, log10 = ufunc("log2", Tensor.log2), ufunc("log10", Tensor.log10)
logaddexp = ufunc("logaddexp", _of_tensors(Tensor.logaddexp))
sin, cos, tan = ufunc("sin", Tensor.sin), ufunc("cos", Tensor.cos), ufunc("tan", Tensor.tan)
sinh, cosh, tanh = ufunc("sinh", Tensor.sinh), ufunc("cosh", Tensor.cosh), ufunc("tanh", Tensor.tanh)
asin = arcsin = ufunc("arcsin", Tensor.asin)
acos = arccos = ufunc("arccos", Tensor.acos)
atan = arctan = ufunc("arctan", Tensor.atan)
asinh = arcsinh = ufunc("arcsinh", Tensor.asinh)
acosh = arccosh = ufunc("arccosh", Tensor.acosh)
atanh = arctanh = ufunc("arctanh", Tensor.atanh)
atan2 = arctan2 = ufunc("arctan2", _of_tensors(complex_functions.angle))
hypot = ufunc("hypot", _of_tensors(complex_functions.length))
deg2rad = radians = ufunc("deg2rad", lambda x: x._widened() * (math.pi / 180))
rad2deg = degrees = ufunc("rad2deg", lambda x: x._widened() * (180 / math.pi))


def _part(x: Tensor, part: Tensor) -> ndarray:
    """A write to a complex array's part could not reach the array, so it is refused."""
    return result(part._view(lambda: part, False) if x.ndim else part)


def real(val: ArrayLike, /) -> ndarray:
    """The real part. That of a complex array is read-only."""
    x = as_tensor(val)
    return _part(x, x.real) if dtypes.is_complex(x.dtype) else ndarray(x)


def imag(val: ArrayLike, /) -> ndarray:
    """The imaginary part, which is read-only."""
    x = as_tensor(val)
    return _part(x, x.imag)


def angle(z: ArrayLike, deg: bool = False) -> ndarray:
    """The angle of each number from the positive real axis."""
    x = inexact(z)
    return result((complex_functions.angle(x.imag, x.real) * (180 / math.pi if deg else 1))._to(x.real.dtype))


def round(a: ArrayLike, /, decimals: int = 0, out: ndarray | None = None) -> ndarray:
    """To the nearest multiple of `10 ** -decimals`, with ties to even."""
    x, scale = as_tensor(a), 10.0 ** operator.abs(decimals)
    if not x._is_inexact() and decimals >= 0:
        return result(x._new(), out)

    def rounded(part: Tensor) -> Tensor:
        if decimals < 0:
            return (part / scale).round() * scale
        # A number too large to be scaled has no such digits.
        return (part * scale).isfinite().where((part * scale).round() / scale, part)

    return result(_by_parts(rounded)(inexact(x))._to(x.dtype), out)


around = round


def clip(a: ArrayLike, /, min: Any = None, max: Any = None, out: ndarray | None = None, **older: Any) -> ndarray:
    """Limits each element to a range. The bounds may also be named `a_min` and `a_max`."""
    if unknown := older.keys() - {"a_min", "a_max"}:
        raise TypeError(f"clip: the argument {unknown.pop()} is not supported")
    x, low, high = as_tensor(a), older.get("a_min", min), older.get("a_max", max)
    if dtypes.is_int(x.dtype):
        low = None if type(low) is int and low <= x.dtype.min else low
        high = None if type(high) is int and high >= x.dtype.max else high
    if low is None and high is None:
        return result(x._new(), out)
    x, *bounds = promoted(x, *(bound for bound in (low, high) if bound is not None))
    return result(x.clamp(None if low is None else bounds[0], None if high is None else bounds[-1]), out)


def nan_to_num(x: ArrayLike, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> ndarray:
    """Replaces NaN, and the infinities by default with the extreme finite numbers."""

    def replaced(part: Tensor) -> Tensor:
        greatest = float(np.finfo(dtype_of(part)).max)
        ends = (part > 0).where(
            Tensor.const(greatest if posinf is None else posinf, part.dtype), -greatest if neginf is None else neginf
        )
        return part.isnan().where(nan, part.isinf().where(ends, part))

    tensor = as_tensor(x)
    return result(_by_parts(replaced)(tensor) if tensor._is_inexact() else tensor._new())


def isclose(a: ArrayLike, b: ArrayLike, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> ndarray:
    """Whether `|a - b| <= atol + rtol * |b|`."""
    x, y = promoted(a, b, inexact=True)
    _, relative, absolute = operands(x if x.device else y, rtol, atol)
    return result(x.isclose(y, relative, absolute, equal_nan))


def allclose(a: ArrayLike, b: ArrayLike, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> bool:
    """Whether all elements are `isclose`."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    """Whether the shapes and the elements are equal."""
    if np.shape(a1) != np.shape(a2):
        return False
    return bool(((equal(a1, a2) | isnan(a1) & isnan(a2)) if equal_nan else equal(a1, a2)).all())
