"""What is needed of wgpu-native beyond wgpu-py's public interface. The wgpu version that is required pins it."""

from typing import Any

from wgpu.backends.wgpu_native._ffi import ffi, lib

PASS_FUNCTIONS = [
    int(ffi.cast("uintptr_t", getattr(lib, f"wgpuComputePassEncoder{name}")))
    for name in ("SetPipeline", "SetBindGroup", "DispatchWorkgroups")
]


def address(wrapped: Any) -> int:
    """Of the wgpu-native object beneath one of wgpu-py's."""
    return int(ffi.cast("uintptr_t", wrapped._internal))


def seconds_in_a_tick(queue: Any) -> float:
    return float(lib.wgpuQueueGetTimestampPeriod(queue._internal)) * 1e-9
