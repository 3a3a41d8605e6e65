"""Matrix products."""

from __future__ import annotations

from typing import Any

from ...tensor import Tensor
from .elementwise import activated
from .table import MICROSOFT, operator


@operator("MatMul")
def mat_mul(a: Tensor, b: Tensor) -> Tensor:
    return (a @ b)._to(a.dtype)


def _times(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = _times(_arranged(a, 0, transA) @ _arranged(b, 0, transB), alpha)
    return (y if c is None or not beta else y + _times(c, beta))._to(a.dtype)


@operator(MICROSOFT + "FusedGemm", passes=[gemm])
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **others: Any,
) -> Tensor:
    parameters = [each for each in (activation_alpha, activation_beta, activation_gamma) if each is not None]
    return activated(gemm(a, b, c, **others), activation, parameters)


def _arranged(x: Tensor, moves_batch: int, is_transposed: int) -> Tensor:
    x = x._move_axis(0, x.ndim - 2) if moves_batch else x
    return x.transpose(-1, -2) if is_transposed and x.ndim > 1 else x


@operator(MICROSOFT + "FusedMatMul")
def fused_mat_mul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    return _times(_arranged(a, transBatchA, transA) @ _arranged(b, transBatchB, transB), alpha)


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return Tensor.einsum(equation, *operands)._to(operands[0].dtype)


@operator("Det")
def det(x: Tensor) -> Tensor:
    return x.det()
