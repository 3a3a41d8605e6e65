"""Kernels over rows that store where an operand lay, while their other results still depend on that operand."""

import os

import numpy as np
import pytest
from rgtensor import Tensor

from tests.checks import assert_same

PROGRAMS = int(os.environ.get("FUSION_PROGRAMS", "300"))
# Rows that share a tile, fill one, and take several.
SHAPES = [(1, 2), (3, 5), (1, 40), (700, 7), (70, 64), (9, 777), (2, 9001)]


def row_program(rng, operands):
    """Some links of a chain, in which each takes a reduction of any earlier value. They are small whole numbers, which
    any order of summing gives exactly."""
    values, kept = [operands[at] for at in rng.permutation(2)], []
    axis, thin = (0, (1, -1)) if rng.random() < 0.3 else (1, (-1, 1))
    for _ in range(rng.integers(2, 6)):
        x, y = (values[at] for at in rng.integers(len(values), size=2))
        reduced = (x, x * y, abs(x))[rng.integers(3)]
        row = getattr(reduced, rng.choice(["sum", "max", "min"]))(axis).reshape(thin)
        values.append((values[-1] - row + (y if rng.random() < 0.2 else 1)).clip(-30, 30))
        kept += [value for value, share in ((values[-1], 0.6), (row, 0.2)) if rng.random() < share]
    return [*kept, values[-1]]


def check(seed):
    rng = np.random.default_rng(seed)
    arrays = rng.integers(-3, 4, (2, *SHAPES[seed % len(SHAPES)])).astype(rng.choice(["float32", "int32", "float64"]))
    # These are differences, so that the running sums stay small.
    arrays[0] = np.diff(arrays[0], prepend=0)
    # One operand is a temporary, and nothing holds the other, so either may be overwritten.
    operands = [Tensor(arrays[0]).cumsum(1), Tensor(arrays[1])]
    results = row_program(np.random.default_rng(seed), operands)
    operands.clear()
    Tensor.realize(*results)
    expected = row_program(np.random.default_rng(seed), [arrays[0].cumsum(1), arrays[1]])
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs, f"seed {seed}")


def test_random_row_programs_on_the_cpu():
    for seed in range(2 * PROGRAMS):
        check(seed)


def test_random_row_programs_on_webgpu(webgpu):
    for seed in range(len(SHAPES)):
        check(seed)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_later_reduction_reads_the_operand_as_it_was(rng, shape):
    array = rng.integers(-9, 10, shape).astype(np.float32)
    x = Tensor(array).cumsum(1)
    below_top = x - x.max(1, keepdim=True)
    shifted = below_top + x.min(1, keepdim=True)
    del x
    Tensor.realize(below_top, shifted)
    sums = array.cumsum(1)
    assert_same(below_top, sums - sums.max(1, keepdims=True))
    assert_same(shifted, sums - sums.max(1, keepdims=True) + sums.min(1, keepdims=True))
