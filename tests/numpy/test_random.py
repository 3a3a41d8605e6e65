"""Each distribution, against SciPy's."""

import numpy as np
import pytest
import rgtensor.numpy as rnp
from rgtensor import jit
from scipy import stats

COUNT = 40_000
DISTRIBUTIONS = [
    ("random", (), stats.uniform()),
    ("uniform", (2, 5), stats.uniform(2, 3)),
    ("standard_normal", (), stats.norm()),
    ("normal", (1, 3), stats.norm(1, 3)),
    ("lognormal", (0, 0.5), stats.lognorm(0.5)),
    ("standard_exponential", (), stats.expon()),
    ("exponential", (2,), stats.expon(0, 2)),
    ("laplace", (1, 2), stats.laplace(1, 2)),
    *[("gamma", (shape, 2), stats.gamma(shape, 0, 2)) for shape in (0.2, 1, 50)],
    ("beta", (0.3, 4), stats.beta(0.3, 4)),
    ("chisquare", (3,), stats.chi2(3)),
    ("standard_t", (4,), stats.t(4)),
    ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
    ("logistic", (1, 2), stats.logistic(1, 2)),
    ("rayleigh", (2,), stats.rayleigh(0, 2)),
    ("standard_cauchy", (), stats.cauchy()),
    ("pareto", (3,), stats.lomax(3)),
    ("power", (3,), stats.powerlaw(3)),
    ("weibull", (1.5,), stats.weibull_min(1.5)),
    ("triangular", (1, 2, 5), stats.triang(0.25, 1, 4)),
    ("wald", (2, 3), stats.invgauss(2 / 3, 0, 3)),
    ("standard_gamma", (3,), stats.gamma(3)),
    ("noncentral_chisquare", (3, 2), stats.ncx2(3, 2)),
    ("f", (4, 7), stats.f(4, 7)),
    ("negative_binomial", (3, 0.4), stats.nbinom(3, 0.4)),
    ("integers", (-3, 9), stats.randint(-3, 9)),
    ("integers", (0, 3 << 61), stats.uniform(0, float(3 << 61))),
    ("geometric", (0.2,), stats.geom(0.2)),
    *[("poisson", (mean,), stats.poisson(mean)) for mean in (0, 0.3, 9.9, 10, 1e6)],
    *[("binomial", case, stats.binom(*case)) for case in [(1, 0.3), (5, 1), (30, 0.9), (20, 0.5), (10**6, 0.7)]],
]


@pytest.mark.parametrize(("name", "parameters", "expected"), DISTRIBUTIONS)
def test_distribution(name, parameters, expected):
    draws = np.asarray(getattr(rnp.random.default_rng(1), name)(*parameters, size=COUNT))
    assert draws.dtype == getattr(np.random.default_rng(1), name)(*parameters, size=1).dtype
    values, counts = np.unique(draws, return_counts=True)
    # Kolmogorov's bound, which a right sampler passes 999 times in 1,000.
    assert abs(counts.cumsum() / COUNT - expected.cdf(values)).max() < 1.95 / COUNT**0.5


@pytest.mark.parametrize(("name", "parameters"), [case[:2] for case in DISTRIBUTIONS])
def test_draws_are_the_same_at_once_and_as_graph(name, parameters):
    ways = [getattr(rnp.random.default_rng(2, device=device), name) for device in ("CPU", "CPU:1")]
    for size in (None, (3, 50), None, 70_000):
        np.testing.assert_allclose(*(draw(*parameters, size=size) for draw in ways), 1e-9, 1e-12)


def test_a_legacy_seed_gives_numpys_stream():
    def draws(xp):
        xp.random.seed(3)
        rows, state = xp.arange(12).reshape(6, 2), xp.random.RandomState(4)
        xp.random.shuffle(rows)
        return rows, xp.random.rand(), xp.random.normal(rows, 2), xp.random.choice(rows[0], 3), state.randint(9, size=4)

    for ours, theirs in zip(draws(rnp), draws(np), strict=True):
        assert type(ours) in (rnp.ndarray, float)
        np.testing.assert_array_equal(ours, theirs)
    legacy = {name for name in np.random.__all__ if name[0].islower()}
    assert legacy - set(rnp.random.__all__) <= {"get_bit_generator", "set_bit_generator"}
    with pytest.raises(RuntimeError, match="only once"):
        jit(lambda x: x + rnp.random.rand())(rnp.ones(2))


def test_vectors_choices_and_orders():
    rng, chances = rnp.random.default_rng([1, 2]), [0.1, 0.0, 0.6, 0.3]
    np.testing.assert_allclose(
        np.cov(rng.multivariate_normal([0, 1], [[2, 1], [1, 3]], COUNT).T), [[2, 1], [1, 3]], atol=0.08
    )
    np.testing.assert_allclose(rng.dirichlet([1, 3], COUNT).mean(0), [0.25, 0.75], atol=0.01)
    np.testing.assert_allclose(np.bincount(rng.choice(4, COUNT, p=chances)) / COUNT, chances, atol=0.01)
    np.testing.assert_allclose(rng.poisson([1, 100], (COUNT, 2)).mean(0), [1, 100], rtol=0.02)
    np.testing.assert_allclose(rng.multinomial(10, chances, COUNT).mean(0) / 10, chances, atol=0.01)
    assert (rnp.sort(rng.permuted(rnp.eye(9), axis=1)) == rnp.eye(9)[-1]).all()
    assert len({child.random() for child in rng.spawn(3)}) == 3
    assert sorted(rng.choice(4, 3, replace=False, p=chances).tolist()) == [0, 2, 3]
    assert rng.choice(rnp.ones((3, 2)), (4, 5)).shape == (4, 5, 2)
    assert rng.integers([1, 5], [1, 5], endpoint=True, dtype="uint8").tolist() == [1, 5]
    for x in (rnp.arange(50), list(range(50))):
        rng.shuffle(x)
        assert sorted(np.asarray(x)) == list(range(50)) != np.asarray(x).tolist()


def test_a_seed_fixes_the_stream_with_and_without_jit(device):
    first, second = (rnp.random.default_rng(7, device=device) for _ in range(2))
    draw = jit(lambda: first.random(3, "float32"))
    ours, plain = [draw().tolist() for _ in range(3)], [second.random(3, "float32").tolist() for _ in range(3)]
    assert ours == plain
    assert len({*np.ravel(ours), rnp.random.default_rng().random().item()}) == 10


def test_bad_parameters_are_named():
    rng = rnp.random.default_rng(0)
    for call, named in [
        (lambda: rng.normal(0, -1), "scale"),
        (lambda: rng.binomial(3, [0.5, 2]), "p must"),
        (lambda: rng.integers(3, 3), "from 3 up to 3"),
        (lambda: rng.choice(3, 4, replace=False), "4 of 3"),
        (lambda: rng.choice(2, p=[0.5, 0.6]), "add up to 1"),
        (lambda: rng.multivariate_normal([0, 0], [[1, 2], [2, 1]]), "semidefinite"),
    ]:
        with pytest.raises(ValueError, match=named):
            call()


def test_a_bit_generator_gives_its_seed_and_strings_can_be_chosen():
    made, seeded = rnp.random.Generator(rnp.random.PCG64(5)), rnp.random.default_rng(5)
    assert made.choice(["a", "b", "c"], 20).tolist() == ["abc"[at] for at in seeded.choice(3, 20)]


@pytest.mark.parametrize(("low", "high", "dtype"), [(0, 7, "int64"), (-9, 2**63, "int64"), (0, 2**64, "uint64")])
def test_one_integer_is_that_of_an_array_of_one(low, high, dtype):
    first, second = rnp.random.default_rng(1), rnp.random.default_rng(1)
    for _ in range(20):
        assert first.integers(low, high, dtype=dtype) == second.integers(low, high, 1, dtype)[0]
