"""Under jit."""

from rgtensor import Tensor, jit

from .tensor_api import *  # noqa: F403

to_numpy = Tensor.numpy


def scatter_add(table, indices, values):
    return [table.at[indices].add(values)]


def prepare(function, arrays):
    jitted, tensors = jit(function), [Tensor(array) for array in arrays]
    return lambda: jitted(*tensors)
