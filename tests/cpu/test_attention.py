"""Attention in tiles, and for a few queries over a long cache, which the CPU streams."""

import ml_dtypes
import numpy as np
import pytest
from rgtensor import GlobalCounters, Tensor, Variable, jit, vmap

from tests.checks import assert_close
from tests.references import attention


def operands(rng, count, keys, heads=(6, 2), widths=(64, 64)):
    shapes = [(heads[0], count, widths[0]), (heads[1], keys, widths[0]), (heads[1], keys, widths[1])]
    return [rng.normal(size=(2, *shape)).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("count", "keys", "heads", "widths"),
    [(1, 32, (1, 1), (16, 16)), (1, 700, (6, 2), (64, 64)), (7, 129, (5, 1), (40, 23)), (2, 257, (22, 1), (128, 96))],
)
def test_sizes_and_dtypes(rng, dtype, count, keys, heads, widths):
    queries, *cached = operands(rng, count, keys, heads, widths)
    cached = [Tensor(x).cast(dtype).realize() for x in cached]
    found = Tensor(queries).scaled_dot_product_attention(*cached, enable_gqa=True)
    assert_close(found, attention(queries, *(x.float().numpy() for x in cached)))


@pytest.mark.parametrize("count", [1, 3, 70])
@pytest.mark.parametrize("kind", ["causal", "prefixes", "suffixes", "sparse", "queries", "transposed", "added"])
def test_masks(rng, count, kind):
    arrays, keys = operands(rng, count, 400), np.arange(400)
    ends = rng.integers(0, 300, size=(2, 6, count, 1))
    mask = {
        "causal": keys <= np.arange(count)[:, None],
        "prefixes": keys < ends,
        "suffixes": keys >= 100 + ends[:, :1],
        "sparse": rng.random((count, 400)) < 0.01,
        "queries": ends > 100,
        "transposed": keys < ends[0, 0],
        "added": np.where(keys < ends, rng.normal(size=400), -np.inf).astype(np.float32),
    }[kind]
    given = None if kind == "causal" else Tensor(mask.T.copy()).T if kind == "transposed" else Tensor(mask)
    found = Tensor.scaled_dot_product_attention(*map(Tensor, arrays), given, is_causal=given is None, enable_gqa=True)
    assert_close(found, attention(*arrays, mask))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("count", [1, 2, 9])
@pytest.mark.parametrize("mask_dtype", [None, bool, np.float32])
def test_the_spare_room_of_a_cache_is_never_seen(device, rng, dtype, count, mask_dtype):
    queries, *cached = operands(rng, count, 300)
    mask = np.ones(300, bool) if mask_dtype is None else (np.arange(300) % 3 < 2).astype(mask_dtype)

    @jit
    def attend(keys, values, end):
        given = mask_dtype and Tensor(mask)[:end]
        return Tensor(queries).scaled_dot_product_attention(
            keys[:, :, :end], values[:, :, :end], given, enable_gqa=True
        )

    for end in (1, 127, 128, 200, 300):
        keys, values = (np.where(np.arange(300)[:, None] < end, x, np.nan).astype(dtype) for x in cached)
        found = attend(Tensor(keys), Tensor(values), Variable("end", 1, 300).bind(end))
        assert_close(found, attention(queries, keys[:, :, :end], values[:, :, :end], mask[:end]))


def test_values_that_the_program_clears_are_cleared(rng):
    queries, keys, values = operands(rng, 1, 100)
    for cleared_from, hidden_from in ((40, 60), (60, 40), (50, 50)):
        kept = (Tensor.arange(100) < Tensor(cleared_from))[:, None].where(Tensor(values), 0)
        mask = Tensor.arange(100) < Tensor(hidden_from)
        found = Tensor(queries).scaled_dot_product_attention(Tensor(keys), kept, mask, enable_gqa=True)
        assert_close(found, attention(queries, keys, kept.numpy(), mask.numpy()))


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
