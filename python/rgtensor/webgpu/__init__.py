"""The link to wgpu-py, which is imported only when a GPU is wanted."""

from typing import Any

__all__ = ["use_device"]


def use_device(device: Any) -> str:
    """Lets tensors live on an application's own `wgpu.GPUDevice`, and returns the device name to give them."""
    from .driver import adopt

    return adopt(device)
