"""Stray accesses by the `unsafe` code, which only a simulated processor can see."""

import multiprocessing
import os
import re
import runpy
import sys

import pytest

from tests.processes import needs_valgrind, run_python, slow_rerun

pytestmark = [needs_valgrind] if os.environ.get("VALGRIND_ALL") else [needs_valgrind, slow_rerun]

# Vector loops compute on lanes that they never store, so only the addresses are checked.
MEMCHECK = ["valgrind", "--undef-value-errors=no", "--partial-loads-ok=no", "--fair-sched=yes", "--leak-check=no"]
PYTEST = ["pytest", "-qx", "-pno:cacheprovider", "-k", "not webgpu and not instruction_set"]
FILES = """
    cpu/test_attention cpu/test_contractions cpu/test_large_kernels cpu/test_large_shapes compiler/test_fusion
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
