"""Under TinyJit. Its scatter takes quadratic time, so that is left out."""

from tinygrad import Tensor, TinyJit

from .tensor_api import *  # noqa: F403

to_numpy = Tensor.numpy


def prepare(function, arrays):
    tensors = [Tensor(array).realize() for array in arrays]

    @TinyJit
    def jitted(*inputs):
        results = [result.contiguous() for result in function(*inputs)]
        Tensor.realize(*results)
        return results

    return lambda: jitted(*tensors)
