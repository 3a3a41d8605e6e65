"""What only a simulated processor can see: stray accesses by the `unsafe` code, and exact counts of instructions."""

import multiprocessing
import os
import re
import runpy
import shutil
import sys

import numpy as np
import pytest
from rgtensor import Tensor, grad, vmap

from tests.processes import run_python

pytestmark = pytest.mark.skipif(
    not (shutil.which("valgrind") or os.environ.get("REQUIRE_VALGRIND")), reason="valgrind is not installed"
)

# Vector loops compute on lanes that they never store, so only the addresses are checked.
MEMCHECK = ["valgrind", "--undef-value-errors=no", "--partial-loads-ok=no", "--fair-sched=yes", "--leak-check=no"]
PYTEST = ["pytest", "-qx", "-pno:cacheprovider", "-k", "not webgpu and not instruction_set and not rust"]
FILES = """
    cpu/test_cached_attention cpu/test_contractions cpu/test_large_kernels cpu/test_large_shapes compiler/test_fusion
    nn/test_quantized files/test_gguf files/test_mapped_files operations/test_linalg operations/test_interchange
    operations/test_attention_gradients transforms/test_jit numpy/test_at_once exporting/test_files
"""
# For each job, the kernels that get machine code in each of its runs, and a module with its arguments.
SLICE = {"slice": (["none", "all"], ["tests.fuzz", "CPU", "0", "60"])}
EVERYTHING = {"programs": (["none", "all"], ["tests.fuzz", "CPU", "0", "1000"])}
EVERYTHING |= {name: (["large"], [*PYTEST, f"tests/{name}.py"]) for name in FILES.split()}
JOBS = EVERYTHING if os.environ.get("VALGRIND_ALL") else SLICE


def run_module(code, arguments):
    os.environ["RGTENSOR_MACHINE_CODE"], sys.argv = code, arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


def run_job(name):
    """The imports take a minute here, so each run is forked from them, before any setting has been read."""
    codes, arguments = JOBS[name]
    for code in codes:
        child = multiprocessing.get_context("fork").Process(target=run_module, args=(code, arguments))
        child.start()
        child.join()
        assert child.exitcode == 0


@pytest.mark.parametrize("name", JOBS)
def test_kernels_stay_within_their_buffers(name, tmp_path):
    launcher = [*MEMCHECK, f"--log-file={tmp_path / 'log.%p'}"]
    script = f"import ml_dtypes, {__name__} as tests; tests.run_job({name!r})"
    run_python("-c", script, launcher=launcher, RGTENSOR_POOL="0", seconds=7200)
    logs = [path.read_text() for path in tmp_path.iterdir()]
    assert sum("ERROR SUMMARY" in log for log in logs) > len(JOBS[name][0])
    findings = re.split(r"^==\d+== $", "".join(logs), flags=re.MULTILINE)
    # The loader has findings of its own. Generated code has no name.
    ours = re.compile(r"_native|at 0x\w+: \?\?\?$", re.MULTILINE)
    assert [finding for finding in findings if "Invalid" in finding and ours.search(finding)] == []


def chain(length):
    def iterate(x):
        for _ in range(length):
            x = x.sin()
        return x

    return [vmap(grad(iterate))(Tensor([1.0, 2.0]))]


def products(length):
    x = y = Tensor(np.ones((3, 3), np.float32))
    for _ in range(length // 4):
        y = (y @ x).tanh()
    return y.gradient(x)


def stack(count):
    tensors = [Tensor([float(number), 1.0]) for number in range(count // 2)]
    return Tensor.stack(*tensors).square().gradient(*tensors)


def writes(count):
    tensors = [Tensor([0.0] * 9) for _ in range(count // 2)]
    for tensor in tensors:
        tensor[2] = 3
    return tensors


GRAPHS, SIZES = (chain, products, stack, writes), (500, 2000)


def compile_each():
    for build, size in ((build, size) for build in GRAPHS for size in SIZES):
        # The counter writes a file at each call of this function.
        os.getppid()
        Tensor.realize(*build(size))
    os.getppid()


def test_compiling_takes_instructions_in_proportion_to_the_graph(tmp_path):
    counter = ["valgrind", "--tool=callgrind", "--dump-before=getppid", f"--callgrind-out-file={tmp_path / 'part'}"]
    # Python's own instructions grow in proportion, and would dilute the rest.
    counter += ["--toggle-collect=*__pyfunction_*"]
    run_python("-c", f"import {__name__} as tests; tests.compile_each()", launcher=counter, RGTENSOR_THREADS="1")
    parts = sorted(tmp_path.glob("part.*"), key=lambda path: int(path.suffix[1:]))[-len(GRAPHS) * len(SIZES) :]
    counts = [int(re.search(r"^totals: (\d+)", part.read_text(), re.MULTILINE)[1]) for part in parts]
    growth = {build.__name__: large / small for build, small, large in zip(GRAPHS, counts[::2], counts[1::2])}
    assert all(3 < factor < 4.5 for factor in growth.values()), growth
