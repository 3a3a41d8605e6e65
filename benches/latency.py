"""Times what has no peer to be divided by: the first training step, long loops, and how indexing scales."""

import statistics
import time
from collections.abc import Callable

import numpy as np
from rgtensor import Context, Tensor, nn


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def training_steps(rng: np.random.Generator) -> None:
    layers = [nn.Conv2d(1, 32, 3), nn.BatchNorm(32), Tensor.relu, Tensor.max_pool2d]
    layers += [nn.Conv2d(32, 64, 3), nn.BatchNorm(64), Tensor.relu, Tensor.max_pool2d]
    layers += [lambda x: x.flatten(1), nn.Linear(1600, 10)]
    optimizer = nn.optim.Adam(nn.state.get_parameters(layers))
    images, labels = rng.random((8, 1, 28, 28), np.float32), rng.integers(10, size=8)

    @Context(TRAINING=1)
    def step() -> float:
        optimizer.zero_grad()
        loss = Tensor(images).sequential(layers).cross_entropy(Tensor(labels)).backward()
        optimizer.step()
        return float(loss)

    print(f"first training step of a small CNN at batch 8: {1e3 * seconds(step):.1f} ms")
    print(f"later steps: {1e3 * seconds(step, 50):.2f} ms")


def loops(rng: np.random.Generator) -> None:
    matrix, message = Tensor(rng.standard_normal((256, 256), np.float32)), Tensor(rng.bytes(1 << 20))
    print(f"QR of 256x256: {seconds(lambda: Tensor.realize(*matrix.qr())):.2f} s")
    print(f"SVD of 256x256: {seconds(lambda: Tensor.realize(*matrix.svd())):.2f} s")
    print(f"SHA3-256 of 1 MiB: {seconds(lambda: message.keccak().realize()):.2f} s")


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
    with Context(DEV="CPU"):
        for measure in (training_steps, loops, indexing):
            measure(np.random.default_rng(0))
