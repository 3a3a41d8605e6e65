"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from . import linalg
from .arrays import ArrayLike
from .creation import arange, eye, ones, vander, zeros, zeros_like
from .elementwise import isclose, sqrt
from .joining import concatenate
from .operands import array_of, arrays_of
from .picking import trim_zeros
from .products import convolve, outer
from .searching import sort
from .views import atleast_1d


def _coefficients(p: ArrayLike) -> Any:
    return p.coeffs if isinstance(p, poly1d) else atleast_1d(p)


def _like(made: Any, *given: ArrayLike) -> Any:
    return poly1d(made) if any(isinstance(p, poly1d) for p in given) else made


def polyval(p: ArrayLike, x: ArrayLike) -> Any:
    """A polynomial at `x`."""
    at: Any
    value: Any
    if isinstance(x, poly1d):
        coefficients, at, value = _coefficients(p), x, poly1d(0)
    else:
        coefficients, at = arrays_of(_coefficients(p) if isinstance(p, poly1d) else p, x)
        value = zeros_like(at, np.result_type(coefficients.dtype, at.dtype))[()]
    for coefficient in coefficients:
        value = value * at + coefficient
    return value


def polyadd(a1: ArrayLike, a2: ArrayLike) -> Any:
    """The sum."""
    shorter, longer = sorted(map(_coefficients, (a1, a2)), key=len)
    return _like(longer + concatenate([zeros_like(shorter, shape=len(longer) - len(shorter)), shorter]), a1, a2)


def polysub(a1: ArrayLike, a2: ArrayLike) -> Any:
    """The difference."""
    first, second = map(_coefficients, (a1, a2))
    return _like(polyadd(first, -second.astype(np.result_type(first.dtype, second.dtype))), a1, a2)


def polymul(a1: ArrayLike, a2: ArrayLike) -> Any:
    """The product."""
    return _like(convolve(poly1d(a1).coeffs, poly1d(a2).coeffs), a1, a2)


def polydiv(u: ArrayLike, v: ArrayLike) -> tuple[Any, Any]:
    """The quotient and the remainder."""
    divisor = _coefficients(v) + 0.0
    rest = _coefficients(u) + 0 * divisor[0]
    quotient = zeros_like(rest, shape=max(len(rest) - len(divisor) + 1, 1))
    for at in range(len(rest) - len(divisor) + 1):
        quotient[at] = rest[at] / divisor[0]
        rest[at : at + len(divisor)] -= quotient[at] * divisor
    while len(rest) > 1 and isclose(rest[0], 0, 1e-14):
        rest = rest[1:]
    return _like(quotient, u, v), _like(rest, u, v)


def polyder(p: ArrayLike, m: int = 1) -> Any:
    """The derivative of order `m`."""
    if m < 0:
        raise ValueError(f"polyder: the order {m} is negative")
    found = _coefficients(p)
    for _ in range(m):
        found = found[:-1] * arange(len(found) - 1, 0, -1, device=found.device)
    return _like(found, p)


def polyint(p: ArrayLike, m: int = 1, k: ArrayLike = None) -> Any:
    """The integral of order `m`, with these constants."""
    found, constants = _coefficients(p), atleast_1d(0.0 if k is None else k)
    if m < 0 or 1 != len(constants) < m:
        raise ValueError(f"polyint: cannot integrate {m} times with {len(constants)} constants")
    for at in range(m):
        found = concatenate(
            [found / arange(len(found), 0, -1, device=found.device), constants[at % len(constants), None]]
        )
    return _like(found, p)


def poly(seq_of_zeros: ArrayLike) -> Any:
    """The polynomial with these roots, or with a matrix's eigenvalues as its roots."""
    found = _coefficients(seq_of_zeros)
    found = linalg.eigvals(found) if found.ndim == 2 else found + 0.0
    made = ones(1, found.dtype)
    for root in found:
        made = concatenate([made, [0]]) - concatenate([[0], made * root])
    return made.real.copy() if made.dtype.kind == "c" and (sort(found) == sort(found.conj())).all() else made


def roots(p: ArrayLike) -> Any:
    """The eigenvalues of the companion matrix. They are real if all are."""
    if (given := _coefficients(p)).ndim != 1:
        raise ValueError(f"roots: the shape {given.shape} is not that of a vector")
    leading = trim_zeros(given + 0.0, "f")
    found = trim_zeros(leading, "b")
    values = found[:0]
    if len(found) > 1:
        companion = eye(len(found) - 1, k=-1, dtype=found.dtype)
        companion[0] = -found[1:] / found[0]
        values = linalg.eigvals(companion)
        values = values if found.dtype.kind == "c" or values.imag.any() else values.real
    return concatenate([values, zeros(len(leading) - len(found), values.dtype)])


def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike = None,
    cov: Any = False,
) -> Any:
    """The least-squares polynomial, or one for each column of `y`. `full` adds the rest of what `lstsq` gives, and
    `cov` the coefficients' covariance."""
    points, heights = (each + 0.0 for each in arrays_of(x, y))
    if deg < 0 or points.ndim != 1 or not points.size or heights.ndim not in (1, 2) or len(points) != len(heights):
        raise TypeError(f"polyfit: cannot fit degree {deg} to x of shape {points.shape} and y of shape {heights.shape}")
    rcond = len(points) * np.finfo(points.dtype).eps if rcond is None else rcond
    powers = vander(points, deg + 1)
    if w is not None:
        powers, heights = powers * array_of(w)[:, None], (heights.T * w).T
    scales = sqrt((powers * powers).sum(0))
    powers = powers / scales
    solution, residuals, rank, values = linalg.lstsq(powers, heights, rcond)
    solution = (solution.T / scales).T
    if full:
        return solution, residuals, rank, values, rcond
    if isinstance(rank, np.generic) and rank != deg + 1:
        warnings.warn("polyfit: the fit is poorly conditioned", np.exceptions.RankWarning, stacklevel=2)
    if not cov:
        return solution
    if cov != "unscaled" and len(points) <= deg + 1:
        raise ValueError("polyfit: a covariance needs more points than coefficients")
    spread = linalg.inv(powers.T @ powers) / outer(scales, scales)
    factor = 1 if cov == "unscaled" else residuals / (len(points) - deg - 1)
    return solution, (spread if heights.ndim == 1 else spread[..., None]) * factor


class poly1d:
    """A polynomial with arithmetic, from its coefficients or, with `r`, its roots."""

    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None

    def __init__(self, c_or_r: ArrayLike, r: bool = False, variable: str | None = None) -> None:
        if (given := poly(c_or_r) if r else _coefficients(c_or_r)).ndim != 1:
            raise ValueError(f"poly1d: the shape {given.shape} is not that of a vector")
        self.coeffs = trimmed if len(trimmed := trim_zeros(given, "f")) else zeros(1, given.dtype)
        self.variable = variable or getattr(c_or_r, "variable", "x")

    c = coef = coefficients = property(lambda self: self.coeffs)
    o = order = property(lambda self: len(self.coeffs) - 1)
    r = roots = property(roots)

    def __call__(self, x: ArrayLike) -> Any:
        return polyval(self, x)

    def deriv(self, m: int = 1) -> Any:
        return polyder(self, m)

    def integ(self, m: int = 1, k: ArrayLike = 0) -> Any:
        return polyint(self, m, k)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.coeffs, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.coeffs) - 1

    def __iter__(self) -> Any:
        return iter(self.coeffs)

    def __getitem__(self, power: int) -> Any:
        return self.coeffs[len(self) - power] if 0 <= power <= len(self) else self.coeffs.dtype.type(0)

    def __repr__(self) -> str:
        return repr(np.poly1d(np.asarray(self)))

    def __str__(self) -> str:
        return str(np.poly1d(np.asarray(self), variable=self.variable))

    def __eq__(self, other: object) -> Any:
        return self.coeffs.tolist() == other.coeffs.tolist() if isinstance(other, poly1d) else NotImplemented

    def __neg__(self) -> poly1d:
        return poly1d(-self.coeffs)

    def __rsub__(self, other: ArrayLike) -> Any:
        return polysub(other, self)

    def __truediv__(self, other: ArrayLike) -> Any:
        return poly1d(self.coeffs / other) if np.isscalar(other) else polydiv(self, other)

    def __pow__(self, exponent: int) -> Any:
        if not isinstance(exponent, int | np.integer) or exponent < 0:
            raise ValueError(f"a polynomial has no power {exponent}")
        return self * self ** (exponent - 1) if exponent else poly1d([1])

    __add__ = __radd__ = polyadd
    __mul__ = __rmul__ = polymul
    __sub__ = polysub
