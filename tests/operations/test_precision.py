"""An operation that is built from several does not round, overflow or divide where it need not."""

import math
from fractions import Fraction

import numpy as np
import pytest
import rgtensor.numpy as rnp
from rgtensor import Tensor, Variable, dtypes, fori_loop, jit, scan

from tests.checks import assert_close

INF, BIG = math.inf, 2**30 + 1


def half(*values):
    return Tensor(list(values), dtype="float16")


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda: half([-2] * 2).expand(4000, 2).nll_loss(Tensor([1] * 4000), half(50, 50)), 2),
        (lambda: half([40000, -40000], [0, 9], [0, 9]).cross_entropy([1, 1, 1]), 26672),
        (lambda: half([300]).linear(half([300]), half(-60000)), [[30000]]),
        (lambda: half([[300]]).conv2d(half([[300]]), half(-60000)), [[[30000]]]),
        (lambda: half(30000).softplus(10), [30000]),
        (lambda: half(-60000, 1).lerp(half(60000, 2), 0.5), [0, 1.5]),
        (lambda: half(0).scatter_reduce(0, [0] * 5000, half(1).expand(5000), "sum"), [5000]),
        (lambda: rnp.std(half(-400, 400)), 400),
        (lambda: rnp.average(half(400, 800), weights=half(60000, 60000)), 600),
        (lambda: rnp.vecdot(half(300, 300), half(300, -200)), 30000),
        (lambda: rnp.round(half(60000), 2), [60000]),
        (
            lambda: Tensor([-3e38, 5, -INF, INF, 1e30]).lerp([3e38, INF, 1, INF, 1], [0.5, 0, 0.5, 0.5, 1]),
            [0, 5, -INF, INF, 1],
        ),
        (lambda: rnp.quantile(Tensor([-INF, 2, 4, INF]), 0.5), 3),
        (lambda: rnp.median(Tensor([2, INF])), INF),
        (lambda: Tensor.linspace(-(2.0**127), 2.0**127, 2), [-(2.0**127), 2.0**127]),
        (lambda: Tensor([BIG, -BIG + 3]).mean(), 1.5),
        (lambda: Tensor([2**62, 2**62, 2**62, 2**62]).mean(), 2.0**62),
        (lambda: Tensor([BIG, BIG + 1, BIG + 2]).var(), 1),
        (lambda: Tensor([BIG, 5]).isclose([BIG + 2, 6], 0, 1), [False, True]),
        (
            lambda: Tensor([BIG, BIG + 4, -BIG * 2 + 2]).interpolate((3,), align_corners=True),
            [BIG, BIG + 4, -BIG * 2 + 2],
        ),
        (lambda: Tensor([2**50 + 1, 2**50 + 5]).interpolate((5,), align_corners=True) - 2**50, [1, 2, 3, 4, 5]),
        (lambda: Tensor.arange(float(BIG), BIG + 3.0, dtype="int32"), [BIG, BIG + 1, BIG + 2]),
        (lambda: Tensor([1e21, -1e21]).layernorm().isnan(), [True, True]),
    ],
)
def test_results_that_the_dtype_can_hold(device, compute, expected):
    assert compute().tolist() == expected


@pytest.mark.parametrize(
    ("start", "stop", "dtype"),
    [(-7, 5, "int8"), (BIG, 3, "int32"), (-(2**63), 2**63 - 1, "int64"), (2**64 - 1, 2**63, "uint64")],
)
@pytest.mark.parametrize("steps", [1, 2, 6, 11])
def test_integer_linspace_is_exact(start, stop, dtype, steps):
    expected = [math.trunc(start + Fraction(at * (stop - start), max(steps - 1, 1))) for at in range(steps)]
    assert Tensor.linspace(start, stop, steps, dtype).tolist() == expected


def test_a_python_number_starts_a_loop_with_all_its_digits():
    zeros = Tensor.zeros(2, dtype="float64")
    assert scan(lambda total, x: (total + x, None), 1 / 3, zeros)[0].item() == 1 / 3
    assert fori_loop(0, 2, lambda _, z: z + zeros[0] * 1j, 0.1 + 0.7j).item() == 0.1 + 0.7j
    assert fori_loop(0, 2, lambda _, total: total + zeros[0], 1e300).item() == 1e300


def test_counts_and_sizes_are_exact():
    assert rnp.mean(rnp.ones(2**24 + 2, np.float32)[:, None], where=rnp.ones(1, bool)) == pytest.approx(1)
    n = Variable("n", 1, 2**16).bind(2**16)
    assert jit(lambda x, n: x / (n * n))(Tensor(2.0**32), n).item() == 1
    assert jit(lambda x, n: x.expand(n, n)[:2].mean() * (n * n * n))(Tensor([[1.0]]), n).item() == 2.0**48


def test_integers_of_mixed_kinds_compare_exactly():
    signed, unsigned = (
        Tensor([-1, 2**63 - 1, 2**60], dtype="int64"),
        Tensor([2**64 - 1, 2**63, 2**60 + 1], dtype="uint64"),
    )
    assert (signed < unsigned).tolist() == [True] * 3
    assert signed.eq(unsigned).tolist() == [False] * 3


def test_attention_ignores_what_is_masked_at_any_length(device, rng):
    q, k, v = rng.normal(size=(3, 2, 5, 4)).astype(np.float32)
    weights = np.exp(q @ k[:, [0, 2, 3]].mT / 2)
    expected = weights / weights.sum(-1, keepdims=True) @ v[:, [0, 2, 3]]
    k[0, 1], k[1, 1] = np.nan, np.inf
    for mask in (Tensor([0, -INF, 0, 0, 0]), Tensor([True, False, True, True, True])):
        attend = jit(
            lambda n, mask=mask: Tensor(q).scaled_dot_product_attention(Tensor(k)[:, :n], Tensor(v)[:, :n], mask[:n])
        )
        for length in (4, Variable("n", 1, 5).bind(4)):
            assert_close(attend(length), expected)


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16, dtypes.float32], ids=str)
@pytest.mark.parametrize(("low", "high"), [(1, 2), (-1.3, -1.2), (1000, 1000.001), (-6e4, 6e4)])
def test_uniform_stays_in_its_range(device, dtype, low, high):
    draws = Tensor.uniform(50_000, low=low, high=high, dtype=dtype).numpy().astype(np.float64)
    assert low <= draws.min() <= draws.max() < high


def test_uniform_reaches_every_integer_and_the_widest_floats():
    assert set(Tensor.uniform(200, low=BIG, high=BIG + 3, dtype="int32").tolist()) == {BIG, BIG + 1, BIG + 2}
    assert abs(Tensor.uniform(10_000, low=-3e38, high=3e38).numpy().astype(np.float64).mean()) < 1e37
    generator = rnp.random.default_rng(0)
    assert set(generator.uniform(1, 1 + 2**-52, 100).tolist()) == {1}
    assert set(Tensor([3e38, 3e38, 3e38]).multinomial(100, True).tolist()) == {0, 1, 2}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [1, 3000])
def test_functions_are_exact_at_the_points_that_everyone_knows(dtype, count):
    def at(*numbers):
        return Tensor(np.tile(np.array(numbers, dtype), (count, 1)), "CPU")

    for result, right in [
        (at(0, np.pi, -2 * np.pi).cos(), [1, -1, 1]),
        (at(0, np.pi / 2, -np.pi / 2).sin(), [0, 1, -1]),
        (at(0).exp(), [1]),
        (at(-3, 0, 10).exp2(), [0.125, 1, 1024]),
        (at(1).log(), [0]),
        (at(0.125, 1, 1024).log2(), [-3, 0, 10]),
        (at(2, 10, 9, 7) ** at(10, 3, 0.5, 1), [1024, 1000, 3, 7]),
        (at(0, 50, -50).tanh(), [0, 1, -1]),
        (at(0, 50).sigmoid(), [0.5, 1]),
        (at(0, 9).erf(), [0, 1]),
    ]:
        assert result.tolist() == [right] * count


@pytest.mark.parametrize(("dtype", "most"), [("float32", 18), ("float64", 22)])
def test_log10_of_a_power_of_ten_is_whole(device, dtype, most):
    powers = list(range(-most, most + 1))
    assert Tensor([float(f"1e{power}") for power in powers], dtype=dtype).log10().tolist() == powers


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


def test_attention_with_no_width_weighs_the_keys_alike():
    keys = Tensor.zeros(2, 0)
    assert keys.scaled_dot_product_attention(keys, Tensor([[2.0], [4.0]])).tolist() == [[3], [3]]


def test_elu_has_a_gradient_far_below_zero(device):
    x = Tensor([-10.0, -30.0])
    np.testing.assert_allclose(x.elu().gradient(x)[0].numpy(), np.exp([-10, -30]), 1e-5)
