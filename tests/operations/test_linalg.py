"""Factorisations and transforms at the sizes, and on the matrices, where simple methods fail."""

import numpy as np
import pytest
import rgtensor.numpy as rnp
from rgtensor import GlobalCounters, Tensor, grad, jit, vmap

from tests.checks import assert_close, finite_differences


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


def matrices(rng):
    tall = rng.normal(size=(12, 7))
    yield from (
        tall,
        tall.T,
        tall * 1e25,
        tall * 1e-25,
        tall[:, :2] @ tall[:2],
        np.zeros((3, 3)),
        np.eye(4),
        np.ones((5, 5)),
    )
    yield from (
        np.array([[0.0, 1], [0, 2]]),
        np.array([[-3.0]]),
        tall[:, :1],
        tall * 10.0 ** -np.arange(7),
        rng.normal(size=(2, 3, 4, 3)),
    )


def test_factors_are_orthogonal_and_multiply_back(device, rng):
    for matrix in matrices(rng):
        scale, rank = max(np.abs(matrix).max(), 1e-30), min(matrix.shape[-2:])
        x = Tensor(matrix, dtype="float32")
        (q, r), (u, s, vh) = ([np.float64(part.numpy()) for part in parts] for parts in (x.qr(), x.svd()))
        for basis in (q, u, vh):
            assert_close(basis @ basis.swapaxes(-1, -2), np.broadcast_to(np.eye(basis.shape[-1]), basis.shape))
        assert_close(q @ np.triu(r) / scale, matrix / scale)
        assert_close(u[..., :rank] * s[..., None, :] @ vh[..., :rank, :] / scale, matrix / scale)
        assert_close(s / scale, np.linalg.svd(matrix, compute_uv=False) / scale)
        assert [part.shape for part in x.svd(False)] == [part.shape for part in np.linalg.svd(matrix, False)]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-11)])
def test_large_factorisations(rng, dtype, tolerance):
    matrix = rng.normal(size=(256, 256))
    u, s, vh = Tensor(matrix, dtype=dtype).svd()
    assert_close(s, np.linalg.svd(matrix, compute_uv=False), tolerance)
    assert_close(u * s @ vh, matrix, tolerance)
    assert_close(Tensor(matrix, dtype=dtype).qr()[1], np.linalg.qr(matrix)[1], 10 * tolerance)


def test_the_spare_columns_have_the_gradient_of_their_span(rng):
    matrix, weights = rng.normal(size=(5, 2)), rng.normal(size=(5, 5))
    for ours, theirs in [(Tensor.qr, lambda x: np.linalg.qr(x, "complete")), (Tensor.svd, np.linalg.svd)]:

        def loss(basis):
            return (basis[:, 2:] @ basis[:, 2:].T * weights).sum()

        x = Tensor(matrix)
        assert_close(
            loss(ours(x)[0]).gradient(x)[0], finite_differences(lambda x, f=theirs: loss(f(x)[0]), [matrix], 0)
        )


def _hard_matrices(size):
    rng, steps = np.random.default_rng(size), np.arange(size)
    dense, turn = rng.normal(size=(size, size)), np.linalg.qr(rng.normal(size=(size, size)))[0]
    beside = np.eye(size, k=1) + np.eye(size, k=-1)
    yield from (dense, dense + 1j * dense.T[::-1], np.zeros((size, size)), np.ones((size, size)), turn, beside)
    yield from (dense[:, :2] @ dense[:2][: min(size, 2)], 1 / (1 + steps + steps[:, None]), np.eye(size, k=1))
    yield from (np.diag(abs(steps - size // 2)) + beside, np.eye(size) + 1e-9 * dense, dense * 0.01**steps)
    yield from (dense * (rng.random((size, size)) < 0.05), np.diag(10.0 ** -(3 * steps)), turn * (steps % 3) @ turn.T)


@pytest.mark.parametrize("size", [1, 2, 3, 7, 21, 60, 101])
def test_values_alone_match_lapacks_on_hard_matrices(size):
    for matrix in _hard_matrices(size):
        hermitian, wide = matrix + matrix.T.conj(), matrix[: (2 * size + 2) // 3]
        for name, given in [("svdvals", matrix), ("svdvals", wide), ("eigvalsh", hermitian)]:
            ours, theirs = (np.asarray(getattr(xp.linalg, name)(given)) for xp in (rnp, np))
            np.testing.assert_allclose(ours, theirs, 0, 2e-14 * abs(theirs).max(), equal_nan=False)
