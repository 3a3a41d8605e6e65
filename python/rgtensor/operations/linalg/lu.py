"""Gaussian elimination with partial pivoting, recursive on the columns, and the solutions that it gives."""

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


def factor(a: Any) -> tuple[Any, Any, list[Any]]:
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
    left, first, inverses = factor(columns(a, 0, half))
    right = picked(columns(a, half), first)
    corner = substituted(rows(left, 0, half), rows(right, 0, half), inverses, refines=False)
    rest, second, more_inverses = factor(rows(right, half) - rows(left, half) @ corner)
    then = a._positions(half)._expand((*batch, half)).cat(second + half, dim=-1)
    return picked(left, then).cat(corner.cat(rest, dim=-2), dim=-1), picked(first, then), inverses + more_inverses


def solve(a: Any, b: Any) -> Any:
    """`b` may have more leading axes, or longer ones."""
    if not b.numel():
        return b
    wide = (*b.shape[:-1], a.shape[-1])
    if library.serves(a):
        (solution,) = library.call("solve", 1, a._expand(wide), b)
    else:
        packed, order, inverses = factor(a)
        lowered = substituted(packed, picked(b, order._expand(b.shape[:-1])), inverses, refines=False)
        solution = solve_upper(packed.triu()._expand(wide), lowered)
    return solution._with_gradient(_solve_gradient, a._expand(wide), b)


def _solve_gradient(gradient: Any, solution: Any, a: Any, _: Any) -> tuple[Any, Any]:
    at_right = solve(adjoint(a), gradient)
    return -(at_right @ adjoint(solution)), at_right


def inverse(a: Any) -> Any:
    if library.serves(a):
        return library.call("inverse", 1, a)[0]._with_gradient(_inverse_gradient, a)
    return solve(a, identity_like(a))


def _inverse_gradient(gradient: Any, inverted: Any, _: Any) -> tuple[Any]:
    return (-(adjoint(inverted) @ gradient @ adjoint(inverted)),)
