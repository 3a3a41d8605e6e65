"""A slice of the random programs in `fuzz/`, and the smallest case of each fault that longer runs have found."""

import numpy as np
import pytest
import rgtensor.numpy as rnp
from rgtensor import Tensor

from tests.checks import assert_close, assert_same
from tests.fuzz import judging
from tests.fuzz.generating import generate
from tests.fuzz.shrinking import shrunk
from tests.processes import run_python


def check(seeds, device, under=()):
    for seed in seeds:
        if judging.fault(program := generate(seed, under), device):
            pytest.fail("\n".join(map(str, shrunk(program, lambda smaller: judging.fault(smaller, device)))))


@pytest.mark.parametrize("first", range(0, 1000, 250))
def test_random_programs_agree_with_numpy(device, first):
    check(range(first, first + (250 if device == "CPU" else 10)), device)


@pytest.mark.parametrize("transform", ["scan", "variable", "shard", "checkpoint", "cond"])
def test_random_programs_under_a_transform(transform):
    check(range(1000, 1100), "CPU", [transform])


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    monkeypatch.setattr(Tensor, "cumsum", lambda x, axis, cumsum=Tensor.cumsum: cumsum(x.flip(axis), axis))
    program = next(program for program in map(generate, range(500)) if judging.fault(program, "CPU"))
    smallest, _ = shrunk(program, lambda smaller: judging.fault(smaller, "CPU"))
    (step,) = smallest.steps
    assert "cumsum" in step.ours


def test_float64_becomes_float16_by_one_rounding(device):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (halves + np.append(halves[1:], 65536)) / 2
    near = np.concatenate([ties, ties * (1 + 2**-40), -ties * (1 - 2**-40), [np.nan, np.inf, 1e300, -1e-300, -0.0]])
    assert_same(Tensor(near).half(), near.astype(np.float16))
    assert Tensor.const(1 + 2**-11 + 2**-40, "float16").item() == 1 + 2**-10


@pytest.mark.parametrize("count", [0, 1, 2, 3, 6, 13])
def test_products_of_gaussian_integers_are_exact(device, rng, count):
    factors = rng.choice(np.array([1j, -1, 1 + 1j, 2 - 1j], np.complex64), (2, count))
    assert_close(Tensor(factors).prod(1), factors.prod(1), 0)
    assert_close(Tensor(factors).cumprod(1), factors.cumprod(1), 0)
    table, indices = np.full((4, 2), 3 + 4j, np.complex64), rng.integers(3, size=count, dtype=np.int32)
    updated = Tensor(table).at[Tensor(indices)].multiply(Tensor(factors.T))
    np.multiply.at(table, indices, factors.T)
    assert_close(updated, table, 0)


@pytest.mark.parametrize("power", [0, 5, 8, 8.0, 31, -2, -7])
def test_whole_powers_of_a_complex_number_are_exact(device, power):
    assert Tensor([1 + 1j]).pow(power).item() == (1 + 1j) ** power


def test_a_long_complex_product_keeps_its_phase(rng):
    turns = np.exp(1j * rng.uniform(0, 3, 100_000)).astype(np.complex64)
    expected, x = turns.astype(np.complex128).cumprod(), Tensor(turns)
    assert_close(x.cumprod(0), expected, 5e-5)
    assert_close(x.prod(), expected[-1], 5e-5)
    assert_close(Tensor([1 + 0j]).at[Tensor.zeros(turns.size, dtype="int32")].multiply(x), expected[-1:], 5e-5)


def test_a_write_to_an_empty_sharded_tensor():
    x = Tensor.zeros(2, 1, 0).shard(("CPU", "CPU:1"), 0).clone()
    x[:, :2:2] = Tensor.zeros(2, 1, 0).shard(("CPU", "CPU:1"), 0)
    assert_same(x, np.zeros((2, 1, 0), np.float32))


def test_a_sharded_float16_product_accumulates_in_float32():
    factors = np.array([512, 512, 1 / 256, 1 / 256], np.float16)
    assert_same(Tensor(factors).shard(("CPU", "CPU:1"), 0).prod(), np.float16(4))


def test_attention_with_no_width_weighs_the_keys_alike():
    keys = Tensor.zeros(2, 0)
    assert keys.scaled_dot_product_attention(keys, Tensor([[2.0], [4.0]])).tolist() == [[3], [3]]


def test_a_histogram_adds_its_weights_in_float64():
    weights = np.array([2**24, *[1] * 100], np.float32)
    assert_same(rnp.histogram(rnp.zeros(101), 1, weights=weights)[0].tensor, np.float32([2**24 + 100]))


def test_elu_has_a_gradient_far_below_zero(device):
    x = Tensor([-10.0, -30.0])
    np.testing.assert_allclose(x.elu().gradient(x)[0].numpy(), np.exp([-10, -30]), 1e-5)


def test_the_median_of_nothing_is_nan():
    assert_same(rnp.median(rnp.zeros((0, 2)), 0).tensor, [np.nan, np.nan])


def test_misuse_never_reaches_a_panic():
    outcomes = run_python("-m", "tests.fuzz.misuse", "CPU", "0", "3000").splitlines()
    assert outcomes.count("accepted") > 600
