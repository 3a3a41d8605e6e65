"""A workload as a call to time, in either library."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from rgtensor import Tensor, jit

from benches import turns

from . import WORKLOADS


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def prepare(library: str, name: str) -> Callable[[], list[Any]]:
    workload, rng = WORKLOADS[name], np.random.default_rng(0)
    # Both libraries get the same numbers, so half types are rounded by one of them.
    stored = [torch.tensor(spec.stored(rng)).to(getattr(torch, spec.dtype)) for spec in workload.inputs]
    if library == "torch":
        arguments = [tensor.permute(spec.axes()) for tensor, spec in zip(stored, workload.inputs)]
        return lambda: _listed((workload.theirs or workload.ours)(*arguments))

    @jit
    def ours(*tensors):
        results = _listed(workload.ours(*(x.permute(spec.axes()) for x, spec in zip(tensors, workload.inputs))))
        # As in PyTorch, the results keep the first input's layout.
        layout = workload.inputs[0].layout
        return [result.permute(layout).contiguous() for result in results] if layout else results

    tensors = [Tensor(_exact(tensor)).cast(spec.dtype).realize() for tensor, spec in zip(stored, workload.inputs)]
    return lambda: ours(*tensors)


def _exact(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()


def as_arrays(library: str, name: str, results: list[Any]) -> list[np.ndarray]:
    if library == "rgtensor":
        return [result.cast("float64").numpy() for result in results]
    layout = WORKLOADS[name].inputs[0].layout
    return [_exact(result.permute(layout) if layout else result).astype(np.float64) for result in results]


def start(library: str, name: str) -> tuple[float, list[np.ndarray]]:
    """In a library's process: the first call's time and results."""
    first, results = turns.begin(prepare(library, name))
    return first, as_arrays(library, name, results)


def agree(name: str, ours: list[np.ndarray], theirs: list[np.ndarray]) -> bool:
    tolerance = 1e-2 if "float16" in WORKLOADS[name].inputs[0].dtype else 1e-3
    pairs = zip(ours, theirs, strict=True)
    return all(a.shape == b.shape and np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b) for a, b in pairs)
