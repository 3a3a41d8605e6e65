"""Random numbers, from the library's own generator. `Tensor.manual_seed` sets that, and a node's `seed` does not."""

from __future__ import annotations

from typing import Any

from ...dtype import dtypes
from ...tensor import Tensor
from ..graph import Node
from ..values import dtype_of
from .movement import number
from .table import Call, Read, operator

_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")


def is_random(node: Node) -> bool:
    if node.kind in _RANDOM or (node.kind == "Dropout" and len(node.inputs) > 2):
        return True
    return any(is_random(inner) for graph in node.subgraphs() for inner in graph.nodes)


def _form(like: Tensor | None, shape: Any, dtype: int, call: Call) -> tuple[Any, dict[str, Any]]:
    chosen = dtype_of(dtype) if dtype else dtypes.float32 if like is None else like.dtype
    return tuple(shape if like is None else like.shape), {"dtype": chosen, "device": call.device}


@operator("RandomNormal", "RandomNormalLike")
def random_normal(
    like: Tensor | None = None,
    *,
    shape: Any = (),
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float = 0.0,
    call: Call,
) -> Tensor:
    shape, where = _form(like, shape, dtype, call)
    return Tensor.normal(shape, mean=mean, std=scale, **where)


@operator("RandomUniform", "RandomUniformLike")
def random_uniform(
    like: Tensor | None = None,
    *,
    shape: Any = (),
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float = 0.0,
    call: Call,
) -> Tensor:
    shape, where = _form(like, shape, dtype, call)
    return Tensor.rand(shape, **where) * (high - low) + low


@operator("Bernoulli")
def bernoulli(chances: Tensor, *, dtype: int = 0, seed: float = 0.0, call: Call) -> Tensor:
    draws = Tensor.rand(chances.shape, device=call.device, dtype=dtypes.float32)
    return (draws < chances)._to(dtype_of(dtype) if dtype else chances.dtype)


@operator("Multinomial")
def multinomial(scores: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float = 0.0, call: Call) -> Tensor:
    return scores.to(call.device).softmax().multinomial(sample_size, replacement=True)._to(dtype_of(dtype))


@operator("Dropout")
def dropout(
    x: Tensor, ratio: Any = None, training_mode: Read = False, *, seed: int = 0, call: Call
) -> tuple[Tensor, Tensor]:
    if not (training_mode and number(training_mode)):
        return x, x.const_like(True, dtypes.bool)
    ratio = 0.5 if ratio is None else ratio
    is_kept = Tensor.rand(x.shape, device=call.device, dtype=dtypes.float32) >= ratio
    return is_kept.where(x / (1 - ratio), 0)._to(x.dtype), is_kept
