"""Arithmetic, comparisons and mathematical functions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _native
from ..dtype import DType, dtypes, of_kind
from ..operations import complex_functions
from ..operations.loops import loop
from ..operations.precision import rounded_once
from ..tensor import Tensor
from .arrays import ArrayLike, ndarray
from .operands import array_of, arrays_of, as_tensor, checked, delivered, dtype_of, result
from .ufuncs import Elementwise, common_dtype, of_tensors, ufunc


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


def _euclid(a: Any, b: Any) -> list[Any]:
    following = b.eq(0).where(0, a % b)
    return [b.eq(0).where(a, b), following, following.ne(0).any()]


def _gcd(a: Tensor, b: Tensor) -> Tensor:
    """The steps are most for neighbouring Fibonacci numbers, of which 64 bits hold 93."""
    sizes = [x.abs().cast(of_kind("uint", a.dtype.itemsize))._expand((a + b).shape) for x in (a, b)]
    divisor: Tensor = loop(_euclid, 96, sizes)[0]
    return divisor


def _bit_count(x: Tensor) -> Tensor:
    bits = x.abs().cast(of_kind("uint", x.dtype.itemsize)).cast(dtypes.uint64)
    for width, mask in [(1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)]:
        bits = (bits & mask) + (bits >> width & mask)
    return bits * 0x0101010101010101 >> 56


def _scaled(x: Any, exponent: Any) -> Tensor:
    """In three steps, each by a power of two that a float64 holds."""
    x = x if isinstance(x, Tensor) else Tensor.const(x, dtypes.float64)
    power = x._value(exponent).cast(dtypes.float64).clamp(-2200, 2200)
    third = (power / 3).trunc()
    scaled: Tensor = x.cast(dtypes.float64) * (power - 2 * third).exp2() * third.exp2() * third.exp2()
    return scaled


def _log_add_2(a: Tensor, b: Tensor) -> Tensor:
    return a.eq(b).where(a + 1, a.maximum(b) + (-(a - b).abs()).exp2().log1p() / math.log(2))


def _spacing(x: Tensor) -> Tensor:
    away = x.const_like(math.inf).copysign(x.eq(0).where(1, x) if x.dtype.itemsize > 2 else 1)
    return _next_after(x, away) - x


add, subtract, multiply = ufunc("add", operator.add), ufunc("subtract", operator.sub), ufunc("multiply", operator.mul)
divide = true_divide = ufunc("divide", operator.truediv)
floor_divide, fmod = ufunc("floor_divide", operator.floordiv), ufunc("fmod", of_tensors(Tensor.fmod))
remainder = mod = ufunc("remainder", operator.mod)
pow = power = ufunc("power", operator.pow)
negative, positive = ufunc("negative", operator.neg), ufunc("positive", operator.pos)
abs = absolute = ufunc("absolute", operator.abs)
conj = conjugate = ufunc("conjugate", Tensor.conj)
fabs, sign, square = ufunc("fabs", operator.abs), ufunc("sign", Tensor.sign), ufunc("square", Tensor.square)
reciprocal = ufunc("reciprocal", lambda x: 1 / x if x._is_inexact() else x.abs().eq(1).where(x, 0))
maximum, minimum = ufunc("maximum", of_tensors(Tensor.maximum)), ufunc("minimum", of_tensors(Tensor.minimum))
fmax = ufunc("fmax", of_tensors(lambda a, b: ((a > b) | b.isnan()).where(a, b)))
fmin = ufunc("fmin", of_tensors(lambda a, b: ((a < b) | b.isnan()).where(a, b)))
ceil, floor, trunc = ufunc("ceil", Tensor.ceil), ufunc("floor", Tensor.floor), ufunc("trunc", Tensor.trunc)
rint = ufunc("rint", _by_parts(Tensor.round))
copysign, nextafter = ufunc("copysign", of_tensors(Tensor.copysign)), ufunc("nextafter", of_tensors(_next_after))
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
logaddexp = ufunc("logaddexp", of_tensors(Tensor.logaddexp))
sin, cos, tan = ufunc("sin", Tensor.sin), ufunc("cos", Tensor.cos), ufunc("tan", Tensor.tan)
sinh, cosh, tanh = ufunc("sinh", Tensor.sinh), ufunc("cosh", Tensor.cosh), ufunc("tanh", Tensor.tanh)
asin = arcsin = ufunc("arcsin", Tensor.asin)
acos = arccos = ufunc("arccos", Tensor.acos)
atan = arctan = ufunc("arctan", Tensor.atan)
asinh = arcsinh = ufunc("arcsinh", Tensor.asinh)
acosh = arccosh = ufunc("arccosh", Tensor.acosh)
atanh = arctanh = ufunc("arctanh", Tensor.atanh)
atan2 = arctan2 = ufunc("arctan2", of_tensors(complex_functions.angle))
hypot = ufunc("hypot", of_tensors(complex_functions.length))
deg2rad = radians = ufunc("deg2rad", lambda x: x._widened() * (math.pi / 180))
float_power, logaddexp2 = ufunc("float_power", operator.pow), ufunc("logaddexp2", of_tensors(rounded_once(_log_add_2)))
heaviside = ufunc("heaviside", of_tensors(lambda x, middle: x.eq(0).where(middle, x.isnan().where(x, x > 0))))
gcd = ufunc("gcd", of_tensors(_gcd))
lcm = ufunc("lcm", of_tensors(lambda a, b: a.abs() // _gcd(a, b).cast(a.dtype) * b.abs()))
bitwise_count, ldexp, spacing = ufunc("bitwise_count", _bit_count), ufunc("ldexp", _scaled), ufunc("spacing", _spacing)
rad2deg = degrees = ufunc("rad2deg", lambda x: x._widened() * (180 / math.pi))


_native.set_operators(globals().__getitem__)


def _inexact(*kinds: Any) -> DType:
    return found if (found := common_dtype(*kinds)).kind in ("float", "complex") else dtypes.float64


def _real_dtype(dtype: DType) -> DType:
    return of_kind("float", dtype.itemsize // 2) if dtype.kind == "complex" else dtype


def _alike(kinds: tuple[Any, ...]) -> list[DType]:
    return [common_dtype(*kinds)] * (len(kinds) + 1)


def _to_real(kinds: tuple[Any, ...]) -> list[DType]:
    return [_inexact(*kinds), _real_dtype(_inexact(*kinds))]


def _to_complex(kinds: tuple[Any, ...]) -> list[DType]:
    whole = common_dtype(*kinds, np.dtype("complex64"))
    return [_real_dtype(whole), _real_dtype(whole), whole]


def of_floats(operation: Callable[[Tensor], Tensor]) -> Elementwise:
    """A function of one array, for which integers become float64."""
    return Elementwise(1, operation, lambda kinds: [_inexact(*kinds)] * 2)


_real, _imag = Elementwise(1, lambda z: z.real, _to_real), Elementwise(1, lambda z: z.imag, _to_real)
_angle = Elementwise(1, lambda z: complex_functions.angle(z.imag, z.real), _to_real)
_clamped = Elementwise(3, Tensor.clamp, _alike)
from_parts = Elementwise(2, lambda real, imag: real._binary("complex", imag), _to_complex)


def _read_only(part: Any) -> Any:
    """A write to a complex array's part could not reach the array, so it is refused."""
    if not part.ndim:
        return part
    if (layout := _native.layout_of(part)) is not None:
        return _native.restrided(part, part.shape, layout[0], False)
    part.setflags(write=False)
    return part


def real(val: ArrayLike) -> Any:
    """The real part. That of a complex array is read-only."""
    x = val if isinstance(val, np.generic) else array_of(val)
    return _read_only(_real(x)) if x.dtype.kind == "c" else x


def imag(val: ArrayLike) -> Any:
    """The imaginary part, which is read-only."""
    x = array_of(val)
    return _read_only(_imag(x) if x.dtype.kind == "c" else result(as_tensor(x).imag.clone(x.device)))


def angle(z: ArrayLike, deg: bool = False) -> ndarray:
    """The angle of each number from the positive real axis."""
    return _angle(z) * (180 / math.pi) if deg else _angle(z)


@functools.lru_cache(maxsize=64)
def _rounder(decimals: int) -> Elementwise:
    scale = 10.0 ** operator.abs(decimals)

    def rounded(part: Tensor) -> Tensor:
        if decimals < 0:
            return (part / scale).round() * scale
        # A number too large to be scaled has no such digits.
        return (part * scale).isfinite().where((part * scale).round() / scale, part)

    def operation(x: Tensor) -> Tensor:
        return x if not x._is_inexact() and decimals >= 0 else _by_parts(rounded)(x.cast(_inexact(dtype_of(x))))

    return Elementwise(1, operation, _alike)


def round(a: ArrayLike, decimals: int = 0, out: ndarray | None = None) -> ndarray:
    """To the nearest multiple of `10 ** -decimals`, with ties to even."""
    return delivered(_rounder(operator.index(decimals))(a), out)


around = round


def clip(a: ArrayLike, min: Any = None, max: Any = None, out: ndarray | None = None, **older: Any) -> ndarray:
    """Limits each element to a range. The bounds may also be named `a_min` and `a_max`."""
    if older:
        if unknown := older.keys() - {"a_min", "a_max"}:
            raise TypeError(f"clip: the argument {unknown.pop()} is not supported")
        min, max = older.get("a_min", min), older.get("a_max", max)
    x: Any = (
        a if isinstance(a, np.generic) else arrays_of(a, *(end for end in (min, max) if isinstance(end, ndarray)))[0]
    )
    if x.dtype.kind in "iu":
        min = None if type(min) is int and min <= checked(x.dtype).min else min
        max = None if type(max) is int and max >= checked(x.dtype).max else max
    if min is None or max is None:
        return delivered(minimum(x, max) if max is not None else maximum(x, min) if min is not None else x.copy(), out)
    return _clamped(x, min, max, out=out) if out is not None else _clamped(x, min, max)


@functools.lru_cache(maxsize=64)
def _replacer(nan: float, posinf: float | None, neginf: float | None) -> Elementwise:
    def replaced(part: Tensor) -> Tensor:
        greatest = float(np.finfo(dtype_of(part)).max)
        ends = (part > 0).where(
            Tensor.const(greatest if posinf is None else posinf, part.dtype), -greatest if neginf is None else neginf
        )
        return part.isnan().where(nan, part.isinf().where(ends, part))

    return Elementwise(1, lambda x: _by_parts(replaced)(x) if x._is_inexact() else x, _alike)


def nan_to_num(
    x: ArrayLike, copy: bool = True, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> ndarray:
    """Replaces NaN, and the infinities by default with the extreme finite numbers."""
    return delivered(_replacer(nan, posinf, neginf)(x), x if not copy and isinstance(x, ndarray) else None)


def _closeness(equal_nan: bool) -> Elementwise:
    def resolve(kinds: tuple[Any, ...]) -> list[DType]:
        common = _inexact(*kinds[:2])
        tolerances = [_real_dtype(common) if isinstance(kind, type) else checked(kind) for kind in kinds[2:]]
        return [common, common, *tolerances, dtypes.bool]

    return Elementwise(4, lambda a, b, *tolerances: a.isclose(b, *tolerances, equal_nan), resolve)


_IS_CLOSE = _closeness(False), _closeness(True)


def isclose(a: ArrayLike, b: ArrayLike, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> ndarray:
    """Whether `|a - b| <= atol + rtol * |b|`."""
    return _IS_CLOSE[bool(equal_nan)](a, b, rtol, atol)


def allclose(a: ArrayLike, b: ArrayLike, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> bool:
    """Whether all elements are `isclose`."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    """Whether the shapes and the elements are equal."""
    if np.shape(a1) != np.shape(a2):
        return False
    return bool(((equal(a1, a2) | isnan(a1) & isnan(a2)) if equal_nan else equal(a1, a2)).all())


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    """Whether the elements are equal after broadcasting."""
    try:
        np.broadcast_shapes(np.shape(a1), np.shape(a2))
    except ValueError:
        return False
    return bool(equal(a1, a2).all())
