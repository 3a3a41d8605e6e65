"""Graphs and tensors far larger than usual, and programs that run for long."""

import gc

import numpy as np
import pytest
import rgtensor.numpy as rnp
from rgtensor import Context, GlobalCounters, Tensor, Variable, dtypes, jit, nn

from tests.checks import assert_close, assert_same
from tests.processes import isolated, on_linux, resident_bytes


@isolated()
def test_a_chain_of_100_000_operations_is_differentiated_run_and_freed():
    x = Tensor(np.array([0.5, 1.5]), requires_grad=True)
    nodes, memory = GlobalCounters.node_count, GlobalCounters.mem_used
    y, expected, slope = x, x.numpy(), 1
    for _ in range(50_000):
        y = (y * 1.00001).sin()
        expected, slope = np.sin(expected * 1.00001), slope * 1.00001 * np.cos(expected * 1.00001)
    y.sum().backward()
    np.testing.assert_allclose(y.numpy(), expected, 1e-9)
    np.testing.assert_allclose(x.grad.numpy(), slope, 1e-9)
    assert GlobalCounters.node_count > 100_000
    x.grad = y = None
    assert (GlobalCounters.node_count, GlobalCounters.mem_used) == (nodes, memory)


@isolated()
def test_other_long_chains_are_freed():
    step, replayed, viewed, first = jit(lambda x: x + 1), Tensor([0.0]), Tensor([0.0, 1.0]), Tensor([0.0])
    last = first
    for _ in range(100_000):
        last.grad = Tensor.const(1.0).reshape(1)
        replayed, viewed, last = step(replayed), viewed.flip(0), last.grad
    assert (replayed.tolist(), viewed.tolist()) == ([100_000], [0, 1])
    del step, replayed, viewed, first, last
    gc.collect()
    assert GlobalCounters.node_count == 0


def test_a_stack_of_2000_tensors_and_its_gradients(device, rng):
    rows = rng.normal(size=(2000, 3)).astype(np.float32)
    tensors = [Tensor(row) for row in rows]
    stacked = Tensor.stack(*tensors)
    assert_same(stacked, rows)
    assert_close(Tensor.stack(*stacked.square().sum().gradient(*tensors)), 2 * rows)


def training_step():
    layer = nn.Linear(4, 4)
    optimizer = nn.optim.Adam(nn.state.get_parameters(layer))

    def step(x, scale):
        optimizer.zero_grad()
        loss = (layer(x) * scale).square().mean().backward()
        optimizer.step()
        return loss

    return step


@on_linux
@pytest.mark.parametrize("is_jitted", [False, True])
@pytest.mark.parametrize("changing", ["scalars", "shapes"])
@isolated(seconds=300)
def test_memory_is_flat_over_20_000_steps(changing, is_jitted):
    def measure(x, scale):
        return (x * scale + 1).tanh().sum()

    step = training_step() if changing == "scalars" else measure
    step, marks = jit(step) if is_jitted else step, []
    for number in range(20_000):
        # No scalar comes twice, and no shape before every cache has forgotten it.
        rows, scale = (8, 1 + number / 20_000) if changing == "scalars" else (1 + number % 2500, 2.0)
        with Context(TRAINING=1):
            step(Tensor(np.ones((rows, 4), np.float32)), Tensor([scale]) if is_jitted else scale).item()
        if number in (4_999, 19_999):
            gc.collect()
            marks.append((GlobalCounters.node_count, GlobalCounters.mem_used, resident_bytes()))
    assert marks[1][:2] == marks[0][:2]
    # A leak of 150 bytes a step would show.
    assert marks[1][2] - marks[0][2] < 2 << 20


@isolated()
def test_jit_keeps_no_more_as_a_python_number_changes():
    step, x, marks = jit(lambda x, scale: x * scale), Tensor([1.0]), []
    for number in range(5000):
        assert step(x, number + 0.5).item() == number + 0.5
        if number in (999, 4999):
            gc.collect()
            marks.append((GlobalCounters.node_count, GlobalCounters.mem_used))
    assert marks[0] == marks[1]


@isolated(gibibytes=4)
def test_more_than_2_to_the_31_elements():
    rows, width = (1 << 16) + 3, 1 << 15
    count = rows * width
    x = (Tensor.arange(rows).cast("uint8")[:, None] + Tensor.arange(width).cast("uint8")).reshape(-1).clone().realize()
    x[count - 2] = 7
    x.realize()
    assert x[-3:].tolist() == [255, 7, 1]
    assert x[Tensor([count - 2, -1, 1 << 31])].tolist() == [7, 1, 0]
    assert x.flip(0)[: 1 << 20 : 1 << 19].tolist() == [1, 241]
    assert x.sum(dtype="int64").item() == count // 256 * sum(range(256)) + 7
    assert (Tensor.arange(count) * (x == 7)).argmax().item() == count - 2
    assert x.reshape(rows, width).T[-1, -2:].tolist() == [0, 1]


def test_the_float32_sum_of_30_million_values(device, rng):
    data = rng.random(30_000_000, np.float32)
    x = Tensor(data)
    for total in (x.sum(), x.reshape(-1, 3).sum(0).sum(), x.dot(x.const_like(1)), x.mean() * data.size):
        assert total.item() == pytest.approx(data.sum(dtype=np.float64), rel=1e-5)


def doubled(value, times, join):
    for _ in range(times):
        value = join(value)
    return value


@isolated(gibibytes=1, seconds=20)
def test_input_past_a_limit_is_refused_at_once():
    endless, x = [], Tensor([1.0, 2.0])
    endless += [endless, endless]
    deep, vast = doubled(0, 100_000, lambda inner: [inner]), doubled(0, 40, lambda inner: [inner, inner])
    size = doubled(Variable("n", 0, 1), 40, lambda size: size + size)
    cases = [
        (lambda: Tensor.ones((1,) * 65), ValueError, "65 axes are more than the 64"),
        (lambda: x[(None,) * 64], ValueError, "65 axes"),
        (lambda: rnp.stack([rnp.ones((1,) * 63 + (400,))] * 2), ValueError, "65 axes"),
        (lambda: rnp.array([rnp.ones((1,) * 64)]), ValueError, "65 axes"),
        (lambda: rnp.ones((2, 2))[rnp.zeros((1,) * 64, int)], ValueError, "65 axes"),
        (lambda: rnp.broadcast_to(rnp.ones(1), (2**18,) * 4), ValueError, "too many elements"),
        (lambda: rnp.zeros((0,) + (2**18,) * 4), ValueError, "too many elements"),
        (lambda: Tensor.ones(2**28, 2**28 + 1), ValueError, r"too many elements: the limit is 2\^56"),
        (lambda: x.pad((0, 2**63 - 1)), ValueError, "too many elements"),
        (lambda: x.repeat(2**62), ValueError, "too many elements"),
        (lambda: Tensor.ones(2**31).sort(), ValueError, r"2\^31"),
        (lambda: Tensor.ones(2**29).realize(), MemoryError, "cannot allocate 2147483648 bytes on CPU"),
        (lambda: Tensor.rand(2000, 2**42).sum().item(), MemoryError, "cannot allocate"),
        (lambda: Tensor.rand(2**27).sort()[0].realize(), MemoryError, "cannot allocate"),
        (lambda: rnp.zeros(2**40).tolist(), MemoryError, "cannot allocate"),
        (lambda: rnp.fft.fft(x, 2**47).tensor.realize(), MemoryError, "cannot allocate"),
        (lambda: Tensor.ones(2**55 - 55, device="NULL").fft(), ValueError, "too many elements"),
        (lambda: Tensor.ones(2**55 - 55).fft().realize(), MemoryError, "cannot allocate"),
        (lambda: rnp.array([[0] * 10**6] * 10**6), MemoryError, "lists of"),
        (lambda: Tensor.ones(size), TypeError, "a short expression of Variables"),
    ]
    for take in (
        Tensor,
        dtypes.from_py,
        rnp.asarray,
        x.add,
        x.__getitem__,
        x.assign,
        lambda data: rnp.ones(2).fill(data),
    ):
        cases += [
            (lambda take=take, data=data: take(data), ValueError, "more than 64 deep") for data in (endless, deep)
        ]
        cases += [(lambda take=take, data=data: take(data), MemoryError, "lists of") for data in (vast, range(2**50))]
        cases += [(lambda take=take: take([0, endless]), (ValueError, IndexError), "ragged|inhomogeneous")]
    for mistake, error, message in cases:
        with pytest.raises(error, match=message):
            mistake()
    assert (x * 2).tolist() == [2, 4]


@isolated(gibibytes=1 << 20, seconds=5)
def test_results_that_fit_in_memory_only_one_at_a_time_are_refused():
    with open("/proc/meminfo") as lines:
        total = sum(int(line.split()[1]) << 10 for line in lines if line.startswith(("MemTotal", "SwapTotal")))
    with pytest.raises(MemoryError, match="cannot allocate"):
        Tensor.realize(*(Tensor.full((total // 8,), float(value)) for value in range(3)))
