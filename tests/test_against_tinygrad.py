"""Scripts give the same answers with their import changed. Optional: `make test-peers` installs it."""

import inspect

import numpy as np
import pytest
import rgtensor
from checks import assert_close

tinygrad = pytest.importorskip("tinygrad", reason="tinygrad is optional: run make test-peers")

OUT_OF_SCOPE = {
    *(
        "alu",
        "as_param",
        "call",
        "callify",
        "custom_kernel",
        "linear_with_vars",
        "max_numel",
        "max_shape",
        "schedule_linear",
        "ufix",
    ),
    *("decode_hevc_frame", "from_blob", "from_url"),
}
# Their keywords steer the compiler.
WITHOUT_KEYWORDS = {"realize"}


def defaults(function):
    parameters = inspect.signature(function).parameters.values()
    return [(p.name, p.default) for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]


def test_names_arguments_and_defaults():
    callables = [
        (getattr(rgtensor.Tensor, name), getattr(tinygrad.Tensor, name))
        for name in dir(tinygrad.Tensor)
        if name[0] != "_" and name not in OUT_OF_SCOPE | WITHOUT_KEYWORDS
    ]
    for ours, theirs in [(rgtensor.nn, tinygrad.nn), (rgtensor.nn.optim, tinygrad.nn.optim)]:
        callables += [
            (getattr(ours, name), item)
            for name, item in vars(theirs).items()
            if name[0] != "_" and getattr(item, "__module__", "") == theirs.__name__
        ]
    for ours, theirs in (pair for pair in callables if callable(pair[1])):
        wanted = [(name, value) for name, value in defaults(theirs) if name != "fused"]
        names = dict(wanted)
        offered = [(name, value) for name, value in defaults(ours) if name in names]
        assert [name for name, _ in offered] == list(names), theirs
        assert all(
            mine == other or isinstance(other, tinygrad.dtype.DType) for (_, mine), (_, other) in zip(offered, wanted)
        ), theirs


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
