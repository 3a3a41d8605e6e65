"""The most memory that a training step holds, as Linux counts it."""

from pathlib import Path

import numpy as np
import pytest
from rgtensor import Context, Tensor, checkpoint, jit, nn

from tests.processes import isolated, on_linux

MIB = 1 << 20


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
