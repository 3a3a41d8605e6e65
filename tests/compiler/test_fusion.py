"""Random programs, large enough to be tiled, fused and split in every way, against NumPy."""

import math
import os

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from rgtensor import GlobalCounters, Tensor

from tests.catalogue.networks import convolution, windows

PROGRAMS = int(os.environ.get("FUSION_PROGRAMS", 300))
MAX_ELEMENTS = 200_000


def factors(rng, size):
    shape = []
    for _ in range(rng.integers(4)):
        shape.append(int(rng.choice([d for d in range(1, min(size, 200) + 1) if size % d == 0])))
        size //= shape[-1]
    return [int(size) for size in rng.permutation([*shape, size])]


def random_step(rng, shapes):
    """Our function and NumPy's, of all the values so far and of a function that makes a new input."""
    at = len(shapes) - 1 - int(rng.geometric(0.6) - 1) % len(shapes)
    shape, rank = shapes[at], len(shapes[at])
    axis = int(rng.integers(max(rank, 1)))
    axes = tuple(int(axis) for axis in np.flatnonzero(rng.random(rank) < 0.4))
    twin = int(rng.choice([other for other, own in enumerate(shapes) if own == shape]))
    order, new_shape, width = (
        tuple(map(int, rng.permutation(rank))),
        factors(rng, math.prod(shape)),
        int(rng.choice([1, 3, 16, 37])),
    )
    cuts = tuple(
        slice(int(rng.integers(n // 3 + 1)), n - int(rng.integers(n // 3 + 1)), int(rng.choice([1, 1, 2, 3])))
        for n in shape
    )
    pads = [tuple(map(int, rng.choice([0, 0, 1, 2], 2))) for _ in shape]
    thin = [1 if at in axes else size for at, size in enumerate(shape)]

    def both(function):
        return function, function

    steps = [
        both(lambda x, y, new: x.reshape(new_shape)),
        both(lambda x, y, new: x * 0.5 + y),
        both(lambda x, y, new: x * new(thin) - new(shape)),
        both(lambda x, y, new: x.mean(axes)),
        both(lambda x, y, new: x[..., None] * new([width])),
        (lambda x, y, new: (x - y * 0.3).tanh() * y, lambda x, y, new: np.tanh(x - y * 0.3) * y),
        (lambda x, y, new: (x + 0.1).relu(), lambda x, y, new: np.maximum(x + 0.1, 0)),
        (lambda x, y, new: y - x.mean(axes, True), lambda x, y, new: y - x.mean(axes, keepdims=True)),
        (
            lambda x, y, new: x - (x + new(shape)).max(axes, True),
            lambda x, y, new: x - (x + new(shape)).max(axes, keepdims=True),
        ),
        (lambda x, y, new: x.permute(order), lambda x, y, new: x.transpose(order)),
        (lambda x, y, new: x.flip(axes), lambda x, y, new: np.flip(x, axes)),
    ]
    if rank:
        size, step = int(rng.integers(1, min(shape[axis], 4) + 1)), int(rng.integers(1, 4))
        index = (slice(None),) * axis + (rng.integers(shape[axis], size=width),)
        steps += [
            both(lambda x, y, new: x[cuts]),
            both(lambda x, y, new: x[index]),
            both(lambda x, y, new: x @ new([shape[-1], width]) / shape[-1] ** 0.5),
            both(lambda x, y, new: x.cumsum(axis) / shape[axis]),
            (lambda x, y, new: x.pad(pads), lambda x, y, new: np.pad(x, pads)),
            (lambda x, y, new: x.cat(y * 2, dim=axis), lambda x, y, new: np.concatenate([x, y * 2], axis)),
            (
                lambda x, y, new: x.tanh().softmax(axis),
                lambda x, y, new: np.exp(np.tanh(x)) / np.exp(np.tanh(x)).sum(axis, keepdims=True),
            ),
            (
                lambda x, y, new: x.unfold(axis, size, step),
                lambda x, y, new: sliding_window_view(x, size, axis)[
                    (slice(None),) * axis + (slice(None, None, step),)
                ],
            ),
        ]
    if rank == 4 and min(shape[2:]) >= 3 and shape[1] < 100:
        options, weight = {"stride": step, "padding": size // 2}, [width, shape[1], 3, 2]
        steps += 4 * [
            (
                lambda x, y, new: x.conv2d(new(weight), new([width]), **options) / 4,
                lambda x, y, new: convolution(x, new(weight), new([width]), **options) / 4,
            ),
            (
                lambda x, y, new: (x + new(shape)).max_pool2d(size // 2 + 1, step),
                lambda x, y, new: windows(x + new(shape), (size // 2 + 1,) * 2, step).max(0),
            ),
        ]
    return at, twin, steps[rng.integers(len(steps))]


class Program:
    def __init__(self, rng):
        shape = [int(rng.choice([1, 2, 3, 5, 8, 11, 16, 30, 67])) for _ in range(rng.choice([1, 2, 3, 4, 4]))]
        shape[-1] *= int(rng.choice([1, 1, 40, 1000])) if len(shape) < 3 else 1
        shape[0] = min(shape[0], max(MAX_ELEMENTS // math.prod(shape[1:]), 1))
        self.inputs, self.steps = [rng.normal(size=shape)], []
        values = [self.inputs[0]]

        def new(shape):
            fresh.append(rng.normal(size=shape))
            return fresh[-1]

        for _ in range(rng.integers(2, 12)):
            (at, twin, functions), fresh = random_step(rng, [value.shape for value in values]), []
            value = np.asarray(functions[1](values[at], values[twin], new))
            if 0 < value.size <= MAX_ELEMENTS and value.ndim < 7:
                self.inputs += fresh
                self.steps.append((at, twin, functions))
                values.append(value)
        self.kept = [at for at in range(len(values)) if at == len(values) - 1 or rng.random() < 0.2]

    def run(self, inputs, which):
        rest = iter(inputs)
        values = [next(rest)]
        for at, twin, functions in self.steps:
            values.append(functions[which](values[at], values[twin], lambda _: next(rest)))
        return [values[at] for at in self.kept]


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_program_on_the_cpu(seed):
    check_values_and_gradients(seed, *(("float64", 1e-6) if seed % 2 else ("float32", 1e-3)))


# Fewer, since each compiles a dozen shaders.
@pytest.mark.parametrize("seed", range(PROGRAMS // 5))
def test_a_random_program_on_webgpu(webgpu, seed):
    check_values_and_gradients(seed, "float32", 1e-3)


def check_values_and_gradients(seed, dtype, tolerance):
    rng = np.random.default_rng(seed)
    program = Program(rng)
    inputs, expected = [Tensor(array, dtype=dtype) for array in program.inputs], program.run(program.inputs, 1)
    seeds = [rng.normal(size=np.shape(value)) for value in expected]
    results = program.run(inputs, 0)
    gradients = sum((y * Tensor(seed, dtype=dtype)).sum() for y, seed in zip(results, seeds)).gradient(*inputs)
    Tensor.realize(*gradients, *results[rng.integers(2) :])
    for result, wanted in zip(results, expected):
        np.testing.assert_allclose(result.numpy(), wanted, tolerance, tolerance * max(np.abs(wanted).max(), 1) / 10)

    direction, step = [rng.normal(size=array.shape) for array in program.inputs], 1e-8
    ends = [program.run([x + sign * step * d for x, d in zip(program.inputs, direction)], 1) for sign in (1, -1)]
    slope = sum(np.sum((high - low) * seed) for high, low, seed in zip(*ends, seeds)) / (2 * step)
    terms = np.concatenate([(gradient.numpy() * d).ravel() for gradient, d in zip(gradients, direction)])
    assert terms.sum() == pytest.approx(slope, abs=10 * tolerance * (np.linalg.norm(terms) + 1))


def test_a_table_is_whole_before_a_kernel_gathers_from_it(device, rng):
    array, order = rng.normal(size=(16, 50)).astype(np.float32), rng.permutation(16)
    totals = Tensor(array).sum(1)
    np.testing.assert_allclose((totals + totals[order]).numpy(), array.sum(1) + array.sum(1)[order], atol=1e-4)


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: (x * x + 1).tanh() * x.T + (-x).exp(),
        lambda x: x.softmax(),
        lambda x: x.layernorm() * 2 + 1,
        lambda x: (x @ x + x[0]).relu(),
        lambda x: (x[:, None] - x).square().sum(2).sqrt(),
        lambda x: x.reshape(1, 4, 32, 32).conv2d(x[:8, :36].reshape(8, 4, 3, 3)).relu(),
    ],
)
def test_common_expressions_are_fused(device, rng, expression):
    result = expression(Tensor(rng.random((64, 64), np.float32)))
    GlobalCounters.reset()
    result.realize()
    assert GlobalCounters.kernel_count == 1
