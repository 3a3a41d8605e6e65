"""Exported programs in Python and in Rust: their inputs, their state, and what cannot be stored."""

import collections
import contextlib
import dataclasses
import json
import os
import subprocess
import threading

import embed
import numpy as np
import pytest
import rgtensor.numpy as rnp
from rgtensor import Context, GlobalCounters, JitError, Program, Tensor, Variable, export, grad, jit, nn, wgsl_kernel

from tests import EXAMPLES, ROOT
from tests.checks import assert_close, assert_same
from tests.exporting import cases, runtimes
from tests.fuzz import exports
from tests.processes import run_python


@pytest.fixture(scope="module")
def rust():
    with contextlib.closing(runtimes.Rust()) as runner:
        yield runner


def size(name="n", value=2, least=1, most=8):
    return Variable(name, least, most).bind(value)


@pytest.mark.parametrize("case", cases.ALL, ids=lambda case: case.__name__)
def test_a_program_gives_the_same_wherever_it_is_loaded(case, device, rust, tmp_path):
    with Context(DEV="CPU"):
        program, calls, expected = case()
    cases.check(runtimes.after_a_round_trip(program, calls, tmp_path, device), expected)
    if device == "CPU" or case is cases.training:
        cases.check(rust(program, calls, tmp_path, device), expected)
    cases.check(runtimes.in_python(program, calls), expected)


def test_random_programs(rust, tmp_path):
    assert not list(exports.failures(map(exports.program_of, range(60)), tmp_path, rust))


def test_a_program_from_a_gpu_runs_on_the_cpu(webgpu, tmp_path):
    program, calls, expected = cases.linear_algebra()
    assert program.device == "WEBGPU"
    cases.check(runtimes.after_a_round_trip(program, calls, tmp_path, "CPU"), expected)


def test_export_runs_nothing_and_shares_nothing():
    shared = np.array([1.0, 2.0], np.float32)
    total, scale = Tensor([0.0, 0.0]), rnp.from_dlpack(shared).tensor
    program = export(lambda x: total.assign(total + x * scale), Tensor([9.0, 9.0]))
    first = program([1, 1])
    total += 100
    shared[:] = 0
    first += 1000
    assert (program([1, 1]).tolist(), total.tolist()) == ([2, 4], [100, 100])
    program.state()["total"].assign(0).realize()
    assert program.state()["total"].tolist() == [2, 4]


def test_examples_that_alias_do_not_bind_later_inputs():
    x = Tensor([1.0, 2.0])
    assert export(lambda a, b: a - b + x, x, x)([10, 20], [1, 1]).tolist() == [10, 21]


def test_a_cache_is_written_in_place():
    cache = Tensor.zeros(1 << 12, 256).realize()

    def step(row, at):
        cache[at] = row
        return cache[at].sum()

    program = export(step, Tensor.ones(256), size("at", 0, 0, 4095))
    program(Tensor.ones(256), 0)
    GlobalCounters.reset()
    assert program(Tensor.ones(256), 9).item() == 256
    assert GlobalCounters.global_mem < cache.nbytes() / 10


def test_random_numbers_go_on_from_the_stream_and_from_the_file(tmp_path):
    Tensor.manual_seed(5)
    program = export(lambda x: x + Tensor.rand(3), Tensor.zeros(3))
    first, second = Tensor.rand(3).numpy(), Tensor.rand(3).numpy()
    assert_same(program([0, 0, 0]), first)
    program.save(tmp_path / "p")
    assert_same(Program.load(tmp_path / "p")([0, 0, 0]), second)


def test_gradients_accumulate_as_they_would_in_python():
    w = Tensor([1.0, 1.0], requires_grad=True)

    def accumulate(x):
        (w * x).sum().backward()
        return w.grad

    program = export(accumulate, Tensor([0.0, 0.0]))
    assert [program([1, 2]).tolist() for _ in range(2)] == [[1, 2], [2, 4]]
    assert w.grad is None


def test_an_inputs_gradient_starts_anew_on_each_call():
    def slope(x):
        (x * x).sum().backward()
        return x.grad

    program = export(slope, Tensor([0.0], requires_grad=True))
    assert [program([3]).item() for _ in range(2)] == [6, 6]


def test_state_is_named_by_its_path_and_stored_once():
    class Tied:
        def __init__(self):
            self.layers, self.unused = [nn.Linear(2, 2)], Tensor.ones(5)
            self.head = self.layers[0].weight.T

        def __call__(self, x):
            return self.layers[0](x) @ self.head

    assert set(export(Tied(), Tensor.ones(2)).state()) == {"layers[0].weight", "layers[0].bias"}


def test_quantised_weights_stay_packed(tmp_path):
    layer = nn.Linear(256, 256, bias=False)
    nn.quantize(model := [layer], "int4")
    export(model[0], Tensor.ones(256)).save(tmp_path / "p")
    assert (tmp_path / "p").stat().st_size < 256 * 256


def test_nested_arguments_and_results(tmp_path):
    Pair = collections.namedtuple("Pair", "low high")
    Batch = dataclasses.make_dataclass("Batch", ["x", "rows"])

    def function(batch, scale, *, shift):
        y = batch.x[batch.rows[0]] * scale + shift["by"]
        return {"ends": Pair(y.min(), y.max()), 3: [None, "text", rnp.asarray(y)]}

    x = Tensor([1.0, 2.0, 3.0])
    export(function, Batch(x, [Tensor([0, 0])]), 2, shift={"by": np.float32(0)}).save(tmp_path / "p")
    program = Program.load(tmp_path / "p")
    assert [port.name for port in program.inputs] == ["batch['x']", "batch['rows'][0]", "shift['by']"]
    result = program({"rows": [[2, 0]], "x": x}, shift={"by": 10}, scale=2)
    assert [end.item() for end in result["ends"]] == [12, 16]
    assert result[3][:2] == [None, "text"] and type(result[3][2]) is rnp.ndarray
    with pytest.raises(ValueError, match="exported with 2 for scale"):
        program(Batch(x, [[0, 0]]), 3, shift={"by": 0})
    with pytest.raises(TypeError, match=r"shift must be a dict with the keys \['by'\]"):
        program(Batch(x, [[0, 0]]), 2, shift=0)


def test_numpy_style_functions():
    program = export(lambda x: rnp.sort(x)[::-1] / 2, rnp.arange(3))
    assert_same(program(np.array([2, 6, 4])).tensor, np.array([3.0, 2.0, 1.0]))


def test_a_size_may_be_given_in_any_form():
    program = export(lambda n: Tensor.arange(n) + 1, size())
    assert program.inputs == (("n", None, ("n",)),)
    for three in (3, np.int64(3), Tensor(3), size("other", 3)):
        assert program(three).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("inputs", "kind", "message"),
    [
        ((np.ones((3, 2)), np.ones(7, "f"), 0), TypeError, "x must have the dtype float32, not float64"),
        (([[1, 1]] * 9, [1] * 19, 0), ValueError, r"x must have the shape \(n, 2\) with n from 1 to 8, not \(9, 2\)"),
        (([[1, 1]], [1] * 5, 0), ValueError, r"y must have the shape \(2\*n\+1,\) with n = 1 .*, not \(5,\)"),
        (([1, 1], [1] * 3, 0), ValueError, r"x must have the shape \(n, 2\), not \(2,\)"),
        (([[1, 1]], [1] * 3, 6), ValueError, "at must be from 0 to 5, not 6"),
        (([[1, 1]], [1] * 3, 3), ValueError, "needs .* >= 0, and this call has n = 1 and at = 3"),
        (([[1, 1]], [1] * 3, 0.5), TypeError, "at is a size"),
        (([[1, 1]], [1] * 3), TypeError, r"takes \(x, y, at\)"),
    ],
)
def test_a_bad_call_is_named_and_changes_nothing(inputs, kind, message):
    calls = Tensor([0])

    def function(x, y, at):
        calls.assign(calls + 1)
        return x.sum() + y[at : at + 1]

    program = export(function, Tensor.empty(size(), 2), Tensor.empty(2 * size() + 1), size("at", 0, 0, 5))
    with pytest.raises(kind, match=message):
        program(*inputs)
    assert program.state()["calls"].item() == 0


def test_a_branch_on_a_size_is_checked():
    program = export(lambda x: x * 2 if x.shape[0] > 3 else x, Tensor.empty(size(value=5)))
    assert program([1] * 4).tolist() == [2] * 4
    with pytest.raises(ValueError, match="n = 3"):
        program([1] * 3)


class Lazy:
    cache = None

    def __call__(self, x):
        if self.cache is None:
            self.cache = Tensor.zeros(2)
        return self.cache.assign(self.cache + x)


@pytest.mark.parametrize(
    ("function", "example", "kind", "message"),
    [
        (lambda x: x * x.sum().item(), None, RuntimeError, "a traced value cannot be read"),
        (lambda x: x.assign(x + 1), None, ValueError, "writes to its argument x"),
        (lambda state: state.update(h=state["h"] + 1), {"h": Tensor(1)}, ValueError, "changes a list, dict"),
        (lambda x: (x, object()), None, TypeError, r"the object in output\[1\] cannot be stored"),
        (lambda model: 0, nn.Linear(1, 1), TypeError, "the Linear in model cannot be stored"),
        (lambda x: x * int(x.shape[0]), Tensor.empty(size()), ValueError, "reads a size as a Python number"),
        (lambda x: x, Tensor.empty(size() * size()), ValueError, 'tells the value of the Variable "n"'),
        (Lazy(), None, JitError, "call it once before export"),
        ("text", None, TypeError, "expected a function"),
    ],
)
def test_what_cannot_be_stored_says_why(function, example, kind, message):
    with pytest.raises(kind, match=message):
        export(function, Tensor([1.0, 2.0]) if example is None else example)


class LazyByKey(dict):
    def __call__(self, x):
        return self.setdefault("cache", Tensor.zeros(2)).assign(self["cache"] + x)


@pytest.mark.parametrize("kind", [Lazy, LazyByKey])
def test_a_refused_function_can_be_called_and_then_exported(kind):
    model = kind()
    with pytest.raises(JitError):
        export(model, Tensor([1.0, 2.0]))
    assert model(Tensor([1.0, 2.0])).tolist() == [1, 2]
    assert export(model, Tensor([0.0, 0.0]))([1, 1]).tolist() == [2, 3]


def test_a_shader_is_not_stored(webgpu):
    double = wgsl_kernel(
        "@compute @workgroup_size(1) fn main() { y[0] = 2.0 * x[0]; }", ["x"], {"y": "x"}, lambda _: 1, name="double"
    )
    with pytest.raises(NotImplementedError, match=r'shader "double".*runs no code'):
        export(double, Tensor([1.0]))


@pytest.mark.parametrize("transform", [jit, grad, lambda function: lambda x: export(function, x)])
def test_a_program_is_not_traced(transform):
    with pytest.raises(RuntimeError, match="cannot be called inside"):
        transform(export(lambda x: x.sum(), Tensor([1.0])))(Tensor([1.0]))


def test_threads_take_turns():
    total = Tensor.zeros(1 << 16)
    program = export(lambda: total.assign(total + 1)[0])
    threads = [threading.Thread(target=lambda: [program() for _ in range(50)]) for _ in range(4)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert program().item() == 201


def test_a_sharded_model_is_stored_whole(rng):
    weight = rng.normal(size=(4, 6)).astype("f")
    parts = Tensor(weight).shard(("CPU", "CPU:1"), 1).realize()
    program = export(lambda x: (x.shard(("CPU", "CPU:1")) @ parts).sum(), Tensor.ones(4))
    assert_close(program([1, 1, 1, 1]), weight.sum())


def test_an_imported_models_index_is_still_checked(device, tmp_path):
    model, calls = cases.onnx_lookup(), Tensor([0])
    export(lambda rows: (model(rows=rows), calls.assign(calls + 1)), np.array([0])).save(tmp_path / "p")
    program = Program.load(tmp_path / "p")
    with pytest.raises(IndexError, match="not among the 3 entries"):
        program([3])
    assert program([1])[1].item() == 1


@pytest.mark.skipif(not os.environ.get("ALL_EXPORTS"), reason="it needs a release build: run make test-peers")
def test_the_rust_example_embeds_as_python_does(tmp_path):
    run_python(EXAMPLES / "embed.py", "--export", tmp_path)
    sentences = [*embed.SENTENCES, "", "Naïve 你好, DON'T!", "a long one " * 400]
    source = embed.Pretrained("sentence-transformers/all-MiniLM-L6-v2")
    expected = embed.Bert.load(source)(*embed.tokenize(source, sentences)).numpy()
    printed = subprocess.check_output([ROOT / "target/release/embed_sentences", tmp_path, *sentences], text=True)
    assert_close([json.loads(line) for line in printed.splitlines()], expected, 1e-5)
