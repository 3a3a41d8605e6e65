"""Checks shaders with Dawn's compiler, which enforces rules of the WGSL standard that wgpu lets pass."""

import ctypes
import functools
import re

from pydawn import utils, webgpu

from tests import ROOT

NATIVE = "".join(path.read_text() for path in (ROOT / "shaders/native").iterdir())
NATIVE_FUNCTIONS = {text[: text.rindex("}") + 1] for text in NATIVE.split("\nfn ")[1:]}


@functools.cache
def device(is_plain):
    """One that compiles shaders and runs nothing."""
    found, options = [], webgpu.WGPURequestAdapterOptions(backendType=webgpu.WGPUBackendType_Null)
    callback = webgpu.WGPURequestAdapterCallback(lambda status, adapter, *_: found.append(adapter))
    request = webgpu.WGPURequestAdapterCallbackInfo(mode=webgpu.WGPUCallbackMode_WaitAnyOnly, callback=callback)
    utils.wait(webgpu.wgpuInstanceRequestAdapterF(utils.instance, options, request))
    if is_plain:
        return webgpu.wgpuAdapterCreateDevice(found[0], ctypes.pointer(webgpu.WGPUDeviceDescriptor()))
    return utils.request_device_sync(found[0], [webgpu.WGPUFeatureName_Subgroups, webgpu.WGPUFeatureName_ShaderF16])


def in_standard_terms(source):
    """The standard has no 64-bit types, so the functions of `shaders/native` keep only their signatures."""
    for text in NATIVE_FUNCTIONS:
        signature = text[: text.index("{")]
        source = source.replace(text, f"{signature}{{ return {signature.split('->')[1]}(); }}")
    source += "alias u64 = u32;\nalias f64 = f32;\n"
    # This Dawn predates the `subgroup_id` builtin, and wgpu refuses the directive.
    source, uses_subgroups = re.subn(r"builtin\(subgroup_id\)", "builtin(local_invocation_index)", source)
    return "enable subgroups;\n" * uses_subgroups + source


def validate(source, is_plain):
    """For a device with no features and default limits, the shader is checked just as it is."""
    module = utils.create_shader_module(device(is_plain), source if is_plain else in_standard_terms(source))
    if is_plain:
        # Workgroup memory, the workgroup's size and the bindings meet the limits here.
        pipeline = utils.create_compute_pipeline(device(is_plain), None, {"module": module, "entry_point": "main"})
        webgpu.wgpuComputePipelineRelease(pipeline)
    webgpu.wgpuShaderModuleRelease(module)
