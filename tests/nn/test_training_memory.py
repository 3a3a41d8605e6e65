"""The most memory that a training step holds, as Linux counts it, and what `checkpoint` keeps unchanged."""

import sys
from pathlib import Path

import numpy as np
import pytest
from rgtensor import Context, Tensor, checkpoint, get_rng_state, grad, jit, nn, set_rng_state, vmap

from tests.checks import assert_close, assert_same
from tests.processes import isolated

MIB = 1 << 20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def highest_mebibytes():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def peak_mebibytes(run):
    """Above what the process held before."""
    Path("/proc/self/clear_refs").write_text("5")
    before = highest_mebibytes()
    run()
    return highest_mebibytes() - before


def filled(*shape):
    return (Tensor.arange(np.prod(shape)).reshape(shape).sin() / 32).clone().realize()


@on_linux
@pytest.mark.parametrize("clips", [False, True])
@pytest.mark.parametrize("is_jitted", [False, True])
@isolated()
def test_adamw_holds_one_copy_of_the_gradients_beside_its_state(is_jitted, clips):
    weights, x = [filled(2048, 1024), filled(1024, 2048)], filled(4, 2048)
    weights = [(weight + number).realize() for number in range(8) for weight in weights]
    optimizer, size = nn.optim.AdamW(weights), sum(weight.nbytes() for weight in weights) / MIB

    @Context(TRAINING=1)
    def step(x):
        optimizer.zero_grad()
        for weight in weights:
            x = (x @ weight).tanh()
        x.sum().backward()
        if clips:
            nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()

    step = jit(step) if is_jitted else step
    # Outside `jit`, the gradients' history keeps the weights that they came from.
    assert peak_mebibytes(lambda: [step(x) for _ in range(3)]) < (1.25 if is_jitted else 2.25) * size


@on_linux
@isolated()
def test_attention_gradients_need_little_beyond_their_results():
    q, k, v, seed = ((filled(1, 8, 4096, 64) * scale).realize() for scale in range(1, 5))
    gradients = q.scaled_dot_product_attention(k, v, is_causal=True).gradient(q, k, v, gradient=seed)
    # One head's scores are 64.
    assert peak_mebibytes(lambda: Tensor.realize(*gradients)) < 4 * q.nbytes() / MIB + 8


@on_linux
@pytest.mark.parametrize("name", ["cross_entropy", "sparse_categorical_crossentropy"])
@isolated()
def test_cross_entropy_holds_the_scores_once(name):
    x, weight, labels = filled(1024, 16), filled(16, 32768), Tensor.arange(1024).realize()
    loss = getattr(x @ weight, name)(labels)
    assert peak_mebibytes(lambda: loss.realize(*loss.gradient(x, weight))) < 1.2 * 1024 * 32768 * 4 / MIB


@on_linux
@pytest.mark.parametrize("recomputes", [False, True])
@isolated()
def test_checkpoints_keep_one_block_of_inner_values(recomputes):
    x = y = filled(2048, 16)
    weights = [((filled(16, 2048) * scale).realize(), filled(2048, 16)) for scale in range(1, 13)]

    def block(x, up, down):
        return x + (x @ up).tanh() @ down

    for pair in weights:
        y = (checkpoint(block) if recomputes else block)(y, *pair)
    gradients = y.square().sum().gradient(x, *sum(weights, ()))
    blocks = peak_mebibytes(lambda: Tensor.realize(*gradients)) / 16
    assert blocks < 4 if recomputes else blocks > 11


@pytest.mark.parametrize("compile", [lambda step: step, jit], ids=["eager", "jit"])
def test_a_checkpoint_repeats_neither_random_numbers_nor_writes(device, compile):
    def train(wrap):
        Tensor.manual_seed(3)
        layers, x = [nn.Linear(4, 6), nn.BatchNorm(6), lambda x: x.dropout(0.5), nn.Linear(6, 4)], Tensor.randn(8, 4)
        optimizer = nn.optim.SGD(nn.state.get_parameters(layers), 0.1)
        block = wrap(lambda x, scale: {"y": wrap(x.sequential)(layers) * scale, "same": x})

        @compile
        @Context(TRAINING=1)
        def step():
            optimizer.zero_grad()
            first = block(x, 2)
            (block(first["y"], scale=3)["y"] + first["same"]).square().mean().backward()
            optimizer.step()

        for _ in range(3):
            step()
        return [*nn.state.get_parameters(layers), Tensor.rand(3)]

    for ours, plain in zip(train(checkpoint), train(lambda f: f), strict=True):
        assert_close(ours, plain.numpy(), 1e-4)


def test_a_checkpoint_under_other_transforms(rng):
    x, f = rng.normal(size=5), checkpoint(lambda x: x.sin().exp())
    expected = (np.cos(x) ** 2 - np.sin(x)) * np.exp(np.sin(x))
    assert_close(vmap(grad(grad(f)))(Tensor(x)), expected, 1e-12)
    with pytest.raises(RuntimeError, match="writes to an argument"):
        checkpoint(lambda x: x.assign(1))(Tensor(x))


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
