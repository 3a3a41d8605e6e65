import numpy as np
import pytest
from rgtensor import Context, GlobalCounters, Tensor, Variable, jit, nn
from rgtensor.nn.state import get_parameters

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


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_positions_are_complex_products(device, rng, interleaved):
    x, positions = rng.normal(size=(2, 5, 10)).astype(np.float32), np.array([0, 1, 2, 70, 300])
    real, imaginary = (np.s_[..., 0:8:2], np.s_[..., 1:8:2]) if interleaved else (np.s_[..., :4], np.s_[..., 4:8])
    frequencies, expected = 500.0 ** -np.arange(0, 1, 0.25), x.copy()
    turned = (x[real] + 1j * x[imaginary]) * np.exp(1j * np.outer(positions, frequencies))
    expected[real], expected[imaginary] = turned.real, turned.imag
    assert_close(nn.rotary(Tensor(x), Tensor(positions), frequencies, interleaved), expected, 1e-4)
    assert_close(nn.rotary(Tensor(x[..., :8]), Tensor(positions), 500, interleaved), expected[..., :8], 1e-4)


@pytest.mark.parametrize("count", [1, 2])
def test_a_cache_gives_what_the_whole_sequence_does(device, count):
    layer, x = nn.MultiheadAttention(16, 4, num_kv_heads=2, rope_theta=100.0), Tensor.randn(2, 9, 16).realize()
    expected, cache = layer(x, is_causal=True).numpy(), layer.new_cache(2, 9)
    step = jit(lambda x, start: layer(x, cache=cache, start=start, is_causal=True))
    assert_close(step(x[:, :3], 0), expected[:, :3])
    for start in range(3, 9, count):
        found = step(x[:, start : start + count], Variable("start", 1, 9 - count).bind(start))
        assert_close(found, expected[:, start : start + count])
    with pytest.raises(ValueError, match="positions 8 to 10 are not in a cache of 9"):
        layer(x[:, :2], cache=cache, start=8)
    step(x[:, :2], Variable("start", 1, 20).bind(7))
    with pytest.raises(ValueError, match="not in a cache of 9"):
        step(x[:, :2], Variable("start", 1, 20).bind(8))


def test_lora_trains_only_its_own_weights_and_merges(device):
    model, x = [nn.Linear(6, 5), Tensor.tanh, {"inner": nn.Linear(5, 5)}], Tensor.randn(8, 6).realize()

    def run():
        return model[2]["inner"](x.sequential(model[:2]))

    before, weight, bias = run().numpy(), model[0].weight.numpy(), model[0].bias.numpy()
    added = nn.add_lora(model, rank=2, alpha=6)
    optimizer = nn.optim.SGD(nn.state.get_parameters(model), 0.1)
    assert [id(each) for each in optimizer.params] == [id(each) for each in added]
    assert_close(run(), before)
    with Context(TRAINING=1):
        for _ in range(3):
            optimizer.zero_grad()
            run().square().mean().backward()
            optimizer.step()
    after, changed = run().numpy(), weight + 3 * added[1].numpy() @ added[0].numpy()
    assert np.square(after).mean() < np.square(before).mean()
    assert_close(model[0](x), x.numpy() @ changed.T + bias)
    nn.merge_lora(model)
    assert list(nn.state.get_state_dict(model)) == ["0.weight", "0.bias", "2.inner.weight", "2.inner.bias"]
    assert_close(model[0].weight, changed)
    assert_close(run(), after)
