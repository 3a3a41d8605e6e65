"""What `beside_peers.py` runs in each library's process. A job's call returns only when the GPU has finished."""

import importlib
import importlib.util
import os
import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benches import turns
from benches.kernels import workloads

GPT2_SHAPE = {"n_embd": 768, "n_head": 12, "n_layer": 12, "n_positions": 1024, "vocab_size": 50_257}
PROMPT = [464, 2106, 286, 14492, 2540]
PLAN_KERNELS = 200

_queue: Callable[[], Any]


def driver() -> Any:
    from rgtensor.webgpu.driver import driver_for

    return driver_for(0)


def is_available(library: str) -> bool:
    if not importlib.util.find_spec(library):
        return False
    if library == "torch":
        import torch

        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        return torch.cuda.is_available()
    if library == "tinygrad":
        if not (dawn := importlib.util.find_spec("pydawn")):
            return False
        shipped = Path(dawn.origin).parent / "lib" / f"libwebgpu_dawn_{platform.machine()}.so"
        os.environ.setdefault("WEBGPU_PATH", str(shipped))
    return True


def waiter(library: str) -> Callable[[], None]:
    if library == "rgtensor":
        return driver().wait
    module = importlib.import_module(library)
    return module.cuda.synchronize if library == "torch" else module.Device["WEBGPU"].synchronize


def start(library: str, kind: str, sizes: str) -> tuple[float, list[workloads.Array]] | None:
    """The first call's time and results, or None if the library lacks the workload."""
    global _queue
    module, wait = importlib.import_module(f"benches.kernels.libraries.with_{library}"), waiter(library)
    if not hasattr(module, kind):
        return None
    placement = {"device": "cuda"} if library == "torch" else {}
    _queue = module.prepare(getattr(module, kind), workloads.inputs(kind, sizes), **placement)
    first, results = turns.begin(lambda: (_queue(), wait())[0])
    return first, [np.array(module.to_numpy(result)) for result in results]


def device_seconds(library: str) -> float | None:
    """The started job's time by the GPU's own clock."""
    if library == "tinygrad" or (library == "rgtensor" and "timestamp-query" not in driver().features):
        return None
    return statistics.median((_with_events if library == "torch" else _with_timestamps)(_queue) for _ in range(5))


def _with_timestamps(call: Callable[[], Any]) -> float:
    with driver().timer.recording() as passes:
        call()
    return sum(passes)


def _with_events(call: Callable[[], Any]) -> float:
    import torch

    began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    began.record()
    call()
    ended.record()
    ended.synchronize()
    return began.elapsed_time(ended) / 1e3


def copy_bandwidth(size: int) -> float:
    """Bytes read and written in a second by the driver's own copy between buffers."""
    device, repeats = driver()._device, 10
    source, target = (device.create_buffer(size=size, usage="COPY_SRC|COPY_DST") for _ in range(2))

    def seconds() -> float:
        encoder = device.create_command_encoder()
        for _ in range(repeats):
            encoder.copy_buffer_to_buffer(source, 0, target, 0, size)
        began = time.perf_counter()
        device.queue.submit([encoder.finish()])
        driver().wait()
        return time.perf_counter() - began

    return 2 * size * repeats / min(seconds() for _ in range(3))


def host_seconds_per_kernel() -> float:
    """The calling thread's processor time, which leaves out a software adapter's own threads."""
    from rgtensor import Tensor, jit

    @jit
    def chain(x: Tensor) -> Tensor:
        for _ in range(PLAN_KERNELS):
            x = x @ x
        return x

    x, times = Tensor(np.eye(8, dtype=np.float32)), []
    for _ in range(100):
        began = time.thread_time()
        chain(x)
        times.append(time.thread_time() - began)
        driver().wait()
    return statistics.median(times) / PLAN_KERNELS


def decode(count: int) -> tuple[float, float | None]:
    """Seconds for each token of a GPT-2 with random weights, by the host's clock and by the GPU's."""
    from gpt2 import GPT2
    from rgtensor import Context, Tensor

    def tokens_on(device: str) -> tuple[Any, list[int]]:
        with Context(DEV=device):
            Tensor.manual_seed(0)
            stream = GPT2({**GPT2_SHAPE, "layer_norm_epsilon": 1e-5}).generate(PROMPT, 3 + 2 * count)
            return stream, [next(stream) for _ in range(3)]

    expected, (stream, first) = tokens_on("CPU")[1], tokens_on("WEBGPU")
    if first != expected:
        raise SystemExit("decoding: the tokens differ from the CPU's")
    began = time.perf_counter()
    for _ in range(count):
        next(stream)
    on_host = (time.perf_counter() - began) / count
    has_clock = "timestamp-query" in driver().features
    return on_host, _with_timestamps(lambda: list(stream)) / count if has_clock else None


def decode_with_torch(count: int) -> float:
    """The same network, eagerly, with a cache of keys and values."""
    import torch
    import torch.nn.functional as F
    from torch import nn

    width, heads = GPT2_SHAPE["n_embd"], GPT2_SHAPE["n_head"]
    with torch.device("cuda"), torch.no_grad():
        words, places = (nn.Embedding(GPT2_SHAPE[size], width) for size in ("vocab_size", "n_positions"))
        sides = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
        blocks = [[nn.Linear(*side) for side in sides] for _ in range(GPT2_SHAPE["n_layer"])]
        caches, norm = torch.zeros(len(blocks), 2, heads, len(PROMPT) + count, width // heads), nn.LayerNorm(width)
        token = PROMPT[0]
        for at in range(len(PROMPT) + count):
            if at == len(PROMPT):
                began = time.perf_counter()
            x = words.weight[token] + places.weight[at]
            for (project, mix, widen, narrow), cache in zip(blocks, caches):
                projected = project(norm(x)).view(3, heads, 1, -1)
                cache[:, :, at : at + 1] = projected[1:]
                x = x + mix(F.scaled_dot_product_attention(projected[0], *cache[:, :, : at + 1]).view(-1))
                x = x + narrow(F.gelu(widen(norm(x)), approximate="tanh"))
            token = (words.weight @ norm(x)).argmax().item()
    return (time.perf_counter() - began) / count


def sweep(sizes: str) -> dict[str, dict[str, float]]:
    """In a fresh process: the seconds that the tuner finds for each tile."""
    os.environ["RGTENSOR_WEBGPU_TUNE"] = "1"
    for kind in ("matmul", "conv_relu", "mlp_gradients"):
        start("rgtensor", kind, sizes)
    return driver().tuning.read()
