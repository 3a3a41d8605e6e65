"""The everyday NumPy beyond the standard. Each expression runs on both libraries."""

import copy
import os
import pickle
import subprocess
import sys

import einops.array_api
import heat
import numpy as np
import pytest
import rgtensor.numpy as rnp
from rgtensor import GlobalCounters, _native, grad, jit

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
_rng = np.random.default_rng(0)
DATA = {
    "a": _rng.normal(size=(4, 5)),
    "c": _rng.normal(size=(2, 5, 3)).astype(np.float32),
    "v": _rng.normal(size=5),
    "i": _rng.integers(7, size=30, dtype=np.int32),
    "n": np.array([[1, np.nan, 3], [np.nan] * 3, [np.inf, 2, 2]]),
    "z": _rng.normal(size=4) + 1j * _rng.normal(size=4),
}

EXPRESSIONS = """
a.sum(0), a.mean(), a.std(1, ddof=1), a.var(), a.max(1), a.min(), a.prod(), a.argmax(), a.argmin(0), i.mean(), i.sum()
a.cumsum(), i[:5].cumprod(), (a > 0).all(0), (a > 0).any(), a.argsort(0), a.clip(0, 1), a.round(2), (i * 7).round(-1)
a.T, c.transpose(1, 0, 2), c.mT, c.swapaxes(0, 2), a.ravel(), a.flatten("F"), a.reshape(2, -1, order="F"), a.astype(int)
a.dot(v), a.trace(), a.diagonal(1), a.repeat(2, 0), a.take([1, 7]), c[:1].squeeze(), i.nonzero(), z.conj(), z.real, z.imag
a.item(7), a.item(1, 2), a.nbytes, a.itemsize, len(a), a.tolist(), a.tobytes(), 3 in i, i.view(np.uint8), divmod(i, 3)
np.sum(a, where=a > 0, initial=1), np.max(a, 1, where=a < 0, initial=-9), np.mean(a, 0, where=a > -1), np.ptp(a, 0)
np.nansum(n, 1), np.nanmean(n, 0), np.nanmax(n, 1), np.nanmin(n), np.nanstd(n[:2], 1), np.nan_to_num(n), np.fmax(n, 2)
np.concatenate([a, a * 2], 1), np.vstack([a, v]), np.hstack([v, i]), np.column_stack([v, v]), np.append(a, 1)
np.split(i, 3), np.array_split(i, 4), np.split(a, [1, 4], 1), np.atleast_2d(v), np.tile(v, 2), np.array([v, v * 2])
np.array([a.sum(), 1]), np.array([[i[0], 2], [3, i[1]]]), np.array(3, ndmin=2), np.full((2, 5), v), np.zeros_like(a, shape=3)
np.dot(a, c), np.dot(2, v), np.inner(a, a), np.outer(v, i), np.vdot(z, z), np.kron(a, v), np.polyval(v, a), np.dot(i > 3, i > 3)
np.einsum("ij,bjk->bik", a, c), np.einsum("ii", a[:, :4]), np.einsum("i,i", i, i), np.einsum("...j->...", c, optimize=True)
[np.convolve(i, v[:size], mode) for mode in ("full", "same", "valid") for size in (4, 5)], np.convolve(v, i)
[np.pad(a, ((1, 9), (6, 0)), mode) for mode in ("constant", "edge", "wrap", "reflect", "symmetric")], np.pad(i, 2)
np.pad(a, (1, 2), constant_values=((1, 2), (3, 4))), np.pad(v[:1], 3, "reflect"), np.pad(i > 3, 1, constant_values=True)
np.bincount(i), np.bincount(i, i * 0.5, 9), np.bincount(i[:0], minlength=2), np.digitize(a, [-1, 0, 1]), np.digitize(i, [5, 3], True)
np.histogram(a), np.histogram(i, 6), np.histogram(a, [-1, 0, 2], density=True), np.histogram(a, 3, (0, 1), weights=a)
np.histogram(i * 0, 2), np.histogram(c, 4), np.histogram(n, 2, (1, 3)), np.histogram(i[:0])
np.interp(a, np.sort(v), v), np.interp(n, [1, 2, 3], [5, 3, 9], -1, -2), np.interp(2, [2], [7]), np.interp(i, v, z[[0, 1, 2, 3, 0]], period=3)
np.median(a), np.median(i), np.median(n, 1), np.quantile(c.astype(float), [0.1, 1], (0, 2), keepdims=True), np.percentile(c, 30, 1)
np.average(a, 1, v), np.average(i), np.cov(a), np.cov(v), np.cov(a, rowvar=False, bias=True), np.corrcoef(a, v)
np.array_equal(a, a), np.array_equal(a, v), np.array_equal(n, n), np.array_equal(n, n, equal_nan=True), np.allclose(a, a + 1e-9)
np.isclose(n, 2), np.allclose(a, 0), np.unique(n), np.unique(i, True, True, True), np.isin(a, a[1:] * 1), np.isin(i, i + 3), np.sort(z)
np.where(a > 0, 1, 0), np.where(c > 0, c, 0.5), np.where(i > 3), np.argwhere(a > 1), np.flatnonzero(i), np.searchsorted(np.sort(i), 3)
np.diag(v, -1), np.diag(a, 1), np.identity(2), np.tril(v), np.logspace(0, 2, 3), np.linspace(v, 1, 3, retstep=True), np.linspace(-2, 1, 5, dtype=int)
np.meshgrid(v, i, sparse=True), np.arange(3, dtype=np.uint8), np.diff(i > 3), np.diff(v, prepend=0), np.roll(a, 1, (0, 1))
np.add.reduce(a), np.maximum.accumulate(a, 1), np.multiply.outer(v, i), np.add(i, 1, dtype=float), np.add(a, 1, out=a * 0, where=a > 0)
np.cbrt(n - 2), np.cbrt(27), np.angle(z), np.rint(z * 3), np.degrees(i), np.fmod(i, -4), np.arctan2(i, 2), np.clip(i, a_min=1, a_max=2**40)
i + 0.5, c * 2.0, c * np.float64(2), i.astype(np.int8) * np.uint8(2), (i > 3) + (i > 2), (i > 3) * 2, i / 2, 2**i, v + [1, 2, 3, 4, 5]
i.astype(np.int64) - 3 < i.astype(np.uint64), np.sin(i.astype(np.int8)), i.astype(np.float16).mean(), np.logical_and(a, 2), np.power(n - np.inf, 0.5)
np.linalg.norm(a), np.linalg.norm(c, 1, (2, 0), True), np.linalg.norm(v, 3), np.linalg.lstsq(a.T, v), np.linalg.lstsq(a, a), np.linalg.matrix_rank(a)
np.fft.fft2(a), np.fft.irfft2(np.fft.rfft2(a), a.shape), np.fft.fft(i), np.linalg.inv(a[:, :4]), np.linalg.matrix_power(i[:4].reshape(2, 2), 3)
repr(a), str(c), repr(a.max()), str(i[0]), f"{a.mean():.3f} {i[0]:4d} {v}", repr(np.asarray(2.0)), repr(i[:0]), round(a.sum()), hash(i[0])
float(a[0, 0]), int(i[1]), bool(i[:1]), complex(z[0]), list(range(9))[i[0]], [row.sum() for row in a], np.zeros(i[:2]).shape
""".strip().splitlines()  # noqa: E501


def assert_alike(ours, theirs):
    if isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs):
            assert_alike(*pair)
    elif isinstance(ours, rnp.ndarray):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        tolerance = 100 * np.finfo(ours.dtype).eps if ours.dtype.kind in "fc" else 0
        np.testing.assert_allclose(np.asarray(ours), theirs, tolerance, tolerance)
    else:
        assert ours == theirs


@pytest.mark.parametrize("line", EXPRESSIONS, ids=lambda line: line[:30])
def test_expressions_give_numpys_results(line):
    ours, theirs = (eval(line, {"np": xp, **{name: xp.array(x) for name, x in DATA.items()}}) for xp in (rnp, np))
    assert_alike(ours, theirs)


def writes(np):
    x = np.arange(12.0).reshape(3, 4)
    total = best = x.sum()
    total += 1
    views = [x.T, x.ravel(), np.flip(x), np.squeeze(x[None]), np.split(x, 3)[1], np.moveaxis(x, 0, 1), x.real]
    copies = [x.flatten(), x.astype(float), np.take(x, 1, 0), np.roll(x, 0), np.tile(x, 1), np.concatenate([x]), +x]
    copies += [np.pad(x, 0), np.repeat(x, 1, 0), copy.copy(x), x.round(), np.clip(x, None, None), x.sum(())]
    x *= 2
    np.add.at(x, ([0, 0], [1, 1]), 5)
    np.sqrt(x[2], out=x[2])
    x[1, ::-1].sort()
    copies[0].fill(-1)
    return [x, total, best, *views, *copies]


def test_views_copies_and_scalars_take_writes_as_in_numpy():
    assert_alike(writes(rnp), writes(np))


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda x: rnp.asarray(["a"]), "U1"),
        (lambda x: rnp.asarray([None]), "object"),
        (lambda x: rnp.zeros(2, "datetime64[s]"), "datetime64"),
        (lambda x: rnp.asarray(np.zeros(2, "i4,f4")), "f0"),
        (lambda x: rnp.asarray(np.ma.array([1])), "mask"),
        (lambda x: x.astype(str), "U0"),
        (lambda x: rnp.zeros(2, order="F"), "order"),
        (lambda x: rnp.sin(x, casting="no"), "casting"),
        (lambda x: rnp.sin(x, where=x > 0), "where"),
        (lambda x: rnp.sin(x, out=np.zeros(3)), "out"),
        (lambda x: rnp.pad(x, 1, "median"), "median"),
        (lambda x: rnp.histogram(x, "auto"), "auto"),
        (lambda x: rnp.quantile(x, 0.5, method="lower"), "method"),
        (lambda x: rnp.unique(x, axis=0), "axis"),
        (lambda x: rnp.subtract.reduce(x), "subtract.reduce"),
        (lambda x: x.sum(1), "axis 1"),
        (lambda x: float(x), "shape"),
        (lambda x: x.astype(int).__iadd__(0.5), "float64"),
        (lambda x: x.astype("int8") + 300, "300"),
        (lambda x: (x * 1j).imag.fill(1), "read-only"),
        (lambda x: x.__setitem__(..., x * 1j), "complex"),
        (lambda x: rnp.bincount(x.astype(int) - 5), "negative"),
        (lambda x: rnp.reshape(rnp.ones((2, 3)).T, 6, copy=False), "copy"),
    ],
)
def test_what_is_not_supported_is_named(call, named):
    with pytest.raises((TypeError, ValueError, NotImplementedError, OverflowError), match=named):
        call(rnp.arange(3.0))


def test_expressions_fuse_differentiate_and_jit():
    def energy(x):
        return rnp.sum(rnp.diff(x) ** 2) + rnp.interp(x, [0, 9], [0, 18]).sum() + abs(rnp.fft.fft(x)[0])

    x = rnp.asarray([1.0, 2.0, 4.0])
    assert_alike(jit(grad(energy))(x), np.array([-2, -2, 4]) + 3.0)
    GlobalCounters.reset()
    assert rnp.sum(rnp.sqrt(x * x) + 1) == 10
    assert GlobalCounters.kernel_count == 1


def assigned(x):
    x[1:-1] = (x[:-2] + x[2:]) / 2
    return x


def incremented(x):
    x += 1
    return x


@pytest.mark.parametrize(
    "step", [lambda x: x + 0.1 * (rnp.roll(x, 1) - x), assigned, incremented, lambda x: x + np.ones(300)]
)
def test_pending_work_stays_bounded(step):
    x, sizes = rnp.arange(300.0), []
    for _ in range(1500):
        x = step(x)
        sizes.append(_native.counters()[-2:])
    early, late = np.max(sizes[:300], 0), np.max(sizes[300:], 0)
    assert (late <= early + np.array([20_000, 20])).all()


def test_heat_gives_numpys_result_and_a_picture(tmp_path):
    plates = [heat.hot_plate(xp, 300) for xp in (rnp, np)]
    for plate in plates:
        heat.diffuse(plate, 50)
    np.testing.assert_allclose(*plates, atol=1e-12)
    subprocess.run([sys.executable, heat.__file__, "--size=64", f"--picture={tmp_path}/a.png"], check=True)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_pickles_and_copies_are_independent():
    x = rnp.arange(6).reshape(2, 3).T + 1
    others = [pickle.loads(pickle.dumps(x)), copy.deepcopy([x])[0], copy.copy(x)]
    x[0] = 0
    assert_alike(others, [np.arange(6).reshape(2, 3).T + 1] * 3)


def test_einops():
    c = DATA["c"]
    x = rnp.asarray(c)
    assert_alike(einops.array_api.rearrange(x, "a b c -> c (b a)"), c.T.reshape(3, 10))
    assert_alike(einops.array_api.reduce(x, "a b c -> b", "mean"), c.mean((0, 2)))
    assert_alike(einops.array_api.repeat([x, x], "n a b c -> n a b (c 2)"), np.stack([c, c]).repeat(2, -1))
    packed, shapes = einops.array_api.pack([x, x[:, 0]], "a * c")
    assert_alike(einops.array_api.unpack(packed, shapes, "a * c"), [c, c[:, 0]])


@pytest.mark.parametrize("kth", [0, -1, 777, [5, 1500], list(range(0, 2000, 100))])
@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_a_partition_has_nothing_greater_before_its_places_and_nothing_less_after(rng, dtype, kth):
    array = rng.normal(size=(2001, 3)).round(1).astype(dtype)
    array[::9, 0] = np.nan if dtype == "float32" else 1
    ours, ordered = np.asarray(rnp.partition(array, kth, 0)), np.sort(array, 0)
    np.testing.assert_array_equal(np.take_along_axis(array, np.asarray(rnp.argpartition(array, kth, 0)), 0), ours)
    for at in np.ravel(kth):
        np.testing.assert_array_equal(ours[at], ordered[at])
        np.testing.assert_array_equal(np.sort(ours[:at], 0), ordered[:at])
    np.testing.assert_array_equal(np.sort(ours, 0), ordered)
    with pytest.raises(ValueError, match="kth 2001 is out of bounds"):
        rnp.partition(array, 2001, 0)


PCA = """
import numpy as np, sklearn, rgtensor.numpy as rnp
from sklearn.decomposition import PCA
data = np.random.default_rng(0).normal(size=(200, 12)) * np.arange(1, 13)
for options in [{"svd_solver": "full", "whiten": True}, {"svd_solver": "covariance_eigh"},
                {"svd_solver": "randomized", "power_iteration_normalizer": "QR", "random_state": 0}]:
    theirs = PCA(4, **options).fit(data)
    with sklearn.config_context(array_api_dispatch=True):
        ours = PCA(4, **options).fit(rnp.asarray(data))
        reduced, score = ours.transform(rnp.asarray(data)), ours.score(rnp.asarray(data))
    assert isinstance(reduced, rnp.ndarray) and isinstance(ours.components_, rnp.ndarray)
    np.testing.assert_allclose(reduced, theirs.transform(data), atol=1e-9)
    np.testing.assert_allclose(score, theirs.score(data))
"""


def test_scikit_learns_pca():
    # SciPy reads this when it is imported.
    run = subprocess.run(
        [sys.executable, "-c", PCA], env={**os.environ, "SCIPY_ARRAY_API": "1"}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
