"""Threads, processes and Ctrl-C."""

import asyncio
import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rgtensor import Context, Device, Tensor, UOp, fori_loop, grad, helpers, jit, no_grad, vmap
from rgtensor.helpers import TRAINING

from tests.checks import assert_close
from tests.processes import isolated, run_python


def compute(seed):
    """Large enough for the interpreter's own threads to join in."""
    a, b = np.random.default_rng(seed).normal(size=(2, 128, 128)).astype(np.float32)
    x = Tensor(a, requires_grad=True)
    (x @ Tensor(b)).square().mean().backward()
    y = Tensor(b)
    y[seed % 128] = x.grad[0]
    b[seed % 128] = (2 * (a @ b) @ b.T / a.size)[0]
    assert_close(y.sort()[0], np.sort(b), 1e-4)
    return seed


def test_eight_threads_get_right_answers(device):
    def work(first):
        with Context(DEV=device):
            return [compute(seed) for seed in range(first, 80, 8)]

    with ThreadPoolExecutor(8) as threads:
        assert sorted(seed for seeds in threads.map(work, range(8)) for seed in seeds) == list(range(80))


def test_settings_are_local_to_each_thread():
    shared, meeting = Context(TRAINING=1), threading.Barrier(8, timeout=60)

    def work(number):
        x = Tensor([1.0], "CPU", requires_grad=True)
        with Context(DEV=f"CPU:{number + 1}", TRAINING=0), shared, no_grad() if number % 2 else Context():
            meeting.wait()
            inside = Device.DEFAULT, TRAINING.value, (x * 2).requires_grad
            meeting.wait()
        return inside, TRAINING.value

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(8))) == [((f"CPU:{at + 1}", 1, at % 2 == 0), 0) for at in range(8)]


@isolated()
def test_threads_that_build_equal_nodes_get_one_object():
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(8) as threads:
        built = list(threads.map(lambda _: [UOp.const(number) for number in range(20_000)], range(8)))
    assert all(node is first for nodes in built for node, first in zip(nodes, built[0]))


@isolated()
def test_a_child_forked_while_other_threads_compute():
    inherited, is_done = Tensor([1.0, 2.0]) * 2, threading.Event()

    def keep_busy():
        while not is_done.is_set():
            compute(0)

    # A fork in the middle of one of NumPy's imports would leave Python's own lock held.
    compute(0)
    threading.Thread(target=keep_busy, daemon=True).start()
    for seed in range(20):
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(compute(seed) + int(inherited.sum().item()))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == seed + 6
    is_done.set()


def squared(x):
    return x.square() + compute(0)


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@isolated()
def test_tensors_go_to_a_pool_of_processes_and_back(method):
    compute(0)
    with multiprocessing.get_context(method).Pool(2) as pool:
        results = pool.map_async(squared, [Tensor([float(at)]) + 1 for at in range(4)]).get(100)
    assert [result.item() for result in results] == [1, 4, 9, 16]


@isolated(seconds=30)
def test_ctrl_c_stops_work_that_would_take_hours():
    x, vast = Tensor(np.arange(4, dtype=np.float32)), Tensor.arange(1 << 20).float()
    pending, square, keys = x + 1, vast.reshape(1024, 1024).realize(), vast.reshape(1, -1, 1).realize()
    for lengthy in [
        lambda x: (vast[:, None] * vast + x[0]).sin().sum(),
        lambda x: (square.expand(64, 1024, 1024).sequential([lambda y: y @ square] * 2000) * x[0]).max(),
        lambda x: keys.scaled_dot_product_attention(keys, keys * x[0]).sum(),
        lambda x: fori_loop(0, 1 << 30, lambda _, y: y.sin(), x).sum(),
    ]:
        for run in (lengthy, jit(lengthy)):
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                Tensor.realize(run(x), pending)
    assert (x.tolist(), pending.tolist(), square[1, 1].item()) == ([0, 1, 2, 3], [1, 2, 3, 4], 1025)


@isolated()
def test_ctrl_c_never_leaves_a_write_half_done():
    x = Tensor(np.zeros(1 << 22, np.float32))
    for delay in np.linspace(0.1, 0.2, 10):
        threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            while True:
                x[1::4] = x[1::4] + 1
                x.realize()
        assert np.ptp(x.numpy().reshape(-1, 4), 0).tolist() == [0, 0, 0, 0]
    assert x[1].item() > 0


def test_threads_that_write_different_parts_of_a_tensor_all_land():
    table = Tensor.zeros(400, 3)

    def fill(first):
        for row in range(first, 400, 8):
            table[row, 0] = 1.0
            table[[row], 1] = 2.0
            table[row : row + 1, 2] += 3.0

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(Context(DEV="CPU")(fill), range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert table.tolist() == [[1, 2, 3]] * 400


def test_settings_are_local_to_each_task():
    leaf, seen = Tensor([1.0], requires_grad=True), {}

    async def serve(name, block, turns):
        with block:
            for _ in range(turns):
                await asyncio.sleep(0)
            seen[name] = bool(TRAINING), (leaf * 2).requires_grad

    async def main():
        await asyncio.gather(serve("a", no_grad(), 1), serve("b", Context(TRAINING=1), 2), serve("c", no_grad(), 3))

    asyncio.run(main())
    assert seen == {"a": (False, False), "b": (True, True), "c": (False, False)}
    assert (bool(TRAINING), (leaf * 2).requires_grad) == (False, True)


@pytest.mark.parametrize("threads", ["1", "2"])
def test_a_signal_handler_that_computes_disturbs_nothing(threads):
    program = """
import signal
from rgtensor import Tensor
small, inner = Tensor.full((96, 96), 7.0).contiguous().realize(), []
def handle(*_):
    inner.append(((small + len(inner) % 2) @ small).max().item())
    signal.setitimer(signal.ITIMER_REAL, 0.01)
signal.signal(signal.SIGALRM, handle)
a, b = Tensor.ones(6000, 1500).contiguous().realize(), Tensor.ones(1500, 1500).contiguous().realize()
handle()
while len(inner) < 8:
    assert ((a @ b).numpy() == 1500).all()
    a = a.clone().realize()
signal.signal(signal.SIGALRM, signal.SIG_IGN)
assert set(inner) == {96 * 49, 96 * 56}, inner
"""
    run_python("-c", program, RGTENSOR_THREADS=threads)


@isolated()
def test_ctrl_c_leaves_no_trace_or_setting_open():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    x, leaf, delays = Tensor.ones(2, 2), Tensor([1.0], requires_grad=True), np.random.default_rng(0)
    for delay in delays.uniform(5e-5, 1e-3, 1500):
        with contextlib.suppress(KeyboardInterrupt):
            # An interrupt that lands in a finaliser is dropped, so the timer repeats.
            signal.setitimer(signal.ITIMER_REAL, delay, 0.5)
            while True:
                with Context(TRAINING=1), no_grad():
                    jit(lambda x: fori_loop(0, 2, lambda _, y: vmap(grad(Tensor.sum))(y), x))(x)
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert not TRAINING and (leaf * 2).requires_grad
        assert x.assign(1.0).sum().item() == 4


def test_a_context_holds_inside_an_async_generator_and_not_between_its_steps():
    seen = []

    @Context(TRAINING=1)
    async def steps():
        try:
            while True:
                await asyncio.sleep(0)
                yield helpers.TRAINING.value
        finally:
            seen.append(helpers.TRAINING.value)

    async def take_two():
        running = steps()
        for _ in range(2):
            seen.append((await anext(running), helpers.TRAINING.value))
        await running.aclose()

    asyncio.run(take_two())
    assert seen == [(1, 0), (1, 0), 1]
