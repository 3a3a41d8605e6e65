"""A program pays at its start only for the modules that most programs need."""

import pytest

from tests.processes import run_python

OPTIONAL = "gguf huggingface_hub jax mpi4py onnx playwright tinygrad tokenizers torch"
REQUIRED_BUT_DEFERRED = "ml_dtypes platformdirs safetensors tqdm wgpu"
COSTLY_STANDARD = "argparse asyncio gzip hashlib html shutil ssl subprocess tarfile tempfile urllib.request zipfile"

SCRIPT = """
import sys, numpy
before = set(sys.modules)
import rgtensor
{use}
print(*set(sys.modules) - before)
"""


@pytest.mark.parametrize("use", ["", "rgtensor.jit(lambda x: x + 1)(rgtensor.Tensor([1.0])).item()"])
def test_rare_and_optional_modules_are_not_loaded(use):
    loaded = set(run_python("-c", SCRIPT.format(use=use)).split())
    assert "rgtensor.tensor" in loaded
    assert [name for name in f"{OPTIONAL} {REQUIRED_BUT_DEFERRED} {COSTLY_STANDARD}".split() if name in loaded] == []


def test_names_that_are_found_late_are_there(tmp_path):
    script = "from rgtensor.helpers import *; print(cache_dir, tqdm.__name__)"
    assert run_python("-c", script, RGTENSOR_CACHE=str(tmp_path)) == f"{tmp_path} tqdm\n"
