"""Gradients where two eigenvalues or singular values are equal, and their vectors may turn into each other freely.

A loss that changes as they turn has no finite gradient. One that does not has a term 0 / 0, which is 0 if the loss uses
those vectors without the values, or does not use them. Otherwise its limit depends on how the loss combines the two,
which the gradients that arrive do not tell, so it is NaN, as in PyTorch.
"""

import math
from typing import Any

from .matrices import epsilon, on_diagonal, rows


def with_spare_row(packed: Any) -> Any:
    """Room in a factorisation's node for `marked` to leave its marks."""
    return packed._pad_axis(packed.ndim - 2, 0, 1)


def _spare_row(packed: Any) -> Any:
    return rows(packed, packed.shape[-2] - 1)


def marked(packed: Any, values: Any, *vectors: Any) -> tuple[Any, ...]:
    """The same factors. The spare row's gradient gains 1 if a loss uses the values, and 2 for each other factor."""
    spare = _spare_row(packed)
    return values._with_gradient(_mark_values, values, spare), *(
        x._with_gradient(_mark_vectors, x, spare) for x in vectors
    )


def _mark_values(gradient: Any, _: Any, __: Any, spare: Any) -> tuple[Any, Any]:
    return gradient, spare.const_like(1)


def _mark_vectors(gradient: Any, _: Any, __: Any, spare: Any) -> tuple[Any, Any]:
    return gradient, spare.const_like(2)


def over_gaps(turning: Any, gaps: Any, values: Any, pulls: Any, gradient: Any) -> Any:
    """`turning / gaps`, off the diagonal. `pulls` are the sizes of the terms that cancel in `turning`, and `gradient`
    is that of the packed node."""
    if not turning.numel():
        return turning
    noise = 8 * epsilon(turning)
    least_pull = noise * pulls.max((-2, -1), True)
    is_tie = (gaps.abs() <= noise * values.abs().max(-1, True)) & (turning.abs() <= least_pull)
    is_tie = is_tie | on_diagonal(turning)
    marks = _spare_row(gradient).real.max(-1, True)
    # With no pull at all on vectors that are used, the terms have cancelled on the way here.
    is_pulled = (pulls > least_pull) | least_pull.eq(0)
    is_unknown = is_tie & ~on_diagonal(turning) & is_pulled & (marks > 1) & (marks % 2).eq(1)
    # An infinite gap, and not a selection, keeps the result linear in the gradient, which `jvp` relies on.
    return turning / is_unknown.where(math.nan, is_tie.where(math.inf, gaps))
