"""Times the MNIST example's training step on one MPI rank and on two, each with one thread and its own batch."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "examples"))

BATCH, STEPS, ROUNDS = 64, 200, 5


def train() -> None:
    """On each rank. Prints the images trained on in a second, and the bytes of gradients."""
    import mnist
    from rgtensor import Context, Tensor, distributed

    trainer = mnist.Trainer()
    data = Tensor.rand(BATCH, 1, 28, 28, requires_grad=False), Tensor.randint(BATCH), Tensor.randperm(BATCH)
    with Context(TRAINING=1):
        for step in range(-10, STEPS):
            if step == 0:
                began = time.perf_counter()
            trainer.step(*data).item()
    if distributed.rank() == 0:
        rate = distributed.world_size() * BATCH * STEPS / (time.perf_counter() - began)
        print(rate, sum(param.nbytes() for param in trainer.optimizer.params))


def main() -> None:
    launcher, rates = Path(sys.executable).with_name("mpiexec"), {1: [], 2: []}
    settings = {**os.environ, "DEV": "CPU", "RGTENSOR_THREADS": "1"}
    for _ in range(ROUNDS):
        for ranks, found in rates.items():
            command = [launcher, "-n", str(ranks), sys.executable, __file__, "train"]
            rate, size = subprocess.check_output(command, env=settings).split()
            found.append(float(rate))
    one, two = map(statistics.median, rates.values())
    print(f"Images a second: {one:,.0f} on one rank, {two:,.0f} on two, which is {two / one:.2f} times as many.")
    print(f"A step takes {1e3 * BATCH / one:.1f} ms on one rank, and has {int(size):,} bytes of gradients.")


if __name__ == "__main__":
    train() if sys.argv[1:] == ["train"] else main()
