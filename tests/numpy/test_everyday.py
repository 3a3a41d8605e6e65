"""The everyday NumPy beyond the standard. Each expression runs on both libraries."""

import copy
import operator
import pickle
import re

import einops.array_api
import numpy as np
import pytest
import rgtensor.numpy as rnp
from rgtensor.numpy.absent import ABSENT

from benches.numpy.programs import PROGRAMS
from benches.numpy.programs.running import LIBRARIES, answer
from tests.checks import assert_same
from tests.processes import run_python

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
np.linspace(start=0, stop=1, num=3), np.arange(start=1, stop=4), np.arange(stop=2), np.sum(a=a), np.repeat(a=v, repeats=2)
np.ndarray((2, 3), np.int32).dtype, np.ndarray(shape=2).shape, np.zeros_like(a, order="C"), a.astype("f4", order="C")
np.add.accumulate(i, dtype=float), np.nansum(n, 0, float), np.linalg.pinv(a @ a.T, hermitian=True), a.conj() is a
[np.quantile(i, [0, 0.05, 0.1, 0.25, 0.62, 1], method=how) for how in ("inverted_cdf", "averaged_inverted_cdf", "hazen")]
[np.nanquantile(a, [0, 0.3, 0.5, 1], 1, method=how) for how in ("closest_observation", "interpolated_inverted_cdf")]
[np.percentile(a, [1, 40, 99], method=how) for how in ("weibull", "median_unbiased", "normal_unbiased")]
a.sum(0), a.mean(), a.std(1, ddof=1), a.var(), a.max(1), a.min(), a.prod(), a.argmax(), a.argmin(0), i.mean(), i.sum()
a.cumsum(), i[:5].cumprod(), (a > 0).all(0), (a > 0).any(), a.argsort(0), a.clip(0, 1), a.round(2), (i * 7).round(-1)
a.T, c.transpose(1, 0, 2), c.mT, c.swapaxes(0, 2), a.ravel(), a.flatten("F"), a.reshape(2, -1, order="F"), a.astype(int)
a.dot(v), a.trace(), a.diagonal(1), a.repeat(2, 0), a.take([1, 7]), c[:1].squeeze(), i.nonzero(), z.conj(), z.real, z.imag
a.item(7), a.item(1, 2), a.nbytes, a.itemsize, len(a), a.tolist(), a.tobytes(), 3 in i, i.view(np.uint8), divmod(i, 3)
np.sum(a, where=a > 0, initial=1), np.max(a, 1, where=a < 0, initial=-9), np.mean(a, 0, where=a > -1), np.ptp(a, 0)
np.nansum(n, 1), np.nanmean(n, 0), np.nanmax(n, 1), np.nanmin(n), np.nanstd(n[:2], 1), np.nan_to_num(n), np.fmax(n, 2)
[np.nanvar(n, 1, ddof=ddof) for ddof in range(1, 6)], np.nanstd(n, 0, None, None, 3), np.nanvar(n, correction=99)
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
np.r_[1:3, 0, v, 0:1:3j], np.r_["1,2", v, v], np.c_[v, v], np.c_[a, a[:, 0]], np.r_[i[:2], 1], np.mgrid[:2, 0:1:3j], np.ogrid[1:3, :2], np.mgrid[1:2:0.5]
np.indices((2, 3)), np.indices((2, 3), sparse=True), np.fromfunction(lambda p, q: p - q, (2, 3)), a[np.ix_([0, 2], v > 0)], a[np.s_[1:, ::2]]
np.unravel_index(i, (2, 4)), np.unravel_index(a.argmax(), a.shape), np.unravel_index(5, (2, 3), "F"), np.ravel_multi_index((i, i), (3, 4), "wrap")
np.triu_indices(3, 1), np.tril_indices(2, 0, 4), np.triu_indices_from(a), np.tril_indices_from(a, -1), np.diag_indices(2, 3), np.mask_indices(3, np.triu)
np.delete(a, 1, 0), np.delete(a, [0, -1], 1), np.delete(v, v > 0), np.delete(a, slice(1, None, 2)), np.delete(v, []), np.diag_indices_from(a[:, :4])
np.insert(v, 1, 9), np.insert(a, 2, v, 0), np.insert(a, 1, [1, 2, 3, 4], 1), np.insert(a, [1], [[1], [2], [3], [4]], 1), np.insert(v, [3, 0, 3, -1], [1, 2, 3, 4])
np.gradient(v), np.gradient(a, 2), np.gradient(a, v.cumsum(), axis=1, edge_order=2), np.gradient(i, edge_order=2), np.gradient(c, 1, 2, axis=(0, 2))
np.trapezoid(v), np.trapezoid(a, v), np.trapezoid(a, a, axis=0), np.trapezoid(i, dx=2), np.ediff1d(a, 1.0, [2.0]), np.unwrap(9 * a), np.unwrap(i, period=4)
[window(size) for window in (np.bartlett, np.blackman, np.hamming, np.hanning) for size in (0, 1, 6)], np.kaiser(7, 5), np.i0(20 * v), np.sinc(i / 4)
np.polyfit(v, v**3, 2), np.polyfit(v, a.T, 1, w=v + 3), np.polyfit(v, v**3, 1, cov=True), np.polyfit(v, v**3, 1, full=True), np.vander(v, 3), np.vander(i[:3], increasing=True)
np.polyadd(v, i[:2]), np.polysub(i[:2], v), np.polymul(v, v), np.polydiv(v, [2, 1]), np.polyder(v, 2), np.polyint(v, 2, [1, 2]), np.poly([1, 2j, -2j]), np.sort(np.roots([0, 1, -3, 2, 0]))
(np.poly1d(v) ** 2 - 2 * np.poly1d([1, 2], True)).deriv()(a), np.poly1d(v)(np.poly1d([1, 1])).c, np.poly1d(v)[1], np.poly1d(i[:3]).order, str(np.poly1d([1, 0, 2]))
np.vectorize(lambda p, q: p if p > q else 0.0)(a, v), np.vectorize(divmod, "ff")(i, 3), np.vectorize(np.dot, signature="(n),(n)->()")(a, v), np.vectorize(lambda p, q: p * len(q), excluded=["q"])(v, q="ab")
np.apply_along_axis(np.sort, 0, a), np.apply_along_axis(np.diag, 1, c), np.apply_over_axes(np.sum, c, [0, 2]), np.piecewise(v, [v < 0], [abs, 2]), list(np.ndenumerate(a[:2, :1]))
np.unique(i.reshape(15, 2) // 3, True, True, True, 0), np.unique(a > 0, axis=1), np.union1d(i, v), np.intersect1d(i, [1, 9, 3], return_indices=True), np.setdiff1d(i, [2]), np.setxor1d(i, [1, 9])
np.lexsort((i[::-1], i // 3)), np.sort_complex(v), np.select([a < 0, a > 1], [a, 2 * a], 7), np.choose(i[:5] % 2, [v, 3]), np.compress([0, 1, 1], a, 0), np.extract(a > 0, a), np.take(v, i, mode="wrap")
np.block([[a, a], [v, v]]), np.dstack([a, a]), np.atleast_3d(v, a), np.atleast_1d(1, v), np.hsplit(a, [2]), np.vsplit(a, 2), np.dsplit(c, 3), np.resize(v, (2, 4)), np.trim_zeros(np.r_[0, v, 0])
np.fliplr(a), np.flipud(a), [np.rot90(c, k, (2, 1)) for k in range(4)], np.rollaxis(c, 2), np.diagflat(v[:2], 1), np.tri(2, 3, 1), np.geomspace(1, 8, 4), np.geomspace(-1, -9, 2, False), np.eye(3, k=-1)
[np.pad(x, (2, 1), mode) for x in (a, i) for mode in ("maximum", "minimum", "mean", "median")], np.pad(a, 2, "linear_ramp", end_values=(1, 2)), np.repeat(v, i[:5]), np.linspace(v, 1, 2, axis=1)
a.flat[7], a.T.flat[3:9], list(a.T.flat), a.flat[[1, 2]], a.strides, a.T.strides, a[::2].flags.c_contiguous, a.T.flags["F"], np.isfortran(np.asfortranarray(a)), np.shares_memory(a, a[1]), np.may_share_memory(a, v)
np.lib.stride_tricks.sliding_window_view(a, (2, 3)), np.lib.stride_tricks.sliding_window_view(c, 2, 1), np.lib.stride_tricks.as_strided(a[1:], (2, 3), (8, 16)), np.emath.sqrt(v), np.emath.log(i + 1), np.emath.power(v, 0.5)
np.nanargmax(n[0]), np.nanargmin(n, 0), np.nancumsum(n, 1), np.nancumprod(n[:2]), np.nanmedian(n[:2], 1), np.nanpercentile(n[:2], [30, 50]), [np.quantile(i, [0.2, 0.51], method=how) for how in ("lower", "higher", "nearest", "midpoint")]
np.histogram2d(a[0], v, (2, 3)), np.histogramdd(a.T[:, :2], 2, density=True), [np.histogram_bin_edges(a, rule) for rule in ("auto", "fd", "rice", "scott", "sqrt", "sturges")], np.average(a, 0, returned=True), np.cov(a, fweights=i[:5] + 1, aweights=abs(v))
np.gcd(i, 4), np.lcm(i, -6), np.bitwise_count(i - 3), np.heaviside(n - 2, 0.5), np.float_power(i, 2), np.logaddexp2(a, v), np.ldexp(v, i[:5]), np.frexp(a), np.modf(n), np.divmod(i, 4), np.spacing(c), np.fix(3 * v)
np.isposinf(n), np.isneginf(-n), np.isreal(z), np.iscomplex(v), np.real_if_close(v + 0j), np.isscalar(a.sum()), np.isscalar(a), np.array_equiv(v, [v, v]), np.packbits(i > 3), np.unpackbits(i.astype(np.uint8)[None], 1, 9, "little")
np.subtract.reduce(a), np.bitwise_or.reduce(i), np.logaddexp.accumulate(a, 1), np.add.reduceat(i, [0, 4, 2, 9]), np.maximum.reduceat(a, [1, 3], 1), np.logical_xor.reduce(a > 0, None), np.add(v, 0.5, out=i[:5] * 1, casting="unsafe")
[np.correlate(p, q, mode) for p, q in [(v, z), (z[:2], v)] for mode in ("full", "same", "valid")], np.matvec(a, v), np.vecmat(z, a), np.einsum(a, [0, 1], v, [1]), np.einsum(a, [..., 1], [1, ...]), np.inner(c, c[0])
np.linalg.cond(a), np.linalg.cond(a[:, :4], 1), np.linalg.multi_dot([v, a.T, a, a.T]), np.linalg.tensorinv(a[:, :4].reshape(4, 2, 2), 1), np.linalg.tensorsolve(a[:, :4].reshape(2, 2, 4), a[:2, :2]), np.linalg.qr(a.T, "r")
np.fromiter(range(3), float), np.frombuffer(v.tobytes()), np.array2string(a, precision=2), np.zeros(2, "f4"), np.ones(2, np.intc), np.arange(3).astype("complex128"), np.dtype(np.double), np.full(2, np.euler_gamma)
np.take(v, [True, False, True, True, False]), np.take(v, True), np.take(v, []), np.take(np.arange(300), np.int8([-3]), mode="wrap")
np.select([v > 0, v < 0], [v.astype("f4"), 2.0]), np.choose(i[:5] % 3, [1, v.astype("f4"), 2]), np.choose([True, False], [1, 2])
np.hypot.reduce([-3.0]), np.gcd.reduce([-4]), np.logspace(0, 2, 3, base=np.array([2, 3, 4])), np.logspace([0, 1], 2, 3, base=[2, 3])
np.polysub([3], np.array([1], "u1")), np.average(i.astype("i1"), weights=i.astype("f2")), np.isin(np.array([2**53 + 1], "u8"), [2**53, 2**53 + 1])
""".strip().splitlines()  # noqa: E501


def assert_alike(ours, theirs):
    if isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs):
            assert_alike(*pair)
    elif isinstance(ours, rnp.ndarray | np.generic):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        tolerance = 100 * np.finfo(ours.dtype).eps if ours.dtype.kind in "fc" else 0
        np.testing.assert_allclose(np.asarray(ours), theirs, tolerance, tolerance)
    else:
        assert ours == theirs


@pytest.mark.parametrize("line", EXPRESSIONS, ids=lambda line: line[:30])
def test_expressions_give_numpys_results(line):
    # A composed function makes its plan on its second call, and replays it on the third.
    for _ in range(3):
        ours, theirs = (eval(line, {"np": xp, **{name: xp.array(x) for name, x in DATA.items()}}) for xp in (rnp, np))
        assert_alike(ours, theirs)


def edits(np):
    arrays = [np.arange(12.0).reshape(3, 4) for _ in range(10)]
    np.put(arrays[0].T, [1, -1, 2], [7, 8])
    np.place(arrays[1], arrays[1] > 6, [1, 2])
    np.putmask(arrays[2], arrays[2] > 6, [1, 2, 3])
    np.put_along_axis(arrays[3], arrays[3].argmax(1)[:, None], -1, 1)
    np.copyto(arrays[4], 5, where=[True, False, True, False])
    np.fill_diagonal(arrays[5], [8, 9])
    arrays[6].flat[::5] = -1
    arrays[7].shape = (2, 6)
    np.subtract.at(arrays[8], ([0, 0], [1, 1]), 3)
    np.negative.at(arrays[9], [0, 0, 1])
    z, short = np.zeros(2, complex), np.arange(3)
    z.real, z.imag = 1, [2, np.inf]
    short.resize(5, refcheck=False)
    return [*arrays, z, short]


def edits_with_unusual_values(np):
    arrays = [np.array([2, 4, 6], np.uint8) for _ in range(7)]
    np.multiply.at(arrays[0], [0, 1], 1.5)
    np.subtract.at(arrays[1], [0, 0], np.array([0.5, -1.5]))
    np.maximum.at(arrays[2], [0, 1], np.array([-1, 9]))
    np.put(arrays[3], [True, False, False], 9)
    np.put(arrays[4], [1], [])
    np.put(arrays[5], [], 9)
    np.putmask(arrays[6], arrays[6] > 2, [])
    return arrays


@pytest.mark.parametrize("edit", [edits, edits_with_unusual_values])
def test_edits_in_place_are_numpys(edit):
    assert_alike(edit(rnp), edit(np))


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("np.take_along_axis(np.ones(2), np.ones(2, bool), 0)", IndexError),
        ("np.choose([0.5], [1, 2])", TypeError),
        ("np.place(np.ones(2), [True, False], [])", ValueError),
        ("np.pad([1], 1, end_values=3)", ValueError),
        ("np.trim_zeros([0, 1], 'x')", ValueError),
        ("np.digitize([1], [0, 2, 1])", ValueError),
    ],
)
def test_arguments_that_numpy_refuses_are_refused(line, error):
    for xp in (np, rnp):
        with pytest.raises(error):
            eval(line, {"np": xp})


def test_numpys_namespace_is_here_or_has_a_reason():
    names = [name for name in dir(np) if name[0] != "_"]
    missing = {name for name in names if not hasattr(rnp, name)}
    assert missing == set(ABSENT) & set(names)
    assert len(missing) <= len(names) / 10
    for name in missing:
        with pytest.raises(AttributeError, match=re.escape(ABSENT[name])):
            getattr(rnp, name)
    for module in ("linalg", "fft", "emath", "lib.stride_tricks"):
        ours, theirs = (operator.attrgetter(module)(xp) for xp in (rnp, np))
        assert {name for name in dir(theirs) if name[0] != "_"} - set(dir(ours)) <= {"test"}


def test_files_come_back_as_arrays(tmp_path):
    x = rnp.arange(6.0).reshape(2, 3).T
    rnp.save(tmp_path / "a.npy", x)
    rnp.savez_compressed(tmp_path / "a.npz", x=x, names=["p", "q"])
    rnp.savetxt(tmp_path / "a.txt", x, delimiter=",")
    x.tofile(tmp_path / "a.bin")
    with rnp.load(tmp_path / "a.npz") as archive:
        loaded = [archive["x"], rnp.load(tmp_path / "a.npy"), rnp.fromfile(tmp_path / "a.bin").reshape(3, 2)]
        assert archive["names"].tolist() == ["p", "q"]
    loaded += [read(tmp_path / "a.txt", delimiter=",") for read in (rnp.loadtxt, rnp.genfromtxt)]
    assert all(type(each) is rnp.ndarray for each in loaded)
    assert_alike(loaded, [np.arange(6.0).reshape(2, 3).T] * 5)


def test_a_request_to_trap_invalid_values_is_not_passed_over_in_silence():
    with rnp.errstate(all="ignore"), rnp.printoptions(precision=1):
        assert str(1 / rnp.arange(3)) == "[inf 1.  0.5]"
    with pytest.warns(RuntimeWarning, match="'raise'"), rnp.errstate(divide="raise"):
        pass


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_whole_program_gives_numpys_answer(name):
    ours, theirs = (answer(library, name) * 1.0 for library in LIBRARIES)
    assert np.linalg.norm(ours - theirs) <= 1e-7 * np.linalg.norm(theirs)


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
        (lambda x: rnp.zeros(2, order="Z"), "order"),
        (lambda x: rnp.sin(x, casting="no"), "casting"),
        (lambda x: rnp.sin(x, where=x > 0), "where"),
        (lambda x: rnp.sin(x, out=np.zeros(3)), "out"),
        (lambda x: rnp.pad(x, 1, "mode"), "mode"),
        (lambda x: rnp.histogram(x, "stone"), "stone"),
        (lambda x: rnp.quantile(x, 0.5, method="mode"), "method"),
        (lambda x: rnp.unique(x, axis=1), "axis"),
        (lambda x: rnp.sin.reduce(x), "sin.reduce"),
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
    run_python("-c", PCA, SCIPY_ARRAY_API="1")


def test_a_histogram_adds_its_weights_in_float64():
    weights = np.array([2**24, *[1] * 100], np.float32)
    assert_same(rnp.histogram(rnp.zeros(101), 1, weights=weights)[0].tensor, np.float32([2**24 + 100]))


def test_the_median_of_nothing_is_nan():
    assert_same(rnp.median(rnp.zeros((0, 2)), 0).tensor, [np.nan, np.nan])
