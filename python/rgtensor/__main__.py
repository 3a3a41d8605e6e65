"""Lists the devices, and says why a GPU is missing. `check` tests one of them, and measures its speed."""

import argparse
import ctypes.util
import glob
import os
import sys
from importlib.metadata import version

from . import _native
from .checking.report import check
from .device import Device
from .helpers import DEV
from .webgpu.adapters import HOW_TO_GET_ONE, adapters, has_gpu_nodes

_DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
_SHOWN_FEATURES = {"shader-f16", "shader-f64", "shader-int64", "subgroup"}


def why_no_gpu(has_software: bool) -> str:
    if sys.platform != "linux":
        return "the system offers no adapter for Metal, DirectX 12 or Vulkan"
    if not has_software and not ctypes.util.find_library("vulkan"):
        return "the Vulkan loader, libvulkan.so.1, is not installed"
    if chosen := next((name for name in _DRIVER_VARIABLES if os.environ.get(name)), None):
        return f"{chosen} limits Vulkan to {os.environ[chosen]}, which offers no GPU"
    if not has_gpu_nodes():
        return "there is no GPU in /dev; a container needs one passed in"
    if denied := [path for path in glob.glob("/dev/dri/render*") if not os.access(path, os.R_OK | os.W_OK)]:
        return f"this user may not open {denied[0]}; join the group that owns it"
    return "there is a GPU in /dev, but no Vulkan driver for it"


def list_devices() -> None:
    print(f"rgtensor {version('rgtensor')}")
    print("CPU: {} threads, {}".format(*_native.cpu_settings()))
    try:
        found = adapters()
    except (ImportError, OSError, RuntimeError) as error:
        print(f"WEBGPU: none, because wgpu cannot be loaded: {error}")
    else:
        for number, adapter in enumerate(found):
            info, name = adapter.info, _native.canonical_device(f"WEBGPU:{number}")
            kind = "software, so used only when asked for" if info["adapter_type"] == "CPU" else info["adapter_type"]
            features = ", ".join(sorted(_SHOWN_FEATURES & adapter.features)) or "no features"
            print(f"{name}: {info['device']} on {info['backend_type']} ({kind}); {features}; {info['description']}")
        if all(adapter.info["adapter_type"] == "CPU" for adapter in found):
            print(f"No hardware GPU: {why_no_gpu(bool(found))}.")
        if not found:
            print(f"To get an adapter, {HOW_TO_GET_ONE}.")
    print(f"Default: {Device.DEFAULT}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m rgtensor", description=__doc__)
    commands = parser.add_subparsers(dest="command")
    checker = commands.add_parser("check", help="exit with 1 if the device gives a wrong answer")
    checker.add_argument("device", nargs="?", help="default: DEV, or the first adapter, or the CPU")
    options = parser.parse_args()
    list_devices()
    if options.command == "check":
        device = Device.canonicalize(options.device or DEV.value or ("WEBGPU" if adapters() else "CPU"))
        print(f"\nChecking {device}")
        raise SystemExit(0 if check(device) else 1)


if __name__ == "__main__":
    try:
        main()
    except (ValueError, RuntimeError) as error:
        raise SystemExit(f"error: {error}") from None
