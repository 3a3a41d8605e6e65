"""Each operation gives over a `Variable` size what it gives over a fixed one, or says that it cannot."""

import re

import numpy as np
import pytest
from rgtensor import Tensor, Variable, grad, jit, vmap

from tests.catalogue import CASES
from tests.checks import assert_close, outputs
from tests.sweep.subjects import LAYERS, UPDATES

# What these cases call, under another name.
NAMES = {
    **dict.fromkeys(["view", "unflatten"], "reshape"),
    **dict.fromkeys(["solve", "inverse"], "add"),
    **dict.fromkeys(["Conv1d", "Conv2d", "image_conv2d"], "conv2d"),
    **dict.fromkeys(["ConvTranspose1d", "ConvTranspose2d"], "conv_transpose2d"),
    **dict.fromkeys(["BatchNorm2d", "BatchNorm3d"], "BatchNorm"),
    "LayerNorm2d": "LayerNorm",
}


def with_gradients(function, tensors):
    results, leaves = outputs(function(*tensors)), [x for x in tensors if x._is_inexact()]
    terms = [y.real.sin().sum() for y in results if y._is_inexact()]
    return results + (sum(terms).gradient(*leaves) if terms and leaves else [])


@pytest.mark.parametrize("case", CASES + UPDATES + LAYERS, ids=lambda case: case.name)
@pytest.mark.parametrize("wrap", [lambda function: function, jit], ids=["plain", "jit"])
def test_every_operation_along_every_axis(case, wrap):
    arrays = case.arrays("dense")
    expected = with_gradients(case.ours, [Tensor(x) for x in arrays])
    for size in {size for x in arrays for size in x.shape if size > 1}:
        # What lies beyond the size must not show.
        widths = [[(0, int(own == size)) for own in x.shape] for x in arrays]
        roomy = [
            np.pad(x, width, constant_values=np.nan if x.dtype.kind in "fc" else 1) if x.ndim else x
            for x, width in zip(arrays, widths)
        ]

        def varied(n, *tensors, size=size):
            cut = [
                x.shrink([(0, n if own == size else own) for own in array.shape]).clone()
                for x, array in zip(tensors, arrays)
            ]
            return with_gradients(case.ours, cut)

        try:
            results = wrap(varied)(Variable("n", 1, size + 1).bind(size), *map(Tensor, roomy))
        except (TypeError, ValueError, RuntimeError) as error:
            assert NAMES.get(name := case.name.split()[0], name) in str(error), (
                f"with {size} as the variable: {error!r}"
            )
            continue
        for ours, wanted in zip(results, expected, strict=True):
            assert_close(ours, wanted.numpy(), 2e-4)


CALLS = (
    """
x.roll(n, 0); x.topk(n, 0); x.repeat(n, 1); x.repeat_interleave(n, 0); x.triu(n); x.tril(-n); x.diagonal(n); x.pow(n)
x.pad((n, 1)); x.pad((n, 1), "reflect"); x.pad((0, n), "replicate"); x.pad((n, n), "circular"); x.pad_to(7, n + 5)
x.interpolate((n,)); x.interpolate((n,), "nearest"); x.unfold(0, n, 1); x.unfold(0, 2, n); x.split(n); x.chunk(n)
x.avg_pool2d(n); x.max_pool2d(2, n); x.max_pool2d(2, padding=n // 3); x.argmax(0).one_hot(n); x.nonzero(n)
x.masked_select(x > 0, n); x.segment_sum(x.argmax(1) % 3, n)
x.dynamic_slice((1, 0), (n, 2)); x.dynamic_slice((n, 0), (2, 2))
x.abs().multinomial(n); x.abs().multinomial(n, True); x.var(0, correction=n)
x.clamp(-n, n); x.leaky_relu(n); x.softplus(n)
x.as_strided((n, 2), (2, 1)); x.as_strided((2, 2), (n, 1), n); x.normalize(n)
x.sum(n // 3); x.full_like(n); x.lerp(x * 2, n)
x[None, None].conv2d(x[None, None, :2, :2], stride=n); x[None, None].conv2d(x[None, None, :2, :2], padding=n)
x[:n].dropout(); x[:n].rand_like(); x[:n].split(2); x[:n].chunk(2); x[:n].nonzero(4)
Tensor.eye(n); Tensor.linspace(0, 1, n); Tensor.linspace(0, 9, n, "int32")
Tensor.linspace(0, n, 4); Tensor.arange(1, n, 2)
Tensor.arange(0, 9, n); Tensor.arange(0, n, 0.5)
Tensor.arange(n, 9, dtype="float32"); Tensor.full((n,), n); Tensor.empty(n)
Tensor.randint(4, high=n); Tensor.randint(n); Tensor.randperm(n); Tensor.uniform(n, high=n); Tensor.normal(n, std=n)
Tensor.glorot_uniform(n, 2); Tensor.kaiming_normal(2, n); Tensor.scaled_uniform(n)
""".replace("\n", ";")
    .strip(";")
    .split(";")
)


@pytest.mark.parametrize("call", [call.strip() for call in CALLS])
def test_a_variable_as_an_argument(rng, call):
    x = Tensor(rng.normal(size=(6, 5)).astype(np.float32))

    def function(x, n):
        return outputs(eval(call, {"Tensor": Tensor, "x": x, "n": n}))

    jitted = jit(function)
    for size in (3, 4):
        Tensor.manual_seed(size)
        expected = [y.numpy() for y in function(x, size)]
        for form in (function, jitted):
            Tensor.manual_seed(size)
            try:
                results = form(x, Variable("n", 1, 4).bind(size))
            except TypeError as error:
                assert re.findall(r"\.(\w+)\(", call)[-1] in str(error), repr(error)
                continue
            for ours, wanted in zip(results, expected, strict=True):
                assert_close(ours, wanted)


def test_attentions_gradient_under_vmap_with_a_batch_that_varies(rng):
    x = Tensor(rng.normal(size=(6, 20, 8)).astype(np.float32))
    slope = grad(lambda rows: rows.scaled_dot_product_attention(rows, rows, is_causal=True).square().sum())
    batched = jit(vmap(slope))
    for count in (2, 5):
        expected = np.stack([slope(rows).numpy() for rows in x[:count]])
        np.testing.assert_allclose(batched(x[: Variable("n", 1, 6).bind(count)]).numpy(), expected, atol=1e-4)
