"""What hardware does and a software adapter does not, acted by mock drivers."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import wgpu
from rgtensor import Tensor, _native, jit
from rgtensor.webgpu import adapters, native
from rgtensor.webgpu.driver import Driver, driver_for

from tests.checks import assert_close

pytestmark = pytest.mark.usefixtures("webgpu")
GIB = 1 << 30


class Card(Driver):
    """A GPU that only keeps accounts, once it has passed the self-test. It frees memory only when waited for."""

    def __init__(self, capacity, is_discrete=True):
        super().__init__(driver_for(0)._device)
        self.is_software, self.is_discrete, self.is_acting = False, is_discrete, False
        self.capacity, self.held, self.lingering, self.peak, self.created, self.submits = capacity, 0, 0, 0, 0, []
        self.name = _native.adopt_gpu(self)
        self.is_acting = True

    def take(self, size):
        if self.held + self.lingering + size > self.capacity:
            raise MemoryError
        self.peak = max(self.peak, self.held + self.lingering + size)

    def create_buffer(self, size, is_uniform):
        if not self.is_acting:
            return super().create_buffer(size, is_uniform)
        self.take(size)
        self.held, self.created = self.held + size, self.created + size

        def destroy():
            self.held, self.lingering = self.held - size, self.lingering + size

        return SimpleNamespace(destroy=destroy)

    def write(self, buffer, offset, data):
        if not self.is_acting:
            return super().write(buffer, offset, data)
        self.take(len(data))
        self.lingering += len(data)

    def create_bind_group(self, *arguments):
        return (None, 0) if self.is_acting else super().create_bind_group(*arguments)

    def submit(self, params, words, passes):
        if not self.is_acting:
            return super().submit(params, words, passes)
        self.submits += [sum(grid[0] for _, grid in calls.listed()) for calls in passes]

    def wait(self):
        self.lingering = 0


@pytest.mark.parametrize("is_discrete", [True, False])
@pytest.mark.parametrize("capacity", [8 * GIB, 5 * GIB // 2])
def test_a_loop_over_a_large_tensor_fits_in_memory_that_is_freed_late(capacity, is_discrete):
    card = Card(capacity, is_discrete)
    x = Tensor.ones(int(1.2 * GIB) // 4, device=card.name).contiguous().realize()
    for _ in range(100):
        x = (x.flip(0) + 1).realize()
    assert card.peak < 3.5 * GIB
    assert not is_discrete or card.created < 3 * GIB


def test_memory_kept_for_other_sizes_is_given_up_and_a_full_card_raises():
    card = Card(GIB // 8)
    for count in range(10, 30):
        Tensor.ones(count << 20, device=card.name).contiguous().realize()
    with pytest.raises(MemoryError, match="WEBGPU"):
        Tensor.ones(40 << 20, device=card.name).contiguous().realize()
    Tensor.ones(30 << 20, device=card.name).contiguous().realize()


def test_changing_sizes_hold_little_more_than_the_peak():
    card = Card(64 * GIB)
    for count in range(1, 300):
        Tensor.ones(count * 100_003, device=card.name).contiguous().realize()
    assert card.peak < 1.4 * GIB


def test_loading_weights_does_not_hold_them_twice():
    card, layer = Card(8 * GIB), np.zeros(8 << 20, np.float32)
    weights = [Tensor(layer, card.name).realize() for _ in range(16)] + [
        Tensor(np.tile(layer, 16), card.name).realize()
    ]
    assert card.peak < 1.1 * sum(weight.nbytes() for weight in weights)


WORKLOADS = {
    "one product": (lambda x: x @ x, 5000**3),
    "many products": (lambda x: [x := x[:2000, :2000] @ x[:2000, :2000] for _ in range(40)][-1], 40 * 2000**3),
    "a broadcast": (lambda x: (x[:, None, :500] - x[:, :500]).abs().sum(-1), 3 * 500 * 5000**2),
    "attention": (lambda x: (y := x[:, :1024].reshape(2, -1, 128)).scaled_dot_product_attention(y, y), 512 * 20_000**2),
}


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize(("is_discrete", "slowest_rate"), [(True, 100e9), (False, 25e9)])
def test_no_submit_wakes_the_watchdog(name, is_discrete, slowest_rate):
    """The rates are multiply-adds a second, of a slow GPU of each kind."""
    card, (function, work) = Card(8 * GIB, is_discrete), WORKLOADS[name]
    x = Tensor.ones(5000, 5000, device=card.name).contiguous().realize()
    card.submits.clear()
    function(x).realize()
    assert 1 < len(card.submits) < 200
    assert work / len(card.submits) / slowest_rate < 1
    assert name == "attention" or work * max(card.submits) / sum(card.submits) / slowest_rate < 1


def test_work_that_is_cut_into_submits_touches_each_element_once(rng):
    array = rng.uniform(1, 2, 5_000_001).astype(np.float32)
    x, driver = Tensor(array).realize(), driver_for(0)
    with driver.timer.recording() if "timestamp-query" in driver.features else pytest.skip("no timestamps") as passes:
        x.assign(x + x**x % 100 + x**0.3).realize()
    assert len(passes) > 1 or not driver.is_software
    assert_close(x, array + array**array + array**0.3)


def test_a_small_plan_is_one_submit():
    card = Card(GIB)
    chain = jit(lambda x: [x := x @ x for _ in range(200)][-1])
    chain(x := Tensor.ones(8, 8, device=card.name).contiguous().realize())
    card.submits.clear()
    chain(x)
    assert card.submits == [200]


def test_each_gpu_is_listed_once(monkeypatch):
    def listed(device, backend, kind="DiscreteGPU", driver=""):
        info = {"device": device, "backend_type": backend, "adapter_type": kind, "vendor": driver}
        return SimpleNamespace(info={**info, "vendor_id": hash(device[0]), "device_id": hash(device)})

    found = [listed("WARP", "D3D12", "CPU"), listed("Iris", "D3D12", "IntegratedGPU"), listed("RTX", "OpenGL")]
    found += [listed("RTX", backend) for backend in ("D3D12", "D3D12", "Vulkan", "Vulkan")]
    found += [listed("Radeon", "Vulkan", driver=driver) for driver in ("radv", "amdvlk")]
    monkeypatch.setattr(wgpu.gpu, "enumerate_adapters_sync", lambda: found)
    names = [f"{each.info['device']} {each.info['backend_type']}" for each in adapters.adapters.__wrapped__()]
    assert names == ["RTX Vulkan", "RTX Vulkan", "Radeon Vulkan", "Iris D3D12", "WARP D3D12"]


def test_timestamps_count_ticks_of_the_devices_period(monkeypatch):
    if "timestamp-query" not in driver_for(0).features:
        pytest.skip("the device has no timestamps")
    monkeypatch.setattr(native, "lib", SimpleNamespace(wgpuQueueGetTimestampPeriod=lambda _: 52.0))
    monkeypatch.setattr(
        type(driver_for(0)._device.queue), "read_buffer", lambda *_: np.uint64([7, 1007]).data.cast("B")
    )
    x = Tensor([1.0]).realize()
    with driver_for(0).timer.recording() as seconds:
        (x + 1).realize()
    assert seconds == [pytest.approx(52e-6)]


PRELUDE = """
import warnings, wgpu
from rgtensor import Context, Device, Tensor
from rgtensor.webgpu import adapters, driver
adapters.has_gpu_nodes = lambda: True
adapter = adapters.adapters()[0]
adapter.info["adapter_type"] = "IntegratedGPU"
create = driver.Driver.create_pipeline
def changing(old, new):
    driver.Driver.create_pipeline = lambda self, source, writable: create(self, source.replace(old, new), writable)
def refuse(**_):
    raise RuntimeError("Request device failed")
"""
FLAWS = {
    "cannot be opened": "adapter.request_device_sync = refuse",
    "self-test": "changing('+= rows', '-= rows')",
    "WEBGPU: ": "changing('fn main', 'fn fn')",
}


def run(*arguments, **variables):
    settings = {**os.environ, "DEV": "", **variables}
    return subprocess.run([sys.executable, *arguments], env=settings, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("message", FLAWS)
def test_a_broken_default_adapter_gives_way_to_the_cpu_and_a_named_one_raises(message):
    script = f"""{PRELUDE}{FLAWS[message]}
warnings.simplefilter("always")
print(Device.DEFAULT, (Tensor([1.0]) + 1).item(), Tensor.ones(2).realize().device)
Tensor([1.0], "WEBGPU").item()
"""
    done = run("-c", script)
    warning, error = done.stderr.split("Traceback", 1)
    assert done.stdout == "CPU 2.0 CPU\n"
    assert len(re.findall(f"RuntimeWarning: .*default device is CPU: .*{message}", warning)) == 1
    assert re.search(f"RuntimeError: .*{message}", error)


def test_a_working_adapter_is_the_default():
    assert run("-W", "error", "-c", f"{PRELUDE}print(Device.DEFAULT)").stdout == "WEBGPU\n"


def test_halves_are_loaded_as_f16_unless_the_adapter_flushes_them():
    script = """
import numpy as np, rgtensor
x = Tensor(np.float16([6e-8, 1])).float()
print("enable f16" in rgtensor.explain(x)[0].code, x.tolist() == np.float16([6e-8, 1]).tolist())
"""
    if "shader-f16" not in driver_for(0).features:
        pytest.skip("the device has no f16")
    assert run("-c", PRELUDE + script).stdout == "True True\n"
    flushing = "changing('return f32(b0[at]);', 'return select(f32(b0[at]), 0.0, abs(b0[at]) < 6.2e-5h);')"
    assert run("-c", PRELUDE + flushing + script).stdout == "False True\n"


def test_check_passes_and_prints_the_adapter_and_its_speed():
    done = run("-m", "rgtensor", "check")
    assert done.returncode == 0, done.stdout + done.stderr
    assert adapters.adapters()[0].info["device"] in done.stdout
    assert re.search(r"Bandwidth: [\d,.]+ GB/s.*\nMatmul: [\d,.]+ GFLOP/s.*\nWEBGPU: 0 of", done.stdout)


def test_check_exits_with_1_on_a_wrong_answer():
    script = f"""{PRELUDE}changing("return select(edge, exact,", "return select(edge, a * (1.0000001 / b),")
import sys, rgtensor.__main__, rgtensor.checking.cases
del rgtensor.checking.cases.CASES[1:]
sys.argv = ["rgtensor", "check"]
rgtensor.__main__.main()
"""
    done = run("-c", script)
    assert done.returncode == 1
    assert re.search(r"rounding: WRONG, comparison 1: \d+ of 20000 differ", done.stdout)
