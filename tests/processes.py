"""Runs a test's body in a process of its own, where a crash, a hang or a leak can be seen and harms no other test."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import ROOT

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
needs_valgrind = pytest.mark.skipif(
    not (shutil.which("valgrind") or os.environ.get("REQUIRE_VALGRIND")), reason="valgrind is not installed"
)
slow_rerun = pytest.mark.skipif(not os.environ.get("SLOW_RERUNS"), reason="set SLOW_RERUNS=1, as .ci/run does")

_PRELUDE = """
import resource, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
resource.setrlimit(resource.RLIMIT_CPU, ({seconds}, {seconds}))
resource.setrlimit(resource.RLIMIT_DATA, ({memory}, {memory}))
"""


def run_python(*arguments, launcher=(), seconds=900, **variables):
    """What it printed. It must succeed."""
    # Each thread's stack counts against a cap on memory.
    defaults = {"DEV": "CPU", "OPENBLAS_NUM_THREADS": "1", "RGTENSOR_THREADS": "2"}
    run = subprocess.run(
        [*launcher, sys.executable, *arguments],
        cwd=ROOT,
        env={**os.environ, **defaults, **variables},
        capture_output=True,
        text=True,
        timeout=seconds,
    )
    assert run.returncode == 0, f"exit status {run.returncode}\n{run.stdout[-2000:]}\n{run.stderr[-4000:]}"
    return run.stdout


def run_tests(files, selection, **options):
    """Runs other tests again, under other settings. A file is named as "cpu/test_contractions"."""
    paths = [f"tests/{name}.py" for name in files]
    run_python("-m", "pytest", "-qx", "-pno:cacheprovider", "-k", selection, *paths, **options)


def printed_on_webgpu(script, **variables):
    return run_python("-c", "from rgtensor import Tensor\n" + script, DEV="WEBGPU", seconds=120, **variables)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def isolated(gibibytes=2, seconds=120):
    """With caps on the process's memory and processor time. Arguments must be literals."""

    def decorate(test):
        @functools.wraps(test)
        def in_a_process(**arguments):
            call = f"import {test.__module__} as tests; tests.{test.__name__}.__wrapped__(**{arguments!r})"
            run_python("-c", _PRELUDE.format(seconds=seconds, memory=gibibytes << 30) + call)

        return in_a_process

    return decorate
