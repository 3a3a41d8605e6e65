"""Times one job in several libraries.

Each library has a process of its own. They take turns in several rounds, so that a slow spell of the machine falls on
all alike. A figure is the median over rounds of each round's median.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

TURN_SECONDS = 0.25
# Long enough for the last library's threads to stop spinning.
PAUSE_SECONDS = 0.15

_call: Callable[[], Any]


@contextlib.contextmanager
def processes(names: Iterable[str], device: str = "CPU") -> Iterator[dict[str, ProcessPoolExecutor]]:
    # Without compiled code from an earlier run, so that first calls are really first.
    with tempfile.TemporaryDirectory() as caches, contextlib.ExitStack() as stack:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=caches, CACHEDB=f"{caches}/tiny.db", RGTENSOR_CACHE=caches)
        os.environ.update(DEV=device, MESA_SHADER_CACHE_DIR=caches, JAX_PLATFORMS="cpu")
        spawn = multiprocessing.get_context("spawn")
        yield {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}


def begin(call: Callable[[], Any]) -> tuple[float, Any]:
    """In a library's process: makes this the job to time, and gives its first call's time and result."""
    global _call
    _call, began = call, time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def take_turn() -> float:
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        began = time.perf_counter()
        _call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def seconds(pools: dict[str, ProcessPoolExecutor], rounds: int) -> dict[str, float]:
    turns: dict[str, list[float]] = {name: [] for name in pools}
    # The first round is left out, since a jit may trace on its second call.
    for _ in range(1 + rounds):
        for name, pool in pools.items():
            time.sleep(PAUSE_SECONDS)
            turns[name].append(pool.submit(take_turn).result())
    return {name: statistics.median(times[1:]) for name, times in turns.items()}


def peak_bytes() -> int:
    """The most memory that this process has had, since its start or `reset_peak`. Linux only."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def reset_peak() -> int:
    """Returns the memory in use now."""
    Path("/proc/self/clear_refs").write_text("5")
    return peak_bytes()


def beside_pytorch(
    description: str, jobs: list[str], start: Callable[[str, str], Any], agree: Callable[[str, Any, Any], bool]
) -> None:
    """A benchmark's main. `start(library, job)` gives the first call's time, a result and the peak memory."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("jobs", nargs="*", default=jobs, metavar="job", help=f"any of {', '.join(jobs)}")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print("| ms (first call), peak MB | rgtensor | PyTorch | time ratio | memory ratio |\n|---|---|---|---|---|")
    for job in options.jobs:
        with processes(["rgtensor", "torch"]) as pools:
            started = {name: pool.submit(start, name, job).result() for name, pool in pools.items()}
            (_, ours, our_peak), (_, theirs, their_peak) = started.values()
            if not agree(job, ours, theirs):
                raise SystemExit(f"{job}: the results differ: {ours} and {theirs}")
            times = seconds(pools, options.rounds)
        cells = [
            f"{1e3 * times[n]:.0f} ({1e3 * first:.0f}), {peak / 1e6:.0f}" for n, (first, _, peak) in started.items()
        ]
        ratios = f"{times['rgtensor'] / times['torch']:.2f} | {our_peak / their_peak:.2f} |"
        print(f"| {job}", *cells, ratios, sep=" | ", flush=True)
