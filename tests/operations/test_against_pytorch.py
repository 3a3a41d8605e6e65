"""The catalogue against PyTorch, values and gradients. Optional: `make test-peers` installs it."""

import numpy as np
import pytest
from rgtensor import Tensor

from tests.catalogue import CASES
from tests.checks import assert_close, import_optional, outputs, widened

torch = import_optional("torch")


def compare(ours, theirs, arrays, order=1):
    rng, tensors = np.random.default_rng(0), [Tensor(array) for array in arrays]
    peers = [torch.tensor(np.int64(a) if a.dtype == np.int32 else widened(a)) for a in arrays]
    inexact = [at for at, array in enumerate(arrays) if array.dtype.kind in "fc"]
    for at in inexact:
        peers[at].requires_grad_()
    results, expected = outputs(ours(*tensors)), [torch.as_tensor(y) for y in outputs(theirs(*peers))]
    for level in range(order + 1):
        for result, wanted in zip(results, expected, strict=True):
            assert_close(
                result,
                (wanted.float() if wanted.dtype == torch.bfloat16 else wanted).numpy(force=True),
                2e-5 * 10**level,
            )
        pairs = [
            (y, peer, np.asarray(rng.normal(size=y.shape))) for y, peer in zip(results, expected) if peer.requires_grad
        ]
        if not pairs or level == order:
            break
        loss = sum((y * Tensor(seed, dtype="float32")).real.sum() for y, _, seed in pairs)
        peer_loss = sum((peer * torch.tensor(seed)).real.sum() for _, peer, seed in pairs)
        results = loss.gradient(*(tensors[at] for at in inexact))
        expected = torch.autograd.grad(
            peer_loss, [peers[at] for at in inexact], create_graph=True, materialize_grads=True
        )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_values_and_two_orders_of_gradient(case):
    theirs = case.ours if case.torch is None else lambda *inputs: case.torch(torch, *inputs)
    # PyTorch has no second derivative for these.
    order = 1 if case.name.startswith(("hardsigmoid", "scaled_dot_product_attention", "binary_crossentropy")) else 2
    compare(case.ours, theirs, case.arrays("dense"), order)


F = torch.nn.functional
KINKS = np.float32([-6, -3, -1, -0.0, 0, 0, 1, 1, 3, 6, 6, 100, -100])


@pytest.mark.parametrize(
    "name",
    [
        "relu",
        "relu6",
        "leaky_relu",
        "hardtanh",
        "hardsigmoid",
        "hardswish",
        "elu",
        "celu",
        "softplus",
        "logsigmoid",
        "silu",
        "mish",
        "softsign",
    ],
)
def test_activations_at_their_kinks(name):
    compare(getattr(Tensor, name), getattr(F, name), [KINKS])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (abs, None),
        (lambda x: x.clamp(-1, 1), None),
        (lambda x: x.maximum(x.flip(0).detach()) + x.minimum(x * 0), None),
        (lambda x: x[:-2].max() + x[3:8].min(), None),
        (lambda x: (x[:4].prod(), x[:6].prod(), x[6:].prod(), x[:8].cumprod(0)), None),
        (lambda x: x.cummax(0)[0], None),
        (lambda x: x[3:6].std(), None),
        (lambda x: x.floor() + x.sign() + x.round(), None),
        (lambda x: x[3:9] ** x[8], None),
        (lambda x: x[4:9] ** x[3:8], None),
        (
            lambda x: x[3:7].reshape(1, 2, 2).relu().max_pool2d(),
            lambda x: F.max_pool2d(x[3:7].reshape(1, 2, 2).relu(), 2),
        ),
        (lambda x: x[3:11].reshape(1, 2, 4).max_pool2d(), lambda x: F.max_pool2d(x[3:11].reshape(1, 2, 4), 2)),
        (
            lambda x: x[4:8].binary_crossentropy(x[[4, 6, 4, 6]].detach()),
            lambda x: F.binary_cross_entropy(x[4:8], x[[4, 6, 4, 6]].detach()),
        ),
    ],
)
def test_ties_zeros_and_boundaries(ours, theirs):
    compare(ours, theirs or ours, [KINKS])
