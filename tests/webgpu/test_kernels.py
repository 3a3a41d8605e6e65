"""The forms that shaders take only in large kernels, and the tuner."""

import json
import os

import ml_dtypes
import numpy as np
import pytest
from rgtensor import GlobalCounters, Tensor, Variable, jit
from rgtensor.webgpu.driver import driver_for

from tests.checks import assert_close, assert_same
from tests.processes import printed_on_webgpu
from tests.references import attention, hard_to_sort

pytestmark = pytest.mark.usefixtures("webgpu")


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "bool", "int64"])
def test_quads_are_read_and_written_through_any_view(rng, dtype):
    array = rng.integers(9, size=(304, 308)).astype(dtype)
    x = Tensor(array)
    assert_same(x * x[:, :1] + x[0], array * array[:, :1] + array[0])
    assert_same(x[:, 1:-3] > x[::-1, 4:], array[:, 1:-3] > array[::-1, 4:])
    assert_same(x.pad((3, 1))[:, 4:] * x[:, ::-1], np.pad(array, [(0, 0), (3, 1)])[:, 4:] * array[:, ::-1])
    x[1:, 4:] = x[:-1, :-4]
    array[1:, 4:] = array[:-1, :-4].copy()
    assert_same(x, array)


def test_a_replay_may_start_off_a_quad(rng):
    array = rng.integers(9, size=70_000).astype(np.float32)
    x, doubled = Tensor(array), jit(lambda x, at: x[at : at + 66_000] * 2)
    for at in (0, 1, 4, 7):
        assert_same(doubled(x, Variable("at", 0, 7).bind(at)), array[at : at + 66_000] * 2)
        assert_same(x[at : at + 66_000].cumsum(), array[at : at + 66_000].cumsum())


@pytest.mark.parametrize("shape", [(5100, 13), (700, 100), (690, 101), (70, 1024), (17, 4100), (9, 9000), (1, 70_000)])
def test_rows_are_reduced_along_and_across(rng, shape):
    array = rng.integers(-9, 10, shape).astype(np.float32)
    grown = np.exp(array - array.max(1, keepdims=True))
    for x, axis in [(Tensor(array), 1), (Tensor(array.T.copy()), 0)]:
        assert_same(x.sum(axis), array.sum(1))
        assert_close(x.softmax(axis).permute(1 - axis, axis), grown / grown.sum(1, keepdims=True))
    assert_same(Tensor(array).cast("int64").min(1), array.min(1).astype(np.int64))
    # What is the same all along a row still counts once for each element.
    assert_same((Tensor(array) + Tensor(array)[:, :1]).sum(1), (array + array[:, :1]).sum(1))


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("shape", [(1, 256, 288), (3, 33, 701)])
def test_transposes_reach_their_edges(rng, dtype, shape):
    array, other = rng.integers(9, size=(2, *shape)).astype(dtype)
    x = Tensor(array.mT.copy())
    assert_same(x.transpose(1, 2).contiguous(), array)
    total = Tensor(other).realize()
    total += x.transpose(1, 2) * x.transpose(1, 2).flip(1)
    assert_same(total, other + array * array[:, ::-1])


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("sizes", [(1, 516, 260), (3, 131, 67), (260, 264, 268), (257, 261, 65)])
def test_products_in_every_layout(rng, dtype, sizes):
    m, n, k = sizes
    a, b = (rng.integers(-3, 4, shape).astype(dtype) for shape in [(m, k), (k, n)])
    for left, right in [(Tensor(a), Tensor(b)), (Tensor(a.T.copy()).T, Tensor(b.T.copy()).T)]:
        assert_same(left.dot(right, dtype="float32").relu() + 1, np.maximum(np.float32(a) @ np.float32(b), 0) + 1)


@pytest.mark.parametrize("masking", ["none", "causal", "bool", "float"])
@pytest.mark.parametrize("sizes", [(200, 180, 16, 8), (131, 257, 5, 7), (17, 2051, 128, 80), (257, 256, 100, 128)])
def test_attention_is_one_kernel(rng, sizes, masking):
    count, keys, width, mixed = sizes
    q, k, v = (2 * rng.normal(size=(8, *shape)).astype("f") for shape in [(count, width), (keys, width), (keys, mixed)])
    kept = rng.random((count, keys)) < 0.5
    kept[:, :40] = kept[0] = False
    bias = np.where(kept, rng.normal(size=kept.shape) * (masking == "float"), -np.inf).astype(np.float32)
    mask = {"float": Tensor(bias), "bool": Tensor(kept)}.get(masking)
    bias = {"none": 0.0, "causal": np.where(np.tri(count, keys), 0, -np.inf)}.get(masking, bias)
    result = Tensor(q).scaled_dot_product_attention(Tensor(k), Tensor(v), mask, is_causal=masking == "causal")
    GlobalCounters.reset()
    assert_close(result, attention(q, k, v, bias))
    assert mask is not None or GlobalCounters.kernel_count == 1


def test_attention_keeps_a_nan(rng):
    q, k, v = rng.normal(size=(3, 600, 8)).astype(np.float32)
    k[201, 3] = np.nan
    result = Tensor(q).scaled_dot_product_attention(Tensor(k), Tensor(v), is_causal=True)
    assert np.isnan(result.numpy()).all(1).tolist() == [False] * 201 + [True] * 399


@pytest.mark.parametrize("dtype", ["float32", "uint32", "int64"])
@pytest.mark.parametrize("shape", [(3, 15), (7, 33), (2, 1001)])
def test_sorts_are_stable(rng, dtype, shape):
    for kind in ("ties", "specials"):
        array = hard_to_sort(rng, shape, dtype, kind)
        assert_close(Tensor(array).argsort(), np.argsort(array, kind="stable"))
        falling = (shape[1] - 1 - np.argsort(array[:, ::-1], kind="stable"))[:, ::-1]
        assert_close(Tensor(array).argsort(descending=True), falling)


def test_passes_are_timed_by_the_device():
    if "timestamp-query" not in driver_for(0).features:
        pytest.skip("the device has no timestamps")
    x = Tensor.rand(1000).realize()
    with driver_for(0).timer.recording() as seconds:
        (x + 1).realize(), (x * 2).realize()
    assert len(seconds) == 2
    assert min(seconds) >= 0


PRODUCT = """
import hashlib, numpy as np
from rgtensor.webgpu.driver import Driver
Tensor([0]).realize()
create = Driver.create_pipeline
Driver.create_pipeline = lambda self, source, writable: (print(hash(source)), create(self, source, writable))[1]
a, b = np.random.default_rng(0).random((2, 252, 72), np.float32)
product = (Tensor(a) @ Tensor(b.T.copy())).numpy()
np.testing.assert_allclose(product, a @ b.T, rtol=1e-5)
print(hashlib.sha256(product).hexdigest())
"""


def test_the_tuner_keeps_its_choice_and_all_tiles_give_the_same_bits(tmp_path):
    settings = {"RGTENSOR_CACHE": str(tmp_path), "PYTHONHASHSEED": "0"}
    _, digest = printed_on_webgpu(PRODUCT, **settings).split()
    assert not os.listdir(tmp_path)
    *tried, _ = printed_on_webgpu(PRODUCT, RGTENSOR_WEBGPU_TUNE="1", **settings).split()
    (path,) = tmp_path.iterdir()
    ((product, times),) = json.loads(path.read_text()).items()
    assert len(tried) == len(times) > 4
    for tile, shader in zip(times, tried):
        path.write_text(json.dumps({product: {**times, tile: 0}}))
        assert printed_on_webgpu(PRODUCT, RGTENSOR_WEBGPU_TUNE="1", **settings).split() == [shader, digest]
    path.write_text("[1")
    with pytest.raises(AssertionError, match=r"damaged.*delete it"):
        printed_on_webgpu(PRODUCT, RGTENSOR_WEBGPU_TUNE="1", **settings)
