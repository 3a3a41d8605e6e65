"""Attention for a few queries over a long cache, which the CPU streams, and masks that hide whole tiles."""

import numpy as np
import pytest
from rgtensor import Tensor, Variable, jit

from tests.checks import assert_close


def attention(queries, keys, values, mask=True):
    keys, values = (np.repeat(x, queries.shape[1] // x.shape[1], 1).astype(np.float64) for x in (keys, values))
    scores, mask = queries @ keys.swapaxes(-1, -2) / np.sqrt(queries.shape[-1]), np.asarray(mask)
    scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.nan_to_num(weights / weights.sum(-1, keepdims=True)) @ values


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
