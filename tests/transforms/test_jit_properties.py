"""Random stateful functions give the same results with and without jit."""

import os
import random

import numpy as np
import pytest
from rgtensor import Tensor, jit

PROGRAMS = int(os.environ.get("JIT_PROGRAMS", "300"))
SHAPE = (3, 3)

# Each takes two tensors of SHAPE, and gives one.
STEPS = [
    lambda a, b: a + b,
    lambda a, b: (a * b).tanh(),
    lambda a, b: (a @ b).sin(),
    lambda a, b: a - b.mean(0),
    lambda a, b: a + Tensor.rand(SHAPE),
    lambda a, b: a * Tensor.randn(SHAPE).realize(),
    lambda a, b: Tensor.full(SHAPE, 0.5),
    lambda a, b: Tensor(np.eye(3, dtype=np.float32)),
    lambda a, b: a,
    lambda a, b: a.T,
    lambda a, b: a[::-1],
    lambda a, b: a.detach(),
    lambda a, b: a.clone(),
    lambda a, b: a[Tensor([2, 0, 2])],
    lambda a, b: a.realize(),
    lambda a, b: a.assign(b),
    lambda a, b: a.assign(a * 0.5 + b.cos()),
    lambda a, b: (a[1].assign(b[:, 0]), a)[1],
    lambda a, b: (a[1:].assign(a[:-1]), b)[1],
    lambda a, b: (a.__setitem__(Tensor([0, 2]), b[:2] + 1), a)[1],
    lambda a, b: a.at[b > 0.3].set(0.25),
]


def run(seed, wrap):
    """Everything that a caller could see, over several calls."""
    choices, rng = random.Random(seed), np.random.default_rng(seed)
    Tensor.manual_seed(seed)

    def fresh():
        return Tensor(rng.normal(size=SHAPE).astype(np.float32))

    state = [fresh(), Tensor.zeros(SHAPE)]
    state.append(choices.choice([fresh, lambda: state[0].T, lambda: state[0] * 2])())
    steps = [(choices.choice(STEPS), choices.random(), choices.random()) for _ in range(choices.randint(1, 7))]
    returned = [choices.random() for _ in range(choices.randint(0, 2))]

    @wrap
    def function(x, y):
        values = [x, y, *state]
        for step, *operands in steps:
            values.append(step(*(values[int(at * len(values))] for at in operands)))
        return [values[-1], *(values[int(at * len(values))] for at in returned)]

    kept, seen = [fresh()], []
    arguments = [
        fresh,
        fresh,
        lambda: choices.choice(kept),
        lambda: kept[-1],
        lambda: choices.choice(kept).T,
        lambda: choices.choice(state),
        lambda: Tensor.full(SHAPE, float(choices.randint(0, 3))),
        lambda: Tensor.eye(3) * choices.randint(0, 3),
    ]
    for _ in range(7):
        x = choices.choice(arguments)()
        y = x if choices.random() < 0.2 else choices.choice(arguments)()
        kept += [x, y, choices.choice(state) + 1, *function(x, y)]
        if choices.random() < 0.3:
            choices.choice(state + kept).assign(Tensor.rand(SHAPE))
        if choices.random() < 0.3:
            seen.append(choices.choice(kept).numpy())
    return np.stack([*seen, *(tensor.numpy() for tensor in kept + state), Tensor.rand(SHAPE).numpy()])


@pytest.mark.parametrize("part", range(4))
def test_jit_changes_no_result(device, part):
    for seed in range(part, PROGRAMS if device == "CPU" else PROGRAMS // 25, 4):
        expected = run(seed, lambda function: function)
        np.testing.assert_allclose(run(seed, jit), expected, rtol=2e-3, atol=2e-3, err_msg=f"seed {seed}")
