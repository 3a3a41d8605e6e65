"""Optimisers and their learning rates."""

import numpy as np
import pytest
from rgtensor import Context, GlobalCounters, Tensor, jit, nn
from rgtensor.nn.state import get_parameters

from tests.checks import assert_close, eager_and_jitted


@Context(TRAINING=1)
def test_adam_counts_the_steps_of_each_parameter():
    """With a steady gradient, each of Adam's steps is the learning rate."""
    weights = [Tensor([0.0]) for _ in range(3)]
    optimizer = nn.optim.Adam(weights, lr=0.25)
    for step in range(8):
        optimizer.zero_grad()
        sum(w for w, every in zip(weights, (1, 2, 8)) if step % every == every - 1).sum().backward()
        optimizer.step()
    assert [w.item() for w in weights] == pytest.approx([-2, -1, -0.25], rel=1e-4)


norm = np.linalg.norm


def momentum(w, g, state, _, mu=0.0, decay=0.0, nesterov=False):
    g = g + decay * w
    state["b"] = mu * state.get("b", 0) + g
    return w - 0.1 * (g + mu * state["b"] if nesterov else state["b"])


def adam(w, g, state, step, decay=0.0, eps=1e-8, trusts=False):
    state["m"], state["v"] = 0.9 * state.get("m", 0) + 0.1 * g, 0.999 * state.get("v", 0) + 0.001 * g * g
    update = state["m"] / (1 - 0.9**step) / (np.sqrt(state["v"] / (1 - 0.999**step)) + eps) + decay * w
    return w - 0.1 * update * (norm(w) / norm(update) if trusts else 1)


def lars(w, g, state, _):
    state["b"] = 0.9 * state.get("b", 0) + 0.1 * 0.5 * norm(w) / (norm(g) + 1e-4 * norm(w)) * (g + 1e-4 * w)
    return w - state["b"]


def muon(w, g, state, _):
    state["b"] = 0.95 * state.get("b", 0) + g
    u, s, vh = np.linalg.svd(g + 0.95 * state["b"], full_matrices=False)
    s = s / norm(s)
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    return w * (1 - 0.1 * 0.1) - 0.1 * (u * s) @ vh


@pytest.mark.parametrize(
    ("name", "options", "reference"),
    [
        ("SGD", {}, momentum),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}, lambda *xs: momentum(*xs, 0.9, 0.1)),
        ("SGD", {"momentum": 0.9, "nesterov": True}, lambda *xs: momentum(*xs, 0.9, nesterov=True)),
        ("Adam", {}, adam),
        ("AdamW", {}, lambda *xs: adam(*xs, 0.01)),
        ("LAMB", {}, lambda *xs: adam(*xs, eps=1e-6, trusts=True)),
        ("LARS", {"tcoef": 0.5}, lars),
        ("Muon", {}, muon),
    ],
)
@Context(TRAINING=1)
def test_optimisers(device, rng, name, options, reference):
    expected, state = rng.normal(size=(3, 4)), {}
    w, frozen, unused = Tensor(expected, dtype="float32"), Tensor([1.0]).is_param_(False), Tensor([1.0])
    optimizer = nn.optim.OptimizerGroup(getattr(nn.optim, name)([w, frozen, unused, w], lr=0.1, **options))
    for step in range(1, 5):
        optimizer.zero_grad()
        (w.sin() * frozen).sum().backward()
        optimizer.step()
        expected = reference(expected, np.cos(expected), state, step)
    assert_close(w, expected, 1e-4)
    assert frozen.item() == unused.item() == 1


@Context(TRAINING=1)
def test_training_settles_on_one_plan_and_constant_memory(device):
    layers, data, held = [nn.Linear(4, 8), nn.BatchNorm(8), Tensor.dropout, nn.Linear(8, 1)], Tensor.randn(64, 4), []
    optimizer = nn.optim.Adam(get_parameters(layers))
    for step in range(20):
        optimizer.zero_grad()
        loss = data[Tensor.randint(16, high=64)].sequential(layers).square().mean().backward()
        optimizer.lr.assign(0.0123 / (step + 1))
        optimizer.step()
        loss.item()
        held.append((GlobalCounters.plan_count, GlobalCounters.mem_used, GlobalCounters.node_count))
    assert held[-1] == held[8]


def test_a_number_sets_the_rate_of_a_step_that_is_already_traced(device):
    weights = [Tensor([0.0]), Tensor([0.0])]
    optimizer = nn.optim.OptimizerGroup(*(nn.optim.SGD([weight], 1.0) for weight in weights))

    @jit
    @Context(TRAINING=1)
    def step():
        optimizer.zero_grad()
        sum(weights).sum().backward()
        optimizer.step()

    step()
    optimizer.lr = 0.5
    step()
    optimizer[1].lr = 8
    step()
    assert [weight.item() for weight in weights] == [-2, -9.5]
    with pytest.raises(ValueError, match="negative"):
        optimizer.lr = -1


@eager_and_jitted
def test_master_weights_keep_steps_that_a_half_type_would_lose(device, wrap):
    weight = Tensor([1.0, 2.0], dtype="bfloat16")
    optimizer = nn.optim.SGD([weight], 2.0**-11).keep_master_weights()

    @wrap
    @Context(TRAINING=1)
    def step():
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()

    for _ in range(32):
        step()
    assert (weight.dtype.name, weight.tolist()) == ("bfloat16", [1 - 2**-6, 2 - 2**-6])
