"""How a workload and its inputs are described."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: str = "float32"
    # Integers are uniform in this range, and so are floats that have one. Other floats are normal.
    between: tuple[float, float] | None = None
    scale: float = 1.0
    # The order in which its axes lie in memory, the slowest first.
    layout: tuple[int, ...] | None = None

    def of(self, dtype: str) -> "Input":
        return replace(self, dtype=dtype)

    def channels_last(self) -> "Input":
        return replace(self, layout=(0, *range(2, len(self.shape)), 1))

    def stored(self, rng: np.random.Generator) -> np.ndarray:
        """With its axes as they lie in memory, and in a dtype that holds its own."""
        shape = [self.shape[axis] for axis in self.layout or range(len(self.shape))]
        if "int" in self.dtype:
            return rng.integers(*self.between, shape)
        return rng.uniform(*self.between, shape) if self.between else self.scale * rng.standard_normal(shape)

    def axes(self) -> list[int]:
        """The permutation from `stored` to `shape`."""
        return np.argsort(self.layout or range(len(self.shape))).tolist()


def normal(*shape: int) -> Input:
    return Input(shape)


def weight(*shape: int) -> Input:
    """With a row for each output."""
    return Input(shape, scale=math.prod(shape[1:]) ** -0.5)


def uniform(low: float, high: float, *shape: int) -> Input:
    return Input(shape, between=(low, high))


def indices(limit: int, *shape: int) -> Input:
    return Input(shape, "int64", (0, limit))


def quantised(*shape: int) -> Input:
    return Input(shape, "int8", (-128, 128))


def pixels(*shape: int) -> Input:
    return Input(shape, "uint8", (0, 256))


@dataclass
class Workload:
    inputs: list[Input]
    ours: Callable[..., Any]
    # The same function serves where both libraries spell it alike.
    theirs: Callable[..., Any] | None = None


def backward(forward: Workload, result: Input, wanted: int | None = None) -> Workload:
    """The forward pass, and from a gradient of its result, those of its first `wanted` inputs."""

    def ours(seed, *inputs):
        result = forward.ours(*inputs)
        return [result, *result.gradient(*inputs[:wanted], gradient=seed)]

    def theirs(seed, *inputs):
        leaves = [tensor.detach().requires_grad_() for tensor in inputs[:wanted]]
        result = (forward.theirs or forward.ours)(*leaves, *inputs[len(leaves) :])
        return [result, *torch.autograd.grad(result, leaves, seed)]

    return Workload([result, *forward.inputs], ours, theirs)
