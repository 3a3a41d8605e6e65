"""Small work runs at once, large work is fused, and nothing but the clock can tell which."""

import operator
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
import rgtensor.numpy as rnp
from rgtensor import GlobalCounters, Tensor, _native, grad, jit, profile

from tests.checks import assert_close
from tests.fuzz import arrays

PROGRAMS = int(os.environ.get("ARRAY_PROGRAMS", "400"))
LARGE = 600


@pytest.mark.parametrize("part", range(4))
def test_random_programs_agree_at_once_as_graph_and_on_numpy(part):
    seeds = range(part, PROGRAMS, 4)
    assert sum(map(arrays.check, seeds)) > 5 * len(seeds)


def test_small_work_builds_no_node():
    def work(x):
        x[1:, 0] += rnp.tanh(x[0, 1:]) * x.max()
        return rnp.linalg.solve(x, rnp.where(x > 1, x, 0).sum(0))[rnp.argsort(x[0])] @ rnp.ones(3)

    work(x := rnp.eye(3))
    built = _native.nodes_built()
    work(x)
    assert _native.nodes_built() == built


def test_a_composed_function_replays_its_plan():
    x = rnp.arange(3.0)
    for _ in range(2):
        rnp.cross(x, x[::-1] + 2)
    built = _native.nodes_built()
    crossed = rnp.cross(x, x[::-1] + 1)
    assert _native.nodes_built() == built
    assert crossed.tolist() == np.cross([0, 1, 2], [3, 2, 1]).tolist()


def test_stencils_reuse_their_plans_and_write_only_their_part():
    def step():
        around = u[2:, 1:-1] + u[:-2, 1:-1]
        v[1:-1, 1:-1] = around + u[1:-1, 2:]
        u[1:, :] -= 0.5 * (v[1:, :] - v[:-1, :])

    u, v, _ = rnp.asarray(np.ones((3, LARGE, LARGE)))
    for _ in range(4):
        step()
    GlobalCounters.reset()
    with profile() as ran:
        step()
    assert GlobalCounters.plan_count == 0
    assert max(np.prod(event.kernel.sizes) for event in ran.events) <= LARGE * LARGE


def test_a_small_write_does_not_copy_what_a_pending_array_reads():
    x = rnp.asarray(np.ones((4 * LARGE, LARGE)))
    address = np.asarray(x).ctypes.data
    doubled = x[:LARGE] * 2
    x[0, 0] = 5
    assert (doubled[0, 0], x[0, 0], np.asarray(x).ctypes.data) == (2, 5, address)


def test_a_tensor_sees_writes_and_its_old_values_do_not():
    tensor = Tensor([1.0, 2.0, 3.0])
    x, doubled, part = rnp.asarray(tensor), tensor * 2, tensor[1:]
    x[1] = 9
    x[1:].tensor.assign(x[1:].tensor + 1)
    assert (tensor.tolist(), part.tolist(), doubled.tolist(), x.tolist()) == (
        [1, 10, 4],
        [10, 4],
        [2, 4, 6],
        [1, 10, 4],
    )


def test_gradients_pass_through_small_arrays():
    def loss(x):
        table = rnp.zeros(3)
        table[1:] = x * rnp.sqrt(rnp.array([4.0, 9.0]))
        return table.sum() * table[2]

    assert grad(loss)(rnp.ones(2)).tolist() == [6, 24]
    weights = Tensor([1.0, 2.0], requires_grad=True)
    (rnp.asarray(weights) ** 2).sum().tensor.backward()
    assert weights.grad.tolist() == [2, 4]


def test_jit_follows_the_arrays_and_scalars_that_a_function_reaches():
    state, scale = rnp.zeros(3), rnp.ones(2).sum()
    tail = state[1:]

    @jit
    def step(x):
        tail[:] += x * (scale + 1)
        return state.sum()

    totals = []
    for at in range(4):
        state[0] += 1
        scale = rnp.ones(2 + at // 3).sum()
        totals.append(step(rnp.arange(2.0)[at % 2]).item())
    assert totals == [1, 8, 9, 18]


def test_threads_share_arrays():
    table = rnp.zeros((2, LARGE * LARGE))

    def work(row):
        for at in range(50):
            table[row, at] += 1
            assert (table[row] * 2).sum() == 2 * (at + 1)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))
    assert table.sum() == 100


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "and_",
        "or_",
        "xor",
        "lshift",
        "rshift",
        "lt",
        "le",
        "eq",
        "ne",
        "gt",
    ],
)
def test_operators_on_two_scalars_match_numpys_on_arrays(name):
    function, numbers = getattr(operator, name), np.array([-128, -7, -1, 0, 1, 3, 31, 100, 2**31 - 1, -(2**31)])
    dtypes = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float32"]
    columns = [(numbers / 3 if dtype == "float32" else numbers).astype(dtype) for dtype in dtypes]
    pairs = [(column[at : at + 1], rnp.asarray(column)[at]) for column in columns for at in range(len(numbers))]
    weak = [(number, number) for number in (0, 2, 65, 0.1)]
    for (a, own_a), (b, own_b) in [*product(pairs, pairs + weak), *product(weak, pairs)]:
        try:
            with np.errstate(all="ignore"):
                (expected,) = function(a, b)
        except (TypeError, ValueError):
            continue
        found = function(own_a, own_b)
        is_close = expected.dtype.kind == "f" and np.isclose(float(found), expected, 1e-6, 0, equal_nan=True)
        assert found.dtype == expected.dtype, (a, b)
        assert found.item() == expected.item() or is_close, (a, b)


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "float64", "complex128"])
@pytest.mark.parametrize("share", [0, 0.03, 0.5, 0.97, 1])
def test_a_whole_mask_reads_and_writes(dtype, share):
    rng = np.random.default_rng(0)
    data, mask = rng.integers(3, size=(21, 19)).astype(dtype), rng.random((21, 19)) < share
    results = []
    for xp in (rnp, np):
        x, y, flags = xp.array(data), xp.array(data), xp.array(mask)
        picked = x[flags]
        x[flags], y[flags] = picked[::-1], 1
        results.append([each.tolist() for each in (picked, x, y)])
    assert results[0] == results[1]


def test_expressions_fuse_differentiate_and_jit():
    def energy(x):
        return rnp.sum(rnp.diff(x) ** 2) + rnp.interp(x, [0, 9], [0, 18]).sum() + abs(rnp.fft.fft(x)[0])

    x = rnp.asarray([1.0, 2.0, 4.0])
    slope = jit(grad(energy))(x)
    assert slope.dtype == np.float64
    assert_close(slope, np.array([-2, -2, 4]) + 3.0, 1e-14)
    x = rnp.asarray(np.tile([1.0, 2.0, 4.0], (300, 100)))
    GlobalCounters.reset()
    assert rnp.sum(rnp.sqrt(x * x) + 1, 1)[0] == 1000
    assert GlobalCounters.kernel_count == 1


def assigned(x):
    x[1:-1] = (x[:-2] + x[2:]) / 2
    return x


def incremented(x):
    x += 1
    return x


@pytest.mark.parametrize(
    "step", [lambda x: x + 0.1 * (rnp.roll(x, 1) - x), assigned, incremented, lambda x: x + np.ones(300)]
)
@pytest.mark.parametrize("device", ["CPU", "CPU:1"])
def test_pending_work_stays_bounded(step, device):
    x, sizes = rnp.arange(300.0, device=device), []
    for _ in range(1500):
        x = step(x)
        sizes.append((GlobalCounters.mem_used, GlobalCounters.node_count))
    early, late = np.max(sizes[:300], 0), np.max(sizes[300:], 0)
    assert (late <= early + np.array([20_000, 20])).all()
