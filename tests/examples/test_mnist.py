"""The demo."""

import re

import numpy as np

from tests import EXAMPLES
from tests.checks import assert_close
from tests.processes import run_python

SCRIPT = EXAMPLES / "mnist.py"


def test_the_example_learns_digits():
    assert float(re.fullmatch(r"accuracy: ([\d.]+)%", run_python(SCRIPT).splitlines()[-1])[1]) >= 96


def test_the_example_has_the_same_losses_on_webgpu(webgpu):
    runs = [run_python(SCRIPT, "--steps=5", "--batch=8", DEV=device) for device in ("CPU", "WEBGPU")]
    assert_close(*(np.float64(re.search("first losses: (.*)", run)[1].split()) for run in runs), 1e-3)
