"""Matrix products and distances."""

from __future__ import annotations

import itertools
import math
from typing import Any

from ...tensor import Tensor
from .reductions import vector_norm
from .table import Call, gradients, operator


@operator("mm.default", "bmm.default")
def mm(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@operator("addmm.default", "baddbmm.default")
def addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any, alpha: Any) -> Tensor:
    alpha, beta = (alpha, beta) if a._is_inexact() else (int(alpha), int(beta))
    product = a.dot(b, dtype=a._widened().dtype if a.is_floating_point() else None)
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


@operator("addbmm")
def addbmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any, alpha: Any) -> Tensor:
    return addmm(bias, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


@operator("_trilinear")
def trilinear(a: Tensor, b: Tensor, c: Tensor, *axes: Any) -> Tensor:
    """Each factor gets new axes, and the product is summed over some."""
    x, y, z = (each._insert_axes(new) for each, new in zip((a, b, c), axes))
    early = [axis for axis in axes[3] if axis in axes[2]]
    return ((x * y).sum(early, True) * z).sum(axes[3])


@operator("transformers::grouped_mm_fallback", reads_data=True)
def grouped_mm(rows: Tensor, matrices: Tensor, ends: Tensor) -> Tensor:
    """A mixture of experts: each matrix takes the rows up to its end, and those past the last give zeros."""
    spans = itertools.pairwise([0, *ends.tolist()])
    first, *rest = (rows[start:end] @ matrix for matrix, (start, end) in zip(matrices, spans))
    return first.cat(*rest).pad_to(len(rows), None)


@operator("transformers::grouped_mm_fallback_backward", reads_data=True)
def grouped_mm_backward(rows: Tensor, matrices: Tensor, ends: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
    first, *rest = (rows[start:end].T @ seed[start:end] for start, end in itertools.pairwise([0, *ends.tolist()]))
    return grouped_mm(seed, matrices.transpose(1, 2), ends), first.stack(*rest)


@operator("_cdist_forward")
def cdist(a: Tensor, b: Tensor, order: float, mode: int | None, *, call: Call) -> Tensor:
    return vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), order, [-1], False, call=call)


@operator("_pdist_forward")
def pdist(x: Tensor, order: float, *, call: Call) -> Tensor:
    distances = cdist(x, x, order, None, call=call)
    return distances.masked_select(distances._diagonal_numbers("pdist") > 0, math.comb(len(x), 2))


@operator("_cdist_backward")
def cdist_backward(seed: Tensor, a: Tensor, b: Tensor, order: float, distances: Tensor, *, call: Call) -> Tensor:
    return gradients(lambda a: cdist(a, b, order, None, call=call), [a], seed)[0]


@operator("_pdist_backward")
def pdist_backward(seed: Tensor, x: Tensor, order: float, distances: Tensor, *, call: Call) -> Tensor:
    return gradients(lambda x: pdist(x, order, call=call), [x], seed)[0]
