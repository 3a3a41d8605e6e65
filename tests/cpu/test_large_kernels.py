"""The back ends' special kernels, at sizes that reach each of their paths."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from rgtensor import GlobalCounters, Tensor, Variable, jit, vmap

from tests.checks import assert_close, assert_same
from tests.processes import run_tests

ROWS = [(1, 1), (3, 95), (17, 2), (37, 50), (16, 64), (133, 1000), (5, 3000), (1, 150_001)]


def hard_to_sort(rng, shape, dtype, kind):
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        array = rng.integers(*((0, 7) if kind == "ties" else (limits.min, limits.max)), shape, dtype)
        specials = np.array([limits.min, limits.max], dtype)
    else:
        array = (rng.normal(size=shape).round(1) if kind == "ties" else rng.normal(size=shape)).astype(dtype)
        specials = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-7], dtype)
    return array if kind == "spread" else np.where(rng.random(shape) < 0.05, rng.choice(specials, shape), array)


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


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("m", [1, 2, 6, 7, 150])
def test_products_in_every_layout(rng, dtype, m):
    for n, k in [(33, 37), (515, 130), (4099, 35), (35, 4099), (140, 1100)]:
        # Small whole numbers, so that every order of summing is exact.
        a, b = (rng.integers(-3, 4, shape).astype(dtype) for shape in [(m, k), (k, n)])
        wide = np.result_type(dtype, np.float32)
        for left in (Tensor(a), Tensor(a.T.copy()).T):
            for right in (Tensor(b), Tensor(b.T.copy()).T):
                assert_same(left.dot(right, dtype=wide.name) + 1, a.astype(wide) @ b.astype(wide) + 1)


def test_an_infinity_is_counted_once_in_a_matrix_times_a_vector():
    matrix = np.ones((41, 41), np.float32) + np.diag(np.full(41, np.inf, np.float32))
    ones = Tensor(np.ones(41, np.float32))
    assert (Tensor(matrix) @ ones).tolist() == (ones @ Tensor(matrix)).tolist() == [np.inf] * 41


def test_half_precision_weights_are_never_stored_widened(rng):
    x, weight = Tensor(rng.random((3, 256), np.float32)), Tensor(rng.random((256, 256)).astype(np.float16))
    GlobalCounters.reset()
    (x @ weight.T).realize()
    assert GlobalCounters.kernel_count == 1


def attention(queries, keys, values, bias=0.0):
    scores = queries.astype(np.float64) @ keys.mT / queries.shape[-1] ** 0.5 + bias
    weights = np.nan_to_num(np.exp(scores - scores.max(-1, keepdims=True)))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1) @ values


@pytest.mark.parametrize("masking", ["none", "causal", "bool", "float", "keys"])
@pytest.mark.parametrize("sizes", [(8, 1, 1, 1), (33, 97, 5, 7), (131, 131, 40, 40), (200, 50, 16, 70), (9, 400, 8, 3)])
def test_attention_in_tiles(device, rng, sizes, masking):
    count, keys, width, mixed = sizes
    shapes = [(2, 4, count, width), (2, 2, keys, width), (1, 2, keys, mixed)]
    q, k, v = (2 * rng.normal(size=shape).astype(np.float32) for shape in shapes)
    kept = rng.random((2, 1, 1, keys) if masking == "keys" else (4, count, keys)) < 0.5
    # The first tile has no key for anyone, and one query has none at all.
    kept[..., : keys // 3] = kept[0, ..., 0, :] = False
    bias = np.where(kept, rng.normal(size=kept.shape) * (masking == "float"), -np.inf).astype(np.float32)
    mask = {"float": Tensor(bias), "none": None, "causal": None}.get(masking, Tensor(kept))
    bias = {"none": 0.0, "causal": np.where(np.tri(count, keys), 0, -np.inf)}.get(masking, bias)
    by_token = Tensor(q.swapaxes(1, 2).copy()).transpose(1, 2)
    ours = by_token.scaled_dot_product_attention(Tensor(k), Tensor(v), mask, 0, masking == "causal", enable_gqa=True)
    assert_close(ours, attention(q, k.repeat(2, 1), v.repeat(2, 1), bias))


@pytest.mark.parametrize("sizes", [(8, 1, 1, 1), (33, 97, 5, 7), (131, 200, 40, 70), (64, 96, 64, 64)])
def test_attention_of_widened_bfloat16_has_the_precision_of_its_dtype(rng, sizes):
    count, keys, width, mixed = sizes
    q, k, v = (
        rng.normal(size=(3, *shape)).astype(ml_dtypes.bfloat16)
        for shape in [(count, width), (keys, width), (keys, mixed)]
    )
    v[0, 0, 0] = np.inf
    ours = Tensor.scaled_dot_product_attention(*(Tensor(array).float() for array in (q, k, v)))
    assert_close(ours, attention(*(array.astype(np.float64) for array in (q, k, v))))


def test_attention_stores_no_scores_and_keeps_a_nan(rng):
    q, k, v = rng.normal(size=(3, 300, 8)).astype(np.float32)
    k[200, 3] = np.nan
    result = Tensor(q).scaled_dot_product_attention(Tensor(k), Tensor(v), is_causal=True)
    GlobalCounters.reset()
    assert np.isnan(result.numpy()).all(1).tolist() == [False] * 200 + [True] * 100
    assert GlobalCounters.kernel_count == 1


def test_attention_and_sort_under_transforms(device, rng):
    q, k, v = rng.normal(size=(3, 4, 20, 8)).astype(np.float32)
    shared = vmap(Tensor.scaled_dot_product_attention, (0, None, 0))(Tensor(q), Tensor(k[0]), Tensor(v))
    assert_close(shared, attention(q, k[0], v))
    first = jit(lambda x, n: (x[:n].scaled_dot_product_attention(x[:n], x[:n]).sum(0), x[0, 0, :n].sort()[0][0]))
    for n in (4, 3):
        mixed, least = first(Tensor(q), Variable("n", 1, 4).bind(n))
        assert_close(mixed, attention(q[:n], q[:n], q[:n]).sum(0))
        assert least.item() == q[0, 0, :n].min()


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
    files = ["cpu/test_large_kernels", "cpu/test_large_shapes", "cpu/test_contractions", "cpu/test_cached_attention"]
    files += ["compiler/test_fusion", "operations/test_dtypes", "nn/test_quantized", "files/test_gguf"]
    run_tests(files, "not webgpu and not instruction_set", **settings)
