"""`checkpoint` gives the gradients that the plain function does."""

import numpy as np
import pytest
from rgtensor import Context, Tensor, checkpoint, grad, nn, vmap

from tests.checks import assert_close, eager_and_jitted


@eager_and_jitted
def test_a_checkpoint_repeats_neither_random_numbers_nor_writes(device, wrap):
    def train(wrap):
        Tensor.manual_seed(3)
        layers, x = [nn.Linear(4, 6), nn.BatchNorm(6), lambda x: x.dropout(0.5), nn.Linear(6, 4)], Tensor.randn(8, 4)
        optimizer = nn.optim.SGD(nn.state.get_parameters(layers), 0.1)
        block = wrap(lambda x, scale: {"y": wrap(x.sequential)(layers) * scale, "same": x})

        @wrap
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
