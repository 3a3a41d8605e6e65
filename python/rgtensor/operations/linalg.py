"""Factorisations of real matrices, batched over leading axes.

Each runs on the loop node, and has a closed-form gradient. Where a factor has more columns than the matrix has rank to
fix, the gradient is that of the space that they span.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

from ..dtype import dtypes, least_upper_float
from .loops import loop
from .products import Products

# Jacobi's method converges quadratically, in about ten sweeps.
_MAX_SWEEPS = 60


class LinearAlgebra(Products):
    def _matrices(self, name: str) -> Self:
        if dtypes.is_complex(self.dtype):
            raise TypeError(f"{name}: not defined on {self.dtype.name}")
        if self.ndim < 2:
            raise ValueError(f"{name}: the shape {self.shape} is not that of a matrix")
        return self._widened()

    def qr(self) -> tuple[Self, Self]:
        """A square orthogonal `Q` and an upper triangular `R` with `Q @ R == self`, with LAPACK's signs.

        >>> q, r = Tensor([[3.0, 1.0], [4.0, 2.0]]).qr()
        >>> r.numpy()
        array([[-5. , -2.2],
               [ 0. ,  0.4]], dtype=float32)
        """
        a = self._matrices("qr")
        rows, dtype = a.shape[-2], least_upper_float(self.dtype)
        q, r = _householder(a, rows)
        both = q.cat(r, dim=-1)._with_gradient(_qr_gradient, a)._to(dtype)
        return _columns(both, 0, rows), _columns(both, rows, both.shape[-1])

    def svd(self, full_matrices: bool = True) -> tuple[Self, Self, Self]:
        """`U`, the singular values in falling order, and `Vh`. Without `full_matrices`, `U` has only as many columns,
        and `Vh` rows, as there are singular values.

        >>> Tensor([[0.0, 2.0], [3.0, 0.0]]).svd()[1].numpy()
        array([3., 2.], dtype=float32)
        """
        a = self._matrices("svd")
        rows, columns = a.shape[-2:]
        if rows < columns:
            v, s, ut = _t(self).svd(full_matrices)
            return _t(ut), s, _t(v)
        width = rows if full_matrices else columns
        u, s, v = _jacobi_svd(a, width)
        blocks = [u, s._insert_axes([s.ndim - 1]).pad_to(*[None] * (a.ndim - 1), width), v.pad_to(*v.shape[:-1], width)]
        packed = blocks[0].cat(*blocks[1:], dim=-2)._with_gradient(_svd_gradient, a)
        u, s, v = _unpack_svd(packed._to(least_upper_float(self.dtype)), rows, columns)
        return u, s._pick(s.ndim - 2, 0), _t(v)

    def newton_schulz(self, steps: int, params: Sequence[float], eps: float = 1e-07) -> Self:
        """Scales each matrix to norm 1, then `steps` times applies to its singular values the odd polynomial with
        these coefficients. Suitable ones bring it near to orthogonal.

        >>> Tensor([[3.0, 0.0], [0.0, 1.0]]).newton_schulz(10, (1.5, -0.5)).numpy()
        array([[1., 0.],
               [0., 1.]], dtype=float32)
        """
        x = self._matrices("newton_schulz")
        if x.shape[-2] > x.shape[-1]:
            flipped: Self = _t(_t(self).newton_schulz(steps, params, eps))
            return flipped
        x = x / (x.square().sum((-2, -1), True).sqrt() + eps)
        for _ in range(steps):
            gram, total = x @ _t(x), x * params[-1]
            for coefficient in reversed(params[:-1]):
                total = gram @ total + x * coefficient
            x = total
        return x._to(least_upper_float(self.dtype))


def _t(x: Any) -> Any:
    return x._move_axis(x.ndim - 1, x.ndim - 2)


def _rows(x: Any, start: int, end: int) -> Any:
    return x._narrow(x.ndim - 2, start, end)


def _columns(x: Any, start: int, end: int) -> Any:
    return x._narrow(x.ndim - 1, start, end)


def _scale_of(x: Any, axes: Any) -> Any:
    """What to divide by so that squares neither overflow nor vanish."""
    largest = x.abs().max(axes, True)
    return largest.eq(0).where(1, largest)


def _reflected(x: Any, normal: Any) -> Any:
    """`(I - n nᵀ) x`, for a column `n` of length √2 or 0."""
    return x - normal * (normal * x).sum(-2, True)


def _column_at(x: Any, index: Any) -> Any:
    return x._take(x.ndim - 1, index._reshape([1]))


def _eliminate_column(r: Any, normals: Any, index: Any) -> list[Any]:
    row = r._positions(r.shape[-2], 1)
    column = (row >= index).where(_column_at(r, index), 0)
    column = column / _scale_of(column, -2)
    head, tail = row.eq(index).where(column, 0).sum(-2, True), (row > index).where(column * column, 0).sum(-2, True)
    length = (head * head + tail).sqrt()
    normal = row.eq(index).where(head + length.copysign(head), column) / (length * (length + head.abs())).sqrt()
    normal = tail.eq(0).where(0, normal)
    return [_reflected(r, normal), r._positions(normals.shape[-1]).eq(index).where(normal, normals), index + 1]


def _householder(a: Any, width: int) -> tuple[Any, Any]:
    """The first `width` columns of Q, and R."""
    *batch, rows, columns = a.shape
    steps, q = min(rows - 1, columns), a.eye(rows, width, a.dtype)._expand((*batch, rows, width))
    if steps < 1 or 0 in batch:
        return q, a.triu()
    r, normals, _ = loop(_eliminate_column, steps, [a, _columns(a, 0, steps).const_like(0), a.const(0)])
    q, _ = loop(
        lambda q, at, normals: [_reflected(q, _column_at(normals, at)), at - 1],
        steps,
        [q, a.const(steps - 1)],
        [normals],
    )
    return q, r.triu()


def _triangular_inverse(r: Any) -> Any:
    """Doubles the size of the inverted diagonal blocks at each step."""
    size = r.shape[-1]
    row, column = r._positions(size, 1), r._positions(size)
    inverse = (1 / r.diagonal(0, -2, -1))._insert_axes([r.ndim - 2])
    inverse = row.eq(column).where(inverse, 0)
    for level in range(max(size - 1, 0).bit_length()):
        corners = ((row >> level) + 1).eq(column >> level) & (row >> level & 1).eq(0)
        inverse = inverse - inverse @ corners.where(r, 0) @ inverse
    return inverse


def _leading_gradient(basis: Any, gradient: Any, count: int) -> tuple[Any, Any]:
    """A basis's first columns and their gradient. The others stay orthogonal to them, and so pass theirs on."""
    width = basis.shape[-1]
    first, own = _columns(basis, 0, count), _columns(gradient, 0, count)
    return first, own - _columns(basis, count, width) @ (_t(_columns(gradient, count, width)) @ first)


def _qr_gradient(gradient: Any, both: Any, a: Any) -> tuple[Any]:
    """Liao et al., "Differentiable Programming Tensor Networks", 2019. A wide matrix's other columns are `Q @ R`'s."""
    rows, columns = a.shape[-2:]
    rank = min(rows, columns)
    q, q_gradient = _leading_gradient(_columns(both, 0, rows), _columns(gradient, 0, rows), rank)
    r, r_gradient = (_rows(_columns(x, rows, rows + columns), 0, rank).triu() for x in (both, gradient))
    rest_gradient = _columns(r_gradient, rank, columns)
    q_gradient = q_gradient + _columns(a, rank, columns) @ _t(rest_gradient)
    r, r_gradient = _columns(r, 0, rank), _columns(r_gradient, 0, rank)
    m = r @ _t(r_gradient) - _t(q_gradient) @ q
    square = (q_gradient + q @ (m.tril() + _t(m.tril(-1)))) @ _t(_triangular_inverse(r))
    return (square.cat(q @ rest_gradient, dim=-1),)


@functools.cache
def _jacobi_round(size: int) -> Callable[..., list[Any]]:
    def rotate(top: Any, bottom: Any, quiet_rounds: Any) -> list[Any]:
        """Makes each row of `top` orthogonal to its row of `bottom`, in their first `size` columns, and then changes
        partners as in a round-robin tournament."""
        left, right, half = _columns(top, 0, size), _columns(bottom, 0, size), top.shape[-2]
        alpha, beta, gamma = ((x * y).sum(-1, True) for x, y in ((left, left), (right, right), (left, right)))
        exponent, mantissa = dtypes.finfo(top.dtype)
        # Below the second bound, the squares have lost their digits to underflow.
        turns = (gamma.abs() > 2.0**-mantissa * 2 * alpha.sqrt() * beta.sqrt()) & (
            alpha.minimum(beta) > 2.0 ** (mantissa + 2 - 2 ** (exponent - 1))
        )
        zeta = (beta - alpha) / (2 * gamma)
        tangent = turns.where((1 / (zeta.abs() + (1 + zeta * zeta).sqrt())).copysign(zeta), 0)
        cosine = (1 + tangent * tangent).rsqrt()
        top, bottom = cosine * (top - tangent * bottom), cosine * (bottom + tangent * top)
        if half > 1:
            moved = _rows(top, 0, 1).cat(_rows(bottom, 0, 1), _rows(top, 1, half - 1), dim=-2)
            top, bottom = moved, _rows(bottom, 1, half).cat(_rows(top, half - 1, half), dim=-2)
        quiet_rounds = tangent.ne(0).any().where(0, quiet_rounds + 1)
        return [top, bottom, quiet_rounds, quiet_rounds < 2 * half - 1]

    return rotate


def _jacobi_svd(a: Any, width: int) -> tuple[Any, Any, Any]:
    """U's first `width` columns, S and V of a matrix that is not wide, by one-sided Jacobi rotations of its R."""
    *batch, _, size = a.shape
    identity = a.eye(size, dtype=a.dtype)._expand((*batch, size, size))
    if not a.numel():
        return _householder(a, width)[0], identity.sum(-1), identity
    scale = _scale_of(a, (-2, -1))
    q, r = _householder(a / scale, width)
    # Each row is a column of R, beside the combination of the original columns that it has become.
    work, half = _t(_rows(r, 0, size)).cat(identity, dim=-1)._pad_axis(a.ndim - 2, 0, size % 2), (size + 1) // 2
    halves = loop(
        _jacobi_round(size), _MAX_SWEEPS * 2 * half, [_rows(work, 0, half), _rows(work, half, 2 * half), a.const(0)]
    )
    work = halves[0].cat(halves[1], dim=-2)

    # Dividing by V's lengths undoes the drift of many rotations. An odd size's spare row has none, and sorts last.
    lengths = _columns(work, size, 2 * size).square().sum(-1, True).sqrt()
    keys = lengths.eq(0).where(-math.inf, _columns(work, 0, size).square().sum(-1, True).sqrt() / lengths)
    s, order = keys.topk(size, -2)
    work = (work / lengths).gather(-2, order._expand((*batch, size, 2 * size)))
    # QR gives these orthogonal columns unit length, and completes them where some are zero.
    turn, diagonal = _householder(_t(_columns(work, 0, size)), size)
    turn = (diagonal.diagonal(0, -2, -1) < 0)._insert_axes([a.ndim - 2]).where(-turn, turn)
    u = (_columns(q, 0, size) @ turn).cat(_columns(q, size, width), dim=-1)
    return u, (s * scale)._pick(a.ndim - 1, 0), _t(_columns(work, size, 2 * size))


def _unpack_svd(packed: Any, rows: int, columns: int) -> tuple[Any, Any, Any]:
    """U, S as a row, and V, which share one node so that one rule sees all their gradients."""
    rest = _columns(packed, 0, columns)
    return _rows(packed, 0, rows), _rows(rest, rows, rows + 1), _rows(rest, rows + 1, rows + 1 + columns)


def _quotient(top: Any, bottom: Any) -> Any:
    """0 / 0 is 0: equal or zero singular values are no trouble unless the loss depends on their vectors."""
    return top / (top.eq(0) & bottom.eq(0)).where(1, bottom)


def _svd_gradient(gradient: Any, packed: Any, a: Any) -> tuple[Any]:
    """Townsend, "Differentiating the Singular Value Decomposition", 2016."""
    rows, columns = a.shape[-2:]
    (u, s, v), (u_gradient, s_gradient, v_gradient) = (_unpack_svd(x, rows, columns) for x in (packed, gradient))
    u, u_gradient = _leading_gradient(u, u_gradient, columns)
    left, right = _t(u) @ u_gradient, _t(v) @ v_gradient
    twist = _quotient((left - _t(left)) * s + _t(s) * (right - _t(right)), (s - _t(s)) * (s + _t(s)))
    total = u @ a.eye(columns, dtype=dtypes.bool).where(s_gradient, twist)
    if rows > columns:
        total = total + _quotient(u_gradient - u @ left, s)
    return (total @ _t(v),)
