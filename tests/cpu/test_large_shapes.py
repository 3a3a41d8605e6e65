"""Random shapes, layouts and dtypes, large enough for the CPU to cut them into blocks. The fuzzer's are not.

Operands are small whole numbers, so that every order of summing is exact.
"""

import math
import os

import ml_dtypes
import numpy as np
import pytest
from rgtensor import Tensor

from tests.references import convolved

CASES = int(os.environ.get("LARGE_SHAPES", "120"))
# Each with the dtype of its sums.
DTYPES = [
    *[("float32", "float32"), (ml_dtypes.bfloat16, "float32"), ("int8", "int32")] * 2,
    *[("float64", "float64"), ("float16", "float32"), ("uint8", "int32"), ("int16", "int32"), ("int64", "int64")],
]


class Maker:
    def __init__(self, seed):
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.dtype, self.wide = self.choice(DTYPES)

    def choice(self, options):
        return options[self.rng.integers(len(options))]

    def sizes(self, *limits, most):
        """Of every order of magnitude, and often powers of two."""
        while True:
            powers = self.rng.uniform(0, np.log2(limits))
            sizes = (2 ** np.where(self.rng.random(len(limits)) < 0.3, np.floor(powers), powers)).astype(int).tolist()
            if math.prod(sizes) <= most:
                return sizes

    def whole(self, *shape):
        return self.rng.integers(0 if self.dtype == "uint8" else -3, 4, shape).astype(self.dtype)

    def tensor(self, array):
        """Stored in any order of axes, and perhaps with gaps or backwards."""
        order = self.choice([np.arange(array.ndim), self.rng.permutation(array.ndim)])
        stored, kind, axis = array.transpose(order), self.rng.integers(4), int(self.rng.integers(array.ndim))
        if kind == 0:
            tensor = Tensor(np.pad(stored, [(0, 0)] * (array.ndim - 1) + [(1, 2)]))[..., 1:-2]
        else:
            tensor = Tensor(np.flip(stored, axis).copy()).flip(axis) if kind == 1 else Tensor(stored.copy())
        return tensor.permute(np.argsort(order).tolist())


def product(make):
    batch, m, n, depth = make.sizes(6, 400, 3000, 5000, most=20_000_000)
    m, n, depth = *make.choice([(m, n), (n, m)]), depth + make.choice([0, 0, 0, 2000]) * (batch * m * n < 10_000)
    a, b, c = make.whole(batch, m, depth), make.whole(make.choice([1, batch]), depth, n), make.whole(batch, m, n)
    ours, extra = make.tensor(a).dot(make.tensor(b), dtype=make.wide), make.tensor(c.astype(make.wide))
    a, b, c = (array.astype(np.float64) for array in (a, b, c))
    yield ours + extra + 2 * extra[:1] + extra[:, :1], a @ b + c + 2 * c[:1] + c[:, :1]


def convolution(make):
    groups, side = make.choice([1, 1, 1, *make.sizes(40, most=40)]), make.choice([3, 3, 3, 1, 2, 5, 7])
    widest, least = (9, 0) if groups > 1 else (150, make.choice([0, 0, 31]) * (side == 3))
    batch, inputs, outputs, height, width = make.sizes(5, widest, widest, 60, 90, most=20_000 if least else 200_000)
    images = make.whole(batch, groups * (inputs + least), height + 2 * side, width + 2 * side)
    filters = make.whole(groups * (outputs + least), inputs + least, side, side)
    options = {name: make.choice([1, 1, 1, 2]) for name in ("stride", "dilation")}
    options |= {"padding": make.choice(range(side)), "groups": groups}
    x, weight, right = make.tensor(images), make.tensor(filters), convolved(images, filters, **options)
    ours = x.conv2d(weight, dtype=make.wide, **options)
    yield ours, right
    if make.dtype == "float32":
        # It is linear in each operand, so a gradient is checked by one more convolution.
        seed, u, v = (make.whole(*array.shape) for array in (right, images, filters))
        changes = convolved(u, filters, **options), convolved(images, v, **options)
        for gradient, direction, change in zip(ours.gradient(x, weight, gradient=Tensor(seed)), (u, v), changes):
            yield (gradient.realize().double() * Tensor(direction)).sum(), (change * seed).sum()


def join(make):
    (count, *sides), axis = make.sizes(300, 200, 200, most=1_000_000), make.choice([1, 2])
    lengths = make.sizes(*[200] * make.choice([2, 3, 4]), most=math.inf)
    parts = [make.whole(count + 8, *sides[: axis - 1], length, *sides[axis:]) for length in lengths]
    ours = Tensor.cat(*(tensor + tensor[:1] for tensor in map(make.tensor, parts)), dim=axis)
    yield ours, np.concatenate([part + part[:1] for part in parts], axis)


def ordering(make):
    count, length = make.sizes(60, 400_000, most=500_000)
    array = (make.rng.normal(size=(count, length)) * make.choice([2, 40]) + 60).clip(0, 120).astype(make.dtype)
    start = int(make.rng.integers(length))
    places, exact = make.choice([slice(None), slice(start, start + make.sizes(50, most=50)[0])]), array.astype("f8")
    yield make.tensor(array).argsort(1)[:, places], exact.argsort(1, kind="stable")[:, places]
    yield make.tensor(array).sort(1)[0][:, places], np.sort(exact, 1)[:, places]
    terms = make.whole(count, length).astype(make.wide)
    yield make.tensor(terms).cumsum(1), terms.cumsum(1)


@pytest.mark.parametrize("kind", [product, convolution, join, ordering])
def test_results_are_numpys(kind):
    for seed in range(CASES * (3 if kind is product else 1)):
        for ours, right in kind(Maker(seed)):
            assert np.array_equal(ours.double().numpy(), np.asarray(right, np.float64)), f"seed {seed}"
