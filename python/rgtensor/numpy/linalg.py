"""Linear algebra, batched over leading axes.

A singular matrix, or one that is not positive definite, raises `LinAlgError`, so those factorisations are computed at
once. Under jit, where nothing can be read, they give NaN or infinities instead.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from .. import _native
from ..dtype import dtypes
from ..operations.arguments import one_of
from ..operations.linalg import eigh as hermitian
from ..operations.linalg import library
from ..operations.linalg.matrices import adjoint, as_column, epsilon, identity_like, squared_size
from ..operations.linalg.svd import pseudo_inverse, singular_values
from ..tensor import Tensor
from . import products, views
from .arrays import ArrayLike, ndarray
from .elementwise import isfinite, isnan, sqrt
from .joining import concatenate
from .operands import array_of, arrays_of, as_tensor, axes_of, inexact, positions, promoted, result
from .planning import planned
from .products import cross, matmul, tensordot, vecdot
from .searching import where
from .views import matrix_transpose

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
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
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]


_FLOAT64 = np.dtype(np.float64)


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


def _at_once(routine: str, *given: ArrayLike) -> list[ndarray] | None:
    """A library's results for small arrays, or `None` if they need a graph or have no finite answer."""
    arrays = arrays_of(*given)
    if arrays[0].dtype is arrays[-1].dtype is _FLOAT64:
        return _native.factored(routine, arrays, dtypes.float64)
    common = np.result_type(*(x.dtype for x in arrays))
    found = _native.factored(routine, arrays, dtypes.complex128 if common.kind == "c" else dtypes.float64)
    if found is None or common.kind in "biu" or common.char in "dD":
        return found
    if common.char not in "fF":
        return None
    return [x.astype(np.complex64 if x.dtype.kind == "c" else np.float32) for x in found]


def _values(values_of: Any, x: Tensor) -> Tensor:
    """Eigenvalues or singular values, without their vectors."""
    values: Tensor = values_of(x._matrices("svd"))._to(x.real.dtype)
    return values


def _finite(message: str, answer: Tensor, is_excused: Callable[[], Any] = lambda: False) -> ndarray:
    """An answer that can be read must be finite. `is_excused` is asked only if it is not."""
    if not _native.is_traced(answer) and answer.device != "NULL" and not answer.isfinite().all() and not is_excused():
        raise LinAlgError(message)
    return ndarray(answer)


def _is_regular(x: Tensor) -> Tensor:
    """Whether none of the matrices is singular."""
    return x.slogdet()[1].ne(-math.inf).all()


def cholesky(a: ArrayLike, /, *, upper: bool = False) -> ndarray:
    """The triangular factor of a positive definite matrix, of which only that triangle is read."""
    if not upper and (found := _at_once("cholesky", a)):
        return found[0]
    x = _matrices("cholesky", a)
    factor = adjoint(adjoint(x).cholesky()) if upper else x.cholesky()
    return _finite("cholesky: the matrix is not positive definite", factor)


def solve(a: ArrayLike, b: ArrayLike) -> ndarray:
    """The `x` with `a @ x == b`, where `b` is one vector or is matrices."""
    a, b = arrays_of(a, b)
    if found := _at_once("solve", a, b[:, None] if b.ndim == 1 else b):
        return found[0][..., 0] if b.ndim == 1 else found[0]
    x, y = promoted(a, b, inexact=True)
    return _finite("solve: singular matrix", _matrices("solve", x).solve(y), lambda: _is_regular(x))


def inv(a: ArrayLike) -> ndarray:
    """The inverse."""
    if found := _at_once("inverse", a):
        return found[0]
    x = _matrices("inv", a)
    return _finite("inv: singular matrix", x.inverse(), lambda: _is_regular(x))


def det(a: ArrayLike) -> ndarray:
    """The determinant."""
    if found := _at_once("determinant", a):
        return found[0]
    return result(_matrices("det", a).det())


def slogdet(a: ArrayLike) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its size."""
    if found := _at_once("determinant", a):
        return SlogdetResult(*found[1:])
    return SlogdetResult(*map(result, _matrices("slogdet", a).slogdet()))


def eigh(a: ArrayLike, UPLO: str = "L") -> EigResult:
    """A Hermitian matrix's eigenvalues in rising order, and a column for each one's vector."""
    one_of("eigh: UPLO", UPLO, ("L", "U"))
    if UPLO == "L" and (found := _at_once("eigh", a)):
        return EigResult(*found)
    x = _matrices("eigh", a)
    return EigResult(*map(ndarray, (x if UPLO == "L" else adjoint(x)).eigh()))


def eigvalsh(a: ArrayLike, UPLO: str = "L") -> ndarray:
    """The eigenvalues of `eigh`."""
    one_of("eigvalsh: UPLO", UPLO, ("L", "U"))
    if UPLO == "L" and (found := _at_once("eigh_values", a)):
        return found[0]
    x = _matrices("eigvalsh", a)
    return ndarray(_values(hermitian.eigenvalues, x if UPLO == "L" else adjoint(x)))


def eig(a: ArrayLike) -> EigResult:
    """The eigenvalues, in no order, and a column for each one's vector. Both are always complex."""
    if found := _at_once("eig", a):
        return EigResult(*found)
    return EigResult(*map(ndarray, _matrices("eig", a).eig()))


def eigvals(a: ArrayLike) -> ndarray:
    """The eigenvalues of `eig`."""
    if found := _at_once("eig_values", a):
        return found[0]
    # Without a gradient to take, the vectors are not needed.
    if _native.is_hosted(a := array_of(a)) and library.serves(x := _matrices("eigvals", a)._widened()):
        return ndarray(library.call("eig_values", 1, x)[0])
    return eig(a).eigenvalues


def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """A unitary and an upper triangular factor, or for the mode "r" just the second."""
    one_of("qr: mode", mode, ("reduced", "complete", "r"))
    if mode == "r":
        if found := _at_once("triangle", a):
            return found[0]
        # Without a gradient to take, Q is not needed.
        if _native.is_hosted(a := array_of(a)) and library.serves(x := _matrices("qr", a, False)):
            return ndarray(library.call("triangle", 1, x._widened())[0]._to(x.dtype))
    found = _at_once("full_qr" if mode == "complete" else "qr", a)
    factors = QRResult(*(found or map(ndarray, _matrices("qr", a, False).qr(mode == "complete"))))
    return factors.R if mode == "r" else factors


def svd(a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """The singular value decomposition, or just its values."""
    if not compute_uv:
        return svdvals(a)
    found = _at_once("full_svd" if full_matrices else "svd", a)
    return SVDResult(*(found or map(ndarray, _matrices("svd", a, False).svd(full_matrices))))


def svdvals(x: ArrayLike, /) -> ndarray:
    """The singular values, in falling order."""
    if found := _at_once("singular_values", x):
        return found[0]
    return ndarray(_values(singular_values, _matrices("svdvals", x, False)))


def _is_significant(x: Tensor, values: Tensor, rtol: Any) -> Tensor:
    share = as_tensor(max(x.shape[-2:]) * epsilon(x) if rtol is None else rtol, values.dtype, x.device)
    is_significant: Tensor = values > as_column(share) * values[..., :1]
    return is_significant


def matrix_rank(A: ArrayLike, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> ndarray:
    """How many singular values are above `tol`, or above `rtol` times the greatest. A matrix that is not finite
    raises `LinAlgError`, or under jit gives -1."""
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: give tol or rtol, not both")
    x = inexact(views.atleast_2d(A))
    values = _finite("matrix_rank: the matrix is not finite", _values(singular_values, x)).tensor
    is_counted = _is_significant(x, values, rtol) if tol is None else values > as_column(as_tensor(tol, None, x.device))
    return positions(values.isfinite().all(-1).where(is_counted.sum(-1), -1))


@planned(1)
def pinv(a: ArrayLike, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> ndarray:
    """The pseudo-inverse, without the singular values below `rtol`, or `rcond`, times the greatest."""
    if rcond is not None and rtol is not None:
        raise ValueError("pinv: give rcond or rtol, not both")
    x = _matrices("pinv", a, False)
    share = rcond if rtol is None else rtol
    return ndarray(pseudo_inverse(x._widened(), lambda values: _is_significant(x, values, share))._to(x.dtype))


def _least_squares(a: Any, b: Any, rcond: float | None) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """`lstsq` of values that can be read. A matrix of full rank then needs no singular vectors."""
    (height, width), sides = a.shape, b if b.ndim == 2 else b[:, None]
    square, turned, rest = a, sides, sides[:0]
    # The triangle of both together has all that a tall matrix says.
    if height > width and isfinite(triangle := qr(concatenate([a, sides], 1), "r")).all():
        square, turned, rest = triangle[:width, :width], triangle[:width, width:], triangle[width:, width:]
    values, least = svdvals(square), float(np.finfo(a.dtype).eps)
    if not math.isfinite(values[0]):
        raise LinAlgError("lstsq: the matrix is not finite")
    rank = (values > (least * max(height, width) if rcond is None else least if rcond < 0 else rcond) * values[0]).sum()
    if rank == width == len(square):
        solution = solve(square, turned)
    else:
        u, _, vh = svd(square, False)
        solution = vh[:rank].T.conj() @ (u[:, :rank].T.conj() @ turned / values[:rank, None])
        rest = sides - a @ solution
    residuals = (abs(rest) ** 2).sum(0) if rank == width < height else values[:0].copy()
    return solution if b.ndim == 2 else solution[:, 0], residuals, rank.astype(np.int32), values


def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """The shortest least-squares solution, its squared residuals, and the matrix's rank and singular values."""
    a, b = arrays_of(a, b)
    do_suit = a.ndim == 2 and b.ndim in (1, 2) and len(a) == len(b)
    if do_suit and a.size and _native.is_hosted(a) and _native.is_hosted(b):
        common = np.result_type(a.dtype, b.dtype, 0.0)
        return _least_squares(a.astype(common, copy=False), b.astype(common, copy=False), rcond)
    x, y = promoted(a, b, inexact=True)
    if x.ndim != 2 or y.ndim not in (1, 2) or len(x) != len(y):
        raise LinAlgError(f"lstsq: a matrix of shape {x.shape} does not suit a right side of shape {y.shape}")
    rcond = epsilon(x) if rcond is not None and rcond < 0 else rcond
    solution, rank = pinv(x, rcond).tensor @ y, matrix_rank(x, rtol=rcond)
    residuals = squared_size(y - x @ solution).sum(0).reshape(-1)
    has_residuals = len(x) > x.shape[1] and (_native.is_traced(rank.tensor) or rank == x.shape[1])
    return ndarray(solution), ndarray(residuals if has_residuals else residuals[:0]), rank.astype(np.int32), svdvals(x)


def matrix_power(a: ArrayLike, n: int) -> ndarray:
    """The matrix multiplied by itself, or its inverse if `n` is negative."""
    if (base := array_of(a)).ndim < 2 or base.shape[-1] != base.shape[-2]:
        raise LinAlgError(f"matrix_power: the shape {base.shape} is not that of a square matrix")
    base = inv(base) if (n := operator.index(n)) < 0 else base
    power = base.copy() if n else ndarray(identity_like(base.tensor).clone(base.device))
    for bit in f"{abs(n):b}"[1:]:
        power = power @ power @ base if bit == "1" else power @ power
    return power


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> ndarray:
    """A diagonal of each matrix."""
    return views.diagonal(x, offset, -2, -1)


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


@planned(1)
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


@planned(1)
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> ndarray:
    """The norm of each matrix."""
    one_of("matrix_norm: ord", ord, ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf))
    values = _matrices("matrix_norm", x, False)
    if ord == "fro":
        return vector_norm(values, axis=(-2, -1), keepdims=keepdims)
    sizes = _values(singular_values, values) if ord in ("nuc", 2, -2) else values.abs().sum(-2 if abs(ord) == 1 else -1)
    norms = sizes.sum(-1) if ord == "nuc" else _greatest(sizes, -1) if ord > 0 else sizes.min(-1)
    return result(as_column(as_column(norms)) if keepdims else norms)


def norm(x: ArrayLike, ord: Any = None, axis: Any = None, keepdims: bool = False) -> ndarray:
    """`vector_norm` along one axis, or `matrix_norm` along two."""
    values = array_of(x)
    if (ord is None or (ord == 2 and values.ndim == 1)) and _native.is_hosted(values) and values.dtype.char in "fd":
        if axis is None and not keepdims and _native.is_small(values):
            return ((flat := values if values.ndim == 1 else values.reshape(-1)) @ flat) ** 0.5
        return sqrt((values * values).sum(axis, keepdims=keepdims))
    axes = axes_of(values, axis)
    if ord is None or len(axes) == 1:
        return vector_norm(values, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"norm: the order {ord!r} needs one axis or two, not {len(axes)}")
    norms = matrix_norm(views.moveaxis(values, axes, (-2, -1)), ord=ord)
    return views.expand_dims(norms, axes) if keepdims else norms


def cond(x: ArrayLike, p: Any = None) -> Any:
    """The condition number in the norm `p`, by default 2. It is infinite for a singular matrix."""
    if p in (None, 2, -2):
        values = svdvals(x)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        ratio = matrix_norm(x, ord=p) * matrix_norm(ndarray(_matrices("cond", x).inverse()), ord=p)
    return where(isnan(ratio) & ~isnan(x).any((-2, -1)), math.inf, ratio)


def multi_dot(arrays: Any) -> Any:
    """The product of a chain of matrices, in the cheapest order. The ends may be vectors."""
    if len(chain := arrays_of(*arrays)) < 2:
        raise ValueError("multi_dot: it needs two arrays or more")
    sizes = [len(chain[0]) if chain[0].ndim > 1 else 1, *map(len, chain[1:]), math.prod(chain[-1].shape[1:])]

    @functools.cache
    def cheapest(first: int, end: int) -> tuple[int, int]:
        """The multiplications for a part of the chain, and where to cut it."""
        costs = (
            (cheapest(first, cut)[0] + cheapest(cut, end)[0] + sizes[first] * sizes[cut] * sizes[end], cut)
            for cut in range(first + 1, end)
        )
        return min(costs, default=(0, first))

    def product(first: int, end: int) -> Any:
        cut = cheapest(first, end)[1]
        return chain[first] if cut == first else products.dot(product(first, cut), product(cut, end))

    return product(0, len(chain))


def tensorinv(a: ArrayLike, ind: int = 2) -> Any:
    """The inverse of the matrix whose rows are the first `ind` axes."""
    shape = (x := array_of(a)).shape
    return inv(x.reshape(math.prod(shape[:ind]), -1)).reshape(shape[ind:] + shape[:ind])


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Any = None) -> Any:
    """The `x` with `tensordot(a, x, x.ndim) == b`, once these axes of `a` have been moved to its end."""
    x, y = arrays_of(a, b)
    x = x if axes is None else views.moveaxis(x, axes, range(-len(axes), 0))
    return solve(x.reshape(y.size, -1), y.ravel()).reshape(x.shape[y.ndim :])
