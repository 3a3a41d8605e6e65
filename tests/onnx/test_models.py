"""Loading, calling and training ONNX models."""

import copy
import math
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import rgtensor
from rgtensor import Context, GlobalCounters, Tensor, nn
from rgtensor.onnx import UnsupportedError, load, stages

from tests.checks import assert_close
from tests.onnx.graphs import one_node, onnx, parsed

erf = np.vectorize(math.erf)


@pytest.fixture
def layer(rng):
    """A model, its weight and its bias."""
    w, b = rng.standard_normal((200, 100), np.float32), rng.standard_normal(100, np.float32)
    text = "g (float[N, 200] x) => (float[N, 100] z, float[N, 100] a) { y = MatMul(x, w)  a = Add(y, b)  z = Relu(a) }"
    return parsed(text, w=w, b=b), w, b


@pytest.fixture
def traces(monkeypatch):
    """Grows by one for each stage that is traced."""
    seen, stage = [], stages._stage
    monkeypatch.setattr(stages, "_stage", lambda *args: seen.append(1) or stage(*args))
    return seen


def kernels(model, **inputs):
    with rgtensor.profile() as profile:
        model(**inputs)
    return [event.kernel.name for event in profile.events]


def test_outputs_come_in_order_from_arrays_tensors_and_lists(layer, rng, device, traces):
    (stored, w, b), x = layer, rng.standard_normal((3, 200), np.float32)
    model = load(stored)
    for given in (x, Tensor(x), Tensor(x, "CPU"), x.tolist(), rgtensor.numpy.asarray(x), np.asfortranarray(x)):
        found = model(x=given)
        assert list(found) == ["z", "a"] and found["a"].device == model.device == Tensor([0]).device
        assert_close(found["a"], x @ w + b, 1e-4)
    assert len(traces) == 1
    assert model.inputs == {"x": rgtensor.onnx.Port(("N", 200), rgtensor.dtypes.float32)}
    assert model(x=x[:0])["z"].shape == (0, 100)


def test_inputs_come_by_name_in_order_or_in_a_dict():
    model = load(parsed("g (int64[2] a, int64[2] b) => (int64[2] c) { c = Sub(a, b) }"))
    a, b = Tensor([5, 7]), Tensor([1, 2])
    for found in (model(a, b), model(a, b=b), model({"b": b, "a": a}), rgtensor.export(model, a, b)(a, b)):
        assert found["c"].tolist() == [4, 5]
    with pytest.raises(TypeError, match="takes 'a', 'b', not 3 inputs"):
        model(a, b, b)
    with pytest.raises(TypeError, match="'a' twice"):
        model(a, a=a, b=b)


@pytest.mark.parametrize(
    ("node", "message"),
    [(f"y = Split<num_outputs={2**62}>(x)", "Split.*num_outputs"), ("y = Pack<bits=10>(x)", "Pack")],
)
def test_an_attribute_that_makes_no_sense_is_named(node, message):
    with pytest.raises(ValueError, match=f"the model: .*{message}"):
        load(parsed(f"g (uint8[4] x) => (uint8[4] y) {{ {node} }}", opset=29))(np.zeros(4, np.uint8))


def test_causal_attention_over_other_keys_than_its_queries_is_refused():
    inputs = [np.ones((1, length, 4), np.float32) for length in (3, 5, 5)]
    stored, given = one_node("com.microsoft.MultiHeadAttention", inputs, num_heads=2, unidirectional=1)
    with pytest.raises(NotImplementedError, match="unidirectional"):
        load(stored)(given)


def test_outputs_share_nothing_with_inputs_weights_or_each_other():
    model = load(
        parsed("g (float[2] self) => (float[2] a, float[2] w, float[2] self) { a = Identity(w) }", w=np.ones(2, "f"))
    )
    for jit in (1, 0):
        with Context(JIT=jit):
            found = model(self=(x := Tensor([3.0, 4.0])))
            found["a"].assign(7.0), found["self"].assign(8.0)
            assert (x.tolist(), model.weights["w"].tolist(), found["w"].tolist()) == ([3, 4], [1, 1], [1, 1])


def test_gradients_reach_the_weights_and_later_calls_see_the_steps(layer, rng):
    (stored, w, b), x = layer, rng.standard_normal((3, 200), np.float32)
    model = load(stored)
    model(x=x)
    assert list(nn.state.get_state_dict(model)) == ["weights.w", "weights.b"]
    optimiser = nn.optim.SGD(nn.state.get_parameters(model), lr=0.5)

    def step(x):
        optimiser.zero_grad()
        model(x=x)["z"].sum().backward()
        optimiser.step()

    jitted = rgtensor.jit(step)
    for train in (step, jitted, jitted):
        with Context(TRAINING=1):
            train(Tensor(x))
        passes = (x @ w + b > 0).astype(np.float32)
        w, b = w - 0.5 * x.T @ passes, b - 0.5 * passes.sum(0)
        with rgtensor.no_grad():
            assert_close(model(x=x)["a"], x @ w + b, 1e-3)
    model.weights["b"] = Tensor(b + 1)
    with rgtensor.no_grad():
        assert_close(model(x=x)["a"], x @ w + b + 1, 1e-3)
        model.weights = model.weights | {"b": Tensor(b + 2)}
        assert_close(model(x=x)["a"], x @ w + b + 2, 1e-3)


def test_transforms_see_through_a_model(layer, rng):
    (stored, w, b), x = layer, rng.standard_normal((2, 3, 200), np.float32)
    model = load(stored)
    assert_close(rgtensor.grad(lambda x: model(x=x)["a"].sum())(Tensor(x[0])), np.tile(w.sum(1), (3, 1)), 1e-4)
    assert_close(rgtensor.vmap(lambda x: model(x=x)["a"])(Tensor(x)), x @ w + b, 1e-4)
    given = Tensor(x[0], requires_grad=True)
    model(x=given)["a"].sum().backward()
    assert_close(given.grad, np.tile(w.sum(1), (3, 1)), 1e-4)


def test_backward_from_a_replay_is_an_error_and_not_silence(layer):
    with pytest.raises(RuntimeError, match="jit"):
        load(layer[0])(x=np.ones((1, 200), "f"))["z"].sum().backward()


def test_statistics_scales_and_exponents_are_not_trained():
    ones = {name: np.ones(2, "f") for name in ("gain", "shift", "mean", "variance")}
    text = """g (float[1, 2, 3] x) => (float[1, 2, 6] y) {
        a = BatchNormalization(x, gain, shift, mean, variance)  b = Pow(a, two)  y = Resize(b, "", scales) }"""
    model = load(parsed(text, **ones, two=np.array([2], "f"), scales=np.array([1, 1, 2], "f")))
    assert {name: x.is_param for name, x in model.weights.items()} == dict(zip(ones, [True, True, False, False]))


def test_copies_are_independent(layer):
    model, x = load(layer[0]), np.zeros((1, 200), "f")
    model(x=x)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        twin.weights["b"].assign(2.0)
        assert_close(twin(x=x)["a"], np.full((1, 100), 2))
        assert_close(model(x=x)["a"][0], layer[2])


def test_an_input_with_an_initializer_may_be_left_out():
    model = load(parsed("g (float[6] x, int64[2] s) => (float[A, B] y) { y = Reshape(x, s) }", s=[2, 3]))
    x = np.ones(6, "f")
    assert [model(x=x, **more)["y"].shape for more in ({}, {"s": [3, 2]}, {})] == [(2, 3), (3, 2), (2, 3)]
    model.weights["s"].assign(Tensor([6, 1]))
    assert model(x=x)["y"].shape == (6, 1)


def test_shape_arithmetic_runs_no_kernel(traces):
    text = """g (float[A, B, C] x) => (float[D, E] y) {
        s = Shape(x)  a = Gather(s, zero)  b = Gather(s, one)  n = Mul(a, b)  f = Cast<to = 1>(n)  r = Ceil(f)
        i = Cast<to = 7>(r)  u = Unsqueeze(i, axes)  t = Concat<axis = 0>(u, rest)  v = Reshape(x, t)  y = Exp(v) }"""
    model = load(parsed(text, zero=0, one=1, axes=[0], rest=[-1]))
    assert kernels(model, x=np.ones((2, 3, 4), "f")) == ["exp (24)"] and len(traces) == 1


def test_only_a_stage_with_new_shapes_is_traced_again(traces, device):
    text = """g (float[N] x) => (float[1, M] y, float[K] r) {
        p = Greater(x, zero)  at = NonZero(p)  g = Gather(x, at)  y = Mul(g, g)
        most = ReduceMax<keepdims = 0>(y)  r = Range(zero, most, four) }"""
    model, counts = load(parsed(text, zero=np.float32(0), four=np.float32(4))), []
    for x in np.array([[1, -1, 3], [-2, 3, 2], [1, 2, 3], [0, 4, 1]], "f"):
        y, r = model(x=x).values()
        assert_close(y, x[x > 0][None] ** 2)
        assert_close(r, np.arange(0, x.max() ** 2, 4))
        counts.append(len(traces))
    assert counts[0] == counts[1] < counts[2] < counts[3]


def test_random_numbers_are_fresh_and_follow_the_seed():
    model = load(
        parsed("g (float[500] x) => (float[500] y) { a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b) }")
    )
    draws = []
    for seed in (1, 1):
        Tensor.manual_seed(seed)
        draws.append([model(x=np.ones(500, "f"))["y"].numpy() for _ in range(2)])
    assert np.array_equal(*draws) and not np.array_equal(*draws[0]) and 1.2 < draws[0][0].std() < 1.6


def test_nodes_out_of_order_and_local_functions():
    text = """g (float[2] x) => (float[2] y) { y = own.Twice<by = 3.0>(h)  h = Neg(x) }
        <domain: "own", opset_import: ["" : 17]> Twice<by>(a) => (b)
        { c = Constant<value_float: float = @by>()  b = Mul(a, c) }"""
    model = parsed(text)
    model.opset_import.append(onnx.helper.make_opsetid("own", 1))
    assert load(model)(x=[1, 2])["y"].tolist() == [-3, -6]


def test_a_long_scan_is_not_traced_for_each_trip(traces):
    text = """g (float[2] s, float[2, T] x) => (float[2] last, float[2, T] all) {
        last, all = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
            scan_input_directions = [1], body = b (float[2] a, float[2] r) => (float[2] n, float[2] o) {
            n = Add(a, r)  o = Mul(n, s) }> }"""
    x = np.arange(200, dtype="f").reshape(2, 100)
    assert_close(load(parsed(text))(s=[2, 2], x=x)["all"], 2 * (2 + x[:, ::-1].cumsum(1)))
    assert len(traces) < 5


SCORES = {
    "divided": "p = MatMul(q, t)  d = Div(p, root)  s = Add(d, bias)",
    "both scaled": "n = Shape<start = -1>(q)  w = Cast<to = 1>(n)  r = Sqrt(w)  i = Reciprocal(r)  h = Sqrt(i)"
    "  a = Mul(q, h)  b = Mul(t, h)  p = MatMul(a, b)  s = Add(bias, p)",
    "chosen": "p = MatMul(q, t)  d = Div(p, root)  m = Less(bias, zero)  s = Where(m, least, d)",
    "reshaped": "a = Reshape(q, rows)  b = Reshape(t, columns)  p = MatMul(a, b)  u = Reshape(p, whole)"
    "  d = Add(u, bias)  s = Div(d, root)",
}


@pytest.mark.parametrize("form", SCORES)
def test_attention_that_is_spelled_out_is_one_kernel(form, rng):
    text = f"""g (float[2, 3, 64, 16] q, float[2, 3, 64, 16] k, float[2, 1, 1, 64] bias) => (float[2, 3, 64, 16] y) {{
        t = Transpose<perm = [0, 1, 3, 2]>(k)  {SCORES[form]}  e = Softmax<axis = -1>(s)  y = MatMul(e, k) }}"""
    numbers = {name: np.float32(x) for name, x in {"root": 4, "zero": 0, "least": np.finfo("f").min}.items()}
    model = load(parsed(text, **numbers, rows=[6, 64, 16], columns=[6, 16, 64], whole=[2, 3, 64, 64]))
    q, k = rng.standard_normal((2, 2, 3, 64, 16), np.float32)
    bias = np.where(rng.random((2, 1, 1, 64)) < 0.3, -1e4, 0).astype("f")
    shares = np.exp(q @ k.swapaxes(2, 3) / 4 + bias)
    assert_close(model(q=q, k=k, bias=bias)["y"], shares / shares.sum(-1, keepdims=True) @ k)
    names = kernels(model, q=q, k=k, bias=bias)
    assert any("attention" in name for name in names) and not any("product" in name for name in names)


ERF, TANH = (
    "d = Div(x, root)  e = Erf(d)  g = Add(e, one)",
    "u = Mul(cubic, c)  s = Add(x, u)  v = Mul(s, slope)  t = Tanh(v)  g = Add(one, t)",
)


@pytest.mark.parametrize(
    ("nodes", "method"),
    [
        (f"{ERF}  p = Mul(x, g)  y = Mul(p, half)", lambda x: x.gelu("none")),
        (f"{ERF}  p = Mul(half, g)  y = Mul(x, p)", lambda x: x.gelu("none")),
        (f"c = Pow(x, three)  {TANH}  p = Mul(x, half)  y = Mul(p, g)", Tensor.gelu),
        (f"q = Mul(x, x)  c = Mul(x, q)  {TANH}  p = Mul(x, g)  y = Mul(half, p)", Tensor.gelu),
        (
            "m = ReduceMean<axes = [-1]>(x)  c = Sub(x, m)  q = Pow(c, two)  v = ReduceMean<axes = [-1]>(q)"
            "  s = Add(v, half)  r = Sqrt(s)  y = Div(c, r)",
            lambda x: x.layernorm(-1, 0.5),
        ),
    ],
)
def test_gelus_and_norms_that_are_spelled_out_become_ours(nodes, method):
    numbers = {
        "root": 2**0.5,
        "one": 1,
        "half": 0.5,
        "two": 2,
        "three": 3,
        "cubic": 0.044715,
        "slope": (2 / np.pi) ** 0.5,
    }
    model = load(
        parsed(f"g (float[4, 8] x) => (float[4, 8] y) {{ {nodes} }}", **{k: np.float32(v) for k, v in numbers.items()})
    )
    x = Tensor.randn(4, 8).realize()
    with Context(JIT=0):
        assert model(x=x)["y"].uop is method(x).uop


def test_what_only_resembles_a_gelu_is_left_as_it_is():
    text = f"g (float[8] x) => (float[8] y) {{ {ERF}  p = Mul(x, g)  y = Mul(p, half) }}"
    x = np.linspace(-2, 2, 8, dtype="f")
    for root, one in [(1.41, 1), (2**0.5, 2)]:
        model = load(parsed(text, root=np.float32(root), one=np.float32(one), half=np.float32(0.5)))
        assert_close(model(x=x)["y"], x * (one + erf(x / root)) / 2, 1e-6)


def test_four_bit_weights_stay_packed(rng):
    packed, scales = rng.integers(0, 256, (512, 16, 16), np.uint8), rng.random((512, 16), np.float32)
    inputs = [rng.standard_normal((1, 512), np.float32), packed, scales]
    stored, given = one_node("com.microsoft.MatMulNBits", inputs, K=512, N=512, block_size=32)
    weight = (np.stack([packed & 15, packed >> 4], -1).reshape(512, 16, 32) - 8.0) * scales[..., None]
    model = load(stored)
    assert_close(model(**given)["out0"], inputs[0] @ weight.reshape(512, 512).T, 1e-3)
    GlobalCounters.reset()
    model(**given)
    assert GlobalCounters.global_mem < 512 * 512


def test_one_error_lists_all_that_is_unsupported():
    text = """g (float[2] x, string[1] words) => (float[2] y) {
        a = Frobnicate(x)  b = own.Thing(a)  c = Frobnicate(b)  d = Relu<leak = 1>(c)  unused = Forgotten(x)
        e = Cast<to = 17>(d)  y = If(e) <then_branch = t () => (float[2] r) { r = Inner(x) },
                                         else_branch = f () => (float[2] r) { r = Neg(x) }> }"""
    with pytest.raises(UnsupportedError) as raised:
        load(parsed(text))
    assert str(raised.value).partition(": ")[2] == (
        "Cast to float8e4m3fn (1), Frobnicate (2), Inner (1), Relu with the attribute leak (1), "
        "inputs or outputs of string (1), own.Thing (1)"
    )


@pytest.mark.parametrize("opset", [6, 99])
def test_an_opset_whose_meanings_are_unknown_is_refused(opset):
    with pytest.raises(UnsupportedError, match=f"Add of opset {opset}"):
        load(parsed("g (float[2] x) => (float[2] y) { y = Add(x, x) }", opset))


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"idz": [[1]]}, ValueError, "has no input 'idz'; it takes 'ids', 'mask'"),
        ({"mask": ...}, ValueError, "needs the input 'mask'"),
        ({"ids": np.ones((1, 3), np.int32)}, TypeError, "'ids' must have the dtype int64, not int32"),
        ({"ids": [[1.5, 2, 3]]}, TypeError, "'ids' must have the dtype int64, not float32"),
        ({"mask": np.ones((1, 3, 2))}, TypeError, "'mask' must have the dtype float32, not float64"),
        ({"ids": "words"}, TypeError, "'ids' cannot be a tensor"),
        ({"ids": None}, TypeError, "'ids' cannot be a tensor"),
        ({"ids": [1, 2, 3]}, ValueError, r"'ids' must have the shape \(1, 'T'\), not \(3,\)"),
        ({"mask": Tensor.ones(1, 3, 4)}, ValueError, r"'mask' must have the shape \(1, 'T', 2\), not \(1, 3, 4\)"),
        ({"ids": [[1, 2]]}, ValueError, "T is 2 in 'ids' and 3 in 'mask'; in the Mul node 'y'"),
        ({"ids": [[1, 5, 2]]}, IndexError, "Gather node 'e': an element of 'ids' is not among the 5 entries"),
    ],
)
def test_a_wrong_input_is_named(changes, kind, message):
    text = "g (int64[1, T] ids, float[1, T, 2] mask) => (float[1, T, 2] y) { e = Gather(w, ids)  y = Mul(e, mask) }"
    model, good = load(parsed(text, w=np.ones((5, 2), "f"))), {"ids": [[1, -5, 4]], "mask": np.ones((1, 3, 2), "f")}
    with pytest.raises(kind, match=message):
        model(**{name: x for name, x in (good | changes).items() if x is not ...})
    assert model(**good)["y"].sum().item() == 6


@pytest.mark.parametrize("jit", [0, 1])
def test_a_computed_index_that_is_out_of_range_is_an_error(jit, device):
    text = """g (int64[N] x) => (float[N] y) {
        a = Gather(w, x)  at = Add(x, x)  b = GatherElements(w, at)  y = Add(a, b) }"""
    model = load(parsed(text, w=np.arange(5, dtype="f")))
    with Context(JIT=jit):
        assert model(x=[2, -1])["y"].tolist() == [6, 7]
        for x, name in ([0, 3], "at"), ([-6, 0], "x"):
            with pytest.raises(IndexError, match=f"an element of '{name}'"):
                model(x=x)


def test_the_angle_of_the_origin_is_zero_as_it_was_before_export():
    text = """g (float[4] y, float[4] x) => (float[4] angle) {
        d = Div(y, x)  a = Atan(d)  up = Greater(y, zero)  more = Add(a, pi)  less = Sub(a, pi)
        turned = Where(up, more, less)  left = Less(x, zero)  angle = Where(left, turned, a) }"""
    y, x = np.array([[0, 1, -1, 2], [0, 0, -1, -3]], "f")
    assert_close(load(parsed(text, zero=np.float32(0), pi=np.float32(np.pi)))(y=y, x=x)["angle"], np.arctan2(y, x))


def test_a_damaged_file_is_named(layer, tmp_path):
    whole, path = layer[0].SerializeToString(), tmp_path / "broken.onnx"
    contents = [b"version https://git-lfs.github.com/spec/v1\n", *(whole[:end] for end in (0, 2, 50, 9000, -1))]
    for harm in (
        lambda graph: setattr(graph.initializer[0], "raw_data", b"1234"),
        lambda graph: setattr(graph.initializer[0], "data_type", 99),
        lambda graph: graph.initializer.pop(),
        lambda graph: graph.node[0].input.pop(),
        lambda graph: graph.node[0].input.__setitem__(0, "z"),
        lambda graph: graph.node[0].output.__setitem__(0, "a"),
        lambda graph: setattr(graph.input[0].type.tensor_type, "elem_type", 99),
    ):
        harm((model := copy.deepcopy(layer[0])).graph)
        contents.append(model.SerializeToString())
    for each in contents:
        path.write_bytes(each)
        with pytest.raises(ValueError, match=r"broken\.onnx is damaged"):
            load(path)


def test_any_changed_byte_gives_a_model_or_a_plain_error(rng):
    text = """g (float[1, 2, 4] x) => (float[1, N] y) {
        c = Conv<pads = [1, 1]>(x, w)  k = Constant<value = int64[2] {1, -1}>()
        e = Elu<alpha = 0.5>(c)  y = Reshape(e, k) }"""
    whole, loaded = parsed(text, w=np.ones((2, 2, 3), "f")).SerializeToString(), 0
    for at in range(len(whole)):
        for byte in rng.integers(0, 256, 6):
            try:
                load(whole[:at] + bytes([byte]) + whole[at + 1 :])(x=np.ones((1, 2, 4), "f"))
                loaded += 1
            except (ValueError, TypeError, NotImplementedError) as error:
                assert str(error).startswith("the model"), error
    assert loaded > 50


@pytest.fixture
def split_model(layer, tmp_path):
    (folder := tmp_path / "model").mkdir()
    onnx.save(
        copy.deepcopy(layer[0]), folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0
    )
    return folder / "m.onnx"


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        next(entry for entry in tensor.external_data if entry.key == "location").value = str(location)
    path.write_bytes(model.SerializeToString())


def test_weights_in_another_file(split_model, layer, tmp_path, device):
    x, folder = np.ones((1, 200), "f"), split_model.parent
    models = [load(split_model), nn.onnx.OnnxRunner(Tensor(split_model))._model]
    # As a hub's cache has them.
    (blobs := tmp_path / "blobs").mkdir()
    for name in ("m.onnx", "m.data"):
        (folder / name).symlink_to((folder / name).rename(blobs / name.upper()))
    for model in (*models, load(split_model)):
        assert_close(model(x=x)["a"], x @ layer[1] + layer[2], 1e-4)


def test_weights_outside_the_folder_are_refused(split_model, tmp_path):
    outside = shutil.copy(split_model.with_name("m.data"), tmp_path / "other.data")
    split_model.with_name("link").symlink_to(outside)
    for location in ("../other.data", outside, "link"):
        relocate(split_model, location)
        with pytest.raises(ValueError, match="outside its folder"):
            load(split_model)


def test_missing_or_short_weights_are_named(split_model):
    with pytest.raises(ValueError, match="load it from its path"):
        load(split_model.read_bytes())
    os.truncate(split_model.with_name("m.data"), 1000)
    with pytest.raises(ValueError, match=r"m\.data is truncated"):
        load(split_model)
    split_model.with_name("m.data").unlink()
    with pytest.raises(FileNotFoundError, match=r"m\.data"):
        load(split_model)


def test_tinygrads_runner(layer, webgpu):
    from rgtensor.nn.onnx import OnnxRunner

    runner, x = OnnxRunner(Tensor(layer[0].SerializeToString())), np.ones((1, 200))
    assert (runner.graph_inputs["x"].shape, runner.graph_outputs) == (("N", 200), ("z", "a"))
    for device in ("WEBGPU", "CPU"):
        with pytest.warns(UserWarning, match="'x' is cast from float64"):
            found = runner.to(device)({"x": x, "spare": 0})["a"]
        assert found.device.startswith(device)
        assert_close(found, x @ layer[1] + layer[2], 1e-4)


def test_the_onnx_package_is_imported_only_to_load():
    program = """if True:
        import sys, rgtensor
        assert "rgtensor.onnx" not in sys.modules
        sys.modules["onnx"] = None
        rgtensor.onnx.load("model.onnx")"""
    assert (
        "pip install 'rgtensor[onnx]'"
        in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )
