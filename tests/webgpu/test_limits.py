"""None of WebGPU's limits may show. Tests that need a device of their own run in a new process."""

import numpy as np
import pytest
from rgtensor import Tensor, Variable, jit, scan

from tests.checks import assert_close, assert_same
from tests.processes import printed_on_webgpu, run_tests, slow_rerun


@slow_rerun
def test_on_a_plain_device(webgpu):
    files = ["operations/test_dtypes", "operations/test_rounding", "nn/test_quantized"]
    files += ["operations/test_singular_points", "webgpu/test_limits", "webgpu/test_kernels"]
    run_tests(files, "webgpu and not test_on_ and not tuner", RGTENSOR_WEBGPU_LIMITS="default")


@slow_rerun
def test_on_tiny_pages(webgpu):
    files = ["webgpu/test_limits", "nn/test_quantized"]
    run_tests(files, "test_pages or (either_axis and webgpu)", BINDING_BYTES="65536")


def test_a_gibibyte_is_added_reduced_and_gathered_from(webgpu):
    side = 1 << 14
    rows, columns = Tensor(np.arange(side, dtype=np.int32) % 251), Tensor(np.arange(side, dtype=np.int32) % 13)
    x = (rows[:, None] + columns).contiguous().realize()
    y = (x + x).contiguous().realize()
    del x
    assert_close(y.sum(1), 2 * (rows.numpy() * side + columns.numpy().sum()))
    assert_close(y.max(0), 2 * (250 + columns.numpy()))
    picked = np.array([0, 2047, 2048, 9000, side - 1])
    assert_close(y[Tensor(picked)], 2 * (rows.numpy()[picked, None] + columns.numpy()))


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
def test_pages_are_read_and_written_through_any_view(webgpu, rng, dtype):
    array = rng.integers(9, size=(203, 211)).astype(dtype)
    x, indices = Tensor(array), rng.integers(203, size=301)
    assert_same(x[1:, ::-1] + x[:-1], array[1:, ::-1] + array[:-1])
    assert_same(x.T.pad((2, 1)) * 2, np.pad(array.T, [(0, 0), (2, 1)]) * 2)
    assert_same(x.flatten().pad((16_385, 0)), np.pad(array.ravel(), (16_385, 0)))
    assert_close(x.sum(0), array.sum(0))
    assert_same(x[Tensor(indices)], array[indices])
    assert_same(x[Tensor(indices), Tensor(indices[::-1].copy())], array[indices, indices[::-1]])
    for start in (0, 37, 150):
        assert_same(x[start : start + 50] + 1, array[start : start + 50] + 1)
    x[3::2, 5:] = x[:100, :206]
    array[3::2, 5:] = array[:100, :206].copy()
    updates, added = rng.integers(9, size=(301, 211)).astype(dtype), array.copy()
    np.add.at(added, indices, updates)
    assert_same(x.at[Tensor(indices)].add(Tensor(updates)), added)
    x[Tensor(indices)], array[indices] = Tensor(updates), updates
    assert_same(x, array)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("shape", [(21, 1001), (2, 19_001)])
def test_pages_are_scanned_and_sorted(webgpu, rng, dtype, shape):
    array = rng.integers(-50, 50, shape).astype(dtype)
    assert_same(Tensor(array).cumsum(1), array.cumsum(1))
    assert_close(Tensor(array).argsort(), array.argsort(kind="stable"))
    assert_close(Tensor(array).argsort(descending=True), (-array).argsort(kind="stable"))
    assert_same(Tensor(array).sort()[0], np.sort(array))


def test_pages_in_products_loops_and_replays(webgpu, rng):
    a, b = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(131, 150), (150, 171)])
    assert_same((Tensor(a) @ Tensor(b)).relu(), np.maximum(a @ b, 0))
    assert_same(scan(lambda total, row: (total + row,) * 2, Tensor.zeros(171), Tensor(b))[1], b.cumsum(0))
    table = Tensor(b)
    clear = jit(lambda at: table[at].assign(0).sum())
    for at in (3, 47, 149):
        clear(Variable("at", 0, 149).bind(at))
        b[at] = 0
    assert_same(table, b)


def test_more_inputs_than_bindings(webgpu, rng):
    arrays = rng.integers(9, size=(40, 33)).astype(np.float32)
    tensors = [Tensor(array) for array in arrays]
    assert_same(sum(tensors), arrays.sum(0))
    assert_same(Tensor.stack(*tensors).max(0), arrays.max(0))


def test_more_workgroups_than_one_dimension_holds(webgpu):
    count = 65_536 * 256 + 1
    assert_same((Tensor.arange(count) % 127).cast("int8").contiguous(), (np.arange(count) % 127).astype(np.int8))


def test_long_loops_run_to_their_end(webgpu):
    ones = Tensor(np.ones((4, 300_000), np.float32))
    assert (ones @ ones.T).tolist() == [[300_000] * 4] * 4
    assert ones.sum(1).tolist() == ones.cumsum(1)[:, -1].tolist() == [300_000] * 4
    assert Tensor.zeros(2).at[Tensor.ones(300_000, dtype="int32")].add(1).tolist() == [0, 300_000]


def test_a_forked_child_raises(webgpu):
    script = """
import os
x = Tensor([1.0]).realize()
if not os.fork():
    try:
        (x + 1).item()
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
print((x + 1).item())
"""
    assert printed_on_webgpu(script) == "WEBGPU cannot be used after fork: start processes with the spawn method\n2.0\n"


def test_a_lost_device_raises(webgpu):
    script = """
import gc, wgpu
x = Tensor([1.0])
(x + 1).item()
next(found for found in gc.get_objects() if isinstance(found, wgpu.GPUDevice)).destroy()
for use in (x.item, (x + 1).realize, (x * x).item, lambda: Tensor([2.0] * 999).item()):
    try:
        use()
    except RuntimeError as error:
        print("lost" in str(error))
print(Tensor([3.0], "CPU").item())
"""
    assert printed_on_webgpu(script).split() == ["True"] * 4 + ["3.0"]
