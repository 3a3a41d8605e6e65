"""What only a simulated processor can see: stray accesses by the `unsafe` code, and exact counts of instructions."""

import os
import re
import shutil

import numpy as np
import pytest
from rgtensor import Tensor, grad, vmap

from tests.processes import run_python

pytestmark = pytest.mark.skipif(
    not (shutil.which("valgrind") or os.environ.get("REQUIRE_VALGRIND")), reason="valgrind is not installed"
)

# Vector loops compute on lanes that they never store, so only the addresses are checked.
MEMCHECK = ["valgrind", "--undef-value-errors=no", "--partial-loads-ok=no", "--fair-sched=yes", "--leak-check=no"]
SLICE = ["-m", "tests.fuzz", "CPU", "0", "60"]
PYTEST = ["-m", "pytest", "-qx", "-pno:cacheprovider", "-k", "not webgpu and not instruction_set and not valgrind"]
FOLDERS = ["tests/cpu", "tests/compiler/test_fusion.py", "tests/operations/test_interchange.py"]
EVERYTHING = [["-m", "tests.fuzz", "CPU", "0", "1000"], [*PYTEST, *FOLDERS, "tests/transforms/test_jit.py"]]


@pytest.mark.parametrize("arguments", EVERYTHING if os.environ.get("VALGRIND_ALL") else [SLICE])
@pytest.mark.parametrize("code", ["none", "all"])
def test_kernels_stay_within_their_buffers(arguments, code, tmp_path):
    launcher = [*MEMCHECK, f"--log-file={tmp_path / 'log'}"]
    run_python(*arguments, launcher=launcher, RGTENSOR_POOL="0", RGTENSOR_MACHINE_CODE=code, seconds=7200)
    findings = re.split(r"^==\d+== $", (tmp_path / "log").read_text(), flags=re.MULTILINE)
    assert "ERROR SUMMARY" in findings[-1]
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
