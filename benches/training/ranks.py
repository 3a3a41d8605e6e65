"""Times the MNIST example's training step on one MPI rank and on two, each with a core and its own batch.

Two processes that exchange nothing show how much the machine can give."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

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
    launcher, script = Path(sys.executable).with_name("mpiexec"), [sys.executable, "-m", __spec__.name, "train"]
    settings = {**os.environ, "DEV": "CPU", "RGTENSOR_THREADS": "1"}
    jobs = [[script], [[launcher, "-bind-to", "hwthread", "-n", "2", *script]], [script, script]]
    rates: list[list[float]] = [[] for _ in jobs]
    for _ in range(ROUNDS):
        for commands, found in zip(jobs, rates):
            runs = [subprocess.Popen(command, env=settings, stdout=subprocess.PIPE) for command in commands]
            each, sizes = zip(*(map(float, run.communicate()[0].split()) for run in runs))
            found.append(sum(each))
    one, two, apart = map(statistics.median, rates)
    print(f"Images a second: {one:,.0f} on one rank, {two:,.0f} on two, which is {two / one:.2f} times as many.")
    print(f"Two processes that exchange nothing take {apart / one:.2f} times as many.")
    print(f"A step takes {1e3 * BATCH / one:.1f} ms on one rank, and has {sizes[0]:,.0f} bytes of gradients.")


if __name__ == "__main__":
    train() if sys.argv[1:] == ["train"] else main()
