"""Under jit."""

from rgtensor import Tensor, jit

from .tensor_api import *  # noqa: F403

to_numpy = Tensor.numpy


def gather(table, indices):
    return [table[indices]]


def scatter_add(table, indices, values):
    return [table.at[indices].add(values)]


def sort(x):
    return [x.sort()[0]]


def prepare(function, arrays):
    jitted, tensors = jit(function), [Tensor(array) for array in arrays]
    return lambda: jitted(*tensors)
