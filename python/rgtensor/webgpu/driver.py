"""Carries out the Rust back end's requests on one wgpu device. `rust/src/gpu/driver.rs` describes each."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import wgpu

from .. import _native
from . import native
from .adapters import HOW_TO_GET_ONE, adapters
from .timing import PassTimer
from .tuning import TuningCache

P = ParamSpec("P")
R = TypeVar("R")

_WANTED_FEATURES = {"shader-int64", "shader-f64", "shader-f16", "subgroup", "timestamp-query"}
# What WebGPU promises of every adapter, for compute shaders.
_DEFAULT_LIMITS: dict[str, int | None] = {
    "max-buffer-size": 256 << 20,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-uniform-buffer-binding-size": 64 << 10,
    "max-storage-buffers-per-shader-stage": 8,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroups-per-dimension": 65535,
    "min-uniform-buffer-offset-alignment": 256,
}


def _setting(variable: str, *choices: str) -> str:
    if (choice := os.environ.get(variable, choices[0])) not in choices:
        raise ValueError(f"{variable}={choice}: use {' or '.join(choices)}")
    return choice


def _is_loss(error: Exception) -> bool:
    """wgpu reports a lost device as a validation error of whichever call comes next."""
    return "device is lost" in str(error)


def _reporting_errors(method: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(method)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return method(*args, **kwargs)
        except wgpu.GPUError as error:
            if _is_loss(error):
                raise RuntimeError("the WEBGPU device is lost, and so are its tensors: restart the program") from error
            raise RuntimeError(f"WEBGPU: {error}") from error

    return guarded


class Driver:
    def __init__(self, device: Any, is_plain: bool = False) -> None:
        self._device, adapter = device, device.adapter
        self.tuning = TuningCache(adapter.info) if _setting("RGTENSOR_WEBGPU_TUNE", "0", "1") == "1" else None
        self.features: set[str] = _WANTED_FEATURES & device.features
        # Its bits are reached through 64-bit integers.
        self.has_float64: bool = {"shader-int64", "shader-f64"} <= self.features
        self.timer = PassTimer(self._device)
        limits = self._device.limits
        self.binding_bytes: int = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"])
        self.bindings: int = limits["max-storage-buffers-per-shader-stage"]
        self.workgroup_bytes: int = limits["max-compute-workgroup-storage-size"]
        # A plain device stands for any GPU, so it gets a GPU's kernels whatever runs them.
        kind = "Unknown" if is_plain else adapter.info["adapter_type"]
        self.is_software: bool = kind == "CPU"
        self.is_discrete: bool = kind == "DiscreteGPU"
        self._idle_staging: list[Any] = []
        self._lock = threading.Lock()
        self._layouts = functools.lru_cache(maxsize=256)(self._create_layouts)

    @_reporting_errors
    def create_buffer(self, size: int, is_uniform: bool) -> Any:
        return self._create_buffer(size, "UNIFORM|COPY_DST" if is_uniform else "STORAGE|COPY_DST|COPY_SRC")

    def _create_buffer(self, size: int, usage: str) -> Any:
        try:
            return self._device.create_buffer(size=size, usage=usage)
        except wgpu.GPUError as error:
            if _is_loss(error):
                raise
            raise MemoryError from error

    @_reporting_errors
    def write(self, buffer: Any, offset: int, data: bytes) -> None:
        try:
            self._device.queue.write_buffer(buffer, offset, data)
        except wgpu.GPUOutOfMemoryError as error:
            raise MemoryError from error

    @_reporting_errors
    def read(self, buffer: Any, offset: int, size: int) -> Any:
        # A staging buffer is kept only after a whole read, so an interrupted one cannot leave it mapped.
        with self._lock:
            staging = self._idle_staging.pop() if self._idle_staging else None
        padded = (size + 3) // 4 * 4
        if staging is None or staging.size < padded:
            staging = self._create_buffer(1 << (padded - 1).bit_length(), "MAP_READ|COPY_DST")
        encoder = self._device.create_command_encoder()
        encoder.copy_buffer_to_buffer(buffer, offset, staging, 0, padded)
        self._device.queue.submit([encoder.finish()])
        staging.map_sync("READ", 0, padded)
        data = staging.read_mapped(0, padded)[:size]
        staging.unmap()
        self._idle_staging.append(staging)
        return data

    def _create_layouts(self, writable: tuple[bool, ...]) -> tuple[Any, Any]:
        kinds = ["uniform", *("storage" if flag else "read-only-storage" for flag in writable)]
        entries = [{"binding": at, "visibility": "COMPUTE", "buffer": {"type": kind}} for at, kind in enumerate(kinds)]
        layout = self._device.create_bind_group_layout(entries=entries)
        return layout, self._device.create_pipeline_layout(bind_group_layouts=[layout])

    @_reporting_errors
    def create_pipeline(self, source: str, writable: Sequence[bool]) -> tuple[tuple[Any, Any], int]:
        group_layout, layout = self._layouts(tuple(writable))
        stage = {"module": self._device.create_shader_module(code=source), "entry_point": "main"}
        pipeline = self._device.create_compute_pipeline(layout=layout, compute=stage)
        return (pipeline, group_layout), native.address(pipeline)

    @_reporting_errors
    def create_bind_group(self, pipeline: tuple[Any, Any], ranges: Sequence[tuple[Any, int, int]]) -> tuple[Any, int]:
        entries = [
            {"binding": at, "resource": {"buffer": buffer, "offset": offset, "size": size}}
            for at, (buffer, offset, size) in enumerate(ranges)
        ]
        bind_group = self._device.create_bind_group(layout=pipeline[1], entries=entries)
        return bind_group, native.address(bind_group)

    def _encode(self, calls: _native.Calls) -> Any:
        encoder = self._device.create_command_encoder()
        compute = encoder.begin_compute_pass(timestamp_writes=self.timer.timestamp_writes())
        calls.encode(native.address(compute), native.PASS_FUNCTIONS)
        compute.end()
        # An invalid command buffer raises here, whereas submitting it would abort the process.
        return encoder.finish()

    @_reporting_errors
    def submit(self, params: Any, words: bytes, passes: Sequence[_native.Calls]) -> None:
        encoded = [self._encode(calls) for calls in passes]
        with self._lock:
            self._device.queue.write_buffer(params, 0, words)
            for commands in encoded:
                self._device.queue.submit([commands])

    @_reporting_errors
    def wait(self) -> None:
        # Writes start with the next submit. An encoder raises on a lost device, where a bare submit would abort.
        self._device.queue.submit([self._device.create_command_encoder().finish()])
        self._device.queue.on_submitted_work_done_sync()


@functools.cache
def driver_for(index: int) -> Driver:
    if index >= len(found := adapters()):
        raise RuntimeError(f"WEBGPU:{index}: {len(found)} adapters were found; {HOW_TO_GET_ONE}")
    adapter, is_plain = found[index], _setting("RGTENSOR_WEBGPU_LIMITS", "adapter", "default") == "default"
    try:
        if is_plain:
            device = adapter.request_device_sync(required_limits=_DEFAULT_LIMITS)
        else:
            device = adapter.request_device_sync(required_features=sorted(_WANTED_FEATURES & adapter.features))
    except (RuntimeError, wgpu.GPUError) as error:
        raise RuntimeError(f"WEBGPU:{index}, {adapter.info['device']}, cannot be opened: {error}") from error
    return Driver(device, is_plain)


@functools.cache
def adopt(device: Any) -> str:
    if not isinstance(device, wgpu.GPUDevice):
        raise TypeError(f"use_device: expected a wgpu.GPUDevice, not {type(device).__name__}")
    return _native.adopt_gpu(Driver(device))
