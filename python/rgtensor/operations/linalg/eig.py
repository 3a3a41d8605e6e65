"""Eigenvalues of any square matrix, in complex numbers: shifted QR steps take its Hessenberg form to Schur's."""

import math
from typing import Any

from ..loops import loop
from . import library
from .lu import solve
from .matrices import (
    adjoint,
    as_column,
    as_row,
    column_at,
    columns,
    diagonal,
    epsilon,
    identity_like,
    on_diagonal,
    picked,
    quotient,
    row_at,
    rows,
    scale_of,
    squared_size,
    transposed,
)
from .qr import normal_for, reflected
from .ties import marked, over_gaps, with_spare_row

# Each eigenvalue takes about three.
_MAX_STEPS_EACH = 40
_BALANCING_ROUNDS = 30


def _balance(scales: Any, sizes: Any) -> list[Any]:
    """Evens out the sums of each row and its column, by powers of two, since errors go with the matrix's norm. The
    diagonal counts, or a nearly triangular matrix's vectors are ruined: James, Langou and Lowery, "On matrix balancing
    and eigenvector computation", 2014."""
    scaled = sizes * transposed(scales) / scales
    ratios = scaled.sum(-1, True) / transposed(scaled.sum(-2, True))
    # All rows move at once, so each goes half of the way.
    exponents = ((ratios > 0) & ratios.isfinite()).where((ratios.log2() / 4).trunc(), 0)
    return [scales * exponents.exp2(), exponents.ne(0).any()]


def _clear_column(both: Any, at: Any) -> list[Any]:
    """`both` is the matrix above the basis that it is written in."""
    size = both.shape[-1]
    normal = normal_for(rows(column_at(both, at), 0, size), at + 1)
    both = reflected(rows(both, 0, size), normal).cat(rows(both, size), dim=-2)
    return [adjoint(reflected(adjoint(both), normal)), at + 1]


def _rotated(lines: Any, at: Any, cosine: Any, sine: Any) -> Any:
    """Lines lie along the first axis, so that two of them can be written in place."""
    pair = at + lines._positions(2)
    top, bottom = (lines._take(0, pair)._narrow(0, which, which + 1) for which in (0, 1))
    return lines._apply(
        "scatter", None, pair, (cosine.conj() * top + sine.conj() * bottom).cat(cosine * bottom - sine * top)
    )


def _rotate_rows(lines: Any, rotations: Any, at: Any, end: Any) -> list[Any]:
    pair = column_at(lines._take(0, at + lines._positions(2)), at)
    is_idle = pair._narrow(0, 1, 2).eq(0)
    pair = pair / scale_of(pair, 0)
    pair = is_idle.where(lines._positions(2, lines.ndim - 1).eq(0), pair / squared_size(pair).sum(0, True).sqrt())
    kept = rotations._apply("scatter", None, at._reshape([1]), pair._insert_axes([0]))
    return [_rotated(lines, at, pair._pick(0, 0), pair._pick(0, 1)), kept, at + 1, at + 1 < end]


def _rotate_columns(lines: Any, at: Any, rotations: Any, end: Any) -> list[Any]:
    pair = rotations._take(0, at._reshape([1]))._pick(0, 0).conj()
    return [_rotated(lines, at, pair._pick(0, 0), pair._pick(0, 1)), at + 1, at + 1 < end]


def _deflated(h: Any) -> tuple[Any, Any]:
    """With zeros for what is negligible below the diagonal, and the last row that still has something there."""
    size, sizes = h.shape[-1], diagonal(h).abs()
    neighbours = columns(sizes, 1) + columns(sizes, 0, size - 1)
    is_open = (diagonal(h, -1).abs() > epsilon(h) * neighbours.maximum(epsilon(h)))._pad_axis(h.ndim - 2, 1, 0)
    numbers = h._diagonal_numbers("eig")
    kept = ((numbers >= 0) | (numbers.eq(-1) & as_column(is_open))).where(h, 0)
    return kept, is_open.where(h._positions(size), 0).max(-1, True)


def _qr_step(both: Any, count: Any) -> list[Any]:
    size, down = both.shape[-1], both.ndim - 2
    h, end = _deflated(rows(both, 0, size))
    before = (end - 1).relu()
    a, d = picked(diagonal(h), before), picked(diagonal(h), end)
    b, c = picked(diagonal(h, 1), before), picked(diagonal(h, -1), before)
    # Wilkinson's shift is the nearer eigenvalue of the last 2 by 2 block. Another now and then breaks a cycle.
    half = (a - d) / 2
    root = (half * half + b * c).sqrt()
    shift = d - quotient(b * c, half + ((half.conj() * root).real < 0).where(-root, root))
    shift = as_column(end.eq(0).where(0, (count % 10).eq(9).where(d + c.abs() * (0.75 + 0.4j), shift)))

    lines, zero = on_diagonal(h).where(h - shift, h)._move_axis(down, 0), both.const(0)
    blank = both.const(0, both.dtype)._expand((size - 1, 2, *h.shape[:-2], 1))
    lines, rotations, _ = loop(_rotate_rows, size - 1, [lines, blank, zero], [end.max()])
    lines = lines._move_axis(0, down).triu().cat(rows(both, size), dim=-2)._move_axis(down + 1, 0)
    both = loop(_rotate_columns, size - 1, [lines, zero], [rotations, end.max()])[0]._move_axis(0, down + 1)
    return [on_diagonal(both).where(both + shift, both), count + 1, end.max() > 0]


def _substitute(vectors: Any, at: Any, t: Any, values: Any) -> list[Any]:
    """Finds one row of a triangular matrix's eigenvectors. A repeated eigenvalue is moved by a rounding error."""
    gaps = values - column_at(values, at)
    least = epsilon(t) * values.abs().maximum(epsilon(t))
    row = (transposed(row_at(t, at)) * vectors).sum(-2, True) / (gaps.abs() < least).where(least, gaps)
    row = (t._positions(t.shape[-1]) > at).where(row, row_at(vectors, at))
    return [t._positions(t.shape[-1], 1).eq(at).where(row, vectors) / row.abs().maximum(1), at - 1]


def _vectors_above_values(a: Any, scales: Any) -> Any:
    """Found from `a` balanced by these scales. They are NaN if the steps do not converge."""
    size, balanced = a.shape[-1], a * (transposed(scales) / scales)
    scale = scale_of(balanced, (-2, -1))
    both = loop(_clear_column, size - 2, [(balanced / scale).cat(identity_like(a), dim=-2), a.const(0)])[0]
    both = loop(_qr_step, _MAX_STEPS_EACH * size, [both, a.const(0)])[0]
    t, end = _deflated(rows(both, 0, size))
    values = as_row(diagonal(t))
    vectors = loop(_substitute, size - 1, [identity_like(a), a.const(size - 2)], [t.triu(1), values])[0]
    vectors = rows(both, size) @ vectors * scales
    # As in LAPACK, each has length 1, and its largest element is real.
    vectors = vectors / vectors.gather(-2, vectors.abs().argmax(-2, True))
    packed = (vectors / squared_size(vectors).sum(-2, True).sqrt()).cat(values * scale, dim=-2)
    return as_column(end.eq(0)).where(packed, math.nan)


def _composed(a: Any) -> Any:
    size, sizes = a.shape[-1], a.abs()
    ones = columns(sizes, 0, 1).const_like(1)
    packed = _vectors_above_values(a, loop(_balance, _BALANCING_ROUNDS, [ones], [sizes])[0])
    # Balancing can shrink an element that matters to nothing. A matrix whose vectors have lost half of their digits is
    # solved again as it is. Zeros stand in for the others, and take one step.
    vectors = rows(packed, 0, size)
    residual = (a @ vectors - vectors * rows(packed, size)).abs().max((-2, -1), True)
    is_sound = residual <= math.sqrt(epsilon(a)) * scale_of(a, (-2, -1))
    return is_sound.where(packed, _vectors_above_values(is_sound.where(0, a), ones))


def eig(given: Any) -> tuple[Any, Any]:
    a, size = given + 0j, given.shape[-1]
    if size < 2 or not a.numel():
        return diagonal(a), identity_like(a)
    if library.serves(a):
        values, vectors = library.call("eig", 2, given)
        packed = vectors.cat(as_row(values), dim=-2)
    else:
        packed = _composed(a)
    packed = with_spare_row(packed)._with_gradient(_eig_gradient, a)
    return marked(packed, packed._pick(a.ndim - 2, size), rows(packed, 0, size))


def _eig_gradient(gradient: Any, packed: Any, a: Any) -> tuple[Any]:
    size = a.shape[-1]
    vectors, values = rows(packed, 0, size), rows(packed, size, size + 1)
    along = adjoint(vectors) @ rows(gradient, 0, size)
    turning = along - adjoint(vectors) @ (vectors * as_row(diagonal(along).real))
    # What cancels in a function of the matrix has done so on the way here, so any gradient of the vectors is a pull.
    pulls = rows(gradient, 0, size).abs().max(-2, True)._expand(a.shape)
    twist = over_gaps(turning, (values - transposed(values)).conj(), values, pulls, gradient)
    middle = on_diagonal(a).where(rows(gradient, size, size + 1), twist)
    return (solve(adjoint(vectors), middle @ adjoint(vectors)),)
