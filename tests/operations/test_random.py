import math

import numpy as np
import pytest
from rgtensor import Context, Tensor, dtypes, get_rng_state, jit, nn, set_rng_state

from tests.checks import assert_same

# From Random123's kat_vectors for threefry2x32 with 20 rounds: counter, key, result.
VECTORS = [
    ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
    ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
    ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xC4923A9C, 0x483DF7A0)),
]
COUNT = 40_000


@pytest.mark.parametrize(("counter", "key", "expected"), VECTORS)
def test_threefry_gives_the_published_vectors(device, counter, key, expected):
    counter, key = Tensor(counter, dtype="uint32"), Tensor(key, dtype="uint32")
    assert counter.bitcast("uint64").threefry(key.bitcast("uint64")).bitcast("uint32").tolist() == list(expected)
    assert key._threefry_random_bits(counter[:1], counter[1:]).tolist() == list(expected)
    assert Tensor.random_bits(key, counter, 2)[0].item() == expected[0]
    assert Tensor._rand(key, counter, (1,), dtypes.float32).item() == (expected[0] >> 8) / 2**24


def test_a_seed_gives_the_same_numbers_on_each_device_in_any_order_of_reading(webgpu):
    def draws(device, order):
        Tensor.manual_seed(3)
        with Context(DEV=device):
            tensors = [Tensor.rand(9), Tensor.rand(9), Tensor.randint(9, high=10**9), Tensor.randperm(50)]
            return [tensor.tolist() for tensor in tensors[::order]][::order]

    first = draws("CPU", 1)
    assert first == draws("WEBGPU", -1)
    assert first[0] != first[1]


def uniform(low, high):
    return lambda x: (x - low) / (high - low)


def normal(mean, std):
    return np.vectorize(lambda x: (1 + math.erf((x - mean) / std / 2**0.5)) / 2)


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda: Tensor.rand(COUNT), uniform(0, 1)),
        (lambda: Tensor.ones(COUNT, dtype="half").rand_like(), uniform(0, 1)),
        (lambda: Tensor.uniform(COUNT, low=-2, high=5), uniform(-2, 5)),
        (lambda: Tensor.ones(COUNT).randn_like(), normal(0, 1)),
        (lambda: Tensor.normal(COUNT, mean=3, std=2), normal(3, 2)),
        (lambda: Tensor.randint(COUNT, low=-(2**31), high=2**30), uniform(-(2**31), 2**30)),
        (lambda: Tensor.randperm(COUNT)[: COUNT // 2], uniform(0, COUNT)),
        (lambda: Tensor.scaled_uniform(400, 100), uniform(-0.005, 0.005)),
        (lambda: Tensor.glorot_uniform(500, 100), uniform(-0.1, 0.1)),
        (lambda: Tensor.kaiming_uniform(400, 25, 3, a=1), uniform(-0.2, 0.2)),
        (lambda: Tensor.kaiming_normal(800, 50, a=0), normal(0, 0.2)),
    ],
)
def test_distributions_pass_kolmogorov_smirnov(device, draw, distribution):
    quantiles = distribution(np.sort(np.float64(draw().numpy()), None))
    assert np.abs(quantiles - np.linspace(0, 1, len(quantiles))).max() < 2 / len(quantiles) ** 0.5


@pytest.mark.parametrize("dtype", dtypes.floats)
def test_rand_never_rounds_up_to_one(dtype):
    assert 0.99 < Tensor.rand(COUNT, dtype=dtype).max().item() < 1


@pytest.mark.parametrize("replacement", [True, False])
def test_multinomial_follows_its_weights(device, replacement):
    draws = Tensor([0.0, 1, 0, 3, 4]).expand(COUNT, 5).multinomial(3, replacement).numpy()
    np.testing.assert_allclose(np.bincount(draws[:, 0]) / COUNT, [0, 1 / 8, 0, 3 / 8, 4 / 8], atol=0.01)
    assert replacement or (np.sort(draws) == [1, 3, 4]).all()
    assert Tensor([[0.0, 0.0], [1.0, -1.0], [math.nan, 1.0]]).multinomial(1, replacement).tolist() == [[-1]] * 3


def test_dropout_drops_only_in_training_and_its_gradient_agrees(device):
    x = Tensor.ones(COUNT)
    assert x.dropout(0.9).min().item() == 1
    with Context(TRAINING=1):
        dropped = x.dropout(0.75).backward()
        assert x.dropout(1).max().item() == 0
    assert set(dropped.tolist()) == {0, 4}
    assert dropped.mean().item() == pytest.approx(1, abs=0.04)
    assert dropped.tolist() == x.grad.tolist()


def test_the_random_state_comes_back_from_a_file(device, tmp_path):
    draw = jit(lambda: Tensor.randn(5))
    draw()
    nn.state.safe_save({"random": get_rng_state()}, tmp_path / "state.safetensors")
    expected = [draw().numpy(), Tensor.rand(3).numpy(), draw().numpy()]
    Tensor.manual_seed(99)
    set_rng_state(nn.state.safe_load(tmp_path / "state.safetensors")["random"])
    for ours, first in zip([draw(), Tensor.rand(3), draw()], expected):
        assert_same(ours, first)
    assert not np.array_equal(expected[0], expected[2])
    with pytest.raises(ValueError, match="set_rng_state"):
        set_rng_state(Tensor([1.0]))
