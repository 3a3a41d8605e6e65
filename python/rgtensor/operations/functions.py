"""Exponentials, logarithms, and trigonometric and hyperbolic functions. Integers become float32 first."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

from ..dtype import dtypes, least_upper_dtype, least_upper_float
from . import complex_functions
from .complex_functions import LARGE
from .core import Operand
from .elementwise import Elementwise

V = TypeVar("V", bound=Elementwise)


def composed(derivative: Callable[[Any, Any], Any]) -> Callable[[Callable[[V], V]], Callable[[V], V]]:
    """For a function built from several primitives: works in float32 or wider, and differentiates by
    `derivative(x, y)`, since the formula's branches have singular points that the function lacks."""

    def rule(gradient: Any, y: Any, x: Any) -> tuple[Any]:
        return (gradient * derivative(x, y).conj(),)

    def decorate(formula: Callable[[V], V]) -> Callable[[V], V]:
        @functools.wraps(formula)
        def function(self: V) -> V:
            if dtypes.is_complex(self.dtype) and formula.__name__ in complex_functions.FUNCTIONS:
                return cast(V, complex_functions.evaluate(formula.__name__, self))
            x = self._widened()
            return formula(x)._with_gradient(rule, x)._to(least_upper_float(self.dtype))

        return function

    return decorate


def _one_over_hypotenuse(x: Any) -> Any:
    """`1 / sqrt(x * x + 1)`, without overflow."""
    moderate = x.clamp(-LARGE, LARGE)
    return (moderate * moderate + 1).rsqrt() * (LARGE / x.abs().clamp(LARGE))


def _logaddexp_gradient(gradient: Any, _: Any, a: Any, b: Any) -> tuple[Any, Any]:
    lead = (a.eq(b) & a.isinf()).where(0, a - b)
    return gradient * lead.sigmoid(), gradient * (-lead).sigmoid()


class Functions(Elementwise):
    def _primitive(self, name: str) -> Self:
        """For a function that is a primitive only on real numbers."""
        return (
            cast(Self, complex_functions.evaluate(name, self)) if dtypes.is_complex(self.dtype) else self._unary(name)
        )

    def sqrt(self) -> Self:
        """The square root.

        >>> Tensor([4, 9]).sqrt().numpy()
        array([2., 3.], dtype=float32)
        """
        return self._unary("sqrt")

    @composed(lambda x, y: -0.5 * y * y * y)
    def rsqrt(self) -> Self:
        """`1 / sqrt(x)`.

        >>> Tensor([4]).rsqrt().numpy()
        array([0.5], dtype=float32)
        """
        return 1 / self.sqrt()

    def exp(self) -> Self:
        """`e ** x`.

        >>> Tensor([1]).exp().numpy()
        array([2.7183], dtype=float32)
        """
        return self._unary("exp")

    def exp2(self) -> Self:
        """`2 ** x`.

        >>> Tensor([3]).exp2().numpy()
        array([8.], dtype=float32)
        """
        return self._primitive("exp2")

    def expm1(self) -> Self:
        """`exp(x) - 1`, accurate near zero.

        >>> Tensor([1e-10]).expm1().numpy()
        array([1.e-10], dtype=float32)
        """
        return self._primitive("expm1")

    def log(self) -> Self:
        """The natural logarithm.

        >>> Tensor([2]).log().numpy()
        array([0.6931], dtype=float32)
        """
        return self._unary("log")

    def log2(self) -> Self:
        """The logarithm to base 2.

        >>> Tensor([8]).log2().numpy()
        array([3.], dtype=float32)
        """
        return self._primitive("log2")

    @composed(lambda x, y: math.log10(math.e) / x)
    def log10(self) -> Self:
        """The logarithm to base 10.

        >>> Tensor([100]).log10().numpy()
        array([2.], dtype=float32)
        """
        # Each is the form that gives whole numbers at the most powers of ten: to 1e22, and in float32 to 1e18.
        return self.log2() * math.log10(2) if self.dtype is dtypes.float64 else self.log() / math.log(10)

    def log1p(self) -> Self:
        """`log(1 + x)`, accurate near zero.

        >>> Tensor([1e-10]).log1p().numpy()
        array([1.e-10], dtype=float32)
        """
        return self._primitive("log1p")

    def sin(self) -> Self:
        """The sine.

        >>> Tensor([1]).sin().numpy()
        array([0.8415], dtype=float32)
        """
        return self._primitive("sin")

    def cos(self) -> Self:
        """The cosine.

        >>> Tensor([1]).cos().numpy()
        array([0.5403], dtype=float32)
        """
        return self._primitive("cos")

    @composed(lambda x, y: 1 + y * y)
    def tan(self) -> Self:
        """The tangent.

        >>> Tensor([1]).tan().numpy()
        array([1.5574], dtype=float32)
        """
        return self.sin() / self.cos()

    @composed(lambda x, y: ((1 - x) * (1 + x)).rsqrt())
    def asin(self) -> Self:
        """The inverse sine.

        >>> Tensor([1]).asin().numpy()
        array([1.5708], dtype=float32)
        """
        return (self / ((1 - self) * (1 + self)).sqrt()).atan()

    @composed(lambda x, y: -((1 - x) * (1 + x)).rsqrt())
    def acos(self) -> Self:
        """The inverse cosine.

        >>> Tensor([-1]).acos().numpy()
        array([3.1416], dtype=float32)
        """
        return 2 * ((1 - self) / (1 + self)).sqrt().atan()

    def atan(self) -> Self:
        """The inverse tangent.

        >>> Tensor([1]).atan().numpy()
        array([0.7854], dtype=float32)
        """
        return self._primitive("atan")

    @composed(lambda x, y: x.cosh())
    def sinh(self) -> Self:
        """The hyperbolic sine.

        >>> Tensor([1]).sinh().numpy()
        array([1.1752], dtype=float32)
        """
        size = self.abs()
        grown = size.expm1()
        return (size < 20).where(0.5 * (grown + grown / (grown + 1)), self.cosh()).copysign(self)

    @composed(lambda x, y: x.sinh())
    def cosh(self) -> Self:
        """The hyperbolic cosine.

        >>> Tensor([1]).cosh().numpy()
        array([1.5431], dtype=float32)
        """
        # `exp(x)` itself would overflow a little before the result does.
        root = (0.5 * self).exp()
        return 0.5 * root * root + 0.5 / root / root

    def tanh(self) -> Self:
        """The hyperbolic tangent.

        >>> Tensor([1]).tanh().numpy()
        array([0.7616], dtype=float32)
        """
        return self._primitive("tanh")

    @composed(lambda x, y: _one_over_hypotenuse(x))
    def asinh(self) -> Self:
        """The inverse hyperbolic sine.

        >>> Tensor([1]).asinh().numpy()
        array([0.8814], dtype=float32)
        """
        size = self.abs()
        moderate = (size + size * size / (1 + (1 + size * size).sqrt())).log1p()
        return (size > LARGE).where(size.log() + math.log(2), moderate).copysign(self)

    @composed(lambda x, y: (x - 1).rsqrt() * (x + 1).rsqrt())
    def acosh(self) -> Self:
        """The inverse hyperbolic cosine.

        >>> Tensor([2]).acosh().numpy()
        array([1.317], dtype=float32)
        """
        moderate = (self - 1 + (self - 1).sqrt() * (self + 1).sqrt()).log1p()
        return (self > LARGE).where(self.log() + math.log(2), moderate)

    @composed(lambda x, y: 1 / ((1 - x) * (1 + x)))
    def atanh(self) -> Self:
        """The inverse hyperbolic tangent.

        >>> Tensor([0.5]).atanh().numpy()
        array([0.5493], dtype=float32)
        """
        size = self.abs()
        return (0.5 * (2 * size / (1 - size)).log1p()).copysign(self)

    def erf(self) -> Self:
        """The error function.

        >>> Tensor([1]).erf().numpy()
        array([0.8427], dtype=float32)
        """
        return self._unary("erf")

    def sigmoid(self) -> Self:
        """`1 / (1 + exp(-x))`.

        >>> Tensor([0]).sigmoid().numpy()
        array([0.5], dtype=float32)
        """
        return self._unary("sigmoid")

    def logaddexp(self, other: Operand) -> Self:
        """`log(exp(self) + exp(other))`, without overflow.

        >>> Tensor([100.0]).logaddexp(100).numpy()
        array([100.6931], dtype=float32)
        """
        other = self._value(other)
        dtype = least_upper_float(least_upper_dtype(self.dtype, other.dtype))
        a, b = self._to(dtype)._widened(), other._to(dtype)._widened()
        # Equal infinities have no difference.
        total = a.maximum(b) + a.eq(b).where(0, -(a - b).abs()).exp().log1p()
        return total._with_gradient(_logaddexp_gradient, a._expand(total.shape), b._expand(total.shape))._to(dtype)
