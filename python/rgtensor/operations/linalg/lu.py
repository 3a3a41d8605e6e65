"""Gaussian elimination with partial pivoting, recursive on the columns, and the solutions and determinants it gives."""

from typing import Any

from ...dtype import dtypes
from ..loops import loop
from .matrices import (
    adjoint,
    as_column,
    as_row,
    columns,
    diagonal,
    identity_like,
    picked,
    row_at,
    rows,
    transposed,
)
from .triangular import BLOCK, half_in_blocks, solve_upper, substituted, unit_inverse


def _eliminate(panel: Any, ranks: Any, at: Any) -> list[Any]:
    """The panel is transposed, so that its columns are contiguous. No rows move: a pivot's row takes the next rank.
    A finished column is left as it is, to be divided by its pivot afterwards."""
    width, height = panel.shape[-2:]
    column, is_free = row_at(panel, at), ranks >= width
    sizes = column.real.abs() + column.imag.abs() if dtypes.is_complex(panel.dtype) else column.abs()
    chosen = is_free.where(sizes, -1).argmax(-1, True)
    pivot_row = panel._apply("gather", None, *chosen._expand((*panel.shape[:-1], 1))._coordinates(panel.ndim - 1))
    pivot, is_pivot, own = row_at(pivot_row, at), panel._positions(height).eq(chosen), panel._positions(width, 1)
    factors = (is_free & ~is_pivot & pivot.ne(0)).where(column / pivot, 0)
    reduced = panel - (own > at).where(pivot_row, 0) * factors
    return [reduced, is_pivot.where(at, ranks), at + 1]


def _factor(a: Any) -> tuple[Any, Any, list[Any]]:
    """For a matrix that is not wide: L below U, the rows' order, and the inverses of L's diagonal blocks."""
    *batch, height, width = a.shape
    if width <= BLOCK:
        ranks = (a._positions(height) + width)._expand((*batch, 1, height))
        panel, ranks, _ = loop(_eliminate, width, [transposed(a), ranks, a.const(0)])
        order = ranks._pick(a.ndim - 2, 0).argsort()
        packed = picked(transposed(panel), order)
        divisors = as_row(diagonal(packed))
        packed = ((a._diagonal_numbers("lu") < 0) & divisors.ne(0)).where(packed / divisors, packed)
        return packed, order, [unit_inverse(rows(packed, 0, width))]
    half = half_in_blocks(width)
    left, first, inverses = _factor(columns(a, 0, half))
    right = picked(columns(a, half), first)
    corner = substituted(rows(left, 0, half), rows(right, 0, half), inverses, refines=False)
    rest, second, more_inverses = _factor(rows(right, half) - rows(left, half) @ corner)
    then = a._positions(half)._expand((*batch, half)).cat(second + half, dim=-1)
    return picked(left, then).cat(corner.cat(rest, dim=-2), dim=-1), picked(first, then), inverses + more_inverses


def pivots(a: Any) -> Any:
    """U's diagonal, with the first negated if the rows' order is odd. So their product is the determinant."""
    if not a.numel():
        return diagonal(a)
    packed, order, _ = _factor(a)
    inversions = ((as_column(order) > as_row(order)) & (a._diagonal_numbers("det") > 0)).sum((-2, -1))
    is_flipped = as_column(inversions % 2).eq(1) & a._positions(a.shape[-1]).eq(0)
    return is_flipped.where(-diagonal(packed), diagonal(packed))


def solve(a: Any, b: Any) -> Any:
    """`b` may have more leading axes, or longer ones, so that one factorisation serves them all."""
    if not b.numel():
        return b
    packed, order, inverses = _factor(a)
    wide = (*b.shape[:-1], a.shape[-1])
    lowered = substituted(packed, picked(b, order._expand(b.shape[:-1])), inverses, refines=False)
    solution = solve_upper(packed.triu()._expand(wide), lowered)
    return solution._with_gradient(_solve_gradient, a._expand(wide), b)


def _solve_gradient(gradient: Any, solution: Any, a: Any, _: Any) -> tuple[Any, Any]:
    at_right = solve(adjoint(a), gradient)
    return -(at_right @ adjoint(solution)), at_right


def inverse(a: Any) -> Any:
    return solve(a, identity_like(a))


def as_matrix(scalar: Any) -> Any:
    return as_column(as_column(scalar))


def _times_power_of_two(x: Any, exponent: Any) -> Any:
    """In two steps, each by a finite factor."""
    most = 2 ** dtypes.finfo(exponent.dtype)[0] - 4
    exponent = exponent.clamp(-most, most)
    half = (exponent / 2).trunc()
    return x * half.exp2() * (exponent - half).exp2()


def _product(factors: Any) -> Any:
    """Powers of two are taken out to keep each partial product near 1, so only the whole can overflow or vanish."""
    count, last = factors.shape[-1], factors.ndim - 1
    if not count:
        return factors.prod(-1)
    sizes = factors.abs().log2()
    taken = sizes.isfinite().where(sizes, 0).cumsum(-1).round()
    scaled = _times_power_of_two(factors, columns(taken._pad_axis(last, 1, 0), 0, count) - taken)
    # Only runs of neighbours stay near 1, and `prod` may group the factors in any order.
    return _times_power_of_two(scaled.cumprod(-1)._pick(last, count - 1), taken._pick(last, count - 1))


def det(a: Any) -> Any:
    """Adding 0 leaves a singular matrix's without a sign."""
    return (_product(pivots(a)) + 0.0)._with_gradient(_det_gradient, a)


def _det_gradient(gradient: Any, value: Any, a: Any) -> tuple[Any]:
    return (as_matrix(gradient * value.conj()) * adjoint(inverse(a)),)


def slogdet(a: Any) -> tuple[Any, Any]:
    factors = pivots(a)
    sign = (factors.sign().prod(-1) + 0.0)._with_gradient(_sign_gradient, a)
    return sign, factors.abs().log().sum(-1)._with_gradient(_log_gradient, a)


def _sign_gradient(gradient: Any, sign: Any, a: Any) -> tuple[Any]:
    if not dtypes.is_complex(a.dtype):
        return (a.const_like(0),)
    return (as_matrix(1j * (sign.conj() * gradient).imag) * adjoint(inverse(a)),)


def _log_gradient(gradient: Any, _: Any, a: Any) -> tuple[Any]:
    return (as_matrix(gradient) * adjoint(inverse(a)),)
