"""Scripts give the same answers with their import changed."""

import shutil

import numpy as np
import pytest
import rgtensor
import tinygrad

from tests.checks import assert_close

pytestmark = pytest.mark.skipif(not shutil.which("clang"), reason="tinygrad's CPU device needs clang")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "classic": True, "weight_decay": 0.1}),
        ("LARS", {"tcoef": 0.5, "nesterov": True}),
        ("Muon", {}),
        ("AdamW", {}),
        ("LAMB", {"weight_decay": 0.1}),
    ],
)
def test_a_training_script(name, options):
    def train(library):
        rng, nn = np.random.default_rng(0), library.nn
        layers = [
            nn.Conv2d(2, 3, 3, bias=False),
            nn.BatchNorm(3),
            library.Tensor.gelu,
            lambda x: x.flatten(1),
            nn.Linear(12, 4),
        ]
        state = nn.state.get_state_dict(layers)
        for key in sorted(key for key, tensor in state.items() if tensor.is_param):
            state[key].assign(library.Tensor(rng.standard_normal(state[key].shape, np.float32))).realize()
        optimizer = getattr(nn.optim, name)(nn.state.get_parameters(layers), lr=0.05, **options)
        x, y = library.Tensor(rng.standard_normal((5, 2, 4, 4), np.float32)), library.Tensor([0, 1, 2, 3, 1])
        with library.Context(TRAINING=1):
            for _ in range(3):
                optimizer.zero_grad()
                x.sequential(layers).sparse_categorical_crossentropy(y, ignore_index=2, label_smoothing=0.1).backward()
                optimizer.step()
        return {key: tensor.numpy() for key, tensor in state.items()}

    with tinygrad.Context(DEV="CPU"):
        ours, theirs = train(rgtensor), train(tinygrad)
    assert ours.keys() == theirs.keys()
    for key in ours:
        assert_close(ours[key], theirs[key], 1e-3)
