"""Each call builds its graph anew."""

from rgtensor import Tensor

from .tensor_api import *  # noqa: F403

to_numpy = Tensor.numpy


def gather(table, indices):
    return [table[indices]]


def scatter_add(table, indices, values):
    return [table.at[indices].add(values)]


def prepare(function, arrays):
    tensors = [Tensor(array) for array in arrays]

    def call():
        results = function(*tensors)
        Tensor.realize(*results)
        return results

    return call
