"""jit gives the un-jitted answer, or raises. test_jit_properties.py draws the functions at random."""

import collections
import copy
import dataclasses
import gc
import queue
import threading
import types
import weakref

import numpy as np
import pytest
import rgtensor.numpy as rnp
from rgtensor import Context, GlobalCounters, Tensor, TinyJit, Variable, jit, nn, no_grad
from rgtensor.engine.jit import JitError

from tests.checks import assert_close


def counted(function):
    """The jitted function, and a list with an item for each time that it is traced."""
    traces = []
    return jit(lambda *args, **kwargs: traces.append(None) or function(*args, **kwargs)), traces


def test_a_replay_runs_no_python_and_leaves_earlier_outputs_alone(device):
    f, traces = counted(lambda x: (x * x + x).sum(1))
    arrays = [np.full((2, 3), value, np.float32) for value in range(4)]
    outputs = [f(Tensor(array)) for array in arrays]
    assert len(traces) == 1
    assert [output.tolist() for output in outputs] == [[0, 0], [6, 6], [18, 18], [36, 36]]


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Batch:
    x: Tensor
    scale: float


def test_containers_keywords_and_arrays_go_both_ways():
    @jit
    def f(batch, pair, *, table):
        return {"sum": batch.x * batch.scale + pair.left[0], "rest": Pair(table["a"] * 2, (None, "text", pair.right))}

    for value in (1.0, 5.0):
        result = f(Batch(Tensor([value]), 2.0), Pair([np.float32([value])], 7), table={"a": rnp.asarray([value])})
        assert result["sum"].tolist() == [3 * value]
        assert isinstance(result["rest"].left, rnp.ndarray) and result["rest"].left.tolist() == [2 * value]
        assert result["rest"].right == (None, "text", 7)


def test_what_a_function_could_tell_apart_traces_again():
    f, traces = counted(lambda x, y, k: x.dropout(1.0) + 1 / (y * k))
    a, b = Tensor([1.0]), Tensor([1.0])
    calls = [(a, b, 0.0), (a, b, -0.0), (a, b, 0), (a, b, False), (a, a, 0.0), (a.expand(2), b, 0.0), (a.int(), b, 0.0)]
    for _ in range(2):
        assert [f(*call).tolist()[0] for call in calls] == [np.inf, -np.inf, *[np.inf] * 5]
        assert len(traces) == len(calls)
    assert f(a, b, 1.0).item() == 2
    with Context(TRAINING=1):
        assert f(a, b, 1.0).item() == 1


def test_an_object_argument_is_traced_again_when_its_attributes_change():
    class Settings:
        def __init__(self):
            self.scale, self.weights = 2, [Tensor([1.0])]

    (f, traces), settings = counted(lambda settings: settings.weights[0] * settings.scale), Settings()
    assert f(settings).item() == 2
    old = settings.weights[0].assign(4)
    assert (f(settings).item(), len(traces)) == (8, 1)
    settings.scale, settings.weights = 3, [old + 1]
    assert f(settings).item() == 15


def test_the_cache_is_bounded():
    f, traces = counted(lambda x, k: x + k)
    for k in [*range(200), 199, 0]:
        assert f(Tensor([0]), k).item() == k
    assert len(traces) == 201


class Counter:
    def __init__(self, start):
        self.total = Tensor([start])

    @TinyJit
    def add(self, x):
        self.total += x
        return self.total * 1


def test_each_instance_has_its_own_cache_and_is_not_kept_alive():
    a, b = Counter(0), Counter(100)
    assert [own.add(Tensor([1])).item() for own in (a, b, a, b)] == [1, 101, 2, 102]
    assert [own.add(Tensor([1])).item() for own in (copy.deepcopy(a), a)] == [3, 3]
    alive = weakref.ref(a)
    del a
    assert alive() is None


def test_nested_jits_and_the_decorators_forms():
    inner = TinyJit(prune=True)(lambda x: x + 1)
    outer = jit(lambda x: inner(inner(x)) * 2)
    assert [f(Tensor([value])).item() for value in (1, 2) for f in (inner, outer)] == [2, 6, 3, 8]


def test_plain_values_in_a_closure_are_frozen_until_reset():
    scale = 2
    f = jit(lambda x: x * scale)
    f(Tensor([1]))
    scale = 3
    assert f(Tensor([1])).item() == 2
    f.reset()
    assert f(Tensor([1])).item() == 3


def test_a_captured_tensor_that_is_swapped_for_another_is_noticed():
    layer = nn.Linear(1, 1, bias=False)
    f = jit(layer)
    f(Tensor([1.0]))
    layer.weight = Tensor([[7.0]])
    assert f(Tensor([1.0])).item() == 7


def test_writes_to_arguments_and_their_views_are_seen(device):
    @jit
    def f(a, b):
        a += 1
        return b * 10

    x, y = Tensor([1, 2, 3]), Tensor([1, 2, 3])
    assert f(x[:2], y[:2]).tolist() == [10, 20]
    assert f(x[:2], x[1:]).tolist() == [40, 30]
    assert f(x[1:], x[:2]).tolist() == [30, 50]
    assert f(y, y).tolist() == [20, 30, 40]
    assert (x.tolist(), y.tolist()) == ([3, 5, 4], [2, 3, 4])


@pytest.mark.parametrize("read", [Tensor.item, Tensor.tolist, Tensor.numpy, bool, float, lambda x: [0, 1][x.int()[0]]])
def test_reading_a_traced_value_raises_and_changes_nothing(read):
    state = Tensor([1.0])
    with pytest.raises(RuntimeError, match="traced value cannot be read"):
        jit(lambda x: read(state.assign(x) + 0))(Tensor([0.0]))
    assert state.item() == 1
    assert jit(lambda x: x + 1)(state).item() == 2


def test_a_tensor_that_escapes_raises():
    class Recurrent:
        h = Tensor([1.0])

        @jit
        def step(self, x):
            self.h = self.h + x

    log, table = [], {"h": Tensor([1.0])}
    with pytest.raises(JitError, match="escaped"):
        Recurrent().step(Tensor([1.0]))
    with pytest.raises(JitError, match="escaped"):
        jit(lambda x: log.append(x * 2))(Tensor([1.0]))
    assert log == []
    # No search looks inside a queue.
    hidden = queue.SimpleQueue()
    with pytest.raises(JitError, match="escaped"):
        jit(lambda x: hidden.put(x * 2))(Tensor([1.0]))
    with pytest.raises(RuntimeError, match="traced"):
        hidden.get().item()
    with pytest.raises(JitError, match="changed a list, dict"):
        jit(lambda table: table.update(h=table["h"] + 1))(table)
    with pytest.raises(JitError, match="NumPy array"):
        jit(lambda array: array.assign(0))(np.ones(2))


def test_state_made_on_the_first_call_is_kept():
    class Lazy:
        @jit
        def add(self, x):
            if not hasattr(self, "total"):
                self.total = Tensor.zeros(2).contiguous().realize()
            return self.total.assign(self.total + x) * 1

    lazy = Lazy()
    assert [lazy.add(Tensor([1.0, 2.0])).tolist() for _ in range(3)] == [[1, 2], [2, 4], [3, 6]]


def added_in_a_new_attribute(model, x):
    if not hasattr(model, "is_ready"):
        model.total, model.is_ready = x * 0 + 10, True
    return model.total.assign(model.total + x)


def added_in_place_of_none(model, x):
    model.cache = x * 0 + 10 if model.cache is None else model.cache
    return model.cache.assign(model.cache + x)


def added_in_place_of_a_number(model, x):
    if model.table["calls"] == 0:
        model.table.update(calls=1, total=x * 0 + 10)
    return model.table["total"].assign(model.table["total"] + x)


def added_in_a_list(model, x):
    if not model.layers:
        model.layers += [Tensor([4.0]), Tensor([6.0])]
    return model.layers[0].assign(model.layers[0] + x) + model.layers[1]


def added_after_a_first_write(model, x):
    if model.is_new:
        model.weight.assign(10)
        model.is_new = False
    return model.weight.assign(model.weight + x)


@pytest.mark.parametrize(
    "added",
    [
        added_in_a_new_attribute,
        added_in_place_of_none,
        added_in_place_of_a_number,
        added_in_a_list,
        added_after_a_first_write,
    ],
)
def test_a_failed_trace_takes_out_the_state_that_it_made(added):
    model = types.SimpleNamespace(
        cache=None, table={"calls": 0, "total": 0}, layers=[], is_new=True, weight=Tensor([0.0])
    )
    with pytest.raises(RuntimeError, match="traced value cannot be read"):
        jit(lambda x: added(model, x).item())(Tensor([5.0]))
    assert (model.cache, model.table, model.layers, model.is_new) == (None, {"calls": 0, "total": 0}, [], True)
    step = jit(lambda x: added(model, x) + 0)
    assert [step(Tensor([1.0])).item() for _ in range(3)] == [11, 12, 13]


def test_a_failed_trace_leaves_a_list_that_was_too_long_to_search():
    data = [Tensor([0.0])] * ((1 << 14) + 1)
    with pytest.raises(RuntimeError, match="traced value cannot be read"):
        jit(lambda x: (x + data.pop()).item())(Tensor([1.0]))
    assert len(data) == 1 << 14


def test_a_dataclass_keeps_the_fields_in_its_bases_slots():
    @dataclasses.dataclass(slots=True)
    class Base:
        x: Tensor

    @dataclasses.dataclass
    class Scaled(Base):
        scale: float

    assert jit(lambda given: given.x * given.scale)(Scaled(Tensor(3.0), 2.0)).item() == 6


def losses_of_training(wrap):
    Tensor.manual_seed(3)
    layers = [nn.Conv2d(1, 4, 3), nn.BatchNorm(4), Tensor.relu, lambda x: x.dropout(0.3).flatten(1), nn.Linear(36, 3)]
    optimizer = nn.optim.Adam(nn.state.get_parameters(layers), 0.01)

    @wrap
    def step(x, labels):
        optimizer.zero_grad()
        loss = x.sequential(layers).sparse_categorical_crossentropy(labels).backward()
        optimizer.step()
        return loss

    losses = []
    with Context(TRAINING=1):
        for number in range(6):
            optimizer.lr.assign(0.05 / (number + 1))
            losses.append(step(Tensor.randn(8, 1, 5, 5), Tensor.arange(8) % 3))
    return [*losses, layers[1].running_var, layers[-1].weight, layers[-1].weight.grad]


def test_a_whole_training_step(device):
    for ours, expected in zip(losses_of_training(jit), losses_of_training(lambda step: step)):
        assert_close(ours, expected.numpy(), 1e-4)


def test_gradients_accumulate_across_calls_and_pass_through_a_pure_function(device):
    w = Tensor([2.0], requires_grad=True)
    accumulate, square = jit(lambda x: (w * x).sum().backward()), jit(lambda x: x * x * w)
    for value in (1.0, 2.0, 4.0):
        accumulate(Tensor([value]))
    assert w.grad.item() == 7
    for _ in range(2):
        w.grad = None
        square(w * 3).sum().backward()
        assert w.grad.item() == 108
    with no_grad():
        assert not square(w).requires_grad


def test_a_gradient_that_a_replay_has_no_history_for_raises():
    x = Tensor([3.0])
    with pytest.raises(RuntimeError, match="set requires_grad=True"):
        (jit(lambda x: x * x)(x) + x).sum().backward()


def test_memory_is_flat_when_outputs_are_fed_back(device):
    f, x, readings = jit(lambda x: x * 0.5 + Tensor.rand(64)), Tensor.zeros(64), []
    for _ in range(3):
        for _ in range(50):
            x = f(x)
        gc.collect()
        readings.append((GlobalCounters.mem_used, GlobalCounters.node_count))
    assert readings[1] == readings[2]


def test_threads_share_a_jitted_function():
    f, results = jit(lambda x, k: (x * x).sum() + k), {}

    def work(number):
        with Context(DEV="CPU"):
            results[number] = [f(Tensor([number, step]), step % 3).item() for step in range(50)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert results == {n: [n * n + step * step + step % 3 for step in range(50)] for n in range(4)}


def test_a_growing_cache_runs_on_one_plan_and_is_written_in_place(device, rng):
    cache, rows = Tensor.zeros(32, 8).realize(), rng.normal(size=(32, 8)).astype(np.float32)

    def attend(x, position):
        cache[position : position + 1] = x
        return (x @ cache[: position + 1].T).softmax(-1) @ cache[: position + 1]

    (f, traces), plans = counted(attend), []
    for at in range(32):
        weights = np.exp(rows[at] @ rows[: at + 1].T)
        ours = f(Tensor(rows[at : at + 1]), Variable("position", 0, 31).bind(at))
        assert_close(ours[0], weights / weights.sum() @ rows[: at + 1])
        plans.append(GlobalCounters.plan_count)
    assert (len(traces), plans[1]) == (1, plans[-1])


VARYING = {
    "mean": (lambda x: x.mean(0), lambda a: a.mean(0)),
    "var": (lambda x: x.var(), lambda a: a.var(ddof=1)),
    "max": (lambda x: (x - 9).max(), lambda a: (a - 9).max()),
    "argmin": (lambda x: x.argmin(0), lambda a: a.argmin(0)),
    "prod": (lambda x: x.prod(0), lambda a: a.prod(0)),
    "gram": (lambda x: x.log().T @ x, lambda a: np.log(a).T @ a),
    "outer": (lambda x: (x @ x.T).flatten(), lambda a: (a @ a.T).flatten()),
    "flip": (lambda x: x.flip(0).cumsum(0), lambda a: a[::-1].cumsum(0)),
    "last": (lambda x: x[-1] + x[0], lambda a: a[-1] + a[0]),
    "cat": (lambda x: x.cat(x * 2).pad(((1, 2), None)), lambda a: np.pad(np.vstack([a, a * 2]), ((1, 2), (0, 0)))),
    "sort": (lambda x: x.sort(0)[0], lambda a: np.sort(a, 0)),
    "transpose": (lambda x: x.T.reshape(-1)[1:], lambda a: a.T.reshape(-1)[1:]),
    "gather": (lambda x: x[Tensor([0, -1, 7])], lambda a: np.stack([a[0], a[-1], a[7] if len(a) > 7 else 0 * a[0]])),
    "update": (lambda x: x.at[-1].set(0), lambda a: np.vstack([a[:-1], 0 * a[:1]])),
    "gradient": (lambda x: (x * x).mean().gradient(x)[0], lambda a: 2 * a / a.size),
}


@pytest.mark.parametrize("name", VARYING)
def test_a_varying_batch_is_traced_once(device, rng, name):
    (f, traces), data = counted(VARYING[name][0]), rng.uniform(0.5, 2, (10, 3)).astype(np.float32)
    for size in (4, 10, 1, 7):
        assert_close(f(Tensor(data)[: Variable("n", 1, 10).bind(size)]), VARYING[name][1](data[:size]))
    assert len(traces) == 1


def test_a_branch_on_a_variable_traces_each_side_once():
    f, traces = counted(lambda x, n: x * n if n > 4 else x - n)
    assert [f(Tensor([2]), Variable("n", 0, 9).bind(n)).item() for n in (1, 6, 4, 5, 9)] == [1, 12, -2, 10, 18]
    assert len(traces) == 2


@pytest.mark.parametrize("value", [-1, 10])
def test_a_variable_cannot_be_bound_outside_its_range(value):
    with pytest.raises(ValueError, match=f"n.*{value}|{value}.*n"):
        Variable("n", 0, 9).bind(value)


def test_a_numpy_argument_keeps_numpys_meanings():
    def function(x, a):
        return x * a.std() + a.repeat(2)[1:4], a.mean(), a.reshape(1, 3).transpose(0, 1).shape

    jitted, x = jit(function), Tensor([1.0, 2.0, 3.0])
    for a in (np.float32([1, 3, 8]), np.float32([5, 0, 4])):
        scaled, mean, shape = jitted(x, a)
        assert_close(scaled, x.numpy() * a.std() + a[[0, 1, 1]])
        assert (type(mean), mean, shape) == (np.float32, a.mean(), (1, 3))


def test_state_that_moves_on_each_call_is_named_and_put_back():
    class Buffers:
        def __init__(self):
            self.front, self.back = Tensor([1.0]), Tensor([0.0])

        @jit
        def step(self):
            self.back.assign(self.front + 1)
            self.front, self.back = self.back, self.front

    buffers = Buffers()
    buffers.step()
    with pytest.raises(RuntimeError, match=r"self\.front"):
        buffers.step()
    assert (buffers.front.item(), buffers.back.item()) == (2, 1)


def test_a_cache_is_made_again_after_its_owner_drops_it():
    class Layer:
        cache = None

        @jit
        def __call__(self, x):
            self.cache = x * 2 if self.cache is None else self.cache.assign(self.cache + x)
            return self.cache + 0

    layer, totals = Layer(), []
    for length in (1, 1, 3, 2):
        layer.cache = None
        totals.append([layer(Tensor([1.0])).item() for _ in range(length)])
    assert totals == [[2], [2], [2, 3, 4], [2, 3]]


def test_an_argument_whose_changes_cannot_be_seen_is_named():
    with pytest.raises(TypeError, match=r"source\.numbers"):
        jit(lambda x, source: x * next(source.numbers))(Tensor(1.0), types.SimpleNamespace(numbers=(n for n in [1, 2])))
