"""Householder's reflections, and the QR factorisation."""

from typing import Any

from ...dtype import dtypes
from ..loops import loop
from . import library
from .matrices import (
    adjoint,
    as_column,
    column_at,
    columns,
    diagonal,
    hermitian,
    identity_like,
    phase,
    rows,
    scale_of,
    squared_size,
    transposed,
)
from .triangular import solve_upper


def normal_for(column: Any, first: Any) -> Any:
    """The `n`, of length √2 or 0, for which `I - n nᴴ` zeroes the column below `first` and keeps it above."""
    row = column._positions(column.shape[-2], 1)
    column = (row >= first).where(column, 0)
    column = column / scale_of(column, -2)
    head, tail = (
        row.eq(first).where(column, 0).sum(-2, True),
        (row > first).where(squared_size(column), 0).sum(-2, True),
    )
    length = (squared_size(head) + tail).sqrt()
    normal = row.eq(first).where(head + length * phase(head), column) / (length * (length + head.abs())).sqrt()
    return tail.eq(0).where(0, normal)


def reflected(x: Any, normal: Any) -> Any:
    return x - normal * (normal.conj() * x).sum(-2, True)


def _eliminate_column(r: Any, normals: Any, index: Any) -> list[Any]:
    normal = normal_for(column_at(r, index), index)
    return [reflected(r, normal), r._positions(normals.shape[-1]).eq(index).where(normal, normals), index + 1]


def _reflect_back(q: Any, at: Any, normals: Any) -> list[Any]:
    return [reflected(q, column_at(normals, at)), at - 1]


def householder(a: Any, width: int) -> tuple[Any, Any]:
    """The first `width` columns of Q, and R, whose diagonal is real."""
    *batch, height, count = a.shape
    steps, q, r = min(height - 1, count), identity_like(a, width), a
    if steps >= 1 and 0 not in batch:
        r, normals, _ = loop(_eliminate_column, steps, [a, columns(a, 0, steps).const_like(0), a.const(0)])
        q, _ = loop(_reflect_back, steps, [q, a.const(steps - 1)], [normals])
    if dtypes.is_complex(a.dtype):
        turns = as_column(phase(diagonal(r).pad_to(*batch, height)))
        q, r = q * transposed(rows(turns, 0, width)), r * turns.conj()
    return q, r.triu()


def qr(a: Any, width: int) -> tuple[Any, Any]:
    """The factors share one node, so that one rule sees both of their gradients."""
    if library.serves(a):
        q, r = library.call("full_qr" if width > a.shape[-1] else "qr", 2, a)
        r = r.pad_to(*a.shape)
    else:
        q, r = householder(a, width)
    both = q.cat(r, dim=-1)._with_gradient(_qr_gradient, a)
    return columns(both, 0, width), rows(columns(both, width), 0, width)


def leading_gradient(basis: Any, gradient: Any, count: int) -> tuple[Any, Any]:
    """A basis's first columns and their gradient. The others stay orthogonal to them, and so pass theirs on."""
    first, own = columns(basis, 0, count), columns(gradient, 0, count)
    return first, own - columns(basis, count) @ (adjoint(columns(gradient, count)) @ first)


def _qr_gradient(gradient: Any, both: Any, a: Any) -> tuple[Any]:
    """Liao et al., "Differentiable Programming Tensor Networks", 2019. A wide matrix's other columns are `Q @ R`'s."""
    rank, width = min(a.shape[-2:]), both.shape[-1] - a.shape[-1]
    q, q_gradient = leading_gradient(columns(both, 0, width), columns(gradient, 0, width), rank)
    r, r_gradient = (rows(columns(x, width), 0, rank).triu() for x in (both, gradient))
    rest_gradient = columns(r_gradient, rank)
    q_gradient = q_gradient + columns(a, rank) @ adjoint(rest_gradient)
    r, r_gradient = columns(r, 0, rank), columns(r_gradient, 0, rank)
    middle = hermitian(r @ adjoint(r_gradient) - adjoint(q_gradient) @ q)
    square = adjoint(solve_upper(r, adjoint(q_gradient + q @ middle)))
    return (square.cat(q @ rest_gradient, dim=-1),)
