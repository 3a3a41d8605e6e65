"""Matrix products, distances and attention."""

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


@operator("scaled_dot_product_attention")
def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool = True,
) -> Tensor:
    if dropout:
        raise NotImplementedError("fused attention has no dropout")
    if scale is not None and not math.isclose(further := scale * math.sqrt(queries.shape[-1]), 1, rel_tol=1e-9):
        queries = queries._widened() * further
    if is_causal and mask is not None:
        is_seen = Tensor._positions(queries.shape[-2], 1) >= Tensor._positions(keys.shape[-2])
        mask, is_causal = is_seen.where(mask, -math.inf if mask.is_floating_point() else False), False
    is_grouped = enable_gqa and queries.ndim > 2 and queries.shape[-3] != keys.shape[-3]
    return queries.scaled_dot_product_attention(keys, values, mask, 0.0, is_causal, is_grouped)


@operator("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    q: Tensor, k: Tensor, v: Tensor, dropout: float, is_causal: bool, *, attn_mask: Tensor | None, scale: float | None
) -> tuple[Tensor, Tensor]:
    """The second result, the logarithm of each softmax's total, costs nothing unless the model itself uses it."""
    keys = k.repeat_interleave(q.shape[1] // k.shape[1], 1)._widened()
    scores = q._widened() @ keys.transpose(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    scores = (scores._diagonal_numbers("attention") <= 0).where(scores, -math.inf) if is_causal else scores
    totals = (scores if attn_mask is None else scores + attn_mask).logsumexp(-1)
    return attention(q, k, v, attn_mask, dropout, is_causal, scale=scale), totals


@operator("_scaled_dot_product_flash_attention_for_cpu_backward")
def flash_attention_backward(
    seed: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    result: Tensor,
    totals: Tensor,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None,
    scale: float | None,
) -> list[Tensor]:
    return gradients(lambda q, k, v: attention(q, k, v, attn_mask, dropout, is_causal, scale=scale), [q, k, v], seed)
