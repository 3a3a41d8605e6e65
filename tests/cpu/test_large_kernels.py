"""The CPU's special kernels, at sizes that reach each of their paths."""

import os
import subprocess
import sys

import numpy as np
import pytest
from rgtensor import Tensor

from tests.checks import assert_same
from tests.processes import run_tests
from tests.references import hard_to_sort

ROWS = [(1, 1), (3, 95), (17, 2), (37, 50), (16, 64), (133, 1000), (5, 3000), (1, 150_001)]


@pytest.mark.parametrize("kind", ["spread", "ties", "specials"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "uint32", "int64", "uint64", "int8"])
def test_sorts_are_stable_in_both_directions(rng, dtype, kind):
    for shape in ROWS:
        array = hard_to_sort(rng, shape, dtype, kind)
        rising = np.argsort(array, kind="stable")
        falling = (shape[1] - 1 - np.argsort(array[:, ::-1], kind="stable"))[:, ::-1]
        for descending, order in [(False, rising), (True, falling)]:
            values, indices = Tensor(array).sort(descending=descending)
            assert_same(indices, order.astype(np.int32))
            assert_same(values, np.take_along_axis(array, order, 1))


@pytest.mark.parametrize("kind", ["spread", "ties", "specials"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "uint64"])
def test_a_few_places_are_selected_as_a_stable_sort_fills_them(rng, dtype, kind):
    for shape in [(300, 16), (37, 333), (3, 20_011), (1, 300_007)]:
        array = hard_to_sort(rng, shape, dtype, kind)
        rising, count = np.argsort(array, kind="stable"), shape[1] // 30 + 1
        falling = (shape[1] - 1 - np.argsort(array[:, ::-1], kind="stable"))[:, ::-1]
        for largest, order in [(False, rising), (True, falling)]:
            values, indices = Tensor(array).topk(count, largest=largest)
            assert_same(indices, order[:, :count].astype(np.int32))
            assert_same(values, np.take_along_axis(array, order[:, :count], 1))
        ordered, places = Tensor(array).sort()[0], [0, shape[1] // 2, shape[1] - 2]
        assert_same(Tensor.stack(*(ordered[:, at] for at in places), dim=1), np.sort(array, kind="stable")[:, places])
        assert_same(ordered, np.sort(array, kind="stable"))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_long_sorts_of_rows_with_a_pattern(dtype):
    count = np.arange(200_003)
    for array in (count, count[::-1], np.minimum(count, count[::-1]), count % 1024, count * 0, count * 7919 % 200_003):
        array = array.astype(dtype)
        assert_same(Tensor(array).sort()[0], np.sort(array))
        assert_same(
            Tensor(array).argsort()[100_000:100_003], array.argsort(kind="stable")[100_000:100_003].astype("i4")
        )


@pytest.mark.parametrize("shape", [*ROWS, (3000, 41), (40, 1104), (40, 1105), (70, 2500)])
def test_scans_carry_across_segments(rng, shape):
    array = rng.integers(-9, 10, shape, np.int32)
    assert_same(Tensor(array).cumsum(1), array.cumsum(1, np.int32))
    assert_same(Tensor(array).float().cumsum(1), array.cumsum(1, np.float32))
    assert_same(Tensor(array.cumsum(1)).cummax(1)[0], np.maximum.accumulate(array.cumsum(1), 1))


@pytest.mark.parametrize("shape", [(9, 150, 130), (1031, 13, 17), (64, 70, 90)])
def test_the_parts_of_a_large_join_fill_it_slice_by_slice(rng, shape):
    array = rng.integers(99, size=shape).astype(np.float32)
    x = Tensor(array)
    for mode, theirs in [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]:
        assert_same(x[None].pad((2, 1, 3, 2), mode)[0], np.pad(array, [(0, 0), (3, 2), (2, 1)], theirs))
    parts = [
        (x + 2 * x[:1] + 4 * x.flip(0), array + 2 * array[:1] + 4 * array[::-1]),
        (x.sum(2, keepdim=True), array.sum(2, keepdims=True)),
        (x[..., :3].pad((0, 0, 0, 2))[:, 2:], np.pad(array[..., :3], [(0, 0), (0, 2), (0, 0)])[:, 2:]),
        (Tensor.arange(x.numel()).reshape(shape).float(), np.arange(array.size, dtype="f4").reshape(shape)),
        (x[1:].pad((0, 0, 0, 0, 1, 0)), np.pad(array[1:], [(1, 0), (0, 0), (0, 0)])),
    ]
    ours, right = zip(*parts)
    assert_same(Tensor.cat(*ours, dim=2), np.concatenate(right, 2))


def test_a_running_sum_of_positive_numbers_never_falls(rng):
    assert np.diff(Tensor(rng.random(1_000_000, np.float32) ** 9).cumsum().numpy()).min() >= 0


def test_a_running_product_stays_zero():
    assert not Tensor([0.0] + [1e30] * 5000).cumprod(0).numpy().any()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint8"])
@pytest.mark.parametrize("width", [1, 3, 4, 7, 8, 19, 1500])
def test_rows_are_gathered_and_scattered(rng, dtype, width):
    count = 200_003 // (width + 4)
    table, rows = (rng.integers(9, size=(size, width)).astype(dtype) for size in (301, count))
    indices = rng.integers(320, size=count)
    padded = np.pad(table, [(0, 19), (0, 0)])
    assert_same(Tensor(table)[Tensor(indices)], padded[indices])
    assert_same(Tensor(table).flip(0)[Tensor(indices % 301)] + 1, table[::-1][indices % 301] + 1)
    assert_same(Tensor(table)[:, ::-2][Tensor(indices)].T, padded[:, ::-2][indices].T)
    added, replaced = padded.copy(), padded.copy()
    np.add.at(added, indices, rows)
    replaced[indices] = rows
    assert_same(Tensor(table).at[Tensor(indices)].add(Tensor(rows)), added[:301])
    assert_same(Tensor(table).at[Tensor(indices)].set(Tensor(rows)), replaced[:301])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint32", "uint64"])
def test_reductions_count_each_element_once(rng, dtype):
    for length in [*range(1, 36), 63, 64, 65, 101, 137, 5001]:
        array = rng.integers(1, 99, (23, length)).astype(dtype)
        for axis in (0, 1):
            for name in ("sum", "max", "min"):
                assert_same(getattr(Tensor(array), name)(axis), getattr(array, name)(axis).astype(dtype))
        assert_same(Tensor(array // 98 + 1)[:, :137].prod(1), (array // 98 + 1)[:, :137].prod(1).astype(dtype))


@pytest.mark.parametrize("length", [5, 16, 37, 150])
def test_a_nan_anywhere_is_the_extreme(length):
    poisoned = Tensor(np.where(np.eye(length), np.nan, 1).astype(np.float32))
    assert all(np.isnan(extreme(axis).numpy()).all() for extreme in (poisoned.max, poisoned.min) for axis in (0, 1))


@pytest.mark.parametrize(
    ("simd", "threads", "code"), [("portable", "37", "none"), ("avx2", "1", "all"), ("avx2", "3", "none")]
)
def test_each_instruction_set_and_thread_count_passes(simd, threads, code):
    settings = {"RGTENSOR_SIMD": simd, "RGTENSOR_THREADS": threads, "FUSION_PROGRAMS": "60"}
    settings |= {"RGTENSOR_MACHINE_CODE": code, "LARGE_SHAPES": "40"}
    probe = [sys.executable, "-c", "import rgtensor; rgtensor.Tensor([1], 'CPU').item()"]
    if (
        simd == "avx2"
        and b"up to this processor's" in subprocess.run(probe, env=os.environ | settings, capture_output=True).stderr
    ):
        pytest.skip("this processor has no AVX2")
    files = ["cpu/test_large_kernels", "cpu/test_large_shapes", "cpu/test_contractions", "cpu/test_attention"]
    files += ["compiler/test_fusion", "operations/test_dtypes", "nn/test_quantized", "files/test_gguf"]
    files += ["operations/test_singular_points", "compiler/test_in_place"]
    run_tests(files, "not webgpu and not instruction_set", **settings)
