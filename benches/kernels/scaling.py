"""Measures how time and memory grow with the size of a job."""

import importlib
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from rgtensor import Context, Tensor, nn

from benches import turns
from benches.kernels import workloads

WIDTHS = [(3, 32), (32, 64), (64, 128)]


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def cost(library: str, kind: str, scale: int) -> tuple[float, int]:
    """In a new process: a call's time, and the peak memory beyond its inputs."""
    module, arrays = (
        importlib.import_module(f"benches.kernels.libraries.with_{library}"),
        workloads.inputs(kind, "round", scale),
    )
    call = module.prepare(getattr(module, kind), arrays)
    baseline = turns.reset_peak()
    return seconds(call, 9), turns.peak_bytes() - baseline


def long_attention() -> tuple[float, int]:
    queries, keys, values = (Tensor.randn(1, 12, 8192, 64).realize() for _ in range(3))
    baseline = turns.reset_peak()
    time = seconds(lambda: queries.scaled_dot_product_attention(keys, values, is_causal=True).realize())
    return time, turns.peak_bytes() - baseline


def training_peak(library: str) -> int:
    """Of three steps of a CNN with batch norm and Adam, on 128 colour images of 64x64."""
    images = np.random.default_rng(0).random((128, 3, 64, 64), np.float32)
    if library == "torch":
        import torch

        layer = torch.nn
        blocks = [[layer.Conv2d(a, b, 3), layer.BatchNorm2d(b), layer.ReLU(), layer.MaxPool2d(2)] for a, b in WIDTHS]
        model = layer.Sequential(*itertools.chain(*blocks), layer.Flatten(), layer.Linear(128 * 36, 10))
        optimizer, x, labels = torch.optim.Adam(model.parameters()), torch.tensor(images), torch.arange(128) % 10
        loss = lambda: layer.functional.cross_entropy(model(x), labels)  # noqa: E731
    else:
        blocks = [[nn.Conv2d(a, b, 3), nn.BatchNorm(b), Tensor.relu, Tensor.max_pool2d] for a, b in WIDTHS]
        model = [*itertools.chain(*blocks), lambda x: x.flatten(1), nn.Linear(128 * 36, 10)]
        optimizer, x, labels = nn.optim.Adam(nn.state.get_parameters(model)), Tensor(images), Tensor.arange(128) % 10
        loss = lambda: x.sequential(model).cross_entropy(labels)  # noqa: E731
    baseline = turns.reset_peak()
    with Context(TRAINING=1):
        for _ in range(3):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
    return turns.peak_bytes() - baseline


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with turns.processes(["only"]) as pools:
        return pools["only"].submit(function, *arguments).result()


def growth() -> None:
    print("| ten times the size | time | peak MB beyond the inputs |\n|---|---|---|")
    for kind in workloads.KINDS:
        small, large = (alone(cost, "rgtensor", kind, scale) for scale in (1, 10))
        print(f"| {kind} | {large[0] / small[0]:.1f}x | {small[1] / 1e6:.0f} to {large[1] / 1e6:.0f} |", flush=True)
    time, peak = alone(long_attention)
    print(f"\ncausal attention, 12 heads of 8,192 tokens: {time:.2f} s, {peak / 1e6:.0f} MB beyond its inputs")
    ours, theirs = (alone(training_peak, library) / 1e6 for library in ("rgtensor", "torch"))
    print(f"a CNN's training step: peak {ours:.0f} MB, and PyTorch's {theirs:.0f} MB")


def loops(rng: np.random.Generator) -> None:
    message = Tensor(rng.bytes(1 << 20))
    print(f"SHA3-256 of 1 MiB: {seconds(lambda: message.keccak().realize()):.2f} s")


def long_graphs(_: np.random.Generator) -> None:
    def gradient_of_chain(length: int) -> None:
        x = Tensor([0.5, 1.5])
        x.sequential([Tensor.sin] * length).sum().gradient(x)[0].realize()

    short, long = (seconds(lambda length=length: gradient_of_chain(length)) for length in (10_000, 100_000))
    print(f"the gradient of a chain, built, compiled and run: {short:.2f} s for 10,000, {long:.2f} s for 100,000")


def indexing(rng: np.random.Generator) -> None:
    def read_rows(count: int) -> float:
        table = Tensor(rng.random((count, 16), np.float32))
        batches = iter([Tensor(rng.integers(count, size=1000)) for _ in range(200)])
        return seconds(lambda: table[next(batches)].realize(), 200)

    def write_one(count: int) -> float:
        vector = Tensor.zeros(count).realize()

        def write() -> None:
            vector[int(rng.integers(count))] = 2.0
            vector.realize()

        return seconds(write, 200)

    for name, timed, size in [("reading 1,000 rows", read_rows, 10**6), ("writing one element", write_one, 16 * 10**6)]:
        small, large = timed(size), timed(10 * size)
        print(
            f"{name}: {1e6 * small:.0f} us of {size:,}, {1e6 * large:.0f} us of ten times that ({large / small:.2f}x)"
        )


if __name__ == "__main__":
    growth()
    with Context(DEV="CPU"):
        for measure in (loops, long_graphs, indexing):
            measure(np.random.default_rng(0))
