"""Builds a program from a seed, a step at a time, with NumPy's values at hand to choose the next by."""

import math
import random

import numpy as np

from tests.checks import kind_of

from . import reference
from .operations import OPERATIONS
from .program import Kind, Program, Step

INTEGERS = ["bool", "int8", "uint8", "int16", "uint16", "int32", "int32", "uint32", "int64", "uint64"]
INEXACT = ["float32", "float32", "float32", "float64", "complex64", "complex128"]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, np.inf, -np.inf, np.nan, 1000.0, 1 / 1024]
MAX_ELEMENTS = 20_000


class Builder:
    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        # Its gradients are compared with finite differences, so it keeps away from jumps, poles and half types.
        self.is_smooth = self.chance(0.25)
        self.dtypes = INEXACT if self.is_smooth else [*INTEGERS, *INEXACT, "float16", "bfloat16"]
        self.sizes = self.choice([[0, 1, 1, 2, 3], [1, 2, 3, 4, 6], [1, 2, 3, 4, 6], [1, 2, 5, 8, 17, 33, 64]])
        self.special_share = 0 if self.is_smooth else self.choice([0, 0.05, 0.4])
        self.inputs, self.values, self.steps = {}, {}, []

    def chance(self, probability):
        return self.random.random() < probability

    def choice(self, choices):
        return self.random.choice(choices)

    def between(self, low, high):
        return self.random.randint(low, high)

    def data(self, shape, dtype):
        is_special = self.rng.random(shape) < self.special_share
        if dtype == "bool":
            return self.rng.random(shape) < 0.5
        if kind_of(dtype) in "iu":
            ends = np.iinfo(dtype)
            special = np.array([ends.min, ends.min + 1, ends.max, ends.max // 2 + 1, ends.bits, 0, 1], dtype)
            return np.where(is_special, self.rng.choice(special, shape), self.rng.integers(-6, 7, shape).astype(dtype))
        plain = (
            self.rng.normal(size=shape) if self.is_smooth or self.chance(0.5) else self.rng.integers(-8, 9, shape) / 2
        )
        if kind_of(dtype) == "c":
            return plain + 1j * self.rng.normal(size=shape)
        return np.where(is_special, self.rng.choice(SPECIAL, shape), plain)

    def given(self, array):
        name = f"x{len(self.inputs)}"
        self.inputs[name], self.values[name] = np.array(array), np.array(array)
        return name

    def new(self, shape, dtype):
        return self.given(np.asarray(self.data(tuple(shape), dtype)).astype(dtype))

    def fresh(self):
        shape = [self.choice(self.sizes) for _ in range(self.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]))]
        if len(shape) in (1, 2) and self.chance(0.04):
            shape = [*(min(size, 3) for size in shape[1:]), self.choice([1025, 2300, 4099])]
        while math.prod(shape) > MAX_ELEMENTS:
            shape.pop()
        return self.new(shape, self.choice(self.dtypes))

    def beside(self, shape, dtype):
        """A value of this dtype that broadcasts to this shape."""
        fits = [
            name
            for name, value in self.values.items()
            if value.dtype.name == dtype
            and value.ndim <= len(shape)
            and all(own in (1, size) for own, size in zip(value.shape[::-1], shape[::-1]))
        ]
        if fits and self.chance(0.6):
            return self.choice(fits)
        return self.new([1 if self.chance(0.2) else size for size in shape[self.choice([0, 0, 1]) :]], dtype)

    def add(self, ours, numpy, kind, *operands, dtype=None):
        """In the two texts, `{0}` is the first operand. By default the result has its dtype."""
        name, dtype = f"v{len(self.steps)}", dtype or self.values[operands[0]].dtype.name
        step = Step(name, ours.format(*operands), (numpy or ours).format(*operands), operands, kind, dtype)
        reference.execute(step, self.values)
        self.steps.append(step)
        return name

    def is_tame(self, value):
        is_moderate = not self.is_smooth or (np.abs(value) < 1e3).all()
        return value.size <= MAX_ELEMENTS and value.ndim < 7 and is_moderate

    def grow(self):
        names = [name for name, value in self.values.items() if self.is_tame(value)] or [self.fresh()]
        name = names[-1 - int(self.random.expovariate(0.7)) % len(names)]
        before = len(self.steps)
        self.choice(OPERATIONS)(self, name, self.values[name])
        for step in self.steps[before:]:
            if step.kind not in (Kind.WRITE, Kind.HINT) and not self.is_tame(self.values[step.name]):
                return False
        return True


def generate(seed, under=()):
    """With `under`, it has those transforms, and no others but "grad"."""
    builder = Builder(seed)
    builder.fresh()
    length = builder.choice([2, 4, 7, 12, 20])
    with np.errstate(all="ignore"):
        while len(builder.steps) < length and builder.grow():
            pass
    names = [name for name, value in builder.values.items() if builder.is_tame(value)] or ["x0"]
    chances = {"grad": float(builder.is_smooth), "vmap": 0.1, "jit": 0.25, "shard": 0.06}
    transforms = [name for name, chance in chances.items() if builder.chance(chance)]
    transforms = ["grad"] * builder.is_smooth + [*under] if under else transforms
    written = {step.operands[0] for step in builder.steps if step.kind is Kind.WRITE}
    share = builder.choice([0, 0.2, 0.6])
    outputs = [name for name in names if name == names[-1] or builder.chance(share + 0.4 * (name in written))]
    return Program(seed, builder.inputs, builder.steps, outputs, transforms)
