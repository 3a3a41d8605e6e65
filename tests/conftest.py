import gc
import importlib.util
import os

import numpy as np
import pytest
from rgtensor import Context, Tensor
from rgtensor.webgpu import driver
from rgtensor.webgpu.adapters import HOW_TO_GET_ONE, adapters

# Every plan that a test makes is checked, in child processes too.
os.environ.setdefault("RGTENSOR_VERIFY", "1")
# In the workers, OpenBLAS's idle threads would spin on each other's cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

if "BINDING_BYTES" in os.environ:
    # With bindings this small, ordinary tests take the paths of tensors too large for one.
    driver.Driver.binding_bytes = property(lambda _: int(os.environ["BINDING_BYTES"]), lambda *_: None)

if "ROUGH_ARITHMETIC" in os.environ:
    from tests.webgpu import rough_arithmetic

    rough_arithmetic.install()

if os.environ.get("REQUIRE_WEBGPU") or importlib.util.find_spec("pydawn"):
    from tests.webgpu import strict_wgsl

    def create_strictly(self, source, writable, create=driver.Driver.create_pipeline):
        # wgpu goes first, since its errors are the ones that users see.
        pipeline = create(self, source, writable)
        strict_wgsl.validate(source, is_plain=not self.features and self.workgroup_bytes == 16 << 10)
        return pipeline

    driver.Driver.create_pipeline = create_strictly


def pytest_collection_finish():
    # The tests themselves are very many objects, which each full collection would otherwise walk.
    gc.freeze()


def require_adapter():
    if not adapters():
        # CI sets this, so that a broken driver cannot pass as a machine without one.
        (pytest.fail if os.environ.get("REQUIRE_WEBGPU") else pytest.skip)(f"no WebGPU adapter: {HOW_TO_GET_ONE}")


@pytest.fixture(autouse=True)
def seeded_on_cpu():
    Tensor.manual_seed(0)
    with Context(DEV="CPU"), np.errstate(all="ignore"):
        yield


@pytest.fixture(params=["CPU", "WEBGPU"])
def device(request, seeded_on_cpu):
    """Runs the test with each device as the default."""
    if request.param == "WEBGPU":
        require_adapter()
    with Context(DEV=request.param):
        yield request.param


@pytest.fixture
def webgpu(seeded_on_cpu):
    require_adapter()
    with Context(DEV="WEBGPU"):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)
