"""Two MPI ranks on this machine."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import EXAMPLES

MPIEXEC = Path(sys.executable).with_name("mpiexec")
MNIST = EXAMPLES / "mnist.py"
PRELUDE = """
import os, sys, numpy as np
from rgtensor import Context, Tensor, Variable, _native, jit, nn
from rgtensor.distributed import *
"""


def launch(*arguments, ranks=2):
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
    settings = {**os.environ, "DEV": os.environ.get("RANK_DEVICE", "CPU")}
    return subprocess.run(
        [*launcher, sys.executable, *arguments], env=settings, capture_output=True, text=True, timeout=200
    )


def passes(*arguments, **options):
    run = launch(*arguments, **options)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


COLLECTIVES = """
everyone = np.array([[1, 2, -3], [4, -5, 6]])[: world_size()]
for dtype in ("float32", "bfloat16", "int64", "int8", "bool", "complex64"):
    x, known = Tensor(everyone[rank()]).cast(dtype), Tensor(everyone).cast(dtype).numpy()
    assert (all_gather(x).dtype, all_gather(x).tolist()) == (x.dtype, known.tolist())
    assert broadcast(x, world_size() - 1).tolist() == known[-1].tolist()
    for op in ("sum", "mean", "prod") + ("max", "min") * (dtype != "complex64"):
        assert all_reduce(x, op).tolist() == getattr(known, op)(0).tolist(), (dtype, op)
assert np.isnan(all_reduce(Tensor(1.0 if rank() else np.nan), "max").item())
assert all_gather(Tensor.zeros(0, 2)).shape == (world_size(), 0, 2)
total = jit(lambda x: all_reduce(x * 2) + 1)
assert [total(Tensor([n])).item() for n in (1, 2, 2)] == [2 * n * world_size() + 1 for n in (1, 2, 2)]
x, before = Tensor([5]), _native.nodes_built()
assert total(x).item() == 10 * world_size() + 1 and _native.nodes_built() == before + 1
prefix = jit(lambda x, n: all_gather(x[:n]).sum())
sums = [prefix(Tensor.arange(9), Variable("n", 1, 9).bind(n)).item() for n in (3, 5)]
assert sums == [3 * world_size(), 10 * world_size()]
@jit
def unevenly_used(x):
    first, second = all_reduce(x), all_reduce(x * 2, "prod")
    broadcast(x)
    return second + first if rank() else first
assert [unevenly_used(Tensor([1])).item() for _ in range(2)] == [6 if rank() else world_size()] * 2
jit(lambda x: all_gather(x) is None)(x)
barrier()
"""


@pytest.mark.parametrize("ranks", [0, 2])
def test_collectives(ranks):
    passes("-c", PRELUDE + COLLECTIVES, ranks=ranks)


TRAINING = """
def train(rows, averages, compile, make=lambda params, kind, **options: kind(params, **options)):
    Tensor.manual_seed(0)
    layers = [nn.Linear(5, 7), Tensor.tanh, nn.Linear(7, 1)]
    optimizer = make(nn.state.get_parameters(layers), nn.optim.SGD, lr=0.1, momentum=0.9)

    @compile
    def step(x):
        optimizer.zero_grad()
        (x.sequential(layers) - 1).square().mean().backward()
        if averages:
            average_gradients(optimizer.params, bucket_bytes=150)
        optimizer.step()

    with Context(TRAINING=1):
        optimizer.lr = Tensor([0.2])
        for batch in np.random.default_rng(0).random((4, 6, 5), np.float32):
            step(Tensor(batch[rows]))
            optimizer.lr = 0.05
    if isinstance(optimizer, ShardedOptimizer):
        assert all_gather(Tensor(sum(each.numel() for each in optimizer.local.b))).tolist() == [35, 15]
    return np.concatenate([param.numpy().ravel() for param in optimizer.params])

for compile in (jit, lambda step: step):
    shared, alone = train(slice(rank(), None, 2), True, compile), train(slice(None), False, compile)
    np.testing.assert_allclose(shared, alone, 1e-4, 1e-6)
    np.testing.assert_array_equal(train(slice(rank(), None, 2), True, compile, ShardedOptimizer), shared)
"""


def test_averaged_gradients_train_as_the_whole_batch_does(device, monkeypatch):
    monkeypatch.setenv("RANK_DEVICE", device)
    passes("-c", PRELUDE + TRAINING)


OVERLAP = """
from rgtensor import GlobalCounters
from rgtensor.world import World
starts, start_sum = [], World.start_sum
World.start_sum = lambda *arguments: starts.append(GlobalCounters.kernel_count) or start_sum(*arguments)
Tensor.manual_seed(0)
weights = [Tensor.randn(64, 64).realize() for _ in range(6)]

def step(x):
    for weight in weights:
        weight.grad, x = None, (x @ weight).tanh()
    x.sum().backward()
    average_gradients(weights, bucket_bytes=2 * 64 * 64 * 4)

for run in (step, traced := jit(step), traced):
    starts.clear()
    run(Tensor.randn(8, 64).realize())
    # Two layers' gradients take four products.
    assert len(starts) == 3 and min(np.diff(starts)) >= 4, starts
"""


def test_a_bucket_sets_off_before_the_next_is_computed():
    passes("-c", PRELUDE + OVERLAP)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (
            "all_reduce(Tensor.ones(2 + rank()))",
            r"rank 0 has reached all_reduce sum of float32 \(2,\), and rank 1 .*\(3,\)",
        ),
        ("(all_gather if rank() else broadcast)(Tensor.ones(2))", "broadcast from 0.*all_gather"),
        ("1 / rank(); barrier()", "(?s)ZeroDivisionError.*rank 0 failed"),
        ("rank() and sys.exit(0); barrier()", "barrier, and rank 1 exit"),
        ("rank() and os.kill(os.getpid(), 9); barrier()", "(?i)killed"),
        (
            "w = [Tensor([1.0]), Tensor([2.0])]; w[rank()].sum().backward(); average_gradients(w)",
            r"parameters \[0\].*parameters \[1\]",
        ),
    ],
)
def test_a_fault_ends_the_job_with_a_message(script, message):
    run = launch("-c", PRELUDE + script)
    assert run.returncode != 0
    assert re.search(message, run.stdout + run.stderr), run.stdout + run.stderr


def test_a_launched_job_without_mpi4py_says_so():
    run = launch("-c", "import sys; sys.modules['mpi4py'] = None\n" + PRELUDE)
    assert run.returncode != 0
    assert "rgtensor[mpi]" in run.stderr


KILLED_AT_STEP_120 = f"""
import os, runpy
from rgtensor import Tensor, distributed
steps, seed = iter(range(999)), Tensor.manual_seed
Tensor.manual_seed = lambda value: os.kill(os.getpid(), 9) if next(steps) > 120 and distributed.rank() else seed(value)
runpy.run_path({str(MNIST)!r}, run_name="__main__")
"""


def test_the_example_learns_digits_and_resumes_after_a_rank_is_killed(tmp_path):
    accuracy, checkpoint = passes(MNIST).splitlines()[-1], f"--checkpoint={tmp_path}/state.safetensors"
    assert float(re.fullmatch(r"accuracy: ([\d.]+)%", accuracy)[1]) >= 96
    assert launch("-c", KILLED_AT_STEP_120, checkpoint).returncode != 0
    resumed = passes(MNIST, checkpoint)
    assert "trained from step 100" in resumed
    assert resumed.splitlines()[-1] == accuracy
