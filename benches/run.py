"""Times each workload in rgtensor and in its peers, on the CPU.

Each library has a process of its own. They take turns in several rounds, so that a slow spell of the machine falls on
all alike. A figure is the median over rounds of each round's median.
"""

import argparse
import importlib
import importlib.util
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import workloads

PEERS = ["numpy", "torch", "torch_compile", "jax", "tinygrad"]
TURN_SECONDS = 0.25
# Long enough for the last library's threads to stop spinning.
PAUSE_SECONDS = 0.15

_call: Callable[[], Any]


def start(library: str, workload: str) -> tuple[float, list[workloads.Array]] | None:
    """In a library's process: the first call's time and results, or None if the library lacks the workload."""
    global _call
    module = importlib.import_module(f"libraries.with_{library}")
    if not hasattr(module, workload):
        return None
    _call = module.prepare(getattr(module, workload), workloads.inputs(workload))
    began = time.perf_counter()
    results = _call()
    first = time.perf_counter() - began
    arrays = [np.array(module.to_numpy(result)) for result in results]
    # A jit may trace on its second call.
    _call(), _call()
    return first, arrays


def take_turn() -> float:
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        began = time.perf_counter()
        _call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def measure(workload: str, processes: dict[str, ProcessPoolExecutor], rounds: int) -> dict[str, tuple[float, float]]:
    """Each library's time and first call's time."""
    started = {
        name: found for name, pool in processes.items() if (found := pool.submit(start, name, workload).result())
    }
    for name, (_, results) in started.items():
        for result, expected in zip(results, started["numpy"][1], strict=True):
            if not np.linalg.norm(result - expected) <= 1e-3 * np.linalg.norm(expected):
                raise SystemExit(f"{workload}: {name} disagrees with NumPy")
    turns: dict[str, list[float]] = {name: [] for name in started}
    for _ in range(rounds):
        for name in started:
            time.sleep(PAUSE_SECONDS)
            turns[name].append(processes[name].submit(take_turn).result())
    return {name: (statistics.median(turns[name]), started[name][0]) for name in started}


def main() -> None:
    everything = workloads.CORE + workloads.INDEXING
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="workload", help=f"any of {', '.join(everything)}")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(everything):
        parser.error(f"unknown workload {min(unknown)}")
    installed = [peer for peer in options.peers if importlib.util.find_spec(peer.split("_")[0])]
    if missing := [peer for peer in options.peers if peer not in installed]:
        print(f"not installed: {', '.join(missing)}")

    names, ratios = list(dict.fromkeys(["rgtensor", "numpy", *installed])), {}
    # Without compiled code from an earlier run, so that first calls are really first.
    with tempfile.TemporaryDirectory() as caches:
        os.environ.update(
            DEV="CPU", JAX_PLATFORMS="cpu", TORCHINDUCTOR_CACHE_DIR=caches, CACHEDB=f"{caches}/tinygrad.db"
        )
        processes = {name: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for name in names}
        print(f"{'ms (first call)':16}{''.join(f'{name:>17}' for name in names)}  over fastest peer")
        for workload in options.workloads or everything:
            times = measure(workload, processes, options.rounds)
            ratios[workload] = times["rgtensor"][0] / min(times[name][0] for name in times if name != "rgtensor")
            cells = (f"{1e3 * times[n][0]:.2f} ({1e3 * times[n][1]:.0f})" if n in times else "-" for n in names)
            print(f"{workload:16}{''.join(f'{cell:>17}' for cell in cells)}  {ratios[workload]:.2f}", flush=True)
        for process in processes.values():
            process.shutdown()
    if ratios.keys() >= set(workloads.CORE):
        mean = statistics.geometric_mean(ratios[name] for name in workloads.CORE)
        print(f"geometric mean of the first nine: {mean:.2f}")


if __name__ == "__main__":
    main()
