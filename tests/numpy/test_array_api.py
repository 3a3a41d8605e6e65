"""Every function of the Array API standard, against array-api-strict. ARRAY_API_EXAMPLES sets the examples for each."""

import functools
import inspect
import itertools
import math
import operator
import os

import array_api_strict as strict
import numpy as np
import pytest
import rgtensor.numpy as rnp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.numpy.array_api_cases import ALL, BINARY, CASES, COMPLEX, FLOAT, KINDS, SPECIAL, UNARY, Draws

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
EXAMPLES = int(os.environ.get("ARRAY_API_EXAMPLES", "25"))
inf, nan = math.inf, math.nan


def converted(value, xp, device):
    if isinstance(value, np.dtype):
        return getattr(xp, value.name)
    if isinstance(value, np.ndarray):
        return xp.asarray(value.copy(), device=device if xp is rnp else None)
    return type(value)(converted(item, xp, device) for item in value) if isinstance(value, list | tuple) else value


def run(xp, name, args, kwargs, device="CPU"):
    keywords = {key: converted(value, xp, device) for key, value in kwargs.items()}
    return operator.attrgetter(name)(xp)(*converted(args, xp, device), **keywords)


def as_numpy(array):
    return np.asarray(array) if isinstance(array, rnp.ndarray) else np.from_dlpack(array)


def assert_agree(ours, theirs, ulps, floor=0.0):
    """The same dtype and shape, and values within `ulps` of each element's size, or of `floor`."""
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if ours.dtype.kind not in "fc":
        return np.testing.assert_array_equal(ours, theirs)
    step = ulps * np.finfo(ours.dtype).eps
    size = np.where(np.isfinite(theirs), abs(theirs), 0)
    for own, right in [(ours.real, theirs.real), (ours.imag, theirs.imag)]:
        is_close = (
            abs(own - right)
            <= step * (np.maximum(size, np.nan_to_num(abs(right), posinf=0)) + floor) + np.finfo(ours.dtype).tiny
        )
        np.testing.assert_array_equal(np.where(is_close, right, own), right)


def by_value(values):
    """Eigenvalues come in no order."""
    return np.take_along_axis(values, np.argsort(np.round(values.real + 0.37 * values.imag, 3), -1), -1)


def invariants(name, results):
    """What does not depend on the signs, or the order, that the standard leaves open."""
    if name in ("linalg.eig", "linalg.eigh"):
        values, vectors = results
        return [
            by_value(values),
            vectors * values[..., None, :] @ np.linalg.inv(vectors),
            np.linalg.norm(vectors, axis=-2),
        ]
    if name == "linalg.qr":
        return [results[0] @ results[1], results[0].conj().mT @ results[0], abs(results[1])]
    if name == "linalg.svd":
        u, s, vh = results
        rank = s.shape[-1]
        return [u[..., :rank] * s[..., None, :] @ vh[..., :rank, :], s, u.conj().mT @ u, vh @ vh.conj().mT]
    if name.startswith("empty"):
        return [np.zeros_like(results[0])]
    return (
        [by_value(results[0])]
        if name == "linalg.eigvals"
        else [np.sort(results[0])]
        if name == "unique_values"
        else results
    )


# NumPy, beneath array-api-strict, departs from the standard for these at complex infinities and NaN.
STANDARD_ONLY = {"expm1", "log1p", "reciprocal", "square", "sign"}
SUMS = {
    "sum",
    "prod",
    "mean",
    "std",
    "var",
    "cumulative_sum",
    "cumulative_prod",
    "linspace",
    "logaddexp",
    "matmul",
    "pow",
}


def compare(name, args, kwargs, device="CPU"):
    theirs, ours = run(strict, name, args, kwargs), run(rnp, name, args, kwargs, device)
    if name == "isin" and kwargs["invert"]:
        # array-api-strict 2.6 ignores this argument.
        theirs = ~run(strict, name, args, {})
    if name in ("finfo", "iinfo"):
        fields = ["bits", "min", "max"] + ["eps", "smallest_normal"] * (name == "finfo")
        assert [getattr(ours, field) for field in fields] == [getattr(theirs, field) for field in fields]
        ours, theirs = ours.dtype, theirs.dtype
    if isinstance(ours, np.dtype):
        assert getattr(strict, ours.name) == theirs
    elif name in ("can_cast", "isdtype", "broadcast_shapes"):
        assert ours == theirs
    else:
        assert getattr(ours, "_fields", None) == getattr(theirs, "_fields", None)
        assert isinstance(ours, tuple) == isinstance(theirs, tuple)
        results = [list(map(as_numpy, each if isinstance(each, tuple) else [each])) for each in (ours, theirs)]
        is_sum = "." in name or name in SUMS
        for own, right in zip(*(invariants(name, each) for each in results), strict=True):
            if right.dtype.kind == "c" and name in STANDARD_ONLY | {"pow", "divide"}:
                is_plain = np.isfinite(right) & functools.reduce(operator.and_, (np.isfinite(x) for x in args))
                own, right = np.where(is_plain, own, 0), np.where(is_plain, right, 0)
            floor = np.abs(right[np.isfinite(right)]).max(initial=1) * (is_sum and name != "pow") + (
                name in ("expm1", "log1p") and right.dtype.kind == "c"
            )
            assert_agree(own, right, 200 if is_sum else 8, floor)


def test_every_function_has_a_case_and_the_same_arguments():
    modules = {"": strict, "linalg.": strict.linalg, "fft.": strict.fft}
    functions = {
        prefix + name
        for prefix, module in modules.items()
        for name in module.__all__
        if inspect.isfunction(getattr(module, name))
    }
    standard = {name for name in functions if "strict_flags" not in name} - {"__array_namespace_info__"}
    assert set(CASES) == standard | {"linalg.eig", "linalg.eigvals"}
    for name in CASES:
        ours, theirs = (inspect.signature(operator.attrgetter(name)(xp)).parameters for xp in (rnp, strict))
        assert {
            key for key, each in theirs.items() if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD)
        } <= set(ours), name
    assert rnp.__array_api_version__ == strict.__array_api_version__
    assert (rnp.e, rnp.pi, rnp.inf, rnp.newaxis, math.isnan(rnp.nan)) == (math.e, math.pi, inf, None, True)


@pytest.mark.parametrize("name", CASES)
def test_function(device, name):

    # Each example on WebGPU compiles shaders.
    @settings(
        max_examples=EXAMPLES if device == "CPU" else 1 + EXAMPLES // 25,
        deadline=None,
        derandomize=True,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def check(data):
        compare(name, *CASES[name](Draws(data)), device)

    check()


def names_in(table, dtype):
    return [name for names, dtypes in table.items() if dtype in dtypes for name in names.split()]


EDGES = [*SPECIAL, 3.0, -2.0, 1e-20, -1e30, 30.0]


@pytest.mark.parametrize("dtype", FLOAT, ids=str)
def test_real_special_cases(device, dtype):
    """The standard's cases are all among these points, and fix the signs of zeros."""
    points = np.array(EDGES, dtype)
    calls = [(name, [points]) for name in names_in(UNARY, dtype)]
    calls += [(name, np.meshgrid(points, points)) for name in [*names_in(BINARY, dtype), "multiply", "divide", "pow"]]
    for name, args in calls:
        compare(name, args, {}, device)
        ours, theirs = as_numpy(run(rnp, name, args, {}, device)), as_numpy(run(strict, name, args, {}))
        if name not in ("maximum", "minimum"):
            np.testing.assert_array_equal(np.signbit(ours)[theirs == 0], np.signbit(theirs)[theirs == 0], name)


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
@pytest.mark.parametrize("name", names_in(UNARY, COMPLEX[0]))
def test_complex_special_cases(name, dtype):
    points = np.array(list(itertools.starmap(complex, itertools.product(EDGES, EDGES))), dtype)
    ours, theirs = as_numpy(run(rnp, name, [points], {})), as_numpy(run(strict, name, [points], {}))
    if name in STANDARD_ONLY:
        return compare(name, [points[abs(points) < 100]], {})
    if ours.dtype.kind == "c":
        # Beside a NaN, or an infinite angle, the standard leaves signs open.
        is_open = np.isnan(points) | np.isnan(theirs) | (np.isinf(points.real) & np.isinf(points.imag))
        for part in ("real", "imag"):
            for result in (ours := ours.copy(), theirs := theirs.copy()):
                setattr(result, part, np.where(is_open, abs(getattr(result, part)), getattr(result, part)))
            zeros = getattr(theirs, part) == 0
            np.testing.assert_array_equal(
                points[zeros & (np.signbit(getattr(ours, part)) != np.signbit(getattr(theirs, part)))], []
            )
    assert_agree(ours, theirs, 8)


@pytest.mark.parametrize(
    ("name", "cases"),
    [
        (
            "expm1",
            [
                (0, 0, 0, 0),
                (1, inf, nan, nan),
                (1, nan, nan, nan),
                (inf, 0, inf, 0),
                (-inf, 1, -1, 0),
                (inf, 1, inf, inf),
                (-inf, inf, -1, 0),
                (inf, inf, inf, nan),
                (-inf, nan, -1, 0),
                (inf, nan, inf, nan),
                (nan, 0, nan, 0),
                (nan, 1, nan, nan),
            ],
        ),
        (
            "log1p",
            [
                (-1, 0, -inf, 0),
                (1, inf, inf, math.pi / 2),
                (1, nan, nan, nan),
                (-inf, 1, inf, math.pi),
                (inf, 1, inf, 0),
                (-inf, inf, inf, 0.75 * math.pi),
                (inf, inf, inf, math.pi / 4),
                (inf, nan, inf, nan),
                (nan, inf, inf, nan),
                (nan, 1, nan, nan),
            ],
        ),
        ("sign", [(0, 0, 0, 0), (nan, 1, nan, nan), (1, nan, nan, nan), (3, 4, 0.6, 0.8)]),
    ],
)
def test_complex_special_cases_from_the_standards_text(name, cases):
    """Each case is the argument's two parts, and then the result's."""
    points, expected = np.array(cases).view(complex).T
    assert_agree(np.asarray(getattr(rnp, name)(points)), expected.copy(), 2)


OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift lt le gt ge eq ne"


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_operators(dtype):
    array = np.array([[1, 2], [3, 1]], dtype)
    for name, form, other in itertools.product(OPERATORS.split(), ["", "r", "i"], [array.T, array[0, 1].item()]):
        try:
            theirs = getattr(converted(array, strict, None), f"__{form}{name}__")(converted(other, strict, None))
        except (TypeError, AttributeError, ValueError):
            continue
        x = rnp.asarray(array)
        ours = getattr(x, f"__{form}{name}__")(converted(other, rnp, "CPU"))
        assert (ours is x) == (form == "i")
        assert_agree(as_numpy(ours), as_numpy(theirs), 8)


def test_the_array_object_and_inspection():
    x, info, theirs = rnp.ones((2, 3, 4)), rnp.__array_namespace_info__(), strict.__array_namespace_info__()
    assert {name for name in dir(strict.ones(1)) if not name.startswith("_")} <= set(dir(x))
    assert x.__array_namespace__(api_version="2024.12") is rnp
    assert (x.mT.shape, x.size, x.to_device("NULL").device, x.to_device(x.device) is x) == ((2, 4, 3), 24, "NULL", True)
    assert info.capabilities().keys() == theirs.capabilities().keys()
    assert rnp.ones((1,) * info.capabilities()["max dimensions"]).sum() == 1
    assert info.devices()[0] == info.default_device() == x.device
    assert {
        kind: getattr(strict, dtype.name) for kind, dtype in info.default_dtypes().items()
    } == theirs.default_dtypes()
    assert all(info.dtypes(kind=kind).keys() == theirs.dtypes(kind=kind).keys() for kind in [None, *KINDS])
    with pytest.raises(ValueError, match="1999"):
        x.__array_namespace__(api_version="1999.12")
