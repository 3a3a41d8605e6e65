"""Factorisations of real and complex matrices, batched over leading axes.

Each runs in a library on the CPU and on the loop node elsewhere, and has a closed-form gradient. Where a factor has
more columns than the matrix has rank to fix, the gradient is that of the space that they span. Values are lazy, so a
matrix that has no such factors gives NaN or infinities, not an error.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from ...dtype import least_upper_dtype, least_upper_float
from ..arguments import require_fixed, require_matrix
from ..core import Operand
from ..products import Products
from . import determinant, eig, eigh, lu, qr, svd, triangular
from .matrices import adjoint, as_column, squared_size, transposed


class LinearAlgebra(Products):
    def _matrices(self, name: str) -> Self:
        require_matrix(name, self.shape)
        require_fixed(name, "a matrix's size", self.shape[-2:])
        return self._widened()

    def _squares(self, name: str) -> Self:
        if self.ndim >= 2 and self.shape[-1] != self.shape[-2]:
            raise ValueError(f"{name}: the shape {self.shape} is not that of a square matrix")
        return self._matrices(name)

    def qr(self, full_matrices: bool = True) -> tuple[Self, Self]:
        """A unitary `Q` and an upper triangular `R` with `Q @ R == self`, for real matrices with LAPACK's signs.
        Without `full_matrices`, `Q` has no more columns than this has.

        >>> q, r = Tensor([[3.0, 1.0], [4.0, 2.0]]).qr()
        >>> r.numpy()
        array([[-5. , -2.2],
               [ 0. ,  0.4]], dtype=float32)
        """
        q, r = qr.qr(self._matrices("qr"), self.shape[-2] if full_matrices else min(self.shape[-2:]))
        return self._in_own_precision(q), self._in_own_precision(r)

    def svd(self, full_matrices: bool = True) -> tuple[Self, Self, Self]:
        """`U`, the singular values in falling order, and `Vh`. Without `full_matrices`, `U` has only as many columns,
        and `Vh` rows, as there are singular values.

        >>> Tensor([[0.0, 2.0], [3.0, 0.0]]).svd()[1].numpy()
        array([3., 2.], dtype=float32)
        """
        u, s, vh = svd.svd(self._matrices("svd"), full_matrices)
        return self._in_own_precision(u), self._in_own_precision(s), self._in_own_precision(vh)

    def cholesky(self) -> Self:
        """The lower triangular `L` with `L @ Lᴴ == self`, of which only the lower triangle is read.

        >>> Tensor([[4.0, 2.0], [2.0, 10.0]]).cholesky().tolist()
        [[2.0, 0.0], [1.0, 3.0]]
        """
        return self._in_own_precision(triangular.cholesky(self._squares("cholesky")))

    def solve(self, b: Operand) -> Self:
        """The `x` with `self @ x == b`, where `b` is one vector or is matrices.

        >>> Tensor([[0.0, 2.0], [4.0, 1.0]]).solve([2.0, 9.0]).tolist()
        [2.0, 1.0]
        """
        right = self._value(b)
        typed = self._to(least_upper_float(least_upper_dtype(self.dtype, right.dtype)))
        a, sides = typed._squares("solve"), as_column(right) if right.ndim == 1 else right
        if sides.ndim < 2 or sides.shape[-2] != a.shape[-1]:
            raise ValueError(f"solve: a matrix of shape {self.shape} does not suit a right side of shape {right.shape}")
        solution = typed._in_own_precision(lu.solve(a, sides._to(a.dtype)._expand((a @ sides).shape)))
        return solution._pick(solution.ndim - 1, 0) if right.ndim == 1 else solution

    def inverse(self) -> Self:
        """The inverse. `solve` is faster and more accurate than multiplying by it.

        >>> Tensor([[1.0, 2.0], [0.0, 4.0]]).inverse().tolist()
        [[1.0, -0.5], [0.0, 0.25]]
        """
        return self._in_own_precision(lu.inverse(self._squares("inverse")))

    def det(self) -> Self:
        """The determinant.

        >>> Tensor([[1.0, 2.0], [4.0, 4.0]]).det().item()
        -4.0
        """
        return self._in_own_precision(determinant.det(self._squares("det")))

    def slogdet(self) -> tuple[Self, Self]:
        """The determinant's sign, and the logarithm of its size.

        >>> [part.item() for part in Tensor([[0.0, 1.0], [1.0, 0.0]]).slogdet()]
        [-1.0, 0.0]
        """
        sign, size = determinant.slogdet(self._squares("slogdet"))
        return self._in_own_precision(sign), self._in_own_precision(size)

    def eigh(self) -> tuple[Self, Self]:
        """A Hermitian matrix's eigenvalues in rising order, and a column for each one's vector. Only the lower triangle
        is read.

        >>> Tensor([[2.0, 1.0], [1.0, 2.0]]).eigh()[0].numpy()
        array([1., 3.], dtype=float32)
        """
        values, vectors = eigh.eigh(self._squares("eigh"))
        return self._in_own_precision(values), self._in_own_precision(vectors)

    def eig(self) -> tuple[Self, Self]:
        """Any square matrix's eigenvalues, in no order, and a column for each one's vector. Both are complex.

        >>> Tensor([[0.0, -2.0], [2.0, 0.0]]).eig()[0].imag.abs().numpy()
        array([2., 2.], dtype=float32)
        """
        return eig.eig(self._squares("eig"))

    def newton_schulz(self, steps: int, params: Sequence[float], eps: float = 1e-07) -> Self:
        """Scales each matrix to norm 1, then `steps` times applies to its singular values the odd polynomial with
        these coefficients. Suitable ones bring it near to orthogonal.

        >>> Tensor([[3.0, 0.0], [0.0, 1.0]]).newton_schulz(10, (1.5, -0.5)).numpy()
        array([[1., 0.],
               [0., 1.]], dtype=float32)
        """
        require_matrix("newton_schulz", self.shape)
        x = self._widened()
        if x.shape[-2] > x.shape[-1]:
            flipped: Self = transposed(transposed(self).newton_schulz(steps, params, eps))
            return flipped
        x = x / (squared_size(x).sum((-2, -1), True).sqrt() + eps)
        for _ in range(steps):
            gram, total = x @ adjoint(x), x * params[-1]
            for coefficient in reversed(params[:-1]):
                total = gram @ total + x * coefficient
            x = total
        return self._in_own_precision(x)
