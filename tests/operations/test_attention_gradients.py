"""Attention's tiled gradient, against the formula in NumPy."""

import numpy as np
import pytest
from rgtensor import Tensor, jit, profile, vmap

from tests.checks import assert_close, finite_differences


def formula(q, k, v, seed, bias=0.0):
    """The result, and the gradients of the operands and of the bias, before any sum over shared axes."""
    q, k, v, seed = (np.asarray(each, np.float64) for each in (q, k, v, seed))
    scale = q.shape[-1] ** -0.5
    scores = q @ k.mT * scale + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights = np.nan_to_num(weights / weights.sum(-1, keepdims=True))
    of_weights = seed @ v.mT
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdims=True))
    return weights @ v, of_scores @ k * scale, of_scores.mT @ q * scale, weights.mT @ seed, of_scores


def summed_to(array, shape):
    array = array.sum(tuple(range(array.ndim - len(shape))))
    return array.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)


def operands(rng, batch, queries, keys, width, value_width):
    sizes = [(queries, width), (keys, width), (keys, value_width), (queries, value_width)]
    return [rng.normal(size=(*batch, *size)).astype(np.float32) for size in sizes]


def gradients(q, k, v, seed, **options):
    return q.scaled_dot_product_attention(k, v, **options).gradient(q, k, v, gradient=seed)


def hiding(is_seen):
    return np.where(is_seen, 0, -np.inf)


# The last three are large enough for a GPU to take in tiles.
SIZES = [
    ((2, 3), 5, 7, 4, 4),
    ((), 1, 130, 3, 9),
    ((1,), 67, 1, 16, 1),
    ((2, 2), 257, 300, 24, 40),
    ((1, 3), 320, 320, 64, 64),
    ((5,), 531, 117, 7, 130),
]


@pytest.mark.parametrize("mask", ["none", "causal", "padding", "bool", "bias"])
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_sizes_and_masks(device, rng, sizes, mask):
    arrays, (batch, queries, keys, *_) = operands(rng, *sizes), sizes
    options, bias = {}, 0.0
    if mask == "causal":
        options, bias = {"is_causal": True}, hiding(np.tri(queries, keys, dtype=bool))
    elif mask == "bias":
        bias = rng.normal(size=(queries, keys)).astype(np.float32)
        options = {"attn_mask": Tensor(bias)}
    elif mask != "none":
        is_seen = rng.random((*batch, 1 if mask == "padding" else queries, keys)) < 0.6
        is_seen[..., -1] = True
        options, bias = {"attn_mask": Tensor(is_seen)}, hiding(is_seen)
    for ours, expected in zip(gradients(*map(Tensor, arrays), **options), formula(*arrays, bias)[1:]):
        assert_close(ours, expected, 1e-4)


def test_no_kernel_touches_all_the_scores(device, rng):
    tensors = [Tensor(each) for each in operands(rng, (2,), 1024, 1024, 16, 16)]
    with profile() as run:
        Tensor.realize(*gradients(*tensors, is_causal=True))
    assert 0 < max(event.kernel.bytes for event in run.events) < 1024 * 1024 * 4


@pytest.mark.parametrize("length", [9, 300])
def test_shared_keys_and_strided_operands(device, rng, length):
    q, k, v, seed = operands(rng, (2, 6), length, length, 8, 8)
    k, v = k[:, :2], v[:, :2]
    by_position = [Tensor(each.swapaxes(1, 2).copy()).transpose(1, 2) for each in (q, k, v, seed)]
    expected = formula(q, k.repeat(3, 1), v.repeat(3, 1), seed, hiding(np.tri(length, dtype=bool)))[1:4]
    for ours, full in zip(gradients(*by_position, is_causal=True, enable_gqa=True), expected):
        assert_close(ours, full.reshape(2, ours.shape[1], -1, length, 8).sum(2), 1e-4)
    k, v = k[:1, :1], v[:1, :1]
    for ours, full in zip(gradients(*map(Tensor, (q, k, v, seed))), formula(q, k, v, seed)[1:]):
        assert_close(ours, summed_to(full, ours.shape), 2e-4)


@pytest.mark.parametrize("length", [9, 400])
@pytest.mark.parametrize("which", range(4))
def test_one_gradient_alone(device, rng, length, which):
    *arrays, seed = operands(rng, (2,), length, length, 8, 8)
    arrays.append(rng.normal(size=(length, length)).astype(np.float32))
    tensors = [Tensor(each) for each in arrays]
    (ours,) = Tensor.scaled_dot_product_attention(*tensors).gradient(tensors[which], gradient=Tensor(seed))
    assert_close(ours, summed_to(formula(*arrays[:3], seed, arrays[3])[1 + which], ours.shape), 1e-4)


@pytest.mark.parametrize("length", [9, 400])
def test_a_query_that_sees_nothing_gives_no_gradient(device, rng, length):
    arrays, is_seen = operands(rng, (2,), length, length, 8, 8), np.tri(length, k=-2, dtype=bool)
    for ours, expected in zip(
        gradients(*map(Tensor, arrays), attn_mask=Tensor(is_seen)), formula(*arrays, hiding(is_seen))[1:]
    ):
        assert_close(ours, expected, 1e-4)


@pytest.mark.parametrize("length", [9, 400])
def test_large_scores(device, rng, length):
    q, k, v, seed = operands(rng, (2,), length, length, 8, 8)
    for ours, expected in zip(gradients(*map(Tensor, (q * 40, k, v, seed))), formula(q * 40, k, v, seed)[1:]):
        assert_close(ours / np.abs(expected).max(), expected / np.abs(expected).max(), 2e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float16", 8e-3), ("bfloat16", 6e-2)])
def test_dtypes(rng, dtype, tolerance):
    tensors = [Tensor(each).cast(dtype).realize() for each in operands(rng, (2,), 70, 90, 16, 16)]
    for ours, expected in zip(gradients(*tensors), formula(*(each.numpy() for each in tensors))[1:]):
        assert ours.dtype.name == dtype
        assert_close(ours, expected, tolerance)


def test_mapped_jitted_and_sharded(rng):
    arrays = operands(rng, (4, 2), 33, 20, 8, 8)
    tensors = [Tensor(each) for each in arrays]
    sharded = [each.shard(("CPU:0", "CPU:1"), 0) for each in tensors]
    for found in (vmap(gradients)(*tensors), jit(gradients)(*tensors), gradients(*sharded)):
        for ours, expected in zip(found, formula(*arrays)[1:]):
            assert_close(ours, expected, 1e-4)


def test_a_gradient_of_the_gradient(rng):
    arrays = [each.astype(np.float64) for each in operands(rng, (2,), 3, 4, 2, 3)]
    tensors, bias = [Tensor(each) for each in arrays], hiding(np.tri(3, 4, dtype=bool))
    total = sum(each.square().sum() for each in gradients(*tensors, is_causal=True))

    def expected(*arrays):
        return sum(np.square(each).sum() for each in formula(*arrays, bias)[1:4])

    for which, ours in enumerate(total.gradient(*tensors)):
        assert_close(ours, finite_differences(expected, arrays, which), 1e-6)
