"""One function holds all of a program's work, and one plan serves many sizes and offsets."""

import numpy as np
import pytest
from rgtensor import Context, GlobalCounters, Tensor, Variable, _native, explain, fori_loop, jit, nn, profile, scan

from tests.catalogue import CASES
from tests.catalogue.case import ANY, N
from tests.checks import assert_close, assert_same, outputs
from tests.processes import isolated


def nodes_built_by(call):
    before = _native.nodes_built()
    call()
    return _native.nodes_built() - before


def names_of_kernels(call):
    with profile() as taken:
        call()
    return [name for event in taken.events for name in event.kernel.operations]


def test_a_replay_with_a_loop_in_a_loop_builds_only_its_result(device, rng):
    def outer(total, row):
        return fori_loop(0, 3, lambda _, x: x * 0.5 + row, total), None

    step = jit(lambda rows, scale: scan(outer, rows[0] * 0, rows * scale)[0])
    for _ in range(3):
        rows, expected = rng.normal(size=(4, 5)).astype(np.float32), 0
        for row in np.repeat(2 * rows, 3, 0):
            expected = expected * 0.5 + row
        given = Tensor(rows), Tensor(2.0).clone().realize()
        assert_close(step(*given), expected)
    assert nodes_built_by(lambda: step(*given)) == 1


def test_a_replay_of_a_sharded_step_builds_only_its_results(rng):
    devices, x = ("CPU:0", "CPU:1", "CPU:2"), rng.normal(size=(7, 4)).astype(np.float32)
    weight, data, expected = Tensor.ones(4).shard(devices), Tensor(x).shard(devices, 0).realize(), np.ones(4)
    optimizer = nn.optim.SGD([weight], 0.01)

    @jit
    @Context(TRAINING=1)
    def step(data):
        optimizer.zero_grad()
        (data @ weight).square().sum().backward()
        optimizer.step()

    for _ in range(4):
        built, expected = nodes_built_by(lambda: step(data)), expected - 0.02 * x.T @ (x @ expected)
    # The weight and its gradient.
    assert built == 2
    assert_close(weight, expected)


def test_a_replay_that_copies_between_devices_builds_only_its_result(webgpu):
    step = jit(lambda x: (x + 1).to("CPU").cumsum().to("WEBGPU") * x)
    x = Tensor([1.0, 2.0, 3.0])
    assert step(x).tolist() == [2, 10, 27]
    assert nodes_built_by(lambda: step(x)) == 1


def test_a_loop_over_a_variable_size_has_one_plan(device, rng):
    rows = rng.normal(size=(3, 9)).astype(np.float32)
    step = jit(lambda x, n: scan(lambda c, row: (c + row / row.abs().sum(), c.max()), x[0, :n], x[:, :n])[0])
    for n in (9, 2, 5, 7):
        GlobalCounters.reset()
        cut = rows[:, :n]
        ours = step(Tensor(rows), Variable("n", 1, 9).bind(n))
        assert n == 9 or GlobalCounters.plan_count == 0
        assert_close(ours, cut[0] + (cut / abs(cut).sum(1, keepdims=True)).sum(0))


def test_a_value_that_two_stages_read_is_computed_once():
    x = Tensor(np.arange(8.0)).exp()
    result = fori_loop(0, 2, lambda _, y: y * 2, x) + x
    del x
    assert names_of_kernels(result.realize).count("exp") == 1
    assert_close(result, 5 * np.exp(np.arange(8.0)))


@pytest.mark.parametrize("order", ["together", "values first", "order first", "jit"])
def test_a_sort_whose_values_and_order_are_read_runs_once(device, rng, order):
    array = rng.integers(9, size=(3, 2, 50)).astype(np.float32)
    x, results = Tensor(array), []

    def read():
        results.extend(jit(lambda x: x.sort(-1))(x) if order == "jit" else (x + 0.0).sort(-1))
        if order == "together":
            Tensor.realize(*results)
        for result in results[:: -1 if order == "order first" else 1]:
            result.numpy()

    assert sum("sort" in name for name in names_of_kernels(read)) == 1
    assert_same(results[0], np.sort(array))
    assert_same(results[1], np.int32(np.argsort(array, kind="stable")))


@pytest.mark.parametrize("mask", [None, "causal", "bool", "float"])
def test_attention_over_a_variable_length_is_tiled(rng, mask):
    q, k, v = rng.normal(size=(3, 2, 24, 8)).astype(np.float32)
    bias = rng.normal(size=(24, 24)).astype(np.float32)
    k[:, 20:], v[:, 20:] = np.nan, np.inf

    @jit
    def attend(q, k, v, bias, n):
        given = {"bool": bias[:n, :n] > -1, "float": bias[:n, :n]}.get(mask)
        return q[:, :n].scaled_dot_product_attention(k[:, :n], v[:, :n], given, is_causal=mask == "causal")

    for n in (20, 11):
        tensors, own = [Tensor(x) for x in (q, k, v, bias)], bias[:n, :n]
        call = lambda: attend(*tensors, Variable("n", 1, 24).bind(n))  # noqa: B023, E731
        weights = np.exp(q[:, :n] @ k[:, :n].mT / 8**0.5)
        weights *= {None: 1, "causal": np.tri(n), "bool": own > -1, "float": np.exp(own)}[mask]
        assert_close(call(), weights / weights.sum(-1, keepdims=True) @ v[:, :n])
        assert "attention" in names_of_kernels(call)


def write(index, value):
    def assigned(x, i):
        x[index(i)] = value
        return x.realize() if isinstance(x, Tensor) else x

    return assigned


SWEEPS = {
    "columns": lambda m, i: m[:, i],
    "sums of columns": lambda m, i: (m[:, i] * m[:, 999 - i]).sum(),
    "blocks": lambda m, i: m[1:3, i // 2 : i // 2 + 7] + 1,
    "strided": lambda m, i: m[i % 4, i // 4 :: 250] * 2,
    "prefixes": lambda m, i: m[2, : i + 1],
    "sums of prefixes": lambda m, i: m[2, : i + 1].sum(),
    "means of suffixes": lambda m, i: m[2, i:].mean(),
    "peaks of leading columns": lambda m, i: m[:, : i + 1].max(1),
    "leading columns": lambda m, i: m[:, : i + 1] * 3,
    "products of prefixes": lambda m, i: m[:, : i + 1] @ m[0, : i + 1],
    "writes to elements": write(lambda i: (i % 3, i), 7.0),
    "writes to columns": write(lambda i: (slice(None), i), -1.0),
}


@pytest.mark.parametrize("name", SWEEPS)
def test_a_thousand_sizes_or_offsets_compile_a_handful_of_plans(device, rng, name):
    array = rng.integers(-9, 9, (4, 1000)).astype(np.float32)
    x = Tensor(array)
    GlobalCounters.reset()
    for i in range(0, 1000, 1 if device == "CPU" else 5):
        assert_close(SWEEPS[name](x, i), SWEEPS[name](array, i))
    assert GlobalCounters.plan_count <= (10 if device == "CPU" else 16)


def test_arrays_of_many_lengths_share_plans_and_keep_no_spare_room(rng):
    GlobalCounters.reset()
    before, kept = GlobalCounters.mem_used, []
    for length in rng.permutation(500) + 1:
        array = rng.normal(size=(length, 3))
        kept.append((Tensor(array) * 2).softmax(0).realize())
        assert_close(kept[-1], np.exp(2 * array) / np.exp(2 * array).sum(0))
    assert GlobalCounters.plan_count <= 10
    assert GlobalCounters.mem_used - before <= 2 * sum(x.nbytes() for x in kept)


@pytest.mark.parametrize("case", [case for case in CASES if "empty" in case.variants], ids=lambda case: case.name)
def test_every_operation_at_one_size_after_another(rng, case):
    for size in (2, 9, 4, 7, 12, 3, 40, 5):
        shapes = [(N, 5) if spec.shape == (ANY,) else spec.shape for spec in case.inputs]
        arrays = [
            np.asarray(spec.draw(rng, [size if n == N else n for n in shape]))
            for spec, shape in zip(case.inputs, shapes)
        ]
        try:
            with Context(NOOPT=1):
                expected = [y.numpy() for y in outputs(case.ours(*map(Tensor, arrays)))]
        except ValueError:
            # A few cases are written for small sizes.
            assert size > 3
            continue
        for ours, wanted in zip(outputs(case.ours(*map(Tensor, arrays))), expected, strict=True):
            assert_close(ours, wanted, 1e-3)


def test_a_size_that_keeps_coming_gets_an_exact_plan():
    x = Tensor(np.ones(4000, np.int16))
    for size in [*range(2, 40), *[50] * 5]:
        GlobalCounters.reset()
        peak = (x[:size] * 3).max().item()
        assert peak == 3
    assert GlobalCounters.global_mem == 2 * (50 + 1)


def test_an_offset_never_makes_a_plan_compute_all_of_a_lazy_value():
    for i in range(12):
        GlobalCounters.reset()
        assert (Tensor.arange(4000).reshape(-1, 1) * Tensor.arange(4000))[7, 3 * i].item() == 21 * i
        assert GlobalCounters.global_ops < 10**6


@pytest.mark.parametrize("tool", ["explain", "profile"])
@isolated(gibibytes=1, seconds=60)
def test_explain_and_profile_take_a_graph_of_many_kernels(tool):
    """In time or memory that grew with the square of the graph, this would pass the process's limits."""
    x = Tensor(np.ones(4, np.float32))
    parts = [(x + i).contiguous() for i in range(20_000)]
    if tool == "explain":
        assert len(explain(*parts)) == 20_000
    else:
        assert len(names_of_kernels(lambda: Tensor.realize(*parts))) >= 19_999
