"""Finds the GPUs that `WEBGPU:n` numbers."""

import contextlib
import functools
import glob
import sys
from typing import Any

HOW_TO_GET_ONE = (
    "install a Vulkan, Metal or DirectX 12 driver; without a GPU, Debian's mesa-vulkan-drivers has a software one"
)
_BEST_FIRST = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")
_LINUX_GPU_NODES = ("/dev/dri/render*", "/dev/nvidia*", "/dev/dxg", "/dev/mali*", "/dev/kgsl*")


@functools.cache
def adapters() -> list[Any]:
    """Hardware before software. OpenGL lists the same GPUs again, with less to offer, so it is left out."""
    import wgpu
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    # Mesa's OpenGL driver makes its LLVM's symbols global, and a library with an LLVM of its own, such as Triton, then
    # crashes on import. So OpenGL is not even started, unless the application has started wgpu itself.
    with contextlib.suppress(RuntimeError):
        set_instance_extras(backends=["Primary"])
    found = [adapter for adapter in wgpu.gpu.enumerate_adapters_sync() if "GL" not in adapter.info["backend_type"]]
    ranks = {kind: rank for rank, kind in enumerate(_BEST_FIRST)}
    return sorted(_each_once(found), key=lambda adapter: ranks.get(adapter.info["adapter_type"], ranks["Unknown"]))


def _each_once(found: list[Any]) -> list[Any]:
    """Windows lists a GPU under both Vulkan and DirectX, and Linux may list one under two drivers. Each model is
    reached by one route, so that two cards of one model are still two."""
    routes: dict[tuple[int, int], tuple[str, str]] = {}

    def is_chosen(info: Any) -> bool:
        route = (info["backend_type"], info["vendor"])
        return routes.setdefault((info["vendor_id"], info["device_id"]), route) == route

    vulkan_first = sorted(found, key=lambda adapter: adapter.info["backend_type"] != "Vulkan")
    return [adapter for adapter in vulkan_first if is_chosen(adapter.info)]


def has_gpu_nodes() -> bool:
    return any(map(glob.glob, _LINUX_GPU_NODES))


def has_hardware_adapter() -> bool:
    # Loading the drivers takes half a second, which a machine with no GPU at all need not spend.
    if sys.platform == "linux" and not has_gpu_nodes():
        return False
    return any(adapter.info["adapter_type"] != "CPU" for adapter in adapters())
