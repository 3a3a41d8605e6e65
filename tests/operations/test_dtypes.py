"""Every dtype on every device, at the values where implementations go wrong."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest
from rgtensor import Tensor, dtypes
from rgtensor.dtype import to_numpy_dtype

from tests.checks import assert_close, assert_same

inf, nan = math.inf, math.nan
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def each(*group):
    return pytest.mark.parametrize("dtype", group, ids=lambda dtype: dtype.name)


def edge_values(dtype):
    if dtype is dtypes.bool:
        return np.array([False, True])
    if dtypes.is_int(dtype):
        values = [
            0,
            1,
            2,
            3,
            7,
            8,
            31,
            32,
            63,
            64,
            100,
            -1,
            -2,
            -7,
            dtype.min,
            dtype.min + 1,
            dtype.max,
            dtype.max // 3,
        ]
        return np.array([value for value in values if dtype.min <= value], to_numpy_dtype(dtype))
    values = np.array([0, -0.0, 1, -1, 0.5, -1.5, 2.5, 2, -2, 3, 7, -7, 0.125, 1000, inf, -inf, nan])
    return (values + 1j * values[::-1] if dtypes.is_complex(dtype) else values).astype(to_numpy_dtype(dtype))


def pairs(dtype):
    return np.meshgrid(edge_values(dtype), edge_values(dtype))


@each(*dtypes.all)
def test_data_moves_unchanged(device, dtype):
    array = np.resize(edge_values(dtype), (5, 7))
    x = Tensor(array)
    assert x.dtype is dtype
    assert_same(x, array)
    assert_same(x.T[::-2, 1:].pad((1, 2)), np.pad(array.T[::-2, 1:], ((0, 0), (1, 2))))
    assert_same(x[3:4].cat(x[[4, 0]]), array[[3, 4, 0]])
    assert_same(x[1, 2], array[1, 2])
    assert_close(np.array(x[0, 2].item(), array.dtype), array[0, 2], 0)
    x[[3, 1], 1::2] = x[:2, :3]
    array[[3, 1], 1::2] = array[:2, :3].copy()
    assert_same(x, array)


COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]


@each(*dtypes.ints, *dtypes.floats)
def test_arithmetic_is_numpys(device, dtype):
    a, b = pairs(dtype)
    x, y = Tensor(a), Tensor(b)
    bitwise = [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]
    # NumPy has bfloat16 only through another package, which rounds partial results.
    wide = [np.float32(a), np.float32(b)] if dtype is dtypes.bfloat16 else [a, b]
    for op in COMPARISONS + ARITHMETIC + (bitwise if dtypes.is_int(dtype) else []):
        assert_same(op(x, y), op(*wide).astype(bool if op in COMPARISONS else a.dtype))
    assert_same(x.fmod(y), np.fmod(a, b))
    for ours, theirs in [
        (x.maximum(y), np.maximum(a, b)),
        (x.minimum(y), np.minimum(a, b)),
        (x.relu(), np.maximum(a, 0)),
    ]:
        assert_close(ours, theirs, 0)
    for ours, theirs in [
        (-x, -a),
        (abs(x), abs(a)),
        (x.floor(), np.floor(a)),
        (x.ceil(), np.ceil(a)),
        (x.round(), np.round(a)),
    ]:
        assert_same(ours, theirs.astype(a.dtype))
    assert_close(x.sign(), np.sign(a), 0)


@each(*dtypes.ints)
def test_integer_powers_wrap(device, dtype):
    a, b = pairs(dtype)
    assert_same(Tensor(a) ** Tensor(np.maximum(b, 0)), a ** np.maximum(b, 0))


@each(dtypes.float32, dtypes.float64)
def test_float_division_and_powers_at_the_edges(device, dtype):
    a, b = pairs(dtype)
    for op in (operator.truediv, operator.pow):
        ours, expected = op(Tensor(a), Tensor(b)).numpy(), op(a, b)
        np.testing.assert_allclose(ours, expected, rtol=1e-6 if dtype is dtypes.float32 else 1e-13, atol=1e-37)
        np.testing.assert_array_equal(np.signbit(ours)[expected == 0], np.signbit(expected)[expected == 0])
    assert Tensor([1e10]).mod(3).item() == np.float32(1e10) % 3


@each(*dtypes.all)
def test_casts_are_numpys(device, dtype):
    for target in dtypes.all:
        array = edge_values(dtype)
        if dtype.kind in ("float", "complex") and dtypes.is_int(target):
            array = array[(target.min <= np.trunc(array.real)) & (array.real.astype(float) < target.max)]
        source = array if target.kind in ("complex", "bool") else array.real
        source = source.astype(np.float32) if dtype is dtypes.bfloat16 else source
        assert_same(Tensor(array).cast(target), source.astype(to_numpy_dtype(target)))


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_half_types_round_to_nearest_even(device, rng, half):
    every = np.arange(1 << 16).astype(np.uint16).view(half)
    assert_same(Tensor(every).float(), every.astype(np.float32))
    bits = rng.integers(1 << 32, size=100_000, dtype=np.uint32)
    floats = np.concatenate([bits, bits & 0xFFFFF000, bits & 0xFFFF8000]).view(np.float32)
    assert_same(Tensor(floats).cast(half), floats.astype(half))


def test_wide_numbers_round_to_nearest_even(device, rng):
    words = rng.integers(1 << 64, size=20_000, dtype=np.uint64) >> rng.integers(64, size=20_000, dtype=np.uint64)
    for array in (words, words.view(np.int64) - 5, rng.normal(size=20_000) * 10.0 ** rng.integers(-50, 50, 20_000)):
        assert_same(Tensor(array).float(), array.astype(np.float32))
        assert_same(Tensor(array).double(), array.astype(np.float64))


@each(dtypes.float16, dtypes.bfloat16)
def test_half_types_accumulate_in_float32(device, dtype):
    ones = Tensor.ones(4096, dtype=dtype)
    for total in (
        ones.sum(),
        ones @ ones,
        ones.cumsum()[-1],
        ones.mean() * 4096,
        (ones.expand(8, -1) @ ones.expand(8, -1).T)[1, 2],
    ):
        assert (total.dtype, total.item()) == (dtype, 4096)


@each(*dtypes.ints, *dtypes.floats, dtypes.bool)
def test_reductions_scans_and_sorts(device, rng, dtype):
    array = rng.choice(edge_values(dtype), (40, 37))
    array[:20] = np.where(np.isfinite(array[:20]), array[:20], array.dtype.type(1))
    x, plain = Tensor(array), array.astype(np.float32) if dtype is dtypes.bfloat16 else array
    for name in ("max", "min", "argmax", "argmin", "any", "all"):
        assert_close(getattr(x, name)(1), getattr(plain, name)(1), 0)
    assert_close(x.argsort(), plain.argsort(kind="stable"))
    assert_close(x.argsort(descending=True), 36 - plain[:, ::-1].argsort(kind="stable")[:, ::-1])
    assert_close(x.cummax(1)[0], np.maximum.accumulate(plain, 1), 0)
    if not dtypes.is_float(dtype):
        assert_same(x.sum(1), array.sum(1, to_numpy_dtype(x.sum().dtype)))
        assert_same(x.cumsum(1), array.cumsum(1, to_numpy_dtype(x.sum().dtype)))
        assert_same(x.prod(1), array.prod(1, array.dtype))


FUNCTIONS = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf"


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_functions_are_accurate_over_the_whole_range(device, rng, name):
    bits = rng.integers(1 << 32, size=20_000, dtype=np.uint32).view(np.float32)
    near = [rng.uniform(-width, width, 5000) + centre for centre, width in [(0, 1), (1, 1e-3), (0, 10), (0, 89.4)]]
    x = np.float32(np.concatenate([bits[~(abs(bits) < 1e-37)], *near, edge_values(dtypes.float32)]))
    exact = np.vectorize(math.erf) if name == "erf" else getattr(np, name)
    ours, expected = getattr(Tensor(x), name)().numpy(), np.float32(exact(np.float64(x)))
    # A GPU may flush subnormals.
    np.testing.assert_allclose(ours, expected, rtol=6e-7, atol=1.2e-38)
    zeros = (x == 0) & (expected == 0)
    np.testing.assert_array_equal(np.signbit(ours)[zeros], np.signbit(expected)[zeros])


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_float64_functions_are_accurate_over_the_whole_range(device, rng, name):
    bits = rng.integers(1 << 64, size=20_000, dtype=np.uint64).view(np.float64)
    near = [rng.uniform(-width, width, 5000) + centre for centre, width in [(0, 1), (1, 1e-3), (0, 10), (0, 709)]]
    x = np.concatenate([bits[~(abs(bits) < 1e-300)], *near, np.arange(99) * np.pi / 2, edge_values(dtypes.float64)])
    expected = np.vectorize(math.erf)(x) if name == "erf" else getattr(np, name)(x)
    np.testing.assert_allclose(getattr(Tensor(x), name)().numpy(), expected, rtol=2e-15, atol=2.3e-308)


@each(dtypes.complex64, dtypes.complex128)
def test_complex_numbers(device, rng, dtype):
    a, b = (rng.normal(size=(2, 20, 20)) + 1j * rng.normal(size=(2, 20, 20))).astype(to_numpy_dtype(dtype))
    x, y, tolerance = Tensor(a), Tensor(b), 2e-5 if dtype is dtypes.complex64 else 1e-13
    assert_close(
        (x @ y.conj() / y + x.exp()) * abs(x) - 2j, (a @ b.conj() / b + np.exp(a)) * abs(a) - 2j, 10 * tolerance
    )
    assert_close(abs(x * 1e30) / 1e30, abs(a), tolerance)
    assert_close((x * 1e30) / (y * 1e30), a / b, tolerance)


@each(*dtypes.all)
def test_bitcast_is_numpys_view(device, rng, dtype):
    raw = rng.integers(2, size=(3, 32), dtype=np.uint8) * (1 if dtype is dtypes.bool else 61)
    for target in (dtypes.uint8, dtypes.float16, dtypes.int32, dtypes.float64, dtypes.complex64):
        assert_same(Tensor(raw.view(to_numpy_dtype(dtype))).bitcast(target), raw.view(to_numpy_dtype(target)))


@pytest.mark.parametrize(
    ("result", "name"),
    [
        (lambda: Tensor([1]) + 0.5, "float32"),
        (lambda: Tensor([1], dtype="half") * 2.5, "float16"),
        (lambda: Tensor([1], dtype="uint8") + 1, "uint8"),
        (lambda: Tensor([1], dtype="uint8") + Tensor([1], dtype="int8"), "int16"),
        (lambda: Tensor([1], dtype="int64") * Tensor([1], dtype="half"), "float16"),
        (lambda: Tensor([1], dtype="half") + Tensor([1], dtype="bfloat16"), "float32"),
        (lambda: Tensor([1.0]) * np.float64(2), "float32"),
        (lambda: Tensor([True]) + 1, "int32"),
        (lambda: Tensor([True]).sum(), "int32"),
        (lambda: Tensor([1], dtype="uint8").sum(), "uint32"),
        (lambda: Tensor([1]) / Tensor([1]), "float32"),
        (lambda: Tensor([1]).pad((1, 1), value=2.0), "int32"),
        (lambda: Tensor([1], dtype="half").softmax(), "float16"),
        (lambda: Tensor([1, 2], dtype="bfloat16").std(), "bfloat16"),
        (lambda: Tensor([1.0]) * 1j, "complex64"),
        (lambda: Tensor([2**40]), "int64"),
        (lambda: Tensor([]), "float32"),
        (lambda: Tensor(np.zeros(1)), "float64"),
    ],
)
def test_result_dtypes(result, name):
    assert result().dtype.name == name


def test_rewrites_and_compilers_keep_special_values(device):
    array = np.float32([inf, nan, 5, -5, -0.0, 1e30])
    for formula in [
        lambda x: x * 0,
        lambda x: 0 * x + 0,
        lambda x: x + 0.0,
        lambda x: 0 - x,
        lambda x: x - x,
        lambda x: x + -x,
        lambda x: x / x,
        lambda x: (x + 1) - x,
        lambda x: (x < 1) * x,
        lambda x: ~(x < 1),
        lambda x: x == x,
        lambda x: x * 1e30 / 1e30,
    ]:
        assert_same(formula(Tensor(array)), formula(array))
    assert_same(Tensor([inf, nan, 5.0]) * 0, np.float32([nan, nan, 0]))
    assert_close(Tensor([[inf, 1.0] * 16] * 16) @ Tensor.zeros(32, 16), np.full((16, 16), nan))


@pytest.mark.parametrize(
    "function", [lambda x: 1 / x, Tensor.log, Tensor.exp, lambda x: x + 1, lambda x: x == 0, Tensor.cumsum]
)
def test_padding_is_zero_whatever_came_before_it(device, function):
    inner = function(Tensor([2.0, 4.0])).numpy()
    assert_same(function(Tensor([2.0, 4.0])).pad((1, 1)), np.pad(inner, 1))
    assert_same(function(Tensor([2.0, 4.0])).cat(Tensor.zeros(1, dtype=inner.dtype)), np.pad(inner, (0, 1)))


def test_reference_values(device):
    assert (1 / Tensor([2.0, 4.0])).pad((1, 1)).tolist() == [0, 0.5, 0.25, 0]
    assert Tensor([1, nan, inf]).argmax().item() == Tensor([1, nan, -inf]).argmin().item() == 1
    assert Tensor([0.25, -0.0, nan]).bool().tolist() == [True, False, True]
    assert Tensor([1.0]).cat(Tensor([]), Tensor([2.0])).tolist() == [1, 2]
    assert Tensor([]).cat(Tensor([])).shape == (0,)
    assert (Tensor([200], dtype="uint8") < 256).item()


def test_from_py_gives_the_dtype_that_data_would_have():
    found = [dtypes.from_py(value).name for value in (b"hi", True, [1], [2**40], 0.5, 1j, np.zeros(1))]
    assert found == ["uint8", "bool", "int32", "int64", "float32", "complex64", "float64"]


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_integer_division_never_traps(device, dtype):
    least = np.iinfo(dtype).min
    a, b = np.array([least, least, 5, -5, 0], dtype), np.array([-1, 0, 0, 0, 0], dtype)
    for divide in (lambda a, b: a // b, lambda a, b: a % b, lambda a, _: a // -1, lambda a, _: a // 0):
        assert_same(divide(Tensor(a), Tensor(b)), divide(a, b))
        assert_same(divide(Tensor.const(least, dtype), Tensor.const(-1, dtype)), divide(a, b)[0])
