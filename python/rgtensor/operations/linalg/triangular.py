"""Triangular systems and Cholesky's factor. Both halve the matrix until a loop can take a block, so that most of the
work is matrix products."""

from typing import Any

from ..loops import loop
from . import library
from .matrices import (
    adjoint,
    as_column,
    as_row,
    column_at,
    columns,
    diagonal,
    hermitian,
    identity_like,
    on_diagonal,
    row_at,
    rows,
    transposed,
)

BLOCK = 48


def half_in_blocks(size: int) -> int:
    return (size + BLOCK - 1) // BLOCK // 2 * BLOCK


def _substitute(inverse: Any, at: Any, lower: Any) -> list[Any]:
    factors = (lower._positions(lower.shape[-2], 1) > at).where(column_at(lower, at), 0)
    return [inverse - factors * row_at(inverse, at), at + 1]


def unit_inverse(lower: Any) -> Any:
    """Of a small matrix that has these elements below a diagonal of ones."""
    return loop(_substitute, lower.shape[-1] - 1, [identity_like(lower), lower.const(0)], [lower])[0]


def _inverse(lower: Any) -> Any:
    pivots = diagonal(lower)
    return unit_inverse(lower / as_column(pivots)) / as_row(pivots)


def substituted(lower: Any, right: Any, inverses: list[Any], refines: bool = True) -> Any:
    """`lower⁻¹ @ right`, given the inverses of its diagonal blocks. Refining once makes the residual as small as
    substitution row by row would. Blocks that pivoting has kept well conditioned need none, and go unread."""
    if len(inverses) == 1:
        first = inverses[0] @ right
        return first + inverses[0] @ (right - lower @ first) if refines else first
    count, half = len(inverses) // 2, half_in_blocks(lower.shape[-1])
    top = substituted(columns(rows(lower, 0, half), 0, half), rows(right, 0, half), inverses[:count], refines)
    rest = rows(right, half) - columns(rows(lower, half), 0, half) @ top
    return top.cat(substituted(columns(rows(lower, half), half), rest, inverses[count:], refines), dim=-2)


def _block_inverses(lower: Any) -> list[Any]:
    *batch, _, size = lower.shape
    if size <= BLOCK:
        return [_inverse(lower)]
    count = -(-size // BLOCK)
    padded = lower.pad_to(*batch, count * BLOCK, count * BLOCK)
    padded = (on_diagonal(padded) & (lower._positions(count * BLOCK) >= size)).where(1, padded)
    blocks = padded._reshape((*batch, count, BLOCK, count, BLOCK)).diagonal(0, -4, -2)
    inverses = _inverse(blocks._move_axis(len(batch) + 2, len(batch)))
    widths = [min(BLOCK, size - at * BLOCK) for at in range(count)]
    return [columns(rows(inverses._pick(len(batch), at), 0, width), 0, width) for at, width in enumerate(widths)]


def solve_lower(lower: Any, right: Any) -> Any:
    """The matrix must be zero above its diagonal, and have the same leading axes as `right`."""
    if not right.numel():
        return right
    if library.serves(lower):
        (solution,) = library.call("solve_lower", 1, lower, right)
    else:
        solution = substituted(lower, right, _block_inverses(lower))
    return solution._with_gradient(_lower_gradient, lower, right)


def solve_upper(upper: Any, right: Any) -> Any:
    """Reversing the unknowns and the equations makes it lower."""
    down = (upper.ndim - 2,)
    return solve_lower(upper._apply("flip", (*down, upper.ndim - 1)), right._apply("flip", down))._apply("flip", down)


def _lower_gradient(gradient: Any, solution: Any, lower: Any, _: Any) -> tuple[Any, Any]:
    at_right = solve_upper(adjoint(lower), gradient)
    return -(at_right @ adjoint(solution)).tril(), at_right


def _eliminate(panel: Any, at: Any) -> list[Any]:
    row, height = row_at(panel, at), panel.shape[-2]
    factors = transposed(columns(row, 0, height)).conj() / column_at(row, at).real
    return [panel - (panel._positions(height, 1) > at).where(factors, 0) * row, at + 1]


def _upper_factor(panel: Any) -> Any:
    """The factor's rows, from the same rows of the matrix. Only the upper triangle of either means anything."""
    height = panel.shape[-2]
    if height <= BLOCK:
        reduced = loop(_eliminate, height - 1, [panel, panel.const(0)])[0]
        return reduced / as_column(diagonal(reduced).real.sqrt())
    half = half_in_blocks(height)
    top = _upper_factor(rows(panel, 0, half))
    rest = columns(rows(panel, half), half) - adjoint(columns(top, half, height)) @ columns(top, half)
    return top.cat(_upper_factor(rest)._pad_axis(panel.ndim - 1, half, 0), dim=-2)


def cholesky(a: Any) -> Any:
    if not a.numel():
        return a
    if library.serves(a):
        return library.call("cholesky", 1, a)[0]._with_gradient(_cholesky_gradient, a)
    lower = adjoint(_upper_factor(hermitian(a))).tril()
    return on_diagonal(a).where(lower.real, lower)._with_gradient(_cholesky_gradient, a)


def _cholesky_gradient(gradient: Any, lower: Any, _: Any) -> tuple[Any]:
    """Murray, "Differentiation of the Cholesky decomposition", 2016."""
    middle = hermitian(adjoint(lower) @ gradient) / 2
    return (solve_upper(adjoint(lower), adjoint(solve_upper(adjoint(lower), middle))),)
