"""Times calls so small that they are mostly the library's own bookkeeping, beside tinygrad."""

import importlib
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from benches import turns

JOBS = ["building one op", "a small CNN's training step", "(x*x+x).sum().item()", "the same, jitted"]
CHAIN = 100


def training_step(library: Any) -> Callable[[], float]:
    Tensor, nn, rng = library.Tensor, library.nn, np.random.default_rng(0)
    layers = [nn.Conv2d(1, 32, 3), nn.BatchNorm(32), Tensor.relu, Tensor.max_pool2d]
    layers += [nn.Conv2d(32, 64, 3), nn.BatchNorm(64), Tensor.relu, Tensor.max_pool2d]
    layers += [lambda x: x.flatten(1), nn.Linear(1600, 10)]
    optimizer = nn.optim.Adam(nn.state.get_parameters(layers))
    images, labels = rng.random((8, 1, 28, 28), np.float32), rng.integers(10, size=8, dtype=np.int32)

    def step() -> float:
        with library.Context(TRAINING=1):
            optimizer.zero_grad()
            loss = Tensor(images).sequential(layers).cross_entropy(Tensor(labels)).backward()
            loss.realize(*optimizer.schedule_step())
        return loss.item()

    return step


def start(name: str, job: str) -> float:
    library = importlib.import_module(name)
    x = library.Tensor(np.ones((4, 4), np.float32)).realize()
    jitted = library.TinyJit(lambda x: (x * x + x).sum())
    calls = [
        lambda: list(itertools.accumulate([x] * (CHAIN + 1))),
        training_step(library),
        lambda: (x * x + x).sum().item(),
        lambda: jitted(x).item(),
    ]
    first, _ = turns.begin(call := calls[JOBS.index(job)])
    call(), call()
    return first


def main() -> None:
    print("| µs (first call) | rgtensor | tinygrad | tinygrad's over ours |\n|---|---|---|---|")
    with turns.processes(["rgtensor", "tinygrad"]) as pools:
        for job in JOBS:
            firsts = {name: pool.submit(start, name, job).result() for name, pool in pools.items()}
            times, scale = turns.seconds(pools, 5), 1e6 / (CHAIN if job == JOBS[0] else 1)
            cells = [f"{scale * times[name]:,.1f} ({scale * firsts[name]:,.0f})" for name in pools]
            print(f"| {job}", *cells, f"{times['tinygrad'] / times['rgtensor']:.0f} |", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
