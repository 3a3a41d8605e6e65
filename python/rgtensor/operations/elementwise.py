"""Arithmetic, comparisons, bitwise operations and selection. Operands broadcast and are promoted."""

from __future__ import annotations

import functools
import math
from typing import Any, Self

from ..dtype import dtypes, least_upper_dtype, least_upper_float, of_kind
from .arguments import one_of
from .core import Operand
from .movement import Movement
from .precision import difference, rounded_once


def _lerp_gradient(gradient: Any, _: Any, start: Any, end: Any, weight: Any) -> tuple[Any, Any, Any]:
    return gradient * (1 - weight).conj(), gradient * weight.conj(), gradient * (end - start).conj()


class Elementwise(Movement):
    def add(self, x: Operand, reverse: bool = False) -> Self:
        """`self + x`.

        >>> Tensor([1, 2]).add(10).tolist()
        [11, 12]
        """
        return self._binary("add", x, reverse)

    def sub(self, x: Operand, reverse: bool = False) -> Self:
        """`self - x`, or `x - self` with `reverse`.

        >>> Tensor([1, 2]).sub(10, reverse=True).tolist()
        [9, 8]
        """
        return self._binary("sub", x, reverse)

    def mul(self, x: Operand, reverse: bool = False) -> Self:
        """`self * x`.

        >>> Tensor([1, 2]).mul(1.5).tolist()
        [1.5, 3.0]
        """
        return self._binary("mul", x, reverse)

    def mod(self, x: Operand, reverse: bool = False) -> Self:
        """`self % x`: the remainder with the divisor's sign. An integer modulo 0 is 0.

        >>> Tensor([-7, 7]).mod(3).tolist()
        [2, 1]
        """
        return self._binary("floormod", x, reverse)

    def bitwise_and(self, x: Operand, reverse: bool = False) -> Self:
        """`self & x`.

        >>> Tensor([6, 3]).bitwise_and(5).tolist()
        [4, 1]
        """
        return self._binary("and", x, reverse)

    def bitwise_or(self, x: Operand, reverse: bool = False) -> Self:
        """`self | x`.

        >>> Tensor([6, 3]).bitwise_or(1).tolist()
        [7, 3]
        """
        return self._binary("or", x, reverse)

    def bitwise_xor(self, x: Operand, reverse: bool = False) -> Self:
        """`self ^ x`.

        >>> Tensor([6, 3]).bitwise_xor(5).tolist()
        [3, 6]
        """
        return self._binary("xor", x, reverse)

    def lshift(self, x: Operand, reverse: bool = False) -> Self:
        """`self << x`. Shifting by the dtype's width or more gives 0.

        >>> Tensor([1, 3]).lshift(2).tolist()
        [4, 12]
        """
        return self._binary("shl", x, reverse)

    def rshift(self, x: Operand, reverse: bool = False) -> Self:
        """`self >> x`, which keeps the sign.

        >>> Tensor([-8, 8]).rshift(2).tolist()
        [-2, 2]
        """
        return self._binary("shr", x, reverse)

    def fmod(self, x: Operand) -> Self:
        """The remainder with the dividend's sign.

        >>> Tensor([-7, 7]).fmod(3).tolist()
        [-1, 1]
        """
        return self._binary("cmod", x)

    def maximum(self, x: Operand) -> Self:
        """The greater of the two, or NaN if either is.

        >>> Tensor([1, 5]).maximum(3).tolist()
        [3, 5]
        """
        return self._binary("max", x)

    def minimum(self, x: Operand) -> Self:
        """The lesser of the two, or NaN if either is.

        >>> Tensor([1, 5]).minimum(3).tolist()
        [1, 3]
        """
        return self._binary("min", x)

    def eq(self, x: Operand) -> Self:
        """Where the two are equal.

        >>> Tensor([1, 2]).eq(2).tolist()
        [False, True]
        """
        return self._binary("cmpeq", x)

    def ne(self, x: Operand) -> Self:
        """Where the two differ.

        >>> Tensor([1, 2]).ne(2).tolist()
        [True, False]
        """
        return self._binary("cmpne", x)

    def neg(self) -> Self:
        """`-self`. For bools it is negation.

        >>> Tensor([1, -2]).neg().tolist()
        [-1, 2]
        """
        return self._unary("neg")

    def abs(self) -> Self:
        """The magnitude, which is real for a complex number.

        >>> Tensor([3 + 4j]).abs().tolist()
        [5.0]
        """
        return self._unary("abs")

    def bitwise_not(self) -> Self:
        """`~self`.

        >>> Tensor([0, 5]).bitwise_not().tolist()
        [-1, -6]
        """
        return self._unary("not")

    def floor(self) -> Self:
        """Rounds down.

        >>> Tensor([-1.5, 1.5]).floor().tolist()
        [-2.0, 1.0]
        """
        return self._unary("floor")

    def ceil(self) -> Self:
        """Rounds up.

        >>> Tensor([-1.5, 1.5]).ceil().tolist()
        [-1.0, 2.0]
        """
        return self._unary("ceil")

    def trunc(self) -> Self:
        """Rounds towards zero.

        >>> Tensor([-1.5, 1.5]).trunc().tolist()
        [-1.0, 1.0]
        """
        return self._unary("trunc")

    def round(self) -> Self:
        """Rounds to the nearest integer, ties to even.

        >>> Tensor([0.5, 1.5, 2.6]).round().tolist()
        [0.0, 2.0, 3.0]
        """
        return self._unary("round")

    def div(self, x: Operand, reverse: bool = False, rounding_mode: str | None = None) -> Self:
        """True division, which gives floats, or division rounded by `"floor"` or `"trunc"`.

        >>> Tensor([-7, 7]).div(2).tolist(), Tensor([-7, 7]).div(2, rounding_mode="trunc").tolist()
        ([-3.5, 3.5], [-3, 3])
        """
        one_of("div: rounding_mode", rounding_mode, (None, "floor", "trunc"))
        return self._binary({None: "fdiv", "floor": "floordiv", "trunc": "cdiv"}[rounding_mode], x, reverse)

    def pow(self, x: Operand, reverse: bool = False) -> Self:
        """`self ** x`.

        >>> Tensor([-2.0, 3.0]).pow(2).tolist()
        [4.0, 9.0]
        """
        if reverse or not isinstance(x, int | float):
            return self._binary("pow", x, reverse)
        base = self._to(self._value(x).dtype)
        if x < 0 and not base._is_inexact():
            raise ValueError(f"pow: integers cannot be raised to the negative power {x}; cast them to float first")
        if x == 0.5:
            return base._unary("sqrt")
        # As in NumPy, a complex number's whole powers are products: its angle would be rounded, and then multiplied.
        multiplied = range(-99, 100) if base.dtype.kind == "complex" else range(-1, 5)
        if x == 0 or x not in multiplied or base.dtype.itemsize < 4:
            return base._binary("pow", x)
        if x < 0:
            return 1 / base**-x
        return base if x == 1 else base.pow(x // 2).square() if x % 2 == 0 else base ** (x - 1) * base

    def _is_inexact(self) -> bool:
        return self.dtype.kind in ("float", "complex")

    def square(self) -> Self:
        """`self * self`.

        >>> Tensor([-3, 2]).square().tolist()
        [9, 4]
        """
        return self * self

    def _squared_size(self) -> Self:
        """`|self| ** 2`, which is real, without a square root."""
        return self.real * self.real + self.imag * self.imag if dtypes.is_complex(self.dtype) else self * self

    def reciprocal(self) -> Self:
        """`1 / self`.

        >>> Tensor([2, 4]).reciprocal().tolist()
        [0.5, 0.25]
        """
        return 1 / self

    def logical_not(self) -> Self:
        """Where the elements are zero.

        >>> Tensor([0.0, 2.0]).logical_not().tolist()
        [True, False]
        """
        return ~self._to(dtypes.bool)

    def where(self, x: Operand, y: Operand) -> Self:
        """`x` where this value is true, and `y` elsewhere.

        >>> Tensor([True, False]).where(1, Tensor([8, 9])).tolist()
        [1, 9]
        """
        return self._where(x, y)

    def masked_fill(self, mask: Operand, value: Operand) -> Self:
        """`value` where the mask is true, and this value elsewhere.

        >>> Tensor([1, 2]).masked_fill(Tensor([True, False]), 0).tolist()
        [0, 2]
        """
        return self._value(mask)._where(value, self)

    def sign(self) -> Self:
        """-1, 0 or 1, or NaN. For a complex number, the point on the unit circle.

        >>> Tensor([-3.0, 0.0, 2.0]).sign().tolist()
        [-1.0, 0.0, 1.0]
        """
        if dtypes.is_complex(self.dtype):
            return self / self.eq(0).where(1, self.abs())
        if self.dtype.kind in ("bool", "uint"):
            return self.ne(0)._to(self.dtype)
        return (self > 0).where(1, (self < 0).where(-1, self.eq(0).where(0, self.trunc())))

    def copysign(self, other: Operand) -> Self:
        """This value's magnitude with the sign of `other`, which may be a signed zero.

        >>> Tensor([1.0, -2.0]).copysign(Tensor([-0.0, 3.0])).tolist()
        [-1.0, 2.0]
        """
        other = self._value(other)
        magnitude = self._to(least_upper_dtype(self.dtype, other.dtype)).abs()
        if other.is_floating_point():
            other = other._apply("bitcast", of_kind("int", other.dtype.itemsize))
        return (other < 0).where(-magnitude, magnitude)

    def clamp(self, min_: Operand | None = None, max_: Operand | None = None) -> Self:
        """Limits the elements to a range, either end of which may be left open.

        >>> Tensor([-2, 0, 5]).clamp(-1, 3).tolist()
        [-1, 0, 3]
        """
        if min_ is None and max_ is None:
            raise ValueError("clamp: give min_, max_ or both")
        # Unlike `maximum`, a selection gives an element on the boundary its whole gradient.
        low = self if min_ is None else self._or_nan(self < min_, min_).where(min_, self)
        return low if max_ is None else self._or_nan(low > max_, max_).where(max_, low)

    def _or_nan(self, condition: Self, bound: Operand) -> Self:
        is_plain = isinstance(bound, int | float) and not math.isnan(bound)
        return condition if is_plain else condition | self._value(bound).isnan()

    def clip(self, min_: Operand | None = None, max_: Operand | None = None) -> Self:
        """The same as `clamp`.

        >>> Tensor([-2, 0, 5]).clip(max_=1).tolist()
        [-2, 0, 1]
        """
        return self.clamp(min_, max_)

    @rounded_once
    def lerp(self, end: Operand, weight: Operand) -> Self:
        """The point `weight` of the way from this value to `end`.

        >>> Tensor([0.0, 10.0]).lerp(Tensor([4.0, 2.0]), 0.25).tolist()
        [1.0, 8.0]
        """
        given = [self._value(x) for x in (self, end, weight) if not isinstance(x, int | float)]
        start = self._to(least_upper_float(least_upper_dtype(*(x.dtype for x in given))))
        last, share = (start._value(x)._to(start.dtype) for x in (end, weight))
        gap, rest = last - start, 1 - share
        # Counting from the nearer end makes both exact. Ends too far apart for that are weighted one by one.
        near = (share.real < 0.5).where(start + gap * share, last - gap * rest)
        far = rest.eq(0).where(0, start * rest) + share.eq(0).where(0, last * share)
        point = gap.isfinite().where(near, far)
        return point._with_gradient(_lerp_gradient, *(x._expand(point.shape) for x in (start, last, share)))

    def isnan(self) -> Self:
        """Where the elements are NaN.

        >>> Tensor([1.0, nan]).isnan().tolist()
        [False, True]
        """
        return self.ne(self)

    def isinf(self, detect_positive: bool = True, detect_negative: bool = True) -> Self:
        """Where the elements are infinite.

        >>> Tensor([1.0, inf, -inf]).isinf().tolist()
        [False, True, True]
        """
        if dtypes.is_complex(self.dtype):
            return self.real.isinf(detect_positive, detect_negative) | self.imag.isinf(detect_positive, detect_negative)
        return (self.eq(math.inf) & detect_positive) | (self.eq(-math.inf) & detect_negative)

    def isfinite(self) -> Self:
        """Where the elements are neither infinite nor NaN.

        >>> Tensor([1.0, inf, nan]).isfinite().tolist()
        [True, False, False]
        """
        return ~(self.isinf() | self.isnan())

    def isclose(self, other: Operand, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Self:
        """Where `|self - other| <= atol + rtol * |other|`.

        >>> Tensor([1.0, 1.0]).isclose(Tensor([1.000001, 1.1])).tolist()
        [True, False]
        """
        target = self._value(other)
        gap = difference(self, target).abs()
        size = target._to(least_upper_dtype(target.dtype, gap.dtype)).abs()
        close: Self = (gap <= atol + rtol * size) & target.isfinite() | self.eq(other)
        return close | (self.isnan() & target.isnan()) if equal_nan else close

    def conj(self) -> Self:
        """The complex conjugate.

        >>> Tensor([1 + 2j]).conj().tolist()
        [(1-2j)]
        """
        return self.real._binary("complex", -self.imag) if dtypes.is_complex(self.dtype) else self._new()

    def threefry(self, seed: Operand) -> Self:
        """Threefry-2x32 of these counters under a key. Each is two words in a `uint64`, the first word lowest.

        >>> Tensor([0], dtype="uint64").threefry(0).tolist()
        [11077253088097075545]
        """
        return self._binary("threefry", seed)

    def usum(self, *uops: Operand) -> Self:
        """The elementwise sum of all of these.

        >>> Tensor([1, 2]).usum(10, 100).tolist()
        [111, 112]
        """
        return functools.reduce(type(self).add, uops, self._new())

    def uprod(self, *uops: Operand) -> Self:
        """The elementwise product of all of these.

        >>> Tensor([1, 2]).uprod(2, 3).tolist()
        [6, 12]
        """
        return functools.reduce(type(self).mul, uops, self._new())

    @property
    def real(self) -> Self:
        """The real part.

        >>> Tensor([1 + 2j]).real.tolist()
        [1.0]
        """
        return self._unary("real")

    @property
    def imag(self) -> Self:
        """The imaginary part, which is zero for a real dtype.

        >>> Tensor([1 + 2j]).imag.tolist()
        [2.0]
        """
        return self._unary("imag")

    def __add__(self, x: Operand) -> Self:
        return self._binary("add", x)

    def __radd__(self, x: Operand) -> Self:
        return self._binary("add", x, True)

    def __sub__(self, x: Operand) -> Self:
        return self._binary("sub", x)

    def __rsub__(self, x: Operand) -> Self:
        return self._binary("sub", x, True)

    def __mul__(self, x: Operand) -> Self:
        return self._binary("mul", x)

    def __rmul__(self, x: Operand) -> Self:
        return self._binary("mul", x, True)

    def __truediv__(self, x: Operand) -> Self:
        return self._binary("fdiv", x)

    def __rtruediv__(self, x: Operand) -> Self:
        return self._binary("fdiv", x, True)

    def __floordiv__(self, x: Operand) -> Self:
        return self._binary("floordiv", x)

    def __rfloordiv__(self, x: Operand) -> Self:
        return self._binary("floordiv", x, True)

    def __mod__(self, x: Operand) -> Self:
        return self._binary("floormod", x)

    def __rmod__(self, x: Operand) -> Self:
        return self._binary("floormod", x, True)

    def __and__(self, x: Operand) -> Self:
        return self._binary("and", x)

    def __rand__(self, x: Operand) -> Self:
        return self._binary("and", x, True)

    def __or__(self, x: Operand) -> Self:
        return self._binary("or", x)

    def __ror__(self, x: Operand) -> Self:
        return self._binary("or", x, True)

    def __xor__(self, x: Operand) -> Self:
        return self._binary("xor", x)

    def __rxor__(self, x: Operand) -> Self:
        return self._binary("xor", x, True)

    def __lshift__(self, x: Operand) -> Self:
        return self._binary("shl", x)

    def __rlshift__(self, x: Operand) -> Self:
        return self._binary("shl", x, True)

    def __rshift__(self, x: Operand) -> Self:
        return self._binary("shr", x)

    def __rrshift__(self, x: Operand) -> Self:
        return self._binary("shr", x, True)

    def __pow__(self, x: Operand) -> Self:
        return self.pow(x)

    def __rpow__(self, x: Operand) -> Self:
        return self.pow(x, True)

    def __lt__(self, x: Operand) -> Self:
        return self._binary("cmplt", x)

    def __le__(self, x: Operand) -> Self:
        return self._binary("cmple", x)

    def __gt__(self, x: Operand) -> Self:
        return self._binary("cmplt", x, True)

    def __ge__(self, x: Operand) -> Self:
        return self._binary("cmple", x, True)

    def __neg__(self) -> Self:
        return self._unary("neg")

    def __pos__(self) -> Self:
        return self._new()

    def __abs__(self) -> Self:
        return self._unary("abs")

    def __invert__(self) -> Self:
        return self._unary("not")
