"""Factorisations and transforms at the sizes, and on the matrices, where simple methods fail."""

import numpy as np
import pytest
import rgtensor.numpy as rnp
from rgtensor import GlobalCounters, Tensor, grad, jit, vmap

from tests.checks import assert_close


def assert_small(error, bound):
    assert np.abs(error).max() <= bound


def random(rng, shape, dtype):
    return (rng.normal(size=shape) + (1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else 0)).astype(dtype)


@pytest.mark.parametrize(("dtype", "size"), [("float64", 203), ("complex128", 101), ("float32", 100)])
def test_factorisations_of_several_blocks(device, rng, dtype, size):
    if device == "WEBGPU" and dtype != "float32":
        pytest.skip("one dtype reaches each shader")
    a, b = random(rng, (2, size, size), dtype), random(rng, (size, 3), dtype)
    positive, bound = a @ a.conj().mT / size + np.eye(size, dtype=dtype), 20 * size * np.finfo(dtype).eps
    solution = Tensor(a).solve(Tensor(b)).numpy()
    assert_small(a @ solution - b, bound * abs(solution).max())
    assert_small(Tensor(positive).cholesky().numpy() - np.linalg.cholesky(positive), bound)
    for ours, theirs in zip(Tensor(a).slogdet(), np.linalg.slogdet(a)):
        assert_small(ours.numpy() - theirs, 20 * bound)
    values, vectors = (part.numpy() for part in Tensor(positive).eigh())
    assert_small(values - np.linalg.eigvalsh(positive), bound)
    assert_small(positive @ vectors - vectors * values[:, None], bound)


def test_ill_conditioned_systems_have_small_residuals():
    points = np.linspace(0, 1, 150)
    kernel = np.exp(-((points[:, None] - points) ** 2) * 10) + 1e-12 * np.eye(150)
    heights = np.sin(5 * points)
    lapacks = abs(kernel @ np.linalg.solve(kernel, heights) - heights).max()
    assert_small(kernel @ np.asarray(rnp.linalg.solve(kernel, heights)) - heights, 10 * lapacks)
    factor = np.asarray(rnp.linalg.cholesky(kernel))
    assert_small(factor @ factor.T - kernel, 1e-14)


def with_spectrum(values):
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(len(values),) * 2))[0]
    return basis * values @ basis.T


def tridiagonal(middle, beside):
    return np.diag(middle) + np.diag(beside, 1) + np.diag(beside, -1)


HARD = {
    "identity": np.eye(70),
    "zero": np.zeros((5, 5)),
    "rank one": np.ones((70, 70)),
    "clusters": with_spectrum(np.repeat([-1.0, 0, 2], 23) + np.arange(69) * 1e-15),
    "graded": with_spectrum(10.0 ** -np.arange(0, 20, 0.3)),
    "glued Wilkinson": tridiagonal(np.tile(abs(np.arange(-10.0, 11)), 3), np.tile([1.0] * 20 + [1e-12], 3)[:-1]),
    "Laplacian": tridiagonal(np.full(129, 2.0), np.full(128, -1.0)),
    "huge": with_spectrum(np.arange(9.0)) * 1e30,
    "tiny": with_spectrum(np.arange(9.0)) * 1e-30,
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", HARD)
def test_eigenvectors_stay_orthogonal(name, dtype):
    a = HARD[name].astype(dtype)
    (values, vectors), bound = map(np.asarray, rnp.linalg.eigh(a)), 50 * np.finfo(dtype).eps
    expected = np.linalg.eigvalsh(a.astype(float))
    assert_small(values - expected, bound * abs(expected).max())
    assert_small(a @ vectors - vectors * values, bound * abs(expected).max())
    assert_small(vectors.T @ vectors - np.eye(len(a)), bound)


GENERAL = {
    "random": np.random.default_rng(0).normal(size=(30, 30)),
    "cycle": np.roll(np.eye(8), 1, 0),
    "Jordan": np.eye(6) + np.eye(6, k=1),
    "identity": np.eye(4),
    "zero": np.zeros((3, 3)),
    "unbalanced": np.random.default_rng(1).normal(size=(6, 6)) * 1e3 ** (np.arange(6) - np.arange(6)[:, None]),
    "nearly triangular": np.random.default_rng(3).normal(size=(9, 9)) * np.where(np.tri(9, k=-1), 1e-25, 1),
    "ruined by balancing": np.array([[-1, 1e-40], [1, 1e-40]]),
}


@pytest.mark.parametrize("name", GENERAL)
def test_eigenvalues_of_any_matrix(name):
    a = GENERAL[name]
    values, vectors = map(np.asarray, rnp.linalg.eig(a))
    assert_small(abs(values[:, None] - np.linalg.eigvals(a)).min(0), 1e-11)
    assert_small(a @ vectors - vectors * values, 1e-13 * abs(a).max())
    assert_close(np.linalg.norm(vectors, axis=0), np.ones(len(a)))


def test_a_matrix_without_factors_raises_or_under_jit_is_not_finite():
    singular = rnp.asarray([[1.0, 2.0], [2.0, 4.0]])
    for function in (rnp.linalg.inv, rnp.linalg.cholesky, lambda x: rnp.linalg.solve(x, x[0] + 1)):
        with pytest.raises(np.linalg.LinAlgError, match=r"singular|positive definite"):
            function(singular)
        assert not np.isfinite(jit(function)(singular)).all()
    assert (rnp.linalg.det(singular).item(), *map(float, rnp.linalg.slogdet(singular))) == (0, 0, -np.inf)
    poisoned = singular * np.array([[1, 1], [np.nan, 1]])
    for function in (rnp.linalg.inv, rnp.linalg.det, rnp.linalg.eigvalsh, rnp.linalg.eigvals, rnp.linalg.svdvals):
        assert np.isnan(function(poisoned)).any()
    with pytest.raises(np.linalg.LinAlgError, match=r"inv: the shape \(2, 3\)"):
        rnp.linalg.inv(rnp.ones((2, 3)))


def test_a_matrix_that_is_not_finite_has_no_rank():
    for poison in (np.nan, np.inf):
        a = rnp.asarray([[1.0, 2.0], [poison, 4.0], [0.0, 1.0]])
        for function in (rnp.linalg.matrix_rank, lambda x: rnp.linalg.lstsq(x, rnp.ones(3))[2]):
            with pytest.raises(np.linalg.LinAlgError, match="not finite"):
                function(a)
            assert jit(function)(a) == -1


@pytest.mark.parametrize(
    ("pivots", "expected"),
    [
        ([2.0**100] * 3 + [2.0**-100] * 3 + [-3], -3),
        ([2.0**-100] * 3 + [2.0**100] * 3 + [3j], 3j),
        ([2.0**100] * 6 + [0], 0),
        ([2.0**100] * 6 + [-1], -np.inf),
        ([2.0**-100] * 7, 0),
        ([2.0**127, 1.5, 1, 1, 1, 1, 1], 1.5 * 2.0**127),
        ([10] * 45 + [0.125] * 45, 1.25**45),
    ],
)
def test_a_determinant_overflows_only_if_it_is_too_large(device, pivots, expected):
    a = np.diag(pivots).astype("complex64" if isinstance(expected, complex) else "float32")
    np.testing.assert_allclose(Tensor(a).det().item(), expected, rtol=1e-6)


def test_factorisations_under_transforms(rng):
    a = rnp.asarray(rng.normal(size=(3, 4, 4)))
    assert_small(np.asarray(vmap(rnp.linalg.inv)(a)) - np.linalg.inv(a), 1e-11)
    slope = jit(grad(lambda x: rnp.linalg.slogdet(x).logabsdet))
    for matrix in a:
        assert_small(np.asarray(slope(matrix)) - np.linalg.inv(matrix).T, 1e-11)


@pytest.mark.parametrize("length", [1, 2, 33, 131, 137, 1000, 2 * 1009, 4096, 30_030])
def test_fourier_transforms_of_any_length(device, rng, length):
    for dtype in ["complex64"] + ["complex128"] * (device == "CPU"):
        x = random(rng, (length, 2), dtype)
        expected = np.fft.fft(x.astype(complex), axis=0)
        assert_small(Tensor(x).fft(0).numpy() - expected, 10 * np.finfo(dtype).eps * abs(expected).max())


def test_a_prime_length_takes_n_log_n_work():
    def work(length):
        GlobalCounters.reset()
        Tensor.empty(length, device="NULL").fft().realize()
        return GlobalCounters.global_ops

    assert work(1_000_003) < 400 * work(10_007)
