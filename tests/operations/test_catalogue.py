"""The catalogue, against NumPy and finite differences."""

import numpy as np
import pytest
from rgtensor import Tensor

from tests.catalogue import CASES
from tests.checks import assert_close, finite_differences, outputs, widened

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
EVERY_VARIANT = [pytest.param(case, kind, id=f"{case.name}-{kind}") for case in CASES for kind in case.variants]


def as_tensor(array, variant):
    """A strided tensor steps backwards by two, with its axes in reverse order in memory."""
    if variant != "strided" or not array.ndim:
        return Tensor(array)
    spread = np.repeat(array.T[..., ::-1], 2, -1)
    return Tensor(spread)[..., ::-2].permute(range(array.ndim)[::-1])


@pytest.mark.parametrize(("case", "variant"), EVERY_VARIANT)
def test_values_and_gradients(device, rng, case, variant):
    arrays = case.arrays(variant)
    tensors, exact = [as_tensor(array, variant) for array in arrays], [widened(array) for array in arrays]
    try:
        expected = outputs(case.numpy(*exact))
    except ValueError:
        assert variant == "empty"
        with pytest.raises(ValueError, match="empty axis"):
            case.ours(*tensors)
        return
    results = outputs(case.ours(*tensors))
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted)

    inexact = [at for at, array in enumerate(arrays) if array.dtype.kind in "fc"]
    seeds = {at: rng.normal(size=y.shape) for at, y in enumerate(results) if y.dtype.kind in ("float", "complex")}
    seeds = {at: seed * (1 - 0.5j) if results[at].dtype.kind == "complex" else seed for at, seed in seeds.items()}
    if not inexact or not seeds:
        return

    def exact_loss(*moved):
        values = outputs(case.numpy(*moved))
        return sum(np.sum(values[at] * seed).real for at, seed in seeds.items())

    loss = sum((results[at] * Tensor(seed, dtype=results[at].dtype)).real.sum() for at, seed in seeds.items())
    for at, gradient in zip(inexact, loss.gradient(*(tensors[at] for at in inexact))):
        assert_close(gradient, finite_differences(exact_loss, exact, at), 2e-4)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_nodes_take_the_same_operations(case):
    tensors = [Tensor(array) for array in case.arrays("dense")]
    for tensor, node in zip(outputs(case.ours(*tensors)), outputs(case.ours(*(x.uop for x in tensors))), strict=True):
        # Each call to the `full` family makes storage of its own.
        assert tensor.uop is node or (node.has_buffer_identity() and tensor.uop.src[1] is node.src[1])
