"""Limits on gradients, to apply between `backward` and `step`."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from ..tensor import Tensor

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _with_gradients(parameters: Tensor | Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    distinct = dict.fromkeys([parameters] if isinstance(parameters, Tensor) else parameters)
    if others := [each for each in distinct if not isinstance(each, Tensor)]:
        raise TypeError(f"expected tensors whose gradients to clip, not {others[0]!r}")
    return [(param, grad) for param in distinct if (grad := param.grad) is not None and grad.numel()]


def clip_grad_norm_(parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0) -> Tensor:
    """Scales the gradients so that the norm of all together is at most `max_norm`. Returns what that norm was.

    >>> w = Tensor([0.0, 0.0])
    >>> w.grad = Tensor([3.0, 4.0])
    >>> nn.utils.clip_grad_norm_([w], 1.0).item(), w.grad.numpy()
    (5.0, array([0.6, 0.8], dtype=float32))
    """
    if not (max_norm >= 0 and norm_type > 0):
        raise ValueError(f"clip_grad_norm_: cannot limit the norm of type {norm_type} to {max_norm}")
    if not (found := _with_gradients(parameters)):
        return Tensor(0.0)
    sizes = [(grad if norm_type == 2 and grad.is_floating_point() else grad.abs())._widened() for _, grad in found]
    if norm_type == math.inf:
        norm = functools.reduce(Tensor.maximum, (size.max().to(sizes[0].device) for size in sizes))
    else:
        powers = ((size * size if norm_type == 2 else size**norm_type).sum().to(sizes[0].device) for size in sizes)
        norm = functools.reduce(Tensor.add, powers) ** (1 / norm_type)
    scale = (max_norm / (norm + 1e-6)).minimum(1)
    for param, grad in found:
        param.grad = (grad * scale.to(grad.device))._to(grad.dtype)
    return norm


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Keeps each element of the gradients within `clip_value` of zero."""
    if not clip_value >= 0:
        raise ValueError(f"clip_grad_value_: the limit {clip_value} is negative")
    for param, grad in _with_gradients(parameters):
        param.grad = grad.clamp(-clip_value, clip_value)
