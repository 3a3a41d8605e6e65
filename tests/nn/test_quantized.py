"""Weights that `nn.quantize` has packed, under products, transforms and copies. `test_gguf` has the other formats."""

import copy
import pickle

import numpy as np
import pytest
import rgtensor as rg
from rgtensor import Context, GlobalCounters, Tensor, Variable, jit, nn

from tests.checks import assert_close, assert_rounded_product


def reference(weight, format, group):
    """The nearest of each group's evenly spaced levels."""
    result = np.empty_like(weight)
    for start in range(0, weight.shape[1], group):
        part = weight[:, start : start + group]
        least, greatest = part.min(1, keepdims=True), part.max(1, keepdims=True)
        if format == "int8":
            greatest = np.maximum(-least, greatest)
            least = -greatest
        levels = np.linspace(least, greatest, 255 if format == "int8" else 16, axis=-1)
        nearest = np.abs(levels - part[..., None]).argmin(-1)
        result[:, start : start + group] = np.take_along_axis(levels[:, 0], nearest, 1)
    return result


def packed(rng, rows=70, width=200, format="int4", group=64, **options):
    """A weight, and its values."""
    layer = nn.Linear(width, rows)
    layer.weight = Tensor(rng.normal(size=(rows, width)).astype(np.float32))
    nn.quantize(layer, format, group, **options)
    return layer.weight, layer.weight.numpy().astype(np.float64)


def operations(function):
    with rg.profile() as profile:
        function().realize()
    return str(profile)


@pytest.mark.parametrize("format", ["int8", "int4"])
@pytest.mark.parametrize(("width", "group"), [(128, 32), (200, 64), (5, 96), (700, 320)])
def test_each_weight_becomes_its_nearest_level(device, rng, format, width, group):
    weight = (rng.normal(size=(9, width)) * np.logspace(-20, 20, 9)[:, None]).astype(np.float32)
    weight[3], weight[4] = 0, 2.5
    layer = nn.Embedding(9, width)
    layer.weight = Tensor(weight)
    nn.quantize(layer, format, group)
    size = np.abs(weight).max(1, keepdims=True) + 1e-30
    errors = np.abs(layer.weight.numpy() - reference(weight, format, group)) / size
    # A tie may go either way.
    assert (errors > 1e-5).mean() < 0.002
    assert_close(layer(Tensor([[8, 0], [-1, 9]])), np.array([layer.weight.numpy()[[8, 0]], np.zeros((2, width))]))


@pytest.mark.parametrize("format", ["int8", "int4"])
@pytest.mark.parametrize("count", [1, 4, 5, 70])
@pytest.mark.parametrize(("rows", "width", "group"), [(1, 32, 32), (203, 600, 96), (7, 1300, 640)])
def test_products_along_either_axis(device, rng, format, count, rows, width, group):
    weight, values = packed(rng, rows, width, format, group)
    x, g = (rng.normal(size=(count, size)).astype(np.float32) for size in (width, rows))
    assert_close(Tensor(x) @ weight.T, x @ values.T, 2e-4)
    assert_close(Tensor(g) @ weight, g @ values, 2e-4)


FORMS = {
    "a batch": lambda w, x: x.reshape(2, 3, 200) @ w.T,
    "on the left": lambda w, x: w @ x.T,
    "a vector": lambda w, x: w @ x[0],
    "some rows": lambda w, x: x @ w[11:47].T,
    "one row": lambda w, x: x @ w[5],
    "heads": lambda w, x: (x.reshape(6, 1, 1, 200) * w.reshape(7, 10, 200)).sum(-1),
    "written out": lambda w, x: (w[:, None] * x[::-1]).sum(2),
    "the sum of some rows": lambda w, x: x[:, :9] @ w[3:12],
}
OTHER_FORMS = {
    "some columns": lambda w, x: x[:, :50] @ w[:, 20:70].T,
    "every other row": lambda w, x: x @ w[::2].T,
    "flipped": lambda w, x: x @ w[::-1, ::-1].T,
    "regrouped": lambda w, x: x[:, :100] @ w.reshape(140, 100).T,
    "a matrix for each": lambda w, x: (w[:6] * x).sum(1),
    "itself": lambda w, _: w @ w.T,
    "elementwise": lambda w, x: (w + x[0]).max(0),
    "nothing": lambda w, x: x[:0] @ w.T,
}


@pytest.mark.parametrize("name", FORMS | OTHER_FORMS)
def test_products_however_they_are_written(device, rng, name):
    (weight, values), x = packed(rng), rng.normal(size=(6, 200)).astype(np.float32)
    form = (FORMS | OTHER_FORMS)[name]
    assert_close(form(weight, Tensor(x)), form(values, x), 2e-4)
    if name in FORMS:
        assert "product_int4" in operations(lambda: form(weight, Tensor(x)))


def test_products_that_share_their_factors(device, rng):
    pairs, x = [packed(rng, rows) for rows in (130, 3, 801)], rng.normal(size=(2, 200)).astype(np.float32)
    doubled = Tensor(x) * 2
    results = [(doubled @ weight.T).tanh() for weight, _ in pairs]
    Tensor.realize(*results)
    for result, (_, values) in zip(results, pairs):
        assert_close(result, np.tanh(2 * x @ values.T), 2e-4)


def test_many_factors_and_many_rows(rng):
    weight, values = packed(rng, 40_000, 32, "int8", 32)
    g = rng.normal(size=(300, 40_000)).astype(np.float32)
    assert_close(Tensor(g) @ weight / 200, g @ values / 200, 1e-4)


@pytest.mark.parametrize("format", ["int8", "int4"])
@pytest.mark.parametrize("count", [1, 4, 5, 70])
@pytest.mark.parametrize(("rows", "width", "group"), [(1, 32, 32), (203, 600, 96)])
def test_rounded_activations(device, rng, format, count, rows, width, group):
    weight, values = packed(rng, rows, width, format, group, activations="int8")
    assert_rounded_product(weight, values, rng.normal(size=(count, width)).astype(np.float32))


def test_what_is_not_finite_spreads_along_its_own_row(rng):
    for activations in ("float32", "int8"):
        weight, _ = packed(rng, activations=activations)
        for count in (3, 40):
            x = np.zeros((count, 200), np.float32)
            x[0, 199], x[1, 7] = np.nan, np.inf
            found = (Tensor(x) @ weight.T).numpy()
            assert not np.isfinite(found[:2]).any()
            assert not found[2:].any()


def test_nothing_keeps_a_weight_decoded(device, rng):
    model, x = nn.Linear(512, 1024, bias=False), Tensor.randn(9, 512).realize()
    before = -model.weight.realize().nbytes() + GlobalCounters.mem_used
    nn.quantize(model, "int4")
    twin = nn.Linear(512, 1024, bias=False)
    nn.state.load_state_dict(twin, nn.state.get_state_dict(model))
    moved, cloned = model.weight.to("CPU:1").realize(), model.weight.clone().realize()
    expected, replayed = x.numpy() @ model.weight.realize().numpy().T, jit(twin)
    for result in (model(x), twin(x), replayed(x), replayed(x), x.to("CPU:1") @ moved.T, x @ cloned.T):
        assert_close(result, expected, 1e-4)
    assert GlobalCounters.mem_used - before < 512 * 1024 * 2
    for function in (
        lambda: replayed(x),
        lambda: jit(lambda w: x @ w.T)(cloned),
        lambda: model(x).sum().gradient(x)[0],
    ):
        assert "product_int4" in operations(function)
        assert "shr" not in operations(function)


def test_a_replay_follows_its_weight(rng):
    layer, x = nn.Linear(64, 8, bias=False), Tensor.randn(2, 64).realize()
    replayed = jit(layer)
    for change in (
        lambda: nn.quantize(layer, "int8"),
        lambda: nn.quantize(layer, "int4"),
        lambda: layer.weight.replace(packed(rng, 8, 64)[0]),
        jit(lambda: layer.weight.assign(layer.weight * 2)),
        lambda: nn.quantize(layer, "int4"),
        lambda: layer.weight[2].assign(1),
    ):
        replayed(x)
        change()
        assert_close(replayed(x), x.numpy() @ layer.weight.numpy().T, 1e-4)


def test_under_transforms(device, rng):
    (weight, values), x = packed(rng, 64, 64), rng.normal(size=(5, 64)).astype(np.float32) / 8
    given, step = Tensor(x), lambda rows: (rows @ weight.T).tanh()
    once = np.tanh(x @ values.T)
    assert_close(rg.vmap(step)(given), once, 1e-4)
    assert_close(rg.fori_loop(0, 2, lambda _, rows: step(rows), given), np.tanh(once @ values.T), 1e-4)
    for function in (step, rg.checkpoint(step), jit(step)):
        assert_close(rg.grad(lambda rows, f=function: f(rows).sum())(given), (1 - once**2) @ values, 1e-4)
    replayed = jit(step)
    for count in (2, 5):
        assert_close(replayed(given[: Variable("count", 1, 5).bind(count)]), once[:count], 1e-4)
    with Context(NOOPT=1):
        assert_close(step(given * 1), once, 1e-4)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_sharded(rng, axis):
    (weight, values), x, devices = packed(rng), rng.normal(size=(3, 200)).astype(np.float32), ("CPU", "CPU:1")
    sharded = weight.shard(devices, axis).realize()
    for function in (lambda rows: rows @ sharded.T, jit(lambda rows: rows @ sharded.T)):
        assert_close(function(Tensor(x).shard(devices)), x @ values.T, 2e-4)


def test_copies_have_its_values(rng, tmp_path):
    weight, values = packed(rng)
    nn.state.safe_save({"w": weight}, tmp_path / "w.safetensors")
    saved = nn.state.safe_load(tmp_path / "w.safetensors")["w"]
    for twin in (saved, copy.deepcopy(weight), pickle.loads(pickle.dumps(weight)), np.from_dlpack(weight)):
        assert_close(twin, values, 0)


def test_lora_trains_as_on_the_decoded_weights(device, rng):
    tokens, losses = Tensor(rng.integers(50, size=(4, 6))), []
    for is_decoded in (False, True):
        Tensor.manual_seed(1)
        model = [nn.Embedding(50, 64), nn.Linear(64, 96), Tensor.tanh, nn.Linear(96, 50)]
        for weight in nn.quantize(model, "int4", 32):
            weight.replace(Tensor(weight.numpy()) if is_decoded else weight)
        optimizer = nn.optim.Adam(nn.add_lora(model, rank=2), 0.05)

        @jit
        def step(model=model, optimizer=optimizer):
            optimizer.zero_grad()
            loss = tokens.sequential(model).sparse_categorical_crossentropy(tokens).backward()
            optimizer.step()
            return loss

        with Context(TRAINING=1):
            losses.append([step().item() for _ in range(6)])
            assert ("product_int4" in operations(step)) != is_decoded
    assert losses[0][-1] < losses[0][0]
    assert_close(*losses, 1e-4)


def test_a_weight_that_is_trained_is_decoded(rng):
    weight, values = packed(rng)
    weight.requires_grad = True
    optimizer = nn.optim.SGD([weight], 0.5)
    with Context(TRAINING=1):
        (Tensor.ones(200) @ weight.T).sum().backward()
        optimizer.step()
    assert_close(weight, values - 0.5)


def test_which_layers_are_quantised():
    model = {
        "embed": nn.Embedding(10, 32),
        "mid": nn.Linear(32, 32),
        "up": nn.Linear(32, 32),
        "head": nn.Linear(32, 10),
    }
    model["head"].weight = model["embed"].weight
    nn.add_lora(model, targets=["mid"])
    assert nn.quantize(model, exclude=["head", "up"]) == [model["mid"].base_layer.weight]
    assert len(nn.quantize(model)) == 3
    assert model["head"].weight is model["embed"].weight


def test_a_refusal_changes_nothing():
    model = [nn.Linear(32, 2), nn.Linear(32, 2)]
    before = model[0].weight.numpy()
    model[1].weight[1, 3] = np.inf
    for options, message in [
        ({}, "1.weight has values that are infinite"),
        ({"format": "int3"}, "int3"),
        ({"group_size": 48}, "multiple of 32"),
        ({"activations": "float16"}, "activations"),
        ({"exclude": "lm_head"}, "no .* layer named lm_head"),
    ]:
        with pytest.raises(ValueError, match=message):
            nn.quantize(model, **options)
    assert_close(model[0].weight, before, 0)
    with pytest.raises(ValueError, match="no Linear or Embedding"):
        nn.quantize(nn.RMSNorm(4))
