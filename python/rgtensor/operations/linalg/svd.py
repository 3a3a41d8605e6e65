"""The singular value decomposition. Its composed form is one-sided Jacobi rotations of a QR factorisation's R."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ...dtype import dtypes
from ..loops import loop
from . import library
from .matrices import (
    adjoint,
    as_row,
    columns,
    diagonal,
    identity_like,
    on_diagonal,
    phase,
    picked,
    quotient,
    rows,
    scale_of,
    squared_size,
    transposed,
)
from .qr import householder, leading_gradient
from .ties import marked, over_gaps, with_spare_row

# Jacobi's method converges quadratically, in about ten sweeps.
_MAX_SWEEPS = 60


@functools.lru_cache(maxsize=64)
def _jacobi_round(size: int) -> Callable[..., list[Any]]:
    def rotate(top: Any, bottom: Any, quiet_rounds: Any) -> list[Any]:
        """Makes each row of `top` orthogonal to its row of `bottom`, in their first `size` columns, and then changes
        partners as in a round-robin tournament."""
        left, right, half = columns(top, 0, size), columns(bottom, 0, size), top.shape[-2]
        alpha, beta, gamma = (x.sum(-1, True) for x in (squared_size(left), squared_size(right), left.conj() * right))
        if dtypes.is_complex(gamma.dtype):
            bottom, gamma = bottom * phase(gamma).conj(), gamma.abs()
        exponent, mantissa = dtypes.finfo(gamma.dtype)
        # Below the second bound, the squares have lost their digits to underflow.
        turns = (gamma.abs() > 2.0**-mantissa * 2 * alpha.sqrt() * beta.sqrt()) & (
            alpha.minimum(beta) > 2.0 ** (mantissa + 2 - 2 ** (exponent - 1))
        )
        zeta = (beta - alpha) / (2 * gamma)
        tangent = turns.where((1 / (zeta.abs() + (1 + zeta * zeta).sqrt())).copysign(zeta), 0)
        cosine = (1 + tangent * tangent).rsqrt()
        top, bottom = cosine * (top - tangent * bottom), cosine * (bottom + tangent * top)
        if half > 1:
            moved = rows(top, 0, 1).cat(rows(bottom, 0, 1), rows(top, 1, half - 1), dim=-2)
            top, bottom = moved, rows(bottom, 1).cat(rows(top, half - 1), dim=-2)
        quiet_rounds = tangent.ne(0).any().where(0, quiet_rounds + 1)
        return [top, bottom, quiet_rounds, quiet_rounds < 2 * half - 1]

    return rotate


def _jacobi_svd(a: Any, width: int) -> tuple[Any, Any, Any]:
    """U's first `width` columns, S and V of a matrix that is not wide."""
    size = a.shape[-1]
    identity = identity_like(rows(a, 0, size))
    if not a.numel():
        return householder(a, width)[0], identity.real.sum(-1), identity
    scale = scale_of(a, (-2, -1))
    q, r = householder(a / scale, width)
    # Each row is a column of R, beside the combination of the original columns that it has become.
    work = transposed(rows(r, 0, size)).cat(identity, dim=-1)._pad_axis(a.ndim - 2, 0, size % 2)
    half = (size + 1) // 2
    halves = loop(_jacobi_round(size), _MAX_SWEEPS * 2 * half, [rows(work, 0, half), rows(work, half), a.const(0)])
    work = halves[0].cat(halves[1], dim=-2)

    # Dividing by V's lengths undoes the drift of many rotations. An odd size's spare row has none, and sorts last.
    lengths = squared_size(columns(work, size)).sum(-1, True).sqrt()
    keys = lengths.eq(0).where(-math.inf, squared_size(columns(work, 0, size)).sum(-1, True).sqrt() / lengths)
    s, order = keys.topk(size, -2)
    work = picked(work / lengths, order._pick(a.ndim - 1, 0))
    # QR gives these orthogonal columns unit length, and completes them where some are zero.
    turn, r = householder(transposed(columns(work, 0, size)), size)
    turn = as_row(diagonal(r).real < 0).where(-turn, turn)
    u = (columns(q, 0, size) @ turn).cat(columns(q, size), dim=-1)
    return u, (s * scale)._pick(a.ndim - 1, 0), transposed(columns(work, size))


def svd(a: Any, full_matrices: bool) -> tuple[Any, Any, Any]:
    height, count = a.shape[-2:]
    if height < count:
        v, s, uh = svd(adjoint(a), full_matrices)
        return adjoint(uh), s, adjoint(v)
    width = height if full_matrices else count
    if library.serves(a):
        u, s, vh = library.call("full_svd" if full_matrices else "svd", 3, a)
        v = adjoint(vh)
    else:
        u, s, v = _jacobi_svd(a, width)
    blocks = [block.pad_to(*block.shape[:-1], width) for block in (as_row(s), v)]
    packed = with_spare_row(u.cat(*blocks, dim=-2))._with_gradient(_svd_gradient, a)
    u, s, v = _unpacked(packed, height, count)
    s, u, v = marked(packed, s._pick(s.ndim - 2, 0), u, v)
    return u, s, adjoint(v)


def singular_values(a: Any) -> Any:
    if library.serves(a):
        return library.call("singular_values", 1, a)[0]._with_gradient(_values_gradient, a)
    return svd(a, False)[1]


def _values_gradient(gradient: Any, _: Any, a: Any) -> tuple[Any]:
    u, _, vh = svd(a, False)
    return (u * as_row(gradient) @ vh,)


def _unpacked(packed: Any, height: int, count: int) -> tuple[Any, Any, Any]:
    """U, S as a row, and V, which share one node so that one rule sees all their gradients."""
    rest = columns(packed, 0, count)
    return rows(packed, 0, height), rows(rest, height, height + 1).real, rows(rest, height + 1, height + 1 + count)


def _svd_gradient(gradient: Any, packed: Any, a: Any) -> tuple[Any]:
    """Townsend, "Differentiating the Singular Value Decomposition", 2016."""
    height, count = a.shape[-2:]
    (u, s, v), (u_gradient, s_gradient, v_gradient) = (_unpacked(x, height, count) for x in (packed, gradient))
    u, u_gradient = leading_gradient(u, u_gradient, count)
    along_u, along_v = adjoint(u) @ u_gradient, adjoint(v) @ v_gradient
    left, right, down = along_u - adjoint(along_u), along_v - adjoint(along_v), transposed(s)
    pulls = along_u.abs() + along_v.abs()
    # U and V may turn together, which equal values leave free, or against each other.
    twist = over_gaps(left + right, s - down, s, pulls + transposed(pulls), gradient)
    twist = (twist + quotient(left - right, on_diagonal(left).where(1, s + down))) / 2
    if dtypes.is_complex(a.dtype):
        s_gradient = s_gradient + quotient(left, 2 * s)
    total = u @ on_diagonal(twist).where(s_gradient, twist)
    if height > count:
        total = total + quotient(u_gradient - u @ along_u, s)
    return (total @ adjoint(v),)


def pseudo_inverse(a: Any, is_kept: Callable[[Any], Any]) -> Any:
    """From the singular values that `is_kept` marks."""
    if a.shape[-2] < a.shape[-1]:
        return adjoint(pseudo_inverse(adjoint(a), is_kept))
    u, s, vh = svd(a, False)
    return (adjoint(vh) * as_row(is_kept(s).where(1 / s, 0)) @ adjoint(u))._with_gradient(_pseudo_inverse_gradient, a)


def _pseudo_inverse_gradient(gradient: Any, p: Any, a: Any) -> tuple[Any]:
    """Golub and Pereyra, 1973. It holds at equal singular values, where the factors have no gradient."""
    spread, mixed = adjoint(gradient) @ (p @ adjoint(p)), p @ adjoint(gradient)
    return (spread - a @ (p @ spread) + adjoint(p) @ (mixed - mixed @ (p @ a) - adjoint(mixed)),)
