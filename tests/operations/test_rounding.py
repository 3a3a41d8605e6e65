"""The basic operations round as IEEE 754 says, on hardware whose own do not and on hardware with no float64."""

import os
import shutil

import numpy as np
import pytest
from rgtensor import Tensor, wgsl_kernel
from rgtensor.webgpu.driver import driver_for

from tests.checks import assert_same
from tests.processes import run_tests, slow_rerun

BOTH = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def hard_pairs(rng, dtype, count=20_000):
    """Any bits; near equals; short significands, which tie; results at both ends of the range; and edges."""
    info, unsigned = np.finfo(dtype), np.dtype(f"u{np.dtype(dtype).itemsize}")
    bits = rng.integers(np.iinfo(unsigned).max, size=(2, count), dtype=unsigned).view(dtype)
    usual = rng.normal(size=(2, count)).astype(dtype)
    near = [usual[0], (usual[0].view(unsigned) + rng.integers(5, size=count, dtype=unsigned)).view(dtype)]
    short = np.ldexp(rng.integers(-(1 << 14), 1 << 14, (2, count)), rng.integers(-30, 30, (2, count)))
    ends = [usual * np.array([[scale], [other]], dtype) for scale in (info.tiny, info.max / 4) for other in (1, scale)]
    edges = [0, 1, 2, 0.5, 1 - info.epsneg, 1 + info.eps, info.tiny, info.smallest_subnormal, info.max, np.inf, np.nan]
    edges = np.reshape(np.meshgrid(*[np.array(edges + [-edge for edge in edges], dtype)] * 2), (2, -1))
    return np.concatenate([bits, usual, near, short, *ends, edges], axis=1, dtype=dtype)


@BOTH
@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "divide", "remainder", "sqrt", "floor", "ceil", "rint"]
)
def test_each_result_is_the_nearest_float(device, rng, dtype, name):
    a, b = hard_pairs(rng, dtype)
    x, y, function = Tensor(a), Tensor(b), getattr(np, name)
    operators = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "remainder": "mod"}
    if name in operators:
        ours, right = getattr(x, f"__{operators[name]}__")(y).numpy(), function(a, b)
    else:
        ours, right = getattr(x, name.replace("rint", "round"))().numpy(), function(a)
    # An adapter's own arithmetic may flush subnormals, among them a remainder to which the divisor is then added.
    is_exact = device == "CPU" or (dtype is np.float64 and not driver_for(0).has_float64)
    values = (a, b, right, np.fmod(a, b)) if name == "remainder" else (a, b, right)
    small = [(abs(each) <= np.finfo(dtype).tiny) & (each != 0) for each in values]
    kept = is_exact | ~np.any(small, axis=0)
    assert_same(Tensor(ours[kept], "CPU"), right[kept])
    is_zero = kept & (right == 0)
    np.testing.assert_array_equal(np.signbit(ours[is_zero]), np.signbit(right[is_zero]))


@BOTH
def test_exact_quotients_and_roots_are_exact(device, dtype):
    n = Tensor(np.arange(1, 4001, dtype=dtype))
    assert ((n / n.contiguous().clone()).trunc() == 1).all().item()
    assert ((n * 7) // n == 7).all().item()
    assert (n.div(n, rounding_mode="trunc") == 1).all().item()
    assert ((n * n).sqrt() == n).all().item()
    assert Tensor(np.ones(41, dtype)).mean().item() == 1


@BOTH
def test_a_product_is_rounded_before_it_is_added(device, rng, dtype):
    a, b, c = rng.normal(size=(3, 1000)).astype(dtype)
    x, same, y, z = map(Tensor, (a, a, b, c))
    assert_same((x * x - same * same).sqrt(), np.zeros_like(a))
    assert_same(Tensor.stack(z + x * y, x * y + z, z - x * y), np.stack([c + a * b, a * b + c, c - a * b]))


def test_bounded_functions_keep_their_bounds(device):
    x = Tensor(np.linspace(-100, 100, 200_001, dtype=np.float32))
    assert [x.sigmoid().max().item(), x.tanh().max().item(), x.tanh().min().item()] == [1, 1, -1]
    assert Tensor([0.0]).sigmoid().item() == 0.5


@pytest.mark.skipif("ROUGH_ARITHMETIC" not in os.environ, reason="the next test runs this one")
def test_the_rough_adapter_is_rough(webgpu, rng):
    source = """@compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u) {
        let i = id.x; q[i] = a[i] / b[i]; r[i] = sqrt(a[i] * b[i]); d[i] = a[i] * a[i] - b[i] * b[i]; }"""
    raw = wgsl_kernel(source, ["a", "b"], dict.fromkeys("qrd", "a"), lambda a, b: a.numel())
    n = np.sqrt(np.arange(1, 1001, dtype=np.float32))
    quotients, roots, differences = (each.numpy() for each in raw(Tensor(n), Tensor(n)))
    assert min((quotients != 1).mean(), (roots != n).mean(), (differences != 0).mean()) > 0.5


@slow_rerun
def test_on_a_rough_adapter(webgpu):
    if not (shutil.which("spirv-opt") or os.environ.get("REQUIRE_WEBGPU")):
        pytest.skip("spirv-tools is not installed")
    selection = "webgpu and not test_on_ and (rounding or accurate) or rough_adapter_is_rough"
    run_tests(["operations/test_rounding", "operations/test_dtypes"], selection, ROUGH_ARITHMETIC="1")


def test_float64_becomes_float16_by_one_rounding(device):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (halves + np.append(halves[1:], 65536)) / 2
    near = np.concatenate([ties, ties * (1 + 2**-40), -ties * (1 - 2**-40), [np.nan, np.inf, 1e300, -1e-300, -0.0]])
    assert_same(Tensor(near).half(), near.astype(np.float16))
    assert Tensor.const(1 + 2**-11 + 2**-40, "float16").item() == 1 + 2**-10
