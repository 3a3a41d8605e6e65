"""Laziness does not show in values, in work done twice, or in memory held."""

import copy
import pickle

import numpy as np
import pytest
from rgtensor import GlobalCounters, Tensor, Variable

from tests.catalogue import CASES
from tests.checks import assert_close, outputs


def test_nothing_runs_until_it_is_read_and_then_only_once(device):
    x = Tensor([1.0, 2.0])
    GlobalCounters.reset()
    y = (x * 3).exp().sum()
    assert GlobalCounters.kernel_count == 0
    assert y.item() == y.item() == y.realize().item()
    assert GlobalCounters.kernel_count == 1


@pytest.mark.parametrize(
    "start", [lambda: Tensor.ones(50), lambda: Tensor.arange(50.0), lambda: Tensor.ones(9, 1) + Tensor.ones(9)]
)
def test_a_loop_that_reads_its_error_takes_linear_work(device, start):
    def work(steps):
        x = start()
        GlobalCounters.reset()
        for _ in range(steps):
            x = x * 0.5 + 1
            (x - 2).abs().max().item()
        return GlobalCounters.global_ops

    assert work(200) < 2.2 * work(100)


def test_a_large_broadcast_is_not_stored_for_being_named(device):
    x = Tensor.ones(2000).realize()
    differences = x[:, None] - x * 2
    before = GlobalCounters.mem_used
    assert differences.sum(1).max().item() == -2000
    assert GlobalCounters.mem_used - before < 100_000


def test_numbers_and_row_offsets_that_vary_share_a_plan(device, rng):
    array = rng.random((20, 5), np.float32)
    x = Tensor(array)
    for step in range(2, 12):
        assert_close(
            x[step : step + 4] * (step + 0.5) + Variable("n", 0, 99).bind(step),
            array[step : step + 4] * (step + 0.5) + step,
        )
        if step == 2:
            GlobalCounters.reset()
    assert GlobalCounters.plan_count == 0


def test_sizes_that_depend_on_a_variable(device, rng):
    array = rng.random((10, 4), np.float32)
    for count in (1, 3, 10):
        rows = Tensor(array)[: Variable("n", 1, 10).bind(count)]
        assert_close(
            (rows @ rows.T).softmax().mean(0)[-1], Tensor(array[:count] @ array[:count].T).softmax().numpy().mean(0)[-1]
        )
        assert_close(rows.cat(rows * 2).flatten().cumsum(), np.concatenate([array[:count], array[:count] * 2]).cumsum())
        assert_close(Tensor.full((2,), Variable("n", 1, 10).bind(count)), [count] * 2)


VIEWS = [
    "T",
    "chunk",
    "contiguous",
    "detach",
    "expand",
    "flatten",
    "flip",
    "permute",
    "rearrange",
    "reshape",
    "shrink",
    "shrink_to",
    "split",
    "squeeze",
    "transpose",
    "unflatten",
    "unfold",
    "unsqueeze",
    "view",
]


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.name.split()[0] not in VIEWS], ids=lambda case: case.name
)
def test_results_share_no_writes_with_their_inputs(case):
    arrays = case.arrays("dense")
    inputs = [Tensor(array) for array in arrays]
    for result in outputs(case.ours(*inputs)):
        result.assign(1)
    for tensor, array in zip(inputs, arrays):
        np.testing.assert_array_equal(tensor.numpy(), array)


@pytest.mark.parametrize(
    "unchanged",
    [
        lambda x: x.sum(()),
        lambda x: x.pad((0, 0)),
        lambda x: x.repeat(1),
        lambda x: x.roll(0, 0),
        lambda x: x.cat(),
        lambda x: x**1,
        lambda x: +x,
        Tensor.dropout,
        Tensor.conj,
        Tensor,
        copy.deepcopy,
    ],
)
def test_an_operation_that_changes_nothing_still_gives_a_new_tensor(unchanged):
    x = Tensor([1.0, 2.0])
    unchanged(x).assign(0)
    assert x.tolist() == [1, 2]


def test_arrays_are_copied_both_ways(device):
    array = np.zeros(3, np.float32)
    x = Tensor(array)
    array[0] = 1
    x.numpy()[1] = 2
    assert x.tolist() == pickle.loads(pickle.dumps(x)).tolist() == [0, 0, 0]


def test_values_move_between_devices_with_their_gradients(webgpu):
    x = Tensor([1.0, 2.0], device="CPU")
    y = ((x * 2).to("WEBGPU") ** 2).to("CPU:1").sum().backward()
    assert (y.item(), y.device, x.grad.tolist(), x.grad.device) == (20, "CPU:1", [8, 16], "CPU")


def test_the_null_device_plans_without_data():
    GlobalCounters.reset()
    assert (Tensor.ones(2**20, 2**20, device="NULL") * 2).sum(1).realize().shape == (2**20,)
    assert GlobalCounters.kernel_count > 0
