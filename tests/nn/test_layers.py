import os
import re
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
from rgtensor import Context, GlobalCounters, Tensor, nn
from rgtensor.nn.state import get_parameters, get_state_dict, load_state_dict

from tests import EXAMPLES
from tests.catalogue.elementwise import sigmoid
from tests.catalogue.networks import convolution, transposed_convolution
from tests.catalogue.reductions import normalised
from tests.checks import assert_close, finite_differences


def per_channel(y, w, b):
    return y * w[:, None, None] + b[:, None, None]


def lstm(x, w_ih, w_hh, b_ih, b_hh):
    hidden = cell = np.zeros((len(x), 2))
    for _ in range(2):
        i, f, g, o = np.split(x @ w_ih.T + b_ih + hidden @ w_hh.T + b_hh, 4, 1)
        cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
        hidden = sigmoid(o) * np.tanh(cell)
    return hidden


class TwoSteps(nn.LSTMCell):
    def __call__(self, x):
        return super().__call__(x, super().__call__(x))[0]


IMAGE = (2, 4, 3, 3)
LAYERS = {
    "Linear": (lambda: nn.Linear(3, 2), IMAGE, lambda x, w, b: x @ w.T + b),
    "Conv1d": (lambda: nn.Conv1d(2, 2, 3, stride=2), (1, 2, 7), lambda *xs: convolution(*xs, stride=2)),
    "Conv2d": (lambda: nn.Conv2d(4, 2, 2, padding="same"), IMAGE, lambda *xs: convolution(*xs, padding=1)[..., 1:, 1:]),
    "ConvTranspose1d": (lambda: nn.ConvTranspose1d(2, 3, 2), (1, 2, 3), transposed_convolution),
    "ConvTranspose2d": (
        lambda: nn.ConvTranspose2d(4, 2, 2, groups=2),
        IMAGE,
        lambda *xs: transposed_convolution(*xs, 2),
    ),
    "BatchNorm": (lambda: nn.BatchNorm(4), IMAGE, lambda x, *p: per_channel(normalised(x, (0, 2, 3)), *p)),
    "GroupNorm": (
        lambda: nn.GroupNorm(2, 4),
        IMAGE,
        lambda x, *p: per_channel(normalised(x.reshape(4, -1), 1).reshape(IMAGE), *p),
    ),
    "InstanceNorm": (lambda: nn.InstanceNorm(4), IMAGE, lambda x, *p: per_channel(normalised(x, (2, 3)), *p)),
    "LayerNorm": (lambda: nn.LayerNorm((3, 3)), IMAGE, lambda x, w, b: normalised(x, (2, 3)) * w + b),
    "LayerNorm2d": (lambda: nn.LayerNorm2d(4), IMAGE, lambda x, *p: per_channel(normalised(x, 1), *p)),
    "RMSNorm": (lambda: nn.RMSNorm(3), IMAGE, lambda x, w: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w),
    "LSTMCell": (lambda: TwoSteps(3, 2), (2, 3), lstm),
}


@pytest.mark.parametrize("name", LAYERS)
@Context(TRAINING=1)
def test_layers(device, rng, name):
    make, shape, reference = LAYERS[name]
    layer = make()
    tensors = [Tensor.empty(shape), *(tensor for tensor in get_parameters(layer) if tensor.is_param)]
    arrays = [np.float64(tensor.assign(rng.normal(size=tensor.shape)).numpy()) for tensor in tensors]
    result = layer(tensors[0])
    assert_close(result, reference(*arrays))
    seed = rng.normal(size=result.shape)
    result.backward(Tensor(seed, dtype="float32"))
    for at, tensor in enumerate(tensors):
        assert_close(tensor.grad, finite_differences(lambda *xs: (reference(*xs) * seed).sum(), arrays, at), 2e-4)


def test_embedding(device):
    layer = nn.Embedding(4, 2)
    rows = layer(Tensor([[3, 0], [3, 9]])).backward()
    assert_close(rows, np.vstack([layer.weight.numpy(), [0, 0]])[[[3, 0], [3, 4]]])
    assert layer.weight.grad.tolist() == [[1, 1], [0, 0], [0, 0], [2, 2]]


def test_batch_norm_tracks_statistics_in_constant_memory(device, rng):
    layer, mean, variance, held = nn.BatchNorm(3), 0, 1, []
    for _ in range(8):
        batch = np.float32(rng.normal(2, 3, (5, 3)))
        with Context(TRAINING=1):
            layer(Tensor(batch)).realize()
        mean, variance = 0.9 * mean + 0.1 * batch.mean(0), 0.9 * variance + 0.1 * batch.var(0, ddof=1)
        held.append(GlobalCounters.node_count)
    assert_close(layer(Tensor(batch)), (batch - mean) / np.sqrt(variance + 1e-5))
    assert (layer.num_batches_tracked.item(), held[-1]) == (8, held[3])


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


def test_state_dicts(device):
    def make():
        model = {"blocks": [nn.Linear(2, 2), namedtuple("Pair", "left right")(nn.RMSNorm(2), 5)]}
        model["cycle"] = model
        return model

    source, target = make(), make()
    state, before = get_state_dict(source), get_parameters(target)[0].tolist()
    assert list(state) == ["blocks.0.weight", "blocks.0.bias", "blocks.1.left.weight"]
    with pytest.raises(ValueError, match=r"blocks.0.bias has shape \(3,\)"):
        load_state_dict(target, {**state, "blocks.0.bias": Tensor.ones(3)})
    with pytest.raises(KeyError, match=r"blocks.0.bias"):
        load_state_dict(target, {"blocks.0.weight": state["blocks.0.weight"]})
    assert get_parameters(target)[0].tolist() == before
    load_state_dict(target, state, consume=True)
    assert [x.tolist() for x in get_parameters(target)] == [x.tolist() for x in get_parameters(source)]
    assert not state


def run_example(device, *arguments):
    command = [sys.executable, EXAMPLES / "mnist.py", *arguments]
    return subprocess.run(command, env={**os.environ, "DEV": device}, check=True, capture_output=True, text=True).stdout


def test_the_example_learns_digits():
    assert float(re.fullmatch(r"accuracy: ([\d.]+)%", run_example("CPU").splitlines()[-1])[1]) >= 96


def test_the_example_has_the_same_losses_on_webgpu(webgpu):
    runs = [run_example(device, "--steps=5", "--batch=8") for device in ("CPU", "WEBGPU")]
    assert_close(*(np.float64(re.search("first losses: (.*)", run)[1].split()) for run in runs), 1e-3)


def test_complex_numbers_are_normalised_by_their_variance():
    z = np.array([1 + 1j, 2 - 1j, 3j, 0], np.complex64)
    expected = (z - z.mean()) / np.sqrt(z.var() + 1e-5)
    assert_close(Tensor(z).layernorm(), expected)
    assert_close(nn.LayerNorm(4)(Tensor(z)), expected)
    with Context(TRAINING=1):
        assert_close(nn.BatchNorm(1, track_running_stats=False)(Tensor(z[:, None])), expected[:, None])


def test_rotary_takes_numpys_number_as_its_base():
    turned = nn.rotary(Tensor([1.0, 1.0, 0.0, 0.0]), Tensor(1), np.float32(100))
    assert_close(turned, np.float32([np.cos(1), np.cos(0.1), np.sin(1), np.sin(0.1)]))
