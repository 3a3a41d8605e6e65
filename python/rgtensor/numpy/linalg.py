"""Linear algebra, batched over leading axes.

A singular matrix, or one that is not positive definite, raises `LinAlgError`, so those factorisations are computed at
once. Under jit, where nothing can be read, they give NaN or infinities instead.
"""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from .. import _native
from ..operations.arguments import one_of
from ..operations.linalg.matrices import adjoint, as_column, epsilon, identity_like, squared_size
from ..operations.linalg.svd import pseudo_inverse
from ..tensor import Tensor
from . import manipulation, products
from .arrays import ArrayLike, ndarray
from .manipulation import matrix_transpose
from .operands import as_tensor, axes_of, inexact, positions, promoted, result
from .products import cross, matmul, tensordot, vecdot

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


class EigResult(NamedTuple):
    eigenvalues: ndarray
    eigenvectors: ndarray


class QRResult(NamedTuple):
    Q: ndarray
    R: ndarray


class SlogdetResult(NamedTuple):
    sign: ndarray
    logabsdet: ndarray


class SVDResult(NamedTuple):
    U: ndarray
    S: ndarray
    Vh: ndarray


def _matrices(name: str, a: ArrayLike, is_square: bool = True) -> Tensor:
    x = inexact(a)
    if x.ndim < 2 or (is_square and x.shape[-1] != x.shape[-2]):
        raise LinAlgError(f"{name}: the shape {x.shape} is not that of a {'square ' * is_square}matrix")
    return x


def _require(message: str, answer: Tensor, holds: Any) -> ndarray:
    """`holds` is asked only if the answer is not finite."""
    if not _native.is_traced(answer) and answer.device != "NULL" and not answer.isfinite().all() and not holds():
        raise LinAlgError(message)
    return ndarray(answer)


def cholesky(a: ArrayLike, /, *, upper: bool = False) -> ndarray:
    """The triangular factor of a positive definite matrix, of which only that triangle is read."""
    x = _matrices("cholesky", a)
    factor = adjoint(adjoint(x).cholesky()) if upper else x.cholesky()
    return _require("cholesky: the matrix is not positive definite", factor, lambda: False)


def solve(a: ArrayLike, b: ArrayLike, /) -> ndarray:
    """The `x` with `a @ x == b`, where `b` is one vector or is matrices."""
    x, y = promoted(a, b, inexact=True)
    return _require(
        "solve: singular matrix", _matrices("solve", x).solve(y), lambda: x.slogdet()[1].ne(-math.inf).all()
    )


def inv(a: ArrayLike, /) -> ndarray:
    """The inverse."""
    x = _matrices("inv", a)
    return _require("inv: singular matrix", x.inverse(), lambda: x.slogdet()[1].ne(-math.inf).all())


def det(a: ArrayLike, /) -> ndarray:
    """The determinant."""
    return result(_matrices("det", a).det())


def slogdet(a: ArrayLike, /) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its size."""
    return SlogdetResult(*map(result, _matrices("slogdet", a).slogdet()))


def eigh(a: ArrayLike, /, UPLO: str = "L") -> EigResult:
    """A Hermitian matrix's eigenvalues in rising order, and a column for each one's vector."""
    one_of("eigh: UPLO", UPLO, ("L", "U"))
    x = _matrices("eigh", a)
    return EigResult(*map(ndarray, (x if UPLO == "L" else adjoint(x)).eigh()))


def eigvalsh(a: ArrayLike, /, UPLO: str = "L") -> ndarray:
    """The eigenvalues of `eigh`."""
    return eigh(a, UPLO).eigenvalues


def eig(a: ArrayLike, /) -> EigResult:
    """The eigenvalues, in no order, and a column for each one's vector. Both are always complex."""
    return EigResult(*map(ndarray, _matrices("eig", a).eig()))


def eigvals(a: ArrayLike, /) -> ndarray:
    """The eigenvalues of `eig`."""
    return eig(a).eigenvalues


def qr(a: ArrayLike, /, mode: str = "reduced") -> Any:
    """A unitary and an upper triangular factor, or for the mode "r" just the second."""
    one_of("qr: mode", mode, ("reduced", "complete", "r"))
    factors = QRResult(*map(ndarray, _matrices("qr", a, False).qr(mode == "complete")))
    return factors.R if mode == "r" else factors


def svd(a: ArrayLike, /, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """The singular value decomposition, or just its values."""
    factors = SVDResult(*map(ndarray, _matrices("svd", a, False).svd(full_matrices and compute_uv)))
    return factors if compute_uv else factors.S


def svdvals(x: ArrayLike, /) -> ndarray:
    """The singular values, in falling order."""
    return ndarray(_matrices("svdvals", x, False).svd(False)[1])


def _is_significant(x: Tensor, values: Tensor, rtol: Any) -> Tensor:
    share = as_tensor(max(x.shape[-2:]) * epsilon(x) if rtol is None else rtol, values.dtype, x.device)
    is_significant: Tensor = values > as_column(share) * values[..., :1]
    return is_significant


def matrix_rank(A: ArrayLike, /, tol: Any = None, *, rtol: Any = None) -> ndarray:
    """How many singular values are above `tol`, or above `rtol` times the greatest. A matrix that is not finite
    raises `LinAlgError`, or under jit gives -1."""
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: give tol or rtol, not both")
    x = inexact(manipulation.atleast_2d(A))
    values = _require("matrix_rank: the matrix is not finite", x.svd(False)[1], lambda: False).tensor
    is_counted = _is_significant(x, values, rtol) if tol is None else values > as_column(as_tensor(tol, None, x.device))
    return positions(values.isfinite().all(-1).where(is_counted.sum(-1), -1))


def pinv(a: ArrayLike, /, rcond: Any = None, *, rtol: Any = None) -> ndarray:
    """The pseudo-inverse, without the singular values below `rtol`, or `rcond`, times the greatest."""
    if rcond is not None and rtol is not None:
        raise ValueError("pinv: give rcond or rtol, not both")
    x = _matrices("pinv", a, False)
    share = rcond if rtol is None else rtol
    return ndarray(pseudo_inverse(x._widened(), lambda values: _is_significant(x, values, share))._to(x.dtype))


def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """The shortest least-squares solution, its squared residuals, and the matrix's rank and singular values."""
    x, y = promoted(a, b, inexact=True)
    if x.ndim != 2 or y.ndim not in (1, 2) or len(x) != len(y):
        raise LinAlgError(f"lstsq: a matrix of shape {x.shape} does not suit a right side of shape {y.shape}")
    rcond = epsilon(x) if rcond is not None and rcond < 0 else rcond
    solution, rank = pinv(x, rcond).tensor @ y, matrix_rank(x, rtol=rcond)
    residuals = squared_size(y - x @ solution).sum(0).reshape(-1)
    has_residuals = len(x) > x.shape[1] and (_native.is_traced(rank.tensor) or rank == x.shape[1])
    return ndarray(solution), ndarray(residuals if has_residuals else residuals[:0]), rank.astype(np.int32), svdvals(x)


def matrix_power(a: ArrayLike, n: int, /) -> ndarray:
    """The matrix multiplied by itself, or its inverse if `n` is negative."""
    _matrices("matrix_power", a)
    base = inv(a).tensor if (n := operator.index(n)) < 0 else as_tensor(a)
    power = base._new() if n else identity_like(base).clone(base.device)
    for bit in f"{abs(n):b}"[1:]:
        power = power @ power @ base if bit == "1" else power @ power
    return ndarray(power._to(base.dtype))


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> ndarray:
    """A diagonal of each matrix."""
    return manipulation.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> ndarray:
    """The sum of a diagonal of each matrix."""
    return products.trace(x, offset, -2, -1, dtype)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> ndarray:
    """The outer product of two vectors."""
    if not np.ndim(x1) == np.ndim(x2) == 1:
        raise ValueError(f"outer: the shapes {np.shape(x1)} and {np.shape(x2)} are not those of two vectors")
    return products.outer(x1, x2)


def _greatest(sizes: Tensor, axes: Any, keepdims: bool = False) -> Tensor:
    return sizes.max(axes, keepdims) if sizes.numel() else sizes.sum(axes, keepdims)


def vector_norm(x: ArrayLike, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> ndarray:
    """The norm of the elements along some axes, or along all."""
    if isinstance(ord, str):
        raise ValueError(f"vector_norm: the order {ord!r} is not a number")
    values = inexact(x)
    axes, sizes = axes_of(values, axis), values._widened().abs()
    if math.isinf(ord):
        norms = _greatest(sizes, axes, keepdims) if ord > 0 else sizes.min(axes, keepdims)
    elif ord == 0:
        norms = sizes.ne(0).sum(axes, keepdims)
    else:
        total = (squared_size(values._widened()) if ord == 2 else sizes**ord).sum(axes, keepdims)
        norms = total._norm_root(ord) if ord > 0 else total ** (1 / ord)
    return result(norms._to(values.real.dtype))


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> ndarray:
    """The norm of each matrix."""
    one_of("matrix_norm: ord", ord, ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf))
    values = _matrices("matrix_norm", x, False)
    if ord == "fro":
        return vector_norm(values, axis=(-2, -1), keepdims=keepdims)
    sizes = values.svd(False)[1] if ord in ("nuc", 2, -2) else values.abs().sum(-2 if abs(ord) == 1 else -1)
    norms = sizes.sum(-1) if ord == "nuc" else _greatest(sizes, -1) if ord > 0 else sizes.min(-1)
    return result(as_column(as_column(norms)) if keepdims else norms)


def norm(x: ArrayLike, ord: Any = None, axis: Any = None, keepdims: bool = False) -> ndarray:
    """`vector_norm` along one axis, or `matrix_norm` along two."""
    values = as_tensor(x)
    axes = axes_of(values, axis)
    if ord is None or len(axes) == 1:
        return vector_norm(values, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"norm: the order {ord!r} needs one axis or two, not {len(axes)}")
    norms = matrix_norm(manipulation.moveaxis(values, axes, (-2, -1)), ord=ord).tensor
    return result(norms._insert_axes(sorted(axes)) if keepdims else norms)
