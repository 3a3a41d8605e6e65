"""NumPy's run of a program: once exactly, or with every error that a right answer is allowed.

Floats are computed in double precision, and rounded to the step's dtype.
"""

import functools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.catalogue.networks import convolution, windows
from tests.checks import kind_of, widened

from .program import Kind, compiled, levels

ULPS = 6


@functools.cache
def limits(dtype):
    """Those of the type that a dtype is computed in."""
    return np.finfo(np.float64 if np.dtype(dtype).name in ("float64", "complex128") else np.float32)


def updated(ufunc, table, index, values):
    table = table.copy()
    ufunc.at(table, index, np.broadcast_to(values, table[index].shape))
    return table


def softmax(x, axis):
    grown = np.exp(x - x.max(axis, keepdims=True))
    return grown / grown.sum(axis, keepdims=True)


def order(x, axis, descending):
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


def matmul(a, b):
    """BLAS may skip a product with zero, and so lose a NaN."""
    return (a[..., None] * b).sum(-2, dtype=np.result_type(a, b))


def attended(queries, keys, values, mask=0, is_causal=False):
    """A query with no key left gives zeros."""
    scores = queries @ keys.mT / math.sqrt(keys.shape[-1])
    is_kept, bias = (mask, 0) if np.asarray(mask).dtype == bool else (True, mask)
    is_kept = is_kept & (np.tri(*scores.shape[-2:], dtype=bool) | (not is_causal))
    return np.where(is_kept, softmax(np.where(is_kept, scores + bias, -np.inf), -1), 0) @ values


NAMES = {
    **{function.__name__: function for function in (convolution, windows, updated, softmax, order, matmul, attended)},
    "levels": levels,
    "np": np,
    "inf": np.inf,
    "nan": np.nan,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "sliding_window_view": sliding_window_view,
}


class Noise:
    def __init__(self, rng, flushes):
        self.rng, self.flushes = rng, flushes

    def rounding(self, array, dtype, is_normwise=False):
        if array.dtype.kind not in "fc":
            return array
        error = ULPS * limits(dtype).eps * self.rng.uniform(-1, 1, (2, *array.shape))
        size = np.abs(array).max(initial=0) if is_normwise else np.abs(array)
        size = np.where((size > 0) & (size < np.inf), np.maximum(size, limits(dtype).tiny), 0)
        moved = array + size * (error[0] + 1j * error[1] if array.dtype.kind == "c" else error[0])
        return np.where(size > 0, moved, array)

    def zeros(self, array):
        if array.dtype.kind == "c":
            return np.stack([self.zeros(array.real), self.zeros(array.imag)], -1).view(array.dtype)[..., 0]
        return np.where((array == 0) & (self.rng.random(array.shape) < 0.5), -array, array)

    def subnormals(self, array, dtype):
        if array.dtype.kind != "f" or not self.flushes or self.rng.random() < 0.5:
            return array
        return np.where(np.abs(array) < limits(dtype).tiny, np.copysign(0, array), array)

    def anything(self, array, where):
        # The ordinary result, with its noise, is among the answers too.
        if self.rng.random() < 0.2:
            return array
        choices = self.rng.choice([np.nan, np.inf, -np.inf, 0, 1, -1], (*array.shape, 2))
        return np.where(where, choices.view(complex)[..., 0] if array.dtype.kind == "c" else choices[..., 0], array)

    def operand(self, step, array):
        # Noise never cancels to exactly zero, as a sum in single precision can.
        if step.kind is Kind.SUMMED and array.dtype == np.float32 and self.rng.random() < 0.1:
            return array
        moved = self.subnormals(widened(array), array.dtype)
        return self.rounding(moved, array.dtype) if step.kind is Kind.SUMMED else moved

    def result(self, step, result, operands):
        if result.dtype.kind not in "fc":
            return result
        has_sums = step.kind in (Kind.SUMMED, Kind.NORMWISE)
        if has_sums or step.kind is Kind.ROUNDED:
            result = self.rounding(result, step.dtype, step.kind is Kind.NORMWISE)
        if "cumsum" in step.numpy and self.rng.random() < 0.1:
            # A running sum of n equal terms rounds the same way at each, so NumPy's own drifts by up to n / 8 ULPs.
            drift = max(result.shape, default=0) / 32 * limits(step.dtype).eps * self.rng.uniform(-1, 1)
            result = result * (1 + np.float64(drift))
        if step.kind in (Kind.ROUNDED, Kind.SUMMED) and result.dtype.kind == "c" and self.rng.random() < 0.1:
            # A part that is all rounding error may as well be zero.
            result = np.where(np.abs(result.imag) < ULPS * limits(step.dtype).eps * np.abs(result), result.real, result)
        is_attention = "attended" in step.numpy
        if (is_attention or step.kind is Kind.NORMWISE) and self.rng.random() < 0.1:
            # So may a whole element.
            size = np.abs(result)
            result = np.where(size < 4 * ULPS * limits(step.dtype).eps * size.max(initial=0), 0, result)
        if is_attention and self.rng.random() < 0.5:
            # A weight near the least normal number may count as zero.
            lost = 4 * limits(step.dtype).tiny * sum(np.abs(array).sum() for array in operands)
            is_zero = (np.abs(result) < lost) & (self.rng.random() < 0.5)
            result = np.where(is_zero, 0, result + lost * self.rng.uniform(-1, 1, result.shape))
        is_complex = any(array.dtype.kind == "c" for array in operands)
        if has_sums or step.kind is Kind.EITHER_ZERO or (is_complex and step.kind is Kind.ROUNDED):
            result = self.zeros(result)
        if is_complex and step.kind is not Kind.EXACT:
            # NumPy's own complex infinities depend on its formulas.
            if not all(np.isfinite(array).all() for array in operands):
                return self.anything(result, True)
            result = self.anything(result, ~(np.abs(result) < limits(step.dtype).max))
        if has_sums and may_overflow(step, operands):
            return self.anything(result, True)
        return self.subnormals(result, step.dtype)


def may_overflow(step, operands):
    """Whether a partial result can leave the range of floats in one order, and not in another."""
    sizes = np.concatenate([np.abs(array[np.isfinite(array) & (array != 0)]).astype(float) for array in operands])
    if "prod" in step.numpy or "multiply" in step.numpy:
        return np.abs(np.log(sizes)).sum() > 0.9 * math.log(limits(step.dtype).max)
    return sizes.max(initial=0) > limits(step.dtype).max ** 0.4


def execute(step, values, noise=None, rounds=True):
    if step.kind is Kind.HINT:
        return
    if step.kind is Kind.WRITE:
        exec(compiled(step.numpy, "exec"), NAMES, values)
    elif step.kind is Kind.VIEW:
        values[step.name] = eval(compiled(step.numpy, "eval"), NAMES, values)
    else:
        operands = {
            name: noise.operand(step, values[name]) if noise else widened(values[name]) for name in step.operands
        }
        result = np.asarray(eval(compiled(step.numpy, "eval"), NAMES, operands))
        if noise:
            result = np.asarray(noise.result(step, widened(result), operands.values()))
        if result.dtype.kind == "c" and kind_of(step.dtype) != "c":
            result = result != 0 if step.dtype == "bool" else result.real
        is_kept_wide = not rounds and kind_of(step.dtype) in "fc"
        values[step.name] = result.astype(widened(np.zeros((), step.dtype)).dtype if is_kept_wide else step.dtype, "C")


def run(program, arrays, noise=None, rounds=True):
    values = {name: np.array(array) for name, array in zip(program.inputs, arrays)}
    for step in program.steps:
        execute(step, values, noise, rounds)
    return [values[name] for name in program.outputs]
