"""`DEFAULT_FLOAT` and `DEFAULT_INT` choose the dtypes that a program leaves open, and change nothing else."""

import numpy as np
import pytest
from rgtensor import Context, Tensor, dtypes, jit, nn

from tests.catalogue import CASES
from tests.checks import assert_same, outputs
from tests.processes import run_python
from tests.sweep import arrays
from tests.sweep.subjects import OPTIMISERS, UPDATES

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", ["half", "bfloat16", "float64", dtypes.float64])
def test_floats_take_the_default(name):
    with Context(DEFAULT_FLOAT=name):
        whole = Tensor([1, 2])
        made = [Tensor(1.5), Tensor([1.5]), Tensor([]), Tensor.ones(2), Tensor.full((2,), 0.5), Tensor.empty(2)]
        made += [Tensor.rand(2), Tensor.randn(2), Tensor.uniform(2), Tensor.normal(2), Tensor.kaiming_uniform(2, 2)]
        made += [Tensor.arange(3.0), Tensor.eye(2), Tensor.linspace(0, 1, 3), nn.Linear(2, 2).weight]
        made += [whole / 2, 2 / whole, whole * 1.5, whole.exp(), whole.sigmoid(), whole.softmax(), whole**0.5]
        made += [(whole > 1).where(1.0, 0.0), nn.LayerNorm(2)(Tensor.ones(3, 2))]
        assert {tensor.dtype for tensor in made} == {dtypes.default_float} == {Tensor.ones(1, dtype=name).dtype}
        assert Tensor(np.ones(2, np.float32)).dtype is whole.float().dtype is dtypes.float32
    assert Tensor([1.5]).dtype is dtypes.float32


def test_no_digits_are_lost_on_the_way():
    with Context(DEFAULT_FLOAT="float64"):
        assert (Tensor([0.1]).item(), (Tensor([1]) / 3).item(), (Tensor([3]) * 0.1).item()) == (0.1, 1 / 3, 3 * 0.1)
        assert Tensor([2]).sqrt().item() == 2**0.5
    with Context(DEFAULT_FLOAT="half"):
        assert ((Tensor([100_000]) / 100).item(), Tensor([100_000, 100_002]).mean().item()) == (1000, 100_001)


def test_integers_take_the_default():
    with Context(DEFAULT_INT="int64"):
        assert {each.dtype for each in (Tensor([1]), Tensor(1), Tensor.arange(3), Tensor.full(2, 1))} == {dtypes.int64}


def test_the_environment_and_assignment_set_it():
    script = """from rgtensor import *
print(Tensor.ones(1).dtype.name)
dtypes.default_float = dtypes.float64
print(Tensor.ones(1).dtype.name)"""
    assert run_python("-c", script, DEFAULT_FLOAT="HALF").split() == ["float16", "float64"]


def test_a_new_default_traces_again():
    halve, x = jit(lambda x: x / 2), Tensor([1])
    assert halve(x).dtype is dtypes.float32
    with Context(DEFAULT_FLOAT="half"):
        assert halve(x).dtype is dtypes.float16


def test_a_wrong_default_is_named():
    with Context(DEFAULT_FLOAT="int32"), pytest.raises(ValueError, match="DEFAULT_FLOAT=int32: use one of float16"):
        Tensor.ones(2)


def results_and_gradients(case, inputs):
    Tensor.manual_seed(0)
    tensors = [Tensor(array) for array in inputs]
    results = outputs(case.ours(*tensors))
    floats, inexact = ([x for x in each if x.dtype.kind in ("float", "complex")] for each in (results, tensors))
    takes_gradients = floats and inexact and case not in arrays.FUNCTIONS and case not in OPTIMISERS
    return results + (sum(y.real.sum() for y in floats).gradient(*inexact) if takes_gradients else [])


WITH_FLOATS = [
    case for case in CASES + UPDATES + OPTIMISERS if any(array.dtype.kind in "fc" for array in case.arrays("dense"))
]


@pytest.mark.parametrize("case", WITH_FLOATS + arrays.FUNCTIONS, ids=lambda case: case.name)
def test_what_is_composed_of_other_operations_is_not_changed(case):
    variants = [inputs := case.arrays("dense")]
    if case in arrays.FUNCTIONS:
        integers = [array.astype(np.int32) for array in inputs]
        variants += [[inputs[0], integers[1]] if case.name.startswith("ldexp") else integers]
    refused = 0
    for inputs in variants:
        try:
            expected = [result.numpy() for result in results_and_gradients(case, inputs)]
        except (TypeError, ValueError, np.linalg.LinAlgError):
            refused += 1
            assert refused < len(variants)
            continue
        for default in ("bfloat16", "float64"):
            with Context(DEFAULT_FLOAT=default, DEFAULT_INT="int64"):
                for result, wanted in zip(results_and_gradients(case, inputs), expected, strict=True):
                    assert_same(result, wanted)
