"""Tensors on several devices of one process."""

import numpy as np
import pytest
from rgtensor import Context, GlobalCounters, Tensor, Variable, cond, explain, jit, nn, scan, vmap
from rgtensor.webgpu import driver

from tests.catalogue import CASES
from tests.checks import assert_close, assert_same, eager_and_jitted, outputs

CPUS = ("CPU", "CPU:1")


@pytest.fixture
def pair(device, monkeypatch):
    """Two devices. On WebGPU they are opened on one adapter if there is no other."""
    if device == "WEBGPU":
        found = driver.adapters()
        monkeypatch.setattr(driver, "adapters", lambda: found * 2)
    return device, f"{device}:1"


def transfers(*tensors):
    GlobalCounters.reset()
    Tensor.realize(*tensors)
    return GlobalCounters.transfer_count, GlobalCounters.transfer_bytes


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_operation_gives_one_devices_values_and_gradients(case):
    """On three devices, so that most axes are split unevenly and some parts are empty."""
    arrays, devices = case.arrays("dense"), ("CPU", "CPU:1", "CPU:2")

    def run(place):
        tensors = [place(Tensor(array), at).clone() for at, array in enumerate(arrays)]
        results = outputs(case.ours(*tensors))
        inexact = [[x for x in group if x._is_inexact()] for group in (tensors, results)]
        return results + (sum(y.real.sum() for y in inexact[1]).gradient(*inexact[0]) if all(inexact) else [])

    expected = run(lambda x, _: x)
    for turn in range(max((array.ndim for array in arrays), default=0)):
        for ours, right in zip(
            run(lambda x, at, turn=turn: x.shard(devices, (turn + at) % x.ndim if x.ndim else None)),
            expected,
            strict=True,
        ):
            assert_close(ours, right.numpy(), 1e-4)


def test_data_is_placed_and_moves_only_when_needed(rng):
    array = rng.integers(9, size=(6, 4)).astype(np.float32)
    x, before = Tensor(array), GlobalCounters.mem_used
    assert transfers(x.shard_(CPUS, 0)) == (1, 48)
    assert GlobalCounters.mem_used == before
    local = [(x * x + 1).softmax(), x.sum(1), x.T, x.reshape(6, 2, 2).cumsum(2), x[:, ::-2].pad((1, 1)), x.sort()[0]]
    assert [y.axis for y in local] == [0, 0, 1, 0, 0, 0]
    assert transfers(*(y.contiguous() for y in local)) == (0, 0)
    assert transfers(x.sum(0)) == (2, 32)
    assert transfers(x.shard(CPUS)) == (2, 96)
    assert transfers(x.shard(CPUS, 1)) == (2, 48)
    x[:, 1::2], array[:, 1::2] = 7, 7
    assert (transfers(x), x.axis) == ((0, 0), 0)
    x[2:5, 0], array[2:5, 0] = -1, -1
    x[[0, 5]], array[[0, 5]] = 3, 3
    assert_same(x, array)
    assert_same(x.shard(("CPU:2", "CPU:3", "CPU"), 0).to("CPU:1"), array)
    assert transfers(Tensor.empty(8, 2, device="NULL").shard(("NULL", "NULL:1"), 0).sum()) == (3, 40)


@pytest.mark.parametrize(
    "index", [np.s_[2:9], np.s_[:3], np.s_[1::3], np.s_[::-2], np.s_[5:5], np.s_[7], np.s_[-4:, 1]]
)
def test_a_slice_of_the_sharded_axis(pair, rng, index):
    array = rng.normal(size=(11, 3)).astype(np.float32)
    x, expected = Tensor(array).shard_(pair, 0).realize(), np.zeros_like(array)
    assert_same(x[index], array[index])
    expected[index] = 2 * array[index]
    assert_same(x[index].square().sum().gradient(x)[0], expected)


def test_a_slice_of_the_sharded_axis_moves_only_the_rows_that_change_device():
    x = Tensor.rand(12, 2).shard_(CPUS, 0).realize()
    assert [(y.axis, transfers(y + 1)) for y in (x[2:10], x[:8])] == [(0, (0, 0)), (0, (1, 16))]


@pytest.mark.parametrize("name", ["empty_like", "zeros_like", "rand_like", "randn_like"])
def test_a_tensor_made_like_another_is_split_as_that_is(name):
    make = getattr(Tensor.ones(2, 6).shard(CPUS, 1), name)
    assert [(y.device, y.axis) for y in (make(), make(device="CPU:1"))] == [(CPUS, 1), ("CPU:1", None)]


def test_sharding_in_place_takes_the_gradient_along():
    x = Tensor([1.0, 2.0, 3.0], requires_grad=True)
    x.square().sum().backward()
    x.shard_(CPUS, 0).sum().backward()
    assert (x.grad.device, x.grad.axis, x.grad.tolist()) == (CPUS, 0, [3, 5, 7])


def test_reading_a_sharded_value_computes_it_once():
    x, counts = Tensor.ones(8).shard(CPUS, 0), []
    for _ in range(30):
        GlobalCounters.reset()
        x = (x * 0.5).sin()
        assert x.sum().item() > 0
        counts.append((GlobalCounters.kernel_count, GlobalCounters.global_ops))
    assert counts[-1] == counts[5]


def test_transforms(rng):
    array = rng.normal(size=(4, 6)).astype(np.float32)
    x = Tensor(array).shard(CPUS, 1)
    assert_close(vmap(lambda row: (row * 2).clone().softmax())(x), (Tensor(array) * 2).softmax().numpy())
    assert_close(scan(lambda total, row: (total + row,) * 2, Tensor.zeros(6, device=CPUS), x)[1], array.cumsum(0))
    assert_same(jit(lambda x, at: x[at] + 1)(x, Variable("at", 0, 3).bind(2)), array[2] + 1)


def test_each_result_of_a_loop_is_read_in_turn_and_the_loop_runs_once(rng):
    array = rng.normal(size=(3, 4)).astype(np.float32)
    x = Tensor(array).shard(CPUS, 1)
    total, squares = scan(lambda total, row: (total + row, row * row), Tensor.zeros(4, device=CPUS), x)
    assert_close(total, array.sum(0))
    assert explain(squares) == []
    assert_close(squares, array * array)


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_branch_takes_data_from_other_devices(rng, is_taken):
    array, other = rng.normal(size=(2, 4, 3)).astype(np.float32)
    x, elsewhere = Tensor(array).shard(CPUS, 0).clone(), Tensor(other, "CPU:2")
    y = cond(Tensor(is_taken, CPUS), lambda x: x[[3, 2, 1, 0]] * (elsewhere * 2).to(CPUS), Tensor.neg, x)
    assert_close(y, array[::-1] * other * 2 if is_taken else -array)
    assert_close(y.sum().gradient(x)[0], other[::-1] * 2 if is_taken else -np.ones_like(array))


def test_errors_name_the_devices():
    x = Tensor.ones(4).shard(CPUS, 0)
    with pytest.raises(ValueError, match=r"on \(CPU, CPU:1\) and another on CPU:2"):
        x + Tensor.ones(4, device="CPU:2")
    with pytest.raises(IndexError, match="axis 1"):
        x.shard(CPUS, 1)
    with pytest.raises(NotImplementedError, match="Variable"):
        x[: Variable("n", 1, 4).bind(2)].sum().item()


def convolutional():
    return [
        nn.Conv2d(1, 4, 3, padding=1),
        Tensor.relu,
        Tensor.max_pool2d,
        nn.Conv2d(4, 6, 3),
        lambda x: x.flatten(1),
        nn.Linear(24, 5),
    ]


def normalised():
    return [
        nn.Conv2d(1, 4, 3, bias=False),
        nn.BatchNorm(4),
        Tensor.relu,
        lambda x: x.flatten(1).dropout(0.2),
        nn.Linear(144, 5),
    ]


def perceptron():
    return [lambda x: x.flatten(1), nn.Linear(64, 10), Tensor.gelu, nn.Linear(10, 5)]


def train(build, devices, param_axes, batch_axis, wrap):
    """The losses, the last gradients and weights, and the last step's transfers."""
    Tensor.manual_seed(0)
    layers, rng = build(), np.random.default_rng(0)
    for param, axis in zip(params := nn.state.get_parameters(layers), [*param_axes, *[None] * len(params)]):
        param.shard_(devices, axis)
    optimizer = nn.optim.Adam(params, 0.01)

    @wrap
    def step(images, labels):
        optimizer.zero_grad()
        loss = images.sequential(layers).cross_entropy(labels).backward()
        return loss.realize(*optimizer.schedule_step()).detach()

    losses = []
    for _ in range(3):
        batch = rng.normal(size=(8, 1, 8, 8)).astype(np.float32), rng.integers(5, size=8, dtype=np.int32)
        batch = [Tensor(part).shard(devices, batch_axis).realize().requires_grad_(False) for part in batch]
        GlobalCounters.reset()
        with Context(TRAINING=1):
            losses.append(step(*batch))
    moved = GlobalCounters.transfer_count, GlobalCounters.transfer_bytes
    return [*losses, *(param.grad for param in optimizer.params), *params], moved


@eager_and_jitted
@pytest.mark.parametrize(
    ("build", "param_axes", "batch_axis", "moved"),
    [
        # An all-reduce is a transfer each way. Here there is one for each of 6 gradients, and for the loss.
        (convolutional, [], 0, (2 * 7, 2 * 4 * (36 + 4 + 216 + 6 + 120 + 5 + 1))),
        # The hidden layer is split, so only the 8 by 5 scores are all-reduced.
        (perceptron, [0, 0, 1], None, (2, 2 * 4 * 40)),
        (normalised, [], 0, None),
    ],
)
def test_training_matches_one_device(pair, wrap, build, param_axes, batch_axis, moved):
    expected, none = train(build, pair[:1], [], None, wrap)
    results, found = train(build, pair, param_axes, batch_axis, wrap)
    for ours, right in zip(results, expected, strict=True):
        assert_close(ours, right.numpy(), 1e-4)
    assert none == (0, 0)
    assert moved in (None, found)


def test_a_write_to_an_empty_sharded_tensor():
    x = Tensor.zeros(2, 1, 0).shard(("CPU", "CPU:1"), 0).clone()
    x[:, :2:2] = Tensor.zeros(2, 1, 0).shard(("CPU", "CPU:1"), 0)
    assert_same(x, np.zeros((2, 1, 0), np.float32))


def test_a_sharded_float16_product_accumulates_in_float32():
    factors = np.array([512, 512, 1 / 256, 1 / 256], np.float16)
    assert_same(Tensor(factors).shard(("CPU", "CPU:1"), 0).prod(), np.float16(4))


@pytest.mark.parametrize("place", ["CPU:3", ("CPU:3", "CPU:4")])
@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("name", ["SGD", "AdamW", "LAMB", "Muon"])
@Context(TRAINING=1)
def test_an_optimisers_state_may_be_away_from_sharded_parameters(rng, name, axis, place):
    devices, start = ("CPU:1", "CPU:2"), rng.normal(size=(4, 6)).astype(np.float32)

    def trained(weight, **options):
        optimizer = getattr(nn.optim, name)([weight], 0.1, **options)

        @jit
        def step():
            optimizer.zero_grad()
            weight.sin().sum().backward()
            optimizer.step()

        for _ in range(3):
            step()
        return optimizer

    plain, sharded = Tensor(start), Tensor(start).shard_(devices, axis)
    trained(plain)
    state = nn.state.get_state_dict(trained(sharded, device=place))
    assert {tensor.device for key, tensor in state.items() if not key.startswith("params")} == {place}
    assert (sharded.device, sharded.axis) == (devices, axis)
    assert_close(sharded, plain.numpy(), 1e-4)
