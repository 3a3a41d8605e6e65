"""What tinygrad's programs import beside tensors. The plain functions are compared with its own."""

import asyncio
import gc
import json
import re

import numpy as np
import pytest
import tinygrad.helpers
from rgtensor import Context, Device, GlobalCounters, Tensor, Variable, dtypes, helpers, jit, profile
from rgtensor.helpers import DEBUG, ContextVar

from tests.checks import assert_close
from tests.processes import run_python

RED = "\x1b[31mred text\x1b[0m"
CALLS = {
    "dedup": [([3, 1, 3, 2],)],
    "flatten": [([[1], (2, [3])],)],
    "fully_flatten": [([1, [2, ("ab", np.ones(2))]],), (3,)],
    "get_shape": [([[1, 2], [3, 4]],), ([],), ("ab",), ([np.ones((2, 0))],)],
    "partition": [(range(5), lambda x: x % 2)],
    "all_same": [([],), ([1, 1],), ([1, 1, 2],)],
    "all_int": [((1, 2),), ((1, 2.0),)],
    "argsort": [((2, 0, 1),), ([1, 1, 0],)],
    "argfix": [(), (1, 2), ([1, 2],)],
    "make_tuple": [(3, 2), ([1, 2, 3], 2)],
    "to_tuple": [((1,),), ([1],)],
    "merge_dicts": [([{1: 2}, {1: 2, 3: 4}],)],
    "unwrap": [(0,)],
    "get_single_element": [([5],)],
    "get_child": [({"a": [1, 2j]}, "a.1.imag")],
    "fromimport": [("os", "sep"), ("json", "tool")],
    "ceildiv": [(7, 2), (-7, 2), (7, -2), (7.5, 2)],
    "round_up": [(7, 4), (-7, 4), (8, 4)],
    "round_down": [(7, 4), (-7, 4)],
    "next_power2": [(0,), (1,), (5,), (8,)],
    "polyN": [(2.0, [1, 0, -3])],
    "strides_for_shape": [((),), ((2, 1, 3, 4),)],
    "colored": [("a", "red"), ("a", "CYAN"), ("a", "black", True), ("a", "WHITE", True), ("a", None)],
    "colorize_float": [(0.5,), (1,), (2,)],
    "ansistrip": [(RED + "\x1b[K",)],
    "ansilen": [(RED,)],
    "ansipad": [(RED, 10), (RED, 2)],
    "word_wrap": [(RED, 3), ("abcdef\n\nab", 3), ("abc", 3)],
    "time_to_str": [(11,), (1, 3), (0.001,)],
    "size_to_str": [(1023,), (1024,), (5 << 20,), (3 << 40,)],
    "pluralize": [("cat", 1), ("cat", 0)],
    "temp": [("a",), ("a", True)],
}


@pytest.mark.parametrize("name", CALLS)
def test_plain_functions(name):
    for arguments in CALLS[name]:
        assert getattr(helpers, name)(*arguments) == getattr(tinygrad.helpers, name)(*arguments)


@pytest.mark.parametrize("dtype", [each for each in dtypes.all if not dtypes.is_complex(each)], ids=repr)
def test_dtypes_have_tinygrads_order_and_format(dtype):
    theirs = getattr(tinygrad.dtypes, dtype.name)
    assert dtype.fmt == theirs.fmt
    assert [dtype < other for other in dtypes.ints] == [theirs < other for other in tinygrad.dtypes.ints]


def test_timing(capsys):
    with helpers.Timing("took ", on_exit=lambda nanoseconds: f", {type(nanoseconds).__name__}"):
        helpers.Timing(enabled=False)(print)("inside")
    assert re.fullmatch(r"inside\ntook +\d+\.\d\d ms, int\n", capsys.readouterr().out)


def test_profiling(capsys, tmp_path):
    def the_work():
        Tensor.ones(3).sum().item()

    helpers.Profiling(enabled=False)(the_work)()
    assert not capsys.readouterr().out
    with helpers.Profiling(frac=1, fn=tmp_path / "stats"):
        the_work()
    assert "the_work" in capsys.readouterr().out
    assert (tmp_path / "stats").stat().st_size


def test_marks_reach_a_profiles_trace(tmp_path):
    helpers.profile_marker("outside")
    with profile() as taken, helpers.cpu_profile("a block"):
        helpers.profile_marker('a "moment"')
    taken.save_trace(tmp_path / "trace")
    records = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    assert [(record["name"], record["ph"]) for record in records] == [('a "moment"', "i"), ("a block", "X")]


def test_progress_bars(capsys):
    for _ in (bar := helpers.trange(3, rate=1000)):
        bar.set_description("loss")
    helpers.tqdm(total=5).update(5, close=True)
    assert re.search(r"loss: 100%.*3/3.*5/5", capsys.readouterr().err, re.DOTALL)


def test_the_disk_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RGTENSOR_CACHE", str(tmp_path))
    calls = []
    noted = helpers.diskcache(lambda x: calls.append(x))
    assert ([noted(1), noted(1), noted(2)], calls) == ([None] * 3, [1, 2])
    helpers.diskcache_put("table", {"a": 1, "b": 2}, [3])
    assert helpers.diskcache_get("table", {"b": 2, "a": 1}) == [3]
    helpers.diskcache_clear()
    assert helpers.diskcache_get("table", {"a": 1, "b": 2}) is None


def test_disable_gc():
    assert (helpers.disable_gc()(gc.isenabled)(), gc.isenabled()) == (False, True)


def test_settings_compare_and_can_be_set(monkeypatch):
    monkeypatch.setattr(ContextVar, "known", dict(ContextVar.known))
    own = ContextVar("A_PROGRAMS_OWN", 1)
    with Context(A_PROGRAMS_OWN=3, BEAM=2, TC=0):
        assert (own >= 3, own > 3, own < 4, own == 3, helpers.BEAM.value, helpers.USE_TC.value) == (1, 0, 1, 1, 2, 0)
        own.value = 4
        assert own == 4
    assert own == 1
    own.value = 2
    assert asyncio.run(asyncio.to_thread(lambda: own.value)) == 2


def test_another_programs_variables_do_no_harm():
    script = "from rgtensor.helpers import *; print(DEBUG.value, colored('plain', 'red'))"
    assert run_python("-c", script, DEBUG="true", PROFILE="production", NO_COLOR="yes") == "0 plain\n"


def test_jit_can_be_turned_off():
    calls = []
    function = jit(lambda x: calls.append(x) or x + 1)
    with Context(JIT=0):
        assert ([function(Tensor([1])).item() for _ in range(3)], len(calls)) == ([2] * 3, 3)


def test_debug_prints_a_line_for_each_kernel(device, capsys):
    traces, x = [], Tensor.rand(40, 40).realize()
    function = jit(lambda x: traces.append(DEBUG.value) or (x @ x).sort()[0].exp())
    expected = function(x).numpy()
    assert not capsys.readouterr().out
    GlobalCounters.reset()
    with Context(DEBUG=2):
        assert_close(function(x), expected)
    lines = capsys.readouterr().out.splitlines()
    assert (len(lines), traces) == (GlobalCounters.kernel_count, [0])
    assert all(re.match(rf"\*\*\* {device} +{at} .*GFLOP/s.*GB/s", line) for at, line in enumerate(lines, 1))
    assert "exp" in lines[-1]
    assert GlobalCounters.time_sum_s > 0


def test_counters():
    GlobalCounters.reset()
    (Tensor([1.0]) + 1).realize()
    assert GlobalCounters.time_sum_s > 0
    GlobalCounters.kernel_count = 10
    (Tensor([1.0]) + 1).realize()
    assert GlobalCounters.kernel_count == 11
    GlobalCounters.reset()
    assert (GlobalCounters.kernel_count, GlobalCounters.time_sum_s) == (0, 0)
    held = Tensor([1.0, 2.0], "CPU:77")
    assert GlobalCounters.mem_used_per_device["CPU:77"] == held.nbytes()


def test_synchronize(device, monkeypatch):
    from rgtensor.webgpu.driver import Driver

    x, waits, wait = (Tensor.ones(4) + 1).realize(), [], Driver.wait
    monkeypatch.setattr(Driver, "wait", lambda self: waits.append(wait(self)))
    Device[x.device].synchronize()
    assert (len(waits), x.tolist()) == (device == "WEBGPU", [2] * 4)
    assert Device.default is Device[device.lower()]
    with pytest.raises(ValueError, match="unknown device"):
        Device["METAL"]


def test_variables_tell_their_bounds_and_values():
    n = Variable("n", 2, 9)
    assert (n.expr, n.bind(3).val, n.bind(3).unbind(), (2 * n + 1).vmin, (2 * n + 1).vmax) == ("n", 3, (n, 3), 5, 19)
