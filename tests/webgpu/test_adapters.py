"""Listing the adapters, and using an application's own device."""

import importlib.util
import os
import re
import subprocess
import sys

import pytest
import wgpu
from rgtensor import Tensor
from rgtensor.webgpu import use_device
from rgtensor.webgpu.adapters import adapters

from tests.checks import import_optional
from tests.processes import run_python


def listed(**settings):
    return subprocess.check_output([sys.executable, "-m", "rgtensor"], env={**os.environ, **settings}, text=True)


def test_devices_are_listed_with_the_reason_for_a_missing_one(webgpu):
    assert f"WEBGPU: {adapters()[0].info['device']}" in listed()
    if sys.platform == "linux":
        without = listed(VK_DRIVER_FILES="/none.json", VK_ICD_FILENAMES="/none.json", RGTENSOR_THREADS="3", DEV="")
        assert re.search(r"(?s)CPU: 3 threads.*VK_DRIVER_FILES limits Vulkan.*Default: CPU", without)


def test_an_applications_device_is_used(webgpu):
    device = adapters()[0].request_device_sync()
    name = use_device(device)
    assert use_device(device) == name != "WEBGPU"
    assert (Tensor([1, 2], name) * 2).tolist() == [2, 4]
    device.destroy()
    with pytest.raises(RuntimeError, match="lost"):
        Tensor([1, 2, 3], name).sum().item()
    with pytest.raises(TypeError, match="GPUDevice"):
        use_device(wgpu.gpu)


def test_triton_can_be_imported_after_a_gpu_was_used(webgpu):
    """Its LLVM would take symbols from Mesa's, if OpenGL were started."""
    import_optional("torch")
    if not importlib.util.find_spec("triton"):
        pytest.skip("this build of PyTorch comes without Triton")
    script = "from rgtensor import Tensor; Tensor([1.0], 'WEBGPU').exp().item(); import triton; print('imported')"
    assert run_python("-c", script) == "imported\n"
