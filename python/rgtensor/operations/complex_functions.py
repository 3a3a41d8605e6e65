"""Functions of a complex number, on its parts, with the branch cuts and edge values of C99's Annex G.

The inverse functions follow Kahan, "Branch Cuts for Complex Elementary Functions", 1987.
"""

import math
from collections.abc import Callable
from typing import Any

Parts = tuple[Any, Any]
Formula = Callable[[Any, Any], Parts]

# Beyond this, `z * z + 1` rounds to `z * z` in every dtype, and may overflow.
LARGE = 1e8


def _on_parts(name: str, x: Any, y: Any) -> Parts:
    result = x._binary("complex", y)._unary(name)
    return result.real, result.imag


def angle(y: Any, x: Any) -> Any:
    turn = _on_parts("log", x, y)[1]
    return turn._with_gradient(_angle_gradient, *(part._to(turn.dtype)._expand(turn.shape) for part in (y, x)))


def _angle_gradient(gradient: Any, _: Any, y: Any, x: Any) -> Parts:
    """0 at the origin, as in PyTorch, and at infinity, which is its limit."""
    is_flat = (x.eq(0) & y.eq(0)) | x.isinf() | y.isinf()
    x, y, gradient = is_flat.where(1, x), is_flat.where(1, y), is_flat.where(0, gradient)
    radius = length(x, y)
    return gradient * (x / radius / radius), gradient * (-y / radius / radius)


def length(x: Any, y: Any) -> Any:
    size = x._binary("complex", y).abs()
    return size._with_gradient(_length_gradient, *(part._to(size.dtype)._expand(size.shape) for part in (x, y)))


def _length_gradient(gradient: Any, size: Any, x: Any, y: Any) -> Parts:
    """0 at the origin, and its limit where one side is infinite."""
    divisor = size.eq(0).where(1, size)
    along_x, along_y = ((a.isinf() & b.isfinite()).where(a.sign(), a / divisor) for a, b in ((x, y), (y, x)))
    return gradient * along_x, gradient * along_y


def _product(a: Any, b: Any) -> Any:
    """A zero factor wins over an infinity or a NaN."""
    return (a.eq(0) | b.eq(0)).where(a.const_like(0).copysign(a) * b.const_like(1).copysign(b), a * b)


def _hyperbolic(x: Any, y: Any, along: Any, across: Any) -> Parts:
    return (x.isinf() & ~y.isfinite()).where(math.inf, _product(along, y.cos())), _product(across, y.sin())


def _sinh(x: Any, y: Any) -> Parts:
    return _hyperbolic(x, y, x.sinh(), x.cosh())


def _cosh(x: Any, y: Any) -> Parts:
    return _hyperbolic(x, y, x.cosh(), x.sinh())


def _tanh(x: Any, y: Any) -> Parts:
    tangent, sine, is_flat = y.tan(), x.sinh(), (x.abs() > 20) & y.isfinite() | x.isinf()
    secant = 1 + tangent * tangent
    divisor = 1 + secant * sine * sine
    real = is_flat.where(x.sign(), x.eq(0).where(x, secant * x.cosh() * sine / divisor))
    faded = _product(4 * (-2 * x.abs()).exp(), y.sin() * y.cos())
    return real, y.eq(0).where(y, is_flat.where(faded, tangent / divisor))


def _arc_parts(x: Any, y: Any) -> tuple[Any, Any, Any]:
    """The real parts of the arcsine and of the arccosine, and the arcsine's imaginary part."""
    (a, b), (c, d) = _on_parts("sqrt", 1 - x, -y), _on_parts("sqrt", 1 + x, y)
    is_far = (x.abs() > LARGE) | (y.abs() > LARGE)
    sine = x.eq(0).where(x, angle(x, is_far.where(y.abs(), a * c - b * d)))
    cosine = x.eq(0).where(math.pi / 2, is_far.where(angle(y.abs(), x), 2 * angle(a, c)))
    height = is_far.where(_on_parts("log", x, y)[0] + math.log(2), (a * d - b * c).asinh())
    return sine, cosine, height.copysign(y)


def _asin(x: Any, y: Any) -> Parts:
    sine, _, height = _arc_parts(x, y)
    return sine, height


def _acos(x: Any, y: Any) -> Parts:
    _, cosine, height = _arc_parts(x, y)
    return cosine, -height


def _acosh(x: Any, y: Any) -> Parts:
    _, cosine, height = _arc_parts(x, y)
    return height.abs(), cosine.copysign(y)


def _atanh(x: Any, y: Any) -> Parts:
    size, is_far = x.abs(), (x.abs() > LARGE) | (y.abs() > LARGE)
    gap, radius = length(1 - size, y), length(x, y)
    near = (gap < 1 / LARGE).where(-0.5 * (gap / 2).log(), 0.25 * (4 * size / gap / gap).log1p())
    real = (radius.isinf() | x.eq(0)).where(0, is_far.where(size / radius / radius, near))
    turn = (is_far & ~y.isnan()).where(math.pi / 2, 0.5 * angle(2 * y, (1 - size) * (1 + size) - y * y))
    return real.copysign(x), (x.isnan() & ~y.isinf()).where(x, turn.copysign(y))


def _expm1(x: Any, y: Any) -> Parts:
    real, imaginary = _on_parts("exp", x, y)
    return (x.abs() < 1).where(x.expm1() * y.cos() - 2 * (y / 2).sin().square(), real - 1), imaginary


def _log1p(x: Any, y: Any) -> Parts:
    real, imaginary = _on_parts("log", 1 + x, y)
    return (length(x, y) < 0.5).where(0.5 * (x * (2 + x) + y * y).log1p(), real), imaginary


def _logarithm(base: float) -> Formula:
    def formula(x: Any, y: Any) -> Parts:
        real, imaginary = _on_parts("log", x, y)
        return real / math.log(base), imaginary / math.log(base)

    return formula


def _mirrored(formula: Formula) -> Formula:
    """Reflects the plane in its diagonal, which takes an odd circular function to the hyperbolic one, and back."""
    return lambda x, y: formula(y, x)[::-1]


# Each function's formula, and its derivative from its argument and its value.
FUNCTIONS: dict[str, tuple[Formula, Callable[[Any, Any], Any]]] = {
    "exp2": (lambda x, y: _on_parts("exp", x * math.log(2), y * math.log(2)), lambda z, w: w * math.log(2)),
    "expm1": (_expm1, lambda z, w: w + 1),
    "log1p": (_log1p, lambda z, w: 1 / (1 + z)),
    "log2": (_logarithm(2), lambda z, w: 1 / (z * math.log(2))),
    "log10": (_logarithm(10), lambda z, w: 1 / (z * math.log(10))),
    "sin": (_mirrored(_sinh), lambda z, w: z.cos()),
    "cos": (lambda x, y: _cosh(-y, x), lambda z, w: -z.sin()),
    "tan": (_mirrored(_tanh), lambda z, w: 1 + w * w),
    "sinh": (_sinh, lambda z, w: z.cosh()),
    "cosh": (_cosh, lambda z, w: z.sinh()),
    "tanh": (_tanh, lambda z, w: 1 - w * w),
    "asin": (_asin, lambda z, w: 1 / w.cos()),
    "acos": (_acos, lambda z, w: -1 / w.sin()),
    "atan": (_mirrored(_atanh), lambda z, w: 1 / (1 + z * z)),
    "asinh": (_mirrored(_asin), lambda z, w: 1 / w.cosh()),
    "acosh": (_acosh, lambda z, w: 1 / w.sinh()),
    "atanh": (_atanh, lambda z, w: 1 / (1 - z * z)),
}


def _rule(derivative: Callable[[Any, Any], Any]) -> Callable[..., tuple[Any]]:
    return lambda gradient, w, z: (gradient * derivative(z, w).conj(),)


_RULES = {name: _rule(derivative) for name, (_, derivative) in FUNCTIONS.items()}


def evaluate(name: str, z: Any) -> Any:
    real, imaginary = FUNCTIONS[name][0](z.real, z.imag)
    return real._binary("complex", imaginary)._with_gradient(_RULES[name], z)
